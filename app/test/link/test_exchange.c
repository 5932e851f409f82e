/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Buffer exchange between ports of one process: what is traded, what is copied, and why. */

#include <limits.h>
#include <netinet/in.h>
#include <stdlib.h>

#include <ethdev_driver.h>
#include <rte_bus_vdev.h>
#include <rte_malloc.h>

#include "../port/rig.h"
#include "census.h"

#define LONG 1400
#define BUFFER_SIZE (RTE_PKTMBUF_HEADROOM + 2048)
#define TEST(name) cmocka_unit_test_setup_teardown(name, join_arena, leave_arena)

static char arena_name[32], arena_path[PATH_MAX];
static struct link_arena observer;

static int
join_arena(__rte_unused void **state)
{
	return link_arena_join(&observer, arena_path, BUFFER_SIZE);
}

static int
leave_arena(void **state)
{
	struct census census;

	rig_teardown(state);
	wait_until(link_arena_sweep(&observer) == LINK_ARENA_SHELVES);
	census = census_take(&observer);
	assert_int_equal(census.lost + census.doubled, 0);
	link_arena_leave(&observer);
	wait_until(access(arena_path, F_OK) != 0);
	return 0;
}

static uint16_t
probe(const char *link)
{
	char devargs[128];

	snprintf(devargs, sizeof(devargs), "%s,exchange=%s,inline=exchanged", link, arena_name);
	return rig_probe(devargs + (link[0] == '\0'));
}

static uint16_t
start(uint16_t port, uint16_t queues, uint16_t descriptors, const struct rte_eth_conf *conf)
{
	rig_configure(port, queues, descriptors, conf);
	ok(rte_eth_dev_start(port));
	return port;
}

static bool
says(uint16_t port, const char *text)
{
	return strstr(rig_rail(port, 0).exchange, text) != NULL;
}

static uint16_t
start_loopback(void)
{
	const uint16_t port = start(probe(""), 1, RIG_DESCRIPTORS, &rig_plain);

	wait_until(says(port, arena_path));
	return port;
}

static struct rte_mbuf *
fill(struct rte_mbuf *pkt, uint16_t length, uint8_t byte)
{
	memset(rte_pktmbuf_append(pkt, length), byte, length);
	return pkt;
}

static struct rte_mbuf *
make(uint8_t byte)
{
	return fill(rte_pktmbuf_alloc(rig_pool), LONG, byte);
}

static void
assert_filled(const struct rte_mbuf *pkt, uint32_t length, uint8_t byte)
{
	uint8_t expected[RTE_ETHER_MAX_JUMBO_FRAME_LEN], copy[RTE_ETHER_MAX_JUMBO_FRAME_LEN];

	assert_int_equal(pkt->pkt_len, length);
	assert_memory_equal(rte_pktmbuf_read(pkt, 0, length, copy), memset(expected, byte, length),
			    length);
}

static struct rte_mbuf *
cross(uint16_t from, uint16_t to, struct rte_mbuf *pkt)
{
	assert_int_equal(rte_eth_tx_burst(from, 0, &pkt, 1), 1);
	assert_int_equal(rte_eth_rx_burst(to, 0, &pkt, 1), 1);
	return pkt;
}

/* Whether a new packet arrives with an arena buffer. */
static bool
attaches(uint16_t from, uint16_t to)
{
	struct rte_mbuf *pkt = cross(from, to, make(9));
	const bool attached = RTE_MBUF_HAS_EXTBUF(pkt);

	assert_filled(pkt, LONG, 9);
	rte_pktmbuf_free(pkt);
	return attached;
}

static void
check_own_buffer(struct rte_mempool *pool __rte_unused, void *unused __rte_unused, void *object,
		 unsigned int index __rte_unused)
{
	const struct rte_mbuf *mbuf = object;

	assert_ptr_equal(mbuf->buf_addr, mbuf + 1);
	assert_int_equal(mbuf->buf_iova, rte_mempool_virt2iova(mbuf) + sizeof(*mbuf));
	assert_int_equal(mbuf->buf_len, RTE_MBUF_DEFAULT_BUF_SIZE);
	assert_true(RTE_MBUF_DIRECT(mbuf));
}

