/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The libfabric provider's tests, each with a program that sleeps and with one that spins. */

#include <unistd.h>

#include "ends.h"

#define MOST_TESTS 64

struct fi_info *info;
struct fid_fabric *fabric;
struct fid_domain *domain;
struct fid_av *av;
struct fid_cq *cqs[2];
struct fid_cntr *counters[2];
struct fid_ep *eps[2];
char out[LONG_MESSAGE], in[LONG_MESSAGE];
bool over_verbs;
static bool spinning;
static struct fid_domain *other_domain;
static struct fid_av *other_av;

/* Over verbs nothing can be injected until the two have connected. */
static void
connect_ends(void)
{
	const struct fi_msg msg = { .addr = B };

	OK(fi_recv(eps[B], NULL, 0, NULL, A, NULL));
	OK(fi_sendmsg(eps[A], &msg, FI_TRANSMIT_COMPLETE | FI_COMPLETION));
	next(A, 0);
	fi_cq_read(cqs[B], &(struct fi_cq_tagged_entry){ 0 }, 1);
	OK(fi_cntr_set(counters[A], 0));
}

int
open_all(void **state)
{
	const int variation = *(int *)*state;
	struct fi_cq_attr queue = {
		.format = (variation & SHORT_ENTRIES) != 0 ? FI_CQ_FORMAT_MSG : FI_CQ_FORMAT_TAGGED,
		.wait_obj = FI_WAIT_FD,
	};
	struct fi_cntr_attr counter = { .wait_obj = (variation & SPINNING) != 0 ? FI_WAIT_NONE
										: FI_WAIT_UNSPEC };
	uint64_t selective = (variation & SELECTIVE) != 0 ? FI_SELECTIVE_COMPLETION : 0;

	alarm(60);
	spinning = (variation & SPINNING) != 0;
	for (size_t i = 0; i < sizeof(out); i++)
		out[i] = (char)(i % 251 + 1);
	memset(in, 0, sizeof(in));
	OK(fi_getinfo(VERSION, NULL, NULL, 0, NULL, &info));
	if (spinning && (variation & THREADED) == 0)
		info->domain_attr->threading = FI_THREAD_DOMAIN;
	if ((variation & NO_REMOTE_MEMORY) != 0)
		info->caps &= ~(FI_RMA | FI_ATOMIC);
	if ((variation & BY_ADDRESS) != 0)
		info->domain_attr->mr_mode = 1; /* FI_MR_BASIC, of which libfabric 2 warns */
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	for (int end = A; end <= B; end++) {
		char name[FI_NAME_MAX];
		size_t length = 0;

		OK(fi_cq_open(domain, &queue, &cqs[end], NULL));
		OK(fi_cntr_open(domain, &counter, &counters[end], NULL));
		OK(fi_endpoint(domain, info, &eps[end], NULL));
		OK(fi_ep_bind(eps[end], &av->fid, 0));
		OK(fi_ep_bind(eps[end], &cqs[end]->fid, FI_TRANSMIT | FI_RECV | selective));
		OK(fi_ep_bind(eps[end], &counters[end]->fid, FI_SEND | FI_WRITE | FI_REMOTE_WRITE));
		OK(fi_enable(eps[end]));
		assert_int_equal(fi_getname(&eps[end]->fid, NULL, &length), -FI_ETOOSMALL);
		OK(fi_getname(&eps[end]->fid, name, &length));
		assert_int_equal(fi_av_insert(av, name, 1, NULL, 0, NULL), 1);
	}
	if (over_verbs)
		connect_ends();
	return 0;
}

void
separate_ends(void)
{
	struct fi_cq_attr queue = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	char names[2][FI_NAME_MAX];
	size_t length = FI_NAME_MAX;

	OK(fi_close(&eps[B]->fid));
	OK(fi_close(&cqs[B]->fid));
	OK(fi_av_remove(av, &(fi_addr_t){ B }, 1, 0));
	OK(fi_domain(fabric, info, &other_domain, NULL));
	OK(fi_av_open(other_domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &other_av, NULL));
	OK(fi_cq_open(other_domain, &queue, &cqs[B], NULL));
	OK(fi_endpoint(other_domain, info, &eps[B], NULL));
	OK(fi_ep_bind(eps[B], &other_av->fid, 0));
	OK(fi_ep_bind(eps[B], &cqs[B]->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(eps[B]));
	for (int end = A; end <= B; end++)
		OK(fi_getname(&eps[end]->fid, names[end], &length));
	assert_int_equal(fi_av_insert(av, names[B], 1, NULL, 0, NULL), 1);
	assert_int_equal(fi_av_insert(other_av, names, 2, NULL, 0, NULL), 2);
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
	if (other_domain != NULL) {
		OK(fi_close(&other_av->fid));
		OK(fi_close(&other_domain->fid));
		other_domain = NULL;
	}
	OK(fi_close(&av->fid));
	OK(fi_close(&domain->fid));
	OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	return 0;
}

struct fi_cq_err_entry
next(int end, int error)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t count;

	do
		count = spinning ? fi_cq_read(cqs[end], &entry, 1)
				 : fi_cq_sread(cqs[end], &entry, 1, NULL, -1);
	while (spinning && count == -FI_EAGAIN);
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
		hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
		hints->domain_attr->cq_data_size = hint == 4 ? 8 : 4;
		hints->tx_attr->msg_order = hint == 5 ? FI_ORDER_SAW : FI_ORDER_SAS;
		assert_int_equal(fi_getinfo(VERSION, NULL, NULL, 0, hints, &found),
				 hint == 0 ? 0 : -FI_ENODATA);
		assert_true(hint != 0 ||
			    (found->next == NULL && (found->caps & (FI_MSG | FI_RMA)) == 0));
		fi_freeinfo(hints);
		/* MPICH asks again with the answer. */
		hints = found;
		if (hint == 0) {
			OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &found));
			assert_int_equal(found->src_addrlen, 64);
			assert_int_equal(found->domain_attr->mr_mode, 0);
			fi_freeinfo(hints);
		}
		fi_freeinfo(found);
	}
}

/* An argument is a pattern for the names of those to run. */
int
main(int argc, char **argv)
{
	static const struct test *const lists[] = { message_tests, memory_tests, death_tests };
	struct CMUnitTest tests[MOST_TESTS] = { cmocka_unit_test(hints_beyond_it_are_refused) };
	const char *options = getenv("TACK_MSG_OPTIONS");
	int variations[MOST_TESTS];
	size_t count = 1;

	for (size_t list = 0; list < sizeof(lists) / sizeof(lists[0]); list++) {
		for (const struct test *test = lists[list]; test->name != NULL; test++) {
			for (int more = 0; more <= SPINNING; more += SPINNING, count++) {
				variations[count] = test->variation | more;
				tests[count] = (struct CMUnitTest){ test->name, test->run, open_all,
								    close_all, &variations[count] };
			}
		}
	}
	over_verbs = options != NULL && strstr(options, "transport=verbs") != NULL;
	setenv("FI_PROVIDER", "tack", 1);
	setenv("FI_PROVIDER_PATH", PROVIDER_PATH, 1);
	setenv("TACK_MSG_OPTIONS", "transport=shm", 0);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests("fabric", tests, count, NULL, NULL);
}
