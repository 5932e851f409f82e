/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* rte_flow: each field and action, priorities, counters, limits, and what a refusal says. */

#include <string.h>

#include <rte_tcp.h>

#include "rig.h"

#define QUEUES 4
#define MAX_RULES 1048576
#define MAX_MASKS 64
#define MAX_RSS_ACTIONS 15

#define PATTERN(...) ((const struct rte_flow_item[]){ __VA_ARGS__, ANY(END) })
#define ANY(kind)                                                                                  \
	{                                                                                          \
		.type = RTE_FLOW_ITEM_TYPE_##kind                                                  \
	}
#define ITEM(kind, ...)                                                                            \
	{                                                                                          \
		.type = RTE_FLOW_ITEM_TYPE_##kind, __VA_ARGS__                                     \
	}
#define ACTIONS(...) ((const struct rte_flow_action[]){ __VA_ARGS__, PLAIN(END) })
#define PLAIN(kind)                                                                                \
	{                                                                                          \
		.type = RTE_FLOW_ACTION_TYPE_##kind                                                \
	}
#define QUEUE(number)                                                                              \
	{                                                                                          \
		RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue)                        \
		{                                                                                  \
			number                                                                     \
		}                                                                                  \
	}
#define MARK(id)                                                                                   \
	{                                                                                          \
		RTE_FLOW_ACTION_TYPE_MARK, &(struct rte_flow_action_mark)                          \
		{                                                                                  \
			id                                                                         \
		}                                                                                  \
	}
#define RSS(...)                                                                                   \
	{                                                                                          \
		RTE_FLOW_ACTION_TYPE_RSS, &(struct rte_flow_action_rss)                            \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}
#define UDP_TO(port, port_mask)                                                                    \
	ITEM(UDP, .spec = &(struct rte_flow_item_udp){ .hdr.dst_port = rte_cpu_to_be_16(port) },   \
	     .mask = &(struct rte_flow_item_udp){ .hdr.dst_port = rte_cpu_to_be_16(port_mask) })
#define TO_PORT(port) PATTERN(ANY(ETH), ANY(IPV4), UDP_TO(port, 0xffff))

static const struct rte_flow_attr ingress = { .ingress = 1 };

static void
open_queues(void)
{
	open_ends(&(struct shape){ 0 }, &(struct shape){ .rxqs = QUEUES });
}

static struct rte_flow *
create(uint32_t priority, const struct rte_flow_item *items, const struct rte_flow_action *actions)
{
	const struct rte_flow_attr attr = { .ingress = 1, .priority = priority };
	struct rte_flow_error error;
	struct rte_flow *flow = rte_flow_create(rig.port[B], &attr, items, actions, &error);

	if (flow == NULL)
		fail_msg("%s", error.message);
	return flow;
}

static struct spec
to_port(uint16_t port)
{
	struct spec spec = spec_of_length(100);

	spec.dst_port = port;
	return spec;
}

static uint16_t
queue_of(struct spec spec)
{
	assert_mbuf_is(cross(mbuf_of(rig.pool, &spec, 0)), &spec);
	return rig.queues[0];
}

