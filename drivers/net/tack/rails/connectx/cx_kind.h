/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ConnectX rail's name and devargs, for the table of rails. Constant data. */

#ifndef TACK_CX_KIND_H
#define TACK_CX_KIND_H

#include "rail.h"

enum cx_devarg {
	CX_DEVARG_MIN_INLINE, /* bytes that the function needs inline; auto works it out */
	CX_DEVARG_MPRQ,
};

/* The card's own counters. A virtual function has none of the physical port's. */
enum cx_counter {
	CX_RX_DISCARDS,
	CX_RX_BEYOND_MTU,
	CX_RX_BEYOND_BUFFERS,
	CX_RX_BAD_CRC,
	CX_TX_DISCARDS, /* in a send ring when the link went down */
	CX_TX_ERRORS,	/* in one when the MTU was lowered */
	CX_RX_PACKETS,	/* the first that is no drop */
	CX_TX_PACKETS,
	CX_RX_PAUSES,
	CX_TX_PAUSES,
	CX_ETHTOOL_COUNTERS,
	/* From sysfs: ethtool's counter of that name is for the kernel's own queues. */
	CX_OUT_OF_BUFFER = CX_ETHTOOL_COUNTERS,
};

#define CX_NAME_HELP "nic=<device>|auto"
#define CX_KEYS_HELP "min_inline=<bytes> mprq=auto|0|1"

/* The rungs that inline a growing share of the packets up to a length, and then all of them. */
#define CX_RUNGS_TO(before, bytes)                                                                 \
	before "quarter_to" #bytes, before "half_to" #bytes, before "3quarters_to" #bytes,         \
		"to" #bytes

static const struct tack_rail_kind tack_connectx_kind = {
	.name = "nic",
	.keys[CX_DEVARG_MIN_INLINE] = { "min_inline", "auto or a length up to 256", .most = 256,
					.has_auto = true },
	.keys[CX_DEVARG_MPRQ] = { "mprq", "auto, 0 or 1", .most = 1, .has_auto = true },
	.rungs = { "pointer", CX_RUNGS_TO("", 76), CX_RUNGS_TO("to76+", 140),
		   CX_RUNGS_TO("to140+", 268), CX_RUNGS_TO("to268+", 524),
		   CX_RUNGS_TO("to524+", 924) },
	.card_counters = {
		[CX_RX_DISCARDS] = "rx_discards_phy",
		[CX_RX_BEYOND_MTU] = "rx_oversize_pkts_phy",
		[CX_RX_BEYOND_BUFFERS] = "rx_oversize_pkts_buffer",
		[CX_RX_BAD_CRC] = "rx_crc_errors_phy",
		[CX_TX_DISCARDS] = "tx_discards_phy",
		[CX_TX_ERRORS] = "tx_errors_phy",
		[CX_RX_PACKETS] = "rx_packets_phy",
		[CX_TX_PACKETS] = "tx_packets_phy",
		[CX_RX_PAUSES] = "rx_pause_ctrl_phy",
		[CX_TX_PAUSES] = "tx_pause_ctrl_phy",
		[CX_OUT_OF_BUFFER] = "rx_out_of_buffer",
	},
	.chosen_by_topology = true,
};

extern const struct tack_rail_ops tack_connectx_rail;

#endif /* TACK_CX_KIND_H */
