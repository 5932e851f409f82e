/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Tag matching. Each worker sends rank 0 a long result and then a short note. Rank 0 takes the
 * notes first, from any source and by a masked tag, and probes for the size of each result.
 */

#include "ranks.h"

/* A tag holds the kind of message in its top half, and the worker in its bottom half. */
#define NOTE (UINT64_C(1) << 32)
#define RESULT (UINT64_C(2) << 32)
#define KIND_MASK (UINT64_MAX << 32)

static size_t
result_size(int rank)
{
	return 100000 + 1000 * (size_t)rank;
}

static void
work(struct tack_msg *msg, int rank)
{
	char note[32], *result = malloc(result_size(rank));
	struct tack_msg_op ops[2];

	expect(result != NULL, "memory");
	memset(result, rank, result_size(rank));
	snprintf(note, sizeof(note), "hello from rank %d", rank);
	tack_msg_prep_send(&ops[0], 0, RESULT | rank, result, result_size(rank));
	tack_msg_prep_send(&ops[1], 0, NOTE | rank, note, strlen(note) + 1);
	expect(tack_msg_submit(msg, ops, 2) == 2, "both sends to start");
	next_completion(msg);
	next_completion(msg);
	free(result);
}

static void
take_result(struct tack_msg *msg, int worker)
{
	struct tack_msg_completion found;
	struct tack_msg_op op;
	unsigned char *result;

	/* It was sent ahead of the note, so it is waiting. */
	expect(must(tack_msg_probe(msg, worker, RESULT, KIND_MASK, &found)) == 1, "a result");
	expect(found.length == result_size(worker), "the result's size");
	result = malloc(found.length);
	expect(result != NULL, "memory");
	tack_msg_prep_recv(&op, worker, found.tag, result, found.length);
	op.flags = TACK_MSG_REPORT_MATCH;
	must(tack_msg_submit(msg, &op, 1));
	expect(next_completion(msg).flags == TACK_MSG_MORE, "the match ahead of the data");
	next_completion(msg);
	for (size_t i = 0; i < found.length; i++)
		expect(result[i] == (unsigned char)worker, "the worker's bytes");
	printf("  and %zu bytes by rendezvous\n", (size_t)found.length);
	free(result);
}

static void
run(struct tack_msg *msg)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;
	char note[32];

	if (tack_msg_rank(msg) != 0) {
		work(msg, tack_msg_rank(msg));
		return;
	}
	for (int i = 1; i < tack_msg_size(msg); i++) {
		tack_msg_prep_recv_masked(&op, TACK_MSG_ANY_SOURCE, NOTE, KIND_MASK, note,
					  sizeof(note));
		must(tack_msg_run(msg, &op, &done));
		expect(done.tag == (NOTE | done.peer), "the sender's tag");
		printf("tag %#llx: \"%s\"\n", (unsigned long long)done.tag, note);
		take_result(msg, done.peer);
	}
	printf("ok: matched %d messages over %s\n", 2 * (tack_msg_size(msg) - 1),
	       tack_msg_transport(msg));
}

int
main(int argc, char **argv)
{
	return start_ranks(&(struct example){ NULL, 4, 2, run }, argc, argv);
}