static void
a_packet_is_copied_once_and_then_changes_hands(__rte_unused void **state)
{
	const uint16_t ports[] = { start_loopback(), start_loopback() };
	struct rte_mbuf *pkt = cross(ports[0], ports[0], make(1));
	const void *buffer = pkt->buf_addr;

	for (uint32_t hop = 1; hop <= 3 * LINK_SHELF_CELLS; hop++) {
		struct rte_mbuf *other = cross(ports[1], ports[1], make(2));

		pkt = cross(ports[hop % 2], ports[hop % 2], pkt);
		assert_ptr_equal(pkt->buf_addr, buffer);
		assert_true(RTE_MBUF_HAS_EXTBUF(pkt) && pkt->buf_len == BUFFER_SIZE);
		assert_filled(other, LONG, 2);
		rte_pktmbuf_free(other);
	}
	assert_filled(pkt, LONG, 1);
	rte_pktmbuf_free(pkt);
	assert_int_equal(rig_xstat(ports[0], "tx_inline_packets"), 1);
	assert_int_equal(rig_xstat(ports[0], "tx_pointer_packets"), 3 * LINK_SHELF_CELLS / 2);
	assert_int_equal(rig_xstat(ports[0], "tx_exchanged_packets"), rig_txq(ports[0], 0).packets);
	assert_int_equal(rig_xstat(ports[0], "rx_exchanged_packets"), rig_rxq(ports[0], 0).packets);
	rte_mempool_obj_iter(rig_pool, check_own_buffer, NULL);
}

static void
a_buffer_that_another_mbuf_needs_is_copied(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *pkt = cross(port, port, make(1)), *copies[2];

	copies[0] = cross(port, port, rte_pktmbuf_clone(pkt, rig_pool));
	rte_mbuf_refcnt_update(pkt, 1);
	copies[1] = cross(port, port, pkt);
	for (size_t i = 0; i < RTE_DIM(copies); i++) {
		assert_filled(copies[i], LONG, 1);
		memset(rte_pktmbuf_mtod(copies[i], void *), 2, LONG);
		assert_filled(pkt, LONG, 1);
	}
	rte_pktmbuf_free_bulk(copies, RTE_DIM(copies));
	/* The last to have it may give it away, even if it began as the clone. */
	copies[0] = rte_pktmbuf_clone(pkt, rig_pool);
	rte_pktmbuf_free(pkt);
	assert_int_equal(rig_txq(port, 0).pointer_packets, 0);
	rte_pktmbuf_free(cross(port, port, copies[0]));
	assert_int_equal(rig_txq(port, 0).pointer_packets, 1);
}

static void
every_packet_arrives_in_one_piece_with_its_headroom(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *pkt = cross(port, port, make(1));

	memset(rte_pktmbuf_prepend(pkt, 50), 1, 50);
	pkt = cross(port, port, pkt);
	assert_int_equal(rte_pktmbuf_headroom(pkt), RTE_PKTMBUF_HEADROOM);
	rte_pktmbuf_adj(pkt, 51);
	pkt = cross(port, port, pkt);
	assert_int_equal(rte_pktmbuf_headroom(pkt), RTE_PKTMBUF_HEADROOM + 51);
	ok(rte_pktmbuf_chain(pkt, fill(rte_pktmbuf_alloc(rig_pool), 11, 1)));
	pkt = cross(port, port, pkt);
	assert_filled(pkt, LONG + 10, 1);
	assert_int_equal(pkt->nb_segs, 1);
	rte_pktmbuf_free(pkt);
	assert_int_equal(rig_txq(port, 0).pointer_packets, 1);
	assert_int_equal(rig_rxq(port, 0).exchanged_packets, 4);
}

static void
count_free(__rte_unused void *address, void *count)
{
	++*(int *)count;
}

static void
the_applications_own_external_buffer_is_freed(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *pkt = rte_pktmbuf_alloc(rig_pool);
	static uint8_t buffer[BUFFER_SIZE];
	int frees = 0;
	struct rte_mbuf_ext_shared_info info = { count_free, &frees, 1 };

	rte_pktmbuf_attach_extbuf(pkt, buffer, RTE_BAD_IOVA, sizeof(buffer), &info);
	pkt = cross(port, port, fill(pkt, LONG, 1));
	assert_filled(pkt, LONG, 1);
	assert_int_equal(frees, 1);
	rte_pktmbuf_free(pkt);
}

static void
a_queue_whose_stock_is_out_copies(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	static struct rte_mbuf *held[LINK_SHELF_CELLS];

	for (uint32_t i = 0; i < LINK_SHELF_CELLS; i++)
		held[i] = cross(port, port, make(i));
	assert_false(attaches(port, port));
	rte_pktmbuf_free(held[500]);
	held[500] = cross(port, port, make(500 % 256));
	for (uint32_t i = 0; i < LINK_SHELF_CELLS; i++) {
		assert_true(RTE_MBUF_HAS_EXTBUF(held[i]));
		assert_filled(held[i], LONG, i);
	}
	rte_pktmbuf_free_bulk(held, LINK_SHELF_CELLS);
}

