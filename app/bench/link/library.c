/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end on libtack_link. See end.h for threading. */

#include <stdlib.h>

#include <tack_link.h>

#include "bench.h"
#include "library.h"

struct library {
	struct tack_link *link;
	struct rte_mbuf *buffers[WORKLOAD_MAX_BURST];
	struct tack_link_packet packets[WORKLOAD_MAX_BURST];
	/* Only an address and the lengths are filled in. */
	struct rte_mbuf views[WORKLOAD_MAX_BURST];
};

int
library_open(struct end *end, unsigned int link)
{
	struct port *port = &end->ports[link];
	struct library *library = aligned_alloc(RTE_CACHE_LINE_SIZE, sizeof(*library));
	char error[TACK_LINK_TEXT_SIZE], *name;

	if (library != NULL)
		memset(library, 0, sizeof(*library));
	if (library == NULL ||
	    rte_pktmbuf_alloc_bulk(port->pool, library->buffers, WORKLOAD_MAX_BURST) != 0) {
		free(library);
		return end_fail(end, "no memory for the library's end");
	}
	name = bench_format("%s/%u", end->folder, link);
	library->link = tack_link_open(name, TACK_LINK_POLLS, error);
	free(name);
	if (library->link == NULL) {
		free(library);
		return end_fail(end, "%s", error);
	}
	port->library = library;
	return 0;
}

int
library_await_link(struct end *end, unsigned int link)
{
	const uint64_t deadline = bench_now_ns() + END_PATIENCE_S * BENCH_NS_PER_S;

	while (!tack_link_wait(end->ports[link].library->link, 0, -1))
		if (bench_now_ns() > deadline)
			return end_fail(end, "the link did not come up in %d s", END_PATIENCE_S);
	return 0;
}

bool
libraries_update(struct end *end)
{
	bool any = false;

	for (unsigned int i = 0; i < MAX_LINKS; i++) {
		if (end->ports[i].library == NULL)
			continue;
		tack_link_release(end->ports[i].library->link);
		tack_link_update(end->ports[i].library->link);
		any = true;
	}
	return any;
}

struct rte_mbuf **
library_buffers(struct library *library)
{
	return library->buffers;
}

void
library_send(struct library *library, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		library->packets[i].data = rte_pktmbuf_mtod(library->buffers[i], const void *);
		library->packets[i].length = library->buffers[i]->data_len;
	}
	for (unsigned int sent = 0; sent < count;)
		sent += tack_link_send(library->link, library->packets + sent, count - sent);
}

unsigned int
library_receive(struct library *library, struct rte_mbuf **pkts, unsigned int count)
{
	count = tack_link_receive(library->link, library->packets, count);
	for (unsigned int i = 0; i < count; i++) {
		pkts[i] = &library->views[i];
		pkts[i]->buf_addr = (void *)(uintptr_t)library->packets[i].data;
		pkts[i]->pkt_len = pkts[i]->data_len = library->packets[i].length;
	}
	return count;
}
