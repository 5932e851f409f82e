/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The parts of the cxsim program. It has one thread.
 */
#ifndef CXSIM_LAUNCHER_H
#define CXSIM_LAUNCHER_H

#include <stdio.h>

#include "state.h"

/* As env(1) uses them, to stay clear of the command's own. */
enum {
	EXIT_CXSIM = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

struct invocation {
	const char *control, *join;
	bool counters;
	char **command; /* NULL when a running cxsim is to be changed */
};

/* options.c: leaves `state` mapped, with the options applied. Exits on a bad one. */
void options_parse(int argc, char **argv, struct invocation *invocation);

/* tree.c: paths are relative to state->tree. Failures exit. */
const char *tree_path(const char *format, ...) __attribute__((format(printf, 1, 2)));
FILE *tree_open(const char *path);
void tree_close(FILE *file);
void tree_link(const char *path, const char *target);
void tree_fill(void);
void tree_rename(const struct function *function, const char *name);
void tree_remove(void);

/* topology.c */
void topology_write(void);

#endif
