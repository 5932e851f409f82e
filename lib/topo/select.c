/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Chooses NICs for an anchor or for the whole machine. Writes only to the caller's memory. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "topo_private.h"

struct candidate {
	const struct topo_nic *nic;
	struct topo_gap gap;
	unsigned int index;
	unsigned int uses;
};

/* One choice in the making. */
struct ranking {
	const struct tack_topo *topo;
	const struct tack_topo_rules *rules;
	struct tack_topo_error *error;
	struct candidate *list; /* With room for every NIC. */
	unsigned int count;
};

unsigned int
tack_topo_required_kinds(const struct tack_topo *topo, const struct tack_topo_rules *rules)
{
	if (rules->kinds != 0 || rules->allow != NULL)
		return rules->kinds;
	for (unsigned int i = 0; i < topo->n_nics; i++)
		if ((topo->nics[i].info.kinds & TACK_TOPO_RDMA) != 0 &&
		    topo->nics[i].info.pci[0] != '\0' && !topo->nics[i].hidden)
			return TACK_TOPO_RDMA;
	return 0;
}

/* Returns the number of names. A misspelt one must not pass as a NIC that is absent. */
static int
check_list(const struct ranking *ranking, const char *what, const char *list)
{
	char name[TACK_TOPO_NAME_SIZE];
	int ret, count = 0;

	if (list == NULL)
		return 0;
	for (; (ret = topo_next_word(&list, name, ranking->error)) > 0; count++)
		if (tack_topo_find_nic(ranking->topo, name) < 0)
			return TOPO_FAIL(ranking->error, ENOENT,
					 "%s: the machine has no NIC named '%s'", what, name);
	return ret < 0 ? ret : count;
}

static int
check_rules(const struct ranking *ranking)
{
	const struct tack_topo_rules *rules = ranking->rules;
	int ret = check_list(ranking, "allow", rules->allow);

	if (ret >= 0)
		ret = check_list(ranking, "block", rules->block);
	if (rules->n_groups > TACK_TOPO_MAX_GROUPS)
		return TOPO_FAIL(ranking->error, EINVAL, "there are more than %d groups",
				 TACK_TOPO_MAX_GROUPS);
	for (unsigned int i = 0; ret >= 0 && i < rules->n_groups; i++) {
		ret = check_list(ranking, "group", rules->groups[i]);
		if (ret == 0)
			return TOPO_FAIL(ranking->error, EINVAL, "group %u is empty", i + 1);
	}
	return ret < 0 ? ret : 0;
}

static bool
is_listed(const struct topo_nic *nic, const char *list)
{
	char name[TACK_TOPO_NAME_SIZE];

	while (topo_next_word(&list, name, NULL) > 0)
		if (topo_nic_has_name(nic, name))
			return true;
	return false;
}

static void
take_group(struct ranking *ranking, const char *list)
{
	char name[TACK_TOPO_NAME_SIZE];

	while (topo_next_word(&list, name, NULL) > 0) {
		unsigned int index = tack_topo_find_nic(ranking->topo, name), at = 0;

		while (at < ranking->count && ranking->list[at].index != index)
			at++;
		if (at == ranking->count)
			ranking->list[ranking->count++].index = index;
	}
}

/* Zero for a tie. */
static int
compare_merit(const struct candidate *a, const struct candidate *b)
{
	int order = (a->nic->info.pci[0] == '\0') - (b->nic->info.pci[0] == '\0');

	if (order == 0)
		order = topo_compare_gaps(&a->gap, &b->gap);
	return order != 0 ? order : a->nic->info.down - b->nic->info.down;
}

static int
best_first(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	int order = compare_merit(a, b);

	if (order == 0)
		order = (a->uses > b->uses) - (a->uses < b->uses);
	return order != 0 ? order : (int)a->index - (int)b->index;
}

