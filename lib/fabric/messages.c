/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The calls of fi_msg(3) and fi_tagged(3), and fi_cancel(). Any thread. */

#include "messages.h"

#define ONE(bytes, length) .iov = &(struct iovec){ (void *)(bytes), (length) }, .count = 1

static inline const struct side *
tx_of(struct fid_ep *ep)
{
	return &((struct endpoint *)ep)->tx;
}

/* The mask changes nothing, but tells the compiler so. */
static inline uint64_t
tx_flags(struct fid_ep *ep)
{
	return tx_of(ep)->flags & TX_FLAGS;
}

static inline const struct side *
rx_of(struct fid_ep *ep)
{
	return &((struct endpoint *)ep)->rx;
}

static ssize_t
untagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, void *context)
{
	const struct message message = { ONE(buf, len), .peer = peer, .lane = LANE_UNTAGGED,
					 .context = context, .flags = rx_of(ep)->flags };

	(void)desc;
	return receive_message(ep, &message);
}

static ssize_t
untagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
	       fi_addr_t peer, void *context)
{
	const struct message message = { .iov = iov,
					 .count = count,
					 .peer = peer,
					 .lane = LANE_UNTAGGED,
					 .context = context,
					 .flags = rx_of(ep)->flags };

	(void)desc;
	return receive_message(ep, &message);
}

static ssize_t
untagged_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	const struct message message = { .iov = msg->msg_iov,
					 .count = msg->iov_count,
					 .peer = msg->addr,
					 .lane = LANE_UNTAGGED,
					 .context = msg->context,
					 .flags = flags | rx_of(ep)->forced };

	return receive_message(ep, &message);
}

static ssize_t
untagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
	      void *context)
{
	const struct message message = { ONE(buf, len), .peer = peer, .lane = LANE_UNTAGGED,
					 .context = context, .flags = tx_flags(ep) };

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
untagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
	       fi_addr_t peer, void *context)
{
	const struct message message = { .iov = iov,
					 .count = count,
					 .peer = peer,
					 .lane = LANE_UNTAGGED,
					 .context = context,
					 .flags = tx_flags(ep) };

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
untagged_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	const struct message message = { .iov = msg->msg_iov,
					 .count = msg->iov_count,
					 .peer = msg->addr,
					 .lane = LANE_UNTAGGED,
					 .context = msg->context,
					 .data = msg->data,
					 .flags = flags | tx_of(ep)->forced };

	return send_message(ep, &message);
}

static ssize_t
untagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer)
{
	const struct message message = { ONE(buf, len), .peer = peer, .lane = LANE_UNTAGGED,
					 .flags = FI_INJECT };

	return send_message(ep, &message);
}

static ssize_t
untagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
		  fi_addr_t peer, void *context)
{
	const struct message message = {
		ONE(buf, len),	    .peer = peer, .lane = LANE_UNTAGGED,
		.context = context, .data = data, .flags = tx_flags(ep) | FI_REMOTE_CQ_DATA
	};

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
untagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t peer)
{
	const struct message message = { ONE(buf, len), .peer = peer, .lane = LANE_UNTAGGED,
					 .data = data, .flags = FI_INJECT | FI_REMOTE_CQ_DATA };

	return send_message(ep, &message);
}

struct fi_ops_msg tfi_untagged_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = untagged_recv,
	.recvv = untagged_recvv,
	.recvmsg = untagged_recvmsg,
	.send = untagged_send,
	.sendv = untagged_sendv,
	.sendmsg = untagged_sendmsg,
	.inject = untagged_inject,
	.senddata = untagged_senddata,
	.injectdata = untagged_injectdata,
};

static ssize_t
tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, uint64_t tag,
	    uint64_t ignore, void *context)
{
	const struct message message = {
		ONE(buf, len),	  .peer = peer,	      .tag = tag,
		.ignore = ignore, .context = context, .flags = rx_of(ep)->flags & FI_COMPLETION
	};

	(void)desc;
	return receive_message(ep, &message);
}

