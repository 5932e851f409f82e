/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Remote memory, for the engine. A mapped part is reached with the CPU. Otherwise the transport
 * moves the data, and what it has no means for goes as packets to the target's engine.
 */

#include "sides.h"

static void
apply_extreme(_Atomic uint64_t *word, int64_t value, bool lowest)
{
	uint64_t old = atomic_load(word);

	while ((lowest ? value < (int64_t)old : value > (int64_t)old) &&
	       !atomic_compare_exchange_weak(word, &old, value))
		continue;
}

static void
apply_tunneled(char *base, uint64_t address, const char *src, size_t length)
{
	_Atomic uint64_t *word = (void *)(base + (address & ~TACK_MSG_TUNNEL_BITS));
	uint64_t operation = address & TACK_MSG_TUNNEL_BITS, value;

	for (size_t at = 0; at < length; at += sizeof(value), word++) {
		memcpy(&value, src + at, sizeof(value));
		if (operation == TACK_MSG_TUNNEL_ADD)
			atomic_fetch_add(word, value);
		else if (operation == TACK_MSG_TUNNEL_AND)
			atomic_fetch_and(word, value);
		else if (operation == TACK_MSG_TUNNEL_OR)
			atomic_fetch_or(word, value);
		else if (operation == TACK_MSG_TUNNEL_XOR)
			atomic_fetch_xor(word, value);
		else
			apply_extreme(word, (int64_t)value, operation == TACK_MSG_TUNNEL_MIN);
	}
}

/* Returns the old value. */
static uint64_t
apply_atomic(char *base, const struct tack_msg_op *op)
{
	_Atomic uint64_t *word = (void *)(base + op->offset);
	uint64_t old = op->compare;

	if (op->opcode == TACK_MSG_OP_FETCH_ADD)
		return atomic_fetch_add(word, op->value);
	atomic_compare_exchange_strong(word, &old, op->value);
	return old;
}

static void
access_mapped(struct tack_msg *msg, struct request *request, char *base)
{
	const struct tack_msg_op *op = &request->op;

	if (op_is_atomic(op)) {
		request->result.value = apply_atomic(base, op);
	} else if (op->opcode == TACK_MSG_OP_GET) {
		memmove(op->dst, base + op->offset, op->length);
	} else if ((op->offset & TACK_MSG_TUNNEL_BITS) != 0) {
		msg->engine.stats.engine_tunneled++;
		apply_tunneled(base, op->offset, op->src, op->length);
	} else {
		memmove(base + op->offset, op->src, op->length);
	}
}

/* A card's atomics are not atomic against the CPU's, so then none runs in an engine. */
static bool
card_does_atomics(const struct tack_msg *msg)
{
	return (msg->endpoint.offloads & TACK_MSG_CARD_ATOMICS) != 0;
}

/* Runs an atomic operation at the target's engine rather than in its NIC. */
static void
atomic_by_packet(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	struct wire_atomic atomic = { htobe32(op->window->key), htobe32(op->opcode),
				      htobe64(op->value), htobe64(op->compare) };

	if (tmsg_send_control(msg, op->peer, header_plain(PACKET_ATOMIC, request->id, op->offset),
			      &atomic, sizeof(atomic)))
		tmsg_await(msg, request, PACKET_RESULT);
	else
		tmsg_accessed(msg, request, -ENOMEM);
}

static __attribute__((noinline)) void
start_transfer(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	struct transfer *transfer = &request->transfer;

	if (op_is_atomic(op)) {
		transfer->kind = op->opcode == TACK_MSG_OP_FETCH_ADD ? TRANSFER_ADD : TRANSFER_SWAP;
		transfer->local = (char *)&request->result.value;
		transfer->value = op->value;
		transfer->compare = op->compare;
	} else if ((op->offset & TACK_MSG_TUNNEL_BITS) != 0) {
		transfer->kind = TRANSFER_TUNNEL;
		transfer->local = (char *)op->src;
		transfer->operation = op->offset & TACK_MSG_TUNNEL_BITS;
		msg->engine.stats.card_tunneled++;
	} else {
		transfer->kind = op->opcode == TACK_MSG_OP_PUT ? TRANSFER_PUT : TRANSFER_GET;
		transfer->local = op->opcode == TACK_MSG_OP_PUT ? (char *)op->src : op->dst;
	}
	transfer->peer = op->peer;
	transfer->length = request->total;
	transfer->window = &op->window->memory;
	transfer->offset = op->offset & ~TACK_MSG_TUNNEL_BITS;
	/* A store counts on the order of its accesses to one rank. */
	transfer->ordered = request->queue != NULL && request->queue->plan != NULL;
	msg->transport->access(&msg->endpoint, transfer);
}

