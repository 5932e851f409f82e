/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sending to one peer, awaiting its replies, and marking it as gone. For the engine. */

#include <stdlib.h>

#include "sides.h"

/* A peer that keeps to its depth cannot make us owe it more answers. */
#define MAX_CONTROLS (2 * MAX_DEPTH)
/* Every control has room for this much, so that any of them can become the spare. */
#define CONTROL_ROOM 32

struct control {
	STAILQ_ENTRY(control) entry;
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
	peer->max_payload = msg->transport->max_payload;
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
	struct control *control = tmsg_block_take_urgent(
		&engine->reserve, sizeof(*control) + MAX(size, CONTROL_ROOM));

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

	STAILQ_REMOVE_HEAD(&peer->controls, entry);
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
	    (target->control_count == 0 &&
	     msg->transport->send(&msg->endpoint, peer, header, payload, size)))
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
	STAILQ_INSERT_TAIL(&target->controls, control, entry);
	target->control_count++;
	tmsg_peer_backlog(msg, target);
	return true;
}

bool
tmsg_pump_controls(struct tack_msg *msg, struct peer *peer)
{
	unsigned int before = peer->control_count;

	while (peer->control_count > 0) {
		const struct control *control = STAILQ_FIRST(&peer->controls);

		if (!msg->transport->send(&msg->endpoint, peer - msg->peers, control->header,
					  control->payload, control->size))
			break;
		drop_first_control(msg, peer);
	}
	return peer->control_count != before;
}

bool
tmsg_owed_controls_sent(struct tack_msg *msg)
{
	const struct control *control;

	for (int peer = 0; peer < msg->size; peer++)
		STAILQ_FOREACH(control, &msg->peers[peer].controls, entry)
			if (msg->peers[peer].status == 0 && header_is_owed(&control->header))
				return false;
	return true;
}

bool
tmsg_send_piece(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	uint64_t at = request->progress;
	size_t size = MIN(request->total - at, msg->peers[op->peer].max_payload);
	struct header header =
		op->opcode == TACK_MSG_OP_SEND
			? header_plain(PACKET_DATA, request->remote_id, at)
			: header_plain(PACKET_TUNNEL, op->window->key, op->offset + at);

	if (!msg->transport->send(&msg->endpoint, op->peer, header, (const char *)op->src + at,
				  size))
		return false;
	request->progress += size;
	return true;
}

bool
tmsg_stream(struct tack_msg *msg, struct request *request)
{
	struct peer *peer = &msg->peers[request->op.peer];

	request->progress = 0;
	if (TAILQ_EMPTY(&peer->streams) && tmsg_send_piece(msg, request) &&
	    request->progress == request->total)
		return true;
	TAILQ_INSERT_TAIL(&peer->streams, request, entry);
	tmsg_peer_backlog(msg, peer);
	return false;
}

void
tmsg_await(struct tack_msg *msg, struct request *request, enum packet_kind kind)
{
	request->awaits = kind;
	TAILQ_INSERT_TAIL(&msg->peers[request->result.peer].awaiting, request, entry);
}

void
tmsg_await_end(struct tack_msg *msg, struct request *request)
{
	request->awaits = PACKET_NONE;
	TAILQ_REMOVE(&msg->peers[request->result.peer].awaiting, request, entry);
}

struct request *
tmsg_awaited(struct tack_msg *msg, const struct packet *packet, enum packet_kind kind)
{
	struct request *request = request_at(msg, be32toh(packet->header.context));

	if (request == NULL || request->awaits != kind || request->result.peer != packet->source)
		return NULL;
	return request;
}

void
tmsg_group_lose(struct tack_msg *msg, int failed_rank, int status)
{
	struct group *group = &msg->engine.group;

	if (group->lost == 0) {
		group->lost = status;
		atomic_store_explicit(&group->failed_rank, failed_rank, memory_order_relaxed);
	}
}

void
tmsg_mark_gone(struct tack_msg *msg, int peer, int status, bool died)
{
	struct peer *gone = &msg->peers[peer];

	if (gone->status != 0)
		return;
	gone->status = status;
	gone->died = died && !gone->excused;
	for (int space = 0; space < SPACE_COUNT; space++)
		gone->channels[space].credits = 0;
	msg->engine.failures_due = true;
	msg->engine.gone_count++;
	if (gone->died)
		msg->engine.deaths[msg->engine.death_count++] = peer;
	if (!msg->endpoint.alone)
		tmsg_group_lose(msg, peer, status);
	tell_marked_gone(msg, peer);
}

void
tmsg_refuse(struct tack_msg *msg, int peer)
{
	msg->engine.stats.refused++;
	tmsg_mark_gone(msg, peer, -EPROTO, true);
}
