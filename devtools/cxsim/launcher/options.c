/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The command line. Each option is declared once, with its help, and serves both to start a
 * cxsim and to change one that is running.
 */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "card/formats.h"
#include "launcher.h"

#define MAX_COUNT 1e15 /* a double holds it exactly */

struct choice {
	const char *name, *argument, *help;
	void (*apply)(const struct choice *choice, const char *text);
	size_t offset;
	double least, most;
};

static struct invocation *asked;

static double
number(const struct choice *choice, const char *text, double least, double most)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end != '\0' || !(value >= least && value <= most))
		errx(EXIT_CXSIM, "--%s: '%s' is not a number from %.15g to %.15g", choice->name,
		     text, least, most);
	return value;
}

static uint64_t
integer(const struct choice *choice, const char *text, double least, double most)
{
	double value = number(choice, text, least, most);

	if (value != (double)(uint64_t)value)
		errx(EXIT_CXSIM, "--%s: '%s' is not a whole number", choice->name, text);
	return value;
}

static struct function *
function_named(const struct choice *choice, const char *text)
{
	if (strncmp(text, "mlx5_", 5) == 0)
		text += 5;
	return &state->function[integer(choice, text, 0, state->settings.functions - 1)];
}

static void *
field(void *base, const struct choice *choice)
{
	return (char *)base + choice->offset;
}

static void
set_switch(const struct choice *choice, const char *text)
{
	*(atomic_bool *)field(&state->settings, choice) =
		text == NULL || integer(choice, text, 0, 1) != 0;
}

static void
set_integer(const struct choice *choice, const char *text)
{
	*(_Atomic uint32_t *)field(&state->settings, choice) =
		integer(choice, text, choice->least, choice->most);
}

static void
set_real(const struct choice *choice, const char *text)
{
	*(_Atomic double *)field(&state->settings, choice) =
		number(choice, text, choice->least, choice->most);
}

static void
set_functions(const struct choice *choice, const char *text)
{
	state->settings.functions = integer(choice, text, 2, MAX_FUNCTIONS);
	if (state->settings.functions % 2 != 0)
		errx(EXIT_CXSIM, "--functions: they are cabled in pairs, so %s will not do", text);
}

static void
set_nodes(const struct choice *choice, const char *text)
{
	char *rest = strdupa(text);
	uint32_t n = 0;

	while (rest != NULL && n < state->settings.functions)
		state->function[n++].node = integer(choice, strsep(&rest, ","), 0, MAX_NODES - 1);
	if (rest != NULL || n < state->settings.functions)
		errx(EXIT_CXSIM, "--nodes: give one for each of the %u functions",
		     state->settings.functions);
}

static void
set_order(const struct choice *choice, const char *text)
{
	static const char *const names[] = { "wqe", "bytes", "queue" };
	uint32_t order = 0;

	while (order < COUNT_OF(names) && strcmp(text, names[order]) != 0)
		order++;
	if (order == COUNT_OF(names))
		errx(EXIT_CXSIM, "--%s: '%s' is not wqe, bytes or queue", choice->name, text);
	state->settings.order = order;
}

static void
set_flag(const struct choice *choice, const char *text)
{
	*(atomic_bool *)field(function_named(choice, text), choice) = true;
}

static void
clear_flag(const struct choice *choice, const char *text)
{
	*(atomic_bool *)field(function_named(choice, text), choice) = false;
}

static void
cut_link(const struct choice *choice, const char *text)
{
	carrier_drop(function_named(choice, text));
	set_flag(choice, text);
}

static void
mend_link(const struct choice *choice, const char *text)
{
	far_end(function_named(choice, text))->unplugged = false;
	clear_flag(choice, text);
}

static void
arm_fault(const struct choice *choice, const char *text)
{
	char *rest = strdupa(text);
	struct fault *fault = field(function_named(choice, strsep(&rest, ":")), choice);
	uint64_t after = rest == NULL ? 0 : integer(choice, strsep(&rest, ":"), 0, MAX_COUNT);

	fault->syndrome = rest == NULL ? SYNDROME_PROTECTION
				       : integer(choice, strsep(&rest, ":"), 1, UINT8_MAX);
	fault->repeats = rest == NULL ? 0 : integer(choice, rest, 1, MAX_COUNT) - 1;
	fault->period = after + 1;
	fault->countdown = after + 1;
}

