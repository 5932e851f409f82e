/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Receiving on a port= rail: the device's burst, and what the port promises beyond it, which is
 * frames within the MTU, in mbufs of the queue's pool. One lcore for each queue.
 */

#include <string.h>

#include <tack_offload.h>

#include "compat.h"
#include "ethdev_rail.h"
#include "ethdev_summary.h"
#include "mbufs.h"
#include "pool.h"

#define FLUSH_BURST 32
/* A peer may refill a queue as fast as a stop empties it. */
#define MOST_FLUSHED 32768
/* Vector code gives nothing to a shorter burst. */
#define VECTOR_BURST 8
#define DYNAMIC_FLAGS (2 * RTE_MBUF_F_LAST_FREE - RTE_MBUF_F_FIRST_FREE)

static inline uint16_t
held_count(const struct ethdev_queue *rxq)
{
	return atomic_load_explicit(&rxq->held_count, memory_order_relaxed);
}

static inline void
set_held_count(struct ethdev_queue *rxq, uint16_t count)
{
	atomic_store_explicit(&rxq->held_count, count, memory_order_relaxed);
}

static inline uint32_t
longest_frame(const struct ethdev_queue *rxq)
{
	return RTE_MIN(atomic_load_explicit(&rxq->device->longest_rx, memory_order_relaxed),
		       rxq->room);
}

/* Whether the application could take the packet for one that a NIC has put in its buffers. */
static bool
is_own(const struct ethdev_queue *rxq, const struct rte_mbuf *pkt)
{
	bool handed_over = ethdev_has(rxq->device, ETHDEV_HANDS_OVER);

	if (pkt->nb_segs > 1 && rxq->room != UINT32_MAX)
		return false;
	for (; pkt != NULL; pkt = pkt->next)
		if (pkt->pool != rxq->pool ||
		    (handed_over && (rte_mbuf_refcnt_read(pkt) != 1 || !RTE_MBUF_DIRECT(pkt))))
			return false;
	return true;
}

/* Delivers from the held packets, as far as there are mbufs for those that must be copied. */
static __rte_noinline uint16_t
deliver_held(struct ethdev_queue *rxq, struct rte_mbuf **pkts, uint16_t room)
{
	uint16_t held = held_count(rxq), done, count = 0;
	uint32_t longest = longest_frame(rxq);

	for (done = 0; done < held && count < room; done++) {
		struct rte_mbuf *pkt = rxq->held[done];

		if (pkt->pkt_len > longest) {
			rte_pktmbuf_free(pkt);
			tack_count_drops(&rxq->rx->drops[TACK_RX_DROP_TOO_LONG], 1);
			continue;
		}
		if (!is_own(rxq, pkt)) {
			pkt = rte_pktmbuf_copy(pkt, rxq->pool, 0, UINT32_MAX);
			if (pkt == NULL) {
				rxq->rx->no_mbuf++;
				break;
			}
			rte_pktmbuf_free(rxq->held[done]);
		}
		if (ethdev_has(rxq->device, ETHDEV_HANDS_OVER))
			pkt->ol_flags &= DYNAMIC_FLAGS | RTE_MBUF_F_EXTERNAL;
		pkt->port = rxq->port_id;
		rxq->rx->bytes += pkt->pkt_len;
		pkts[count++] = pkt;
	}
	memmove(rxq->held, rxq->held + done, (held - done) * sizeof(struct rte_mbuf *));
	set_held_count(rxq, held - done);
	rxq->rx->full_cqes += count;
	return count;
}

static void
hold_some(struct ethdev_queue *rxq)
{
	set_held_count(rxq, rte_eth_rx_burst(rxq->device_id, rxq->index, rxq->held, VECTOR_BURST));
}

static __rte_noinline uint16_t
receive_few(struct ethdev_queue *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	hold_some(rxq);
	return deliver_held(rxq, pkts, count);
}

static __rte_noinline uint16_t
hold_and_deliver(struct ethdev_queue *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	memcpy(rxq->held, pkts, count * sizeof(struct rte_mbuf *));
	set_held_count(rxq, count);
	return deliver_held(rxq, pkts, count);
}

static __rte_always_inline uint16_t
receive(struct ethdev_queue *rxq, struct rte_mbuf **pkts, uint16_t count, bool handed_over)
{
	if (unlikely(ethdev_is_blocked(rxq, ETHDEV_DISABLED | ETHDEV_IDLE)))
		return 0;
	if (unlikely(held_count(rxq) != 0))
		return deliver_held(rxq, pkts, count);

	size_t received = rte_eth_rx_burst(rxq->device_id, rxq->index, pkts,
					   RTE_MIN(count, ETHDEV_MOST_HELD));

	if (received == 0)
		return unlikely(count < rxq->least_burst) ? receive_few(rxq, pkts, count) : 0;

	struct ethdev_summary all;

	if (unlikely(!ethdev_summarize(&all, pkts, received, ETHDEV_CHECK_POOL | ETHDEV_SET_PORT,
				       rxq->pool, rxq->port_id) ||
		     all.longest > longest_frame(rxq)))
		return hold_and_deliver(rxq, pkts, received);
	/* The sender's owners, chain and flags come with its mbuf. */
	if (handed_over && unlikely((all.owners | all.segments) != 1 ||
				    (all.flags & (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)) != 0))
		return hold_and_deliver(rxq, pkts, received);
	if (handed_over && unlikely((all.flags & ~DYNAMIC_FLAGS) != 0)) {
#pragma GCC unroll 8
		for (size_t i = 0; i < received; i++)
			pkts[i]->ol_flags &= DYNAMIC_FLAGS;
	}
	rxq->rx->full_cqes += received;
	rxq->rx->bytes += all.bytes;
	return received;
}

