/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Parses devargs. Spelling is forgiven where the meaning is plain; any other word is refused. It
 * keeps no state.
 */

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_devargs.h>
#include <rte_kvargs.h>
#include <rte_string_fns.h>

#include <tack_text.h>

#include "tack_devargs.h"
#include "tack_mlx5_keys.h"

/* Enough of the user's word to recognise it, leaving room to say what is allowed. */
#define WORD "'%.100s'"

#define ALSO ". Also, "
#define BOOLEAN "0 or 1"
#define NODE "a node below " RTE_STR(TACK_MAX_NODES)
#define NAME "a name of 1 to 511 bytes, optionally followed by @ and " NODE
#define NODE_LIST                                                                                  \
	"a list such as [0,1] with auto or " NODE " for up to " RTE_STR(TACK_MAX_QUEUES) " queues"
#define INLINE                                                                                     \
	"auto, never, always, stream, a length up to 65535, a setting as reports show it, "        \
	"or a list such as [auto,never]"
#define NIC_LIST                                                                                   \
	"a list of NICs such as [mlx5_0,mlx5_1], shorter than " RTE_STR(TACK_LIST_SIZE) " bytes"

static_assert(RTE_KVARGS_MAX <= TACK_MAX_DEVARGS, "room for a fault in each, and for the hint");

/* What has been read so far. */
struct reading {
	uint32_t seen;			     /* a bit for each devarg that may not repeat */
	const char *of_mlx5[TACK_MLX5_KEYS]; /* the values given, or NULL */
};

/* A devarg of the port itself. */
struct key {
	const char *name;
	/* Fails with -E2BIG for one rail too many, or -EINVAL. */
	int (*parse)(struct tack_devargs *args, char *value);
	const char *allowed;
	bool repeats;
};

static const char *const inline_names[] = {
	[TACK_INLINE_AUTO] = "auto",
	[TACK_INLINE_NEVER] = "never",
	[TACK_INLINE_ALWAYS] = "always",
	[TACK_INLINE_STREAM] = "stream",
};

/* Adds a fault to those in `error`. */
static __rte_format_printf(2, 3) int refuse(char *error, const char *format, ...)
{
	char *end = error + strlen(error);
	va_list values;

	if (end > error)
		end = stpcpy(end, ALSO);
	va_start(values, format);
	vsnprintf(end, TACK_FAULT_SIZE - sizeof(ALSO), format, values);
	va_end(values);
	for (; *end != '\0'; end++)
		if (iscntrl((unsigned char)*end))
			*end = '?';
	return -EINVAL;
}

static char *
trim(char *text)
{
	size_t length;

	text += strspn(text, TACK_SPACES);
	length = strlen(text);
	while (length > 0 && strchr(TACK_SPACES, text[length - 1]) != NULL)
		length--;
	text[length] = '\0';
	return text;
}

static int
parse_boolean(const char *text, bool *value)
{
	int on = tack_text_switch(text);

	*value = on == 1;
	return RTE_MIN(on, 0);
}

/* Returns the inside of "[a,b]", a lone item as it is, or NULL if brackets are astray. */
static char *
open_list(char *text)
{
	size_t length = strlen(text);

	if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		text++;
	}
	return strpbrk(text, "[]") == NULL ? text : NULL;
}

/* Returns NULL at the end of the list, which may have a trailing comma. */
static char *
next_item(char **list)
{
	char *item = strsep(list, ",");

	if (item == NULL)
		return NULL;
	item = trim(item);
	return *item == '\0' && *list == NULL ? NULL : item;
}

static int
parse_queue_nodes(struct tack_queue_nodes *nodes, char *value)
{
	char *list = open_list(value);

	for (char *item; (item = next_item(&list)) != NULL;) {
		int node = tack_text_number(item, TACK_MAX_NODES - 1);

		if (node < 0 || nodes->count == TACK_MAX_QUEUES)
			return -EINVAL;
		nodes->nodes[nodes->count++] = node;
	}
	return nodes->count > 0 ? 0 : -EINVAL;
}

static int
copy_name(char *name, size_t size, const char *text)
{
	if (rte_strscpy(name, text, size) <= 0 || name[0] == '[')
		return -EINVAL;
	for (const char *c = name; *c != '\0'; c++)
		if (iscntrl((unsigned char)*c))
			return -EINVAL;
	return 0;
}

