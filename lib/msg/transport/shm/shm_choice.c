/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Learns how long messages are best copied, for the engine. The kernel's one copy wins on huge
 * pages, or where the sender is away. Two copies through a tray win on small pages. If the two
 * cores share no cache, they are quicker by far when the sender's stores go past its own.
 *
 * The measure is the processors' time for a byte, at both ends together. That leaves out the
 * application's time, and is the same whether messages go singly, in trains or both ways.
 */

#include "shm.h"

#define PERIOD_MESSAGES 16
#define PERIOD_BYTES ((uint64_t)512 << 10)
#define FIRST_RANGE ((uint64_t)32 << 10)
/*
 * After a direct copy, the two applications pay about this share again to get their buffers' lines
 * back, unless those are too long to stay in a cache.
 */
#define AFTERMATH_SHARE 4
#define CACHED_BYTES ((uint64_t)8 << 20)

static uint32_t
ways_ruled_out(const struct options *options)
{
	return (options->copies == 2) << WAY_DIRECT | !HAS_UNCACHED_STORES << WAY_RELAY_UNCACHED;
}

void
tmsg_shm_choices_init(struct endpoint *self)
{
	const struct tack_adapt_config config = {
		.seed = self->rank,
		.rungs = WAYS,
		.first = WAY_RELAY,
		.faster_only = true,
	};

	for (int i = 0; i < COPY_CHOICES; i++) {
		tack_adapt_init(&self->shm->choices[i].adapt, &config);
		self->shm->choices[i].way = self->options->copies == 1 ? WAY_DIRECT : WAY_RELAY;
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

void
tmsg_shm_fetch_begin(struct endpoint *self, struct transfer *receive)
{
	receive->way = receive->peer == self->rank ? WAY_DIRECT
						   : choice_for(self->shm, receive->length)->way;
	receive->timed_bytes = receive->timed_ns = 0;
}

static void
learn(struct endpoint *self, struct copy_choice *choice, const struct transfer *receive)
{
	struct tack_adapt_period *period = &choice->period;

	if (receive->way != choice->way)
		return;
	period->time += receive->timed_ns;
	if (receive->way == WAY_DIRECT && receive->length <= CACHED_BYTES)
		period->time += receive->timed_ns / AFTERMATH_SHARE;
	period->completed += receive->timed_bytes;
	choice->bytes += receive->length;
	if (++choice->messages < PERIOD_MESSAGES && choice->bytes < PERIOD_BYTES)
		return;
	/* Only a sample is timed, so each period is scaled to one size. */
	period->time = period->time * PERIOD_BYTES / MAX(period->completed, 1);
	period->completed = period->bytes = PERIOD_BYTES;
	period->backlogged = true;
	period->unavailable = ways_ruled_out(self->options);
	choice->way = tack_adapt_step(&choice->adapt, period);
	choice->messages = choice->bytes = 0;
	*period = (struct tack_adapt_period){ 0 };
}

void
tmsg_shm_fetch_end(struct endpoint *self, struct transfer *receive, int status)
{
	if (status == 0 && self->options->copies != 1 && receive->peer != self->rank)
		learn(self, choice_for(self->shm, receive->length), receive);
	tmsg_transfer_done(self, receive, status);
}
