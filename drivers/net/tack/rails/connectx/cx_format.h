/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a ConnectX reads and writes in host memory, as far as mlx5dv.h does not already say.
 * Comments tagged UNCONFIRMED, here and in the other files, mark what only a card can settle.
 */

#ifndef CX_FORMAT_H
#define CX_FORMAT_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include <infiniband/mlx5dv.h>

#include <rte_byteorder.h>

/*
 * A send ring is made of blocks, and a WQE of segments:
 *
 *	SEND, TSO  | control | Ethernet, head... | pointer | pointer | ...
 *	eMPW       | control | Ethernet | pointer | length, packet... | pointer | ...
 */
#define CX_SEGMENT 16
#define CX_BLOCK MLX5_SEND_WQE_BB
#define CX_BLOCK_SEGMENTS (CX_BLOCK / CX_SEGMENT)
/* The size field would allow 63 segments, but other drivers never give a card more than 60. */
#define CX_WQE_BLOCKS 15
#define CX_WQE_SEGMENTS (CX_WQE_BLOCKS * CX_BLOCK_SEGMENTS)
#define CX_DATA_SEGMENTS (CX_WQE_SEGMENTS - 2)
/* Block indexes have 16 bits, and a full ring must differ from an empty one. */
#define CX_MAX_BLOCKS 32768

#define CX_OPCODE_EMPW 0x29
/* With these, MLX5_ETH_WQE_L3_CSUM means the tunnel's header. */
#define CX_INNER_L3_CSUM 0x10
#define CX_INNER_L4_CSUM 0x20

/* The longest packet that a WQE holds. */
#define CX_MAX_INLINE (CX_DATA_SEGMENTS * CX_SEGMENT - (int)sizeof(struct mlx5_wqe_inl_data_seg))
/* An inline head covers at least an Ethernet header and a VLAN tag. */
#define CX_L2_INLINE 18
/* The card's port allows one VLAN tag beyond the MTU, and drops longer frames without a word. */
#define CX_FRAME_OVERHEAD 18

struct cx_eth_segment {
	rte_be32_t parser_offsets;
	uint8_t checksums; /* MLX5_ETH_WQE_L3_CSUM and MLX5_ETH_WQE_L4_CSUM */
	uint8_t parser_flags;
	rte_be16_t mss;
	rte_be32_t metadata;
	rte_be16_t head_length;
	uint8_t head[2]; /* continues into the next segments */
};

struct cx_wqe {
	struct mlx5_wqe_ctrl_seg control;
	struct cx_eth_segment eth;
	struct mlx5_wqe_data_seg data[CX_DATA_SEGMENTS];
};

static_assert(sizeof(struct cx_eth_segment) == CX_SEGMENT, "one segment");
static_assert(sizeof(struct cx_wqe) == CX_WQE_BLOCKS * CX_BLOCK, "whole blocks");

/* The bits of a CQE's `headers`. */
#define CX_CQE_VLAN_STRIPPED 0x01
#define CX_CQE_L3_TYPE(headers) ((headers) >> 2 & 3) /* MLX5_CQE_L3_HDR_TYPE_* */
#define CX_CQE_L4_TYPE(headers) ((headers) >> 4 & 7)
#define CX_CQE_FRAGMENT 0x80

/* In a CQE's `tunnel`: `headers` and `checks` are those of the packet inside. */
#define CX_CQE_TUNNELED 0x01

enum cx_l4_type {
	CX_L4_NONE,
	CX_L4_TCP,
	CX_L4_UDP,
	CX_L4_TCP_BARE_ACK,
	CX_L4_TCP_ACK,
};

/* The bits of a CQE's `op_own`. */
#define CX_CQE_OPCODE(op_own) ((op_own) >> 4)
#define CX_CQE_COMPRESSED 0x0c
#define CX_CQE_EMPTY (MLX5_CQE_INVALID << 4)

/* In a striding queue, a CQE's or mini CQE's `length` also has the strides that were taken. */
#define CX_STRIDES_SHIFT 16
#define CX_STRIDES_LENGTH(report) ((report)&0xffff)
#define CX_STRIDES_TAKEN(report) ((report) >> CX_STRIDES_SHIFT & 0x3fff)
#define CX_STRIDES_FILLER 0x80000000 /* no packet: the next did not fit the rest of the buffer */

struct cx_striding_wqe {
	struct mlx5_wqe_srq_next_seg unused;
	struct mlx5_wqe_data_seg buffer;
};

#define CX_FLOW_TAG_MASK 0xffffff
#define CX_CQ_INDEX_MASK 0xffffff

/* The words of a CQ's doorbell record. */
enum {
	CX_CQ_CONSUMED,
	CX_CQ_ARMED,
};

#define CX_ARM_SERIAL_SHIFT 28
#define CX_ARM_SERIAL_MASK 3

struct cx_mini_cqe {
	rte_be32_t hash;
	rte_be32_t length;
};

#define CX_MINIS_PER_SLOT 8

/*
 * A compressed batch of N packets takes N slots: a title, whose `length` is N and whose other
 * fields hold for every packet, and arrays of mini CQEs 1, 8, 16... slots after it. The card does
 * not write the slots between.
 */
union cx_cqe {
	struct {
		uint8_t tunnel;
		uint8_t reserved0[11];
		rte_be32_t hash;
		uint8_t hash_type; /* 0 if nothing was hashed */
		uint8_t reserved1[11];
		uint8_t checks; /* MLX5_CQE_L3_OK and MLX5_CQE_L4_OK */
		uint8_t headers;
		rte_be16_t vlan_tci;
		uint8_t reserved2[12];
		rte_be32_t length;
		union {
			rte_be64_t timestamp;
			struct {
				uint8_t reserved3[6];
				uint8_t vendor_syndrome; /* these two only in an error */
				uint8_t syndrome;
			};
		};
		rte_be32_t flow_tag;
		rte_be16_t wqe_index;
		uint8_t signature;
		uint8_t op_own;
	};
	struct cx_mini_cqe minis[CX_MINIS_PER_SLOT];
};

static_assert(sizeof(union cx_cqe) == sizeof(struct mlx5_cqe64), "a 64-byte CQE");
static_assert(offsetof(union cx_cqe, checks) == offsetof(struct mlx5_cqe64, hds_ip_ext), "checks");
static_assert(offsetof(union cx_cqe, length) == offsetof(struct mlx5_cqe64, byte_cnt), "length");
static_assert(offsetof(union cx_cqe, syndrome) == offsetof(struct mlx5_err_cqe, syndrome), "error");

#endif /* CX_FORMAT_H */
