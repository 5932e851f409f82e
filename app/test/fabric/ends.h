/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the provider's tests share: two endpoints of one domain, A and B, through libfabric. */

#ifndef TEST_FABRIC_ENDS_H
#define TEST_FABRIC_ENDS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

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

/* How a test differs from the usual. */
enum {
	NO_REMOTE_MEMORY =
		1 << 0, /* an endpoint then starts to serve requests only when one comes */
	SELECTIVE = 1 << 1,
	SHORT_ENTRIES = 1 << 2,
	THREADED = 1 << 3,
	BY_ADDRESS = 1 << 4,
	/* Each runs again as an MPI would: the domain has no lock, and next() never sleeps. */
	SPINNING = 1 << 5,
};

struct test {
	const char *name;
	void (*run)(void **state);
	int variation;
};

#define TEST(run, variation)                                                                       \
	{                                                                                          \
#run, run, variation                                                               \
	}

/* Each ends with an empty one. */
extern const struct test message_tests[], memory_tests[], death_tests[];

extern struct fi_info *info;
extern struct fid_fabric *fabric;
extern struct fid_domain *domain;
extern struct fid_av *av;
extern struct fid_cq *cqs[2];
extern struct fid_cntr *counters[2];
extern struct fid_ep *eps[2];
extern char out[LONG_MESSAGE], in[LONG_MESSAGE];
extern bool over_verbs;

int open_all(void **state);
/* Moves B to a domain of its own, so that it makes progress only when its own queue is read. */
void separate_ends(void);
/* The next completion, which must have this error. */
struct fi_cq_err_entry next(int end, int error);

#endif
