/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Redundant storage. A handle's layout is fixed; the engine writes the rest, except where noted. */

#ifndef MSG_STORE_H
#define MSG_STORE_H

#include "runner.h"

#define GF_TABLE_SIZE 32 /* the most that ISA-L expands one coefficient into */
#define MAX_COEFFICIENTS (TACK_MSG_MAX_MEMBERS * TACK_MSG_MAX_MEMBERS)

/* Works out any blocks of a stripe from any `data` others. Sets of members are bit masks. */
struct code {
	unsigned int data;
	unsigned int members;
	uint32_t sources; /* what the tables are for */
	uint32_t wanted;
	uint8_t matrix[MAX_COEFFICIENTS];
	/* Rows and columns together never exceed the members, hence the quarter. */
	uint8_t tables[MAX_COEFFICIENTS / 4 * GF_TABLE_SIZE];
	uint8_t parity_tables[MAX_COEFFICIENTS / 4 * GF_TABLE_SIZE];
};

/* A range of a member's block, and where its bytes are to come from or go to. */
struct piece {
	size_t from;
	size_t to;
	uint8_t *bytes;
};

/* What is done in one go: the same range in the blocks of one stripe. */
struct slice {
	uint64_t stripe;
	size_t from;
	size_t to;
	uint32_t living;  /* members that take this stripe's changes */
	uint32_t usable;  /* those of them that await no rebuild of it */
	uint32_t touched; /* those that have a piece */
	uint32_t sources;
	uint32_t wanted;
	uint32_t by_recipe; /* parity members whose journal has only that */
	struct piece pieces[TACK_MSG_MAX_MEMBERS];
	uint8_t *blocks[TACK_MSG_MAX_MEMBERS]; /* at `from`, for the arithmetic */
	runner_step *done;
};

struct tack_msg_store {
	struct store_head head;
	struct tack_msg_window *window;
	size_t block_size;
	size_t stripes;
	size_t slice_size;
	int first[TACK_MSG_MAX_MEMBERS]; /* the store's ranks before any replacement */

	/* What this edition of the runner's membership says. */
	uint64_t edition;
	struct member_list *member_list; /* NULL while no member was ever replaced */
	int ranks[TACK_MSG_MAX_MEMBERS];

	uint64_t replacements; /* that the rebuild under way knows of */
	uint8_t *scratch;      /* a slice for each member, and one for a difference */
	struct slice slice;
	struct code code;

	/* The caller's side. While new_rank is not negative, a rebuild stands for a replacement. */
	unsigned int replaced;
	int new_rank;
	LIST_ENTRY(tack_msg_store) in_context;
};

#define EACH_MEMBER(member, set)                                                                   \
	for (uint32_t rest = (set), member; rest != 0 && ((member) = __builtin_ctz(rest), true);   \
	     rest &= rest - 1)

/* code.c: arithmetic only. Blocks are indexed by member. */
void tmsg_code_init(struct code *code, unsigned int data, unsigned int parity);
void tmsg_code_solve(struct code *code, const struct slice *slice);
/* Adds a change of a data member's bytes to those of a parity member. */
void tmsg_code_update(struct code *code, unsigned int changed, uint8_t *difference, size_t length,
		      unsigned int member, uint8_t *parity);
void tmsg_code_follow(struct recipe *recipe, uint8_t **sources, size_t length, uint8_t *dst);

/* member_list.c, for the engine. The last two are amendments, for tmsg_repair(). */
/*
 * For call_engine(), on a new handle: turns `first` from its layout's ranks into its store's.
 * -EINVAL if two fit.
 */
int tmsg_member_list_identify(struct tack_msg *msg, void *argument);
void tmsg_member_list_consult(struct tack_msg_store *store);
int tmsg_member_list_replace(struct runner *runner);
int tmsg_member_list_rebuilt(struct runner *runner);

/* slice.c, for the engine: steps under the stripe's lock. Each leads to slice.done. */
int tmsg_slice_read(struct runner *runner);
int tmsg_slice_change(struct runner *runner);
/* Works out slice.wanted from the others, where they lie. */
int tmsg_slice_restore(struct runner *runner);

/* stripe.c, for the engine: the steps that tmsg_runner_create() needs. */
int tmsg_stripe_start(struct runner *runner);
int tmsg_stripe_resume(struct runner *runner);

static inline uint32_t
member_bit(unsigned int member)
{
	return UINT32_C(1) << member;
}

static inline uint32_t
data_members(const struct tack_msg_store *store)
{
	return member_bit(store->code.data) - 1;
}

static inline struct tack_msg_store *
store_of(const struct runner *runner)
{
	return runner->plan.current->op.store;
}

#endif /* MSG_STORE_H */
