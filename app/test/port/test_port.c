/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A port on one rail: its counters, events, Tx backlog and public functions. */

#include <dirent.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <rte_bus_vdev.h>
#include <rte_interrupts.h>
#include <rte_malloc.h>

#include "rig.h"
#include "tack_lock.h"
#include "tack_queue.h"

#define TSO_PAYLOAD 1990
#define TSO_MSS 10
#define TCP_HEADERS 54

static struct rig_path path;

static void
loop_back(const char *devargs, uint16_t queues, const struct rte_eth_conf *conf)
{
	uint16_t port = rig_start(devargs, queues, conf);

	rig_connect(&path, port, port);
}

static void
pass_a_burst(uint16_t queue)
{
	assert_int_equal(rig_send(&path, queue, queue, 1), RIG_BURST);
	rig_drain(&path);
}

static void
counts_outlive_their_queues_until_a_reset(__rte_unused void **state)
{
	struct rte_eth_stats stats;

	loop_back("", 2, &rig_plain);
	pass_a_burst(0);
	pass_a_burst(1);
	ok(rte_eth_dev_stop(path.to));
	rig_configure(path.to, 1, 0, &rig_plain);
	ok(rte_eth_dev_start(path.to));
	wait_until(rig_rail(path.to, 0).up);
	pass_a_burst(0);
	ok(rte_eth_stats_get(path.to, &stats));
	assert_int_equal(stats.ipackets, 3 * RIG_BURST);
	assert_int_equal(stats.ibytes, 3 * RIG_BURST * RIG_FRAME);
	assert_int_equal(stats.opackets, stats.ipackets);
	assert_int_equal(stats.obytes, stats.ibytes);
	assert_int_equal(rig_xstat(path.to, "rx_q0_packets"), 2 * RIG_BURST);

	ok(rte_eth_stats_reset(path.to));
	assert_int_equal(rig_xstat(path.to, "rx_mini_cqes"), 0);
	pass_a_burst(0);
	assert_int_equal(rig_xstat(path.to, "rx_good_bytes"), RIG_BURST * RIG_FRAME);
	assert_int_equal(rig_xstat(path.to, "tx_q0_packets"), RIG_BURST);
}

static void
every_xstat_has_its_own_name(__rte_unused void **state)
{
	uint16_t port = rig_start("link=a,link=b", 12, &rig_plain);
	int count = rte_eth_xstats_get_names(port, NULL, 0);
	struct rte_eth_xstat_name *names = calloc(count, sizeof(*names));
	struct rte_eth_xstat few[20];

	assert_int_equal(rte_eth_xstats_get_names(port, names, count), count);
	assert_int_equal(rte_eth_xstats_get(port, few, RTE_DIM(few)), count);
	for (int i = 0; i < count; i++) {
		assert_null(strstr(names[i].name, "null"));
		for (int j = 0; j < i; j++)
			assert_string_not_equal(names[i].name, names[j].name);
	}
	free(names);
}

static void
settings_change_while_forwarding_and_outlive_a_restart(__rte_unused void **state)
{
	loop_back("inline=never", 2, &rig_plain);
	ok(rte_pmd_tack_set_inline(path.to, 1, " Always "));
	ok(rte_pmd_tack_set_compression(path.to, false));
	for (unsigned int round = 1; round <= 2; round++) {
		pass_a_burst(0);
		pass_a_burst(1);
		assert_int_equal(rig_txq(path.to, 0).pointer_packets, round * RIG_BURST);
		assert_int_equal(rig_txq(path.to, 1).inline_packets, round * RIG_BURST);
		assert_int_equal(rig_rxq(path.to, 1).full_cqes, round * RIG_BURST);
		assert_string_equal(rig_txq(path.to, 1).setting, "always");
		ok(rte_eth_dev_stop(path.to));
		assert_string_equal(rig_rail(path.to, 0).detail, "the port is stopped");
		rig_configure(path.to, 2, 0, &rig_plain);
		ok(rte_eth_dev_start(path.to));
		wait_until(rig_rail(path.to, 0).up);
	}
	ok(rte_pmd_tack_set_inline(path.to, RTE_PMD_TACK_ALL_QUEUES, "0x40"));
	assert_string_equal(rig_txq(path.to, 0).mode, "64");
}

