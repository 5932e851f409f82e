/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sending over net_ring, which keeps the sender's own mbufs until the reader takes them. They count
 * against the queue's descriptors and their pool's budget, and a stop exchanges them for copies.
 *
 * ethdev_ring_send() belongs to the queue's burst. The rest is control side, with the device's
 * lock; `ethdev_rings_lock` comes after that.
 */

#include <stdlib.h>
#include <string.h>

#include <ethdev_driver.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_ring.h>

#include "ethdev_rail.h"
#include "memory.h"
#include "pool.h"

/* For packets that the budget does not cover. */
#define SPARE_MBUFS 255
#define NO_COPIES "no memory for copies: %u unread packets keep their mbufs"

/* Mbufs that are the reader's once it has passed a position. They cannot be looked at by then. */
struct batch {
	const struct rte_mempool *pool;
	uint32_t mbufs;
	uint32_t end;
};

/* The burst writes `oldest`, `next`, `account` and `batches`; control does only when none runs. */
struct ethdev_ring {
	struct rte_ring *ring;
	uint32_t oldest;
	uint32_t next;
	uint32_t mask;
	struct tack_pool_account account;
	struct ethdev_copies *spare;
	char name[RTE_RING_NAMESIZE]; /* empty if rte_ring_lookup() does not know it */
	struct batch batches[];
};

pthread_mutex_t ethdev_rings_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ethdev_device *started[RTE_MAX_ETHPORTS];

/* Pairs with the ring's own release of a tail. */
static inline uint32_t
tail_of(const struct rte_ring_headtail *side)
{
	return __atomic_load_n((const volatile uint32_t *)&side->tail, __ATOMIC_ACQUIRE);
}

/* Readers have claimed the entries before this position, and none after it. */
static uint32_t
claimed(const struct rte_ring *ring)
{
	const volatile void *head = &ring->cons.head;

	if (ring->cons.sync_type == RTE_RING_SYNC_MT_RTS)
		head = &ring->rts_cons.head.val.pos;
	return __atomic_load_n((const volatile uint32_t *)head, __ATOMIC_SEQ_CST);
}

static inline bool
has_reached(uint32_t position, uint32_t mark)
{
	return (int32_t)(position - mark) >= 0;
}

static inline void
credit_what_was_read(struct ethdev_ring *state)
{
	const uint32_t read = tail_of(&state->ring->cons);

	for (; state->oldest != state->next; state->oldest++) {
		const struct batch *batch = &state->batches[state->oldest & state->mask];

		if (!has_reached(read, batch->end))
			break;
		tack_pool_give(&state->account, batch->pool, batch->mbufs);
	}
}

static bool
charge_mbuf(struct ethdev_ring *state, const struct rte_mbuf *mbuf)
{
	if (!tack_pool_take(&state->account, mbuf->pool, 1))
		return false;
	state->batches[state->next++ & state->mask] = (struct batch){ mbuf->pool, 1, 0 };
	return true;
}

/* Each segment, and the mbuf to which a clone is attached. */
static bool
charge_packet(struct ethdev_ring *state, struct rte_mbuf *seg)
{
	for (; seg != NULL; seg = seg->next)
		if (!charge_mbuf(state, seg) ||
		    (RTE_MBUF_CLONED(seg) && !charge_mbuf(state, rte_mbuf_from_indirect(seg))))
			return false;
	return true;
}

static uint32_t
mbufs_of(const struct rte_mbuf *seg)
{
	uint32_t mbufs = 0;

	for (; seg != NULL; seg = seg->next)
		mbufs += RTE_MBUF_CLONED(seg) ? 2 : 1;
	return mbufs;
}

