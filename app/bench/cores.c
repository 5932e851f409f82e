/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-bench cores: how far apart the two CPUs are now, for scripts that label their own turns.
 * The main thread measures while a second one echoes.
 */

#include <getopt.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "bench.h"
#include "results.h"

#define USAGE "Usage: tack-bench cores [--csv] [--cpus A,B]\n"
#define ATTEMPTS 50

struct echo {
	struct placement_probe probe;
	_Alignas(128) _Atomic bool done;
};

static void *
echo_main(void *argument)
{
	struct echo *echo = argument;

	while (!atomic_load(&echo->done))
		placement_echo(&echo->probe);
	return NULL;
}

static double
measure(const unsigned int cpus[2])
{
	struct echo echo = { 0 };
	pthread_t thread;
	double ns = NAN;

	/* A new thread inherits its maker's CPU. */
	if (placement_pin(cpus[1]) != 0 || pthread_create(&thread, NULL, echo_main, &echo) != 0)
		return NAN;
	if (placement_pin(cpus[0]) == 0)
		for (unsigned int i = 0; i < ATTEMPTS && isnan(ns); i++)
			ns = placement_round_trip(&echo.probe);
	atomic_store(&echo.done, true);
	pthread_join(thread, NULL);
	return ns;
}

int
bench_cores(int argc, char **argv)
{
	static const struct option options[] = {
		{ "cpus", required_argument, NULL, 'P' },
		{ "csv", no_argument, NULL, 'C' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL, 0, NULL, 0 },
	};
	struct results results = { 0 };
	const char *chosen = NULL;
	unsigned int cpus[2];
	bool csv = false;
	int option;

	opterr = 0;
	while ((option = getopt_long(argc, argv, "+", options, NULL)) == 'P' || option == 'C') {
		if (option == 'P')
			chosen = optarg;
		else
			csv = true;
	}
	if (option != -1 || optind < argc) {
		fputs(USAGE, option == 'h' ? stdout : stderr);
		return option == 'h' ? EXIT_SUCCESS : BENCH_EXIT_USAGE;
	}
	if (placement_choose_cpus(chosen, cpus) != 0)
		return BENCH_EXIT_USAGE;

	double ns = measure(cpus);

	if (isnan(ns)) {
		bench_error("two threads could not run at once on CPUs %u and %u", cpus[0],
			    cpus[1]);
		return EXIT_FAILURE;
	}
	results_add_round_trip(&results, placement_of(ns, ns), ns);

	int ret = results_print(&results, csv);

	results_free(&results);
	return ret == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
