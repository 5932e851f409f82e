/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Shorthands for the suite's cases. For a rank's one thread. */

#include "msg.h"
#include "suite.h"

#define MAX_ALLOCATIONS 1024

static void *allocations[MAX_ALLOCATIONS];
static unsigned int allocation_count;

bool
has_thread(void)
{
	return msg->threaded;
}

bool
on_verbs(void)
{
	return strstr(tack_msg_transport(msg), "verbs") != NULL;
}

bool
is_mixed(void)
{
	return strcmp(tack_msg_transport(msg), "shm+verbs") == 0;
}

int
host_option(void)
{
	const char *per_host = getenv("SUITE_RANKS_PER_HOST");

	return per_host != NULL ? rank / atoi(per_host) : 0;
}

struct tack_msg_stats
stats(void)
{
	struct tack_msg_stats now;

	tack_msg_get_stats(msg, &now, sizeof(now));
	return now;
}

void
submit(struct tack_msg_op *op, uint64_t user_data)
{
	op->user_data = user_data;
	CHECK_EQUAL(tack_msg_submit(msg, op, 1), 1);
}

void
enqueue(struct tack_msg_queue *queue, struct tack_msg_op *op, unsigned int flags)
{
	op->flags = flags;
	CHECK_EQUAL(tack_msg_queue_submit(queue, op, 1), 1);
}

struct tack_msg_completion
next_completion(void)
{
	struct tack_msg_completion completion;

	CHECK_EQUAL(tack_msg_wait(msg, &completion, 1, -1), 1);
	return completion;
}

void
collect(unsigned int count, int status)
{
	while (count-- > 0)
		CHECK_EQUAL(next_completion().status, status);
}

int
run(const struct tack_msg_op *op)
{
	return tack_msg_run(msg, op, NULL);
}

int
send_to(int peer, uint64_t tag, const void *src, size_t length)
{
	struct tack_msg_op op;

	tack_msg_prep_send(&op, peer, tag, src, length);
	return run(&op);
}

int
receive_from(int peer, uint64_t tag, void *dst, size_t length)
{
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, peer, tag, dst, length);
	return run(&op);
}

void
barrier(void)
{
	struct tack_msg_op op;

	tack_msg_prep_barrier(&op);
	CHECK_OK(run(&op));
}

int
fence(struct tack_msg_window *window)
{
	struct tack_msg_op op;

	tack_msg_prep_fence(&op, window);
	return run(&op);
}

struct tack_msg_window *
new_window(size_t size, unsigned int flags)
{
	struct tack_msg_window *window;

	CHECK_OK(tack_msg_window_create(msg, size, flags, &window));
	return window;
}

void
await_departure(int peer)
{
	CHECK(receive_from(peer, UINT64_MAX, NULL, 0) < 0);
	CHECK(tack_msg_peer_status(msg, peer) < 0);
}

void *
allocate(size_t size)
{
	void *memory = calloc(1, size + 1);

	CHECK(memory != NULL && allocation_count < MAX_ALLOCATIONS);
	allocations[allocation_count++] = memory;
	return memory;
}

void
free_allocations(void)
{
	while (allocation_count > 0)
		free(allocations[--allocation_count]);
}

/* SplitMix64. */
uint64_t
next_random(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

void
fill(void *buffer, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(seed)) {
		uint64_t word = next_random(&seed);

		copy_bytes((char *)buffer + at, &word, MIN(sizeof(word), length - at));
	}
}

bool
is_filled(const void *buffer, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(seed)) {
		uint64_t word = next_random(&seed), found = word;

		copy_bytes(&found, (const char *)buffer + at, MIN(sizeof(word), length - at));
		if (found != word)
			return false;
	}
	return true;
}

void *
filled(size_t length, uint64_t seed)
{
	void *buffer = allocate(length);

	fill(buffer, length, seed);
	return buffer;
}
