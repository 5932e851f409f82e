/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A store's operations, for the engine: they take one stripe's lock after another, and work through
 * the stripe in slices. Under a lock, the book must be settled and name every dead member, and the
 * journal must be empty. If not, the operation mends that first.
 *
 * Over verbs, a member that seems dead may only be cut off. So a change needs `data` usable
 * members, and too few beyond its reach for them to do the same; and a read needs the heads of so
 * many that one of them would have taken part in any change made without it.
 */

#include "store.h"

static const struct tack_msg_op *
op_of(const struct clerk *clerk)
{
	return &clerk->plan.current->op;
}

static bool
counts_stripes(const struct tack_msg_op *op)
{
	return op->opcode == TACK_MSG_OP_STORE_WRITE || op->opcode == TACK_MSG_OP_STORE_ENCODE;
}

static uint64_t
stripe_size(const struct tack_msg_store *store)
{
	return store->block_size * store->code.data;
}

/* Where an operation starts and ends, in data bytes. */
static uint64_t
start_of(const struct tack_msg_op *op)
{
	if (op->opcode == TACK_MSG_OP_STORE_REBUILD)
		return 0;
	return op->offset * (counts_stripes(op) ? stripe_size(op->store) : 1);
}

static uint64_t
end_of(const struct tack_msg_op *op)
{
	if (op->opcode == TACK_MSG_OP_STORE_REBUILD)
		return op->store->stripes * stripe_size(op->store);
	return (op->offset + op->length) * (counts_stripes(op) ? stripe_size(op->store) : 1);
}

/* What the operation covers of a data member's block, within these bounds. */
static struct piece
piece_of(const struct tack_msg_op *op, unsigned int member, size_t from, size_t to)
{
	const struct tack_msg_store *store = op->store;
	uint64_t block = (store->slice.stripe * store->code.data + member) * store->block_size;
	uint64_t start = MAX(block + from, start_of(op)), end = MIN(block + to, end_of(op));
	uint8_t *buffer = op->opcode == TACK_MSG_OP_STORE_READ ? op->dst : (void *)op->src;

	if (start >= end)
		return (struct piece){ 0 };
	return (struct piece){ start - block, end - block,
			       buffer != NULL ? buffer + (start - start_of(op)) : NULL };
}

/* Finds the first slice from slice.from on; false if the stripe has no more. */
static bool
cut(const struct tack_msg_op *op)
{
	struct tack_msg_store *store = op->store;
	struct slice *slice = &store->slice;
	size_t first = store->block_size, limit;

	if (slice->from == store->block_size)
		return false;
	EACH_MEMBER(member, data_members(store)) {
		slice->pieces[member] = piece_of(op, member, slice->from, store->block_size);
		if (slice->pieces[member].to != 0)
			first = MIN(first, slice->pieces[member].from);
	}
	limit = MIN(first + store->slice_size, store->block_size);
	slice->from = slice->to = first;
	slice->touched = slice->sources = slice->wanted = slice->by_recipe = 0;
	EACH_MEMBER(member, data_members(store)) {
		struct piece *piece = &slice->pieces[member];

		piece->to = MIN(piece->to, limit);
		if (piece->from < piece->to) {
			slice->touched |= member_bit(member);
			slice->to = MAX(slice->to, piece->to);
		}
	}
	return slice->touched != 0;
}

/* The members that await a rebuild of this stripe, and so of all later ones. */
static uint32_t
stale_members(const struct tack_msg_store *store, uint64_t stripe)
{
	uint32_t stale = 0;

	for (unsigned int member = 0; store->roster != NULL && member < store->code.members;
	     member++)
		if (stripe >= store->roster->sound[member])
			stale |= member_bit(member);
	return stale;
}

static int
ended(struct clerk *clerk)
{
	(void)clerk;
	return 0;
}

