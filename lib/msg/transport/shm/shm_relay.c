/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Long messages by two copies, for the engine: the sender relays them, in the order in which they
 * are asked for, while the receiver copies them out. Each piece goes into the next of the pair's
 * trays, and a packet says where it lies.
 *
 * That needs the sender to be in the library. If it falls silent, the receiver has the kernel copy
 * the message from its end backwards, until the two meet. So the sender keeps its buffer until the
 * FIN, as for a direct copy, and pieces that are no longer wanted are dropped.
 */

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "shm.h"

/* Trays take memory for each pair, so among more ranks than this, each uses only a few. */
#define RANKS_WITH_ALL_TRAYS 16
#define FEW_TRAYS 2
/* A sender is waited for this long, and as long again as it might take to write the message, up to
 * ten times this. */
#define PATIENCE_NS 200000
#define BYTES_PER_NS 16
/* One piece in so many is timed. The sender's time, in units, lies above the offset in its tag. */
#define TIMED_EVERY 4
#define TIME_SHIFT 48
#define TIME_UNIT_NS 4
#define RESCUE_BYTES ((uint64_t)128 << 10)

struct piece {
	uint32_t place; /* among the trays */
	uint32_t size;
};

static bool
is_timed(const struct transfer *transfer)
{
	return transfer->progress % ((uint64_t)TIMED_EVERY * TRAY_BYTES) == 0;
}

static void
mark_relaying(struct shm *shm, struct shm_peer *other)
{
	if (!other->relaying) {
		other->relaying = true;
		LIST_INSERT_HEAD(&shm->relaying, other, in_relaying);
	}
}

static void
ask(struct endpoint *self, struct shm_peer *other)
{
	struct transfer *receive;

	while ((receive = other->unasked) != NULL &&
	       tmsg_shm_send(self, other->rank,
			     header_plain(PACKET_HELP, receive->send_id, receive->length),
			     &receive->way, sizeof(receive->way)))
		other->unasked = TAILQ_NEXT(receive, entry);
}

void
tmsg_shm_relay_in(struct endpoint *self, struct transfer *receive)
{
	struct shm_peer *other = &self->shm->peers[receive->peer];

	receive->progress = 0;
	receive->end = receive->length;
	receive->broken = false;
	if (TAILQ_EMPTY(&other->relayed_in)) {
		TAILQ_INIT(&other->relayed_in);
		other->silent_since = 0;
	}
	TAILQ_INSERT_TAIL(&other->relayed_in, receive, entry);
	if (other->unasked == NULL)
		other->unasked = receive;
	mark_relaying(self->shm, other);
	ask(self, other);
}

static void
end_oldest(struct endpoint *self, struct shm_peer *other, int status)
{
	struct transfer *receive = TAILQ_FIRST(&other->relayed_in);

	if (other->unasked == receive)
		other->unasked = TAILQ_NEXT(receive, entry);
	TAILQ_REMOVE(&other->relayed_in, receive, entry);
	tmsg_shm_fetch_end(self, receive, status);
}

static void
take_piece(struct transfer *receive, const char *bytes, size_t size, uint64_t sender_ns)
{
	uint64_t began = is_timed(receive) ? now_ns() : 0;

	size = MIN(size, receive->end - receive->progress);
	memcpy(receive->local + receive->progress, bytes, size);
	if (began != 0) {
		receive->timed_ns += now_ns() - began + sender_ns;
		receive->timed_bytes += size;
	}
	receive->progress += size;
}

bool
tmsg_shm_relayed(struct endpoint *self, const struct packet *packet)
{
	struct shm_peer *other = &self->shm->peers[packet->source];
	struct transfer *receive = TAILQ_FIRST(&other->relayed_in);
	bool wanted = receive != NULL && !self->closing &&
		      receive->send_id == be32toh(packet->header.context);
	uint64_t tag = be64toh(packet->header.tag);
	struct ring *ring = other->reader.ring;
	struct piece piece;

	if (packet->size != sizeof(piece))
		return false;
	memcpy(&piece, packet->payload, sizeof(piece));
	/* Keeps the compiler from reading the shared packet again, after it has been checked. */
	atomic_signal_fence(memory_order_seq_cst);
	if (!range_fits(piece.place, piece.size, sizeof(ring->trays)) ||
	    (wanted && tag % (UINT64_C(1) << TIME_SHIFT) != receive->progress))
		return false;
	other->silent_since = 0;
	if (wanted)
		take_piece(receive, ring->trays + piece.place, piece.size,
			   (tag >> TIME_SHIFT) * TIME_UNIT_NS);
	/* Releases the tray to has_empty_tray(). */
	atomic_store_explicit(&ring->emptied, ++other->trays_emptied, memory_order_release);
	wake_peer(other);
	if (wanted && receive->progress == receive->end)
		end_oldest(self, other, 0);
	return true;
}

