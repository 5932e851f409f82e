/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The provider's messages, queues and waiting. */

#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include "ends.h"

#define THREADS 4
#define EXCHANGES 50000

static void
messages_keep_to_their_kind(void **state)
{
	const struct iovec parts[] = { { out, 5 }, { out + 5, LONG_MESSAGE - 5 } },
			   room[] = { { in, 70000 }, { in + 70000, LONG_MESSAGE - 70000 } };
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry done;
	fi_addr_t source;
	char few[4];

	(void)state;
	OK(fi_trecvv(eps[B], room, NULL, 2, A, 0, UINT64_MAX, in));
	OK(fi_recv(eps[B], few, sizeof(few), NULL, FI_ADDR_UNSPEC, few));
	OK(fi_injectdata(eps[A], "12345", 6, 0, B));
	done = next(B, FI_ETRUNC);
	assert_true(done.op_context == few && done.len == 4 && done.olen == 2);
	assert_int_equal(done.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA);
	OK(fi_tsendv(eps[A], parts, NULL, 2, B, UINT64_MAX, out));
	assert_int_equal(fi_cq_sreadfrom(cqs[B], &entry, 1, &source, NULL, -1), 1);
	assert_true(source == A && entry.len == LONG_MESSAGE && entry.tag == UINT64_MAX);
	assert_int_equal(entry.flags, FI_RECV | FI_TAGGED);
	assert_memory_equal(in, out, LONG_MESSAGE);
	assert_ptr_equal(next(A, 0).op_context, out);
	assert_int_equal(fi_cntr_read(counters[A]), 2);
	assert_int_equal(fi_tinject(eps[A], out, info->tx_attr->inject_size + 1, B, 0),
			 -FI_EMSGSIZE);
	assert_int_equal(fi_tinject(eps[A], out, 1, 2, 0), -FI_EINVAL);
}

/* Data of 0 is data all the same. */
static void
every_bit_of_a_tag_counts(void **state)
{
	(void)state;
	for (int bit = 0; bit < 64; bit++)
		OK(fi_trecv(eps[B], in, 8, NULL, A, UINT64_C(1) << bit, 0, &in[bit]));
	for (int bit = 63; bit >= 0; bit--) {
		uint64_t tag = UINT64_C(1) << bit;
		struct fi_cq_err_entry done;

		OK(bit % 2 == 0 ? fi_tinject(eps[A], out, 8, B, tag)
				: fi_tinjectdata(eps[A], out, 8, 0, B, tag));
		done = next(B, 0);
		assert_true(done.op_context == &in[bit] && done.tag == tag && done.len == 8);
		assert_int_equal(done.flags,
				 FI_RECV | FI_TAGGED | (bit % 2 == 0 ? 0 : FI_REMOTE_CQ_DATA));
	}
}

/* Short ones bypass the queue, and must not overtake what is in it. */
static void
completions_keep_their_order(void **state)
{
	enum {
		COUNT = 1000
	};
	struct fi_cq_tagged_entry entries[8] = { 0 };

	(void)state;
	for (int i = 0; i < COUNT; i++) {
		const struct iovec halves[] = { { in, 4 }, { in + 4, 4 } };

		OK(fi_trecvv(eps[B], halves, NULL, i % 37 == 5 ? 2 : 1, A, 1, 0, &in[i]));
		OK(fi_tsend(eps[A], out, i % 101 == 9 ? 9 : 4, NULL, B, 1, NULL));
	}
	for (int i = 0; i < COUNT;) {
		ssize_t count = fi_cq_read(cqs[B], entries, 7);

		if (count == -FI_EAVAIL) {
			assert_int_equal(i % 101, 9);
			assert_ptr_equal(next(B, FI_ETRUNC).op_context, &in[i++]);
		}
		for (ssize_t entry = 0; entry < count; entry++)
			assert_ptr_equal(entries[entry].op_context, &in[i++]);
	}
	assert_null(entries[7].op_context);
}

static void
only_wanted_completions_are_written(void **state)
{
	const struct fi_msg msg = { &(struct iovec){ in, 8 }, NULL, 1, A, in, 0 };
	struct fi_cq_err_entry done;

	OK(fi_recv(eps[B], in + 8, 8, NULL, A, NULL));
	OK(fi_recvmsg(eps[B], &msg, FI_COMPLETION));
	OK(fi_recv(eps[B], in + 16, 8, NULL, A, out));
	for (size_t length = 7; length <= 9; length++)
		OK(fi_send(eps[A], out, length, NULL, B, NULL));
	done = next(B, 0);
	assert_true(done.op_context == in && done.len == 8);
	assert_ptr_equal(done.buf, (*(int *)*state & SHORT_ENTRIES) != 0 ? NULL : in);
	assert_ptr_equal(next(B, FI_ETRUNC).op_context, out);
	OK(fi_cntr_wait(counters[A], 3, -1));
	assert_int_equal(fi_cq_read(cqs[A], &done, 1), -FI_EAGAIN);
}

