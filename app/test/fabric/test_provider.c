/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The libfabric provider, through libfabric: two endpoints of one domain, A and B. */

#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define VERSION FI_VERSION(1, 17)
#define LONG_MESSAGE 300007
#define KEY 7
#define OK(call) assert_int_equal(call, 0)

enum {
	A,
	B
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cqs[2];
static struct fid_cntr *counters[2];
static struct fid_ep *eps[2];
static char out[LONG_MESSAGE], in[LONG_MESSAGE];

static int
open_all(void **state)
{
	struct fi_cq_attr queue = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };

	(void)state;
	alarm(200);
	for (size_t i = 0; i < sizeof(out); i++)
		out[i] = (char)(i % 251 + 1);
	memset(in, 0, sizeof(in));
	OK(fi_getinfo(VERSION, NULL, NULL, 0, NULL, &info));
	/* Without these, an endpoint starts to serve requests only when one comes. */
	if (*state != NULL)
		info->caps &= ~(FI_RMA | FI_ATOMIC);
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	for (int end = A; end <= B; end++) {
		char name[FI_NAME_MAX];
		size_t length = 0;

		OK(fi_cq_open(domain, &queue, &cqs[end], NULL));
		OK(fi_cntr_open(domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
				&counters[end], NULL));
		OK(fi_endpoint(domain, info, &eps[end], NULL));
		OK(fi_ep_bind(eps[end], &av->fid, 0));
		OK(fi_ep_bind(eps[end], &cqs[end]->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_ep_bind(eps[end], &counters[end]->fid, FI_SEND | FI_WRITE | FI_REMOTE_WRITE));
		OK(fi_enable(eps[end]));
		assert_int_equal(fi_getname(&eps[end]->fid, NULL, &length), -FI_ETOOSMALL);
		OK(fi_getname(&eps[end]->fid, name, &length));
		assert_int_equal(fi_av_insert(av, name, 1, NULL, 0, NULL), 1);
	}
	return 0;
}

static int
close_all(void **state)
{
	(void)state;
	assert_int_equal(fi_close(&domain->fid), -FI_EBUSY);
	for (int end = A; end <= B; end++) {
		if (eps[end] != NULL)
			OK(fi_close(&eps[end]->fid));
		OK(fi_close(&cqs[end]->fid));
		OK(fi_close(&counters[end]->fid));
	}
	OK(fi_close(&av->fid));
	OK(fi_close(&domain->fid));
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	return 0;
}

/* The next completion, which must have this error. */
static struct fi_cq_err_entry
next(int end, int error)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t count = fi_cq_sread(cqs[end], &entry, 1, NULL, -1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(cqs[end], &entry, 0);
	assert_int_equal(count, 1);
	assert_int_equal(entry.err, error);
	return entry;
}

static void
hints_beyond_it_are_refused(void **state)
{
	(void)state;
	for (int hint = 0; hint <= 5; hint++) {
		struct fi_info *hints = fi_allocinfo(), *found = NULL;

		hints->caps = hint == 1 ? FI_TAGGED | FI_HMEM : FI_TAGGED;
		hints->ep_attr->type = hint == 2 ? FI_EP_MSG : FI_EP_RDM;
		hints->domain_attr->data_progress =
			hint == 3 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
		hints->domain_attr->cq_data_size = hint == 4 ? 8 : 4;
		hints->tx_attr->msg_order = hint == 5 ? FI_ORDER_SAW : FI_ORDER_SAS;
		assert_int_equal(fi_getinfo(VERSION, NULL, NULL, 0, hints, &found),
				 hint == 0 ? 0 : -FI_ENODATA);
		assert_true(hint != 0 ||
			    (found->next == NULL && (found->caps & (FI_MSG | FI_RMA)) == 0));
		fi_freeinfo(hints);
		fi_freeinfo(found);
	}
}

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
	assert_int_equal(poll(&events, 1, 0), 1);
	assert_int_equal(fi_trywait(fabric, &fid, 1), -FI_EAGAIN);
	next(B, 0);
	OK(fi_cq_signal(cqs[B]));
	assert_int_equal(fi_cq_sread(cqs[B], &entry, 1, NULL, -1), -FI_EAGAIN);
}

