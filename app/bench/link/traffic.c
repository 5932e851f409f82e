/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes and checks packets. Each loop is compiled twice on x86, and AVX2 is chosen at run time;
 * that is why the helpers are forced inline. See traffic.h for threading.
 */

#include <string.h>

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>
#include <rte_vect.h>

#include "traffic.h"

#define LINE 64
#define HALF (LINE / 2)

#ifdef RTE_ARCH_X86
#define WIDE __attribute__((target("avx2")))
#define HAS_WIDE() (__builtin_cpu_supports("avx2") != 0)
#else
#define WIDE
#define HAS_WIDE() false
#endif

/* Half a line, at any address. It goes by pointer, as its calling convention depends on AVX. */
typedef uint64_t half_line __attribute__((vector_size(HALF), aligned(1), may_alias));

#define AT(address, offset) (*(half_line *)((uintptr_t)(address) + (offset)))

/* Picks the number out of a head's second half. */
static const half_line number_lane = { 0, 0, 0, UINT64_MAX };

/* A line's worth from offset LINE - n masks that line's first n bytes. */
static const uint8_t first_bytes[2 * LINE] = { [0 ... LINE - 1] = UINT8_MAX };

static __rte_always_inline void
store(uint8_t *to, const half_line *value, bool streamed)
{
#ifdef RTE_ARCH_X86
	/* Two SSE stores fill a write-combining buffer as well as a wide one does. */
	if (streamed) {
		_mm_stream_si128((__m128i *)to, _mm_set_epi64x((*value)[1], (*value)[0]));
		_mm_stream_si128((__m128i *)to + 1, _mm_set_epi64x((*value)[3], (*value)[2]));
		return;
	}
#endif
	RTE_SET_USED(streamed);
	AT(to, 0) = *value;
}

/* What a loop is compiled for. A loop for one size keeps the head in registers. */
enum shape {
	SHAPE_ONE_LINE,
	SHAPE_ONE_SIZE,
	SHAPE_MIXED,
	SHAPE_FLOWS,
	SHAPE_HOSTS
};

/* The packet in hand, and a copy of the workload's hot fields that stores to packets cannot touch.
 */
struct packet {
	half_line first, second, body;
	half_line checked; /* a mask of the second */
	size_t len, touched;
	uint64_t number;
	const struct head *templates;
	const uint16_t *order;
	uint64_t order_mask;
	size_t most_touched;
	unsigned int hosts;
};

static enum shape
shape_of(const struct workload *workload)
{
	if (workload->hosts != 0)
		return SHAPE_HOSTS;
	if (workload->order_mask != 0)
		return workload->many_flows ? SHAPE_FLOWS : SHAPE_MIXED;
	return workload->heads_only || workload->mean_len == LINE ? SHAPE_ONE_LINE : SHAPE_ONE_SIZE;
}

static __rte_always_inline void
take_head(struct packet *packet, enum shape shape)
{
	const struct head *head =
		&packet->templates[packet->order[packet->number & packet->order_mask]];

	packet->first = AT(head, 0);
	packet->second = AT(head, HALF);
	if (shape == SHAPE_HOSTS)
		packet->second ^= (half_line){ rte_cpu_to_le_64(
			rte_le_to_cpu_16(workload_host(packet->hosts, packet->number))) };
	packet->len = head->len;
	packet->touched =
		shape == SHAPE_ONE_LINE ? LINE : RTE_MIN(packet->len, packet->most_touched);
}

static __rte_always_inline void
go_to_packet(struct packet *packet, uint64_t number, enum shape shape)
{
	packet->number = number;
	packet->body = (half_line){ 0 } + number;
	take_head(packet, shape);
}

static __rte_always_inline void
first_packet(struct packet *packet, const struct traffic *traffic, enum shape shape)
{
	const struct workload *workload = traffic->workload;

	packet->templates = workload->templates;
	packet->hosts = workload->hosts;
	packet->order = workload->order;
	packet->order_mask = workload->order_mask;
	packet->most_touched = workload->heads_only ? WORKLOAD_HEAD : WORKLOAD_MAX_UNCUT;
	packet->checked = AT(traffic->checked, HALF);
	go_to_packet(packet, traffic->number, shape);
}

