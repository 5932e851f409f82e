/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What MPI needs of tagged messages besides: data in the envelope, claims, lanes, and injection. */

#include "suite.h"

static const size_t lengths[] = { 0, 8, 1000, 5000, LONG_MESSAGE };

/* With few credits, the later ones go as envelopes. */
static void
data_and_claims(void)
{
	enum {
		COUNT = 12 * DIM(lengths)
	};
	const uint32_t step = has_offload(TACK_MSG_CARD_TAGS) ? 0 : 0x4000001;
	char *in = allocate(LONG_MESSAGE), *out = filled(LONG_MESSAGE, 3);
	struct tack_msg_message *claims[COUNT];
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (unsigned int i = 0; i < COUNT; i++) {
		tack_msg_prep_send(&op, next_rank, 1, out, lengths[i % DIM(lengths)]);
		op.data = i * step;
		submit(&op, 0);
	}
	for (unsigned int i = 0; i < COUNT; i++) {
		tack_msg_prep_recv(&op, previous_rank, 1, NULL, 0);
		while (tack_msg_claim(msg, &op, &done, &claims[i]) == 0)
			continue;
		CHECK(done.data == i * step && done.length == lengths[i % DIM(lengths)]);
	}
	CHECK_EQUAL(tack_msg_probe(msg, previous_rank, 0, 0, &done), 0);
	for (unsigned int i = COUNT; i-- > 0;) {
		memset(in, 0, LONG_MESSAGE);
		tack_msg_prep_recv_claimed(&op, claims[i], in, LONG_MESSAGE);
		CHECK_OK(tack_msg_run(msg, &op, &done));
		CHECK(done.data == i * step && done.peer == previous_rank && done.tag == 1);
		CHECK(done.length == lengths[i % DIM(lengths)] &&
		      memcmp(in, out, done.length) == 0);
	}
	collect(COUNT, 0);
	barrier();
}

/* One tag in every lane, received in the opposite order: as early messages, and as awaited ones. */
static void
lanes(void)
{
	char *in = allocate(LONG_MESSAGE), *out = filled(LONG_MESSAGE, 5);
	struct tack_msg_completion done;
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, previous_rank, 1, NULL, 0);
	op.label = 1;
	if (has_offload(TACK_MSG_CARD_TAGS)) {
		CHECK_EQUAL(tack_msg_submit(msg, &op, 1), -ENOTSUP);
		return;
	}
	for (unsigned int round = 0; round < 4 * DIM(lengths); round++) {
		size_t length = lengths[round / 4];
		bool early = round % 2 != 0;

		for (int phase = 0; phase < 2; phase++) {
			for (int lane = 0; phase == !early && lane <= TACK_MSG_LANES; lane++) {
				tack_msg_prep_send(&op, next_rank, 1, out, length);
				op.label = 0xf0 | lane;
				submit(&op, UINT64_MAX);
			}
			for (int lane = TACK_MSG_LANES; phase == early && lane >= 0; lane--) {
				tack_msg_prep_recv(
					&op, round % 4 < 2 ? previous_rank : TACK_MSG_ANY_SOURCE, 1,
					in, length);
				op.label = lane;
				submit(&op, 0xf0 | lane);
			}
			barrier();
		}
		for (int i = 0; i < 2 * (TACK_MSG_LANES + 1); i++) {
			CHECK_EQUAL(tack_msg_wait(msg, &done, 1, -1), 1);
			CHECK_OK(done.status);
			CHECK(done.user_data == UINT64_MAX ||
			      (TACK_MSG_LABEL(done.flags) == done.user_data &&
			       done.peer == previous_rank && done.length == length));
		}
		barrier();
	}
}

/* What was injected arrives while its sender is away, until the credits run out. */
static void
inject(void)
{
	char *in = allocate(1000), *out = filled(2000, 4);
	struct tack_msg_op op;
	int count = 0, error;

	tack_msg_prep_send(&op, next_rank, 1, out, TACK_MSG_MAX_INJECT + 1);
	CHECK_EQUAL(tack_msg_inject(msg, &op), -EMSGSIZE);
	op.length = 1000;
	if (has_thread()) {
		CHECK_EQUAL(tack_msg_inject(msg, &op), -ENOTSUP);
		return;
	}
	while ((error = tack_msg_inject(msg, &op)) != -ENOBUFS) {
		CHECK(error == 0 || error == -EAGAIN);
		count += error == 0;
	}
	CHECK_EQUAL(count, 8192 / (1000 + 160));
	meet_outside();
	while (rank == 0 && count-- > 0) {
		CHECK_OK(receive_from(previous_rank, 1, in, 1000));
		CHECK(memcmp(in, out, 1000) == 0);
	}
	meet_outside();
}

const struct test_case claim_cases[] = {
	{ "claims_and_data", data_and_claims, OWN_JOB, 1, "unexpected=8k" },
	{ "lanes", lanes, OWN_JOB, 1, "unexpected=8k" },
	{ "inject", inject, OWN_JOB, 1, "unexpected=8k" },
	{ NULL, NULL, 0, 0, NULL },
};
