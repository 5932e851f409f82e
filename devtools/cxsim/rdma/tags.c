/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Tag matching: the list of a shared receive queue, and the rendezvous that a card runs by itself.
 * Call with the lock held.
 *
 * A tag that is added while software has not seen every unexpected message could take a later one
 * out of turn. So it stays inactive until software's count of those equals ours.
 */
#include <stdlib.h>

#include "rdma.h"

/* What a completion reports. */
enum report {
	TAG_CONSUMED = 0x1, /* the match; the data follows */
	TAG_EXPECTED,	    /* that data */
	TAG_UNEXPECTED,
	TAG_NONE,
	TAG_APPENDED,
	TAG_REMOVED,
	TAG_SYNCED,
	TAG_CONSUMED_MESSAGE = 0xa, /* the match with the data */
	TAG_CONSUMED_REQUEST,	    /* a rendezvous that software must finish */
	TAG_CUT_SHORT,
};

enum list_operation {
	LIST_SYNC,
	LIST_APPEND,
	LIST_REMOVE,
};

#define LIST_HAS_COUNT 0x40
#define LIST_WANTS_CQE 0x80

static void
tag_remove(struct shared *shared, unsigned int at)
{
	shared->active_count -= at < shared->active_count;
	shared->tag_count--;
	memmove(&shared->tags[at], &shared->tags[at + 1],
		(shared->tag_count - at) * sizeof(shared->tags[0]));
}

/* An entry takes the index that the last one named for its successor. */
static void
list_append(struct shared *shared, const struct mlx5_wqe_tm_seg *in)
{
	struct tag *tag = &shared->tags[shared->tag_count++];

	*tag = (struct tag){ in->append_tag, in->append_mask, .index = shared->next_index };
	memcpy(&tag->buffer, in + 1, sizeof(tag->buffer));
	shared->next_index = be16toh(in->index);
}

/* False if a message has taken it. */
static bool
list_remove(struct shared *shared, uint16_t index)
{
	for (unsigned int at = 0; at < shared->tag_count; at++) {
		if (shared->tags[at].index == index) {
			tag_remove(shared, at);
			return true;
		}
	}
	return false;
}

uint8_t
tags_operate(struct pair *pair, const uint8_t *segments)
{
	const struct mlx5_wqe_tm_seg *in = (const void *)segments;
	enum list_operation operation = in->opcode >> 4;
	struct mlx5_cqe64 cqe = pair_receive_cqe(pair);
	struct shared *shared = shared_of(pair);
	bool done = true;

	if (!matches_tags(pair) || operation > LIST_REMOVE ||
	    (operation == LIST_APPEND && shared->tag_count == shared->tag_limit)) {
		violation(pair->object, "no list of tags, a full one, or an unknown operation");
		return SYNDROME_OPERATION;
	}
	cqe.app_op = TAG_SYNCED;
	if (operation == LIST_APPEND) {
		list_append(shared, in);
		pair_counters(pair)->tags_added++;
		cqe.app_op = TAG_APPENDED;
	} else if (operation == LIST_REMOVE) {
		done = list_remove(shared, be16toh(in->index));
		cqe.app_op = TAG_REMOVED;
	}
	if ((in->flags & LIST_HAS_COUNT) != 0)
		shared->handled = be16toh(in->sw_cnt);
	if (shared->handled == shared->unexpected)
		shared->active_count = shared->tag_count;
	cqe.tm_cqe.success = done ? htobe32(MLX5_TMC_SUCCESS) : 0;
	cqe.tm_cqe.hw_phase_cnt = htobe16(shared->unexpected);
	if ((in->flags & LIST_WANTS_CQE) != 0)
		pair_report(pair_receive_cq(pair), &cqe, MLX5_CQE_NO_PACKET);
	return SYNDROME_NONE;
}

static bool
has_tag(const struct parcel *request)
{
	const struct ibv_tmh *header = (const void *)(request + 1);

	return request->length >= sizeof(*header) &&
	       (header->opcode == IBV_TMH_EAGER ||
		(header->opcode == IBV_TMH_RNDV &&
		 request->length >= sizeof(*header) + sizeof(struct ibv_rvh)));
}

