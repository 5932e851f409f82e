/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-bench link: turns the options into suites, runs them and prints the results. This process
 * has one thread and never starts EAL; the ends that it forks do.
 */

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "bench.h"
#include "options.h"

#define DRIVER_FILE "librte_net_tack.so"
#define DEFAULT_SUITES "table,offloads,tcp,odd,shifting"
#define COPYING_FIXED "tack-never,tack-always,tack-stream"

static const struct recipe {
	const char *name;
	const char *summary;
	int (*run)(struct suite *suite);
	unsigned int seconds;
	const char *cases;
	const char *contenders;
} recipes[] = {
	{ "table", "Tack beside its peers and the physical limit", suite_run_cases, 36,
	  "64,imix,1500,9000,1500+heads,64+rtt,1500+recv=300", "auto,fixed,peers,limit" },
	{ "offloads", "the same with checksums and with TSO", suite_run_cases, 20,
	  "64+csum,1500+csum,64+lro,1500+lro,63488+tso+burst=4", "tack," COPYING_FIXED ",peers" },
	{ "tcp", "iperf3 between two network namespaces; needs root", suite_run_cases, 15, "tcp",
	  "tack,tack-plain-rx,memif,vhost*" },
	{ "odd", "auto beside the fixed settings, on unusual sizes, bursts and loads",
	  suite_run_cases, 8,
	  "100,333+burst=7,777+send=150,1111+burst=64+recv=80,imix+burst=3,2500+heads,5000+burst="
	  "13",
	  "tack," COPYING_FIXED },
	{ "shifting", "the same on traffic that keeps changing, and the time to recover",
	  suite_run_shifting, 10, "64,1500+heads+send=150,imix,4000+heads+send=400,256,1500",
	  "tack," COPYING_FIXED },
	{ "sizes", "Tack beside its peers and the limit, by packet size", suite_run_cases, 25,
	  "64,128,256,512,1024,1500,4096,9000", "tack,peers,limit" },
	{ "exchange", "buffer exchange beside the peers, in a chain and one way", suite_run_cases,
	  20, "1500+heads+chain=8,1500+chain=8,64+chain=8,1500,9000", "tack,arena,peers" },
	{ "library", "libtack_link in place of either port, or both", suite_run_cases, 8,
	  "64,imix,1500", "tack,tack-lib*" },
	{ "tap", "iperf3 through two tack-taps, and their cost when idle; needs root",
	  suite_run_cases, 20, "tcp", "tack-tap,vhost*" },
	{ "quick", "a short look at Tack beside memif", suite_run_cases, 3, "64,imix,1500",
	  "tack,memif*" },
	{ "rss", "four queues with RSS beside one queue", suite_run_cases, 4, "64+flows",
	  "tack,tack-rss-*" },
	{ "scale", "ten times the descriptors", suite_run_cases, 6, "64+flows,1500+flows",
	  "tack,tack-ring-*" },
	{ "rules", "flow rules beside none", suite_run_cases, 8,
	  "64+flows,64+flows=1024,64+flows=100000", "tack,tack-rules-*" },
	{ "million", "creating a million flow rules under traffic", suite_run_cases, 8, "64+flows",
	  "tack,tack-million" },
	{ "rails", "the cycles that a port= rail and a hand-off add", suite_run_cases, 4,
	  "64+flows", "ring,tack-port*" },
	{ "soak", "shifting traffic, checked for loss and growth", suite_run_soak, 600,
	  "64,imix,1500,9000,1500+heads,200+burst=1,777+burst=7+send=200,4000+recv=900,"
	  "imix+burst=256,9014+heads",
	  "auto" },
};

struct run {
	struct options options;
	struct capture capture;
	struct results results;
	char *driver;
	/* Indexed like `recipes`; one with no name is not run. */
	struct suite suites[BENCH_DIM(recipes)];
};

static void
list_choices(void)
{
	puts("Suites:");
	for (size_t i = 0; i < BENCH_DIM(recipes); i++)
		printf("  %-9s %3u s  %s\n%19s%s\n", recipes[i].name, recipes[i].seconds,
		       recipes[i].summary, "", recipes[i].cases);
	puts("\nContenders, and their groups:");
	contenders_describe(stdout);
}