static void
arm_removal(const struct choice *choice, const char *text)
{
	char *rest = strdupa(text);
	struct function *function = function_named(choice, strsep(&rest, ":"));

	if (rest == NULL)
		function_remove(function);
	else
		function->removal.countdown = integer(choice, rest, 0, MAX_COUNT) + 1;
}

static void
rename_interface(const struct choice *choice, const char *text)
{
	char *name = strdupa(text);
	struct function *function = function_named(choice, strsep(&name, ":"));

	if (name == NULL || name[0] == '\0' || name[0] == '.' || strlen(name) >= IF_NAMESIZE ||
	    strchr(name, '/') != NULL)
		errx(EXIT_CXSIM, "--rename: '%s' is not a function and an interface's name", text);
	if (is_silent(function))
		errx(EXIT_CXSIM, "--rename: function %d has no interface", function->number);
	if (state->tree[0] == '\0')
		errx(EXIT_CXSIM, "--rename is for a cxsim that runs");
	tree_rename(function, name);
	strncpy(function->interface, name, IF_NAMESIZE - 1);
}

static void
ask_counters(const struct choice *choice, const char *text)
{
	(void)choice;
	(void)text;
	asked->counters = true;
}

#define HEADING(text) .help = (text)
#define SWITCH(name) set_switch, offsetof(struct settings, name), 0, 0
#define INTEGER(name, least, most) set_integer, offsetof(struct settings, name), least, most
#define REAL(name, least, most) set_real, offsetof(struct settings, name), least, most
#define ON_FUNCTION(apply, name) apply, offsetof(struct function, name), 0, 0
#define OTHER(apply) apply, 0, 0, 0

