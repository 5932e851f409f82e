/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a link has accepted arrives, whole and in order, and its mbufs add up. */

#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>

#include "../port/rig.h"
#include "link/link_rail.h"
#include "pool.h"
#include "tack_lock.h"
#include "tack_queue.h"
#include "tack_stats.h"

#define DESCRIPTORS 256
#define QUEUES 4
#define JUMBO 9000
#define JUMBO_MBUFS 5
#define LABEL_AT (RIG_FRAME - 2 * sizeof(uint32_t)) /* rig_packet()'s flow and number */

static const char *const rungs[] = { "link=a,inline=always", "link=a,inline=never",
				     "link=a,inline=never,lend=1" };

static uint16_t from, to, rx_queues;
static uint32_t sent[RIG_FLOWS], received[RIG_FLOWS];
static _Atomic uint32_t sent_total, received_total, wrong;
static bool gaps_allowed;
static struct rte_mempool *small_pool;

static uint16_t
start(const char *devargs, uint16_t queues, struct rte_mempool *pool, uint64_t lossy)
{
	struct rte_eth_conf conf = queues > 1 ? rig_rss : rig_plain;
	const uint16_t port = rig_probe(devargs);

	conf.rxmode.mtu = JUMBO;
	conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_SCATTER;
	conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	ok(rte_eth_dev_configure(port, queues, 1, &conf));
	for (uint16_t i = 0; i < queues; i++)
		ok(rte_eth_rx_queue_setup(port, i, DESCRIPTORS, SOCKET_ID_ANY,
					  &(struct rte_eth_rxconf){ .rx_drop_en = lossy >> i & 1 },
					  pool));
	ok(rte_eth_tx_queue_setup(port, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL));
	ok(rte_eth_dev_start(port));
	return port;
}

static void
await_link(void)
{
	wait_until(rig_rail(from, 0).up && rig_rail(to, 0).up);
}

/* In place of any earlier ports. */
static void
connect_with(const char *devargs, uint16_t queues, struct rte_mempool *rx_pool, uint64_t lossy)
{
	rig_teardown(NULL);
	memset(sent, 0, sizeof(sent));
	memset(received, 0, sizeof(received));
	sent_total = received_total = wrong = 0;
	gaps_allowed = lossy != 0;
	rx_queues = queues;
	to = start(devargs, queues, rx_pool, lossy);
	from = start(devargs, 1, rig_pool, 0);
	await_link();
}

static void
connect_ports(const char *devargs, uint16_t queues)
{
	connect_with(devargs, queues, rig_pool, 0);
}

/* After the head, every byte is the low one of its number. */
static struct rte_mbuf *
make(struct rte_mempool *pool, unsigned int flow, uint32_t length)
{
	struct rte_mbuf *head = rig_packet(flow, sent[flow], IPPROTO_UDP);
	struct rte_mbuf *first = rte_pktmbuf_alloc(pool), *part = first;

	for (uint32_t step;;) {
		assert_non_null(part);
		step = RTE_MIN(length, rte_pktmbuf_tailroom(part));
		memset(rte_pktmbuf_append(part, step), (uint8_t)sent[flow], step);
		if (part != first)
			rte_pktmbuf_chain(first, part);
		length -= step;
		if (length == 0)
			break;
		part = rte_pktmbuf_alloc(pool);
	}
	memcpy(rte_pktmbuf_mtod(first, void *), rte_pktmbuf_mtod(head, void *), RIG_FRAME);
	rte_pktmbuf_free(head);
	return first;
}

static bool
note_sent(struct rte_mbuf *pkt, unsigned int flow, bool taken)
{
	if (!taken)
		rte_pktmbuf_free(pkt);
	sent[flow] += taken;
	sent_total += taken;
	return taken;
}

/* Sends up to `most` packets over so many flows, until one is refused. Returns how many went. */
static uint32_t
send_some(struct rte_mempool *pool, uint32_t most, uint32_t length, unsigned int flows)
{
	uint32_t count = 0;

	for (; count < most; count++) {
		const unsigned int flow = sent_total % flows;
		struct rte_mbuf *pkt = make(pool, flow, length);

		if (!note_sent(pkt, flow, rte_eth_tx_burst(from, 0, &pkt, 1) == 1))
			break;
	}
	return count;
}

