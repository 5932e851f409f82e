/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Plays an lcore for each Tx queue, on cxsim's virtual clock and one thread. The lcore whose time
 * is earliest makes the next burst.
 *
 * A run is KEY=VALUE pairs, separated by spaces. A key keeps its value in later runs. Where a value
 * is a list separated by "/", the queues take its items in turn. Times are in modelled
 * microseconds.
 *
 *	inline=MODE/...		for Tack's ports
 *	sizes=SIZE,SIZE/...
 *	mpps=RATE/...		what the application offers; 0 is flat out
 *	on=TIME off=TIME	floods and the silence between them; off=0 is no silence
 *	cpu=PACKET-NS,COPY-NS	as cxsim's options
 *	for=TIME
 *
 * Each prints the packets and bytes sent, the microseconds of sending, the packets inlined, and the
 *settings.
 */

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_string_fns.h>

#include <rte_pmd_tack.h>

#include "../cxsim/clock.h"
#include "load.h"

#define MOST_LCORES 128
#define LEAST_BURST_NS 20
/* For each lcore. Sooner retries on a full ring would only make the run longer. */
#define RETRY_NS 100

struct lcore {
	uint16_t port, queue;
	struct traffic traffic;
	double interval; /* between bursts, or 0 */
	double next_offer;
	struct rte_mbuf *pkts[BURST];
	uint16_t left; /* refused by the last burst */
};

static const struct cxsim_clock *model_clock;
static struct lcore lcores[MOST_LCORES];
static double ready_at[MOST_LCORES];
static unsigned int lcore_count;
static double now, on, off, duration;

static uint16_t
one_burst(unsigned int index)
{
	struct lcore *lcore = &lcores[index];
	const double began = ready_at[index];
	uint16_t sent;

	model_clock->advance(began);
	if (lcore->left < BURST)
		make_packets(&lcore->traffic, lcore->pkts + lcore->left, BURST - lcore->left);
	sent = rte_eth_tx_burst(lcore->port, lcore->queue, lcore->pkts, BURST);
	lcore->left = BURST - sent;
	if (sent != 0) {
		memmove(lcore->pkts, lcore->pkts + sent, lcore->left * sizeof(lcore->pkts[0]));
		ready_at[index] = model_clock->read();
	}
	ready_at[index] = fmax(ready_at[index],
			       began + (sent == 0 ? RETRY_NS * lcore_count : LEAST_BURST_NS));
	if (lcore->interval != 0) {
		lcore->next_offer = fmax(lcore->next_offer, began - lcore->interval) +
				    lcore->interval * sent / BURST;
		ready_at[index] = fmax(ready_at[index], lcore->next_offer);
	}
	return sent;
}

static uint64_t
flood_until(double end)
{
	uint64_t sent = 0;

	/* They do not all begin at the same instant. */
	for (unsigned int i = 0; i < lcore_count; i++)
		ready_at[i] = fmax(ready_at[i], now + i);
	for (;;) {
		unsigned int first = 0;

		for (unsigned int i = 1; i < lcore_count; i++)
			if (ready_at[i] < ready_at[first])
				first = i;
		if (ready_at[first] >= end)
			break;
		sent += one_burst(first);
	}
	now = end;
	return sent;
}

static void
set_for_each_queue(const char *key, char *list)
{
	char *items[MOST_LCORES];
	int count = rte_strsplit(list, strlen(list), items, MOST_LCORES, '/');

	require(count > 0, "understand a list");
	for (unsigned int i = 0; i < lcore_count; i++) {
		struct lcore *lcore = &lcores[i];
		char item[256];

		rte_strlcpy(item, items[i % count], sizeof(item));
		if (strcmp(key, "sizes") == 0)
			lcore->traffic = traffic_from(item);
		else if (strcmp(key, "mpps") == 0)
			lcore->interval =
				strtod(item, NULL) > 0 ? 1e3 * BURST / strtod(item, NULL) : 0;
		else
			require(strcmp(key, "inline") == 0 &&
					rte_pmd_tack_set_inline(lcore->port, lcore->queue, item) ==
						0,
				"understand a run");
	}
}

