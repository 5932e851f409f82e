/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * How contexts that are alone connect over verbs: at first use, by notes in datagrams. A call is
 * repeated until its answer comes.
 *
 * Only silence shows that a peer has died, yet a living one may compute for hours. So each context
 * has a porter, a thread that acknowledges notes and keeps them for the engine. A receive from
 * any source depends on peers that were never called too, so their porters are pinged.
 */

#ifndef MSG_VERBS_CALLS_H
#define MSG_VERBS_CALLS_H

#include "verbs.h"

#define NO_NEIGHBOUR "the peer has another host, user or namespace, or one of us is not dumpable"

/* How far the sender has come with its receiver. */
enum call_stage {
	CALL_NONE,	/* in a note: the porter's acknowledgement */
	CALL_MADE,	/* it has queue pairs */
	CALL_CONNECTED, /* to the receiver's */
	CALL_READY,	/* and knows that the receiver's are too */
	CALL_REFUSED,	/* it has closed, or cannot go on */
	CALL_PING,	/* in a note: only the porter is to answer */
};

struct note {
	struct address from;
	uint64_t to; /* a nonce */
	uint32_t stage;
	uint32_t rank; /* the receiver's, as the sender counts */
	uint32_t row[ROW_LANES + TACK_MSG_MAX_NICS];
	struct verbs_hello hello;
};

struct porter;

/* verbs_porter.c */
/* Adds its queue pair to our address. Destroy it in any case. */
int tmsg_porter_create(struct endpoint *self, struct porter **made);
/* Tells all who have called or pinged that we have closed. */
void tmsg_porter_destroy(struct porter *porter);
void tmsg_porter_after_fork(const struct porter *porter);
/* Either thread. It may be lost. */
void tmsg_porter_send(struct porter *porter, const struct address *to, const struct note *note);
/* False if none has come. */
bool tmsg_porter_take(struct porter *porter, struct note *note);

/* verbs_calls.c, for the engine */
/* Stands in for the verbs transport where the two differ; the rest is NULL. */
extern const struct transport tmsg_calls;
int tmsg_calls_add(struct endpoint *self, const struct address *address);
bool tmsg_calls_forget(struct endpoint *self, int rank);

#endif /* MSG_VERBS_CALLS_H */