/* Returns -1 for a packet with no mark. */
static int64_t
mark_of(struct spec spec)
{
	queue_of(spec);
	return (rig.pkts[0]->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0
		       ? (int64_t)rig.pkts[0]->hash.fdir.hi
		       : -1;
}

static struct rte_flow_query_count
count_of(struct rte_flow *flow, bool reset)
{
	struct rte_flow_query_count count = { .reset = reset };

	assert_ok(rte_flow_query(rig.port[B], flow, ACTIONS(PLAIN(COUNT)), &count, NULL));
	assert_true(count.hits_set && count.bytes_set);
	return count;
}

/* The pattern must take the packet, and must not take the other. */
static void
assert_tells_apart(const struct rte_flow_item *items, struct spec hit, struct spec miss)
{
	struct rte_flow *flow = create(0, items, ACTIONS(MARK(7)));

	assert_int_equal(mark_of(hit), 7);
	assert_int_equal(mark_of(miss), -1);
	assert_ok(rte_flow_destroy(rig.port[B], flow, NULL));
}

/* Matches one field of a header, with its value taken from the packet as built. */
static void
assert_field_matters(struct spec hit, enum rte_flow_item_type type, size_t at, uint8_t bits,
		     struct spec miss)
{
	const struct frame *frame = frame_of(&hit);
	bool l3 = type == RTE_FLOW_ITEM_TYPE_IPV4 || type == RTE_FLOW_ITEM_TYPE_IPV6;
	uint32_t header = type == RTE_FLOW_ITEM_TYPE_ETH    ? 0
			  : type == RTE_FLOW_ITEM_TYPE_VLAN ? RTE_ETHER_HDR_LEN
			  : l3				    ? frame->l3
							    : frame->l4;
	uint32_t spec[16] = { 0 }, mask[16] = { 0 };

	((uint8_t *)spec)[at] = frame->bytes[header + at];
	((uint8_t *)mask)[at] = bits;
	assert_tells_apart(PATTERN({ .type = type, .spec = spec, .mask = mask }), hit, miss);
}

#define FIELD(kind, at, bits, change)                                                              \
	do {                                                                                       \
		struct spec miss = hit;                                                            \
		miss.change;                                                                       \
		assert_field_matters(hit, RTE_FLOW_ITEM_TYPE_##kind, at, bits, miss);              \
	} while (0)

static void
each_field_can_be_matched_under_a_mask(void **state __rte_unused)
{
	struct spec hit = spec_of(4, IPPROTO_TCP, 50);

	open_queues();
	FIELD(ETH, 5, 0x01, dst.addr_bytes[5] ^= 1);
	FIELD(ETH, 7, 0xf0, src.addr_bytes[1] ^= 0x80);
	FIELD(ETH, 12, 0xff, ip = 6);
	FIELD(IPV4, 1, 0xfc, tos ^= 4);
	FIELD(IPV4, 8, 0xff, ttl ^= 1);
	FIELD(IPV4, 9, 0xff, proto = IPPROTO_UDP);
	FIELD(IPV4, 12, 0xff, src_ip[0] ^= 1);
	FIELD(IPV4, 19, 0x80, dst_ip[3] ^= 0x80);
	FIELD(TCP, 0, 0xff, src_port ^= 0x100);
	FIELD(TCP, 3, 0xff, dst_port ^= 1);
	FIELD(TCP, 13, RTE_TCP_SYN_FLAG, tcp_flags ^= RTE_TCP_SYN_FLAG);
	FIELD(TCP, 3, 0xff, proto = IPPROTO_UDP);
	hit = spec_of(6, IPPROTO_UDP, 50);
	hit.tags = 1;
	FIELD(VLAN, 0, 0xe0, tci[0] ^= 0x2000);
	FIELD(VLAN, 1, 0xff, tci[0] ^= 1);
	FIELD(VLAN, 2, 0xff, ip = 4);
	FIELD(VLAN, 0, 0, tags = 0);
	FIELD(IPV6, 0, 0x0f, tos ^= 0x10);
	FIELD(IPV6, 1, 0xf0, tos ^= 1);
	FIELD(IPV6, 1, 0x0f, flow_label ^= 0x10000);
	FIELD(IPV6, 6, 0xff, proto = IPPROTO_TCP);
	FIELD(IPV6, 7, 0xff, ttl ^= 1);
	FIELD(IPV6, 23, 0xff, src_ip[15] ^= 1);
	FIELD(IPV6, 24, 0xff, dst_ip[0] ^= 1);
	FIELD(IPV6, 0, 0, ip = 4);
	FIELD(UDP, 1, 0xff, src_port ^= 1);
	FIELD(UDP, 2, 0x80, dst_port ^= 0x8000);
	FIELD(UDP, 2, 0xff, fragment = true);
}

static void
default_masks_and_tag_presence_work(void **state __rte_unused)
{
	struct spec bare = spec_of_length(100), tagged = spec_tagged(&bare, 0x6123), other = bare;
	const struct rte_flow_item_eth has_vlan = { .has_vlan = 1 }, untagged = { .has_vlan = 0 };
	const struct rte_flow_item_eth tag_type = { .hdr.ether_type =
							    RTE_BE16(RTE_ETHER_TYPE_VLAN) };
	const struct rte_flow_item_eth any_type = { .hdr.ether_type = UINT16_MAX };
	const struct rte_flow_item_vlan id = { .hdr.vlan_tci = RTE_BE16(0x123) };
	struct rte_flow_item_ipv4 addresses = { .hdr.time_to_live = ~bare.ttl };

	memcpy(&addresses.hdr.src_addr, bare.src_ip, 4);
	memcpy(&addresses.hdr.dst_addr, bare.dst_ip, 4);
	other.dst_ip[3] ^= 1;
	open_queues();
	assert_tells_apart(PATTERN(ITEM(ETH, &has_vlan, NULL, &has_vlan)), tagged, bare);
	assert_tells_apart(PATTERN(ITEM(ETH, &untagged, NULL, &has_vlan)), bare, tagged);
	assert_tells_apart(
		PATTERN(ITEM(ETH, &tag_type, NULL, &any_type), ITEM(VLAN, .spec = &id), ANY(IPV4)),
		tagged, spec_tagged(&bare, 0x124));
	assert_tells_apart(
		PATTERN(ANY(ETH), ANY(VOID), ITEM(IPV4, .spec = &addresses, .last = &addresses)),
		tagged, other);
}

static void
the_lowest_priority_wins_and_then_the_oldest(void **state __rte_unused)
{
	open_queues();
	create(5, PATTERN(ANY(ETH), ANY(IPV4)), ACTIONS(QUEUE(1), MARK(1)));

	struct rte_flow *older = create(2, PATTERN(ANY(ETH), ANY(IPV4), UDP_TO(0x100, 0xff00)),
					ACTIONS(QUEUE(2), MARK(2)));

	create(2, TO_PORT(0x101), ACTIONS(QUEUE(3), MARK(3)));
	create(0, TO_PORT(0x102), ACTIONS(QUEUE(3), MARK(0)));
	WAIT_FOR(queue_of(to_port(0x102)) == 3);
	assert_int_equal(mark_of(to_port(0x102)), 0);
	assert_int_equal(queue_of(to_port(0x101)), 2);
	assert_int_equal(queue_of(to_port(0x200)), 1);
	assert_int_equal(queue_of(spec_of(6, IPPROTO_UDP, 50)), 0);
	assert_ok(rte_flow_destroy(rig.port[B], older, NULL));
	assert_int_equal(rte_flow_destroy(rig.port[B], older, NULL), -ENOENT);
	WAIT_FOR(queue_of(to_port(0x101)) == 3);
	assert_int_equal(mark_of(to_port(0x103)), 1);
	assert_ok(rte_flow_flush(rig.port[B], NULL));
	WAIT_FOR(queue_of(to_port(0x101)) == 0);
	assert_int_equal(mark_of(to_port(0x101)), -1);
}

static void
dropped_packets_are_counted_by_their_rule(void **state __rte_unused)
{
	struct spec doomed = to_port(53), spared = to_port(54);

	open_link(&(struct shape){ 0 });

	struct rte_flow *drop = create(0, TO_PORT(53), ACTIONS(PLAIN(COUNT), PLAIN(DROP)));
	struct rte_flow *rest = create(1, PATTERN(ANY(ETH)), ACTIONS(PLAIN(COUNT)));

	for (int i = 0; i < 10; i++)
		assert_false(gets_through(&doomed, &spared));
	WAIT_FOR(count_of(drop, false).hits == 10);
	assert_int_equal(count_of(drop, true).bytes, 1000);
	assert_int_equal(count_of(drop, false).hits, 0);
	assert_false(gets_through(&doomed, &spared));
	WAIT_FOR(count_of(drop, false).hits == 1 && count_of(rest, false).hits == 11);
	assert_int_equal(stats_of(B).ipackets, 11);
	assert_int_equal(losses(), 0);

	/* A count goes on while other rules come and go. */
	assert_ok(rte_flow_destroy(rig.port[B], drop, NULL));
	assert_true(gets_through(&doomed, &spared));
	WAIT_FOR(count_of(rest, false).hits == 13);
	assert_int_equal(count_of(create(0, TO_PORT(53), ACTIONS(PLAIN(COUNT))), false).hits, 0);
}

static bool
hashes_to(struct spec spec, struct hashed hashed, const uint8_t *key, const uint16_t *two_queues)
{
	uint32_t hash = 0;

	assert_true(spec_hash(&spec, hashed, key, &hash));
	return queue_of(spec) == two_queues[hash % 2] && rig.pkts[0]->hash.rss == hash &&
	       (rig.pkts[0]->ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0;
}

static void
a_rule_can_have_its_own_rss(void **state __rte_unused)
{
	const uint16_t own_queues[] = { 3, 2 }, port_queues[] = { 0, 1 };
	const struct hashed all = { true, true, true }, addresses = { .addresses = true };
	uint8_t own_key[KEY_SIZE], port_key[KEY_SIZE];

	random_bytes(own_key, sizeof(own_key));
	random_bytes(port_key, sizeof(port_key));
	open_ends(&(struct shape){ 0 },
		  &(struct shape){ .rxqs = QUEUES, .rss = RSS_ALL, .key = port_key });
	create(1, PATTERN(ANY(ETH), ANY(IPV4)), ACTIONS(RSS(.queue_num = 2, .queue = port_queues)));
	create(0, TO_PORT(53),
	       ACTIONS(RSS(.types = RTE_ETH_RSS_UDP, .key_len = KEY_SIZE, .key = own_key,
			   .queue_num = 2, .queue = own_queues)));
	WAIT_FOR(hashes_to(to_port(53), all, own_key, own_queues));
	for (int i = 0; i < 50; i++) {
		assert_true(hashes_to(to_port(53), all, own_key, own_queues));
		assert_true(hashes_to(to_port(54), addresses, port_key, port_queues));
	}
}

static void
rules_outlive_restarts_and_peers(void **state __rte_unused)
{
	attach(B, NULL);
	configure(B, &(struct shape){ .rxqs = QUEUES });

	struct rte_flow *flow = create(0, TO_PORT(53), ACTIONS(QUEUE(3), MARK(9), PLAIN(COUNT)));

	assert_true((rig.info[B].dev_capa & RTE_ETH_DEV_CAPA_FLOW_RULE_KEEP) != 0);
	assert_ok(rte_eth_dev_start(rig.port[B]));
	open_end(A, &(struct shape){ 0 });
	wait_for_link();
	assert_int_equal(queue_of(to_port(53)), 3);
	free_arrivals();
	restart_link();
	assert_int_equal(queue_of(to_port(53)), 3);
	replace_sender();
	assert_int_equal(mark_of(to_port(53)), 9);
	assert_int_equal(rig.queues[0], 3);
	WAIT_FOR(count_of(flow, false).hits == 3);

	/* A queue that a rule needs cannot be configured away. */
	assert_ok(rte_eth_dev_stop(rig.port[B]));
	assert_int_equal(rte_eth_dev_configure(rig.port[B], 2, 1, &(struct rte_eth_conf){ 0 }),
			 -EBUSY);
	assert_ok(rte_flow_flush(rig.port[B], NULL));
	configure(B, &(struct shape){ .rxqs = 2 });
}

static void
assert_refused(const struct rte_flow_attr *attr, const struct rte_flow_item *items,
	       const struct rte_flow_action *actions, int code, const char *words)
{
	struct rte_flow_error error;

	assert_int_equal(rte_flow_validate(rig.port[B], attr, items, actions, &error), -code);
	assert_null(rte_flow_create(rig.port[B], attr, items, actions, &error));
	assert_int_equal(rte_errno, code);
	if (strstr(error.message, words) == NULL)
		fail_msg("'%s' does not say '%s'", error.message, words);
}

#define BAD_PATTERN(code, words, ...)                                                              \
	assert_refused(&ingress, PATTERN(__VA_ARGS__), ACTIONS(PLAIN(DROP)), code, words)
#define BAD_ACTIONS(code, words, ...)                                                              \
	assert_refused(&ingress, PATTERN(ANY(ETH)), ACTIONS(__VA_ARGS__), code, words)
#define BAD_ATTRIBUTES(code, words, ...)                                                           \
	assert_refused(&(struct rte_flow_attr){ __VA_ARGS__ }, PATTERN(ANY(ETH)),                  \
		       ACTIONS(PLAIN(DROP)), code, words)

static void
a_refusal_names_the_item_or_action(void **state __rte_unused)
{
	const struct rte_flow_item_tcp sequence = { .hdr.sent_seq = 1 };
	const struct rte_flow_item_udp low = { .hdr.dst_port = 1 }, high = { .hdr.dst_port = 9 };
	const struct rte_flow_item_ipv4 icmp = { .hdr.next_proto_id = 1 },
					proto = { .hdr.next_proto_id = 0xff };
	const struct rte_flow_item_ipv6 routed = { .has_route_ext = 1 };
	const uint16_t far_queue = QUEUES;

	open_queues();
	BAD_PATTERN(ENOTSUP, "item AH", ANY(ETH), ANY(IPV4), ANY(AH));
	BAD_PATTERN(ENOTSUP, "item GTPU: rules look into one tunnel", ANY(VXLAN), ANY(UDP),
		    ANY(GTPU));
	BAD_PATTERN(ENOTSUP, "item MPLS", ANY(MPLS), ANY(MPLS), ANY(MPLS));
	BAD_PATTERN(EINVAL, "item VXLAN", UDP_TO(8472, 0xffff), ANY(VXLAN));
	BAD_PATTERN(EINVAL, "item GRE", ANY(UDP), ANY(GRE));
	BAD_PATTERN(ENOTSUP, "item -5", { .type = -5 });
	BAD_PATTERN(ENOTSUP, "item IPV4", ANY(UDP), ANY(IPV4));
	BAD_PATTERN(ENOTSUP, "item VLAN", ANY(VLAN), ANY(VLAN));
	BAD_PATTERN(ENOTSUP, "item TCP", ITEM(TCP, &sequence, NULL, &sequence));
	BAD_PATTERN(ENOTSUP, "item IPV6", ITEM(IPV6, &routed, NULL, &routed));
	BAD_PATTERN(ENOTSUP, "item UDP: ranges", ITEM(UDP, &low, &high, NULL));
	BAD_PATTERN(EINVAL, "item UDP", ITEM(IPV4, &icmp, NULL, &proto), ANY(UDP));
	BAD_ACTIONS(ENOTSUP, "action JUMP", PLAIN(JUMP));
	BAD_ACTIONS(ENOTSUP, "action DROP", QUEUE(0), PLAIN(DROP));
	BAD_ACTIONS(ENOTSUP, "action MARK", MARK(1), MARK(2));
	BAD_ACTIONS(EINVAL, "action QUEUE", QUEUE(QUEUES));
	BAD_ACTIONS(EINVAL, "action QUEUE", QUEUE(256));
	BAD_ACTIONS(EINVAL, "action QUEUE", PLAIN(QUEUE));
	BAD_ACTIONS(EINVAL, "action RSS", RSS(.queue_num = 1, .queue = &far_queue));
	BAD_ACTIONS(EINVAL, "action RSS", RSS(.key_len = 2, .key = (const uint8_t *)"ab"));
	BAD_ACTIONS(ENOTSUP, "action RSS", RSS(.level = 3));
	BAD_ACTIONS(ENOTSUP, "action RSS", RSS(.types = RTE_ETH_RSS_VXLAN));
	BAD_ACTIONS(ENOTSUP, "action RSS", RSS(.func = RTE_ETH_HASH_FUNCTION_SIMPLE_XOR));
	BAD_ACTIONS(EINVAL, "no action", PLAIN(VOID));
	BAD_ATTRIBUTES(ENOTSUP, "egress", .egress = 1);
	BAD_ATTRIBUTES(ENOTSUP, "transfer", .transfer = 1);
	BAD_ATTRIBUTES(ENOTSUP, "group", .ingress = 1, .group = 1);
	BAD_ATTRIBUTES(EINVAL, "ingress", .priority = 0);

	/* Neither a refusal nor a validation leaves a rule behind. */
	assert_ok(rte_flow_validate(rig.port[B], &ingress, PATTERN(ANY(ETH)), ACTIONS(PLAIN(DROP)),
				    NULL));

	struct rte_flow *uncounted = create(1, PATTERN(ANY(ETH)), ACTIONS(MARK(1)));
	struct rte_flow_query_count count = { 0 };

	assert_int_equal(mark_of(to_port(1)), 1);
	assert_int_equal(
		rte_flow_query(rig.port[B], uncounted, ACTIONS(PLAIN(COUNT)), &count, NULL),
		-EINVAL);
}

static void
the_stated_limits_hold_and_are_refused_beyond(void **state __rte_unused)
{
	const uint16_t queues[MAX_RSS_ACTIONS + 1] = { 1 };
	struct rte_flow *flow = NULL;

	attach(B, NULL);
	configure(B, &(struct shape){ .rxqs = QUEUES });
	for (uint32_t i = 1; i <= MAX_RSS_ACTIONS; i++)
		flow = create(0, TO_PORT(i), ACTIONS(RSS(.queue_num = i, .queue = queues)));
	BAD_ACTIONS(ENOSPC, "action RSS", RSS(.queue_num = MAX_RSS_ACTIONS + 1, .queue = queues));
	create(0, TO_PORT(0), ACTIONS(RSS(.queue_num = 1, .queue = queues)));
	assert_ok(rte_flow_destroy(rig.port[B], flow, NULL));
	create(0, TO_PORT(0), ACTIONS(RSS(.queue_num = MAX_RSS_ACTIONS + 1, .queue = queues)));
	assert_ok(rte_flow_flush(rig.port[B], NULL));

	for (uint32_t i = 0; i < MAX_MASKS; i++)
		create(0, PATTERN(UDP_TO(0, i)), ACTIONS(PLAIN(DROP)));
	BAD_PATTERN(ENOSPC, "64 different masks", UDP_TO(0, MAX_MASKS));
}

static struct spec
from_host(uint32_t number)
{
	struct spec spec = to_port(7);

	memcpy(spec.src_ip, &number, sizeof(number));
	return spec;
}

static void
a_million_rules_come_and_go_while_the_port_runs(void **state __rte_unused)
{
	static struct rte_flow *flows[MAX_RULES];

	open_queues();
	for (uint32_t i = 0; i < MAX_RULES; i++) {
		const struct rte_flow_item_ipv4 host = { .hdr.src_addr = i },
						mask = { .hdr.src_addr = UINT32_MAX };

		flows[i] = create(0, PATTERN(ITEM(IPV4, &host, NULL, &mask)),
				  ACTIONS(QUEUE(i % QUEUES), MARK(i)));
		/* A rule holds for the very next packet. */
		if (i % 4099 == 0) {
			assert_int_equal(mark_of(from_host(i)), i);
			assert_int_equal(rig.queues[0], i % QUEUES);
		}
	}
	BAD_PATTERN(ENOSPC, "1048576 rules", ANY(ETH));
	for (uint32_t i = 1; i < MAX_RULES; i += 4099) {
		assert_int_equal(mark_of(from_host(i)), i);
		assert_ok(rte_flow_destroy(rig.port[B], flows[i], NULL));
		assert_int_equal(mark_of(from_host(i)), -1);
		assert_int_equal(rig.queues[0], 0);
	}
	assert_int_equal(losses(), 0);
}

/* Drops, marks and counts go by the rules at arrival, even if a sender has matched. */
static void
a_new_rule_meets_the_packets_that_already_wait(void **state __rte_unused)
{
	const struct spec spec = to_port(7);

	open_queues();
	/* Counting keeps the actions off a card. */
	create(1, TO_PORT(7), ACTIONS(QUEUE(1), MARK(1), PLAIN(COUNT)));
	assert_int_equal(mark_of(spec), 1);
	free_arrivals();
	assert_int_equal(fill(0, &spec, 1), 1);
	create(0, TO_PORT(7), ACTIONS(QUEUE(1), MARK(2)));
	await(1);
	assert_int_equal(rig.pkts[0]->hash.fdir.hi, 2);
}

static void
a_bare_udp_item_takes_every_port_but_no_fragment(void **state __rte_unused)
{
	struct spec spec = to_port(0);

	open_queues();
	create(0, PATTERN(ANY(ETH), ANY(IPV4), ANY(UDP)), ACTIONS(QUEUE(2)));
	for (uint16_t port = 0; port < 4; port++)
		assert_int_equal(queue_of(to_port(port)), 2);
	spec.fragment = true;
	assert_int_equal(queue_of(spec), 0);
	assert_int_equal(queue_of(spec_of(4, IPPROTO_TCP, 60)), 0);
}

static void
an_isolated_port_gets_only_what_its_rules_ask_for(void **state __rte_unused)
{
	const struct spec wanted = to_port(7), other = to_port(8);
	int ret;

	open_ends(&(struct shape){ 0 }, &(struct shape){ 0 });
	assert_ok(rte_eth_promiscuous_disable(rig.port[B]));
	ret = rte_flow_isolate(rig.port[B], 1, NULL);
	/* Where its device has a kernel interface. */
	if (ret == -ENOTSUP && strstr(rig.devargs[B], "port=") != NULL)
		return;
	assert_ok(ret);
	create(0, TO_PORT(7), ACTIONS(QUEUE(0)));
	assert_false(gets_through(&other, &wanted));
	assert_ok(rte_eth_promiscuous_enable(rig.port[B]));
	assert_false(gets_through(&other, &wanted));
	assert_ok(rte_flow_isolate(rig.port[B], 0, NULL));
	assert_true(gets_through(&other, &wanted));
	assert_int_equal(losses(), 0);
}

const struct CMUnitTest flow_tests[] = {
	TEST(a_bare_udp_item_takes_every_port_but_no_fragment),
	TEST(an_isolated_port_gets_only_what_its_rules_ask_for),
	TEST(each_field_can_be_matched_under_a_mask),
	TEST(default_masks_and_tag_presence_work),
	TEST(the_lowest_priority_wins_and_then_the_oldest),
	TEST(dropped_packets_are_counted_by_their_rule),
	TEST(a_rule_can_have_its_own_rss),
	TEST(rules_outlive_restarts_and_peers),
	TEST(a_refusal_names_the_item_or_action),
	TEST(a_million_rules_come_and_go_while_the_port_runs),
	TEST(a_new_rule_meets_the_packets_that_already_wait),
	TEST(the_stated_limits_hold_and_are_refused_beyond),
	TESTS_END,
};
