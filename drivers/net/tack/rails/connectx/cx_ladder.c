/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ladder of inline settings; see cx_ladder.h. A chooser belongs to its queue's burst. */

#include <stdio.h>

#include "cx_format.h"
#include "cx_ladder.h"

/* A class that this many samples have not had is left out of the trials. */
#define CLASS_MEMORY 16384
#define MOST_OBSERVED 32

/*
 * The longest packet of each class, after a 0 for none. With its length word each fills whole
 * segments, and each is a value that DPDK's mlx5 driver takes without rounding.
 */
static const uint16_t bounds[CX_SIZE_CLASSES + 1] = { 0, 76, 140, 268, 524, CX_MAX_INLINE };

static_assert(CX_RUNGS <= TACK_MAX_RUNGS, "the ladder fits");

static_assert(CX_MAX_INLINE == 924, "cx_kind.h names the rungs by these lengths");

void
cx_ladder_describe(struct tack_ladder *ladder, uint16_t min_inline)
{
	char required[sizeof(",txq_inline_min=65535")] = "";

	/* An inline packet saves the card a round trip, so the top rung is the quickest. */
	*ladder = (struct tack_ladder){
		.count = CX_RUNGS,
		.quickest = CX_RUNGS - 1,
		.ordered = true,
	};
	if (min_inline != 0)
		snprintf(required, sizeof(required), ",txq_inline_min=%u", min_inline);
	/* That driver has no shares. */
	for (unsigned int whole = 0; whole <= CX_SIZE_CLASSES; whole++)
		snprintf(ladder->notes[(size_t)whole * CX_SHARES], TACK_RUNG_NOTE_SIZE,
			 "mlx5 txqs_min_inline=0,txq_inline_mpw=%u,txq_inline_max=%u%s",
			 bounds[whole], bounds[whole], required);
}

void
cx_chooser_follow(struct cx_chooser *chooser, const struct tack_tuner *tuner)
{
	chooser->share = 0;
	switch (tuner->mode.kind) {
	case TACK_INLINE_AUTO:
	case TACK_INLINE_RUNG:
		chooser->limit = bounds[tuner->rung / CX_SHARES];
		chooser->next_limit = bounds[(tuner->rung + CX_SHARES - 1) / CX_SHARES];
		chooser->share = tuner->rung % CX_SHARES;
		break;
	case TACK_INLINE_NEVER:
		chooser->limit = 0;
		break;
	case TACK_INLINE_UP_TO:
		chooser->limit = RTE_MIN(tuner->mode.bytes, CX_MAX_INLINE);
		break;
	default:
		chooser->limit = CX_MAX_INLINE;
		break;
	}
}

uint32_t
cx_chooser_observe(struct cx_chooser *chooser, struct rte_mbuf *const *pkts, uint16_t count)
{
	uint32_t usable = RTE_BIT32(0);

	/* Classes start unseen, and an idle queue forgets none. */
	if (chooser->samples == 0)
		chooser->samples = CLASS_MEMORY;
	chooser->samples += count > 0;
	for (int i = 0; i < RTE_MIN(count, MOST_OBSERVED); i++) {
		unsigned int size_class = 0;

		while (size_class < CX_SIZE_CLASSES && pkts[i]->pkt_len > bounds[size_class + 1])
			size_class++;
		if (size_class < CX_SIZE_CLASSES)
			chooser->seen_at[size_class] = chooser->samples;
	}
	for (unsigned int size_class = 0; size_class < CX_SIZE_CLASSES; size_class++)
		if (chooser->samples - chooser->seen_at[size_class] < CLASS_MEMORY)
			usable |= (RTE_BIT32(CX_SHARES) - 1) << (1 + size_class * CX_SHARES);
	return usable;
}