static int
fail_without_nic(const struct ranking *ranking, unsigned int kinds, bool filtered)
{
	if (filtered)
		return TOPO_FAIL(ranking->error, ENODEV, "the allow and block lists leave no NIC");
	return TOPO_FAIL(ranking->error, ENODEV, "the machine has no %s%s%sNIC",
			 (kinds & TACK_TOPO_CONNECTX) != 0 ? "ConnectX " : "",
			 (kinds & TACK_TOPO_RDMA) != 0 ? "RDMA " : "",
			 (kinds & TACK_TOPO_ETHERNET) != 0 ? "Ethernet " : "");
}

static unsigned int
live_links(const struct candidate *candidate, const struct tack_topo_request *request)
{
	const struct tack_topo_nic *nic = &candidate->nic->info;

	if (request->links != NULL)
		return request->links[candidate->index];
	if (nic->down)
		return 0;
	return (nic->kinds & TACK_TOPO_ETHERNET) != 0 || nic->pci[0] == '\0'
		       ? TACK_TOPO_LINK_ETHERNET
		       : TACK_TOPO_LINK_INFINIBAND;
}

/* How many nodes have a card of their own that is live on a link layer; -1 if no NIC is. */
static int
nodes_served(const struct ranking *ranking, const struct tack_topo_request *request,
	     unsigned int link)
{
	bool served[TACK_TOPO_MAX_NODES] = { false }, live = false;
	int count = 0;

	for (unsigned int i = 0; i < ranking->count; i++) {
		const struct tack_topo_nic *nic = &ranking->list[i].nic->info;

		if ((live_links(&ranking->list[i], request) & link) == 0)
			continue;
		live = true;
		if (nic->node >= 0 && nic->pci[0] != '\0')
			served[topo_node_index(ranking->topo, nic->node)] = true;
	}
	for (unsigned int node = 0; node < ranking->topo->n_nodes; node++)
		count += served[node];
	return live ? count : -1;
}

/*
 * Ranks choose separately, so this must not depend on the anchor or the rank. InfiniBand wins a
 * tie: its ports are there for RDMA, which an Ethernet network may not be set up to carry.
 */
static void
keep_one_link(struct ranking *ranking, const struct tack_topo_request *request)
{
	int infiniband = nodes_served(ranking, request, TACK_TOPO_LINK_INFINIBAND);
	int ethernet = nodes_served(ranking, request, TACK_TOPO_LINK_ETHERNET);
	unsigned int link =
		infiniband >= ethernet ? TACK_TOPO_LINK_INFINIBAND : TACK_TOPO_LINK_ETHERNET;
	unsigned int kept = 0;

	for (unsigned int i = 0; i < ranking->count; i++)
		if ((ranking->list[i].nic->info.kinds & TACK_TOPO_RDMA) == 0)
			return;
	if (infiniband < 0 && ethernet < 0)
		return;
	for (unsigned int i = 0; i < ranking->count; i++)
		if ((live_links(&ranking->list[i], request) & link) != 0)
			ranking->list[kept++] = ranking->list[i];
	ranking->count = kept;
}

/* If a NIC cannot be used, adds the reason to those so far. */
static bool
is_unfit(const struct tack_topo_rules *rules, const struct topo_nic *nic,
	 struct tack_topo_error *reasons)
{
	struct tack_topo_error why = { "this process has no access to it in /dev/infiniband" };
	size_t used = strlen(reasons->text), length;
	char line[2 * sizeof(why.text)];

	if (nic->info.primary[0] != '\0')
		snprintf(why.text, sizeof(why.text), "it is the silent half of %s, a Multi-PF port",
			 nic->info.primary);
	else if (!nic->hidden &&
		 (rules->vet == NULL || rules->vet(&nic->info, rules->context, &why) == 0))
		return false;
	length = snprintf(line, sizeof(line), "%s%s: %s", used > 0 ? "; " : "", nic->info.name,
			  why.text);
	/* The first reason may be cut short; a later one is given whole or not at all. */
	if (used == 0 || used + length < sizeof(reasons->text))
		strncat(reasons->text, line, sizeof(reasons->text) - used - 1);
	return true;
}

