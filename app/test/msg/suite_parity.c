/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Redundant storage. Rank 0 is the client, and compares the store with a plain copy. */

#include <unistd.h>

#include "suite.h"

#define BLOCK ((size_t)256)

struct rig {
	struct tack_msg_store_layout layout;
	struct tack_msg_window *window;
	struct tack_msg_store *store;
	size_t part_size;
	size_t size;
	char *model;
	char *buffer;
	uint64_t random;
};

static struct rig
set_up(unsigned int data, unsigned int parity, size_t block_size, const int *members)
{
	struct rig rig = { .layout = { data, parity, block_size, 2, members } };
	struct tack_msg_op op;

	rig.part_size = block_size * rig.layout.stripes;
	rig.size = rig.part_size * data;
	rig.window = new_window(rig.part_size, 0);
	rig.model = filled(rig.size, block_size);
	rig.buffer = allocate(rig.size);
	if (rank != 0)
		return rig;
	CHECK_OK(tack_msg_store_create(rig.window, &rig.layout, &rig.store));
	tack_msg_prep_store_write(&op, rig.store, 0, rig.model, rig.layout.stripes);
	CHECK_OK(run(&op));
	return rig;
}

static void
tear_down(struct rig *rig)
{
	if (rank == 0) {
		CHECK_EQUAL(tack_msg_window_destroy(rig->window), -EBUSY);
		CHECK_OK(tack_msg_store_destroy(rig->store));
	}
	CHECK_OK(tack_msg_window_destroy(rig->window));
}

static int
read_all(struct rig *rig)
{
	struct tack_msg_op op;
	int status;

	memset(rig->buffer, 0, rig->size);
	tack_msg_prep_store_read(&op, rig->store, 0, rig->buffer, rig->size);
	status = run(&op);
	CHECK(status != 0 || memcmp(rig->buffer, rig->model, rig->size) == 0);
	return status;
}

static void
change_at_random(struct rig *rig, int times)
{
	size_t stripe_size = rig->size / rig->layout.stripes;
	struct tack_msg_op op;

	while (times-- > 0) {
		size_t at = next_random(&rig->random) % rig->size;
		size_t length = next_random(&rig->random) % (2 * rig->layout.block_size);

		if (times == 2) {
			at -= at % stripe_size;
			length = stripe_size;
			tack_msg_prep_store_write(&op, rig->store, at / stripe_size,
						  rig->model + at, 1);
		} else {
			length = length < rig->size - at ? length : rig->size - at;
			tack_msg_prep_store_update(&op, rig->store, at, rig->model + at, length);
		}
		fill(rig->model + at, length, rig->random);
		CHECK_OK(run(&op));
	}
}

static char *
part_of(struct rig *rig, int peer)
{
	char *copy = allocate(rig->part_size);
	struct tack_msg_op op;

	tack_msg_prep_get(&op, rig->window, peer, 0, copy, rig->part_size);
	CHECK_OK(run(&op));
	return copy;
}

static void
lose(struct rig *rig, int member)
{
	struct tack_msg_op op;

	tack_msg_prep_put(&op, rig->window, member, 0, filled(rig->part_size, 1), rig->part_size);
	CHECK_OK(run(&op));
	CHECK_OK(fence(rig->window));
	CHECK_OK(tack_msg_store_replace(rig->store, member, member));
}

static int
rebuild(struct rig *rig)
{
	struct tack_msg_op op;

	tack_msg_prep_store_rebuild(&op, rig->store);
	return run(&op);
}

/* The two may be the same. */
static void
lose_and_rebuild(struct rig *rig, int first, int second)
{
	char *before[] = { part_of(rig, first), part_of(rig, second) };

	lose(rig, first);
	lose(rig, second);
	CHECK_OK(read_all(rig));
	CHECK_OK(rebuild(rig));
	CHECK_OK(memcmp(part_of(rig, first), before[0], rig->part_size));
	CHECK_OK(memcmp(part_of(rig, second), before[1], rig->part_size));
	lose(rig, first);
	lose(rig, second);
	change_at_random(rig, 4);
	CHECK_OK(rebuild(rig));
	CHECK_OK(read_all(rig));
}

static void
check_xor(struct rig *rig)
{
	char *sum = allocate(rig->part_size);

	for (int member = 0; member < ranks; member++) {
		const char *part = part_of(rig, member);

		for (size_t i = 0; i < rig->part_size; i++)
			sum[i] ^= part[i];
	}
	CHECK(sum[0] == 0 && memcmp(sum, sum + 1, rig->part_size) == 0);
}

