/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The device thread's round of the RC and UD pairs. Call with the lock held.
 */
#include "rdma.h"

#define PARCELS_PER_PASS 64

static bool
hear_parcels(void)
{
	const struct parcel *parcel;
	int n = 0;

	for (; n < PARCELS_PER_PASS && (parcel = fabric_peek()) != NULL; n++) {
		struct object *object = object_lookup(parcel->to % MAX_OBJECTS, KIND_PAIR);
		struct pair *pair = object != NULL ? object->pair : NULL;

		if (!parcel->is_answer)
			responder_hear(pair, parcel);
		else if (pair != NULL)
			requester_hear(pair, parcel);
		fabric_advance(parcel);
	}
	return n > 0;
}

static void
record_take(struct pair *pair)
{
	uint16_t record = record_read(pair->sq.record), waiting = record - pair->sq.consumed;

	if (waiting <= pair->sq.size) {
		pair->rung = record;
	} else if (pair->state != IBV_QPS_ERR) {
		violation(pair->object, "overrun: %u blocks posted in a ring of %u", waiting,
			  pair->sq.size);
		pair->state = IBV_QPS_ERR;
	}
}

/* Pairs share registers, and a polled one loses writes. So one write stands for all of them. */
static void
doorbell_poll(struct pair *pair)
{
	uint64_t written = 0;
	struct object *other;

	for (size_t i = 0; i < COUNT_OF(pair->doorbells); i++)
		written |= register_take(pair->doorbells[i]) |
			   register_take(pair->doorbells[i] + DOORBELL_SIZE / 2);
	if (written == 0)
		return;
	pair_counters(pair)->doorbells++;
	TAILQ_FOREACH(other, &objects[KIND_PAIR], entry)
		if (other->pair->doorbells[0] == pair->doorbells[0] && other->pair->sq.size > 0 &&
		    other->pair->state >= IBV_QPS_RTS)
			record_take(other->pair);
}

bool
rdma_pass(void)
{
	bool busy = fabric_catch_up();
	struct object *object;

	busy |= hear_parcels();
	TAILQ_FOREACH(object, &objects[KIND_PAIR], entry)
		doorbell_poll(object->pair);
	TAILQ_FOREACH(object, &objects[KIND_PAIR], entry) {
		busy |= requester_pass(object->pair);
		if (object->pair->state == IBV_QPS_ERR)
			landing_flush(object->pair);
	}
	return busy;
}