static __rte_always_inline void
next_packet(struct packet *packet, enum shape shape)
{
	packet->number++;
	packet->body += 1;
	if (shape >= SHAPE_MIXED)
		take_head(packet, shape);
}

/* Writes whole lines: every buffer has room for the last one. */
static __rte_always_inline void
write_packet(uint8_t *to, const struct packet *packet, bool streamed)
{
	const half_line second = packet->second | (packet->body & number_lane);

	store(to, &packet->first, streamed);
	store(to + HALF, &second, streamed);
	for (const uint8_t *end = to + packet->touched; (to += LINE) < end;) {
		store(to, &packet->body, streamed);
		store(to + HALF, &packet->body, streamed);
	}
}

/* Sets bits in `wrong` if any byte is. */
static __rte_always_inline void
check_packet(const uint8_t *from, const struct packet *packet, half_line *wrong)
{
	const half_line body = packet->body;
	/* Two short chains of dependent instructions for each packet, not one long one. */
	half_line low = AT(from, 0) ^ packet->first;
	half_line high =
		(AT(from, HALF) ^ (packet->second | (body & number_lane))) & packet->checked;

	if (packet->touched != LINE) {
		const size_t last_at = (packet->touched - 1) / LINE * LINE;
		const uint8_t *mask = first_bytes + LINE - (packet->touched - last_at);

		for (const uint8_t *last = from + last_at; (from += LINE) != last;) {
			low |= AT(from, 0) ^ body;
			high |= AT(from, HALF) ^ body;
		}
		low |= (AT(from, 0) ^ body) & AT(mask, 0);
		high |= (AT(from, HALF) ^ body) & AT(mask, HALF);
	}
	*wrong |= low | high;
}

static __rte_always_inline bool
is_zero(const half_line *bits)
{
	return ((*bits)[0] | (*bits)[1] | (*bits)[2] | (*bits)[3]) == 0;
}

static __rte_always_inline void
write_mbufs(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count, enum shape shape)
{
	struct packet packet;

	first_packet(&packet, traffic, shape);
	for (unsigned int i = 0; i < count; i++, next_packet(&packet, shape)) {
		struct rte_mbuf *m = pkts[i];

		m->pkt_len = packet.len;
		m->data_len = packet.len;
		write_packet(rte_pktmbuf_mtod(m, uint8_t *), &packet, false);
	}
	traffic->number += count;
}

static __rte_always_inline bool
check_mbufs(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count, enum shape shape)
{
	half_line wrong_bytes = { 0 };
	struct packet packet;
	uint64_t wrong = 0;

	first_packet(&packet, traffic, shape);
	for (unsigned int i = 0; i < count; i++, next_packet(&packet, shape)) {
		const struct rte_mbuf *m = pkts[i];
		const uint8_t *from = rte_pktmbuf_mtod(m, const uint8_t *);

		if (shape >= SHAPE_FLOWS) {
			uint64_t number;

			memcpy(&number, from + offsetof(struct head, number), sizeof(number));
			wrong |= traffic->flow_next[number % WORKLOAD_FLOWS] ^ number;
			traffic->flow_next[number % WORKLOAD_FLOWS] = number + WORKLOAD_FLOWS;
			go_to_packet(&packet, number, shape);
		}
		wrong |= (m->pkt_len ^ packet.len) | (m->data_len ^ packet.len);
		check_packet(from, &packet, &wrong_bytes);
	}
	traffic->number += count;
	return wrong == 0 && is_zero(&wrong_bytes);
}

static __rte_always_inline void
write_any_mbufs(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	switch (shape_of(traffic->workload)) {
	case SHAPE_ONE_LINE:
		write_mbufs(traffic, pkts, count, SHAPE_ONE_LINE);
		break;
	case SHAPE_ONE_SIZE:
		write_mbufs(traffic, pkts, count, SHAPE_ONE_SIZE);
		break;
	case SHAPE_HOSTS:
		write_mbufs(traffic, pkts, count, SHAPE_HOSTS);
		break;
	default:
		write_mbufs(traffic, pkts, count, SHAPE_MIXED);
	}
}