static void
peek_claim_and_cancel(void **state)
{
	struct fi_context context;
	struct fi_msg_tagged msg = {
		&(struct iovec){ in, sizeof(in) }, NULL, 1, A, 5, 0, &context, 0
	};
	struct fi_cq_err_entry done;

	(void)state;
	OK(fi_trecvmsg(eps[B], &msg, FI_PEEK));
	next(B, FI_ENOMSG);
	OK(fi_tsenddata(eps[A], out, LONG_MESSAGE, NULL, UINT32_MAX, B, 5, NULL));
	OK(fi_tsend(eps[A], out, 9, NULL, B, 5, NULL));
	OK(fi_recv(eps[B], NULL, 0, NULL, A, NULL));
	OK(fi_inject(eps[A], NULL, 0, B));
	next(B, 0);
	OK(fi_trecvmsg(eps[B], &msg, FI_PEEK | FI_CLAIM));
	done = next(B, 0);
	assert_true(done.len == LONG_MESSAGE && done.data == UINT32_MAX);
	OK(fi_trecvmsg(eps[B], &msg, FI_PEEK | FI_DISCARD));
	assert_int_equal(next(B, 0).len, 9);
	OK(fi_trecv(eps[B], in, sizeof(in), NULL, A, 5, 0, in));
	OK(fi_cancel(&eps[B]->fid, in));
	assert_ptr_equal(next(B, FI_ECANCELED).op_context, in);
	OK(fi_trecvmsg(eps[B], &msg, FI_CLAIM));
	assert_ptr_equal(next(B, 0).op_context, &context);
	assert_memory_equal(in, out, LONG_MESSAGE);
}

static void
a_buffer_takes_many_messages(void **state)
{
	struct fi_msg msg = { &(struct iovec){ in, 35 }, NULL, 1, FI_ADDR_UNSPEC, in, 0 };

	(void)state;
	OK(fi_setopt(&eps[B]->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 10 },
		     sizeof(size_t)));
	OK(fi_recvmsg(eps[B], &msg, FI_MULTI_RECV));
	OK(fi_recv(eps[B], in + 30, 10, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_recvmsg(eps[B], &msg, FI_MULTI_RECV));
	for (int i = 0; i < 4; i++)
		OK(fi_inject(eps[A], out + 10 * i, 10, B));
	for (int i = 0; i < 4; i++) {
		struct fi_cq_err_entry done = next(B, 0);

		assert_ptr_equal(done.buf, in + 10 * i);
		assert_int_equal(done.flags, FI_RECV | FI_MSG | (i == 2 ? FI_MULTI_RECV : 0));
	}
	assert_memory_equal(in, out, 40);
	OK(fi_cancel(&eps[B]->fid, in));
	assert_true((next(B, FI_ECANCELED).flags & FI_MULTI_RECV) != 0);
	msg.addr = A;
	assert_int_equal(fi_recvmsg(eps[B], &msg, FI_MULTI_RECV), -FI_EOPNOTSUPP);
}

static void
delivery_can_be_awaited(void **state)
{
	struct fi_msg msg = { &(struct iovec){ out, 8 }, NULL, 1, B, out, 0 };

	(void)state;
	OK(fi_sendmsg(eps[A], &msg, FI_DELIVERY_COMPLETE));
	assert_ptr_equal(next(A, 0).op_context, out);
	OK(fi_close(&eps[B]->fid));
	eps[B] = NULL;
	OK(fi_sendmsg(eps[A], &msg, FI_DELIVERY_COMPLETE));
	next(A, FI_ECONNRESET);
}

/* These three count on shared memory, where neither end needs the other in order to send. */
static void
a_receiver_may_leave_at_once(void **state)
{
	const struct fi_msg msg = { &(struct iovec){ out, 8 }, NULL, 1, B, out, 0 };

	(void)state;
	if (over_verbs)
		skip();
	separate_ends();
	OK(fi_recv(eps[B], in, 8, NULL, A, NULL));
	OK(fi_sendmsg(eps[A], &msg, FI_DELIVERY_COMPLETE));
	next(B, 0);
	next(A, 0);
	/* The flush that comes after all must not answer for the next message. */
	assert_int_equal(fi_cq_sread(cqs[B], in, 1, NULL, 1), -FI_EAGAIN);
	OK(fi_sendmsg(eps[A], &msg, FI_DELIVERY_COMPLETE));
	assert_int_equal(fi_cq_sread(cqs[A], in, 1, NULL, 1), -FI_EAGAIN);
	OK(fi_close(&eps[B]->fid));
	eps[B] = NULL;
	next(A, 0);
}

static void *
close_end(void *ep)
{
	return fi_close(ep) == 0 ? ep : NULL;
}

/* Each injects far more than the credits, and A closes. B then takes all of them, or closes too. */
static void
close_with_debts(bool receiving)
{
	enum {
		COUNT = 3000
	};
	pthread_t thread;
	void *result;

	if (over_verbs)
		skip();
	separate_ends();
	for (int i = 0; i < 2 * COUNT; i++)
		while (fi_inject(eps[i % 2], out + i / 2, 1024, 1 - i % 2) == -FI_EAGAIN)
			fi_cq_read(cqs[1 - i % 2], in, 1);
	OK(pthread_create(&thread, NULL, close_end, eps[A]));
	for (int i = 0; receiving && i < COUNT; i++) {
		OK(fi_recv(eps[B], in, 1024, NULL, A, NULL));
		next(B, 0);
		assert_memory_equal(in, out + i, 1024);
	}
	OK(fi_close(&eps[B]->fid));
	OK(pthread_join(thread, &result));
	eps[A] = eps[B] = NULL;
	assert_non_null(result);
}