static void
exclusive_or(void)
{
	for (size_t block_size = 1023; block_size <= 1024; block_size++) {
		struct rig rig = set_up(ranks - 1, 1, block_size, NULL);

		for (int member = 0; rank == 0 && member < ranks; member++) {
			lose_and_rebuild(&rig, member, member);
			check_xor(&rig);
		}
		tear_down(&rig);
	}
}

static void
any_two(void)
{
	int members = ranks < 6 ? ranks : 6;
	struct rig rig = set_up(members - 2, 2, 1501, NULL);

	for (int first = 0; rank == 0 && first < members; first++)
		for (int second = first + 1; second < members; second++)
			lose_and_rebuild(&rig, first, second);
	if (rank == 0) {
		for (int member = 0; member < 3; member++)
			lose(&rig, member);
		CHECK_EQUAL(read_all(&rig), -ENODATA);
		CHECK_EQUAL(rebuild(&rig), -ENODATA);
	}
	tear_down(&rig);
}

/* Blocks of several slices, and data that is put in place before it is encoded. */
static void
long_blocks(void)
{
	struct rig rig = set_up(ranks > 2 ? 2 : 1, 1, LONG_MESSAGE, NULL);
	struct tack_msg_op op;

	if (rank == 0) {
		char *block = rig.model + rig.size / 2;

		fill(block, LONG_MESSAGE, 5);
		tack_msg_prep_put(&op, rig.window, 0, LONG_MESSAGE, block, LONG_MESSAGE);
		CHECK_OK(run(&op));
		CHECK_OK(fence(rig.window));
		tack_msg_prep_store_encode(&op, rig.store, 1, 1);
		CHECK_OK(run(&op));
		lose(&rig, 0);
		CHECK_OK(read_all(&rig));
		CHECK_EQUAL(run(&op), -ENODATA);
		change_at_random(&rig, 1);
		CHECK_OK(rebuild(&rig));
		CHECK_OK(read_all(&rig));
	}
	tear_down(&rig);
}

static void
refusals(void)
{
	struct rig rig = set_up(1, 1, 100, NULL);
	struct tack_msg_store_layout wrong[] = {
		{ 0, 1, 100, 1, NULL, 0 },	  { 1, 0, 100, 1, NULL, 0 },
		{ 32, 1, 100, 1, NULL, 0 },	  { 1, 1, 0, 1, NULL, 0 },
		{ ranks, 1, 100, 1, NULL, 0 },	  { 1, 1, 100, 1, (const int[]){ 1, 1 }, 0 },
		{ 1, UINT32_MAX, 1, 1, NULL, 0 },
	};
	struct tack_msg_store *none;
	struct tack_msg_op op;

	for (size_t i = 0; i < DIM(wrong); i++)
		CHECK_EQUAL(tack_msg_store_create(rig.window, &wrong[i], &none), -EINVAL);
	wrong[0] = (struct tack_msg_store_layout){ 1, 1, 100, 3, NULL, 0 };
	CHECK_EQUAL(tack_msg_store_create(rig.window, &wrong[0], &none), -ERANGE);
	if (rank == 0) {
		tack_msg_prep_store_read(&op, rig.store, 1, rig.buffer, rig.size);
		CHECK_EQUAL(run(&op), -ERANGE);
		tack_msg_prep_store_write(&op, rig.store, 2, rig.buffer, 1);
		CHECK_EQUAL(run(&op), -ERANGE);
		CHECK_EQUAL(tack_msg_store_replace(rig.store, 2, 0), -EINVAL);
		CHECK_EQUAL(tack_msg_store_replace(rig.store, 0, 1), -EINVAL);
	}
	tear_down(&rig);
}

/* Two members of a 4+2 store are killed while it is in use, and ranks 0 and 7 take their places. */
static void
members_die(void)
{
	struct rig rig = set_up(4, 2, 3000, (const int[]){ 1, 2, 3, 4, 5, 6 });

	barrier();
	/* A death would fail the barrier of a rank that is still in it. */
	meet_outside();
	if (rank == 2 || rank == 5)
		die_after(300 * rank);
	if (rank != 0) {
		await_departure(0);
		return;
	}
	while (tack_msg_peer_status(msg, 2) == 0 || tack_msg_peer_status(msg, 5) == 0) {
		change_at_random(&rig, 4);
		CHECK_OK(read_all(&rig));
		tack_msg_poll(msg, NULL, 0);
	}
	CHECK_OK(tack_msg_store_replace(rig.store, 1, 2));
	CHECK_EQUAL(rebuild(&rig), -ECONNRESET);
	CHECK_OK(tack_msg_store_replace(rig.store, 1, 7));
	CHECK_OK(tack_msg_store_replace(rig.store, 4, 0));
	CHECK_OK(rebuild(&rig));
	/* Now the data can come only by way of the two that were rebuilt. */
	CHECK_OK(tack_msg_store_replace(rig.store, 0, 1));
	CHECK_OK(tack_msg_store_replace(rig.store, 2, 3));
	CHECK_OK(read_all(&rig));
}

