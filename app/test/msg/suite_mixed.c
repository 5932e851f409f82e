/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A job on several hosts, of which the first has ranks 0 and 1 and no others. */

#include <sys/resource.h>
#include <unistd.h>

#include "msg.h"
#include "suite.h"
#include "verbs/verbs.h"

static uint64_t
packets_by_nic(void)
{
	struct tack_msg_stats now = stats();

	return now.inline_packets + now.pointer_packets;
}

static void
uses_both(void)
{
	char *out = filled(LONG_MESSAGE, rank), *in = allocate(LONG_MESSAGE);
	struct tack_msg_op op;

	CHECK(is_mixed());
	for (int peer = 0; peer < ranks; peer++) {
		bool neighbour = peer / 2 == rank / 2;
		uint64_t before = packets_by_nic();

		CHECK_OK(strcmp(tack_msg_peer_transport(msg, peer), neighbour ? "shm" : "verbs"));
		tack_msg_prep_send(&op, peer, 0, out, LONG_MESSAGE);
		submit(&op, 0);
		CHECK_EQUAL(packets_by_nic() - before, !neighbour);
	}
	for (int peer = 0; peer < ranks; peer++) {
		CHECK_OK(receive_from(peer, 0, in, LONG_MESSAGE));
		CHECK(is_filled(in, LONG_MESSAGE, peer));
	}
	collect(ranks, 0);
}

/* The NIC is the first to tell of a neighbour's death, while the ring still holds its messages. */
static void
hears_a_neighbour_out(void)
{
	enum {
		COUNT = 1000
	};

	meet_outside();
	for (int i = 0; i < COUNT && rank == 1; i++)
		CHECK_OK(send_to(0, 0, NULL, 0));
	meet_outside();
	if (rank == 1)
		die();
	if (rank != 0)
		return;
	tmsg_verbs_note_failure(msg->endpoint.state, 1, -ECONNRESET);
	for (int i = 0; i < COUNT; i++)
		CHECK_OK(receive_from(1, 0, NULL, 0));
	CHECK_EQUAL(receive_from(1, 0, NULL, 0), -ECONNRESET);
}

static void
reopen(const char *options, int host)
{
	char job[32], all[64];

	snprintf(job, sizeof(job), "mixed-%d", (int)getppid());
	snprintf(all, sizeof(all), "%s,host=%d", options, host);
	tack_msg_close(msg);
	CHECK_OK(tack_msg_open(job, rank, ranks, all, &msg));
	CHECK(on_verbs() && !is_mixed());
	/* It is too long for a packet over verbs, though not for one in a ring. */
	if (rank == 0)
		CHECK_OK(send_to(1, 0, filled(20000, 1), 20000));
	if (rank == 1)
		CHECK_OK(receive_from(0, 0, allocate(20000), 20000));
	barrier();
}

/* With no neighbours; with cards that match; and with a rank that cannot make shared memory. */
static void
falls_back_to_verbs(void)
{
	reopen("eager=32k", rank);
	reopen("card_tags=1", host_option());
	if (rank == 1)
		CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 64 << 20, 64 << 20 }));
	reopen("eager=32k", host_option());
}

const struct test_case mixed_cases[] = {
	{ "mixed_uses_both", uses_both, OWN_JOB | ON_REQUEST, 3, "engine=inline" },
	{ "mixed_hears_a_neighbour_out", hears_a_neighbour_out, OWN_JOB | ON_REQUEST, 3,
	  "engine=inline" },
	{ "mixed_falls_back_to_verbs", falls_back_to_verbs, OWN_JOB | ON_REQUEST, 3, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
