/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Which rail a queue uses: by its lcore's node, by the user's word, and when rails fail. */

#include <rte_alarm.h>
#include <rte_bus_vdev.h>

#include "link/link_rail.h"
#include "rails/link/link_kind.h"
#include "rig.h"
#include "tack_gate.h"
#include "tack_lock.h"
#include "tack_node.h"
#include "tack_notify.h"

#define TWO_NODES "link=a@0,link=b@1"

static struct rig_path path;

static void
connect_ports(const char *sender, const char *receiver, uint16_t queues)
{
	rig_connect(&path, rig_start(sender, queues, &rig_plain),
		    rig_start(receiver, queues, &rig_plain));
}

/* Sends a burst, and returns the rail that carried all of it. */
static unsigned int
carrier(uint16_t queue)
{
	struct rte_pmd_tack_port_info info;
	uint64_t before[TACK_MAX_RAILS];

	ok(rte_pmd_tack_get_port(path.to, &info));
	for (uint16_t i = 0; i < info.rails; i++)
		before[i] = rig_rail(path.to, i).rx_packets;
	wait_until(rig_send(&path, queue, queue, 1) > 0);
	rig_drain(&path);
	for (uint16_t i = 0; i < info.rails; i++)
		if (rig_rail(path.to, i).rx_packets == before[i] + RIG_BURST)
			return i;
	return UINT_MAX;
}

static void
set_peer_rail(uint16_t rail, bool up)
{
	ok(rte_pmd_tack_set_rail_enabled(path.to, rail, up));
	wait_until(rig_rail(path.from, rail).up == up && rig_rail(path.to, rail).up == up);
}

static void
a_queue_follows_its_lcore(__rte_unused void **state)
{
	connect_ports(TWO_NODES, TWO_NODES, 2);
	assert_int_equal(rig_txq(path.from, 0).node, RTE_PMD_TACK_ANY_NODE);
	rig_become(1, 1);
	assert_int_equal(carrier(0), 1);
	assert_int_equal(rig_txq(path.from, 0).node, 1);
	rig_become(0, 0);
	assert_int_equal(carrier(1), 0);
	/* One burst from elsewhere does not move a queue, but many do. */
	assert_int_equal(carrier(0), 1);
	wait_until(carrier(0) == 0);
	assert_int_equal(rig_xstat(path.from, "tx_rail_moves"), 1);
}

static void
a_queue_that_two_nodes_share_comes_to_rest(__rte_unused void **state)
{
	struct tack_learned node;
	unsigned int seed = 1, moves = 0;

	tack_learned_init(&node);
	for (unsigned int i = 0; i < 1000000; i++)
		moves += tack_learned_observe(&node, rand_r(&seed) % 2);
	assert_in_range(moves, 1, 6);
}

static void
the_user_overrides_the_lcore(__rte_unused void **state)
{
	connect_ports("link=a@0,link=b@77,txq_node=[77]", TWO_NODES, 2);
	assert_int_equal(carrier(0), 1);
	assert_int_equal(carrier(1), 0);
	ok(rte_pmd_tack_set_txq_node(path.from, 0, RTE_PMD_TACK_ANY_NODE));
	ok(rte_pmd_tack_set_txq_node(path.from, 1, 77));
	assert_int_equal(carrier(0), 0);
	assert_int_equal(carrier(1), 1);
	assert_true(rig_txq(path.from, 1).node_fixed);
}

static void
policies_deal_lcores_or_queues(__rte_unused void **state)
{
	connect_ports("link=a@0,link=b@0,link=c@1", "link=a,link=b,link=c", 4);
	for (uint16_t queue = 0; queue < 4; queue++) {
		rig_become(queue / 2, 0);
		assert_int_equal(carrier(queue), queue / 2);
	}
	connect_ports("link=d@0,link=e@0,link=f@1,policy=round_robin", "link=d,link=e,link=f", 4);
	for (uint16_t queue = 0; queue < 4; queue++)
		assert_int_equal(carrier(queue), queue % 3);
	connect_ports("link=g@0,link=h@0,link=i@1,policy=round_robin,merge=phb",
		      "link=g,link=h,link=i", 4);
	for (uint16_t queue = 0; queue < 4; queue++)
		assert_int_equal(carrier(queue), queue % 2);
}

