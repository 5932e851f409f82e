/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sending packets. For the engine.
 *
 * A packet up to the controller's limit goes inline, within its work request. It then needs no
 * buffer, and so no work and no completion: only one in several asks for that, to free the send
 * queue. A packet that goes by pointer always asks, lest an idle peer hold buffers that all share.
 */

#include "verbs.h"

#define SIGNAL_EVERY (VERBS_PEER_WORKS / 2)

void
tmsg_verbs_init_inlining(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	const struct boundary_config config = {
		.lowest = sizeof(struct header),
		.first = CACHE_LINE,
		.highest = verbs->max_inline,
		.period_sends = 256,
		.fixed = self->options->inline_limit,
		.seed = self->rank,
	};

	tmsg_boundary_init(&verbs->inlining, &config);
	self->stats->inline_limit = tmsg_boundary_best(&verbs->inlining);
}

static struct work *
take_work(struct verbs *verbs, int rank)
{
	return verbs->peers[rank].queued < VERBS_PEER_WORKS
		       ? tmsg_work_take(verbs, rank, WORK_PACKET, VERBS_PEER_WORKS)
		       : NULL;
}

/* Its completion stands for the unsignaled packets before it. */
static void
post_signaled(struct endpoint *self, struct work *work, struct ibv_send_wr *wr, bool owed)
{
	struct verbs_peer *peer = &((struct verbs *)self->state)->peers[work->peer];

	work->frees = peer->unsignaled + 1;
	work->owed = owed;
	peer->owed += owed;
	peer->queued++;
	peer->unsignaled = 0;
	peer->unsignaled_owed = false;
	wr->send_flags |= IBV_SEND_SIGNALED;
	self->stats->signaled_packets++;
	tmsg_work_post(self, work, peer->main_lane, wr);
}

static void
post_unsignaled(struct endpoint *self, int rank, struct ibv_send_wr *wr, bool owed)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];
	struct ibv_send_wr *bad;

	wr->wr_id = UNSIGNALED_WORK | rank;
	peer->queued++;
	peer->unsignaled++;
	peer->unsignaled_owed = owed;
	self->stats->nic_bytes[peer->main_lane % verbs->nic_count] += wr->sg_list->length;
	if (ibv_post_send(peer->packets, wr, &bad) != 0)
		tmsg_verbs_note_failure(verbs, rank, -EIO);
}

/* An empty write needs no room at the peer. */
bool
tmsg_verbs_signal_owed(struct endpoint *self, int rank)
{
	struct verbs *verbs = self->state;
	struct work *work;

	if (!verbs->peers[rank].unsignaled_owed)
		return true;
	work = take_work(verbs, rank);
	if (work != NULL)
		post_signaled(self, work, &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE },
			      true);
	return work != NULL;
}

static void
count_packet(struct endpoint *self, size_t length, bool inlined)
{
	struct boundary *inlining = &((struct verbs *)self->state)->inlining;

	self->stats->inline_packets += inlined;
	self->stats->pointer_packets += !inlined;
	if (length > inlining->floor && length <= inlining->ceiling) {
		tmsg_boundary_count(inlining, length);
		self->stats->inline_limit = tmsg_boundary_best(inlining);
	}
}

bool
tmsg_verbs_send(struct endpoint *self, int rank, struct header header, const void *payload,
		size_t size)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[rank];
	size_t length = sizeof(header) + size;
	bool inlined = length <= verbs->inlining.limit, owed = header_is_owed(&header);
	_Alignas(struct header) char on_stack[VERBS_MAX_INLINE];
	char *bytes = on_stack;
	struct work *work = NULL;
	struct ibv_sge packet;
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND,
				  .send_flags = inlined ? IBV_SEND_INLINE : 0,
				  .sg_list = &packet,
				  .num_sge = 1 };

	/* A close must hear of what it owes, even if a packet behind that finds no room. */
	if ((!owed && !tmsg_verbs_signal_owed(self, rank)) || peer->queued >= VERBS_PEER_WORKS)
		return false;
	if (!inlined || peer->unsignaled + 1 == SIGNAL_EVERY) {
		work = take_work(verbs, rank);
		if (work == NULL)
			return false;
		work->length = length;
		bytes = work->buffer;
	}
	memcpy(bytes, &header, sizeof(header));
	copy_bytes(bytes + sizeof(header), payload, size);
	if (verbs->tags != NULL)
		tmsg_tag_wrap(self, (struct header *)bytes, bytes + sizeof(header), size);
	packet = (struct ibv_sge){
		(uintptr_t)bytes, length,
		verbs->buffers_region->mrs[peer->main_lane % verbs->nic_count]->lkey
	};
	if (work != NULL)
		post_signaled(self, work, &wr, owed);
	else
		post_unsignaled(self, rank, &wr, owed);
	count_packet(self, length, inlined);
	return true;
}