/* Fails with -E2BIG for one rail too many, -EEXIST for a rail named twice, or -EINVAL. */
static int
add_rail(struct tack_devargs *args, unsigned int kind, char *value)
{
	struct tack_rail_spec rail = { .kind = kind, .node = SOCKET_ID_ANY };
	struct tack_queue_nodes nodes = { 0 };
	char *at = strrchr(value, '@');

	if (tack_kind(kind)->chosen_by_topology && tack_text_is(value, "auto")) {
		args->auto_nics = true;
		return 0;
	}
	/* In a path, an '@' before the last '/' belongs to a folder's name. */
	if (at != NULL && strchr(at, '/') == NULL) {
		*at++ = '\0';
		rail.node = RTE_MAX(tack_text_number(at, TACK_MAX_NODES - 1), SOCKET_ID_ANY);
		if (rail.node < 0 &&
		    (!tack_kind(kind)->has_queue_nodes || parse_queue_nodes(&nodes, trim(at)) != 0))
			return -EINVAL;
	}
	if (copy_name(rail.name, sizeof(rail.name), trim(value)) != 0)
		return -EINVAL;
	for (unsigned int i = 0; i < args->rail_count; i++)
		if (args->rails[i].kind == kind && strcmp(args->rails[i].name, rail.name) == 0)
			return -EEXIST;
	if (args->rail_count == TACK_MAX_RAILS)
		return -E2BIG;
	args->queue_nodes[args->rail_count] = nodes;
	args->rails[args->rail_count++] = rail;
	return 0;
}

static int
parse_option(const struct tack_rail_key *key, const char *text, int *value, char *name)
{
	if (key->has_auto && tack_text_is(text, "auto"))
		return 0;
	*value = key->most > 1 ? tack_text_number(text, key->most) : tack_text_switch(text);
	if (*value >= 0 && key->most != 0)
		return 0;
	for (*value = 1; *value <= (int)RTE_DIM(key->words) && key->words[0] != NULL; ++*value)
		if (tack_text_is(text, key->words[*value - 1]))
			return copy_name(name, TACK_RAIL_WORD_SIZE, key->words[*value - 1]);
	return key->longest_text != 0 ? copy_name(name, key->longest_text + 1, text) : -EINVAL;
}

static int
parse_inline(struct tack_devargs *args, char *value)
{
	return tack_inline_parse_list(value, args->inline_modes);
}

static int
parse_compress(struct tack_devargs *args, char *value)
{
	return parse_boolean(value, &args->compress);
}

static int
parse_rx_drop(struct tack_devargs *args, char *value)
{
	return parse_boolean(value, &args->rx_drop);
}

static int
parse_soft_offloads(struct tack_devargs *args, char *value)
{
	return parse_boolean(value, &args->soft_offloads);
}

/* A list gives the first queues' nodes; a lone value gives every queue's. */
static int
parse_nodes(int nodes[TACK_MAX_QUEUES], char *value)
{
	bool lone = value[0] != '[';
	char *list = open_list(value);
	unsigned int count = 0;

	for (char *item; (item = next_item(&list)) != NULL; count++) {
		if (count == TACK_MAX_QUEUES)
			return -EINVAL;
		if (tack_text_is(item, "auto"))
			continue;
		nodes[count] = tack_text_number(item, TACK_MAX_NODES - 1);
		if (nodes[count] < 0)
			return -EINVAL;
	}
	for (unsigned int i = 1; lone && i < TACK_MAX_QUEUES; i++)
		nodes[i] = nodes[0];
	return count > 0 ? 0 : -EINVAL;
}

static int
parse_rxq_nodes(struct tack_devargs *args, char *value)
{
	return parse_nodes(args->rxq_nodes, value);
}

static int
parse_txq_nodes(struct tack_devargs *args, char *value)
{
	return parse_nodes(args->txq_nodes, value);
}

static int
parse_names(char names[TACK_LIST_SIZE], char *value)
{
	char *list = open_list(value);
	size_t length = 0;

	for (char *item; (item = next_item(&list)) != NULL;) {
		length += snprintf(names + length, TACK_LIST_SIZE - length, "%s%s",
				   length > 0 ? "," : "", item);
		if (*item == '\0' || length >= TACK_LIST_SIZE)
			return -EINVAL;
	}
	return length > 0 ? 0 : -EINVAL;
}

static int
parse_group(struct tack_devargs *args, char *value)
{
	if (args->group_count == TACK_MAX_RAILS)
		return -E2BIG;
	return parse_names(args->groups[args->group_count++], value);
}

