/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * libFuzzer harness for a link's rings. It needs no EAL and has no thread.
 *
 * A real sender and a real receiver share one ring. An input chooses their terms, and then steps:
 * send, receive, stop, or overwrite what lies between them. Until something is overwritten, packets
 * must arrive whole and in order. Afterwards they need only be sound mbufs, and all must come back.
 */

#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "fuzz_memory.h"
#include "link/link_rx.h"
#include "link/link_tx.h"

#define MBUFS 160
#define MOST_KEPT 128
#define MOST_SENT 4096
#define BURST 70 /* more than a group */

enum term {
	TERM_SHARE = 1 << 0,
	TERM_LEND = 1 << 1,
	TERM_COMPRESS = 1 << 2,
	TERM_SCATTER = 1 << 3,
	TERM_TYPES = 1 << 4,
	TERM_HASH = 1 << 5,
	TERM_AVX2 = 1 << 6,
	TERM_JUMBO = 1 << 7,
};

static struct rte_mempool *tx_pool, *rx_pool;
static struct tack_shm_region tx_memory;
static struct link_spans *spans;
static struct tack_steering hashing;
static struct link_buffers buffers = { .size = RTE_MBUF_DEFAULT_BUF_SIZE };
static const struct link_guard guard = { .safe = true };
static uint8_t pattern[2 * TACK_MAX_FRAME];

static struct rig {
	struct tack_rail_txq port_txq;
	struct tack_rail_rxq port_rxq;
	struct link_txq txq;
	struct link_rxq rxq;
	struct link_outbound *outbound;
	struct link_inbound *inbound;
	struct link_tx_ring *ring;
	tack_burst_t send, receive;
	struct link_shelf slots, cells;
	struct link_stock stock;

	bool spoilt, finished;
	uint32_t sent, received, passed; /* `passed` includes those lost on the way */
	uint16_t lengths[MOST_SENT];
	uint32_t kept_count;
	struct rte_mbuf *kept[MOST_KEPT + BURST];
} rig;

int
LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
	struct tack_shm_region arena;

	require(tack_shm_region_reserve(&arena, (size_t)LINK_ARENA_BUFFERS *
							link_buffer_stride(&buffers)) == 0);
	buffers.first = arena.base;
	tx_pool = fuzz_pool_within(MBUFS, RTE_MBUF_DEFAULT_BUF_SIZE, &tx_memory);
	/* Its room is no multiple of a line. */
	rx_pool = fuzz_pool(MBUFS, RTE_PKTMBUF_HEADROOM + 1000);
	spans = malloc(sizeof(*spans) + sizeof(spans->spans[0]));
	require(spans != NULL);
	spans->count = 1;
	spans->spans[0] = (struct link_span){ .start = (uintptr_t)tx_memory.base,
					      .end = (uintptr_t)tx_memory.base + tx_memory.size,
					      .base = (uintptr_t)tx_memory.base };
	tack_steering_init(&hashing);
	hashing.queue_count = 1;
	hashing.rss[0].types = TACK_RSS_COMMON;
	/* Packet n starts n bytes in. One in three is IPv4, and so has a hash. */
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i % 3 == 0 ? 0x08 : i % 3 == 1 ? 0x00 : 0x45 + i / 3 % 11;
	return 0;
}