static void
set(const char *key, char *value)
{
	char *rest;
	double number = strtod(value, &rest);

	if (strcmp(key, "for") == 0)
		duration = number * 1e3;
	else if (strcmp(key, "on") == 0)
		on = number * 1e3;
	else if (strcmp(key, "off") == 0)
		off = number * 1e3;
	else if (strcmp(key, "cpu") == 0 && *rest == ',')
		model_clock->set_cpu_cost(number, strtod(rest + 1, NULL));
	else
		set_for_each_queue(key, value);
}

static uint64_t
inlined_so_far(void)
{
	struct rte_pmd_tack_txq_info info;
	uint64_t inlined = 0;

	for (unsigned int i = 0; i < lcore_count; i++)
		if (rte_pmd_tack_get_txq(lcores[i].port, lcores[i].queue, &info) == 0)
			inlined += info.inline_packets;
	return inlined;
}

static uint64_t
bytes_so_far(void)
{
	struct rte_eth_stats stats;
	uint64_t bytes = 0;
	uint16_t port;

	RTE_ETH_FOREACH_DEV(port)
		bytes += rte_eth_stats_get(port, &stats) == 0 ? stats.obytes : 0;
	return bytes;
}

static void
play(char *run)
{
	const uint64_t inlined = inlined_so_far(), bytes = bytes_so_far();
	struct rte_pmd_tack_txq_info info;
	double sending = 0;
	uint64_t sent = 0;

	for (char *pair; (pair = strsep(&run, " ")) != NULL;) {
		const char *key = strsep(&pair, "=");

		require(pair != NULL, "understand a run");
		set(key, pair);
	}
	require(duration > 0 && (off == 0 || on > 0) && lcores[0].traffic.size_count > 0,
		"run without a time and sizes");
	for (const double end = now + duration; now < end; now += off) {
		sent += flood_until(off == 0 ? end : now + on);
		sending += off == 0 ? duration : on;
	}
	printf("result\t%" PRIu64 "\t%" PRIu64 "\t%.1f\t%" PRIu64, sent, bytes_so_far() - bytes,
	       sending / 1e3, inlined_so_far() - inlined);
	for (unsigned int i = 0; i < lcore_count; i++)
		if (rte_pmd_tack_get_txq(lcores[i].port, lcores[i].queue, &info) == 0)
			printf("\t%s\t%s", info.setting, info.note);
	printf("\n");
}

void
run_model(uint16_t descriptors, uint16_t queues, char **runs)
{
	uint16_t port;

	model_clock = dlsym(RTLD_DEFAULT, CXSIM_CLOCK_SYMBOL);
	lcore_count = queues * rte_eth_dev_count_avail();
	require(lcore_count > 0 && lcore_count <= MOST_LCORES, "play that many lcores");
	/* Twice what the rings hold, so that no pool's budget decides for the controller. */
	create_pool(2 * lcore_count * (descriptors + BURST) + 4095, false);
	RTE_ETH_FOREACH_DEV(port) {
		start_port(port, queues, descriptors, true);
		for (uint16_t queue = 0; queue < queues; queue++)
			lcores[port * queues + queue] =
				(struct lcore){ .port = port, .queue = queue };
	}
	require(model_clock != NULL && model_clock->take(rte_get_tsc_hz()) == 0,
		"take the clock: that needs cxsim --virtual-clock, on x86-64");
	for (; *runs != NULL; runs++)
		play(*runs);
	rte_pmd_tack_dump_why(0, stderr);
	rte_pmd_tack_dump_history(0, stderr);
	fflush(stdout);
	/* A stop would wait for the card, whose clock now stands still. */
	_exit(EXIT_SUCCESS);
}
