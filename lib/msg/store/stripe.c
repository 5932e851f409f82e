/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A store's operations, for the engine: they take one stripe's lock after another, and work through
 * the stripe in slices. Under a lock, the membership must be settled and name every dead member,
 * and the journal must be empty. If not, the operation repairs that first.
 *
 * Over verbs, a member that seems dead may only be cut off. So a change needs `data` usable
 * members, and too few beyond its reach for them to do the same; and a read needs the heads of so
 * many that one of them would have taken part in any change made without it.
 */

#include "store.h"

static const struct tack_msg_op *
op_of(const struct runner *runner)
{
	return &runner->plan.current->op;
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

	for (unsigned int member = 0; store->member_list != NULL && member < store->code.members;
	     member++)
		if (stripe >= store->member_list->sound[member])
			stale |= member_bit(member);
	return stale;
}

static int
ended(struct runner *runner)
{
	(void)runner;
	return 0;
}

/*
 * Having got to its end, a rebuild enters that in the membership, and then looks whether it
 * counted.
 */
static int
leave_stripe(struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	struct slice *slice = &op->store->slice;

	slice->from = 0;
	if (++slice->stripe * stripe_size(op->store) < end_of(op))
		return tmsg_runner_pause(runner, 0, tmsg_stripe_resume);
	if (op->opcode != TACK_MSG_OP_STORE_REBUILD)
		return 0;
	slice->stripe = 0;
	return tmsg_repair(runner, tmsg_member_list_rebuilt, tmsg_stripe_resume);
}

/* How many usable members a read must lock. */
static unsigned int
read_quorum(const struct runner *runner)
{
	const struct code *code = &store_of(runner)->code;

	return maps_all_parts(runner->msg) ? 0 : MIN(code->data, code->members - code->data + 1);
}

/* Whether the members that are gone, without having closed, could serve reads among themselves. */
static bool
may_be_split(const struct runner *runner)
{
	const struct tack_msg_store *store = store_of(runner);
	unsigned int silent = 0;

	if (maps_all_parts(runner->msg))
		return false;
	for (unsigned int member = 0; member < store->code.members; member++) {
		const struct peer *peer = &runner->msg->peers[store->ranks[member]];

		silent += (store->slice.living & member_bit(member)) == 0 &&
			  (peer->status == 0 || peer->died);
	}
	return silent >= store->code.data;
}

static bool
has_quorum(const struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	unsigned int usable = __builtin_popcount(op->store->slice.usable);

	if (op->opcode == TACK_MSG_OP_STORE_READ)
		return usable >= read_quorum(runner);
	return usable >= op->store->code.data &&
	       (op->opcode == TACK_MSG_OP_STORE_REBUILD || !may_be_split(runner));
}

static int
next_slice(struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	struct tack_msg_store *store = op->store;
	struct slice *slice = &store->slice;
	bool enough = (unsigned int)__builtin_popcount(slice->usable) >= store->code.data;
	uint32_t lost;

	/* Even after the last slice: a change that missed a member needs a quorum to hold. */
	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	if (!has_quorum(runner))
		return tmsg_unlock_and_end(runner, -ENODATA);
	if (!cut(op))
		return tmsg_unlock(runner, leave_stripe);
	lost = slice->touched & ~slice->usable;
	if (op->opcode == TACK_MSG_OP_STORE_READ && (enough || lost == 0))
		return tmsg_slice_read(runner);
	if (!enough || (op->opcode == TACK_MSG_OP_STORE_ENCODE && lost != 0))
		return tmsg_unlock_and_end(runner, -ENODATA);
	if (op->opcode == TACK_MSG_OP_STORE_ENCODE)
		slice->wanted = slice->living & ~data_members(store);
	else if (op->opcode == TACK_MSG_OP_STORE_REBUILD)
		slice->wanted = slice->living & ~slice->usable;
	else
		return tmsg_slice_change(runner);
	return tmsg_slice_restore(runner);
}

