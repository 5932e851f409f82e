/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads "key=value,..." as people type it. Keeps no state; any thread. */

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>

#include "options.h"
#include "os.h"

/* A setting takes one of some words, whose value is their position, or else a number. */
struct setting {
	const char *key;
	size_t offset;
	int initial;
	int min;
	int max;
	const char *words;
};

#define FIELD(name) offsetof(struct options, name)
#define BOOLEAN "0|1|off|on|no|yes|false|true"

static const struct setting settings[] = {
	{ "cache", FIELD(cache), 0, 0, INT_MAX, NULL },
	{ "card_atomics", FIELD(card_atomics), 0, 0, 1, BOOLEAN },
	{ "card_tags", FIELD(card_tags), 0, 0, 1, BOOLEAN },
	{ "card_waits", FIELD(card_waits), 0, 0, 1, BOOLEAN },
	{ "copies", FIELD(copies), OPTION_AUTO, 1, 2, NULL },
	{ "depth", FIELD(depth), MAX_DEPTH, 1, MAX_DEPTH, NULL },
	{ "direct_copy", FIELD(direct_copy), 1, 0, 1, BOOLEAN },
	{ "eager", FIELD(eager), OPTION_AUTO, 0, 32 << 10, NULL },
	{ "engine", FIELD(threaded), 0, 0, 1, "inline|thread" },
	{ "engine_cpu", FIELD(engine_cpu), OPTION_AUTO, 0, CPU_SETSIZE - 1, NULL },
	{ "engine_tags", FIELD(engine_tags), 1024, 0, 1 << 16, NULL },
	{ "gid", FIELD(gid), OPTION_AUTO, 0, UINT8_MAX, NULL },
	{ "host", FIELD(host), 0, 0, INT_MAX, NULL },
	{ "inline", FIELD(inline_limit), OPTION_AUTO, 0, VERBS_MAX_INLINE, NULL },
	{ "page_faults", FIELD(page_faults), 1, 0, 1, BOOLEAN },
	{ "pkey_index", FIELD(pkey_index), 0, 0, UINT16_MAX, NULL },
	{ "service_level", FIELD(service_level), 0, 0, 15, NULL },
	{ "timeout_ms", FIELD(timeout_ms), 60000, 1, INT_MAX, NULL },
	{ "traffic_class", FIELD(traffic_class), 0, 0, UINT8_MAX, NULL },
	{ "transport", FIELD(transport), TRANSPORT_AUTO, 0, TRANSPORT_VERBS, "auto|shm|verbs" },
	{ "unexpected", FIELD(unexpected), 1 << 20, 8 << 10, 1 << 30, NULL },
	{ NULL, 0, 0, 0, 0, NULL },
};

static int *
field_of(struct options *options, const struct setting *setting)
{
	return (int *)((char *)options + setting->offset);
}

static char *
trim(char *text)
{
	char *end = text + strlen(text);

	while (isspace((unsigned char)*text))
		text++;
	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return text;
}

static int
parse_word(const struct setting *setting, const char *value, int *result)
{
	const char *word = setting->words;

	for (int position = 0; *word != '\0'; position++) {
		size_t length = strcspn(word, "|");

		if (length == strlen(value) && strncasecmp(word, value, length) == 0) {
			*result = position % (setting->max + 1);
			return 0;
		}
		word += length + (word[length] == '|');
	}
	return tmsg_fail(-EINVAL, "%s is '%s'; it takes %s", setting->key, value, setting->words);
}

static int
parse_number(const struct setting *setting, const char *value, int *result)
{
	bool automatic = setting->initial == OPTION_AUTO;
	char *end;
	long long number = strtoll(value, &end, strncasecmp(value, "0x", 2) == 0 ? 16 : 10);
	int unit = tolower((unsigned char)*end);

	if (automatic && strcasecmp(value, "auto") == 0) {
		*result = OPTION_AUTO;
		return 0;
	}
	if (number >= 0 && number <= INT_MAX && end != value && (unit == 'k' || unit == 'm')) {
		number <<= unit == 'k' ? 10 : 20;
		end++;
	}
	if (end == value || *end != '\0' || number < setting->min || number > setting->max)
		return tmsg_fail(-EINVAL, "%s is '%s'; it takes %d to %d%s", setting->key, value,
				 setting->min, setting->max, automatic ? ", or auto" : "");
	*result = (int)number;
	return 0;
}