static bool
send_copy(const struct ethdev_queue *txq, struct rte_mbuf *pkt)
{
	struct rte_mbuf *copy;

	if (rte_ring_full(txq->ring->ring))
		return false;
	copy = rte_pktmbuf_copy(pkt, txq->ring->spare->pool, 0, UINT32_MAX);
	if (copy == NULL || rte_eth_tx_burst(txq->device_id, txq->index, &copy, 1) == 0) {
		rte_pktmbuf_free(copy);
		return false;
	}
	rte_pktmbuf_free(pkt);
	return true;
}

static bool
send_packet(const struct ethdev_queue *txq, struct rte_mbuf *pkt)
{
	struct ethdev_ring *state = txq->ring;
	const uint32_t first = state->next, mbufs = mbufs_of(pkt);
	bool covered;

	if (mbufs > txq->asked)
		return send_copy(txq, pkt);
	if (state->account.mbufs + mbufs > txq->asked)
		return false;
	covered = charge_packet(state, pkt);
	if (covered && rte_eth_tx_burst(txq->device_id, txq->index, &pkt, 1) == 1) {
		for (uint32_t i = first; i != state->next; i++)
			state->batches[i & state->mask].end = tail_of(&state->ring->prod);
		return true;
	}
	while (state->next != first)
		tack_pool_give(&state->account, state->batches[--state->next & state->mask].pool,
			       1);
	return !covered && send_copy(txq, pkt);
}

static __rte_noinline uint16_t
send_each(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t sent = 0;

	while (sent < count && send_packet(txq, pkts[sent]))
		sent++;
	return sent;
}

uint16_t
ethdev_ring_send(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count,
		 const struct rte_mempool *pool)
{
	struct ethdev_ring *state = txq->ring;
	uint16_t sent;

	credit_what_was_read(state);
	count = RTE_MIN((uint32_t)count, txq->asked - state->account.mbufs);
	if (unlikely(pool == NULL || !tack_pool_take(&state->account, pool, count)))
		return send_each(txq, pkts, count);
	sent = rte_eth_tx_burst(txq->device_id, txq->index, pkts, count);
	if (unlikely(sent < count))
		tack_pool_give(&state->account, pool, count - sent);
	if (likely(sent > 0))
		state->batches[state->next++ & state->mask] =
			(struct batch){ pool, sent, tail_of(&state->ring->prod) };
	return sent;
}

/* The driver shows a queue's ring only by the address to watch for its packets. */
static struct rte_ring *
ring_of(const struct ethdev_device *device, void *queue)
{
	struct rte_power_monitor_cond condition;

	rte_eth_devices[device->id].dev_ops->get_monitor_addr(queue, &condition);
	return (struct rte_ring *)((uintptr_t)condition.addr -
				   offsetof(struct rte_ring, prod.head));
}

/* A ring goes with the device that made it, which may be another than this one. */
static bool
ring_exists(const struct ethdev_queue *txq)
{
	const struct ethdev_ring *state = txq->ring;

	if (state->name[0] != '\0')
		return rte_ring_lookup(state->name) == state->ring;
	return !ethdev_is(txq->device, ETHDEV_REMOVED | ETHDEV_DESTROYED);
}

unsigned int
ethdev_ring_unread(const struct ethdev_queue *txq)
{
	return ring_exists(txq) ? rte_ring_count(txq->ring->ring) : 0;
}

static struct rte_mbuf **
slot_at(struct rte_ring *ring, uint32_t position)
{
	return (struct rte_mbuf **)(ring + 1) + (position & ring->mask);
}

/* In one segment. It trusts no two fields to agree, since a reader may be freeing the packet. */
static struct rte_mbuf *
copy_of(const struct rte_mbuf *pkt, struct rte_mempool *pool)
{
	struct rte_mbuf *copy = rte_pktmbuf_copy(pkt, pool, 0, 0);

	for (uint16_t left = pkt->nb_segs; copy != NULL && pkt != NULL && left > 0; left--) {
		const uint16_t length = pkt->data_len;
		char *to = rte_pktmbuf_append(copy, length);

		if (to == NULL) {
			rte_pktmbuf_free(copy);
			return NULL;
		}
		memcpy(to, rte_pktmbuf_mtod(pkt, const void *), length);
		pkt = pkt->next;
	}
	return copy;
}

