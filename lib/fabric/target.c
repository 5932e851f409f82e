/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Serving other endpoints' requests for registered memory, one at a time and in order. The bytes of
 * a long read or write go as a message of their own, straight from or to that memory. provider.h
 * has the threading rules.
 */

#include "provider.h"

struct region *
tfi_region_find(const struct domain *domain, uint64_t key)
{
	struct region *region;

	LIST_FOREACH(region, &domain->regions[key % REGION_BUCKETS], in_bucket)
		if (region->fid.key == key && (region->access & REMOTE_ACCESS) != 0)
			break;
	return region;
}

int
tfi_listen(struct endpoint *endpoint)
{
	struct pending *pending;
	struct tack_msg_op op;
	int error;

	if (endpoint->listening)
		return 0;
	if (endpoint->inbox == NULL)
		endpoint->inbox = malloc(sizeof(*endpoint->inbox));
	pending = endpoint->inbox != NULL ? pending_new(endpoint, PENDING_SERVICE, NULL, 0, false)
					  : NULL;
	if (pending == NULL)
		return -FI_ENOMEM;
	prep_own_receive(&op, TACK_MSG_ANY_SOURCE, TAG_REQUEST, endpoint->inbox,
			 sizeof(*endpoint->inbox));
	error = submit_part(endpoint, pending, &op);
	if (error != 0)
		pending_free(endpoint, pending);
	endpoint->listening = error == 0;
	return error;
}

static uint64_t
access_needed(const struct request *request)
{
	if (request->kind == REQUEST_READ ||
	    (request->kind == REQUEST_FETCH && request->op == FI_ATOMIC_READ))
		return FI_REMOTE_READ;
	return request->kind >= REQUEST_FETCH ? FI_REMOTE_READ | FI_REMOTE_WRITE : FI_REMOTE_WRITE;
}

static bool
is_well_formed(const struct request *request, size_t size)
{
	size_t unit, carried = size - offsetof(struct request, bytes);

	if (request->kind == REQUEST_READ ||
	    (request->kind == REQUEST_WRITE && request->length > REQUEST_BYTES))
		return carried == 0;
	if (request->kind == REQUEST_WRITE)
		return carried == request->length;
	unit = tfi_atomic_size(request->kind, request->datatype, request->op);
	return request->kind <= REQUEST_COMPARE && unit != 0 && request->length <= REQUEST_BYTES &&
	       request->length % unit == 0 &&
	       carried == request->length * (request->op == FI_ATOMIC_READ
						     ? 0
						     : 1 + (request->kind == REQUEST_COMPARE));
}

/* NULL unless the request keeps within a region, and to what that allows. */
static struct region *
region_for(const struct endpoint *endpoint, const struct request *request)
{
	struct region *region = tfi_region_find(endpoint->domain, request->key);
	uint64_t needed = access_needed(request);

	if (region == NULL || (endpoint->caps & (FI_RMA | FI_ATOMIC)) == 0 ||
	    (region->access & needed) != needed || request->address < region->start ||
	    request->length > region->length ||
	    request->address - region->start > region->length - request->length)
		return NULL;
	return region;
}

static void
reply(struct endpoint *endpoint, int peer, uint64_t number, const void *bytes, size_t length,
      int status)
{
	if (tfi_send_own(endpoint, peer, TAG_REPLY | number, bytes, length, -status) != 0)
		FI_WARN(&tfi_provider, FI_LOG_EP_DATA, "no memory for a reply\n");
}

/*
 * A program may leave once it has received a message, before the flush behind that has come. But
 * messages arrive in order, so the nth such receive proves as much as the nth flush, and whichever
 * is first answers.
 */
void
tfi_acknowledge(struct endpoint *endpoint, int peer, bool for_flush)
{
	int *ahead = &endpoint->partners[peer].flushes_ahead;

	if ((for_flush ? (*ahead)++ >= 0 : (*ahead)-- <= 0) &&
	    tfi_send_own(endpoint, peer, TAG_ARRIVED, NULL, 0, 0) != 0)
		FI_WARN(&tfi_provider, FI_LOG_EP_DATA, "no memory for an acknowledgement\n");
	/* The inbox is in use while a flush is served. */
	if (!for_flush)
		tfi_listen(endpoint);
}

