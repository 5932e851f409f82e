/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The coming and going of the peers of a context that is alone, and how long a context polls before
 * it sleeps. For the engine.
 */

#include "engine.h"

/* With a CPU to itself, a waiter polls for long enough that waking it is rare; otherwise hardly. */
#define SPIN_NS 2000000
#define CROWDED_SPIN_NS 1000
/* With more threads than this for each CPU, watching is rarer, lest it leave no time for work. */
#define THREADS_PER_WATCH 8
#define WATCH_MS 50

void
tmsg_set_pace(struct tack_msg *msg, int threads, int cpus, bool crowded_itself)
{
	msg->crowded = threads > cpus || crowded_itself;
	msg->spin_ns = msg->crowded ? CROWDED_SPIN_NS : SPIN_NS;
	msg->watch_ms = WATCH_MS * howmany(threads, THREADS_PER_WATCH * cpus);
}

void
tmsg_peer_name(struct endpoint *self, int peer, const struct address *address, size_t max_payload)
{
	context_of(self)->peers[peer].nonce = address->nonce;
	context_of(self)->peers[peer].max_payload = max_payload;
}

int
tmsg_peer_find(const struct endpoint *self, const struct address *address)
{
	const struct tack_msg *msg = context_of(self);

	for (int rank = 0; rank < msg->size; rank++)
		if (msg->peers[rank].nonce == address->nonce && !msg->peers[rank].reaped)
			return rank;
	return -1;
}

int
tmsg_peers_have_room(const struct endpoint *self)
{
	if (self->size == TACK_MSG_MAX_RANKS && context_of(self)->engine.reaped_count == 0)
		return tmsg_fail(
			-EUSERS,
			"all %d ranks are in use, by peers that live or have not been reaped",
			TACK_MSG_MAX_RANKS);
	return 0;
}

static void
count_neighbour(struct tack_msg *msg, struct peer *peer, bool present)
{
	struct engine *engine = &msg->engine;

	peer->neighbour = present;
	engine->neighbours += present ? 1 : -1;
	tmsg_set_pace(msg, MAX(engine->neighbours, 1), MAX(CPU_COUNT(&engine->host_cpus), 1),
		      false);
}

static int
take_rank(struct tack_msg *msg)
{
	int rank = 0;

	if (msg->engine.reaped_count == 0) {
		msg->endpoint.size++;
		return msg->size++;
	}
	while (!msg->peers[rank].reaped)
		rank++;
	msg->peers[rank] = (struct peer){ 0 };
	msg->endpoint.expected[rank] = false;
	msg->engine.reaped_count--;
	msg->engine.gone_count--;
	msg->caller.gone[rank] = 0;
	msg->caller.gone_count--;
	return rank;
}

int
tmsg_peer_add(struct endpoint *self, const struct address *address, size_t max_payload,
	      const cpu_set_t *cpus)
{
	struct tack_msg *msg = context_of(self);
	int rank = take_rank(msg);
	struct peer *peer = &msg->peers[rank];

	tmsg_peer_init(msg, peer);
	tmsg_peer_name(self, rank, address, max_payload);
	if (cpus != NULL) {
		CPU_OR(&msg->engine.host_cpus, &msg->engine.host_cpus, cpus);
		count_neighbour(msg, peer, true);
	}
	return rank;
}

void
tmsg_roster_leave(struct tack_msg *msg, struct peer *peer)
{
	if (peer->neighbour)
		count_neighbour(msg, peer, false);
}

/* Whether a message, an item on a queue or a completion still bears a rank. */
static bool
is_named(const struct tack_msg *msg, int rank)
{
	const struct channel *channels = msg->peers[rank].channels;
	const struct caller *caller = &msg->caller;
	const struct tack_msg_queue *queue;
	const struct request *item;

	for (int space = 0; space < SPACE_COUNT; space++)
		if (channels[space].held != 0 || channels[space].offers != 0)
			return true;
	LIST_FOREACH(queue, &caller->queues, in_context)
		STAILQ_FOREACH(item, &queue->items, in_queue)
			if (item->result.peer == rank)
				return true;
	for (unsigned int i = caller->head; i != caller->tail; i++)
		if (caller->completions[i & caller->mask].peer == rank)
			return true;
	return false;
}

/* Returns the place that the rank had. */
static int
strike_death(int16_t *deaths, int *count, int rank)
{
	int place = 0;

	while (deaths[place] != rank)
		place++;
	memmove(&deaths[place], &deaths[place + 1], (--*count - place) * sizeof(*deaths));
	return place;
}

bool
tmsg_roster_reap(struct tack_msg *msg, int rank)
{
	struct engine *engine = &msg->engine;
	struct caller *caller = &msg->caller;
	struct peer *peer = &msg->peers[rank];

	if (rank == msg->rank || !peer->requests_failed || peer->reaped || is_named(msg, rank) ||
	    !msg->transport->forget(&msg->endpoint, rank))
		return false;
	if (peer->backlogged)
		TAILQ_REMOVE(&engine->backlog, peer, in_backlog);
	if (peer->died) {
		int place = strike_death(engine->deaths, &engine->death_count, rank);

		engine->deaths_received -= place < engine->deaths_received;
		place = strike_death(caller->deaths, &caller->death_count, rank);
		caller->deaths_received -= place < caller->deaths_received;
		caller->deaths_probed -= place < caller->deaths_probed;
	}
	peer->reaped = true;
	engine->reaped_count++;
	return true;
}
