/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The list of receives on a card that matches tags. All packets come by the first NIC, whose shared
 * receive queue has that list. For the engine, but for creating and destroying.
 *
 * The card keeps a new entry inactive until we have counted every message that it missed. So if
 * the engine gives a miss to a receive that is on the list, no other message can have taken that
 * entry, as long as its deletion goes ahead of the count.
 */

#include <sched.h>
#include <stdlib.h>

#include "verbs_tags.h"

#define MAX_SYNCS 32
#define MAX_OPERATIONS (2 * VERBS_TAGS + MAX_SYNCS)
/* The card counts misses in 16 bits. */
#define MISSES_PER_SYNC 4096
#define EVENTS_PER_POLL 32
#define ANSWER_NS (30000 * NS_PER_MS)

/* What a completion is for lies above the index of its buffer or its slot. */
enum purpose {
	FOR_BUFFER,
	FOR_MESSAGE,
	FOR_ADDING,
	FOR_DELETING,
	FOR_SYNCING,
};

#define PURPOSE_SHIFT 32

static bool
make_queues(struct nic *nic, struct tags *tags)
{
	struct ibv_cq_init_attr_ex cq = {
		.cqe = MAX_EVENTS + MAX_OPERATIONS,
		.channel = nic->channel,
		.wc_flags =
			IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_TM_INFO,
	};
	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = VERBS_RECEIVES, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = nic->pd,
		.tm_cap = { .max_num_tags = tags->capacity, .max_ops = MAX_OPERATIONS },
	};

	tags->cq = ibv_create_cq_ex(nic->context, &cq);
	if (tags->cq == NULL)
		return false;
	srq.cq = nic->receive_cq = ibv_cq_ex_to_cq(tags->cq);
	nic->srq = ibv_create_srq_ex(nic->context, &srq);
	return nic->srq != NULL;
}

/* A card may offer it on a port where Linux refuses the queue, as on RoCE. */
bool
tmsg_tags_create(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct ibv_device_attr_ex device;
	const struct ibv_tm_caps *caps = &device.tm_caps;

	if (ibv_query_device_ex(verbs->nics[0].context, NULL, &device) != 0 ||
	    (caps->flags & IBV_TM_CAP_RC) == 0 || caps->max_ops < MAX_OPERATIONS ||
	    caps->max_rndv_hdr_size < sizeof(struct landed_offer))
		return false;
	verbs->tags = calloc(1, sizeof(*verbs->tags));
	verbs->fetches = calloc(self->size, sizeof(*verbs->fetches));
	if (verbs->tags != NULL && verbs->fetches != NULL) {
		verbs->tags->capacity = MIN(caps->max_num_tags, VERBS_TAGS);
		if (make_queues(&verbs->nics[0], verbs->tags))
			return true;
	}
	tmsg_tags_destroy(verbs);
	return false;
}

void
tmsg_tags_destroy(struct verbs *verbs)
{
	struct nic *nic = &verbs->nics[0];

	if (verbs->tags != NULL && verbs->tags->cq != NULL) {
		if (nic->srq != NULL)
			ibv_destroy_srq(nic->srq);
		ibv_destroy_cq(nic->receive_cq);
		nic->srq = NULL;
		nic->receive_cq = NULL;
	}
	free(verbs->tags);
	free(verbs->fetches);
	verbs->tags = NULL;
	verbs->fetches = NULL;
}

static void
give_up(struct endpoint *self)
{
	struct verbs *verbs = self->state;

	verbs->tags->broken = true;
	for (int peer = 0; peer < self->size; peer++)
		tmsg_verbs_note_failure(verbs, peer, -EIO);
}

static uint64_t
name_for(const struct tags *tags, const struct slot *slot, enum purpose purpose)
{
	return (uint64_t)purpose << PURPOSE_SHIFT | (slot - tags->slots);
}

