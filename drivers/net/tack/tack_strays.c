/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Watches for packets that a device has misjudged. tack_strays.h says who may call what. */

#include "tack_strays.h"
#include "tack_notify.h"

/* On a plain queue the rail counts the bytes, and it counted these when it gave them. */
static void
count_bytes(const struct tack_source *source, const struct rte_mbuf *pkt, bool delivered)
{
	if (source->poller->plain == source)
		source->poller->bytes += delivered ? pkt->pkt_len : -(uint64_t)pkt->pkt_len;
}

static __rte_noinline uint16_t
set_aside(struct tack_source *source, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_port *port = source->poller->port;
	const struct tack_classifier *classifier = port->tables.rails[source->rail_index];
	uint16_t kept = 0, strays = 0;

	for (uint16_t i = 0; i < count; i++) {
		if ((pkts[i]->ol_flags & source->trusted_flag) != 0 ||
		    likely(!tack_classify_is_stray(classifier, pkts[i]))) {
			pkts[kept++] = pkts[i];
			continue;
		}
		count_bytes(source, pkts[i], false);
		source->strays[strays++] = pkts[i];
	}
	if (unlikely(strays != 0)) {
		atomic_store_explicit(&source->stray_count, strays, memory_order_relaxed);
		tack_port_notify(port, TACK_EVENT_REPLAN);
	}
	return kept;
}

static __rte_noinline uint16_t
release(struct tack_source *source, struct rte_mbuf **pkts, uint16_t count)
{
	const uint16_t waiting = tack_stray_count(source);

	if (source->watched) {
		/* Again, in case the plan has failed. */
		tack_port_notify(source->poller->port, TACK_EVENT_REPLAN);
		return 0;
	}
	count = RTE_MIN(count, waiting);
	for (uint16_t i = 0; i < waiting; i++) {
		if (i < count)
			count_bytes(source, source->strays[i], true);
		*(i < count ? &pkts[i] : &source->strays[i - count]) = source->strays[i];
	}
	atomic_store_explicit(&source->stray_count, waiting - count, memory_order_relaxed);
	return count;
}

static uint16_t
watch(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_source *source = queue;
	uint64_t flags = source->trusted_flag;

	if (unlikely(tack_stray_count(source) != 0))
		return release(source, pkts, count);
	if (unlikely(!source->watched))
		return source->rail.burst(source->rail.queue, pkts, count);
	count = source->rail.burst(source->rail.queue, pkts,
				   RTE_MIN(count, (uint16_t)TACK_WATCHED_BURST));
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		flags &= pkts[i]->ol_flags;
	return likely(flags != 0) || count == 0 ? count : set_aside(source, pkts, count);
}

void
tack_strays_notice(struct tack_port *port, unsigned int rail)
{
	struct tack_port_rail *owner = &port->rails[rail];

	for (uint16_t i = 0; !owner->strayed && i < owner->conf.rxq_count; i++) {
		if (tack_stray_count(port->rxqs[i]->sources[rail]) == 0)
			continue;
		owner->strayed = true;
		TACK_PORT_LOG(
			NOTICE, port,
			"%s cannot look into some of its packets, such as MPLS, PPPoE or GTP-U; "
			"RSS and rules now run in software",
			owner->rail.name);
	}
}

void
tack_strays_plan(const struct tack_port *port, struct tack_source *source)
{
	const struct tack_port_rail *owner = &port->rails[source->rail_index];
	const struct tack_classifier *classifier = port->tables.rails[source->rail_index];
	const struct tack_steering *table = tack_classifier_table(classifier);
	const unsigned int jobs = tack_classifier_jobs(classifier) & tack_trusted_jobs(owner);
	const bool anywhere = table->rules != NULL || tack_classifier_doubts_hashes(classifier);

	/* A device puts what it cannot hash on its first queue, or where a hash of 0 leads. */
	source->watched = !owner->rail.caps.classifies && (jobs & TACK_STEERING_JOBS) != 0 &&
			  (anywhere || source->index == 0 ||
			   owner->rx_users[source->index] == table->rss[0].table[0]);
	source->trusted_flag = anywhere ? 0 : RTE_MBUF_F_RX_RSS_HASH;
	source->burst = source->rail.burst;
	source->queue = source->rail.queue;
	if (source->watched || tack_stray_count(source) != 0) {
		source->burst = watch;
		source->queue = source;
	}
}

void
tack_strays_discard(struct tack_source *source)
{
	const uint16_t count = atomic_exchange(&source->stray_count, 0);

	if (count == 0)
		return;
	rte_pktmbuf_free_bulk(source->strays, count);
	tack_count_drops(&source->poller->losses[TACK_LOSS_QUEUE_STOPPED], count);
}