static void
packets_outlive_restarts_and_the_port(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *held[10];

	for (size_t i = 0; i < RTE_DIM(held); i++) {
		held[i] = cross(port, port, make(i));
		ok(rte_eth_dev_stop(port));
		ok(rte_eth_dev_start(port));
		wait_until(says(port, arena_path));
	}
	ok(rte_eth_dev_stop(port));
	ok(rte_eth_dev_close(port));
	assert_int_equal(link_arena_sweep(&observer), LINK_ARENA_SHELVES - 1);
	for (size_t i = 0; i < RTE_DIM(held); i++) {
		assert_true(RTE_MBUF_HAS_EXTBUF(held[i]));
		assert_filled(held[i], LONG, i);
	}
	rte_pktmbuf_free_bulk(held, RTE_DIM(held));
}

static void
a_buffer_whose_flag_was_lost_comes_back(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *pkt = cross(port, port, make(1));

	pkt->ol_flags = 0;
	pkt = cross(port, port, pkt);
	assert_int_equal(rig_txq(port, 0).pointer_packets, 1);
	/* As MBUF_FAST_FREE frees. The pool has no cache, so the mbuf comes round in its turn. */
	rte_mempool_put(rig_pool, pkt);
	for (unsigned int i = 0; i < 3 * rig_pool->size && pkt->buf_addr != pkt + 1; i++) {
		/* Or it might always be the sender's turn. */
		if (i % 1000 == 0)
			rte_pktmbuf_free(rte_pktmbuf_alloc(rig_pool));
		assert_true(attaches(port, port));
	}
	rte_mempool_obj_iter(rig_pool, check_own_buffer, NULL);
}

static void
a_port_with_fast_free_makes_the_next_burst_copy(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	uint16_t other;

	ok(rte_vdev_init("net_null0", "copy=1"));
	ok(rte_eth_dev_get_port_by_name("net_null0", &other));
	wait_until(attaches(port, port));
	/* That driver does not offer it. */
	rte_eth_devices[other].data->dev_conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	assert_false(attaches(port, port));
	wait_until(says(port, "receives copies: port 1 has MBUF_FAST_FREE"));
	ok(rte_vdev_uninit("net_null0"));
	wait_until(says(port, arena_path));
	assert_true(attaches(port, port));
}

/* Sends new packets across each port in turn. Returns how many the last one did not exchange. */
static uint64_t
pass_along(const uint16_t *ports, unsigned int count, unsigned int bursts)
{
	const uint16_t last = ports[count - 1];
	const uint64_t before = rig_txq(last, 0).exchanged_packets;
	struct rte_mbuf *pkts[RIG_BURST];

	for (unsigned int burst = 0; burst < bursts; burst++) {
		for (unsigned int i = 0; i < RIG_BURST; i++)
			pkts[i] = make(i);
		for (unsigned int i = 0; i < count; i++) {
			assert_int_equal(rte_eth_tx_burst(ports[i], 0, pkts, RIG_BURST), RIG_BURST);
			assert_int_equal(rte_eth_rx_burst(ports[i], 0, pkts, RIG_BURST), RIG_BURST);
		}
		rte_pktmbuf_free_bulk(pkts, RIG_BURST);
	}
	return bursts * RIG_BURST - (rig_txq(last, 0).exchanged_packets - before);
}

static void
a_queue_that_passes_buffers_on_tries_no_other_rung(__rte_unused void **state)
{
	const uint16_t ports[] = { start_loopback(), start_loopback() };
	struct rte_pmd_tack_why why;

	ok(rte_pmd_tack_set_inline(ports[1], 0, "auto"));
	pass_along(ports, 2, 10000);
	assert_int_equal(pass_along(ports, 2, 30000), 0);
	ok(rte_pmd_tack_get_why(ports[1], 0, &why));
	assert_non_null(strstr(why.summary, "makes no trials"));
	wait_until(pass_along(&ports[1], 1, 1000) != 0);
}

