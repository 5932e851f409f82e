/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What verbs_tags.c knows of the card's list. It belongs to the engine. */

#ifndef MSG_VERBS_TAGS_H
#define MSG_VERBS_TAGS_H

#include "verbs.h"

/* A receive on the card may complete twice. */
#define MAX_EVENTS (VERBS_RECEIVES + 2 * VERBS_TAGS)

/* An offer that the card leaves to us lands at the start of the receive's buffer. */
struct landed_offer {
	struct header header;
	struct offer offer;
};

struct slot {
	struct transfer *receive; /* NULL once the engine has it back */
	struct region *region;
	uint32_t handle;
	bool listed; /* the card has yet to say its last word on the entry */
	bool adding, deleting;
	bool taken;   /* by a message, though that completion may still wait among the events */
	bool matched; /* and now the engine knows */
	bool left_to_us;
	int source;
	uint32_t context;
	char displaced[sizeof(struct landed_offer)];
};

struct event {
	struct ibv_wc wc;
	struct ibv_wc_tm_info message;
};

struct tags {
	struct ibv_cq_ex *cq;
	unsigned int capacity, listed, syncs;
	uint32_t misses_told;
	bool broken;
	bool orphans; /* some matched receive's sender may have been cut off */
	struct slot slots[VERBS_TAGS];
	unsigned int first, count;
	struct event events[MAX_EVENTS]; /* read, but not yet acted on */
};

#endif /* MSG_VERBS_TAGS_H */
