/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sends and receives on the two ports. For one thread. */

#include <string.h>

#include <rte_net.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "rig.h"

#define BURST 32
/* Few enough for any ring, so that a rail with no backpressure loses nothing. */
#define WINDOW 64
#define FULL_AFTER_MS 100

void
finish_checksum(struct rte_mbuf *pkt)
{
	struct rte_net_hdr_lens lengths;
	const uint32_t type = rte_net_get_ptype(
		pkt, &lengths, RTE_PTYPE_L2_MASK | RTE_PTYPE_L3_MASK | RTE_PTYPE_L4_MASK);
	const bool udp = (type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_UDP;
	const uint32_t l4 = lengths.l2_len + lengths.l3_len;
	const uint16_t sum = ~rte_raw_cksum(mbuf_bytes(pkt) + l4, pkt->pkt_len - l4);

	*rte_pktmbuf_mtod_offset(pkt, unaligned_uint16_t *,
				 l4 + (udp ? offsetof(struct rte_udp_hdr, dgram_cksum)
					   : offsetof(struct rte_tcp_hdr, cksum))) =
		udp && sum == 0 ? UINT16_MAX : sum;
	pkt->ol_flags ^= RTE_MBUF_F_RX_L4_CKSUM_NONE ^ RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

unsigned int
poll_port(enum end end)
{
	/* An empty burst lets the sender finish what it has begun. */
	if (rig.attached[!end] && rig.info[!end].nb_tx_queues != 0)
		rte_eth_tx_burst(rig.port[!end], 0, NULL, 0);
	for (uint16_t queue = 0; queue < rig.info[end].nb_rx_queues; queue++) {
		assert_in_range(rig.arrived, 0, MAX_ARRIVALS - BURST);

		uint16_t count =
			rte_eth_rx_burst(rig.port[end], queue, rig.pkts + rig.arrived, BURST);

		for (; count > 0; count--) {
			struct rte_mbuf *pkt = rig.pkts[rig.arrived];

			assert_int_equal(pkt->port, rig.port[end]);
			if (rig.finishes[end] && (pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) ==
							 RTE_MBUF_F_RX_L4_CKSUM_NONE)
				finish_checksum(pkt);
			rig.queues[rig.arrived++] = queue;
		}
	}
	return rig.arrived;
}

void
free_arrivals(void)
{
	rte_pktmbuf_free_bulk(rig.pkts, rig.arrived);
	rig.arrived = 0;
}

static bool
send_more(enum end end, uint16_t txq, struct rte_mbuf ***pkts, uint16_t *count)
{
	uint16_t sent = rte_eth_tx_burst(rig.port[end], txq, *pkts, *count);

	*pkts += sent;
	*count -= sent;
	if (*count != 0)
		poll_port(!end);
	return *count == 0;
}

void
send_from(enum end end, uint16_t txq, struct rte_mbuf **pkts, uint16_t count)
{
	assert_int_equal(rte_eth_tx_prepare(rig.port[end], txq, pkts, count), count);
	WAIT_FOR(send_more(end, txq, &pkts, &count));
}

void
await(unsigned int count)
{
	WAIT_FOR(poll_port(B) >= count);
	assert_int_equal(poll_port(B), count);
}

struct rte_mbuf *
cross(struct rte_mbuf *pkt)
{
	free_arrivals();
	send_from(A, 0, &pkt, 1);
	await(1);
	return rig.pkts[0];
}

unsigned int
number_of(const struct rte_mbuf *pkt)
{
	const struct rte_ether_hdr *ether = (const void *)mbuf_bytes(pkt);

	return ether->src_addr.addr_bytes[4] << 8 | ether->src_addr.addr_bytes[5];
}

static struct rte_mbuf *
numbered(struct spec *spec, unsigned int number)
{
	spec->src.addr_bytes[4] = number >> 8;
	spec->src.addr_bytes[5] = number;
	return mbuf_of(rig.pool, spec, 0);
}

bool
gets_through(const struct spec *spec, const struct spec *follower)
{
	struct spec last = *follower;
	struct rte_mbuf *pkts[] = { mbuf_of(rig.pool, spec, 0), NULL };
	unsigned int number = number_of(pkts[0]) ^ 1;

	pkts[1] = numbered(&last, number);
	free_arrivals();
	send_from(A, 0, pkts, 2);
	WAIT_FOR(poll_port(B) != 0 && number_of(rig.pkts[rig.arrived - 1]) == number);
	return rig.arrived == 2;
}

void
cross_numbered(struct spec *specs, unsigned int count)
{
	free_arrivals();
	for (unsigned int first = 0; first < count; first += WINDOW) {
		struct rte_mbuf *pkts[WINDOW];
		uint16_t burst = RTE_MIN(count - first, (unsigned int)WINDOW);

		for (uint16_t i = 0; i < burst; i++)
			pkts[i] = numbered(&specs[first + i], first + i);
		send_from(A, 0, pkts, burst);
		await(first + burst);
	}
	for (unsigned int i = 0; i < count; i++) {
		assert_in_range(number_of(rig.pkts[i]), 0, count - 1);
		assert_mbuf_is(rig.pkts[i], &specs[number_of(rig.pkts[i])]);
	}
}

unsigned int
fill(uint16_t txq, const struct spec *spec, unsigned int most)
{
	struct spec next = *spec;
	unsigned int taken = 0;

	for (uint64_t last = now_ms(); taken < most && now_ms() - last < FULL_AFTER_MS;) {
		struct rte_mbuf *pkt = numbered(&next, taken);

		if (rte_eth_tx_burst(rig.port[A], txq, &pkt, 1) == 1) {
			taken++;
			last = now_ms();
		} else {
			rte_pktmbuf_free(pkt);
			be_patient(last, "room");
		}
	}
	return taken;
}

void
assert_traffic_flows(enum end from, uint16_t txq)
{
	struct rte_mbuf *pkts[WINDOW];
	struct spec specs[WINDOW];

	/* One flow, so that it keeps its order under RSS. */
	specs[0] = spec_of_length(RTE_ETHER_MIN_LEN);
	for (unsigned int i = 0; i < WINDOW; i++) {
		specs[i] = specs[0];
		specs[i].payload = RTE_ETHER_MIN_LEN + random_below(1400);
		pkts[i] = numbered(&specs[i], i);
	}
	free_arrivals();
	send_from(from, txq, pkts, WINDOW);
	WAIT_FOR(poll_port(!from) >= WINDOW);
	assert_int_equal(rig.arrived, WINDOW);
	for (unsigned int i = 0; i < WINDOW; i++)
		assert_mbuf_is(rig.pkts[i], &specs[i]);
	free_arrivals();
}

struct spec
spec_of_length(uint32_t length)
{
	struct spec spec = spec_of(4, IPPROTO_UDP, 0);

	spec.payload = length - frame_of(&spec)->length;
	return spec;
}

struct spec
spec_for_wire(void)
{
	struct spec spec = spec_random();

	spec.payload += RTE_ETHER_MIN_LEN;
	return spec;
}
