/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The words that users type, and the messages that they get. No state. */

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <tack_text.h>

#include "topo_text.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define LIST_MARKS ",[]" TACK_SPACES

static const char *const levels[] = { "none", "pix", "pxb", "phb", "sys" };
static const char *const policies[] = { "local", "round_robin" };
static const char *const kind_names[] = { "rdma", "ethernet", "connectx" };
static const char *const anchor_types[] = { "node", "cpu", "pci" };

void
topo_explain(struct tack_topo_error *error, const char *format, ...)
{
	int kept = errno;
	va_list arguments;

	if (error == NULL)
		return;
	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	for (char *c = error->text; *c != '\0'; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	errno = kept;
}

/* Names come from files, and go to terminals and JSON. */
void
topo_copy_name(char *to, size_t size, const char *from)
{
	snprintf(to, size, "%s", from != NULL ? from : "");
	for (; *to != '\0'; to++)
		if (*to <= ' ' || *to > '~')
			*to = '?';
}

bool
topo_normalize_pci(const char *text, char *pci)
{
	/* Domain, bus, device, function. */
	static const unsigned long most[] = { UINT32_MAX, 0xff, 0x1f, 7 };
	static const char after[] = "::.";
	unsigned long field[4] = { 0 };
	bool has_domain = strchr(text, ':') != strrchr(text, ':');

	text = tack_text_skip_spaces(text);
	for (int i = has_domain ? 0 : 1; i < 4; i++) {
		char *end;

		if (!isxdigit((unsigned char)*text))
			return false;
		field[i] = strtoul(text, &end, 16);
		if (field[i] > most[i] || (i < 3 ? *end != after[i] : !tack_text_is(end, "")))
			return false;
		text = end + 1;
	}
	snprintf(pci, TACK_TOPO_PCI_SIZE, "%04x:%02x:%02x.%x", (uint32_t)field[0],
		 (uint8_t)field[1], (uint8_t)field[2], (uint8_t)field[3]);
	return true;
}

int
topo_next_word(const char **list, char *word, struct tack_topo_error *error)
{
	const char *start = *list + strspn(*list, LIST_MARKS);
	size_t length = strcspn(start, LIST_MARKS);

	if (length >= TACK_TOPO_NAME_SIZE)
		return TOPO_FAIL(error, EINVAL, "'%.20s...' is longer than %d characters", start,
				 TACK_TOPO_NAME_SIZE - 1);
	memcpy(word, start, length);
	word[length] = '\0';
	*list = start + length;
	return length > 0;
}

/* The index of the keyword that the text is, up to the end character; or -1. */
static int
find_keyword(const char *text, char end, const char *const *keywords, int count)
{
	for (int i = 0; i < count; i++)
		if (tack_text_is_until(text, end, keywords[i]))
			return i;
	return -1;
}

int
tack_topo_parse_anchor(const char *text, struct tack_topo_anchor *anchor,
		       struct tack_topo_error *error)
{
	int type = find_keyword(text, ':', anchor_types, COUNT(anchor_types));
	const char *value;
	int number;

	if (type < 0)
		return TOPO_FAIL(error, EINVAL, "'%.64s' is not node:N, cpu:N or pci:ADDRESS",
				 text);
	value = strchr(text, ':') + 1;
	number = type == TACK_TOPO_PCI ? 0 : tack_text_number(value, INT_MAX);
	*anchor = (struct tack_topo_anchor){ .type = type, .number = number };
	if (type == TACK_TOPO_PCI && !topo_normalize_pci(value, anchor->pci))
		return TOPO_FAIL(error, EINVAL, "'%.64s' is not a PCI address such as 0000:41:00.0",
				 value);
	if (number < 0)
		return TOPO_FAIL(error, EINVAL, "'%.64s' is not a %s number", value,
				 anchor_types[type]);
	return 0;
}

int
tack_topo_parse_level(const char *text, enum tack_topo_level *level, struct tack_topo_error *error)
{
	int found = find_keyword(text, '\0', levels, COUNT(levels));

	if (found < 0)
		return TOPO_FAIL(error, EINVAL,
				 "'%.64s' is not a merge level: none, pix, pxb, phb or sys", text);
	*level = found;
	return 0;
}

int
tack_topo_parse_policy(const char *text, enum tack_topo_policy *policy,
		       struct tack_topo_error *error)
{
	int found = find_keyword(text, '\0', policies, COUNT(policies));

	if (found < 0)
		return TOPO_FAIL(error, EINVAL, "'%.64s' is not a policy: local or round_robin",
				 text);
	*policy = found;
	return 0;
}

int
tack_topo_parse_kinds(const char *text, unsigned int *kinds, struct tack_topo_error *error)
{
	char word[TACK_TOPO_NAME_SIZE];
	int ret;

	*kinds = 0;
	while ((ret = topo_next_word(&text, word, error)) > 0) {
		int found = find_keyword(word, '\0', kind_names, COUNT(kind_names));

		if (found < 0)
			return TOPO_FAIL(error, EINVAL,
					 "'%s' is not a kind of NIC: rdma, ethernet or connectx",
					 word);
		*kinds |= 1U << found;
	}
	return ret;
}

const char *
tack_topo_kind_name(enum tack_topo_kind kind)
{
	int bit = ffs(kind) - 1;

	return bit >= 0 && bit < COUNT(kind_names) ? kind_names[bit] : "?";
}

const char *
tack_topo_level_name(enum tack_topo_level level)
{
	return level <= TACK_TOPO_SYS ? levels[level] : "?";
}