static int
parse_allow(struct tack_devargs *args, char *value)
{
	return parse_names(args->allow, value);
}

static int
parse_block(struct tack_devargs *args, char *value)
{
	return parse_names(args->block, value);
}

static int
parse_merge(struct tack_devargs *args, char *value)
{
	args->merge_given = true;
	return tack_topo_parse_level(value, &args->merge, NULL);
}

static int
parse_policy(struct tack_devargs *args, char *value)
{
	return tack_topo_parse_policy(value, &args->policy, NULL);
}

static int
parse_steer(struct tack_devargs *args, char *value)
{
	args->handoff = tack_text_is(value, "handoff") || tack_text_is(value, "hand_off");
	args->local = tack_text_is(value, "local");
	return args->handoff || args->local || tack_text_is(value, "direct") ? 0 : -EINVAL;
}

/* Six groups of one or two digits, three of up to four, two of six or one of twelve. */
static int
parse_mac(struct tack_devargs *args, char *value)
{
	const char separator[] = { value[strcspn(value, ":-.")], '\0' };
	char *groups[RTE_ETHER_ADDR_LEN];
	unsigned int count = 0;
	uint64_t number = 0;

	while (value != NULL && count < RTE_DIM(groups))
		groups[count++] = strsep(&value, separator);
	if (value != NULL || count == 0 || RTE_ETHER_ADDR_LEN % count != 0)
		return -EINVAL;
	for (unsigned int i = 0; i < count; i++) {
		size_t width = 2 * RTE_ETHER_ADDR_LEN / count;
		size_t digits = strspn(groups[i], "0123456789abcdefABCDEF");

		if (groups[i][digits] != '\0' || digits > width || digits < (count < 3 ? width : 1))
			return -EINVAL;
		number = number << (4 * width) | strtoull(groups[i], NULL, 16);
	}
	for (int i = RTE_ETHER_ADDR_LEN - 1; i >= 0; i--, number >>= 8)
		args->address.addr_bytes[i] = (uint8_t)number;
	return rte_is_valid_assigned_ether_addr(&args->address) != 0 ? 0 : -EINVAL;
}

static const struct key keys[] = {
	{ "inline", parse_inline, INLINE, false },
	{ "cqe_comp", parse_compress, BOOLEAN, false },
	{ "rxq_node", parse_rxq_nodes, NODE_LIST, false },
	{ "txq_node", parse_txq_nodes, NODE_LIST, false },
	{ "merge", parse_merge, "none, pix, pxb, phb or sys", false },
	{ "group", parse_group, NIC_LIST, true },
	{ "allow", parse_allow, NIC_LIST, false },
	{ "block", parse_block, NIC_LIST, false },
	{ "policy", parse_policy, "local or round_robin", false },
	{ "steer", parse_steer, "direct, local or handoff", false },
	{ "rx_drop", parse_rx_drop, BOOLEAN, false },
	{ "soft_offloads", parse_soft_offloads, BOOLEAN, false },
	{ "mac", parse_mac, "a unicast address such as 02:00:00:00:00:01", false },
};

/* What a word before = stands for: a devarg of the port, a kind of rail, or a devarg of a kind. */
struct meaning {
	struct key key;	     /* has `parse` only if it is the port's */
	unsigned int number; /* different for each devarg */
	unsigned int kind;
	int option; /* among the kind's keys, or -1 for its name */
};

static_assert(RTE_DIM(keys) + TACK_RAIL_KINDS * TACK_RAIL_KEYS <= 32, "a bit for each devarg");

static bool
look_up(const char *word, struct meaning *found)
{
	for (unsigned int i = 0; i < RTE_DIM(keys); i++) {
		*found = (struct meaning){ .key = keys[i], .number = i };
		if (tack_text_is(word, keys[i].name))
			return true;
	}
	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++) {
		const struct tack_rail_kind *kind = tack_kind(i);
		const char *allowed = kind->chosen_by_topology ? "auto, or " NAME
				      : kind->has_queue_nodes  ? NAME
					      ", or by a list such as @[0,1] for its queues"
							      : NAME;

		*found = (struct meaning){ { kind->name, NULL, allowed, true }, 0, i, -1 };
		if (tack_text_is(word, kind->name))
			return true;
		for (int k = 0; k < TACK_RAIL_KEYS && kind->keys[k].name != NULL; k++) {
			found->key = (struct key){ kind->keys[k].name, NULL, kind->keys[k].allowed,
						   false };
			found->number = RTE_DIM(keys) + i * TACK_RAIL_KEYS + k;
			found->option = k;
			if (tack_text_is(word, found->key.name))
				return true;
		}
	}
	return false;
}