static int
parse_nic_option(struct options *options, const char *key, const char *value)
{
	struct tack_topo_rules *rules = &options->rules;
	struct tack_topo_error why;
	int error = 0;

	if (strcmp(key, "near") == 0) {
		options->anchored = true;
		error = tack_topo_parse_anchor(value, &options->anchor, &why);
	} else if (strcmp(key, "merge") == 0) {
		error = tack_topo_parse_level(value, &rules->merge, &why);
	} else if (strcmp(key, "policy") == 0) {
		error = tack_topo_parse_policy(value, &options->policy, &why);
	} else if (strcmp(key, "allow") == 0) {
		rules->allow = value;
	} else if (strcmp(key, "block") == 0) {
		rules->block = value;
	} else if (strcmp(key, "group") == 0) {
		if (rules->n_groups == TACK_TOPO_MAX_GROUPS)
			return tmsg_fail(-EINVAL, "more than %d groups", TACK_TOPO_MAX_GROUPS);
		rules->groups[rules->n_groups++] = value;
	} else {
		return tmsg_fail(
			-EINVAL,
			"no option '%s'; there are allow, block, cache, card_atomics, card_tags, "
			"card_waits, copies, depth, direct_copy, eager, engine, engine_cpu, "
			"engine_tags, gid, group, host, inline, merge, near, page_faults, "
			"pkey_index, policy, service_level, timeout_ms, traffic_class, "
			"transport and unexpected",
			key);
	}
	return error == 0 ? 0 : tmsg_fail(error, "%s", why.text);
}

static int
parse_pair(struct options *options, char *pair)
{
	char *value = strchr(pair, '='), *key;

	if (value == NULL)
		return *pair == '\0' ? 0 : tmsg_fail(-EINVAL, "'%s' is not key=value", pair);
	*value = '\0';
	value = trim(value + 1);
	key = trim(pair);
	for (char *c = key; *c != '\0'; c++)
		*c = *c == '-' ? '_' : (char)tolower((unsigned char)*c);
	for (const struct setting *setting = settings; setting->key != NULL; setting++) {
		if (strcmp(key, setting->key) != 0)
			continue;
		if (setting->words != NULL)
			return parse_word(setting, value, field_of(options, setting));
		return parse_number(setting, value, field_of(options, setting));
	}
	return parse_nic_option(options, key, value);
}

/* Cuts the text at its first comma outside brackets, and returns the rest or NULL. */
static char *
cut_pair(char *text)
{
	bool in_list = false;

	for (; *text != '\0'; text++) {
		if (*text == '[' || *text == ']')
			in_list = *text == '[';
		if (*text == ',' && !in_list) {
			*text = '\0';
			return text + 1;
		}
	}
	return NULL;
}

static void
drop_overridden_groups(struct tack_topo_rules *rules, unsigned int count)
{
	if (rules->n_groups == count)
		return;
	rules->n_groups -= count;
	memmove(rules->groups, rules->groups + count, rules->n_groups * sizeof(rules->groups[0]));
}

int
tmsg_options_parse(struct options *options, const char *text)
{
	const char *override = secure_getenv("TACK_MSG_OPTIONS");
	unsigned int callers_groups = 0;
	const char *overriding;
	int error = 0;

	*options = (struct options){ .policy = TACK_TOPO_ROUND_ROBIN };
	options->rules.kinds = TACK_TOPO_RDMA;
	for (const struct setting *setting = settings; setting->key != NULL; setting++)
		*field_of(options, setting) = setting->initial;
	if (asprintf(&options->text, "%s,%s", text != NULL ? text : "",
		     override != NULL ? override : "") < 0) {
		options->text = NULL;
		return tmsg_fail_system(-ENOMEM, "cannot read the options");
	}
	overriding = options->text + (text != NULL ? strlen(text) : 0) + 1;
	for (char *pair = options->text, *rest; pair != NULL && error == 0; pair = rest) {
		rest = cut_pair(pair);
		/* Groups add up, but the variable's replace the caller's. */
		if (pair == overriding)
			callers_groups = options->rules.n_groups;
		error = parse_pair(options, trim(pair));
	}
	drop_overridden_groups(&options->rules, callers_groups);
	return error;
}

void
tmsg_options_free(struct options *options)
{
	free(options->text);
}
