/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sending to a rank on this host, hearing from it first, and whether it lives. For the engine. */

#include <fcntl.h>

#include "shm.h"

static __attribute__((noinline)) void
announce(struct endpoint *self, int peer)
{
	struct shm *shm = self->state;
	struct rank_info *rank_info = rank_info_of(shm, peer);

	shm->peers[peer].writer.ring = ring_between(self, self->rank, peer);
	/* Bit, then count; tmsg_shm_find_writers() reads them the other way round. */
	atomic_fetch_or(&rank_info->writers[self->rank / 64], rank_bit(self->rank));
	atomic_fetch_add(&rank_info->writer_count, 1);
}

bool
tmsg_shm_send(struct endpoint *self, int peer, struct header header, const void *payload,
	      size_t size)
{
	struct shm_peer *other = &((struct shm *)self->state)->peers[peer];

	if (unlikely(other->writer.ring == NULL))
		announce(self, peer);
	if (!ring_write(&other->writer, header, payload, size))
		return false;
	wake_if_asleep(other->asleep);
	return true;
}

void
tmsg_shm_find_writers(struct endpoint *self)
{
	struct shm *shm = self->state;

	shm->writers_seen = atomic_load(&shm->rank_info->writer_count);
	for (int peer = 0; peer < self->size; peer++) {
		struct shm_peer *other = &shm->peers[peer];

		if (other->heard ||
		    (atomic_load(&shm->rank_info->writers[peer / 64]) & rank_bit(peer)) == 0)
			continue;
		other->heard = true;
		shm->heard[shm->heard_count++] = other;
	}
}

bool
tmsg_shm_is_alive(const struct shm *shm, int peer)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = peer, .l_len = 1 };
	uint32_t present = RANK_PRESENT;

	if (rank_info_of(shm, peer) == shm->rank_info ||
	    fcntl(shm->lock_fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK)
		return true;
	atomic_compare_exchange_strong(&rank_info_of(shm, peer)->state, &present, RANK_DEAD);
	return false;
}

bool
tmsg_shm_has_left(const struct endpoint *self, int peer)
{
	struct rank_info *rank_info = rank_info_of(self->state, peer);

	return atomic_load(&rank_info->state) != RANK_PRESENT ||
	       (atomic_load(&rank_info->disconnected[self->rank / 64]) & rank_bit(self->rank)) != 0;
}
