/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A member of an arena that only counts its buffers, once for each line of input. */

#include <stdio.h>

#include "census.h"

int
main(int argc, char **argv)
{
	static struct link_arena arena;
	char path[PATH_MAX];
	const uint32_t size = argc == 3 ? strtoul(argv[2], NULL, 0) : 0;

	if (size == 0 || link_arena_path(path, argv[1], size) != 0 ||
	    link_arena_join(&arena, path, size) != 0) {
		fprintf(stderr, "usage: arena-census NAME BUFFER-SIZE\n");
		return EXIT_FAILURE;
	}
	for (int c; (c = getchar()) != EOF;) {
		struct census census;

		if (c != '\n')
			continue;
		census = census_take(&arena);
		printf("%u %u %u %u\n", census.taken_shelves, census.lost, census.doubled,
		       census.moved);
		fflush(stdout);
	}
	link_arena_leave(&arena);
	return EXIT_SUCCESS;
}
