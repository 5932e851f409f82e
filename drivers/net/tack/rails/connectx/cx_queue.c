/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Completion rings and queue memory. Control side, except for cx_queue_fail. */

#include <string.h>

#include <sys/eventfd.h>

#include <rte_malloc.h>

#include "cx_queue.h"

static void *
alloc_for_verbs(struct ibv_pd *pd __rte_unused, void *context, size_t size, size_t align,
		uint64_t type __rte_unused)
{
	const struct cx_queue *queue = context;

	return cx_alloc(size, align, queue->node);
}

static void
free_for_verbs(struct ibv_pd *pd __rte_unused, void *context __rte_unused, void *memory,
	       uint64_t type __rte_unused)
{
	rte_free(memory);
}

int
cx_queue_init(struct cx_queue *queue, struct cx_device *device, uint16_t index, int node)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = device->pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = alloc_for_verbs,
		.free = free_for_verbs,
		.pd_context = queue,
	};

	queue->device = device;
	queue->index = index;
	queue->node = node;
	queue->domain = ibv_alloc_parent_domain(device->context, &attr);
	return queue->domain == NULL ? cx_refused(device->name, "create a domain", cx_errno()) : 0;
}

void
cx_queue_fini(struct cx_queue *queue)
{
	if (queue->domain != NULL)
		ibv_dealloc_pd(queue->domain);
}

int
cx_cq_create(struct cx_queue *queue, uint32_t size, bool compress, struct ibv_comp_channel *channel)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = size - 1, /* verbs adds a spare one */
		.cq_context = queue,
		.channel = channel,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = queue->domain,
	};
	struct mlx5dv_cq_init_attr mlx5 = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE |
			     (compress ? MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE : 0),
		.cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH,
		.cqe_size = sizeof(union cx_cqe),
	};
	struct ibv_cq_ex *cq = mlx5dv_create_cq(queue->device->context, &attr, &mlx5);
	struct mlx5dv_cq ring = { 0 };
	struct mlx5dv_obj object = { .cq.out = &ring };

	if (cq == NULL)
		return cx_refused(queue->device->name, "create a completion ring", cx_errno());
	queue->cq = object.cq.in = ibv_cq_ex_to_cq(cq);
	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) != 0 || ring.cqe_cnt < size)
		return cx_refused(queue->device->name, "map a completion ring", -EPROTO);
	queue->cqes = ring.buf;
	queue->cq_size = ring.cqe_cnt;
	queue->cq_index = 0;
	queue->cq_record = ring.dbrec;
	queue->cq_register = RTE_PTR_ADD(ring.cq_uar, MLX5_CQ_DOORBELL);
	queue->cq_number = ring.cqn;
	return 0;
}

void
cx_cq_swap(struct cx_queue *a, struct cx_queue *b)
{
	RTE_SWAP(a->cq, b->cq);
	RTE_SWAP(a->cqes, b->cqes);
	RTE_SWAP(a->cq_size, b->cq_size);
	RTE_SWAP(a->cq_index, b->cq_index);
	RTE_SWAP(a->cq_record, b->cq_record);
	RTE_SWAP(a->cq_register, b->cq_register);
	RTE_SWAP(a->cq_number, b->cq_number);
	if (a->cq != NULL)
		a->cq->cq_context = a;
	if (b->cq != NULL)
		b->cq->cq_context = b;
}

void
cx_cq_destroy(struct cx_queue *queue)
{
	if (queue->cq != NULL)
		ibv_destroy_cq(queue->cq);
	queue->cq = NULL;
	queue->cqes = NULL;
}

void
cx_queue_fail(struct cx_queue *queue, const union cx_cqe *cqe)
{
	int failures = queue->device->events.failures;

	queue->syndrome = cqe->syndrome;
	queue->vendor_syndrome = cqe->vendor_syndrome;
	cx_queue_set_state(queue, CX_QUEUE_FAILED, true);
	eventfd_write(failures, 1);
}

void
cx_queue_was_reset(struct cx_queue *queue, const char *direction, int result)
{
	const char *name = queue->device->name;

	if (result != 0) {
		TACK_LOG(ERR, "%s: cannot reset %s queue %u: %s; stop and start the port", name,
			 direction, queue->index, strerror(-result));
		return;
	}
	/* The 1st, 2nd, 4th... so that a lasting fault cannot flood the log. */
	if (rte_is_power_of_2(++queue->failures))
		TACK_LOG(WARNING, "%s: %s queue %u was reset after error %u (syndrome %#x, %#x)",
			 name, direction, queue->index, queue->failures, queue->syndrome,
			 queue->vendor_syndrome);
	atomic_fetch_xor(&queue->state, CX_QUEUE_FAILED | CX_QUEUE_RESET);
}
