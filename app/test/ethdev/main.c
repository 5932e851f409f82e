/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ethdev suite: what any rail must do, shown on two cabled ports in one process. */

#include <getopt.h>
#include <pcap.h>
#include <stdlib.h>
#include <string.h>

#include <rte_eal.h>
#include <rte_eth_ring.h>

#include "rig.h"

#define MAX_TESTS 256
#define RING_SIZE 512

static const char *const traits[TRAITS] = {
	[TRAIT_BACKPRESSURE] = "backpressure", [TRAIT_DROP_COUNTS] = "drop-counts",
	[TRAIT_EXACT_HASH] = "exact-hash",     [TRAIT_LENGTH_CHECK] = "length-check",
	[TRAIT_PEER_LINK] = "peer-link",       [TRAIT_RECONNECT] = "reconnect",
	[TRAIT_RING_STATUS] = "ring-status",
};

static int
usage(void)
{
	fprintf(stderr, "usage: test-ethdev EAL-OPTIONS -- [OPTIONS] DEVARGS-A DEVARGS-B\n"
			"  --only PATTERN  run only the tests that match, with * and ?\n"
			"  --skip PATTERN  leave those out\n"
			"  --capture FILE  save the frames that Tx offloads made, as pcap\n"
			"  --lro           turn LRO on in every test, and test it too\n"
			"  --rings         make the cabled ports net_ring_a and net_ring_b\n"
			"  --lacks TRAIT   skip what needs one of:");
	for (enum trait trait = 0; trait < TRAITS; trait++)
		fprintf(stderr, " %s", traits[trait]);
	fprintf(stderr, "\n");
	return 2;
}

static bool
note_lack(const char *name)
{
	for (enum trait trait = 0; trait < TRAITS; trait++)
		if (strcmp(name, traits[trait]) == 0)
			return rig.lacks[trait] = true;
	return false;
}

static bool
make_rings(void)
{
	struct rte_ring *(*rings)[RING_QUEUES] = rig.cables;

	for (unsigned int i = 0; i < ENDS * RING_QUEUES; i++) {
		char name[RTE_RING_NAMESIZE];

		snprintf(name, sizeof(name), "cable%u", i);
		rings[i % ENDS][i / ENDS] = rte_ring_create(name, RING_SIZE, SOCKET_ID_ANY, 0);
		if (rings[i % ENDS][i / ENDS] == NULL)
			return false;
	}
	return rte_eth_from_rings("a", rings[A], RING_QUEUES, rings[B], RING_QUEUES, 0) >= 0 &&
	       rte_eth_from_rings("b", rings[B], RING_QUEUES, rings[A], RING_QUEUES, 0) >= 0;
}

static bool
open_capture(const char *path)
{
	pcap_t *format = pcap_open_dead(DLT_EN10MB, UINT16_MAX);

	if (format == NULL)
		return false;
	rig.capture = pcap_dump_open(format, path);
	pcap_close(format);
	return rig.capture != NULL;
}

static bool
parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "capture", required_argument, NULL, 'c' },
		{ "lacks", required_argument, NULL, 'l' },
		{ "lro", no_argument, NULL, 'L' },
		{ "only", required_argument, NULL, 'o' },
		{ "rings", no_argument, NULL, 'r' },
		{ "skip", required_argument, NULL, 's' },
		{ NULL, 0, NULL, 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		rig.lro |= option == 'L';
		if (option == 'o')
			cmocka_set_test_filter(optarg);
		if (option == 's')
			cmocka_set_skip_filter(optarg);
		if (option == '?' || (option == 'c' && !open_capture(optarg)) ||
		    (option == 'l' && !note_lack(optarg)) || (option == 'r' && !make_rings()))
			return false;
	}
	if (argc - optind != ENDS)
		return false;
	rig.devargs[A] = argv[optind];
	rig.devargs[B] = argv[optind + 1];
	return true;
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest *groups[] = {
		traffic_tests, queue_tests, link_tests, offload_tests,
		filter_tests,  rss_tests,   flow_tests, tunnel_tests
	};
	static struct CMUnitTest tests[MAX_TESTS];
	size_t count = 0;
	int used = rte_eal_init(argc, argv);

	if (used < 0 || !parse_options(argc - used, argv + used))
		return usage();
	for (size_t i = 0; i < RTE_DIM(groups); i++)
		for (const struct CMUnitTest *test = groups[i]; test->name != NULL; test++)
			tests[count++] = *test;
	for (const struct CMUnitTest *test = lro_tests; rig.lro && test->name != NULL; test++)
		tests[count++] = *test;

	int failed = _cmocka_run_group_tests("ethdev", tests, count, NULL, NULL);

	if (rig.capture != NULL) {
		failed += pcap_dump_flush(rig.capture) != 0;
		pcap_dump_close(rig.capture);
	}
	rte_eal_cleanup();
	return failed != 0;
}
