/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Refuses operations that make no sense, before anything starts. The caller's thread only. */

#include <inttypes.h>

#include "caller.h"
#include "store.h"

#define ALL_FLAGS (2 * TACK_MSG_PATIENT - 1)

int
tmsg_check_rank(const struct tack_msg *msg, int rank)
{
	if (rank < 0 || rank >= msg->size)
		return tmsg_fail(-EINVAL, "there is no rank %d in a job of %d", rank, msg->size);
	return 0;
}

static int
check_present(const void *buffer, uint64_t length)
{
	return buffer == NULL && length != 0 ? tmsg_fail(-EINVAL, "a buffer is NULL") : 0;
}

static int
check_buffer(const void *buffer, uint64_t count, size_t unit)
{
	if (count > TACK_MSG_MAX_LENGTH || count * unit > TACK_MSG_MAX_LENGTH)
		return tmsg_fail(-EMSGSIZE, "this operation moves 1 GiB at most");
	return check_present(buffer, count);
}

static int
check_send(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	if (tmsg_check_rank(msg, op->peer) != 0)
		return -EINVAL;
	if (msg->card_tags && op->data != 0)
		return tmsg_fail(-ENOTSUP, "with card_tags, a send's data must be 0");
	if (msg->card_tags)
		return check_buffer(op->src, op->length, 1);
	if (op->length > TACK_MSG_MAX_MESSAGE)
		return tmsg_fail(-EMSGSIZE, "a message has 128 TiB at most");
	return check_present(op->src, op->length);
}

static int
check_reduction(const struct tack_msg_op *op, bool has_dst)
{
	size_t unit = type_size(op->type);

	if (op->type > TACK_MSG_DOUBLE || op->reduction > TACK_MSG_XOR)
		return tmsg_fail(-EINVAL, "there is no such type or reduction");
	if (op->type >= TACK_MSG_FLOAT && op->reduction >= TACK_MSG_AND)
		return tmsg_fail(-EINVAL, "bitwise reductions are for integers only");
	if ((((uintptr_t)op->src | (has_dst ? (uintptr_t)op->dst : 0)) & (unit - 1)) != 0)
		return tmsg_fail(-EINVAL, "a buffer is not aligned for its type");
	if (has_dst && check_present(op->dst, op->length) != 0)
		return -EINVAL;
	return check_buffer(op->src, op->length, unit);
}

static int
check_collective(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	if (tmsg_check_rank(msg, op->peer) != 0)
		return -EINVAL;
	switch (op->opcode) {
	case TACK_MSG_OP_BROADCAST:
		return check_buffer(op->dst, op->length, 1);
	case TACK_MSG_OP_REDUCE:
		return check_reduction(op, op->peer == msg->rank);
	case TACK_MSG_OP_ALLREDUCE:
		return check_reduction(op, true);
	case TACK_MSG_OP_ALLGATHER:
		if (check_present(op->src, op->length) != 0)
			return -EINVAL;
		return check_buffer(op->dst, op->length, msg->size);
	default:
		return 0;
	}
}

static int
check_range(uint64_t offset, uint64_t length, uint64_t size, const char *unit)
{
	if (range_fits(offset, length, size))
		return 0;
	return tmsg_fail(-ERANGE, "%" PRIu64 " %s at %" PRIu64 " do not fit in %" PRIu64, length,
			 unit, offset, size);
}

static int
check_tunnel(const struct tack_msg_op *op)
{
	if ((op->offset & TACK_MSG_TUNNEL_BITS) == TACK_MSG_TUNNEL_BITS)
		return tmsg_fail(-EINVAL, "the offset's top bits name no atomic operation");
	if (!op->window->parts[op->peer].tunnels)
		return tmsg_fail(-EACCES, "rank %d did not allow tunneled atomics on this window",
				 op->peer);
	return 0;
}

static int
check_access(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	bool tunneled = op->opcode == TACK_MSG_OP_PUT && (op->offset & TACK_MSG_TUNNEL_BITS) != 0;
	uint64_t offset = tunneled ? op->offset & ~TACK_MSG_TUNNEL_BITS : op->offset;
	uint64_t length = op_is_atomic(op) ? sizeof(uint64_t) : op->length;
	int error;

	if (op->window == NULL || op->window->msg != msg)
		return tmsg_fail(-EINVAL, "the window is not one of this context");
	if (op->opcode == TACK_MSG_OP_FENCE)
		return 0;
	error = tmsg_check_rank(msg, op->peer);
	if (error == 0 && tunneled)
		error = check_tunnel(op);
	if (error == 0 && !op_is_atomic(op))
		error = check_buffer(op->opcode == TACK_MSG_OP_PUT ? op->src : op->dst, length, 1);
	if (error != 0)
		return error;
	if ((tunneled || op_is_atomic(op)) && (offset | length) % sizeof(uint64_t) != 0)
		return tmsg_fail(-EINVAL, "atomic operations work on aligned 64-bit words");
	return check_range(offset, length, op->window->parts[op->peer].size, "bytes");
}