static void
closing_delivers_what_was_injected(void **state)
{
	(void)state;
	close_with_debts(true);
}

static void
two_that_close_do_not_wait_for_each_other(void **state)
{
	(void)state;
	close_with_debts(false);
}

static void *
send_one(void *unused)
{
	(void)unused;
	return fi_inject(eps[A], out, 8, B) == 0 ? out : NULL;
}

static void
a_descriptor_wakes_its_thread(void **state)
{
	struct pollfd events = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	struct fid *fid = &cqs[B]->fid;
	pthread_t thread;
	void *result;

	(void)state;
	OK(fi_control(fid, FI_GETWAIT, &events.fd));
	OK(fi_recv(eps[B], in, 8, NULL, A, NULL));
	assert_int_equal(fi_cq_sread(cqs[B], &entry, 1, NULL, 1), -FI_EAGAIN);
	assert_int_equal(fi_cntr_wait(counters[A], 1, 1), -FI_ETIMEDOUT);
	while (fi_trywait(fabric, &fid, 1) != 0)
		continue;
	OK(pthread_create(&thread, NULL, send_one, NULL));
	OK(pthread_join(thread, &result));
	assert_non_null(result);
	assert_int_equal(poll(&events, 1, over_verbs ? -1 : 0), 1);
	assert_true(fi_trywait(fabric, &fid, 1) == -FI_EAGAIN || over_verbs);
	next(B, 0);
	OK(fi_cq_signal(cqs[B]));
	assert_int_equal(fi_cq_sread(cqs[B], &entry, 1, NULL, -1), -FI_EAGAIN);
}

static void
a_new_endpoint_wakes_a_sleeper(void **state)
{
	struct pollfd events = { .events = POLLIN };
	struct fid *fid = &cqs[B]->fid;

	(void)state;
	for (int end = A; end <= B; end++)
		OK(fi_close(&eps[end]->fid));
	eps[A] = NULL;
	OK(fi_control(fid, FI_GETWAIT, &events.fd));
	OK(fi_trywait(fabric, &fid, 1));
	OK(fi_endpoint(domain, info, &eps[B], NULL));
	OK(fi_ep_bind(eps[B], &av->fid, 0));
	OK(fi_enable(eps[B]));
	/* An endpoint that is armed has an alarm, even if nobody writes to it. */
	assert_int_equal(poll(&events, 1, 10000), 1);
}

/* The queues are shared, so a thread may be the one to see any other's completion. */
static void *
exchange_many(void *argument)
{
	_Atomic int *arrived = argument;
	int number;

	for (int i = 0; i < EXCHANGES; i++) {
		if (fi_trecv(eps[B], &number, sizeof(number), NULL, A, (uintptr_t)argument, 0,
			     argument) != 0 ||
		    fi_tsend(eps[A], &i, sizeof(i), NULL, B, (uintptr_t)argument, NULL) != 0)
			return NULL;
		while (*arrived == i) {
			struct fi_cq_tagged_entry entry;

			if (fi_cq_read(cqs[B], &entry, 1) == 1)
				++*(_Atomic int *)entry.op_context;
			else
				sched_yield();
		}
		if (number != i)
			return NULL;
	}
	return argument;
}

static void
threads_share_an_endpoint(void **state)
{
	_Atomic int arrived[THREADS] = { 0 };
	pthread_t threads[THREADS];
	void *result;

	(void)state;
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, exchange_many, (void *)&arrived[i]));
	for (int i = 0; i < THREADS; i++) {
		OK(pthread_join(threads[i], &result));
		assert_non_null(result);
	}
	assert_int_equal(fi_cntr_read(counters[A]), EXCHANGES * THREADS);
}

const struct test message_tests[] = {
	TEST(messages_keep_to_their_kind, 0),
	TEST(every_bit_of_a_tag_counts, NO_REMOTE_MEMORY),
	TEST(completions_keep_their_order, 0),
	TEST(only_wanted_completions_are_written, SELECTIVE),
	TEST(only_wanted_completions_are_written, SELECTIVE | SHORT_ENTRIES),
	TEST(peek_claim_and_cancel, 0),
	TEST(a_buffer_takes_many_messages, 0),
	TEST(delivery_can_be_awaited, NO_REMOTE_MEMORY),
	TEST(a_receiver_may_leave_at_once, NO_REMOTE_MEMORY),
	TEST(closing_delivers_what_was_injected, 0),
	TEST(two_that_close_do_not_wait_for_each_other, 0),
	TEST(a_descriptor_wakes_its_thread, 0),
	TEST(a_new_endpoint_wakes_a_sleeper, THREADED),
	TEST(threads_share_an_endpoint, THREADED),
	{ NULL, NULL, 0 },
};
