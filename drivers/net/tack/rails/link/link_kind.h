/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The link's name and devargs, for the table of rails. Constant data. */

#ifndef TACK_LINK_KIND_H
#define TACK_LINK_KIND_H

#include "rail.h"

enum link_key {
	LINK_KEY_SHARE,
	LINK_KEY_LEND,
	LINK_KEY_EXCHANGE,
	LINK_KEY_SIDE,
	LINK_KEY_LABEL,
};

#define LINK_NAME_HELP "link=<name>[@<node>]"
#define LINK_KEYS_HELP "share=auto|0|1 lend=0|1 exchange=0|1|<name> side=a|b label=<text>"

static const struct tack_rail_kind tack_link_kind = {
	.name = "link",
	.keys[LINK_KEY_SHARE] = { "share", "auto, 0 or 1", .most = 1, .has_auto = true },
	.keys[LINK_KEY_LEND] = { "lend", "0 or 1", .most = 1 },
	.keys[LINK_KEY_EXCHANGE] = { "exchange", "0, 1 or an arena's name of up to 127 bytes",
				     .most = 1, .longest_text = TACK_RAIL_WORD_SIZE - 1 },
	.keys[LINK_KEY_SIDE] = { "side", "a or b", .words = { "a", "b" } },
	.keys[LINK_KEY_LABEL] = { "label", "a text of 1 to 63 bytes",
				  .longest_text = TACK_RAIL_LABEL_SIZE - 1 },
	.rungs = { "pointer", "inline", "streamed", "lent", "exchanged" },
	.loops_back = true,
	.starts_promiscuous = true,
};

enum tack_share {
	TACK_SHARE_AUTO = TACK_KEY_AUTO,
	TACK_SHARE_NEVER,
	TACK_SHARE_ALWAYS,
};

/* The keys' values, as the link keeps them. */
struct link_options {
	enum tack_share share;
	bool lend;
	bool exchange;
	char arena[TACK_RAIL_WORD_SIZE];
	char label[TACK_RAIL_LABEL_SIZE];
};

extern const struct tack_rail_ops tack_link_rail;

#endif /* TACK_LINK_KIND_H */
