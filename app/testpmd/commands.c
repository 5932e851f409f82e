/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tack's testpmd commands. They run on testpmd's main lcore and use only rte_pmd_tack.h. */

#include <limits.h>

#include <cmdline_parse.h>
#include <cmdline_parse_num.h>
#include <cmdline_parse_string.h>
#include <rte_ethdev.h>
#include <testpmd.h>

#include <rte_pmd_tack.h>
#include <tack_text.h>

/* VERB port PORT tack [PART INDEX] [SUBJECT [VALUE]] */
struct words {
	cmdline_fixed_string_t keyword; /* any that only tells the commands apart */
	cmdline_fixed_string_t part;
	cmdline_fixed_string_t value;
	portid_t port_id;
	uint16_t index;
};

/* The cmdline library answers a wrong choice with "Bad arguments"; this lets us say more. */
static int
parse_any_word(__rte_unused cmdline_parse_token_hdr_t *token, const char *text, void *result,
	       unsigned int size)
{
	cmdline_parse_token_string_t any = TOKEN_STRING_INITIALIZER(struct words, value, NULL);

	return cmdline_parse_string(&any.hdr, text, result, size);
}

static struct cmdline_token_ops value_ops = {
	.parse = parse_any_word,
	.complete_get_nb = cmdline_complete_get_nb_string,
	.complete_get_elt = cmdline_complete_get_elt_string,
	.get_help = cmdline_get_help_string,
};

#define WORD(name, field, text)                                                                    \
	static cmdline_parse_token_string_t name =                                                 \
		TOKEN_STRING_INITIALIZER(struct words, field, text)
#define NUMBER(name, field)                                                                        \
	static cmdline_parse_token_num_t name =                                                    \
		TOKEN_NUM_INITIALIZER(struct words, field, RTE_UINT16)
/* Takes any word, and completes to the choices. */
#define VALUE(name, choices)                                                                       \
	static cmdline_parse_token_string_t name = {                                               \
		{ &value_ops, offsetof(struct words, value) }, { choices }                         \
	}

WORD(word_show, keyword, "show");
WORD(word_set, keyword, "set");
WORD(word_port, keyword, "port");
WORD(word_tack, keyword, "tack");
WORD(word_inline, keyword, "inline");
WORD(word_compression, keyword, "compression");
WORD(word_node, keyword, "node");
WORD(word_txq, part, "txq");
WORD(word_queue, part, "rxq#txq");
WORD(word_rail, part, "rail");
NUMBER(number_port, port_id);
NUMBER(number_index, index);
VALUE(value_report, "why#history#devargs#topology");
VALUE(value_inline, "auto#never#always#stream#hold");
VALUE(value_switch, "on#off");
VALUE(value_node, "auto");
VALUE(value_state, "up#down");

/* Says why a call failed. */
static void
explain(const struct words *words, int ret, const char *subject, const char *allowed)
{
	if (ret == 0)
		return;
	if (ret == -ENODEV)
		fprintf(stderr, "There is no port %u\n", words->port_id);
	else if (ret == -ENOTSUP)
		fprintf(stderr, "Port %u is not a net_tack port\n", words->port_id);
	else if (ret == -ERANGE)
		fprintf(stderr, "Port %u has no %s %u\n", words->port_id, words->part,
			words->index);
	else if (ret == -EPERM)
		fprintf(stderr, "Only the primary process can change port %u\n", words->port_id);
	else if (ret == -EINVAL)
		fprintf(stderr, "Port %u: %s cannot be '%s'; give %s\n", words->port_id, subject,
			words->value, allowed);
	else
		fprintf(stderr, "Port %u: %s failed: %s\n", words->port_id, subject,
			rte_strerror(-ret));
}

static bool
value_is(const struct words *words, const char *word)
{
	return tack_text_is(words->value, word);
}

/* 1, 0 or -EINVAL. It takes the words that devargs do, and up and down. */
static int
parse_switch(const struct words *words)
{
	if (value_is(words, "up") || value_is(words, "down"))
		return value_is(words, "up");
	return tack_text_switch(words->value);
}

static int
parse_node(const struct words *words, int *node)
{
	*node = RTE_PMD_TACK_ANY_NODE;
	if (value_is(words, "auto"))
		return 0;
	*node = tack_text_number(words->value, INT_MAX);
	return RTE_MIN(*node, 0);
}

/* All queues if none is named. A typed 65535 must be refused, not taken to mean all. */
static uint16_t
queue_of(const struct words *words)
{
	if (words->part[0] == '\0')
		return RTE_PMD_TACK_ALL_QUEUES;
	return RTE_MIN(words->index, RTE_PMD_TACK_ALL_QUEUES - 1);
}

static void
show(void *parsed, __rte_unused struct cmdline *line, __rte_unused void *data)
{
	const struct words *words = parsed;
	int ret = -EINVAL;

	if (value_is(words, ""))
		ret = rte_pmd_tack_dump(words->port_id, stdout);
	else if (value_is(words, "why"))
		ret = rte_pmd_tack_dump_why(words->port_id, stdout);
	else if (value_is(words, "devargs"))
		ret = rte_pmd_tack_dump_devargs(words->port_id, stdout);
	else if (value_is(words, "history"))
		ret = rte_pmd_tack_dump_history(words->port_id, stdout);
	else if (value_is(words, "topology"))
		ret = rte_pmd_tack_dump_topology(words->port_id, stdout);
	explain(words, ret, "the report", "why, history, devargs, topology or nothing");
}

