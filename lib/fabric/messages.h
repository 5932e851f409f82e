/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Starting sends and receives. They are inline, since each call fixes most of the choices.
 * Any thread.
 */

#ifndef FABRIC_MESSAGES_H
#define FABRIC_MESSAGES_H

#include <errno.h>

#include "provider.h"

/* An operation as the program asks for it. */
struct message {
	const struct iovec *iov;
	size_t count;
	fi_addr_t peer;
	uint8_t lane;
	uint64_t tag;
	uint64_t ignore;
	void *context;
	uint64_t data;
	uint64_t flags;
};

static inline uint64_t
kind_of(const struct message *message)
{
	return message->lane == LANE_TAGGED ? FI_TAGGED : FI_MSG;
}

/* What is in a neighbour's memory needs nothing more of us. What is on a NIC's queue does. */
static inline bool
needs_answer(const struct endpoint *endpoint, int peer, uint64_t flags)
{
	return (flags & FI_DELIVERY_COMPLETE) != 0 ||
	       ((flags & FI_TRANSMIT_COMPLETE) != 0 &&
		strcmp(tack_msg_peer_transport(endpoint->msg, peer), "shm") != 0);
}

/* The message comes by value, so that the callers' own can stay in registers. */
static __attribute__((noinline)) int
send_later(struct endpoint *endpoint, struct message message, struct tack_msg_op *op)
{
	bool injected = (message.flags & FI_INJECT) != 0;
	bool flushed = needs_answer(endpoint, op->peer, message.flags);
	struct pending *send;
	int error = -FI_ENOMEM;

	if (injected && tfi_iov_length(message.iov, message.count) > TACK_MSG_MAX_INJECT)
		return -FI_EMSGSIZE;
	send = pending_new(endpoint, PENDING_SEND, message.context, FI_SEND | kind_of(&message),
			   (message.flags & FI_COMPLETION) != 0);
	if (send == NULL)
		return error;
	send->peer = op->peer;
	if (tfi_pending_source(send, message.iov, message.count, injected)) {
		op->src = send->bytes;
		op->length = send->length;
		op->label |= flushed ? LABEL_FLUSHED : 0;
		error = submit_part(endpoint, send, op);
	}
	if (error != 0) {
		pending_free(endpoint, send);
		return error;
	}
	send->owed = injected;
	endpoint->owed += injected;
	if (flushed)
		send->error = -tfi_flush(endpoint, send);
	return 0;
}

static inline void
report_sent(struct endpoint *endpoint, const struct message *message)
{
	struct queue *queue = endpoint->tx.queue;
	struct report *report;

	if (endpoint->counters[COUNT_SEND] != NULL)
		tfi_count(endpoint->counters[COUNT_SEND], 0);
	if ((message->flags & FI_COMPLETION) == 0 || queue == NULL ||
	    (report = report_new(queue)) == NULL)
		return;
	report->entry = (struct fi_cq_tagged_entry){ .op_context = message->context,
						     .flags = FI_SEND | kind_of(message) };
	report->source = FI_ADDR_NOTAVAIL;
	report->error = 0;
}

static inline __attribute__((always_inline)) int
start_send(struct endpoint *endpoint, const struct message *message)
{
	bool has_data = (message->flags & FI_REMOTE_CQ_DATA) != 0;
	int peer = rank_of(endpoint, message->peer), error = -ENOBUFS;
	struct tack_msg_op op;

	if (unlikely(peer < 0))
		return peer;
	tack_msg_prep_send(&op, peer, message->tag, NULL, 0);
	op.label = message->lane | (has_data ? LABEL_HAS_DATA : 0);
	op.data = has_data ? message->data : 0;
	if (message->count == 1 && message->iov->iov_len <= TACK_MSG_MAX_INJECT &&
	    likely((message->flags & (FI_DELIVERY_COMPLETE | FI_TRANSMIT_COMPLETE)) == 0)) {
		op.src = message->iov->iov_base;
		op.length = message->iov->iov_len;
		error = tack_msg_inject(endpoint->msg, &op);
	}
	if (likely(error == 0)) {
		report_sent(endpoint, message);
		return 0;
	}
	/* A copy that waits here would not be delivered while the program computes. */
	if ((message->flags & FI_INJECT) != 0 && error != -ENOBUFS)
		return tfi_failed(error);
	return send_later(endpoint, *message, &op);
}

static inline __attribute__((always_inline)) ssize_t
send_message(struct fid_ep *ep, const struct message *message)
{
	struct endpoint *endpoint = (struct endpoint *)ep;
	int error;

	if (unlikely((message->flags & ~(TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE)) != 0))
		return -FI_EBADFLAGS;
	if (unlikely(message->count > IOV_LIMIT))
		return -FI_EINVAL;
	domain_lock(endpoint->domain);
	error = start_send(endpoint, message);
	domain_unlock(endpoint->domain);
	return error;
}

static inline struct tack_msg_message **
claim_in(void *context)
{
	return (struct tack_msg_message **)((struct fi_context *)context)->internal;
}

