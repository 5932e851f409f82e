/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A steering table compiled for bursts. A classifier never changes, so any number of threads may
 * use one at once. It lives in the process's heap, and needs no EAL.
 */

#ifndef TACK_CLASSIFY_H
#define TACK_CLASSIFY_H

#include <stddef.h>
#include <stdint.h>

#include <rte_mbuf.h>

#include "tack_steering.h"

/* The most packets in one call. */
#define TACK_CLASSIFY_BURST 64

struct tack_classifier;

/*
 * Compiles a table's bytes, which need no alignment and no trust: they are copied once, then
 * checked. Returns 0, -ENOMEM, or -EINVAL; on failure *why, if `why` is not NULL, gives the cause.
 */
int tack_classifier_create(const void *bytes, size_t length, struct tack_classifier **classifier,
			   const char **why);
/* Accepts NULL. */
void tack_classifier_free(struct tack_classifier *classifier);

/* TACK_JOB_* bits. Without QUEUE and HASH, a sender need not classify. */
unsigned int tack_classifier_jobs(const struct tack_classifier *classifier);
/* The checked copy of the table: tack_steering_size() bytes of it. */
const struct tack_steering *tack_classifier_table(const struct tack_classifier *classifier);

/* Where each packet of a burst belongs. Entries beyond the burst may be overwritten. */
struct tack_placement {
	uint32_t hash[TACK_CLASSIFY_BURST];
	uint8_t queue[TACK_CLASSIFY_BURST];
	uint64_t hashed; /* bit i: hash[i] applies */
};

/*
 * For a sender: finds each packet's queue and hash, and writes nothing to the mbufs. A packet that
 * neither a rule nor RSS places gets `default_queue`, through tack_steering_unplaced(). Filters
 * and drops are left to the receiver.
 */
void tack_classify_tx(const struct tack_classifier *classifier, struct rte_mbuf *const *pkts,
		      uint16_t count, uint8_t default_queue, struct tack_placement *placement);

struct tack_rule_hits {
	uint64_t packets;
	uint64_t bytes;
};

/* One receiver's part in classifying. Only its own thread writes it. */
struct tack_rx_classify {
	unsigned int jobs;	     /* the TACK_JOB_* bits to do */
	uint8_t default_queue;	     /* for TACK_JOB_QUEUE */
	struct tack_rule_hits *hits; /* TACK_MAX_RULES of them, by slot; NULL counts nothing */

	/* Packets freed. These only grow. */
	uint64_t address_drops;
	uint64_t vlan_drops;
	uint64_t rule_drops;
};

/*
 * For a receiver: frees what a filter or a rule refuses, closes the gaps, and returns how many
 * packets remain. Sets their mark and hash, and with TACK_JOB_QUEUE fills in `queues`, which may
 * otherwise be NULL. A VLAN tag that was stripped into the mbuf still counts. Any count will do.
 */
uint16_t tack_classify_rx(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
			  struct rte_mbuf **pkts, uint16_t count, uint8_t *queues);

#endif /* TACK_CLASSIFY_H */
