/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A link's part in buffer exchange: it joins the arena, gives rings their shelves and queues their
 * stocks, and says why packets are copied where they are. Whatever it lacks, it tries again later,
 * and the link copies meanwhile. With the link's lock held.
 */

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include <rte_string_fns.h>

#include "link_rail.h"
#include "logs.h"

/* Milliseconds after a failure. */
#define RETRY_INTERVAL 500
/* The frames that the two sizes of buffer take. Both are an even number of lines. */
#define STANDARD_ROOM 2048
#define JUMBO_ROOM RTE_ALIGN_CEIL(TACK_MAX_FRAME, LINK_APART)

static_assert(RTE_PKTMBUF_HEADROOM + JUMBO_ROOM + LINK_APART <= LINK_PLACE_OFFSETS,
	      "a report can name any place in a buffer");

/* One look at a link. */
struct round {
	struct link_rail *link;
	struct link_member *member;
	bool may_claim;
	char why[TACK_RAIL_TEXT_SIZE]; /* the first reason for any copy */
};

static __rte_format_printf(2, 3) void explain(struct round *round, const char *format, ...)
{
	va_list arguments;

	if (round->why[0] != '\0')
		return;
	va_start(arguments, format);
	vsnprintf(round->why, sizeof(round->why), format, arguments);
	va_end(arguments);
}

static const char *
arena_strerror(int error)
{
	switch (-error) {
	case ENOBUFS:
		return "all its shelves are taken; give some links another name";
	case ENOSPC:
		return "its file system is full";
	case EBUSY:
		return "all its seats are taken";
	case EUSERS:
	case EACCES:
		return "this user may not use it";
	case EMEDIUMTYPE:
		return "its folder is not on a tmpfs";
	case EPROTO:
		return "the file is something else, or another version's";
	default:
		return tack_shm_strerror(error);
	}
}

/* Returns whether the step has worked. */
static bool
note_step(struct round *round, int result)
{
	if (result >= 0)
		return true;
	round->may_claim = false;
	round->link->exchange.error = result;
	round->link->exchange.next_try = link_now() + RETRY_INTERVAL;
	return false;
}

static void
join(struct round *round)
{
	struct link_rail *link = round->link;
	struct link_exchange *exchange = &link->exchange;
	const uint32_t room = link->settings.mtu + TACK_FRAME_OVERHEAD <= STANDARD_ROOM
				      ? STANDARD_ROOM
				      : JUMBO_ROOM;
	const uint32_t size = RTE_ALIGN_CEIL(RTE_PKTMBUF_HEADROOM + room, LINK_APART);

	if (note_step(round, link_arena_path(exchange->path, link->options.arena, size)))
		note_step(round, link_member_join(exchange->path, size, &exchange->member));
}

static void
get_stock(struct round *round, struct link_stock *_Atomic *place)
{
	struct link_stock *stock;

	/* Pairs with the bursts' acquire. */
	if (round->may_claim && atomic_load(place) == NULL &&
	    note_step(round, link_member_get_stock(round->member, &stock)))
		atomic_store(place, stock);
}

/* ---- Sending ---- */

static void
offer_shelf(struct round *round, struct link_tx_ring *ring)
{
	struct link_ring *shared = ring->writer.shared;
	uint64_t offer;
	const int shelf = link_member_claim_ring(round->member, &offer);

	if (!note_step(round, shelf))
		return;
	ring->shelf = link_member_cells(round->member, shelf);
	atomic_store(&shared->arena, round->member->arena.identity);
	/* Pairs with tend_rx_ring(). */
	atomic_store(&shared->offer, offer);
}

static void
explain_other_arena(struct round *round)
{
	explain(round,
		"copies: the peer has another arena; both ends need the same name and file "
		"system, and MTUs on the same side of %d",
		STANDARD_ROOM - TACK_FRAME_OVERHEAD);
}

static void
tend_tx_ring(struct round *round, struct link_sender *sender, struct link_tx_ring *ring)
{
	uint32_t answer;

	if (atomic_load(&ring->slots) != NULL)
		return;
	/* Most of the rings that only steering could use never carry a packet. */
	if (ring->shelf == NULL && round->may_claim &&
	    (ring == sender->home || atomic_load(ring->writer.shared_head) != 0))
		offer_shelf(round, ring);
	if (ring->shelf == NULL)
		return;
	answer = atomic_load(&ring->writer.shared->answer);
	if (answer == LINK_ANSWER_ACCEPTED) {
		/* Pairs with link_write_traded(). */
		atomic_store(&ring->slots, ring->shelf);
		atomic_store(&sender->exchanges, true);
	} else if (answer != LINK_ANSWER_NONE) {
		explain_other_arena(round);
	} else if (ring == sender->home) {
		explain(round, "sends copies: the peer has not joined the arena");
	}
}

