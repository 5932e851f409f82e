/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The hybrid matcher against a plain list. The two halves talk through channels that deliver at
 * random moments, so posting and cancelling race with arrival. The pairs must still agree.
 */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "match.h"

#define ITEMS 3000 /* receives, and messages */
#define SEEDS 12
#define NONE (-1)

enum note_kind {
	ADD,
	DELETE,
	SYNC,
	MATCHED,
	MISSED,
};

struct note {
	enum note_kind kind;
	int item;
	uint64_t handled;
};

struct channel {
	struct note notes[8 * ITEMS];
	int head, tail;
};

struct world {
	struct match_front front;
	struct match_back back;
	struct channel down, up;
	struct match_entry receives[ITEMS];
	struct match_message messages[ITEMS];
	int posted, arrived;
	int message_of[ITEMS];
	bool cancelled[ITEMS];
	int front_matches, inactive_matches, lost_cancels;
	unsigned int seed;
};

static int
dice(struct world *world, int sides)
{
	return rand_r(&world->seed) / 16 % sides;
}

static void
tell(struct channel *channel, enum note_kind kind, int item, uint64_t handled)
{
	channel->notes[channel->tail++] = (struct note){ kind, item, handled };
}

static void
pair(struct world *world, int receive, int message)
{
	assert_int_equal(world->message_of[receive], NONE);
	assert_false(world->cancelled[receive]);
	world->message_of[receive] = message;
}

static void
refill(struct world *world)
{
	struct match_entry *entry;

	while ((entry = match_back_refill(&world->back)) != NULL)
		tell(&world->down, ADD, entry - world->receives, world->back.handled);
	assert_true(world->back.offloaded_count <= world->back.offloaded_limit);
}

static void
post(struct world *world, int tags)
{
	static const uint64_t masks[] = { 0, 1, 6, UINT64_C(1) << 63 | 3 };
	int item = world->posted++;
	struct match_entry *receive = &world->receives[item];
	struct match_message *message;

	receive->tag = (uint64_t)dice(world, 2) << 63 | dice(world, tags);
	receive->mask = dice(world, 6) == 0 ? masks[dice(world, 4)] : TACK_MSG_EXACT;
	/* More shapes than a table hashes. */
	if (tags > 100 && dice(world, 4) == 0)
		receive->mask = ~((uint64_t)dice(world, 40) << 9);
	receive->source = dice(world, 4) - 1;
	world->message_of[item] = NONE;
	message = tmsg_unexpected_find(&world->back.unexpected, receive->source, receive->tag,
				       receive->mask);
	if (message != NULL) {
		tmsg_unexpected_remove(&world->back.unexpected, message);
		pair(world, item, message - world->messages);
	} else if (match_back_post(&world->back, receive)) {
		tell(&world->down, ADD, item, world->back.handled);
	}
}

static void
arrive(struct world *world, int tags)
{
	int item = world->arrived++;
	struct match_message *message = &world->messages[item];
	struct match_entry *receive;

	message->tag = (uint64_t)dice(world, 2) << 63 | dice(world, tags);
	message->source = dice(world, 3);
	receive = match_front_take(&world->front, message->source, message->tag);
	if (receive != NULL) {
		world->front_matches++;
		pair(world, receive - world->receives, item);
		tell(&world->up, MATCHED, receive - world->receives, 0);
	} else {
		tell(&world->up, MISSED, item, match_front_miss(&world->front));
	}
}

static bool
step_front(struct world *world)
{
	struct note note;

	if (world->down.head == world->down.tail)
		return false;
	note = world->down.notes[world->down.head++];
	if (note.kind == ADD)
		match_front_add(&world->front, &world->receives[note.item], note.handled);
	else if (note.kind == DELETE)
		match_front_delete(&world->front, &world->receives[note.item]);
	else
		match_front_sync(&world->front, note.handled);
	return true;
}

static bool
step_back(struct world *world)
{
	unsigned int offloaded = world->back.offloaded_count;
	struct match_entry *receive;
	struct note note;

	if (world->up.head == world->up.tail)
		return false;
	note = world->up.notes[world->up.head++];
	if (note.kind == MATCHED) {
		match_back_remove_offloaded(&world->back, &world->receives[note.item]);
	} else {
		struct match_message *message = &world->messages[note.item];

		receive = tmsg_back_miss(&world->back, message->source, message->tag, note.handled);
		if (receive == NULL) {
			tmsg_unexpected_add(&world->back.unexpected, message);
		} else {
			world->inactive_matches += world->back.offloaded_count < offloaded;
			pair(world, receive - world->receives, note.item);
			tell(&world->down, DELETE, receive - world->receives, 0);
		}
		tell(&world->down, SYNC, 0, world->back.handled);
	}
	refill(world);
	return true;
}

