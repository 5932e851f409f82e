/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* One devarg at a time, for tack_devargs.c. It keeps no state. */

#ifndef TACK_DEVARG_VALUES_H
#define TACK_DEVARG_VALUES_H

#include "tack_devargs.h"

/* A devarg of the port itself. */
struct tack_devarg_key {
	const char *name;
	/* Fails with -E2BIG for one rail too many, or -EINVAL. */
	int (*parse)(struct tack_devargs *args, char *value);
	const char *allowed;
	bool repeats;
};

/* What a word before = stands for: a devarg of the port, a kind of rail, or a devarg of a kind. */
struct tack_devarg_meaning {
	struct tack_devarg_key key; /* has `parse` only if it is the port's */
	unsigned int number;	    /* different for each devarg */
	unsigned int kind;
	int option; /* among the kind's keys, or -1 for its name */
};

/* False if the word is no devarg of Tack's. */
bool tack_devarg_look_up(const char *word, struct tack_devarg_meaning *found);
/* Alters the value. Fails with -E2BIG for one rail too many, -EEXIST for a repeated one, or
 * -EINVAL. */
int tack_devarg_parse_value(struct tack_devargs *args, const struct tack_devarg_meaning *meaning,
			    char *value);
/* Cuts off the spaces around a text, in place. */
char *tack_devarg_trim(char *text);

#endif /* TACK_DEVARG_VALUES_H */
