/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Each devarg's key and value. Spelling is forgiven where the meaning is plain; any other word is
 * refused. It keeps no state.
 */

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_string_fns.h>

#include <tack_text.h>

#include "tack_devarg_values.h"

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

static const char *const inline_names[] = {
	[TACK_INLINE_AUTO] = "auto",
	[TACK_INLINE_NEVER] = "never",
	[TACK_INLINE_ALWAYS] = "always",
	[TACK_INLINE_STREAM] = "stream",
};

char *
tack_devarg_trim(char *text)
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
	item = tack_devarg_trim(item);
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
		if (rail.node < 0 && (!tack_kind(kind)->has_queue_nodes ||
				      parse_queue_nodes(&nodes, tack_devarg_trim(at)) != 0))
			return -EINVAL;
	}
	if (copy_name(rail.name, sizeof(rail.name), tack_devarg_trim(value)) != 0)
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

static const struct tack_devarg_key keys[] = {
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

static_assert(RTE_DIM(keys) + TACK_RAIL_KINDS * TACK_RAIL_KEYS <= 32, "a bit for each devarg");

bool
tack_devarg_look_up(const char *word, struct tack_devarg_meaning *found)
{
	for (unsigned int i = 0; i < RTE_DIM(keys); i++) {
		*found = (struct tack_devarg_meaning){ .key = keys[i], .number = i };
		if (tack_text_is(word, keys[i].name))
			return true;
	}
	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++) {
		const struct tack_rail_kind *kind = tack_kind(i);
		const char *allowed = kind->chosen_by_topology ? "auto, or " NAME
				      : kind->has_queue_nodes  ? NAME
					      ", or by a list such as @[0,1] for its queues"
							      : NAME;

		*found = (struct tack_devarg_meaning){
			{ kind->name, NULL, allowed, true }, 0, i, -1
		};
		if (tack_text_is(word, kind->name))
			return true;
		for (int k = 0; k < TACK_RAIL_KEYS && kind->keys[k].name != NULL; k++) {
			found->key = (struct tack_devarg_key){ kind->keys[k].name, NULL,
							       kind->keys[k].allowed, false };
			found->number = RTE_DIM(keys) + i * TACK_RAIL_KEYS + k;
			found->option = k;
			if (tack_text_is(word, found->key.name))
				return true;
		}
	}
	return false;
}

int
tack_devarg_parse_value(struct tack_devargs *args, const struct tack_devarg_meaning *meaning,
			char *value)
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
	char *value = tack_devarg_trim(text);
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
