/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What happens when an early message finds no memory, even in the reserve. For the engine.
 *
 * It stays in the transport, and so does all that its sender sends next: replies, collectives, and
 * the news of its death. So at the next watch the sender is told to pause its messages, and what it
 * has sent already goes to the second part of the reserve. All but its new messages then move
 * again. The pause lasts until there is memory, and room for a later shortage to do likewise.
 *
 * If that lasts, one operation fails each second, so that no program waits for ever: a receive that
 * the pause may hold up, or else the sends that are paused.
 */

#include <stdlib.h>

#include "sides.h"

#define PATIENCE_NS (1000 * NS_PER_MS)
/* What a peer may take at each watch: a ring of the shortest messages. */
#define ALLOWANCE ((size_t)640 << 10)
#define MAX_SECOND_PART ((size_t)64 << 20)

static_assert(MAX_PARTNERS <= RESERVE_SLOTS, "each partner is at most one message ahead");

int
tmsg_shortage_init(struct tack_msg *msg)
{
	return tmsg_reserve_init(&msg->engine.reserve,
				 MIN(2 * ALLOWANCE * most_peers(&msg->endpoint), MAX_SECOND_PART),
				 sizeof(struct arrival) + msg->transport->max_payload);
}

void
tmsg_shortage_note(struct tack_msg *msg, struct peer *peer)
{
	peer->starved = true;
	msg->engine.short_of_memory = true;
}

void *
tmsg_shortage_take(struct tack_msg *msg, struct peer *peer, size_t size)
{
	void *block;

	if (size > peer->allowance)
		return NULL;
	block = tmsg_block_take_urgent(&msg->engine.reserve, size);
	if (block != NULL)
		peer->allowance -= size;
	msg->endpoint.out_of_memory = block == NULL;
	return block;
}

static bool
has_memory(struct tack_msg *msg)
{
	/* Volatile, lest the compiler drop the pair of calls. */
	void *volatile trial = malloc(sizeof(struct arrival) + msg->transport->max_payload);
	bool found = trial != NULL;

	free(trial);
	return (found || msg->engine.reserve.first.used == 0) &&
	       tmsg_reserve_renew(&msg->engine.reserve);
}

static bool
tell(struct tack_msg *msg, int rank, enum packet_kind kind)
{
	return tmsg_send_control(msg, rank, header_plain(kind, 0, 0), NULL, 0);
}

/* Returns whether the peer's messages are still held up. */
static bool
watch_peer(struct tack_msg *msg, int rank, bool over)
{
	struct peer *peer = &msg->peers[rank];
	bool starved = peer->starved && !over;

	peer->starved = false;
	if (starved && peer->status == 0) {
		peer->allowance = ALLOWANCE;
		peer->paused = peer->paused || tell(msg, rank, PACKET_PAUSE);
		return true;
	}
	if (peer->paused && (peer->status != 0 || (over && tell(msg, rank, PACKET_RESUME)))) {
		peer->paused = false;
		peer->allowance = 0;
	}
	return peer->paused;
}

void
tmsg_shortage_watch(struct tack_msg *msg, uint64_t now)
{
	struct engine *engine = &msg->engine;
	bool over = has_memory(msg), held_up = false;

	for (int rank = 0; rank < msg->size; rank++)
		held_up |= watch_peer(msg, rank, over);
	engine->short_of_memory = held_up;
	if (!held_up) {
		engine->patience_ends = 0;
		msg->endpoint.out_of_memory = false;
		atomic_store(&msg->shortage_due, false);
	} else if (now >= engine->patience_ends) {
		atomic_store(&msg->shortage_due, engine->patience_ends != 0);
		engine->patience_ends = now + PATIENCE_NS;
	}
}

int
tmsg_shortage_survey(struct tack_msg *msg, void *held_up)
{
	int count = 0;

	if (has_memory(msg))
		return 0;
	for (int rank = 0; rank < msg->size; rank++) {
		const struct peer *peer = &msg->peers[rank];

		((bool *)held_up)[rank] = peer->status == 0 && (peer->paused || peer->starved);
		count += ((bool *)held_up)[rank];
	}
	return count;
}

int
tmsg_shortage_fail_senders(struct tack_msg *msg, void *unused)
{
	(void)unused;
	for (int rank = 0; rank < msg->size; rank++)
		if (msg->peers[rank].paused)
			tell(msg, rank, PACKET_REFUSE);
	return 0;
}

/* A paused channel has no credits, which keeps the short cuts from it at no cost to them. */
bool
tmsg_shortage_packet(struct tack_msg *msg, const struct packet *packet)
{
	enum packet_kind kind = header_kind(&packet->header);
	struct peer *peer = &msg->peers[packet->source];

	if (peer->channels[SPACE_CALLER].paused != (kind != PACKET_PAUSE))
		return false;
	for (int space = 0; space < PAUSED_SPACES; space++) {
		struct channel *channel = &peer->channels[space];
		uint32_t credits = channel->credits + peer->paused_credits[space];
		struct request *send;

		channel->paused = kind != PACKET_RESUME;
		channel->credits = channel->paused ? 0 : credits;
		peer->paused_credits[space] = credits - channel->credits;
		while (kind == PACKET_REFUSE && (send = TAILQ_FIRST(&channel->sends)) != NULL) {
			TAILQ_REMOVE(&channel->sends, send, entry);
			tmsg_send_end(msg, send, -ENOMEM);
		}
	}
	return true;
}