/* As after testpmd's "start tx_first". */
static void
lcores_take_turns_after_one_has_used_every_queue(__rte_unused void **state)
{
	connect_ports("link=a@0,link=b@0", "link=a,link=b", 2);
	assert_int_equal(carrier(0), 0);
	assert_int_equal(carrier(1), 0);
	for (uint16_t queue = 0; queue < 2; queue++) {
		rig_become(1 + queue, 0);
		for (unsigned int i = 0; i < 4 * TACK_BURSTS_PER_LOOK; i++)
			carrier(queue);
		assert_int_equal(carrier(queue), 1 - queue);
	}
}

static void
threads_that_are_no_lcores_spread_by_queue(__rte_unused void **state)
{
	connect_ports("link=a@0,link=b@0", "link=a,link=b", 2);
	rig_become(LCORE_ID_ANY, 0);
	assert_int_equal(carrier(0), 0);
	assert_int_equal(carrier(1), 1);
}

static void
note_alarm(void *rung)
{
	*(atomic_bool *)rung = true;
}

/* Some drivers, such as iavf, wait in their control operations for the interrupt thread. */
static void
a_control_operation_does_not_hold_the_interrupt_thread_up(__rte_unused void **state)
{
	static atomic_bool rung;
	struct tack_port *port;

	connect_ports(TWO_NODES, TWO_NODES, 1);
	port = tack_port_lock(&rte_eth_devices[path.from]);
	tack_port_notify(port, TACK_EVENT_STATE);
	ok(rte_pmd_tack_set_rail_enabled(path.to, 0, false));
	ok(rte_eal_alarm_set(20000, note_alarm, &rung));
	for (unsigned int ms = 0; !rung && ms < RIG_PATIENCE_S * MS_PER_S; ms++)
		usleep(1000);
	bool rung_while_locked = rung;

	tack_port_unlock(port);
	assert_true(rung_while_locked);
	/* What it had to put off is not forgotten. */
	wait_until(atomic_load(&port->live_rails) == RTE_BIT32(1));
}

/* A link's thread holds its lock while it frees a dead peer's memory. */
static void
a_busy_link_does_not_hold_failover_up(__rte_unused void **state)
{
	struct tack_port *port;
	struct link_rail *link;

	connect_ports(TWO_NODES, TWO_NODES, 1);
	port = tack_port_of(&rte_eth_devices[path.from]);
	link = port->rails[1].rail.priv;
	pthread_mutex_lock(&link->lock);
	ok(rte_pmd_tack_set_rail_enabled(path.to, 0, false));
	for (unsigned int ms = 0;
	     port->live_rails != RTE_BIT32(1) && ms < RIG_PATIENCE_S * MS_PER_S; ms++)
		usleep(1000);
	uint32_t live = port->live_rails;

	pthread_mutex_unlock(&link->lock);
	assert_int_equal(live, RTE_BIT32(1));
}

static void
a_port_restarts_without_a_rail_that_is_gone(__rte_unused void **state)
{
	uint16_t from;

	if (rte_vdev_init("net_null0", "") != 0)
		skip();
	from = rig_start("port=net_null0@0,link=a@1", 2, &rig_plain);
	path = (struct rig_path){ .from = from, .to = rig_start("link=a", 2, &rig_plain) };
	ok(rte_vdev_uninit("net_null0"));
	for (unsigned int round = 0; round < 2; round++) {
		ok(rte_eth_dev_stop(from));
		if (round == 1)
			rig_configure(from, 2, 0, &rig_rss);
		wait_until(!rig_rail(path.to, 0).up);
		ok(rte_eth_dev_start(from));
		wait_until(rig_rail(from, 1).up && rig_rail(path.to, 0).up);
		assert_int_equal(carrier(1), 0);
	}
	assert_non_null(strstr(rig_rail(from, 0).detail, "removed"));
	ok(rte_eth_dev_tx_queue_stop(from, 0));
	ok(rte_eth_dev_rx_queue_stop(from, 0));
	ok(rte_pmd_tack_set_rail_enabled(from, 1, false));
	assert_int_equal(rig_send(&path, 1, 1, 1), 0);
	assert_int_equal(rte_eth_tx_done_cleanup(from, 1, 0) < 0, false);
}

