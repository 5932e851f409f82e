/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A secondary process's bursts and the relay, with this process playing both parts. */

#include <netinet/in.h>

#include "rig.h"
#include "tack_queue.h"
#include "tack_relay.h"
#include "tack_secondary.h"

#define LENT_FRAME 1000

static struct rig_path path;

/* Has ethdev's bursts on both ports be a secondary's, or the primary's. */
static void
play(bool secondary)
{
	const uint16_t ports[] = { path.from, path.to };

	for (size_t i = 0; i < RTE_DIM(ports); i++) {
		const struct rte_eth_dev *dev = &rte_eth_devices[ports[i]];
		struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[ports[i]];

		ops->rx_pkt_burst = secondary ? tack_secondary_rx_burst : dev->rx_pkt_burst;
		ops->tx_pkt_burst = secondary ? tack_secondary_tx_burst : dev->tx_pkt_burst;
	}
}

static void
join(const char *devargs, uint16_t queues)
{
	const uint16_t from = rig_start(devargs, 1, &rig_plain);

	rig_connect(&path, from, rig_start(devargs, queues, queues > 1 ? &rig_rss : &rig_plain));
	play(true);
}

static uint32_t
waiting_for_secondary(void)
{
	return tack_passage_count(&tack_port_of(&rte_eth_devices[path.to])->rxqs[0]->passage);
}

static void
queues_change_hands_under_traffic(__rte_unused void **state)
{
	uint32_t sent = 0;

	join("link=a,inline=never", 2);
	for (uint32_t round = 0; round < 2000; round++) {
		play(round / 50 % 2 == 0);
		sent += rig_send(&path, 0, 0, RIG_FLOWS);
		rig_receive(&path, round % 3 == 0);
		if (round % 25 == 0)
			usleep(200);
	}
	play(true);
	wait_until((rig_receive(&path, 0), rig_receive(&path, 1), path.total == sent));
	assert_true(sent > RIG_DESCRIPTORS);
	assert_int_equal(path.faults, 0);
}

static void
a_stop_sends_or_counts_what_the_passages_hold(__rte_unused void **state)
{
	struct rte_eth_stats sender, receiver;
	uint32_t sent = 0;

	join("link=a", 1);
	rig_receive(&path, 0);
	wait_until((sent += rig_send(&path, 0, 0, 1)) > 3 * RIG_DESCRIPTORS);
	wait_until(waiting_for_secondary() > 0);
	ok(rte_eth_dev_stop(path.from));
	ok(rte_eth_dev_stop(path.to));
	ok(rte_eth_stats_get(path.from, &sender));
	ok(rte_eth_stats_get(path.to, &receiver));
	assert_int_equal(sender.opackets + sender.oerrors, sent);
	assert_int_equal(receiver.imissed, sender.opackets);
}

static void
a_lent_packet_is_copied_for_a_secondary(__rte_unused void **state)
{
	struct rte_mbuf *pkt = rig_packet(0, 0, IPPROTO_UDP);

	join("link=a,inline=never,lend=1", 1);
	memset(rte_pktmbuf_append(pkt, LENT_FRAME - RIG_FRAME), 'x', LENT_FRAME - RIG_FRAME);
	assert_int_equal(rte_eth_tx_burst(path.from, 0, &pkt, 1), 1);
	wait_until(rte_eth_rx_burst(path.to, 0, &pkt, 1) == 1);
	assert_int_equal(rig_xstat(path.to, "rx_lent_packets"), 1);
	assert_true(RTE_MBUF_DIRECT(pkt));
	assert_int_equal(*rte_pktmbuf_mtod_offset(pkt, char *, LENT_FRAME - 1), 'x');
	rte_pktmbuf_free(pkt);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(queues_change_hands_under_traffic),
		RIG_TEST(a_stop_sends_or_counts_what_the_passages_hold),
		RIG_TEST(a_lent_packet_is_copied_for_a_secondary),
	};

	rig_begin();
	tack_relay_enable();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
