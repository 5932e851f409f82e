/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Takes frames off a cable and into receive rings. Call with the lock held.
 */
#include <string.h>

#include "model.h"

#define FRAMES_PER_PASS 256

static uint16_t
posted(const struct ring *rq)
{
	return record_read(rq->record) - rq->consumed;
}

static bool
is_receiving(const struct queue *queue)
{
	return (queue->state == IBV_QPS_RTR || queue->state == IBV_QPS_RTS) && queue->rq.size > 0 &&
	       !queue->rq.cq->cq.overrun;
}

static const struct segment *
next_wqe(const struct ring *rq)
{
	return (const void *)(rq->base + ((rq->consumed & (rq->size - 1)) << rq->shift));
}

/* Its one data segment follows a link, which only a shared queue uses. */
static uint8_t
write_strides(const struct object *object, const uint8_t *bytes, uint32_t length)
{
	const struct ring *rq = &object->queue.rq;
	const struct segment *segment = next_wqe(rq) + 1;
	uint8_t *to;

	if (be32toh(segment->length) != rq->strides * rq->stride_size) {
		violation(object, "WQE %u has %u bytes for %u strides of %u", rq->consumed,
			  be32toh(segment->length), rq->strides, rq->stride_size);
		return SYNDROME_OPERATION;
	}
	to = memory_translate(object, segment, true);
	if (to == NULL)
		return SYNDROME_PROTECTION;
	if (length > (rq->strides - rq->strides_used) * rq->stride_size)
		return SYNDROME_LENGTH;
	memcpy(to + rq->strides_used * rq->stride_size, bytes, length);
	return SYNDROME_NONE;
}

/* Moves past the buffers of so many bytes, and tells the CQE which they were. Returns the strides.
 */
static uint32_t
consume(struct ring *rq, struct cqe *cqe, uint32_t length, uint32_t byte_count)
{
	uint32_t strides;

	if (rq->strides == 0) {
		cqe->wqe_counter = htobe16(rq->consumed++);
		cqe->byte_count = htobe32(byte_count);
		return 0;
	}
	strides = MIN(DIV_UP((uint64_t)length, rq->stride_size), rq->strides - rq->strides_used);
	cqe->wqe_id = htobe16(rq->consumed);
	cqe->wqe_counter = htobe16(rq->strides_used);
	cqe->byte_count = htobe32(strides << STRIDES_SHIFT | byte_count);
	rq->strides_used = (rq->strides_used + strides) % rq->strides;
	rq->consumed += rq->strides_used == 0;
	return strides;
}

/* A frame never spans two striding WQEs: a filler gives up the rest of the first. */
static void
fill_if_short(struct object *object, const struct packet *packet)
{
	struct ring *rq = &object->queue.rq;
	struct cqe cqe = { .op_own = CQE_RECEIVED, .user_index = htobe32(rq->user_index) };
	bool stripped = object->queue.strip_vlan && packet->fields.tagged;

	if (rq->strides_used == 0 || !is_receiving(&object->queue) || cq_full(rq->cq) ||
	    packet->length - stripped * VLAN_SIZE <=
		    (rq->strides - rq->strides_used) * rq->stride_size)
		return;
	consume(rq, &cqe, UINT32_MAX, STRIDES_FILLER);
	counters_of(object)->rx_fillers++;
	cq_gather(rq, &cqe);
}

static uint8_t
scatter(const struct object *object, const uint8_t *bytes, uint32_t length)
{
	const struct ring *rq = &object->queue.rq;
	const struct segment *segment = next_wqe(rq);
	const struct segment *end = segment + (1u << rq->shift) / sizeof(*segment);

	if (posted(rq) > rq->size) {
		violation(object, "overrun: %u WQEs posted in a ring of %u", posted(rq), rq->size);
		return SYNDROME_OPERATION;
	}
	if (rq->strides != 0)
		return write_strides(object, bytes, length);
	for (; length > 0 && segment < end && be32toh(segment->key) != KEY_END_OF_LIST; segment++) {
		uint32_t n = MIN(be32toh(segment->length), length);
		uint8_t *to;

		if (n == 0) {
			violation(object, "WQE %u has a segment of length 0", rq->consumed);
			return SYNDROME_OPERATION;
		}
		to = memory_translate(object, segment, true);
		if (to == NULL)
			return SYNDROME_PROTECTION;
		memcpy(to, bytes, n);
		bytes += n;
		length -= n;
	}
	return length > 0 ? SYNDROME_LENGTH : SYNDROME_NONE;
}

