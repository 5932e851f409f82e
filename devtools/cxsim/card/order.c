/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Under the cost model, a card serves one send WQE at a time. This chooses whose. Which order a
 * real card keeps is not known here, so there are several. Call with the lock held.
 */
#include "model.h"

static struct arbiter {
	uint32_t last;	    /* the handle of the QP that it chose last */
	uint16_t turn_ends; /* for ORDER_QUEUE: where that QP's record stood when its turn began */
	uint64_t bytes;	    /* for ORDER_BYTES: that QP's count when it was chosen */
} arbiters[MAX_FUNCTIONS];

static bool
is_waiting(struct object *qp, int card)
{
	return qp->queue.sq.consumed != qp->queue.rung && qp->queue.state == IBV_QPS_RTS &&
	       card_of(qp->context->function) == card && !send_is_blocked(qp);
}

static struct object *
next_in_circle(const struct object *qp)
{
	struct object *next = qp != NULL ? TAILQ_NEXT(qp, entry) : NULL;

	return next != NULL ? next : TAILQ_FIRST(&objects[KIND_QP]);
}

/* Among the queues that had work when the card fell free, or else the first to get some. */
static struct object *
choose(struct object *last, int card)
{
	struct object *first = next_in_circle(last), *qp = first, *chosen = NULL, *oldest = NULL;

	if (first == NULL)
		return NULL;
	do {
		if (!is_waiting(qp, card))
			continue;
		if (qp->queue.busy_since > cost_free_at(card)) {
			if (oldest == NULL || qp->queue.busy_since < oldest->queue.busy_since)
				oldest = qp;
		} else if (state->settings.order != ORDER_BYTES) {
			return qp;
		} else if (chosen == NULL || qp->queue.served < chosen->queue.served) {
			chosen = qp;
		}
	} while ((qp = next_in_circle(qp)) != first);
	return chosen != NULL ? chosen : oldest;
}

/* The QP whose WQE the card is working on, or takes next. NULL if none has any. */
struct object *
order_next(int card)
{
	struct arbiter *arbiter = &arbiters[card];
	struct object *qp = object_lookup(arbiter->last, KIND_QP);

	if (qp != NULL && is_waiting(qp, card) &&
	    (qp->queue.due != 0 || (state->settings.order == ORDER_QUEUE &&
				    (int16_t)(arbiter->turn_ends - qp->queue.sq.consumed) > 0)))
		return qp;
	qp = choose(qp, card);
	if (qp == NULL)
		return NULL;
	/* A queue earns nothing by having been idle. */
	qp->queue.served = MAX(qp->queue.served, arbiter->bytes);
	*arbiter = (struct arbiter){ qp->handle, qp->queue.rung, qp->queue.served };
	return qp;
}
