/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Splits devargs into pairs, and words what is wrong with them. It keeps no state. */

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <rte_devargs.h>
#include <rte_kvargs.h>
#include <rte_string_fns.h>

#include <tack_text.h>

#include "tack_devarg_values.h"
#include "tack_mlx5_keys.h"

/* Enough of the user's word to recognise it, leaving room to say what is allowed. */
#define WORD "'%.100s'"

#define ALSO ". Also, "

static_assert(RTE_KVARGS_MAX <= TACK_MAX_DEVARGS, "room for a fault in each, and for the hint");

/* What has been read so far. */
struct reading {
	uint32_t seen;			     /* a bit for each devarg that may not repeat */
	const char *of_mlx5[TACK_MLX5_KEYS]; /* the values given, or NULL */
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
			refuse(error, "unknown devarg " WORD, tack_devarg_trim(pair->key));
		else
			refuse(error, "stray word " WORD "; write KEY=VALUE or KEY=[A,B]",
			       tack_devarg_trim(pair->key));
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
	if (value == NULL || *(value = tack_devarg_trim(value)) == '\0')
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
		struct tack_devarg_meaning meaning;
		char value[sizeof("-2147483648")];
		int number;

		if (reading->of_mlx5[i] == NULL)
			continue;
		if (key->means == NULL || !tack_devarg_look_up(key->means, &meaning) ||
		    (seen & RTE_BIT32(meaning.number)) != 0) {
			end += sprintf(end, "%s%s", end > args->unused ? ", " : "", key->name);
			continue;
		}
		number = tack_text_number(reading->of_mlx5[i], key->most);
		/* Its higher values choose a format, which here is always the hash's. */
		if (strcmp(key->means, "cqe_comp") == 0)
			number = number != 0;
		if (strcmp(key->means, "inline") == 0 && forbids_inlining(reading))
			number = 0;
		snprintf(value, sizeof(value), "%d", number);
		tack_devarg_parse_value(args, &meaning, value);
		seen |= RTE_BIT32(meaning.number);
	}
}

/* Returns -ENOENT, and says nothing, for a key that is not known. */
static int
parse_pair(struct tack_devargs *args, struct rte_kvargs_pair *pair, struct reading *reading,
	   char *error)
{
	const char *name = tack_devarg_trim(pair->key);
	struct tack_devarg_meaning meaning;
	const struct tack_devarg_key *key = &meaning.key;
	char shown[TACK_FAULT_SIZE];
	char *value;
	int ret;

	if (*name == '\0' && pair->value == NULL)
		return 0;
	/* EAL's global device syntax leaves its own key among the driver's. */
	if (strcmp(name, RTE_DEVARGS_KEY_DRIVER) == 0 && pair->value != NULL &&
	    strcmp(tack_devarg_trim(pair->value), "net_tack") == 0)
		return 0;
	if (*name == '\0')
		return refuse(error, "the value " WORD " has no key before it",
			      tack_devarg_trim(pair->value));
	if (!tack_devarg_look_up(name, &meaning))
		return read_mlx5_key(reading, name, pair->value, error);
	if (pair->value == NULL || *(value = tack_devarg_trim(pair->value)) == '\0')
		return refuse(error, "%s needs a value: %s", key->name, key->allowed);
	if (!key->repeats) {
		if ((reading->seen & RTE_BIT32(meaning.number)) != 0)
			return refuse_repeat(error, key->name);
		reading->seen |= RTE_BIT32(meaning.number);
	}

	rte_strscpy(shown, value, sizeof(shown));
	ret = tack_devarg_parse_value(args, &meaning, value);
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
	struct tack_devarg_meaning meaning;

	if (!tack_devarg_look_up(key, &meaning) || meaning.key.parse != NULL || meaning.option < 0)
		return 0;
	return args->options[meaning.kind].values[meaning.option];
}

const char *
tack_devargs_name(const struct tack_devargs *args, const char *key)
{
	struct tack_devarg_meaning meaning;

	if (!tack_devarg_look_up(key, &meaning) || meaning.key.parse != NULL || meaning.option < 0)
		return "";
	return args->options[meaning.kind].texts[meaning.option];
}
