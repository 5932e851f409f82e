/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The half of a queue pair that sends. Jobs start in order and complete in order, with several
 * parcels in flight. One that is not taken goes again, with all behind it. Call with the lock held.
 */
#include <stdlib.h>

#include "rdma.h"

#define STEPS_PER_PASS 64
#define RETRY_FOR_EVER 7
#define RNR_PAUSE_NS 640e3
#define TIMEOUT_UNIT_NS 4096ull

static void
report(struct pair *pair, const struct job *job, uint8_t syndrome)
{
	const struct mlx5_cqe64 cqe = {
		.srqn_uidx = htobe32(pair->sq.user_index),
		.byte_cnt = htobe32(job->head.total),
		.sop_drop_qpn = htobe32((uint32_t)job->head.opcode << 24 | pair->number),
		.wqe_counter = htobe16(job->index),
	};

	pair_counters(pair)->tx_cqes++;
	if (syndrome != SYNDROME_NONE)
		pair_report_error(pair->sq.cq, &cqe, MLX5_CQE_REQ_ERR, syndrome);
	else
		pair_report(pair->sq.cq, &cqe, MLX5_CQE_REQ);
}

static void
end_first(struct pair *pair, uint8_t syndrome)
{
	struct job *job = STAILQ_FIRST(&pair->jobs);

	STAILQ_REMOVE_HEAD(&pair->jobs, entry);
	if (pair->sending == job)
		pair->sending = STAILQ_FIRST(&pair->jobs);
	if (syndrome != SYNDROME_NONE) {
		pair_counters(pair)->tx_errors += syndrome != SYNDROME_FLUSHED;
		pair->state = IBV_QPS_ERR;
	}
	if (job->purpose == FOR_FETCH) {
		tags_fetched(pair, job, syndrome);
		return;
	}
	if (job->purpose == FOR_WQE && (job->signalled || syndrome != SYNDROME_NONE))
		report(pair, job, syndrome);
	free(job);
}

/* Afterwards the first job, if there is one, owns the oldest parcel in flight. */
static void
retire(struct pair *pair)
{
	const struct job *job;

	while ((job = STAILQ_FIRST(&pair->jobs)) != NULL && pair->state != IBV_QPS_ERR) {
		if (job->syndrome == SYNDROME_NONE &&
		    (job == pair->sending || job->answered < job->parcels))
			return;
		end_first(pair, job->syndrome);
	}
}

static void
go_back(struct pair *pair, double pause_ns)
{
	struct job *job;

	STAILQ_FOREACH(job, &pair->jobs, entry)
		job->sent = job->parcels > 0 ? job->answered : job->sent;
	pair->sending = STAILQ_FIRST(&pair->jobs);
	pair->in_flight = 0;
	pair->attempt++;
	pair->not_before = real_ns() + pause_ns;
}

