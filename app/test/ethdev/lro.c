/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Offloads that cross a link: what the receiver gets depends on what it has configured. */

#include <rte_tcp.h>

#include "rig.h"

#define LRO RTE_ETH_RX_OFFLOAD_TCP_LRO
#define LONGEST 65535
#define MSS 1448

static const uint64_t tx_offloads = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM |
				    RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO |
				    RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_VLAN_INSERT;
static const struct shape coalescing = {
	.rx_offloads = LRO | RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_CHECKSUM,
	.lro_size = LONGEST,
};

static void
open_to(const char *devargs, struct shape receiver)
{
	receiver.devargs = devargs;
	open_ends(&(struct shape){ .devargs = devargs, .tx_offloads = tx_offloads }, &receiver);
}

/* For a receiver that has no LRO at all. */
static void
open_without_lro(const char *devargs, uint64_t rx_offloads)
{
	rig.lro = false;
	open_to(devargs, (struct shape){ .rx_offloads = rx_offloads });
	rig.lro = true;
}

static struct spec
tcp_of_length(uint8_t ip, uint32_t length)
{
	struct spec spec = spec_of(ip, IPPROTO_TCP, 0);

	spec.payload = length - frame_of(&spec)->length;
	spec.tcp_flags = RTE_TCP_ACK_FLAG | RTE_TCP_PSH_FLAG;
	return spec;
}

/* Like many senders, it leaves the IP header's length 0. */
static struct rte_mbuf *
asking_tso(struct rte_mempool *pool, const struct spec *spec, uint16_t mss, uint32_t cut)
{
	struct rte_mbuf *pkt = mbuf_asking_checksums(pool, spec, cut);

	*rte_pktmbuf_mtod_offset(pkt, unaligned_uint16_t *, pkt->l2_len + (spec->ip == 4 ? 2 : 4)) =
		0;
	pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	pkt->tso_segsz = mss;
	return pkt;
}

static uint64_t
l4_status(const struct rte_mbuf *pkt)
{
	return pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
}

static void
assert_undone(struct rte_mbuf *pkt, const struct spec *spec)
{
	assert_int_equal(l4_status(pkt), RTE_MBUF_F_RX_L4_CKSUM_NONE);
	assert_int_equal(pkt->ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK, 0);
	finish_checksum(pkt);
	assert_mbuf_is(pkt, spec);
}

static void
assert_uncut(struct rte_mbuf *pkt, const struct spec *spec, uint16_t mss)
{
	assert_true((pkt->ol_flags & RTE_MBUF_F_RX_LRO) != 0);
	assert_int_equal(pkt->tso_segsz, mss);
	assert_int_equal(pkt->packet_type, spec_ptype(spec));
	assert_undone(pkt, spec);
}

static void
assert_arrives_cut(struct rte_mbuf *pkt, const struct spec *spec, uint64_t status)
{
	const uint32_t count = (spec->payload + MSS - 1) / MSS;

	free_arrivals();
	send_from(A, 0, &pkt, 1);
	await(count);
	for (uint32_t i = 0; i < count; i++) {
		const struct spec part = spec_segment(spec, MSS, i);

		assert_mbuf_is(rig.pkts[i], &part);
		assert_int_equal(l4_status(rig.pkts[i]), status);
		assert_int_equal(rig.pkts[i]->ol_flags & RTE_MBUF_F_RX_LRO, 0);
	}
}

static void
lro_gets_packets_uncut(void **state)
{
	struct rte_mempool *big = make_pool(63, UINT16_MAX);

	open_to(*state, coalescing);
	/* Enough to go round the ring. */
	for (int i = 0; i < 200; i++) {
		const uint32_t length =
			i < 4 ? LONGEST : 100 + random_below(i % 3 == 0 ? 3000 : 65000);
		const uint16_t mss = 536 + random_below(900);
		struct spec spec = tcp_of_length(i % 2 == 0 ? 4 : 6, length - (i % 7 == 6) * 4);
		struct rte_mbuf *pkt;

		spec.tags = i % 7 == 6;
		/* One long mbuf, a usual chain, or one with segments of odd length. */
		pkt = cross(
			asking_tso(i % 5 == 0 ? big : rig.pool, &spec, mss, i % 5 == 1 ? 1111 : 0));
		assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK,
				 spec.ip == 4 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0);
		assert_uncut(pkt, &spec, mss);
	}
	assert_int_equal(losses(), 0);
	assert_int_equal(stats_of(A).opackets, 200);
	assert_int_equal(stats_of(A).obytes, stats_of(B).ibytes);
}

