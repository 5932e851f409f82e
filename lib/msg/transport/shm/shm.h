/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The shared-memory transport's state. It belongs to the engine. */

#ifndef MSG_SHM_H
#define MSG_SHM_H

#include "ring.h"
#include "transport.h"

#define RANK_WORDS (TACK_MSG_MAX_RANKS / 64)
/* Rings start at different places in their pages, so that they do not share the cache's sets. */
#define STAGGERS 8
#define STAGGER ((size_t)6 * CACHE_LINE)

enum rank_state {
	RANK_PRESENT,
	RANK_CLOSED,
	RANK_DEAD,
};

/*
 * What the others need to know of a rank. A job's memory holds one for each, then the rings.
 * Its rank writes it, but that others clear `asleep`, add to `writers` and their count, and set
 * `state` when they find it dead.
 */
struct rank_info {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t asleep;
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t writer_count;
	_Atomic uint32_t state;
	/* A pid means nothing in another namespace, so its owner proves it by a word in memory. */
	int32_t pid;
	uint64_t proof_address;
	uint64_t proof;
	_Atomic uint64_t writers[RANK_WORDS];	   /* ranks that have begun to write to it */
	_Atomic uint64_t disconnected[RANK_WORDS]; /* ranks that it has cut off */
};

enum reach {
	REACH_UNKNOWN,
	REACH_DIRECT, /* we may copy from and to its memory */
	REACH_NONE,
};

struct shm_peer {
	struct ring_writer writer;
	_Atomic uint32_t *asleep;
	struct ring_reader reader;
	int rank;
	bool heard;
	enum reach reach;
	pid_t pid;
	uint64_t tickets;
	struct transfer *helped[RING_HELP_SLOTS]; /* receives for which it is copying */
};

struct shm {
	struct rank_info *rank_info; /* our own */
	/* It may lag behind the next, since a writer can die before it counts itself. */
	uint32_t writers_seen;
	unsigned int heard_count;
	unsigned int helped_count;
	struct shm_peer *heard[TACK_MSG_MAX_RANKS]; /* those whose rings we poll */
	struct tack_shm_region region; /* each rank_info, the rings to us, and those from us */
	int lock_fd; /* holds a lock on our byte of the job's file for as long as we live */
	int next_watched;
	uint64_t proof;
	struct shm_peer peers[];
};

static inline struct rank_info *
rank_info_of(const struct shm *shm, int rank)
{
	return (struct rank_info *)shm->region.base + rank;
}

static inline uint64_t
rank_bit(int rank)
{
	return UINT64_C(1) << rank % 64;
}

static inline size_t
rank_infos_size(const struct endpoint *self)
{
	return tmsg_whole_pages(self->size * sizeof(struct rank_info));
}

static inline size_t
ring_room(void)
{
	return tmsg_whole_pages(sizeof(struct ring) + STAGGERS * STAGGER);
}

/* One of the two is this rank. */
static inline struct ring *
ring_between(const struct endpoint *self, int writer, int reader)
{
	size_t place = reader == self->rank ? writer : self->size + reader;

	return (struct ring *)(((struct shm *)self->state)->region.base + rank_infos_size(self) +
			       place * ring_room() + (writer + 2 * reader) % STAGGERS * STAGGER);
}

/* shm_peer.c */
bool tmsg_shm_send(struct endpoint *self, int peer, struct header header, const void *payload,
		   size_t size);
/* Starts to poll the rings of ranks that have begun to write to us. */
void tmsg_shm_find_writers(struct endpoint *self);
/* Asks the kernel, so it is exact, but takes a system call. */
bool tmsg_shm_is_alive(const struct shm *shm, int peer);
/* Whether a peer has closed, cut us off or been seen dead. */
bool tmsg_shm_has_left(const struct endpoint *self, int peer);

/* shm_copy.c */
void tmsg_shm_fetch(struct endpoint *self, struct transfer *receive);
bool tmsg_shm_help(struct endpoint *self, const struct transfer *send, const struct packet *packet);
/* Ends the receives whose helpers have finished or died; false if there were none. */
bool tmsg_shm_collect_help(struct endpoint *self);

#endif /* MSG_SHM_H */
