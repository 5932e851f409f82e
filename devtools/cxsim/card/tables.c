/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * What the card knows of this process's contexts and objects, and the lock on them. The kernel's
 * part adds and removes them. Hold the lock for all but the lock's own functions.
 */
#include <inttypes.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <sys/socket.h>

#include "model.h"

#define EMPTY(kind) [kind] = TAILQ_HEAD_INITIALIZER(objects[kind])

struct object_list objects[KINDS] = {
	EMPTY(KIND_PD),	   EMPTY(KIND_MR),	EMPTY(KIND_CQ),	  EMPTY(KIND_QP),  EMPTY(KIND_WQ),
	EMPTY(KIND_TABLE), EMPTY(KIND_HASH_QP), EMPTY(KIND_FLOW), EMPTY(KIND_SRQ), EMPTY(KIND_PAIR),
};
struct object *object_by_handle[MAX_OBJECTS];
struct context_list contexts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int lock_wanted;

void
tables_forget(void)
{
	for (int kind = 0; kind < KINDS; kind++)
		TAILQ_INIT(&objects[kind]);
	memset(object_by_handle, 0, sizeof(object_by_handle));
	LIST_INIT(&contexts);
	pthread_mutex_init(&lock, NULL);
	lock_wanted = 0;
}

void
device_lock(void)
{
	lock_wanted++;
	pthread_mutex_lock(&lock);
	lock_wanted--;
}

void
device_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

bool
device_lock_is_wanted(void)
{
	return lock_wanted > 0;
}

struct object *
object_lookup(uint32_t handle, enum kind kind)
{
	struct object *object = handle < MAX_OBJECTS ? object_by_handle[handle] : NULL;

	return object != NULL && object->kind == kind ? object : NULL;
}

/* Where a pointer segment leads; NULL, with a message, if its key does not allow the access. */
uint8_t *
memory_translate(const struct object *queue, const struct segment *segment, bool write)
{
	uint32_t key = be32toh(segment->key), length = be32toh(segment->length);
	const struct object *mr = object_lookup(key >> 8, KIND_MR);
	uint64_t address = be64toh(segment->address), offset;
	const char *fault;

	if (mr == NULL || mr->memory.key != key) {
		fault = "is not registered";
	} else if (mr->pd != queue->pd) {
		fault = "belongs to another protection domain";
	} else if (write && (mr->memory.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
		fault = "does not allow writing";
	} else {
		offset = address - mr->memory.iova;
		if (offset <= mr->memory.length && length <= mr->memory.length - offset)
			return mr->memory.start + offset;
		fault = "does not cover them";
	}
	violation(queue, "%u bytes at %#" PRIx64 ": key %#x %s", length, address, key, fault);
	return NULL;
}

void
context_notify(const struct context *context, uint64_t element, enum ibv_event_type type)
{
	struct ib_uverbs_async_event_desc event = { .element = element, .event_type = type };

	if (context->events >= 0)
		send(context->events, &event, sizeof(event), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void
event_raise(struct object *object, enum ibv_event_type type)
{
	context_notify(object->context, object->user_handle, type);
}
