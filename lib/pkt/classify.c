/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Compiles a steering table, and runs it on bursts. Running it changes nothing in it. */

#include "tack_classify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "match.h"
#include "parse.h"
#include "toeplitz.h"
#include "tunnel.h"

/* Room for every address with most slots empty. */
#define ADDRESS_SLOT_BITS 10
#define ADDRESS_SLOTS (1U << ADDRESS_SLOT_BITS)
#define VLAN_ID_MASK (TACK_VLAN_IDS - 1)

struct tack_classifier {
	struct tack_steering *table;
	unsigned int jobs;
	bool rules_place;			      /* some rule has a queue or an RSS action */
	struct tack_toeplitz *toeplitz[TACK_MAX_RSS]; /* of those in use */
	struct tack_matcher matcher;
	uint64_t addresses[ADDRESS_SLOTS]; /* an open hash table, 0 where empty */
};

/* Where one packet belongs. */
struct place {
	uint32_t hash;
	uint8_t queue;
	bool hashed;
};

static inline uint64_t
address_value(const void *address)
{
	uint32_t front;
	uint16_t back;

	memcpy(&front, address, sizeof(front));
	memcpy(&back, (const uint8_t *)address + sizeof(front), sizeof(back));
	return (uint64_t)back << 32 | front;
}

/* The slot that holds the address, or the empty one where it would go. */
static inline uint32_t
address_slot(const struct tack_classifier *classifier, uint64_t value)
{
	uint32_t at = value * UINT64_C(0x9e3779b97f4a7c15) >> (64 - ADDRESS_SLOT_BITS);

	while (classifier->addresses[at] != value && classifier->addresses[at] != 0)
		at = (at + 1) % ADDRESS_SLOTS;
	return at;
}

static void
add_addresses(struct tack_classifier *classifier, const struct rte_ether_addr *list, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		uint64_t value = address_value(&list[i]);

		classifier->addresses[address_slot(classifier, value)] = value;
	}
}

static int
add_rss(struct tack_classifier *classifier, unsigned int index)
{
	if (classifier->toeplitz[index] != NULL)
		return 0;
	classifier->toeplitz[index] = malloc(sizeof(struct tack_toeplitz));
	if (classifier->toeplitz[index] == NULL)
		return -ENOMEM;
	tack_toeplitz_init(classifier->toeplitz[index], &classifier->table->rss[index]);
	return 0;
}

static int
compile(struct tack_classifier *classifier)
{
	static const struct rte_ether_addr broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
	const struct tack_steering *table = classifier->table;

	classifier->jobs = tack_steering_jobs(table);
	add_addresses(classifier, &broadcast, 1);
	add_addresses(classifier, table->addresses, TACK_MAX_ADDRESSES);
	add_addresses(classifier, table->multicast, table->multicast_count);
	if (table->rss[0].types != 0 && add_rss(classifier, 0) != 0)
		return -ENOMEM;
	for (uint32_t i = 0; i < table->rule_count; i++) {
		const struct tack_rule *rule = &table->rules[i];

		if ((rule->actions & (TACK_ACTION_QUEUE | TACK_ACTION_RSS)) != 0)
			classifier->rules_place = true;
		if ((rule->actions & TACK_ACTION_RSS) != 0 && add_rss(classifier, rule->rss) != 0)
			return -ENOMEM;
	}
	return tack_matcher_build(&classifier->matcher, table);
}

/* Returns 0, or a negative errno with, if the table is at fault, the cause. */
static int
load(struct tack_classifier *classifier, const void *bytes, size_t length, const char **fault)
{
	if (length < offsetof(struct tack_steering, rules) ||
	    length > sizeof(struct tack_steering)) {
		*fault = TACK_WRONG_LENGTH;
		return -EINVAL;
	}
	classifier->table = malloc(length);
	if (classifier->table == NULL)
		return -ENOMEM;
	memcpy(classifier->table, bytes, length);
	*fault = tack_steering_check(classifier->table, length);
	return *fault != NULL ? -EINVAL : compile(classifier);
}