static void
set_inline(void *parsed, __rte_unused struct cmdline *line, __rte_unused void *data)
{
	const struct words *words = parsed;

	explain(words, rte_pmd_tack_set_inline(words->port_id, queue_of(words), words->value),
		"inline",
		"auto, never, always, stream, hold, a length up to 65535, "
		"or a setting of the port's rails");
}

static void
set_compression(void *parsed, __rte_unused struct cmdline *line, __rte_unused void *data)
{
	const struct words *words = parsed;
	int ret = parse_switch(words);

	if (ret >= 0)
		ret = rte_pmd_tack_set_compression(words->port_id, ret == 1);
	explain(words, ret, "compression", "on or off");
}

static void
set_node(void *parsed, __rte_unused struct cmdline *line, __rte_unused void *data)
{
	const struct words *words = parsed;
	int node, ret = parse_node(words, &node);

	if (ret == 0 && strcmp(words->part, "rxq") == 0)
		ret = rte_pmd_tack_set_rxq_node(words->port_id, queue_of(words), node);
	else if (ret == 0)
		ret = rte_pmd_tack_set_txq_node(words->port_id, queue_of(words), node);
	explain(words, ret, "node", "auto or a number below " RTE_STR(RTE_PMD_TACK_MAX_NODES));
}

static void
set_rail(void *parsed, __rte_unused struct cmdline *line, __rte_unused void *data)
{
	const struct words *words = parsed;
	int ret = parse_switch(words);

	if (ret >= 0)
		ret = rte_pmd_tack_set_rail_enabled(words->port_id, words->index, ret == 1);
	explain(words, ret, "a rail", "up or down");
}

/* The tokens after "VERB port PORT tack" end with NULL. */
#define COMMAND(name, run, usage, verb, ...)                                                       \
	static cmdline_parse_inst_t name = {                                                       \
		.f = (run),                                                                        \
		.help_str = (usage),                                                               \
		.tokens = { &(verb).hdr, &word_port.hdr, &number_port.hdr, &word_tack.hdr,         \
			    __VA_ARGS__ },                                                         \
	}

COMMAND(cmd_show, show, "show port <port_id> tack", word_show, NULL);
COMMAND(cmd_report, show, "show port <port_id> tack why|history|devargs|topology", word_show,
	&value_report.hdr, NULL);
COMMAND(cmd_inline, set_inline,
	"set port <port_id> tack inline auto|never|always|stream|hold|<bytes>|<setting>", word_set,
	&word_inline.hdr, &value_inline.hdr, NULL);
COMMAND(cmd_txq_inline, set_inline,
	"set port <port_id> tack txq <queue_id> inline "
	"auto|never|always|stream|hold|<bytes>|<setting>",
	word_set, &word_txq.hdr, &number_index.hdr, &word_inline.hdr, &value_inline.hdr, NULL);
COMMAND(cmd_compression, set_compression, "set port <port_id> tack compression on|off", word_set,
	&word_compression.hdr, &value_switch.hdr, NULL);
COMMAND(cmd_node, set_node, "set port <port_id> tack rxq|txq <queue_id> node auto|<node>", word_set,
	&word_queue.hdr, &number_index.hdr, &word_node.hdr, &value_node.hdr, NULL);
COMMAND(cmd_rail, set_rail, "set port <port_id> tack rail <rail_id> up|down", word_set,
	&word_rail.hdr, &number_index.hdr, &value_state.hdr, NULL);

/* clang-format off */
static struct testpmd_driver_commands tack_commands = { .commands = {
	{ &cmd_show,
	  "show port (port_id) tack\n"
	  "    Show a Tack port's rails, and each queue's node, rail, mode and setting.\n" },
	{ &cmd_report,
	  "show port (port_id) tack (why|history|devargs|topology)\n"
	  "    Show what each setting gains, the latest decisions, devargs that start the port\n"
	  "    again as it is, or where the machine's NICs are.\n" },
	{ &cmd_inline,
	  "set port (port_id) tack inline (auto|never|always|stream|hold|bytes|setting)\n"
	  "    Choose which packets every Tx queue copies into its ring; hold keeps its choice.\n" },
	{ &cmd_txq_inline,
	  "set port (port_id) tack txq (queue_id) inline (auto|never|always|stream|hold|bytes|setting)\n"
	  "    Choose which packets one Tx queue copies into its ring.\n" },
	{ &cmd_compression,
	  "set port (port_id) tack compression (on|off)\n"
	  "    Turn compressed completions on or off.\n" },
	{ &cmd_node,
	  "set port (port_id) tack (rxq|txq) (queue_id) node (auto|node)\n"
	  "    Fix a queue's NUMA node, or let it follow its lcore.\n" },
	{ &cmd_rail,
	  "set port (port_id) tack rail (rail_id) (up|down)\n"
	  "    Hold one rail down, as if it had failed, or let it up again.\n" },
	{ NULL, NULL },
} };
/* clang-format on */
TESTPMD_ADD_DRIVER_COMMANDS(tack_commands)
