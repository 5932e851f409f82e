/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Tagged messages, for the engine. A sender pays credits for each eager message, and gets them
 * back once it has been received, so a peer can leave only so much that is unexpected. Without
 * credits it sends an offer, which is free: the message can be matched, and its payload waits with
 * the sender. Each offer is an unfinished operation there, so the depth bounds those.
 */

#include "sides.h"

#define MAX_OFFERS (MAX_DEPTH + PLAN_ITEMS + 1)

/* Chooses the protocol. Medium messages leave half the credits to others, by going long. */
static bool
goes_eagerly(const struct tack_msg *msg, const struct channel *channel,
	     const struct tack_msg_op *op)
{
	const struct boundary *boundary = &msg->engine.boundary;
	size_t length = op->length;

	if (length <= boundary->floor)
		return channel->credits >= length + CREDIT_OVERHEAD;
	return length <= boundary->limit && length <= msg->peers[op->peer].max_payload &&
	       channel->credits >= msg->budget / 2 + length + CREDIT_OVERHEAD;
}

static bool
send_offer(struct tack_msg *msg, struct channel *channel, struct request *send)
{
	struct envelope envelope;
	struct transfer *transfer = &send->transfer;
	bool held_back = send->op.length <= msg->engine.boundary.floor;

	if (held_back) {
		msg->engine.stats.credit_stalls += !channel->stalled;
		channel->stalled = true;
	}
	if (transfer->length == 0) {
		transfer->offer = (struct offer){ .rvh.len = htobe32(send->op.length),
						  .len_high = htobe16(send->op.length >> 32) };
		transfer->peer = send->op.peer;
		transfer->local = (char *)send->op.src;
		transfer->length = send->op.length;
		transfer->region = NULL;
		/* A short payload is not worth a registration: its receiver asks for a packet. */
		if (!held_back || !msg->transport->registers)
			msg->transport->expose(&msg->endpoint, transfer);
	}
	/* A collective has a receive for each message soon enough, or else aborts. */
	transfer->offer.held_back = held_back && send->space != SPACE_COLLECTIVES;
	memset(&envelope, 0, sizeof(envelope));
	envelope.data = htobe32(send->op.data);
	envelope.offer = transfer->offer;
	return msg->transport->send(
		&msg->endpoint, send->op.peer,
		header_of_send(PACKET_RNDV, send->space, send->poison, send->id, &send->op),
		&envelope, envelope.data != 0 ? sizeof(envelope) : sizeof(envelope.offer));
}

/* Returns the kind of packet that went, if there was room. */
static inline enum packet_kind
try_send(struct tack_msg *msg, struct channel *channel, struct request *send)
{
	const struct tack_msg_op *op = &send->op;

	if (!goes_eagerly(msg, channel, op))
		return !channel->paused && send_offer(msg, channel, send) ? PACKET_RNDV
									  : PACKET_NONE;
	if (!msg->transport->send(
		    &msg->endpoint, op->peer,
		    header_of_send(PACKET_EAGER, send->space, send->poison, op->data, op), op->src,
		    op->length))
		return PACKET_NONE;
	channel->credits -= CREDIT_OVERHEAD + op->length;
	return PACKET_EAGER;
}

static inline void
sent(struct tack_msg *msg, struct request *send, enum packet_kind kind)
{
	struct boundary *boundary = &msg->engine.boundary;

	if (boundary_affects(boundary, send->op.length))
		tmsg_boundary_sent(boundary, send->op.length, now_ns());
	if (kind == PACKET_EAGER) {
		msg->engine.stats.eager_sends++;
		tmsg_send_end(msg, send, 0);
	} else {
		msg->engine.stats.rendezvous_sends++;
		tmsg_await(msg, send, PACKET_FIN);
	}
}

