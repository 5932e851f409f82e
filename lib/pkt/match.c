/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Remembers recent flows' rules, and searches for the rest; see match.h. */

#include "match.h"

#include <tack_shm.h>

#include "key.h"
#include "search.h"

/* The caches of recent flows: of plain packets under narrow masks, and of any others. */
#define NARROW_BITS 14
#define WIDE_BITS 12
#define WIDE_WORDS 14
#define WAYS 4
/* With so few masks a search costs no more than a cache that is wide, or too small. */
#define FEW_MASKS 2
#define MANY_RULES (1u << (NARROW_BITS - 1))
#define MOST_SEARCHES 3

/* Offsets in a plain frame. */
enum {
	AT_TYPE = 12,
	AT_BEFORE_TOS = 13, /* so that it falls where the checksum would in the word at AT_TTL */
	AT_FRAGMENT = 20,
	AT_TTL = 22,
	AT_SRC = 26,
	AT_DST = 30,
	AT_PORTS = 34,
};

/* A plain frame's bytes from the TTL to the ports, with the TOS in place of the checksum. */
struct narrow_key {
	uint64_t front, back;
};

struct narrow_entry {
	struct narrow_key key;
	struct tack_verdict verdict;
};

struct wide_entry {
	uint64_t words[WIDE_WORDS];
	struct tack_verdict verdict;
};

struct tack_matcher {
	/* The rules as last seen. */
	uint64_t version;
	uint64_t masks_version;
	uint32_t removals;
	uint32_t epoch; /* entries of any other are void */
	uint32_t victim;
	bool narrow; /* a narrow key settles a plain packet's rule */
	bool caches_narrow;
	struct narrow_key narrow_mask;
	uint32_t tos_mask;
	struct tack_masks masks;

	alignas(64) struct narrow_entry narrow_cache[1 << NARROW_BITS];
	struct wide_entry wide_cache[1 << WIDE_BITS];
};

struct tack_matcher *
tack_matcher_create(void)
{
	struct tack_shm_region region;

	return tack_shm_region_reserve(&region, sizeof(struct tack_matcher)) == 0
		       ? (void *)region.base
		       : NULL;
}

void
tack_matcher_free(struct tack_matcher *matcher)
{
	tack_shm_region_unmap(&(struct tack_shm_region){ (void *)matcher, sizeof(*matcher) });
}

/* ---- Following the rules' changes ---- */

static inline uint64_t
load64(const uint8_t *bytes)
{
	return *(const tack_any_uint64 *)bytes;
}

static inline uint32_t
load32(const uint8_t *bytes)
{
	return *(const tack_any_uint32 *)bytes;
}

static void
narrow_down(struct tack_matcher *matcher, const struct tack_flow_key *all)
{
	uint8_t frame[TACK_PLAIN_LENGTH] = { 0 };

	matcher->narrow = !matcher->masks.inside && rte_is_zero_ether_addr(&all->dst_mac) &&
			  rte_is_zero_ether_addr(&all->src_mac) &&
			  (all->tcp_offset | all->tcp_flags) == 0 &&
			  (all->fragment & ~TACK_FRAGMENT_BITS) == 0;
	frame[AT_BEFORE_TOS + 2] = all->ip_tos;
	matcher->tos_mask = load32(frame + AT_BEFORE_TOS);
	frame[AT_TTL] = all->ip_ttl;
	frame[AT_TTL + 1] = UINT8_MAX; /* the protocol settles the layers */
	memcpy(frame + AT_SRC, all, offsetof(struct tack_flow_key, ip_ttl));
	matcher->narrow_mask =
		(struct narrow_key){ load64(frame + AT_TTL), load64(frame + AT_DST) };
}

/* The loads pair with announce(), count_removal() and take_mask(). */
static __rte_noinline void
refresh(struct tack_matcher *matcher, const struct tack_rule_memory *memory)
{
	uint64_t masks_version;

	matcher->version = atomic_load_explicit(&memory->version, memory_order_acquire);
	matcher->removals = atomic_load_explicit(&memory->removals, memory_order_acquire);
	masks_version = atomic_load_explicit(&memory->masks_version, memory_order_acquire);
	if (masks_version != matcher->masks_version) {
		const union tack_key all = tack_masks_copy(&matcher->masks, memory);

		narrow_down(matcher, &all.outer);
	}
	matcher->masks_version = masks_version;
	matcher->caches_narrow = matcher->narrow && (matcher->masks.count > FEW_MASKS ||
						     TACK_PEEK(&memory->rule_count) <= MANY_RULES);
	if (unlikely(++matcher->epoch == 0)) {
		memset(matcher->narrow_cache, 0, sizeof(matcher->narrow_cache));
		memset(matcher->wide_cache, 0, sizeof(matcher->wide_cache));
		matcher->epoch = 1;
	}
}