static void
reads_and_writes_keep_within_a_region(void **state)
{
	static char target[LONG_MESSAGE + 2];
	static const size_t lengths[] = { 0, 1, 4096, 4097, LONG_MESSAGE };
	struct fid_mr *mr, *readable;

	(void)state;
	OK(fi_mr_reg(domain, target + 1, LONG_MESSAGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
		     &mr, NULL));
	assert_int_equal(fi_mr_reg(domain, in, 1, FI_REMOTE_READ, 0, KEY, 0, &readable, NULL),
			 -FI_ENOKEY);
	OK(fi_mr_reg(domain, target, sizeof(target), FI_REMOTE_READ, 0, KEY + 1, 0, &readable,
		     NULL));
	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
		size_t length = lengths[i], at = LONG_MESSAGE - length;

		OK(fi_writedata(eps[A], out, length, NULL, i, B, at, KEY, NULL));
		assert_int_equal(next(A, 0).flags, FI_RMA | FI_WRITE);
		assert_int_equal(next(B, 0).data, i);
		OK(fi_read(eps[A], in, length, NULL, B, at + 1, KEY + 1, NULL));
		next(A, 0);
		assert_memory_equal(in, out, length);
		OK(fi_write(eps[A], out, length, NULL, B, at + 1, KEY, NULL));
		OK(fi_write(eps[A], out, length, NULL, B, 0, KEY + 1, NULL));
		OK(fi_read(eps[A], in, length, NULL, B, UINT64_MAX, KEY, NULL));
		OK(fi_read(eps[A], in, length, NULL, B, 0, KEY + 2, NULL));
		for (int refused = 0; refused < 4; refused++)
			next(A, FI_EACCES);
		assert_int_equal(fi_cntr_read(counters[B]), i + 1);
		assert_int_equal(fi_cntr_readerr(counters[A]), 2 * (i + 1));
	}
	assert_true(target[0] == 0 && target[LONG_MESSAGE + 1] == 0);
	OK(fi_close(&mr->fid));
	OK(fi_close(&readable->fid));
}

static void
atomics_respect_their_types(void **state)
{
	struct {
		int8_t small[2];
		uint32_t word;
		double real;
	} target = { { -5, 100 }, 0xff00, 1.5 };
	uint32_t old;
	struct fid_mr *mr;
	size_t count;

	(void)state;
	OK(fi_mr_reg(domain, &target, sizeof(target), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
		     &mr, NULL));
	OK(fi_inject_atomic(eps[A], ((int8_t[]){ 3, -1 }), 2, B, 0, KEY, FI_INT8, FI_MAX));
	OK(fi_inject_atomic(eps[A], &(double){ -3 }, 1, B, 8, KEY, FI_DOUBLE, FI_PROD));
	OK(fi_inject_atomic(eps[A], &(uint32_t){ UINT32_MAX }, 1, B, 4, KEY, FI_UINT32, FI_SUM));
	for (uint32_t guess = 0xfefe; guess <= 0xfeff; guess++) {
		OK(fi_compare_atomic(eps[A], &(uint32_t){ 9 }, 1, NULL, &guess, NULL, &old, NULL, B,
				     4, KEY, FI_UINT32, FI_CSWAP, NULL));
		assert_int_equal(next(A, 0).flags, FI_ATOMIC | FI_READ);
		assert_int_equal(old, 0xfeff);
	}
	OK(fi_fetch_atomic(eps[A], NULL, 1, NULL, &old, NULL, B, 4, KEY, FI_UINT32, FI_ATOMIC_READ,
			   NULL));
	next(A, 0);
	assert_true(old == 9 && target.small[0] == 3 && target.small[1] == 100 &&
		    target.real == -4.5);
	OK(fi_cntr_wait(counters[A], 3, -1));
	assert_int_equal(fi_atomicvalid(eps[A], FI_FLOAT, FI_BOR, &count), -FI_EOPNOTSUPP);
	OK(fi_atomicvalid(eps[A], FI_UINT64, FI_SUM, &count));
	assert_int_equal(
		fi_atomic(eps[A], out, count + 1, NULL, B, 0, KEY, FI_UINT64, FI_SUM, NULL),
		-FI_EMSGSIZE);
	OK(fi_close(&mr->fid));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hints_beyond_it_are_refused),
		cmocka_unit_test_setup_teardown(messages_keep_to_their_kind, open_all, close_all),
		cmocka_unit_test_setup_teardown(peek_claim_and_cancel, open_all, close_all),
		cmocka_unit_test_setup_teardown(a_buffer_takes_many_messages, open_all, close_all),
		cmocka_unit_test_prestate_setup_teardown(delivery_can_be_awaited, open_all,
							 close_all, out),
		cmocka_unit_test_setup_teardown(a_descriptor_wakes_its_thread, open_all, close_all),
		cmocka_unit_test_setup_teardown(reads_and_writes_keep_within_a_region, open_all,
						close_all),
		cmocka_unit_test_setup_teardown(atomics_respect_their_types, open_all, close_all),
	};

	setenv("FI_PROVIDER", "tack", 1);
	setenv("FI_PROVIDER_PATH", PROVIDER_PATH, 1);
	setenv("TACK_MSG_OPTIONS", "transport=shm", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
