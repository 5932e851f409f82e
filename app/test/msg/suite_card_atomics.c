/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tunneled atomics. Every case holds wherever they run, and checks where that was. */

#include "suite.h"

static void
tunnel(struct tack_msg_window *window, int peer, uint64_t address, int64_t value)
{
	struct tack_msg_op op;

	tack_msg_prep_put(&op, window, peer, address, &value, sizeof(value));
	CHECK_OK(run(&op));
}

/* All ranks, the owner too, mix every kind on the same few words. Nothing may be lost. */
static void
contended(void)
{
	enum {
		TURNS = 41,
		KINDS = 5
	};
	struct tack_msg_window *window = new_window(32, TACK_MSG_WINDOW_TUNNEL);
	const int64_t *base = tack_msg_window_base(window), all = (int64_t)TURNS * ranks;
	struct tack_msg_stats before = stats();
	bool on_card = has_offload(TACK_MSG_CARD_ATOMICS);
	struct tack_msg_op op;

	for (int64_t turn = 0; turn < TURNS; turn++) {
		int64_t bid = turn * ranks + rank + 1;

		tunnel(window, 0, TACK_MSG_TUNNEL_ADD, 3);
		tack_msg_prep_fetch_add(&op, window, 0, 0, 2);
		CHECK_OK(run(&op));
		tunnel(window, 0, TACK_MSG_TUNNEL_XOR | 8, 3);
		tunnel(window, 0, TACK_MSG_TUNNEL_OR | 8, INT64_C(4) << rank % 8);
		tunnel(window, 0, TACK_MSG_TUNNEL_MAX | 16, bid);
		tunnel(window, 0, TACK_MSG_TUNNEL_MIN | 24, -bid);
	}
	CHECK_OK(fence(window));
	barrier();
	if (rank == 0) {
		CHECK_EQUAL(base[0], 5 * all);
		CHECK_EQUAL(base[1], all % 2 * 3 + (4 << (ranks < 8 ? ranks : 8)) - 4);
		CHECK(base[2] == all && base[3] == -all);
	}
	CHECK_EQUAL(stats().card_tunneled - before.card_tunneled, on_card ? KINDS * TURNS : 0);
	CHECK_EQUAL(stats().engine_tunneled - before.engine_tunneled, on_card ? 0 : KINDS * TURNS);
	CHECK_OK(tack_msg_window_destroy(window));
}

/* The swaps of one word are in flight together, so most find it changed and must go again. */
static void
racing_extremes(void)
{
	enum {
		BIDS = 20
	};
	struct tack_msg_window *window = new_window(8, TACK_MSG_WINDOW_TUNNEL);
	int64_t bids[BIDS];
	struct tack_msg_op op;

	for (int i = 0; i < BIDS; i++) {
		bids[i] = i + 1;
		tack_msg_prep_put(&op, window, next_rank, TACK_MSG_TUNNEL_MAX, &bids[i], 8);
		submit(&op, 0);
	}
	collect(BIDS, 0);
	CHECK_OK(fence(window));
	barrier();
	CHECK_EQUAL(*(int64_t *)tack_msg_window_base(window), BIDS);
	CHECK_OK(tack_msg_window_destroy(window));
}

/* Rank 1 makes no call until each operation has taken effect on its part. */
static void
while_asleep(void)
{
	static const int64_t operands[] = { 3, 6, 9, 5, -1, 20 },
			     wanted[] = { 15, 4, 13, 9, -1, 20 };
	struct tack_msg_window *window = new_window(sizeof(wanted), TACK_MSG_WINDOW_TUNNEL);
	int64_t *base = tack_msg_window_base(window);
	struct tack_msg_op op;

	for (size_t i = 0; i < DIM(wanted); i++)
		base[i] = 12;
	meet_outside();
	if (rank == 0) {
		for (size_t i = 0; i < DIM(wanted); i++) {
			tack_msg_prep_put(&op, window, 1, (i + 1) * TACK_MSG_TUNNEL_ADD | 8 * i,
					  &operands[i], 8);
			submit(&op, 0);
		}
		tack_msg_prep_fence(&op, window);
		submit(&op, 0);
		collect_while_others_sleep(DIM(wanted) + 1, TACK_MSG_CARD_ATOMICS);
	}
	meet_outside();
	CHECK(rank != 1 || memcmp(base, wanted, sizeof(wanted)) == 0);
}

const struct test_case card_atomic_cases[] = {
	{ "tunnel_contended", contended, 0, 1, NULL },
	{ "tunnel_racing_extremes", racing_extremes, 0, 1, NULL },
	{ "asleep_atomics", while_asleep, OWN_JOB | ON_REQUEST, 2, "engine=inline" },
	{ NULL, NULL, 0, 0, NULL },
};
