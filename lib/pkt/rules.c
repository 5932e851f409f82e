/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Adds and removes rules, while others search them. One thread at a time may call it. */

#include <assert.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include <tack_shm.h>

#include "rule_memory.h"

#define NEED_BITS 64
#define POKE(place, value) atomic_store_explicit(place, value, memory_order_relaxed)
#define PUBLISH(place, value) atomic_store_explicit(place, value, memory_order_release)

/* A peer reads these, so a change here is a change of the link protocol. */
static_assert(sizeof(union tack_key) == TACK_KEY_WORDS * sizeof(uint64_t), "layout of a key");
static_assert(sizeof(struct tack_record) == 64 && sizeof(struct tack_bucket) == 32, "of a rule");
static_assert(TACK_RULE_SLOTS <= TACK_ENTRY_SLOT, "an entry can name any slot");

/* What only the writer needs to know of a slot. */
struct note {
	uint32_t older, newer; /* the list; for a free slot, `newer` is the next free one */
	/* A ring of the enforced rules with this mask and key, in the order in which they win. */
	uint32_t before, after;
	uint32_t hash;
};

struct tack_rules {
	struct tack_rule_memory *memory;
	struct note *notes;
	struct tack_shm_region shared, private;
	int file;

	uint32_t count;
	uint32_t oldest, newest;
	uint32_t passed_over;
	uint32_t used_slots; /* those beyond have never been touched */
	uint32_t first_free, last_free;
	uint32_t mask_uses;

	struct tack_rule_needs needs;
	uint32_t action_users[NEED_BITS], queue_users[NEED_BITS], rss_users[NEED_BITS];
	struct mask {
		uint32_t users;
		union tack_key whole;
		struct tack_sieve sieve;
	} masks[TACK_MAX_MASKS];
};

static uint64_t
new_number(void)
{
	static _Atomic uint64_t last;

	return atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
}

struct tack_rules *
tack_rules_create(void)
{
	struct tack_rules *rules = calloc(1, sizeof(*rules));
	uint32_t seed = 0;

	if (rules == NULL)
		return NULL;
	rules->file = tack_shm_region_publish(&rules->shared, "tack-rules", sizeof(*rules->memory));
	if ((rules->file < 0 &&
	     tack_shm_region_reserve(&rules->shared, sizeof(*rules->memory)) != 0) ||
	    tack_shm_region_reserve(&rules->private, TACK_RULE_SLOTS * sizeof(struct note)) != 0) {
		tack_rules_free(rules);
		return NULL;
	}
	rules->memory = (void *)rules->shared.base;
	rules->notes = (void *)rules->private.base;
	rules->oldest = rules->newest = rules->passed_over = TACK_NO_RULE;
	/* A switch makes rules from packets, whose senders must not be able to fill one bucket. */
	if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) != sizeof(seed))
		seed = (uintptr_t)rules->memory >> 12;
	POKE(&rules->memory->seed, seed);
	POKE(&rules->memory->bucket_count, TACK_LEAST_BUCKETS);
	POKE(&rules->memory->masks_version, new_number());
	POKE(&rules->memory->version, new_number());
	return rules;
}

void
tack_rules_free(struct tack_rules *rules)
{
	if (rules == NULL)
		return;
	tack_shm_region_unmap(&rules->shared);
	tack_shm_region_unmap(&rules->private);
	if (rules->file >= 0)
		close(rules->file);
	free(rules);
}

int
tack_rules_file(const struct tack_rules *rules)
{
	return rules->file >= 0 ? rules->file : -1;
}

const struct tack_rule_memory *
tack_rules_memory(const struct tack_rules *rules)
{
	return rules->memory;
}

/* ---- Masks ---- */

/* The index of that mask, or else of a vacant one, or -1. */
static int
find_mask(const struct tack_rules *rules, const union tack_key *whole)
{
	int vacant = -1;

	for (int i = 0; i < TACK_MAX_MASKS; i++) {
		if (rules->masks[i].users == 0)
			vacant = vacant < 0 ? i : vacant;
		else if (memcmp(rules->masks[i].whole.words, whole->words, sizeof(*whole)) == 0)
			return i;
	}
	return vacant;
}

