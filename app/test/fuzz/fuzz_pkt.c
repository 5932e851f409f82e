/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * libFuzzer harness for lib/pkt: a frame through the parsers and the offloads, and a steering table
 * through the compiler. It needs no EAL.
 *
 * An input is a struct plan, the frame, and then edits. Random bytes would never be a table, so
 * each edit changes one byte of a sound one.
 */

#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tack_classify.h"
#include "tack_offload.h"
#include "tack_ptype.h"

#define SEGMENTS 3
#define HEADROOM RTE_VLAN_HLEN

struct plan {
	uint64_t ol_flags;
	uint64_t tx_offload;
	uint16_t length;
	uint8_t cuts[SEGMENTS - 1];
	uint8_t table_style;
};

/* Each buffer ends with its data, so that ASan sees any read beyond. */
static void
make_chain(struct rte_mbuf *chain, const uint8_t *bytes, uint16_t length, const uint8_t *cuts)
{
	memset(chain, 0, SEGMENTS * sizeof(*chain));
	chain->pkt_len = length;
	chain->nb_segs = SEGMENTS;
	for (int i = 0; i < SEGMENTS; i++) {
		bool last = i == SEGMENTS - 1;
		uint16_t run = last || cuts[i] > length ? length : cuts[i];

		chain[i].buf_addr = malloc(HEADROOM + run);
		require(chain[i].buf_addr != NULL);
		chain[i].buf_len = HEADROOM + run;
		chain[i].data_off = HEADROOM;
		chain[i].data_len = run;
		chain[i].next = last ? NULL : &chain[i + 1];
		/* With a second owner, a drop needs no pool. */
		rte_mbuf_refcnt_set(&chain[i], 2);
		memcpy(rte_pktmbuf_mtod(&chain[i], void *), bytes, run);
		bytes += run;
		length -= run;
	}
}

static void
free_chain(struct rte_mbuf *chain)
{
	for (int i = 0; i < SEGMENTS; i++)
		free(chain[i].buf_addr);
}

/* However a frame is cut, and whatever a cache has seen, the answers are the same. */
static void
parse(struct rte_mbuf **pkts, const uint8_t *bytes)
{
	static struct tack_ptype_cache cache;
	uint8_t head[TACK_PTYPE_HEAD] = { 0 };
	uint32_t length = pkts[0]->pkt_len;

	tack_ptype_burst(pkts, 2);
	require(pkts[0]->packet_type == pkts[1]->packet_type);
	tack_rx_checksums(pkts, 2);
	require(pkts[0]->ol_flags == pkts[1]->ol_flags);

	memcpy(head, bytes, RTE_MIN(length, sizeof(head)));
	for (int i = 0; i < 10; i++) {
		pkts[1]->packet_type = tack_ptype(&cache, head, length);
		tack_ptype_deepen(&pkts[1], 1);
		require(pkts[0]->packet_type == pkts[1]->packet_type);
	}
	require(tack_rx_tunnel(pkts[0], ~0U) == tack_rx_tunnel(pkts[1], ~0U));
	require(pkts[0]->packet_type == pkts[1]->packet_type);
	require(pkts[0]->ol_flags == pkts[1]->ol_flags);
}

/* They look inside tunnels, and take a bit from each word of a key. */
static struct tack_rules *
some_rules(void)
{
	static struct tack_rules *rules;

	if (rules != NULL)
		return rules;
	rules = tack_rules_create();
	require(rules != NULL);
	for (uint32_t i = 0; i < TACK_KEY_WORDS; i++) {
		struct tack_rule rule = { .actions = 1 << i % 6, .queue = i % 4, .rss = i % 2 };

		rule.key.words[i] = rule.mask.words[i] = 1;
		tack_rules_enforce(rules, tack_rules_add(rules, &rule));
	}
	return rules;
}

static struct tack_classifier *
compile(const uint8_t *edits, size_t size, uint8_t style)
{
	static struct tack_steering table;
	struct tack_classifier *classifier = NULL;

	tack_steering_init(&table);
	table.queue_count = 4;
	table.rss[0].types = (TACK_RSS_KNOWN & ~TACK_RSS_INPUTS) ^ (style & TACK_RSS_INNER);
	tack_rss_spread(&table.rss[0], NULL, table.queue_count);
	table.rule_actions = TACK_ACTION_FATES | TACK_ACTION_DEEDS;
	for (; size >= 3; size -= 3, edits += 3)
		((uint8_t *)&table)[(edits[0] << 8 | edits[1]) % TACK_STEERING_BYTES] = edits[2];

	const struct tack_peer_steering peer = {
		&table, TACK_STEERING_BYTES, style % 2 == 0 ? tack_rules_file(some_rules()) : -1, 1
	};

	return tack_classifier_import(&peer, &classifier, NULL) == 0 ? classifier : NULL;
}

static void
classify(const struct tack_classifier *classifier, struct rte_mbuf **pkts)
{
	static struct tack_rule_hits hits[TACK_KEY_WORDS];
	static struct tack_matcher *matcher;
	struct tack_rx_classify rx = { .jobs = ~0U, .hits = hits };
	struct rte_mbuf *received[] = { pkts[0], pkts[1] };
	struct tack_placement placement;
	uint8_t queues[2];

	if (matcher == NULL)
		matcher = tack_matcher_create();
	rx.matcher = matcher;
	require(tack_classify_is_stray(classifier, pkts[0]) ==
		tack_classify_is_stray(classifier, pkts[1]));
	tack_classify_tx(classifier, 0, pkts, 2, 0, &placement);
	require(placement.queue[0] == placement.queue[1]);
	require(placement.queue[0] == 0 ||
		placement.queue[0] < tack_classifier_table(classifier)->queue_count);
	require(placement.hashed == 0 ||
		(placement.hashed == 3 && placement.hash[0] == placement.hash[1]));

	uint16_t kept = tack_classify_rx(classifier, &rx, received, 2, queues);

	require(kept == 0 ||
		(kept == 2 && queues[0] == placement.queue[0] && queues[1] == queues[0]));
}

/* With no pool, only what can be done in place succeeds. */
static void
offload(struct rte_mbuf *pkt, const struct plan *plan)
{
	struct rte_mbuf *frames[TACK_TSO_MAX_FRAMES];

	rte_mbuf_refcnt_set(pkt, 1);
	pkt->ol_flags = plan->ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK;
	pkt->tx_offload = plan->tx_offload;
	if (tack_tx_suits_tunnel_device(pkt))
		require((pkt->ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) != 0);
	if (tack_tx_offload(pkt, NULL, frames, RTE_DIM(frames)) > 0)
		require((pkt->ol_flags & TACK_TX_REQUESTS) == 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t far_cuts[] = { UINT8_MAX, UINT8_MAX };
	struct rte_mbuf whole[SEGMENTS], cut[SEGMENTS];
	struct rte_mbuf *pkts[] = { whole, cut };
	struct plan plan;

	if (size < sizeof(plan))
		return 0;
	memcpy(&plan, data, sizeof(plan));
	data += sizeof(plan);
	size -= sizeof(plan);

	uint16_t length = RTE_MIN(size, (size_t)plan.length % 2048);
	struct tack_classifier *classifier =
		compile(data + length, size - length, plan.table_style);

	make_chain(whole, data, length, far_cuts);
	make_chain(cut, data, length, plan.cuts);
	parse(pkts, data);
	if (classifier != NULL)
		classify(classifier, pkts);
	offload(whole, &plan);
	offload(cut, &plan);
	tack_classifier_free(classifier);
	free_chain(whole);
	free_chain(cut);
	return 0;
}
