/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Compiles a steering table, and runs it on bursts. Running it changes nothing in it. */

#include "tack_classify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <tack_shm.h>

#include "match.h"
#include "toeplitz.h"
#include "tunnel.h"

/* Room for every address with most slots empty. */
#define ADDRESS_SLOT_BITS 10
#define ADDRESS_SLOTS (1U << ADDRESS_SLOT_BITS)
#define VLAN_ID_MASK (TACK_VLAN_IDS - 1)

struct tack_classifier {
	struct tack_steering table;
	unsigned int jobs;
	uint32_t rss_types;			      /* of all its RSS together */
	bool rules_place;			      /* some rule can change a queue or a hash */
	const struct tack_rule_memory *rules;	      /* or NULL */
	struct tack_toeplitz *toeplitz[TACK_MAX_RSS]; /* of those in use */
	uint64_t addresses[ADDRESS_SLOTS];	      /* an open hash table, 0 where empty */

	/* For a peer's rules. */
	struct tack_shm_region mapping;
	struct tack_matcher *senders[TACK_STEERING_MAX_QUEUES];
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
compile(struct tack_classifier *classifier, const char **fault)
{
	static const struct rte_ether_addr broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
	const struct tack_steering *table = &classifier->table;

	*fault = tack_steering_check(table);
	if (*fault != NULL)
		return -EINVAL;
	classifier->jobs = tack_steering_jobs(table);
	classifier->rules_place = classifier->rules != NULL && tack_steering_rules_place(table);
	add_addresses(classifier, &broadcast, 1);
	add_addresses(classifier, table->addresses, TACK_MAX_ADDRESSES);
	add_addresses(classifier, table->multicast, table->multicast_count);
	for (unsigned int i = 0; i < TACK_MAX_RSS; i++) {
		if (table->rss[i].types == 0)
			continue;
		classifier->rss_types |= table->rss[i].types;
		classifier->toeplitz[i] = malloc(sizeof(struct tack_toeplitz));
		if (classifier->toeplitz[i] == NULL)
			return -ENOMEM;
		tack_toeplitz_init(classifier->toeplitz[i], &table->rss[i]);
	}
	return 0;
}

static int
hand_over(struct tack_classifier *made, int ret, const char *fault,
	  struct tack_classifier **classifier, const char **why)
{
	if (ret == 0) {
		*classifier = made;
		return 0;
	}
	tack_classifier_free(made);
	if (why != NULL)
		*why = fault != NULL ? fault : "out of memory";
	return ret;
}

int
tack_classifier_create(const struct tack_steering *table, struct tack_classifier **classifier,
		       const char **why)
{
	struct tack_classifier *made = calloc(1, sizeof(*made));
	const char *fault = NULL;
	int ret = -ENOMEM;

	if (made != NULL) {
		made->table = *table;
		made->rules = table->rules != NULL ? tack_rules_memory(table->rules) : NULL;
		ret = compile(made, &fault);
	}
	return hand_over(made, ret, fault, classifier, why);
}

static int
import(struct tack_classifier *made, const struct tack_peer_steering *peer, const char **fault)
{
	if (peer->length != TACK_STEERING_BYTES) {
		*fault = "the table has the wrong length";
		return -EINVAL;
	}
	memcpy(&made->table, peer->bytes, TACK_STEERING_BYTES);
	if (peer->rules_file < 0)
		return compile(made, fault);

	const int ret =
		tack_shm_region_view(&made->mapping, peer->rules_file, sizeof(*made->rules));

	if (ret == -EPERM)
		*fault = "its rules are unsealed or of the wrong size";
	if (ret != 0)
		return ret == -EPERM ? -EINVAL : -ENOMEM;
	made->rules = (const void *)made->mapping.base;
	for (unsigned int i = 0; i < peer->senders; i++) {
		made->senders[i] = tack_matcher_create();
		if (made->senders[i] == NULL)
			return -ENOMEM;
	}
	return compile(made, fault);
}

int
tack_classifier_import(const struct tack_peer_steering *peer, struct tack_classifier **classifier,
		       const char **why)
{
	struct tack_classifier *made = calloc(1, sizeof(*made));
	const char *fault = NULL;
	const int ret = made != NULL ? import(made, peer, &fault) : -ENOMEM;

	return hand_over(made, ret, fault, classifier, why);
}

void
tack_classifier_free(struct tack_classifier *classifier)
{
	if (classifier == NULL)
		return;
	for (unsigned int i = 0; i < TACK_MAX_RSS; i++)
		free(classifier->toeplitz[i]);
	for (unsigned int i = 0; i < TACK_STEERING_MAX_QUEUES; i++)
		tack_matcher_free(classifier->senders[i]);
	tack_shm_region_unmap(&classifier->mapping);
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
	return &classifier->table;
}

/* ---- Placing ---- */

/* The packets of one call, which are at least one. */
struct burst {
	struct rte_mbuf *const *pkts;
	unsigned int count;
	uint8_t default_queue;
};

static inline void
place_by_port(const struct tack_classifier *classifier, const struct burst *burst, uint64_t set,
	      struct tack_placement *placement)
{
	const uint8_t unplaced = tack_steering_unplaced(&classifier->table, burst->default_queue);

