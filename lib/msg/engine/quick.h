/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Short cuts for short messages. Each does what the general path would, or else
 * leaves the case to that path. They are for the engine, except for post_receive().
 */

#ifndef MSG_QUICK_H
#define MSG_QUICK_H

#include "sides.h"

static inline void
post_receive(struct tack_msg *msg, struct request *receive)
{
	struct match_back *back = &msg->caller.back;

	if (!msg->defers || back->unexpected.count != 0 || msg->caller.gone_count != 0) {
		tmsg_post_receive(msg, receive);
		return;
	}
	if (match_back_post(back, &receive->match))
		defer_adding(&msg->caller, receive);
}

/* A short send with nothing in its way goes straight to the transport, and needs no request. */
static inline bool
send_quickly(struct tack_msg *msg, enum space space, const struct tack_msg_op *op)
{
	struct channel *channel = &msg->peers[op->peer].channels[space];
	uint32_t cost = op->length + CREDIT_OVERHEAD;

	/* A peer that is gone has no credits. */
	if (op->length > msg->engine.boundary.floor || credits_until_poll(channel) < cost ||
	    !TAILQ_EMPTY(&channel->sends) ||
	    !msg->transport->send(&msg->endpoint, op->peer,
				  header_of_send(PACKET_EAGER, space, 0, op->data, op), op->src,
				  op->length))
		return false;
	channel->credits -= cost;
	msg->engine.stats.eager_sends++;
	return true;
}

/*
 * Takes the oldest receive that accepts a message and has room for it, if that is offloaded. Those
 * in the front are older than those deferred, of which the first is the likeliest.
 */
static inline struct request *
take_receive(struct tack_msg *msg, const struct packet *packet, uint64_t tag)
{
	struct caller *caller = &msg->caller;
	struct match_entry *next = caller->deferred, *entry = NULL;
	int source = source_of(packet);

	if (next != NULL && !match_accepts(next, source, tag)) {
		tmsg_add_deferred(msg);
		next = NULL;
	}
	if (next == NULL || next != TAILQ_FIRST(&caller->back.offloaded))
		entry = match_front_find(&msg->engine.front, source, tag);
	if (entry == NULL)
		entry = next;
	if (entry == NULL || unlikely(packet->size > receive_of(entry)->op.length))
		return NULL;
	if (entry == next)
		caller->deferred = TAILQ_NEXT(entry, order);
	else
		match_front_delete(&msg->engine.front, entry);
	return receive_of(entry);
}

/* Gives a message to such a receive, and reports it, as the caller's side would. */
static inline bool
take_for_caller(struct tack_msg *msg, const struct packet *packet, uint64_t tag)
{
	struct request *receive = take_receive(msg, packet, tag);
	struct caller *caller = &msg->caller;
	struct tack_msg_completion *completion;

	if (receive == NULL)
		return false;
	msg->engine.stats.engine_matches++;
	copy_bytes(receive->op.dst, packet->payload, packet->size);
	completion = completion_for(caller, receive, 0);
	if (completion != NULL) {
		completion->user_data = receive->result.user_data;
		completion->tag = tag;
		completion->length = packet->size;
		completion->peer = packet->source;
		completion->status = 0;
		completion->flags = flags_of(packet);
		completion->data = be32toh(packet->header.context);
	}
	request_free(caller, receive);
	end_offload(msg, receive);
	return true;
}

static inline bool
take_for_collective(struct tack_msg *msg, const struct packet *packet, uint64_t tag)
{
	struct request *receive = msg->engine.group.receive;

	if (receive == NULL || receive->op.peer != packet->source ||
	    unlikely(receive->op.tag != tag || packet->size != receive->op.length))
		return false;
	msg->engine.group.receive = NULL;
	copy_bytes(receive->op.dst, packet->payload, packet->size);
	complete(msg, receive, 0);
	return true;
}

static inline __attribute__((always_inline)) bool
receive_in_space(struct tack_msg *msg, const struct packet *packet, enum space space)
{
	struct peer *peer = &msg->peers[packet->source];
	struct channel *channel = &peer->channels[space];
	uint32_t owed = channel->owed + CREDIT_OVERHEAD + packet->size;
	uint64_t tag = be64toh(packet->header.tag);

	if (packet->header.space != space || packet->header.error != 0 || msg->endpoint.closing ||
	    peer->status != 0 || channel->held + owed > msg->budget ||
	    owed >= msg->budget / CREDIT_LOTS ||
	    !(space == SPACE_CALLER ? take_for_caller : take_for_collective)(msg, packet, tag))
		return false;
	channel->owed = owed;
	return true;
}

/* Takes an eager message that fits a waiting receive, unless its credits call for action. */
static inline bool
receive_quickly(struct tack_msg *msg, const struct packet *packet)
{
	if (likely(packet->header.opcode == PACKET_EAGER))
		return sides_are_one(msg) && receive_in_space(msg, packet, SPACE_CALLER);
	return header_kind(&packet->header) == PACKET_EAGER &&
	       receive_in_space(msg, packet, SPACE_COLLECTIVES);
}

#endif /* MSG_QUICK_H */