static void
the_functions_say_what_is_wrong(__rte_unused void **state)
{
	uint16_t port = rig_start("", 1, &rig_plain), other;
	struct rte_pmd_tack_decision decision;
	struct rte_pmd_tack_rail_info rail;
	struct rte_pmd_tack_rxq_info rxq;

	assert_int_equal(rte_pmd_tack_get_rail(port + 1, 0, &rail), -ENODEV);
	assert_int_equal(rte_pmd_tack_dump(UINT16_MAX, stdout), -ENODEV);
	assert_int_equal(rte_pmd_tack_get_rail(port, 1, &rail), -ERANGE);
	assert_int_equal(rte_pmd_tack_get_rxq(port, RTE_PMD_TACK_ALL_QUEUES, &rxq), -ERANGE);
	assert_int_equal(rte_pmd_tack_get_history(port, 1, &decision, 1), -ERANGE);
	assert_int_equal(rte_pmd_tack_set_inline(port, 1, "auto"), -ERANGE);
	assert_int_equal(rte_pmd_tack_set_rail_enabled(port, UINT16_MAX, true), -ERANGE);
	assert_int_equal(rte_pmd_tack_get_port(port, NULL), -EINVAL);
	assert_int_equal(rte_pmd_tack_dump_history(port, NULL), -EINVAL);
	assert_int_equal(rte_pmd_tack_set_inline(port, 0, "often"), -EINVAL);
	assert_int_equal(rte_pmd_tack_set_rxq_node(port, 0, -2), -EINVAL);
	assert_int_equal(rte_pmd_tack_set_txq_node(port, 0, 128), -EINVAL);

	if (rte_vdev_init("net_null0", "") != 0)
		skip();
	ok(rte_eth_dev_get_port_by_name("net_null0", &other));
	assert_int_equal(rte_pmd_tack_set_compression(other, true), -ENOTSUP);
	ok(rte_vdev_uninit("net_null0"));
}

static void
reports_cope_with_queues_that_are_not_set_up(__rte_unused void **state)
{
	uint16_t port = rig_probe("link=a@1,txq_node=[auto,5]");
	char text[1 << 16] = "";
	FILE *file = fmemopen(text, sizeof(text) - 1, "w");

	ok(rte_eth_dev_priv_dump(port, file));
	ok(rte_eth_dev_configure(port, 1, 2, &rig_plain));
	assert_int_equal(rte_eth_dev_start(port), -EINVAL);
	ok(rte_pmd_tack_dump(port, file));
	ok(rte_pmd_tack_dump_history(port, file));
	ok(rte_pmd_tack_dump_topology(port, file));
	fclose(file);
	assert_non_null(strstr(text, "-a, node 1, down: the port is stopped"));
	assert_non_null(strstr(text, "5 (set)"));
	assert_non_null(strstr(text, "Tx queue 1 on rail 0: mode auto, setting inline"));
	assert_non_null(strstr(text, "Node 0 sends on rail 0"));
}

struct watch {
	atomic_int up;
	atomic_int down;
	atomic_bool elsewhere; /* called on another thread than the interrupt thread */
	bool close_when_down;
};

static int
on_link(uint16_t port, __rte_unused enum rte_eth_event_type type, void *argument,
	__rte_unused void *result)
{
	struct watch *watch = argument;
	struct rte_eth_link link;
	bool up = rte_eth_link_get_nowait(port, &link) == 0 && link.link_status != 0;

	if (rte_thread_is_intr() == 0)
		watch->elsewhere = true;
	if (!up && watch->close_when_down && rte_eth_dev_stop(port) == 0)
		rte_eth_dev_close(port);
	++*(up ? &watch->up : &watch->down);
	return 0;
}

static void
link_events_come_on_the_interrupt_thread(__rte_unused void **state)
{
	static struct watch watch;
	uint16_t port = rig_start("link=a", 1, &(struct rte_eth_conf){ .intr_conf.lsc = 1 }), peer;

	ok(rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_LSC, on_link, &watch));
	peer = rig_start("link=a", 1, &rig_plain);
	wait_until(watch.up == 1);
	ok(rte_eth_dev_set_link_down(port));
	wait_until(watch.down == 1);
	ok(rte_eth_dev_set_link_up(port));
	wait_until(watch.up == 2);

	watch.close_when_down = true;
	ok(rte_eth_dev_stop(peer));
	wait_until(watch.down == 2);
	assert_false(rte_eth_dev_is_valid_port(port));
	assert_false(watch.elsewhere);
}

static struct rte_mbuf *
tso_packet(void)
{
	struct rte_mbuf *pkt = rig_packet(0, 0, IPPROTO_TCP);

	rte_pktmbuf_append(pkt, TCP_HEADERS + TSO_PAYLOAD - RIG_FRAME);
	pkt->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
	pkt->tx_offload = rte_mbuf_tx_offload(14, 20, 20, TSO_MSS, 0, 0, 0);
	return pkt;
}

