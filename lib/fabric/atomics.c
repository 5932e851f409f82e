/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The calls of fi_atomic(3). Any thread. */

#include "provider.h"

struct elements {
	const struct fi_ioc *list;
	size_t count;
};

static const struct elements none;

static bool
to_bytes(struct elements elements, size_t size, struct iovec *iov)
{
	if (elements.count > IOV_LIMIT)
		return false;
	for (size_t i = 0; i < elements.count; i++) {
		/* Enough to be refused, without an overflow. */
		size_t count = MIN(elements.list[i].count, REQUEST_BYTES + 1);

		iov[i] = (struct iovec){ elements.list[i].addr, count * size };
	}
	return true;
}

static ssize_t
start(struct fid_ep *ep, struct access access, struct elements operands, struct elements compared,
      struct elements results)
{
	size_t size = tfi_atomic_size(access.kind, access.datatype, access.op);
	struct iovec out[IOV_LIMIT], compare[IOV_LIMIT], in[IOV_LIMIT];

	if (size == 0)
		return -FI_EOPNOTSUPP;
	if (access.op == FI_ATOMIC_READ)
		operands = none;
	if (!to_bytes(operands, size, out) || !to_bytes(compared, size, compare) ||
	    !to_bytes(results, size, in))
		return -FI_EINVAL;
	access.out = access.op == FI_ATOMIC_READ ? NULL : out;
	access.out_count = operands.count;
	access.compare = compare;
	access.compare_count = compared.count;
	access.in = in;
	access.in_count = results.count;
	return tfi_access((struct endpoint *)ep, &access);
}

static ssize_t
start_by_msg(struct fid_ep *ep, enum request_kind kind, const struct fi_msg_atomic *msg,
	     struct elements compared, struct elements results, uint64_t flags)
{
	struct access access = { .kind = kind,
				 .peer = msg->addr,
				 .datatype = msg->datatype,
				 .op = msg->op,
				 .context = msg->context,
				 .data = msg->data,
				 .flags = flags | ((struct endpoint *)ep)->tx.forced };

	if (msg->rma_iov_count != 1)
		return -FI_EINVAL;
	access.address = msg->rma_iov->addr;
	access.key = msg->rma_iov->key;
	return start(ep, access, (struct elements){ msg->msg_iov, msg->iov_count }, compared,
		     results);
}

static ssize_t
atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
	      fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
	      void *context)
{
	const struct access access = { .kind = REQUEST_ATOMIC,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .datatype = datatype,
				       .op = op,
				       .context = context,
				       .flags = ((struct endpoint *)ep)->tx.flags };

	(void)desc;
	return start(ep, access, (struct elements){ iov, count }, none, none);
}

static ssize_t
atomic_write(struct fid_ep *ep, const void *buf, size_t count, void *desc, fi_addr_t peer,
	     uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1, peer, addr, key,
			     datatype, op, context);
}

static ssize_t
atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return start_by_msg(ep, REQUEST_ATOMIC, msg, none, none, flags);
}

static ssize_t
atomic_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer, uint64_t addr,
	      uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	const struct access access = { .kind = REQUEST_ATOMIC,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .datatype = datatype,
				       .op = op,
				       .flags = FI_INJECT };
	const struct fi_ioc operands = { (void *)buf, count };

	return start(ep, access, (struct elements){ &operands, 1 }, none, none);
}

static ssize_t
atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		  struct fi_ioc *resultv, void **result_desc, size_t result_count, fi_addr_t peer,
		  uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
		  void *context)
{
	const struct access access = { .kind = REQUEST_FETCH,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .datatype = datatype,
				       .op = op,
				       .context = context,
				       .flags = ((struct endpoint *)ep)->tx.flags };

	(void)desc;
	(void)result_desc;
	return start(ep, access, (struct elements){ iov, count }, none,
		     (struct elements){ resultv, result_count });
}

static ssize_t
atomic_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result,
		 void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
		 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_readwritev(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
				 &(struct fi_ioc){ result, count }, &result_desc, 1, peer, addr,
				 key, datatype, op, context);
}

static ssize_t
atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *resultv,
		    void **result_desc, size_t result_count, uint64_t flags)
{
	(void)result_desc;
	return start_by_msg(ep, REQUEST_FETCH, msg, none,
			    (struct elements){ resultv, result_count }, flags);
}

static ssize_t
atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		  const struct fi_ioc *comparev, void **compare_desc, size_t compare_count,
		  struct fi_ioc *resultv, void **result_desc, size_t result_count, fi_addr_t peer,
		  uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
		  void *context)
{
	const struct access access = { .kind = REQUEST_COMPARE,
				       .peer = peer,
				       .address = addr,
				       .key = key,
				       .datatype = datatype,
				       .op = op,
				       .context = context,
				       .flags = ((struct endpoint *)ep)->tx.flags };

	(void)desc;
	(void)compare_desc;
	(void)result_desc;
	return start(ep, access, (struct elements){ iov, count },
		     (struct elements){ comparev, compare_count },
		     (struct elements){ resultv, result_count });
}

static ssize_t
atomic_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc, const void *compare,
		 void *compare_desc, void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
		 uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_compwritev(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
				 &(struct fi_ioc){ (void *)compare, count }, &compare_desc, 1,
				 &(struct fi_ioc){ result, count }, &result_desc, 1, peer, addr,
				 key, datatype, op, context);
}

static ssize_t
atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
		    const struct fi_ioc *comparev, void **compare_desc, size_t compare_count,
		    struct fi_ioc *resultv, void **result_desc, size_t result_count, uint64_t flags)
{
	(void)compare_desc;
	(void)result_desc;
	return start_by_msg(ep, REQUEST_COMPARE, msg, (struct elements){ comparev, compare_count },
			    (struct elements){ resultv, result_count }, flags);
}

static int
most_elements(enum request_kind kind, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	size_t size = tfi_atomic_size(kind, datatype, op);

	if (size == 0)
		return -FI_EOPNOTSUPP;
	*count = REQUEST_BYTES / size;
	return 0;
}

static int
atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	(void)ep;
	return most_elements(REQUEST_ATOMIC, datatype, op, count);
}

static int
atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	(void)ep;
	return most_elements(REQUEST_FETCH, datatype, op, count);
}

static int
atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	(void)ep;
	return most_elements(REQUEST_COMPARE, datatype, op, count);
}

int
tfi_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		 struct fi_atomic_attr *attr, uint64_t flags)
{
	enum request_kind kind = flags == FI_COMPARE_ATOMIC ? REQUEST_COMPARE
				 : flags == FI_FETCH_ATOMIC ? REQUEST_FETCH
							    : REQUEST_ATOMIC;

	(void)domain;
	if (kind == REQUEST_ATOMIC && flags != 0)
		return flags == FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	attr->size = tfi_atomic_size(kind, datatype, op);
	return most_elements(kind, datatype, op, &attr->count);
}

struct fi_ops_atomic tfi_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
