/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One-sided transfers over verbs, and the windows that they reach. If a local buffer is short, or
 * cannot be registered, its bytes bounce through the packet buffers. transport.h has the threading
 * rules.
 */

#include <stdlib.h>

#include "verbs.h"

#define MIN_PIECE ((size_t)32 << 10)
#define MAX_PIECE ((size_t)256 << 10)
/* Transfers leave some of a peer's works to flushes. */
#define TRANSFER_WORKS (VERBS_PEER_WORKS * 3 / 4)

void
tmsg_verbs_unexpose(struct endpoint *self, struct transfer *transfer)
{
	(void)self;
	tmsg_region_release(transfer->region);
}

static __be32 *
key_in(struct offer *offer, unsigned int nic)
{
	return nic == 0 ? &offer->rvh.rkey : &offer->more_keys[nic - 1];
}

void
tmsg_verbs_expose(struct endpoint *self, struct transfer *send)
{
	struct verbs *verbs = self->state;
	struct region *region = NULL;

	if (self->options->direct_copy)
		region = tmsg_region_for(self, send->local, send->length, IBV_ACCESS_REMOTE_READ);
	send->region = region;
	if (region == NULL)
		return;
	send->offer.rvh.va = htobe64((uintptr_t)send->local);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		*key_in(&send->offer, nic) = htobe32(region->mrs[nic]->rkey);
}

static bool
is_atomic(const struct transfer *transfer)
{
	return transfer->kind == TRANSFER_ADD || transfer->kind == TRANSFER_SWAP;
}

static void
describe_piece(struct ibv_send_wr *wr, struct transfer *transfer, unsigned int their_nic)
{
	uint64_t address = be64toh(transfer->offer.rvh.va) + transfer->progress;
	uint32_t key = be32toh(*key_in(&transfer->offer, their_nic));
	bool adding = transfer->kind == TRANSFER_ADD;

	if (is_atomic(transfer)) {
		wr->opcode = adding ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = key;
		wr->wr.atomic.compare_add = adding ? transfer->value : transfer->compare;
		wr->wr.atomic.swap = transfer->value;
	} else {
		wr->opcode = transfer->kind == TRANSFER_PUT ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = key;
	}
}

static size_t
piece_size(const struct verbs_peer *peer, const struct transfer *transfer)
{
	size_t share = roundup(howmany(transfer->length, peer->lane_count), MIN_PIECE);

	return MIN(transfer->length - transfer->progress,
		   transfer->region != NULL ? MIN(share, MAX_PIECE) : VERBS_MAX_PAYLOAD);
}

static unsigned int
lane_for(struct verbs_peer *peer, const struct transfer *transfer)
{
	if (is_atomic(transfer))
		return 0;
	if (transfer->ordered)
		return peer->main_lane;
	return peer->next_lane++ % peer->lane_count;
}

static void
post_piece(struct endpoint *self, struct transfer *transfer, struct work *work)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[work->peer];
	unsigned int lane = lane_for(peer, transfer);
	const struct region *region;
	char *bytes = transfer->local + transfer->progress;
	struct ibv_sge local;
	struct ibv_send_wr wr = { .sg_list = &local, .num_sge = 1 };

	if (transfer->progress == 0 && transfer->length > VERBS_MAX_PAYLOAD)
		transfer->region = tmsg_region_for(
			self, transfer->local, transfer->length,
			transfer->kind == TRANSFER_PUT ? 0 : IBV_ACCESS_LOCAL_WRITE);
	region = transfer->region;
	work->transfer = transfer;
	work->length = piece_size(peer, transfer);
	if (region == NULL) {
		if (transfer->kind == TRANSFER_PUT)
			memcpy(work->buffer, bytes, work->length);
		else
			work->copy_to = bytes;
		bytes = work->buffer;
		region = verbs->buffers_region;
	}
	local = (struct ibv_sge){ (uintptr_t)bytes, work->length,
				  region->mrs[lane % verbs->nic_count]->lkey };
	describe_piece(&wr, transfer, lane % peer->hello.nic_count);
	if (wr.opcode != IBV_WR_RDMA_READ)
		((struct verbs_window *)transfer->window->state)->written[work->peer] |= 1 << lane;
	transfer->progress += work->length;
	transfer->pieces++;
	tmsg_work_post(self, work, lane, &wr);
}