static void
a_pool_of_pinned_buffers_gets_copies(__rte_unused void **state)
{
	const struct rte_pktmbuf_extmem memory = { rte_malloc(NULL, 64 * BUFFER_SIZE, 0),
						   RTE_BAD_IOVA, 64 * BUFFER_SIZE, BUFFER_SIZE };
	struct rte_mempool *pool = rte_pktmbuf_pool_create_extbuf("pinned", 63, 0, 0, BUFFER_SIZE,
								  SOCKET_ID_ANY, &memory, 1);
	const uint16_t port = probe("");
	struct rte_mbuf *pkt;

	rig_configure(port, 1, RIG_DESCRIPTORS, &rig_plain);
	ok(rte_eth_rx_queue_setup(port, 0, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL, pool));
	ok(rte_eth_dev_start(port));
	wait_until(says(port, "pinned buffers"));
	pkt = cross(port, port, cross(port, port, make(1)));
	assert_filled(pkt, LONG, 1);
	assert_true(RTE_PTR_DIFF(pkt->buf_addr, memory.buf_ptr) < memory.buf_len);
	rte_pktmbuf_free(pkt);
	ok(rte_eth_dev_stop(port));
	ok(rte_eth_dev_close(port));
	assert_true(rte_mempool_full(pool));
	rte_mempool_free(pool);
	rte_free(memory.buf_ptr);
}

static void
assert_copies(uint16_t peer, const char *reason)
{
	const uint16_t port = start(probe("link=a"), 1, RIG_DESCRIPTORS, &rig_plain);

	wait_until(says(port, reason) && rig_rail(peer, 0).up);
	assert_false(attaches(port, peer) || attaches(peer, port));
	assert_int_equal(rig_txq(port, 0).exchanged_packets, 0);
	rig_teardown(NULL);
}

static void
ends_that_disagree_copy_and_say_why(__rte_unused void **state)
{
	const struct rte_eth_conf jumbo = { .rxmode = { .mtu = 9000,
							.offloads = RTE_ETH_RX_OFFLOAD_SCATTER } };
	char other[64];

	rig_keep_log();
	assert_copies(rig_start("link=a", 1, &rig_plain), "the peer has not asked");
	assert_copies(start(probe("link=a,share=0"), 1, RIG_DESCRIPTORS, &rig_plain), "trust");
	assert_copies(start(probe("link=a"), 1, RIG_DESCRIPTORS, &jumbo), "another arena");
	snprintf(other, sizeof(other), "link=a,exchange=%s-b", arena_name);
	assert_copies(rig_start(other, 1, &rig_plain), "another arena");
	assert_copies(rig_start("link=a,exchange=/proc/a", 1, &rig_plain), "has not joined");
}

static void
a_link_copies_while_the_arena_is_full(__rte_unused void **state)
{
	uint16_t port;

	while (link_arena_claim(&observer, false) >= 0)
		continue;
	rig_keep_log();
	port = start(probe(""), 1, RIG_DESCRIPTORS, &rig_plain);
	wait_until(says(port, "all its shelves are taken"));
	assert_false(attaches(port, port));
	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++)
		link_arena_release(&observer, shelf, false);
	wait_until(attaches(port, port));
	assert_int_equal(rig_logged("all its shelves are taken"), 1);
}

static void
a_jumbo_frame_changes_hands_whole(__rte_unused void **state)
{
	const struct rte_eth_conf jumbo = { .rxmode = { .mtu = 9000,
							.offloads = RTE_ETH_RX_OFFLOAD_SCATTER } };
	const uint16_t port = start(probe(""), 1, RIG_DESCRIPTORS, &jumbo);
	struct rte_mbuf *pkt = make(1);

	for (int i = 1; i < 6; i++)
		ok(rte_pktmbuf_chain(pkt, make(1)));
	pkt = cross(port, port, cross(port, port, pkt));
	assert_filled(pkt, 6 * LONG, 1);
	assert_int_equal(rig_txq(port, 0).pointer_packets, 1);
	rte_pktmbuf_free(pkt);
}

static void
a_backlog_goes_beyond_the_slots_but_overload_does_not(__rte_unused void **state)
{
	const uint16_t descriptors = 2 * LINK_SHELF_CELLS;
	const uint16_t port = start(probe(""), 1, descriptors, &rig_plain);
	struct rig_path path;
	uint32_t sent = 0, taken;
	uint64_t before;

	rig_connect(&path, port, port);
	for (int round = 0; round < 2; round++) {
		for (sent = 0; (taken = rig_send(&path, 0, 0, 1)) != 0;)
			sent += taken;
		assert_int_equal(sent, 2 * descriptors);
		before = rig_txq(port, 0).packets - rig_txq(port, 0).exchanged_packets;
		for (int i = 0; i < 1000; i++) {
			sent -= rig_receive(&path, 0);
			sent += rig_send(&path, 0, 0, 1);
		}
		assert_int_equal(sent, LINK_SHELF_CELLS);
		assert_int_equal(rig_txq(port, 0).packets - rig_txq(port, 0).exchanged_packets,
				 before);
		/* The receiver pauses. */
		wait_until((sent += rig_send(&path, 0, 0, 1)) == 2u * descriptors);
		rig_drain(&path);
	}
}