/* Whether a rule has gone since the refresh, so that a search may have missed its successor too. */
static inline bool
was_disturbed(const struct tack_matcher *matcher, const struct tack_rule_memory *memory)
{
	/* Pairs with count_removal(). */
	atomic_thread_fence(memory_order_acquire);
	return TACK_PEEK(&memory->removals) != matcher->removals;
}

/* ---- Plain packets, and the caches ---- */

/* Untagged IPv4 with no option, that is no fragment. */
static inline bool
is_plain(const struct rte_mbuf *pkt, uint64_t stripped)
{
	const uint8_t *frame = rte_pktmbuf_mtod(pkt, const uint8_t *);

	return likely(pkt->data_len >= TACK_PLAIN_LENGTH) &&
	       (((load32(frame + AT_TYPE) & RTE_BE32(0xffffff00)) ^ RTE_BE32(0x08004500)) |
		(load32(frame + AT_FRAGMENT) & RTE_BE32(0x3fff0000)) |
		(pkt->ol_flags & stripped)) == 0;
}

static inline struct narrow_key
narrow_key_of(const struct rte_mbuf *pkt, struct narrow_key mask, uint32_t tos_mask)
{
	const uint8_t *frame = rte_pktmbuf_mtod(pkt, const uint8_t *);
	uint64_t tos = load32(frame + AT_BEFORE_TOS) & tos_mask;

	if (RTE_BYTE_ORDER == RTE_BIG_ENDIAN)
		tos <<= 32;
	return (struct narrow_key){ (load64(frame + AT_TTL) & mask.front) | tos,
				    load64(frame + AT_DST) & mask.back };
}

/* Its top bits are the good ones. */
static inline uint64_t
narrow_hash(struct narrow_key key)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
	const uint64_t front = key.front * golden_ratio;

	return ((front << 32 | front >> 32) ^ key.back) * golden_ratio;
}

/* A flow may lie in either entry of two pairs. Most lie in the first. */
static inline size_t
way_of(uint64_t hash, unsigned int bits, unsigned int way)
{
	return (hash << (way / 2 * bits) >> (64 - bits)) ^ way % 2;
}

static inline bool
narrow_holds(const struct narrow_entry *entry, struct narrow_key key, uint32_t epoch)
{
	return ((entry->key.front ^ key.front) | (entry->key.back ^ key.back) |
		(entry->verdict.epoch ^ epoch)) == 0;
}

static __rte_noinline const struct narrow_entry *
recall_displaced(const struct tack_matcher *matcher, struct narrow_key key)
{
	for (unsigned int way = 1; way < WAYS; way++) {
		const struct narrow_entry *entry =
			&matcher->narrow_cache[way_of(narrow_hash(key), NARROW_BITS, way)];

		if (narrow_holds(entry, key, matcher->epoch))
			return entry;
	}
	return NULL;
}

/* Returns the packets that are left. */
static __rte_always_inline uint64_t
recall_narrow(const struct tack_matcher *matcher, struct rte_mbuf *const *pkts, size_t count,
	      const uint64_t stripped, struct tack_verdict *verdicts)
{
	const struct narrow_key mask = matcher->narrow_mask;
	const uint32_t tos_mask = matcher->tos_mask, epoch = matcher->epoch;
	uint64_t left = 0, missed = 0;

	for (size_t i = 0; i < count; i++) {
		const struct narrow_entry *entry;
		struct narrow_key key;

		if (unlikely(!is_plain(pkts[i], stripped))) {
			left |= RTE_BIT64(i);
			continue;
		}
		key = narrow_key_of(pkts[i], mask, tos_mask);
		entry = &matcher->narrow_cache[way_of(narrow_hash(key), NARROW_BITS, 0)];
		if (unlikely(!narrow_holds(entry, key, epoch)))
			missed |= RTE_BIT64(i);
		verdicts[i] = entry->verdict;
	}
	TACK_FOR_EACH_BIT(i, missed) {
		const struct narrow_entry *entry =
			recall_displaced(matcher, narrow_key_of(pkts[i], mask, tos_mask));

		if (entry != NULL)
			verdicts[i] = entry->verdict;
		else
			left |= RTE_BIT64(i);
	}
	return left;
}

