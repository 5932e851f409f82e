/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Makes a window on shared memory look to its stores as it does over verbs: other ranks' parts are
 * out of the CPU's reach, and a transfer ends in a later poll. A rank can then die in any one of
 * its transfers, and give way to other ranks between them.
 */

#include <sched.h>
#include <signal.h>

#include "engine.h"
#include "ledger.h"
#include "unmapped.h"

#define TRANSFERS_PER_YIELD 151

unsigned int fatal_put;

static struct request_list transfers = TAILQ_HEAD_INITIALIZER(transfers);
static char *parts[TACK_MSG_MAX_RANKS];
static struct transport transport;
static unsigned int transfer_count;

static void
defer(struct tack_msg *msg, struct request *request)
{
	(void)msg;
	TAILQ_INSERT_TAIL(&transfers, request, link);
}

/* Claims are so many that they would draw most of the deaths. */
static bool
counts(const struct tack_msg_op *op)
{
	const struct tack_msg_window *window = op->window;
	uint64_t claim =
		tmsg_whole_pages(window->parts[op->peer].size) + claim_at(window->msg->rank);

	return op->opcode == TACK_MSG_OP_PUT && (op->offset != claim || transfer_count % 11 == 0);
}

static void
transfer(const struct tack_msg_op *op)
{
	bool fatal = fatal_put != 0 && counts(op) && --fatal_put == 0;
	char *remote = parts[op->peer] + op->offset;

	if (op->opcode == TACK_MSG_OP_GET)
		memcpy(op->dst, remote, op->length);
	else
		memcpy(remote, op->src, fatal ? op->length / 16 * 8 : op->length);
	if (fatal)
		raise(SIGKILL);
	/* A lane keeps the order of its transfers; partnered by itself in other ranks. */
	atomic_thread_fence(memory_order_seq_cst);
	if (++transfer_count % TRANSFERS_PER_YIELD == 0)
		sched_yield();
}

static bool
poll_and_transfer(struct tack_msg *msg)
{
	struct request *request = TAILQ_FIRST(&transfers);
	int peer;

	if (request == NULL)
		return tmsg_shm.poll(msg);
	TAILQ_REMOVE(&transfers, request, link);
	peer = request->op.peer;
	/* The first transfer after a death is what finds it out. */
	if (unmapped_is_dead(peer))
		tmsg_condemn(msg, peer, -ECONNRESET, true);
	else
		transfer(&request->op);
	tmsg_accessed(msg, request, msg->peers[peer].status);
	return true;
}

void
unmap_window(struct tack_msg_window *window)
{
	transport = tmsg_shm;
	transport.access = defer;
	transport.poll = poll_and_transfer;
	window->msg->transport = &transport;
	for (int rank = 0; rank < window->msg->size; rank++) {
		parts[rank] = window->parts[rank].mapped;
		window->parts[rank].mapped = NULL;
	}
}