	if (classifier->toeplitz[0] == NULL || set == 0) {
		placement->hashed = 0;
		memset(placement->queue, unplaced, sizeof(placement->queue));
		return;
	}
	placement->hashed = tack_toeplitz_place(classifier->toeplitz[0], burst->pkts, burst->count,
						set, placement);
	TACK_FOR_EACH_BIT(i, set & ~placement->hashed)
		placement->queue[i] = unplaced;
}

/* A rule's packets stay among its queues, hash or none. */
static void
place_by_own_rss(const struct tack_toeplitz *toeplitz, const struct burst *burst, uint64_t set,
		 struct tack_placement *placement)
{
	struct tack_placement own;
	const uint64_t hashed = tack_toeplitz_place(toeplitz, burst->pkts, burst->count, set, &own);

	placement->hashed |= hashed;
	TACK_FOR_EACH_BIT(i, hashed) {
		placement->hash[i] = own.hash[i];
		placement->queue[i] = own.queue[i];
	}
	TACK_FOR_EACH_BIT(i, set & ~hashed)
		placement->queue[i] = toeplitz->rss->table[0];
}

/* A rule may be newer than the table, or a peer's nonsense. Then the port's RSS has its packets. */
static void
place_by_rules(const struct tack_classifier *classifier, const struct burst *burst,
	       const struct tack_verdict *verdicts, struct tack_placement *placement)
{
	const uint32_t actions = classifier->table.rule_actions;
	const unsigned int queue_count = classifier->table.queue_count;
	uint64_t by_port = RTE_LEN2MASK(burst->count, uint64_t), sets[TACK_MAX_RSS], used = 0;

	if ((actions & TACK_ACTION_RSS) != 0) {
		memset(sets, 0, sizeof(sets));
		for (unsigned int i = 0; i < burst->count; i++) {
			const unsigned int rss = verdicts[i].deed.rss % TACK_MAX_RSS;

			if ((verdicts[i].deed.actions & TACK_ACTION_RSS) == 0 ||
			    classifier->toeplitz[rss] == NULL)
				continue;
			sets[rss] |= RTE_BIT64(i);
			used |= RTE_BIT64(rss);
			by_port &= ~RTE_BIT64(i);
		}
	}
	place_by_port(classifier, burst, by_port, placement);
	TACK_FOR_EACH_BIT(rss, used)
		place_by_own_rss(classifier->toeplitz[rss], burst, sets[rss], placement);
	if ((actions & TACK_ACTION_QUEUE) == 0)
		return;
	for (size_t i = 0, count = burst->count; i < count; i++) {
		const union tack_deed deed = verdicts[i].deed;

		if (((deed.actions & TACK_ACTION_QUEUE) != 0) & (deed.queue < queue_count))
			placement->queue[i] = deed.queue;
	}
}

static __rte_noinline void
send_by_rules(const struct tack_classifier *classifier, struct tack_matcher *matcher,
	      const struct burst *burst, struct tack_placement *placement)
{
	struct tack_verdict verdicts[TACK_CLASSIFY_BURST];
	const uint64_t version =
		tack_match(matcher, classifier->rules, burst->pkts, burst->count, false, verdicts);

	place_by_rules(classifier, burst, verdicts, placement);
	if ((classifier->jobs & TACK_JOB_ACTIONS) == 0)
		return;
	placement->rules_version = version;
	for (size_t i = 0, count = burst->count; i < count; i++)
		placement->rules[i] = verdicts[i].slot;
}

void
tack_classify_tx(const struct tack_classifier *classifier, unsigned int sender,
		 struct rte_mbuf *const *pkts, uint16_t count, uint8_t default_queue,
		 struct tack_placement *placement)
{
	const struct burst burst = { pkts, count, default_queue };

