/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One-sided transfers over verbs, and the windows that they reach. A local buffer is registered for
 * as long as its transfer lasts, unless it lies in a window. If it is short, or cannot be
 * registered, its bytes bounce through the packet buffers. struct transport has the threading
 * rules.
 */

#include <stdlib.h>

#include "engine.h"
#include "verbs.h"
#include "window.h"

#define MIN_PIECE ((size_t)32 << 10)
#define MAX_PIECE ((size_t)256 << 10)
/* Transfers leave some of a peer's works to its packets. */
#define TRANSFER_WORKS (VERBS_PEER_WORKS * 3 / 4)

static struct region *
region_for(struct tack_msg *msg, const void *address, size_t length, int access)
{
	struct verbs *verbs = msg->link;
	struct tack_msg_window *window;
	struct region *region;

	LIST_FOREACH(window, &msg->engine.windows, in_engine)
		if (window->base != NULL && range_fits((uintptr_t)address - (uintptr_t)window->base,
						       length, window->parts[msg->rank].size))
			return ((struct verbs_window *)window->link)->region;
	region = tmsg_region_create(verbs, address, length, access);
	if (region != NULL)
		LIST_INSERT_HEAD(&verbs->regions, region, link);
	return region;
}

void
tmsg_verbs_conceal(struct tack_msg *msg, struct request *request)
{
	struct region *region = request->region;

	(void)msg;
	if (region != NULL && !region->of_window) {
		LIST_REMOVE(region, link);
		tmsg_region_destroy(region);
	}
}

static __be32 *
key_in(struct offer *offer, unsigned int nic)
{
	return nic == 0 ? &offer->rvh.rkey : &offer->more_keys[nic - 1];
}

void
tmsg_verbs_expose(struct tack_msg *msg, struct request *send)
{
	struct verbs *verbs = msg->link;
	struct region *region = NULL;

	if (msg->options.direct_copy)
		region = region_for(msg, send->op.src, send->op.length, IBV_ACCESS_REMOTE_READ);
	send->region = region;
	if (region == NULL)
		return;
	send->offer.rvh.va = htobe64((uintptr_t)send->op.src);
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++)
		*key_in(&send->offer, nic) = htobe32(region->mrs[nic]->rkey);
}

static char *
local_bytes(struct request *request)
{
	if (op_is_atomic(&request->op))
		return (char *)&request->result.value;
	return request->op.opcode == TACK_MSG_OP_PUT ? (char *)request->op.src : request->op.dst;
}

static void
describe_piece(struct ibv_send_wr *wr, struct request *request, unsigned int their_nic)
{
	const struct tack_msg_op *op = &request->op;
	uint64_t address = be64toh(request->offer.rvh.va) + request->progress;
	uint32_t key = be32toh(*key_in(&request->offer, their_nic));
	bool adding = op->opcode == TACK_MSG_OP_FETCH_ADD;

	if (op_is_atomic(op)) {
		wr->opcode = adding ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = key;
		wr->wr.atomic.compare_add = adding ? op->value : op->compare;
		wr->wr.atomic.swap = op->value;
	} else {
		wr->opcode = op->opcode == TACK_MSG_OP_PUT ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = key;
	}
}

static size_t
piece_size(const struct verbs_peer *peer, const struct request *request)
{
	size_t share = roundup(howmany(request->total, peer->lane_count), MIN_PIECE);

	return MIN(request->total - request->progress,
		   request->region != NULL ? MIN(share, MAX_PIECE) : VERBS_MAX_PAYLOAD);
}

/* A store counts on the order of its accesses to one rank. */
static unsigned int
lane_for(struct verbs_peer *peer, const struct request *request)
{
	if (op_is_atomic(&request->op))
		return 0;
	if (op_uses_window(&request->op) && request->queue != NULL && request->queue->plan != NULL)
		return peer->packet_lane;
	return peer->next_lane++ % peer->lane_count;
}

