/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Flow rules on a link: which end matches, and what a change leaves alone. */

#include <sys/resource.h>

#include <rte_flow.h>

#include "rig.h"
#include "tack_queue.h"

#define QUEUES 2
#define PORT_AT (RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr))

static struct rig_path path;

static void
connect_ports(const char *devargs)
{
	rig_connect(&path, rig_start(devargs, 1, &rig_plain),
		    rig_start(devargs, QUEUES, &rig_plain));
}

static rte_be16_t *
source_port(struct rte_mbuf *pkt)
{
	return rte_pktmbuf_mtod_offset(pkt, rte_be16_t *, PORT_AT);
}

/* It marks a flow with its number, and deals the flows to the queues. */
static struct rte_flow *
create(uint32_t flow)
{
	struct rte_mbuf *pkt = rig_packet(flow, 0, IPPROTO_UDP);
	const struct rte_flow_item_udp udp = { .hdr.src_port = *source_port(pkt) };
	const struct rte_flow_item pattern[] = { { .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp },
						 { .type = RTE_FLOW_ITEM_TYPE_END } };
	const struct rte_flow_action actions[] = {
		{ RTE_FLOW_ACTION_TYPE_MARK, &(struct rte_flow_action_mark){ flow } },
		{ RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){ flow % QUEUES } },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	struct rte_flow *rule = rte_flow_create(path.to, &(struct rte_flow_attr){ .ingress = 1 },
						pattern, actions, NULL);

	rte_pktmbuf_free(pkt);
	assert_non_null(rule);
	return rule;
}

static void
create_all(void)
{
	for (uint32_t flow = 0; flow < RIG_BURST; flow++)
		create(flow);
}

static void
send_each_flow(struct rte_mbuf *pkts[RIG_BURST])
{
	for (uint32_t flow = 0; flow < RIG_BURST; flow++)
		pkts[flow] = rig_packet(flow, 0, IPPROTO_UDP);
	assert_int_equal(rte_eth_tx_burst(path.from, 0, pkts, RIG_BURST), RIG_BURST);
}

/* A few at a time, so that groups are read in parts. */
static void
expect_each_flow(void)
{
	const uint64_t deadline = rte_rdtsc() + RIG_PATIENCE_S * rte_get_tsc_hz();
	uint32_t next[QUEUES] = { 0, 1 };

	for (uint32_t turn = 0; next[0] < RIG_BURST || next[1] < RIG_BURST; turn++) {
		const uint16_t queue = turn % QUEUES;
		struct rte_mbuf *pkts[5];
		const uint16_t count = rte_eth_rx_burst(path.to, queue, pkts, RTE_DIM(pkts));

		assert_true(rte_rdtsc() < deadline);
		for (uint16_t i = 0; i < count; i++, next[queue] += QUEUES) {
			assert_true((pkts[i]->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0);
			assert_int_equal(pkts[i]->hash.fdir.hi, next[queue]);
		}
		rte_pktmbuf_free_bulk(pkts, count);
	}
}

static struct tack_rxq *
rxq_of(uint16_t queue)
{
	return rte_eth_fp_ops[path.to].rxq.data[queue];
}

static void
a_packet_is_matched_once(__rte_unused void **state)
{
	struct rte_mbuf *pkts[RIG_BURST];

	connect_ports("link=a,inline=never");
	create_all();
	send_each_flow(pkts);
	assert_int_equal(rig_xstat(path.from, "tx_pointer_packets"), RIG_BURST);
	/* They went by pointer, so a second search would now find no rule. */
	for (uint32_t i = 0; i < RIG_BURST; i++)
		*source_port(pkts[i]) = 0;
	expect_each_flow();
}

static void
a_sender_that_is_not_trusted_names_no_rules(__rte_unused void **state)
{
	struct rte_mbuf *pkts[RIG_BURST];

	connect_ports("link=a,share=0");
	create_all();
	send_each_flow(pkts);
	expect_each_flow();
	assert_int_equal(rxq_of(0)->sources[0]->rail.matched.version, 0);
}

/* It would wait for ever if it had to halt a queue. */
static void
a_change_waits_for_no_burst(__rte_unused void **state)
{
	struct tack_txq *txq;
	struct rte_mbuf *pkts[RIG_BURST];
	uint32_t receiving, sending;

	connect_ports("link=a");
	create(RIG_BURST);
	txq = rte_eth_fp_ops[path.from].txq.data[0];
	receiving = tack_gate_enter(&rxq_of(0)->gate);
	sending = tack_gate_enter(&txq->gate);
	create_all();
	ok(rte_flow_destroy(path.to, create(RIG_BURST + 1), NULL));
	tack_gate_leave(&txq->gate, sending);
	tack_gate_leave(&rxq_of(0)->gate, receiving);
	send_each_flow(pkts);
	expect_each_flow();
}

static void
rules_need_no_descriptor(__rte_unused void **state)
{
	struct rte_mbuf *pkts[RIG_BURST];
	struct rlimit limit;

	connect_ports("link=a");
	rig_await_interrupt_thread();
	ok(getrlimit(RLIMIT_NOFILE, &limit));
	/* poll() needs a limit of as many as it is given. */
	ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 8, limit.rlim_max }));
	create_all();
	ok(setrlimit(RLIMIT_NOFILE, &limit));
	send_each_flow(pkts);
	expect_each_flow();
	assert_int_equal(rig_xstat(path.to, "rx_handoff_packets"), RIG_BURST / QUEUES);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_packet_is_matched_once),
		RIG_TEST(a_sender_that_is_not_trusted_names_no_rules),
		RIG_TEST(a_change_waits_for_no_burst),
		RIG_TEST(rules_need_no_descriptor),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
