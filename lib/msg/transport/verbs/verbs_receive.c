/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Passing the packets in receive buffers on to the engine. For the engine. */

#include "verbs.h"

static void
repost(struct verbs *verbs, const struct parked *arrived)
{
	int source = arrived->packet.source;

	/* Only now may the card hear of it: receives that it holds inactive could match it. */
	verbs->misses += arrived->missed;
	/* Only a broken NIC refuses a buffer that it has just returned. */
	if (tmsg_verbs_post_receive(verbs, arrived->nic, arrived->index) != 0 && source >= 0)
		tmsg_verbs_note_failure(verbs, source, -EIO);
}

/* Gives a packet to the engine and its buffer to the NIC; or else parks both, and is false. */
static bool
pass_on(struct endpoint *self, struct parked arrived)
{
	struct verbs *verbs = self->state;
	struct verbs_peer *peer = &verbs->peers[arrived.packet.source];

	peer->ready = true;
	if (likely(!peer->parking && tmsg_packet_arrived(self, &arrived.packet))) {
		repost(verbs, &arrived);
		return true;
	}
	peer->parking = true;
	verbs->parked[verbs->parked_count++] = arrived;
	return false;
}

bool
tmsg_verbs_retry_parked(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	unsigned int count = verbs->parked_count;
	bool worked = false;

	for (unsigned int i = 0; i < count; i++)
		verbs->peers[verbs->parked[i].packet.source].parking = false;
	verbs->parked_count = 0;
	for (unsigned int i = 0; i < count; i++)
		worked |= pass_on(self, verbs->parked[i]);
	return worked;
}

void
tmsg_verbs_received(struct endpoint *self, unsigned int nic, const struct ibv_wc *wc)
{
	struct verbs *verbs = self->state;
	char *buffer = verbs->buffers + wc->wr_id * VERBS_BUFFER_SIZE;
	bool intact = wc->status == IBV_WC_SUCCESS;
	struct parked arrived = {
		.packet = { .payload = buffer + sizeof(struct header),
			    .size = wc->byte_len - sizeof(struct header),
			    .source = tmsg_verbs_peer_of(verbs, nic, wc->qp_num) },
		.nic = nic,
		.index = wc->wr_id,
		.missed = intact && wc->opcode == IBV_WC_TM_RECV,
	};
	struct packet *packet = &arrived.packet;

	memcpy(&packet->header, buffer, sizeof(packet->header));
	if (packet->source < 0) {
		self->stats->refused++;
	} else if (!intact) {
		tmsg_verbs_note_status(verbs, packet->source, wc->status);
	} else if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM || packet->size > VERBS_MAX_PAYLOAD) {
		tmsg_peer_malformed(self, packet->source);
	} else if (verbs->tags == NULL ||
		   tmsg_tag_unwrap(self, packet, buffer + sizeof(struct header))) {
		pass_on(self, arrived);
		return;
	}
	repost(verbs, &arrived);
}