static inline int
peek(struct endpoint *endpoint, const struct message *message, int source)
{
	struct report report = { .entry = { .op_context = message->context,
					    .flags = FI_RECV | FI_TAGGED | FI_PEEK },
				 .source = FI_ADDR_NOTAVAIL };
	struct tack_msg_message *claim = NULL;
	struct tack_msg_completion found;
	struct tack_msg_op op;
	int result = 1;

	if ((message->flags & FI_PEEK) == 0) {
		claim = *claim_in(message->context);
		found = (struct tack_msg_completion){ 0 };
	} else {
		tack_msg_prep_recv_masked(&op, source, message->tag, ~message->ignore, NULL, 0);
		result = tack_msg_claim(endpoint->msg, &op, &found,
					(message->flags & (FI_CLAIM | FI_DISCARD)) != 0 ? &claim
											: NULL);
	}
	if (result <= 0) {
		report.error = result == 0 ? FI_ENOMSG : -result;
		tfi_report(endpoint, &report, true);
		return 0;
	}
	if ((message->flags & FI_DISCARD) != 0 && (result = tfi_discard(endpoint, claim)) != 0)
		return result;
	if ((message->flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM)
		*claim_in(message->context) = claim;
	report.entry.flags |= data_flag_of(&found);
	report.entry.len = found.length;
	report.entry.data = found.data;
	report.entry.tag = found.tag;
	report.source = endpoint->partners[found.peer].source;
	tfi_report(endpoint, &report, true);
	return 0;
}

static inline __attribute__((always_inline)) int
post_receive(struct endpoint *endpoint, const struct message *message, int source)
{
	struct pending *receive =
		pending_new(endpoint, PENDING_RECEIVE, message->context, FI_RECV | kind_of(message),
			    (message->flags & FI_COMPLETION) != 0);
	struct tack_msg_op op;
	int error;

	if (unlikely(receive == NULL))
		return -FI_ENOMEM;
	receive->peer = source;
	if (likely(message->count == 1)) {
		receive->bytes = message->iov->iov_base;
		receive->length = message->iov->iov_len;
	} else if (!tfi_pending_sink(receive, message->iov, message->count)) {
		pending_free(endpoint, receive);
		return -FI_ENOMEM;
	}
	if (message->lane == LANE_UNTAGGED &&
	    ((message->flags & FI_MULTI_RECV) != 0 || !TAILQ_EMPTY(&endpoint->multis))) {
		receive->kind = (message->flags & FI_MULTI_RECV) != 0 ? PENDING_MULTI
								      : PENDING_BEHIND_MULTI;
		TAILQ_INSERT_TAIL(&endpoint->multis, receive, entry);
		tfi_post_multis(endpoint);
		return 0;
	}
	if (unlikely((message->flags & FI_CLAIM) != 0))
		tack_msg_prep_recv_claimed(&op, *claim_in(message->context), receive->bytes,
					   receive->length);
	else
		tack_msg_prep_recv_masked(&op, source, message->tag, ~message->ignore,
					  receive->bytes, receive->length);
	op.label = message->lane;
	error = submit_part(endpoint, receive, &op);
	if (unlikely(error != 0))
		pending_free(endpoint, receive);
	else
		TAILQ_INSERT_TAIL(&endpoint->receives, receive, entry);
	return error;
}

static inline __attribute__((always_inline)) int
start_receive(struct endpoint *endpoint, const struct message *message)
{
	bool claimed = (message->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	int source = TACK_MSG_ANY_SOURCE;

	if (message->peer != FI_ADDR_UNSPEC && (endpoint->caps & FI_DIRECTED_RECV) != 0 &&
	    !claimed) {
		source = rank_of(endpoint, message->peer);
		if (unlikely(source < 0))
			return source;
	}
	/* The receives behind it would wait for that peer, though others had sent to them. */
	if (unlikely((message->flags & FI_MULTI_RECV) != 0) && source != TACK_MSG_ANY_SOURCE)
		return -FI_EOPNOTSUPP;
	if (unlikely((message->flags & (FI_PEEK | FI_DISCARD)) != 0))
		return peek(endpoint, message, source);
	return post_receive(endpoint, message, source);
}

static inline __attribute__((always_inline)) ssize_t
receive_message(struct fid_ep *ep, const struct message *message)
{
	struct endpoint *endpoint = (struct endpoint *)ep;
	uint64_t allowed =
		FI_COMPLETION | FI_MORE |
		(message->lane == LANE_UNTAGGED ? FI_MULTI_RECV : FI_PEEK | FI_CLAIM | FI_DISCARD);
	int error;

	if (unlikely((message->flags & ~allowed) != 0 ||
		     (message->flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD))
		return -FI_EBADFLAGS;
	if (unlikely(message->count > ((message->flags & FI_MULTI_RECV) != 0 ? 1 : IOV_LIMIT) ||
		     ((message->flags & FI_CLAIM) != 0 && message->context == NULL)))
		return -FI_EINVAL;
	domain_lock(endpoint->domain);
	error = start_receive(endpoint, message);
	domain_unlock(endpoint->domain);
	return error;
}

#endif /* FABRIC_MESSAGES_H */