static void
start_access(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	struct window_part *part = &op->window->parts[op->peer];
	int status = msg->peers[op->peer].status;

	op->window->active++;
	request->total = op_is_atomic(op) ? sizeof(uint64_t) : op->length;
	if (status != 0 || request->total == 0) {
		tmsg_accessed(msg, request, status);
	} else if (part->mapped != NULL) {
		access_mapped(msg, request, part->mapped);
		tmsg_accessed(msg, request, 0);
	} else if ((op->offset & TACK_MSG_TUNNEL_BITS) != 0 && !card_does_atomics(msg)) {
		msg->engine.stats.engine_tunneled++;
		op->window->unflushed[op->peer] = true;
		if (tmsg_stream(msg, request))
			tmsg_accessed(msg, request, 0);
	} else if (op_is_atomic(op) && !card_does_atomics(msg) &&
		   (part->tunnels || !msg->endpoint.has_atomics)) {
		/* The CPU does tunneled atomics, and a NIC's need not be atomic against those. */
		atomic_by_packet(msg, request);
	} else {
		start_transfer(msg, request);
	}
}

static void
note_error(struct tack_msg_window *window, int status)
{
	if (window->error == 0)
		window->error = status;
}

/* Tunneled writes have no reply, so a fence asks each of their targets for one. */
static void
send_flushes(struct tack_msg *msg, struct tack_msg_window *window)
{
	for (int peer = 0; peer < msg->size; peer++) {
		if (!window->unflushed[peer])
			continue;
		window->unflushed[peer] = false;
		note_error(window, msg->peers[peer].status);
		if (msg->peers[peer].status != 0)
			continue;
		if (tmsg_send_control(msg, peer, header_plain(PACKET_FLUSH, window->key, 0), NULL,
				      0)) {
			window->flushing[peer] = true;
			window->active++;
		} else {
			window->unflushed[peer] = true;
			note_error(window, -ENOMEM);
		}
	}
}

/* Moves the first held fence on; true once it is over. */
static bool
advance_fence(struct tack_msg *msg, struct tack_msg_window *window, const struct request *fence)
{
	/* The caller may be using its views while the library runs a fence of its own. */
	bool for_views = fence->queue == NULL || fence->queue->plan == NULL;

	if (window->active == 0 && !window->flushed && msg->transport->window_sync != NULL) {
		window->flushed = true;
		send_flushes(msg, window);
		if (msg->transport->window_flush(&msg->endpoint, &window->memory))
			window->active++;
	}
	if (window->active != 0)
		return false;
	window->flushed = false;
	if (for_views && msg->transport->window_sync != NULL)
		note_error(window, msg->transport->window_sync(&msg->endpoint, &window->memory));
	/* Plain stores to mapped parts, then what follows; partnered by the target's loads. */
	atomic_thread_fence(memory_order_seq_cst);
	return true;
}

static void
resume(struct tack_msg *msg, struct tack_msg_window *window)
{
	struct request *request;

	/* An access that ends at once comes back here. */
	if (window->resuming || msg->endpoint.closing)
		return;
	window->resuming = true;
	while ((request = TAILQ_FIRST(&window->held)) != NULL) {
		bool fence = request->op.opcode == TACK_MSG_OP_FENCE;

		if (fence && !advance_fence(msg, window, request))
			break;
		TAILQ_REMOVE(&window->held, request, entry);
		if (fence) {
			complete(msg, request, window->error);
			window->error = 0;
		} else {
			start_access(msg, request);
		}
	}
	window->resuming = false;
}

void
tmsg_remote_start(struct tack_msg *msg, struct request *request)
{
	struct tack_msg_window *window = request->op.window;

	if (request->op.opcode != TACK_MSG_OP_FENCE && TAILQ_EMPTY(&window->held)) {
		start_access(msg, request);
		return;
	}
	TAILQ_INSERT_TAIL(&window->held, request, entry);
	resume(msg, window);
}

void
tmsg_accessed(struct tack_msg *msg, struct request *request, int status)
{
	struct tack_msg_window *window = request->op.window;

	if (status == 0 && op_is_atomic(&request->op) && request->op.dst != NULL)
		memcpy(request->op.dst, &request->result.value, sizeof(uint64_t));
	complete(msg, request, status);
	if (--window->active == 0 && !TAILQ_EMPTY(&window->held))
		resume(msg, window);
}