static struct ethdev_copies *
room_for(const struct ethdev_queue *txq, uint32_t packets, uint32_t longest)
{
	struct ethdev_copies *copies =
		ethdev_copies_new(packets, RTE_MIN(longest, UINT16_MAX - RTE_PKTMBUF_HEADROOM + 0U),
				  txq->ring->spare->pool->socket_id);

	if (copies == NULL)
		ETHDEV_LOG(ERR, txq->device, NO_COPIES, packets);
	return copies;
}

/* What a reader has taken from the ring, and has no mbufs of its own for yet. */
static void
exchange_held(const struct ethdev_queue *txq, struct ethdev_queue *rxq)
{
	const uint16_t count = rxq->held_count;
	struct ethdev_copies *copies;
	uint32_t longest = 0;

	for (uint16_t i = 0; i < count; i++)
		longest = RTE_MAX(longest, rxq->held[i]->pkt_len);
	copies = count > 0 ? room_for(txq, count, longest) : NULL;
	for (uint16_t i = 0; copies != NULL && i < count; i++) {
		struct rte_mbuf *copy = copy_of(rxq->held[i], copies->pool);

		if (copy != NULL) {
			rte_pktmbuf_free(rxq->held[i]);
			rxq->held[i] = copy;
		}
	}
	ethdev_copies_retire(copies);
}

/* With `ethdev_rings_lock`. */
static void
bar_readers(const struct ethdev_queue *txq, bool bar)
{
	for (size_t id = 0; id < RTE_DIM(started); id++) {
		const struct ethdev_device *device = started[id];

		for (uint16_t i = 0; device != NULL && i < device->rxq_count; i++) {
			if (device->rxqs[i]->source != txq->ring->ring)
				continue;
			device->rxqs[i]->barred = bar;
			if (bar) {
				device->rail->host->quiesce(device->rail);
				exchange_held(txq, device->rxqs[i]);
			}
		}
	}
}

struct exchange {
	struct rte_mbuf *original;
	struct rte_mbuf *copy;
};

/*
 * The entries change in place, so their order holds whoever else writes to the ring. A reader that
 * is no Tack port cannot be held off. If one claims an entry just as it changes, nobody can tell
 * which of the two mbufs it has, so neither is freed.
 */
static void
exchange_entries(const struct ethdev_queue *txq, struct exchange *entries, uint32_t first,
		 uint32_t count)
{
	struct rte_ring *ring = txq->ring->ring;
	uint32_t unclaimed;

	for (uint32_t i = count; i-- > 0;) {
		struct rte_mbuf *expected = entries[i].original;

		if (entries[i].copy == NULL ||
		    (has_reached(first + i, claimed(ring)) &&
		     __atomic_compare_exchange_n(slot_at(ring, first + i), &expected,
						 entries[i].copy, false, __ATOMIC_SEQ_CST,
						 __ATOMIC_SEQ_CST)))
			continue;
		rte_pktmbuf_free(entries[i].copy);
		entries[i].copy = NULL;
	}
	/* Stands in for the barrier that a lone reader lacks between its claim and its reading. */
	txq->device->rail->host->quiesce(txq->device->rail);
	unclaimed = claimed(ring);
	for (uint32_t i = 0; i < count; i++)
		if (entries[i].copy != NULL && has_reached(first + i, unclaimed))
			rte_pktmbuf_free(entries[i].original);
}