static void
issue(struct endpoint *self, int rank)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];
	struct transfer *transfer;
	struct work *work;

	while ((transfer = peer->issuing) != NULL && !self->closing) {
		if (tmsg_peer_status(self, rank) != 0) {
			transfer->broken = true;
		} else {
			work = tmsg_work_take(verbs, rank, WORK_ACCESS, TRANSFER_WORKS);
			if (work == NULL)
				return;
			if (transfer->kind == TRANSFER_TUNNEL)
				tmsg_tunnel_post(self, transfer, work);
			else
				post_piece(self, transfer, work);
		}
		if (transfer->broken || transfer->progress == transfer->length)
			peer->issuing = TAILQ_NEXT(transfer, entry);
	}
}

/* Moves transfer->length bytes between its buffer and the place in its offer. */
void
tmsg_verbs_fetch(struct endpoint *self, struct transfer *transfer)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[transfer->peer];

	transfer->progress = 0;
	transfer->pieces = 0;
	transfer->broken = false;
	transfer->region = NULL;
	if (TAILQ_EMPTY(&peer->transfers))
		LIST_INSERT_HEAD(&verbs->busy, peer, in_busy);
	TAILQ_INSERT_TAIL(&peer->transfers, transfer, entry);
	if (peer->issuing == NULL)
		peer->issuing = transfer;
	issue(self, transfer->peer);
}

void
tmsg_verbs_access(struct endpoint *self, struct transfer *transfer)
{
	const struct window_part *part = &transfer->window->parts[transfer->peer];
	bool in_metadata = transfer->offset >= tmsg_whole_pages(part->size);
	const uint32_t *keys = in_metadata ? part->address.metadata_keys : part->address.keys;

	transfer->offer.rvh.va = htobe64(part->address.base + transfer->offset);
	for (unsigned int nic = 0; nic < TACK_MSG_MAX_NICS; nic++)
		*key_in(&transfer->offer, nic) = htobe32(keys[nic]);
	tmsg_verbs_fetch(self, transfer);
}

/* Ends a peer's oldest transfer if it is over. A broken one waits until the peer is gone. */
static bool
end_oldest(struct endpoint *self, struct verbs_peer *peer, int rank)
{
	struct transfer *transfer = TAILQ_FIRST(&peer->transfers);
	int status;

	if (transfer == NULL || transfer == peer->issuing || transfer->pieces != 0 ||
	    (transfer->broken && tmsg_peer_status(self, rank) == 0))
		return false;
	status = transfer->broken ? tmsg_peer_status(self, rank) : 0;
	TAILQ_REMOVE(&peer->transfers, transfer, entry);
	if (TAILQ_EMPTY(&peer->transfers))
		LIST_REMOVE(peer, in_busy);
	tmsg_verbs_unexpose(self, transfer);
	tmsg_transfer_done(self, transfer, status);
	return true;
}

/*
 * A write completes once the target's NIC has it, and another NIC may then still overtake it on
 * the way to memory. A read on the same lane cannot. If that fails, nobody is left to see the
 * write.
 */
static bool
flush_peer(struct endpoint *self, struct verbs_window *state, int rank)
{
	struct verbs *verbs = self->state;
	uint8_t *written = &state->written[rank];

	for (; *written != 0 && tmsg_peer_status(self, rank) == 0; *written &= *written - 1) {
		struct work *work = tmsg_work_take(verbs, rank, WORK_ACCESS, VERBS_PEER_WORKS);

		if (work == NULL)
			return false;
		work->flushing = state;
		state->reads++;
		tmsg_work_post_flag(self, work, __builtin_ctz(*written), IBV_WR_RDMA_READ);
	}
	*written = 0;
	return true;
}

