/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The half of a queue pair that serves its peer's requests. Call with the lock held.
 */
#include "rdma.h"

/* The bytes that go back. */
struct result {
	const void *bytes;
	uint32_t length;
	uint64_t old; /* what an atomic operation found */
};

/* Where this parcel's part of the request lies, or NULL if the access is not allowed. */
static uint8_t *
remote_translate(const struct pair *pair, const struct parcel *request, uint32_t access)
{
	static uint8_t nothing; /* a transfer of no bytes needs no key */
	const struct object *mr = object_lookup(request->key >> 8, KIND_MR);
	uint64_t offset = mr != NULL ? request->address - mr->memory.iova : 0;

	if (request->total == 0)
		return &nothing;
	if (mr == NULL || mr->memory.key != request->key || mr->pd != pair->object->pd ||
	    (mr->memory.access & pair->attributes.qp_access_flags & access) == 0 ||
	    offset > mr->memory.length || request->total > mr->memory.length - offset)
		return NULL;
	return mr->memory.start + offset + request->offset;
}

static uint8_t
serve_write(struct pair *pair, const struct parcel *request)
{
	uint8_t *bytes = remote_translate(pair, request, IBV_ACCESS_REMOTE_WRITE);

	if (bytes == NULL)
		return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
	memcpy(bytes, request + 1, request->length);
	if (request->offset + request->length < request->total)
		return SYNDROME_NONE;
	if (request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM &&
	    land_immediate(pair, request) == VERDICT_NO_BUFFER)
		return VERDICT_NO_BUFFER;
	pair_counters(pair)->rdma_writes++;
	return SYNDROME_NONE;
}

static uint8_t
serve_read(struct pair *pair, const struct parcel *request, struct result *result)
{
	result->bytes = remote_translate(pair, request, IBV_ACCESS_REMOTE_READ);
	if (result->bytes == NULL)
		return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
	result->length = MIN(request->total - request->offset, PARCEL_BYTES);
	pair_counters(pair)->rdma_reads += request->offset == 0;
	return SYNDROME_NONE;
}

static uint64_t
atomic_result(uint8_t opcode, const struct operands *with, uint64_t old)
{
	/* No carry leaves the top bit of a field. */
	uint64_t tops = with->compare;

	switch (opcode) {
	case MLX5_OPCODE_ATOMIC_FA:
		return old + with->value;
	case MLX5_OPCODE_ATOMIC_CS:
		return old == with->compare ? with->value : old;
	case MLX5_OPCODE_ATOMIC_MASKED_FA:
		return ((old & ~tops) + (with->value & ~tops)) ^ ((old ^ with->value) & tops);
	default:
		if (((old ^ with->compare) & with->compare_mask) != 0)
			return old;
		return (old & ~with->value_mask) | (with->value & with->value_mask);
	}
}

/* As on a card, this is atomic against other requests, and not against the processor. */
static uint8_t
serve_atomic(struct pair *pair, const struct parcel *request, struct result *result)
{
	bool masked = request->opcode >= MLX5_OPCODE_ATOMIC_MASKED_CS;
	uint32_t size = request->total;
	uint64_t old = 0, new;
	uint8_t *word;

	if ((size != sizeof(uint64_t) && (size != sizeof(uint32_t) || !masked)) ||
	    request->address % size != 0)
		return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
	word = remote_translate(pair, request, IBV_ACCESS_REMOTE_ATOMIC);
	if (word == NULL)
		return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
	memcpy(&old, word, size);
	new = atomic_result(request->opcode, &request->operands, old);
	if (new != old)
		memcpy(word, &new, size);
	/* Only results of eight bytes come in the host's order. */
	result->old = size == sizeof(uint32_t) ? htobe32(old) : old;
	result->bytes = &result->old;
	result->length = size;
	pair_counters(pair)->masked_atomics += masked;
	pair_counters(pair)->rdma_atomics += !masked;
	return SYNDROME_NONE;
}

static uint8_t
serve(struct pair *pair, const struct parcel *request, struct result *result)
{
	switch (request->opcode) {
	case MLX5_OPCODE_SEND:
	case MLX5_OPCODE_SEND_IMM:
		return land_send(pair, request);
	case MLX5_OPCODE_RDMA_WRITE:
	case MLX5_OPCODE_RDMA_WRITE_IMM:
		return serve_write(pair, request);
	case MLX5_OPCODE_RDMA_READ:
		return serve_read(pair, request, result);
	default:
		return serve_atomic(pair, request, result);
	}
}

/* All live ports of one link layer reach each other, as through a switch. */
static bool
is_heard(const struct pair *pair, const struct parcel *request)
{
	const struct function *from = &state->function[request->from_function];
	const struct function *to = pair->object->context->function;

	if (pair->datagram != request->datagram || request->to != pair->number ||
	    (pair->state != IBV_QPS_RTR && pair->state != IBV_QPS_RTS) ||
	    request->to_function != to->number || from->infiniband != to->infiniband ||
	    !has_carrier(from) || !has_carrier(to))
		return false;
	if (pair->datagram)
		return request->key == pair->attributes.qkey;
	return request->from == pair->attributes.dest_qp_num && request->sequence == pair->expected;
}

/* A card says nothing when it drops a packet. We do, so that a slow host is never a timeout. */
void
responder_hear(struct pair *pair, const struct parcel *request)
{
	struct parcel answer = { .is_answer = true,
				 .to = request->from,
				 .attempt = request->attempt,
				 .verdict = VERDICT_DROPPED };
	struct result result = { 0 };

	if (pair != NULL && is_heard(pair, request)) {
		answer.verdict = serve(pair, request, &result);
		if (answer.verdict == SYNDROME_NONE)
			pair->expected = (pair->expected + 1) & NUMBER_MASK;
		else if (answer.verdict != VERDICT_NO_BUFFER && !pair->datagram)
			pair->state = IBV_QPS_ERR;
	}
	answer.length = result.length;
	if (!request->datagram)
		fabric_send(&answer, result.bytes);
}
