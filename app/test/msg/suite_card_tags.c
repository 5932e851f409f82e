/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Receives that are roomy enough for a card. Every case holds wherever the matching happens, and
 * with card_tags it also checks that the card did its part.
 */

#include <sys/param.h>
#include <unistd.h>

#include "suite.h"

#define ROOM ((size_t)16 << 10)
#define CARD_ENTRIES 127

static bool
on_card(void)
{
	return has_offload(TACK_MSG_CARD_TAGS);
}

static char *
post(int source, uint64_t tag, size_t room)
{
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, source, tag, allocate(room), room);
	submit(&op, (uintptr_t)op.dst);
	return op.dst;
}

/* Posts so many receives that fill the card, and has each take its message there. */
static void
fill_the_card(int source, unsigned int count)
{
	uint64_t before = stats().card_matches;

	for (unsigned int i = 0; i < count; i++)
		post(source, i, ROOM);
	if (source == rank)
		await_card();
	else
		settle_cards();
	for (unsigned int i = count; i-- > 0;)
		CHECK_OK(send_to(source == rank ? rank : next_rank, i, &i, sizeof(i)));
	for (unsigned int i = 0; i < count; i++) {
		struct tack_msg_completion done = next_completion();

		CHECK(done.status == 0 && *(unsigned int *)(uintptr_t)done.user_data == done.tag);
	}
	CHECK_EQUAL(stats().card_matches - before, on_card() ? MIN(count, CARD_ENTRIES) : 0);
}

/* The youngest are taken first, so none of them moves up to the card. */
static void
oldest_go_to_the_card(void)
{
	fill_the_card(previous_rank, CARD_ENTRIES + 20);
}

/* Each protocol, from a named source and from any. Nothing behind a message changes. */
static void
lengths(void)
{
	static const size_t all[] = { 0, 8, 1024, 5000, 8192, 8193, LONG_MESSAGE };
	struct tack_msg_stats before = stats();

	for (size_t i = 0; i < 2 * DIM(all); i++) {
		size_t length = all[i / 2];
		char *in = filled(LONG_MESSAGE + 64, 9), *untouched = filled(LONG_MESSAGE + 64, 9);
		struct tack_msg_completion done;
		struct tack_msg_op op;

		tack_msg_prep_recv(&op, i % 2 == 0 ? previous_rank : TACK_MSG_ANY_SOURCE, i, in,
				   LONG_MESSAGE + 64);
		submit(&op, 0);
		settle_cards();
		CHECK_OK(send_to(next_rank, i, filled(length, i), length));
		done = next_completion();
		CHECK(done.status == 0 && done.tag == i && done.peer == previous_rank);
		CHECK(done.length == length && is_filled(in, length, i));
		CHECK_OK(memcmp(in + length, untouched + length, 64));
	}
	CHECK_EQUAL(stats().card_matches - before.card_matches, on_card() ? 2 * DIM(all) : 0);
}

static void
fetched_lengths(void)
{
	uint64_t before = stats().card_fetches;

	lengths();
	CHECK(on_card() ? stats().card_fetches >= before + 4 : stats().card_fetches == 0);
}

/* No offer has an address, so the card matches each and leaves the rest to the engine. */
static void
streamed_lengths(void)
{
	lengths();
	CHECK_EQUAL(stats().card_fetches, 0);
}

static void
too_long(void)
{
	char *in = post(previous_rank, 1, ROOM);
	struct tack_msg_completion done;

	settle_cards();
	CHECK_OK(send_to(next_rank, 1, filled(LONG_MESSAGE, 1), LONG_MESSAGE));
	done = next_completion();
	CHECK(done.status == -EMSGSIZE && done.length == LONG_MESSAGE);
	CHECK(is_filled(in, ROOM, 1) && in[ROOM] == 0);
}

