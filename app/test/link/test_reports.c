/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Holds the rail's unrolled loops against link_report.c. What a Tx burst has written is decoded by
 * that, and must be what was sent; and the Rx burst must then deliver what was decoded.
 */

#include <netinet/in.h>
#include <stdlib.h>

#include <rte_vect.h>

#include "../port/rig.h"
#include "link/link_rail.h"
#include "tack_lock.h"
#include "tack_port.h"

#define LONGEST 1500
#define ROUNDS 12

static const struct form {
	const char *devargs;
	uint16_t kinds; /* that the unrolled loop gives a group, whatever its lengths */
	uint32_t flags; /* of a long packet's mini report */
} forms[] = {
	{ "inline=always", 0, 0 },
	{ "inline=stream", LINK_KIND_STREAMED, 0 },
	{ "inline=never", LINK_KIND_POINTERS, LINK_MINI_POINTER },
	{ "inline=never,lend=1", LINK_KIND_POINTERS, LINK_MINI_POINTER | LINK_MINI_LENT },
};

/* Each pair has a loop of its own. */
static const struct lengths {
	uint32_t shortest, longest;
} lengths[] = { { RIG_FRAME, RIG_FRAME }, { 1001, 1001 }, { RIG_FRAME, LONGEST } };

struct frame {
	uint32_t length;
	uint8_t bytes[LONGEST];
	struct link_packet decoded;
};

static struct frame frames[LINK_MAX_GROUP];
static unsigned int seed = 1;

static void
send_frames(uint16_t port, uint32_t count, struct lengths range)
{
	struct rte_mbuf *pkts[LINK_MAX_GROUP];

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t more = range.shortest - RIG_FRAME +
				      rand_r(&seed) % (range.longest - range.shortest + 1);
		uint8_t *rest;

		pkts[i] = rig_packet(i, rand_r(&seed), IPPROTO_UDP);
		rest = (uint8_t *)rte_pktmbuf_append(pkts[i], more);
		for (uint32_t at = 0; at < more; at++)
			rest[at] = (uint8_t)rand_r(&seed);
		frames[i].length = pkts[i]->pkt_len;
		memcpy(frames[i].bytes, rte_pktmbuf_mtod(pkts[i], void *), frames[i].length);
	}
	assert_int_equal(rte_eth_tx_burst(port, 0, pkts, count), count);
}

static void
decode_frames(const struct link_receiver *receiver, uint32_t count, const struct form *form,
	      uint16_t kinds)
{
	const struct link_rx_ring *ring = &receiver->rings[0];
	struct link_reader reader = ring->reader;

	assert_true(link_reader_look(&reader) && link_reader_open_group(&reader));
	assert_int_equal(reader.left, count);
	assert_int_equal(reader.kinds, kinds);
	for (struct frame *frame = frames; frame < frames + count; frame++) {
		struct link_packet *packet = &frame->decoded;

		assert_true(link_rx_parse(
			receiver->inbound,
			&(struct link_rx_ring){ .reader = reader, .borrowings = ring->borrowings },
			packet));
		assert_int_equal(packet->mini[0] & LINK_MINI_FLAGS,
				 form->flags &
					 ~(frame->length < LINK_MIN_LENT ? LINK_MINI_LENT : 0));
		assert_int_equal(packet->length, frame->length);
		assert_memory_equal(packet->segments[0].bytes, frame->bytes, frame->length);
		link_report_pass(&reader, packet);
	}
	assert_true(link_reader_is_empty(&reader));
}

/* In bursts of any size, so that some begin within the group. */
static void
receive_frames(uint16_t port, uint32_t count)
{
	for (const struct frame *frame = frames; frame < frames + count;) {
		struct rte_mbuf *pkts[LINK_MAX_GROUP];
		const uint16_t got = rte_eth_rx_burst(port, 0, pkts, 1 + rand_r(&seed) % count);

		assert_int_not_equal(got, 0);
		for (uint16_t i = 0; i < got; i++, frame++) {
			const struct link_packet *packet = &frame->decoded;

			assert_int_equal(pkts[i]->pkt_len, packet->length);
			assert_int_equal(pkts[i]->data_len, packet->length);
			assert_memory_equal(rte_pktmbuf_mtod(pkts[i], void *), frame->bytes,
					    frame->length);
			assert_int_equal(!!RTE_MBUF_HAS_EXTBUF(pkts[i]),
					 (packet->mini[0] & LINK_MINI_LENT) != 0);
			assert_int_equal((pkts[i]->ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0,
					 packet->hashed);
			assert_true(!packet->hashed || pkts[i]->hash.rss == packet->hash);
		}
		rte_pktmbuf_free_bulk(pkts, got);
	}
}

static void
check_form(const struct form *form, bool hashed)
{
	struct rte_eth_conf conf = hashed ? rig_rss : rig_plain;
	const struct link_rail *link;
	struct tack_port *locked;
	uint16_t port;

	conf.rxmode.offloads = hashed ? RTE_ETH_RX_OFFLOAD_RSS_HASH : 0;
	port = rig_start(form->devargs, 1, &conf);
	wait_until(rig_rail(port, 0).up);
	locked = tack_port_lock(&rte_eth_devices[port]);
	link = locked->rails[0].rail.priv;
	tack_port_unlock(locked);
	for (size_t round = 0; round < ROUNDS; round++) {
		const struct lengths range = lengths[round % RTE_DIM(lengths)];
		const uint32_t count =
			round < RTE_DIM(lengths) ? LINK_MAX_GROUP : 2u + rand_r(&seed) % 40;
		const bool uniform = form->flags == 0 && range.shortest == range.longest;

		send_frames(port, count, range);
		decode_frames(atomic_load(&link->rxqs[0]->receiver), count, form,
			      form->kinds | (hashed ? LINK_KIND_HASHED : 0) |
				      (uniform ? LINK_KIND_UNIFORM : 0));
		receive_frames(port, count);
		assert_true(rte_eth_tx_done_cleanup(port, 0, 0) >= 0);
	}
	rig_teardown(NULL);
}

static void
check_every_form(enum rte_vect_max_simd width)
{
	ok(rte_vect_set_max_simd_bitwidth(width));
	for (size_t i = 0; i < 2 * RTE_DIM(forms); i++)
		check_form(&forms[i / 2], i % 2 != 0);
}

static void
the_portable_loops_agree_with_the_definition(__rte_unused void **state)
{
	check_every_form(RTE_VECT_SIMD_128);
}

static void
the_widest_loops_agree_with_the_definition(__rte_unused void **state)
{
	check_every_form(RTE_VECT_SIMD_256);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(the_portable_loops_agree_with_the_definition),
		RIG_TEST(the_widest_loops_agree_with_the_definition),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
