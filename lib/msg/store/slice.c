/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The work on one slice of a locked stripe, for the engine. Mapped blocks are used where they lie.
 *
 * A change goes to the journal of every member that it touches, is marked as committed on all of
 * them, and only then goes to the blocks. So at any moment either the blocks or the journals hold a
 * whole code word, whichever members are lost. Members that await a rebuild take changes like the
 * others, since the rebuild may have passed this stripe.
 *
 * On shared memory, a write saves copying its parity: it enters recipes, and encodes in place.
 */

#include "store.h"

static uint64_t
offset_of(const struct tack_msg_store *store, size_t column)
{
	return store->slice.stripe * store->block_size + column;
}

static size_t
length_of(const struct slice *slice)
{
	return slice->to - slice->from;
}

static uint8_t *
scratch_block(const struct tack_msg_store *store, unsigned int member)
{
	return store->scratch + member * store->slice_size;
}

/* Where the arithmetic finds or leaves what lies at this offset of a member's part. */
static uint8_t *
bytes_at(const struct runner *runner, unsigned int member, uint64_t offset)
{
	const struct tack_msg_store *store = store_of(runner);
	uint8_t *bytes = (uint8_t *)runner->targets[store->ranks[member]].bytes;

	return bytes != NULL ? bytes + offset : scratch_block(store, member);
}

static uint8_t *
bytes_in_journal(const struct runner *runner, unsigned int member)
{
	int rank = store_of(runner)->ranks[member];

	return bytes_at(runner, member, runner->targets[rank].slots[runner->lock.number]);
}

static void
fetch(struct runner *runner, uint32_t members)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;
	uint64_t offset = offset_of(store, slice->from);

	EACH_MEMBER(member, members) {
		slice->blocks[member] = bytes_at(runner, member, offset);
		part_get(runner, store->ranks[member], offset, slice->blocks[member],
			 length_of(slice));
	}
}

/* As many usable blocks as the code needs, data first. */
static void
choose_sources(struct tack_msg_store *store)
{
	struct slice *slice = &store->slice;

	EACH_MEMBER(member, slice->usable)
		if ((unsigned int)__builtin_popcount(slice->sources) < store->code.data)
			slice->sources |= member_bit(member);
}

/* Prepares to work out the present bytes of the touched members that are lost. */
static void
want_lost(struct tack_msg_store *store)
{
	struct slice *slice = &store->slice;

	slice->wanted = slice->touched & ~slice->usable;
	if (slice->wanted != 0)
		choose_sources(store);
	EACH_MEMBER(member, slice->wanted)
		slice->blocks[member] = scratch_block(store, member);
}

static uint8_t *
piece_in_block(const struct slice *slice, unsigned int piece, unsigned int member)
{
	return slice->blocks[member] + (slice->pieces[piece].from - slice->from);
}

static bool
fills_slice(const struct slice *slice, unsigned int member)
{
	return slice->pieces[member].from == slice->from && slice->pieces[member].to == slice->to;
}

static int
slice_done(struct runner *runner)
{
	struct slice *slice = &store_of(runner)->slice;

	slice->from = slice->to;
	return then(runner, slice->done);
}

static int
finish_read(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	EACH_MEMBER(member, slice->wanted)
		if (fills_slice(slice, member))
			slice->blocks[member] = slice->pieces[member].bytes;
	tmsg_code_solve(&store->code, slice);
	EACH_MEMBER(member, slice->touched & (slice->wanted | slice->sources)) {
		const struct piece *piece = &slice->pieces[member];

		if (piece->bytes != slice->blocks[member])
			memmove(piece->bytes, piece_in_block(slice, member, member),
				piece->to - piece->from);
	}
	return slice_done(runner);
}

int
tmsg_slice_read(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;

	want_lost(store);
	fetch(runner, slice->sources);
	EACH_MEMBER(member, slice->touched & ~(slice->wanted | slice->sources)) {
		const struct piece *piece = &slice->pieces[member];

		part_get(runner, store->ranks[member], offset_of(store, piece->from), piece->bytes,
			 piece->to - piece->from);
	}
	return then(runner, finish_read);
}

static int
check_restored(struct runner *runner)
{
	return runner->failure != 0 ? tmsg_unlock_and_retry(runner) : slice_done(runner);
}

/* It needs no journal: it writes what the blocks hold already, or blocks that nobody trusts. */
static int
restore(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;
	uint64_t offset = offset_of(store, slice->from);

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	EACH_MEMBER(member, slice->wanted)
		slice->blocks[member] = bytes_at(runner, member, offset);
	tmsg_code_solve(&store->code, slice);
	EACH_MEMBER(member, slice->wanted)
		part_put(runner, store->ranks[member], offset, slice->blocks[member],
			 length_of(slice));
	return then(runner, check_restored);
}

int
tmsg_slice_restore(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);

	choose_sources(store);
	fetch(runner, store->slice.sources);
	return then(runner, restore);
}

static uint32_t
living_parity(const struct tack_msg_store *store)
{
	return store->slice.living & ~data_members(store);
}

static uint32_t
changed_members(const struct tack_msg_store *store)
{
	return (store->slice.touched & store->slice.living) | living_parity(store);
}

static struct entry *
entry_of(struct runner *runner, unsigned int member)
{
	return &runner->targets[store_of(runner)->ranks[member]].head.entries[runner->lock.number];
}

/* If a member dropped out, the entries stay, so that the next holder notes its death first. */
static int
clear(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);

	if (runner->failure == 0) {
		EACH_MEMBER(member, changed_members(store))
			set_mark(runner, store->ranks[member], runner->lock.number, 0);
	}
	return slice_done(runner);
}

