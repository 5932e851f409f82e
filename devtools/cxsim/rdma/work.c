/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Reads the send WQEs of RC and UD pairs, and runs those that stay within the card. Call with the
 * lock held.
 */
#include "rdma.h"

#define SEGMENTS_MASK 0x3f
#define FENCE_MASK 0xe0
#define MASKED_4_BYTES 8 /* the modifiers of a masked atomic */
#define MASKED_8_BYTES 9
#define WAIT_ON_DATA 1
#define WAIT_EQUAL 1
#define DATAGRAM_BYTES 4096

struct wait_segment {
	uint32_t comparison, key;
	uint64_t address; /* its low bits say what to do meanwhile; 0 is to try again */
	uint64_t value, mask;
};

/* What is left to read of a WQE. */
struct reader {
	const uint8_t *at, *end;
};

/* Past the WQE's end lie zeroes; parse() notices afterwards. */
static const void *
take(struct reader *reader, size_t size)
{
	const uint8_t *taken = reader->at;

	reader->at += DIV_UP(size, SEGMENT_SIZE) * SEGMENT_SIZE;
	return taken;
}

static void
take_path(const struct pair *pair, struct parcel *head, struct reader *reader)
{
	const struct mlx5_wqe_av *path = (const void *)reader->at;
	bool extended = (be32toh(path->dqp_dct) & MLX5_EXTENDED_UD_AV) != 0;

	take(reader, extended ? sizeof(*path) : SEGMENT_SIZE);
	head->datagram = true;
	head->to = be32toh(path->dqp_dct) & NUMBER_MASK;
	head->key = be32toh(path->key.qkey.qkey);
	head->to_function = pair->object->context->function->infiniband
				    ? be16toh(path->rlid) - LID_BASE
				    : path->rgid[sizeof(path->rgid) - 1];
}

static void
take_address(struct parcel *head, struct reader *reader)
{
	const struct mlx5_wqe_raddr_seg *remote = take(reader, sizeof(*remote));

	head->address = be64toh(remote->raddr);
	head->key = be32toh(remote->rkey);
}

/* A masked swap has four operands, and all others two. */
static void
take_operands(struct parcel *head, struct reader *reader, size_t size)
{
	struct operands *operands = &head->operands;
	uint64_t *into[] = { &operands->value, &operands->compare, &operands->value_mask,
			     &operands->compare_mask };
	size_t count = head->opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? 4 : 2;
	const void *given = take(reader, count * size);

	for (size_t i = 0; i < count; i++)
		*into[i] = size == sizeof(uint32_t) ? be32toh(((const uint32_t *)given)[i])
						    : be64toh(((const uint64_t *)given)[i]);
}

/* Takes what comes before the data. False if the pair has no such operation. */
static bool
take_headers(const struct pair *pair, struct parcel *head, uint8_t modifier, struct reader *reader)
{
	switch (head->opcode) {
	case MLX5_OPCODE_SEND:
	case MLX5_OPCODE_SEND_IMM:
		if (pair->datagram)
			take_path(pair, head, reader);
		return true;
	case MLX5_OPCODE_RDMA_READ:
	case MLX5_OPCODE_RDMA_WRITE:
	case MLX5_OPCODE_RDMA_WRITE_IMM:
		take_address(head, reader);
		return !pair->datagram;
	case MLX5_OPCODE_ATOMIC_CS:
	case MLX5_OPCODE_ATOMIC_FA:
		take_address(head, reader);
		take_operands(head, reader, sizeof(uint64_t));
		return !pair->datagram;
	case MLX5_OPCODE_ATOMIC_MASKED_CS:
	case MLX5_OPCODE_ATOMIC_MASKED_FA:
		take_address(head, reader);
		take_operands(head, reader,
			      modifier == MASKED_4_BYTES ? sizeof(uint32_t) : sizeof(uint64_t));
		return !pair->datagram &&
		       (modifier == MASKED_4_BYTES || modifier == MASKED_8_BYTES);
	default:
		return false;
	}
}

static bool
stays_within(uint8_t opcode)
{
	return opcode == MLX5_OPCODE_NOP || opcode == MLX5_OPCODE_TAG_MATCHING ||
	       opcode == MLX5_OPCODE_MMO || opcode == OPCODE_WAIT;
}