static void
check(const struct rte_mbuf *pkt)
{
	uint32_t label[2], at = RIG_FRAME;

	memcpy(label, rte_pktmbuf_mtod_offset(pkt, void *, LABEL_AT), sizeof(label));
	label[0] %= RIG_FLOWS;
	wrong += gaps_allowed ? label[1] < received[label[0]] : label[1] != received[label[0]];
	received[label[0]] = label[1] + 1;
	for (; pkt != NULL; pkt = pkt->next, at = 0)
		for (; at < pkt->data_len; at++)
			if (rte_pktmbuf_mtod(pkt, uint8_t *)[at] != (uint8_t)label[1])
				wrong++;
}

static uint16_t
receive(uint16_t queue)
{
	struct rte_mbuf *pkts[RIG_BURST];
	const uint16_t count = rte_eth_rx_burst(to, queue, pkts, RIG_BURST);

	for (uint16_t i = 0; i < count; i++)
		check(pkts[i]);
	rte_pktmbuf_free_bulk(pkts, count);
	received_total += count;
	return count;
}

static struct rte_eth_stats
stats_of(uint16_t port)
{
	struct rte_eth_stats stats;

	ok(rte_eth_stats_get(port, &stats));
	return stats;
}

static bool
has_all_come(void)
{
	for (uint16_t i = 0; i < rx_queues; i++)
		while (receive(i) != 0)
			continue;
	return received_total + stats_of(to).imissed >= sent_total;
}

static void
expect_all(void)
{
	wait_until(has_all_come());
	assert_int_equal(received_total, sent_total);
	assert_int_equal(wrong, 0);
	assert_int_equal(stats_of(from).oerrors, 0);
}

/* Overwrites whatever the sender has given back. */
static void
scribble(struct rte_mempool *pool)
{
	const unsigned int count = rte_mempool_avail_count(pool);
	struct rte_mbuf **all = calloc(count, sizeof(*all));

	ok(rte_pktmbuf_alloc_bulk(pool, all, count));
	for (unsigned int i = 0; i < count; i++)
		memset(all[i]->buf_addr, 0xee, all[i]->buf_len);
	rte_pktmbuf_free_bulk(all, count);
	free(all);
}

static void
make_small_pool(unsigned int size, const char *ops)
{
	rte_mempool_free(small_pool);
	small_pool = rte_pktmbuf_pool_create_by_ops("small", size, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
						    SOCKET_ID_ANY, ops);
	assert_non_null(small_pool);
}

enum pause {
	PAUSE_PORT,
	PAUSE_QUEUE,
	PAUSE_RAIL,
	PAUSES
};

static void
set_running(enum pause how, bool run)
{
	if (how == PAUSE_PORT)
		ok(run ? rte_eth_dev_start(from) : rte_eth_dev_stop(from));
	else if (how == PAUSE_QUEUE)
		ok(run ? rte_eth_dev_tx_queue_start(from, 0) : rte_eth_dev_tx_queue_stop(from, 0));
	else
		ok(rte_pmd_tack_set_rail_enabled(from, 0, run));
}

static void
restarts_deliver_all_and_give_back_every_mbuf(__rte_unused void **state)
{
	make_small_pool(1023, "ring_mp_mc");
	for (size_t i = 0; i < 2 * RTE_DIM(rungs); i++) {
		connect_ports(rungs[i / 2], i % 2 == 0 ? 1 : QUEUES);
		for (int round = 0; round < 2 * PAUSES; round++) {
			wait_until(send_some(small_pool, 20, 1000, RIG_FLOWS) != 0);
			send_some(small_pool, 5, JUMBO, RIG_FLOWS);
			set_running(round % PAUSES, false);
			assert_true(rte_mempool_full(small_pool));
			scribble(small_pool);
			set_running(round % PAUSES, true);
			await_link();
		}
		expect_all();
	}
}

static void
a_close_or_a_freed_pool_delivers_all(__rte_unused void **state)
{
	for (size_t i = 1; i < RTE_DIM(rungs); i++) {
		connect_ports(rungs[i], QUEUES);
		make_small_pool(1023, "ring_mp_mc");
		assert_int_equal(send_some(small_pool, 100, 1000, RIG_FLOWS), 100);
		make_small_pool(1023, "ring_mp_mc");
		scribble(small_pool);
		expect_all();
		/* Pointers are back once the copies have been read. */
		assert_int_equal(send_some(small_pool, 100, 1000, RIG_FLOWS), 100);
		assert_int_equal(rig_txq(from, 0).pointer_packets, 200);
		ok(rte_eth_dev_stop(from));
		ok(rte_eth_dev_close(from));
		assert_true(rte_mempool_full(small_pool));
		scribble(small_pool);
		from = start(rungs[i], 1, rig_pool, 0);
		await_link();
		assert_int_equal(send_some(small_pool, 100, 1000, RIG_FLOWS), 100);
		expect_all();
	}
}

