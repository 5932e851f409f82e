/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-bench msg: the messaging library beside UCX, Open MPI and ISA-L, in turns. One thread. */

#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "bench.h"
#include "team.h"

#define DEFAULT_ROUNDS 31
#define TURN_NS (5 * BENCH_NS_PER_MS)
#define CALIBRATION_TURNS 3
#define STREAM_BYTES(size) (STREAM_LENGTH(size) * (size))
#define STRIPE_BYTES (STRIPE_DATA * STRIPE_BLOCK)

static const struct contest {
	const char *name;
	const char *unit;
	/* In a repetition: how many times the latency; or, for a rate, how much for each ns. */
	double amount;
	struct turn turn;
} contests[] = {
	{ "latency_8", "ns", 2, { PATTERN_PING_PONG, 8, 0, 0 } },
	{ "latency_1k", "ns", 2, { PATTERN_PING_PONG, 1 << 10, 0, 0 } },
	{ "latency_32k", "ns", 2, { PATTERN_PING_PONG, 32 << 10, 0, 0 } },
	{ "latency_1m", "ns", 2, { PATTERN_PING_PONG, 1 << 20, 0, 0 } },
	{ "rate_8", "Mmsg/s", STREAM_WINDOW * 1e3, { PATTERN_STREAM, 8, 0, 0 } },
	{ "stream_64k", "GB/s", STREAM_BYTES(64 << 10), { PATTERN_STREAM, 64 << 10, 0, 0 } },
	{ "stream_1m", "GB/s", STREAM_BYTES(1 << 20), { PATTERN_STREAM, 1 << 20, 0, 0 } },
	{ "exchange_128k", "ns", 1, { PATTERN_EXCHANGE, 128 << 10, 0, 0 } },
	{ "exchange_1m", "ns", 1, { PATTERN_EXCHANGE, 1 << 20, 0, 0 } },
	{ "exchange_16m", "ns", 1, { PATTERN_EXCHANGE, 16 << 20, 0, 0 } },
	{ "posted_1000", "ns", 2, { PATTERN_PING_PONG, 8, MAX_DECOYS, 0 } },
	{ "barrier", "ns", 1, { PATTERN_BARRIER, 0, 0, 0 } },
	{ "allreduce_8", "ns", 1, { PATTERN_ALLREDUCE, 8, 0, 0 } },
	{ "allreduce_1m", "ns", 1, { PATTERN_ALLREDUCE, 1 << 20, 0, 0 } },
	{ "parity_8_2", "GB/s", STRIPE_BYTES, { PATTERN_ENCODE, 0, 0, 0 } },
	{ "stripe_write_8_2", "GB/s", STRIPE_BYTES, { PATTERN_STRIPE, 0, 0, 0 } },
};

#define NOT_PARITY "!(*_8_2)"
#define MESSAGES "!(*_8_2|barrier|allreduce_*)"
#define LONG "@(*_32k|*_64k|*_128k|*m)"

static const struct entrant entrants[] = {
	{ "tack", ROLE_SUBJECT, "*", .worker = worker_tack },
	{ "tack-unbatched", ROLE_OTHER, "rate_8", .worker = worker_tack_single },
	{ "tack-one-copy", ROLE_OTHER, LONG, .worker = worker_tack,
	  .options = "copies=1,eager=1k" },
	{ "tack-two-copies", ROLE_OTHER, LONG, .worker = worker_tack,
	  .options = "copies=2,eager=32k" },
	{ "openmpi-tack", ROLE_OTHER, NOT_PARITY, .program = "worker-mpi", .pml = "cm" },
	{ "ucx", ROLE_PEER, MESSAGES, .program = "worker-ucx", .single_copy = true },
	{ "ucx-no-cma", ROLE_PEER, MESSAGES, .program = "worker-ucx" },
	{ "openmpi", ROLE_PEER, NOT_PARITY, .program = "worker-mpi", .pml = "ob1",
	  .single_copy = true },
	{ "openmpi-no-cma", ROLE_PEER, NOT_PARITY, .program = "worker-mpi", .pml = "ob1" },
	{ "openmpi-ucx", ROLE_PEER, NOT_PARITY, .program = "worker-mpi", .pml = "ucx",
	  .single_copy = true },
	{ "openmpi-ucx-no-cma", ROLE_PEER, NOT_PARITY, .program = "worker-mpi", .pml = "ucx" },
	{ "isa-l", ROLE_PEER, "*_8_2", .worker = worker_isal },
};

