/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A case: which packets are sent, and what the two applications do with them. Built before the
 * ends are forked, and only read afterwards.
 */
#ifndef LINK_WORKLOAD_H
#define LINK_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WORKLOAD_HEAD 64
#define WORKLOAD_STANDARD_LEN 1514
#define WORKLOAD_MAX_LEN 9014
#define WORKLOAD_MAX_UNCUT 65280
#define WORKLOAD_MSS 1448
#define WORKLOAD_BURST 32
#define WORKLOAD_MAX_BURST 256
#define WORKLOAD_FLOWS 256
#define WORKLOAD_MAX_FLOWS (WORKLOAD_FLOWS * 512)
#define WORKLOAD_UDP_PORT 9
/* The last two bytes of the destination address. */
#define WORKLOAD_HOST_AT 32

/* A generated packet's first line. Each 8 bytes after it hold the packet's number. */
struct head {
	/* Ethernet, IPv4, and UDP or TCP. */
	uint8_t headers[54];
	uint16_t len;
	/* Zero in a template. */
	uint64_t number;
};

/* What both ends turn on. Each includes those before it. */
enum offloads {
	OFFLOADS_NONE,
	OFFLOADS_CHECKSUMS,
	/* The receiver takes checksums undone, as virtio's always does. */
	OFFLOADS_LRO,
	OFFLOADS_TSO,
};

struct captured_packet {
	/* From the start of the capture's bytes. */
	size_t offset;
	unsigned int len;
};

struct capture {
	uint8_t *bytes;
	size_t size;
	struct captured_packet *packets;
	size_t count;
	unsigned int max_len;
};

struct workload {
	char *name;
	/* Both ends touch only the first line of each packet. */
	bool heads_only;
	/* One packet goes there and back at a time. */
	bool round_trip;
	/* Packet n belongs to flow n % WORKLOAD_FLOWS, and only each flow need stay in order. */
	bool many_flows;
	/* If not 0, those flows go in turn to so many hosts, which makes as many times more. */
	unsigned int hosts;
	/* In a chain: how often each packet crosses the link, an even number. Else zero. */
	unsigned int crossings;
	enum offloads offloads;
	/* Where generated packets have a checksum that the port may write, or zero. */
	unsigned int checksum_at;
	/* The packets are the kernel's, for iperf3. */
	bool tcp;
	unsigned int burst;
	/* What the applications spend on each packet, besides writing and checking it. */
	unsigned int send_cycles, receive_cycles;
	unsigned int mean_len;
	bool jumbo;
	/* Packet n has the head templates[order[n & order_mask]], unless there is a capture. */
	struct head *templates;
	uint16_t *order;
	unsigned int order_mask;
	const struct capture *capture;
};

/* It is XORed into the template at WORKLOAD_HOST_AT. */
static inline uint16_t
workload_host(unsigned int hosts, uint64_t number)
{
	return number % WORKLOAD_MAX_FLOWS / WORKLOAD_FLOWS * hosts /
	       (WORKLOAD_MAX_FLOWS / WORKLOAD_FLOWS);
}

/* The headers of flow n % WORKLOAD_FLOWS to host n / WORKLOAD_FLOWS. */
void workload_flow(struct head *head, unsigned int flow);

/* Reads a case such as "1500+heads+recv=300". `capture` may be NULL. On failure it says why,
 * returns -EINVAL, and leaves nothing to free.
 */
int workload_init(struct workload *workload, const char *name, const struct capture *capture);
void workload_free(struct workload *workload);

/* Reads a pcap or pcapng file. On failure it says why, and leaves nothing to free. */
int capture_load(struct capture *capture, const char *path);
void capture_free(struct capture *capture);

#endif
