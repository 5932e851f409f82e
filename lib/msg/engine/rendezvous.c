/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Long messages, for the engine. The receiver reads what the sender offered, and releases it with
 * a FIN. Where it cannot read, it asks the sender to stream the data in packets.
 */

#include "sides.h"

void
tmsg_send_end(struct tack_msg *msg, struct request *send, int status)
{
	if (send->transfer.length != 0)
		msg->transport->unexpose(&msg->endpoint, &send->transfer);
	complete(msg, send, status);
}

/* Tells the sender how the fetch went; false, having done nothing, if there is no memory. */
static bool
answer(struct tack_msg *msg, struct request *receive)
{
	int source = receive->result.peer, status = receive->fetched;

	if (status != 0 && msg->peers[source].status != 0)
		status = msg->peers[source].status;
	if (status == -ENOTSUP) {
		if (!tmsg_pull(msg, source, receive->remote_id, receive->id, receive->total))
			return false;
		receive->progress = 0;
		tmsg_await(msg, receive, PACKET_DATA);
		return true;
	}
	if (!tmsg_send_control(msg, source,
			       header_tagged(PACKET_FIN, SPACE_CALLER, status, receive->remote_id,
					     receive->result.tag),
			       NULL, 0))
		return false;
	complete(msg, receive, status != 0 ? status : receive->result.status);
	return true;
}

void
tmsg_fetched(struct tack_msg *msg, struct request *receive, int status)
{
	struct peer *peer = &msg->peers[receive->result.peer];

	receive->fetched = status;
	if (unlikely(!answer(msg, receive))) {
		TAILQ_INSERT_TAIL(&peer->unanswered, receive, entry);
		tmsg_peer_backlog(msg, peer);
	}
}

bool
tmsg_pump_answers(struct tack_msg *msg, struct peer *peer)
{
	struct request *receive;
	bool worked = false;

	while ((receive = TAILQ_FIRST(&peer->unanswered)) != NULL) {
		TAILQ_REMOVE(&peer->unanswered, receive, entry);
		if (!answer(msg, receive)) {
			TAILQ_INSERT_HEAD(&peer->unanswered, receive, entry);
			break;
		}
		worked = true;
	}
	return worked;
}

void
tmsg_rendezvous_start(struct tack_msg *msg, struct request *receive, const struct packet *packet)
{
	struct transfer *transfer = &receive->transfer;

	transfer->offer = *(const struct offer *)packet->payload;
	receive->remote_id = be32toh(packet->header.context);
	receive->total = MIN(receive->result.length, receive->op.length);
	transfer->kind = TRANSFER_FETCH;
	transfer->peer = packet->source;
	transfer->local = receive->op.dst;
	transfer->length = receive->total;
	transfer->send_id = receive->remote_id;
	transfer->ordered = false;
	if ((receive->op.flags & TACK_MSG_REPORT_MATCH) != 0)
		tell_matched(msg, receive);
	if (msg->peers[packet->source].status != 0 || receive->total == 0)
		tmsg_fetched(msg, receive, msg->peers[packet->source].status);
	else if (transfer->offer.rvh.va == 0)
		tmsg_fetched(msg, receive, -ENOTSUP);
	else
		msg->transport->fetch(&msg->endpoint, transfer);
}

static bool
data_arrived(struct tack_msg *msg, const struct packet *packet)
{
	struct request *receive = tmsg_awaited(msg, packet, PACKET_DATA);

	if (receive == NULL || be64toh(packet->header.tag) != receive->progress ||
	    packet->size > receive->total - receive->progress)
		return false;
	memcpy((char *)receive->op.dst + receive->progress, packet->payload, packet->size);
	receive->progress += packet->size;
	if (receive->progress == receive->total) {
		tmsg_await_end(msg, receive);
		complete(msg, receive, receive->result.status);
	}
	return true;
}

static bool
pull_arrived(struct tack_msg *msg, struct request *send, const struct packet *packet)
{
	send->total = be64toh(packet->header.tag);
	if (send->total == 0 || send->total > send->op.length || packet->size != sizeof(__be32))
		return false;
	send->remote_id = be32toh(*(const __be32 *)packet->payload);
	msg->engine.stats.streamed_bytes += send->total;
	tmsg_await_end(msg, send);
	if (tmsg_stream(msg, send))
		tmsg_send_end(msg, send, 0);
	return true;
}

bool
tmsg_rendezvous_packet(struct tack_msg *msg, const struct packet *packet)
{
	enum packet_kind kind = header_kind(&packet->header);
	struct request *send;

	if (kind == PACKET_DATA)
		return data_arrived(msg, packet);
	send = tmsg_awaited(msg, packet, PACKET_FIN);
	if (send == NULL)
		return false;
	if (kind == PACKET_PULL)
		return pull_arrived(msg, send, packet);
	if (kind == PACKET_HELP)
		return msg->transport->help != NULL &&
		       msg->transport->help(&msg->endpoint, &send->transfer, packet);
	if (boundary_affects(&msg->engine.boundary, send->op.length))
		tmsg_boundary_released(&msg->engine.boundary, now_ns());
	tmsg_await_end(msg, send);
	tmsg_send_end(msg, send, -packet->header.error);
	return true;
}
