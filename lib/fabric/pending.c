/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Operations under way, their buffers, and handing them to the library. provider.h has the
 * threading rules. */

#include "provider.h"

struct pending *
tfi_pending_make(struct endpoint *endpoint)
{
	struct pending *pending = calloc(1, sizeof(*pending));

	if (pending != NULL) {
		pending->older = endpoint->newest;
		endpoint->newest = pending;
	}
	return pending;
}

void
tfi_pending_drop_copy(struct endpoint *endpoint, struct pending *pending)
{
	free(pending->copy);
	endpoint->owed -= pending->owed;
	pending->copy = NULL;
	pending->owed = false;
	pending->iov_count = 0;
}

void
tfi_pendings_free(struct endpoint *endpoint)
{
	struct pending *pending;

	while ((pending = endpoint->newest) != NULL) {
		endpoint->newest = pending->older;
		if (pending->kind == PENDING_TARGET && pending->region != NULL)
			pending->region->users--;
		free(pending->copy);
		free(pending);
	}
}

size_t
tfi_iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	while (count-- > 0)
		length += iov[count].iov_len;
	return length;
}

void
tfi_gather(char *bytes, const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; bytes += iov[i++].iov_len)
		if (iov[i].iov_len != 0)
			memcpy(bytes, iov[i].iov_base, iov[i].iov_len);
}

void
tfi_scatter(const struct iovec *iov, size_t count, const char *bytes, size_t length)
{
	for (size_t i = 0; i < count; i++) {
		size_t size = MIN(iov[i].iov_len, length);

		if (size != 0)
			memcpy(iov[i].iov_base, bytes, size);
		bytes += size;
		length -= size;
	}
}

static bool
take_buffer(struct pending *pending, const struct iovec *iov, size_t count, bool copy)
{
	pending->length = tfi_iov_length(iov, count);
	if (!copy) {
		pending->bytes = count != 0 ? iov->iov_base : NULL;
		return true;
	}
	pending->bytes = pending->copy = malloc(MAX(pending->length, 1));
	return pending->copy != NULL;
}

bool
tfi_pending_source(struct pending *pending, const struct iovec *iov, size_t count, bool copy)
{
	if (!take_buffer(pending, iov, count, copy || count > 1))
		return false;
	if (pending->copy != NULL)
		tfi_gather(pending->copy, iov, count);
	return true;
}

bool
tfi_pending_sink(struct pending *pending, const struct iovec *iov, size_t count)
{
	if (!take_buffer(pending, iov, count, count > 1))
		return false;
	if (count > 1) {
		memcpy(pending->iov, iov, count * sizeof(*iov));
		pending->iov_count = count;
	}
	return true;
}

int
tfi_send_own(struct endpoint *endpoint, int peer, uint64_t tag, const void *bytes, size_t length,
	     uint32_t data)
{
	struct pending *pending;
	struct tack_msg_op op;
	int error = -FI_ENOMEM;

	prep_own_send(&op, peer, tag, bytes, length);
	op.data = data;
	if (length <= TACK_MSG_MAX_INJECT && tack_msg_inject(endpoint->msg, &op) == 0)
		return 0;
	pending = pending_new(endpoint, PENDING_SILENT, NULL, 0, false);
	if (pending == NULL)
		return error;
	if (tfi_pending_source(pending, &(struct iovec){ (void *)bytes, length }, 1, true)) {
		pending->owed = true;
		endpoint->owed++;
		op.src = pending->bytes;
		error = submit_part(endpoint, pending, &op);
	}
	if (error != 0)
		pending_free(endpoint, pending);
	return error;
}

int
tfi_discard(struct endpoint *endpoint, struct tack_msg_message *claim)
{
	struct pending *pending = pending_new(endpoint, PENDING_SILENT, NULL, 0, false);
	struct tack_msg_op op;
	int error;

	if (pending == NULL)
		return -FI_ENOMEM;
	tack_msg_prep_recv_claimed(&op, claim, NULL, 0);
	error = submit_part(endpoint, pending, &op);
	if (error != 0)
		pending_free(endpoint, pending);
	return error;
}

void
tfi_discard_all(struct endpoint *endpoint, int source)
{
	struct tack_msg_message *claim;
	struct tack_msg_op op;

	tack_msg_prep_recv_masked(&op, source, 0, 0, NULL, 0);
	op.flags = TACK_MSG_PATIENT;
	for (op.label = LANE_TAGGED; op.label <= LANE_UNTAGGED; op.label++)
		while (tack_msg_claim(endpoint->msg, &op, NULL, &claim) > 0)
			tfi_discard(endpoint, claim);
}

void
tfi_post_multis(struct endpoint *endpoint)
{
	struct pending *first;
	struct tack_msg_op op;

	/* After a failure, progress tries again. */
	while ((first = TAILQ_FIRST(&endpoint->multis)) != NULL && first->parts == 0) {
		tack_msg_prep_recv(&op, first->peer, 0, first->bytes, first->length);
		op.label = LANE_UNTAGGED;
		if (submit_part(endpoint, first, &op) != 0 || first->kind == PENDING_MULTI)
			return;
		first->kind = PENDING_RECEIVE;
		TAILQ_REMOVE(&endpoint->multis, first, entry);
		TAILQ_INSERT_TAIL(&endpoint->receives, first, entry);
	}
}
