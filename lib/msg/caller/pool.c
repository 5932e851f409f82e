/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The pool of requests and the room for completions, which grow together. The caller's thread. */

#include "caller.h"

#define CHUNK_SIZE (CHUNK_REQUESTS * sizeof(struct request))

static void
completions_free(const struct caller *caller)
{
	tmsg_pages_free(caller->completions,
			((size_t)caller->mask + 1) * sizeof(*caller->completions));
}

static bool
completions_grow(struct caller *caller, unsigned int requests)
{
	/* A receive can complete twice. */
	size_t count = (size_t)1 << match_bits_for(2 * (size_t)requests + 1);
	struct tack_msg_completion *larger;
	unsigned int used = 0;

	if (count <= (size_t)caller->mask + 1)
		return true;
	larger = tmsg_pages(count * sizeof(*larger));
	if (larger == NULL)
		return false;
	while (caller->head != caller->tail)
		larger[used++] = caller->completions[caller->head++ & caller->mask];
	completions_free(caller);
	caller->completions = larger;
	caller->mask = count - 1;
	caller->head = 0;
	caller->tail = used;
	return true;
}

int
tmsg_pool_grow(struct tack_msg *msg)
{
	struct caller *caller = &msg->caller;
	unsigned int depth = msg->options.depth,
		     chunk = (caller->capacity + OWN_REQUESTS) / CHUNK_REQUESTS,
		     capacity = MIN((chunk + 1) * CHUNK_REQUESTS - OWN_REQUESTS, depth);

	if (caller->capacity == depth)
		return tmsg_fail(-EAGAIN, "%u operations, the depth, are unfinished or uncollected",
				 depth);
	if (completions_grow(caller, capacity))
		msg->chunks[chunk] = tmsg_pages(CHUNK_SIZE);
	if (msg->chunks[chunk] == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot make room for more operations");
	caller->room += capacity - caller->capacity;
	caller->capacity = capacity;
	tmsg_back_grow(&caller->back, capacity / 2);
	return 0;
}

int
tmsg_pool_init(struct tack_msg *msg)
{
	int error = tmsg_back_init(&msg->caller.back, msg->options.engine_tags, 0);

	if (error == 0)
		error = tmsg_pool_grow(msg);
	while (error == 0 && msg->caller.fresh < PLAN_ITEMS)
		request_fresh(msg);
	return error;
}

void
tmsg_pool_free(struct tack_msg *msg)
{
	for (unsigned int chunk = 0; chunk < MAX_CHUNKS; chunk++)
		tmsg_pages_free(msg->chunks[chunk], CHUNK_SIZE);
	completions_free(&msg->caller);
}
