/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The calls of fi_rma(3). Any thread. */

#include "provider.h"

static uint64_t
flags_of(struct fid_ep *ep)
{
	return ((struct endpoint *)ep)->tx.flags;
}

static ssize_t
access_by_msg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags, bool reading)
{
	struct endpoint *endpoint = (struct endpoint *)ep;
	struct access access = { .kind = reading ? REQUEST_READ : REQUEST_WRITE,
				 .peer = msg->addr,
				 .context = msg->context,
				 .data = msg->data,
				 .flags = flags | endpoint->tx.forced };

	if (msg->rma_iov_count != 1 || msg->iov_count > IOV_LIMIT ||
	    msg->rma_iov->len != tfi_iov_length(msg->msg_iov, msg->iov_count))
		return -FI_EINVAL;
	access.address = msg->rma_iov->addr;
	access.key = msg->rma_iov->key;
	*(reading ? &access.in : &access.out) = msg->msg_iov;
	*(reading ? &access.in_count : &access.out_count) = msg->iov_count;
	return tfi_access(endpoint, &access);
}

static ssize_t
rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t peer,
	  uint64_t addr, uint64_t key, void *context)
{
	const struct access access = { .kind = REQUEST_READ,
				       .in = iov,
				       .in_count = count,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .context = context,
				       .flags = flags_of(ep) };

	(void)desc;
	return tfi_access((struct endpoint *)ep, &access);
}

static ssize_t
rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
	 uint64_t key, void *context)
{
	return rma_readv(ep, &(struct iovec){ buf, len }, &desc, 1, peer, addr, key, context);
}

static ssize_t
rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return access_by_msg(ep, msg, flags, true);
}

static ssize_t
rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t peer,
	   uint64_t addr, uint64_t key, void *context)
{
	const struct access access = { .kind = REQUEST_WRITE,
				       .out = iov,
				       .out_count = count,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .context = context,
				       .flags = flags_of(ep) };

	(void)desc;
	return tfi_access((struct endpoint *)ep, &access);
}

static ssize_t
rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer, uint64_t addr,
	  uint64_t key, void *context)
{
	return rma_writev(ep, &(struct iovec){ (void *)buf, len }, &desc, 1, peer, addr, key,
			  context);
}

static ssize_t
rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return access_by_msg(ep, msg, flags, false);
}

static ssize_t
rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer, uint64_t addr,
	   uint64_t key)
{
	const struct access access = { .kind = REQUEST_WRITE,
				       .out = &(struct iovec){ (void *)buf, len },
				       .out_count = 1,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .flags = FI_INJECT };

	return tfi_access((struct endpoint *)ep, &access);
}

static ssize_t
rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
	      fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	const struct access access = { .kind = REQUEST_WRITE,
				       .out = &(struct iovec){ (void *)buf, len },
				       .out_count = 1,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .context = context,
				       .data = data,
				       .flags = flags_of(ep) | FI_REMOTE_CQ_DATA };

	(void)desc;
	return tfi_access((struct endpoint *)ep, &access);
}

static ssize_t
rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t peer,
	       uint64_t addr, uint64_t key)
{
	const struct access access = { .kind = REQUEST_WRITE,
				       .out = &(struct iovec){ (void *)buf, len },
				       .out_count = 1,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .data = data,
				       .flags = FI_INJECT | FI_REMOTE_CQ_DATA };

	return tfi_access((struct endpoint *)ep, &access);
}

struct fi_ops_rma tfi_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
