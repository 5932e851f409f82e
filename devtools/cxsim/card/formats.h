/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * What a ConnectX reads and writes in host memory. Fields are big-endian.
 */
#ifndef CXSIM_FORMATS_H
#define CXSIM_FORMATS_H

#include <stddef.h>
#include <stdint.h>

#define SEGMENT_SIZE 16
#define BLOCK_SIZE 64
#define MAX_SEGMENTS 63
#define MAX_BLOCKS 16
#define MIN_INLINE_L2 18

enum opcode {
	OPCODE_NOP = 0x00,
	OPCODE_SEND = 0x0a,
	OPCODE_TSO = 0x0e,
	OPCODE_EMPW = 0x29,
};

enum syndrome {
	SYNDROME_NONE,
	SYNDROME_LENGTH = 0x01,
	SYNDROME_OPERATION = 0x02,
	SYNDROME_PROTECTION = 0x04,
	SYNDROME_FLUSHED = 0x05,
};

#define SEGMENT_INLINE 0x80000000u
#define KEY_END_OF_LIST 0x100

struct segment {
	uint32_t length, key;
	uint64_t address;
};

#define REPORT_MASK 0x0c
#define REPORT_FIRST_ERROR 0x04
#define REPORT_ALWAYS 0x08
#define CHECKSUM_INNER_L3 0x10
#define CHECKSUM_INNER_L4 0x20
#define CHECKSUM_INNER (CHECKSUM_INNER_L3 | CHECKSUM_INNER_L4)
#define CHECKSUM_L3 0x40
#define CHECKSUM_L4 0x80
#define INSERT_VLAN 0x8000 /* in inline_length; the tag takes the place of the bytes */

struct send_wqe {
	/* The control segment. */
	uint32_t index_opcode, qpn_segments;
	uint8_t unused0[3], flags, unused1[4];
	/* The Ethernet segment, and from its last two bytes on, whatever follows. */
	uint32_t parser_offsets;
	uint8_t checksums, parser_flags;
	uint16_t mss;
	uint32_t metadata;
	uint16_t inline_length;
	uint8_t inline_bytes[MAX_BLOCKS * BLOCK_SIZE - 30];
};
_Static_assert(offsetof(struct send_wqe, inline_bytes) == 30, "two inline bytes end the segment");

/* In op_own. */
#define CQE_SENT 0x00
#define CQE_RECEIVED 0x20
#define CQE_TX_ERROR 0xd0
#define CQE_RX_ERROR 0xe0
#define CQE_TITLE 0x0c

/* In type. */
#define TYPE_VLAN_STRIPPED 0x0001
#define TYPE_IPV6 0x0004
#define TYPE_IPV4 0x0008
#define TYPE_TCP_NO_ACK 0x0010
#define TYPE_UDP 0x0020
#define TYPE_TCP_EMPTY_ACK 0x0030
#define TYPE_TCP_DATA_ACK 0x0040
#define TYPE_FRAGMENT 0x0080
#define TYPE_L2_GOOD 0x0100
#define TYPE_L3_GOOD 0x0200
#define TYPE_L4_GOOD 0x0400

/* In tunnel. With the first, `type` describes the packet inside. */
#define TUNNEL_FOUND 0x01
#define TUNNEL_OVER_IPV6 0x02

/* In hash_type. */
#define HASHED_IPV4 0x04
#define HASHED_IPV6 0x08
#define HASHED_TCP 0x40
#define HASHED_UDP 0x80

/* In a striding queue's byte_count, above the length. Its wqe_counter is the first stride. */
#define STRIDES_SHIFT 16
#define STRIDES_FILLER 0x80000000u

struct cqe {
	uint8_t tunnel, unused0;
	uint16_t wqe_id; /* of a striding queue */
	uint8_t unused4[8];
	uint32_t hash;
	uint8_t hash_type, unused1[11];
	uint16_t type, vlan;
	uint32_t user_index;
	uint8_t unused2[8];
	uint32_t byte_count;
	union {
		uint64_t timestamp;
		struct {
			uint8_t unused3[7], syndrome;
		};
	};
	uint32_t qpn_or_tag;
	uint16_t wqe_counter;
	uint8_t signature, op_own;
};
_Static_assert(sizeof(struct cqe) == 64, "a CQE is one cache line");

#define MINIS_PER_SLOT 8

struct mini_cqe {
	uint32_t hash, length;
};

/* Doorbell registers start in the middle of a page. */
#define UAR_REGISTERS 4
#define UAR_USABLE_REGISTERS 2
#define UAR_PAGE 4096
#define UAR_REGISTERS_AT 0x800
#define DOORBELL_SIZE 512

/* The clock has a page of its own, and counts nanoseconds. */
#define CLOCK_AT 0x10
#define CLOCK_KHZ 1000000

/* Arming a CQ: a register on the first page, and the second word of the CQ's record. */
#define UAR_ARM_AT 0x20
#define ARM_RECORD 1
#define ARM_SEQUENCE_SHIFT 28

#endif