static void
open_ring(uint8_t terms, uint16_t descriptors, bool lossy)
{
	const struct tack_rail_conf conf = {
		.rxqs = { &rig.port_rxq }, .txqs = { &rig.port_txq }, .rxq_count = 1, .txq_count = 1
	};
	const struct link_outbound_terms agreed = {
		.peer_rxq_count = 1,
		.peer_descriptors = descriptors,
		.lossy_rxqs = lossy,
		.share = (terms & TERM_SHARE) != 0,
		.lend = (terms & TERM_SHARE) != 0 && (terms & TERM_LEND) != 0,
	};
	struct tack_classifier *classifier = NULL;
	int fds[2];

	rig = (struct rig){ .send = link_tx_burst_portable, .receive = link_rx_burst_portable };
#ifdef RTE_ARCH_X86
	if ((terms & TERM_AVX2) != 0 && __builtin_cpu_supports("avx2")) {
		rig.send = link_tx_burst_avx2;
		rig.receive = link_rx_burst_avx2;
	}
#endif
	rig.port_txq.descriptors = descriptors;
	tack_tuner_set_mode(&rig.port_txq.tuner,
			    (struct tack_inline_mode){ .kind = TACK_INLINE_NEVER });
	tack_tuner_start(&rig.port_txq.tuner, &(struct tack_tuning){ 0 }, 0, 0);
	require(link_outbound_create(&conf, &agreed, &rig.outbound, fds) == 0);
	require((terms & TERM_HASH) == 0 ||
		tack_classifier_create(&hashing, &classifier, NULL) == 0);
	rig.outbound->classifier = classifier;
	rig.outbound->compress = (terms & TERM_COMPRESS) != 0;
	rig.outbound->spans = agreed.share ? spans : NULL;
	rig.txq.sender = rig.outbound->senders[0];
	rig.txq.connected = rig.outbound->senders[0];
	rig.txq.rail_txq = &rig.port_txq;
	rig.ring = rig.outbound->senders[0]->home;

	rig.port_rxq.pool = rx_pool;
	rig.port_rxq.descriptors = descriptors;
	rig.port_rxq.offloads = (terms & TERM_SCATTER) != 0 ? RTE_ETH_RX_OFFLOAD_SCATTER : 0;
	link_rxq_init(&rig.rxq, &rig.port_rxq, 0);
	rig.rxq.loan_guard = &guard;
	rig.rxq.longest = (terms & TERM_JUMBO) != 0 ? TACK_MAX_FRAME : RTE_ETHER_MAX_LEN;
	rig.rxq.packet_types = (terms & TERM_TYPES) != 0;
	require(link_inbound_create(&conf, &rig.outbound->layout, fds[0], fds[1], agreed.lend,
				    &rig.inbound) == 0);
	close(fds[0]);
	rig.inbound->imports[0].base = tx_memory.base;
	rig.inbound->imports[0].size = agreed.share ? tx_memory.size : 0;
	rig.rxq.receiver = rig.inbound->receivers[0];
}

/* Does the work of link_exchange.c, with an arena that is no file. */
static void
begin_exchange(bool with_stock)
{
	for (uint32_t i = 0; i < LINK_SHELF_CELLS; i++) {
		rig.slots.cells[i] = LINK_ARENA_BUFFERS - 1 - i;
		rig.cells.cells[i] = i;
	}
	rig.outbound->buffers = rig.inbound->buffers = buffers;
	rig.ring->slots = rig.inbound->receivers[0]->rings[0].shelf = rig.slots.cells;
	link_stock_init(&rig.stock, &buffers, rig.cells.cells, &guard);
	rig.rxq.stock = with_stock ? &rig.stock : NULL;
	/* This tuner has no ladder. It takes up its mode now, and then keeps the rung. */
	tack_tuner_look(&rig.port_txq.tuner, rte_rdtsc);
	rig.port_txq.tuner.rung = LINK_RUNG_EXCHANGED;
	link_sender_choose(rig.txq.sender, &rig.port_txq.tuner);
}

/* NULL if the pool runs dry. */
static struct rte_mbuf *
make_packet(uint32_t number, uint32_t length, uint32_t cut)
{
	struct rte_mbuf *first = NULL;

	for (uint32_t done = 0, step; done < length; done += step) {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(tx_pool);

		if (segment == NULL) {
			rte_pktmbuf_free(first);
			return NULL;
		}
		step = RTE_MIN(length - done, cut);
		memcpy(rte_pktmbuf_append(segment, step), pattern + number + done, step);
		if (first == NULL)
			first = segment;
		else
			rte_pktmbuf_chain(first, segment);
	}
	return first;
}