static int
operate(struct verbs *verbs, struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad;
	int error;

	wr->flags = IBV_OPS_SIGNALED | (wr->opcode != IBV_WR_TAG_DEL ? IBV_OPS_TM_SYNC : 0);
	wr->tm.unexpected_cnt = verbs->misses;
	error = ibv_post_srq_ops(verbs->nics[0].srq, wr, &bad);
	if (error == 0 && wr->opcode != IBV_WR_TAG_DEL)
		verbs->tags->misses_told = verbs->misses;
	return error;
}

/* The key must last until the card has read the entry. */
static void
release_if_done(struct slot *slot)
{
	if (slot->receive == NULL && !slot->adding) {
		tmsg_region_release(slot->region);
		slot->region = NULL;
	}
}

static struct transfer *
hand_back(struct slot *slot)
{
	struct transfer *receive = slot->receive;

	slot->receive = NULL;
	release_if_done(slot);
	return receive;
}

static void
unlist(struct tags *tags, struct slot *slot)
{
	tags->listed -= slot->listed;
	slot->listed = false;
}

static struct slot *
free_slot(struct tags *tags)
{
	if (tags->listed == tags->capacity || tags->broken)
		return NULL;
	for (struct slot *slot = tags->slots; slot < tags->slots + tags->capacity; slot++)
		if (slot->receive == NULL && !slot->listed && !slot->adding && !slot->deleting)
			return slot;
	return NULL;
}

/* An eager message that is too long would end the connection, so only roomy buffers suit. */
static bool
suits_card(const struct transfer *receive, uint64_t tag, uint64_t mask)
{
	return (mask & TAG_RANK_BITS) == TAG_RANK_BITS && (tag & TAG_RANK_BITS) == 0 &&
	       receive->length >= VERBS_MAX_PAYLOAD;
}

int
tmsg_tags_add(struct endpoint *self, struct transfer *receive, uint64_t tag, uint64_t mask)
{
	struct verbs *verbs = self->state;
	struct tags *tags = verbs->tags;
	struct ibv_sge buffer = { (uintptr_t)receive->local, receive->length, 0 };
	struct ibv_ops_wr wr = { .opcode = IBV_WR_TAG_ADD,
				 .tm.add = { .sg_list = &buffer, .num_sge = 1 } };
	struct region *region;
	struct slot *slot;

	if (!suits_card(receive, tag, mask))
		return -ENOTSUP;
	slot = free_slot(tags);
	if (slot == NULL)
		return -EAGAIN;
	region = tmsg_region_for(self, receive->local, receive->length, IBV_ACCESS_LOCAL_WRITE);
	if (region == NULL)
		return -ENOTSUP;
	*slot = (struct slot){ .region = region->of_window ? NULL : region };
	memcpy(slot->displaced, receive->local, sizeof(slot->displaced));
	buffer.lkey = region->mrs[0]->lkey;
	wr.wr_id = name_for(tags, slot, FOR_ADDING);
	wr.tm.add.recv_wr_id = name_for(tags, slot, FOR_MESSAGE);
	wr.tm.add.mask = receive->peer == TACK_MSG_ANY_SOURCE ? mask & ~TAG_RANK_BITS : mask;
	wr.tm.add.tag = (tag | (uint64_t)receive->peer << TAG_RANK_SHIFT) & wr.tm.add.mask;
	if (operate(verbs, &wr) != 0) {
		release_if_done(slot);
		return -ENOTSUP;
	}
	slot->receive = receive;
	slot->handle = wr.tm.handle;
	slot->listed = slot->adding = true;
	tags->listed++;
	receive->progress = slot - tags->slots;
	return 0;
}

/* A deletion fails if a message has come first. */
static void
operation_ended(struct tags *tags, struct slot *slot, enum purpose purpose, bool succeeded)
{
	if (purpose == FOR_SYNCING) {
		tags->syncs--;
	} else if (purpose == FOR_ADDING) {
		slot->adding = false;
		release_if_done(slot);
	} else {
		slot->deleting = false;
		slot->taken |= !succeeded;
		if (succeeded)
			unlist(tags, slot);
	}
}

