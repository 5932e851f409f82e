/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What passes between the engine and one peer: packets in, packets that wait, and its end. */

#include <stdlib.h>

#include "engine.h"
#include "window.h"

/* A peer that keeps to its depth cannot make us owe it more answers. */
#define MAX_CONTROLS (2 * MAX_DEPTH)
/* Every control has room for this much, so that any of them can become the spare. */
#define CONTROL_ROOM 32

struct control {
	STAILQ_ENTRY(control) link;
	struct header header;
	size_t size;
	char payload[];
};

void
tmsg_peer_init(struct tack_msg *msg, struct peer *peer)
{
	for (int space = 0; space < SPACE_COUNT; space++) {
		peer->channels[space].credits = msg->budget;
		TAILQ_INIT(&peer->channels[space].sends);
		TAILQ_INIT(&peer->channels[space].late);
	}
	STAILQ_INIT(&peer->controls);
	TAILQ_INIT(&peer->streams);
	TAILQ_INIT(&peer->awaiting);
	TAILQ_INIT(&peer->asked);
	TAILQ_INIT(&peer->unanswered);
}

bool
tmsg_control_assure(struct tack_msg *msg)
{
	if (msg->engine.spare_control == NULL)
		msg->engine.spare_control = malloc(sizeof(struct control) + CONTROL_ROOM);
	return msg->engine.spare_control != NULL;
}

static struct control *
control_new(struct engine *engine, size_t size)
{
	struct control *control =
		tmsg_block_take(&engine->reserve, sizeof(*control) + MAX(size, CONTROL_ROOM));

	if (control == NULL && size <= CONTROL_ROOM) {
		control = engine->spare_control;
		engine->spare_control = NULL;
	}
	return control;
}

static void
drop_first_control(struct tack_msg *msg, struct peer *peer)
{
	struct control *control = STAILQ_FIRST(&peer->controls);
	struct engine *engine = &msg->engine;

	STAILQ_REMOVE_HEAD(&peer->controls, link);
	peer->control_count--;
	if (engine->spare_control == NULL && !tmsg_block_is_reserved(&engine->reserve, control))
		engine->spare_control = control;
	else
		tmsg_block_free(&engine->reserve, control);
}

void
tmsg_peer_free(struct tack_msg *msg, struct peer *peer)
{
	while (peer->control_count > 0)
		drop_first_control(msg, peer);
}

static bool
dispatch(struct tack_msg *msg, const struct packet *packet)
{
	switch (header_kind(&packet->header)) {
	case PACKET_CREDIT:
		return tmsg_credit_arrived(msg, packet);
	case PACKET_FIN:
	case PACKET_PULL:
	case PACKET_DATA:
	case PACKET_HELP:
		return tmsg_rendezvous_packet(msg, packet);
	case PACKET_TUNNEL:
	case PACKET_ATOMIC:
	case PACKET_RESULT:
	case PACKET_FLUSH:
	case PACKET_FLUSHED:
		return tmsg_remote_packet(msg, packet);
	case PACKET_RESIGN:
		return tmsg_resignation_arrived(msg, packet);
	case PACKET_BYE:
		tmsg_condemn(msg, packet->source, -ECONNRESET, false);
		return true;
	default:
		return false;
	}
}

bool
tmsg_packet_arrived(struct tack_msg *msg, const struct packet *packet)
{
	enum packet_kind kind = header_kind(&packet->header);
	struct peer *peer = &msg->peers[packet->source];
	enum verdict verdict;

	if (unlikely(peer->status != 0 || (msg->engine.closing && kind != PACKET_BYE)))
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
		atomic_store_explicit(&peer->starved_at, now_ns(), memory_order_relaxed);
	return verdict != VERDICT_NO_MEMORY;
}

void
tmsg_peer_backlog(struct tack_msg *msg, struct peer *peer)
{
	if (!peer->backlogged) {
		peer->backlogged = true;
		TAILQ_INSERT_TAIL(&msg->engine.backlog, peer, in_backlog);
	}
}

bool
tmsg_send_control(struct tack_msg *msg, int peer, struct header header, const void *payload,
		  size_t size)
{
	struct peer *target = &msg->peers[peer];
	struct control *control;

	if (target->status != 0 ||
	    (target->control_count == 0 && msg->transport->send(msg, peer, header, payload, size)))
		return true;
	if (target->control_count == MAX_CONTROLS) {
		tmsg_refuse(msg, peer);
		return true;
	}
	control = control_new(&msg->engine, size);
	if (control == NULL)
		return false;
	control->header = header;
	control->size = size;
	copy_bytes(control->payload, payload, size);
	STAILQ_INSERT_TAIL(&target->controls, control, link);
	target->control_count++;
	tmsg_peer_backlog(msg, target);
	return true;
}

