/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What needs no second rank: the ring, the headers, the options, and refusals of bad calls. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "msg.h"
#include "shm/ring.h"

static char job[32];

/* Every word of a payload looks like the record that will lie there a lap later. */
static void
make_decoy(char *payload, size_t size, uint64_t position)
{
	for (size_t at = 0; at + 8 <= size; at += 8) {
		uint64_t word =
			(uint64_t)ring_stamp(position + sizeof(struct record) + at + RING_SIZE)
			<< 32;

		memcpy(payload + at, &word, 8);
	}
}

static void
ring_never_shows_a_stale_record(void **state)
{
	static const size_t most[] = { 9, 200, 9, RING_MAX_PAYLOAD + 1 };
	static char payload[RING_MAX_PAYLOAD];
	static struct ring ring;
	struct ring_writer writer = { .ring = &ring };
	struct ring_reader reader = { .ring = &ring };
	unsigned int seed = 1, written = 0, read = 0, full = 0;
	struct packet packet;

	(void)state;
	while (writer.position < 300 * (uint64_t)RING_SIZE) {
		size_t size = rand_r(&seed) % most[writer.position / (RING_SIZE * 3 / 2) % 4];
		bool wrote;

		make_decoy(payload, size, writer.position);
		wrote = ring_write(&writer, header_plain(PACKET_EAGER, size, written), payload,
				   size);
		written += wrote;
		full += !wrote;
		assert_true(wrote || read < written);
		if (wrote && writer.position / RING_SIZE % 7 < 2)
			continue;
		for (; ring_peek(&reader, &packet); ring_consume(&reader, packet.size)) {
			assert_int_equal(be64toh(packet.header.tag), read++);
			assert_int_equal(be32toh(packet.header.context), packet.size);
			make_decoy(payload, packet.size, reader.position);
			assert_memory_equal(packet.payload, payload, packet.size / 8 * 8);
		}
		assert_int_equal(read, written);
	}
	assert_true(full > 0);
}

static void
headers_are_those_of_verbs(void **state)
{
	struct header ours = header_tagged(PACKET_RNDV, SPACE_CALLER, 0, 7, 0x1122);
	struct ibv_tmh theirs = { IBV_TMH_RNDV, { 0 }, htobe32(7), htobe64(0x1122) };

	(void)state;
	assert_memory_equal(&ours, &theirs, sizeof(theirs));
	assert_int_equal(header_tagged(PACKET_EAGER, SPACE_QUEUES, 0, 0, 0).opcode, IBV_TMH_NO_TAG);
}

static void
options_as_people_type_them(void **state)
{
	struct options options;

	(void)state;
	setenv("TACK_MSG_OPTIONS", "depth=010", 1);
	assert_int_equal(tmsg_options_parse(&options,
					    " Engine = THREAD, engine-tags=0x10,eager=4K,depth=5,"
					    "direct_copy=Off,group=[a,b],group=c,merge=PHB,"),
			 0);
	unsetenv("TACK_MSG_OPTIONS");
	assert_true(options.threaded == 1 && options.direct_copy == 0 && options.page_faults == 1);
	assert_true(options.engine_tags == 16 && options.eager == 4096 && options.depth == 10);
	assert_int_equal(options.rules.merge, TACK_TOPO_PHB);
	assert_string_equal(options.rules.groups[0], "[a,b]");
	assert_string_equal(options.rules.groups[1], "c");
	tmsg_options_free(&options);

	setenv("TACK_MSG_OPTIONS", "group=z", 1);
	assert_int_equal(tmsg_options_parse(&options, "group=a,group=b"), 0);
	unsetenv("TACK_MSG_OPTIONS");
	assert_int_equal(options.rules.n_groups, 1);
	assert_string_equal(options.rules.groups[0], "z");
	tmsg_options_free(&options);
}

