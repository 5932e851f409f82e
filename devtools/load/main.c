/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The traffic behind measure-connectx.py, on one lcore and any driver's ports.
 *
 *	connectx-load EAL-OPTIONS -- bursts FAST-FREE ROUNDS
 *		Passes bursts of 32 packets of 64 bytes from port 0 to port 1, for callgrind.
 *	connectx-load EAL-OPTIONS -- rates DESCRIPTORS RUN...
 *		Sends flat out on port 0, which must be Tack's. Prints a line for each run, which
 *		is INLINE/SETTLING-MS/MEASURING-MS/SIZE,SIZE...
 *	connectx-load EAL-OPTIONS -- model DESCRIPTORS QUEUES RUN...
 *		Plays an lcore for each queue of each port, on cxsim's virtual clock; see model.c.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sys/resource.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_string_fns.h>

#include <rte_pmd_tack.h>

#include "load.h"

#define BURSTS_PER_ROUND 2
#define WARMING_ROUNDS 32

struct tally {
	double packets;
	double cycles;
};

/* Callgrind counts these two, so they must stay functions with these names. */
uint16_t counted_tx(struct rte_mbuf **pkts);
uint16_t counted_rx(struct rte_mbuf **pkts);

__rte_noinline uint16_t
counted_tx(struct rte_mbuf **pkts)
{
	return rte_eth_tx_burst(0, 0, pkts, BURST);
}

__rte_noinline uint16_t
counted_rx(struct rte_mbuf **pkts)
{
	return rte_eth_rx_burst(1, 0, pkts, BURST);
}

/* Valgrind runs one thread at a time, so this sleeps until a whole round can be received. */
static void
run_round(bool counted)
{
	struct traffic traffic = { .sizes = { SMALL_PACKET }, .size_count = 1 };
	uint64_t deadline = after_ms(PATIENCE_S * MS_PER_S);
	struct rte_mbuf *pkts[BURST];

	for (unsigned int i = 0; i < BURSTS_PER_ROUND; i++) {
		make_packets(&traffic, pkts, BURST);
		require((counted ? counted_tx(pkts) : rte_eth_tx_burst(0, 0, pkts, BURST)) == BURST,
			"send a whole burst");
	}
	while (rte_eth_rx_queue_count(1, 0) < BURSTS_PER_ROUND * BURST) {
		require(rte_rdtsc() < deadline, "receive what was sent");
		rte_delay_us_sleep(100);
	}
	for (unsigned int left = BURSTS_PER_ROUND * BURST, got; left > 0; left -= got) {
		got = counted ? counted_rx(pkts) : rte_eth_rx_burst(1, 0, pkts, BURST);
		rte_pktmbuf_free_bulk(pkts, got);
		require(got <= left && rte_rdtsc() < deadline, "receive just what was sent");
	}
}

static void
pass_bursts(bool fast_free, unsigned long rounds)
{
	start_port(0, 1, 1024, fast_free);
	start_port(1, 1, 1024, fast_free);
	for (unsigned long round = 0; round < WARMING_ROUNDS + rounds; round++)
		run_round(round >= WARMING_ROUNDS);
	printf("result\t%lu\n", rounds * BURSTS_PER_ROUND * BURST);
}

/* Offers whole bursts; what the port does not take stays at the front of the next. */
static uint64_t
send_for(struct traffic *traffic, unsigned long ms)
{
	struct rte_mbuf *pkts[BURST];
	uint64_t end = after_ms(ms), sent = 0;
	uint16_t left = 0;

	while (rte_rdtsc() < end) {
		if (left < BURST)
			make_packets(traffic, pkts + left, BURST - left);
		left = BURST - rte_eth_tx_burst(0, 0, pkts, BURST);
		sent += BURST - left;
		memmove(pkts, pkts + BURST - left, left * sizeof(pkts[0]));
	}
	rte_pktmbuf_free_bulk(pkts, left);
	return sent;
}

static long
preemptions(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_nivcsw;
}

/*
 * Packets a second. While enough others remain, it leaves out each millisecond in which a thread,
 * cxsim's included, was preempted, and the next, in which the ring refills.
 */
static double
send_and_time(struct traffic *traffic, unsigned long ms)
{
	struct tally all = { 0 }, calm = { 0 };
	long older = -1, old = preemptions();

	for (uint64_t end = after_ms(ms), began = rte_rdtsc(); began < end;) {
		uint64_t packets = send_for(traffic, 1), ended = rte_rdtsc();
		long now = preemptions();

		all = (struct tally){ all.packets + packets, all.cycles + (ended - began) };
		if (now == older)
			calm = (struct tally){ calm.packets + packets,
					       calm.cycles + (ended - began) };
		older = old;
		old = now;
		began = ended;
	}
	if (calm.cycles < all.cycles / 4)
		calm = all;
	return calm.packets / calm.cycles * (double)rte_get_tsc_hz();
}

static void
measure_run(char *run)
{
	struct rte_pmd_tack_txq_info before, after;
	char *fields[4];
	struct traffic traffic;
	double packets, rate;

	require(rte_strsplit(run, strlen(run), fields, RTE_DIM(fields), '/') == RTE_DIM(fields) &&
			rte_pmd_tack_set_inline(0, 0, fields[0]) == 0,
		"understand a run");
	traffic = traffic_from(fields[3]);
	send_for(&traffic, strtoul(fields[1], NULL, 0));
	rte_pmd_tack_get_txq(0, 0, &before);
	rate = send_and_time(&traffic, strtoul(fields[2], NULL, 0));
	rte_pmd_tack_get_txq(0, 0, &after);
	packets = (double)(after.packets - before.packets);
	require(packets > 0 && after.drops == 0, "send without loss");
	printf("result\t%.0f\t%.4f\t%s\n", rate,
	       (double)(after.inline_packets - before.inline_packets) / packets, after.setting);
}

int
main(int argc, char **argv)
{
	int used = rte_eal_init(argc, argv);
	bool bursts;

	require(used >= 0 && argc - used >= 4, "understand the arguments");
	argv += used + 1;
	bursts = strcmp(argv[0], "bursts") == 0;
	if (strcmp(argv[0], "model") == 0)
		run_model(strtoul(argv[1], NULL, 0), strtoul(argv[2], NULL, 0), argv + 3);
	create_pool(8191, bursts);
	if (bursts) {
		pass_bursts(strtoul(argv[1], NULL, 0) != 0, strtoul(argv[2], NULL, 0));
		/* Under valgrind's scheduler, a close can spin for ever on one of EAL's locks. */
		return EXIT_SUCCESS;
	}
	start_port(0, 1, strtoul(argv[1], NULL, 0), true);
	for (argv += 2; *argv != NULL; argv++)
		measure_run(*argv);
	rte_pmd_tack_dump_history(0, stderr);
	rte_eth_dev_stop(0);
	rte_eth_dev_close(0);
	return rte_eal_cleanup();
}
