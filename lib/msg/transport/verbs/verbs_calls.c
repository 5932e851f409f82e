/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Connecting to a peer at first use; verbs_calls.h has the design. For the engine. */

#include <stdlib.h>

#include "verbs_calls.h"

/* A peer is pinged each second, or less often if that would be more than 20 pings in all. */
#define PING_NS (1000 * NS_PER_MS)
#define PING_SHARE_NS (50 * NS_PER_MS)
#define PINGS_PER_WATCH 4
#define LEAST_TRIES 8
/* Of a longer time between two watches, the rest is not held against a peer: we were away. */
#define LONGEST_GAP_NS (200 * NS_PER_MS)

struct call {
	struct address address;
	enum call_stage stage; /* but for CALL_READY, which the peer's `ready` tells */
	bool unanswered;
	uint64_t asked_at; /* first, since its last answer */
	uint64_t next_ping;
	uint32_t row[ROW_LANES + TACK_MSG_MAX_NICS];
};

struct calls {
	struct porter *porter;
	bool any; /* peer has queue pairs */
	bool left;
	uint64_t clock; /* for the times in calls */
	uint64_t last_watch;
	int newest; /* the peer whose queue pairs are being made */
	struct call to[TACK_MSG_MAX_RANKS];
};

static struct calls *
calls_of(const struct endpoint *self)
{
	return ((struct verbs *)self->state)->calls;
}

static struct verbs_peer *
peer_at(const struct endpoint *self, int rank)
{
	return &((struct verbs *)self->state)->peers[rank];
}

static int
create_porter(struct endpoint *self)
{
	return tmsg_porter_create(self, &calls_of(self)->porter);
}

