/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* How much a queue takes, how many mbufs it holds for that, and what a query may do. */

#include <pthread.h>
#include <stdatomic.h>

#include <sys/mman.h>

#include <rte_dev.h>

#include <rte_pmd_tack.h>

#include "connectx/cx_tx.h"
#include "stream.h"

#define ODD_DESCRIPTORS 200
#define SMALL_ROOM (RTE_PKTMBUF_HEADROOM + 512)
#define PAGE 4096
#define RUN_LENGTH 12

static struct rte_mempool *other_pool;

/* Offers single packets until the stalled queue takes no more, and returns how many it took. */
static uint32_t
fill_stalled(struct stream *stream)
{
	uint32_t before = stream->sent;

	WAIT_FOR(stream_poll(stream) &&
		 rte_eth_tx_descriptor_status(rig.port[A], 0, ODD_DESCRIPTORS - 1) ==
			 RTE_ETH_TX_DESC_DONE);
	inject("--stall=0");
	while (stream_offer(stream, 1) != 0)
		continue;
	inject("--resume=0");
	return stream->sent - before;
}

/* The second setting comes too late to size the ring. */
static void
a_tx_queue_takes_its_descriptors_on_any_setting(void **state)
{
	struct stream stream = stream_of(800, 924);

	open_ends(&(struct shape){ .devargs = *state, .descriptors = ODD_DESCRIPTORS },
		  &(struct shape){ 0 });
	assert_int_equal(fill_stalled(&stream), ODD_DESCRIPTORS);
	if (strcmp(*state, "inline=always") == 0)
		assert_int_equal(xstat_of(A, "tx_inline_packets"), ODD_DESCRIPTORS);
	assert_ok(rte_pmd_tack_set_inline(rig.port[A], 0, "always"));
	stream_run(&stream, 300, 1);
	assert_int_equal(fill_stalled(&stream), ODD_DESCRIPTORS);
	WAIT_FOR(stream_poll(&stream));
}

static struct rte_mbuf *
make_chain(const struct spec *spec)
{
	return mbuf_of(rig.pool, spec, 100);
}

static struct rte_mbuf *
make_with_empty_tail(const struct spec *spec)
{
	struct rte_mbuf *pkt = mbuf_of(rig.pool, spec, 0);

	assert_ok(rte_pktmbuf_chain(pkt, rte_pktmbuf_alloc(rig.pool)));
	return pkt;
}

static void
a_tx_queue_holds_no_more_mbufs_than_descriptors(void **state __rte_unused)
{
	struct rte_mbuf *(*const makers[])(const struct spec *) = { make_chain,
								    make_with_empty_tail };
	struct stream stream = stream_of(60, 700);

	open_link(&(struct shape){ .devargs = "inline=never",
				   .descriptors = ODD_DESCRIPTORS,
				   .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS });
	for (size_t i = 0; i < RTE_DIM(makers); i++) {
		stream.make = makers[i];
		fill_stalled(&stream);
		assert_in_range(rte_mempool_in_use_count(rig.pool), ODD_DESCRIPTORS - 7,
				ODD_DESCRIPTORS);
	}
	WAIT_FOR(stream_poll(&stream));
}

static struct rte_mbuf *
make_from_other_pool(const struct spec *spec)
{
	return mbuf_of(other_pool, spec, 0);
}

/* A forwarder with no mbuf receives nothing, and so never makes the burst that would free some. */
static void
a_stalled_queue_leaves_a_small_pool_some_mbufs(void **state __rte_unused)
{
	struct stream stream = stream_of(1000, 1200);

	open_link(&(struct shape){ .devargs = "inline=never", .descriptors = ODD_DESCRIPTORS });
	other_pool = make_pool(ODD_DESCRIPTORS + 1, RTE_MBUF_DEFAULT_BUF_SIZE);
	stream.make = make_from_other_pool;
	assert_int_equal(fill_stalled(&stream), ODD_DESCRIPTORS);
	assert_in_range(rte_mempool_in_use_count(other_pool), 1, ODD_DESCRIPTORS / 2);
	WAIT_FOR(stream_poll(&stream));
}

static struct rte_mbuf *
make_from_either_pool(const struct spec *spec)
{
	return mbuf_of(spec->pattern % 500 < 400 || spec->pattern % 3 == 0 ? rig.pool : other_pool,
		       spec, 0);
}

static void
assert_own(struct rte_mempool *pool)
{
	static struct rte_mbuf *mbufs[MAX_ARRIVALS];

	assert_ok(rte_pktmbuf_alloc_bulk(pool, mbufs, pool->size));
	for (uint32_t i = 0; i < pool->size; i++)
		assert_ptr_equal(mbufs[i]->pool, pool);
	rte_pktmbuf_free_bulk(mbufs, pool->size);
}

static void
fast_free_gives_each_mbuf_to_its_own_pool(void **state)
{
	struct stream stream = stream_of(60, 200);

	open_link(&(struct shape){ .devargs = *state,
				   .tx_offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE });
	other_pool = make_pool(1023, RTE_MBUF_DEFAULT_BUF_SIZE);
	stream.make = make_from_either_pool;
	stream_run(&stream, 1500, 32);
	detach(A);
	assert_own(other_pool);
	assert_own(rig.pool);
}

static void
never_freed(void *address __rte_unused, void *context __rte_unused)
{
	fail_msg("an external buffer was freed once too often");
}

