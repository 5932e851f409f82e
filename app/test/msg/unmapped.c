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

#include "metadata.h"
#include "unmapped.h"

#define TRANSFERS_PER_YIELD 151

unsigned int fatal_put;

static struct transfer_list transfers = TAILQ_HEAD_INITIALIZER(transfers);
static char *parts[TACK_MSG_MAX_RANKS];
static struct transport transport;
static unsigned int transfer_count;

static void
defer(struct endpoint *self, struct transfer *transfer)
{
	(void)self;
	TAILQ_INSERT_TAIL(&transfers, transfer, entry);
}

/* Claims are so many that they would draw most of the deaths. */
static bool
counts(const struct endpoint *self, const struct transfer *transfer)
{
	uint64_t claim = tmsg_whole_pages(transfer->window->parts[transfer->peer].size) +
			 claim_at(self->rank);

	return transfer->kind == TRANSFER_PUT &&
	       (transfer->offset != claim || transfer_count % 11 == 0);
}

static void
move_bytes(const struct endpoint *self, const struct transfer *transfer)
{
	bool fatal = fatal_put != 0 && counts(self, transfer) && --fatal_put == 0;
	char *remote = parts[transfer->peer] + transfer->offset;

	if (transfer->kind == TRANSFER_GET)
		memcpy(transfer->local, remote, transfer->length);
	else
		memcpy(remote, transfer->local,
		       fatal ? transfer->length / 16 * 8 : transfer->length);
	if (fatal)
		raise(SIGKILL);
	/* A lane keeps the order of its transfers; partnered by itself in other ranks. */
	atomic_thread_fence(memory_order_seq_cst);
	if (++transfer_count % TRANSFERS_PER_YIELD == 0)
		sched_yield();
}

static bool
poll_and_transfer(struct endpoint *self)
{
	struct transfer *transfer = TAILQ_FIRST(&transfers);

	if (transfer == NULL)
		return tmsg_shm.poll(self);
	TAILQ_REMOVE(&transfers, transfer, entry);
	/* The first transfer after a death is what finds it out. */
	if (unmapped_is_dead(transfer->peer))
		tmsg_peer_lost(self, transfer->peer, -ECONNRESET, true);
	else
		move_bytes(self, transfer);
	tmsg_transfer_done(self, transfer, tmsg_peer_status(self, transfer->peer));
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
