/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A context's settings, and their parser. Any thread may read them once the context is open. */

#ifndef MSG_OPTIONS_H
#define MSG_OPTIONS_H

#include "tack_topo.h"

#define OPTION_AUTO (-1)
#define MAX_DEPTH (1 << 22)
#define VERBS_MAX_INLINE 256 /* a packet, with its header */

enum transport_choice {
	TRANSPORT_AUTO,
	TRANSPORT_SHM,
	TRANSPORT_VERBS,
};

struct options {
	int transport;
	int threaded;
	int engine_cpu;
	int engine_tags;
	int eager;
	int inline_limit;
	int unexpected;
	int depth;
	int timeout_ms;
	int cache;
	int card_atomics;
	int card_tags;
	int card_waits;
	int direct_copy;
	int copies;
	int page_faults;
	int gid;
	int host;
	int pkey_index;
	int service_level;
	int traffic_class;
	bool anchored;
	struct tack_topo_anchor anchor;
	enum tack_topo_policy policy;
	struct tack_topo_rules rules;
	char *text; /* what the rules point into */
};

/* Reads the text, which may be NULL, and then TACK_MSG_OPTIONS. Free the options in any case. */
int tmsg_options_parse(struct options *options, const char *text);
void tmsg_options_free(struct options *options);

#endif /* MSG_OPTIONS_H */
