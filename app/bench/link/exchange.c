/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a port that exchanges buffers needs beyond ethdev. The driver is loaded at run time, so its
 * functions are looked up then. See end.h for threading.
 */

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include <rte_pmd_tack.h>

#include "bench.h"
#include "end.h"

#define DEFAULT_ARENA "exchange=1"
#define IN_ARENA "in "

char *
exchange_devargs(const struct end *end, const char *devargs)
{
	const char *at = strstr(devargs, DEFAULT_ARENA);
	const char *rest = at == NULL ? NULL : at + strlen(DEFAULT_ARENA);

	if (at == NULL || (rest[0] != '\0' && rest[0] != ','))
		return bench_format("%s", devargs);
	return bench_format("%.*sexchange=%s/arena%s", (int)(at - devargs), devargs, end->folder,
			    rest);
}

int
exchange_await(struct end *end, const struct setup *setup, struct port *port)
{
	const uint64_t deadline = bench_now_ns() + END_PATIENCE_S * BENCH_NS_PER_S;
	__typeof__(rte_pmd_tack_get_rail) *get_rail = dlsym(RTLD_DEFAULT, "rte_pmd_tack_get_rail");
	struct rte_pmd_tack_rail_info rail = { 0 };

	if (setup->in_arena)
		port->alloc_bulk = dlsym(RTLD_DEFAULT, "rte_pmd_tack_alloc_bulk");
	if (get_rail == NULL || (setup->in_arena && port->alloc_bulk == NULL))
		return end_fail(end, "the driver's functions were not found; give --driver");
	while (get_rail(port->id, 0, &rail) != 0 ||
	       strncmp(rail.exchange, IN_ARENA, strlen(IN_ARENA)) != 0) {
		if (bench_now_ns() > deadline)
			return end_fail(end, "buffer exchange %s", rail.exchange);
		usleep(1000);
	}
	return 0;
}
