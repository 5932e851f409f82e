/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes, maps and ends the receiving half of a connection. Control side. */

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lifeline.h"
#include "link_rx.h"
#include "link_pages.h"

void
link_rxq_init(struct link_rxq *rxq, const struct tack_rail_rxq *conf, uint16_t port_id)
{
	const struct rte_mbuf fresh = {
		.data_off = RTE_PKTMBUF_HEADROOM, .refcnt = 1, .nb_segs = 1, .port = port_id
	};

	rxq->pool = conf->pool;
	rxq->descriptors = RTE_MAX(conf->descriptors, 1);
	rxq->room = rte_pktmbuf_data_room_size(conf->pool);
	rxq->room -= link_min(rxq->room, RTE_PKTMBUF_HEADROOM);
	rxq->scatter = (conf->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0;
	rxq->may_attach =
		(rte_pktmbuf_priv_flags(conf->pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) == 0;
	memcpy(&rxq->fresh[0], RTE_PTR_ADD(&fresh, offsetof(struct rte_mbuf, data_off)),
	       sizeof(rxq->fresh[0]));
	rxq->fresh[1] = rxq->may_attach ? 0 : RTE_MBUF_F_EXTERNAL;
}

static void
add_ring(struct link_receiver *receiver, uint16_t txq, uint16_t rxq)
{
	const struct link_inbound *inbound = receiver->inbound;
	const unsigned int index = link_layout_ring(&inbound->layout, txq, rxq);
	struct link_rx_ring *ring = &receiver->rings[receiver->ring_count++];

	ring->shared = (struct link_ring *)inbound->memory.base + index;
	ring->shared_head =
		RTE_PTR_ADD(inbound->memory.base, link_layout_head(&inbound->layout, txq, rxq));
	ring->shared_tail =
		RTE_PTR_ADD(inbound->memory.base, link_layout_tail(&inbound->layout, txq, rxq));
	ring->groups = inbound->memory.base + link_layout_groups(&inbound->layout, index);
	ring->spare = inbound->memory.base + link_layout_spare(&inbound->layout, txq);
	ring->size = inbound->layout.ring_size;
	ring->depth = inbound->layout.depth;
	ring->peeked = UINT32_MAX;
	atomic_store(&ring->shared->naps, 1);
	if (inbound->lend)
		ring->borrowings =
			(struct link_borrowing *)inbound->borrowings.base + index * LINK_MAX_LOANS;
}

/* The rings that need no steering to be used come first. */
static bool
add_receiver(struct link_inbound *inbound, uint16_t rxq, struct tack_rx_counters *counters)
{
	const struct link_layout *layout = &inbound->layout;
	struct link_receiver *receiver =
		link_alloc_apart(sizeof(*receiver) + layout->txq_count * sizeof(receiver->rings[0]));

	if (receiver == NULL)
		return false;
	inbound->receivers[rxq] = receiver;
	receiver->inbound = inbound;
	receiver->counters = counters;
	for (uint16_t txq = 0; txq < layout->txq_count; txq++)
		if (link_layout_home(layout, txq) == rxq)
			add_ring(receiver, txq, rxq);
	receiver->polled = receiver->ring_count;
	for (uint16_t txq = 0; txq < layout->txq_count; txq++)
		if (link_layout_home(layout, txq) != rxq)
			add_ring(receiver, txq, rxq);
	return true;
}

/* Keeps a peer from making this process map, or lock, without bound. */
static bool
is_allowed(const struct link_layout *layout)
{
	const uint64_t rings = (uint64_t)layout->txq_count * layout->rxq_count;

	return layout->ring_size >= LINK_MIN_RING && layout->ring_size <= LINK_MAX_RING &&
	       layout->ring_size % LINK_SLACK == 0 && layout->depth <= LINK_MAX_DEPTH &&
	       layout->spare_size <= LINK_MAX_SPARE && layout->spare_size % LINK_SLACK == 0 &&
	       rings * layout->ring_size <= LINK_MIN_RING * TACK_MAX_QUEUES * TACK_MAX_QUEUES;
}

int
link_inbound_create(const struct tack_rail_conf *conf, const struct link_layout *layout, int memory,
		   int loans_out, bool lend, struct link_inbound **result)
{
	const size_t slots = (size_t)layout->txq_count * layout->rxq_count * LINK_MAX_LOANS;
	struct link_inbound *inbound = calloc(1, sizeof(*inbound));
	int error;

	if (inbound == NULL) {
		close(loans_out);
		return -ENOMEM;
	}
	inbound->loans_out = loans_out;
	inbound->lend = lend;
	inbound->layout = *layout;
	error = is_allowed(layout)
			? tack_shm_region_attach(&inbound->memory, memory, link_layout_size(layout))
			: -EINVAL;
	if (error == 0 && inbound->lend && slots != 0)
		error = tack_shm_region_reserve(&inbound->borrowings,
						slots * sizeof(struct link_borrowing));
	for (uint16_t i = 0; error == 0 && i < layout->rxq_count; i++)
		if (!add_receiver(inbound, i, &conf->rxqs[i]->counters))
			error = -ENOMEM;
	if (error == 0)
		*result = inbound;
	else
		link_inbound_destroy(inbound);
	return error;
}

void
link_inbound_poll_every_ring(struct link_inbound *inbound)
{
	for (uint16_t rxq = 0; rxq < inbound->layout.rxq_count; rxq++)
		inbound->receivers[rxq]->polled = inbound->receivers[rxq]->ring_count;
}

void
link_inbound_request(struct link_inbound *inbound, uint16_t rxq, uint32_t requests)
{
	struct link_receiver *receiver = inbound->receivers[rxq];

	for (uint16_t i = 0; i < receiver->ring_count; i++)
		atomic_store(&receiver->rings[i].shared->requests, requests);
}

static void
count_missed(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	const uint64_t missed = atomic_load(&ring->shared->missed);

	if (missed <= ring->missed)
		return;
	tack_count_drops(&receiver->counters->drops[TACK_RX_DROP_NO_BUFFER], missed - ring->missed);
	ring->missed = missed;
	atomic_store(&ring->shared->missed_counted, missed);
}

void
link_receiver_count_missed(struct link_receiver *receiver)
{
	for (uint16_t i = 0; i < receiver->polled; i++)
		count_missed(receiver, &receiver->rings[i]);
}

int
link_inbound_map(struct link_inbound *inbound, const struct link_map *map, const int *fds)
{
	struct tack_shm_region *region = &inbound->regions[map->region];
	int error;

	if (region->base != NULL)
		return -EEXIST;
	error = tack_shm_region_assemble(region, fds, map->pieces, map->count, inbound->lend);
	if (error != 0)
		return error;
	/* A forked child would keep the sender's memory allocated for as long as it lived. */
	madvise(region->base, region->size, MADV_DONTFORK);
	inbound->imports[map->region].base = region->base;
	/* Pairs with link_rx_resolve(). */
	atomic_store_explicit(&inbound->imports[map->region].size, region->size,
			      memory_order_release);
	return 0;
}

static void
drop_regions(struct link_inbound *inbound, uint32_t first, uint32_t count, struct tack_rail *rail)
{
	for (uint32_t i = first; i < first + count; i++)
		atomic_store(&inbound->imports[i].size, 0);
	rail->host->quiesce(rail);
	link_inbound_keep_only_loans(inbound, first, count);
}

int
link_inbound_unmap(struct link_inbound *inbound, const struct link_unmap *unmap,
		  struct tack_rail *rail)
{
	const struct tack_shm_region *region = &inbound->regions[unmap->region];

	if (unmap->last != 0)
		drop_regions(inbound, unmap->region, 1, rail);
	if (region->base == NULL)
		return 0;
	return tack_shm_region_blank(region, unmap->part.offset, unmap->part.length);
}

void
link_inbound_drop_imports(struct link_inbound *inbound, struct tack_rail *rail)
{
	drop_regions(inbound, 0, LINK_MAX_REGIONS, rail);
}

/* Returns whether the sender had done so already. */
static bool
settle(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	uint64_t settled = 0;

	link_rx_look(receiver, ring);
	count_missed(receiver, ring);
	/* Pairs with settle() in link_outbound.c, which counts whatever follows this look. */
	if (!atomic_compare_exchange_strong(&ring->shared->settled, &settled,
					    LINK_SETTLED_BY_RECEIVER | ring->sent)) {
		link_rx_look(receiver, ring);
		count_missed(receiver, ring);
	}
	link_rx_discard(receiver, ring);
	return settled != 0;
}

void
link_inbound_finish(struct link_inbound *inbound)
{
	const struct link_ring *headers = (const struct link_ring *)inbound->memory.base;
	const bool dead = tack_shm_lifeline_is_cut(&inbound->memory);
	struct link_unused_headers unused = { 0 };

	for (uint16_t rxq = 0; rxq < inbound->layout.rxq_count; rxq++) {
		struct link_receiver *receiver = inbound->receivers[rxq];

		for (uint16_t i = 0; i < receiver->ring_count; i++) {
			struct link_rx_ring *ring = &receiver->rings[i];
			const bool second = settle(receiver, ring);

			unused.rings[ring->shared - headers] = dead || (second && ring->read == 0);
		}
		receiver->counters = NULL;
	}
	link_free_headers(&unused, &inbound->memory, &inbound->layout);
}

void
link_inbound_destroy(struct link_inbound *inbound)
{
	for (uint16_t rxq = 0; rxq < TACK_MAX_QUEUES; rxq++)
		free(inbound->receivers[rxq]);
	tack_shm_region_unmap(&inbound->borrowings);
	for (uint32_t i = 0; i < LINK_MAX_REGIONS; i++)
		tack_shm_region_unmap(&inbound->regions[i]);
	tack_shm_region_unmap(&inbound->memory);
	close(inbound->loans_out);
	free(inbound);
}
