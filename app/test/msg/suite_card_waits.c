/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The collectives that a card can run. Every case holds wherever they run, and checks where. */

#include "suite.h"

#define MOST_ON_CARD ((size_t)1 << 20)

static void
run_counted(const struct tack_msg_op *op, bool suits_card)
{
	bool on_card = suits_card && has_offload(TACK_MSG_CARD_WAITS);
	struct tack_msg_stats before = stats();

	CHECK_OK(run(op));
	CHECK_EQUAL(stats().card_collectives - before.card_collectives, on_card);
	CHECK_EQUAL(stats().engine_collectives - before.engine_collectives, !on_card);
}

static void
every_root_and_the_limits(void)
{
	char *data = allocate(MOST_ON_CARD + ranks), *mine = allocate(MOST_ON_CARD + 1);
	struct tack_msg_op op;

	tack_msg_prep_barrier(&op);
	run_counted(&op, true);
	for (int turn = 0; turn < ranks + 2; turn++) {
		size_t length = turn < ranks ? 1001 : MOST_ON_CARD + turn - ranks;
		int root = turn % ranks;

		fill(data, length, turn * ranks + rank);
		tack_msg_prep_broadcast(&op, root, data, length);
		run_counted(&op, length <= MOST_ON_CARD);
		CHECK(is_filled(data, length, turn * ranks + root));
	}
	for (size_t length = MOST_ON_CARD / ranks; length <= MOST_ON_CARD / ranks + 1; length++) {
		fill(mine, length, length + rank);
		tack_msg_prep_allgather(&op, data, mine, length);
		run_counted(&op, length * ranks <= MOST_ON_CARD);
		for (int peer = 0; peer < ranks; peer++)
			CHECK(is_filled(data + peer * length, length, length + peer));
	}
}

/* Rank 0 sends its second broadcast before the others have looked at the first. */
static void
a_partner_runs_ahead(void)
{
	char *first = filled(1000, rank), *second = filled(1000, ranks + rank);
	struct tack_msg_op op;

	tack_msg_prep_broadcast(&op, 0, first, 1000);
	submit(&op, 0);
	if (rank == 0)
		collect(1, 0);
	tack_msg_prep_broadcast(&op, 0, second, 1000);
	submit(&op, 0);
	if (rank == 0 && has_offload(TACK_MSG_CARD_WAITS))
		CHECK_EQUAL(tack_msg_wait(msg, &(struct tack_msg_completion){ 0 }, 1, 50), 0);
	if (has_offload(TACK_MSG_CARD_WAITS))
		meet_outside();
	collect(rank == 0 ? 1 : 2, 0);
	CHECK(is_filled(first, 1000, 0) && is_filled(second, 1000, ranks));
}

/* Rank 0 dies at whatever step its timer finds. Each survivor has right results, then the error. */
static void
death_in_a_chain(void)
{
	uint64_t *all = allocate(ranks * sizeof(*all));
	struct tack_msg_op op;
	int status = 0;

	for (uint64_t turn = 0; status == 0; turn++) {
		if (rank == 0 && turn == 3)
			die_after(3000);
		tack_msg_prep_allgather(&op, all, &turn, sizeof(turn));
		status = run(&op);
		for (int peer = 0; status == 0 && peer < ranks; peer++)
			CHECK_EQUAL(all[peer], turn);
	}
	CHECK_EQUAL(status, -ECONNRESET);
	CHECK_EQUAL(run(&op), -ECONNRESET);
}

/* The way from rank 0 to rank 3 leads through rank 1, which makes no call meanwhile. */
static void
while_asleep(void)
{
	char *data = filled(MOST_ON_CARD, rank);
	struct tack_msg_op op;

	tack_msg_prep_broadcast(&op, 0, data, MOST_ON_CARD);
	if (rank == 1)
		submit(&op, 0);
	meet_outside();
	if (rank != 1) {
		submit(&op, 0);
		collect_while_others_sleep(1, TACK_MSG_CARD_WAITS);
		CHECK(is_filled(data, MOST_ON_CARD, 0));
	}
	meet_outside();
	/* The others close meanwhile, which must not spoil what they have completed. */
	if (rank == 1) {
		while (tack_msg_peer_status(msg, 0) == 0)
			tack_msg_poll(msg, NULL, 0);
		collect(1, 0);
		CHECK(is_filled(data, MOST_ON_CARD, 0));
	}
}

const struct test_case card_wait_cases[] = {
	{ "chain_every_root_and_the_limits", every_root_and_the_limits, 0, 1, NULL },
	{ "chain_a_partner_runs_ahead", a_partner_runs_ahead, OWN_JOB, 2, "engine=inline" },
	{ "chain_death", death_in_a_chain, OWN_JOB, 2, NULL },
	{ "asleep_broadcast", while_asleep, OWN_JOB | ON_REQUEST, 4, "engine=inline" },
	{ NULL, NULL, 0, 0, NULL },
};
