/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Posting work requests and receive buffers, and reading their completions. For the engine. */

#include <stdlib.h>

#include "verbs.h"

static int
compare_names(const void *a, const void *b)
{
	uint64_t left = ((const struct lane_name *)a)->nic_and_number;
	uint64_t right = ((const struct lane_name *)b)->nic_and_number;

	return (left > right) - (left < right);
}

static struct lane_name
name_of(unsigned int nic, uint32_t number, int peer)
{
	return (struct lane_name){ (uint64_t)nic << 32 | number, peer };
}

void
tmsg_verbs_name(struct verbs *verbs, unsigned int nic, const struct ibv_qp *qp, int peer)
{
	verbs->names[verbs->name_count++] = name_of(nic, qp->qp_num, peer);
}

void
tmsg_verbs_sort_names(struct verbs *verbs)
{
	qsort(verbs->names, verbs->name_count, sizeof(*verbs->names), compare_names);
}

void
tmsg_verbs_drop_names(struct verbs *verbs, int peer)
{
	size_t kept = 0;

	for (size_t i = 0; i < verbs->name_count; i++)
		if (verbs->names[i].peer != peer)
			verbs->names[kept++] = verbs->names[i];
	verbs->name_count = kept;
}

int
tmsg_verbs_peer_of(const struct verbs *verbs, unsigned int nic, uint32_t number)
{
	struct lane_name key = name_of(nic, number, -1);
	const struct lane_name *name =
		bsearch(&key, verbs->names, verbs->name_count, sizeof(key), compare_names);

	return name != NULL ? name->peer : -1;
}

static int
error_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_LOC_LEN_ERR:
		return -EPROTO;
	/* A NIC's refusal ends the connection, and a dying process loses its keys first. */
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_WR_FLUSH_ERR:
		return -ECONNRESET;
	default:
		return -EIO;
	}
}

static const char *
cause_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		return "retries exceeded: its NIC does not answer";
	case IBV_WC_REM_ACCESS_ERR:
		return "its NIC refused an access";
	case IBV_WC_WR_FLUSH_ERR:
		return "our own NIC ended the connection";
	default:
		return ibv_wc_status_str(status);
	}
}

int
tmsg_verbs_note_status(struct verbs *verbs, int peer, enum ibv_wc_status status)
{
	if (likely(status == IBV_WC_SUCCESS))
		return 0;
	/* The first error is the cause; the others follow from it. */
	if (verbs->peers[peer].failure == 0)
		verbs->peers[peer].cause = cause_of(status);
	tmsg_verbs_note_failure(verbs, peer, error_of(status));
	return error_of(status);
}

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
tmsg_work_take(struct verbs *verbs, int peer, enum work_kind kind, unsigned int most)
{
	struct work *work = SLIST_FIRST(&verbs->free_works);
	unsigned int all = kind == WORK_PACKET ? VERBS_PACKET_WORKS : VERBS_ACCESS_WORKS;
	unsigned int held = verbs->peers[peer].in_flight[kind];

	if (held >= most || verbs->in_flight[kind] >= (held == 0 ? all : all - all / 3))
		return NULL;
	SLIST_REMOVE_HEAD(&verbs->free_works, entry);
	verbs->in_flight[kind]++;
	verbs->peers[peer].in_flight[kind]++;
	*work = (struct work){ .buffer = work->buffer, .peer = peer, .kind = kind };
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
	verbs->in_flight[work->kind]--;
	verbs->peers[work->peer].in_flight[work->kind]--;
	verbs->peers[work->peer].queued -= work->frees;
	verbs->peers[work->peer].owed -= work->owed;
	SLIST_INSERT_HEAD(&verbs->free_works, work, entry);
}

void
tmsg_work_post(struct endpoint *self, struct work *work, unsigned int lane, struct ibv_send_wr *wr)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[work->peer];
	struct ibv_send_wr *bad;

	wr->wr_id = work - verbs->works;
	self->stats->nic_bytes[lane % verbs->nic_count] += work->length;
	if (ibv_post_send(work->kind == WORK_PACKET ? peer->packets : peer->lanes[lane], wr,
			  &bad) != 0)
		tmsg_work_end(verbs, work, -EIO);
}

void
tmsg_work_post_flag(struct endpoint *self, struct work *work, unsigned int lane,
		    enum ibv_wr_opcode opcode)
{
	struct verbs *verbs = self->state;
	const struct verbs_hello *hello = &verbs->peers[work->peer].hello;
	struct ibv_sge local = { (uintptr_t)work->buffer, 1,
				 verbs->buffers_region->mrs[lane % verbs->nic_count]->lkey };
	struct ibv_send_wr wr = {
		.opcode = opcode,
		.sg_list = &local,
		.num_sge = 1,
		.wr.rdma = { hello->flags_address + verbs->peers[work->peer].our_rank,
			     hello->nics[lane % hello->nic_count].flags_key },
	};

	work->buffer[0] = 1;
	work->length = 1;
	tmsg_work_post(self, work, lane, &wr);
}