static int
check_rebuild(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	uint32_t stale = stale_members(store, store->stripes - 1);
	struct slice *slice = &store->slice;

	if ((stale & ~slice->living) != 0)
		return tmsg_unlock_and_end(runner, -ECONNRESET);
	if ((unsigned int)__builtin_popcount(slice->usable) < store->code.data)
		return tmsg_unlock_and_end(runner, -ENODATA);
	if (stale == 0)
		return tmsg_unlock_and_end(runner, 0);
	if (store->replacements == store->member_list->replacements)
		return next_slice(runner);
	store->replacements = store->member_list->replacements;
	slice->stripe = slice->from = 0;
	return tmsg_unlock(runner, tmsg_stripe_resume);
}

static bool
needs_repair(const struct runner *runner)
{
	const struct tack_msg_store *store = store_of(runner);

	EACH_LOCKED(rank, runner) {
		const struct head *head = &runner->targets[rank].head;

		if ((head->state & MEMBERSHIP_PENDING) != 0 ||
		    head->entries[runner->lock.number].mark != 0)
			return true;
	}
	/* A dead member's blocks may stay within reach, so all must know before it is passed by. */
	for (unsigned int member = 0; member < store->code.members; member++)
		if (is_gone(runner, store->ranks[member]) &&
		    runner->membership->gone[store->ranks[member]] == 0)
			return true;
	/* A rank that is only cut off from us learns from the membership that it must stop. */
	return runner->lock.seized;
}

static int
repair(struct runner *runner)
{
	return tmsg_repair(runner, NULL, tmsg_stripe_resume);
}

static void
count_members(const struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct slice *slice = &store->slice;

	slice->living = 0;
	for (unsigned int member = 0; member < store->code.members; member++) {
		int rank = store->ranks[member];

		/* A handle with fewer stripes may have chosen a rank that cannot hold ours. */
		if (!is_gone(runner, rank) &&
		    (slice->stripe + 1) * store->block_size <= runner->window->parts[rank].size)
			slice->living |= member_bit(member);
	}
	slice->usable = slice->living & ~stale_members(store, slice->stripe);
}

static int
inspect(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	int error;

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	error = tmsg_membership_load(runner);
	if (error != 0)
		return tmsg_unlock_and_end(runner, error);
	if (needs_repair(runner))
		return tmsg_unlock(runner, repair);
	if (store->edition != runner->edition)
		return tmsg_unlock(runner, tmsg_stripe_resume);
	return op_of(runner)->opcode == TACK_MSG_OP_STORE_REBUILD ? check_rebuild(runner)
								  : next_slice(runner);
}

/* A change locks every member, so a plain read need lock only those that it reads, and a quorum. */
static uint32_t
members_to_lock(const struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	const struct tack_msg_store *store = op->store;
	uint32_t read = 0;

	if (op->opcode != TACK_MSG_OP_STORE_READ)
		return store->slice.living;
	EACH_MEMBER(member, data_members(store))
		if (piece_of(op, member, 0, store->block_size).to != 0)
			read |= member_bit(member);
	EACH_MEMBER(member, store->slice.usable)
		if ((unsigned int)__builtin_popcount(read) < read_quorum(runner))
			read |= member_bit(member);
	return (read & ~store->slice.usable) == 0 ? read : store->slice.living;
}

int
tmsg_stripe_resume(struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	struct tack_msg_store *store = op->store;
	struct lock *lock = &runner->lock;

	if (store->new_rank >= 0)
		return tmsg_repair(runner, tmsg_member_list_replace, ended);
	tmsg_member_list_consult(store);
	count_members(runner);
	lock->ranks[0] = runner->msg->rank;
	lock->count = 1;
	EACH_MEMBER(member, members_to_lock(runner))
		if (store->ranks[member] != runner->msg->rank)
			lock->ranks[lock->count++] = store->ranks[member];
	return tmsg_lock(runner, store->slice.stripe % metadata_locks(runner->msg),
			 op->opcode == TACK_MSG_OP_STORE_READ, inspect);
}

int
tmsg_stripe_start(struct runner *runner)
{
	const struct tack_msg_op *op = op_of(runner);
	struct tack_msg_store *store = op->store;

	if (start_of(op) == end_of(op))
		return 0;
	store->slice.stripe = start_of(op) / stripe_size(store);
	store->slice.from = 0;
	store->slice.done = next_slice;
	return tmsg_stripe_resume(runner);
}