void
tmsg_send_start(struct tack_msg *msg, struct request *send)
{
	struct peer *peer = &msg->peers[send->op.peer];
	struct channel *channel = &peer->channels[send->space];
	enum packet_kind kind;

	if (peer->status != 0) {
		complete(msg, send, peer->status);
		return;
	}
	if (send->poison != 0)
		send->op.length = 0;
	send->transfer.length = 0;
	kind = TAILQ_EMPTY(&channel->sends) ? try_send(msg, channel, send) : PACKET_NONE;
	if (kind != PACKET_NONE) {
		sent(msg, send, kind);
		return;
	}
	TAILQ_INSERT_TAIL(&channel->sends, send, entry);
	tmsg_peer_backlog(msg, peer);
}

bool
tmsg_pump_sends(struct tack_msg *msg, struct channel *channel)
{
	struct request *send;
	bool worked = false;

	while ((send = TAILQ_FIRST(&channel->sends)) != NULL) {
		enum packet_kind kind = try_send(msg, channel, send);

		if (kind == PACKET_NONE)
			break;
		TAILQ_REMOVE(&channel->sends, send, entry);
		sent(msg, send, kind);
		worked = true;
	}
	return worked;
}

int
tmsg_inject(struct tack_msg *msg, const struct tack_msg_op *send)
{
	struct peer *peer = &msg->peers[send->peer];
	struct channel *channel = &peer->channels[SPACE_CALLER];

	if (peer->status != 0)
		return tmsg_fail(peer->status, "rank %d is gone", send->peer);
	if (!goes_eagerly(msg, channel, send))
		return -ENOBUFS;
	if (!TAILQ_EMPTY(&channel->sends) ||
	    !msg->transport->send(&msg->endpoint, send->peer,
				  header_of_send(PACKET_EAGER, SPACE_CALLER, 0, send->data, send),
				  send->src, send->length))
		return -EAGAIN;
	channel->credits -= CREDIT_OVERHEAD + send->length;
	msg->engine.stats.eager_sends++;
	return 0;
}

void
tmsg_send_recall(struct tack_msg *msg, struct request *send, int status)
{
	struct request_list *unsent = &msg->peers[send->op.peer].channels[send->space].sends;

	if (send->awaits != PACKET_NONE)
		tmsg_await_end(msg, send);
	else if (send == TAILQ_FIRST(unsent))
		TAILQ_REMOVE(unsent, send, entry);
	else
		return;
	tmsg_send_end(msg, send, status);
}

/* The status of a collective's receive, given its message's. A mismatch is left no room. */
static int
check_signature(struct tack_msg *msg, struct request *receive, int status)
{
	uint64_t difference = receive->result.tag ^ receive->op.tag;

	if (difference != 0) {
		msg->peers[receive->result.peer].differed_in = msg->engine.group.count;
		receive->op.length = 0;
	}
	if (difference >> COUNT_BITS != 0)
		return -EINVAL;
	if (status != 0)
		return status;
	return difference != 0 || receive->result.length != receive->op.length ? -EMSGSIZE : 0;
}

static inline void
take(struct tack_msg *msg, struct request *receive, const struct packet *packet)
{
	struct channel *channel = packet_channel(msg, packet);
	int status = -packet->header.error;

	describe_message(&receive->result, packet);
	if (packet->header.space == SPACE_COLLECTIVES)
		status = check_signature(msg, receive, status);
	else if (unlikely(status == 0 && receive->result.length > receive->op.length))
		status = -EMSGSIZE;
	if (header_kind(&packet->header) == PACKET_EAGER) {
		copy_bytes(receive->op.dst, packet->payload, MIN(packet->size, receive->op.length));
		complete(msg, receive, status);
		channel->owed += CREDIT_OVERHEAD + packet->size;
	} else {
		receive->result.status = status;
		tmsg_rendezvous_start(msg, receive, packet);
	}
	if (unlikely(channel->owed >= msg->budget / CREDIT_LOTS || !TAILQ_EMPTY(&channel->late)))
		tmsg_make_room(msg, packet);
}

