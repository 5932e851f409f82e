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

static void
describe_rung(struct tack_ladder *ladder, unsigned int rung, uint16_t min_inline)
{
	unsigned int whole = rung / CX_SHARES, share = rung % CX_SHARES;
	/* That driver has no shares, so it gets the nearer length. */
	unsigned int nearest = bounds[(rung + CX_SHARES / 2) / CX_SHARES];
	char required[sizeof(",txq_inline_min=65535")] = "";

	if (rung == 0)
		snprintf(ladder->names[rung], TACK_RUNG_NAME_SIZE, "pointer");
	else if (share == 0)
		snprintf(ladder->names[rung], TACK_RUNG_NAME_SIZE, "to %u", bounds[whole]);
	else if (whole == 0)
		snprintf(ladder->names[rung], TACK_RUNG_NAME_SIZE, "%u%% to %u",
			 100 * share / CX_SHARES, bounds[1]);
	else
		snprintf(ladder->names[rung], TACK_RUNG_NAME_SIZE, "to %u, %u%% to %u",
			 bounds[whole], 100 * share / CX_SHARES, bounds[whole + 1]);
	if (min_inline != 0)
		snprintf(required, sizeof(required), ",txq_inline_min=%u", min_inline);
	snprintf(ladder->notes[rung], TACK_RUNG_NOTE_SIZE,
		 "%s mlx5 txqs_min_inline=0,txq_inline_mpw=%u,txq_inline_max=%u%s",
		 share == 0 ? "as" : "near", nearest, nearest, required);
}

void
cx_ladder_describe(struct tack_ladder *ladder, uint16_t min_inline)
{
	/* An inline packet saves the card a round trip, so the top rung is the quickest. */
	*ladder = (struct tack_ladder){
		.count = CX_RUNGS,
		.quickest = CX_RUNGS - 1,
		.ordered = true,
	};
	for (unsigned int rung = 0; rung < CX_RUNGS; rung++)
		describe_rung(ladder, rung, min_inline);
}

void
cx_chooser_follow(struct cx_chooser *chooser, const struct tack_tuner *tuner)
{
	chooser->share = 0;
	switch (tuner->mode.kind) {
	case TACK_INLINE_AUTO:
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
	uint32_t usable = RTE_BIT32(0) | RTE_BIT32(CX_RUNGS - 1);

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