static uint8_t
parse(struct pair *pair, struct job *job, const struct mlx5_wqe_ctrl_seg *control)
{
	uint32_t first = be32toh(control->opmod_idx_opcode), second = be32toh(control->qpn_ds);
	struct reader reader = { (const uint8_t *)(control + 1),
				 (const uint8_t *)control +
					 (second & SEGMENTS_MASK) * SEGMENT_SIZE };
	uint8_t modifier = first >> 24, syndrome;
	struct parcel *head = &job->head;

	if ((uint16_t)(first >> 8) != job->index || second >> 8 != pair->number) {
		violation(pair->object, "WQE %u has the wrong index or QP number", job->index);
		return SYNDROME_OPERATION;
	}
	if (stays_within(head->opcode) &&
	    (head->opcode != OPCODE_WAIT || modifier == WAIT_ON_DATA)) {
		memcpy(job->data.segments, reader.at, BLOCK_SIZE);
		return SYNDROME_NONE;
	}
	if (!take_headers(pair, head, modifier, &reader) || reader.at > reader.end) {
		violation(pair->object, "WQE %u is short, or opcode %#x.%u is not for this QP",
			  job->index, head->opcode, modifier);
		return SYNDROME_OPERATION;
	}
	syndrome = scatter_take(&job->data, pair, reader.at, reader.end - reader.at,
				!carries_data(head->opcode));
	if (syndrome != SYNDROME_NONE)
		return syndrome;
	if (job->data.total > (pair->datagram ? DATAGRAM_BYTES : SEGMENT_INLINE))
		return SYNDROME_LENGTH;
	head->immediate = control->imm;
	head->total = job->data.total;
	job->parcels = MAX(DIV_UP(head->total, PARCEL_BYTES), 1);
	if (head->total > 0 && (be32toh(*(const uint32_t *)reader.at) & SEGMENT_INLINE) != 0)
		pair_counters(pair)->send_inline++;
	else if (head->total > 0 && carries_data(head->opcode))
		pair_counters(pair)->send_pointer++;
	return SYNDROME_NONE;
}

static const void *
block_at(const struct ring *sq, uint16_t index)
{
	return sq->base + (index & (sq->size - 1)) * BLOCK_SIZE;
}

struct job *
work_fetch(struct pair *pair)
{
	struct ring *sq = &pair->sq;
	const struct mlx5_wqe_ctrl_seg *control = block_at(sq, sq->consumed);
	uint32_t size = (be32toh(control->qpn_ds) & SEGMENTS_MASK) * SEGMENT_SIZE, taken = 0;
	struct job *job = job_create(pair, be32toh(control->opmod_idx_opcode));
	alignas(BLOCK_SIZE) uint8_t wqe[MAX_BLOCKS * BLOCK_SIZE] = { 0 };

	if (job == NULL)
		return NULL;
	job->index = sq->consumed;
	job->signalled = (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
	job->fenced = (control->fm_ce_se & FENCE_MASK) != 0;
	do {
		memcpy(wqe + taken, block_at(sq, sq->consumed++), BLOCK_SIZE);
		taken += BLOCK_SIZE;
	} while (taken < size && sq->consumed != pair->rung);
	if (pair->state == IBV_QPS_ERR)
		return job;
	if (taken < size)
		violation(pair->object, "the doorbell record points inside WQE %u", job->index);
	job->syndrome = taken < size ? SYNDROME_OPERATION : parse(pair, job, (const void *)wqe);
	return job;
}

/* The first segment is for the card's own use; the source and the target follow. */
static uint8_t
run_copy(struct pair *pair, const struct segment *segments)
{
	const uint8_t *source = memory_translate(pair->object, &segments[1], false);
	uint8_t *target = memory_translate(pair->object, &segments[2], true);

	if (source == NULL || target == NULL)
		return SYNDROME_PROTECTION;
	memmove(target, source, MIN(be32toh(segments[1].length), be32toh(segments[2].length)));
	pair_counters(pair)->copies++;
	return SYNDROME_NONE;
}

/* Only what UCC posts: a test for equality, on the bytes as they lie in memory. */
static bool
run_wait(struct pair *pair, struct job *job)
{
	const struct wait_segment *wait = (const void *)job->data.segments;
	const struct segment watched = { htobe32(sizeof(uint64_t)), wait->key, wait->address };
	const _Atomic uint64_t *word;

	if (be32toh(wait->comparison) != WAIT_EQUAL ||
	    be64toh(wait->address) % sizeof(*word) != 0) {
		violation(pair->object, "this kind of WAIT is not modelled");
		job->syndrome = SYNDROME_OPERATION;
		return true;
	}
	word = (const void *)memory_translate(pair->object, &watched, false);
	if (word == NULL)
		job->syndrome = SYNDROME_PROTECTION;
	else if (((*word ^ wait->value) & wait->mask) == 0)
		pair_counters(pair)->waits++;
	else
		return false;
	return true;
}

bool
work_run(struct pair *pair, struct job *job)
{
	if (job->head.opcode == OPCODE_WAIT)
		return run_wait(pair, job);
	if (job->head.opcode == MLX5_OPCODE_TAG_MATCHING)
		job->syndrome = tags_operate(pair, job->data.segments);
	else if (job->head.opcode == MLX5_OPCODE_MMO)
		job->syndrome = run_copy(pair, (const void *)job->data.segments);
	return true;
}
