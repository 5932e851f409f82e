/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Shorthands for cases that must know how far the card has come. For a rank's one thread. */

#include <sched.h>

#include "sides.h"
#include "suite.h"
#include "verbs/verbs_tags.h"

bool
has_offload(enum tack_msg_offload offload)
{
	return (stats().offloads & offload) != 0;
}

static int
card_is_settled(struct tack_msg *context, void *unused)
{
	const struct verbs *verbs = context->endpoint.state;
	const struct match_front *front = &context->engine.front;
	const struct tags *tags = verbs->tags;

	(void)unused;
	tmsg_card_refill(context);
	for (const struct slot *slot = tags->slots; slot < tags->slots + VERBS_TAGS; slot++)
		if (slot->adding || slot->deleting)
			return false;
	return front->first_inactive == front->next_serial && tags->syncs == 0 &&
	       (tags->listed == 0 || tags->misses_told == verbs->misses);
}

void
await_card(void)
{
	while (msg->card_tags && !call_engine(msg, card_is_settled, NULL)) {
		tack_msg_poll(msg, NULL, 0);
		sched_yield();
	}
}

void
settle_cards(void)
{
	await_card();
	barrier();
}

static int
packets_in_flight(struct tack_msg *context, void *peer)
{
	const struct verbs *verbs = context->endpoint.state;

	return (int)verbs->peers[*(int *)peer].in_flight[WORK_PACKET];
}

void
await_delivery(int peer)
{
	while (call_engine(msg, packets_in_flight, &peer) != 0) {
		tack_msg_poll(msg, NULL, 0);
		sched_yield();
	}
}

void
collect_while_others_sleep(unsigned int count, enum tack_msg_offload offload)
{
	int timeout_ms = has_offload(offload) ? -1 : 1000;
	struct tack_msg_completion done;

	while (count-- > 0) {
		bool ended_while_others_slept = tack_msg_wait(msg, &done, 1, timeout_ms) == 1;

		CHECK(ended_while_others_slept);
		CHECK_OK(done.status);
	}
}
