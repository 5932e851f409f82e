/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads the command line of tack-bench link. */

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "options.h"

#define DEFAULT_WARM_MS 3
#define DEFAULT_TURN_MS 7
#define MAX_MS (MAX_TICKS / 2)
#define MAX_ROUNDS 1000000
#define MAX_SECONDS (7 * 24 * 3600)

enum {
	OPTION_BURST = 256,
	OPTION_CAPTURE,
	OPTION_CPUS,
	OPTION_CSV,
	OPTION_DRIVER,
	OPTION_LIST,
	OPTION_RECV_LOAD,
	OPTION_SEND_LOAD,
	OPTION_TIME_SERIES,
	OPTION_TURN_MS,
	OPTION_WARM_MS,
};

static const struct option long_options[] = {
	{ "burst", required_argument, NULL, OPTION_BURST },
	{ "capture", required_argument, NULL, OPTION_CAPTURE },
	{ "case", required_argument, NULL, 'c' },
	{ "contender", required_argument, NULL, 'w' },
	{ "cpus", required_argument, NULL, OPTION_CPUS },
	{ "csv", no_argument, NULL, OPTION_CSV },
	{ "devargs", required_argument, NULL, 'd' },
	{ "driver", required_argument, NULL, OPTION_DRIVER },
	{ "help", no_argument, NULL, 'h' },
	{ "list", no_argument, NULL, OPTION_LIST },
	{ "recv-load", required_argument, NULL, OPTION_RECV_LOAD },
	{ "rounds", required_argument, NULL, 'r' },
	{ "seconds", required_argument, NULL, 't' },
	{ "send-load", required_argument, NULL, OPTION_SEND_LOAD },
	{ "size", required_argument, NULL, 'c' },
	{ "suite", required_argument, NULL, 's' },
	{ "time-series", required_argument, NULL, OPTION_TIME_SERIES },
	{ "turn-ms", required_argument, NULL, OPTION_TURN_MS },
	{ "verbose", no_argument, NULL, 'v' },
	{ "warm-ms", required_argument, NULL, OPTION_WARM_MS },
	{ NULL, 0, NULL, 0 },
};

void
options_describe(FILE *out)
{
	fprintf(out,
		"Usage: tack-bench link [OPTION]...\n"
		"Measure Tack, memif and vhost-user between two processes, checking every packet.\n"
		"With no options it runs the suites table, offloads, tcp, odd and shifting, in\n"
		"about two minutes.\n"
		"\n"
		"  -s, --suite LIST        which suites; table if cases or contenders are given\n"
		"  -c, --case, --size LIST these cases instead of the suite's\n"
		"      --capture FILE      replay a pcap or pcapng file, as the case 'capture'\n"
		"  -w, --contender LIST    these names, groups or patterns instead of the suite's\n"
		"  -d, --devargs DEVARGS   also Tack with these devargs; may be repeated\n"
		"      --burst N           add +burst=N to every case\n"
		"      --send-load N       add +send=N to every case\n"
		"      --recv-load N       add +recv=N to every case\n"
		"  -t, --seconds N         measure for about this long in all\n"
		"  -r, --rounds N          or give every contender this many turns\n"
		"      --warm-ms N         the start of a turn, which does not count (%d)\n"
		"      --turn-ms N         the rest of a turn (%d)\n"
		"      --cpus A,B          the CPUs of the two ends\n"
		"      --driver FILE       this build of the driver\n"
		"      --csv               print CSV; times are in ns\n"
		"      --time-series FILE  write the shifting suite's rates over time, as CSV\n"
		"  -v, --verbose           show DPDK's log\n"
		"      --list              list the suites and contenders\n"
		"\n"
		"A case is a size from %d to %d, imix or capture, followed by any of:\n"
		"  +heads    touch only the first 64 bytes     +burst=N  packets in a burst (%d)\n"
		"  +rtt      time one packet there and back    +send=N   sender's cycles a packet\n"
		"  +flows    spread over %d UDP flows         +recv=N   receiver's cycles a "
		"packet\n"
		"  +flows=N  at least N flows, up to 131072\n"
		"  +chain=N  forward each packet until it has crossed N times, an even number\n"
		"  +csum     UDP checksums on at both ends     +lro      and the receiver has LRO\n"
		"  +tso      and they are TSO packets, of up to %d bytes\n"
		"The case tcp is iperf3 between two network namespaces, over taps, with offloads "
		"on.\n"
		"\n"
		"Example: tack-bench link -c 64,imix,1500+recv=300 -w tack,'memif*' -t 5\n",
		DEFAULT_WARM_MS, DEFAULT_TURN_MS, WORKLOAD_HEAD, WORKLOAD_MAX_LEN, WORKLOAD_BURST,
		WORKLOAD_FLOWS, WORKLOAD_MAX_UNCUT);
}

