/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Turns the name of a case into packet templates. For one thread. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "bench.h"
#include "workload.h"

#define MAX_CYCLES 100000
#define MAX_CROSSINGS 64
#define FIRST_SOURCE_PORT 1024
#define TRANSPORT_AT (RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr))
/* Sizes in a mix repeat after this many packets. */
#define MIX_PERIOD 4096

_Static_assert(sizeof(struct head) == WORKLOAD_HEAD, "a head is one cache line");

/* IMIX is 7:4:1. */
static const unsigned int imix_lens[] = { 64, 570, 1500 };
static const uint8_t imix_shares[] = { 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2 };

static void
make_template(const struct workload *workload, struct head *head, unsigned int len,
	      unsigned int flow)
{
	const bool tso = workload->offloads == OFFLOADS_TSO;
	const struct rte_ether_hdr ether = {
		.dst_addr.addr_bytes = { 2, 0, 0, 0, 0, 2 },
		.src_addr.addr_bytes = { 2, 0, 0, 0, 0, 1 },
		.ether_type = rte_cpu_to_be_16(RTE_ETHER_TYPE_IPV4),
	};
	/* The addresses are from the range that RFC 2544 keeps for benchmarks. */
	struct rte_ipv4_hdr ip = {
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = rte_cpu_to_be_16(len - sizeof(ether)),
		.time_to_live = IPDEFTTL,
		.next_proto_id = tso ? IPPROTO_TCP : IPPROTO_UDP,
		.src_addr = rte_cpu_to_be_32(RTE_IPV4(198u, 18, 0, 1) + flow),
		.dst_addr = rte_cpu_to_be_32(RTE_IPV4(198u, 19, 0, 1)),
	};
	const struct rte_udp_hdr udp = {
		.src_port = rte_cpu_to_be_16(FIRST_SOURCE_PORT + flow * 97),
		.dst_port = rte_cpu_to_be_16(WORKLOAD_UDP_PORT),
		.dgram_len = rte_cpu_to_be_16(len - sizeof(ether) - sizeof(ip)),
	};
	const struct rte_tcp_hdr tcp = {
		.src_port = udp.src_port,
		.dst_port = udp.dst_port,
		.data_off = sizeof(tcp) << 2,
		.tcp_flags = RTE_TCP_ACK_FLAG,
	};
	/* As rte_eth_tx_prepare() would leave it for virtio. */
	const uint16_t pseudo_sum = rte_ipv4_phdr_cksum(&ip, 0);

	ip.hdr_checksum = rte_ipv4_cksum(&ip);
	memcpy(head->headers, &ether, sizeof(ether));
	memcpy(head->headers + sizeof(ether), &ip, sizeof(ip));
	if (tso)
		memcpy(head->headers + TRANSPORT_AT, &tcp, sizeof(tcp));
	else
		memcpy(head->headers + TRANSPORT_AT, &udp, sizeof(udp));
	if (workload->checksum_at != 0)
		memcpy(head->headers + workload->checksum_at, &pseudo_sum, sizeof(pseudo_sum));
	head->len = len;
}

void
workload_flow(struct head *head, unsigned int flow)
{
	make_template(&(struct workload){ 0 }, head, WORKLOAD_HEAD, flow % WORKLOAD_FLOWS);
	*(unaligned_uint16_t *)(head->headers + WORKLOAD_HOST_AT) ^= flow / WORKLOAD_FLOWS;
}

/* `lens` is one length, or those of IMIX. */
static void
generate(struct workload *workload, const unsigned int *lens, unsigned int len_count)
{
	unsigned int flows = workload->many_flows ? WORKLOAD_FLOWS : 1;
	unsigned int period = len_count == 1 ? flows : MIX_PERIOD;
	unsigned int shuffled[MIX_PERIOD];
	uint64_t seed = 1, bytes = 0;

	if (workload->offloads == OFFLOADS_TSO)
		workload->checksum_at = TRANSPORT_AT + offsetof(struct rte_tcp_hdr, cksum);
	else if (workload->offloads != OFFLOADS_NONE)
		workload->checksum_at = TRANSPORT_AT + offsetof(struct rte_udp_hdr, dgram_cksum);
	workload->templates = bench_alloc(len_count * flows * sizeof(*workload->templates));
	for (unsigned int i = 0; i < len_count * flows; i++)
		make_template(workload, &workload->templates[i], lens[i / flows], i % flows);
	workload->order = bench_alloc(period * sizeof(*workload->order));
	workload->order_mask = period - 1;
	bench_shuffle(shuffled, period, &seed);
	for (unsigned int i = 0; i < period; i++) {
		unsigned int size = imix_shares[shuffled[i] % BENCH_DIM(imix_shares)] % len_count;

		workload->order[i] = size * flows + i % flows;
		bytes += lens[size];
	}
	workload->mean_len = bytes / period;
	workload->jumbo =
		lens[len_count - 1] > WORKLOAD_STANDARD_LEN && workload->offloads != OFFLOADS_TSO;
}

static int
use_capture(struct workload *workload, const struct capture *capture)
{
	if (capture == NULL) {
		bench_error("the case '%s' needs --capture FILE", workload->name);
		return -EINVAL;
	}
	if (workload->heads_only || workload->many_flows) {
		bench_error("a capture is sent as it is, so it takes neither +heads nor +flows");
		return -EINVAL;
	}
	workload->capture = capture;
	workload->mean_len = capture->size / capture->count;
	workload->jumbo = capture->max_len > WORKLOAD_STANDARD_LEN;
	return 0;
}