static int
add_cases(struct run *run, struct suite *suite, const struct words *names)
{
	const struct capture *capture = run->capture.count != 0 ? &run->capture : NULL;
	int ret = 0;

	suite->cases = bench_alloc(names->count * sizeof(*suite->cases));
	for (size_t i = 0; i < names->count && ret == 0; i++) {
		char *name = bench_format("%s%s", names->items[i], run->options.modifiers);

		ret = workload_init(&suite->cases[suite->case_count++], name, capture);
		free(name);
	}
	return ret;
}

static int
add_contenders(struct suite *suite, const struct words *patterns, const struct words *extra_tacks)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (contenders_add(&suite->contenders, patterns->items[i]) != 0)
			return -EINVAL;
	for (size_t i = 0; i < extra_tacks->count; i++)
		contenders_add_tack(&suite->contenders, extra_tacks->items[i],
				    extra_tacks->items[i] + strlen(DEVARGS_PREFIX));
	return 0;
}

static int
prepare_suite(struct run *run, const struct recipe *recipe, struct suite *suite)
{
	const struct options *options = &run->options;
	struct words cases = { 0 }, contenders = { 0 };
	int ret;

	*suite = (struct suite){
		.name = recipe->name,
		.settings = &options->settings,
		.results = &run->results,
		.contenders_named = options->contenders.count != 0,
		.seconds = recipe->seconds,
	};
	words_add(&cases, recipe->cases);
	words_add(&contenders, recipe->contenders);
	ret = add_cases(run, suite, options->cases.count != 0 ? &options->cases : &cases);
	if (ret == 0)
		ret = add_contenders(suite,
				     suite->contenders_named ? &options->contenders : &contenders,
				     &options->extra_tacks);
	words_free(&cases);
	words_free(&contenders);
	return ret;
}

static int
choose_suite(struct run *run, const char *name)
{
	for (size_t i = 0; i < BENCH_DIM(recipes); i++) {
		if (strcasecmp(name, recipes[i].name) != 0)
			continue;
		return run->suites[i].name != NULL
			       ? 0
			       : prepare_suite(run, &recipes[i], &run->suites[i]);
	}
	bench_error("no suite '%s'; --list shows them", name);
	return -EINVAL;
}

static bool
has_rows_for(const struct run *run, size_t suite, const char *case_name)
{
	for (size_t c = 0; c < run->suites[suite].case_count; c++)
		if (strcmp(run->suites[suite].cases[c].name, case_name) == 0)
			return recipes[suite].run == suite_run_cases;
	return false;
}

/* Rows go by their case's name, and two suites' rounds must not be mixed. */
static void
rename_repeated_cases(struct run *run, size_t suite)
{
	for (size_t c = 0; c < run->suites[suite].case_count; c++) {
		char **name = &run->suites[suite].cases[c].name;

		for (size_t earlier = 0; earlier < suite; earlier++) {
			if (!has_rows_for(run, earlier, *name))
				continue;

			char *renamed = bench_format("%s (%s)", *name, recipes[suite].name);

			free(*name);
			*name = renamed;
		}
	}
}

static int
choose_suites(struct run *run)
{
	struct options *options = &run->options;
	bool narrowed = options->cases.count != 0 || options->contenders.count != 0;
	double seconds = 0;

	if (options->suites.count == 0)
		words_add(&options->suites, narrowed ? "table" : DEFAULT_SUITES);
	if (options->time_series != NULL)
		words_add(&options->suites, "shifting");
	for (size_t i = 0; i < options->suites.count; i++)
		if (choose_suite(run, options->suites.items[i]) != 0)
			return -EINVAL;
	for (size_t i = 0; i < BENCH_DIM(recipes); i++) {
		if (recipes[i].run == suite_run_cases)
			rename_repeated_cases(run, i);
		seconds += run->suites[i].seconds;
	}
	for (size_t i = 0; i < BENCH_DIM(recipes) && options->seconds != 0; i++)
		run->suites[i].seconds *= options->seconds / seconds;
	return 0;
}