/* A receive that the card cannot take keeps its turn, and so does a tag that it cannot carry. */
static void
behind_an_unfit_one(void)
{
	const uint64_t high = UINT64_C(1) << 55 | 5;
	const uint64_t tags[] = { high, 5, 5, 5 }, takes[] = { 1, 0, 2, 3 };
	uint64_t *in[DIM(tags)];
	struct tack_msg_op op;

	for (size_t i = 0; i < DIM(tags); i++) {
		in[i] = allocate(ROOM);
		tack_msg_prep_recv(&op, previous_rank, 5, in[i], i == 2 ? sizeof(uint64_t) : ROOM);
		op.mask = i == 1 ? 0xff : TACK_MSG_EXACT;
		submit(&op, 0);
	}
	settle_cards();
	for (uint64_t i = 0; i < DIM(tags); i++)
		CHECK_OK(send_to(next_rank, tags[i], &i, sizeof(i)));
	collect(DIM(tags), 0);
	for (size_t i = 0; i < DIM(tags); i++)
		CHECK_EQUAL(*in[i], takes[i]);
}

/* A failed queue's send takes its turn like any other message. */
static void
failed_send(void)
{
	uint64_t before = stats().card_matches;
	char *first = post(previous_rank, 2, ROOM), *second = post(previous_rank, 2, ROOM);
	struct tack_msg_queue *queue;
	struct tack_msg_op op;

	settle_cards();
	CHECK_OK(tack_msg_queue_create(msg, &queue));
	tack_msg_prep_send(&op, rank, 0, "long", 4);
	op.flags = TACK_MSG_TO_QUEUE;
	CHECK_OK(run(&op));
	tack_msg_prep_recv(&op, rank, 0, NULL, 0);
	enqueue(queue, &op, 0);
	tack_msg_prep_send(&op, next_rank, 2, "lost", 5);
	enqueue(queue, &op, TACK_MSG_DRAIN);
	while (tack_msg_queue_completed(queue) < 2)
		tack_msg_poll(msg, NULL, 0);
	CHECK_OK(send_to(next_rank, 2, "kept", 5));
	for (int i = 0; i < 4; i++) {
		struct tack_msg_completion done = next_completion();

		CHECK_EQUAL(done.status, done.user_data == (uintptr_t)second ? 0 : -EMSGSIZE);
	}
	CHECK(first[0] == 0 && strcmp(second, "kept") == 0);
	CHECK_EQUAL(stats().card_matches - before, on_card() ? 2 : 0);
	CHECK_OK(tack_msg_queue_destroy(queue));
}

struct race {
	uint64_t random;
	uint64_t *got[128];
	bool cancelled[128];
	unsigned int posted, standing, sent;
};

static void
race_once(struct race *race, unsigned int count, uint64_t *out)
{
	static const size_t sizes[] = { 8, 8, 5000, ROOM };
	uint64_t dice = next_random(&race->random), victim = race->posted - 1 - (dice >> 8) % 4;
	struct tack_msg_op op;

	if (dice % 16 < 5 && race->sent < count) {
		uint64_t *message = out + race->sent * ROOM / sizeof(*out);

		*message = race->sent++;
		tack_msg_prep_send(&op, next_rank, 3, message, sizes[(dice >> 16) % DIM(sizes)]);
		submit(&op, UINT64_MAX);
	} else if (dice % 16 < 11 && race->standing < count) {
		tack_msg_prep_recv(&op, dice & 32 ? previous_rank : TACK_MSG_ANY_SOURCE, 3,
				   race->got[race->posted], ROOM);
		op.mask = (dice >> 24) % 16 == 0 ? 1 : TACK_MSG_EXACT;
		submit(&op, race->posted++);
		race->standing++;
	} else if (dice % 16 < 13) {
		tack_msg_poll(msg, NULL, 0);
		usleep((dice >> 32) % 100);
	} else if (race->posted - race->standing < count && victim < race->posted &&
		   tack_msg_cancel(msg, victim) == 0) {
		race->cancelled[victim] = true;
		race->standing--;
	}
}