static __rte_always_inline bool
check_any_mbufs(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	switch (shape_of(traffic->workload)) {
	case SHAPE_ONE_LINE:
		return check_mbufs(traffic, pkts, count, SHAPE_ONE_LINE);
	case SHAPE_ONE_SIZE:
		return check_mbufs(traffic, pkts, count, SHAPE_ONE_SIZE);
	case SHAPE_MIXED:
		return check_mbufs(traffic, pkts, count, SHAPE_MIXED);
	case SHAPE_HOSTS:
		return check_mbufs(traffic, pkts, count, SHAPE_HOSTS);
	default:
		return check_mbufs(traffic, pkts, count, SHAPE_FLOWS);
	}
}

enum bare_job {
	BARE_WRITE,
	BARE_STREAM,
	BARE_CHECK
};

static __rte_always_inline bool
walk_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count,
	  enum bare_job job)
{
	uint64_t position = cursor->position;
	const uint64_t mask = cursor->size - 1;
	uint8_t *const bytes = cursor->bytes;
	half_line wrong = { 0 };
	struct packet packet;

	first_packet(&packet, traffic, SHAPE_MIXED);
	for (unsigned int i = 0; i < count; i++, next_packet(&packet, SHAPE_MIXED)) {
		if (job == BARE_CHECK)
			check_packet(bytes + (position & mask), &packet, &wrong);
		else
			write_packet(bytes + (position & mask), &packet, job == BARE_STREAM);
		position += RTE_ALIGN_CEIL(packet.len, LINE);
	}
	traffic->number += count;
	cursor->position = position;
	return is_zero(&wrong);
}

static __rte_always_inline bool
walk_any_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count,
	      enum bare_job job)
{
	if (job == BARE_CHECK)
		return walk_bare(traffic, cursor, count, BARE_CHECK);
	return job == BARE_STREAM ? walk_bare(traffic, cursor, count, BARE_STREAM)
				  : walk_bare(traffic, cursor, count, BARE_WRITE);
}

static WIDE void
write_mbufs_wide(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	write_any_mbufs(traffic, pkts, count);
}

static WIDE bool
check_mbufs_wide(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	return check_any_mbufs(traffic, pkts, count);
}

static WIDE bool
walk_bare_wide(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count,
	       enum bare_job job)
{
	return walk_any_bare(traffic, cursor, count, job);
}

static bool
do_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count, enum bare_job job)
{
	return HAS_WIDE() ? walk_bare_wide(traffic, cursor, count, job)
			  : walk_any_bare(traffic, cursor, count, job);
}

static const uint8_t *
next_captured(struct traffic *traffic, unsigned int *len)
{
	const struct capture *capture = traffic->workload->capture;
	const struct captured_packet *packet = &capture->packets[traffic->capture_at];

	if (++traffic->capture_at == capture->count)
		traffic->capture_at = 0;
	traffic->number++;
	*len = packet->len;
	return capture->bytes + packet->offset;
}

static __rte_noinline void
write_captured(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	for (unsigned int i = 0, len; i < count; i++) {
		const uint8_t *bytes = next_captured(traffic, &len);

		pkts[i]->pkt_len = len;
		pkts[i]->data_len = len;
		memcpy(rte_pktmbuf_mtod(pkts[i], void *), bytes, len);
	}
}

static __rte_noinline bool
check_captured(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	for (unsigned int i = 0, len; i < count; i++) {
		const uint8_t *bytes = next_captured(traffic, &len);

		if (pkts[i]->pkt_len != len || pkts[i]->data_len != len ||
		    memcmp(rte_pktmbuf_mtod(pkts[i], const void *), bytes, len) != 0)
			return false;
	}
	return true;
}

void
traffic_start(struct traffic *traffic, const struct workload *workload, uint64_t number)
{
	traffic->workload = workload;
	traffic->number = number;
	traffic->capture_at = 0;
	memset(traffic->checked, UINT8_MAX, sizeof(traffic->checked));
	if (workload->checksum_at != 0)
		memset(traffic->checked + workload->checksum_at, 0, sizeof(uint16_t));
	for (uint64_t next = number; next < number + WORKLOAD_FLOWS; next++)
		traffic->flow_next[next % WORKLOAD_FLOWS] = next;
}