static struct tack_msg_store *
open_store(struct tack_msg_window *window, size_t stripes, const int *members)
{
	struct tack_msg_store_layout layout = { 2, 1, BLOCK, stripes, members, 0 };
	struct tack_msg_store *store;

	CHECK_OK(tack_msg_store_create(window, &layout, &store));
	return store;
}

static void
write_stripe(struct tack_msg_store *store, uint64_t stripe, uint64_t seed)
{
	struct tack_msg_op op;

	tack_msg_prep_store_write(&op, store, stripe, filled(2 * BLOCK, seed), 1);
	CHECK_OK(run(&op));
}

static bool
stripe_is(struct tack_msg_store *store, uint64_t stripe, uint64_t seed)
{
	char back[2 * BLOCK];
	struct tack_msg_op op;

	tack_msg_prep_store_read(&op, store, stripe * sizeof(back), back, sizeof(back));
	CHECK_OK(run(&op));
	return is_filled(back, sizeof(back), seed);
}

static void
move_member(struct tack_msg_store *store, unsigned int member, int to)
{
	struct tack_msg_op op;

	CHECK_OK(tack_msg_store_replace(store, member, to));
	tack_msg_prep_store_rebuild(&op, store);
	CHECK_OK(run(&op));
}

/* Rank 0 is out of the library from before a member's death until rank 1 has written round it. */
static void
death_unseen(void)
{
	struct tack_msg_window *window = new_window(BLOCK, 0);
	struct tack_msg_store *store = open_store(window, 1, (const int[]){ 2, 1, 0 });
	_Atomic char *written = (_Atomic char *)tack_msg_window_base(window);
	char data[2 * BLOCK] = { 1 };
	struct tack_msg_op op;

	meet_outside();
	if (rank == 2)
		die();
	if (rank == 1) {
		await_departure(2);
		tack_msg_prep_store_write(&op, store, 0, data, 1);
		CHECK_OK(run(&op));
	}
	if (rank != 0) {
		await_departure(0);
		return;
	}
	while (*written == 0)
		usleep(1000);
	tack_msg_prep_store_read(&op, store, 0, memset(data, 0, 1), 1);
	CHECK_OK(run(&op));
	CHECK_EQUAL(data[0], 1);
}

/* Every member moves, one of them twice. Layouts of any age still name the store. */
static void
members_move(void)
{
	struct tack_msg_window *window = new_window(BLOCK, 0);
	struct tack_msg_store *store = open_store(window, 1, (const int[]){ 2, 3, 4 });

	if (rank == 0) {
		write_stripe(store, 0, 1);
		move_member(store, 0, 5);
		move_member(store, 0, 6);
		move_member(store, 1, 7);
		move_member(store, 2, 0);
		write_stripe(store, 0, 2);
	}
	barrier();
	meet_outside();
	if (rank >= 2 && rank <= 5)
		die();
	if (rank == 1) {
		CHECK_EQUAL(tack_msg_store_replace(store, 1, 6), -EINVAL);
		CHECK(stripe_is(store, 0, 2));
		write_stripe(open_store(window, 1, (const int[]){ 5, 7, 4 }), 0, 3);
		CHECK(stripe_is(open_store(window, 1, (const int[]){ 6, 7, 0 }), 0, 3));
	} else {
		await_departure(1);
	}
}

/* One store moves to the ranks that another has left. Each handle stays with its own. */
static void
stores_cross(void)
{
	static const int first[] = { 0, 1, 2, 3, 4, 5 };
	struct tack_msg_store_layout either = { 2, 1, BLOCK, 1, first + 3, 0 };
	struct tack_msg_window *window = new_window(BLOCK, 0);
	struct tack_msg_store *a = open_store(window, 1, first), *none;
	struct tack_msg_store *b = open_store(window, 1, first + 3);

	barrier();
	if (rank == 0) {
		write_stripe(a, 0, 1);
		write_stripe(b, 0, 2);
		move_member(a, 0, 6);
		move_member(b, 0, 0);
		move_member(a, 0, 3);
		move_member(b, 1, 6);
		move_member(a, 1, 4);
		move_member(b, 2, 1);
		move_member(a, 2, 5);
	}
	barrier();
	/* The other ranks' handles have not been used until now. */
	CHECK(stripe_is(a, 0, 1) && stripe_is(b, 0, 2));
	barrier();
	if (rank != 0) {
		await_departure(0);
		return;
	}
	move_member(a, 2, 2);
	CHECK_EQUAL(tack_msg_store_create(window, &either, &none), -EINVAL);
	move_member(b, 2, 5);
	move_member(a, 0, 1);
	move_member(b, 0, 3);
	move_member(a, 1, 0);
	move_member(b, 1, 4);
	/* Both have had these ranks, but one has them now. */
	CHECK(stripe_is(open_store(window, 1, first + 3), 0, 2));
	CHECK(stripe_is(a, 0, 1));
}