/* With `ethdev_rings_lock`, and Tack's readers barred. */
static void
leave_copies(const struct ethdev_queue *txq)
{
	struct rte_ring *ring = txq->ring->ring;
	const uint32_t end = tail_of(&ring->prod), first = claimed(ring), count = end - first;
	struct ethdev_copies *copies;
	struct exchange *entries;
	uint32_t longest = 0;

	if (has_reached(first, end))
		return;
	entries = calloc(count, sizeof(*entries));
	if (entries == NULL) {
		ETHDEV_LOG(ERR, txq->device, NO_COPIES, count);
		return;
	}
	for (uint32_t i = 0; i < count; i++) {
		entries[i].original = __atomic_load_n(slot_at(ring, first + i), __ATOMIC_RELAXED);
		longest = RTE_MAX(longest, entries[i].original->pkt_len);
	}
	copies = room_for(txq, count, longest);
	if (copies != NULL) {
		for (uint32_t i = 0; i < count; i++)
			if (has_reached(first + i, claimed(ring)))
				entries[i].copy = copy_of(entries[i].original, copies->pool);
		exchange_entries(txq, entries, first, count);
		ethdev_copies_retire(copies);
	}
	free(entries);
}

void
ethdev_ring_give_back(const struct ethdev_queue *txq)
{
	struct ethdev_ring *state = txq->ring;

	pthread_mutex_lock(&ethdev_rings_lock);
	bar_readers(txq, true);
	if (ring_exists(txq)) {
		credit_what_was_read(state);
		if (state->oldest != state->next)
			leave_copies(txq);
	}
	bar_readers(txq, false);
	pthread_mutex_unlock(&ethdev_rings_lock);
	state->oldest = state->next;
	tack_pool_settle(&state->account);
}

static int
prepare_txq(const struct ethdev_device *device, struct ethdev_queue *txq, int node)
{
	const uint32_t batches = rte_align32pow2(txq->asked);
	struct ethdev_ring *state =
		tack_alloc_on_node(sizeof(*state) + batches * sizeof(struct batch), 0, node);

	if (state != NULL)
		state->spare = ethdev_copies_new(SPARE_MBUFS, RTE_MBUF_DEFAULT_DATAROOM, node);
	if (state == NULL || state->spare == NULL) {
		ETHDEV_LOG(ERR, device, "cannot set up its queues: %s", rte_strerror(ENOMEM));
		rte_free(state);
		return -ENOMEM;
	}
	state->ring = ring_of(device, rte_eth_devices[device->id].data->tx_queues[txq->index]);
	state->mask = batches - 1;
	state->account.lcores_only = true;
	if (rte_ring_lookup(state->ring->name) == state->ring)
		memcpy(state->name, state->ring->name, sizeof(state->name));
	txq->ring = state;
	return 0;
}

int
ethdev_ring_start(struct ethdev_device *device)
{
	int ret = 0;

	for (uint16_t i = 0; ret == 0 && i < device->txq_count; i++)
		if (device->txqs[i]->ring == NULL)
			ret = prepare_txq(device, device->txqs[i], device->conf->txqs[i]->node);
	pthread_mutex_lock(&ethdev_rings_lock);
	for (uint16_t i = 0; i < device->rxq_count; i++)
		device->rxqs[i]->source =
			ring_of(device, rte_eth_devices[device->id].data->rx_queues[i]);
	started[device->id] = device;
	pthread_mutex_unlock(&ethdev_rings_lock);
	return ret;
}

void
ethdev_ring_stop(struct ethdev_device *device)
{
	for (uint16_t i = 0; i < device->txq_count; i++)
		if (device->txqs[i]->ring != NULL)
			ethdev_ring_give_back(device->txqs[i]);
	pthread_mutex_lock(&ethdev_rings_lock);
	if (started[device->id] == device)
		started[device->id] = NULL;
	ethdev_copies_retire(NULL);
	for (uint16_t i = 0; i < device->txq_count; i++) {
		if (device->txqs[i]->ring != NULL)
			ethdev_copies_retire(device->txqs[i]->ring->spare);
		rte_free(device->txqs[i]->ring);
	}
	pthread_mutex_unlock(&ethdev_rings_lock);
}