static void
tell_program(struct endpoint *endpoint, const struct pending *access)
{
	const struct report report = {
		.entry = { .flags = access->flags,
			   .len = access->length,
			   .buf = access->bytes,
			   .data = access->data },
		.source = endpoint->partners[access->peer].source,
	};

	if ((access->flags & FI_REMOTE_WRITE) != 0)
		tfi_count(access->region->counter, 0);
	tfi_report(endpoint, &report, (access->flags & FI_REMOTE_CQ_DATA) != 0);
}

void
tfi_target_done(struct endpoint *endpoint, struct pending *pending, int status)
{
	if (pending->region == NULL)
		status = -FI_EACCES;
	else
		pending->region->users--;
	if ((pending->flags & FI_REMOTE_WRITE) != 0)
		reply(endpoint, pending->peer, pending->number, NULL, 0, status);
	if (status == 0)
		tell_program(endpoint, pending);
}

/* The bytes of a write that is refused are received all the same, into nothing. */
static int
start_transfer(struct endpoint *endpoint, const struct pending *access)
{
	struct pending *pending = pending_new(endpoint, PENDING_TARGET, NULL, access->flags, false);
	struct tack_msg_op op;
	int error;

	if (pending == NULL)
		return -FI_ENOMEM;
	pending->peer = access->peer;
	pending->bytes = access->bytes;
	pending->length = access->region != NULL ? access->length : 0;
	pending->region = access->region;
	pending->number = access->number;
	pending->data = access->data;
	if ((access->flags & FI_REMOTE_WRITE) != 0)
		prep_own_receive(&op, access->peer, TAG_PAYLOAD | access->number, access->bytes,
				 pending->length);
	else
		prep_own_send(&op, access->peer, TAG_REPLY | access->number, access->bytes,
			      access->length);
	error = submit_part(endpoint, pending, &op);
	if (error != 0)
		pending_free(endpoint, pending);
	else if (access->region != NULL)
		access->region->users++;
	return error;
}

static void
access_now(struct endpoint *endpoint, const struct request *request, const struct pending *access)
{
	bool returns = request->kind == REQUEST_READ || request->kind >= REQUEST_FETCH;
	char old[REQUEST_BYTES];

	if (returns && access->length != 0)
		memcpy(old, access->bytes, access->length);
	if (request->kind == REQUEST_WRITE && access->length != 0)
		memcpy(access->bytes, request->bytes, access->length);
	else if (request->kind >= REQUEST_ATOMIC)
		tfi_atomic_apply(request, access->bytes);
	reply(endpoint, access->peer, access->number, returns ? old : NULL,
	      returns ? access->length : 0, 0);
	tell_program(endpoint, access);
}

/* Returns the error to reply with, if it has not seen to the reply. */
static int
obey(struct endpoint *endpoint, const struct request *request, int peer)
{
	bool writes = (access_needed(request) & FI_REMOTE_WRITE) != 0;
	struct pending access = {
		.peer = peer,
		.flags = (request->kind >= REQUEST_ATOMIC ? FI_ATOMIC : FI_RMA) |
			 (writes ? FI_REMOTE_WRITE : FI_REMOTE_READ) |
			 (request->has_data ? FI_REMOTE_CQ_DATA : 0),
		.length = request->length,
		.region = region_for(endpoint, request),
		.number = request->number,
		.data = request->data,
	};

	if (access.region != NULL)
		access.bytes = (char *)((uintptr_t)access.region->bytes + request->address -
					access.region->start);
	if (request->length > REQUEST_BYTES && (access.region != NULL || writes))
		return start_transfer(endpoint, &access);
	if (access.region == NULL)
		return -FI_EACCES;
	access_now(endpoint, request, &access);
	return 0;
}

void
tfi_serve(struct endpoint *endpoint, const struct tack_msg_completion *done)
{
	const struct request *request = endpoint->inbox;
	int error = 0;

	if (done->status != 0 || done->length < offsetof(struct request, bytes))
		return;
	if (request->kind == REQUEST_FLUSH)
		tfi_acknowledge(endpoint, done->peer, true);
	else
		error = is_well_formed(request, done->length) ? obey(endpoint, request, done->peer)
							      : -FI_EINVAL;
	if (error != 0)
		reply(endpoint, done->peer, request->number, NULL, 0, error);
}