static void
send_burst(struct input *input, tack_burst_t send)
{
	const uint32_t wanted = take(input, 1) % (BURST + 1), first = take(input, 2);
	const uint32_t growth = take(input, 1) * 7,
		       cut = RTE_MBUF_DEFAULT_DATAROOM >> take(input, 1) % 8;
	struct rte_mbuf *pkts[BURST];
	uint32_t count = 0, taken;

	for (; count < wanted && rig.sent + count < MOST_SENT; count++) {
		const uint32_t length = 1 + (first + count * growth) % TACK_MAX_FRAME;

		rig.lengths[rig.sent + count] = length;
		pkts[count] = make_packet(rig.sent + count, length, cut);
		if (pkts[count] == NULL)
			break;
	}
	taken = send(&rig.txq, pkts, count);
	require(taken <= count);
	rig.sent += taken;
	rte_pktmbuf_free_bulk(pkts + taken, count - taken);
}

static uint64_t
losses(void)
{
	uint64_t lost = 0;

	if (!rig.finished)
		link_receiver_count_missed(rig.inbound->receivers[0]);
	for (int i = 0; i < TACK_RX_DROP_REASONS; i++)
		lost += rig.port_rxq.counters.drops[i];
	for (int i = 0; i < TACK_TX_DROP_REASONS; i++)
		lost += rig.port_txq.counters.drops[i];
	return lost;
}

static void
check_arrival(const struct rte_mbuf *pkt)
{
	static uint8_t bytes[TACK_MAX_FRAME];
	const char *reason;
	uint32_t at = 0;

	require(rte_mbuf_check(pkt, 1, &reason) == 0);
	require(pkt->pkt_len != 0 && pkt->pkt_len <= rig.rxq.longest);
	require(pkt->nb_segs == 1 || rig.rxq.scatter);
	for (const struct rte_mbuf *part = pkt; part != NULL; part = part->next) {
		require(part->data_off + part->data_len <= part->buf_len);
		memcpy(bytes + at, rte_pktmbuf_mtod(part, const void *), part->data_len);
		at += part->data_len;
	}
	/* The application may use a lent packet's headroom and tailroom. */
	require(!RTE_MBUF_HAS_EXTBUF(pkt) || link_sole_holder(&buffers, pkt) != NULL ||
		((uint8_t *)pkt->buf_addr >= tx_memory.base &&
		 (uint8_t *)pkt->buf_addr + pkt->buf_len <= tx_memory.base + tx_memory.size));
	rig.received++;
	if (rig.spoilt)
		return;
	while (rig.passed < rig.sent &&
	       (rig.lengths[rig.passed] != at || memcmp(bytes, pattern + rig.passed, at) != 0))
		rig.passed++;
	require(rig.passed++ < rig.sent);
	require(rig.passed - rig.received <= losses());
}

static void
free_kept(uint32_t leave)
{
	while (rig.kept_count > leave)
		rte_pktmbuf_free(rig.kept[--rig.kept_count]);
}

static void
receive_burst(uint32_t wanted)
{
	free_kept(MOST_KEPT);

	const uint32_t count = rig.receive(&rig.rxq, rig.kept + rig.kept_count, wanted);

	require(count <= wanted);
	for (uint32_t i = 0; i < count; i++)
		check_arrival(rig.kept[rig.kept_count++]);
}

/* Changes a word: of the header, whichever end owns it, or of the groups about to be read. */
static void
spoil(struct input *input)
{
	const uint32_t where = take(input, 1), index = take(input, 1), value = take(input, 4);
	const struct link_rx_ring *reader = &rig.inbound->receivers[0]->rings[0];
	const uint32_t words = rig.ring->writer.size / sizeof(uint32_t);
	struct link_ring *shared = rig.ring->writer.shared;
	void *const headers[] = { rig.ring->writer.shared_head,
				  reader->reader.shared_tail,
				  &shared->withdrawn,
				  &shared->effort,
				  &shared->requests,
				  &shared->settled,
				  shared->returned };
	uint32_t *word;

	if (where % 2 == 0)
		word = (uint32_t *)headers[index / 4 % RTE_DIM(headers)] + index % 4;
	else
		word = (uint32_t *)rig.ring->writer.groups +
		       (reader->reader.tail / sizeof(*word) + index) % words;
	*word = where / 2 % 3 == 0   ? value
		: where / 2 % 3 == 1 ? *word ^ 1u << value % 32
				     : *word + (int8_t)value;
	rig.spoilt = true;
}

