/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Remote memory. Each rank draws a ticket from rank 0 by fetch-and-add, signs that line of a table
 * with a plain store through a view, and raises a maximum with a tunneled atomic.
 */

#include "ranks.h"

struct board {
	uint64_t next_ticket;
	int64_t highest_bid;
	int32_t holders[TACK_MSG_MAX_RANKS];
};

static void
report(struct tack_msg *msg, const struct board *board)
{
	int ranks = tack_msg_size(msg);
	bool seen[TACK_MSG_MAX_RANKS] = { false };

	expect(board->next_ticket == (uint64_t)ranks, "a ticket for each rank");
	expect(board->highest_bid == 10L * ranks, "the last rank's bid");
	printf("tickets went to ranks");
	for (int ticket = 0; ticket < ranks; ticket++) {
		int holder = board->holders[ticket];

		expect(holder >= 0 && holder < ranks && !seen[holder], "each rank once");
		seen[holder] = true;
		printf(" %d", holder);
	}
	printf("; the highest bid is %lld\n", (long long)board->highest_bid);
	printf("ok: %d ranks shared a window over %s\n", ranks, tack_msg_transport(msg));
}

static void
run(struct tack_msg *msg)
{
	int rank = tack_msg_rank(msg);
	int64_t bid = 10L * (rank + 1);
	struct tack_msg_completion ticket;
	struct tack_msg_window *window;
	struct tack_msg_op op;
	struct board *board;

	must(tack_msg_window_create(msg, rank == 0 ? sizeof(*board) : 0, TACK_MSG_WINDOW_TUNNEL,
				    &window));
	tack_msg_prep_fetch_add(&op, window, 0, offsetof(struct board, next_ticket), 1);
	must(tack_msg_run(msg, &op, &ticket));

	must(tack_msg_window_view(window, 0, (void **)&board));
	board->holders[ticket.value] = rank;

	tack_msg_prep_put(&op, window, 0, TACK_MSG_TUNNEL_MAX | offsetof(struct board, highest_bid),
			  &bid, sizeof(bid));
	must(tack_msg_run(msg, &op, NULL));

	tack_msg_prep_fence(&op, window);
	must(tack_msg_run(msg, &op, NULL));
	tack_msg_prep_barrier(&op);
	must(tack_msg_run(msg, &op, NULL));
	if (rank == 0)
		report(msg, board);
	must(tack_msg_window_destroy(window));
}

int
main(int argc, char **argv)
{
	return start_ranks(&(struct example){ NULL, 4, 1, run }, argc, argv);
}
