/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The messaging suite: cases that every rank of a job runs, on whichever transport and engine the
 * options choose. Each rank is a process with one thread of ours; a failed check ends it.
 */

#ifndef MSG_SUITE_H
#define MSG_SUITE_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tack_msg.h"

#define CASE_SECONDS 240
#define DIM(array) (sizeof(array) / sizeof((array)[0]))
#define LONG_MESSAGE ((size_t)300007) /* always a rendezvous, in uneven pieces */

#define CHECK(condition) CHECK_EQUAL(!!(condition), 1)
#define CHECK_OK(call) CHECK_EQUAL(call, 0)
#define CHECK_EQUAL(got, wanted)                                                                   \
	check_equal((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__)

enum case_flag {
	OWN_JOB = 1 << 0,    /* it kills ranks, or spoils the context */
	ON_REQUEST = 1 << 1, /* it runs only when named */
	NEEDS_THREAD = 1 << 2,
	NEEDS_VERBS = 1 << 3,
	NEEDS_FORK = 1 << 4,  /* it uses meet_outside(), which a launcher's ranks lack */
	SMALL_PAGES = 1 << 5, /* it counts memory, which a chance hugepage would swamp */
	ONLY_VERBS = 1 << 6,  /* even messages to neighbours must go that way */
	NEEDS_CACHE = 1 << 7,
};

struct test_case {
	const char *name;
	void (*run)(void);
	unsigned int flags;
	int min_ranks;
	const char *options; /* added to the suite's, in a job of its own */
};

/* Each list ends with a NULL name. */
extern const struct test_case cache_cases[], card_atomic_cases[], card_tag_cases[],
	card_wait_cases[], claim_cases[], collective_cases[], copy_cases[], cost_cases[],
	death_cases[], dmabuf_cases[], guard_cases[], inlining_cases[], limit_cases[],
	mixed_cases[], parity_cases[], process_cases[], queue_cases[], remote_cases[],
	shortage_cases[], tag_cases[];

extern struct tack_msg *msg;
extern int rank, ranks, next_rank, previous_rank;

_Noreturn void check_failed(long long got, long long wanted, const char *text, const char *file,
			    int line);

static inline void
check_equal(long long got, long long wanted, const char *text, const char *file, int line)
{
	if (got != wanted)
		check_failed(got, wanted, text, file, line);
}

/* Ends this rank by SIGKILL, at once or a little later, as the case intends. */
_Noreturn void die(void);
void die_after(unsigned int microseconds);
/* A barrier that does not call the library. */
void meet_outside(void);

bool has_thread(void);
/* Whether windows are; in a mixed job, messages to neighbours are not. */
bool on_verbs(void);
bool is_mixed(void);
/* Whether this system lets registrations be cached. */
bool has_cache(void);
/* This rank's host= option. */
int host_option(void);
struct tack_msg_stats stats(void);

void submit(struct tack_msg_op *op, uint64_t user_data);
void enqueue(struct tack_msg_queue *queue, struct tack_msg_op *op, unsigned int flags);
struct tack_msg_completion next_completion(void);
/* Collects so many completions, all of which must have this status. */
void collect(unsigned int count, int status);
int run(const struct tack_msg_op *op);
int send_to(int peer, uint64_t tag, const void *src, size_t length);
int receive_from(int peer, uint64_t tag, void *dst, size_t length);
void barrier(void);
int fence(struct tack_msg_window *window);
struct tack_msg_window *new_window(size_t size, unsigned int flags);
/* Makes progress until the peer is known to be gone. */
void await_departure(int peer);

bool has_offload(enum tack_msg_offload offload);
/* Makes progress until the card has, and may match, all the receives that it can take. */
void await_card(void);
/* The same on all ranks, with a barrier. */
void settle_cards(void);
/* Over verbs: makes progress until a peer's NIC has all the packets that went by pointer. */
void await_delivery(int peer);
/* Collects completions that only this offload can bring about. Without it, fails after a second. */
void collect_while_others_sleep(unsigned int count, enum tack_msg_offload offload);

/* Zeroed memory, which lasts until the case ends. */
void *allocate(size_t size);
void free_allocations(void);
uint64_t next_random(uint64_t *state);
void fill(void *buffer, size_t length, uint64_t seed);
bool is_filled(const void *buffer, size_t length, uint64_t seed);
void *filled(size_t length, uint64_t seed);

#endif /* MSG_SUITE_H */