static int
check_store(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	const struct tack_msg_store *store = op->store;
	bool whole =
		op->opcode == TACK_MSG_OP_STORE_WRITE || op->opcode == TACK_MSG_OP_STORE_ENCODE;

	if (store == NULL || store->window->msg != msg)
		return tmsg_fail(-EINVAL, "the store is not one of this context");
	if (op->opcode == TACK_MSG_OP_STORE_REBUILD)
		return 0;
	if (op->opcode != TACK_MSG_OP_STORE_ENCODE &&
	    check_present(op->opcode == TACK_MSG_OP_STORE_READ ? op->dst : op->src, op->length) !=
		    0)
		return -EINVAL;
	if (whole)
		return check_range(op->offset, op->length, store->stripes, "stripes");
	return check_range(op->offset, op->length,
			   store->stripes * store->block_size * store->code.data, "bytes");
}

int
tmsg_check(const struct tack_msg *msg, const struct tack_msg_op *op,
	   const struct tack_msg_queue *queue)
{
	if ((op->flags & ~ALL_FLAGS) != 0)
		return tmsg_fail(-EINVAL, "unknown flags %#x", op->flags & ~ALL_FLAGS);
	if (queue == NULL && (op->opcode == TACK_MSG_OP_WAIT || (op->flags & TACK_MSG_DRAIN) != 0))
		return tmsg_fail(-EINVAL, "only items on a queue can wait");
	if (queue != NULL && (op->flags & TACK_MSG_REPORT_MATCH) != 0)
		return tmsg_fail(-EINVAL, "a receive on a queue completes only once");
	if ((op->flags & TACK_MSG_CLAIMED) != 0 &&
	    (op->opcode != TACK_MSG_OP_RECV || op->claim == NULL || queue != NULL))
		return tmsg_fail(-EINVAL, "a claim is for a receive outside queues");
	if ((op->flags & TACK_MSG_PATIENT) != 0 &&
	    (op->opcode != TACK_MSG_OP_RECV || queue != NULL))
		return tmsg_fail(-EINVAL, "only a receive outside queues can be patient");
	if (op->label != 0 && (queue != NULL || (op->flags & TACK_MSG_TO_QUEUE) != 0))
		return tmsg_fail(-EINVAL, "a message on or to a queue has no label");
	if (op->label != 0 && msg->card_tags)
		return tmsg_fail(-ENOTSUP, "with card_tags, a label must be 0");
	if (op_is_collective(op) && msg->endpoint.alone)
		return tmsg_fail(-ENOTSUP, "collectives need a job");
	if (op_is_collective(op))
		return check_collective(msg, op);
	if (op_uses_window(op))
		return check_access(msg, op);
	if (op_uses_store(op))
		return check_store(msg, op);
	switch (op->opcode) {
	case TACK_MSG_OP_NOP:
		return 0;
	case TACK_MSG_OP_SEND:
		return check_send(msg, op);
	case TACK_MSG_OP_RECV:
		if (op->peer != TACK_MSG_ANY_SOURCE && tmsg_check_rank(msg, op->peer) != 0)
			return -EINVAL;
		return check_present(op->dst, op->length);
	case TACK_MSG_OP_WAIT:
		if (op->queue == NULL || op->queue->msg != msg)
			return tmsg_fail(-EINVAL,
					 "the queue to wait on is not one of this context");
		return 0;
	case TACK_MSG_OP_COPY:
		return check_present(op->src, op->length) != 0
			       ? -EINVAL
			       : check_buffer(op->dst, op->length, 1);
	case TACK_MSG_OP_COMBINE:
		return check_reduction(op, true);
	default:
		return tmsg_fail(-EINVAL, "there is no opcode %u", op->opcode);
	}
}

int
tack_msg_peer_status(const struct tack_msg *msg, int peer)
{
	if (tmsg_check_rank(msg, peer) != 0)
		return -EINVAL;
	if (msg->caller.gone[peer] != 0)
		return tmsg_fail_gone(msg, peer);
	return 0;
}