static void
queues_leave_a_failed_rail_and_return(__rte_unused void **state)
{
	struct rte_eth_link link;

	connect_ports("link=a@0,link=b@1,link=c@1,txq_node=[0,1]", "link=a,link=b,link=c", 2);
	assert_int_equal(carrier(1), 1);
	set_peer_rail(1, false);
	assert_int_equal(carrier(1), 2);
	assert_int_equal(carrier(0), 0);
	set_peer_rail(2, false);
	assert_int_equal(carrier(1), 0);
	ok(rte_eth_link_get_nowait(path.from, &link));
	assert_int_equal(link.link_status, RTE_ETH_LINK_UP);
	set_peer_rail(0, false);
	ok(rte_eth_link_get_nowait(path.from, &link));
	assert_int_equal(link.link_status, RTE_ETH_LINK_DOWN);
	assert_int_equal(rig_send(&path, 1, 1, 1), 0);
	for (uint16_t rail = 0; rail < 3; rail++)
		set_peer_rail(rail, true);
	assert_int_equal(carrier(1), 1);
}

static void
a_queue_drains_before_it_moves(__rte_unused void **state)
{
	connect_ports(TWO_NODES ",txq_node=1", TWO_NODES, 1);
	/* The receiver polls rail 0 first, so later packets there would overtake these. */
	assert_int_equal(rig_send(&path, 0, 0, 1), RIG_BURST);
	ok(rte_pmd_tack_set_txq_node(path.from, 0, 0));
	assert_int_equal(rig_send(&path, 0, 0, 1), 0);
	rig_drain(&path);
	assert_int_equal(carrier(0), 0);

	/* And so on the way back. */
	assert_int_equal(rig_send(&path, 0, 0, 1), RIG_BURST);
	ok(rte_pmd_tack_set_txq_node(path.from, 0, 1));
	rig_drain(&path);
	assert_int_equal(carrier(0), 1);
}

static void
a_remote_rail_gets_its_share_of_a_busy_queue(__rte_unused void **state)
{
	rig_connect(&path, rig_start(TWO_NODES ",txq_node=[0,1]", 2, &rig_plain),
		    rig_start(TWO_NODES ",rxq_node=1", 1, &rig_plain));
	for (unsigned int i = 0; i < 400; i++) {
		rig_send(&path, 0, 0, 1);
		rig_send(&path, 1, 1, 1);
		assert_int_equal(rig_receive(&path, 0), RIG_BURST);
	}
	assert_int_equal(rig_xstat(path.to, "rx_local_packets"), 300 * RIG_BURST);
	assert_int_equal(rig_xstat(path.to, "rx_remote_packets"), 100 * RIG_BURST);
	assert_int_equal(path.received[0], 100 * RIG_BURST);
	assert_int_equal(rig_xstat(path.to, "rx_good_bytes"), 400 * RIG_BURST * RIG_FRAME);
}

static void
one_rail_on_another_node_counts_as_remote(__rte_unused void **state)
{
	connect_ports("link=a", "link=a@1", 1);
	carrier(0);
	assert_int_equal(rig_rxq(path.to, 0).remote_packets, RIG_BURST);
	assert_int_equal(rig_rxq(path.to, 0).local_packets, 0);
	assert_int_equal(rte_eth_dev_socket_id(rig_probe("link=b@77")), 0);
}

static int
refuse_to_start(__rte_unused struct tack_rail *rail, __rte_unused const struct tack_rail_conf *conf)
{
	return -EIO;
}

static void
a_failed_start_undoes_the_other_rails(__rte_unused void **state)
{
	uint16_t from = rig_probe(TWO_NODES), to = rig_start(TWO_NODES, 1, &rig_plain);
	struct tack_port *port = tack_port_of(&rte_eth_devices[from]);
	struct tack_rail *first = &port->rails[0].rail;
	static struct tack_rail_ops broken;

	broken = tack_link_rail;
	broken.start = refuse_to_start;
	rig_configure(from, 1, 0, &rig_plain);
	tack_port_lock(&rte_eth_devices[from])->rails[1].rail.ops = &broken;
	tack_port_unlock(port);
	assert_int_equal(rte_eth_dev_start(from), -EIO);

	struct tack_rail_state left;

	first->ops->get_state(first, &left);
	assert_non_null(strstr(left.detail, "stopped"));
	broken.start = tack_link_rail.start;
	ok(rte_eth_dev_start(from));
	rig_connect(&path, from, to);
	assert_int_equal(carrier(0), 0);
}