static bool
pump_controls(struct tack_msg *msg, struct peer *peer)
{
	unsigned int before = peer->control_count;

	while (peer->control_count > 0) {
		const struct control *control = STAILQ_FIRST(&peer->controls);

		if (!msg->transport->send(msg, peer - msg->peers, control->header, control->payload,
					  control->size))
			break;
		drop_first_control(msg, peer);
	}
	return peer->control_count != before;
}

/* Credits are of no use to a peer once we close. */
bool
tmsg_controls_sent(struct tack_msg *msg)
{
	const struct control *control;

	for (int peer = 0; peer < msg->size; peer++)
		STAILQ_FOREACH(control, &msg->peers[peer].controls, link)
			if (msg->peers[peer].status == 0 &&
			    header_kind(&control->header) != PACKET_CREDIT)
				return false;
	return true;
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
send_piece(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	uint64_t at = request->progress;
	size_t size = MIN(request->total - at, msg->transport->max_payload);
	struct header header =
		op->opcode == TACK_MSG_OP_SEND
			? header_plain(PACKET_DATA, request->remote_id, at)
			: header_plain(PACKET_TUNNEL, op->window->key, op->offset + at);

	if (!msg->transport->send(msg, op->peer, header, (const char *)op->src + at, size))
		return false;
	request->progress += size;
	return true;
}

static bool
pump_streams(struct tack_msg *msg, struct peer *peer)
{
	struct request *request;
	bool worked = false;

	while ((request = TAILQ_FIRST(&peer->streams)) != NULL && send_piece(msg, request)) {
		worked = true;
		if (request->progress == request->total) {
			TAILQ_REMOVE(&peer->streams, request, link);
			conclude(msg, request, 0);
		}
	}
	return worked;
}

void
tmsg_stream(struct tack_msg *msg, struct request *request)
{
	struct peer *peer = &msg->peers[request->op.peer];

	request->progress = 0;
	if (TAILQ_EMPTY(&peer->streams) && send_piece(msg, request) &&
	    request->progress == request->total) {
		conclude(msg, request, 0);
		return;
	}
	TAILQ_INSERT_TAIL(&peer->streams, request, link);
	tmsg_peer_backlog(msg, peer);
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
			worked |= pump_controls(msg, peer);
		if (peer->status == 0 && !msg->engine.closing) {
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

void
tmsg_await(struct tack_msg *msg, struct request *request, enum packet_kind kind)
{
	request->awaits = kind;
	TAILQ_INSERT_TAIL(&msg->peers[request->result.peer].awaiting, request, link);
}

void
tmsg_await_end(struct tack_msg *msg, struct request *request)
{
	request->awaits = PACKET_NONE;
	TAILQ_REMOVE(&msg->peers[request->result.peer].awaiting, request, link);
}

struct request *
tmsg_awaited(struct tack_msg *msg, const struct packet *packet, enum packet_kind kind)
{
	uint32_t id = be32toh(packet->header.context);

	if (id >= msg->pool_size || msg->pool[id].awaits != kind ||
	    msg->pool[id].result.peer != packet->source)
		return NULL;
	return &msg->pool[id];
}

void
tmsg_condemn(struct tack_msg *msg, int peer, int status, bool died)
{
	struct peer *gone = &msg->peers[peer];

	if (gone->status != 0)
		return;
	gone->status = status;
	gone->died = died;
	for (int space = 0; space < SPACE_COUNT; space++)
		gone->channels[space].credits = 0;
	msg->engine.burials_due = true;
	msg->engine.gone_count++;
	if (died)
		msg->engine.deaths[msg->engine.death_count++] = peer;
	tmsg_group_lose(msg, peer, status);
}

void
tmsg_refuse(struct tack_msg *msg, int peer)
{
	msg->engine.stats.refused++;
	tmsg_condemn(msg, peer, -EPROTO, true);
}

static void
fail_all(struct tack_msg *msg, struct request_list *list, int status)
{
	struct request *request;

	while ((request = TAILQ_FIRST(list)) != NULL) {
		TAILQ_REMOVE(list, request, link);
		request->awaits = PACKET_NONE;
		conclude(msg, request, status);
	}
}

static void
bury(struct tack_msg *msg, int rank)
{
	struct peer *peer = &msg->peers[rank];

	peer->buried = true;
	msg->transport->disconnect(msg, rank);
	tmsg_peer_free(msg, peer);
	if (msg->engine.closing)
		return;
	if (msg->threaded)
		tell_caller(msg, &peer->obituary, LETTER_GONE);
	else
		tmsg_handle_gone(msg, rank);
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
tmsg_bury_condemned(struct tack_msg *msg)
{
	msg->engine.burials_due = false;
	for (int rank = 0; rank < msg->size; rank++)
		if (msg->peers[rank].status != 0 && !msg->peers[rank].buried)
			bury(msg, rank);
	tmsg_group_settle(msg);
}