/* Brings the head to within some lines of the ring's end, or past it. */
static void
skip_ahead(uint32_t short_by)
{
	/* A lossy ring counts on its kept room, which no real sender would fill with this. */
	const uint32_t all = link_writer_room(&rig.ring->writer);
	const uint32_t kept = rig.ring->lossy ? link_min(all, rig.ring->kept_room) : 0;
	const uint32_t room = link_min(link_writer_group_room(&rig.ring->writer), all - kept);

	if (room <= short_by)
		return;
	link_writer_write_empty_group(&rig.ring->writer, room - short_by);
	link_writer_publish(&rig.ring->writer);
}

static void
step(struct input *input)
{
	struct link_receiver *receiver = rig.inbound->receivers[0];
	struct tack_inline_mode mode;

	switch (take(input, 1) % 13) {
	case 0:
	case 1:
		send_burst(input, rig.send);
		break;
	case 2:
	case 3:
		receive_burst(take(input, 1) % (BURST + 1));
		break;
	case 4:
	case 5:
		spoil(input);
		break;
	case 6:
		free_kept(take(input, 1) % 4);
		break;
	case 7:
		/* Any but auto, whose choices follow the clock. */
		mode.kind = TACK_INLINE_AUTO + 1 + take(input, 1) % TACK_INLINE_UP_TO;
		mode.bytes = take(input, 1) * 8;
		tack_tuner_set_mode(&rig.port_txq.tuner, mode);
		break;
	case 8:
		skip_ahead(take(input, 1) * LINK_LINE);
		break;
	case 9:
		link_sender_withdraw(rig.txq.sender, true);
		break;
	case 11:
		send_burst(input, link_tx_take_last);
		break;
	case 10:
		link_rx_look(receiver, &receiver->rings[0]);
		link_rx_discard(receiver, &receiver->rings[0]);
		break;
	default:
		require(link_rxq_waiting(&rig.rxq) <= rig.port_rxq.descriptors);
		require(link_txq_in_flight(&rig.txq) <=
			(int)(rig.ring->writer.depth + LINK_MAX_LAST));
		require(rig.txq.sender->account.mbufs <= rig.port_txq.descriptors);
	}
}

static void
close_ring(bool sender_first)
{
	/* No member has this shelf to give back. */
	rig.inbound->receivers[0]->rings[0].shelf = NULL;
	if (sender_first)
		link_outbound_finish(rig.outbound, false);
	link_inbound_finish(rig.inbound);
	rig.finished = true;
	if (!sender_first)
		link_outbound_finish(rig.outbound, true);
	require(rig.spoilt || (!rig.inbound->broken && !rig.outbound->broken));
	require(rig.spoilt || rig.received + losses() == rig.sent);
	require(rig.spoilt || rig.port_rxq.counters.drops[TACK_RX_DROP_WITHDRAWN] == 0);
	free_kept(0);
	require(!link_inbound_has_loans(rig.inbound));
	for (uint32_t i = 0; rig.rxq.stock != NULL && i < LINK_SHELF_CELLS; i++)
		require(rig.stock.home[i]);
	link_inbound_destroy(rig.inbound);
	require(link_outbound_collect(rig.outbound));
	link_outbound_destroy(rig.outbound);
	require(fuzz_pool_is_full(tx_pool) && fuzz_pool_is_full(rx_pool));
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const uint8_t terms = take(&input, 1), more = take(&input, 1);

	open_ring(terms, 16 << more % 4, more / 8 % 4 == 3);
	if (more / 64 >= 2)
		begin_exchange(more / 64 == 2);
	while (input.size != 0)
		step(&input);
	/* As after the sender's death. */
	if (more / 32 % 2 != 0)
		link_inbound_copy_pointers(rig.inbound);
	receive_burst(BURST);
	close_ring(more / 4 % 2 == 0);
	return 0;
}