static void
post_piece(struct tack_msg *msg, struct request *request, struct work *work)
{
	struct verbs *verbs = msg->link;
	struct verbs_peer *peer = &verbs->peers[work->peer];
	unsigned int lane = lane_for(peer, request);
	const struct region *region = request->region;
	char *bytes = local_bytes(request) + request->progress;
	struct ibv_sge local;
	struct ibv_send_wr wr = { .sg_list = &local, .num_sge = 1 };

	work->request = request;
	work->length = piece_size(peer, request);
	if (region == NULL) {
		if (request->op.opcode == TACK_MSG_OP_PUT)
			memcpy(work->buffer, bytes, work->length);
		else
			work->copy_to = bytes;
		bytes = work->buffer;
		region = verbs->buffers_region;
	}
	local = (struct ibv_sge){ (uintptr_t)bytes, work->length,
				  region->mrs[lane % verbs->nic_count]->lkey };
	describe_piece(&wr, request, lane % peer->card.nic_count);
	if (wr.opcode != IBV_WR_RDMA_READ)
		((struct verbs_window *)request->op.window->link)->written[work->peer] |= 1 << lane;
	request->progress += work->length;
	request->pieces++;
	tmsg_work_post(msg, work, lane, &wr);
}

static void
issue(struct tack_msg *msg, int rank)
{
	struct verbs *verbs = msg->link;
	struct verbs_peer *peer = &verbs->peers[rank];
	struct request *request;
	struct work *work;

	while ((request = peer->issuing) != NULL && !msg->engine.closing) {
		if (msg->peers[rank].status != 0) {
			request->broken = true;
		} else {
			work = tmsg_work_take(verbs, rank, TRANSFER_WORKS);
			if (work == NULL)
				return;
			if (request->progress == 0 && request->total > VERBS_MAX_PAYLOAD)
				request->region =
					region_for(msg, local_bytes(request), request->total,
						   request->op.opcode == TACK_MSG_OP_PUT
							   ? 0
							   : IBV_ACCESS_LOCAL_WRITE);
			post_piece(msg, request, work);
		}
		if (request->broken || request->progress == request->total)
			peer->issuing = TAILQ_NEXT(request, link);
	}
}

/* Moves request->total bytes between its buffer and the place in its offer. */
void
tmsg_verbs_fetch(struct tack_msg *msg, struct request *request)
{
	struct verbs *verbs = msg->link;
	struct verbs_peer *peer = &verbs->peers[request->result.peer];

	request->progress = 0;
	request->pieces = 0;
	request->broken = false;
	request->region = NULL;
	if (TAILQ_EMPTY(&peer->transfers))
		LIST_INSERT_HEAD(&verbs->busy, peer, in_busy);
	TAILQ_INSERT_TAIL(&peer->transfers, request, link);
	if (peer->issuing == NULL)
		peer->issuing = request;
	issue(msg, request->result.peer);
}

void
tmsg_verbs_access(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	const struct window_address *part =
		&((struct verbs_window *)op->window->link)->parts[op->peer];
	bool in_ledger = op->offset >= tmsg_whole_pages(op->window->parts[op->peer].size);
	const uint32_t *keys = in_ledger ? part->ledger_keys : part->keys;

	if (op_is_atomic(op) && !((struct verbs *)msg->link)->all_have_atomics) {
		tmsg_atomic_by_packet(msg, request);
		return;
	}
	request->offer.rvh.va = htobe64(part->base + op->offset);
	for (unsigned int nic = 0; nic < TACK_MSG_MAX_NICS; nic++)
		*key_in(&request->offer, nic) = htobe32(keys[nic]);
	tmsg_verbs_fetch(msg, request);
}

/* Ends a peer's oldest transfer if it is over. A broken one waits for the peer's condemnation. */
static bool
end_oldest(struct tack_msg *msg, struct verbs_peer *peer, int rank)
{
	struct request *request = TAILQ_FIRST(&peer->transfers);
	int status;

	if (request == NULL || request == peer->issuing || request->pieces != 0 ||
	    (request->broken && msg->peers[rank].status == 0))
		return false;
	status = request->broken ? msg->peers[rank].status : 0;
	TAILQ_REMOVE(&peer->transfers, request, link);
	if (TAILQ_EMPTY(&peer->transfers))
		LIST_REMOVE(peer, in_busy);
	tmsg_verbs_conceal(msg, request);
	if (request->op.opcode == TACK_MSG_OP_RECV)
		tmsg_fetched(msg, request, status);
	else
		tmsg_accessed(msg, request, status);
	return true;
}

/*
 * A write completes once the target's NIC has it, and another NIC may then still overtake it on
 * the way to memory. A read on the same lane cannot. If that fails, nobody is left to see the
 * write.
 */