/* Three stores take turns at holding the parity, and each has its own stripe and its own losses. */
static void
side_by_side(void)
{
	static const int members[] = { 0, 1, 2, 0, 1 };
	struct tack_msg_window *window = new_window(3 * BLOCK, 0);
	struct tack_msg_store *stores[3];

	for (int i = 0; i < 3; i++)
		stores[i] = open_store(window, 3, members + i);
	if (rank < 3) {
		CHECK_OK(tack_msg_store_replace(stores[rank], 0, rank));
		write_stripe(stores[rank], rank, rank);
	}
	barrier();
	memset((char *)tack_msg_window_base(window) + rank % 3 * BLOCK, 0, BLOCK);
	barrier();
	for (int i = 0; i < 3; i++) {
		CHECK(stripe_is(stores[i], i, i));
		CHECK_OK(tack_msg_store_destroy(stores[i]));
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

/* A rebuild vouches only for the stripes that its handle has. */
static void
fewer_stripes(void)
{
	struct tack_msg_window *window = new_window(2 * BLOCK, 0);

	if (rank == 0) {
		struct tack_msg_store *all = open_store(window, 2, NULL);
		struct tack_msg_store *first = open_store(window, 1, NULL);

		write_stripe(all, 0, 1);
		write_stripe(all, 1, 2);
		memset(tack_msg_window_base(window), 0, 2 * BLOCK);
		move_member(first, 0, 0);
		CHECK(stripe_is(all, 0, 1) && stripe_is(all, 1, 2));
		CHECK_OK(tack_msg_store_destroy(all));
		CHECK_OK(tack_msg_store_destroy(first));
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
full_membership(void)
{
	struct tack_msg_window *window = new_window(BLOCK, 0);

	for (size_t size = 1; rank == 0 && size <= 65; size++) {
		struct tack_msg_store_layout layout = { 1, 1, size, 1, NULL, 0 };
		struct tack_msg_store *store;

		CHECK_OK(tack_msg_store_create(window, &layout, &store));
		CHECK_EQUAL(tack_msg_store_replace(store, 0, 0), size <= 64 ? 0 : -ENOSPC);
		CHECK_OK(tack_msg_store_destroy(store));
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

/* Each rank in turn leaves the library in the middle of a write, and holds nobody up. */
static void
absent_writer(void)
{
	const size_t stripes = 40;
	struct tack_msg_window *window = new_window(stripes * BLOCK, 0);
	struct tack_msg_store *store = open_store(window, stripes, NULL);
	char *data = filled(stripes * 2 * BLOCK, 1);
	struct tack_msg_op op;

	tack_msg_prep_store_write(&op, store, 0, data, stripes);
	for (int absent = 0; absent < 2; absent++) {
		if (rank == absent)
			submit(&op, 0);
		else if (rank < 3)
			CHECK_OK(run(&op));
		meet_outside();
		if (rank == absent)
			collect(1, 0);
		barrier();
	}
	CHECK_OK(tack_msg_store_destroy(store));
	CHECK_OK(tack_msg_window_destroy(window));
}

const struct test_case parity_cases[] = {
	{ "parity_xor", exclusive_or, 0, 2, NULL },
	{ "parity_any_two", any_two, 0, 3, NULL },
	{ "parity_long_blocks", long_blocks, 0, 2, NULL },
	{ "parity_refusals", refusals, 0, 2, NULL },
	{ "parity_side_by_side", side_by_side, 0, 3, NULL },
	{ "parity_fewer_stripes", fewer_stripes, 0, 3, NULL },
	{ "parity_full_membership", full_membership, 0, 2, NULL },
	{ "parity_absent_writer", absent_writer, NEEDS_FORK, 3, NULL },
	{ "parity_death_unseen", death_unseen, OWN_JOB, 3, NULL },
	{ "parity_members_move", members_move, OWN_JOB, 8, NULL },
	{ "parity_stores_cross", stores_cross, OWN_JOB, 7, NULL },
	{ "parity_members_die", members_die, OWN_JOB, 8, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
