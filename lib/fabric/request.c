/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Asking another endpoint to read or change its memory. The receive of the reply is posted first,
 * and names the target, so a death ends the operation. provider.h has the threading rules.
 */

#include "provider.h"

/* Bounds the copies that wait here, and the early messages at a target. */
#define MOST_REQUESTS 1024
#define HEAD_SIZE offsetof(struct request, bytes)

/* After a failure it is left to end in silence. */
static int
ask(struct endpoint *endpoint, struct pending *pending, struct request *request, size_t size,
    bool returns)
{
	struct tack_msg_op op;
	int error;

	request->number = endpoint->next_number++;
	prep_own_receive(&op, pending->peer,
			 request->kind == REQUEST_FLUSH ? TAG_ARRIVED : TAG_REPLY | request->number,
			 returns ? pending->bytes : NULL, returns ? pending->length : 0);
	error = submit_part(endpoint, pending, &op);
	if (error == 0)
		error = tfi_send_own(endpoint, pending->peer, TAG_REQUEST, request, size, 0);
	if (error == 0 && request->kind == REQUEST_WRITE && request->length > REQUEST_BYTES) {
		prep_own_send(&op, pending->peer, TAG_PAYLOAD | request->number, pending->bytes,
			      pending->length);
		error = submit_part(endpoint, pending, &op);
	}
	if (error != 0)
		tack_msg_cancel(endpoint->msg, (uintptr_t)pending);
	return error;
}

int
tfi_flush(struct endpoint *endpoint, struct pending *pending)
{
	struct request request;

	memset(&request, 0, HEAD_SIZE);
	request.kind = REQUEST_FLUSH;
	return ask(endpoint, pending, &request, HEAD_SIZE, false);
}

static int
check(const struct access *access, size_t length, bool returns)
{
	if ((access->flags & ~(TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE)) != 0)
		return -FI_EBADFLAGS;
	if (length > (access->kind >= REQUEST_ATOMIC ? REQUEST_BYTES : TACK_MSG_MAX_MESSAGE) ||
	    ((access->flags & FI_INJECT) != 0 && !returns && length > TACK_MSG_MAX_INJECT))
		return -FI_EMSGSIZE;
	if ((access->out != NULL && tfi_iov_length(access->out, access->out_count) != length) ||
	    (access->kind == REQUEST_COMPARE &&
	     tfi_iov_length(access->compare, access->compare_count) != length))
		return -FI_EINVAL;
	return 0;
}

/* Returns its size. */
static size_t
write_request(struct request *request, const struct access *access, size_t length)
{
	size_t carried = access->out != NULL && length <= REQUEST_BYTES ? length : 0;

	request->kind = access->kind;
	request->datatype = access->datatype;
	request->op = access->op;
	request->has_data = (access->flags & FI_REMOTE_CQ_DATA) != 0;
	request->data = request->has_data ? access->data : 0;
	request->key = access->key;
	request->address = access->address;
	request->length = length;
	if (carried != 0)
		tfi_gather(request->bytes, access->out, access->out_count);
	if (access->kind != REQUEST_COMPARE)
		return HEAD_SIZE + carried;
	tfi_gather(request->bytes + length, access->compare, access->compare_count);
	return HEAD_SIZE + 2 * length;
}

static int
start(struct endpoint *endpoint, const struct access *access, size_t length, bool returns)
{
	int peer = rank_of(endpoint, access->peer), error = -FI_ENOMEM;
	struct pending *pending;
	struct request request;

	if (peer < 0)
		return peer;
	if (endpoint->requests >= MOST_REQUESTS) {
		tfi_progress(endpoint->domain);
		return -FI_EAGAIN;
	}
	pending = pending_new(endpoint, PENDING_SEND, access->context,
			      (access->kind >= REQUEST_ATOMIC ? FI_ATOMIC : FI_RMA) |
				      (returns ? FI_READ : FI_WRITE),
			      (access->flags & FI_COMPLETION) != 0);
	if (pending == NULL)
		return error;
	pending->peer = peer;
	if (returns ? tfi_pending_sink(pending, access->in, access->in_count)
		    : length <= REQUEST_BYTES ||
			      tfi_pending_source(pending, access->out, access->out_count, false))
		error = ask(endpoint, pending, &request, write_request(&request, access, length),
			    returns);
	if (error == 0)
		endpoint->requests++;
	else if (pending->parts == 0)
		pending_free(endpoint, pending);
	else
		pending->kind = PENDING_SILENT;
	return error;
}

ssize_t
tfi_access(struct endpoint *endpoint, const struct access *access)
{
	bool returns = access->kind == REQUEST_READ || access->kind >= REQUEST_FETCH;
	size_t length;
	int error;

	if (access->in_count > IOV_LIMIT || access->out_count > IOV_LIMIT)
		return -FI_EINVAL;
	length = returns ? tfi_iov_length(access->in, access->in_count)
			 : tfi_iov_length(access->out, access->out_count);
	error = check(access, length, returns);
	if (error != 0)
		return error;
	domain_lock(endpoint->domain);
	error = start(endpoint, access, length, returns);
	domain_unlock(endpoint->domain);
	return error;
}