/* A recipe goes before the entries that keep its sources from being reused. */
static int
clear_recipes(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);

	EACH_MEMBER(member, store->slice.by_recipe)
		set_mark(runner, store->ranks[member], runner->lock.number, 0);
	return then(runner, clear);
}

static int
apply(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;
	uint32_t copied = changed_members(store) & ~slice->by_recipe;

	/* Backwards, since the last to be used are still in the cache. */
	for (unsigned int member = store->code.members; member-- > 0;) {
		const struct entry *entry = entry_of(runner, member);

		if ((copied & member_bit(member)) != 0)
			part_put(runner, store->ranks[member], entry->offset,
				 slice->pieces[member].bytes, entry->length);
	}
	if (slice->by_recipe == 0)
		return then(runner, clear);
	EACH_MEMBER(member, slice->by_recipe)
		slice->blocks[member] = bytes_at(runner, member, offset_of(store, slice->from));
	tmsg_code_solve(&store->code, slice);
	return then(runner, clear_recipes);
}

static int
commit(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	EACH_MEMBER(member, changed_members(store))
		set_mark(runner, store->ranks[member], runner->lock.number,
			 entry_of(runner, member)->mark - MARK_PREPARED + MARK_COMMITTED);
	return then(runner, apply);
}

/* Enters a change of a member's piece, for which its slot is to hold these bytes. */
static void
enter(struct runner *runner, unsigned int member, const void *bytes, size_t length)
{
	struct tack_msg_store *store = store_of(runner);
	uint64_t change = runner->window->changes * TACK_MSG_MAX_RANKS + runner->msg->rank;
	const struct piece *piece = &store->slice.pieces[member];
	struct entry *entry = entry_of(runner, member);
	unsigned int lock = runner->lock.number;
	int rank = store->ranks[member];

	*entry = (struct entry){
		.mark = change * MARK_CHANGE + MARK_PREPARED,
		.offset = offset_of(store, piece->from),
		.length = piece->to - piece->from,
		.is_recipe = (store->slice.by_recipe & member_bit(member)) != 0,
	};
	part_put(runner, rank, runner->targets[rank].slots[lock], bytes, length);
	metadata_put(runner, rank, entry_at(lock), entry, sizeof(*entry));
}

static void
journal(struct runner *runner, uint32_t members)
{
	const struct piece *pieces = store_of(runner)->slice.pieces;

	EACH_MEMBER(member, members)
		enter(runner, member, pieces[member].bytes,
		      pieces[member].to - pieces[member].from);
}

static void
journal_recipes(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct recipe recipe = { .count = store->code.data };
	struct slice *slice = &store->slice;

	for (unsigned int member = 0; member < recipe.count; member++)
		recipe.ranks[member] = store->ranks[member];
	slice->by_recipe = slice->wanted;
	EACH_MEMBER(member, slice->by_recipe) {
		memcpy(recipe.coefficients, store->code.matrix + member * recipe.count,
		       recipe.count);
		slice->pieces[member] = (struct piece){ slice->from, slice->to, NULL };
		enter(runner, member, &recipe, sizeof(recipe));
	}
}

/* Puts the parity blocks where their new bytes are to be made. */
static void
aim_parity(struct runner *runner, bool keep_old)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;

	EACH_MEMBER(member, living_parity(store)) {
		uint8_t *bytes = bytes_in_journal(runner, member);

		if (keep_old && bytes != slice->blocks[member])
			memcpy(bytes, slice->blocks[member], length_of(slice));
		slice->blocks[member] = bytes;
		slice->pieces[member] = (struct piece){ slice->from, slice->to, bytes };
	}
}

static int
add_differences(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	uint8_t *difference = scratch_block(store, store->code.members);
	struct slice *slice = &store->slice;

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	tmsg_code_solve(&store->code, slice);
	aim_parity(runner, true);
	for (uint32_t left = slice->touched; left != 0; left &= left - 1) {
		unsigned int changed = __builtin_ctz(left);
		const struct piece *piece = &slice->pieces[changed];
		const uint8_t *old = piece_in_block(slice, changed, changed), *new = piece->bytes;
		size_t length = piece->to - piece->from;

		for (size_t i = 0; i < length; i++)
			difference[i] = old[i] ^ new[i];
		EACH_MEMBER(member, living_parity(store))
			tmsg_code_update(&store->code, changed, difference, length, member,
					 piece_in_block(slice, changed, member));
	}
	journal(runner, changed_members(store));
	return then(runner, commit);
}

static int
encode_afresh(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;

	journal(runner, slice->touched & slice->living);
	slice->sources = slice->touched;
	EACH_MEMBER(member, slice->sources)
		slice->blocks[member] = slice->pieces[member].bytes;
	slice->wanted = living_parity(store);
	if (maps_all_parts(runner->msg) && (slice->touched & ~slice->living) == 0 &&
	    length_of(slice) >= sizeof(struct recipe)) {
		journal_recipes(runner);
		return then(runner, commit);
	}
	aim_parity(runner, false);
	tmsg_code_solve(&store->code, slice);
	journal(runner, slice->wanted);
	return then(runner, commit);
}

int
tmsg_slice_change(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;
	bool whole = slice->touched == data_members(store);

	runner->window->changes++;
	EACH_MEMBER(member, slice->touched)
		whole = whole && fills_slice(slice, member);
	if (whole)
		return encode_afresh(runner);
	want_lost(store);
	fetch(runner, slice->sources | (slice->touched & slice->usable) | living_parity(store));
	return then(runner, add_differences);
}
