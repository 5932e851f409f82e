/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What packets look like when cards match them. For the engine.
 *
 * A card compares only the tag, so the top of that carries the sender's rank. A tag that needs
 * those bits travels untagged, and no receive that could take one goes on the card. Every other
 * message for the caller is tagged, even a failed one, lest it race with the card for a receive.
 *
 * A card sends the FIN of what it has fetched, but does not say when. So a rank that closes names
 * its last fetches in a packet of its own, and the sender takes whichever comes first.
 */

#include "verbs.h"

static bool
is_message(const struct header *header, size_t size)
{
	enum packet_kind kind = header_kind(header);

	return header->space == SPACE_CALLER &&
	       (kind == PACKET_EAGER || (kind == PACKET_RNDV && size == sizeof(struct offer)));
}

void
tmsg_tag_wrap(const struct endpoint *self, struct header *header, void *payload, size_t size)
{
	struct header plain = *header;
	struct offer *offer = payload;

	if (!is_message(&plain, size))
		return;
	if ((be64toh(plain.tag) & TAG_RANK_BITS) != 0) {
		header->kind = header_kind(&plain);
		header->opcode = IBV_TMH_NO_TAG;
		return;
	}
	*header = (struct header){
		.opcode = header_kind(&plain),
		.context = htobe32(plain.error),
		.tag = plain.tag | htobe64((uint64_t)self->rank << TAG_RANK_SHIFT),
	};
	if (header->opcode == IBV_TMH_EAGER)
		return;
	header->context = plain.context | htobe32(TAG_OFFER);
	/* A card leaves to us what no buffer could hold, and so never reads from address 0. */
	if (offer->rvh.va == 0) {
		offer->rvh.rkey = offer->rvh.len;
		offer->more_keys[0] = htobe32(plain.error);
		offer->rvh.len = UINT32_MAX;
	}
}

void
tmsg_tag_unwrap_message(struct header *header, struct offer *offer)
{
	header->tag &= ~htobe64(TAG_RANK_BITS);
	if (header->opcode == IBV_TMH_EAGER) {
		header->error = be32toh(header->context);
		header->context = 0;
		return;
	}
	header->context &= ~htobe32(TAG_OFFER);
	if (offer->rvh.va == 0) {
		offer->rvh.len = offer->rvh.rkey;
		header->error = be32toh(offer->more_keys[0]);
	}
}

/* Acts on the FIN of a peer's fetch of this number, unless it has done so already. */
static void
take_fin(struct endpoint *self, int source, uint32_t number, __be32 context)
{
	struct fetches *fetches = &((struct verbs *)self->state)->fetches[source];
	const struct packet fin = {
		.header = header_plain(PACKET_FIN, be32toh(context) & ~TAG_OFFER, 0),
		.source = source,
	};

	if (number != fetches->acted_on)
		return;
	fetches->acted_on++;
	tmsg_packet_arrived(self, &fin);
}

static bool
take_last_fetches(struct endpoint *self, const struct packet *packet)
{
	uint32_t first = be32toh(packet->header.context) - packet->size / sizeof(__be32);
	const __be32 *contexts = packet->payload;

	for (uint32_t i = 0; i < packet->size / sizeof(__be32); i++)
		take_fin(self, packet->source, first + i, contexts[i]);
	return packet->size >= sizeof(__be32);
}

bool
tmsg_tag_unwrap(struct endpoint *self, struct packet *packet, void *payload)
{
	struct fetches *fetches = &((struct verbs *)self->state)->fetches[packet->source];
	struct header *header = &packet->header;

	if (header->opcode == IBV_TMH_FIN && (be32toh(header->context) & TAG_OFFER) != 0) {
		take_fin(self, packet->source, fetches->fins++, header->context);
		return false;
	}
	if (header_kind(header) == PACKET_FETCHED)
		return !take_last_fetches(self, packet);
	if (!is_message(header, packet->size))
		return true;
	if (header->opcode != IBV_TMH_NO_TAG) {
		tmsg_tag_unwrap_message(header, payload);
	} else if ((be64toh(header->tag) & TAG_RANK_BITS) == 0) {
		tmsg_peer_malformed(self, packet->source);
		return false;
	}
	return true;
}

void
tmsg_tag_note_fetch(struct verbs *verbs, int source, uint32_t context)
{
	struct fetches *fetches = &verbs->fetches[source];

	fetches->last[fetches->made++ % REMEMBERED_FETCHES] = htobe32(context);
}

size_t
tmsg_tag_list_fetches(const struct fetches *fetches, struct header *header, __be32 *contexts)
{
	uint32_t count = MIN(fetches->made, REMEMBERED_FETCHES);

	*header = header_plain(PACKET_FETCHED, (uint32_t)fetches->made, 0);
	for (uint32_t i = 0; i < count; i++)
		contexts[i] = fetches->last[(fetches->made - count + i) % REMEMBERED_FETCHES];
	return count * sizeof(*contexts);
}
