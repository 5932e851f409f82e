/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sending on a port= rail: the device's burst, kept from what it would lose. One lcore a queue. */

#include <rte_cycles.h>
#include <rte_ip.h>

#include <tack_offload.h>

#include "compat.h"
#include "ethdev_rail.h"
#include "ethdev_summary.h"

/* Many devices report on their descriptors in batches of this many, and never on a part of one. */
#define REPORT_BATCH 32
/* So after this long without a new packet, a queue is taken to be empty. */
#define SETTLE_MS 10
#define SETTLE_POLL_US 100

/* Each thread has its own, without the cost of a thread-local variable in a shared library. */
static inline const void *
this_thread(void)
{
	return __builtin_thread_pointer();
}

static inline uint64_t
total_length(struct rte_mbuf *const *pkts, unsigned int count)
{
	uint64_t bytes = 0;

	for (unsigned int i = 0; i < count; i++)
		bytes += pkts[i]->pkt_len;
	return bytes;
}

static bool
can_send(const struct ethdev_device *device, const struct rte_mbuf *pkt)
{
	uint32_t length = pkt->pkt_len;
	uint16_t segments = device->max_segments;

	if ((pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
		length = RTE_MIN(length, (uint32_t)pkt->l2_len + pkt->l3_len + pkt->l4_len +
						 pkt->tso_segsz);
		segments = device->max_tso_segments;
	}
	if (length < device->shortest_tx || pkt->nb_segs > segments)
		return false;
	if ((pkt->ol_flags & RTE_MBUF_F_TX_VLAN) != 0)
		length += RTE_VLAN_HLEN;
	return length <= atomic_load_explicit(&device->longest_tx, memory_order_relaxed);
}

/* The port refuses or does such a request, so the burst ends before it. */
static bool
is_unoffered(const struct rte_mbuf *pkt)
{
	return (pkt->ol_flags & TACK_TX_SCREENED) != 0 ||
	       (pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM;
}

static void
drop(struct ethdev_queue *txq, struct rte_mbuf *pkt)
{
	rte_pktmbuf_free(pkt);
	tack_count_drops(&txq->tx->drops[TACK_TX_DROP_BAD_PACKET], 1);
}

/* A packet that the device has taken may be free already, so `bytes` is measured first. */
static inline uint16_t
count_sent(struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count, uint16_t sent,
	   uint64_t bytes)
{
	if (unlikely(sent < count))
		bytes -= total_length(pkts + sent, count - sent);
	txq->tx->pointers += sent;
	txq->tx->bytes += bytes;
	return sent;
}

/* Who keeps the mbufs that were sent. */
enum keeper {
	NOBODY, /* or a Tack port, which has budgets of its own */
	RING,
	DRIVER,
};

static inline enum keeper
keeper_of(const struct ethdev_device *device)
{
	if (ethdev_has(device, ETHDEV_HANDS_OVER))
		return RING;
	return ethdev_needs_budget(device) ? DRIVER : NOBODY;
}

/* With a pool, every packet is one direct mbuf of it. */
static __rte_always_inline uint16_t
send_to_device(struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count, enum keeper keeper,
	       const struct rte_mempool *pool)
{
	if (keeper == RING)
		return ethdev_ring_send(txq, pkts, count, pool);
	atomic_store_explicit(&txq->sender, this_thread(), memory_order_relaxed);
	if (keeper == DRIVER)
		return ethdev_budget_send(txq, pkts, count, pool);
	return rte_eth_tx_burst(txq->device_id, txq->index, pkts, count);
}

/* Only for a packet whose request is the device's to do. */
static inline bool
is_written_by_driver(const struct ethdev_queue *txq, const struct rte_mbuf *pkt)
{
	return (pkt->ol_flags & TACK_TX_REQUESTS) != 0 &&
	       TACK_HAS_CALL(txq->device_id, tx_pkt_prepare, rte_eth_tx_pkt_prepare_dummy) &&
	       !ethdev_has(txq->device, ETHDEV_TACK);
}

/* Sends the packets that lead, up to the first that needs more care or that the ring refuses. */
static inline uint16_t
send_sound(struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count, bool prepare,
	   bool *full)
{
	uint16_t ready = 0, sent;
	uint64_t bytes;

	while (ready < count && !is_unoffered(pkts[ready]) && can_send(txq->device, pkts[ready]) &&
	       !(prepare && is_written_by_driver(txq, pkts[ready]) &&
		 !tack_tx_is_writable(pkts[ready])))
		ready++;
	/* Devices differ in what an offload needs in the headers, which users cannot know. */
	if (prepare)
		ready = rte_eth_tx_prepare(txq->device_id, txq->index, pkts, ready);
	for (uint16_t i = 0; prepare && !txq->device->sums_ip && i < ready; i++) {
		/* Virtio segments, but leaves the IPv4 checksum at the 0 that it wrote. */
		if ((pkts[i]->ol_flags & RTE_MBUF_F_TX_IP_CKSUM) != 0) {
			struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(
				pkts[i], struct rte_ipv4_hdr *, pkts[i]->l2_len);

			ip->hdr_checksum = 0;
			ip->hdr_checksum = rte_ipv4_cksum(ip);
		}
	}
	bytes = total_length(pkts, ready);
	sent = send_to_device(txq, pkts, ready, keeper_of(txq->device), NULL);
	*full = sent < ready;
	return count_sent(txq, pkts, ready, sent, bytes);
}

/* The driver would write to a buffer that has another owner. Returns whether it took the packet. */
static bool
send_copy(struct ethdev_queue *txq, struct rte_mbuf *pkt)
{
	struct rte_mbuf *copy;
	int ret = tack_tx_copy(pkt, txq->pool, &copy);
	bool full = ret == -ENOMEM;

	if (ret == 0 && send_sound(txq, &copy, 1, true, &full) == 1) {
		rte_pktmbuf_free(pkt);
		return true;
	}
	if (ret == 0)
		rte_pktmbuf_free(copy);
	if (!full)
		drop(txq, pkt);
	return !full;
}

static __rte_noinline uint16_t
send_with_care(struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count, bool prepare)
{
	uint16_t taken = 0;
	bool full;

	do {
		taken += send_sound(txq, pkts + taken, count - taken, prepare, &full);
		if (likely(taken == count || full) || is_unoffered(pkts[taken]))
			break;
		if (!prepare || !can_send(txq->device, pkts[taken]) ||
		    tack_tx_is_writable(pkts[taken]))
			drop(txq, pkts[taken]);
		else if (!send_copy(txq, pkts[taken]))
			break;
	} while (++taken < count);
	return taken;
}

/* One pass over the packets tells whether all can go as they are. */
static __rte_always_inline uint16_t
send_burst(struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count, enum keeper keeper)
{
	const struct ethdev_device *device = txq->device;
	const bool kept = keeper != NOBODY;
	/* SCTP's bit is in UDP's request too, which then only takes the slower way. */
	const uint64_t odd_flags =
		TACK_TX_SCREENED | RTE_MBUF_F_TX_SCTP_CKSUM | (kept ? RTE_MBUF_F_INDIRECT : 0);
	struct ethdev_summary all;

	if (unlikely(ethdev_is_blocked(txq, ~0U)))
		return 0;

	const struct rte_mempool *pool = kept && count > 0 ? pkts[0]->pool : NULL;

	if (unlikely(!ethdev_summarize(&all, pkts, count, kept ? ETHDEV_CHECK_POOL : 0, pool, 0)))
		return send_with_care(txq, pkts, count, false);
	/* With the second limit, the sum of the lengths fits its lane. */
	if (unlikely(all.longest >
			     atomic_load_explicit(&device->longest_tx, memory_order_relaxed) ||
		     all.longest > UINT16_MAX || all.shortest < device->shortest_tx ||
		     all.segments > (kept ? 1 : device->max_segments) ||
		     (all.flags & odd_flags) != 0))
		return send_with_care(txq, pkts, count, false);
	return count_sent(txq, pkts, count, send_to_device(txq, pkts, count, keeper, pool),
			  all.bytes);
}

static uint16_t
send_plain(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return send_burst(queue, pkts, count, NOBODY);
}

static uint16_t
send_over_ring(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return send_burst(queue, pkts, count, RING);
}

static uint16_t
send_within_budget(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return send_burst(queue, pkts, count, DRIVER);
}

static uint16_t
send_prepared(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct ethdev_queue *txq = queue;

	return unlikely(ethdev_is_blocked(txq, ~0U)) ? 0 : send_with_care(txq, pkts, count, true);
}

tack_burst_t
ethdev_tx_choose(const struct ethdev_device *device, uint64_t offloads)
{
	static const tack_burst_t bursts[] = {
		[NOBODY] = send_plain,
		[RING] = send_over_ring,
		[DRIVER] = send_within_budget,
	};

	return (offloads & ETHDEV_TX_REQUESTS) != 0 ? send_prepared : bursts[keeper_of(device)];
}

/* To the nearest batch. Drivers count offsets from different ends, so it samples all over. */
static unsigned int
unsent(const struct ethdev_queue *txq)
{
	unsigned int busy = 0;

	if (txq->ring != NULL)
		return ethdev_ring_unread(txq);
	if (ethdev_has(txq->device, ETHDEV_MEMIF))
		return ethdev_memif_unread(txq);
	for (unsigned int offset = 0; offset < txq->descriptors; offset += REPORT_BATCH) {
		int status = rte_eth_tx_descriptor_status(txq->device_id, txq->index, offset);

		if (status < 0)
			break;
		busy += status == RTE_ETH_TX_DESC_FULL ? REPORT_BATCH : 0;
	}
	return RTE_MIN(busy, txq->tx->pointers - txq->sent_at_start);
}

unsigned int
ethdev_txq_settle(const struct ethdev_queue *txq)
{
	unsigned int left = unsent(txq), quiet = 0;

	while (left > 0 && quiet++ < SETTLE_MS * US_PER_S / MS_PER_S / SETTLE_POLL_US) {
		unsigned int before = left;

		rte_delay_us_sleep(SETTLE_POLL_US);
		left = unsent(txq);
		quiet = left < before ? 0 : quiet;
	}
	return left;
}

int
ethdev_txq_in_flight(void *queue)
{
	struct ethdev_queue *txq = queue;
	uint64_t sent = __atomic_load_n(&txq->tx->pointers, __ATOMIC_RELAXED);
	uint64_t now = rte_get_timer_cycles();

	if (ethdev_is(txq->device, ETHDEV_IDLE))
		return 0;
	if (!TACK_HAS_CALL(txq->device_id, tx_descriptor_status, rte_eth_descriptor_status_dummy))
		return -ENOTSUP;
	/* No burst reads these two. */
	if (atomic_exchange(&txq->sent_at_look, sent) != sent)
		txq->time_of_look = now;
	if ((int64_t)(now - txq->time_of_look) >
	    (int64_t)(rte_get_timer_hz() / MS_PER_S * SETTLE_MS))
		return 0;
	/* A driver may take its completions when it is asked, as mlx5 does: only the sender may. */
	if (atomic_load_explicit(&txq->sender, memory_order_relaxed) != this_thread() &&
	    !ethdev_has(txq->device, ETHDEV_TACK))
		return RTE_MIN(sent - txq->sent_at_start, txq->descriptors);
	return unsent(txq);
}

int
ethdev_txq_reclaim(void *queue, uint32_t most)
{
	const struct ethdev_queue *txq = queue;

	if (ethdev_is(txq->device, ETHDEV_IDLE))
		return -ENOTSUP;
	return rte_eth_tx_done_cleanup(txq->device_id, txq->index, most);
}