static void
lro_has_longer_packets_cut(void **state)
{
	struct shape shape = coalescing;
	struct spec spec = tcp_of_length(4, 20000);

	shape.lro_size = 20000;
	open_to(*state, shape);
	assert_uncut(cross(asking_tso(rig.pool, &spec, MSS, 0)), &spec, MSS);
	spec.payload++;
	assert_arrives_cut(asking_tso(rig.pool, &spec, MSS, 0), &spec, RTE_MBUF_F_RX_L4_CKSUM_GOOD);
}

static void
lro_without_scatter_fills_one_mbuf_at_most(void **state)
{
	struct spec spec = tcp_of_length(6, 12000);

	open_to(*state, (struct shape){ .rx_offloads = LRO,
					.lro_size = LONGEST,
					.rx_pool = make_pool(511, RTE_PKTMBUF_HEADROOM + 12000) });
	assert_uncut(cross(asking_tso(rig.pool, &spec, MSS, 0)), &spec, MSS);
	assert_int_equal(rig.pkts[0]->nb_segs, 1);
	spec.payload++;
	assert_arrives_cut(asking_tso(rig.pool, &spec, MSS, 0), &spec, 0);
}

/* Under hand-off the rail's queues scatter, though the port's do not. */
static void
lro_without_scatter_fits_the_smallest_mbuf(void **state __rte_unused)
{
	attach(B, strstr(rig.devargs[B], "steer=") == NULL ? "steer=handoff" : NULL);
	configure(B, &(struct shape){
			     .rx_offloads = LRO, .lro_size = LONGEST, .rxqs = 2, .rss = RSS_ALL });
	assert_ok(rte_eth_rx_queue_setup(rig.port[B], 1, 64, SOCKET_ID_ANY, NULL,
					 make_pool(511, RTE_PKTMBUF_HEADROOM + 12000)));
	assert_ok(rte_eth_dev_start(rig.port[B]));
	open_end(A, &(struct shape){ .tx_offloads = tx_offloads });
	wait_for_link();
	for (int i = 0; i < 20; i++) {
		const struct spec spec = tcp_of_length(4, 6000);

		assert_arrives_cut(asking_tso(rig.pool, &spec, MSS, 0), &spec, 0);
	}
	assert_int_equal(losses(), 0);
}

static void
lro_leaves_a_shared_packet_alone_and_inserts_tags(void **state)
{
	static uint8_t before[30000];
	struct spec spec = tcp_of_length(4, sizeof(before)), tagged = spec_tagged(&spec, 7);
	struct rte_mbuf *original, *pkt;

	open_to(*state, coalescing);
	original = asking_tso(rig.pool, &spec, MSS, 0);
	memcpy(before, mbuf_bytes(original), sizeof(before));
	assert_uncut(cross(rte_pktmbuf_clone(original, rig.pool)), &spec, MSS);
	assert_memory_equal(mbuf_bytes(original), before, sizeof(before));
	pkt = original;
	pkt->ol_flags |= RTE_MBUF_F_TX_VLAN;
	pkt->vlan_tci = 7;
	assert_uncut(cross(pkt), &tagged, MSS);
}

/* Requests of every kind, and packets with none whose checksum is wrong, in runs of any length. */
static void
cross_a_mixture(uint64_t asked_status, uint64_t wrong_status)
{
	static struct spec specs[300];
	struct rte_mbuf *pkts[RTE_DIM(specs)];
	unsigned int kinds[RTE_DIM(specs)];

	for (size_t i = 0; i < RTE_DIM(specs); i++) {
		const unsigned int kind = kinds[i] =
			i != 0 && random_below(4) != 0 ? kinds[i - 1] : random_below(12);

		specs[i] = spec_of(kind % 2 == 0 ? 4 : 6,
				   kind / 2 % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP,
				   i % 2 == 0 ? i / 2 : random_below(1400));
		pkts[i] = mbuf_asking_checksums(rig.pool, &specs[i], i % 50 == 0 ? 201 : 0);
		if (kind / 4 == 1)
			pkts[i]->ol_flags &= ~RTE_MBUF_F_TX_IP_CKSUM;
		if (kind / 4 == 2)
			pkts[i]->ol_flags = 0;
	}
	send_from(A, 0, pkts, RTE_DIM(pkts));
	await(RTE_DIM(pkts));
	for (size_t i = 0; i < RTE_DIM(specs); i++) {
		struct rte_mbuf *pkt = rig.pkts[i];
		const uint64_t ip = kinds[i] / 4 == 0 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD
						      : RTE_MBUF_F_RX_IP_CKSUM_BAD;
		const struct frame *frame = frame_of(&specs[i]);

		assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK,
				 specs[i].ip == 4 && wrong_status != 0 ? ip : 0);
		assert_int_equal(l4_status(pkt), kinds[i] / 4 == 2 ? wrong_status : asked_status);
		if (kinds[i] / 4 == 2)
			continue;
		if (l4_status(pkt) == RTE_MBUF_F_RX_L4_CKSUM_NONE)
			finish_checksum(pkt);
		assert_memory_equal(mbuf_bytes(pkt) + frame->l4, frame->bytes + frame->l4,
				    frame->length - frame->l4);
		if (kinds[i] / 4 == 0)
			assert_mbuf_is(pkt, &specs[i]);
	}
}

