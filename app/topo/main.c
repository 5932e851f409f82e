/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-topo: shows a machine's nodes and NICs, and which NIC is nearest to what. One thread. */

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"
#include "xml.h"

#define EXIT_USAGE 2

static const char usage[] =
	"Usage: tack-topo [OPTION...]\n"
	"Draws the machine, with its distances and the --vdev line that suits it.\n"
	"\n"
	"  -i, --input FILE   read an hwloc XML file (- for standard input), not this machine\n"
	"      --near ANCHOR  print the NICs to use from there, one a line, nearest first\n"
	"      --dma ANCHOR   print each NIC's shorter DMA path to memory there\n"
	"      --merge LEVEL  take all NICs within pix, pxb, phb or sys, not just the nearest\n"
	"      --allow LIST   choose among these NICs only\n"
	"      --block LIST   never choose these NICs\n"
	"      --group LIST   name a node's or a rank's NICs outright; may repeat\n"
	"      --kind LIST    choose NICs that are all of: rdma, ethernet, connectx\n"
	"      --rank N       choose as messaging rank N: live NICs of one link layer, in turn\n"
	"      --json         print JSON\n"
	"  -h, --help         print this text\n"
	"      --version      print the version\n"
	"\n"
	"ANCHOR is node:N, cpu:N or pci:ADDRESS. NICs go by verbs name, netdev or PCI address.\n"
	"Levels: pix is one PCIe switch, pxb one host bridge, phb one node, sys anywhere.\n";

static const struct option long_options[] = {
	{ "allow", required_argument, NULL, 'a' },
	{ "block", required_argument, NULL, 'b' },
	{ "dma", required_argument, NULL, 'd' },
	{ "group", required_argument, NULL, 'g' },
	{ "help", no_argument, NULL, 'h' },
	{ "input", required_argument, NULL, 'i' },
	{ "json", no_argument, NULL, 'j' },
	{ "kind", required_argument, NULL, 'k' },
	{ "merge", required_argument, NULL, 'm' },
	{ "near", required_argument, NULL, 'n' },
	{ "rank", required_argument, NULL, 'r' },
	{ "version", no_argument, NULL, 'V' },
	{ NULL, 0, NULL, 0 },
};

struct command {
	struct question question;
	int (*report)(const struct tack_topo *topo, const struct question *question,
		      struct tack_topo_error *error);
	bool has_merge;
};

static int
refuse(struct tack_topo_error *error, const char *why)
{
	snprintf(error->text, sizeof(error->text), "%s", why);
	return -EINVAL;
}

static int
parse_rank(const char *text, unsigned int *rank, struct tack_topo_error *error)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end != '\0' || value > UINT_MAX)
		return refuse(error, "--rank takes a number from 0");
	*rank = value;
	return 0;
}

static int
set_list(const char **list, struct tack_topo_error *error)
{
	if (*list != NULL)
		return refuse(error,
			      "give --allow and --block once each, with commas between names");
	*list = optarg;
	return 0;
}

static int
take_option(struct command *command, int option, struct tack_topo_error *error)
{
	struct question *question = &command->question;
	struct tack_topo_rules *rules = &question->rules;

	switch (option) {
	case 'a':
		return set_list(&rules->allow, error);
	case 'b':
		return set_list(&rules->block, error);
	case 'd':
	case 'n':
		if (command->report != report_machine)
			return refuse(error, "give one --near or one --dma");
		command->report = option == 'd' ? report_dma : report_near;
		return tack_topo_parse_anchor(optarg, &question->request.anchor, error);
	case 'g':
		if (rules->n_groups == TACK_TOPO_MAX_GROUPS)
			return refuse(error, "there are more than 64 groups");
		rules->groups[rules->n_groups++] = optarg;
		return 0;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case 'i':
		question->input = optarg;
		return 0;
	case 'j':
		question->json = true;
		return 0;
	case 'k':
		return tack_topo_parse_kinds(optarg, &rules->kinds, error);
	case 'm':
		command->has_merge = true;
		return tack_topo_parse_level(optarg, &rules->merge, error);
	case 'r':
		return parse_rank(optarg, &question->request.rank, error);
	case 'V':
		puts("tack-topo " TACK_VERSION);
		exit(EXIT_SUCCESS);
	default:
		exit(EXIT_USAGE); /* getopt_long() has said why. */
	}
}

/* A node with CPUs takes the group of its turn, as it does in a port. */
static unsigned int
default_rank(const struct tack_topo *topo, const struct tack_topo_anchor *anchor)
{
	int node = anchor->type == TACK_TOPO_CPU ? tack_topo_cpu_node(topo, anchor->number)
						 : (int)anchor->number;
	unsigned int turn = 0;

	for (unsigned int i = 0; i < tack_topo_node_count(topo); i++)
		turn += (int)tack_topo_node_number(topo, i) < node &&
			tack_topo_node(topo, i)->cpus[0] != '\0';
	return turn;
}

static int
run(struct command *command, struct tack_topo_error *error)
{
	struct question *question = &command->question;
	struct tack_topo_request *request = &question->request;
	struct tack_topo *topo;
	int ret = question->input != NULL ? load_xml(&topo, question->input, error)
					  : tack_topo_load(&topo, NULL, error);

	if (ret != 0)
		return ret;
	/* Unless it is for a rank, a list of NICs leaves none out. */
	request->any_link = command->report == report_dma ||
			    (question->rules.merge != TACK_TOPO_NONE && request->rank == UINT_MAX);
	if (request->rank == UINT_MAX)
		request->rank =
			question->rules.n_groups > 0 ? default_rank(topo, &request->anchor) : 0;
	if (command->report == report_dma && !command->has_merge)
		question->rules.merge = TACK_TOPO_SYS;
	ret = command->report(topo, question, error);
	tack_topo_free(topo);
	if (ret == 0 && (fflush(stdout) != 0 || ferror(stdout)))
		return refuse(error, "cannot write the output");
	return ret;
}

int
main(int argc, char **argv)
{
	struct command command = { .question.request.rank = UINT_MAX, .report = report_machine };
	struct tack_topo_error error;
	int option, ret = 0;

	argv[0] = program_invocation_short_name;
	while (ret == 0 && (option = getopt_long(argc, argv, "hi:", long_options, NULL)) != -1)
		ret = take_option(&command, option, &error);
	if (ret == 0 && optind < argc)
		ret = refuse(&error, "every argument needs an option, such as -i FILE; see --help");
	if (ret == 0 && run(&command, &error) == 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "tack-topo: %s\n", error.text);
	return ret != 0 ? EXIT_USAGE : EXIT_FAILURE;
}
