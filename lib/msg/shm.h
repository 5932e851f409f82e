/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The shared-memory transport's state. It belongs to the engine. */

#ifndef MSG_SHM_H
#define MSG_SHM_H

#include "msg.h"
#include "ring.h"
#include "tack_shm.h"

#define RANK_WORDS (TACK_MSG_MAX_RANKS / 64)

enum rank_state {
	RANK_PRESENT,
	RANK_CLOSED,
	RANK_DEAD,
};

/* What the others need to know of a rank. A job's memory holds one for each, then the rings. */
struct desk {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t asleep;
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t callers_count;
	_Atomic uint32_t state;
	/* A pid means nothing in another namespace, so its owner proves it by a word in memory. */
	int32_t pid;
	uint64_t proof_address;
	uint64_t proof;
	_Atomic uint64_t callers[RANK_WORDS]; /* ranks that have begun to write to it */
	_Atomic uint64_t shunned[RANK_WORDS]; /* ranks that it has cut off */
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
	struct request *helped[RING_HELP_SLOTS]; /* receives for which it is copying */
};

struct shm {
	struct desk *desk;     /* our own */
	uint32_t callers_seen; /* may lag behind the next: a caller can die before it counts itself
				*/
	unsigned int heard_count;
	unsigned int helped_count;
	struct shm_peer *heard[TACK_MSG_MAX_RANKS]; /* those whose rings we poll */
	struct tack_shm_region region; /* the desks, the rings to us, and those from us */
	int lock_fd; /* holds a lock on our byte of the job's file for as long as we live */
	int next_watched;
	uint64_t proof;
	struct shm_peer peers[];
};

static inline struct desk *
desk_of(const struct shm *shm, int rank)
{
	return (struct desk *)shm->region.base + rank;
}

/* Asks the kernel, so it is exact, but takes a system call. */
bool tmsg_shm_is_alive(const struct shm *shm, int peer);
/* Whether a peer has closed, cut us off or been seen dead. */
bool tmsg_shm_has_left(const struct tack_msg *msg, int peer);

/* shm_copy.c */
void tmsg_shm_fetch(struct tack_msg *msg, struct request *receive);
bool tmsg_shm_help(struct tack_msg *msg, const struct request *send, const struct packet *packet);
/* Ends the receives whose helpers have finished or died; false if there were none. */
bool tmsg_shm_collect_help(struct tack_msg *msg);

#endif /* MSG_SHM_H */