/* From the key that was searched for, since a trusted peer may still be writing the packet. */
static void
remember_narrow(struct tack_matcher *matcher, const union tack_key *whole,
		const struct tack_verdict *verdict)
{
	uint8_t frame[TACK_PLAIN_LENGTH] = { 0 };
	const struct rte_mbuf pkt = { .buf_addr = frame };
	struct narrow_entry *entry;
	struct narrow_key key;

	frame[AT_BEFORE_TOS + 2] = whole->outer.ip_tos;
	frame[AT_TTL] = whole->outer.ip_ttl;
	frame[AT_TTL + 1] = whole->outer.ip_proto;
	memcpy(frame + AT_SRC, whole, offsetof(struct tack_flow_key, ip_ttl));
	key = narrow_key_of(&pkt, matcher->narrow_mask, matcher->tos_mask);
	for (unsigned int way = 0; way <= WAYS; way++) {
		entry = &matcher->narrow_cache[way_of(narrow_hash(key), NARROW_BITS,
						      way < WAYS ? way : matcher->victim++ % WAYS)];
		if (entry->verdict.epoch != matcher->epoch ||
		    narrow_holds(entry, key, matcher->epoch))
			break;
	}
	*entry = (struct narrow_entry){ key, *verdict };
}

static inline bool
caches_wide(const struct tack_matcher *matcher)
{
	return matcher->masks.count > FEW_MASKS && matcher->masks.all.count <= WIDE_WORDS;
}

/* The entry that has the key, or else the one that is to take it. */
static struct wide_entry *
find_wide(struct tack_matcher *matcher, const union tack_key *key, bool *found)
{
	const struct tack_sieve *all = &matcher->masks.all;
	const uint64_t hash = (uint64_t)tack_sieve_hash(all, all->count, key, 0) << 32;

	*found = false;
	for (unsigned int way = 0; way < WAYS; way++) {
		struct wide_entry *entry = &matcher->wide_cache[way_of(hash, WIDE_BITS, way)];
		uint64_t differs = 0;

		if (entry->verdict.epoch != matcher->epoch)
			return entry;
		for (uint32_t i = 0; i < all->count; i++)
			differs |= entry->words[i] ^ tack_sift(all, key, i);
		*found = differs == 0;
		if (*found)
			return entry;
	}
	return &matcher->wide_cache[way_of(hash, WIDE_BITS, matcher->victim++ % WAYS)];
}

static uint64_t
recall_wide(struct tack_matcher *matcher, struct tack_search *search, uint64_t set)
{
	uint64_t recalled = 0;

	TACK_FOR_EACH_BIT(i, set) {
		bool found;
		const struct wide_entry *entry = find_wide(matcher, &search->keys[i], &found);

		if (found)
			search->verdicts[i] = entry->verdict;
		recalled |= (uint64_t)found << i;
	}
	return recalled;
}

static void
remember_wide(struct tack_matcher *matcher, const union tack_key *key,
	      const struct tack_verdict *verdict)
{
	bool found;
	struct wide_entry *entry = find_wide(matcher, key, &found);

	for (uint32_t i = 0; i < matcher->masks.all.count; i++)
		entry->words[i] = tack_sift(&matcher->masks.all, key, i);
	entry->verdict = *verdict;
}

/* Only the words that a narrow mask can take in. */
static inline void
read_plain_key(const struct tack_matcher *matcher, const struct rte_mbuf *pkt, union tack_key *key)
{
	static const union tack_key rest = { .outer = { .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4),
							.traits = TACK_TRAIT_ETHER } };
	static const uint8_t layers[UINT8_MAX + 1] = {
		[IPPROTO_TCP] = TACK_LAYER_TCP,	      [IPPROTO_UDP] = TACK_LAYER_UDP,
		[IPPROTO_SCTP] = TACK_LAYER_OTHER_L4, [IPPROTO_ESP] = TACK_LAYER_OTHER_L4,
		[IPPROTO_ICMP] = TACK_LAYER_OTHER_L4, [IPPROTO_ICMPV6] = TACK_LAYER_OTHER_L4,
	};
	const uint8_t *frame = rte_pktmbuf_mtod(pkt, const uint8_t *);
	const uint64_t proto = frame[AT_TTL + 1], l4 = layers[proto];
	const uint64_t ports = l4 != 0 ? rte_le_to_cpu_32(load32(frame + AT_PORTS)) : 0;

	for (uint32_t i = matcher->masks.all.count; i > 0 && matcher->masks.all.at[i - 1] >= 2; i--)
		key->words[matcher->masks.all.at[i - 1]] = rest.words[matcher->masks.all.at[i - 1]];
	key->words[0] = load64(frame + AT_SRC);
	/* One store, or the search's load would stall on several. */
	key->words[1] = rte_cpu_to_le_64(ports | (uint64_t)frame[AT_TTL] << 32 | proto << 40 |
					 (uint64_t)frame[AT_BEFORE_TOS + 2] << 48 |
					 (l4 | TACK_LAYER_IPV4) << 56);
}