int
tack_classifier_create(const void *bytes, size_t length, struct tack_classifier **classifier,
		       const char **why)
{
	struct tack_classifier *made = calloc(1, sizeof(*made));
	const char *fault = NULL;
	int ret = made != NULL ? load(made, bytes, length, &fault) : -ENOMEM;

	if (ret == 0) {
		*classifier = made;
		return 0;
	}
	tack_classifier_free(made);
	if (why != NULL)
		*why = fault != NULL ? fault : "out of memory";
	return ret;
}

void
tack_classifier_free(struct tack_classifier *classifier)
{
	if (classifier == NULL)
		return;
	tack_matcher_free(&classifier->matcher);
	for (unsigned int i = 0; i < TACK_MAX_RSS; i++)
		free(classifier->toeplitz[i]);
	free(classifier->table);
	free(classifier);
}

unsigned int
tack_classifier_jobs(const struct tack_classifier *classifier)
{
	return classifier->jobs;
}

const struct tack_steering *
tack_classifier_table(const struct tack_classifier *classifier)
{
	return classifier->table;
}

static __rte_noinline bool
hash_inner(const struct tack_toeplitz *toeplitz, const struct rte_mbuf *pkt, uint32_t *hash)
{
	struct tack_flow_key key;

	return tack_parse_inner_key(pkt, &key) && tack_toeplitz_key(toeplitz, &key, hash);
}

static inline bool
looks_inside(const struct tack_toeplitz *toeplitz)
{
	return unlikely((toeplitz->rss->types & TACK_RSS_INNER) != 0);
}

/* `rule` may be NULL. */
static inline struct place
place_key(const struct tack_classifier *classifier, const struct rte_mbuf *pkt,
	  const struct tack_flow_key *key, const struct tack_rule *rule, uint8_t default_queue)
{
	unsigned int actions = rule != NULL ? rule->actions : 0;
	bool own_rss = (actions & TACK_ACTION_RSS) != 0;
	const struct tack_toeplitz *toeplitz = classifier->toeplitz[own_rss ? rule->rss : 0];
	struct place place = { 0 };

	place.hashed = toeplitz != NULL &&
		       ((looks_inside(toeplitz) && hash_inner(toeplitz, pkt, &place.hash)) ||
			tack_toeplitz_key(toeplitz, key, &place.hash));
	if ((actions & TACK_ACTION_QUEUE) != 0)
		place.queue = rule->queue;
	/* A rule's packets stay among its queues, hash or none. */
	else if (place.hashed || (own_rss && toeplitz != NULL))
		place.queue = toeplitz->rss->table[place.hash % TACK_RSS_TABLE_SIZE];
	else
		place.queue = tack_steering_unplaced(classifier->table, default_queue);
	return place;
}

/* Places, one by one, the packets whose bits are set. */
static __rte_noinline void
place_each(const struct tack_classifier *classifier, struct rte_mbuf *const *pkts, uint64_t left,
	   uint8_t default_queue, struct tack_placement *placement)
{
	struct tack_flow_key keys[TACK_CLASSIFY_BURST];

	/* All keys first: a wide load from a key would stall on its recent narrow stores. */
	for (uint64_t bits = left; bits != 0; bits &= bits - 1)
		tack_parse_key(pkts[rte_bsf64(bits)], &keys[rte_bsf64(bits)]);
	for (; left != 0; left &= left - 1) {
		unsigned int i = rte_bsf64(left);
		const struct tack_rule *rule =
			classifier->rules_place ? tack_matcher_find(&classifier->matcher, &keys[i])
						: NULL;
		struct place place = place_key(classifier, pkts[i], &keys[i], rule, default_queue);

		placement->hash[i] = place.hash;
		placement->queue[i] = place.queue;
		placement->hashed |= (uint64_t)place.hashed << i;
	}
}

