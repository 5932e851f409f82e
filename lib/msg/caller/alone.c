/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The addresses and the descriptor of a context that is alone. The caller's thread only. */

#include "caller.h"

static int
check_alone(const struct tack_msg *msg)
{
	if (msg->inherited)
		return tmsg_fail_inherited();
	return msg->endpoint.alone ? 0 : tmsg_fail(-ENOTSUP, "the context belongs to a job");
}

int
tack_msg_get_address(const struct tack_msg *msg, struct tack_msg_address *address)
{
	int error = check_alone(msg);

	if (error == 0)
		memcpy(address, &msg->endpoint.address, sizeof(*address));
	return error;
}

int
tack_msg_add_peer(struct tack_msg *msg, const struct tack_msg_address *address)
{
	struct address theirs;
	int rank = check_alone(msg);

	if (rank != 0)
		return rank;
	memcpy(&theirs, address, sizeof(theirs));
	rank = tmsg_peer_find(&msg->endpoint, &theirs);
	if (rank < 0)
		return tmsg_alone_add(&msg->endpoint, &theirs);
	msg->peers[rank].excused = false;
	return rank;
}

int
tack_msg_excuse_peer(struct tack_msg *msg, int peer)
{
	int error = check_alone(msg);

	if (error == 0)
		error = tmsg_check_rank(msg, peer);
	if (error == 0)
		msg->peers[peer].excused = true;
	return error;
}

int
tack_msg_reap_peer(struct tack_msg *msg, int peer)
{
	int error = check_alone(msg);

	if (error != 0)
		return error;
	if (peer == TACK_MSG_ANY_SOURCE) {
		if (msg->engine.gone_count == msg->engine.reaped_count)
			return -EAGAIN;
		for (int rank = 0; rank < msg->size; rank++)
			if (tmsg_roster_reap(msg, rank))
				return rank;
		return -EAGAIN;
	}
	if (tmsg_check_rank(msg, peer) != 0)
		return -EINVAL;
	if (msg->peers[peer].reaped)
		return tmsg_fail(-EINVAL, "rank %d has been reaped already", peer);
	return tmsg_roster_reap(msg, peer) ? peer : -EAGAIN;
}

int
tack_msg_descriptor(const struct tack_msg *msg)
{
	int error = check_alone(msg);

	return error != 0 ? error : tmsg_alone_descriptor(&msg->endpoint);
}

int
tack_msg_arm(struct tack_msg *msg)
{
	int error = check_alone(msg);

	if (error != 0)
		return error;
	/* Takes away what woke us the last time. */
	msg->transport->sleep(&msg->endpoint, 0);
	if (tmsg_engine_prepare_sleep(msg) || msg->caller.head != msg->caller.tail)
		return -EAGAIN;
	tmsg_alone_set_alarm(&msg->endpoint, msg->watch_ms);
	return 0;
}