#define CONTESTS BENCH_DIM(contests)
#define ENTRANTS BENCH_DIM(entrants)

struct meet {
	bool csv;
	unsigned int rounds;
	const char *cpus;
	char *cases;
	char *contenders;
	struct team teams[ENTRANTS];
	struct series *rows[CONTESTS][ENTRANTS]; /* NULL where there is nothing to measure */
	unsigned int repetitions[CONTESTS][ENTRANTS];
	struct results results;
};

static void
usage(void)
{
	printf("Usage: tack-bench msg [OPTION]...\n"
	       "Measure the messaging library between two pinned processes, beside its peers.\n\n"
	       "      --csv              print CSV\n"
	       "  -c, --cases LIST       only these; * stands for any text\n"
	       "  -w, --contenders LIST  likewise\n"
	       "  -r, --rounds N         turns of 5 ms for each, default %d\n"
	       "      --cpus A,B         where the two ranks run\n\nCases:",
	       DEFAULT_ROUNDS);
	for (size_t c = 0; c < CONTESTS; c++)
		printf("%s%s", c % 4 == 0 ? "\n  " : " ", contests[c].name);
	printf("\nContenders:");
	for (size_t e = 0; e < ENTRANTS; e++)
		printf("%s%s", e % 4 == 0 ? "\n  " : " ", entrants[e].name);
	putchar('\n');
}