static void
lro_gets_checksums_undone(void **state)
{
	open_to(*state, coalescing);
	cross_a_mixture(RTE_MBUF_F_RX_L4_CKSUM_NONE, RTE_MBUF_F_RX_L4_CKSUM_BAD);
}

static void
lro_off_reports_fresh_checksums_good(void **state)
{
	const struct spec spec = tcp_of_length(4, 40000);

	open_without_lro(*state, RTE_ETH_RX_OFFLOAD_CHECKSUM);
	cross_a_mixture(RTE_MBUF_F_RX_L4_CKSUM_GOOD, RTE_MBUF_F_RX_L4_CKSUM_BAD);
	assert_arrives_cut(asking_tso(rig.pool, &spec, MSS, 0), &spec, RTE_MBUF_F_RX_L4_CKSUM_GOOD);
}

static void
lro_off_and_no_checksums_gets_finished_frames(void **state)
{
	open_without_lro(*state, 0);
	cross_a_mixture(0, 0);
}

/* A byte that changes after the sender's sum shows that the receiver does not sum again. */
static void
lro_off_does_not_sum_twice(void **state __rte_unused)
{
	const struct spec spec = spec_of(4, IPPROTO_UDP, 100);
	struct rte_mbuf *pkt;

	open_without_lro("inline=never", RTE_ETH_RX_OFFLOAD_CHECKSUM);
	/* Until the peer has mapped the pool, packets go inline. */
	WAIT_FOR(cross(mbuf_of(rig.pool, &spec, 0)) && xstat_of(A, "tx_pointer_packets") != 0);
	free_arrivals();
	pkt = mbuf_asking_checksums(rig.pool, &spec, 0);
	assert_int_equal(rte_eth_tx_burst(rig.port[A], 0, &pkt, 1), 1);
	*rte_pktmbuf_mtod_offset(pkt, uint8_t *, 100) ^= 1;
	await(1);
	assert_int_equal(mbuf_bytes(rig.pkts[0])[100], frame_of(&spec)->bytes[100] ^ 1);
	assert_int_equal(l4_status(rig.pkts[0]), RTE_MBUF_F_RX_L4_CKSUM_GOOD);
}

/* Sends until the ring is full. Returns how many it took. */
static unsigned int
fill_with_uncut(struct rte_mempool *pool, struct spec spec, unsigned int most)
{
	unsigned int taken;

	for (taken = 0; taken < most; taken++) {
		struct rte_mbuf *pkt;

		spec.sequence = taken;
		pkt = asking_tso(pool, &spec, MSS, 0);
		if (rte_eth_tx_burst(rig.port[A], 0, &pkt, 1) == 0) {
			rte_pktmbuf_free(pkt);
			break;
		}
	}
	return taken;
}

static void
assert_fill_arrives(struct spec spec, unsigned int count)
{
	for (spec.sequence = 0; spec.sequence < count;) {
		free_arrivals();
		WAIT_FOR(poll_port(B) != 0);
		for (unsigned int i = 0; i < rig.arrived; i++, spec.sequence++)
			assert_uncut(rig.pkts[i], &spec, MSS);
	}
	assert_int_equal(spec.sequence, count);
}

static void
lro_packets_wait_uncut_in_a_full_ring_and_outlive_their_sender(void **state)
{
	const struct spec spec = tcp_of_length(4, 62000);
	struct rte_mempool *big = make_pool(255, UINT16_MAX);
	unsigned int taken;

	open_to(*state, coalescing);
	for (int round = 0; round < 2; round++) {
		taken = fill_with_uncut(round == 0 ? rig.pool : big, spec, 1000);
		assert_in_range(taken, 4, 999);
		assert_ok(rte_eth_dev_stop(rig.port[A]));
		rig.info[A].nb_tx_queues = 0; /* so that it gets no empty bursts */
		assert_fill_arrives(spec, taken);
		assert_ok(rte_eth_dev_start(rig.port[A]));
		wait_for_link();
	}
	assert_int_equal(losses(), 0);
}

