/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* libFuzzer harness for the devargs. An input is their text. It needs no EAL. */

#include <ctype.h>
#include <string.h>

#include "fuzz.h"
#include "tack_devargs.h"

#define require_text(array) require(memchr(array, '\0', sizeof(array)) != NULL)

static void
check_node(int node)
{
	require(node == SOCKET_ID_ANY || (node >= 0 && node < TACK_MAX_NODES));
}

static void
check_accepted(const struct tack_devargs *args, const char *text)
{
	char mode_text[TACK_MODE_TEXT_SIZE];
	struct tack_inline_mode mode;

	require(args->rail_count <= TACK_MAX_RAILS && args->group_count <= TACK_MAX_RAILS);
	require(args->rail_count != 0 || args->auto_nics);
	for (unsigned int i = 0; i < args->rail_count; i++) {
		const struct tack_rail_spec *rail = &args->rails[i];

		require_text(rail->name);
		require(strstr(text, rail->name) != NULL);
		/* Loopback is never the result of naming a rail. */
		require(rail->name[0] != '\0' ||
			(args->rail_count == 1 && strcasestr(text, "link=") == NULL));
		check_node(rail->node);
	}
	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		check_node(args->rxq_nodes[i]);
		check_node(args->txq_nodes[i]);
	}
	require_text(args->allow);
	require_text(args->block);
	for (unsigned int i = 0; i < args->group_count; i++)
		require_text(args->groups[i]);
	require(rte_is_unicast_ether_addr(&args->address));

	for (const struct tack_inline_mode *given = args->inline_modes;
	     given < args->inline_modes + TACK_MAX_QUEUES; given++) {
		tack_inline_format(*given, mode_text);
		require(tack_inline_parse(mode_text, &mode) == 0);
		require(mode.kind == given->kind && mode.bytes == given->bytes);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), error[TACK_ERROR_SIZE] = "";
	struct tack_devargs args;

	require(text != NULL);
	if (tack_devargs_parse(&args, text, error) == 0) {
		check_accepted(&args, text);
	} else {
		/* One line, and not cut short. */
		require(error[0] != '\0' && strlen(error) < sizeof(error) - 1);
		for (const char *c = error; *c != '\0'; c++)
			require(!iscntrl((unsigned char)*c));
	}
	/* Applications pass this one any text, too. */
	tack_inline_parse_list(text, args.inline_modes);
	free(text);
	return 0;
}
