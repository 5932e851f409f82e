/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The settings that a send queue offers to the controller, and what each means for a burst.
 * Rung 0 inlines nothing. Each later one inlines a further quarter of a size class.
 * A chooser belongs to its queue's burst.
 */

#ifndef CX_LADDER_H
#define CX_LADDER_H

#include <rte_mbuf.h>

#include "tuner.h"

#define CX_SIZE_CLASSES 5
#define CX_SHARES 4
#define CX_RUNGS (1 + CX_SIZE_CLASSES * CX_SHARES)

struct cx_chooser {
	uint16_t limit;	     /* packets up to this length go inline */
	uint16_t next_limit; /* and, for a share of the packets, those up to this one */
	uint8_t share;
	uint8_t credit; /* carried between bursts, in shares of a packet */
	uint32_t samples;
	uint32_t seen_at[CX_SIZE_CLASSES]; /* the sample that last had each class */
};

void cx_ladder_describe(struct tack_ladder *ladder, uint16_t min_inline);

/* Takes up the tuner's present rung or fixed mode. */
void cx_chooser_follow(struct cx_chooser *chooser, const struct tack_tuner *tuner);

/* Notes a burst's sizes, and returns a bit for each rung that could make a difference. */
uint32_t cx_chooser_observe(struct cx_chooser *chooser, struct rte_mbuf *const *pkts,
			    uint16_t count);

/*
 * How many of a burst's first packets take next_limit. One run a burst keeps the choice out of the
 * loops over packets.
 */
static inline uint16_t
cx_chooser_quota(const struct cx_chooser *chooser, uint16_t count)
{
	return (chooser->credit + (uint32_t)count * chooser->share) / CX_SHARES;
}

/* Moves on by the packets that were taken. */
static inline void
cx_chooser_spend(struct cx_chooser *chooser, uint16_t taken)
{
	chooser->credit = (chooser->credit + (uint32_t)taken * chooser->share) % CX_SHARES;
}

#endif /* CX_LADDER_H */