/* Sends until the ring is full, which leaves frames in the backlog. Returns all that it made. */
static unsigned int
fill_with_segments(void)
{
	const struct rte_eth_conf conf = { .txmode.offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO };
	unsigned int frames = 0;
	struct rte_mbuf *pkt;

	loop_back("inline=never", 1, &conf);
	for (pkt = tso_packet(); rte_eth_tx_burst(path.to, 0, &pkt, 1) == 1; pkt = tso_packet())
		frames += TSO_PAYLOAD / TSO_MSS;
	assert_int_equal(pkt->pkt_len, TCP_HEADERS + TSO_PAYLOAD);
	rte_pktmbuf_free(pkt);
	assert_in_range(rig_xstat(path.to, "tx_good_packets"), 1, frames - 1);
	return frames;
}

static unsigned int
take_segments(unsigned int *taken)
{
	struct rte_mbuf *pkt;

	while (rte_eth_rx_burst(path.to, 0, &pkt, 1) == 1) {
		const struct rte_tcp_hdr *tcp = rte_pktmbuf_mtod_offset(pkt, void *, 34);

		assert_int_equal(rte_be_to_cpu_32(tcp->sent_seq),
				 (*taken)++ * TSO_MSS % TSO_PAYLOAD);
		rte_pktmbuf_free(pkt);
	}
	return *taken;
}

static void
a_backlog_leaves_without_another_burst(__rte_unused void **state)
{
	unsigned int frames = fill_with_segments(), taken = 0;

	wait_until(take_segments(&taken) == frames);
}

static tack_burst_t rails_burst;
static atomic_bool burst_entered, burst_left;

static uint16_t
slow_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	if (!atomic_exchange(&burst_entered, true)) {
		usleep(50000);
		burst_left = true;
	}
	return rails_burst(queue, pkts, count);
}

/* After a quiesce, a link unmaps the rings of a peer that has left. */
static void
a_quiesce_waits_for_the_timer_that_sends_a_backlog(__rte_unused void **state)
{
	unsigned int frames = fill_with_segments(), taken = 0;
	struct tack_port *port = tack_port_find(path.to);

	rails_burst = port->txqs[0]->rails[0]->burst;
	port->txqs[0]->rails[0]->burst = slow_burst;
	tack_port_unlock(port);
	wait_until(burst_entered);
	tack_port_quiesce(port);
	assert_true(burst_left);
	wait_until(take_segments(&taken) == frames);
}

static void
a_stop_delivers_the_backlog(__rte_unused void **state)
{
	unsigned int frames = fill_with_segments(), taken = 0;

	ok(rte_eth_dev_tx_queue_stop(path.to, 0));
	wait_until(take_segments(&taken) == frames);
	assert_int_equal(rig_xstat(path.to, "tx_errors"), 0);
}

static void
an_impossible_offload_is_counted_and_holds_nothing_up(__rte_unused void **state)
{
	const struct rte_eth_conf conf = { .txmode.offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO };
	struct rte_mbuf *pkts[] = { rig_packet(0, 0, IPPROTO_UDP), tso_packet(),
				    rig_packet(0, 1, IPPROTO_UDP) };

	loop_back("", 1, &conf);
	pkts[1]->tso_segsz = 0;
	assert_int_equal(rte_eth_tx_prepare(path.to, 0, pkts, 3), 1);
	assert_int_equal(rte_errno, EINVAL);
	assert_int_equal(rte_eth_tx_burst(path.to, 0, pkts, 3), 3);
	path.sent[0] = 2;
	rig_drain(&path);
	assert_int_equal(rig_xstat(path.to, "tx_bad_offload_drops"), 1);
	assert_int_equal(rig_xstat(path.to, "tx_errors"), 1);
}

static uint32_t
type_on_arrival(uint16_t port, bool split)
{
	struct rte_mbuf *pkt = rig_packet(0, 0, IPPROTO_UDP);
	uint32_t type;

	if (split) {
		struct rte_mbuf *tail = rte_pktmbuf_copy(pkt, rig_pool, 20, UINT32_MAX);

		memset(rte_pktmbuf_mtod_offset(pkt, void *, 20), 0xff, RIG_FRAME - 20);
		ok(rte_pktmbuf_trim(pkt, RIG_FRAME - 20));
		ok(rte_pktmbuf_chain(pkt, tail));
	}
	pkt->packet_type = RTE_PTYPE_L2_ETHER_LLDP;
	assert_int_equal(rte_eth_tx_burst(port, 0, &pkt, 1), 1);
	assert_int_equal(rte_eth_rx_burst(port, 0, &pkt, 1), 1);
	type = pkt->packet_type;
	rte_pktmbuf_free(pkt);
	return type;
}