/* True once all the reads have come back. */
static bool
advance_flush(struct endpoint *self, struct verbs_window *state)
{
	while (state->next_flushed < self->size && flush_peer(self, state, state->next_flushed))
		state->next_flushed++;
	return state->next_flushed == self->size && state->reads == 0;
}

bool
tmsg_verbs_window_flush(struct endpoint *self, struct window_memory *window)
{
	struct verbs *verbs = self->state;
	struct verbs_window *state = window->state;

	state->next_flushed = 0;
	if (advance_flush(self, state))
		return false;
	LIST_INSERT_HEAD(&verbs->flushing, state, in_flushing);
	return true;
}

static bool
end_flushes(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct verbs_window *state, *next;
	bool worked = false;

	for (state = LIST_FIRST(&verbs->flushing); state != NULL; state = next) {
		next = LIST_NEXT(state, in_flushing);
		if (!advance_flush(self, state))
			continue;
		LIST_REMOVE(state, in_flushing);
		tmsg_writes_arrived(self, state->window);
		worked = true;
	}
	return worked;
}

bool
tmsg_verbs_advance(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer, *next;
	bool worked = !self->closing && end_flushes(self);

	for (peer = LIST_FIRST(&verbs->busy); peer != NULL; peer = next) {
		int rank = (int)(peer - verbs->peers);

		next = LIST_NEXT(peer, in_busy);
		issue(self, rank);
		while (end_oldest(self, peer, rank))
			worked = true;
	}
	return worked;
}

static int
register_part(const struct verbs *verbs, struct window_memory *window,
	      const struct window_part *part, int access, struct part_address *address)
{
	struct verbs_window *state = window->state;
	int error = 0;
	size_t metadata = tmsg_whole_pages(part->size);

	state->metadata = tmsg_region_create(verbs, window->region.base + metadata,
					     part->extent - metadata, access);
	if (state->metadata != NULL && window->dmabuf != NULL)
		error = tmsg_region_of_dmabuf(verbs, window->dmabuf, window->region.base, access,
					      &state->region);
	else if (state->metadata != NULL)
		state->region =
			tmsg_region_create(verbs, window->region.base, MAX(part->size, 1), access);
	if (error != 0)
		return error;
	if (state->metadata == NULL || state->region == NULL)
		return tmsg_fail_system(-errno, "cannot register a window (see ulimit -l)");
	state->region->of_window = true;
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++) {
		address->keys[nic] = state->region->mrs[nic]->rkey;
		address->metadata_keys[nic] = state->metadata->mrs[nic]->rkey;
	}
	return 0;
}

int
tmsg_verbs_window_prepare(struct endpoint *self, struct window_memory *window,
			  struct part_address *address)
{
	struct verbs *verbs = self->state;
	struct verbs_window *state = calloc(1, sizeof(*state));
	const struct window_part *part = &window->parts[self->rank];
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
		     (self->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	int error;

	window->state = state;
	window->region = (struct tack_shm_region){ window->on_device ? tmsg_dmabuf_pages(part)
								     : tmsg_pages(part->extent),
						   part->extent };
	if (state == NULL || window->region.base == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a window");
	error = register_part(verbs, window, part, access, address);
	if (error != 0)
		return error;
	state->window = window;
	window->base = (char *)window->region.base;
	address->base = (uintptr_t)window->base;
	return 0;
}

/* The addresses are all that it takes. */
int
tmsg_verbs_window_connect(struct endpoint *self, struct window_memory *window, int status)
{
	(void)self, (void)window;
	return status;
}

void
tmsg_verbs_window_free(struct endpoint *self, struct window_memory *window)
{
	struct verbs_window *state = window->state;

	tmsg_pager_forget(self, window);
	if (state != NULL) {
		tmsg_region_destroy(state->region);
		tmsg_region_destroy(state->metadata);
	}
	tmsg_pages_free(window->region.base, window->region.size);
	free(state);
}
