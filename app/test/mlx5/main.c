/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What the ethdev suite cannot know of the ConnectX rail, on two cabled functions. They may be
 * a card's; the tests that need faults then skip.
 */

#include <rte_eal.h>

#include "stream.h"

int
main(int argc, char **argv)
{
	/* The faults come last, since they end by removing the functions. */
	const struct CMUnitTest *groups[] = { ring_tests,   memory_tests,   steering_tests,
					      card_tests,   doorbell_tests, holding_tests,
					      change_tests, header_tests,   stride_tests,
					      dmabuf_tests, fault_tests };
	static struct CMUnitTest tests[256];
	int used = rte_eal_init(argc, argv), failed;
	size_t count = 0;

	if (used < 0 || argc - used <= ENDS) {
		fprintf(stderr, "usage: test-mlx5 EAL-OPTIONS -- DEVARGS-A DEVARGS-B [PATTERN]\n");
		return 2;
	}
	rig.devargs[A] = argv[used + 1];
	rig.devargs[B] = argv[used + 2];
	cmocka_set_test_filter(argv[used + 3]);
	for (size_t i = 0; i < RTE_DIM(groups); i++)
		for (const struct CMUnitTest *test = groups[i]; test->name != NULL; test++)
			tests[count++] = *test;
	failed = _cmocka_run_group_tests("mlx5", tests, count, NULL, NULL);
	rte_eal_cleanup();
	return failed != 0;
}
