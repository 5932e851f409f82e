/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps the Tx ring of a NIC or of virtio within the pools' budgets. Such a driver frees a packet
 * in some later burst, and does not say when. So a packet stays on the queue's account until a
 * ring's worth of others have followed it, and one that the budget does not cover is sent as a
 * copy, in a chain if it is long.
 *
 * ethdev_budget_send() belongs to the queue's burst. The rest is control side, with the lock.
 */

#include <ethdev_driver.h>
#include <rte_errno.h>
#include <rte_malloc.h>

#include <tack_offload.h>

#include "ethdev_rail.h"
#include "memory.h"
#include "pool.h"

#define AT_ONCE 32
/* Packets between two questions to a driver that can tell what it holds. */
#define ASK_EVERY 128
#define LONGEST_TSO (UINT16_MAX + TACK_TX_MAX_HEADERS)
/* Virtio may keep a chain of so many mbufs behind one descriptor. */
#define VIRTIO_INDIRECT_MBUFS 7U

/* Mbufs of the packets that came just before a position. */
struct charge {
	const struct rte_mempool *pool;
	uint32_t mbufs;
	uint32_t end;
};

/* Only the burst writes it. Positions count the packets that the device has taken. */
struct ethdev_budget {
	uint32_t position;
	uint32_t asked_at;
	uint32_t ring_size;
	uint32_t oldest;
	uint32_t next;
	uint32_t mask;
	uint32_t room; /* of a spare mbuf */
	uint32_t longest_copy;
	uint32_t longest_tso_copy;
	struct ethdev_copies *spare;
	struct tack_pool_account account;
	struct charge charges[];
};

static inline void
credit_all_but(struct ethdev_budget *state, uint32_t packets)
{
	for (; state->oldest != state->next; state->oldest++) {
		const struct charge *charge = &state->charges[state->oldest & state->mask];

		if (state->position - charge->end < packets)
			break;
		tack_pool_give(&state->account, charge->pool, charge->mbufs);
	}
}

/* When mlx5 is asked, it frees what has been sent, and then calls full only what it still holds. */
static __rte_noinline void
ask_driver(const struct ethdev_queue *txq)
{
	struct ethdev_budget *state = txq->budget;
	uint32_t held = 0;

	while (held < state->ring_size &&
	       rte_eth_tx_descriptor_status(txq->device_id, txq->index, held) !=
		       RTE_ETH_TX_DESC_DONE)
		held += AT_ONCE;
	credit_all_but(state, held);
	state->asked_at = state->position;
}

static inline bool
charge(struct ethdev_budget *state, const struct rte_mempool *pool, uint32_t mbufs, uint32_t end)
{
	if (state->next - state->oldest > state->mask ||
	    !tack_pool_take(&state->account, pool, mbufs))
		return false;
	state->charges[state->next++ & state->mask] = (struct charge){ pool, mbufs, end };
	return true;
}

/* Takes back the charges for what comes after a position. */
static void
undo_after(struct ethdev_budget *state, uint32_t position)
{
	for (; state->next != state->oldest; state->next--) {
		const struct charge *last = &state->charges[(state->next - 1) & state->mask];

		if ((int32_t)(last->end - position) <= 0)
			break;
		tack_pool_give(&state->account, last->pool, last->mbufs);
	}
}

/* Each segment, and the mbuf to which a clone is attached. */
static bool
charge_packet(struct ethdev_budget *state, struct rte_mbuf *seg, uint32_t end)
{
	for (; seg != NULL; seg = seg->next) {
		if (charge(state, seg->pool, 1, end) &&
		    (!RTE_MBUF_CLONED(seg) ||
		     charge(state, rte_mbuf_from_indirect(seg)->pool, 1, end)))
			continue;
		undo_after(state, end - 1);
		return false;
	}
	return true;
}

