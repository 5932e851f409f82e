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

/* Gives a message to a receive in the front, and reports it, as the caller's side would. */
static inline bool
take_for_caller(struct tack_msg *msg, const struct packet *packet, uint64_t tag)
{
	struct caller *caller = &msg->caller;
	struct match_entry *entry = caller->deferred;
	bool oldest = entry != NULL && entry == TAILQ_FIRST(&caller->back.offloaded) &&
		      match_accepts(entry, source_of(packet), tag);
	struct tack_msg_completion *completion;
	struct request *receive;

	if (!oldest) {
		if (entry != NULL)
			tmsg_add_deferred(msg);
		entry = match_front_find(&msg->engine.front, source_of(packet), tag);
		if (entry == NULL)
			return false;
	}
	receive = receive_of(entry);
	if (unlikely(packet->size > receive->op.length))
		return false;
	if (oldest)
		caller->deferred = TAILQ_NEXT(entry, order);
	else
		match_front_delete(&msg->engine.front, entry);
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

/* Takes an eager message that fits a waiting receive, unless its credits call for action. */
static inline bool
receive_quickly(struct tack_msg *msg, const struct packet *packet)
{
	const struct header *header = &packet->header;
	struct peer *peer = &msg->peers[packet->source];
	bool for_caller = header->space == SPACE_CALLER;
	struct channel *channel = &peer->channels[for_caller ? SPACE_CALLER : SPACE_COLLECTIVES];
	uint32_t owed = channel->owed + CREDIT_OVERHEAD + packet->size;
	uint64_t tag = be64toh(header->tag);

	if (header_kind(header) != PACKET_EAGER || header->error != 0 || msg->endpoint.closing ||
	    peer->status != 0 || channel->held + owed > msg->budget ||
	    owed >= msg->budget / CREDIT_LOTS)
		return false;
	if (for_caller
		    ? !sides_are_one(msg) || !take_for_caller(msg, packet, tag)
		    : header->space != SPACE_COLLECTIVES || !take_for_collective(msg, packet, tag))
		return false;
	channel->owed = owed;
	return true;
}

#endif /* MSG_QUICK_H */