/* net_ring leaves a packet the type that its sender wrote, which here stands for a device's. */
static void
software_parses_types_once_the_application_asks(__rte_unused void **state)
{
	const uint32_t udp = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP;

	if (rte_vdev_init("net_ring0", "") != 0)
		skip();
	for (int by_list = 0; by_list <= 1; by_list++) {
		uint16_t port = rig_start("port=net_ring0", 1, &rig_plain);

		assert_int_equal(type_on_arrival(port, false), RTE_PTYPE_L2_ETHER_LLDP);
		if (by_list)
			assert_true(rte_eth_dev_get_supported_ptypes(port, RTE_PTYPE_L3_MASK, NULL,
								     0) > 0);
		else
			ok(rte_eth_dev_set_ptypes(port, RTE_PTYPE_L3_MASK, NULL, 0));
		for (unsigned int i = 0; i < 20; i++)
			assert_int_equal(type_on_arrival(port, i % 10 == 9), udp);
		ok(rte_eth_dev_set_ptypes(port, RTE_PTYPE_UNKNOWN, NULL, 0));
		assert_int_equal(type_on_arrival(port, false), RTE_PTYPE_L2_ETHER_LLDP);
		rig_teardown(NULL);
	}
	ok(rte_vdev_uninit("net_ring0"));
}

/* The device is a Tack port too, since DPDK's virtual ones have no interrupts to speak of. */
static void
a_device_wakes_the_port_above_it(__rte_unused void **state)
{
	const struct rte_eth_conf conf = { .intr_conf.rxq = 1 };
	uint16_t port;

	rig_probe("");
	port = rig_start("port=net_tack0", 2, &conf);
	for (unsigned int round = 0; round < 2; round++) {
		rig_connect(&path, port, port);
		wait_until(rte_eth_dev_rx_intr_enable(port, 1) == 0 && !rig_is_woken(port, 1, 5));
		assert_int_equal(rig_send(&path, 1, 0, 1), RIG_BURST);
		assert_true(rig_is_woken(port, 1, RIG_PATIENCE_S * MS_PER_S));
		ok(rte_eth_dev_rx_intr_enable(port, 1));
		assert_true(rig_is_woken(port, 1, 0));
		ok(rte_eth_dev_rx_intr_disable(port, 1));
		rig_drain(&path);
		ok(rte_eth_dev_stop(port));
		ok(rte_eth_dev_start(port));
	}
}

static size_t
resources_in_use(void)
{
	DIR *folder = opendir("/proc/self/fd");
	struct rte_malloc_socket_stats heap;
	size_t count = 0;

	while (readdir(folder) != NULL)
		count++;
	closedir(folder);
	ok(rte_malloc_get_socket_stats(0, &heap));
	return count + heap.alloc_count;
}

static void
attach_and_detach(void)
{
	struct rte_eth_conf conf = rig_rss;

	conf.intr_conf.rxq = 1;
	loop_back("steer=handoff", 4, &conf);
	rig_send(&path, 0, 0, RIG_BURST);
	rig_receive(&path, 0);
	assert_int_not_equal(rte_vdev_init("net_tack9", "link=rig-fails,port=absent"), 0);
	rig_teardown(NULL);
}

static void
attaching_and_detaching_leave_nothing(__rte_unused void **state)
{
	size_t before;

	attach_and_detach();
	before = resources_in_use();
	for (unsigned int i = 0; i < 5; i++)
		attach_and_detach();
	/* The descriptor for events may stay behind, for the next port. */
	assert_in_range(resources_in_use(), before - 1, before + 1);
	assert_int_equal(rte_eth_dev_count_total(), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(counts_outlive_their_queues_until_a_reset),
		RIG_TEST(every_xstat_has_its_own_name),
		RIG_TEST(settings_change_while_forwarding_and_outlive_a_restart),
		RIG_TEST(the_functions_say_what_is_wrong),
		RIG_TEST(reports_cope_with_queues_that_are_not_set_up),
		RIG_TEST(a_backlog_leaves_without_another_burst),
		RIG_TEST(a_quiesce_waits_for_the_timer_that_sends_a_backlog),
		RIG_TEST(a_stop_delivers_the_backlog),
		RIG_TEST(an_impossible_offload_is_counted_and_holds_nothing_up),
		RIG_TEST(software_parses_types_once_the_application_asks),
		RIG_TEST(a_device_wakes_the_port_above_it),
		RIG_TEST(attaching_and_detaching_leave_nothing),
		RIG_TEST(link_events_come_on_the_interrupt_thread),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
