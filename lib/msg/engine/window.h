/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Windows. Their layout is fixed at creation; the state of accesses belongs to the engine. */

#ifndef MSG_WINDOW_H
#define MSG_WINDOW_H

#include "msg.h"

#define MAX_PART_SIZE (UINT64_C(1) << 40)

struct tack_msg_window {
	struct tack_msg *msg;
	uint32_t key;
	struct window_memory memory;

	/* The caller's side writes these. */
	unsigned int users;    /* operations and stores */
	struct runner *runner; /* while it has stores */

	/* The engine writes these. */
	uint64_t changes; /* that this rank has made to its stores */
	LIST_ENTRY(tack_msg_window) in_engine;
	unsigned int active;	  /* accesses and flushes under way */
	struct request_list held; /* a fence, and all behind it */
	bool flushed;		  /* that fence has sent its flushes */
	bool resuming;
	int error;			    /* for the next fence to report */
	bool unflushed[TACK_MSG_MAX_RANKS]; /* has had tunneled writes since the last fence */
	bool flushing[TACK_MSG_MAX_RANKS];

	struct window_part parts[];
};

/* This rank's part, or NULL if the CPU cannot reach it. */
static inline char *
own_part(const struct tack_msg_window *window)
{
	return window->memory.on_device ? NULL : window->memory.base;
}

/* remote.c, for the engine. */
void tmsg_remote_start(struct tack_msg *msg, struct request *request);
void tmsg_accessed(struct tack_msg *msg, struct request *request, int status);
bool tmsg_remote_packet(struct tack_msg *msg, const struct packet *packet);
void tmsg_flush_ended(struct tack_msg *msg, struct tack_msg_window *window);
void tmsg_flushes_fail(struct tack_msg *msg, int peer);

#endif /* MSG_WINDOW_H */
