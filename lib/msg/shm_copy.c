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

#include <sys/uio.h>

#include "engine.h"
#include "shm.h"
#include "window.h"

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

struct plea {
	uint64_t ticket;
	uint64_t address; /* of the receiver's buffer */
	uint32_t offset;
	uint32_t length;
};

static bool
copy_across(pid_t pid, bool writing, const void *ours, uint64_t theirs, size_t length)
{
	struct iovec local = { (void *)ours, length },
		     remote = { (void *)(uintptr_t)theirs, length };

	return (writing ? process_vm_writev : process_vm_readv)(pid, &local, 1, &remote, 1, 0) ==
	       (ssize_t)length;
}

static bool
can_reach(struct tack_msg *msg, struct shm_peer *link)
{
	if (link->reach == REACH_UNKNOWN) {
		const struct desk *desk = desk_of(msg->link, link->rank);
		uint64_t proof = 0;
		bool proven;

		link->pid = desk->pid;
		proven =
			msg->options.direct_copy &&
			copy_across(link->pid, false, &proof, desk->proof_address, sizeof(proof)) &&
			proof == desk->proof;
		link->reach = proven ? REACH_DIRECT : REACH_NONE;
		if (!proven && msg->options.direct_copy && tmsg_shm_is_alive(msg->link, link->rank))
			msg->engine.stats.direct_copy_denied++;
	}
	return link->reach == REACH_DIRECT;
}

/* Once a peer has gone, its buffers, and even its pid, may be put to other uses. */
static bool
is_present(struct tack_msg *msg, int peer)
{
	return tmsg_shm_is_alive(msg->link, peer) && !tmsg_shm_has_left(msg, peer);
}

static bool
read_part(const struct shm_peer *link, struct request *receive, size_t from, size_t to)
{
	return copy_across(link->pid, false, (char *)receive->op.dst + from,
			   be64toh(receive->offer.rvh.va) + from, to - from);
}

/* If the copy failed, packets will do, or will show what is wrong. */
static void
finish(struct tack_msg *msg, struct request *receive, bool copied)
{
	tmsg_fetched(msg, receive, copied && is_present(msg, receive->result.peer) ? 0 : -ENOTSUP);
}

/* Offers the bytes from receive->progress on. Returns the slot, or -1 if it made no offer. */
static int
ask_for_help(struct tack_msg *msg, struct shm_peer *link, struct request *receive)
{
	struct plea plea = {
		.ticket = HELP_FIRST_TICKET + link->tickets,
		.address = (uintptr_t)receive->op.dst,
		.offset = receive->total / 2 / SPLIT_ALIGNMENT * SPLIT_ALIGNMENT,
	};
	int slot = (int)(plea.ticket % RING_HELP_SLOTS);

	if (receive->total < HELP_BYTES || link->rank == msg->rank || link->helped[slot] != NULL)
		return -1;
	plea.length = receive->total - plea.offset;
	receive->progress = plea.offset;
	link->tickets++;
	atomic_store(&link->reader.ring->help[slot], plea.ticket);
	tmsg_send_control(msg, link->rank, header_plain(PACKET_HELP, receive->remote_id, 0), &plea,
			  sizeof(plea));
	return slot;
}

void
tmsg_shm_fetch(struct tack_msg *msg, struct request *receive)
{
	struct shm *shm = msg->link;
	struct shm_peer *link = &shm->peers[receive->result.peer];
	uint64_t ticket = HELP_FIRST_TICKET + link->tickets;
	bool copied;
	int slot;

	if (!can_reach(msg, link)) {
		finish(msg, receive, false);
		return;
	}
	slot = ask_for_help(msg, link, receive);
	if (slot < 0) {
		finish(msg, receive, read_part(link, receive, 0, receive->total));
		return;
	}
	copied = read_part(link, receive, 0, receive->progress);
	if (atomic_compare_exchange_strong(&link->reader.ring->help[slot], &ticket, HELP_NONE)) {
		finish(msg, receive,
		       copied && read_part(link, receive, receive->progress, receive->total));
		return;
	}
	if (!copied)
		receive->progress = 0;
	link->helped[slot] = receive;
	shm->helped_count++;
	/* Earlier ones should not wait for a whole train of messages to be copied. */
	tmsg_shm_collect_help(msg);
}

bool
tmsg_shm_help(struct tack_msg *msg, const struct request *send, const struct packet *packet)
{
	struct shm_peer *link = &((struct shm *)msg->link)->peers[packet->source];
	_Atomic uint64_t *slot;
	struct plea plea;
	bool copied;

	if (packet->size != sizeof(plea))
		return false;
	memcpy(&plea, packet->payload, sizeof(plea));
	if (plea.ticket < HELP_FIRST_TICKET ||
	    !range_fits(plea.offset, plea.length, send->op.length))
		return false;
	slot = &link->writer.ring->help[plea.ticket % RING_HELP_SLOTS];
	if (!can_reach(msg, link) ||
	    !atomic_compare_exchange_strong(slot, &plea.ticket, HELP_TAKEN))
		return true;
	copied = is_present(msg, link->rank) &&
		 copy_across(link->pid, true, (const char *)send->op.src + plea.offset,
			     plea.address + plea.offset, plea.length);
	if (copied)
		msg->engine.stats.helped_bytes += plea.length;
	/* Releases the bytes to collect_from(). */
	atomic_store(slot, copied ? HELP_DONE : HELP_FAILED);
	wake_if_asleep(link->asleep);
	return true;
}

static void
collect_from(struct tack_msg *msg, struct shm_peer *link)
{
	struct shm *shm = msg->link;

	for (int slot = 0; slot < RING_HELP_SLOTS; slot++) {
		struct request *receive = link->helped[slot];
		uint64_t state;

		if (receive == NULL)
			continue;
		state = atomic_load(&link->reader.ring->help[slot]);
		/* Even a peer that we have cut off may be writing; only death stops it. */
		if (state == HELP_TAKEN &&
		    atomic_load(&desk_of(shm, link->rank)->state) == RANK_PRESENT)
			continue;
		link->helped[slot] = NULL;
		shm->helped_count--;
		if (state == HELP_DONE && receive->progress != 0)
			tmsg_fetched(msg, receive, 0);
		else
			finish(msg, receive, read_part(link, receive, 0, receive->total));
	}
}

bool
tmsg_shm_collect_help(struct tack_msg *msg)
{
	struct shm *shm = msg->link;
	unsigned int before = shm->helped_count;

	for (unsigned int i = 0; i < shm->heard_count && shm->helped_count != 0; i++)
		collect_from(msg, shm->heard[i]);
	return shm->helped_count != before;
}
