/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a rank refuses from a faulty peer of its own job, whose packets the cases write by hand. */

#include "shm/shm.h"
#include "sides.h"
#include "suite.h"

struct forgery {
	int peer;
	struct header header;
	const void *payload;
	size_t size;
};

static int
emit(struct tack_msg *context, void *argument)
{
	const struct forgery *forgery = argument;

	tmsg_send_control(context, forgery->peer, forgery->header, forgery->payload, forgery->size);
	return 0;
}

static void
forge(int peer, struct header header, const void *payload, size_t size)
{
	call_engine(msg, emit, &(struct forgery){ peer, header, payload, size });
}

/* The sender's own checks are blinded, so that it is the target that refuses. */
static void
write_beyond(struct tack_msg_window *window)
{
	struct window_part honest = window->parts[next_rank];
	const uint64_t one = 1;
	struct tack_msg_op op;

	window->parts[next_rank].mapped = NULL;
	window->parts[next_rank].size = 128;
	tack_msg_prep_fetch_add(&op, window, next_rank, 64, 1);
	CHECK_EQUAL(run(&op), -EACCES);
	tack_msg_prep_put(&op, window, next_rank, TACK_MSG_TUNNEL_ADD | 64, &one, sizeof(one));
	CHECK_OK(run(&op));
	CHECK_EQUAL(fence(window), on_verbs() ? -EACCES : 0);
	window->parts[next_rank] = honest;
}

static void
wrong_writes(void)
{
	struct tack_msg_window *open = new_window(64, TACK_MSG_WINDOW_TUNNEL);
	struct tack_msg_window *closed = new_window(64, 0);
	const uint64_t ones[2] = { 1, 1 }, add = TACK_MSG_TUNNEL_ADD, zeroes[8] = { 0 };
	const struct header headers[] = {
		header_plain(PACKET_TUNNEL, 999, add),
		header_plain(PACKET_TUNNEL, closed->key, add),
		header_plain(PACKET_TUNNEL, open->key, add | 56),
		header_plain(PACKET_TUNNEL, open->key, add | 4),
		header_plain(PACKET_TUNNEL, open->key, (add << 1) - 8),
		header_plain(PACKET_TUNNEL, open->key, 0),
		header_plain(PACKET_TUNNEL, open->key, TACK_MSG_TUNNEL_BITS),
	};
	uint64_t before = stats().refused;

	barrier();
	for (size_t i = 0; i < DIM(headers); i++)
		forge(next_rank, headers[i], ones, sizeof(ones));
	forge(next_rank, header_plain(PACKET_TUNNEL, open->key, add), ones, 7);
	if (has_offload(TACK_MSG_CARD_ATOMICS)) {
		/* These are in range, but no CPU may touch words that cards change. */
		forge(next_rank, header_plain(PACKET_TUNNEL, open->key, add), ones, 8);
		forge(next_rank, header_plain(PACKET_TUNNEL, open->key, add | 8), ones, 8);
	} else {
		write_beyond(open);
	}
	CHECK_OK(send_to(next_rank, 0, NULL, 0));
	CHECK_OK(receive_from(previous_rank, 0, NULL, 0));
	CHECK_EQUAL(stats().refused - before, DIM(headers) + 3);
	CHECK(memcmp(open->memory.base, zeroes, 64) == 0 &&
	      memcmp(closed->memory.base, zeroes, 64) == 0);
	CHECK_OK(tack_msg_window_destroy(open));
	CHECK_OK(tack_msg_window_destroy(closed));
}

/* Rank 0's first request is a send to rank 1, which has been offered but not matched. */
static void
misbehave(unsigned int how)
{
	const struct offer huge = { .len_high = UINT16_MAX };
	const uint64_t copy_request[] = { 100, 0, 1, LONG_MESSAGE };
	const uint32_t send = PLAN_ITEMS;
	const struct forgery forgeries[] = {
		{ 0, header_plain(PACKET_PULL, send, LONG_MESSAGE + 1), &send, sizeof(send) },
		{ 0, header_plain(PACKET_FIN, send, 0), NULL, 0 }, /* not its own to release */
		{ 0, header_plain(PACKET_FIN, UINT32_MAX, 0), NULL, 0 },
		{ 0, header_plain(PACKET_DATA, send, 0), copy_request, 8 },
		{ 0, header_plain(PACKET_RNDV, 0, 0), &huge, sizeof(huge) },
		{ 0, header_plain(PACKET_RNDV, 0, 0), copy_request, 8 },
		{ 0, header_plain(PACKET_CREDIT, 1 << 20, 0), NULL, 0 },
		{ 0, header_tagged(PACKET_EAGER, SPACE_COUNT, 0, 0, 0), NULL, 0 },
		{ 0, header_plain(PACKET_ATOMIC, 0, 0), copy_request, 8 },
		{ 0, header_plain(PACKET_RESULT, send, 0), NULL, 0 },
		{ 0, header_plain(PACKET_FLUSHED, 1, 0), NULL, 0 },
		{ 0, header_plain(PACKET_FETCHED + 1, 0, 0), NULL, 0 },
	};
	struct forgery help = { 0, header_plain(PACKET_HELP, send, 0), copy_request,
				sizeof(copy_request) };

	call_engine(msg, emit, how < DIM(forgeries) ? (void *)&forgeries[how] : &help);
}