/* Those before --lossy describe the machine, and cannot change once it runs. */
static const struct choice choices[] = {
	{ HEADING("General") },
	{ "help", NULL, "show this text", OTHER(NULL) },
	{ "control", "PATH", "the name by which others reach this cxsim", OTHER(NULL) },
	{ "join", "PATH", "run COMMAND on the functions of that cxsim", OTHER(NULL) },
	{ HEADING("The machine (only at the start)") },
	{ "functions", "N", "2 (default), 4, 6 or 8, cabled in pairs", OTHER(set_functions) },
	{ "nodes", "N,N...", "each one's NUMA node (default 0,0,1,1...)", OTHER(set_nodes) },
	{ "dual-port", NULL, "each pair is one card, on one PCIe link", SWITCH(dual_port) },
	{ "multi-pf", NULL, "2 and 3 are silent second functions of 0 and 1", SWITCH(multi_pf) },
	{ "data-direct", NULL, "a GPU at c8:00.0, with a data-direct device", SWITCH(data_direct) },
	{ "rdma", NULL, "RC and UD queue pairs, SRQs and tag matching", SWITCH(rdma) },
	{ "devx", NULL, "answer DevX's query of capabilities", SWITCH(devx) },
	{ "virtual-clock", NULL, "the cost model runs on COMMAND's own clock",
	  SWITCH(virtual_clock) },
	{ "min-inline", NULL, "a ConnectX-4: 18 bytes must be inline; no eMPW",
	  SWITCH(min_inline) },
	{ "no-empw", NULL, "no enhanced multi-packet WQEs", SWITCH(no_empw) },
	{ "no-compression", NULL, "no compressed CQEs", SWITCH(no_compression) },
	{ "infiniband", "F", "F's port is InfiniBand", ON_FUNCTION(set_flag, infiniband) },
	{ "virtual", "F", "F gets only the frames that its interface asks for",
	  ON_FUNCTION(set_flag, behind_switch) },
	{ "no-net-raw", NULL, "act as if CAP_NET_RAW were missing", SWITCH(no_net_raw) },
	{ "no-net-admin", NULL, "act as if CAP_NET_ADMIN were missing", SWITCH(no_net_admin) },
	{ "strict-reset", NULL, "reset only failures that the kernel knows", SWITCH(strict_reset) },
	{ "memlock", "BYTES", "limit each process's locked memory",
	  INTEGER(memlock, 0, UINT32_MAX - 1) },
	{ HEADING("Cables and completions (=0 turns a switch off)") },
	{ "lossy", NULL, "drop when an Rx ring is empty, as a card does", SWITCH(lossy) },
	{ "quiet-too-long", NULL, "no completion for a frame longer than its buffers",
	  SWITCH(quiet_too_long) },
	{ "drop-every", "N", "the cable loses each Nth frame", INTEGER(drop_every, 0, UINT32_MAX) },
	{ "cable-kib", "N", "what a cable holds before Tx waits (1024)",
	  INTEGER(cable_kib, 1, CABLE_BYTES >> 11) },
	{ "pad", NULL, "pad short frames to 60 bytes, as a card does", SWITCH(pad) },
	{ "sink", NULL, "check and count what is sent, then discard it", SWITCH(sink) },
	{ "batch", "N", "most packets under one title CQE (64)", INTEGER(batch, 1, MAX_BATCH) },
	{ "wrap", NULL, "let a batch cross the end of a ring", SWITCH(wrap) },
	{ HEADING("Faults") },
	{ "tx-error", "F[:N[:S[:T]]]", "after N packets fail a WQE: syndrome S (4), T times (1)",
	  ON_FUNCTION(arm_fault, tx_fault) },
	{ "rx-error", "F[:N[:S[:T]]]", "the same for Rx; 2, 4 and 5 also fail the queue",
	  ON_FUNCTION(arm_fault, rx_fault) },
	{ "link-down", "F", "pull out F's cable", ON_FUNCTION(cut_link, unplugged) },
	{ "link-up", "F", "put it back", ON_FUNCTION(mend_link, unplugged) },
	{ "rename", "F:NAME", "give F's interface another name", OTHER(rename_interface) },
	{ "flows", "N", "a function has room for only N flow rules",
	  INTEGER(flows, 0, UINT32_MAX) },
	{ "ack-timeout", "N", "no QP waits longer than 4.096 us << N to try again",
	  INTEGER(ack_timeout, 1, MAX_ACK_TIMEOUT) },
	{ "fin-delay-us", "N", "a card's FIN leaves so long after its fetch (0)",
	  INTEGER(fin_delay_us, 0, 1e7) },
	{ "stall", "F", "F stops executing send WQEs", ON_FUNCTION(set_flag, stalled) },
	{ "resume", "F", "F carries on", ON_FUNCTION(clear_flag, stalled) },
	{ "remove", "F[:N]", "take F out: now, or after N packets either way", OTHER(arm_removal) },
	{ HEADING("The cost model") },
	{ "time-scale", "S", "a modelled ns lasts S real ones (0: no model)",
	  REAL(time_scale, 0, 1e6) },
	{ "order", "NAME", "how queues share a card: wqe (default), bytes or queue",
	  OTHER(set_order) },
	{ "pcie-gbps", "X", "PCIe rate towards the card (126)", REAL(pcie_gbps, 0.001, 1e6) },
	{ "reads", "N", "outstanding PCIe reads (32)", INTEGER(reads, 1, 1e6) },
	{ "read-ns", "X", "how long one is outstanding (500)", REAL(read_ns, 0, 1e6) },
	{ "wire-gbps", "X", "line rate (100)", REAL(wire_gbps, 0.001, 1e6) },
	{ "cpu-packet-ns", "X", "charge the sender for each packet (0)",
	  REAL(cpu_packet_ns, 0, 1e6) },
	{ "cpu-copy-ns", "X", "and for each 64 bytes inline (0)", REAL(cpu_copy_ns, 0, 1e6) },
	{ HEADING("Reports") },
	{ "counters", NULL, "print the counters: now, or when COMMAND ends", OTHER(ask_counters) },
	{ "trace", NULL, "print each verbs command", SWITCH(trace) },
};