static bool
is_about_tags(enum ibv_wc_status status)
{
	return status == IBV_WC_SUCCESS || status == IBV_WC_TM_ERR ||
	       status == IBV_WC_TM_RNDV_INCOMPLETE;
}

/* Takes a completion, without calling the engine. False if there was none. */
static bool
read_completion(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct tags *tags = verbs->tags;
	struct ibv_cq_ex *cq = tags->cq;
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });
	struct event event = { 0 };
	enum purpose purpose;

	if (error != 0) {
		if (error != ENOENT)
			give_up(self);
		return false;
	}
	event.wc = (struct ibv_wc){ .wr_id = cq->wr_id,
				    .status = cq->status,
				    .qp_num = ibv_wc_read_qp_num(cq) };
	if (is_about_tags(cq->status)) {
		event.wc.opcode = ibv_wc_read_opcode(cq);
		event.wc.wc_flags = ibv_wc_read_wc_flags(cq);
		event.wc.byte_len = ibv_wc_read_byte_len(cq);
		ibv_wc_read_tm_info(cq, &event.message);
	}
	ibv_end_poll(cq);
	purpose = event.wc.wr_id >> PURPOSE_SHIFT;
	/* Any other error is the list's own queue's, and names nothing. */
	if (!is_about_tags(event.wc.status) && tmsg_verbs_peer_of(verbs, 0, event.wc.qp_num) < 0) {
		give_up(self);
	} else if (purpose > FOR_MESSAGE) {
		operation_ended(tags, &tags->slots[(uint32_t)event.wc.wr_id], purpose,
				event.wc.status == IBV_WC_SUCCESS);
	} else {
		if (purpose == FOR_MESSAGE)
			tags->slots[(uint32_t)event.wc.wr_id].taken = true;
		tags->events[(tags->first + tags->count++) % MAX_EVENTS] = event;
	}
	return true;
}

static void
start_deleting(struct endpoint *self, struct slot *slot)
{
	struct verbs *verbs = self->state;
	struct ibv_ops_wr wr = { .wr_id = name_for(verbs->tags, slot, FOR_DELETING),
				 .opcode = IBV_WR_TAG_DEL,
				 .tm.handle = slot->handle };

	if (slot->taken || verbs->tags->broken)
		return;
	slot->deleting = operate(verbs, &wr) == 0;
	if (!slot->deleting)
		give_up(self);
}

void
tmsg_tags_drop(struct endpoint *self, struct transfer *receive)
{
	struct slot *slot = &((struct verbs *)self->state)->tags->slots[receive->progress];

	start_deleting(self, slot);
	hand_back(slot);
}

bool
tmsg_tags_withdraw(struct endpoint *self, struct transfer *receive)
{
	struct tags *tags = ((struct verbs *)self->state)->tags;
	struct slot *slot = &tags->slots[receive->progress];
	uint64_t deadline = now_ns() + ANSWER_NS;

	start_deleting(self, slot);
	while (slot->deleting && !tags->broken) {
		bool late = now_ns() > deadline;

		if (read_completion(self))
			continue;
		if (late)
			give_up(self);
		sched_yield();
	}
	if (!slot->taken)
		hand_back(slot);
	return !slot->taken;
}

static void
note_match(struct endpoint *self, struct slot *slot, const struct event *event)
{
	struct verbs *verbs = self->state;
	int source = tmsg_verbs_peer_of(verbs, 0, event->wc.qp_num);

	slot->matched = true;
	slot->source =
		source >= 0 ? source : (int)(event->message.tag >> TAG_RANK_SHIFT) % self->size;
	slot->context = event->message.priv;
	slot->left_to_us =
		event->wc.status == IBV_WC_TM_RNDV_INCOMPLETE && (slot->context & TAG_OFFER) != 0;
	verbs->tags->orphans |= verbs->peers[slot->source].disconnected;
	/* A card that has matched an inactive entry has lost that message. */
	if (slot->receive == NULL)
		tmsg_verbs_note_failure(verbs, slot->source, -EIO);
	else
		tmsg_tag_matched(self, slot->receive, slot->source,
				 event->message.tag & ~TAG_RANK_BITS);
}