/* Takes the word over. */
static void
add_word(struct words *words, char *word)
{
	for (size_t i = 0; i < words->count; i++) {
		if (strcmp(words->items[i], word) == 0) {
			free(word);
			return;
		}
	}
	words->items = bench_grow(words->items, words->count, sizeof(*words->items));
	words->items[words->count++] = word;
}

void
words_add(struct words *words, const char *list)
{
	static const char dividers[] = ", \t";

	while (*(list += strspn(list, dividers)) != '\0') {
		int len = strcspn(list, dividers);

		add_word(words, bench_format("%.*s", len, list));
		list += len;
	}
}

void
words_free(struct words *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->items[i]);
	free(words->items);
	*words = (struct words){ 0 };
}

static int
add_list(struct words *words, const char *option, const char *list)
{
	words_add(words, list);
	if (words->count != 0)
		return 0;
	bench_error("%s needs at least one name", option);
	return -EINVAL;
}

/* The value is checked with the cases. */
static int
add_modifier(struct options *options, const char *key, const char *value)
{
	char *modifiers = bench_format("%s+%s=%s", options->modifiers, key, value);

	free(options->modifiers);
	options->modifiers = modifiers;
	return 0;
}

static int
take_value(struct options *options, int option, const char *value)
{
	struct settings *settings = &options->settings;

	switch (option) {
	case 's':
		return add_list(&options->suites, "--suite", value);
	case 'c':
		return add_list(&options->cases, "--case", value);
	case 'w':
		return add_list(&options->contenders, "--contender", value);
	case 'd':
		add_word(&options->extra_tacks, bench_format(DEVARGS_PREFIX "%s", value));
		return 0;
	case 't':
		return bench_parse_number("--seconds", value, 1, MAX_SECONDS, &options->seconds);
	case 'r':
		return bench_parse_number("--rounds", value, 1, MAX_ROUNDS, &settings->rounds);
	case OPTION_WARM_MS:
		return bench_parse_number("--warm-ms", value, 0, MAX_MS, &settings->warm_ms);
	case OPTION_TURN_MS:
		return bench_parse_number("--turn-ms", value, 1, MAX_MS, &settings->turn_ms);
	case OPTION_BURST:
		return add_modifier(options, "burst", value);
	case OPTION_SEND_LOAD:
		return add_modifier(options, "send", value);
	case OPTION_RECV_LOAD:
		return add_modifier(options, "recv", value);
	case OPTION_CAPTURE:
		options->capture = value;
		return 0;
	case OPTION_CPUS:
		options->cpus = value;
		return 0;
	case OPTION_DRIVER:
		options->driver = value;
		return 0;
	case OPTION_TIME_SERIES:
		options->time_series = value;
		return 0;
	default:
		return -EINVAL;
	}
}

static int
take_option(struct options *options, int option, const char *word)
{
	if (option == 'h') {
		options->help = true;
	} else if (option == 'v') {
		options->settings.plan.verbose = true;
	} else if (option == OPTION_CSV) {
		options->csv = true;
	} else if (option == OPTION_LIST) {
		options->list = true;
	} else if (option == ':') {
		bench_error("%s needs a value", word);
		return -EINVAL;
	} else if (option == '?') {
		bench_error("no option '%s'; see tack-bench link --help", word);
		return -EINVAL;
	} else {
		return take_value(options, option, optarg);
	}
	return 0;
}

int
options_parse(struct options *options, int argc, char **argv)
{
	*options = (struct options){
		.settings = { .warm_ms = DEFAULT_WARM_MS, .turn_ms = DEFAULT_TURN_MS },
		.modifiers = bench_format("%s", ""),
	};
	for (;;) {
		const char *word = argv[optind];
		int option = getopt_long(argc, argv, "+:c:d:hr:s:t:vw:", long_options, NULL);

		if (option == -1)
			break;
		if (take_option(options, option, word) != 0)
			return -EINVAL;
	}
	if (optind < argc) {
		bench_error("'%s' is not an option; see tack-bench link --help", argv[optind]);
		return -EINVAL;
	}
	if (options->seconds != 0 && options->settings.rounds != 0) {
		bench_error("give --seconds or --rounds, not both");
		return -EINVAL;
	}
	return 0;
}

void
options_free(struct options *options)
{
	words_free(&options->suites);
	words_free(&options->cases);
	words_free(&options->contenders);
	words_free(&options->extra_tacks);
	free(options->modifiers);
}