/* Each rank but 0 breaks the protocol in its own way, and is cut off. */
static void
break_protocol(unsigned int first_way)
{
	struct tack_msg_op op;

	if (rank == 0) {
		tack_msg_prep_send(&op, 1, 0, filled(LONG_MESSAGE, 0), LONG_MESSAGE);
		submit(&op, 0);
	}
	barrier();
	meet_outside();
	if (rank != 0) {
		misbehave(rank == 1 && first_way != 0 ? UINT32_MAX : first_way + rank - 1);
		await_departure(0);
		return;
	}
	collect(1, -EPROTO);
	for (int peer = 1; peer < ranks; peer++)
		CHECK_EQUAL(receive_from(peer, 0, NULL, 0), -EPROTO);
	CHECK_EQUAL(stats().refused, ranks - 1);
}

static void
wrong_packets(void)
{
	break_protocol(0);
}

static void
more_wrong_packets(void)
{
	break_protocol(6);
}

static void
beyond_credits(void)
{
	meet_outside();
	if (rank == 1) {
		for (int i = 0; i < 60; i++)
			forge(0, header_tagged(PACKET_EAGER, SPACE_CALLER, 0, 0, 1), NULL, 0);
		await_departure(0);
	} else if (rank == 0) {
		CHECK_EQUAL(receive_from(1, 0, NULL, 0), -EPROTO);
	}
}

/* Here it is the target's NIC that refuses. */
static void
wrong_key_or_range(void)
{
	struct tack_msg_window *window = new_window(64, 0);
	struct part_address *target = &window->parts[0].address;
	const char zeroes[128] = { 0 };
	struct tack_msg_op op;

	meet_outside();
	if (rank != 0) {
		window->parts[0].size = sizeof(zeroes);
		for (int nic = 0; rank % 2 == 1 && nic < TACK_MSG_MAX_NICS; nic++)
			target->keys[nic] ^= 1;
		tack_msg_prep_put(&op, window, 0, rank % 2 == 1 ? 0 : 60, "damaging", 8);
		CHECK_EQUAL(run(&op), -ECONNRESET);
		CHECK(strstr(tack_msg_error(), "rank 0 (its NIC refused an access)") != NULL);
	}
	meet_outside();
	CHECK_OK(memcmp(window->memory.base, zeroes, sizeof(zeroes)));
}

/* Rank 1 seems to die halfway through its introduction. Rank 0 must still notice rank 2. */
static void
half_an_introduction(void)
{
	if (on_verbs())
		return;
	if (rank == 1)
		atomic_fetch_or(&rank_info_of(msg->endpoint.shm, 0)->writers[0], UINT64_C(1)
											 << rank);
	meet_outside();
	if (rank == 0) {
		atomic_store(&rank_info_of(msg->endpoint.shm, 1)->state, RANK_DEAD);
		await_departure(1);
	}
	meet_outside();
	if (rank == 2)
		CHECK_OK(send_to(0, 0, NULL, 0));
	meet_outside();
	if (rank == 0)
		CHECK_OK(receive_from(2, 0, NULL, 0));
	meet_outside();
}

const struct test_case guard_cases[] = {
	{ "guard_wrong_writes", wrong_writes, 0, 2, NULL },
	{ "guard_wrong_packets", wrong_packets, OWN_JOB, 2, NULL },
	{ "guard_more_wrong_packets", more_wrong_packets, OWN_JOB, 2, NULL },
	{ "guard_half_an_introduction", half_an_introduction, OWN_JOB, 3, "engine=inline" },
	{ "guard_beyond_credits", beyond_credits, OWN_JOB, 2, "unexpected=8k" },
	{ "guard_wrong_key_or_range", wrong_key_or_range, OWN_JOB | NEEDS_VERBS, 2, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