/* A frame that fails takes its strides all the same, as Linux's driver expects. */
static void
report_error(struct object *object, uint8_t syndrome, uint32_t length)
{
	struct ring *rq = &object->queue.rq;
	struct cqe cqe = {
		.op_own = CQE_RX_ERROR,
		.syndrome = syndrome,
		.user_index = htobe32(rq->user_index),
		.qpn_or_tag = htobe32(object->handle),
	};

	consume(rq, &cqe, length, 0);
	if (syndrome == SYNDROME_OPERATION || syndrome == SYNDROME_PROTECTION ||
	    syndrome == SYNDROME_FLUSHED)
		object->queue.state = IBV_QPS_ERR;
	cq_report(rq->cq, &cqe);
}

/* A failed queue completes all its buffers with an error. DPDK's recovery relies on that. */
void
receive_flush(struct object *object)
{
	struct ring *rq = &object->queue.rq;

	while (object->queue.state == IBV_QPS_ERR && rq->size > 0 && posted(rq) != 0 &&
	       posted(rq) <= rq->size && !rq->cq->cq.overrun && !cq_full(rq->cq))
		report_error(object, SYNDROME_FLUSHED, UINT32_MAX);
}

static void
deliver(const struct destination *to, const struct packet *packet)
{
	static uint8_t stripped[MAX_FRAME];
	struct function *function = to->queue->context->function;
	struct ring *rq = &to->queue->queue.rq;
	const uint8_t *bytes = packet->bytes;
	uint32_t length = packet->length;
	struct packet inner;
	uint8_t tunnel = packet_inner(packet, &inner);
	struct cqe cqe = {
		.op_own = CQE_RECEIVED,
		.tunnel = tunnel,
		.hash = htobe32(to->hash),
		.hash_type = to->hash_type,
		.type = htobe16(packet_type(tunnel != 0 ? &inner : packet)),
		.user_index = htobe32(rq->user_index),
		.qpn_or_tag = htobe32(to->tag),
		.timestamp = device_tick(to->queue->context),
	};
	uint8_t syndrome = fault_take(&function->rx_fault, 1);

	if (to->queue->queue.strip_vlan && packet->fields.tagged) {
		length -= VLAN_SIZE;
		memcpy(stripped, bytes, ADDRESSES_SIZE);
		memcpy(stripped + ADDRESSES_SIZE, bytes + ADDRESSES_SIZE + VLAN_SIZE,
		       length - ADDRESSES_SIZE);
		bytes = stripped;
		cqe.type |= htobe16(TYPE_VLAN_STRIPPED);
		cqe.vlan = packet->fields.vlan;
	}
	if (syndrome == SYNDROME_NONE) {
		syndrome = scatter(to->queue, bytes, length);
		function->count.rx_too_long += syndrome == SYNDROME_LENGTH;
		if (syndrome == SYNDROME_LENGTH && state->settings.quiet_too_long)
			return;
	}
	if (syndrome != SYNDROME_NONE) {
		function->count.rx_errors++;
		report_error(to->queue, syndrome, length);
		return;
	}
	function->count.rx_strides += consume(rq, &cqe, length, length);
	function->count.rx_inner_hashes += to->inner;
	cq_gather(rq, &cqe);
}

/* A ring that has never had a buffer is a stopped queue, which must not hold up the others. */
static bool
must_wait(struct queue *queue)
{
	if (!is_receiving(queue))
		return false;
	queue->stocked |= posted(&queue->rq) != 0 || queue->rq.consumed != 0;
	return queue->stocked && (posted(&queue->rq) == 0 || cq_full(queue->rq.cq));
}

/* Returns false if the frame must stay on the cable. */
static bool
receive(struct function *function, uint8_t *bytes, uint32_t length)
{
	struct destination to[MAX_DESTINATIONS];
	struct packet packet;
	unsigned int n;

	if (length > frame_limit(function)) {
		function->count.rx_oversize++;
		return true;
	}
	packet_parse(&packet, bytes, length);
	n = steer(function, &packet, to);
	for (unsigned int i = 0; i < n; i++) {
		fill_if_short(to[i].queue, &packet);
		if (!state->settings.lossy && must_wait(&to[i].queue->queue))
			return false;
	}
	if (!function_survives(function, 1))
		return false;
	for (unsigned int i = 0; i < n; i++) {
		const struct queue *queue = &to[i].queue->queue;

		if (is_receiving(queue) && posted(&queue->rq) == 0)
			function->count.out_of_buffer++;
		else if (is_receiving(queue) && cq_admit(queue->rq.cq))
			deliver(&to[i], &packet);
		else
			function->count.rx_not_ready++;
	}
	return true;
}

bool
receive_pass(struct function *function)
{
	unsigned int n = 0;

	for (; n < FRAMES_PER_PASS; n++) {
		uint32_t length;
		uint8_t *bytes = cable_peek(function, &length);

		if (bytes == NULL || !receive(function, bytes, length))
			break;
		function->count.rx_packets++;
		function->count.rx_bytes += length;
		cable_advance(function, length);
	}
	return n > 0;
}