static void
rings_that_steering_uses_get_shelves(__rte_unused void **state)
{
	const uint16_t port = start(probe(""), 4, RIG_DESCRIPTORS, &rig_rss);
	struct rig_path path;

	rig_connect(&path, port, port);
	assert_int_equal(link_arena_sweep(&observer), LINK_ARENA_SHELVES - 4 - 4);
	for (uint16_t queue = 0; queue < 4; queue++)
		wait_until((rig_send(&path, 0, 0, RIG_BURST), rig_drain(&path),
			    rig_rxq(port, queue).exchanged_packets != 0));
	assert_int_equal(link_arena_sweep(&observer), LINK_ARENA_SHELVES - 4 - 4 - 3);
}

static bool
allocates_in_arena(uint16_t port)
{
	struct rte_mbuf *pkt;
	bool attached;

	ok(rte_pmd_tack_alloc_bulk(port, 0, rig_pool, &pkt, 1));
	attached = RTE_MBUF_HAS_EXTBUF(pkt);
	rte_pktmbuf_free(pkt);
	return attached;
}

static void
a_source_can_write_straight_into_the_arena(__rte_unused void **state)
{
	const uint16_t port = start_loopback();
	struct rte_mbuf *pkts[RIG_BURST];
	const void *buffer;

	wait_until(attaches(port, port) && allocates_in_arena(port));
	ok(rte_pmd_tack_alloc_bulk(port, 0, rig_pool, pkts, RIG_BURST));
	for (uint16_t i = 0; i < RIG_BURST; i++) {
		assert_int_equal(rte_pktmbuf_tailroom(pkts[i]), RTE_MBUF_DEFAULT_DATAROOM);
		buffer = pkts[i]->buf_addr;
		pkts[i] = cross(port, port, fill(pkts[i], LONG, i));
		assert_ptr_equal(pkts[i]->buf_addr, buffer);
		assert_filled(pkts[i], LONG, i);
	}
	rte_pktmbuf_free_bulk(pkts, RIG_BURST);
	ok(rte_pmd_tack_set_inline(port, 0, "always"));
	assert_false(attaches(port, port) || allocates_in_arena(port));
	ok(rte_eth_dev_stop(port));
	assert_false(allocates_in_arena(port));
	assert_int_equal(rte_pmd_tack_alloc_bulk(port, 1, rig_pool, pkts, 1), -ERANGE);
	assert_int_equal(rte_pmd_tack_alloc_bulk(port + 1, 0, rig_pool, pkts, 1), -ENODEV);
	assert_int_equal(rte_pmd_tack_alloc_bulk(port, 0, NULL, pkts, 1), -EINVAL);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_packet_is_copied_once_and_then_changes_hands),
		TEST(a_buffer_that_another_mbuf_needs_is_copied),
		TEST(every_packet_arrives_in_one_piece_with_its_headroom),
		TEST(the_applications_own_external_buffer_is_freed),
		TEST(a_queue_whose_stock_is_out_copies),
		TEST(packets_outlive_restarts_and_the_port),
		TEST(a_buffer_whose_flag_was_lost_comes_back),
		TEST(a_port_with_fast_free_makes_the_next_burst_copy),
		TEST(a_queue_that_passes_buffers_on_tries_no_other_rung),
		TEST(a_pool_of_pinned_buffers_gets_copies),
		TEST(ends_that_disagree_copy_and_say_why),
		TEST(a_link_copies_while_the_arena_is_full),
		TEST(a_jumbo_frame_changes_hands_whole),
		TEST(a_backlog_goes_beyond_the_slots_but_overload_does_not),
		TEST(rings_that_steering_uses_get_shelves),
		TEST(a_source_can_write_straight_into_the_arena),
	};

	snprintf(arena_name, sizeof(arena_name), "test%d", getpid());
	link_arena_path(arena_path, arena_name, BUFFER_SIZE);
	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