	placement->hashed = placement->rules_version = 0;
	if (unlikely(count == 0))
		return;
	if (classifier->rules_place)
		send_by_rules(classifier, classifier->senders[sender], &burst, placement);
	else
		place_by_port(classifier, &burst, RTE_LEN2MASK(count, uint64_t), placement);
}

/* ---- Receiving ---- */

static inline bool
address_passes(const struct tack_classifier *classifier, const struct tack_frame *frame)
{
	uint8_t scratch[RTE_ETHER_ADDR_LEN];
	const uint8_t *address = tack_frame_read(frame, 0, sizeof(scratch), scratch);

	if (address == NULL)
		return false;
	if ((address[0] & RTE_ETHER_GROUP_ADDR) != 0 &&
	    (classifier->table.filters & TACK_FILTER_ALL_MULTICAST) != 0)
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
	return id == 0 || tack_steering_has_vlan(&classifier->table, id);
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
deliver(unsigned int jobs, const struct tack_placement *placement, const struct burst *burst,
	uint8_t *queues)
{
	if ((jobs & TACK_JOB_QUEUE) != 0)
		memcpy(queues, placement->queue, burst->count);
	for (unsigned int i = 0; (jobs & TACK_JOB_HASH) != 0 && i < burst->count; i++) {
		struct rte_mbuf *pkt = burst->pkts[i];
		const bool hashed = (placement->hashed >> i & 1) != 0;

		pkt->hash.rss = hashed ? placement->hash[i] : 0;
		pkt->ol_flags &= ~RTE_MBUF_F_RX_RSS_HASH;
		pkt->ol_flags |= hashed ? RTE_MBUF_F_RX_RSS_HASH : 0;
	}
}

/* It has no branch, since on mixed traffic each would be a coin toss. */
static inline void
mark(struct rte_mbuf *const *pkts, size_t count, const struct tack_verdict *verdicts)
{
	static const uint16_t flags[TACK_ACTION_FLAG + TACK_ACTION_MARK + 1] = {
		[TACK_ACTION_FLAG] = RTE_MBUF_F_RX_FDIR,
		[TACK_ACTION_MARK] = RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID,
		[TACK_ACTION_FLAG | TACK_ACTION_MARK] = RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID,
	};

	for (size_t i = 0; i < count; i++) {
		struct rte_mbuf *pkt = pkts[i];

		pkt->hash.fdir.hi = verdicts[i].deed.mark;
		/* A NIC may have marked it by another rule. */
		pkt->ol_flags =
			(pkt->ol_flags & ~(RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID)) |
			flags[verdicts[i].deed.actions & (TACK_ACTION_FLAG | TACK_ACTION_MARK)];
	}
}

/* Closes the gaps in the verdicts too. Returns how many packets remain. */
static unsigned int
count_and_drop(struct tack_rx_classify *rx, bool isolated, struct rte_mbuf **pkts,
	       unsigned int count, struct tack_verdict *verdicts)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		const unsigned int actions = verdicts[i].deed.actions;
		struct rte_mbuf *pkt = pkts[i];

		if ((actions & TACK_ACTION_COUNT) != 0 && rx->hits != NULL) {
			struct tack_rule_hits *hits = &rx->hits[verdicts[i].slot];
			const bool stripped = (pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0;

			hits->packets++;
			hits->bytes += pkt->pkt_len + (stripped ? RTE_VLAN_HLEN : 0);
		}
		if ((actions & TACK_ACTION_DROP) != 0 || (isolated && actions == 0)) {
			rx->rule_drops++;
			rte_pktmbuf_free(pkt);
			continue;
		}
		verdicts[kept] = verdicts[i];
		pkts[kept++] = pkt;
	}
	return kept;
}

/* For up to TACK_CLASSIFY_BURST packets. Returns how many remain. */
static inline unsigned int
receive_burst(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
	      struct rte_mbuf **pkts, unsigned int count, uint8_t *queues)
{
	const bool isolated = (classifier->table.filters & TACK_FILTER_ISOLATED) != 0;
	const bool acts = (rx->jobs & classifier->jobs & TACK_JOB_ACTIONS) != 0;
	const bool places = (rx->jobs & (TACK_JOB_QUEUE | TACK_JOB_HASH)) != 0;
	const uint32_t actions = acts ? classifier->table.rule_actions : 0;
	struct tack_verdict verdicts[TACK_CLASSIFY_BURST];
	struct tack_placement placement;