static int
use_tcp(struct workload *workload)
{
	if (strchr(workload->name, '+') != NULL) {
		bench_error("iperf3 makes its own traffic, so '%s' takes no suffix",
			    workload->name);
		return -EINVAL;
	}
	workload->tcp = true;
	workload->offloads = OFFLOADS_TSO;
	return 0;
}

static int
set_packets(struct workload *workload, const char *word, const struct capture *capture)
{
	unsigned int len;

	if (strcasecmp(word, "tcp") == 0)
		return use_tcp(workload);
	if (strcasecmp(word, "capture") == 0)
		return use_capture(workload, capture);
	if (strcasecmp(word, "imix") == 0) {
		generate(workload, imix_lens, BENCH_DIM(imix_lens));
		return 0;
	}
	if (bench_parse_number("a case other than imix, tcp and capture", word, WORKLOAD_HEAD,
			       workload->offloads == OFFLOADS_TSO ? WORKLOAD_MAX_UNCUT
								  : WORKLOAD_MAX_LEN,
			       &len) != 0)
		return -EINVAL;
	generate(workload, &len, 1);
	return 0;
}

static int
set_flows(struct workload *workload, const char *key, const char *value)
{
	unsigned int flows;

	if (bench_parse_number(key, value, WORKLOAD_FLOWS + 1, WORKLOAD_MAX_FLOWS, &flows) != 0)
		return -EINVAL;
	workload->many_flows = true;
	workload->hosts = (flows + WORKLOAD_FLOWS - 1) / WORKLOAD_FLOWS;
	return 0;
}

static int
apply_modifier(struct workload *workload, char *word)
{
	char *value = word;
	const char *key = strsep(&value, "=");

	if (value == NULL && strcasecmp(key, "heads") == 0) {
		workload->heads_only = true;
	} else if (value == NULL && strcasecmp(key, "rtt") == 0) {
		workload->round_trip = true;
	} else if (value == NULL && strcasecmp(key, "flows") == 0) {
		workload->many_flows = true;
	} else if (value != NULL && strcasecmp(key, "flows") == 0) {
		return set_flows(workload, key, value);
	} else if (value == NULL && strcasecmp(key, "csum") == 0) {
		workload->offloads = RTE_MAX(workload->offloads, (enum offloads)OFFLOADS_CHECKSUMS);
	} else if (value == NULL && strcasecmp(key, "lro") == 0) {
		workload->offloads = RTE_MAX(workload->offloads, (enum offloads)OFFLOADS_LRO);
	} else if (value == NULL && strcasecmp(key, "tso") == 0) {
		workload->offloads = OFFLOADS_TSO;
	} else if (value != NULL && strcasecmp(key, "chain") == 0) {
		return bench_parse_number(key, value, 2, MAX_CROSSINGS, &workload->crossings);
	} else if (value != NULL && strcasecmp(key, "burst") == 0) {
		return bench_parse_number(key, value, 1, WORKLOAD_MAX_BURST, &workload->burst);
	} else if (value != NULL && strcasecmp(key, "send") == 0) {
		return bench_parse_number(key, value, 0, MAX_CYCLES, &workload->send_cycles);
	} else if (value != NULL && strcasecmp(key, "recv") == 0) {
		return bench_parse_number(key, value, 0, MAX_CYCLES, &workload->receive_cycles);
	} else {
		bench_error(
			"'%s' in the case '%s' is none of heads, rtt, flows[=N], csum, lro, tso, "
			"chain=N, burst=N, send=N and recv=N",
			key, workload->name);
		return -EINVAL;
	}
	return 0;
}

static int
check_chain(const struct workload *workload)
{
	if (workload->crossings % 2 == 0 && !workload->round_trip && !workload->many_flows &&
	    workload->capture == NULL)
		return 0;
	bench_error("the chain in '%s' needs an even length, and one flow of generated packets",
		    workload->name);
	return -EINVAL;
}

static int
check_offloads(const struct workload *workload)
{
	if (!workload->round_trip && workload->crossings == 0 && workload->capture == NULL)
		return 0;
	bench_error("the offloads in '%s' need generated packets that go one way", workload->name);
	return -EINVAL;
}

int
workload_init(struct workload *workload, const char *name, const struct capture *capture)
{
	char *words = bench_format("%s", name), *rest = words;
	const char *packets = strsep(&rest, "+");
	int ret = 0;

	*workload = (struct workload){ .name = bench_format("%s", name), .burst = WORKLOAD_BURST };
	while (rest != NULL && ret == 0)
		ret = apply_modifier(workload, strsep(&rest, "+"));
	if (ret == 0)
		ret = set_packets(workload, packets, capture);
	if (ret == 0 && workload->crossings != 0)
		ret = check_chain(workload);
	if (ret == 0 && workload->offloads != OFFLOADS_NONE)
		ret = check_offloads(workload);
	free(words);
	if (ret != 0)
		workload_free(workload);
	return ret;
}

void
workload_free(struct workload *workload)
{
	free(workload->name);
	free(workload->templates);
	free(workload->order);
	*workload = (struct workload){ 0 };
}