/* Having got to its end, a rebuild enters that in the book, and then looks whether it counted. */
static int
leave_stripe(struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	struct slice *slice = &op->store->slice;

	slice->from = 0;
	if (++slice->stripe * stripe_size(op->store) < end_of(op))
		return tmsg_clerk_pause(clerk, 0, tmsg_stripe_resume);
	if (op->opcode != TACK_MSG_OP_STORE_REBUILD)
		return 0;
	slice->stripe = 0;
	return tmsg_mend(clerk, tmsg_roster_rebuilt, tmsg_stripe_resume);
}

/* How many usable members a read must lock. */
static unsigned int
read_quorum(const struct clerk *clerk)
{
	const struct code *code = &store_of(clerk)->code;

	return maps_all_parts(clerk->msg) ? 0 : MIN(code->data, code->members - code->data + 1);
}

/* Whether the members that are gone, without having closed, could serve reads among themselves. */
static bool
may_be_split(const struct clerk *clerk)
{
	const struct tack_msg_store *store = store_of(clerk);
	unsigned int silent = 0;

	if (maps_all_parts(clerk->msg))
		return false;
	for (unsigned int member = 0; member < store->code.members; member++) {
		const struct peer *peer = &clerk->msg->peers[store->ranks[member]];

		silent += (store->slice.living & member_bit(member)) == 0 &&
			  (peer->status == 0 || peer->died);
	}
	return silent >= store->code.data;
}

static bool
has_quorum(const struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	unsigned int usable = __builtin_popcount(op->store->slice.usable);

	if (op->opcode == TACK_MSG_OP_STORE_READ)
		return usable >= read_quorum(clerk);
	return usable >= op->store->code.data &&
	       (op->opcode == TACK_MSG_OP_STORE_REBUILD || !may_be_split(clerk));
}

static int
next_slice(struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	struct tack_msg_store *store = op->store;
	struct slice *slice = &store->slice;
	bool enough = (unsigned int)__builtin_popcount(slice->usable) >= store->code.data;
	uint32_t lost;

	/* Even after the last slice: a change that missed a member holds only if a quorum has it.
	 */
	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	if (!has_quorum(clerk))
		return tmsg_unlock_and_end(clerk, -ENODATA);
	if (!cut(op))
		return tmsg_unlock(clerk, leave_stripe);
	lost = slice->touched & ~slice->usable;
	if (op->opcode == TACK_MSG_OP_STORE_READ && (enough || lost == 0))
		return tmsg_slice_read(clerk);
	if (!enough || (op->opcode == TACK_MSG_OP_STORE_ENCODE && lost != 0))
		return tmsg_unlock_and_end(clerk, -ENODATA);
	if (op->opcode == TACK_MSG_OP_STORE_ENCODE)
		slice->wanted = slice->living & ~data_members(store);
	else if (op->opcode == TACK_MSG_OP_STORE_REBUILD)
		slice->wanted = slice->living & ~slice->usable;
	else
		return tmsg_slice_change(clerk);
	return tmsg_slice_restore(clerk);
}

int
tmsg_slice_done(struct clerk *clerk)
{
	struct slice *slice = &store_of(clerk)->slice;

	slice->from = slice->to;
	return then(clerk, next_slice);
}

static int
check_rebuild(struct clerk *clerk)
{
	struct tack_msg_store *store = store_of(clerk);
	uint32_t stale = stale_members(store, store->stripes - 1);
	struct slice *slice = &store->slice;

	if ((stale & ~slice->living) != 0)
		return tmsg_unlock_and_end(clerk, -ECONNRESET);
	if ((unsigned int)__builtin_popcount(slice->usable) < store->code.data)
		return tmsg_unlock_and_end(clerk, -ENODATA);
	if (stale == 0)
		return tmsg_unlock_and_end(clerk, 0);
	if (store->replacements == store->roster->replacements)
		return next_slice(clerk);
	store->replacements = store->roster->replacements;
	slice->stripe = slice->from = 0;
	return tmsg_unlock(clerk, tmsg_stripe_resume);
}