static void
opening_names_what_is_wrong(void **state)
{
	static const struct {
		int rank, size;
		const char *options, *says;
		int error;
	} wrong[] = {
		{ 0, 1, "engine=fast", "engine is 'fast'; it takes inline|thread", -EINVAL },
		{ 0, 1, "eager=33k", "it takes 0 to 32768, or auto", -EINVAL },
		{ 0, 1, "depth=-1k", "depth is '-1k'", -EINVAL },
		{ 0, 1, "depth=", "depth is ''", -EINVAL },
		{ 0, 1, "depth=99999999999999999999m", "it takes 1 to", -EINVAL },
		{ 0, 1, "col\nour=red", "no option 'col?our'", -EINVAL },
		{ 0, 1, "thread", "'thread' is not key=value", -EINVAL },
		{ 0, 1, "merge=near", "near", -EINVAL },
		{ 0, 1, "engine=thread,engine_cpu=1023", "CPU 1023", -EINVAL },
		{ 0, 1, "transport=verbs,allow=absent0", "absent0", -ENOENT },
		{ 0, 0, NULL, "1 to 512 ranks", -EINVAL },
		{ 0, 513, NULL, "1 to 512 ranks", -EINVAL },
		{ 2, 2, NULL, "no rank 2", -EINVAL },
		{ 0, 3, "timeout_ms=5", "only 1 of 3 ranks came", -ETIMEDOUT },
		{ 1, 3, "timeout_ms=5", "rank 0 did not come", -ETIMEDOUT },
	};
	struct tack_msg *msg;

	(void)state;
	for (size_t i = 0; i < sizeof(wrong) / sizeof(wrong[0]); i++) {
		int error =
			tack_msg_open(job, wrong[i].rank, wrong[i].size, wrong[i].options, &msg);

		if (strstr(tack_msg_error(), wrong[i].says) == NULL)
			fail_msg("\"%s\" lacks \"%s\"", tack_msg_error(), wrong[i].says);
		assert_int_equal(error, wrong[i].error);
		assert_null(msg);
	}
	unsetenv("PMIX_NAMESPACE");
	assert_int_equal(tack_msg_open(NULL, 0, 0, NULL, &msg), -ENOTCONN);
	assert_int_equal(tack_msg_open("", 0, 1, NULL, &msg), -EINVAL);
}

struct second_rank {
	int size;
	const char *options;
	int error;
};

static void *
open_second_rank(void *argument)
{
	struct second_rank *second = argument;
	struct tack_msg *msg;

	second->error = tack_msg_open(job, 1, second->size, second->options, &msg);
	tack_msg_close(msg);
	return NULL;
}

static void
ranks_must_agree(void **state)
{
	struct second_rank seconds[] = { { 2, NULL, 0 },
					 { 3, NULL, 0 },
					 { 2, "unexpected=8k", 0 } };
	struct tack_msg *msg;
	pthread_t thread;

	(void)state;
	for (int i = 0; i < 3; i++) {
		assert_int_equal(pthread_create(&thread, NULL, open_second_rank, &seconds[i]), 0);
		assert_int_equal(tack_msg_open(job, 0, 2, NULL, &msg), i == 0 ? 0 : -EINVAL);
		pthread_join(thread, NULL);
		assert_int_equal(seconds[i].error < 0, i != 0);
		tack_msg_close(msg);
	}
}

static void
bad_operations_are_refused(void **state)
{
	struct tack_msg_op ops[12];
	struct tack_msg *msg;
	double value = 0;

	(void)state;
	assert_int_equal(tack_msg_open(job, 0, 1, NULL, &msg), 0);
	tack_msg_prep_nop(&ops[0]);
	tack_msg_prep_send(&ops[1], 1, 0, &value, 8);
	tack_msg_prep_send(&ops[2], TACK_MSG_ANY_SOURCE, 0, &value, 8);
	tack_msg_prep_send(&ops[3], 0, 0, NULL, 8);
	tack_msg_prep_recv(&ops[4], -2, 0, &value, 8);
	tack_msg_prep_recv(&ops[5], 0, 0, NULL, 8);
	tack_msg_prep_wait(&ops[6], NULL, 1);
	tack_msg_prep_allreduce(&ops[7], &value, &value, 1, TACK_MSG_DOUBLE, TACK_MSG_XOR);
	tack_msg_prep_broadcast(&ops[8], 1, &value, 8);
	tack_msg_prep_fence(&ops[9], NULL);
	tack_msg_prep_store_rebuild(&ops[10], NULL);
	tack_msg_prep(&ops[11], TACK_MSG_OP_STORE_REBUILD + 1, NULL, NULL, 0);
	assert_int_equal(tack_msg_submit(msg, ops, 12), 1);
	for (int i = 1; i < 12; i++)
		assert_int_equal(tack_msg_submit(msg, &ops[i], 1), -EINVAL);
	assert_int_equal(tack_msg_queue_destroy(NULL), 0);
	assert_int_equal(tack_msg_window_destroy(NULL), 0);
	assert_int_equal(tack_msg_store_destroy(NULL), 0);
	tack_msg_prep_allreduce(&ops[0], &value, &value, SIZE_MAX / 8 + 2, TACK_MSG_DOUBLE,
				TACK_MSG_SUM);
	assert_int_equal(tack_msg_run(msg, &ops[0], NULL), -EMSGSIZE);
	tack_msg_close(msg);
}