/* A lasting copy of a packet, or NULL without memory. */
static inline struct arrival *
arrival_new(struct tack_msg *msg, const struct packet *packet)
{
	bool late = is_late(packet);
	size_t size = sizeof(struct arrival) + (late ? sizeof(struct late) : packet->size);
	struct arrival *arrival = packet->header.space == SPACE_COLLECTIVES
					  ? tmsg_block_take_briefly(&msg->engine.reserve, size)
					  : tmsg_block_take(&msg->engine.reserve, size);

	if (unlikely(arrival == NULL))
		arrival = tmsg_shortage_take(msg, &msg->peers[packet->source], size);
	if (arrival == NULL)
		return NULL;
	arrival->packet = *packet;
	arrival->packet.payload = arrival + 1;
	copy_bytes(arrival + 1, packet->payload, packet->size);
	if (header_kind(&packet->header) == PACKET_EAGER)
		packet_channel(msg, packet)->held += CREDIT_OVERHEAD + packet->size;
	else
		packet_channel(msg, packet)->offers++;
	if (unlikely(late))
		tmsg_late_add(msg, late_of(arrival));
	return arrival;
}

void
tmsg_deliver(struct tack_msg *msg, struct arrival *arrival)
{
	if (match_front_delete(&msg->engine.front, &arrival->taker->match) && msg->card_tags)
		tmsg_card_forget(msg, arrival->taker);
	if (unlikely(is_late(&arrival->packet)) &&
	    tmsg_late_take(msg, late_of(arrival), arrival->taker))
		return;
	let_go(msg, arrival);
	take(msg, arrival->taker, &arrival->packet);
	tmsg_block_free(&msg->engine.reserve, arrival);
}

bool
tmsg_take_early(struct tack_msg *msg, struct unexpected *early, struct request *receive, int source,
		uint64_t tag, uint64_t mask)
{
	struct match_message *message;
	struct arrival *arrival;

	message = tmsg_unexpected_find(early, source, tag, mask);
	if (message == NULL)
		return false;
	tmsg_unexpected_remove(early, message);
	arrival = container_of(message, struct arrival, match);
	arrival->taker = receive;
	tmsg_deliver(msg, arrival);
	return true;
}

/* This and the next three return false, having changed nothing, if there is no memory. */
static bool
keep(struct tack_msg *msg, struct unexpected *early, const struct packet *packet)
{
	struct arrival *arrival = arrival_new(msg, packet);

	if (arrival != NULL)
		arrival_keep(early, arrival);
	return arrival != NULL;
}

static bool
match_in_back(struct tack_msg *msg, struct match_back *back, const struct packet *packet)
{
	struct match_entry *entry =
		match_back_take_kept(back, source_of(packet), be64toh(packet->header.tag));

	if (entry == NULL)
		return keep(msg, &back->unexpected, packet);
	take(msg, receive_of(entry), packet);
	return true;
}

static bool
match_for_caller(struct tack_msg *msg, const struct packet *packet)
{
	struct match_front *front = &msg->engine.front;
	struct match_entry *entry;
	struct arrival *arrival;

	if (sides_are_one(msg))
		tmsg_add_deferred(msg);
	entry = match_front_take(front, source_of(packet), be64toh(packet->header.tag));
	if (entry != NULL) {
		msg->engine.stats.engine_matches++;
		if (unlikely(msg->card_tags))
			tmsg_card_forget(msg, receive_of(entry));
		take(msg, receive_of(entry), packet);
		return true;
	}
	/* With one thread no miss is ever on its way, so no receive is inactive. */
	if (sides_are_one(msg)) {
		if (!match_in_back(msg, &msg->caller.back, packet))
			return false;
		msg->caller.back.handled = ++front->misses;
		return true;
	}
	arrival = arrival_new(msg, packet);
	if (arrival == NULL)
		return false;
	arrival->first_inactive = match_front_miss(front);
	post_to_caller(msg, &arrival->letter, LETTER_MISS);
	return true;
}

static bool
match_for_collective(struct tack_msg *msg, const struct packet *packet)
{
	struct group *group = &msg->engine.group;
	struct request *receive = group->receive;

	if (receive == NULL || receive->op.peer != packet->source)
		return keep(msg, &group->early, packet);
	group->receive = NULL;
	take(msg, receive, packet);
	return true;
}