static void
mapped_memory_is_never_inlined(void **state)
{
	struct rte_mbuf_ext_shared_info shared = { .free_cb = never_freed, .refcnt = 1 };
	const struct spec spec = spec_of_length(100);
	void *area = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rte_mbuf *pkts[RUN_LENGTH];

	open_link(&(struct shape){ .devargs = *state });
	memcpy(area, frame_of(&spec)->bytes, 100);
	assert_ok(rte_extmem_register(area, PAGE, NULL, 0, PAGE));
	assert_ok(rte_dev_dma_map(rig.info[A].device, area, (uintptr_t)area, PAGE));
	for (unsigned int i = 0; i < RUN_LENGTH; i++) {
		pkts[i] = mbuf_of(rig.pool, &spec, 0);
		if (i % 3 == 0)
			continue;
		rte_mbuf_ext_refcnt_update(&shared, 1);
		rte_pktmbuf_attach_extbuf(pkts[i], area, (uintptr_t)area, PAGE, &shared);
		pkts[i]->data_len = 100;
	}
	send_from(A, 0, pkts, RUN_LENGTH);
	await(RUN_LENGTH);
	assert_int_equal(xstat_of(A, "tx_inline_packets"), RUN_LENGTH / 3);
	assert_ok(rte_eth_dev_stop(rig.port[A]));
	assert_ok(rte_dev_dma_unmap(rig.info[A].device, area, (uintptr_t)area, PAGE));
	assert_ok(rte_extmem_unregister(area, PAGE));
	munmap(area, PAGE);
}

static void
an_rx_queue_holds_its_descriptors_and_no_more(void **state __rte_unused)
{
	need_posted_mbufs();
	for (unsigned int shift = 0; shift <= 2; shift += 2) {
		struct shape shape = { .descriptors = ODD_DESCRIPTORS };
		struct stream stream = stream_of(60, shift != 0 ? 1500 : 500);

		shape.rx_offloads = shift != 0 ? RTE_ETH_RX_OFFLOAD_SCATTER : 0;
		shape.mtu = shift != 0 ? RTE_ETHER_MTU : 490;
		shape.rx_pool = make_pool(1023, SMALL_ROOM);
		open_ends(&(struct shape){ 0 }, &shape);
		stream_park(&stream, ODD_DESCRIPTORS >> shift);
		assert_int_equal(rte_eth_rx_queue_count(rig.port[B], 0), ODD_DESCRIPTORS);
		for (unsigned int turn = 0; turn < 40; turn++) {
			assert_in_range(rte_mempool_in_use_count(shape.rx_pool), 1,
					ODD_DESCRIPTORS);
			assert_true(stream_poll(&stream));
			stream_park(&stream, 1 + turn);
		}
		detach(A);
		detach(B);
	}
}

static void
a_start_fails_if_the_pool_cannot_fill_the_rings(void **state __rte_unused)
{
	struct shape shape = { .rxqs = 2, .descriptors = ODD_DESCRIPTORS };
	struct rte_mbuf *taken;

	need_posted_mbufs();
	attach(B, NULL);
	shape.rx_pool = make_pool(2 * ODD_DESCRIPTORS, RTE_MBUF_DEFAULT_BUF_SIZE);
	configure(B, &shape);
	taken = rte_pktmbuf_alloc(shape.rx_pool);
	assert_int_equal(rte_eth_dev_start(rig.port[B]), -ENOMEM);
	rte_pktmbuf_free(taken);
	assert_true(rte_mempool_full(shape.rx_pool));
	assert_ok(rte_eth_dev_start(rig.port[B]));
}

static atomic_bool asking;

static void *
ask(void *unused)
{
	while (asking) {
		rte_eth_rx_queue_count(rig.port[B], 0);
		rte_eth_tx_descriptor_status(rig.port[A], 0, 0);
	}
	return unused;
}

static void
queries_change_nothing(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 90);
	static struct cx_sq before;
	const struct cx_sq *sq;
	pthread_t thread;

	open_link(&(struct shape){ .devargs = "inline=never", .descriptors = 256 });
	sq = device_of(A)->sqs[0];
	stream_park(&stream, 5);
	memcpy(&before, sq, sizeof(*sq));
	WAIT_FOR(rte_eth_tx_descriptor_status(rig.port[A], 0, 255) == RTE_ETH_TX_DESC_DONE);
	assert_memory_equal(&before, sq, sizeof(*sq));

	asking = true;
	assert_ok(pthread_create(&thread, NULL, ask, NULL));
	stream_run(&stream, 5000, 7);
	asking = false;
	assert_ok(pthread_join(thread, NULL));
	assert_int_equal(losses(), 0);
}

const struct CMUnitTest holding_tests[] = {
	BOTH_WAYS(a_tx_queue_takes_its_descriptors_on_any_setting),
	TEST_WITH(a_tx_queue_takes_its_descriptors_on_any_setting, "inline=auto,min_inline=70"),
	TEST(a_tx_queue_holds_no_more_mbufs_than_descriptors),
	TEST(a_stalled_queue_leaves_a_small_pool_some_mbufs),
	BOTH_WAYS(fast_free_gives_each_mbuf_to_its_own_pool),
	TEST_WITH(mapped_memory_is_never_inlined, "inline=always"),
	TEST(an_rx_queue_holds_its_descriptors_and_no_more),
	TEST(a_start_fails_if_the_pool_cannot_fill_the_rings),
	TEST(queries_change_nothing),
	TESTS_END,
};
