/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Plain requests, done in place for a run of packets that ask alike. This is the quick way for a
 * rail whose receiver is software too: it makes no mbuf, and may leave the transport's checksum
 * and segmentation undone. The packets keep their flags, so one that the rail refuses may be sent
 * again. The caller owns them; nothing here keeps state.
 */

#ifndef TACK_RUN_H
#define TACK_RUN_H

#include "tack_offload.h"

enum tack_run_kind {
	TACK_RUN_READY,	  /* they ask for nothing */
	TACK_RUN_SUMS,	  /* for checksums only */
	TACK_RUN_UNCUT,	  /* for segmentation, which the receiver can do without */
	TACK_RUN_BY_COPY, /* one such packet, which is shared or asks for a tag */
	TACK_RUN_OTHER,	  /* they are for tack_tx_offload() */
};

struct tack_run {
	enum tack_run_kind kind;
	uint16_t count;
	/* The rest is for TACK_RUN_SUMS and TACK_RUN_UNCUT. */
	uint16_t segment_size;
	uint8_t l3;
	uint8_t proto; /* whose checksum is asked for, or 0 */
	bool ipv4;
	bool ip_sum;
};

/*
 * Finds the run with which a burst begins. `longest_uncut` may be 0, and a packet whose frames
 * would exceed `longest_frame` never stays uncut. One that does gets its whole length in its IP
 * header.
 */
void tack_run_find(struct rte_mbuf **pkts, uint16_t count, uint32_t longest_uncut,
		   uint32_t longest_frame, struct tack_run *run);

/*
 * Writes the checksums of those packets of a run that have a bit in `chosen`. If `undone`, the
 * transport's field gets only the sum of the pseudo-header, with the whole length.
 */
void tack_run_sum(const struct tack_run *run, struct rte_mbuf **pkts, uint64_t chosen, bool undone);

#endif /* TACK_RUN_H */
