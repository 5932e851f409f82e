/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Frames built from a description, and what a NIC should say of them. It shares no code with
 * lib/pkt, so that it can judge it. For one thread.
 */

#ifndef TEST_FRAMES_H
#define TEST_FRAMES_H

#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <rte_ether.h>
#include <rte_mbuf.h>

#define FRAME_ROOM 66000
#define LOCAL_ETHER_TYPE 0x88b5

struct spec {
	struct rte_ether_addr dst, src;
	uint8_t tags;
	uint16_t tci[2]; /* outer first */
	uint8_t ip;	 /* 4, 6, or 0 for LOCAL_ETHER_TYPE */
	uint8_t options; /* words of IPv4 options, or IPv6 extension headers */
	bool fragment;
	uint8_t proto, tos, ttl, tcp_flags;
	uint8_t src_ip[16], dst_ip[16];
	uint16_t src_port, dst_port, ip_id;
	uint32_t flow_label, sequence;
	uint32_t payload; /* its length */
	uint32_t pattern; /* where its bytes begin in an endless sequence */
};

struct frame {
	uint32_t length, l3, l4, payload_at;
	uint8_t bytes[FRAME_ROOM];
};

/* Which of IPv4's and IPv6's packets RSS takes. */
struct hashed {
	bool addresses, tcp, udp;
};

uint32_t random_below(uint32_t limit);
void random_bytes(void *bytes, size_t length);

/* An untagged TCP or UDP packet with no options, whose other fields are random. */
struct spec spec_of(uint8_t ip, uint8_t proto, uint32_t payload);
/* Any mix of layers. */
struct spec spec_random(void);
uint32_t spec_ptype(const struct spec *spec);
/* By rte_softrss. Returns whether a hash applies. */
bool spec_hash(const struct spec *spec, struct hashed hashed, const uint8_t *key, uint32_t *hash);
/* The description of frame number `index` when TSO cuts the packet. */
struct spec spec_segment(const struct spec *spec, uint32_t mss, uint32_t index);
/* The same with one more tag, outermost. */
struct spec spec_tagged(const struct spec *spec, uint16_t tci);

/* With right checksums. The frame is valid until the next call. */
struct frame *frame_of(const struct spec *spec);
/* Where the TCP or UDP checksum lies. */
uint32_t frame_l4_checksum_at(const struct frame *frame, const struct spec *spec);

/* A chain whose segments hold at most `cut` bytes each, or as many as fit if that is 0. */
struct rte_mbuf *mbuf_of_bytes(struct rte_mempool *pool, const uint8_t *bytes, uint32_t length,
			       uint32_t cut);
struct rte_mbuf *mbuf_of(struct rte_mempool *pool, const struct spec *spec, uint32_t cut);
/* The packet's type by DPDK's parser. */
uint32_t dpdk_ptype(const struct rte_mbuf *pkt);
/* The packet with spoilt checksums, and with flags and lengths that ask for right ones. */
struct rte_mbuf *mbuf_asking_checksums(struct rte_mempool *pool, const struct spec *spec,
				       uint32_t cut);
/* The packet's bytes in one piece, valid until the next call. Checks that the chain is sound. */
const uint8_t *mbuf_bytes(const struct rte_mbuf *pkt);
void assert_mbuf_is(const struct rte_mbuf *pkt, const struct spec *spec);

#endif /* TEST_FRAMES_H */