static bool
matches(const char *pattern, const char *name)
{
	return pattern == NULL || fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool
names_something(const char *word, bool cases)
{
	for (size_t i = 0; i < (cases ? CONTESTS : ENTRANTS); i++)
		if (matches(word, cases ? contests[i].name : entrants[i].name))
			return true;
	bench_error("no %s '%s'; --help lists them", cases ? "case" : "contender", word);
	return false;
}

/* Adds the words of a list to a pattern, as its alternatives. */
static int
add_choices(char **pattern, char *list, bool cases)
{
	for (char *rest, *word = strtok_r(list, ", ", &rest); word != NULL;
	     word = strtok_r(NULL, ", ", &rest)) {
		char *old = *pattern;

		if (!names_something(word, cases))
			return -EINVAL;
		*pattern = bench_format("@(%s|%s)", old != NULL ? old : "", word);
		free(old);
	}
	return 0;
}

/* Returns 1 after --help. */
static int
parse_options(struct meet *meet, int argc, char **argv)
{
	static const struct option options[] = {
		{ "cases", required_argument, NULL, 'c' },
		{ "contenders", required_argument, NULL, 'w' },
		{ "cpus", required_argument, NULL, 'P' },
		{ "csv", no_argument, NULL, 'S' },
		{ "help", no_argument, NULL, 'h' },
		{ "rounds", required_argument, NULL, 'r' },
		{ NULL, 0, NULL, 0 },
	};
	int option, result = 0;

	while (result == 0 && (option = getopt_long(argc, argv, "c:hr:w:", options, NULL)) != -1) {
		if (option == 'c' || option == 'w')
			result = add_choices(option == 'c' ? &meet->cases : &meet->contenders,
					     optarg, option == 'c');
		else if (option == 'r')
			result = bench_parse_number("--rounds", optarg, 1, 100000, &meet->rounds);
		else if (option == 'P')
			meet->cpus = optarg;
		else if (option == 'S')
			meet->csv = true;
		else
			result = option == 'h' ? 1 : -EINVAL;
	}
	if (result == 0 && optind < argc) {
		bench_error("unexpected '%s'; see tack-bench msg --help", argv[optind]);
		return -EINVAL;
	}
	return result;
}

static void
enter(struct meet *meet, size_t c, size_t e, const unsigned int cpus[2])
{
	const struct series_name name = { contests[c].name, entrants[e].name, contests[c].unit,
					  entrants[e].role };
	struct team *team = &meet->teams[e];

	if (!matches(meet->cases, name.case_name) || !matches(entrants[e].cases, name.case_name) ||
	    !matches(meet->contenders, name.contender))
		return;
	meet->rows[c][e] = results_series(&meet->results, &name);
	meet->repetitions[c][e] = 1;
	if (team->board == NULL && team->absent == NULL)
		team_start(team, &entrants[e], cpus);
}

/* The first rounds, which count from below zero, only find how many repetitions fill a turn. */
static void
measure(struct meet *meet, size_t c, size_t e, int round)
{
	const struct contest *contest = &contests[c];
	struct team *team = &meet->teams[e];
	struct turn turn = contest->turn;
	enum placement placement;
	double each_ns;

	turn.repetitions = meet->repetitions[c][e];
	if (team->absent == NULL)
		team_take_turn(team, &turn);
	if (team->absent != NULL) {
		series_skip(meet->rows[c][e], team->absent);
		meet->rows[c][e] = NULL;
		return;
	}
	each_ns = (double)MAX(team->board->elapsed_ns, 1) / turn.repetitions;
	meet->repetitions[c][e] = MIN(TURN_NS / each_ns + 1, 50.0 * turn.repetitions);
	if (round < 0)
		return;
	placement = placement_of(team->board->before_ns, team->board->after_ns);
	series_add(meet->rows[c][e], round, placement,
		   strcmp(contest->unit, "ns") == 0 ? each_ns / contest->amount
						    : contest->amount / each_ns);
	results_add_round_trip(&meet->results, placement, team->board->after_ns);
}

static int
hold(struct meet *meet, const unsigned int cpus[2])
{
	unsigned int order[ENTRANTS];
	uint64_t random = 1;
	bool good = true, any = false;

	for (size_t i = 0; i < CONTESTS * ENTRANTS; i++)
		enter(meet, i / ENTRANTS, i % ENTRANTS, cpus);
	for (int round = -CALIBRATION_TURNS; round < (int)meet->rounds; round++) {
		bench_progress("msg", (double)MAX(round, 0) / meet->rounds);
		for (size_t c = 0; c < CONTESTS; c++) {
			bench_shuffle(order, ENTRANTS, &random);
			for (size_t i = 0; i < ENTRANTS; i++)
				if (meet->rows[c][order[i]] != NULL)
					measure(meet, c, order[i], round);
		}
	}
	bench_progress_end();
	for (size_t e = 0; e < ENTRANTS; e++) {
		const struct team *team = &meet->teams[e];

		any |= team->board != NULL && team->absent == NULL;
		good &= team->absent == NULL || entrants[e].role == ROLE_PEER;
		team_end(&meet->teams[e]);
	}
	if (!any)
		bench_error("nothing could be measured");
	return results_print(&meet->results, meet->csv) == 0 && good && any ? EXIT_SUCCESS
									    : EXIT_FAILURE;
}

int
bench_msg(int argc, char **argv)
{
	struct meet meet = { .rounds = DEFAULT_ROUNDS };
	int parsed = parse_options(&meet, argc, argv), status = BENCH_EXIT_USAGE;
	unsigned int cpus[2];

	if (parsed == 1) {
		usage();
		status = EXIT_SUCCESS;
	} else if (parsed == 0 && placement_choose_cpus(meet.cpus, cpus) == 0) {
		status = hold(&meet, cpus);
	}
	results_free(&meet.results);
	free(meet.cases);
	free(meet.contenders);
	return status;
}
