/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Armed CQs and their completion events. Call with the lock held.
 *
 * All CQs of a context share one register, and a polled one loses writes. So a write there only
 * prompts a look at each CQ's record, in which we leave a mark to tell a new request from an old.
 */
#include <sys/socket.h>

#include "model.h"

#define NO_REQUEST UINT32_MAX

void
notify_disarm(struct cq *cq)
{
	cq->armed = false;
	cq->record[ARM_RECORD] = NO_REQUEST;
}

/* A request that repeats the sequence number of the last event has been answered already. */
static void
request_take(struct cq *cq)
{
	uint32_t request =
		be32toh(__atomic_exchange_n(&cq->record[ARM_RECORD], NO_REQUEST, __ATOMIC_ACQUIRE));

	if (request == NO_REQUEST || request >> ARM_SEQUENCE_SHIFT == cq->answered_sequence)
		return;
	cq->request = request;
	cq->armed = true;
}

/* The request carries the driver's index, so completions from before it count too. */
static void
answer(struct object *object)
{
	struct cq *cq = &object->cq;

	if (!cq->armed || ((cq->produced - cq->request) & (2 * cq->size - 1)) == 0)
		return;
	cq->armed = false;
	cq->answered_sequence = cq->request >> ARM_SEQUENCE_SHIFT;
	counters_of(object)->cq_events++;
	if (cq->channel >= 0)
		send(cq->channel, &object->user_handle, sizeof(object->user_handle),
		     MSG_DONTWAIT | MSG_NOSIGNAL);
}

void
notifications_poll(void)
{
	struct context *context;
	struct object *cq;

	LIST_FOREACH(context, &contexts, entry) {
		uint64_t written = register_take(uar_page(context, false, 0) + UAR_ARM_AT) |
				   register_take(uar_page(context, true, 0) + UAR_ARM_AT);

		TAILQ_FOREACH(cq, &objects[KIND_CQ], entry) {
			if (cq->context != context)
				continue;
			if (written != 0)
				request_take(&cq->cq);
			answer(cq);
		}
	}
}