static const struct choice *
choice_named(const char *name)
{
	const struct choice *choice = choices;

	while (choice->name == NULL || strcmp(choice->name, name) != 0)
		choice++;
	return choice;
}

static _Noreturn void
help(void)
{
	puts("Usage: cxsim [OPTIONS] -- COMMAND...   run COMMAND on software ConnectX functions\n"
	     "       cxsim [--control PATH] OPTIONS  change a running cxsim (by default, our own)\n"
	     "\n"
	     "Function F is mlx5_F, at cF:00.0, with the interface " NETDEV_PREFIX "F.");
	for (const struct choice *c = choices; c < choices + COUNT_OF(choices); c++) {
		if (c->name == NULL)
			printf("\n%s:\n", c->help);
		else
			printf("  --%s %-*s %s\n", c->name, 21 - (int)strlen(c->name),
			       c->argument != NULL ? c->argument : "", c->help);
	}
	exit(EXIT_SUCCESS);
}

/* Calls `visit` for each option, and returns the command or NULL. */
static char **
scan(int argc, char **argv, void (*visit)(const struct choice *choice, const char *text))
{
	struct option options[COUNT_OF(choices) + 1] = { 0 }, *next = options;
	const int first = UCHAR_MAX + 1;
	int found;

	for (int i = 0; i < (int)COUNT_OF(choices); i++) {
		int kind = choices[i].apply == set_switch ? optional_argument : no_argument;

		if (choices[i].argument != NULL)
			kind = required_argument;
		if (choices[i].name != NULL)
			*next++ = (struct option){ choices[i].name, kind, NULL, first + i };
	}
	optind = 0;
	while ((found = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		if (found == 'h')
			help();
		if (found < first)
			exit(EXIT_CXSIM);
		visit(&choices[found - first], optarg);
	}
	return optind < argc ? argv + optind : NULL;
}

static void
visit_general(const struct choice *choice, const char *text)
{
	if (choice == choice_named("help"))
		help();
	if (choice == choice_named("control"))
		asked->control = text;
	if (choice == choice_named("join"))
		asked->join = text;
}

static void
visit_functions(const struct choice *choice, const char *text)
{
	if (choice->apply == set_functions || choice == choice_named("multi-pf"))
		choice->apply(choice, text);
	if (state->settings.multi_pf)
		state->settings.functions = DIV_UP(state->settings.functions, 4) * 4;
}

static void
visit_any(const struct choice *choice, const char *text)
{
	if (choice->apply != NULL && choice->apply != set_functions)
		choice->apply(choice, text);
}

static void
visit_refuse_fixed(const struct choice *choice, const char *text)
{
	(void)text;
	if (choice->apply != NULL && choice < choice_named("lossy"))
		errx(EXIT_CXSIM, "--%s cannot change while cxsim runs", choice->name);
}

static void
attach_running(void)
{
	const char *path = asked->join != NULL ? asked->join : asked->control;
	int error;

	if (path == NULL)
		path = getenv(STATE_VARIABLE);
	if (path == NULL)
		errx(EXIT_CXSIM, "give a command after --, or --control PATH; see --help");
	error = state_attach(path);
	if (error != 0)
		errx(EXIT_CXSIM, "no cxsim runs at %s: %s", path,
		     error == -EPROTO ? "not a control file" : strerror(-error));
}

void
options_parse(int argc, char **argv, struct invocation *invocation)
{
	asked = invocation;
	asked->command = scan(argc, argv, visit_general);
	if (asked->join != NULL && asked->control != NULL)
		errx(EXIT_CXSIM, "give --control or --join, not both");
	if (asked->command == NULL || asked->join != NULL) {
		attach_running();
		scan(argc, argv, visit_refuse_fixed);
	} else {
		if (state_create() != 0)
			err(EXIT_CXSIM, "cannot allocate the functions");
		scan(argc, argv, visit_functions);
	}
	scan(argc, argv, visit_any);
	if (state->settings.virtual_clock)
		state->settings.time_scale = 1;
}
