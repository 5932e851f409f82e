/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Routes what a transport reports, retries what had no room, and fails the requests that need a
 * peer which is gone. For the engine.
 */

#include "sides.h"

static bool
dispatch(struct tack_msg *msg, const struct packet *packet)
{
	switch (header_kind(&packet->header)) {
	case PACKET_CREDIT:
		return tmsg_credit_arrived(msg, packet);
	case PACKET_DATA:
		return packet->header.context == htobe32(LATE_ID)
			       ? tmsg_late_arrived(msg, packet)
			       : tmsg_rendezvous_packet(msg, packet);
	case PACKET_FIN:
	case PACKET_PULL:
	case PACKET_HELP:
		return tmsg_rendezvous_packet(msg, packet);
	case PACKET_TUNNEL:
	case PACKET_ATOMIC:
	case PACKET_RESULT:
	case PACKET_FLUSH:
	case PACKET_FLUSHED:
		return tmsg_remote_packet(msg, packet);
	case PACKET_ABORT:
		return !msg->endpoint.alone && tmsg_abort_arrived(msg, packet);
	case PACKET_PAUSE:
	case PACKET_REFUSE:
	case PACKET_RESUME:
		return tmsg_shortage_packet(msg, packet);
	default:
		return false;
	}
}

bool
tmsg_packet_arrived(struct endpoint *self, const struct packet *packet)
{
	struct tack_msg *msg = context_of(self);
	enum packet_kind kind = header_kind(&packet->header);
	struct peer *peer = &msg->peers[packet->source];
	enum verdict verdict;

	if (unlikely(peer->status != 0 || self->closing))
		return true;
	if (kind == PACKET_EAGER || kind == PACKET_RNDV)
		verdict = tmsg_message_arrived(msg, packet);
	else if ((kind == PACKET_ATOMIC || kind == PACKET_FLUSH) && !tmsg_control_assure(msg))
		verdict = VERDICT_NO_MEMORY; /* for the reply */
	else
		verdict = dispatch(msg, packet) ? VERDICT_TAKEN : VERDICT_MALFORMED;
	if (unlikely(verdict == VERDICT_MALFORMED))
		tmsg_refuse(msg, packet->source);
	else if (unlikely(verdict == VERDICT_NO_MEMORY))
		tmsg_shortage_note(msg, peer);
	return verdict != VERDICT_NO_MEMORY;
}

/* Ends a request that waited for a peer. */
static void
conclude(struct tack_msg *msg, struct request *request, int status)
{
	if (request->op.opcode == TACK_MSG_OP_SEND)
		tmsg_send_end(msg, request, status);
	else if (op_uses_window(&request->op))
		tmsg_accessed(msg, request, status);
	else
		complete(msg, request, status);
}

static bool
pump_streams(struct tack_msg *msg, struct peer *peer)
{
	struct request *request;
	bool worked = false;

	while ((request = TAILQ_FIRST(&peer->streams)) != NULL && tmsg_send_piece(msg, request)) {
		worked = true;
		if (request->progress == request->total) {
			TAILQ_REMOVE(&peer->streams, request, entry);
			conclude(msg, request, 0);
		}
	}
	return worked;
}

static bool
has_backlog(const struct peer *peer)
{
	for (int space = 0; space < SPACE_COUNT; space++)
		if (!TAILQ_EMPTY(&peer->channels[space].sends))
			return true;
	return peer->control_count > 0 || !TAILQ_EMPTY(&peer->streams) ||
	       !TAILQ_EMPTY(&peer->unanswered);
}

bool
tmsg_pump_backlog(struct tack_msg *msg)
{
	struct peer *peer, *next;
	bool worked = false;

	for (peer = TAILQ_FIRST(&msg->engine.backlog); peer != NULL; peer = next) {
		if (peer->status == 0)
			worked |= tmsg_pump_controls(msg, peer);
		if (peer->status == 0 && !msg->endpoint.closing) {
			worked |= tmsg_pump_answers(msg, peer);
			for (int space = 0; space < SPACE_COUNT; space++)
				worked |= tmsg_pump_sends(msg, &peer->channels[space]);
			worked |= pump_streams(msg, peer);
		}
		next = TAILQ_NEXT(peer, in_backlog);
		if (peer->status != 0 || !has_backlog(peer)) {
			TAILQ_REMOVE(&msg->engine.backlog, peer, in_backlog);
			peer->backlogged = false;
		}
	}
	return worked;
}