static atomic_bool running;

static void *
keep_receiving(__rte_unused void *unused)
{
	while (running)
		if (receive(0) == 0)
			sched_yield();
	return NULL;
}

static void
stops_race_with_a_receiver(__rte_unused void **state)
{
	unsigned int seed = 1;
	pthread_t thread;

	make_small_pool(255, "stack");
	for (size_t i = 1; i < RTE_DIM(rungs); i++) {
		connect_ports(rungs[i], 1);
		running = true;
		ok(pthread_create(&thread, NULL, keep_receiving, NULL));
		for (int round = 0; round < 1000; round++) {
			send_some(small_pool, 1 + rand_r(&seed) % 40, 600 + rand_r(&seed) % 2000,
				  1);
			set_running(PAUSE_QUEUE, false);
			set_running(PAUSE_QUEUE, true);
		}
		running = false;
		ok(pthread_join(thread, NULL));
		expect_all();
		wait_until(rte_eth_tx_done_cleanup(from, 0, 0) >= 0 &&
			   rte_mempool_full(small_pool));
	}
}

static void
a_queue_counts_the_descriptors_that_its_packets_fill(__rte_unused void **state)
{
	for (size_t i = 0; i < RTE_DIM(rungs); i++) {
		struct rte_mbuf *pkt;

		connect_ports(rungs[i], 1);
		assert_int_equal(send_some(rig_pool, 10, JUMBO, 1), 10);
		assert_int_equal(rte_eth_rx_queue_count(to, 0), 10 * JUMBO_MBUFS);
		assert_int_equal(rte_eth_rx_burst(to, 0, &pkt, 1), 1);
		rte_pktmbuf_free(pkt);
		assert_int_equal(rte_eth_rx_queue_count(to, 0), 9 * JUMBO_MBUFS);
		send_some(rig_pool, UINT32_MAX, JUMBO, 1);
		assert_in_range(rte_eth_rx_queue_count(to, 0), DESCRIPTORS - JUMBO_MBUFS,
				DESCRIPTORS);
	}
}

static void
a_queue_holds_no_more_mbufs_than_its_descriptors(__rte_unused void **state)
{
	for (size_t i = 0; i < 4; i++) {
		connect_ports(rungs[1 + i / 2], QUEUES);
		send_some(rig_pool, UINT32_MAX, i % 2 == 0 ? 1000 : JUMBO, RIG_FLOWS);
		assert_in_range(rte_mempool_in_use_count(rig_pool), DESCRIPTORS - JUMBO_MBUFS,
				DESCRIPTORS);
		expect_all();
	}
}

static void
ports_together_leave_half_of_a_pool(__rte_unused void **state)
{
	make_small_pool(255, "ring_mp_mc");
	for (int i = 0; i < 4; i++) {
		char devargs[32];

		snprintf(devargs, sizeof(devargs), "link=%d,inline=never", i);
		to = start(devargs, 1, rig_pool, 0);
		from = start(devargs, 1, rig_pool, 0);
		await_link();
		assert_in_range(send_some(small_pool, UINT32_MAX, i % 2 == 0 ? 1000 : 4000, 1),
				DESCRIPTORS, 2 * DESCRIPTORS);
		assert_in_range(rte_mempool_in_use_count(small_pool), 100, 255 / 2);
	}
}

static void
a_pool_that_only_lcores_may_free_to_goes_inline(__rte_unused void **state)
{
	static const char *const kinds[] = { "bucket", "ring_sp_sc" };

	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		connect_ports(rungs[1], 1);
		make_small_pool(1023, kinds[i]);
		assert_int_equal(send_some(small_pool, 10, 1000, 1), 10);
		assert_int_equal(rig_txq(from, 0).pointer_packets, 0);
		expect_all();
	}
}

static void
a_frame_longer_than_its_whole_pool_holds_nothing_up(__rte_unused void **state)
{
	make_small_pool(3, "ring_mp_mc");
	connect_with(rungs[0], 1, small_pool, 0);
	gaps_allowed = true;
	send_some(rig_pool, 1, JUMBO, 1);
	send_some(rig_pool, 50, 4000, 1);
	wait_until((receive(0), received_total == 50));
	assert_int_equal(stats_of(to).ierrors, 1);
}