/* Returns the packets for which a narrow key will do. */
static uint64_t
read_keys(const struct tack_matcher *matcher, struct rte_mbuf *const *pkts, uint64_t set,
	  uint64_t stripped, union tack_key *keys)
{
	uint64_t plain = set;

	TACK_FOR_EACH_BIT(i, set) {
		if (likely(matcher->narrow && is_plain(pkts[i], stripped))) {
			read_plain_key(matcher, pkts[i], &keys[i]);
			continue;
		}
		plain &= ~RTE_BIT64(i);
		tack_read_key(pkts[i], matcher->masks.inside, &keys[i]);
		if ((pkts[i]->ol_flags & stripped) != 0) {
			keys[i].outer.layers |= TACK_LAYER_VLAN;
			keys[i].outer.vlan_tci = rte_cpu_to_be_16(pkts[i]->vlan_tci);
		}
	}
	return plain;
}

static __rte_noinline void
match_afresh(struct tack_matcher *matcher, const struct tack_rule_memory *memory,
	     struct rte_mbuf *const *pkts, uint64_t set, uint64_t stripped,
	     struct tack_verdict *verdicts)
{
	struct tack_search search;
	const uint64_t plain = read_keys(matcher, pkts, set, stripped, search.keys);

	search.memory = memory;
	search.verdicts = verdicts;
	if (caches_wide(matcher))
		set &= ~recall_wide(matcher, &search, set & ~plain);
	TACK_FOR_EACH_BIT(i, set) {
		verdicts[i] =
			(struct tack_verdict){ .slot = TACK_NO_RULE, .epoch = matcher->epoch };
		search.best[i] = (struct tack_rank){ UINT32_MAX, UINT64_MAX };
	}
	tack_search(&matcher->masks, &search, set);
	if (likely(!was_disturbed(matcher, memory))) {
		TACK_FOR_EACH_BIT(i, matcher->caches_narrow ? set & plain : 0)
			remember_narrow(matcher, &search.keys[i], &verdicts[i]);
		TACK_FOR_EACH_BIT(i, caches_wide(matcher) ? set & ~plain : 0)
			remember_wide(matcher, &search.keys[i], &verdicts[i]);
		return;
	}
	/* If one rule replaces another meanwhile, some search sees one of them. The best counts. */
	for (int done = 1; done < MOST_SEARCHES && was_disturbed(matcher, memory); done++) {
		refresh(matcher, memory);
		read_keys(matcher, pkts, set, stripped, search.keys);
		tack_search(&matcher->masks, &search, set);
	}
}

uint64_t
tack_match(struct tack_matcher *matcher, const struct tack_rule_memory *memory,
	   struct rte_mbuf *const *pkts, unsigned int count, bool received,
	   struct tack_verdict *verdicts)
{
	const uint64_t stripped = received ? RTE_MBUF_F_RX_VLAN_STRIPPED : 0;
	uint64_t left, version;

	if (unlikely(TACK_PEEK(&memory->version) != matcher->version))
		refresh(matcher, memory);
	version = matcher->version;
	if (!matcher->caches_narrow)
		left = count == 0 ? 0 : RTE_LEN2MASK(count, uint64_t);
	else if (received)
		left = recall_narrow(matcher, pkts, count, RTE_MBUF_F_RX_VLAN_STRIPPED, verdicts);
	else
		left = recall_narrow(matcher, pkts, count, 0, verdicts);
	if (left != 0)
		match_afresh(matcher, memory, pkts, left, stripped, verdicts);
	return version;
}

bool
tack_match_known(const struct tack_rule_memory *memory, uint64_t version,
		 struct rte_mbuf *const *pkts, unsigned int count, struct tack_verdict *verdicts)
{
	/* Pairs with announce(). Only a later version can give a slot another deed. */
	if (atomic_load_explicit(&memory->version, memory_order_acquire) != version)
		return false;
	for (unsigned int i = 0; i < count; i++) {
		const uint32_t slot = pkts[i]->hash.fdir.hi;

		verdicts[i].slot = slot;
		verdicts[i].deed.word =
			slot < TACK_RULE_SLOTS ? TACK_PEEK(&memory->records[slot].deed) : 0;
	}
	atomic_thread_fence(memory_order_acquire);
	return TACK_PEEK(&memory->version) == version;
}
