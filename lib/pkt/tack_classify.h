/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A steering table compiled for bursts. A classifier never changes, though its rules do, so any
 * number of threads may use one at once. It lives in the process's heap, and needs no EAL.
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

/* Returns 0, -ENOMEM, or -EINVAL; on failure *why, if `why` is not NULL, gives the cause. */
int tack_classifier_create(const struct tack_steering *table, struct tack_classifier **classifier,
			   const char **why);

/* A peer's table. Nothing here needs trust, and the bytes no alignment. */
struct tack_peer_steering {
	const void *bytes; /* they are copied once, then checked */
	size_t length;
	int rules_file;	      /* or -1; it stays the caller's */
	unsigned int senders; /* threads that will classify, up to TACK_STEERING_MAX_QUEUES */
};

/* Likewise. */
int tack_classifier_import(const struct tack_peer_steering *peer,
			   struct tack_classifier **classifier, const char **why);
/* Accepts NULL. */
void tack_classifier_free(struct tack_classifier *classifier);

/* TACK_JOB_* bits. Without QUEUE and HASH, a sender need not classify. */
unsigned int tack_classifier_jobs(const struct tack_classifier *classifier);
/* The checked copy of the table. */
const struct tack_steering *tack_classifier_table(const struct tack_classifier *classifier);

/* One thread's memory of recent flows and their rules. Only the parts in use take memory. */
struct tack_matcher;

/* Returns NULL for want of memory. */
struct tack_matcher *tack_matcher_create(void);
/* Accepts NULL. */
void tack_matcher_free(struct tack_matcher *matcher);

/* Where each packet of a burst belongs. Entries beyond the burst may be overwritten. */
struct tack_placement {
	uint32_t hash[TACK_CLASSIFY_BURST];
	uint8_t queue[TACK_CLASSIFY_BURST];
	uint64_t hashed; /* bit i: hash[i] applies */

	/* Unless this is 0: each packet's rule, or TACK_NO_RULE, in that version of the rules. */
	uint64_t rules_version;
	uint32_t rules[TACK_CLASSIFY_BURST];
};

/*
 * For one of an imported table's senders: finds each packet's queue and hash, and writes nothing to
 * the mbufs. A packet that neither a rule nor RSS places gets `default_queue`, through
 * tack_steering_unplaced(). Filters and drops are left to the receiver.
 */
void tack_classify_tx(const struct tack_classifier *classifier, unsigned int sender,
		      struct rte_mbuf *const *pkts, uint16_t count, uint8_t default_queue,
		      struct tack_placement *placement);

struct tack_rule_hits {
	uint64_t packets;
	uint64_t bytes;
};

/* One receiver's part in classifying. Only its own thread writes it. */
struct tack_rx_classify {
	unsigned int jobs;	      /* the TACK_JOB_* bits to do */
	uint8_t default_queue;	      /* for TACK_JOB_QUEUE */
	struct tack_rule_hits *hits;  /* TACK_RULE_SLOTS of them; NULL counts nothing */
	struct tack_matcher *matcher; /* needed if there are rules */
	/* If not 0: a sender has put each packet's rule, as of this version, in hash.fdir.hi. */
	uint64_t matched_in;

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

/*
 * Whether a NIC's own RSS and rules may have misjudged a packet, by not seeing the headers that
 * count here. A NIC is taken to know TACK_RSS_COMMON, and one plain tunnel of VXLAN, GENEVE or GRE.
 */
bool tack_classify_is_stray(const struct tack_classifier *classifier, const struct rte_mbuf *pkt);
/* Whether such a packet may be one that the NIC has hashed. */
bool tack_classifier_doubts_hashes(const struct tack_classifier *classifier);

#endif /* TACK_CLASSIFY_H */