static void
a_lossy_queue_misses_its_own_packets_and_holds_no_other_up(__rte_unused void **state)
{
	for (size_t i = 0; i < 2 * RTE_DIM(rungs); i++) {
		const uint16_t queues = i % 2 == 0 ? 1 : QUEUES;

		connect_with(rungs[i / 2], queues, rig_pool, RTE_BIT64(0));
		for (int round = 0; round < 300; round++) {
			assert_int_equal(send_some(rig_pool, RIG_BURST, 1000, RIG_FLOWS),
					 RIG_BURST);
			for (uint16_t queue = 1; queue < queues; queue++)
				receive(queue);
		}
		assert_true(rte_mempool_in_use_count(rig_pool) <= DESCRIPTORS);
		/* Whatever the rung, it has kept as many. */
		assert_int_equal(sent_total - received_total - stats_of(to).imissed,
				 2 * DESCRIPTORS);
		ok(rte_eth_dev_stop(from));
		wait_until(has_all_come());
		assert_int_equal(received_total + stats_of(to).imissed, sent_total);
		assert_int_equal(stats_of(from).opackets, sent_total);
		assert_int_equal(stats_of(from).oerrors + wrong, 0);
	}
}

/* The rings have far fewer bytes than so many long packets, and short ones have moved them on. */
static void
a_lossy_queue_keeps_as_many_long_packets_on_every_rung(__rte_unused void **state)
{
	static const char *const settings[] = { "link=a,inline=always", "link=a,inline=never",
						"link=a,inline=stream,cqe_comp=0" };

	for (size_t i = 0; i < 2 * RTE_DIM(settings); i++) {
		connect_with(settings[i / 2], i % 2 == 0 ? 1 : TACK_MAX_QUEUES, rig_pool,
			     UINT64_MAX);
		for (uint32_t shorts = 0; shorts < 3000; shorts += 1500) {
			uint32_t before;

			for (uint32_t done = 0; done < shorts; done += 100) {
				send_some(rig_pool, 100, RIG_FRAME, 1);
				wait_until(has_all_come());
			}
			before = received_total;
			assert_int_equal(send_some(rig_pool, 3 * DESCRIPTORS, JUMBO, 1),
					 3 * DESCRIPTORS);
			wait_until(has_all_come());
			assert_int_equal(received_total - before, 2 * DESCRIPTORS);
			/* They are the first ones, with no gap. */
			assert_int_equal(received[0], sent[0] - DESCRIPTORS);
			assert_int_equal(stats_of(from).oerrors + wrong, 0);
		}
	}
}

static struct tack_rail *
rail_of(uint16_t port_id, void **txq)
{
	struct tack_port *port = tack_port_lock(&rte_eth_devices[port_id]);

	*txq = tack_txq_part(port->txqs[0], 0)->queue;
	tack_port_unlock(port);
	return &port->rails[0].rail;
}

/* So that a second thread may ask. */
static void
a_query_leaves_the_bursts_state_alone(__rte_unused void **state)
{
	const struct link_rail *sending, *receiving;
	const struct link_tx_ring *tx;
	const struct link_rx_ring *rx;
	uint8_t tx_before[sizeof(*tx)], rx_before[sizeof(*rx)];
	void *txq;

	connect_ports(rungs[0], 1);
	sending = rail_of(from, &txq)->priv;
	receiving = rail_of(to, &txq)->priv;
	tx = atomic_load(&sending->txqs[0]->sender)->rings;
	rx = atomic_load(&receiving->rxqs[0]->receiver)->rings;
	/* Each end has moved since the other last looked. */
	send_some(rig_pool, 10, RIG_FRAME, 1);
	receive(0);
	send_some(rig_pool, 10, JUMBO, 1);
	receive(0);
	send_some(rig_pool, 10, RIG_FRAME, 1);
	memcpy(tx_before, tx, sizeof(*tx));
	memcpy(rx_before, rx, sizeof(*rx));
	assert_int_equal(rte_eth_rx_queue_count(to, 0), 10);
	assert_int_equal(rte_eth_rx_descriptor_status(to, 0, 9), RTE_ETH_RX_DESC_DONE);
	assert_int_equal(rte_eth_tx_descriptor_status(from, 0, 0), RTE_ETH_TX_DESC_DONE);
	assert_memory_equal(tx_before, tx, sizeof(*tx));
	assert_memory_equal(rx_before, rx, sizeof(*rx));
}

