/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the public functions share. The caller's thread only, except where noted. */

#ifndef MSG_CALLER_H
#define MSG_CALLER_H

#include "sides.h"

/* check.c: whether an operation makes sense, on this queue or on none. */
int tmsg_check(const struct tack_msg *msg, const struct tack_msg_op *op,
	       const struct tack_msg_queue *queue);
int tmsg_check_rank(const struct tack_msg *msg, int rank);

/* pool.c */
int tmsg_pool_init(struct tack_msg *msg);
/* -EAGAIN at the depth. */
int tmsg_pool_grow(struct tack_msg *msg);
void tmsg_pool_free(struct tack_msg *msg);

/* The first request that was never used. */
static inline struct request *
request_fresh(struct tack_msg *msg)
{
	uint32_t id = msg->caller.fresh++;
	struct request *request = &msg->chunks[id / CHUNK_REQUESTS][id % CHUNK_REQUESTS];

	request->id = id;
	return request;
}

/* caller.c: as tack_msg_run(), for an operation that needs no checking. */
int tmsg_run(struct tack_msg *msg, const struct tack_msg_op *op);

/* fork.c; any thread. Between these two calls, a fork marks the child's copy as inherited. */
void tmsg_fork_watch(struct tack_msg *msg);
void tmsg_fork_forget(struct tack_msg *msg);

/* cancel.c, stores.c and windows.c: for the end of a context. */
void tmsg_cancel_index_free(struct cancel_index *index);
void tmsg_stores_free(struct tack_msg *msg);
void tmsg_windows_free(struct tack_msg *msg);

#endif /* MSG_CALLER_H */
