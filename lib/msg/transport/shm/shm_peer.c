/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sending to a rank on this host, which rings to poll, whether a rank lives, and copying from its
 * memory. For the engine.
 *
 * A reader polls only the rings whose writers have set their bits, and clears the bit of one that
 * has been idle from watch to watch. To stay quick, a writer has no barrier between its packet and
 * its look at that bit. So the reader polls such a ring until the next watch, by when any packet
 * that was written in ignorance has long been visible.
 */

#include <fcntl.h>
#include <sys/uio.h>

#include "shm.h"

/* The kernel stops a copy short of 2 GiB. */
#define MAX_COPY ((size_t)1 << 30)

static __attribute__((noinline)) void
announce(const struct shm_peer *other)
{
	/* Bit, then count; tmsg_shm_find_writers() reads them the other way round. */
	atomic_fetch_or(other->our_word, other->our_bit);
	atomic_fetch_add(&other->info->writer_count, 1);
}

static inline void
notify(const struct shm_peer *other)
{
	/* Keeps the compiler from looking before the packet is written. */
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely((atomic_load(other->our_word) & other->our_bit) == 0))
		announce(other);
	wake_peer(other);
}

bool
tmsg_shm_send(struct endpoint *self, int peer, struct header header, const void *payload,
	      size_t size)
{
	struct shm_peer *other = &self->shm->peers[peer];

	/* A peer that had gone before we came has no ring. */
	if (unlikely(other->writer.ring == NULL) ||
	    !ring_write(&other->writer, header, payload, size))
		return false;
	notify(other);
	return true;
}

void
tmsg_shm_poll_ring(struct shm *shm, struct shm_peer *other)
{
	if (other->attention < RING_DROWSY)
		shm->polled[shm->polled_count++] = other;
	other->attention = RING_POLLED;
}

void
tmsg_shm_find_writers(struct endpoint *self)
{
	struct shm *shm = self->shm;

	shm->writers_seen = atomic_load(&shm->rank_info->writer_count);
	for (int word = 0; word < RANK_WORDS; word++) {
		uint64_t bits = atomic_load(&shm->rank_info->writers[word]);

		for (; bits != 0; bits &= bits - 1) {
			int seat = 64 * word + __builtin_ctzll(bits);

			if (shm->seated[seat] == NULL && shm->home_fd >= 0)
				tmsg_shm_home_welcome(self, seat);
			if (shm->seated[seat] != NULL)
				tmsg_shm_poll_ring(shm, shm->seated[seat]);
		}
	}
}

static bool
is_idle(const struct shm_peer *other)
{
	struct packet waiting;

	return other->reader.position == other->watched_position && other->helped_count == 0 &&
	       !ring_peek(&other->reader, &waiting);
}

void
tmsg_shm_rest_rings(struct shm *shm)
{
	for (unsigned int i = shm->polled_count; i-- > 0;) {
		struct shm_peer *other = shm->polled[i];

		if (!is_idle(other)) {
			other->watched_position = other->reader.position;
			other->attention = RING_POLLED;
		} else if (other->attention == RING_POLLED) {
			atomic_fetch_and(&shm->rank_info->writers[other->seat / 64],
					 ~rank_bit(other->seat));
			other->attention = RING_DROWSY;
		} else {
			shm->polled[i] = shm->polled[--shm->polled_count];
			other->attention = RING_RESTING;
		}
	}
}

bool
tmsg_shm_is_alive(const struct endpoint *self, int peer)
{
	const struct shm_peer *other = &self->shm->peers[peer];
	struct flock lock = { .l_type = F_WRLCK, .l_start = other->lock_byte, .l_len = 1 };
	uint32_t present = RANK_PRESENT;

	if (other->lock_fd < 0)
		return false;
	if (peer == self->rank || fcntl(other->lock_fd, F_OFD_GETLK, &lock) != 0 ||
	    lock.l_type != F_UNLCK)
		return true;
	atomic_compare_exchange_strong(&other->info->state, &present, RANK_DEAD);
	return false;
}

bool
tmsg_shm_has_left(const struct endpoint *self, int peer)
{
	const struct shm_peer *other = &self->shm->peers[peer];

	return atomic_load(&other->info->state) != RANK_PRESENT ||
	       (atomic_load(&other->info->disconnected[other->our_seat / 64]) & other->our_bit) !=
		       0;
}

bool
tmsg_shm_is_present(const struct endpoint *self, int peer)
{
	return tmsg_shm_is_alive(self, peer) && !tmsg_shm_has_left(self, peer);
}

bool
tmsg_shm_copy(const struct shm_peer *other, bool writing, const void *ours, uint64_t theirs,
	      size_t length)
{
	for (size_t at = 0; at < length; at += MAX_COPY) {
		size_t size = MIN(length - at, MAX_COPY);
		struct iovec local = { (char *)ours + at, size },
			     remote = { (void *)(uintptr_t)(theirs + at), size };

		if ((writing ? process_vm_writev : process_vm_readv)(other->pid, &local, 1, &remote,
								     1, 0) != (ssize_t)size)
			return false;
	}
	return true;
}

bool
tmsg_shm_can_reach(struct endpoint *self, struct shm_peer *other)
{
	if (other->reach == REACH_UNKNOWN) {
		uint64_t proof = 0;
		bool proven;

		other->pid = other->info->pid;
		proven = self->options->direct_copy && other->writer.ring != NULL &&
			 tmsg_shm_copy(other, false, &proof, other->info->proof_address,
				       sizeof(proof)) &&
			 proof == other->info->proof;
		other->reach = proven ? REACH_DIRECT : REACH_NONE;
		if (!proven && self->options->direct_copy && tmsg_shm_is_alive(self, other->rank))
			self->stats->direct_copy_denied++;
	}
	return other->reach == REACH_DIRECT;
}