static void
queues_share_a_rail_that_has_too_few(__rte_unused void **state)
{
	uint16_t from = rig_probe(TWO_NODES ",txq_node=[0,1,1]");

	tack_port_of(&rte_eth_devices[from])->rails[1].rail.caps.max_tx_queues = 1;
	rig_configure(from, 3, 0, &rig_plain);
	ok(rte_eth_dev_start(from));
	rig_connect(&path, from, rig_start(TWO_NODES, 3, &rig_plain));
	assert_int_equal(carrier(0), 0);
	/* Stopping the queue with the shared one's number stops no other. */
	ok(rte_eth_dev_tx_queue_stop(from, 0));
	assert_int_equal(carrier(1), 1);
	assert_int_equal(carrier(2), 1);
	assert_int_equal(path.queue_of[2], 0);
	assert_true(rte_eth_tx_done_cleanup(from, 2, 0) >= 0);
	ok(rte_eth_dev_stop(from));
	for (uint16_t queue = 0; queue < 3; queue++) {
		assert_int_equal(rig_txq(from, queue).packets, RIG_BURST);
		assert_int_equal(rig_txq(from, queue).bytes, RIG_BURST * RIG_FRAME);
	}
}

static void
a_queue_leaves_a_shared_one_that_others_keep_busy(__rte_unused void **state)
{
	uint16_t from = rig_probe(TWO_NODES ",txq_node=1");

	tack_port_of(&rte_eth_devices[from])->rails[1].rail.caps.max_tx_queues = 1;
	rig_configure(from, 2, 0, &rig_plain);
	ok(rte_eth_dev_start(from));
	rig_connect(&path, from, rig_start(TWO_NODES, 1, &rig_plain));
	assert_int_equal(rig_send(&path, 0, 0, 1), RIG_BURST);
	ok(rte_pmd_tack_set_txq_node(from, 0, 0));
	assert_int_equal(rig_send(&path, 0, 0, 1), 0);
	assert_int_equal(rig_send(&path, 1, 1, 1), RIG_BURST);
	assert_int_equal(rig_receive(&path, 0), RIG_BURST);
	assert_int_equal(rig_send(&path, 0, 0, 1), RIG_BURST);
	rig_drain(&path);
}

static void
eight_rails_serve_eight_nodes(__rte_unused void **state)
{
	const char *rails =
		"link=0@0,link=1@1,link=2@2,link=3@3,link=4@4,link=5@5,link=6@6,link=7@7";

	connect_ports(rails, rails, TACK_MAX_RAILS);
	for (uint16_t queue = 0; queue < TACK_MAX_RAILS; queue++) {
		rig_become(queue, TACK_MAX_RAILS - 1 - queue);
		assert_int_equal(carrier(queue), TACK_MAX_RAILS - 1 - queue);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_queue_follows_its_lcore),
		RIG_TEST(a_queue_that_two_nodes_share_comes_to_rest),
		RIG_TEST(the_user_overrides_the_lcore),
		RIG_TEST(policies_deal_lcores_or_queues),
		RIG_TEST(lcores_take_turns_after_one_has_used_every_queue),
		RIG_TEST(threads_that_are_no_lcores_spread_by_queue),
		RIG_TEST(a_control_operation_does_not_hold_the_interrupt_thread_up),
		RIG_TEST(a_busy_link_does_not_hold_failover_up),
		RIG_TEST(a_port_restarts_without_a_rail_that_is_gone),
		RIG_TEST(queues_leave_a_failed_rail_and_return),
		RIG_TEST(a_queue_drains_before_it_moves),
		RIG_TEST(a_remote_rail_gets_its_share_of_a_busy_queue),
		RIG_TEST(one_rail_on_another_node_counts_as_remote),
		RIG_TEST(a_failed_start_undoes_the_other_rails),
		RIG_TEST(queues_share_a_rail_that_has_too_few),
		RIG_TEST(a_queue_leaves_a_shared_one_that_others_keep_busy),
		RIG_TEST(eight_rails_serve_eight_nodes),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