static int
parse_value(struct tack_devargs *args, const struct meaning *meaning, char *value)
{
	if (meaning->key.parse != NULL)
		return meaning->key.parse(args, value);
	args->kinds_needed |= RTE_BIT32(meaning->kind);
	if (meaning->option < 0)
		return add_rail(args, meaning->kind, value);
	return parse_option(&tack_kind(meaning->kind)->keys[meaning->option], value,
			    &args->options[meaning->kind].values[meaning->option],
			    args->options[meaning->kind].texts[meaning->option]);
}

static int
refuse_repeat(char *error, const char *name)
{
	char kinds[TACK_FAULT_SIZE];
	size_t length = 0;

	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++)
		length += snprintf(kinds + length, sizeof(kinds) - length, "%s%s",
				   i > 0 ? ", " : "", tack_kind(i)->name);
	return refuse(error, "%s is given twice; only %s and group may repeat", name, kinds);
}

/* The keys that are not known come last, so that one list of the right ones serves them all. */
static void
refuse_unknown(const struct rte_kvargs *list, uint32_t pairs, char *error)
{
	char *end;

	for (; pairs != 0; pairs &= pairs - 1) {
		const struct rte_kvargs_pair *pair = &list->pairs[rte_bsf32(pairs)];

		if (pair->value != NULL)
			refuse(error, "unknown devarg " WORD, trim(pair->key));
		else
			refuse(error, "stray word " WORD "; write KEY=VALUE or KEY=[A,B]",
			       trim(pair->key));
	}
	end = stpcpy(error + strlen(error), "; the devargs are");
	for (const char *c = tack_devargs_help; *c != '\0'; c += strcspn(c, " ")) {
		c += strspn(c, " ");
		end += sprintf(end, " %.*s", (int)strcspn(c, "="), c);
	}
}

/* Returns -ENOENT, and says nothing, if that driver has no such key. */
static int
read_mlx5_key(struct reading *reading, const char *name, char *value, char *error)
{
	const struct tack_mlx5_key *key = tack_mlx5_keys;
	int number;

	while (!tack_text_is(name, key->name))
		if (++key == tack_mlx5_keys + TACK_MLX5_KEYS)
			return -ENOENT;
	if (value == NULL || *(value = trim(value)) == '\0')
		return refuse(error, "%s needs a value", key->name);
	number = tack_text_number(value, key->most);
	if (key->feature != NULL && number < key->least &&
	    !(tack_text_is(name, RTE_DEVARGS_KEY_CLASS) && tack_text_is(value, "eth")))
		return refuse(error, "%s=%.100s asks for %s, which Tack lacks", key->name, value,
			      key->feature);
	if (key->means != NULL && number < key->least)
		return refuse(error, "%s cannot be " WORD "; give a number up to %d", key->name,
			      value, key->most);
	reading->of_mlx5[key - tack_mlx5_keys] = value;
	return 0;
}

/* Whether that driver would inline nothing, whatever its other limit. */
static bool
forbids_inlining(const struct reading *reading)
{
	for (unsigned int i = 0; i < TACK_MLX5_KEYS; i++)
		if (reading->of_mlx5[i] != NULL &&
		    strcmp(tack_mlx5_keys[i].name, "txq_inline_max") == 0)
			return tack_text_number(reading->of_mlx5[i], 0) == 0;
	return false;
}

/* Once Tack's own keys are in, since those win. */
static void
apply_mlx5_keys(struct tack_devargs *args, const struct reading *reading)
{
	uint32_t seen = reading->seen;
	char *end = args->unused;

	for (unsigned int i = 0; i < TACK_MLX5_KEYS; i++) {
		const struct tack_mlx5_key *key = &tack_mlx5_keys[i];
		struct meaning meaning;
		char value[sizeof("-2147483648")];
		int number;

		if (reading->of_mlx5[i] == NULL)
			continue;
		if (key->means == NULL || !look_up(key->means, &meaning) ||
		    (seen & RTE_BIT32(meaning.number)) != 0) {
			end += sprintf(end, "%s%s", end > args->unused ? ", " : "", key->name);
			continue;
		}
		number = tack_text_number(reading->of_mlx5[i], key->most);
		/* Its higher values choose a format, which here is always the hash's. */
		if (meaning.key.parse == parse_compress)
			number = number != 0;
		if (meaning.key.parse == parse_inline && forbids_inlining(reading))
			number = 0;
		snprintf(value, sizeof(value), "%d", number);
		parse_value(args, &meaning, value);
		seen |= RTE_BIT32(meaning.number);
	}
}

