/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Reading the rings, for the engine. The loop is in a header so that the engine can compile it
 * with its short cut for small messages inside, which saves a call and a copy for each.
 */

#ifndef MSG_SHM_POLL_H
#define MSG_SHM_POLL_H

#include "shm.h"

#define PACKETS_PER_POLL 64

/* Takes a packet, or returns false to leave it to tmsg_packet_arrived(). */
typedef bool shm_short_cut(struct endpoint *self, const struct packet *packet);

/* The transport's poll(): the engine defines it, as shm_poll() with its short cut. */
bool tmsg_shm_poll(struct endpoint *self);

static inline bool
pass_on(struct endpoint *self, const struct packet *packet)
{
	if (header_kind(&packet->header) != PACKET_RELAYED)
		return tmsg_packet_arrived(self, packet);
	if (tmsg_peer_status(self, packet->source) == 0 && !tmsg_shm_relayed(self, packet))
		tmsg_peer_malformed(self, packet->source);
	return true;
}

static inline __attribute__((always_inline)) bool
read_ring(struct endpoint *self, struct shm_peer *other, shm_short_cut *short_cut)
{
	struct packet packet;
	int count;

	for (count = 0; count < PACKETS_PER_POLL && ring_peek(&other->reader, &packet); count++) {
		if (unlikely(packet.size > RING_MAX_PAYLOAD)) {
			if (tmsg_peer_status(self, other->rank) == 0)
				tmsg_peer_malformed(self, other->rank);
			return false;
		}
		if (count > 0)
			ring_read_ahead(&other->reader, count == 1);
		packet.source = other->rank;
		if (short_cut == NULL || !short_cut(self, &packet)) {
			/* Passing on a copy lets the original stay in registers. */
			struct packet copy = packet;

			if (unlikely(!pass_on(self, &copy)))
				break;
		}
		if (ring_consume(&other->reader, packet.size))
			wake_peer(other);
	}
	return count > 0;
}

static inline __attribute__((always_inline)) bool
shm_poll(struct endpoint *self, shm_short_cut *short_cut)
{
	struct shm *shm = self->shm;
	bool worked = false;

	if (unlikely(atomic_load(&shm->rank_info->writer_count) != shm->writers_seen))
		tmsg_shm_find_writers(self);
	for (unsigned int i = 0; i < shm->polled_count; i++)
		worked |= read_ring(self, shm->polled[i], short_cut);
	if (unlikely(shm->helped_count != 0))
		worked |= tmsg_shm_collect_help(self);
	if (unlikely(!LIST_EMPTY(&shm->relaying)))
		worked |= tmsg_shm_relay(self);
	return worked;
}

#endif /* MSG_SHM_POLL_H */
