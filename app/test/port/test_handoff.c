/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Hand-off between four Rx queues on two nodes. With --no-membarrier, on the fenced bursts. */

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "rig.h"
#include "tack_queue.h"

#define QUEUES 4
#define RAILS "link=a@0,link=b@1"
#define HALF (RIG_FLOWS / 2)

static struct rig_path path;
static atomic_bool polling;
static bool fenced;

/* The sender's queue 0 carries half of the flows on rail 0, and queue 1 the rest on rail 1. */
static void
connect_ports(const char *receiver, const struct rte_eth_conf *conf)
{
	rig_connect(&path, rig_start(RAILS ",txq_node=[0,1]", 2, &rig_plain),
		    rig_start(receiver, QUEUES, conf));
}

static void
send_every_flow(void)
{
	wait_until(rig_send(&path, 0, 0, HALF) > 0);
	wait_until(rig_send(&path, 1, HALF, HALF) > 0);
}

/* Connects, and learns each flow's queue. */
static void
begin(void)
{
	connect_ports(RAILS ",steer=handoff,rxq_node=[0,0,1,1]", &rig_rss);
	send_every_flow();
	rig_drain(&path);
}

static unsigned int
flow_on_rail_0_for(uint16_t queue)
{
	unsigned int flow = 0;

	while (path.queue_of[flow] != queue)
		assert_true(++flow < HALF);
	return flow;
}

static void
flows_reach_the_same_queues_as_by_direct_steering(__rte_unused void **state)
{
	uint16_t handed[RIG_FLOWS];
	uint64_t kept = 0;

	begin();
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		kept += path.queue_of[flow] == (flow < HALF ? 0 : 2);
	assert_int_equal(rig_xstat(path.to, "rx_local_packets"), kept);
	assert_int_equal(rig_xstat(path.to, "rx_handoff_packets"), RIG_FLOWS - kept);
	assert_int_equal(rig_xstat(path.to, "rx_remote_packets"), 0);
	assert_int_equal(rig_xstat(path.to, "rx_good_bytes"), RIG_FLOWS * RIG_FRAME);
	memcpy(handed, path.queue_of, sizeof(handed));
	rig_teardown(NULL);

	connect_ports(RAILS, &rig_rss);
	send_every_flow();
	rig_drain(&path);
	assert_int_equal(rig_xstat(path.to, "rx_handoff_packets"), 0);
	assert_memory_equal(handed, path.queue_of, sizeof(handed));
}

static void
a_rail_is_polled_from_its_own_node(__rte_unused void **state)
{
	connect_ports(RAILS ",steer=handoff", &rig_rss);
	for (uint16_t queue = 0; queue < QUEUES; queue++) {
		rig_become(queue, queue % 2 == 0);
		/* A burst learns nothing while the plan is being changed for the queue before. */
		wait_until(rig_receive(&path, queue) == 0 &&
			   rig_rxq(path.to, queue).node != RTE_PMD_TACK_ANY_NODE);
	}
	for (uint16_t queue = 0; queue < QUEUES; queue++)
		wait_until(rig_rxq(path.to, queue).rail_mask == RTE_BIT32(queue % 2 == 0));
}

static void
a_flow_keeps_its_order_when_its_queue_takes_the_rail_over(__rte_unused void **state)
{
	unsigned int flow;

	begin();
	flow = flow_on_rail_0_for(3);
	/* Some in the inbox, some held, and some still on the rail. */
	while (rig_send(&path, 0, flow, 1) > 0)
		rig_receive(&path, 0);
	ok(rte_pmd_tack_set_rxq_node(path.to, RTE_PMD_TACK_ALL_QUEUES, 1));
	ok(rte_pmd_tack_set_rxq_node(path.to, 3, 0));
	assert_int_equal(rig_rxq(path.to, 3).rail_mask, 1);
	rig_drain(&path);
}

/* Sends a flow whose queue is not polled, until the sender gets a short count. */
static void
fill_up(unsigned int flow)
{
	do
		rig_receive(&path, 0);
	while (rig_send(&path, 0, flow, 1) > 0 || rig_receive(&path, 0) > 0);
}