static bool
needs_mending(const struct clerk *clerk)
{
	const struct tack_msg_store *store = store_of(clerk);

	EACH_LOCKED(rank, clerk) {
		const struct head *head = &clerk->sites[rank].head;

		if ((head->state & BOOK_PENDING) != 0 ||
		    head->entries[clerk->lock.number].mark != 0)
			return true;
	}
	/* A dead member's blocks may stay within reach, so all must know before it is passed by. */
	for (unsigned int member = 0; member < store->code.members; member++)
		if (is_gone(clerk, store->ranks[member]) &&
		    clerk->book->gone[store->ranks[member]] == 0)
			return true;
	/* A rank that is only cut off from us learns from the book that it must stop. */
	return clerk->lock.seized;
}

static int
mend(struct clerk *clerk)
{
	return tmsg_mend(clerk, NULL, tmsg_stripe_resume);
}

static void
count_members(const struct clerk *clerk)
{
	struct tack_msg_store *store = store_of(clerk);
	struct slice *slice = &store->slice;

	slice->living = 0;
	for (unsigned int member = 0; member < store->code.members; member++) {
		int rank = store->ranks[member];

		/* A handle with fewer stripes may have chosen a rank that cannot hold ours. */
		if (!is_gone(clerk, rank) &&
		    (slice->stripe + 1) * store->block_size <= clerk->window->parts[rank].size)
			slice->living |= member_bit(member);
	}
	slice->usable = slice->living & ~stale_members(store, slice->stripe);
}

static int
inspect(struct clerk *clerk)
{
	struct tack_msg_store *store = store_of(clerk);
	int error;

	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	error = tmsg_book_load(clerk);
	if (error != 0)
		return tmsg_unlock_and_end(clerk, error);
	if (needs_mending(clerk))
		return tmsg_unlock(clerk, mend);
	if (store->edition != clerk->edition)
		return tmsg_unlock(clerk, tmsg_stripe_resume);
	return op_of(clerk)->opcode == TACK_MSG_OP_STORE_REBUILD ? check_rebuild(clerk)
								 : next_slice(clerk);
}

/* A change locks every member, so a plain read need lock only those that it reads, and a quorum. */
static uint32_t
members_to_lock(const struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	const struct tack_msg_store *store = op->store;
	uint32_t read = 0;

	if (op->opcode != TACK_MSG_OP_STORE_READ)
		return store->slice.living;
	EACH_MEMBER(member, data_members(store))
		if (piece_of(op, member, 0, store->block_size).to != 0)
			read |= member_bit(member);
	EACH_MEMBER(member, store->slice.usable)
		if ((unsigned int)__builtin_popcount(read) < read_quorum(clerk))
			read |= member_bit(member);
	return (read & ~store->slice.usable) == 0 ? read : store->slice.living;
}

int
tmsg_stripe_resume(struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	struct tack_msg_store *store = op->store;
	struct lock *lock = &clerk->lock;

	if (store->new_rank >= 0)
		return tmsg_mend(clerk, tmsg_roster_replace, ended);
	tmsg_roster_consult(store);
	count_members(clerk);
	lock->ranks[0] = clerk->msg->rank;
	lock->count = 1;
	EACH_MEMBER(member, members_to_lock(clerk))
		if (store->ranks[member] != clerk->msg->rank)
			lock->ranks[lock->count++] = store->ranks[member];
	return tmsg_lock(clerk, store->slice.stripe % ledger_locks(clerk->msg),
			 op->opcode == TACK_MSG_OP_STORE_READ, inspect);
}

int
tmsg_stripe_start(struct clerk *clerk)
{
	const struct tack_msg_op *op = op_of(clerk);
	struct tack_msg_store *store = op->store;

	if (start_of(op) == end_of(op))
		return 0;
	store->slice.stripe = start_of(op) / stripe_size(store);
	store->slice.from = 0;
	return tmsg_stripe_resume(clerk);
}
