/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What holds the ranks' collectives together, for the engine.
 *
 * Two partners exchange their messages in a fixed order, so those match by source alone, and the
 * tag is a signature of the collective that its sender is in.
 *
 * A collective needs every rank, so once one is gone, none that has yet to start can succeed. A
 * rank that learns this aborts as soon as it is between collectives: it tells its partners that
 * it will neither send nor take another such message. They then wait for it no longer, and abort
 * in turn. So nobody waits for a survivor that has had its error and turned to other things.
 */

#include "sides.h"

/* Why a partner will send and take nothing more, or 0. */
static int
absence_of(const struct peer *peer)
{
	return peer->status != 0 ? peer->status : peer->aborted;
}

void
tmsg_group_start(struct tack_msg *msg, struct request *item)
{
	struct group *group = &msg->engine.group;
	int absence = absence_of(&msg->peers[item->op.peer]);

	/* The abort that follows will stand for the rest of the schedule. */
	if (unlikely(item->poison != 0 && item->poison == group->lost)) {
		complete(msg, item, item->poison);
		return;
	}
	if (unlikely(item->poison != 0))
		item->op.length = 0;
	if (item->op.opcode == TACK_MSG_OP_RECV && group->early.count != 0 &&
	    tmsg_take_early(msg, &group->early, item, item->op.peer, 0, 0))
		return;
	if (unlikely(absence != 0))
		complete(msg, item, absence);
	else if (item->op.opcode == TACK_MSG_OP_RECV)
		group->receive = item;
	else
		tmsg_send_start(msg, item);
}

bool
tmsg_abort_arrived(struct tack_msg *msg, const struct packet *packet)
{
	uint32_t failed_rank = be32toh(packet->header.context);

	if (failed_rank >= (uint32_t)msg->size || packet->header.error == 0)
		return false;
	/* Looking for that rank first lets a caller who gets the error find it gone. */
	if (msg->peers[failed_rank].status == 0)
		msg->engine.next_watch = 0;
	msg->engine.failures_due = true;
	msg->peers[packet->source].aborted = -packet->header.error;
	tmsg_group_lose(msg, (int)failed_rank, -packet->header.error);
	return true;
}

void
tmsg_group_abort(struct tack_msg *msg)
{
	struct group *group = &msg->engine.group;
	struct header header;

	if (group->lost == 0 || group->aborted || msg->endpoint.closing)
		return;
	header = header_plain(PACKET_ABORT, group->failed_rank, 0);
	header.error = -group->lost;
	/* After a shortage all are told again, which does no harm. */
	group->aborted = true;
	for (int i = 0; i < msg->endpoint.partner_count; i++)
		group->aborted &=
			tmsg_send_control(msg, msg->endpoint.partners[i], header, NULL, 0);
}

void
tmsg_group_settle(struct tack_msg *msg)
{
	struct group *group = &msg->engine.group;
	struct plan *plan = &group->plan;
	struct request *item;

	if (group->lost == 0 || msg->endpoint.closing)
		return;
	if (plan->current == NULL)
		tmsg_group_abort(msg);
	for (int i = 0; group->chain.posted && i < msg->endpoint.partner_count; i++)
		if (absence_of(&msg->peers[msg->endpoint.partners[i]]) != 0)
			msg->transport->chain_excuse(&msg->endpoint, msg->endpoint.partners[i]);
	for (item = STAILQ_FIRST(&plan->queue.items); item != plan->queue.next;
	     item = STAILQ_NEXT(item, in_queue)) {
		int absence = item->done ? 0 : absence_of(&msg->peers[item->op.peer]);

		if (absence != 0 && item == group->receive) {
			group->receive = NULL;
			complete(msg, item, absence);
		} else if (absence != 0 && item->op.opcode == TACK_MSG_OP_SEND) {
			tmsg_send_recall(msg, item, absence);
		}
	}
}