/* Returns -ENOENT, and says nothing, for a key that is not known. */
static int
parse_pair(struct tack_devargs *args, struct rte_kvargs_pair *pair, struct reading *reading,
	   char *error)
{
	const char *name = trim(pair->key);
	struct meaning meaning;
	const struct key *key = &meaning.key;
	char shown[TACK_FAULT_SIZE];
	char *value;
	int ret;

	if (*name == '\0' && pair->value == NULL)
		return 0;
	/* EAL's global device syntax leaves its own key among the driver's. */
	if (strcmp(name, RTE_DEVARGS_KEY_DRIVER) == 0 && pair->value != NULL &&
	    strcmp(trim(pair->value), "net_tack") == 0)
		return 0;
	if (*name == '\0')
		return refuse(error, "the value " WORD " has no key before it", trim(pair->value));
	if (!look_up(name, &meaning))
		return read_mlx5_key(reading, name, pair->value, error);
	if (pair->value == NULL || *(value = trim(pair->value)) == '\0')
		return refuse(error, "%s needs a value: %s", key->name, key->allowed);
	if (!key->repeats) {
		if ((reading->seen & RTE_BIT32(meaning.number)) != 0)
			return refuse_repeat(error, key->name);
		reading->seen |= RTE_BIT32(meaning.number);
	}

	rte_strscpy(shown, value, sizeof(shown));
	ret = parse_value(args, &meaning, value);
	if (ret == -E2BIG)
		return refuse(error, "%s " WORD " is one too many: a port has at most %d rails",
			      key->name, shown, TACK_MAX_RAILS);
	if (ret == -EEXIST)
		return refuse(error, "%s " WORD " is given twice; each rail needs its own name",
			      key->name, shown);
	if (ret != 0)
		return refuse(error, "%s cannot be " WORD "; give %s", key->name, shown,
			      key->allowed);
	return 0;
}

/* rte_kvargs reads "link=a inline=never" as one key "a inline", and lets a list run to the end. */
static int
check_words(const char *text, char *error)
{
	const char *word = text;
	unsigned int equals = 0, words = 0;
	bool in_list = false;

	for (const char *c = text;; c++) {
		if (*c == '[' || *c == ']')
			in_list = *c == '[';
		equals += *c == '=';
		if (*c != '\0' && (*c != ',' || in_list))
			continue;

		int length = (int)RTE_MIN(c - word, 100);

		if (in_list)
			return refuse(error, "'%.*s' lacks a closing ]", length, word);
		if (equals > 1)
			return refuse(error, "'%.*s' has a second =; put a comma between devargs",
				      length, word);
		if (c > word && ++words == RTE_KVARGS_MAX)
			return refuse(error, "'%.*s' is one too many: give at most %d devargs",
				      length, word, RTE_KVARGS_MAX - 1);
		if (*c == '\0')
			return 0;
		word = c + 1;
		equals = 0;
	}
}

static int
settle_rails(struct tack_devargs *args, char *error)
{
	bool filtered = args->allow[0] != '\0' || args->block[0] != '\0';

	if (args->group_count > 0 || (filtered && args->rail_count == 0))
		args->auto_nics = true;
	if (filtered && !args->auto_nics)
		return refuse(error, "%s filters the NICs that nic=auto chooses, so give that too",
			      args->allow[0] != '\0' ? "allow" : "block");
	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++) {
		if (args->auto_nics && tack_kind(i)->chosen_by_topology)
			args->auto_kind = i;
		else if (!args->auto_nics && args->rail_count == 0 && tack_kind(i)->loops_back)
			args->rails[args->rail_count++] =
				(struct tack_rail_spec){ .kind = i, .node = SOCKET_ID_ANY };
		else
			continue;
		args->kinds_needed |= RTE_BIT32(i);
	}
	return 0;
}

