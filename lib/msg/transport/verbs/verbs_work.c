/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Posting work requests and receive buffers, and giving them back. For the engine. */

#include "verbs.h"

/* A completion names a buffer: the works' come first, and then those for receiving. */
int
tmsg_verbs_post_receive(struct verbs *verbs, unsigned int nic, unsigned int index)
{
	struct ibv_sge buffer = { (uintptr_t)verbs->buffers + (size_t)index * VERBS_BUFFER_SIZE,
				  sizeof(struct header) + VERBS_MAX_PAYLOAD,
				  verbs->buffers_region->mrs[nic]->lkey };
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &buffer, .num_sge = 1 }, *bad;

	return -ibv_post_srq_recv(verbs->nics[nic].srq, &wr, &bad);
}

struct work *
tmsg_work_take(struct verbs *verbs, int peer, unsigned int most)
{
	struct work *work = SLIST_FIRST(&verbs->free_works);
	unsigned int held = verbs->peers[peer].in_flight;

	if (work == NULL || held >= most ||
	    (held > 0 && verbs->in_flight >= VERBS_WORKS - VERBS_FIRST_WORKS))
		return NULL;
	SLIST_REMOVE_HEAD(&verbs->free_works, entry);
	verbs->in_flight++;
	verbs->peers[peer].in_flight++;
	*work = (struct work){ .buffer = work->buffer, .peer = peer };
	return work;
}

void
tmsg_verbs_note_failure(struct verbs *verbs, int peer, int status)
{
	if (verbs->peers[peer].failure == 0) {
		verbs->peers[peer].failure = status;
		verbs->failures = true;
	}
}

void
tmsg_work_end(struct verbs *verbs, struct work *work, int status)
{
	if (status != 0)
		tmsg_verbs_note_failure(verbs, work->peer, status);
	else if (work->copy_to != NULL)
		memcpy(work->copy_to, work->buffer, work->length);
	if (work->transfer != NULL) {
		work->transfer->pieces--;
		work->transfer->broken |= status != 0;
	}
	if (work->flushing != NULL)
		work->flushing->reads--;
	verbs->in_flight--;
	verbs->peers[work->peer].in_flight--;
	SLIST_INSERT_HEAD(&verbs->free_works, work, entry);
}

void
tmsg_work_post(struct endpoint *self, struct work *work, unsigned int lane, struct ibv_send_wr *wr)
{
	struct verbs *verbs = self->state;
	struct ibv_send_wr *bad;

	wr->wr_id = work - verbs->works;
	self->stats->nic_bytes[lane % verbs->nic_count] += work->length;
	if (ibv_post_send(verbs->peers[work->peer].lanes[lane], wr, &bad) != 0)
		tmsg_work_end(verbs, work, -EIO);
}