/* Posting, cancelling and arrival race; the receives that stand must get the messages in turn. */
static void
races(void)
{
	enum {
		COUNT = 24,
		ROUNDS = 25
	};
	struct race race = { .random = rank };
	uint64_t *out = allocate(COUNT * ROOM);

	for (int i = 0; i < 2 * COUNT; i++)
		race.got[i] = allocate(ROOM);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t turn = 0;

		race.posted = race.standing = race.sent = 0;
		memset(race.cancelled, false, sizeof(race.cancelled));
		barrier();
		while (race.sent < COUNT || race.standing < COUNT)
			race_once(&race, COUNT, out);
		for (unsigned int i = 0; i < race.posted + COUNT; i++) {
			struct tack_msg_completion done = next_completion();
			bool cancelled =
				done.user_data != UINT64_MAX && race.cancelled[done.user_data];

			CHECK_EQUAL(done.status, cancelled ? -ECANCELED : 0);
		}
		for (unsigned int i = 0; i < race.posted; i++)
			if (!race.cancelled[i])
				CHECK_EQUAL(*race.got[i], turn++);
	}
}

/* The first message is there before its receive, which the card then holds in vain. */
static void
overtaking(void)
{
	uint64_t *in[] = { allocate(ROOM), allocate(ROOM) }, out[100] = { 0 };
	struct tack_msg_op op;
	uint64_t before = stats().card_matches;

	for (uint64_t i = 0; i < DIM(in); i++) {
		meet_outside();
		if (rank == 0) {
			out[0] = i + 1;
			CHECK_OK(send_to(1, 4, out, sizeof(out)));
			await_delivery(1);
		}
		meet_outside();
		tack_msg_prep_recv(&op, 0, 4, in[i], ROOM);
		if (rank == 1)
			submit(&op, 0);
	}
	if (rank == 1) {
		collect(2, 0);
		CHECK(*in[0] == 1 && *in[1] == 2 && stats().card_matches == before);
	}
}

static void
pinned_buffers(void)
{
	char *memory = allocate(2 * LONG_MESSAGE);
	uint64_t before = stats().registrations;
	struct tack_msg_op op;

	CHECK_EQUAL(tack_msg_pin(msg, NULL, 1), -EINVAL);
	CHECK_OK(tack_msg_pin(msg, memory, 2 * LONG_MESSAGE));
	for (int turn = 0; turn < 2; turn++) {
		fill(memory, LONG_MESSAGE, turn + rank);
		tack_msg_prep_recv(&op, previous_rank, 0, memory + LONG_MESSAGE, LONG_MESSAGE);
		submit(&op, 0);
		settle_cards();
		/* The second time, the receive may have the registration when it goes. */
		if (turn == 1)
			CHECK_OK(tack_msg_unpin(msg, memory));
		CHECK_OK(send_to(next_rank, 0, memory, LONG_MESSAGE));
		collect(1, 0);
		CHECK(is_filled(memory + LONG_MESSAGE, LONG_MESSAGE, turn + previous_rank));
		CHECK(is_mixed() || (stats().registrations > before) == (turn == 1 && on_verbs()));
	}
	CHECK_EQUAL(tack_msg_unpin(msg, memory), on_verbs() ? -ENOENT : 0);
}

/* Rank 1 dies while the card reads its messages. Their entries must come free again. */
static void
death_in_a_fetch(void)
{
	enum {
		COUNT = 8,
		LENGTH = 8 << 20
	};
	char *out = allocate(LENGTH);
	struct tack_msg_op op;

	for (int i = 0; rank == 0 && i < COUNT; i++)
		post(1, 1, LENGTH);
	settle_cards();
	meet_outside();
	for (int i = 0; rank == 1 && i < COUNT; i++) {
		tack_msg_prep_send(&op, 0, 1, out, LENGTH);
		submit(&op, 0);
	}
	if (rank == 1) {
		if (on_card())
			collect(1, 0);
		die();
	}
	if (rank != 0)
		return;
	for (int i = 0; i < COUNT; i++) {
		int status = next_completion().status;

		CHECK(status == 0 || status == -ECONNRESET);
	}
	await_departure(1);
	fill_the_card(0, CARD_ENTRIES);
}