static void
depth_bounds_what_is_outstanding(void **state)
{
	struct tack_msg_completion done[8];
	struct tack_msg_op ops[4], send;
	struct tack_msg *msg;
	char in[4];

	(void)state;
	assert_int_equal(tack_msg_open(job, 0, 1, "depth=3,eager=0", &msg), 0);
	for (int i = 0; i < 4; i++) {
		tack_msg_prep_recv(&ops[i], 0, 0, &in[i], 1);
		ops[i].flags = TACK_MSG_REPORT_MATCH;
	}
	assert_int_equal(tack_msg_submit(msg, ops, 4), 3);
	tack_msg_prep_send(&send, 0, 0, "x", 1);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(tack_msg_submit(msg, &ops[3], 1), -EAGAIN);
		assert_int_equal(tack_msg_run(msg, &send, NULL), 0);
	}
	assert_int_equal(tack_msg_wait(msg, done, 8, 0), 6);
	assert_int_equal(tack_msg_submit(msg, ops, 4), 3);
	assert_int_equal(tack_msg_wait(msg, done, 8, 0), 0);
	tack_msg_close(msg);
}

/* The pool grows twice, while receives wait and completions are uncollected. */
static void
depth_grows(void **state)
{
	const uint64_t count = 3 * CHUNK_REQUESTS / 2;
	uint64_t *in = calloc(count, sizeof(*in));
	struct tack_msg_completion done;
	struct tack_msg_op op;
	struct tack_msg *msg;

	(void)state;
	assert_int_equal(tack_msg_open(job, 0, 1, "eager=0", &msg), 0);
	for (uint64_t i = 0; i < 2 * count; i++) {
		if (i % 2 == 0)
			tack_msg_prep_recv(&op, 0, i / 2, &in[i / 2], sizeof(*in));
		else
			tack_msg_prep_nop(&op);
		op.user_data = i;
		assert_int_equal(tack_msg_submit(msg, &op, 1), 1);
	}
	for (uint64_t i = 0; i < count; i++) {
		assert_int_equal(tack_msg_poll(msg, &done, 1), 1);
		assert_int_equal(done.user_data, 2 * i + 1);
	}
	for (uint64_t tag = count; tag-- > 0;) {
		tack_msg_prep_send(&op, 0, tag, &tag, sizeof(tag));
		assert_int_equal(tack_msg_run(msg, &op, NULL), 0);
		assert_int_equal(tack_msg_wait(msg, &done, 1, -1), 1);
		assert_true(done.user_data == 2 * tag && in[tag] == tag);
	}
	tack_msg_close(msg);
	free(in);
}

/* Either protocol is found to be quicker, though the program computes for 1 ms now and then. */
static void
boundary_leaves_out_the_programs_time(void **state)
{
	const size_t length = 32 << 10;
	const struct boundary_config config = { 1 << 10, 8 << 10, length, 32, OPTION_AUTO, 1 };

	(void)state;
	for (int eager_wins = 0; eager_wins < 2; eager_wins++) {
		struct boundary boundary = { 0 };
		uint64_t now = 0, right = 0;

		tmsg_boundary_init(&boundary, &config);
		for (int send = 0; send < 20000; send++) {
			bool eager = length <= boundary.limit;

			tmsg_boundary_sent(&boundary, length, now);
			now += eager == eager_wins ? 2000 : 3000;
			if (!eager)
				tmsg_boundary_released(&boundary, now);
			now += send % 50 == 0 ? NS_PER_MS : 1000;
			right += eager == eager_wins;
		}
		assert_in_range(right, 17000, 20000);
	}
}

/* The host may have many CPUs; what counts is how many the job may use. */
static void
ranks_on_one_cpu_do_not_spin(void **state)
{
	struct second_rank second = { 2, NULL, 0 };
	cpu_set_t before, one = { 0 };
	struct tack_msg *msg;
	pthread_t thread;

	(void)state;
	assert_int_equal(sched_getaffinity(0, sizeof(before), &before), 0);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(tack_msg_open(job, 0, 1, NULL, &msg), 0);
	assert_false(msg->crowded);
	tack_msg_close(msg);
	assert_int_equal(pthread_create(&thread, NULL, open_second_rank, &second), 0);
	assert_int_equal(tack_msg_open(job, 0, 2, NULL, &msg), 0);
	pthread_join(thread, NULL);
	assert_true(msg->crowded);
	tack_msg_close(msg);
	sched_setaffinity(0, sizeof(before), &before);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ring_never_shows_a_stale_record),
		cmocka_unit_test(headers_are_those_of_verbs),
		cmocka_unit_test(options_as_people_type_them),
		cmocka_unit_test(opening_names_what_is_wrong),
		cmocka_unit_test(ranks_must_agree),
		cmocka_unit_test(bad_operations_are_refused),
		cmocka_unit_test(depth_bounds_what_is_outstanding),
		cmocka_unit_test(depth_grows),
		cmocka_unit_test(boundary_leaves_out_the_programs_time),
		cmocka_unit_test(ranks_on_one_cpu_do_not_spin),
	};

	snprintf(job, sizeof(job), "unit-%d", (int)getpid());
	return cmocka_run_group_tests(tests, NULL, NULL);
}
