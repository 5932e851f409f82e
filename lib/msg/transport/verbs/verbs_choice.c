/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which NICs a rank uses. The ranks first agree on a link layer that all of them have, and each
 * then takes its nearest NICs that are live on it. The caller's thread, while there is no engine.
 */

#include <sched.h>
#include <stdlib.h>

#include "verbs.h"

struct survey {
	struct tack_topo *topo;
	struct tack_topo_request request;
	uint8_t links[TACK_TOPO_MAX_NICS];
};

struct link_offer {
	int32_t status;
	uint16_t links;
	uint16_t preferred;
};

static atomic_uint contexts_opened;

static int
select_nics(const struct survey *survey, const struct tack_topo_rules *rules,
	    const struct tack_topo_request *request, unsigned int *nics, unsigned int max)
{
	struct tack_topo_error why;
	int count = tack_topo_select(survey->topo, rules, request, nics, max, &why);

	return count < 0 ? tmsg_fail(count, "verbs needs a NIC: %s", why.text) : count;
}

/* Asks each NIC that the options admit, since only an open device shows what we can use of it. */
static int
take_survey(const struct endpoint *self, struct survey *survey)
{
	struct tack_topo_request request = { .anchor = self->options->anchor,
					     .rank = self->local_rank };
	struct tack_topo_rules everywhere = self->options->rules;
	unsigned int nics[TACK_TOPO_MAX_NICS];
	struct tack_topo_error why;
	int count = tack_topo_load(&survey->topo, NULL, &why);

	if (count != 0)
		return tmsg_fail(count, "%s", why.text);
	if (!self->options->anchored)
		request.anchor = (struct tack_topo_anchor){ .type = TACK_TOPO_CPU,
							    .number = MAX(sched_getcpu(), 0) };
	survey->request = request;
	survey->request.links = survey->links;
	everywhere.merge = TACK_TOPO_SYS;
	request.any_link = true;
	count = select_nics(survey, &everywhere, &request, nics, TACK_TOPO_MAX_NICS);
	for (int i = 0; i < count; i++)
		survey->links[nics[i]] = tmsg_nic_links(tack_topo_nic(survey->topo, nics[i])->name,
							self->options->gid);
	return MIN(count, 0);
}

static void
keep_links(const struct survey *survey, unsigned int wanted, uint8_t *links)
{
	for (unsigned int i = 0; i < tack_topo_nic_count(survey->topo); i++)
		links[i] = survey->links[i] & wanted;
}

/* Which of the wanted link layers the NIC has that this rank would take among those. */
static unsigned int
try_links(const struct endpoint *self, const struct survey *survey, unsigned int wanted)
{
	struct tack_topo_request request = survey->request;
	uint8_t links[TACK_TOPO_MAX_NICS];
	unsigned int nic;

	keep_links(survey, wanted, links);
	request.links = links;
	if (tack_topo_select(survey->topo, &self->options->rules, &request, &nic, 1, NULL) < 0)
		return 0;
	return links[nic];
}

/* With no link layer in common it allows any, and opening or connecting says what is wrong. */
static int
agree_on_link(struct endpoint *self, const struct survey *survey, int status)
{
	struct link_offer mine = { .status = status }, offers[TACK_MSG_MAX_RANKS];
	int statuses[TACK_MSG_MAX_RANKS], common = TACK_TOPO_LINK_ANY, error;

	if (status == 0) {
		mine.links = try_links(self, survey, TACK_TOPO_LINK_INFINIBAND) |
			     try_links(self, survey, TACK_TOPO_LINK_ETHERNET);
		mine.preferred = try_links(self, survey, TACK_TOPO_LINK_ANY);
	}
	error = tmsg_wireup_gather(self->wireup, &mine, sizeof(mine), offers);
	if (error != 0)
		return error;
	for (int rank = 0; rank < self->size; rank++) {
		common &= offers[rank].links;
		statuses[rank] = offers[rank].status;
	}
	error = tmsg_first_failure(self->wireup, statuses);
	if (error != 0)
		return error;
	if (common == TACK_TOPO_LINK_ANY)
		return offers[0].preferred == TACK_TOPO_LINK_ETHERNET ? TACK_TOPO_LINK_ETHERNET
								      : TACK_TOPO_LINK_INFINIBAND;
	return common != 0 ? common : TACK_TOPO_LINK_ANY;
}

static int
compare_indexes(const void *a, const void *b)
{
	return (int)*(const unsigned int *)a - (int)*(const unsigned int *)b;
}

static int
name_nics(struct endpoint *self, const struct survey *survey)
{
	const struct options *options = self->options;
	unsigned int chosen[TACK_MSG_MAX_NICS], owner = self->local_rank + contexts_opened++;
	int count =
		select_nics(survey, &options->rules, &survey->request, chosen, TACK_MSG_MAX_NICS);
	struct verbs *verbs = self->state;

	/* Lanes join NICs of equal place, so all ranks need one order, as a fabric's rails do. */
	if (count > 0 && options->rules.n_groups == 0)
		qsort(chosen, count, sizeof(chosen[0]), compare_indexes);
	if (count > 0 && options->policy == TACK_TOPO_LOCAL) {
		chosen[0] = chosen[tack_topo_deal(TACK_TOPO_LOCAL, owner, 0, count)];
		count = 1;
	}
	for (int i = 0; i < count; i++) {
		memcpy(verbs->nics[i].name, tack_topo_nic(survey->topo, chosen[i])->name,
		       TACK_TOPO_NAME_SIZE);
		self->nics[verbs->nic_count++] = verbs->nics[i].name;
	}
	return MIN(count, 0);
}

int
tmsg_nics_choose(struct endpoint *self)
{
	struct survey survey = { 0 };
	int error = take_survey(self, &survey);
	int links = agree_on_link(self, &survey, error);

	if (links > 0) {
		keep_links(&survey, links, survey.links);
		error = tmsg_wireup_agree(self->wireup, name_nics(self, &survey));
	}
	tack_topo_free(survey.topo);
	return error != 0 ? error : links;
}