/* Rank 1 closes at once, perhaps before its card has sent the FIN. The send still succeeds. */
static void
close_after_a_fetch(void)
{
	if (rank == 1)
		post(0, 1, LONG_MESSAGE);
	settle_cards();
	if (rank == 0)
		CHECK_OK(send_to(1, 1, filled(LONG_MESSAGE, 0), LONG_MESSAGE));
	collect(rank == 1, 0);
}

/* Rank 1 makes no call from its submission until all is over. */
static void
while_asleep(void)
{
	const size_t length = 1 << 20;
	char *in = NULL;
	struct tack_msg_op op;

	barrier();
	if (rank == 1) {
		in = post(0, 1, length);
		await_card();
	}
	meet_outside();
	if (rank == 0) {
		tack_msg_prep_send(&op, 1, 1, filled(length, 1), length);
		submit(&op, 0);
		collect_while_others_sleep(1, TACK_MSG_CARD_TAGS);
	}
	meet_outside();
	if (rank == 1) {
		CHECK(is_filled(in, length, 1));
		collect(1, 0);
	}
}

/* The last rank leaves out one option after another. It needs a card that has them all. */
static void
agreement(void)
{
	static const char *const names[] = { "card_tags", "card_atomics", "card_waits" };
	const unsigned int all = (1U << DIM(names)) - 1;
	char job[32], options[128];

	for (size_t left_out = 0; left_out <= DIM(names); left_out++) {
		int used = snprintf(options, sizeof(options), "transport=verbs");

		for (size_t i = 0; i < DIM(names); i++)
			used += snprintf(options + used, sizeof(options) - used, ",%s=%d", names[i],
					 i != left_out || rank != ranks - 1);
		snprintf(job, sizeof(job), "agreeing-%d-%zu", (int)getppid(), left_out);
		tack_msg_close(msg);
		CHECK_OK(tack_msg_open(job, rank, ranks, options, &msg));
		CHECK_EQUAL(stats().offloads, all & ~(1U << left_out));
		fill_the_card(previous_rank, 2);
		barrier();
	}
}

/* For devtools/check-connectx.sh. */
static void
has_an_offload(void)
{
	if (rank == 0 && stats().offloads == 0)
		puts("none is on");
}

const struct test_case card_tag_cases[] = {
	{ "roomy_oldest_go_to_the_card", oldest_go_to_the_card, 0, 1, NULL },
	{ "roomy_lengths", fetched_lengths, 0, 1, NULL },
	{ "roomy_too_long", too_long, 0, 1, NULL },
	{ "roomy_behind_an_unfit_one", behind_an_unfit_one, 0, 1, NULL },
	{ "roomy_failed_send", failed_send, 0, 1, NULL },
	{ "roomy_races", races, 0, 1, NULL },
	{ "roomy_pinned_buffers", pinned_buffers, OWN_JOB, 1, "cache=0" },
	{ "roomy_overtaking", overtaking, OWN_JOB | ONLY_VERBS, 2, "engine=inline" },
	{ "roomy_streamed", streamed_lengths, OWN_JOB, 1, "direct_copy=0,eager=0" },
	{ "roomy_death_in_a_fetch", death_in_a_fetch, OWN_JOB | ONLY_VERBS, 2, NULL },
	{ "roomy_close_after_a_fetch", close_after_a_fetch, OWN_JOB, 2, NULL },
	{ "agreement", agreement, OWN_JOB | ON_REQUEST, 2, NULL },
	{ "has_an_offload", has_an_offload, ON_REQUEST, 1, NULL },
	{ "asleep_receive", while_asleep, OWN_JOB | ON_REQUEST, 2, "engine=inline" },
	{ NULL, NULL, 0, 0, NULL },
};
