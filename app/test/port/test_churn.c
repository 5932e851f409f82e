/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Control operations in a seeded order, while threads send and receive on two rails. */

#include <stdlib.h>

#include "rig.h"
#include "tack_control.h"
#include "tack_lock.h"

#define QUEUES 4
#define RAILS "link=a@0,link=b@1"
#define HALF (RIG_FLOWS / 2)
#define ROUNDS 24

static struct rig_path path;
static atomic_bool running;
static unsigned int seed = 1;

static void *
send_flows(__rte_unused void *unused)
{
	while (running)
		if (rig_send(&path, 0, 0, HALF) + rig_send(&path, 1, HALF, HALF) == 0)
			usleep(1);
	return NULL;
}

static void *
poll_two_queues(void *argument)
{
	uint16_t first = (uintptr_t)argument;

	while (running)
		if (rig_receive(&path, first) + rig_receive(&path, first + 1) == 0)
			usleep(1);
	return NULL;
}

static unsigned int
below(unsigned int limit)
{
	return rand_r(&seed) % limit;
}

static void
rearrange(void)
{
	ok(rte_pmd_tack_set_txq_node(path.from, below(2), below(2)));
	ok(rte_pmd_tack_set_rxq_node(path.to, below(QUEUES), below(2)));
	ok(rte_eth_dev_set_ptypes(path.to, below(2) == 0 ? 0 : RTE_PTYPE_ALL_MASK, NULL, 0));
}

/* Ethdev forbids bursts beside its own stop, so this goes below it, to what the gates protect. */
static void
restart(uint16_t port_id)
{
	struct tack_port *port = tack_port_lock(&rte_eth_devices[port_id]);
	int ret;

	tack_port_stop(port);
	ret = tack_port_start(port);
	tack_port_unlock(port);
	ok(ret);
}

static void
disrupt(void)
{
	uint16_t port = below(2) == 0 ? path.from : path.to, index = below(2);

	switch (below(4)) {
	case 0:
		ok(rte_pmd_tack_set_rail_enabled(port, index, false));
		wait_until(!rig_rail(path.from, index).up);
		ok(rte_pmd_tack_set_rail_enabled(port, index, true));
		break;
	case 1:
		ok(rte_eth_dev_rx_queue_stop(path.to, index));
		ok(rte_eth_dev_rx_queue_start(path.to, index));
		break;
	case 2:
		ok(rte_eth_dev_tx_queue_stop(path.from, index));
		ok(rte_eth_dev_tx_queue_start(path.from, index));
		break;
	default:
		restart(port);
	}
}

/* Received or counted as lost, less sent. */
static int64_t
balance(void)
{
	struct rte_eth_stats from, to;
	int64_t sum = 0;

	for (uint16_t queue = 0; queue < QUEUES; queue++)
		rig_receive(&path, queue);
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		sum -= path.sent[flow];
	ok(rte_eth_stats_get(path.from, &from));
	ok(rte_eth_stats_get(path.to, &to));
	return sum + path.total + from.oerrors + to.imissed;
}

static void
churn(const char *receiver)
{
	pthread_t threads[3];

	rig_connect(&path, rig_start(RAILS, 2, &rig_plain), rig_start(receiver, QUEUES, &rig_rss));
	running = true;
	ok(pthread_create(&threads[0], NULL, send_flows, NULL));
	for (uintptr_t i = 1; i < RTE_DIM(threads); i++)
		ok(pthread_create(&threads[i], NULL, poll_two_queues, (void *)(2 * i - 2)));
	for (unsigned int round = 0; round < ROUNDS; round++) {
		uint32_t before = path.total;

		wait_until(path.total != before);
		rearrange();
		disrupt();
	}
	running = false;
	for (size_t i = 0; i < RTE_DIM(threads); i++)
		ok(pthread_join(threads[i], NULL));
	wait_until(balance() >= 0);
	assert_int_equal(rig_xstat(path.to, "rx_good_packets"), path.total);
	assert_int_equal(rig_xstat(path.to, "rx_good_bytes"), (uint64_t)path.total * RIG_FRAME);
	assert_int_equal(rig_xstat(path.to, "rx_errors"), 0);
	/* A packet that was on a link when it went down may count at both ends. */
	assert_in_range(balance(), 0, rig_xstat(path.from, "tx_flushed_drops"));
}

static void
every_loss_is_counted_under_direct_steering(__rte_unused void **state)
{
	churn(RAILS);
}

static void
every_loss_is_counted_under_hand_off(__rte_unused void **state)
{
	churn(RAILS ",steer=handoff");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(every_loss_is_counted_under_direct_steering),
		RIG_TEST(every_loss_is_counted_under_hand_off),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
