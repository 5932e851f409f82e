/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Puts what a Tx queue's tuner knows into the public structures. Under the port's lock. */

#include <assert.h>
#include <time.h>

#include <rte_cycles.h>
#include <rte_string_fns.h>

#include "tack_inline.h"
#include "tuning.h"

#define SET_TEXT(field, text) rte_strscpy(field, text, sizeof(field))

static_assert(RTE_PMD_TACK_HISTORY == TACK_ADAPT_HISTORY, "the header states the limit");
static_assert(RTE_PMD_TACK_MAX_RUNGS == TACK_MAX_RUNGS, "the header states the limit");

/* Of the rungs that another driver has, the fastest measured, or else the next from `rung` up. */
static unsigned int
nearest_noted(const struct tack_ladder *ladder, const struct tack_findings *found,
	      unsigned int rung)
{
	while (rung + 1 < ladder->count && ladder->notes[rung][0] == '\0')
		rung++;
	for (unsigned int other = 0; found->rungs[rung].rate != 0 && other < ladder->count; other++)
		if (ladder->notes[other][0] != '\0' &&
		    found->rungs[other].rate > found->rungs[rung].rate)
			rung = other;
	return rung;
}

/* How the port's Tx queues on one rail stand beside one of them. */
struct company {
	bool unlike;	 /* another is fixed differently, or only one of the two is fixed */
	bool as_learned; /* each is auto, or fixed at what auto last gave it */
};

static struct company
company_of(const struct tack_port *port, const struct tack_inline_view *view)
{
	struct company company = { .as_learned = true };

	for (uint16_t queue = 0; queue < port->data->nb_tx_queues; queue++) {
		const struct tack_inline_view other = tack_inline_view(port, queue);

		if (other.rail != view->rail)
			continue;
		company.unlike |= other.choosing != view->choosing ||
				  (!other.choosing && other.rung != view->rung);
		company.as_learned &= other.choosing ||
				      other.rung == tack_tuning_setting(other.tuning, other.index);
	}
	return company;
}

/*
 * Another driver takes one setting for a port. So the note is for the rung of the whole card, and
 * not for what this queue's packets make of it, nor for a trickle between floods.
 */
static void
write_note(const struct tack_port *port, const struct tack_inline_view *view,
	   char note[RTE_PMD_TACK_TEXT_SIZE])
{
	const struct tack_ladder *ladder = &view->tuning->ladder;
	struct tack_findings found;
	unsigned int rung, nearest;
	struct company company;
	bool learned, apart;
	int length;

	if (ladder->notes[0][0] == '\0')
		return;
	tack_tuning_findings(view->tuning, view->index, &found);
	company = company_of(port, view);
	/* Queues that were held on unlike rungs may still all do what the card's rung does. */
	learned = view->choosing || (company.unlike && company.as_learned && found.mean_bytes != 0);
	rung = learned && (found.mean_bytes != 0 || !found.trickle) ? found.best : view->rung;
	apart = learned ? found.queues_apart || !company.as_learned : company.unlike;
	if (!apart && ladder->notes[rung][0] != '\0') {
		snprintf(note, RTE_PMD_TACK_TEXT_SIZE, "as %s%s", ladder->notes[rung],
			 found.trickle && rung != view->rung ? " for floods" : "");
		return;
	}
	nearest = nearest_noted(ladder, &found, rung);
	length = snprintf(note, RTE_PMD_TACK_TEXT_SIZE, "near %s but it cannot match %s",
			  ladder->notes[nearest], apart ? "settings for each queue" : "a share");
	/* A mix that the user made was never measured. */
	if (company.unlike && !company.as_learned)
		return;
	if (found.flat_out && nearest != rung && found.rungs[nearest].rate != 0 &&
	    found.rungs[rung].rate != 0)
		snprintf(note + length, RTE_PMD_TACK_TEXT_SIZE - length, ": %.2f of the rate",
			 found.rungs[nearest].rate / found.rungs[rung].rate);
}

void
tack_report_setting(const struct tack_port *port, uint16_t queue,
		    struct rte_pmd_tack_txq_info *info)
{
	const struct tack_inline_view view = tack_inline_view(port, queue);

	tack_inline_format(port->inline_modes[queue], info->mode);
	if (view.rung != TACK_RUNG_FIXED) {
		SET_TEXT(info->setting, view.names[view.rung]);
		write_note(port, &view, info->note);
	} else {
		SET_TEXT(info->setting, view.tuning->ladder.count > 0 ? info->mode : "none");
	}
}

static uint64_t
nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* EAL only estimates the TSC's rate, which over days would be minutes out. So this measures it. */
static uint64_t
unix_time_of(const struct tack_port *port, uint64_t tsc)
{
	const uint64_t now = rte_rdtsc();
	const double age = (double)(nanoseconds(CLOCK_MONOTONIC) - port->probed_ns) *
			   (double)(int64_t)(now - tsc) / (double)(now - port->probed_tsc);

	return nanoseconds(CLOCK_REALTIME) - (uint64_t)RTE_MAX(age, 0.0);
}