void
tack_classify_tx(const struct tack_classifier *classifier, struct rte_mbuf *const *pkts,
		 uint16_t count, uint8_t default_queue, struct tack_placement *placement)
{
	const struct tack_toeplitz *toeplitz = classifier->toeplitz[0];

	placement->hashed = 0;
	if (unlikely(count == 0))
		return;
	if (toeplitz != NULL && !classifier->rules_place && !looks_inside(toeplitz))
		placement->hashed = toeplitz->place_plain(toeplitz, pkts, count, placement);

	uint64_t left = RTE_LEN2MASK(count, uint64_t) & ~placement->hashed;

	if (left != 0)
		place_each(classifier, pkts, left, default_queue, placement);
}

static inline bool
address_passes(const struct tack_classifier *classifier, const struct tack_frame *frame)
{
	uint8_t scratch[RTE_ETHER_ADDR_LEN];
	const uint8_t *address = tack_frame_read(frame, 0, sizeof(scratch), scratch);

	if (address == NULL)
		return false;
	if ((address[0] & RTE_ETHER_GROUP_ADDR) != 0 &&
	    (classifier->table->filters & TACK_FILTER_ALL_MULTICAST) != 0)
		return true;
	return classifier->addresses[address_slot(classifier, address_value(address))] != 0;
}

static inline bool
vlan_passes(const struct tack_classifier *classifier, const struct tack_frame *frame)
{
	uint16_t id = frame->chain->vlan_tci & VLAN_ID_MASK;

	if ((frame->chain->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) == 0) {
		rte_be16_t scratch[2];
		const unaligned_uint16_t *bytes =
			tack_frame_read(frame, 2 * RTE_ETHER_ADDR_LEN, sizeof(scratch), scratch);

		if (bytes == NULL)
			return true;
		memmove(scratch, bytes, sizeof(scratch));
		id = tack_is_vlan(scratch[0]) ? rte_be_to_cpu_16(scratch[1]) & VLAN_ID_MASK : 0;
	}
	return id == 0 || tack_steering_has_vlan(classifier->table, id);
}

static uint16_t
filter(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
       struct rte_mbuf **pkts, uint16_t count)
{
	unsigned int jobs = rx->jobs & classifier->jobs;
	uint16_t kept = 0;

	for (uint16_t i = 0; i < count; i++) {
		struct tack_frame frame = tack_frame_of(pkts[i]);

		if ((jobs & TACK_JOB_ADDRESS) != 0 && !address_passes(classifier, &frame)) {
			rx->address_drops++;
			rte_pktmbuf_free(pkts[i]);
		} else if ((jobs & TACK_JOB_VLAN) != 0 && !vlan_passes(classifier, &frame)) {
			rx->vlan_drops++;
			rte_pktmbuf_free(pkts[i]);
		} else {
			pkts[kept++] = pkts[i];
		}
	}
	return kept;
}

static inline void
deliver(unsigned int jobs, struct place place, struct rte_mbuf *pkt, uint8_t *queues, uint16_t at)
{
	if ((jobs & TACK_JOB_QUEUE) != 0)
		queues[at] = place.queue;
	if ((jobs & TACK_JOB_HASH) == 0)
		return;
	pkt->hash.rss = place.hash;
	pkt->ol_flags &= ~RTE_MBUF_F_RX_RSS_HASH;
	pkt->ol_flags |= place.hashed ? RTE_MBUF_F_RX_RSS_HASH : 0;
}

