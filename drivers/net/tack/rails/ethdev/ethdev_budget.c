/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps the Tx ring of a NIC or of virtio within the pools' budgets. Such a driver frees a packet
 * in some later burst, and does not say when. So a packet stays on the queue's account until a
 * ring's worth of others have followed it, and one that the budget does not cover is sent as a
 * copy.
 *
 * ethdev_budget_send() belongs to the queue's burst. The rest is control side, with the lock.
 */

#include <rte_errno.h>
#include <rte_malloc.h>

#include "ethdev_rail.h"
#include "memory.h"
#include "pool.h"

#define AT_ONCE 32
/* Packets between two questions to a driver that can tell what it holds. */
#define ASK_EVERY 128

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
	struct rte_mempool *pool = state->spare->pool;
	struct rte_mbuf *copy = NULL;

	if (pkt->pkt_len + RTE_PKTMBUF_HEADROOM <= rte_pktmbuf_data_room_size(pool))
		copy = rte_pktmbuf_copy(pkt, pool, 0, UINT32_MAX);
	return copy != NULL ? copy : pkt;
}

static uint16_t
send_some(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count)
{
	struct ethdev_budget *state = txq->budget;
	struct rte_mbuf *going[AT_ONCE];
	uint32_t copied = 0;
	uint16_t sent;

	for (uint16_t i = 0; i < count; i++) {
		going[i] = charge_packet(state, pkts[i], state->position + i + 1)
				   ? pkts[i]
				   : stand_in_for(state, pkts[i]);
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

static __rte_noinline uint16_t
send_each(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t sent = 0, part, taken;

	do {
		part = RTE_MIN(count - sent, AT_ONCE);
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

int
ethdev_budget_start(const struct ethdev_device *device, struct ethdev_queue *txq)
{
	const struct tack_rail_txq *conf = device->conf->txqs[txq->index];
	const uint32_t charges = rte_align32pow2(conf->mbufs + AT_ONCE);
	struct ethdev_budget *state =
		tack_alloc_on_node(sizeof(*state) + charges * sizeof(struct charge), 0, conf->node);

	if (state != NULL)
		state->spare =
			ethdev_copies_new(conf->mbufs + AT_ONCE,
					  device->settings.mtu + TACK_FRAME_OVERHEAD, conf->node);
	if (state == NULL || state->spare == NULL) {
		ETHDEV_LOG(ERR, device, "cannot set up its queues: %s", rte_strerror(ENOMEM));
		rte_free(state);
		return -ENOMEM;
	}
	state->ring_size = conf->mbufs;
	state->mask = charges - 1;
	state->account.lcores_only = true;
	txq->budget = state;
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