void
tmsg_flush_ended(struct tack_msg *msg, struct tack_msg_window *window)
{
	window->active--;
	resume(msg, window);
}

static bool
end_flush(struct tack_msg *msg, struct tack_msg_window *window, int peer, int status)
{
	if (window == NULL || !window->flushing[peer])
		return false;
	window->flushing[peer] = false;
	window->active--;
	note_error(window, status);
	resume(msg, window);
	return true;
}

void
tmsg_flushes_fail(struct tack_msg *msg, int peer)
{
	struct tack_msg_window *window;

	LIST_FOREACH(window, &msg->engine.windows, in_engine)
		end_flush(msg, window, peer, msg->peers[peer].status);
}

static struct tack_msg_window *
find_window(struct tack_msg *msg, __be32 key)
{
	struct tack_msg_window *window;

	LIST_FOREACH(window, &msg->engine.windows, in_engine)
		if (window->key == be32toh(key))
			break;
	return window;
}

static bool
has_words(const struct tack_msg_window *window, uint64_t offset, uint64_t length)
{
	return window != NULL && own_part(window) != NULL && !card_does_atomics(window->msg) &&
	       (offset | length) % sizeof(uint64_t) == 0 &&
	       range_fits(offset, length, window->parts[window->msg->rank].size);
}

/* A refusal reaches the sender with its next fence. */
static void
serve_tunnel(struct tack_msg *msg, const struct packet *packet)
{
	struct tack_msg_window *window = find_window(msg, packet->header.context);
	uint64_t address = be64toh(packet->header.tag), operation = address & TACK_MSG_TUNNEL_BITS;

	if (has_words(window, address - operation, packet->size) &&
	    window->parts[msg->rank].tunnels && operation != 0 &&
	    operation != TACK_MSG_TUNNEL_BITS) {
		apply_tunneled(window->memory.base, address, packet->payload, packet->size);
	} else {
		msg->engine.stats.refused++;
		msg->peers[packet->source].refused = true;
	}
}

static bool
serve_atomic(struct tack_msg *msg, const struct packet *packet)
{
	struct header reply = header_plain(PACKET_RESULT, be32toh(packet->header.context), 0);
	struct tack_msg_op op = { .offset = be64toh(packet->header.tag) };
	struct wire_atomic atomic;

	if (packet->size != sizeof(atomic))
		return false;
	memcpy(&atomic, packet->payload, sizeof(atomic));
	op.opcode = MIN(be32toh(atomic.opcode), UINT8_MAX);
	op.value = be64toh(atomic.value);
	op.compare = be64toh(atomic.compare);
	op.window = find_window(msg, atomic.key);
	if (op_is_atomic(&op) && has_words(op.window, op.offset, sizeof(uint64_t))) {
		reply.tag = htobe64(apply_atomic(op.window->memory.base, &op));
	} else {
		msg->engine.stats.refused++;
		reply.error = EACCES;
	}
	tmsg_send_control(msg, packet->source, reply, NULL, 0);
	return true;
}

static void
serve_flush(struct tack_msg *msg, const struct packet *packet)
{
	struct header reply = header_plain(PACKET_FLUSHED, be32toh(packet->header.context), 0);
	struct peer *peer = &msg->peers[packet->source];

	reply.error = peer->refused ? EACCES : 0;
	peer->refused = false;
	tmsg_send_control(msg, packet->source, reply, NULL, 0);
}

bool
tmsg_remote_packet(struct tack_msg *msg, const struct packet *packet)
{
	struct request *request;

	switch (header_kind(&packet->header)) {
	case PACKET_TUNNEL:
		serve_tunnel(msg, packet);
		return true;
	case PACKET_ATOMIC:
		return serve_atomic(msg, packet);
	case PACKET_FLUSH:
		serve_flush(msg, packet);
		return true;
	case PACKET_FLUSHED:
		return end_flush(msg, find_window(msg, packet->header.context), packet->source,
				 -packet->header.error);
	default:
		request = tmsg_awaited(msg, packet, PACKET_RESULT);
		if (request == NULL)
			return false;
		tmsg_await_end(msg, request);
		request->result.value = be64toh(packet->header.tag);
		tmsg_accessed(msg, request, -packet->header.error);
		return true;
	}
}