/* Returns whether the packet remains. */
static inline bool
act(const struct tack_rule *rule, struct tack_rx_classify *rx, struct rte_mbuf *pkt)
{
	if ((rule->actions & TACK_ACTION_COUNT) != 0 && rx->hits != NULL) {
		struct tack_rule_hits *hits = &rx->hits[tack_rule_slot(rule->id)];
		bool stripped = (pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0;

		hits->packets++;
		hits->bytes += pkt->pkt_len + (stripped ? RTE_VLAN_HLEN : 0);
	}
	if ((rule->actions & TACK_ACTION_DROP) != 0) {
		rx->rule_drops++;
		rte_pktmbuf_free(pkt);
		return false;
	}
	if ((rule->actions & TACK_ACTION_MARK) != 0) {
		pkt->hash.fdir.hi = rule->mark;
		pkt->ol_flags |= RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID;
	}
	return true;
}

/* Likewise for a packet that no rule matches. */
static inline bool
passes_unmatched(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
		 struct rte_mbuf *pkt)
{
	if ((classifier->table->filters & TACK_FILTER_ISOLATED) == 0)
		return true;
	rx->rule_drops++;
	rte_pktmbuf_free(pkt);
	return false;
}

static inline void
parse_received(const struct rte_mbuf *pkt, struct tack_flow_key *key)
{
	tack_parse_key(pkt, key);
	if ((pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) {
		key->layers |= TACK_LAYER_VLAN;
		key->vlan_tci = rte_cpu_to_be_16(pkt->vlan_tci);
	}
}

static uint16_t
receive_by_rules(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
		 struct rte_mbuf **pkts, uint16_t count, uint8_t *queues)
{
	struct tack_flow_key keys[TACK_CLASSIFY_BURST];
	uint16_t kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		const struct tack_flow_key *key = &keys[i % RTE_DIM(keys)];

		/* Keys a burst at a time, for the reason that place_each() gives. */
		if (key == keys)
			for (unsigned int j = 0; j < RTE_DIM(keys) && i + j < count; j++)
				parse_received(pkts[i + j], &keys[j]);

		const struct tack_rule *rule = tack_matcher_find(&classifier->matcher, key);

		if ((rx->jobs & TACK_JOB_ACTIONS) != 0 &&
		    !(rule != NULL ? act(rule, rx, pkts[i])
				   : passes_unmatched(classifier, rx, pkts[i])))
			continue;
		if ((rx->jobs & (TACK_JOB_QUEUE | TACK_JOB_HASH)) != 0)
			deliver(rx->jobs,
				place_key(classifier, pkts[i], key, rule, rx->default_queue),
				pkts[i], queues, kept);
		pkts[kept++] = pkts[i];
	}
	return kept;
}

static void
receive_by_rss(const struct tack_classifier *classifier, const struct tack_rx_classify *rx,
	       struct rte_mbuf **pkts, uint16_t count, uint8_t *queues)
{
	struct tack_placement placement;

	for (unsigned int first = 0; first < count; first += TACK_CLASSIFY_BURST) {
		uint16_t burst = RTE_MIN(count - first, (unsigned int)TACK_CLASSIFY_BURST);

		tack_classify_tx(classifier, pkts + first, burst, rx->default_queue, &placement);
		for (uint16_t i = 0; i < burst; i++) {
			struct place place = { placement.hash[i], placement.queue[i],
					       (placement.hashed >> i & 1) != 0 };

			deliver(rx->jobs, place, pkts[first + i], queues, first + i);
		}
	}
}

uint16_t
tack_classify_rx(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
		 struct rte_mbuf **pkts, uint16_t count, uint8_t *queues)
{
	unsigned int needed = rx->jobs & classifier->jobs;
	bool places = (rx->jobs & (TACK_JOB_QUEUE | TACK_JOB_HASH)) != 0;

	if ((needed & (TACK_JOB_ADDRESS | TACK_JOB_VLAN)) != 0)
		count = filter(classifier, rx, pkts, count);
	if ((needed & TACK_JOB_ACTIONS) != 0 || (places && classifier->rules_place))
		return receive_by_rules(classifier, rx, pkts, count, queues);
	if (places)
		receive_by_rss(classifier, rx, pkts, count, queues);
	return count;
}