unsigned int
tack_report_history(const struct tack_port *port, uint16_t queue,
		    struct rte_pmd_tack_decision *decisions, unsigned int max)
{
	const struct tack_inline_view view = tack_inline_view(port, queue);
	struct tack_adapt_decision made[RTE_PMD_TACK_HISTORY];
	unsigned int count =
		tack_tuning_history(view.tuning, view.index, made, RTE_MIN(max, RTE_DIM(made)));

	for (unsigned int i = 0; i < count; i++) {
		decisions[i] = (struct rte_pmd_tack_decision){
			.period = made[i].period,
			.time = unix_time_of(port, made[i].time),
			.trials = made[i].trials,
			.mean_bytes = made[i].mean_bytes,
			.rate_ratio = made[i].rate_ratio,
			.cost_ratio = made[i].cost_ratio,
		};
		SET_TEXT(decisions[i].from, view.names[made[i].from]);
		SET_TEXT(decisions[i].to, view.names[made[i].to]);
		SET_TEXT(decisions[i].reason, tack_adapt_reason_name(made[i].reason));
	}
	return count;
}

/* As when a link passes arena buffers on. */
static bool
has_one_rung(const struct tack_ladder *ladder, const struct tack_findings *found)
{
	return !ladder->ordered && rte_is_power_of_2(found->usable);
}

static const char *
summary_of(const struct tack_inline_view *view, const struct tack_findings *found, bool measured)
{
	if (view->tuning->ladder.count == 0)
		return "The rail's own driver decides what goes inline.";
	if (!view->choosing && !measured)
		return "The setting is fixed, so nothing is measured.";
	if (!view->choosing)
		return view->tuning->card[0] != '\0' ? "The setting is fixed. The figures are from "
						       "the last trials on its card."
						     : "The setting is fixed. The figures are from "
						       "when it was last auto.";
	if (has_one_rung(&view->tuning->ladder, found))
		return "Only this rung suits its packets and its peer, so it makes no trials.";
	if (found->trickle)
		return "It sends under 20,000 packets a second, so it takes the least latency.";
	if (!measured)
		return "It has not sent enough to measure.";
	if (found->own_setting)
		return "The card's total is higher with this queue on another rung than the rest.";
	if (found->wire_full)
		return "The wire is full, so it inlines as little as keeps it so.";
	if (!found->flat_out)
		return "The application sets the rate, so the rung that takes the fewest cycles "
		       "wins.";
	return "The device or the sending sets the rate, so the fastest rung wins.";
}

/* The rung that does what inline=never would. */
static unsigned int
rung_of_never(const struct tack_ladder *ladder, const struct tack_findings *found)
{
	if (found->mean_bytes >= (float)ladder->never.from_bytes &&
	    (found->usable >> ladder->never.rung & 1) != 0)
		return ladder->never.rung;
	return found->usable != 0 ? rte_bsf32(found->usable) : 0;
}

static float
ratio(float a, float b)
{
	return b != 0 ? a / b : 0;
}

void
tack_report_why(const struct tack_port *port, uint16_t queue, struct rte_pmd_tack_why *why)
{
	const struct tack_inline_view view = tack_inline_view(port, queue);
	const struct tack_ladder *ladder = &view.tuning->ladder;
	const struct tack_rung_figures *best, *never;
	struct tack_findings found;

	tack_tuning_findings(view.tuning, view.index, &found);
	best = &found.rungs[found.best];
	never = &found.rungs[rung_of_never(ladder, &found)];
	*why = (struct rte_pmd_tack_why){
		.shared = view.tuning->card[0] != '\0',
		.paced = !found.flat_out,
		.queues = found.queues,
		.mean_bytes = (uint32_t)(found.mean_bytes + 0.5f),
		.rate_gain = ratio(best->rate, never->rate),
		.cost_ratio = ratio(best->cost, never->cost),
		.trial_share = found.trial_share,
		.trial_loss = found.lost_share,
	};
	if (has_one_rung(ladder, &found))
		why->rate_gain = why->cost_ratio = 0;
	if (why->paced && why->rate_gain != 0)
		why->rate_gain = 1;
	SET_TEXT(why->summary, summary_of(&view, &found, found.mean_bytes != 0));
	for (unsigned int i = 0; found.mean_bytes != 0 && i < ladder->count; i++) {
		struct rte_pmd_tack_rung *rung = &why->rungs[why->rung_count];

		if ((found.usable >> i & 1) == 0 && found.rungs[i].rate == 0)
			continue;
		*rung = (struct rte_pmd_tack_rung){
			.rate = found.rungs[i].rate,
			.cost = found.rungs[i].cost,
			.trials = found.rungs[i].trials,
			.best = i == found.best,
		};
		SET_TEXT(rung->name, view.names[i]);
		why->rung_count++;
	}
}