/* As in the library, the back waits for the front's answer, while messages may still arrive. */
static void
cancel(struct world *world, int tags)
{
	int item = world->posted - 1 - dice(world, world->posted < 30 ? world->posted : 30);
	struct match_entry *receive = &world->receives[item];

	if (world->back.offloaded_count > 0 && dice(world, 2) == 0) {
		receive = TAILQ_FIRST(&world->back.offloaded);
		item = receive - world->receives;
	}
	if (!receive->offloaded) {
		if (world->message_of[item] != NONE || world->cancelled[item])
			return;
		match_back_remove_kept(&world->back, receive);
	} else {
		while (step_front(world))
			if (dice(world, 8) == 0 && world->arrived < ITEMS)
				arrive(world, tags);
		if (!match_front_delete(&world->front, receive)) {
			assert_int_not_equal(world->message_of[item], NONE);
			world->lost_cancels++;
			return;
		}
		match_back_remove_offloaded(&world->back, receive);
	}
	world->cancelled[item] = true;
	refill(world);
}

/* Phases favour posting, arrival or either channel, so that lists and channels both grow long. */
static void
play(struct world *world, int tags)
{
	int weights[4] = { 0 };

	for (int step = 0; world->posted < ITEMS || world->arrived < ITEMS; step++) {
		int action = dice(world, 4);

		for (int i = 0; step % 400 == 0 && i < 4; i++)
			weights[i] = 1 + dice(world, 10);
		if (dice(world, 10) >= weights[action])
			continue;
		if (action == 0 && world->posted > 0 && dice(world, 8) == 0)
			cancel(world, tags);
		else if (action == 0 && world->posted < ITEMS)
			post(world, tags);
		else if (action == 1 && world->arrived < ITEMS)
			arrive(world, tags);
		for (int i = 0; i < 3 && action >= 2; i++)
			(action == 2 ? step_front : step_back)(world);
	}
	while (step_front(world) || step_back(world))
		continue;
}

/*
 * With a plain list, the pairs depend only on the order of the receives and that of the messages,
 * not on how the two interleave; and a cancelled receive is as one that was never posted.
 */
static void
compare_with_plain_list(const struct world *world)
{
	bool taken[ITEMS] = { false };

	for (int r = 0; r < ITEMS; r++) {
		const struct match_entry *receive = &world->receives[r];
		int wanted = NONE;

		for (int m = 0; m < ITEMS && wanted == NONE && !world->cancelled[r]; m++) {
			const struct match_message *message = &world->messages[m];

			if (!taken[m] &&
			    (receive->source < 0 || receive->source == message->source) &&
			    (receive->tag & receive->mask) == (message->tag & receive->mask))
				wanted = m;
		}
		assert_int_equal(world->message_of[r], wanted);
		if (wanted != NONE)
			taken[wanted] = true;
	}
}

static void
agrees_with_a_plain_list(void **state)
{
	int front_matches = 0, inactive_matches = 0, lost_cancels = 0;
	unsigned int first_part = (uintptr_t)*state;

	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct world *world = calloc(1, sizeof(*world));
		const int tags[] = { 1, 4, 300 };

		assert_non_null(world);
		world->seed = seed;
		assert_int_equal(tmsg_front_init(&world->front, first_part), 0);
		assert_int_equal(tmsg_back_init(&world->back, first_part, 16), 0);
		play(world, tags[seed % 3]);
		compare_with_plain_list(world);
		assert_int_equal(world->front.first_inactive, world->front.next_serial);
		front_matches += world->front_matches;
		inactive_matches += world->inactive_matches;
		lost_cancels += world->lost_cancels;
		while (world->back.unexpected.count > 0)
			tmsg_unexpected_remove(&world->back.unexpected,
					       TAILQ_FIRST(&world->back.unexpected.all));
		tmsg_front_free(&world->front);
		tmsg_back_free(&world->back);
		free(world);
	}
	/* The races did happen. */
	assert_int_equal(front_matches > 0, first_part > 0);
	assert_int_equal(inactive_matches > 0, first_part > 0);
	assert_int_equal(lost_cancels > 0, first_part > 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		{ "first_part_of_0", agrees_with_a_plain_list, NULL, NULL, (void *)0 },
		{ "first_part_of_1", agrees_with_a_plain_list, NULL, NULL, (void *)1 },
		{ "first_part_of_4", agrees_with_a_plain_list, NULL, NULL, (void *)4 },
		{ "first_part_of_1024", agrees_with_a_plain_list, NULL, NULL, (void *)1024 },
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
