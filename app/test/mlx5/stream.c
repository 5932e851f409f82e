/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See stream.h. */

#include "stream.h"

#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#include <sys/wait.h>

#include "connectx/cx_rx.h"
#include "connectx/cx_tx.h"
#include "tack_queue.h"

#define WINDOW 128
#define NUMBER_AT 2 /* in the source address */

void
inject(const char *option)
{
	char *cxsim = getenv("CXSIM");
	char *argv[] = { cxsim, (char *)(uintptr_t)option, NULL };
	pid_t child;
	int status;

	if (cxsim == NULL) {
		skip();
		return;
	}
	assert_ok(posix_spawn(&child, cxsim, NULL, NULL, argv, environ));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_ok(status);
}

struct cx_device *
device_of(enum end end)
{
	const struct tack_txq *txq = rte_eth_fp_ops[rig.port[end]].txq.data[0];
	const struct cx_sq *sq = txq->rails[0]->queue;

	return sq->queue.device;
}

bool
always_striding(void)
{
	return strstr(rig.devargs[B], "mprq=1") != NULL;
}

void
need_posted_mbufs(void)
{
	if (always_striding())
		skip();
}

struct stream
stream_of(uint32_t shortest, uint32_t longest)
{
	return (struct stream){
		.spec = spec_of_length(shortest),
		.lengths = longest - shortest + 1,
		.rx_burst = 32,
	};
}

static struct spec
spec_at(const struct stream *stream, uint32_t number)
{
	struct spec spec = stream->spec;

	memcpy(&spec.src.addr_bytes[NUMBER_AT], &number, sizeof(number));
	spec.payload += number * 37 % stream->lengths;
	spec.pattern = number;
	return spec;
}

uint16_t
stream_offer(struct stream *stream, uint16_t count)
{
	struct rte_mbuf *pkts[WINDOW];
	uint16_t taken;

	assert_in_range(count, 0, WINDOW);
	for (uint16_t i = 0; i < count; i++) {
		struct spec spec = spec_at(stream, stream->sent + i);

		pkts[i] = stream->make != NULL ? stream->make(&spec) : mbuf_of(rig.pool, &spec, 0);
	}
	taken = rte_eth_tx_burst(rig.port[A], 0, pkts, count);
	rte_pktmbuf_free_bulk(pkts + taken, count - taken);
	stream->sent += taken;
	return taken;
}

void
stream_check(struct stream *stream, const struct rte_mbuf *pkt)
{
	const struct rte_ether_hdr *ether = (const void *)mbuf_bytes(pkt);
	struct spec spec;
	uint32_t number;

	memcpy(&number, &ether->src_addr.addr_bytes[NUMBER_AT], sizeof(number));
	assert_in_range(number, stream->next, stream->lossy ? stream->sent - 1 : stream->next);
	spec = spec_at(stream, number);
	assert_mbuf_is(pkt, &spec);
	stream->next = number + 1;
	stream->received++;
}

bool
stream_poll(struct stream *stream)
{
	struct rte_mbuf *pkts[WINDOW];
	uint16_t count;

	stream_offer(stream, 0);
	while ((count = rte_eth_rx_burst(rig.port[B], 0, pkts, stream->rx_burst)) != 0) {
		for (uint16_t i = 0; i < count; i++)
			stream_check(stream, pkts[i]);
		rte_pktmbuf_free_bulk(pkts, count);
	}
	return stream->received + (stream->lossy ? losses() : 0) >= stream->sent;
}

static bool
has_sent(struct stream *stream, uint32_t until, uint16_t burst)
{
	while (stream->sent < until)
		if (stream_offer(stream, RTE_MIN(burst, until - stream->sent)) == 0)
			return false;
	return true;
}

void
stream_run(struct stream *stream, uint32_t count, uint16_t burst)
{
	for (uint32_t end = stream->sent + count; stream->sent < end;) {
		uint32_t until = RTE_MIN(stream->sent + WINDOW, end);

		WAIT_FOR(has_sent(stream, until, burst));
		WAIT_FOR(stream_poll(stream));
	}
}

void
stream_park(struct stream *stream, uint16_t count)
{
	uint32_t until = stream->sent + count;

	WAIT_FOR(has_sent(stream, until, WINDOW));
	WAIT_FOR(rte_eth_rx_queue_count(rig.port[B], 0) ==
		 count << device_of(B)->rqs[0]->scatter_shift);
}
