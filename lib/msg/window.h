/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Windows. Their layout is fixed at creation; the state of accesses belongs to the engine. */

#ifndef MSG_WINDOW_H
#define MSG_WINDOW_H

#include "msg.h"
#include "tack_shm.h"

#define MAX_PART_SIZE (UINT64_C(1) << 40)

struct window_part {
	char *mapped; /* NULL if only the transport can reach it */
	uint64_t size;
	uint64_t extent; /* whole pages, with the stores' ledger behind the caller's bytes */
	bool tunnels;
	bool unflushed; /* it has had tunneled writes since the last fence */
	bool flushing;
};

struct tack_msg_window {
	struct tack_msg *msg;
	uint32_t key;
	char *base;
	struct tack_shm_region memory; /* all parts, or only ours */
	void *link;		       /* the transport's state */
	unsigned int users;	       /* the caller's side counts operations and stores */

	struct clerk *clerk; /* while it has stores */

	uint64_t changes; /* that this rank has made to its stores */
	LIST_ENTRY(tack_msg_window) in_engine;
	unsigned int active;	  /* accesses and flushes under way */
	struct request_list held; /* a fence, and all behind it */
	bool flushed;		  /* that fence has sent its flushes */
	bool resuming;
	int error; /* for the next fence to report */
	struct window_part parts[];
};

/* window.c, for the caller's side. These two are collective, and keep making progress. */
int tmsg_gather(struct tack_msg *msg, const void *mine, size_t size, void *all);
int tmsg_agree(struct tack_msg *msg, int status);
void tmsg_windows_free(struct tack_msg *msg);

/* remote.c, for the engine. */
void tmsg_remote_start(struct tack_msg *msg, struct request *request);
void tmsg_accessed(struct tack_msg *msg, struct request *request, int status);
bool tmsg_remote_packet(struct tack_msg *msg, const struct packet *packet);
void tmsg_writes_arrived(struct tack_msg *msg, struct tack_msg_window *window);
void tmsg_flushes_fail(struct tack_msg *msg, int peer);
/* Runs an atomic operation at the target's engine rather than in its NIC. */
void tmsg_atomic_by_packet(struct tack_msg *msg, struct request *request);

static inline bool
range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

#endif /* MSG_WINDOW_H */