/* Lists the NICs that the rules admit, best first. */
static int
rank_nics(struct ranking *ranking, const struct topo_position *anchor,
	  const struct tack_topo_request *request)
{
	const struct tack_topo_rules *rules = ranking->rules;
	const struct tack_topo *topo = ranking->topo;
	unsigned int kinds = tack_topo_required_kinds(topo, rules), ties = 1;
	struct candidate *list = ranking->list;
	struct tack_topo_error reasons = { "" };
	bool filtered = false;

	for (unsigned int i = 0; i < topo->n_nics; i++) {
		const struct topo_nic *nic = &topo->nics[i];

		if ((nic->info.kinds & kinds) != kinds)
			continue;
		if ((rules->allow != NULL && !is_listed(nic, rules->allow)) ||
		    (rules->block != NULL && is_listed(nic, rules->block))) {
			filtered = true;
			continue;
		}
		if (is_unfit(rules, nic, &reasons))
			continue;
		list[ranking->count++] = (struct candidate){
			.nic = nic,
			.gap = topo_measure(topo, anchor, &nic->position),
			.index = i,
			.uses = request->uses != NULL ? request->uses[i] : 0,
		};
	}
	if (ranking->count == 0 && reasons.text[0] != '\0')
		return TOPO_FAIL(ranking->error, ENODEV, "no NIC is free: %s", reasons.text);
	if (ranking->count == 0)
		return fail_without_nic(ranking, kinds, filtered);
	if (!request->any_link)
		keep_one_link(ranking, request);
	qsort(list, ranking->count, sizeof(*list), best_first);
	if (request->uses != NULL)
		return 0;

	/* Count the ties that lower ranks have taken as used. */
	while (ties < ranking->count && compare_merit(&list[0], &list[ties]) == 0)
		ties++;
	for (unsigned int i = 0; i < request->rank % ties; i++)
		list[i].uses = 1;
	qsort(list, ties, sizeof(*list), best_first);
	return 0;
}

static int
keep_merged(struct ranking *ranking, const struct topo_position *anchor)
{
	enum tack_topo_level merge = ranking->rules->merge;
	struct candidate nearest = ranking->list[0];
	unsigned int kept = 0;

	if (merge == TACK_TOPO_NONE) {
		ranking->count = 1;
		return 0;
	}
	/* A CPU is on no switch, so it counts from its nearest NIC. */
	if (anchor->pci == NULL && merge < TACK_TOPO_PHB) {
		anchor = &nearest.nic->position;
		kept = 1;
	}
	for (unsigned int i = kept; i < ranking->count; i++)
		if (topo_measure(ranking->topo, anchor, &ranking->list[i].nic->position).level <=
		    merge)
			ranking->list[kept++] = ranking->list[i];
	ranking->count = kept;
	if (kept == 0)
		return TOPO_FAIL(ranking->error, ENODEV,
				 "no NIC is within %s; the nearest, %s, is at %s",
				 tack_topo_level_name(merge), nearest.nic->info.name,
				 tack_topo_level_name(nearest.gap.level));
	return 0;
}

static int
choose(struct ranking *ranking, const struct tack_topo_request *request)
{
	const struct tack_topo_rules *rules = ranking->rules;
	struct topo_position anchor;
	int ret = topo_locate_anchor(ranking->topo, &request->anchor, &anchor, ranking->error);

	ranking->count = 0;
	if (ret != 0)
		return ret;
	if (rules->n_groups > 0) {
		take_group(ranking, rules->groups[request->rank % rules->n_groups]);
		return 0;
	}
	ret = rank_nics(ranking, &anchor, request);
	return ret != 0 ? ret : keep_merged(ranking, &anchor);
}