static const struct tack_sieve *
take_mask(struct tack_rules *rules, const struct tack_rule *rule)
{
	const int index = find_mask(rules, &rule->mask);
	struct tack_shared_mask *shared = &rules->memory->masks[index];
	struct mask *mask = &rules->masks[index];

	if (mask->users++ == 0) {
		rules->mask_uses = rules->mask_uses % (UINT32_MAX / TACK_MAX_MASKS) + 1;
		mask->whole = rule->mask;
		mask->sieve.id = rules->mask_uses * TACK_MAX_MASKS + index;
		tack_sieve_init(&mask->sieve, &rule->mask);
		/* Pairs with copy_mask(): the id of 0, then the new words. */
		atomic_thread_fence(memory_order_release);
		for (unsigned int i = 0; i < TACK_KEY_WORDS; i++)
			POKE(&shared->words[i], rule->mask.words[i]);
	} else if (rule->priority >= mask->sieve.priority) {
		return &mask->sieve;
	}
	mask->sieve.priority = rule->priority;
	POKE(&shared->priority, rule->priority);
	/* These pair with copy_mask() and refresh(). */
	PUBLISH(&shared->id, mask->sieve.id);
	PUBLISH(&rules->memory->masks_version, new_number());
	return &mask->sieve;
}

static unsigned int
mask_index(const struct tack_rules *rules, uint32_t slot)
{
	return TACK_PEEK(&rules->memory->records[slot].mask_id) % TACK_MAX_MASKS;
}

static void
release_mask(struct tack_rules *rules, unsigned int index)
{
	if (--rules->masks[index].users != 0)
		return;
	/* These pair with copy_mask() and refresh(). */
	PUBLISH(&rules->memory->masks[index].id, 0);
	PUBLISH(&rules->memory->masks_version, new_number());
}

const char *
tack_rules_obstacle(const struct tack_rules *rules, const struct tack_rule *rule)
{
	if (rules->count == TACK_MAX_RULES)
		return "a port holds " RTE_STR(TACK_MAX_RULES) " rules";
	if (find_mask(rules, &rule->mask) < 0)
		return "the rules have more than " RTE_STR(TACK_MAX_MASKS) " different masks";
	return NULL;
}

/* ---- The index, which has only the winner among rules of one mask and key ---- */

static bool
are_twins(const struct tack_rules *rules, uint32_t a, uint32_t b)
{
	const struct tack_rule_memory *memory = rules->memory;

	if (rules->notes[a].hash != rules->notes[b].hash ||
	    mask_index(rules, a) != mask_index(rules, b))
		return false;
	for (uint32_t i = 0; i < rules->masks[mask_index(rules, a)].sieve.count; i++)
		if (TACK_PEEK(TACK_RULE_WORD(memory, a, i)) !=
		    TACK_PEEK(TACK_RULE_WORD(memory, b, i)))
			return false;
	return true;
}

static struct tack_bucket *
bucket_at(const struct tack_rules *rules, uint32_t count, uint32_t at)
{
	return &rules->memory->buckets[count + (at & (count - 1))];
}

/* The entry of the rule or its winning twin, or NULL. `distance` is the buckets passed. */
static _Atomic uint32_t *
find_entry(const struct tack_rules *rules, uint32_t slot, uint32_t *distance)
{
	const uint32_t count = TACK_PEEK(&rules->memory->bucket_count);
	const uint32_t hash = rules->notes[slot].hash;

	for (*distance = 0; *distance < count; ++*distance) {
		struct tack_bucket *bucket = bucket_at(rules, count, hash + *distance);

		for (unsigned int i = 0; i < TACK_BUCKET_ENTRIES; i++) {
			const uint32_t entry = TACK_PEEK(&bucket->entries[i]);

			if ((entry & ~TACK_ENTRY_SLOT) == tack_entry_tag(hash) &&
			    are_twins(rules, entry & TACK_ENTRY_SLOT, slot))
				return &bucket->entries[i];
		}
		if (TACK_PEEK(&bucket->passed) == 0)
			break;
	}
	return NULL;
}

static void
set_entry(const struct tack_rules *rules, _Atomic uint32_t *entry, uint32_t slot)
{
	/* Pairs with slot_in(): the record, then the entry. */
	PUBLISH(entry, tack_entry_tag(rules->notes[slot].hash) | slot);
}

static void
insert_entry(const struct tack_rules *rules, uint32_t count, uint32_t slot)
{
	for (uint32_t at = rules->notes[slot].hash;; at++) {
		struct tack_bucket *bucket = bucket_at(rules, count, at);

		for (unsigned int i = 0; i < TACK_BUCKET_ENTRIES; i++) {
			if (TACK_PEEK(&bucket->entries[i]) == 0) {
				set_entry(rules, &bucket->entries[i], slot);
				return;
			}
		}
		POKE(&bucket->passed, TACK_PEEK(&bucket->passed) + 1);
	}
}