static void
time_out(struct pair *pair)
{
	uint32_t exponent = MIN(pair->attributes.timeout, state->settings.ack_timeout);

	/* An exponent of 0 means never to give up. */
	if (exponent == 0)
		go_back(pair, RNR_PAUSE_NS);
	else if (pair->retries++ < pair->attributes.retry_cnt)
		go_back(pair, (double)(TIMEOUT_UNIT_NS << exponent));
	else
		end_first(pair, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

static void
wait_for_buffer(struct pair *pair)
{
	pair_counters(pair)->rnr_naks++;
	if (pair->rnr_retries++ < pair->attributes.rnr_retry ||
	    pair->attributes.rnr_retry == RETRY_FOR_EVER)
		go_back(pair, RNR_PAUSE_NS);
	else
		end_first(pair, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
}

void
requester_hear(struct pair *pair, const struct parcel *answer)
{
	struct job *job = STAILQ_FIRST(&pair->jobs);

	if (pair->state == IBV_QPS_ERR || answer->to != pair->number ||
	    answer->attempt != pair->attempt || pair->in_flight == 0)
		return;
	if (answer->verdict == VERDICT_DROPPED) {
		time_out(pair);
	} else if (answer->verdict == VERDICT_NO_BUFFER) {
		wait_for_buffer(pair);
	} else if (answer->verdict != SYNDROME_NONE) {
		end_first(pair, answer->verdict);
	} else {
		job->syndrome =
			scatter_write(&job->data, pair, (uint64_t)job->answered * PARCEL_BYTES,
				      answer + 1, answer->length);
		job->answered++;
		pair->oldest++;
		pair->in_flight--;
		pair->retries = pair->rnr_retries = 0;
		retire(pair);
	}
}

static void
note_depth(struct pair *pair)
{
	_Atomic uint64_t *most = &pair_counters(pair)->most_in_flight;
	uint64_t seen = *most;

	while (seen < pair->in_flight &&
	       !atomic_compare_exchange_weak(most, &seen, pair->in_flight))
		continue;
}

static void
send_parcel(struct pair *pair, struct job *job)
{
	static uint8_t bytes[PARCEL_BYTES];
	struct parcel *head = &job->head;

	head->offset = job->sent * PARCEL_BYTES;
	head->length =
		carries_data(head->opcode) ? MIN(head->total - head->offset, PARCEL_BYTES) : 0;
	head->sequence = (pair->oldest + pair->in_flight) & NUMBER_MASK;
	head->attempt = pair->attempt;
	job->syndrome = scatter_read(&job->data, pair, head->offset, bytes, head->length);
	if (job->syndrome != SYNDROME_NONE)
		return;
	fabric_send(head, bytes);
	job->sent++;
	if (pair->datagram)
		job->answered++;
	else
		pair->in_flight++;
	note_depth(pair);
}

static bool
must_wait(const struct pair *pair, const struct job *job)
{
	/* While the peer refuses, one parcel is enough to ask. */
	uint32_t window = pair->retries + pair->rnr_retries > 0 ? 1 : MAX_IN_FLIGHT;

	return job->syndrome != SYNDROME_NONE || pair->in_flight >= window ||
	       (job->fenced && job != STAILQ_FIRST(&pair->jobs)) ||
	       (pair->not_before > 0 && real_ns() < pair->not_before) ||
	       (job->parcels > 0 && fabric_is_backed_up(job->head.to));
}

/* Fetches a WQE, or moves the next job on. False if neither can be done. */
static bool
step(struct pair *pair)
{
	struct job *job = pair->sending;

	if (job == NULL) {
		job = pair->sq.consumed != pair->rung ? work_fetch(pair) : NULL;
		if (job != NULL)
			job_append(pair, job);
		return job != NULL;
	}
	if (pair->state == IBV_QPS_ERR || must_wait(pair, job))
		return false;
	pair->not_before = 0;
	if (job->parcels > 0)
		send_parcel(pair, job);
	else if (job->sent > 0 || work_run(pair, job))
		job->sent = 1;
	else
		return false;
	if (job->sent >= job->parcels && job->syndrome == SYNDROME_NONE)
		pair->sending = STAILQ_NEXT(job, entry);
	return true;
}

bool
requester_pass(struct pair *pair)
{
	int steps = 0;

	if (pair->state != IBV_QPS_ERR && pair->object->context->function->stalled)
		return false;
	/* What a peer answered before it died is in our mailbox, and comes first. */
	if (pair->state != IBV_QPS_ERR && pair->in_flight > 0 &&
	    !fabric_is_alive(pair->attributes.dest_qp_num) && fabric_peek() == NULL)
		time_out(pair);
	for (; steps < STEPS_PER_PASS; steps++) {
		/* Flushes wait for room, since unsignalled WQEs get CQEs too. */
		if (pair->state == IBV_QPS_ERR && !STAILQ_EMPTY(&pair->jobs) &&
		    !cq_full(pair->sq.cq))
			end_first(pair, SYNDROME_FLUSHED);
		else if (step(pair))
			retire(pair);
		else
			break;
	}
	return steps > 0;
}
