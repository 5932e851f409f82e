/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * What both halves of a queue pair need: completions, and the list of jobs. Call with the lock
 * held.
 */
#include <stdlib.h>

#include "rdma.h"

#define APP_TAG_MATCHING 1

void
pair_report(struct object *cq, const struct mlx5_cqe64 *cqe, uint8_t opcode)
{
	struct cqe copy;

	memcpy(&copy, cqe, sizeof(copy));
	copy.op_own = opcode << 4;
	if (cq_admit(cq))
		cq_report(cq, &copy);
}

void
pair_report_error(struct object *cq, const struct mlx5_cqe64 *cqe, uint8_t opcode, uint8_t syndrome)
{
	struct mlx5_cqe64 copy = *cqe;

	((uint8_t *)&copy)[offsetof(struct mlx5_err_cqe, syndrome)] = syndrome;
	pair_report(cq, &copy, opcode);
}

struct object *
pair_receive_cq(const struct pair *pair)
{
	return matches_tags(pair) ? pair->object->target->target : pair->rq.cq;
}

struct mlx5_cqe64
pair_receive_cqe(const struct pair *pair)
{
	return (struct mlx5_cqe64){ .srqn_uidx = htobe32(pair->rq.user_index),
				    .sop_drop_qpn = htobe32(pair->number),
				    .app = matches_tags(pair) ? APP_TAG_MATCHING : 0 };
}

struct job *
job_create(const struct pair *pair, uint8_t opcode)
{
	const struct function *function = pair->object->context->function;
	const struct ib_uverbs_qp_dest *path = &pair->attributes.dest;
	struct job *job = calloc(1, sizeof(*job));

	if (job == NULL)
		return NULL;
	job->head = (struct parcel){
		.opcode = opcode,
		.from = pair->number,
		.to = pair->attributes.dest_qp_num,
		.from_function = function->number,
		.to_function = function->infiniband ? path->dlid - LID_BASE
						    : path->dgid[sizeof(path->dgid) - 1],
	};
	return job;
}

void
job_append(struct pair *pair, struct job *job)
{
	STAILQ_INSERT_TAIL(&pair->jobs, job, entry);
	if (pair->sending == NULL)
		pair->sending = job;
}

void
pair_reset(struct pair *pair)
{
	struct job *next;

	for (struct job *job = STAILQ_FIRST(&pair->jobs); job != NULL; job = next) {
		next = STAILQ_NEXT(job, entry);
		free(job);
	}
	STAILQ_INIT(&pair->jobs);
	pair->sending = NULL;
	pair->in_flight = pair->retries = pair->rnr_retries = 0;
	pair->attempt++;
	pair->not_before = 0;
	pair->rq.consumed = pair->sq.consumed = pair->rung = 0;
	pair->landing.place = LANDING_NONE;
	pair->last_wqe_told = false;
}