	if (acts && classifier->rules == NULL)
		memset(verdicts, 0, sizeof(verdicts));
	else if ((acts || (places && classifier->rules_place)) &&
		 (rx->matched_in == 0 ||
		  !tack_match_known(classifier->rules, rx->matched_in, pkts, count, verdicts)))
		tack_match(rx->matcher, classifier->rules, pkts, count, true, verdicts);
	if ((acts && isolated) || (actions & (TACK_ACTION_DROP | TACK_ACTION_COUNT)) != 0)
		count = count_and_drop(rx, isolated, pkts, count, verdicts);
	if ((actions & (TACK_ACTION_MARK | TACK_ACTION_FLAG)) != 0)
		mark(pkts, count, verdicts);
	if (!places || count == 0)
		return count;

	const struct burst burst = { pkts, count, rx->default_queue };

	if (classifier->rules_place)
		place_by_rules(classifier, &burst, verdicts, &placement);
	else
		place_by_port(classifier, &burst, RTE_LEN2MASK(count, uint64_t), &placement);
	deliver(rx->jobs, &placement, &burst, queues);
	return count;
}

uint16_t
tack_classify_rx(const struct tack_classifier *classifier, struct tack_rx_classify *rx,
		 struct rte_mbuf **pkts, uint16_t count, uint8_t *queues)
{
	unsigned int kept = 0;

	if ((rx->jobs & classifier->jobs & (TACK_JOB_ADDRESS | TACK_JOB_VLAN)) != 0)
		count = filter(classifier, rx, pkts, count);
	for (unsigned int first = 0; first < count; first += TACK_CLASSIFY_BURST) {
		const unsigned int burst =
			RTE_MIN(count - first, (unsigned int)TACK_CLASSIFY_BURST);

		if (kept != first)
			memmove(pkts + kept, pkts + first, burst * sizeof(struct rte_mbuf *));
		kept += receive_burst(classifier, rx, pkts + kept, burst,
				      queues != NULL ? queues + kept : NULL);
	}
	return kept;
}

/* ---- What a NIC does not see ---- */

bool
tack_classifier_doubts_hashes(const struct tack_classifier *classifier)
{
	return (classifier->rss_types & ~TACK_RSS_COMMON) != 0;
}

static bool
hides_from_nic(const struct tack_headers *headers, uint32_t types)
{
	if ((headers->layers & TACK_LAYERS_IP) != 0 && headers->l3 != headers->shim)
		return true;
	if ((headers->layers & TACK_LAYER_OTHER_L4) == 0)
		return false;
	if (headers->ip_proto == IPPROTO_SCTP)
		return (types & (TACK_RSS_IPV4_SCTP | TACK_RSS_IPV6_SCTP)) != 0;
	return headers->ip_proto == IPPROTO_ESP && (types & TACK_RSS_ESP) != 0;
}

/* One that a NIC does not open, whatever is in it. */
static bool
has_closed_tunnel(const struct tack_frame *frame, const struct tack_headers *outer)
{
	rte_be16_t next = 0; /* UDP's destination port, or GRE's protocol */

	tack_frame_copy(frame, outer->l4 + sizeof(next), &next, sizeof(next));
	if ((outer->layers & TACK_LAYER_UDP) != 0)
		return next == RTE_BE16(TACK_GTPU_PORT) || next == RTE_BE16(TACK_VXLAN_GPE_PORT);
	if (outer->ip_proto == IPPROTO_GRE)
		return next == RTE_BE16(TACK_ERSPAN_2) || next == RTE_BE16(TACK_ERSPAN_3);
	return outer->ip_proto == IPPROTO_IPIP || outer->ip_proto == IPPROTO_IPV6;
}

bool
tack_classify_is_stray(const struct tack_classifier *classifier, const struct rte_mbuf *pkt)
{
	const uint32_t types = classifier->rss_types;
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_tunnel tunnel, nested;
	struct tack_headers outer;

	if (tack_plain_ipv4(pkt) != NULL &&
	    tack_is_bare_transport(pkt, (types & TACK_RSS_INNER) != 0))
		return false;
	tack_parse(&frame, &outer);
	if (hides_from_nic(&outer, types) ||
	    (classifier->rules != NULL && tack_is_shim(outer.ether_type)))
		return true;
	if ((types & TACK_RSS_INNER) == 0)
		return false;
	if (has_closed_tunnel(&frame, &outer))
		return true;
	/* A NIC may hash what it can read of a cut inner packet. */
	if (!tack_parse_tunnel(&frame, &outer, &tunnel))
		return (tunnel.inner.layers & TACK_LAYERS_IP) != 0;
	return hides_from_nic(&tunnel.inner, types) ||
	       tack_parse_tunnel(&frame, &tunnel.inner, &nested);
}
