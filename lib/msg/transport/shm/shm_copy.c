/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Long messages on one host, for the engine: the kernel copies them straight between the processes.
 *
 * The receiver offers the second half to the sender, through a slot in their ring, and copies the
 * first. If the sender has not taken the offer by then, the receiver withdraws it and copies the
 * rest too. So both cores work when both are in the library, and neither waits for an absent one.
 */

#include "shm.h"

/* Below this, a second system call costs more than it saves. */
#define HELP_BYTES (64 << 10)
#define SPLIT_ALIGNMENT 4096

/* A slot holds one of these, or the ticket of an open offer, which is never used again. */
enum help_state {
	HELP_NONE,
	HELP_TAKEN,
	HELP_DONE,
	HELP_FAILED,
	HELP_FIRST_TICKET,
};

struct copy_request {
	uint64_t ticket;
	uint64_t address; /* of the receiver's buffer */
	uint64_t offset;
	uint64_t length;
};

static bool
read_part(const struct shm_peer *other, struct transfer *receive, size_t from, size_t to)
{
	uint64_t began = now_ns();
	bool copied = tmsg_shm_copy(other, false, receive->local + from,
				    be64toh(receive->offer.rvh.va) + from, to - from);

	receive->timed_ns += now_ns() - began;
	receive->timed_bytes += to - from;
	return copied;
}

/* If the copy failed, packets will do, or will show what is wrong. */
static void
finish(struct endpoint *self, struct transfer *receive, bool copied)
{
	tmsg_shm_fetch_end(self, receive,
			   copied && tmsg_shm_is_present(self, receive->peer) ? 0 : -ENOTSUP);
}

/* Offers the bytes from receive->progress on. Returns the slot, or -1 if it made no offer. */
static int
ask_for_help(struct endpoint *self, struct shm_peer *other, struct transfer *receive)
{
	struct copy_request copy_request = {
		.ticket = HELP_FIRST_TICKET + other->tickets,
		.address = (uintptr_t)receive->local,
		.offset = receive->length / 2 / SPLIT_ALIGNMENT * SPLIT_ALIGNMENT,
	};
	int slot = (int)(copy_request.ticket % RING_HELP_SLOTS);

	if (receive->length < HELP_BYTES || other->rank == self->rank ||
	    other->helped[slot] != NULL)
		return -1;
	copy_request.length = receive->length - copy_request.offset;
	receive->progress = copy_request.offset;
	other->tickets++;
	atomic_store(&other->reader.ring->help[slot], copy_request.ticket);
	/* Without room for the packet, nobody takes the offer. */
	tmsg_shm_send(self, other->rank, header_plain(PACKET_HELP, receive->send_id, 0),
		      &copy_request, sizeof(copy_request));
	return slot;
}

static void
copy_directly(struct endpoint *self, struct transfer *receive)
{
	struct shm *shm = self->shm;
	struct shm_peer *other = &shm->peers[receive->peer];
	uint64_t ticket = HELP_FIRST_TICKET + other->tickets;
	bool copied;
	int slot;

	slot = ask_for_help(self, other, receive);
	if (slot < 0) {
		finish(self, receive, read_part(other, receive, 0, receive->length));
		return;
	}
	copied = read_part(other, receive, 0, receive->progress);
	if (atomic_compare_exchange_strong(&other->reader.ring->help[slot], &ticket, HELP_NONE)) {
		finish(self, receive,
		       copied && read_part(other, receive, receive->progress, receive->length));
		return;
	}
	if (!copied)
		receive->progress = 0;
	other->helped[slot] = receive;
	other->helped_count++;
	shm->helped_count++;
	tmsg_shm_poll_ring(shm, other);
	/* Earlier ones should not wait for a whole train of messages to be copied. */
	tmsg_shm_collect_help(self);
}

void
tmsg_shm_fetch(struct endpoint *self, struct transfer *receive)
{
	if (!tmsg_shm_can_reach(self, &self->shm->peers[receive->peer])) {
		tmsg_transfer_done(self, receive, -ENOTSUP);
		return;
	}
	tmsg_shm_fetch_begin(self, receive);
	if (receive->way != WAY_DIRECT)
		tmsg_shm_relay_in(self, receive);
	else
		copy_directly(self, receive);
}

bool
tmsg_shm_help(struct endpoint *self, struct transfer *send, const struct packet *packet)
{
	struct shm_peer *other = &self->shm->peers[packet->source];
	_Atomic uint64_t *slot;
	struct copy_request copy_request;
	bool copied;

	if (packet->size == sizeof(send->way))
		return tmsg_shm_relay_out(self, send, packet);
	if (packet->size != sizeof(copy_request))
		return false;
	memcpy(&copy_request, packet->payload, sizeof(copy_request));
	if (copy_request.ticket < HELP_FIRST_TICKET ||
	    !range_fits(copy_request.offset, copy_request.length, send->length))
		return false;
	if (!tmsg_shm_can_reach(self, other))
		return true;
	slot = &other->writer.ring->help[copy_request.ticket % RING_HELP_SLOTS];
	if (!atomic_compare_exchange_strong(slot, &copy_request.ticket, HELP_TAKEN))
		return true;
	copied = tmsg_shm_is_present(self, other->rank) &&
		 tmsg_shm_copy(other, true, send->local + copy_request.offset,
			       copy_request.address + copy_request.offset, copy_request.length);
	if (copied)
		self->stats->helped_bytes += copy_request.length;
	/* Releases the bytes to collect_from(). */
	atomic_store(slot, copied ? HELP_DONE : HELP_FAILED);
	wake_peer(other);
	return true;
}

static void
collect_from(struct endpoint *self, struct shm_peer *other)
{
	struct shm *shm = self->shm;

	for (int slot = 0; slot < RING_HELP_SLOTS; slot++) {
		struct transfer *receive = other->helped[slot];
		uint64_t state;

		if (receive == NULL)
			continue;
		state = atomic_load(&other->reader.ring->help[slot]);
		/* Even a peer that we have cut off may be writing; only death stops it. */
		if (state == HELP_TAKEN && atomic_load(&other->info->state) == RANK_PRESENT)
			continue;
		other->helped[slot] = NULL;
		other->helped_count--;
		shm->helped_count--;
		if (state == HELP_DONE && receive->progress != 0)
			tmsg_shm_fetch_end(self, receive, 0);
		else
			finish(self, receive, read_part(other, receive, 0, receive->length));
	}
}

bool
tmsg_shm_collect_help(struct endpoint *self)
{
	struct shm *shm = self->shm;
	unsigned int before = shm->helped_count;

	for (unsigned int i = 0; i < shm->polled_count && shm->helped_count != 0; i++)
		collect_from(self, shm->polled[i]);
	return shm->helped_count != before;
}