static uint16_t
receive_plain(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return receive(queue, pkts, count, false);
}

static uint16_t
receive_handed_over(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return receive(queue, pkts, count, true);
}

static uint16_t
receive_checked(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	const struct ethdev_queue *rxq = queue;

	count = receive_plain(queue, pkts, count);
	if (rxq->checks != 0)
		tack_rx_recheck(pkts, count, rxq->checks);
	/* Mlx5's vector code claims a hash, of 0, even for a packet that it has not hashed. */
	for (uint16_t i = 0; ethdev_has(rxq->device, ETHDEV_MLX5) && i < count; i++)
		if (pkts[i]->hash.rss == 0)
			pkts[i]->ol_flags &= ~RTE_MBUF_F_RX_RSS_HASH;
	return count;
}

tack_burst_t
ethdev_rx_prepare(struct ethdev_queue *rxq, uint64_t offloads)
{
	const struct ethdev_device *device = rxq->device;

	rxq->room = tack_mbuf_room(rxq->pool);
	if ((offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0 || ethdev_has(device, ETHDEV_ANY_LENGTH))
		rxq->room = UINT32_MAX;
	if (!ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_TACK))
		rxq->least_burst = VECTOR_BURST;
	if ((offloads & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM) != 0)
		rxq->checks |= RTE_MBUF_F_RX_IP_CKSUM_MASK;
	if ((offloads & (RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)) != 0)
		rxq->checks |= RTE_MBUF_F_RX_L4_CKSUM_MASK;
	if (ethdev_has(device, ETHDEV_HANDS_OVER))
		return receive_handed_over;
	if (ethdev_has(device, ETHDEV_TACK))
		return receive_plain;
	return rxq->checks != 0 || ethdev_has(device, ETHDEV_MLX5) ? receive_checked
								   : receive_plain;
}

int
ethdev_rxq_waiting(void *queue)
{
	const struct ethdev_queue *rxq = queue;
	int held = held_count(rxq), waiting;

	if (ethdev_is(rxq->device, ETHDEV_IDLE))
		return 0;
	waiting = TACK_HAS_CALL(rxq->device_id, rx_queue_count, rte_eth_queue_count_dummy)
			  ? rte_eth_rx_queue_count(rxq->device_id, rxq->index)
			  : -ENOTSUP;
	/* A ring that was rounded down still looks full when it is. */
	if (waiting >= rxq->descriptors)
		waiting = RTE_MAX(waiting, rxq->asked);
	return held > 0 ? held + RTE_MAX(waiting, 0) : waiting;
}

/* Virtio has no count, and that of mlx5 leaves out what it has decompressed. */
bool
ethdev_rxq_has_packets(struct ethdev_queue *rxq)
{
	if (ethdev_is_blocked(rxq, ETHDEV_DISABLED | ETHDEV_IDLE))
		return false;
	if (held_count(rxq) == 0)
		hold_some(rxq);
	return held_count(rxq) != 0;
}

/* A driver frees what is waiting without a word, so receive it and count it. */
void
ethdev_rxq_flush(struct ethdev_queue *rxq)
{
	const struct ethdev_device *device = rxq->device;
	unsigned int flushed, count = FLUSH_BURST;
	struct rte_mbuf *pkts[FLUSH_BURST];

	pthread_mutex_lock(&ethdev_rings_lock);
	flushed = held_count(rxq);
	rte_pktmbuf_free_bulk(rxq->held, flushed);
	set_held_count(rxq, 0);
	pthread_mutex_unlock(&ethdev_rings_lock);
	if (rxq->stopped || ethdev_has(device, ETHDEV_KEEPS_PACKETS) ||
	    ethdev_is_blocked(rxq, ETHDEV_OUT_OF_REACH))
		count = 0;
	while (count > 0 && flushed < MOST_FLUSHED) {
		count = rte_eth_rx_burst(rxq->device_id, rxq->index, pkts, FLUSH_BURST);
		rte_pktmbuf_free_bulk(pkts, count);
		flushed += count;
	}
	tack_count_drops(&rxq->rx->drops[TACK_RX_DROP_FLUSHED], flushed);
}

/* The driver takes mbufs as well as frees them, beside the bursts of other queues. */
static bool
suits_any_thread(const struct rte_mempool *pool)
{
	return tack_pool_any_thread_may_free(pool) && (pool->flags & RTE_MEMPOOL_F_SC_GET) == 0 &&
	       strcmp(rte_mempool_get_ops(pool->ops_index)->name, "ring_mp_sc") != 0;
}

void
ethdev_drain_stopped(const struct ethdev_device *device)
{
	for (uint16_t i = 0; i < device->rxq_count && !ethdev_is(device, ETHDEV_IDLE); i++)
		if (!device->rxqs[i]->running && suits_any_thread(device->rxqs[i]->pool))
			ethdev_rxq_flush(device->rxqs[i]);
}