static void
ask_for_offloads(const struct workload *workload, struct rte_mbuf **pkts, unsigned int count)
{
	const uint64_t flags = workload->offloads == OFFLOADS_TSO
				       ? RTE_MBUF_F_TX_TCP_CKSUM | RTE_MBUF_F_TX_TCP_SEG
				       : RTE_MBUF_F_TX_UDP_CKSUM;
	const uint64_t lengths =
		rte_mbuf_tx_offload(RTE_ETHER_HDR_LEN, sizeof(struct rte_ipv4_hdr),
				    sizeof(struct rte_tcp_hdr), WORKLOAD_MSS, 0, 0, 0);

	for (unsigned int i = 0; i < count; i++) {
		pkts[i]->ol_flags |= RTE_MBUF_F_TX_IPV4 | flags;
		pkts[i]->tx_offload = lengths;
	}
}

/* Whether each checksum is good or undone, and each TSO packet is still one. */
static bool
check_offloads(const struct workload *workload, struct rte_mbuf **pkts, unsigned int count)
{
	uint64_t flags = UINT64_MAX, wrong_size = 0;

	RTE_BUILD_BUG_ON((RTE_MBUF_F_RX_L4_CKSUM_NONE & RTE_MBUF_F_RX_L4_CKSUM_GOOD) == 0);
	for (unsigned int i = 0; i < count; i++)
		flags &= pkts[i]->ol_flags;
	if (workload->offloads != OFFLOADS_TSO)
		return (flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD) != 0;
	for (unsigned int i = 0; i < count; i++)
		wrong_size |= pkts[i]->tso_segsz ^ WORKLOAD_MSS;
	return (flags & RTE_MBUF_F_RX_LRO) != 0 && wrong_size == 0;
}

void
traffic_make_sums(struct rte_mbuf **pkts, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		struct rte_ipv4_hdr *ip =
			rte_pktmbuf_mtod_offset(pkts[i], void *, RTE_ETHER_HDR_LEN);
		struct rte_udp_hdr *udp = (void *)(ip + 1);

		udp->dgram_cksum = 0;
		udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip, udp);
	}
}

void
traffic_verify_sums(struct rte_mbuf **pkts, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		const struct rte_ipv4_hdr *ip =
			rte_pktmbuf_mtod_offset(pkts[i], const void *, RTE_ETHER_HDR_LEN);

		if (RTE_ETHER_HDR_LEN + rte_be_to_cpu_16(ip->total_length) == pkts[i]->data_len &&
		    rte_ipv4_udptcp_cksum(ip, ip + 1) == UINT16_MAX)
			pkts[i]->ol_flags |= RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	}
}

void
traffic_write(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	if (traffic->workload->capture != NULL)
		write_captured(traffic, pkts, count);
	else if (HAS_WIDE())
		write_mbufs_wide(traffic, pkts, count);
	else
		write_any_mbufs(traffic, pkts, count);
	if (traffic->workload->offloads != OFFLOADS_NONE)
		ask_for_offloads(traffic->workload, pkts, count);
}

bool
traffic_check(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count)
{
	if (traffic->workload->capture != NULL)
		return check_captured(traffic, pkts, count);
	if (traffic->workload->offloads != OFFLOADS_NONE &&
	    !check_offloads(traffic->workload, pkts, count))
		return false;
	return HAS_WIDE() ? check_mbufs_wide(traffic, pkts, count)
			  : check_any_mbufs(traffic, pkts, count);
}

void
traffic_write_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count)
{
	do_bare(traffic, cursor, count, cursor->streamed ? BARE_STREAM : BARE_WRITE);
	/* Streamed stores, then the caller's release of its index, which does not order them. */
	if (cursor->streamed)
		rte_wmb();
}

bool
traffic_check_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count)
{
	return do_bare(traffic, cursor, count, BARE_CHECK);
}