/* True while the oldest receive will move, whatever its sender does. */
static bool
rescue(struct endpoint *self, struct shm_peer *other)
{
	struct transfer *receive = TAILQ_FIRST(&other->relayed_in);
	uint64_t from, now, patience;

	if (receive == NULL || receive->broken)
		return false;
	now = now_ns();
	patience = MIN(PATIENCE_NS + receive->length / BYTES_PER_NS, 10 * PATIENCE_NS);
	if (other->silent_since == 0)
		other->silent_since = now;
	if (now - other->silent_since < patience)
		return true;
	if (receive->end == receive->length)
		receive->timed_ns += patience / TIMED_EVERY;
	from = receive->end - MIN(receive->end - receive->progress, RESCUE_BYTES);
	/* If the copy fails, pieces will do, or the peer's departure will end it. */
	receive->broken =
		!tmsg_shm_copy(other, false, receive->local + from,
			       be64toh(receive->offer.rvh.va) + from, receive->end - from) ||
		!tmsg_shm_is_present(self, other->rank);
	receive->timed_ns += (now_ns() - now) / TIMED_EVERY;
	receive->timed_bytes += (receive->end - from) / TIMED_EVERY;
	if (!receive->broken)
		receive->end = from;
	if (receive->progress == receive->end)
		end_oldest(self, other, 0);
	return true;
}

void
tmsg_shm_unexpose(struct endpoint *self, struct transfer *send)
{
	(void)self;
	if (send->region != NULL)
		TAILQ_REMOVE((struct transfer_list *)send->region, send, entry);
	send->region = NULL;
}

static void
copy_past_cache(char *to, const char *from, size_t size)
{
	size_t at = MIN(-(uintptr_t)to % CACHE_LINE, size);

	memcpy(to, from, at);
#ifdef __SSE2__
	for (size_t end = at + (size - at) / CACHE_LINE * CACHE_LINE; at < end;
	     at += sizeof(__m128i))
		_mm_stream_si128((__m128i *)(to + at),
				 _mm_loadu_si128((const __m128i *)(from + at)));
	/* The release in ring_write() does not order these stores. */
	_mm_sfence();
#endif
	memcpy(to + at, from + at, size - at);
}

static bool
has_empty_tray(const struct shm_peer *other)
{
	return other->trays_filled -
		       atomic_load_explicit(&other->writer.ring->emptied, memory_order_acquire) <
	       other->trays;
}

/* A shorter message has shorter pieces, so that its two copies still overlap. */
static void
send_piece(struct endpoint *self, struct shm_peer *other, struct transfer *send)
{
	const char *from = send->local + send->progress;
	uint64_t most = send->end < 4 * TRAY_BYTES ? TRAY_BYTES / 2 : TRAY_BYTES;
	/* Copying is quickest between like places in a line. */
	const struct piece piece = {
		.place = other->trays_filled++ % other->trays * TRAY_ROOM +
			 (uintptr_t)from % CACHE_LINE,
		.size = MIN(send->end - send->progress, most),
	};
	uint64_t began = is_timed(send) ? now_ns() : 0, time = 0;

	if (send->way == WAY_RELAY_UNCACHED)
		copy_past_cache(other->writer.ring->trays + piece.place, from, piece.size);
	else
		memcpy(other->writer.ring->trays + piece.place, from, piece.size);
	if (began != 0)
		time = (now_ns() - began) / TIME_UNIT_NS;
	tmsg_shm_send(self, other->rank,
		      header_plain(PACKET_RELAYED, send->send_id,
				   MIN(time, UINT16_MAX) << TIME_SHIFT | send->progress),
		      &piece, sizeof(piece));
	self->stats->streamed_bytes += piece.size;
	send->progress += piece.size;
}

static bool
send_pieces(struct endpoint *self, struct shm_peer *other)
{
	struct transfer *send;
	int sent;

	/* A reader that keeps up must not keep us from all else. */
	for (sent = 0; sent < TRAYS && (send = TAILQ_FIRST(&other->relayed_out)) != NULL &&
		       has_empty_tray(other) && ring_has_room(&other->writer, sizeof(struct piece));
	     sent++) {
		send_piece(self, other, send);
		if (send->progress == send->end)
			tmsg_shm_unexpose(self, send);
	}
	return sent != 0;
}

bool
tmsg_shm_relay_out(struct endpoint *self, struct transfer *send, const struct packet *packet)
{
	struct shm_peer *other = &self->shm->peers[packet->source];
	uint64_t wanted = be64toh(packet->header.tag);

	if (wanted == 0 || wanted > send->length || send->region != NULL)
		return false;
	send->send_id = be32toh(packet->header.context);
	send->way = *(const uint8_t *)packet->payload;
	send->progress = 0;
	send->end = wanted;
	if (other->trays == 0)
		other->trays = self->size <= RANKS_WITH_ALL_TRAYS ? TRAYS : FEW_TRAYS;
	if (TAILQ_EMPTY(&other->relayed_out))
		TAILQ_INIT(&other->relayed_out);
	send->region = &other->relayed_out;
	TAILQ_INSERT_TAIL(&other->relayed_out, send, entry);
	mark_relaying(self->shm, other);
	return true;
}

bool
tmsg_shm_relay(struct endpoint *self)
{
	struct shm_peer *other, *next;
	bool worked = false;

	for (other = LIST_FIRST(&self->shm->relaying); other != NULL && !self->closing;
	     other = next) {
		next = LIST_NEXT(other, in_relaying);
		ask(self, other);
		if (send_pieces(self, other) || rescue(self, other))
			worked = true;
		if (TAILQ_EMPTY(&other->relayed_in) && TAILQ_EMPTY(&other->relayed_out)) {
			LIST_REMOVE(other, in_relaying);
			other->relaying = false;
		}
	}
	return worked;
}

void
tmsg_shm_relays_fail(struct endpoint *self, struct shm_peer *other)
{
	while (!TAILQ_EMPTY(&other->relayed_in))
		end_oldest(self, other, tmsg_peer_status(self, other->rank));
}
