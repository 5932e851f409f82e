/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Credits, and the short payloads that a sender held back for lack of them. For the engine.
 *
 * A receive may take such an offer at any time, as it would a long message. But as room comes free,
 * the oldest are asked for ahead of their receives. Their sends then complete as eager ones would,
 * and a receiver that lags behind a flood does not pay a round trip for each message.
 */

#include <stdlib.h>

#include "sides.h"

static struct arrival *
arrival_of(struct late *late)
{
	return (struct arrival *)late - 1;
}

static struct channel *
channel_of(struct tack_msg *msg, struct late *late)
{
	return packet_channel(msg, &arrival_of(late)->packet);
}

static uint32_t
length_of(const struct late *late)
{
	return offer_length(&late->envelope.offer);
}

void
tmsg_late_add(struct tack_msg *msg, struct late *late)
{
	late->state = LATE_OFFERED;
	late->data = NULL;
	late->taker = NULL;
	TAILQ_INSERT_TAIL(&channel_of(msg, late)->late, late, entry);
	tmsg_late_ask(msg, channel_of(msg, late));
}

bool
tmsg_pull(struct tack_msg *msg, int peer, uint32_t send, uint32_t receive, uint64_t length)
{
	__be32 id = htobe32(receive);

	return tmsg_send_control(msg, peer, header_plain(PACKET_PULL, send, length), &id,
				 sizeof(id));
}

/* False without memory. */
static bool
ask(struct tack_msg *msg, struct late *late)
{
	const struct packet *packet = &arrival_of(late)->packet;
	uint32_t send = be32toh(packet->header.context), length = length_of(late);

	if (length == 0)
		return tmsg_send_control(msg, packet->source, header_plain(PACKET_FIN, send, 0),
					 NULL, 0);
	if (late->data == NULL)
		late->data = malloc(length);
	return late->data != NULL && tmsg_pull(msg, packet->source, send, LATE_ID, length);
}

void
tmsg_late_ask(struct tack_msg *msg, struct channel *channel)
{
	struct late *late;

	while ((late = TAILQ_FIRST(&channel->late)) != NULL) {
		struct peer *peer = &msg->peers[arrival_of(late)->packet.source];
		uint32_t cost = CREDIT_OVERHEAD + length_of(late);

		if (channel->held + channel->fetched + cost > msg->budget || peer->status != 0 ||
		    !ask(msg, late))
			return;
		channel->fetched += cost;
		TAILQ_REMOVE(&channel->late, late, entry);
		late->state = length_of(late) == 0 ? LATE_HERE : LATE_ASKED;
		if (late->state == LATE_ASKED)
			TAILQ_INSERT_TAIL(&peer->asked, late, entry);
	}
}

void
tmsg_late_forget(struct tack_msg *msg, struct late *late)
{
	struct channel *channel = channel_of(msg, late);

	if (late->state == LATE_OFFERED)
		TAILQ_REMOVE(&channel->late, late, entry);
	else
		channel->fetched -= CREDIT_OVERHEAD + length_of(late);
	if (late->state == LATE_ASKED)
		TAILQ_REMOVE(&msg->peers[arrival_of(late)->packet.source].asked, late, entry);
	free(late->data);
}

bool
tmsg_credit_arrived(struct tack_msg *msg, const struct packet *packet)
{
	uint32_t credits = be32toh(packet->header.context);
	struct peer *peer = &msg->peers[packet->source];
	struct channel *channel;
	uint32_t *balance;

	if (packet->header.space >= SPACE_COUNT)
		return false;
	channel = &peer->channels[packet->header.space];
	balance = channel->paused ? &peer->paused_credits[packet->header.space] : &channel->credits;
	if (credits > msg->budget - *balance)
		return false;
	*balance += credits;
	channel->stalled = false;
	return true;
}

void
tmsg_make_room(struct tack_msg *msg, const struct packet *packet)
{
	struct channel *channel = packet_channel(msg, packet);
	struct header header;

	tmsg_late_ask(msg, channel);
	if (!TAILQ_EMPTY(&channel->late) ||
	    channel->owed < channel->fetched + msg->budget / CREDIT_LOTS)
		return;
	header = header_plain(PACKET_CREDIT, channel->owed - channel->fetched, 0);
	header.space = packet->header.space;
	/* Without memory for the packet, the next message tries again. */
	if (tmsg_send_control(msg, packet->source, header, NULL, 0))
		channel->owed = channel->fetched;
}

void
tmsg_arrival_free(struct tack_msg *msg, struct arrival *arrival)
{
	let_go(msg, arrival);
	tmsg_block_free(&msg->engine.reserve, arrival);
}

void
tmsg_arrivals_free(struct tack_msg *msg, struct unexpected *early)
{
	struct match_message *message;

	while ((message = TAILQ_FIRST(&early->all)) != NULL) {
		tmsg_unexpected_remove(early, message);
		tmsg_arrival_free(msg, container_of(message, struct arrival, match));
	}
}

/* Ends the taker of a payload that has come, or that never will. */
static void
give_to_taker(struct tack_msg *msg, struct late *late)
{
	const struct packet packet = arrival_of(late)->packet;
	struct request *receive = late->taker;
	int status =
		late->state == LATE_HERE ? -packet.header.error : msg->peers[packet.source].status;

	describe_message(&receive->result, &packet);
	if (late->state == LATE_HERE)
		copy_bytes(receive->op.dst, late->data, MIN(length_of(late), receive->op.length));
	if (status == 0 && length_of(late) > receive->op.length)
		status = -EMSGSIZE;
	tmsg_arrival_free(msg, arrival_of(late));
	complete(msg, receive, status);
	tmsg_make_room(msg, &packet);
}

bool
tmsg_late_take(struct tack_msg *msg, struct late *late, struct request *receive)
{
	if (late->state == LATE_OFFERED)
		return false;
	late->taker = receive;
	if (late->state != LATE_ASKED)
		give_to_taker(msg, late);
	return true;
}

static void
end_asking(struct tack_msg *msg, struct peer *peer, enum late_state state)
{
	struct late *late = TAILQ_FIRST(&peer->asked);

	TAILQ_REMOVE(&peer->asked, late, entry);
	late->state = state;
	if (late->taker != NULL)
		give_to_taker(msg, late);
}

/* A sender answers in the order in which it was asked, and these fit one packet each. */
bool
tmsg_late_arrived(struct tack_msg *msg, const struct packet *packet)
{
	struct peer *peer = &msg->peers[packet->source];
	struct late *late = TAILQ_FIRST(&peer->asked);

	if (late == NULL || packet->size != length_of(late))
		return false;
	memcpy(late->data, packet->payload, packet->size);
	end_asking(msg, peer, LATE_HERE);
	return true;
}

void
tmsg_late_fail(struct tack_msg *msg, struct peer *peer)
{
	while (!TAILQ_EMPTY(&peer->asked))
		end_asking(msg, peer, LATE_LOST);
}

void
tmsg_late_free(struct tack_msg *msg, struct peer *peer)
{
	struct late *late, *next;

	for (late = TAILQ_FIRST(&peer->asked); late != NULL; late = next) {
		next = TAILQ_NEXT(late, entry);
		tmsg_arrival_free(msg, arrival_of(late));
	}
}