static ssize_t
tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t peer,
	     uint64_t tag, uint64_t ignore, void *context)
{
	const struct message message = { .iov = iov,
					 .count = count,
					 .peer = peer,
					 .tag = tag,
					 .ignore = ignore,
					 .context = context,
					 .flags = rx_of(ep)->flags & FI_COMPLETION };

	(void)desc;
	return receive_message(ep, &message);
}

static ssize_t
tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	const struct message message = { .iov = msg->msg_iov,
					 .count = msg->iov_count,
					 .peer = msg->addr,
					 .tag = msg->tag,
					 .ignore = msg->ignore,
					 .context = msg->context,
					 .flags = flags | rx_of(ep)->forced };

	return receive_message(ep, &message);
}

static ssize_t
tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
	    uint64_t tag, void *context)
{
	const struct message message = { ONE(buf, len), .peer = peer, .tag = tag,
					 .context = context, .flags = tx_flags(ep) };

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t peer,
	     uint64_t tag, void *context)
{
	const struct message message = { .iov = iov,
					 .count = count,
					 .peer = peer,
					 .tag = tag,
					 .context = context,
					 .flags = tx_flags(ep) };

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	const struct message message = { .iov = msg->msg_iov,
					 .count = msg->iov_count,
					 .peer = msg->addr,
					 .tag = msg->tag,
					 .context = msg->context,
					 .data = msg->data,
					 .flags = flags | tx_of(ep)->forced };

	return send_message(ep, &message);
}

static ssize_t
tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer, uint64_t tag)
{
	const struct message message = { ONE(buf, len), .peer = peer, .tag = tag,
					 .flags = FI_INJECT };

	return send_message(ep, &message);
}

static ssize_t
tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
		fi_addr_t peer, uint64_t tag, void *context)
{
	const struct message message = { ONE(buf, len), .peer = peer,
					 .tag = tag,	.context = context,
					 .data = data,	.flags = tx_flags(ep) | FI_REMOTE_CQ_DATA };

	(void)desc;
	return send_message(ep, &message);
}

static ssize_t
tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t peer,
		  uint64_t tag)
{
	const struct message message = { ONE(buf, len), .peer = peer, .tag = tag, .data = data,
					 .flags = FI_INJECT | FI_REMOTE_CQ_DATA };

	return send_message(ep, &message);
}

struct fi_ops_tagged tfi_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};

static bool
cancel_multi(struct endpoint *endpoint, struct pending *multi)
{
	struct report report = {
		.entry = { .op_context = multi->context,
			   .flags = multi->flags |
				    (multi->kind == PENDING_MULTI ? FI_MULTI_RECV : 0) },
		.error = FI_ECANCELED,
	};

	if (multi->parts != 0) {
		/* If a message has taken it first, that is its last. */
		multi->error = FI_ECANCELED;
		return tack_msg_cancel(endpoint->msg, (uintptr_t)multi) == 0;
	}
	tfi_report(endpoint, &report, true);
	TAILQ_REMOVE(&endpoint->multis, multi, entry);
	pending_free(endpoint, multi);
	return true;
}

/* An operation that has matched, or that is not a receive, just completes. */
ssize_t
tfi_cancel(fid_t fid, void *context)
{
	struct endpoint *endpoint = (struct endpoint *)fid;
	struct pending *pending;

	domain_lock(endpoint->domain);
	TAILQ_FOREACH(pending, &endpoint->receives, entry)
		if (pending->context == context &&
		    tack_msg_cancel(endpoint->msg, (uintptr_t)pending) == 0)
			break;
	if (pending == NULL)
		TAILQ_FOREACH(pending, &endpoint->multis, entry)
			if (pending->context == context && cancel_multi(endpoint, pending))
				break;
	tfi_progress(endpoint->domain);
	domain_unlock(endpoint->domain);
	return 0;
}