static void
a_budget_allows_for_rx_buffers_and_clones(__rte_unused void **state)
{
	struct tack_pool_account first = { 0 }, second = { 0 };
	struct rte_mbuf *original, *clone;

	make_small_pool(40, "ring_mp_mc");
	original = rte_pktmbuf_alloc(small_pool);
	clone = rte_pktmbuf_clone(original, rig_pool);
	tack_pool_post(small_pool, 20);
	assert_false(tack_pool_take(&first, small_pool, 11));
	assert_true(tack_pool_take(&first, small_pool, 10));
	assert_false(tack_pool_take_packet(&second, clone));
	assert_int_equal(second.mbufs, 0);
	tack_pool_give(&first, small_pool, 1);
	assert_true(tack_pool_take_packet(&second, clone));
	assert_int_equal(second.mbufs, 1);
	tack_pool_give_packet(&second, clone);
	tack_pool_settle(&first);
	tack_pool_post(small_pool, -20);
	assert_true(tack_pool_take(&second, small_pool, 20));
	tack_pool_settle(&second);
	rte_pktmbuf_free(clone);
	rte_pktmbuf_free(original);
}

static void
a_full_queue_takes_its_last_frames(__rte_unused void **state)
{
	for (size_t i = 0; i < 4; i++) {
		const uint32_t length = i % 2 == 0 ? RIG_FRAME : JUMBO;
		struct rte_mbuf *pkts[TACK_TSO_MAX_FRAMES];
		struct tack_rail *rail;
		void *txq;

		connect_ports(i < 2 ? "link=a,share=0" : rungs[1], i % 3 == 0 ? 1 : QUEUES);
		rail = rail_of(from, &txq);
		send_some(rig_pool, UINT32_MAX, length, 1);
		for (size_t at = 0; at < RTE_DIM(pkts); at++)
			note_sent(pkts[at] = make(rig_pool, 0, length), 0, true);
		assert_int_equal(rail->ops->txq_take_last(txq, pkts, RTE_DIM(pkts)), RTE_DIM(pkts));
		ok(rte_eth_dev_stop(from));
		assert_true(rte_mempool_full(rig_pool));
		expect_all();
	}
}

static bool
knows_peer_as(const struct rte_ether_addr *address)
{
	struct tack_rail_state state;
	void *txq;
	struct tack_rail *rail = rail_of(from, &txq);

	rail->ops->get_state(rail, &state);
	return rte_is_same_ether_addr(&state.peer, address);
}

static int
in_flight(void)
{
	void *txq;
	const struct tack_rail *rail = rail_of(from, &txq);

	return rail->ops->txq_in_flight(txq);
}

static void
packets_stay_in_flight_until_the_named_peer_has_taken_charge(__rte_unused void **state)
{
	struct rte_ether_addr address;

	connect_ports(rungs[1], 1);
	ok(rte_eth_macaddr_get(to, &address));
	assert_true(knows_peer_as(&address));
	address.addr_bytes[5]++;
	ok(rte_eth_dev_default_mac_addr_set(to, &address));
	wait_until(knows_peer_as(&address));
	for (int how = 0; how < PAUSES; how++) {
		void *txq;
		struct link_rail *receiving = rail_of(to, &txq)->priv;
		int unread;

		wait_until(in_flight() == (how == PAUSE_RAIL ? 10 : 0));
		wait_until(send_some(rig_pool, 10, 1000, 1) == 10);
		/* The receiver's thread does not hear of the pause until it has its lock. */
		pthread_mutex_lock(&receiving->lock);
		set_running(how, false);
		set_running(how, true);
		unread = in_flight();
		pthread_mutex_unlock(&receiving->lock);
		assert_int_equal(unread, how == PAUSE_RAIL ? 20 : 10);
		await_link();
	}
	wait_until(in_flight() == 0);
	receive(0);
	ok(rte_eth_dev_stop(to));
	assert_int_equal(received_total + stats_of(to).imissed, sent_total);
	assert_int_equal(stats_of(from).oerrors, 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(restarts_deliver_all_and_give_back_every_mbuf),
		RIG_TEST(a_close_or_a_freed_pool_delivers_all),
		RIG_TEST(stops_race_with_a_receiver),
		RIG_TEST(a_query_leaves_the_bursts_state_alone),
		RIG_TEST(a_budget_allows_for_rx_buffers_and_clones),
		RIG_TEST(a_queue_counts_the_descriptors_that_its_packets_fill),
		RIG_TEST(a_queue_holds_no_more_mbufs_than_its_descriptors),
		RIG_TEST(ports_together_leave_half_of_a_pool),
		RIG_TEST(a_pool_that_only_lcores_may_free_to_goes_inline),
		RIG_TEST(a_frame_longer_than_its_whole_pool_holds_nothing_up),
		RIG_TEST(a_lossy_queue_misses_its_own_packets_and_holds_no_other_up),
		RIG_TEST(a_lossy_queue_keeps_as_many_long_packets_on_every_rung),
		RIG_TEST(a_full_queue_takes_its_last_frames),
		RIG_TEST(packets_stay_in_flight_until_the_named_peer_has_taken_charge),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