/* One that cannot be copied goes as it is: to refuse it would keep the driver from freeing any. */
static struct rte_mbuf *
stand_in_for(const struct ethdev_budget *state, struct rte_mbuf *pkt)
{
	const bool tso = (pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0;
	struct rte_mbuf *copy = NULL;

	if (pkt->pkt_len <= (tso ? state->longest_tso_copy : state->longest_copy))
		copy = rte_pktmbuf_copy(pkt, state->spare->pool, 0, UINT32_MAX);
	return copy != NULL ? copy : pkt;
}

/* A longer chain might never find room, since drivers keep part of the ring until they free. */
static uint32_t
share_of_ring(const struct ethdev_queue *txq)
{
	return txq->descriptors / 4U;
}

static uint16_t
send_some(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count)
{
	struct ethdev_budget *state = txq->budget;
	struct rte_mbuf *going[AT_ONCE];
	uint32_t copied = 0;
	uint16_t sent;

	for (uint16_t i = 0; i < count; i++) {
		const bool as_it_is = pkts[i]->nb_segs <= share_of_ring(txq) &&
				      charge_packet(state, pkts[i], state->position + i + 1);

		going[i] = as_it_is ? pkts[i] : stand_in_for(state, pkts[i]);
		copied |= (uint32_t)(going[i] != pkts[i]) << i;
	}
	sent = rte_eth_tx_burst(txq->device_id, txq->index, going, count);
	state->position += sent;
	undo_after(state, state->position);
	for (uint16_t i = 0; i < count; i++) {
		if ((copied >> i & 1) != 0)
			rte_pktmbuf_free(i < sent ? pkts[i] : going[i]);
		else if (i >= sent)
			pkts[i] = going[i]; /* virtio may have exchanged it, to add a tag */
	}
	return sent;
}

/* Beyond a ring's worth, the spare pool has mbufs for only one long packet, which ends a part. */
static uint16_t
next_part(const struct ethdev_budget *state, struct rte_mbuf *const *pkts, uint16_t count)
{
	uint16_t part = 0;

	while (part < RTE_MIN(count, AT_ONCE))
		if (pkts[part++]->pkt_len > state->room)
			break;
	return part;
}

static __rte_noinline uint16_t
send_each(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t sent = 0, part, taken;

	do {
		part = next_part(txq->budget, pkts + sent, count - sent);
		taken = send_some(txq, pkts + sent, part);
		sent += taken;
		credit_all_but(txq->budget, txq->budget->ring_size);
	} while (taken == part && sent < count);
	return sent;
}

uint16_t
ethdev_budget_send(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count,
		   const struct rte_mempool *pool)
{
	struct ethdev_budget *state = txq->budget;
	uint16_t sent;

	if (state->position - state->asked_at >= ASK_EVERY && ethdev_has(txq->device, ETHDEV_MLX5))
		ask_driver(txq);
	if (unlikely(pool == NULL || !charge(state, pool, count, state->position + count)))
		return send_each(txq, pkts, count);
	sent = rte_eth_tx_burst(txq->device_id, txq->index, pkts, count);
	state->position += sent;
	if (unlikely(sent < count)) {
		struct charge *last = &state->charges[(state->next - 1) & state->mask];

		tack_pool_give(&state->account, pool, count - sent);
		*last = (struct charge){ pool, sent, state->position };
		state->next -= sent == 0;
	}
	credit_all_but(state, state->ring_size);
	return sent;
}

static uint32_t
parts_of(uint32_t whole, uint32_t part)
{
	return (whole + part - 1) / part;
}

/* Of a copy. Virtio's packed ring corrupts chains that are too long for one descriptor. */
static uint32_t
most_segments(const struct ethdev_queue *txq, uint32_t of_device)
{
	uint32_t most = RTE_MIN(of_device, share_of_ring(txq));

	if (ethdev_has(txq->device, ETHDEV_VIRTIO))
		most = RTE_MIN(most, VIRTIO_INDIRECT_MBUFS);
	return RTE_MAX(most, 1U);
}

/* Sizes the spare mbufs for any packet that the queue may take, at any later MTU. Counts them. */
static uint32_t
plan_copies(struct ethdev_budget *state, const struct ethdev_queue *txq)
{
	const struct ethdev_device *device = txq->device;
	const uint64_t offloads = rte_eth_devices[device->id].data->dev_conf.txmode.offloads;
	const bool chains = (offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0;
	const bool tso = (offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0;
	uint32_t room = device->settings.mtu + TACK_FRAME_OVERHEAD, segments, mbufs;

	/* Without chains, the application's buffers bound its packets. */
	if (chains)
		room = RTE_MAX(room,
			       parts_of(TACK_MAX_FRAME, most_segments(txq, device->max_segments)));
	else if (txq->pool != NULL)
		room = RTE_MAX(room + RTE_PKTMBUF_HEADROOM,
			       (uint32_t)rte_pktmbuf_data_room_size(txq->pool)) -
		       RTE_PKTMBUF_HEADROOM;
	if (tso)
		room = RTE_MAX(room,
			       parts_of(LONGEST_TSO, most_segments(txq, device->max_tso_segments)));
	state->room = RTE_MIN(room, (uint32_t)TACK_MAX_FRAME);
	state->longest_copy = state->longest_tso_copy = state->room;
	if (chains)
		state->longest_copy = TACK_MAX_FRAME;
	if (chains && tso)
		state->longest_tso_copy =
			state->room * most_segments(txq, device->max_tso_segments);
	segments = parts_of(RTE_MAX(state->longest_copy, state->longest_tso_copy), state->room);
	mbufs = state->ring_size * (ethdev_has(device, ETHDEV_VIRTIO) ? segments : 1);
	if (device->conf->txqs[txq->index]->port_segments)
		mbufs += TACK_TSO_MAX_FRAMES + parts_of(LONGEST_TSO, state->room);
	return mbufs + AT_ONCE + segments;
}

int
ethdev_budget_start(const struct ethdev_device *device, struct ethdev_queue *txq)
{
	struct tack_rail_txq *conf = device->conf->txqs[txq->index];
	const uint32_t charges = rte_align32pow2(conf->mbufs + AT_ONCE);
	struct ethdev_budget *state =
		tack_alloc_on_node(sizeof(*state) + charges * sizeof(struct charge), 0, conf->node);

	if (state != NULL) {
		uint32_t spare_mbufs;

		state->ring_size = conf->mbufs;
		spare_mbufs = plan_copies(state, txq);
		state->spare = ethdev_copies_new(spare_mbufs, state->room, conf->node);
	}
	if (state == NULL || state->spare == NULL) {
		ETHDEV_LOG(ERR, device, "cannot set up its queues: %s", rte_strerror(ENOMEM));
		rte_free(state);
		return -ENOMEM;
	}
	state->mask = charges - 1;
	state->account.lcores_only = true;
	txq->budget = state;
	conf->frames_pool = conf->port_segments ? state->spare->pool : NULL;
	return 0;
}

void
ethdev_budget_stop(struct ethdev_queue *txq)
{
	if (txq->budget == NULL)
		return;
	tack_pool_settle(&txq->budget->account);
	ethdev_copies_retire(txq->budget->spare);
	rte_free(txq->budget);
}
