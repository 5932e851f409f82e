/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What tack-topo prints. One thread. Each report returns 0, or a negative errno with the error set.
 */

#ifndef TOPO_REPORT_H
#define TOPO_REPORT_H

#include "tack_topo.h"

#define MAX_RAILS 8
#define ADVICE_SIZE (MAX_RAILS * (TACK_TOPO_NAME_SIZE + 8) + 32)

struct question {
	struct tack_topo_rules rules;
	struct tack_topo_request request;
	const char *input; /* NULL for this machine. */
	bool json;
};

/* The port that suits a machine. */
struct advice {
	struct tack_topo_choice rails[MAX_RAILS];
	unsigned int n_rails;
	char vdev[ADVICE_SIZE];
};

int advise(const struct tack_topo *topo, const struct tack_topo_rules *rules, struct advice *advice,
	   struct tack_topo_error *error);

int report_machine(const struct tack_topo *topo, const struct question *question,
		   struct tack_topo_error *error);
int report_near(const struct tack_topo *topo, const struct question *question,
		struct tack_topo_error *error);
int report_dma(const struct tack_topo *topo, const struct question *question,
	       struct tack_topo_error *error);

/* People paste advice into a shell, and names may come from a file. */
bool is_plain(const char *name);

#endif