static bool
flush_peer(struct tack_msg *msg, struct verbs_window *link, int rank)
{
	struct verbs *verbs = msg->link;
	const struct verbs_card *card = &verbs->peers[rank].card;
	uint8_t *written = &link->written[rank];

	for (; *written != 0 && msg->peers[rank].status == 0; *written &= *written - 1) {
		struct work *work = tmsg_work_take(verbs, rank, VERBS_PEER_WORKS);
		unsigned int lane = __builtin_ctz(*written);
		struct ibv_sge local;
		struct ibv_send_wr wr = {
			.opcode = IBV_WR_RDMA_READ,
			.sg_list = &local,
			.num_sge = 1,
			.wr.rdma = { card->flush_address,
				     card->nics[lane % card->nic_count].flush_key },
		};

		if (work == NULL)
			return false;
		work->flushing = link;
		work->length = 1;
		local = (struct ibv_sge){
			(uintptr_t)work->buffer, work->length,
			verbs->buffers_region->mrs[lane % verbs->nic_count]->lkey
		};
		link->reads++;
		tmsg_work_post(msg, work, lane, &wr);
	}
	*written = 0;
	return true;
}

/* True once all the reads have come back. */
static bool
advance_flush(struct tack_msg *msg, struct verbs_window *link)
{
	while (link->next_flushed < msg->size && flush_peer(msg, link, link->next_flushed))
		link->next_flushed++;
	return link->next_flushed == msg->size && link->reads == 0;
}

bool
tmsg_verbs_window_flush(struct tack_msg_window *window)
{
	struct verbs *verbs = window->msg->link;
	struct verbs_window *link = window->link;

	link->next_flushed = 0;
	if (advance_flush(window->msg, link))
		return false;
	LIST_INSERT_HEAD(&verbs->flushing, link, in_flushing);
	return true;
}

static bool
end_flushes(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	struct verbs_window *link, *next;
	bool worked = false;

	for (link = LIST_FIRST(&verbs->flushing); link != NULL; link = next) {
		next = LIST_NEXT(link, in_flushing);
		if (!advance_flush(msg, link))
			continue;
		LIST_REMOVE(link, in_flushing);
		tmsg_writes_arrived(msg, link->window);
		worked = true;
	}
	return worked;
}

bool
tmsg_verbs_advance(struct tack_msg *msg)
{
	struct verbs *verbs = msg->link;
	struct verbs_peer *peer, *next;
	bool worked = !msg->engine.closing && end_flushes(msg);

	for (peer = LIST_FIRST(&verbs->busy); peer != NULL; peer = next) {
		int rank = (int)(peer - verbs->peers);

		next = LIST_NEXT(peer, in_busy);
		issue(msg, rank);
		while (end_oldest(msg, peer, rank))
			worked = true;
	}
	return worked;
}

static int
register_part(struct tack_msg_window *window, struct window_address *address)
{
	struct tack_msg *msg = window->msg;
	struct verbs *verbs = msg->link;
	struct verbs_window *link = calloc(1, sizeof(*link) + msg->size * sizeof(link->parts[0]));
	const struct window_part *part = &window->parts[msg->rank];
	size_t ledger = tmsg_whole_pages(part->size);
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
		     (verbs->all_have_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);

	window->link = link;
	window->memory = (struct tack_shm_region){ tmsg_pages(part->extent), part->extent };
	if (link == NULL || window->memory.base == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a window");
	link->region = tmsg_region_create(verbs, window->memory.base, MAX(part->size, 1), access);
	if (link->region != NULL)
		link->ledger = tmsg_region_create(verbs, window->memory.base + ledger,
						  part->extent - ledger, access);
	if (link->ledger == NULL)
		return tmsg_fail_system(-errno, "cannot register a window (see ulimit -l)");
	link->window = window;
	link->region->of_window = true;
	window->base = (char *)window->memory.base;
	address->base = (uintptr_t)window->base;
	for (unsigned int nic = 0; nic < verbs->nic_count; nic++) {
		address->keys[nic] = link->region->mrs[nic]->rkey;
		address->ledger_keys[nic] = link->ledger->mrs[nic]->rkey;
	}
	return 0;
}

int
tmsg_verbs_window_attach(struct tack_msg_window *window)
{
	struct window_address mine = { 0 };
	int error = tmsg_agree(window->msg, register_part(window, &mine));

	if (error != 0)
		return error;
	return tmsg_gather(window->msg, &mine, sizeof(mine),
			   ((struct verbs_window *)window->link)->parts);
}

void
tmsg_verbs_window_detach(struct tack_msg_window *window)
{
	struct verbs_window *link = window->link;

	tmsg_pager_forget(window);
	if (link != NULL) {
		tmsg_region_destroy(link->region);
		tmsg_region_destroy(link->ledger);
	}
	tmsg_pages_free(window->memory.base, window->memory.size);
	free(link);
}