/* The NICs are opened as for a job of one. */
static int
calls_open(struct endpoint *self)
{
	int error = tmsg_verbs.open(self);
	struct verbs *verbs = self->state;
	const struct nic_info *nic;

	if (error != 0)
		return error;
	verbs->calls = calloc(1, sizeof(*verbs->calls));
	if (verbs->calls == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot set up verbs");
	nic = &verbs->peers[self->rank].hello.nics[0];
	self->address.nic_count = verbs->nic_count;
	self->address.link = nic->link;
	self->address.global = nic->global;
	self->address.lid = nic->lid;
	memcpy(self->address.gid, &nic->gid, sizeof(self->address.gid));
	return tmsg_verbs_map_privately(self, create_porter);
}

static void
calls_close(struct endpoint *self)
{
	if (calls_of(self) != NULL)
		tmsg_porter_destroy(calls_of(self)->porter);
	free(calls_of(self));
	tmsg_verbs.close(self);
	self->state = NULL;
	self->address.nic_count = 0;
	memset(self->nics, 0, sizeof(self->nics));
}

static void
calls_after_fork(struct endpoint *self)
{
	tmsg_porter_after_fork(calls_of(self)->porter);
	tmsg_verbs.after_fork(self);
}

static void
ping(const struct endpoint *self, const struct address *address)
{
	tmsg_porter_send(calls_of(self)->porter, address, &(struct note){ .stage = CALL_PING });
}

int
tmsg_calls_add(struct endpoint *self, const struct address *address)
{
	struct verbs_peer *peer;
	int rank = tmsg_peers_have_room(self);

	if (rank != 0)
		return rank;
	if (address->nic_count < 1 || address->nic_count > TACK_MSG_MAX_NICS)
		return tmsg_fail(-ENETUNREACH, NO_NEIGHBOUR ", and it has no RDMA NIC");
	if (address->link != self->address.link)
		return tmsg_fail(-ENETUNREACH, "the peer's NIC is on another link layer; name NICs "
					       "of one with allow= or group=");
	rank = tmsg_peer_add(self, address, VERBS_MAX_PAYLOAD, NULL);
	calls_of(self)->to[rank].address = *address;
	peer = peer_at(self, rank);
	peer->lane_count = MAX(self->address.nic_count, address->nic_count);
	peer->main_lane = (self->address.nonce ^ address->nonce) % peer->lane_count;
	TAILQ_INIT(&peer->transfers);
	/* It may never add us, and must still tell us of its close. */
	ping(self, address);
	return rank;
}

static void
refuse(const struct endpoint *self, const struct address *address)
{
	tmsg_porter_send(calls_of(self)->porter, address, &(struct note){ .stage = CALL_REFUSED });
}

static void
tell(const struct endpoint *self, int rank)
{
	const struct call *call = &calls_of(self)->to[rank];
	struct note note = {
		.stage = peer_at(self, rank)->ready ? CALL_READY : call->stage,
		.rank = rank,
		.hello = peer_at(self, self->rank)->hello,
	};

	memcpy(note.row, call->row, sizeof(note.row));
	tmsg_porter_send(calls_of(self)->porter, &call->address, &note);
}

static void
give_up(struct endpoint *self, int rank, int status, const char *cause)
{
	refuse(self, &calls_of(self)->to[rank].address);
	tmsg_peer_explain(self, rank, cause);
	tmsg_peer_lost(self, rank, status, true);
}

static int
create_newest(struct endpoint *self)
{
	struct calls *calls = calls_of(self);

	return tmsg_verbs_create_lanes(self, calls->newest, calls->to[calls->newest].row);
}

static bool
make_pairs(struct endpoint *self, int rank)
{
	struct calls *calls = calls_of(self);
	int error;

	calls->newest = rank;
	calls->any = true;
	calls->to[rank].stage = CALL_MADE;
	error = tmsg_verbs_map_privately(self, create_newest);
	tmsg_verbs_sort_names(self->state);
	if (error != 0)
		give_up(self, rank, error, "we cannot make queue pairs for it");
	return error == 0;
}

static bool
connect_pairs(struct endpoint *self, int rank, const struct note *note)
{
	struct call *call = &calls_of(self)->to[rank];
	struct verbs_peer *peer = peer_at(self, rank);
	int error = -EPROTO;

	if (note->hello.nic_count == call->address.nic_count && note->rank < TACK_MSG_MAX_RANKS) {
		peer->hello = note->hello;
		peer->our_rank = (int)note->rank;
		error = tmsg_verbs_connect_peer(self, rank, note->row);
	}
	if (error != 0)
		give_up(self, rank, error, "we cannot connect to it");
	else
		call->stage = CALL_CONNECTED;
	return error == 0;
}

static void
answer(struct endpoint *self, const struct note *note)
{
	int rank = tmsg_peer_find(self, &note->from);
	bool asks = note->stage == CALL_MADE || note->stage == CALL_CONNECTED;
	struct call *call;

	if (rank < 0 && note->stage == CALL_MADE && !self->closing)
		rank = tmsg_calls_add(self, &note->from);
	if (rank <= 0 || peer_at(self, rank)->lane_count == 0 ||
	    tmsg_peer_status(self, rank) != 0 || (self->closing && !peer_at(self, rank)->ready)) {
		if (asks)
			refuse(self, &note->from);
		return;
	}
	call = &calls_of(self)->to[rank];
	call->unanswered = false;
	call->next_ping = calls_of(self)->clock + MAX(PING_NS, self->size * PING_SHARE_NS);
	if (note->stage == CALL_REFUSED)
		closed_flags(self->state)[rank] = 1;
	if (note->stage == CALL_NONE || note->stage >= CALL_REFUSED ||
	    (call->stage == CALL_NONE && !make_pairs(self, rank)) ||
	    (call->stage == CALL_MADE && !connect_pairs(self, rank, note)))
		return;
	peer_at(self, rank)->ready |= note->stage != CALL_MADE;
	if (asks)
		tell(self, rank);
}

static void
call_first(struct endpoint *self, int rank)
{
	if (calls_of(self)->to[rank].stage == CALL_NONE && make_pairs(self, rank))
		tell(self, rank);
}

static bool
calls_send(struct endpoint *self, int rank, struct header header, const void *payload, size_t size)
{
	if (likely(peer_at(self, rank)->ready))
		return tmsg_verbs.send(self, rank, header, payload, size);
	call_first(self, rank);
	return false;
}

static bool
calls_poll(struct endpoint *self)
{
	struct calls *calls = calls_of(self);
	struct note note;
	bool worked = false;

	while (tmsg_porter_take(calls->porter, &note)) {
		answer(self, &note);
		worked = true;
	}
	return (calls->any && tmsg_verbs.poll(self)) || worked;
}

/* Repeats a call, or else pings. */
static void
ask(struct endpoint *self, int rank)
{
	struct calls *calls = calls_of(self);
	struct call *call = &calls->to[rank];
	uint64_t patience = self->options->timeout_ms * NS_PER_MS;

	if (!call->unanswered)
		call->asked_at = calls->clock;
	call->unanswered = true;
	call->next_ping = calls->clock + MIN(PING_NS, patience / LEAST_TRIES);
	if (calls->clock - call->asked_at > patience)
		give_up(self, rank, -ECONNRESET, "it has been silent for timeout_ms");
	else if (call->stage == CALL_NONE)
		ping(self, &call->address);
	else
		tell(self, rank);
}

static void
calls_watch(struct endpoint *self)
{
	struct calls *calls = calls_of(self);
	int pings = self->expects_any ? PINGS_PER_WATCH : 0;
	uint64_t began = now_ns();

	calls->clock += MIN(began - calls->last_watch, LONGEST_GAP_NS);
	for (int rank = 0; rank < self->size && !self->closing; rank++) {
		struct call *call = &calls->to[rank];
		struct verbs_peer *peer = peer_at(self, rank);

		if (peer->lane_count == 0 || peer->ready || tmsg_peer_status(self, rank) != 0)
			continue;
		if (call->stage == CALL_NONE && self->expected[rank])
			call_first(self, rank);
		else if (call->stage != CALL_NONE ||
			 (calls->clock >= call->next_ping && (call->unanswered || pings-- > 0)))
			ask(self, rank);
	}
	/* Finding the way to a host that is down takes time, which does count. */
	calls->last_watch = now_ns();
	calls->clock += calls->last_watch - began;
	tmsg_verbs.watch(self);
}

/*
 * A broken queue pair flushes its packets and the shared buffers that it had taken. One more work,
 * behind those, tells when no completion will bear its number or its rank again.
 */
static void
calls_disconnect(struct endpoint *self, int rank)
{
	tmsg_verbs.disconnect(self, rank);
	peer_at(self, rank)->unsignaled_owed = calls_of(self)->to[rank].stage == CALL_CONNECTED;
	tmsg_verbs_signal_owed(self, rank);
}

bool
tmsg_calls_forget(struct endpoint *self, int rank)
{
	struct verbs_peer *peer = peer_at(self, rank);

	if (!tmsg_verbs_signal_owed(self, rank) || peer->in_flight[WORK_PACKET] != 0 ||
	    peer->in_flight[WORK_ACCESS] != 0 || !TAILQ_EMPTY(&peer->transfers) || peer->parking)
		return false;
	tmsg_verbs_destroy_lanes(peer);
	tmsg_verbs_drop_names(self->state, rank);
	closed_flags(self->state)[rank] = 0;
	*peer = (struct verbs_peer){ 0 };
	calls_of(self)->to[rank] = (struct call){ 0 };
	return true;
}

static bool
calls_leave(struct endpoint *self)
{
	struct calls *calls = calls_of(self);

	for (int rank = 0; rank < self->size && !calls->left; rank++)
		if (peer_at(self, rank)->lane_count != 0 && !peer_at(self, rank)->ready &&
		    tmsg_peer_status(self, rank) == 0)
			refuse(self, &calls->to[rank].address);
	calls->left = true;
	return tmsg_verbs.leave(self);
}

const struct transport tmsg_calls = {
	.open = calls_open,
	.close = calls_close,
	.after_fork = calls_after_fork,
	.send = calls_send,
	.poll = calls_poll,
	.watch = calls_watch,
	.disconnect = calls_disconnect,
	.leave = calls_leave,
};
