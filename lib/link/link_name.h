/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A link's name and devargs, as programs without DPDK are given them. It keeps no state. */

#ifndef TACK_LINK_NAME_H
#define TACK_LINK_NAME_H

#include "link_message.h"

struct link_name {
	char name[TACK_SHM_LONG_PATH_SIZE];
	int node; /* or -1 */
	enum tack_shm_side side;
	char label[LINK_LABEL_SIZE];
};

/* Reads "NAME[@NODE][,KEY=VALUE]...". Returns 0, or a negative errno with one line in `error`. */
int link_name_parse(struct link_name *name, const char *text, char *error, size_t size);

#endif /* TACK_LINK_NAME_H */