static int
load_capture(struct run *run)
{
	struct words *cases = &run->options.cases;

	if (capture_load(&run->capture, run->options.capture) != 0)
		return -EINVAL;
	for (size_t i = 0; i < cases->count; i++)
		if (strncasecmp(cases->items[i], "capture", strlen("capture")) == 0)
			return 0;
	words_add(cases, "capture");
	return 0;
}

/* The build tree's driver, or else the one installed with this program. With neither, EAL may
 * still find one in its own folder.
 */
static int
find_driver(struct run *run)
{
	const char *wanted = run->options.driver;
	char *program, *in_tree;

	if (wanted != NULL) {
		run->driver = realpath(wanted, NULL);
		if (run->driver == NULL)
			bench_error("%s: %s", wanted, strerror(errno));
		return run->driver == NULL ? -ENOENT : 0;
	}
	program = realpath("/proc/self/exe", NULL);
	if (program != NULL) {
		in_tree = bench_format("%s/../drivers/" DRIVER_FILE, dirname(program));
		run->driver = realpath(in_tree, NULL);
		free(in_tree);
		free(program);
	}
	if (run->driver == NULL)
		run->driver = realpath(TACK_DRIVER_DIR "/" DRIVER_FILE, NULL);
	return 0;
}

static int
prepare(struct run *run)
{
	struct options *options = &run->options;
	struct settings *settings = &options->settings;

	if ((options->capture != NULL && load_capture(run) != 0) || choose_suites(run) != 0 ||
	    placement_choose_cpus(options->cpus, settings->plan.cpus) != 0 || find_driver(run) != 0)
		return -EINVAL;
	settings->plan.driver = run->driver;
	if (options->time_series == NULL)
		return 0;
	settings->time_series = fopen(options->time_series, "we");
	if (settings->time_series != NULL)
		return 0;
	bench_error("%s: %s", options->time_series, strerror(errno));
	return -EINVAL;
}

/* A run in which Tack as it comes, or everything, was skipped has not done its job. */
static bool
measured_enough(const struct results *results)
{
	bool any = false, tack_skipped = false, tack_ran = false;

	for (size_t i = 0; i < results->count; i++) {
		const struct series *series = results->series[i];
		bool is_tack = strcmp(series->name.contender, "tack") == 0;

		any |= series->count != 0;
		tack_ran |= is_tack && series->count != 0;
		tack_skipped |= is_tack && series->skipped != NULL;
	}
	if (!any)
		bench_error("nothing could be measured");
	else if (tack_skipped && !tack_ran)
		bench_error("Tack could not be measured");
	return any && (tack_ran || !tack_skipped);
}

static int
measure(struct run *run)
{
	FILE *time_series = run->options.settings.time_series;
	bool good = true;

	for (size_t i = 0; i < BENCH_DIM(recipes) && good; i++)
		if (run->suites[i].name != NULL)
			good = recipes[i].run(&run->suites[i]) == 0;
	if (time_series != NULL && fclose(time_series) != 0) {
		bench_error("%s: %s", run->options.time_series, strerror(errno));
		good = false;
	}
	/* What was measured before a failure is still worth seeing. */
	if (results_print(&run->results, run->options.csv) != 0)
		good = false;
	return good && measured_enough(&run->results) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void
free_run(struct run *run)
{
	for (size_t i = 0; i < BENCH_DIM(recipes); i++) {
		for (size_t c = 0; c < run->suites[i].case_count; c++)
			workload_free(&run->suites[i].cases[c]);
		free(run->suites[i].cases);
		free(run->suites[i].contenders.items);
	}
	free(run->driver);
	results_free(&run->results);
	capture_free(&run->capture);
	options_free(&run->options);
}

int
bench_link(int argc, char **argv)
{
	struct run run = { 0 };
	int status = EXIT_SUCCESS;

	if (options_parse(&run.options, argc, argv) != 0)
		status = BENCH_EXIT_USAGE;
	else if (run.options.help)
		options_describe(stdout);
	else if (run.options.list)
		list_choices();
	else
		status = prepare(&run) == 0 ? measure(&run) : BENCH_EXIT_USAGE;
	free_run(&run);
	return status;
}