static void
double_index(const struct tack_rules *rules, uint32_t count)
{
	for (uint32_t at = 0; at < count; at++) {
		for (unsigned int i = 0; i < TACK_BUCKET_ENTRIES; i++) {
			const uint32_t entry = TACK_PEEK(&bucket_at(rules, count, at)->entries[i]);

			if (entry != 0)
				insert_entry(rules, 2 * count, entry & TACK_ENTRY_SLOT);
		}
	}
	/* Pairs with tack_search(). */
	PUBLISH(&rules->memory->bucket_count, 2 * count);
}

static uint32_t
priority_of(const struct tack_rules *rules, uint32_t slot)
{
	return TACK_PEEK(&rules->memory->records[slot].priority);
}

/* Being the newest, the rule loses ties. */
static void
join_twins(struct tack_rules *rules, _Atomic uint32_t *entry, uint32_t slot)
{
	const uint32_t winner = TACK_PEEK(entry) & TACK_ENTRY_SLOT;
	const bool wins = priority_of(rules, slot) < priority_of(rules, winner);
	struct note *notes = rules->notes;
	uint32_t before = notes[winner].before;

	while (!wins && priority_of(rules, before) > priority_of(rules, slot))
		before = notes[before].before;
	notes[slot].before = before;
	notes[slot].after = notes[before].after;
	notes[notes[slot].after].before = slot;
	notes[before].after = slot;
	if (wins)
		set_entry(rules, entry, slot);
}

static void
announce(const struct tack_rules *rules)
{
	POKE(&rules->memory->rule_count, rules->count);
	/* Pairs with refresh(). */
	PUBLISH(&rules->memory->version, new_number());
}

void
tack_rules_enforce(struct tack_rules *rules, uint32_t slot)
{
	const uint32_t count = TACK_PEEK(&rules->memory->bucket_count);
	uint32_t distance;
	_Atomic uint32_t *entry = find_entry(rules, slot, &distance);

	if (entry != NULL) {
		join_twins(rules, entry, slot);
	} else {
		rules->notes[slot].before = rules->notes[slot].after = slot;
		insert_entry(rules, count, slot);
	}
	if (rules->count > count * TACK_RULES_PER_BUCKET)
		double_index(rules, count);
	announce(rules);
}

static void
withdraw(const struct tack_rules *rules, uint32_t slot)
{
	const uint32_t count = TACK_PEEK(&rules->memory->bucket_count);
	const struct note *note = &rules->notes[slot];
	uint32_t distance;
	_Atomic uint32_t *entry = find_entry(rules, slot, &distance);

	if (note->after != slot) {
		rules->notes[note->before].after = note->after;
		rules->notes[note->after].before = note->before;
		if ((TACK_PEEK(entry) & TACK_ENTRY_SLOT) == slot)
			set_entry(rules, entry, note->after);
		return;
	}
	POKE(entry, 0);
	while (distance-- > 0) {
		struct tack_bucket *bucket = bucket_at(rules, count, note->hash + distance);

		POKE(&bucket->passed, TACK_PEEK(&bucket->passed) - 1);
	}
}

/* ---- The list ---- */

static void
count_user(uint64_t *needed, uint32_t users[NEED_BITS], unsigned int bit, int change)
{
	users[bit] += change;
	*needed = (*needed & ~RTE_BIT64(bit)) | (uint64_t)(users[bit] != 0) << bit;
}

static void
count_needs(struct tack_rules *rules, union tack_deed deed, int change)
{
	for (unsigned int left = deed.actions; left != 0; left &= left - 1)
		count_user(&rules->needs.actions, rules->action_users, rte_bsf32(left), change);
	if ((deed.actions & TACK_ACTION_QUEUE) != 0)
		count_user(&rules->needs.queues, rules->queue_users, deed.queue, change);
	if ((deed.actions & TACK_ACTION_RSS) != 0)
		count_user(&rules->needs.rss, rules->rss_users, deed.rss, change);
	rules->count += change;
}

static uint32_t
take_slot(struct tack_rules *rules)
{
	const uint32_t slot = rules->first_free;

	if (rules->used_slots - rules->count <= TACK_RULE_SLOTS - TACK_MAX_RULES)
		return rules->used_slots++;
	rules->first_free = rules->notes[slot].newer;
	return slot;
}

