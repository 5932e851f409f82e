/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * port= rails over DPDK's own drivers, through ethdev. The arguments are EAL's, then "--" and a
 * folder for sockets. Under cxsim, with functions 0 and 1 given to mlx5, it tests that driver.
 *
 * Memif and virtio can leave stale handles with EAL's interrupt thread when they are removed. So
 * each test of theirs needs a process, chosen by TEST_FILTER, and EAL is not cleaned up.
 */

#include "devices.h"

int
main(int argc, char **argv)
{
	folder = argv[argc - 1];
	if (rte_eal_init(argc, argv) < 0)
		return EXIT_FAILURE;
	cmocka_set_test_filter(getenv("TEST_FILTER"));
	if (getenv("CXSIM") != NULL)
		return test_mlx5();
	return test_ring() + test_memif() + test_virtio();
}