static int
begin(struct ranking *ranking)
{
	ranking->list = calloc(ranking->topo->n_nics + 1, sizeof(*ranking->list));
	if (ranking->list == NULL)
		return TOPO_FAIL(ranking->error, ENOMEM, "out of memory");
	return check_rules(ranking);
}

int
tack_topo_select(const struct tack_topo *topo, const struct tack_topo_rules *rules,
		 const struct tack_topo_request *request, unsigned int *nics, unsigned int max,
		 struct tack_topo_error *error)
{
	struct ranking ranking = { .topo = topo, .rules = rules, .error = error };
	unsigned int count = 0;
	int ret = begin(&ranking);

	if (ret == 0)
		ret = choose(&ranking, request);
	for (; ret == 0 && count < ranking.count && count < max; count++) {
		nics[count] = ranking.list[count].index;
		if (request->uses != NULL)
			request->uses[nics[count]]++;
	}
	free(ranking.list);
	return ret != 0 ? ret : (int)count;
}

struct plan {
	struct tack_topo_choice *choices;
	unsigned int count; /* May pass max. */
	unsigned int max;
	unsigned int uses[TACK_TOPO_MAX_NICS];
	unsigned int nodes[TACK_TOPO_MAX_NODES]; /* The numbers of those that have CPUs. */
	unsigned int n_nodes;
};

static int
choose_for_turn(struct ranking *ranking, struct plan *plan, unsigned int turn)
{
	struct tack_topo_request request = {
		.anchor = { .type = TACK_TOPO_NODE, .number = plan->nodes[turn % plan->n_nodes] },
		.rank = turn,
		.uses = plan->uses,
		.any_link = true, /* a port's rail waits for its cable */
	};

	return choose(ranking, &request);
}

static void
add_to_plan(struct plan *plan, const struct ranking *ranking, unsigned int turn)
{
	for (unsigned int i = 0; i < ranking->count; i++) {
		unsigned int nic = ranking->list[i].index;

		if (plan->uses[nic]++ > 0)
			continue;
		if (plan->count < plan->max)
			plan->choices[plan->count] =
				(struct tack_topo_choice){ nic, plan->nodes[turn % plan->n_nodes] };
		plan->count++;
	}
}

static int
fill_plan(struct ranking *ranking, struct plan *plan)
{
	unsigned int groups = ranking->rules->n_groups;
	int ret;

	for (unsigned int turn = 0; turn < (groups > 0 ? groups : plan->n_nodes); turn++)
		if (choose_for_turn(ranking, plan, turn) == 0 &&
		    (groups > 0 || ranking->list[0].gap.level < TACK_TOPO_SYS))
			add_to_plan(plan, ranking, turn);
	if (plan->count > 0)
		return 0;
	/* Either no node has a NIC of its own, or there is an error to report. */
	ret = choose_for_turn(ranking, plan, 0);
	if (ret == 0)
		add_to_plan(plan, ranking, 0);
	return ret;
}

int
tack_topo_plan(const struct tack_topo *topo, const struct tack_topo_rules *rules,
	       struct tack_topo_choice *choices, unsigned int max, struct tack_topo_error *error)
{
	struct ranking ranking = { .topo = topo, .rules = rules, .error = error };
	struct plan plan = { .choices = choices, .max = max };
	int ret;

	for (unsigned int i = 0; i < topo->n_nodes; i++)
		if (!hwloc_bitmap_iszero(topo->nodes[i].cpus))
			plan.nodes[plan.n_nodes++] = topo->nodes[i].info.number;
	if (plan.n_nodes == 0)
		return TOPO_FAIL(error, ENOENT, "no node of the machine has CPUs");
	ret = begin(&ranking);
	if (ret == 0)
		ret = fill_plan(&ranking, &plan);
	free(ranking.list);
	if (ret == 0 && plan.count > max)
		return TOPO_FAIL(
			error, E2BIG,
			"that makes %u NICs, and the limit is %u; merge fewer, or block some",
			plan.count, max);
	return ret != 0 ? ret : (int)plan.count;
}
