/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A peer that is killed ends, with an error, all that waits for it in the provider. */

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

static pid_t victim;

/* It opens endpoints of its own, and then never calls the provider again. */
static fi_addr_t
start_victim(void **state)
{
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);
	fi_addr_t address;
	int ends[2];

	OK(pipe(ends));
	victim = fork();
	if (victim == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		open_all(state);
		if (fi_getname(&eps[A]->fid, name, &length) == 0 &&
		    write(ends[1], name, length) > 0)
			pause();
		_exit(1);
	}
	close(ends[1]);
	assert_int_equal(read(ends[0], name, sizeof(name)), sizeof(name));
	close(ends[0]);
	assert_int_equal(fi_av_insert(av, name, 1, &address, 0, NULL), 1);
	return address;
}

static void
kill_victim(void)
{
	OK(kill(victim, SIGKILL));
	assert_int_equal(waitpid(victim, NULL, 0), victim);
}

static void
all_that_waits_fails(void **state)
{
	enum {
		COUNT = 8
	};
	fi_addr_t peer = start_victim(state);
	const struct fi_msg awaited = { &(struct iovec){ out, 8 }, NULL, 1, peer, &in[6], 0 },
			    multi = {
				    &(struct iovec){ in, 999 }, NULL, 1, FI_ADDR_UNSPEC, &in[7], 0
			    };
	unsigned int failed = 0;

	OK(fi_trecv(eps[A], in, 8, NULL, peer, 1, 0, &in[0]));
	OK(fi_trecv(eps[A], in, 8, NULL, FI_ADDR_UNSPEC, 1, 0, &in[1]));
	OK(fi_tsend(eps[A], out, LONG_MESSAGE, NULL, peer, 1, &in[2]));
	OK(fi_write(eps[A], out, LONG_MESSAGE, NULL, peer, 0, KEY, &in[3]));
	OK(fi_read(eps[A], in, 8, NULL, peer, 0, KEY, &in[4]));
	OK(fi_fetch_atomic(eps[A], out, 1, NULL, in, NULL, peer, 0, KEY, FI_INT8, FI_SUM, &in[5]));
	OK(fi_sendmsg(eps[A], &awaited, FI_DELIVERY_COMPLETE));
	OK(fi_recvmsg(eps[A], &multi, FI_MULTI_RECV));
	kill_victim();
	assert_int_equal(fi_cntr_wait(counters[A], 1, -1), -FI_EAVAIL);
	for (int i = 0; i < COUNT; i++)
		failed |= 1U << ((char *)next(A, FI_ECONNRESET).op_context - in);
	assert_int_equal(failed, (1U << COUNT) - 1);

	assert_int_equal(fi_tinject(eps[A], out, 8, peer, 1), -FI_ECONNRESET);
	OK(fi_trecv(eps[A], in, 8, NULL, peer, 1, 0, in));
	next(A, FI_ECONNRESET);
	OK(fi_tsend(eps[A], out, 8, NULL, peer, 1, out));
	next(A, FI_ECONNRESET);
}

/* The endpoint's own receive, of requests, must not be the one that hears of them. */
static void
each_death_fails_one_later_receive(void **state)
{
	for (int death = 0; death < 2; death++) {
		OK(fi_trecv(eps[A], in, 8, NULL, start_victim(state), 1, 0, NULL));
		kill_victim();
		next(A, FI_ECONNRESET);
	}
	for (int death = 0; death < 2; death++) {
		OK(fi_recv(eps[A], in, 8, NULL, FI_ADDR_UNSPEC, NULL));
		next(A, FI_ECONNRESET);
	}
	OK(fi_recv(eps[A], in, 8, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(eps[B], out, 8, A));
	next(A, 0);
}

static void
a_removed_peer_dies_unnoticed(void **state)
{
	fi_addr_t peer = start_victim(state);

	OK(fi_recv(eps[A], in, 8, NULL, FI_ADDR_UNSPEC, in));
	OK(fi_trecv(eps[A], in, 8, NULL, peer, 1, 0, NULL));
	OK(fi_av_remove(av, &peer, 1, 0));
	kill_victim();
	assert_null(next(A, FI_ECONNRESET).op_context);
	OK(fi_inject(eps[B], out, 8, A));
	assert_ptr_equal(next(A, 0).op_context, in);
}

/* Each leaves a message behind. One that stays in the vector, by a second slot, must not pass its
 * rank to a newcomer. */
static void
clients_come_and_go(void **state)
{
	struct fi_cq_tagged_entry entry;
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);
	fi_addr_t slot, kept, source;

	(void)state;
	for (int client = 0; client < (over_verbs ? 3 : 600); client++) {
		OK(fi_getname(&eps[B]->fid, name, &length));
		assert_int_equal(fi_av_insert(av, name, 1, &slot, 0, NULL), 1);
		if (client == 1)
			assert_int_equal(fi_av_insert(av, name, 1, &kept, 0, NULL), 1);
		OK(fi_recv(eps[A], in, 8, NULL, slot, NULL));
		OK(fi_tsend(eps[B], out, 8, NULL, A, 9, NULL));
		OK(fi_send(eps[B], out, 8, NULL, A, NULL));
		assert_int_equal(fi_cq_sreadfrom(cqs[A], &entry, 1, &source, NULL, -1), 1);
		assert_true(source == slot || client == 1);
		OK(fi_close(&eps[B]->fid));
		/* A close takes a while to be noticed, in which the ranks must not run out. */
		if (client % 100 == 1) {
			OK(fi_recv(eps[A], in, 8, NULL, slot, NULL));
			next(A, FI_ECONNRESET);
		}
		OK(fi_av_remove(av, &slot, 1, 0));
		OK(fi_endpoint(domain, info, &eps[B], NULL));
		OK(fi_ep_bind(eps[B], &av->fid, 0));
		OK(fi_enable(eps[B]));
	}
	assert_int_equal(fi_inject(eps[A], out, 8, kept), -FI_ECONNRESET);
}

const struct test death_tests[] = {
	TEST(all_that_waits_fails, 0),
	TEST(each_death_fails_one_later_receive, 0),
	TEST(a_removed_peer_dies_unnoticed, 0),
	TEST(clients_come_and_go, 0),
	{ NULL, NULL, 0 },
};