uint32_t
tack_rules_add(struct tack_rules *rules, const struct tack_rule *rule)
{
	struct tack_rule_memory *memory = rules->memory;
	const struct tack_sieve *sieve = take_mask(rules, rule);
	const uint32_t slot = take_slot(rules);
	struct tack_record *record = &memory->records[slot];
	union tack_deed deed = { .word = 0 };

	deed.mark = rule->mark;
	deed.actions = rule->actions;
	deed.queue = rule->queue;
	deed.rss = rule->rss;
	/* Pairs with consider(): the serial of 0, then the new fields. */
	atomic_thread_fence(memory_order_release);
	POKE(&record->priority, rule->priority);
	POKE(&record->mask_id, sieve->id);
	POKE(&record->deed, deed.word);
	for (uint32_t i = 0; i < sieve->count; i++)
		POKE(TACK_RULE_WORD(memory, slot, i), tack_sift(sieve, &rule->key, i));
	PUBLISH(&record->serial, new_number());

	rules->notes[slot] = (struct note){
		.older = rules->newest,
		.newer = TACK_NO_RULE,
		.after = TACK_NO_RULE,
		.hash = tack_sieve_hash(sieve, sieve->count, &rule->key, TACK_PEEK(&memory->seed)),
	};
	*(rules->count == 0 ? &rules->oldest : &rules->notes[rules->newest].newer) = slot;
	rules->newest = slot;
	count_needs(rules, deed, 1);
	return slot;
}

/* Pairs with was_disturbed(): a search that could miss a rule's successor sees one of two calls. */
static void
count_removal(struct tack_rule_memory *memory)
{
	PUBLISH(&memory->removals, TACK_PEEK(&memory->removals) + 1);
	atomic_thread_fence(memory_order_release);
}

void
tack_rules_remove(struct tack_rules *rules, uint32_t slot)
{
	struct tack_record *record = &rules->memory->records[slot];
	struct note *notes = rules->notes, *note = &notes[slot];

	count_removal(rules->memory);
	if (note->after != TACK_NO_RULE)
		withdraw(rules, slot);
	count_removal(rules->memory);
	POKE(&record->serial, 0);
	release_mask(rules, mask_index(rules, slot));

	*(slot == rules->oldest ? &rules->oldest : &notes[note->older].newer) = note->newer;
	*(slot == rules->newest ? &rules->newest : &notes[note->newer].older) = note->older;
	*(rules->used_slots == rules->count ? &rules->first_free : &notes[rules->last_free].newer) =
		slot;
	rules->last_free = slot;
	count_needs(rules, (union tack_deed){ .word = TACK_PEEK(&record->deed) }, -1);
	announce(rules);
}

void
tack_rules_pass_over(struct tack_rules *rules, uint32_t slot)
{
	rules->passed_over = slot;
}

uint32_t
tack_rules_count(const struct tack_rules *rules)
{
	return rules == NULL ? 0 : rules->count - (rules->passed_over != TACK_NO_RULE);
}

struct tack_rule_needs
tack_rules_needs(const struct tack_rules *rules)
{
	return rules == NULL ? (struct tack_rule_needs){ 0 } : rules->needs;
}

uint32_t
tack_rules_next(const struct tack_rules *rules, uint32_t slot)
{
	if (rules == NULL)
		return TACK_NO_RULE;
	slot = slot == TACK_NO_RULE ? rules->oldest : rules->notes[slot].newer;
	return slot != TACK_NO_RULE && slot == rules->passed_over ? rules->notes[slot].newer : slot;
}

uint64_t
tack_rules_serial(const struct tack_rules *rules, uint32_t slot)
{
	if (rules == NULL || slot >= rules->used_slots)
		return 0;
	return TACK_PEEK(&rules->memory->records[slot].serial);
}

void
tack_rules_get(const struct tack_rules *rules, uint32_t slot, struct tack_rule *rule)
{
	const struct mask *mask = &rules->masks[mask_index(rules, slot)];
	const union tack_deed deed = { .word = TACK_PEEK(&rules->memory->records[slot].deed) };

	*rule = (struct tack_rule){
		.mask = mask->whole,
		.mark = deed.mark,
		.priority = priority_of(rules, slot),
		.actions = deed.actions,
		.queue = deed.queue,
		.rss = deed.rss,
	};
	for (uint32_t i = 0; i < mask->sieve.count; i++)
		rule->key.words[mask->sieve.at[i]] =
			TACK_PEEK(TACK_RULE_WORD(rules->memory, slot, i));
}
