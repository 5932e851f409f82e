/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keywords, numbers and switches as users type them, so that all of Tack forgives the same
 * spellings. Spaces around them do not count. It keeps no state.
 */

#ifndef TACK_TEXT_H
#define TACK_TEXT_H

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TACK_SPACES " \t\r\n"

static inline const char *
tack_text_skip_spaces(const char *text)
{
	return text + strspn(text, TACK_SPACES);
}

/* Whether the text up to `end` is the keyword, in any letter case and with '-' for '_'. */
static inline bool
tack_text_is_until(const char *text, char end, const char *keyword)
{
	for (text = tack_text_skip_spaces(text); *keyword != '\0'; text++, keyword++)
		if ((*text == '-' ? '_' : tolower((unsigned char)*text)) != *keyword)
			return false;
	return *tack_text_skip_spaces(text) == end;
}

static inline bool
tack_text_is(const char *text, const char *keyword)
{
	return tack_text_is_until(text, '\0', keyword);
}

/* Decimal, even with leading zeros, or hexadecimal after 0x. Returns it, or -EINVAL. */
static inline int
tack_text_number(const char *text, int most)
{
	const char *start = tack_text_skip_spaces(text);
	bool hexadecimal = strncasecmp(start, "0x", 2) == 0;
	const char *digits = hexadecimal ? start + 2 : start;
	size_t length = strspn(digits, hexadecimal ? "0123456789abcdefABCDEF" : "0123456789");
	unsigned long value = strtoul(digits, NULL, hexadecimal ? 16 : 10);

	if (length == 0 || *tack_text_skip_spaces(digits + length) != '\0' ||
	    value > (unsigned long)most)
		return -EINVAL;
	return (int)value;
}

/* Returns 1 for on, 0 for off, or -EINVAL. */
static inline int
tack_text_switch(const char *text)
{
	if (tack_text_is(text, "on") || tack_text_is(text, "yes") || tack_text_is(text, "true"))
		return 1;
	if (tack_text_is(text, "off") || tack_text_is(text, "no") || tack_text_is(text, "false"))
		return 0;
	return tack_text_number(text, 1);
}

#endif /* TACK_TEXT_H */
