/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Learns whether long messages come sooner by one copy in the kernel or by two through the ring.
 * That depends on their length, the size of their pages and where the two ranks run. For the engine.
 *
 * The measure is the time that the receiver spends in the library while it has fetches under way.
 */

#include "shm.h"

#define PERIOD_MESSAGES 8
#define PERIOD_BYTES ((uint64_t)4 << 20)
#define FIRST_RANGE ((uint64_t)32 << 10)
/* A longer time between two polls is the application's. */
#define LONGEST_GAP_NS 2000

enum rung {
	RUNG_DIRECT,
	RUNG_RELAY,
	RUNGS,
};

void
tmsg_shm_choices_init(struct endpoint *self)
{
	const struct tack_adapt_config config = {
		.seed = self->rank,
		.rungs = RUNGS,
		.first = RUNG_RELAY,
		.rests = true,
		.faster_only = true,
	};

	for (int i = 0; i < COPY_CHOICES; i++) {
		tack_adapt_init(&self->shm->choices[i].adapt, &config);
		self->shm->choices[i].relays = self->options->copies != 1;
	}
}

/* Each range of lengths is four times as wide as the last. */
static struct copy_choice *
choice_for(struct shm *shm, uint64_t length)
{
	int range = 0;

	while (range < COPY_CHOICES - 1 && length > FIRST_RANGE << 2 * range)
		range++;
	return &shm->choices[range];
}

uint64_t
tmsg_shm_count_time(struct shm *shm)
{
	uint64_t now = now_ns();

	shm->unbilled += now - shm->clock;
	shm->clock = now;
	return now;
}

void
tmsg_shm_resume_time(struct shm *shm)
{
	uint64_t now = now_ns();

	if (shm->fetching != 0 && now - shm->clock <= LONGEST_GAP_NS)
		shm->unbilled += now - shm->clock;
	shm->clock = now;
}

void
tmsg_shm_fetch_begin(struct endpoint *self, struct transfer *receive)
{
	struct shm *shm = self->shm;

	tmsg_shm_resume_time(shm);
	shm->fetching++;
	receive->relayed = receive->peer != self->rank && choice_for(shm, receive->length)->relays;
}

static void
bill(struct copy_choice *choice, const struct transfer *receive, uint64_t time)
{
	struct tack_adapt_period *period = &choice->period;
	/* The lengths in a range differ, so the rate is one of KiB. */
	uint64_t work = howmany(receive->length, 1024);

	if (receive->relayed != choice->relays) {
		period->settling += time;
		period->settled += work;
		return;
	}
	period->time += time;
	period->completed += work;
	period->bytes += receive->length;
	if (++choice->messages < PERIOD_MESSAGES && period->bytes < PERIOD_BYTES)
		return;
	period->backlogged = true;
	choice->relays = tack_adapt_step(&choice->adapt, period) == RUNG_RELAY;
	choice->messages = 0;
	*period = (struct tack_adapt_period){ 0 };
}

void
tmsg_shm_fetch_end(struct endpoint *self, struct transfer *receive, int status)
{
	struct shm *shm = self->shm;

	tmsg_shm_count_time(shm);
	if (status == 0 && self->options->copies == OPTION_AUTO && receive->peer != self->rank)
		bill(choice_for(shm, receive->length), receive, shm->unbilled);
	shm->unbilled = 0;
	shm->fetching--;
	tmsg_transfer_done(self, receive, status);
}