/* Linux lets the card fetch only through a pair that has no send queue of its own. */
static bool
fetch_start(struct pair *pair, const struct parcel *request, uint16_t index)
{
	const struct ibv_rvh *offer = (const void *)((const struct ibv_tmh *)(request + 1) + 1);
	struct job *job;

	if (pair->sq.size > 0 || request->total > MAX_RNDV_HEADER ||
	    be32toh(offer->len) > pair->landing.buffer.total)
		return false;
	job = job_create(pair, MLX5_OPCODE_RDMA_READ);
	if (job == NULL)
		return false;
	job->purpose = FOR_FETCH;
	job->index = index;
	job->data = pair->landing.buffer;
	job->head.address = be64toh(offer->va);
	job->head.key = be32toh(offer->rkey);
	job->head.total = be32toh(offer->len);
	job->parcels = MAX(DIV_UP((uint64_t)job->head.total, PARCEL_BYTES), 1);
	memcpy(&job->offer, request + 1, sizeof(job->offer));
	job_append(pair, job);
	pair_counters(pair)->rendezvous++;
	return true;
}

/* What does not end with its first packet has its match reported ahead of its data. */
static void
consume(struct pair *pair, const struct parcel *request, uint16_t index)
{
	const struct ibv_tmh *header = (const void *)(request + 1);
	struct landing *landing = &pair->landing;
	bool eager = header->opcode == IBV_TMH_EAGER;

	landing->place = LANDING_TAGGED;
	landing->skip = eager ? sizeof(*header) : 0;
	landing->cqe.tmh = *header;
	landing->cqe.app_info = htobe16(index);
	landing->cqe.app_op = eager ? TAG_CONSUMED_MESSAGE : TAG_CONSUMED_REQUEST;
	if (eager ? request->total <= 128u << pair->attributes.path_mtu
		  : !fetch_start(pair, request, index))
		return;
	landing->cqe.app_op = TAG_CONSUMED;
	pair_report(pair_receive_cq(pair), &landing->cqe, MLX5_CQE_NO_PACKET);
	landing->cqe.tmh = (struct ibv_tmh){ 0 };
	landing->cqe.app_op = TAG_EXPECTED;
	if (!eager)
		landing->place = LANDING_NONE;
}

bool
tags_match(struct pair *pair, const struct parcel *request, uint8_t *syndrome)
{
	const struct ibv_tmh *header = (const void *)(request + 1);
	struct shared *shared = shared_of(pair);

	for (unsigned int at = 0; has_tag(request) && at < shared->active_count; at++) {
		const struct tag tag = shared->tags[at];

		if (((header->tag ^ tag.value) & tag.mask) != 0)
			continue;
		tag_remove(shared, at);
		pair_counters(pair)->tags_matched++;
		*syndrome = scatter_take(&pair->landing.buffer, pair, &tag.buffer,
					 sizeof(tag.buffer), true);
		consume(pair, request, tag.index);
		return true;
	}
	return false;
}

void
tags_miss(struct pair *pair, const struct parcel *request)
{
	bool tagged = request->opcode != MLX5_OPCODE_RDMA_WRITE_IMM && has_tag(request);

	pair->landing.cqe.app_op = tagged ? TAG_UNEXPECTED : TAG_NONE;
	shared_of(pair)->unexpected += tagged;
	pair_counters(pair)->tags_unexpected += tagged;
}

static void
report_end(struct pair *pair, enum report report, uint16_t index, uint32_t length)
{
	struct mlx5_cqe64 cqe = pair_receive_cqe(pair);

	cqe.app_op = report;
	cqe.app_info = htobe16(index);
	cqe.byte_cnt = htobe32(length);
	pair_report(pair_receive_cq(pair), &cqe, MLX5_CQE_RESP_SEND);
}

void
tags_cut_short(struct pair *pair, uint16_t index)
{
	report_end(pair, TAG_CUT_SHORT, index, 0);
}

void
tags_fetched(struct pair *pair, struct job *job, uint8_t syndrome)
{
	const uint32_t length = htobe32(SEGMENT_INLINE | sizeof(job->offer));
	uint8_t segments[3 * SEGMENT_SIZE] = { 0 };

	if (syndrome != SYNDROME_NONE) {
		tags_cut_short(pair, job->index);
		free(job);
		return;
	}
	report_end(pair, TAG_EXPECTED, job->index, job->head.total);
	job->offer.tmh.opcode = IBV_TMH_FIN;
	memcpy(segments, &length, sizeof(length));
	memcpy(segments + sizeof(length), &job->offer, sizeof(job->offer));
	scatter_take(&job->data, pair, segments, sizeof(segments), false);
	job->purpose = FOR_FIN;
	job->head.opcode = MLX5_OPCODE_SEND;
	job->head.total = sizeof(job->offer);
	job->parcels = 1;
	job->sent = job->answered = 0;
	job_append(pair, job);
	/* Nothing makes a card send it before the host has acted on the completion. */
	pair->not_before = real_ns() + state->settings.fin_delay_us * 1e3;
}
