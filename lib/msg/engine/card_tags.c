/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which receives the card holds; for the engine. The card is to the front what the front is to the
 * back: it has the oldest receives, up to the first that it cannot take, and passes on its misses.
 * A receive stays in the front meanwhile, since such a miss may be for it.
 */

#include "engine.h"

/* A card reports a match without its length. */
static int
hand_to_card(struct tack_msg *msg, struct request *receive)
{
	struct transfer *transfer = &receive->transfer;

	if ((receive->op.flags & TACK_MSG_REPORT_MATCH) != 0)
		return -ENOTSUP;
	transfer->peer = receive->match.source;
	transfer->local = receive->op.dst;
	transfer->length = MIN(receive->op.length, TACK_MSG_MAX_LENGTH);
	return msg->transport->tag_add(&msg->endpoint, transfer, receive->match.tag,
				       receive->match.mask);
}

void
tmsg_card_refill(struct tack_msg *msg)
{
	struct engine *engine = &msg->engine;
	struct request *receive;

	/* An inactive receive may yet go to a miss that is on its way to the back. */
	while ((receive = TAILQ_FIRST(&engine->for_card)) != NULL && receive->card == CARD_DUE &&
	       receive->match.serial < engine->front.first_inactive) {
		int error = hand_to_card(msg, receive);

		if (error == -ENOTSUP)
			receive->card = CARD_UNFIT;
		if (error != 0)
			return;
		TAILQ_REMOVE(&engine->for_card, receive, entry);
		receive->card = CARD_HELD;
	}
}

void
tmsg_front_add(struct tack_msg *msg, struct request *receive, uint64_t handled)
{
	match_front_add(&msg->engine.front, &receive->match, handled);
	if (!msg->card_tags)
		return;
	receive->card = CARD_DUE;
	TAILQ_INSERT_TAIL(&msg->engine.for_card, receive, entry);
	tmsg_card_refill(msg);
}

void
tmsg_card_forget(struct tack_msg *msg, struct request *receive)
{
	if (receive->card == CARD_HELD)
		msg->transport->tag_drop(&msg->endpoint, &receive->transfer);
	else
		TAILQ_REMOVE(&msg->engine.for_card, receive, entry);
}

int
tmsg_front_withdraw(struct tack_msg *msg, void *entry)
{
	struct request *receive = receive_of(entry);

	if (!receive->match.in_front)
		return false;
	if (msg->card_tags && receive->card != CARD_HELD)
		TAILQ_REMOVE(&msg->engine.for_card, receive, entry);
	else if (msg->card_tags &&
		 !msg->transport->tag_withdraw(&msg->endpoint, &receive->transfer))
		return false;
	return match_front_delete(&msg->engine.front, entry);
}