static void
tend_senders(struct round *round)
{
	struct link_rail *link = round->link;
	struct link_outbound *outbound = link->session.outbound;

	if (outbound->member == NULL) {
		outbound->member = round->member;
		outbound->buffers = round->member->arena.buffers;
	}
	for (uint16_t i = 0; i < link->conf.txq_count && outbound->senders[i] != NULL; i++) {
		struct link_sender *sender = outbound->senders[i];

		for (uint16_t rxq = 0; rxq < sender->ring_count; rxq++)
			tend_tx_ring(round, sender, &sender->rings[rxq]);
		if (atomic_load(&link->txqs[i]->wants_stock))
			get_stock(round, &link->txqs[i]->stock);
	}
}

/* ---- Receiving ---- */

static void
tend_rx_ring(struct round *round, struct link_rx_ring *ring)
{
	struct link_ring *shared = ring->reader.shared;
	/* Pairs with offer_shelf(). */
	const uint64_t offer = atomic_load(&shared->offer);
	int shelf = -ESTALE;

	if (offer == 0)
		return;
	if (atomic_load(&shared->arena) == round->member->arena.identity)
		shelf = link_member_accept_ring(round->member, offer);
	else
		explain_other_arena(round);
	/* Pairs with link_rx_shelf(). */
	if (shelf >= 0)
		atomic_store(&ring->shelf, link_member_cells(round->member, shelf));
	atomic_store(&shared->answer, shelf >= 0 ? LINK_ANSWER_ACCEPTED : LINK_ANSWER_REFUSED);
}

static void
tend_receivers(struct round *round)
{
	struct link_rail *link = round->link;
	struct link_inbound *inbound = link->inbound;

	if (inbound->member == NULL) {
		inbound->member = round->member;
		inbound->buffers = round->member->arena.buffers;
	}
	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		struct link_receiver *receiver = inbound->receivers[i];
		bool fed = false;

		for (struct link_rx_ring *ring = receiver->rings;
		     ring < receiver->rings + receiver->ring_count; ring++) {
			if (atomic_load(&ring->shelf) == NULL)
				tend_rx_ring(round, ring);
			fed |= atomic_load(&ring->shelf) != NULL;
		}
		if (fed && link->rxqs[i]->may_attach)
			get_stock(round, &link->rxqs[i]->stock);
		else if (fed)
			explain(round, "receives copies: Rx queue %u's pool has pinned buffers", i);
	}
}

/* ---- The whole link ---- */

static void
tend_arena(struct round *round)
{
	struct link_exchange *exchange = &round->link->exchange;
	char unsafe[TACK_RAIL_TEXT_SIZE] = "";

	round->may_claim = link_now() >= exchange->next_try;
	if (round->may_claim)
		exchange->error = 0;
	if (round->may_claim && exchange->member == NULL)
		join(round);
	round->member = exchange->member;
	if (round->member != NULL) {
		tend_receivers(round);
		tend_senders(round);
		link_member_check(round->member, unsafe);
	}
	if (exchange->error != 0) {
		round->why[0] = '\0';
		explain(round, "copies for want of the arena %.100s: %s", exchange->path,
			arena_strerror(exchange->error));
	}
	if (unsafe[0] != '\0')
		explain(round, "receives copies: %.160s", unsafe);
}

void
link_exchange_tend(struct link_rail *link)
{
	const struct link_handshake *handshake = &link->session.handshake;
	struct link_exchange *exchange = &link->exchange;
	struct round round = { .link = link };
	bool copies;

	if (!link->options.exchange || !handshake->got_rings)
		return;
	if ((handshake->theirs.offers & LINK_OFFER_EXCHANGE) == 0)
		explain(&round, "copies: the peer has not asked for it");
	else if (!handshake->share)
		explain(&round, "copies: the ends do not trust each other as share= requires");
	else
		tend_arena(&round);
	/* Until then the peer's answers may be on their way. */
	if (!handshake->got_ready)
		return;
	copies = round.why[0] != '\0';
	explain(&round, "in %.180s", exchange->path);
	if (strcmp(round.why, exchange->text) == 0)
		return;
	rte_strscpy(exchange->text, round.why, sizeof(exchange->text));
	if (copies)
		TACK_LOG(NOTICE, "link %s: buffer exchange %s", link_name(link), exchange->text);
	if (link->session.up)
		link_update_state(link);
}

static void
put_stock(struct link_stock *stock)
{
	if (stock != NULL)
		link_member_put_stock(stock);
}

void
link_exchange_stop(struct link_rail *link)
{
	for (uint16_t i = 0; i < link->conf.rxq_count; i++)
		put_stock(atomic_load(&link->rxqs[i]->stock));
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		put_stock(atomic_load(&link->txqs[i]->stock));
	if (link->exchange.member != NULL)
		link_member_leave(link->exchange.member);
	link->exchange = (struct link_exchange){ 0 };
}