static void
a_full_inbox_holds_the_sender_up_and_is_named_once(__rte_unused void **state)
{
	static const char line[] = "Rx queue 3 has taken nothing";

	begin();
	rig_keep_log();
	fill_up(flow_on_rail_0_for(3));
	wait_until(rig_receive(&path, 0) == 0 && rig_logged(line) > 0);
	for (unsigned int i = 0; i < 1000; i++)
		rig_receive(&path, 0);
	assert_int_equal(rte_eth_rx_queue_count(path.to, 3), RIG_DESCRIPTORS);
	rig_drain(&path);
	assert_int_equal(rig_xstat(path.to, "rx_missed_errors"), 0);
	assert_int_equal(rig_logged(line), 1);
}

/* Queue 0 is the rail's poller, and queue 3 is not. */
static void
a_queue_that_asks_to_drop_holds_no_other_up(__rte_unused void **state)
{
	for (uint16_t paused = 0; paused < QUEUES; paused += 3) {
		unsigned int stuck, free;
		char counter[RTE_ETH_XSTATS_NAME_SIZE];
		uint32_t wanted;

		connect_ports(RAILS ",steer=handoff,rxq_node=[0,1,1,1],rx_drop=1", &rig_rss);
		send_every_flow();
		rig_drain(&path);
		stuck = flow_on_rail_0_for(paused);
		free = flow_on_rail_0_for(1);
		snprintf(counter, sizeof(counter), "rx_q%u_handoff_full_drops", paused);
		wait_until((rig_send(&path, 0, stuck, 1), rig_receive(&path, 3 - paused),
			    rig_receive(&path, 1), rig_receive(&path, 2),
			    rig_xstat(path.to, counter) > 0));
		wanted = path.received[free] + 1;
		wait_until((rig_send(&path, 0, free, 1), rig_receive(&path, 3 - paused),
			    rig_receive(&path, 1), rig_receive(&path, 2),
			    path.received[free] >= wanted));
		rig_drain(&path);
		rig_teardown(NULL);
	}
}

