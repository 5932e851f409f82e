/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Hand-off of packets between Rx queues. Each function says whether it is for the queue's burst, or
 * for a holder of the port's lock who has halted the Rx queues.
 */

#ifndef TACK_HANDOFF_H
#define TACK_HANDOFF_H

#include "tack_queue.h"

/*
 * Burst side. Of up to TACK_HANDOFF_BURST packets from a source, keeps the queue's own at the front
 * of `pkts` and returns how many. The rest go to their queues' inboxes, or the source holds them.
 */
uint16_t tack_handoff(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
		      const uint8_t *queues, uint16_t count);
/* Burst side. Likewise for what the source holds; `pkts` has room for `room`. */
uint16_t tack_handoff_retry(struct tack_rxq *rxq, struct tack_source *source,
			    struct rte_mbuf **pkts, uint16_t room);
/* Burst side. Has other queues take over from a watched poller that has paused, and back. */
void tack_handoff_watch(struct tack_rxq *rxq);
/* While halted. Makes the queue's inbox, or an empty one anew if its node or size has changed. */
int tack_handoff_prepare(struct tack_rxq *rxq);
/* While halted. A source's batch, given the queue whose pool it uses. */
unsigned int tack_handoff_batch(const struct tack_rxq *rxq);
/* While halted. The most mbufs that hand-off holds for the queue. */
unsigned int tack_handoff_mbufs(const struct tack_rxq *rxq);
/* While halted. Sends the packets that sources hold where their rails' tables now say. */
void tack_handoff_redirect(struct tack_port *port);
/* While halted. Frees an inbox, which must be empty. */
void tack_handoff_release(struct tack_rxq *rxq);
/* With the port's lock. Names the queues that hold rails up. */
void tack_handoff_log(struct tack_port *port);
/* While halted. These drop and count. */
void tack_handoff_empty_inbox(struct tack_rxq *rxq);
void tack_handoff_empty_source(struct tack_port *port, struct tack_source *source);

#endif /* TACK_HANDOFF_H */
