/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads a link's name and devargs, and forgives the same spellings as the driver. Any thread. */

#include <stdio.h>

#include <tack_text.h>

#include "link_name.h"

#define LAST_NODE 127

enum key {
	KEY_SIDE,
	KEY_LABEL,
	KEY_SHARE,
	KEY_LEND,
	KEY_EXCHANGE,
	KEYS
};

static const struct {
	const char *name, *allowed;
} keys[KEYS] = {
	[KEY_SIDE] = { "side", "a or b" },
	[KEY_LABEL] = { "label", "a text of 1 to 63 bytes" },
	[KEY_SHARE] = { "share", "auto, 0 or 1" },
	[KEY_LEND] = { "lend", "0 or 1" },
	[KEY_EXCHANGE] = { "exchange", "0, 1 or an arena's name" },
};

static char *
trim(char *text)
{
	char *end = strchr(text, '\0');

	while (end > text && strchr(TACK_SPACES, end[-1]) != NULL)
		*--end = '\0';
	return text + strspn(text, TACK_SPACES);
}

/* Replaces control characters, so that a text can be shown. Returns whether it had none. */
static bool
make_printable(char *text)
{
	bool was = true;

	for (; *text != '\0'; text++) {
		if (iscntrl((unsigned char)*text)) {
			*text = '?';
			was = false;
		}
	}
	return was;
}

static bool
copy_text(char *to, size_t size, char *text)
{
	return make_printable(text) && text[0] != '\0' &&
	       (size_t)snprintf(to, size, "%s", text) < size;
}

static bool
take_value(struct link_name *name, enum key key, char *value)
{
	switch (key) {
	case KEY_SIDE:
		name->side = tack_text_is(value, "a") ? TACK_SHM_SIDE_A : TACK_SHM_SIDE_B;
		return tack_text_is(value, "a") || tack_text_is(value, "b");
	case KEY_LABEL:
		return copy_text(name->label, sizeof(name->label), value);
	case KEY_SHARE:
		return tack_text_is(value, "auto") || tack_text_switch(value) >= 0;
	case KEY_LEND:
		return tack_text_switch(value) >= 0;
	default:
		return value[0] != '\0';
	}
}

static bool
take_devarg(struct link_name *name, char *word, unsigned int *seen, char *error, size_t size)
{
	enum key key = 0;
	char *value;

	while (key < KEYS && !tack_text_is_until(word, '=', keys[key].name))
		key++;
	if (key == KEYS) {
		snprintf(
			error, size,
			"unknown devarg '%.100s'; a link takes side= label= share= lend= exchange=",
			word);
		return false;
	}
	value = trim(strchr(word, '=') + 1);
	if ((*seen & 1u << key) != 0) {
		snprintf(error, size, "%s is given twice", keys[key].name);
		return false;
	}
	*seen |= 1u << key;
	if (strchr(value, '=') == NULL && take_value(name, key, value))
		return true;
	snprintf(error, size, "%s cannot be '%.100s'; give %s", keys[key].name, value,
		 keys[key].allowed);
	return false;
}

static bool
take_name(struct link_name *name, char *word, char *error, size_t size)
{
	char *at;

	if (tack_text_is_until(word, '=', "link"))
		word = strchr(word, '=') + 1;
	at = strrchr(word, '@');
	/* In a path, an '@' before the last '/' belongs to a folder's name. */
	if (at != NULL && strchr(at, '/') == NULL) {
		*at++ = '\0';
		name->node = tack_text_number(at, LAST_NODE);
		if (name->node < 0) {
			snprintf(error, size, "a link's node cannot be '%.100s'; give 0 to %d", at,
				 LAST_NODE);
			return false;
		}
	}
	if (strchr(word, '=') == NULL && copy_text(name->name, sizeof(name->name), trim(word)))
		return true;
	snprintf(error, size,
		 "a link's name cannot be '%.100s'; give 1 to %zu bytes, with no =", word,
		 sizeof(name->name) - 1);
	return false;
}

int
link_name_parse(struct link_name *name, const char *text, char *error, size_t size)
{
	char *const copy = strdup(text), *rest = copy;
	unsigned int seen = 0;
	bool good;

	if (copy == NULL) {
		snprintf(error, size, "%s", strerror(ENOMEM));
		return -ENOMEM;
	}
	*name = (struct link_name){ .node = -1 };
	good = take_name(name, strsep(&rest, ","), error, size);
	while (good && rest != NULL) {
		char *word = trim(strsep(&rest, ","));

		good = word[0] == '\0' || take_devarg(name, word, &seen, error, size);
	}
	free(copy);
	if (!good)
		make_printable(error);
	return good ? 0 : -EINVAL;
}