static bool
is_within_limits(const struct tack_msg *msg, const struct packet *packet)
{
	const struct channel *channel;

	if (packet->header.space >= SPACE_COUNT)
		return false;
	channel = packet_channel(msg, packet);
	if (header_kind(&packet->header) == PACKET_EAGER)
		return channel->held + channel->owed + CREDIT_OVERHEAD + packet->size <=
		       msg->budget;
	return channel->offers < MAX_OFFERS;
}

static bool
has_valid_length(const struct tack_msg *msg, const struct offer *offer)
{
	return offer_length(offer) <=
	       (offer->held_back != 0 ? msg->transport->max_payload : TACK_MSG_MAX_MESSAGE);
}

void
tmsg_take_offer(struct tack_msg *msg, struct request *receive, const struct packet *packet)
{
	if (packet->size == sizeof(struct offer) && has_valid_length(msg, packet->payload)) {
		take(msg, receive, packet);
		return;
	}
	tmsg_refuse(msg, packet->source);
	complete(msg, receive, -EPROTO);
}

enum verdict
tmsg_message_arrived(struct tack_msg *msg, const struct packet *packet)
{
	struct envelope envelope;
	struct packet checked;
	bool taken;

	if (header_kind(&packet->header) == PACKET_RNDV) {
		if (packet->size != sizeof(envelope) && packet->size != sizeof(envelope.offer))
			return VERDICT_MALFORMED;
		memcpy(&envelope, packet->payload, packet->size);
		if (!has_valid_length(msg, &envelope.offer))
			return VERDICT_MALFORMED;
		checked = *packet;
		checked.payload = &envelope;
		packet = &checked;
	}
	if (unlikely(!is_within_limits(msg, packet)))
		return VERDICT_MALFORMED;
	/* The other spaces match wholly in the engine, so that they move without the caller. */
	if (packet->header.space == SPACE_CALLER)
		taken = match_for_caller(msg, packet);
	else if (packet->header.space == SPACE_QUEUES)
		taken = match_in_back(msg, &msg->engine.queued, packet);
	else
		taken = match_for_collective(msg, packet);
	return taken ? VERDICT_TAKEN : VERDICT_NO_MEMORY;
}

/*
 * As on the caller's side, but a queue cannot post again, so any source fails after any death. It
 * names each in turn, and the last from then on.
 */
static int
failed_source(struct tack_msg *msg, int source)
{
	struct engine *engine = &msg->engine;

	if (source != TACK_MSG_ANY_SOURCE)
		return msg->peers[source].status != 0 ? source : -1;
	if (engine->deaths_received < engine->death_count)
		engine->deaths_received++;
	if (engine->death_count > 0)
		return engine->deaths[engine->deaths_received - 1];
	if (!msg->endpoint.alone && engine->gone_count > 0 && engine->gone_count >= msg->size - 1)
		return (msg->rank + 1) % msg->size;
	return -1;
}

static bool
fail_if_source_is_gone(struct tack_msg *msg, struct request *receive)
{
	int failed_rank = failed_source(msg, receive->op.peer);

	if (failed_rank < 0 || msg->peers[failed_rank].status == 0)
		return false;
	receive->result.peer = failed_rank;
	complete(msg, receive, msg->peers[failed_rank].status);
	return true;
}

void
tmsg_receive_start(struct tack_msg *msg, struct request *receive)
{
	struct match_back *back = &msg->engine.queued;
	const struct tack_msg_op *op = &receive->op;

	if (receive->poison != 0)
		receive->op.length = 0;
	match_set_key(&receive->match, op);
	if (!tmsg_take_early(msg, &back->unexpected, receive, op->peer, op->tag, op->mask) &&
	    !fail_if_source_is_gone(msg, receive))
		match_back_post(back, &receive->match);
}

void
tmsg_receives_fail(struct tack_msg *msg)
{
	struct match_back *back = &msg->engine.queued;
	struct match_entry *entry, *next;

	/* These are all on queues, where completing only marks them. */
	for (entry = TAILQ_FIRST(&back->kept); entry != NULL; entry = next) {
		next = TAILQ_NEXT(entry, order);
		if (fail_if_source_is_gone(msg, receive_of(entry)))
			match_back_remove_kept(back, entry);
	}
}