int
tack_devargs_parse(struct tack_devargs *args, const char *text, char error[TACK_ERROR_SIZE])
{
	struct rte_kvargs *list;
	struct reading reading = { 0 };
	uint32_t unknown = 0;
	int ret;

	error[0] = '\0';
	*args = (struct tack_devargs){ .compress = true, .soft_offloads = true };
	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++)
		for (unsigned int k = 0; k < TACK_RAIL_KEYS; k++)
			args->options[i].values[k] =
				tack_kind(i)->keys[k].has_auto ? TACK_KEY_AUTO : 0;
	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++)
		args->rxq_nodes[i] = args->txq_nodes[i] = SOCKET_ID_ANY;
	if (text == NULL)
		text = "";
	ret = check_words(text, error);
	if (ret != 0)
		return ret;

	list = rte_kvargs_parse(text, NULL);
	if (list == NULL)
		return refuse(error, "cannot split the devargs " WORD, text);
	for (unsigned int i = 0; i < list->count; i++)
		if (parse_pair(args, &list->pairs[i], &reading, error) == -ENOENT)
			unknown |= RTE_BIT32(i);
	if (unknown != 0)
		refuse_unknown(list, unknown, error);
	apply_mlx5_keys(args, &reading);
	rte_kvargs_free(list);
	return error[0] != '\0' ? -EINVAL : settle_rails(args, error);
}

int
tack_devargs_option(const struct tack_devargs *args, const char *key)
{
	struct meaning meaning;

	if (!look_up(key, &meaning) || meaning.key.parse != NULL || meaning.option < 0)
		return 0;
	return args->options[meaning.kind].values[meaning.option];
}

const char *
tack_devargs_name(const struct tack_devargs *args, const char *key)
{
	struct meaning meaning;

	if (!look_up(key, &meaning) || meaning.key.parse != NULL || meaning.option < 0)
		return "";
	return args->options[meaning.kind].texts[meaning.option];
}

static const char *
rung_name(unsigned int rung)
{
	return tack_kind(rung / TACK_MAX_RUNGS)->rungs[rung % TACK_MAX_RUNGS];
}

int
tack_inline_parse(const char *text, struct tack_inline_mode *mode)
{
	int bytes;

	for (size_t kind = 0; kind < RTE_DIM(inline_names); kind++) {
		if (tack_text_is(text, inline_names[kind])) {
			*mode = (struct tack_inline_mode){ .kind = kind };
			return 0;
		}
	}
	for (unsigned int rung = 0; rung < TACK_RAIL_KINDS * TACK_MAX_RUNGS; rung++) {
		if (rung_name(rung) != NULL && tack_text_is(text, rung_name(rung))) {
			*mode = (struct tack_inline_mode){ .kind = TACK_INLINE_RUNG, .rung = rung };
			return 0;
		}
	}
	/* Reports show this where the rail's own driver decides. */
	if (tack_text_is(text, "none")) {
		*mode = (struct tack_inline_mode){ .kind = TACK_INLINE_AUTO };
		return 0;
	}
	bytes = tack_text_number(text, UINT16_MAX);
	if (bytes < 0)
		return -EINVAL;
	*mode = (struct tack_inline_mode){ .kind = TACK_INLINE_UP_TO, .bytes = bytes };
	return 0;
}

int
tack_inline_parse_list(char *text, struct tack_inline_mode modes[TACK_MAX_QUEUES])
{
	char *value = trim(text);
	const bool lone = value[0] != '[';
	char *list = open_list(value);
	unsigned int count = 0;

	memset(modes, 0, TACK_MAX_QUEUES * sizeof(modes[0]));
	for (char *item; (item = next_item(&list)) != NULL; count++)
		if (count == (lone ? 1 : TACK_MAX_QUEUES) ||
		    tack_inline_parse(item, &modes[count]) != 0)
			return -EINVAL;
	for (unsigned int i = 1; lone && i < TACK_MAX_QUEUES; i++)
		modes[i] = modes[0];
	return count > 0 ? 0 : -EINVAL;
}

void
tack_inline_format(struct tack_inline_mode mode, char text[TACK_MODE_TEXT_SIZE])
{
	if (mode.kind < RTE_DIM(inline_names))
		rte_strscpy(text, inline_names[mode.kind], TACK_MODE_TEXT_SIZE);
	else if (mode.kind == TACK_INLINE_RUNG)
		rte_strscpy(text, rung_name(mode.rung), TACK_MODE_TEXT_SIZE);
	else
		snprintf(text, TACK_MODE_TEXT_SIZE, "%u", mode.bytes);
}
