/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Makes and destroys verbs objects: handles, users and locked memory. Call with the lock held.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

#define FIRST_HANDLE 2 /* a key of handle 1 could be taken for KEY_END_OF_LIST */

static uint64_t pinned;

struct object *
object_find(const struct context *context, uint32_t handle, enum kind kind)
{
	struct object *object = object_lookup(handle, kind);

	return object != NULL && object->context == context ? object : NULL;
}

static void
use(struct object *object, int change)
{
	if (object != NULL)
		object->users += change;
}

static void
use_dependencies(const struct object *object, int change)
{
	use(object->pd, change);
	use(object->target, change);
	if (object->kind == KIND_QP || object->kind == KIND_WQ) {
		use(object->queue.rq.cq, change);
		use(object->queue.sq.cq, change);
	}
	if (object->kind == KIND_PAIR) {
		use(object->pair->rq.cq, change);
		use(object->pair->sq.cq, change);
	}
	for (uint32_t i = 0; object->kind == KIND_TABLE && i < object->table.size; i++)
		use(object->table.wq[i], change);
}

/* Flows stay in the order in which they are tried. */
static void
enlist(struct object *object)
{
	struct object *next;

	if (object->kind == KIND_FLOW) {
		TAILQ_FOREACH(next, &objects[KIND_FLOW], entry) {
			if (next->flow.priority > object->flow.priority) {
				TAILQ_INSERT_BEFORE(next, object, entry);
				return;
			}
		}
	}
	TAILQ_INSERT_TAIL(&objects[object->kind], object, entry);
}

/* Every queue needs a CQ. But where RDMA shares the function, only Ethernet queues count. */
static bool
claims_function(const struct object *object)
{
	if (state->settings.rdma)
		return object->kind == KIND_QP || object->kind == KIND_WQ;
	return object->kind == KIND_CQ;
}

int
object_create(const struct object *draft, struct object **created)
{
	uint32_t handle = FIRST_HANDLE, limit = state->settings.memlock;
	struct object *object;

	while (handle < MAX_OBJECTS && object_by_handle[handle] != NULL)
		handle++;
	if (handle == MAX_OBJECTS || (limit != UINT32_MAX && pinned + draft->pinned > limit))
		return -ENOMEM;
	object = malloc(sizeof(*object));
	if (object == NULL)
		return -ENOMEM;
	if (claims_function(draft) && function_claim(draft->context->function) != 0) {
		free(object);
		return -EBUSY;
	}
	*object = *draft;
	object->handle = handle;
	pinned += object->pinned;
	use_dependencies(object, 1);
	enlist(object);
	*created = object_by_handle[handle] = object;
	return 0;
}

int
region_create(const struct object *draft, struct object **created)
{
	static uint8_t generation; /* so that a stale key fails although its handle is reused */
	int error = object_create(draft, created);

	if (error == 0)
		(*created)->memory.key = (*created)->handle << 8 | generation++;
	return error;
}

int
rings_describe(const struct call *call, struct ring *rq, struct ring *sq)
{
	const struct ib_uverbs_ex_create_qp *in = call->in;
	const struct mlx5_ib_create_qp *driver = call->driver_in;
	uint32_t *records = POINTER(driver->db_addr);

	*rq = (struct ring){ .base = POINTER(driver->buf_addr),
			     .record = &records[0],
			     .size = driver->rq_wqe_count,
			     .shift = driver->rq_wqe_shift,
			     .user_index = driver->uidx,
			     .cq = object_find(call->context, in->recv_cq_handle, KIND_CQ) };
	*sq = (struct ring){ .base = POINTER(driver->sq_buf_addr),
			     .record = &records[1],
			     .size = driver->sq_wqe_count,
			     .shift = __builtin_ctz(BLOCK_SIZE),
			     .user_index = driver->uidx,
			     .cq = object_find(call->context, in->send_cq_handle, KIND_CQ) };
	return rq->cq == NULL || sq->cq == NULL || sq->size > MAX_QUEUE ? -EINVAL : 0;
}

void
dmabuf_release(const struct memory *memory)
{
	if (memory->mapped != 0)
		munmap(memory->start + memory->length - memory->mapped, memory->mapped);
}

int
object_destroy(struct object *object)
{
	if (object == NULL)
		return -EINVAL;
	if (object->users > 0)
		return -EBUSY;
	if (claims_function(object))
		function_release(object->context->function);
	if (object->kind == KIND_CQ && object->cq.channel >= 0)
		close(object->cq.channel);
	if (object->kind == KIND_QP) {
		cpu_cost_forget(object);
		object->context->doorbell_user[object->queue.doorbell] = NULL;
	}
	if (object->kind == KIND_MR)
		dmabuf_release(&object->memory);
	pinned -= object->pinned;
	use_dependencies(object, -1);
	if (object->kind == KIND_SRQ)
		free(object->shared);
	if (object->kind == KIND_PAIR) {
		pair_reset(object->pair);
		free(object->pair);
	}
	TAILQ_REMOVE(&objects[object->kind], object, entry);
	object_by_handle[object->handle] = NULL;
	free(object);
	return 0;
}

void
objects_forget(void)
{
	tables_forget();
	claims_forget();
	fabric_forget();
	pinned = 0;
}

/* An object depends only on kinds before its own. */
void
objects_release(const struct context *context)
{
	for (int kind = KINDS - 1; kind >= 0; kind--) {
		struct object *next;

		for (struct object *o = TAILQ_FIRST(&objects[kind]); o != NULL; o = next) {
			next = TAILQ_NEXT(o, entry);
			if (o->context != context)
				continue;
			counters_of(o)->leaked_objects += !context->function->removed;
			object_destroy(o);
		}
	}
}