static void
pass_offer_on(struct endpoint *self, struct slot *slot, uint32_t length)
{
	struct transfer *receive = hand_back(slot);
	struct landed_offer landed;

	memcpy(&landed, receive->local, sizeof(landed));
	memcpy(receive->local, slot->displaced, sizeof(slot->displaced));
	if (landed.header.opcode != IBV_TMH_RNDV ||
	    be32toh(landed.header.context) != slot->context || landed.header.space != SPACE_CALLER)
		length = 0;
	tmsg_tag_unwrap_message(&landed.header, &landed.offer);
	tmsg_tag_offered(self, receive,
			 &(struct packet){ landed.header, &landed.offer,
					   length - sizeof(landed.header), slot->source });
}

static void
message_event(struct endpoint *self, struct slot *slot, const struct event *event)
{
	struct verbs *verbs = self->state;
	bool complete = event->wc.status == IBV_WC_SUCCESS, first = !slot->matched;
	uint32_t length = event->wc.byte_len;

	if (first)
		note_match(self, slot, event);
	if ((event->wc.wc_flags & IBV_WC_TM_DATA_VALID) == 0)
		return;
	unlist(verbs->tags, slot);
	if (slot->receive == NULL)
		return;
	if (slot->left_to_us && (complete || first)) {
		pass_offer_on(self, slot, length);
	} else if (!complete) {
		/* The connection has failed, and end_orphans() will end the receive. */
		tmsg_verbs_note_failure(verbs, slot->source, -ECONNRESET);
	} else if ((slot->context & TAG_OFFER) != 0) {
		tmsg_tag_note_fetch(verbs, slot->source, slot->context);
		tmsg_tag_filled(self, hand_back(slot), PACKET_RNDV, length, 0);
	} else {
		tmsg_tag_filled(self, hand_back(slot), PACKET_EAGER, length,
				-(uint8_t)slot->context);
	}
}

/* The card writes nothing more for a peer that has been cut off, whether or not it says so. */
static void
end_orphans(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct tags *tags = verbs->tags;

	tags->orphans = false;
	for (struct slot *slot = tags->slots; slot < tags->slots + tags->capacity; slot++)
		if (slot->receive != NULL && slot->matched &&
		    verbs->peers[slot->source].disconnected)
			tmsg_tag_filled(self, hand_back(slot), PACKET_NONE, 0,
					tmsg_peer_status(self, slot->source));
}

void
tmsg_tags_disconnect(struct verbs *verbs)
{
	verbs->tags->orphans = true;
}

static void
sync_if_due(struct verbs *verbs)
{
	struct tags *tags = verbs->tags;
	struct ibv_ops_wr wr = { .wr_id = name_for(tags, tags->slots, FOR_SYNCING),
				 .opcode = IBV_WR_TAG_SYNC };

	if (verbs->misses - tags->misses_told >= (tags->listed > 0 ? 1 : MISSES_PER_SYNC) &&
	    tags->syncs < MAX_SYNCS && !tags->broken && operate(verbs, &wr) == 0)
		tags->syncs++;
}

bool
tmsg_tags_poll(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	struct tags *tags = verbs->tags;
	int count = 0;

	for (; count < EVENTS_PER_POLL && (tags->count > 0 || read_completion(self)); count++) {
		struct event event = tags->events[tags->first];

		if (tags->count == 0)
			continue;
		tags->first = (tags->first + 1) % MAX_EVENTS;
		tags->count--;
		if (event.wc.wr_id >> PURPOSE_SHIFT == FOR_BUFFER)
			tmsg_verbs_received(self, 0, &event.wc);
		else if (!self->closing)
			message_event(self, &tags->slots[(uint32_t)event.wc.wr_id], &event);
	}
	if (self->closing)
		return count > 0;
	if (tags->orphans && count < EVENTS_PER_POLL) {
		end_orphans(self);
		count++;
	}
	tmsg_tags_have_room(self);
	sync_if_due(verbs);
	return count > 0;
}