static void
lro_packets_fill_every_slot_of_a_ring_that_drops(void **state __rte_unused)
{
	const struct spec spec = tcp_of_length(6, 62000);
	struct shape shape = coalescing;

	shape.descriptors = 64;
	open_to("rx_drop=1,inline=always", shape);
	/* They have twice the ring's bytes. */
	assert_int_equal(fill_with_uncut(rig.pool, spec, 120), 120);
	assert_fill_arrives(spec, 120);
	assert_int_equal(losses(), 0);
}

static void
lro_packets_go_where_their_frames_would(void **state)
{
	struct shape shape = coalescing;

	shape.rxqs = 32;
	shape.descriptors = 64;
	shape.rss = RSS_ALL;
	shape.devargs = *state;
	/* So many rings are as small as they get. */
	open_ends(&(struct shape){ .devargs = *state, .tx_offloads = tx_offloads, .txqs = 32 },
		  &shape);
	for (int i = 0; i < 20; i++) {
		const struct spec spec =
			tcp_of_length(i % 2 == 0 ? 4 : 6, LONGEST - 5000 * (i % 5));
		const struct spec frame = spec_segment(&spec, 1000, 0);
		const uint32_t hash = cross(mbuf_of(rig.pool, &frame, 0))->hash.rss;
		const uint16_t queue = rig.queues[0];

		for (int lap = 0; lap < 5; lap++) {
			assert_uncut(cross(asking_tso(rig.pool, &spec, MSS, 0)), &spec, MSS);
			assert_int_equal(rig.pkts[0]->hash.rss, hash);
			assert_int_equal(rig.queues[0], queue);
		}
	}
}

static void
lro_follows_the_receiver_through_a_restart(void **state __rte_unused)
{
	const struct spec spec = tcp_of_length(4, 30000);

	open_to(NULL, coalescing);
	assert_uncut(cross(asking_tso(rig.pool, &spec, MSS, 0)), &spec, MSS);
	free_arrivals();
	detach(B);
	WAIT_FOR(!link_is_up(A));
	open_end(B, &(struct shape){ 0 });
	wait_for_link();
	assert_arrives_cut(asking_tso(rig.pool, &spec, MSS, 0), &spec, 0);
}

static void
lro_does_not_hide_frames_beyond_the_mtu(void **state __rte_unused)
{
	const struct spec spec = tcp_of_length(4, 30000);
	struct rte_mbuf *pkt;

	open_to(NULL, coalescing);
	pkt = asking_tso(rig.pool, &spec, 8000, 0);
	send_from(A, 0, &pkt, 1);
	WAIT_FOR(poll_port(B) == 0 && xstat_of(B, "rx_too_long_drops") == 1);
}

static void
lro_is_free_but_software_offloads_can_be_hidden(void **state __rte_unused)
{
	attach(A, "soft_offloads=0");
	assert_int_equal(rig.info[A].rx_offload_capa,
			 LRO | RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_RSS_HASH);
	assert_int_equal(rig.info[A].tx_offload_capa, RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
	assert_int_equal(rig.info[A].max_lro_pkt_size, LONGEST);
}

const struct CMUnitTest lro_tests[] = {
	BOTH_WAYS(lro_gets_packets_uncut),
	TEST_WITH(lro_gets_packets_uncut, "inline=stream"),
	BOTH_WAYS(lro_has_longer_packets_cut),
	BOTH_WAYS(lro_without_scatter_fills_one_mbuf_at_most),
	TEST(lro_without_scatter_fits_the_smallest_mbuf),
	BOTH_WAYS(lro_leaves_a_shared_packet_alone_and_inserts_tags),
	BOTH_WAYS(lro_gets_checksums_undone),
	BOTH_WAYS(lro_off_reports_fresh_checksums_good),
	BOTH_WAYS(lro_off_and_no_checksums_gets_finished_frames),
	TEST(lro_off_does_not_sum_twice),
	BOTH_WAYS(lro_packets_wait_uncut_in_a_full_ring_and_outlive_their_sender),
	TEST(lro_packets_fill_every_slot_of_a_ring_that_drops),
	BOTH_WAYS(lro_packets_go_where_their_frames_would),
	TEST(lro_follows_the_receiver_through_a_restart),
	TEST(lro_does_not_hide_frames_beyond_the_mtu),
	TEST(lro_is_free_but_software_offloads_can_be_hidden),
	TESTS_END,
};