static void
fail_all(struct tack_msg *msg, struct request_list *list, int status)
{
	struct request *request;

	while ((request = TAILQ_FIRST(list)) != NULL) {
		TAILQ_REMOVE(list, request, entry);
		request->awaits = PACKET_NONE;
		conclude(msg, request, status);
	}
}

static void
fail_requests_of(struct tack_msg *msg, int rank)
{
	struct peer *peer = &msg->peers[rank];

	peer->requests_failed = true;
	msg->transport->disconnect(&msg->endpoint, rank);
	tmsg_peer_free(msg, peer);
	tmsg_roster_leave(msg, peer);
	if (msg->endpoint.closing)
		return;
	tell_gone(msg, rank);
	tmsg_pump_answers(msg, peer);
	tmsg_late_fail(msg, peer);
	fail_all(msg, &peer->awaiting, peer->status);
	fail_all(msg, &peer->streams, peer->status);
	for (int space = 0; space < SPACE_COUNT; space++)
		fail_all(msg, &peer->channels[space].sends, peer->status);
	tmsg_receives_fail(msg);
	tmsg_flushes_fail(msg, rank);
}

void
tmsg_fail_requests(struct tack_msg *msg)
{
	msg->engine.failures_due = false;
	for (int rank = 0; rank < msg->size; rank++)
		if (msg->peers[rank].status != 0 && !msg->peers[rank].requests_failed)
			fail_requests_of(msg, rank);
	tmsg_group_settle(msg);
}

void
tmsg_transfer_done(struct endpoint *self, struct transfer *transfer, int status)
{
	struct request *request = container_of(transfer, struct request, transfer);

	if (transfer->kind == TRANSFER_FETCH)
		tmsg_fetched(context_of(self), request, status);
	else
		tmsg_accessed(context_of(self), request, status);
}

void
tmsg_writes_arrived(struct endpoint *self, struct window_memory *window)
{
	tmsg_flush_ended(context_of(self), container_of(window, struct tack_msg_window, memory));
}

void
tmsg_tag_matched(struct endpoint *self, struct transfer *receive, int source, uint64_t tag)
{
	struct request *request = container_of(receive, struct request, transfer);

	match_front_delete(&context_of(self)->engine.front, &request->match);
	request->result.peer = source;
	request->result.tag = tag;
	self->stats->card_matches++;
}

void
tmsg_tag_filled(struct endpoint *self, struct transfer *receive, enum packet_kind kind,
		uint32_t length, int status)
{
	struct request *request = container_of(receive, struct request, transfer);
	const struct packet packet = { .header.space = SPACE_CALLER,
				       .source = request->result.peer };
	struct tack_msg *msg = context_of(self);

	request->result.length = length;
	self->stats->card_fetches += kind == PACKET_RNDV;
	complete(msg, request, status);
	if (kind == PACKET_EAGER) {
		packet_channel(msg, &packet)->owed += CREDIT_OVERHEAD + length;
		tmsg_make_room(msg, &packet);
	}
}

void
tmsg_tag_offered(struct endpoint *self, struct transfer *receive, const struct packet *offer)
{
	tmsg_take_offer(context_of(self), container_of(receive, struct request, transfer), offer);
}

void
tmsg_tags_have_room(struct endpoint *self)
{
	tmsg_card_refill(context_of(self));
}

/* Once the peer is gone, the caller's thread may be reading it. */
void
tmsg_peer_explain(struct endpoint *self, int peer, const char *cause)
{
	if (tmsg_peer_status(self, peer) == 0)
		context_of(self)->peers[peer].cause = cause;
}

void
tmsg_peer_lost(struct endpoint *self, int peer, int status, bool died)
{
	tmsg_mark_gone(context_of(self), peer, status, died);
}

void
tmsg_peer_malformed(struct endpoint *self, int peer)
{
	tmsg_refuse(context_of(self), peer);
}

int
tmsg_peer_status(const struct endpoint *self, int peer)
{
	return context_of(self)->peers[peer].status;
}

struct window_memory *
tmsg_window_holding(const struct endpoint *self, const void *bytes, size_t length)
{
	struct tack_msg_window *window;

	LIST_FOREACH(window, &context_of(self)->engine.windows, in_engine)
		if (own_part(window) != NULL &&
		    range_fits((uintptr_t)bytes - (uintptr_t)window->memory.base, length,
			       window->parts[self->rank].size))
			return &window->memory;
	return NULL;
}