static void
a_queue_delivers_only_mbufs_of_its_own_pool(__rte_unused void **state)
{
	struct rte_mempool *small =
		rte_pktmbuf_pool_create("small", 2 * RIG_BURST, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	uint16_t to = rig_probe(RAILS ",steer=handoff,rxq_node=[0,0,1,1]");
	struct rte_mbuf *all[2 * RIG_BURST];

	rig_configure(to, QUEUES, RIG_DESCRIPTORS, &rig_rss);
	ok(rte_eth_rx_queue_setup(to, 3, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL, small));
	ok(rte_eth_dev_start(to));
	rig_connect(&path, rig_start(RAILS ",txq_node=[0,1]", 2, &rig_plain), to);
	send_every_flow();
	rig_drain(&path);

	/* With that pool empty, its packets wait. */
	ok(rte_pktmbuf_alloc_bulk(small, all, RTE_DIM(all)));
	rig_send(&path, 0, flow_on_rail_0_for(3), 1);
	wait_until(rig_receive(&path, 0) == 0 && rig_xstat(to, "rx_q3_mbuf_allocation_errors") > 0);
	rte_pktmbuf_free_bulk(all, RTE_DIM(all));
	rig_drain(&path);
	assert_int_equal(rig_xstat(to, "rx_missed_errors"), 0);
	rig_teardown(NULL);
	assert_true(rte_mempool_full(small));
	rte_mempool_free(small);
}

static void
hand_off_holds_no_more_mbufs_than_a_queue_reports(__rte_unused void **state)
{
	struct rte_eth_rxq_info info;

	rig_connect(&path, rig_start(RAILS ",txq_node=[0,1],inline=always", 2, &rig_plain),
		    rig_start(RAILS ",steer=handoff,rxq_node=[0,0,1,1]", QUEUES, &rig_rss));
	send_every_flow();
	rig_drain(&path);
	fill_up(flow_on_rail_0_for(3));
	ok(rte_eth_rx_queue_info_get(path.to, 3, &info));
	assert_in_range(rte_mempool_in_use_count(rig_pool), RIG_DESCRIPTORS, info.nb_desc);
}

/* Each queue polls its own source, and all but one of them are held up by that one. */
static void
a_paused_queue_leaves_a_quarter_of_the_pool(__rte_unused void **state)
{
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("few", 128, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	uint16_t to = rig_probe("link=a,steer=handoff,rxq_node=0");
	struct rte_eth_rss_reta_entry64 all_to_0[8] = { 0 };

	rig_configure(to, QUEUES, RIG_DESCRIPTORS, &rig_rss);
	for (uint16_t queue = 0; queue < QUEUES; queue++)
		ok(rte_eth_rx_queue_setup(to, queue, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL, pool));
	ok(rte_eth_dev_start(to));
	for (size_t i = 0; i < RTE_DIM(all_to_0); i++)
		all_to_0[i].mask = UINT64_MAX;
	ok(rte_eth_dev_rss_reta_update(to, all_to_0, RTE_DIM(all_to_0) * RTE_ETH_RETA_GROUP_SIZE));
	rig_connect(&path, rig_start("link=a", QUEUES, &rig_plain), to);
	for (uint16_t queue = 1; queue < QUEUES; queue++)
		while (rig_send(&path, queue, queue, 1) > 0)
			rig_receive(&path, queue);
	assert_in_range(rte_mempool_in_use_count(pool), 1, pool->size * 3 / 4);
	rig_drain(&path);
	rig_teardown(NULL);
	rte_mempool_free(pool);
}

static void
a_frame_need_only_fit_the_mbufs_of_its_own_queue(__rte_unused void **state)
{
	struct rte_mempool *small =
		rte_pktmbuf_pool_create("small", 1024, 0, 0, RTE_PKTMBUF_HEADROOM + RIG_FRAME, 0);
	uint16_t to = rig_probe(RAILS ",steer=handoff,rxq_node=[0,0,1,1]");
	struct rte_mbuf *pkt;
	unsigned int flow;

	rig_configure(to, QUEUES, RIG_DESCRIPTORS, &rig_rss);
	ok(rte_eth_rx_queue_setup(to, 0, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL, small));
	ok(rte_eth_dev_start(to));
	rig_connect(&path, rig_start(RAILS ",txq_node=[0,1]", 2, &rig_plain), to);
	send_every_flow();
	rig_drain(&path);
	for (uint16_t queue = 0; queue <= 1; queue++) {
		flow = flow_on_rail_0_for(queue);
		pkt = rig_packet(flow, path.sent[flow], IPPROTO_UDP);
		rte_pktmbuf_append(pkt, RIG_FRAME);
		assert_int_equal(rte_eth_tx_burst(path.from, 0, &pkt, 1), 1);
	}
	wait_until(rig_receive(&path, 0) == 0 && rig_receive(&path, 1) == 1);
	assert_int_equal(rig_xstat(to, "rx_q0_too_long_drops"), 1);
	rig_teardown(NULL);
	rte_mempool_free(small);
}

static void
a_stopped_queue_gives_its_rail_to_another(__rte_unused void **state)
{
	uint64_t lost = 0;

	begin();
	ok(rte_eth_dev_rx_queue_stop(path.to, 0));
	send_every_flow();
	rig_drain(&path);
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		lost += path.queue_of[flow] == 0;
	assert_int_equal(rig_xstat(path.to, "rx_q0_queue_stopped_drops"), lost);
	assert_int_equal(rig_xstat(path.to, "rx_missed_errors"), lost);

	ok(rte_eth_dev_rx_queue_start(path.to, 0));
	send_every_flow();
	rig_drain(&path);
	assert_int_equal(rig_xstat(path.to, "rx_missed_errors"), lost);
}

static void
a_stop_counts_what_waits_in_an_inbox(__rte_unused void **state)
{
	begin();
	rig_send(&path, 0, flow_on_rail_0_for(2), 1);
	assert_int_equal(rig_receive(&path, 0), 0);
	assert_int_equal(rte_eth_rx_queue_count(path.to, 2), RIG_BURST);
	ok(rte_eth_dev_stop(path.to));
	assert_int_equal(rig_xstat(path.to, "rx_missed_errors"), RIG_BURST);
}

static void
the_poller_and_then_the_owner_are_woken(__rte_unused void **state)
{
	struct rte_eth_conf conf = rig_rss;

	conf.intr_conf.rxq = 1;
	connect_ports(RAILS ",steer=handoff,rxq_node=[1,0,1,1]", &conf);
	send_every_flow();
	rig_drain(&path);
	ok(rte_eth_dev_rx_intr_enable(path.to, 1));
	ok(rte_eth_dev_rx_intr_enable(path.to, 3));
	rig_send(&path, 0, flow_on_rail_0_for(3), 1);
	assert_true(rig_is_woken(path.to, 1, RIG_PATIENCE_S * MS_PER_S));
	assert_int_equal(rig_receive(&path, 1), 0);
	assert_true(rig_is_woken(path.to, 3, RIG_PATIENCE_S * MS_PER_S));
	/* Packets that already wait wake it too. */
	ok(rte_eth_dev_rx_intr_enable(path.to, 3));
	assert_true(rig_is_woken(path.to, 3, RIG_PATIENCE_S * MS_PER_S));
	assert_false(rig_is_woken(path.to, 2, 0));
}

static void *
poll_two_queues(void *first)
{
	while (polling)
		if (rig_receive(&path, (uintptr_t)first) +
			    rig_receive(&path, (uintptr_t)first + 1) ==
		    0)
			usleep(1);
	return NULL;
}

static void
order_holds_while_pollers_change_under_load(__rte_unused void **state)
{
	const struct tack_rxq *rxq;
	unsigned int seed = 1;
	pthread_t threads[2];

	begin();
	rxq = rte_eth_devices[path.to].data->rx_queues[0];
	assert_true(!fenced || (rxq->gate.stages & TACK_STAGE_FENCE) != 0);
	polling = true;
	for (uintptr_t i = 0; i < RTE_DIM(threads); i++)
		ok(pthread_create(&threads[i], NULL, poll_two_queues, (void *)(2 * i)));
	for (unsigned int round = 0; round < 80; round++) {
		for (unsigned int i = 0; i < 8; i++)
			send_every_flow();
		ok(rte_pmd_tack_set_rxq_node(path.to, rand_r(&seed) % QUEUES, rand_r(&seed) % 2));
	}
	polling = false;
	for (size_t i = 0; i < RTE_DIM(threads); i++)
		ok(pthread_join(threads[i], NULL));
	rig_drain(&path);
}

static void *
wait_for_gate(void *gate)
{
	tack_gate_barrier();
	tack_gate_wait(gate);
	return NULL;
}

static void
a_gate_waits_for_a_burst_and_for_a_visitor(__rte_unused void **state)
{
	struct tack_gate gate;

	tack_gate_init(&gate);
	assert_false(tack_gate_visit(&gate));
	tack_gate_open(&gate);
	for (int visit = 0; visit <= 1; visit++) {
		uint32_t sequence = visit ? tack_gate_visit(&gate) : tack_gate_enter(&gate);
		pthread_t thread;

		ok(pthread_create(&thread, NULL, wait_for_gate, &gate));
		usleep(20000);
		assert_int_equal(pthread_tryjoin_np(thread, NULL), EBUSY);
		if (visit)
			tack_gate_end_visit(&gate);
		else
			tack_gate_leave(&gate, sequence);
		ok(pthread_join(thread, NULL));
	}
}

/* For this process alone, as a container's policy might. */
static int
refuse_membarrier(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { RTE_DIM(filter), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
		return -1;
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int
main(int argc, __rte_unused char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(flows_reach_the_same_queues_as_by_direct_steering),
		RIG_TEST(a_rail_is_polled_from_its_own_node),
		RIG_TEST(a_flow_keeps_its_order_when_its_queue_takes_the_rail_over),
		RIG_TEST(a_full_inbox_holds_the_sender_up_and_is_named_once),
		RIG_TEST(a_queue_that_asks_to_drop_holds_no_other_up),
		RIG_TEST(a_queue_delivers_only_mbufs_of_its_own_pool),
		RIG_TEST(hand_off_holds_no_more_mbufs_than_a_queue_reports),
		RIG_TEST(a_paused_queue_leaves_a_quarter_of_the_pool),
		RIG_TEST(a_frame_need_only_fit_the_mbufs_of_its_own_queue),
		RIG_TEST(a_stopped_queue_gives_its_rail_to_another),
		RIG_TEST(a_stop_counts_what_waits_in_an_inbox),
		RIG_TEST(the_poller_and_then_the_owner_are_woken),
		RIG_TEST(order_holds_while_pollers_change_under_load),
		RIG_TEST(a_gate_waits_for_a_burst_and_for_a_visitor),
	};

	fenced = argc > 1;
	if (fenced && refuse_membarrier() != 0) {
		puts("1..0 # SKIP needs seccomp");
		return 0;
	}
	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
