/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The peers of a context that is alone, and how long a context polls before it sleeps. For the
 * engine. */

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

int
tmsg_peer_find(const struct endpoint *self, const struct address *address)
{
	const struct tack_msg *msg = context_of(self);

	for (int rank = 0; rank < msg->size; rank++)
		if (msg->peers[rank].nonce == address->nonce)
			return rank;
	return -1;
}

int
tmsg_peers_have_room(const struct endpoint *self)
{
	if (self->size == TACK_MSG_MAX_RANKS)
		return tmsg_fail(-EUSERS, "a context has %d peers at most, with itself",
				 TACK_MSG_MAX_RANKS);
	return 0;
}

int
tmsg_peer_add(struct endpoint *self, const struct address *address, size_t max_payload,
	      const cpu_set_t *cpus)
{
	struct tack_msg *msg = context_of(self);
	struct engine *engine = &msg->engine;
	struct peer *peer = &msg->peers[msg->size];

	tmsg_peer_init(msg, peer);
	peer->nonce = address->nonce;
	peer->max_payload = max_payload;
	if (cpus != NULL) {
		CPU_OR(&engine->host_cpus, &engine->host_cpus, cpus);
		tmsg_set_pace(msg, ++engine->neighbours, MAX(CPU_COUNT(&engine->host_cpus), 1),
			      false);
	}
	self->size++;
	return msg->size++;
}
