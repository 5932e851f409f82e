/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Contexts that are alone, on whichever transport TACK_MSG_OPTIONS chooses. A peer that must die or
 * stay away is a child process.
 */

#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tack_msg.h"

#define LONG_MESSAGE 300007
#define OPTIONS "timeout_ms=1000"

static struct tack_msg *msg;
static struct tack_msg_address address;

static int
open_ours(void **state)
{
	(void)state;
	alarm(200);
	return tack_msg_open_alone(OPTIONS, &msg) != 0 || tack_msg_get_address(msg, &address) != 0;
}

static int
close_ours(void **state)
{
	(void)state;
	tack_msg_close(msg);
	return 0;
}

static bool
on_verbs(int peer)
{
	return strcmp(tack_msg_peer_transport(msg, peer), "verbs") == 0;
}

static int
send_to(int peer, const void *bytes, size_t length)
{
	struct tack_msg_op op;

	tack_msg_prep_send(&op, peer, 0, bytes, length);
	return tack_msg_run(msg, &op, NULL);
}

static struct tack_msg_completion
receive_from(int peer, void *bytes, size_t length)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, peer, 0, bytes, length);
	tack_msg_run(msg, &op, &done);
	return done;
}

/* In the child we are rank 1. It exits with what its work returns. */
static pid_t
start_child(int (*work)(void), struct tack_msg_address *its)
{
	struct tack_msg_address parent = address;
	int ends[2], status;
	pid_t child;

	assert_int_equal(pipe(ends), 0);
	child = fork();
	if (child == 0) {
		if (open_ours(NULL) != 0 || tack_msg_add_peer(msg, &parent) != 1 ||
		    write(ends[1], &address, sizeof(address)) != sizeof(address))
			_exit(99);
		status = work();
		tack_msg_close(msg);
		_exit(-status);
	}
	close(ends[1]);
	assert_int_equal(read(ends[0], its, sizeof(*its)), sizeof(*its));
	close(ends[0]);
	return child;
}

static void
reap(pid_t child, int wanted)
{
	int status;

	while (waitpid(child, &status, WNOHANG) != child)
		tack_msg_wait(msg, NULL, 0, 10);
	assert_int_equal(status, wanted);
}

static int
ask_for_an_echo(void)
{
	static char out[LONG_MESSAGE], in[LONG_MESSAGE];

	for (size_t length = 1; length <= LONG_MESSAGE; length = length * 5 + 2) {
		for (size_t i = 0; i < length; i++)
			out[i] = (char)(i * 7 + length + getpid());
		if (send_to(1, out, length) != 0 ||
		    receive_from(1, in, sizeof(in)).length != length ||
		    memcmp(in, out, length) != 0)
			return -1;
	}
	return send_to(1, NULL, 0);
}

/* It is told of no client, sleeps only on its descriptor, and outlasts each of them. */
static void
a_server_serves_strangers(void **state)
{
	static char bytes[LONG_MESSAGE];
	struct pollfd events = { tack_msg_descriptor(msg), POLLIN, 0 };
	struct tack_msg_completion done;
	struct tack_msg_address its;
	struct tack_msg_op op;

	(void)state;
	for (int client = 1; client <= 3; client++) {
		pid_t child = start_child(ask_for_an_echo, &its);

		do {
			tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 0, bytes, sizeof(bytes));
			assert_int_equal(tack_msg_submit(msg, &op, 1), 1);
			while (tack_msg_poll(msg, &done, 1) == 0)
				if (tack_msg_arm(msg) == 0)
					poll(&events, 1, -1);
			assert_true(done.status == 0 && done.peer == client);
		} while (done.length != 0 && send_to(client, bytes, done.length) == 0);
		reap(child, 0);
		assert_int_equal(tack_msg_add_peer(msg, &its), client);
		assert_int_equal(receive_from(client, NULL, 0).status, -ECONNRESET);
	}
}

static int
say_goodbye(void)
{
	return send_to(1, "bye", 4);
}

static void
a_message_outlives_its_sender(void **state)
{
	struct tack_msg_address its;
	char bytes[4];

	(void)state;
	if (getenv("TACK_MSG_OPTIONS") == NULL)
		assert_true(waitpid(start_child(say_goodbye, &its), NULL, 0) > 0);
	else
		reap(start_child(say_goodbye, &its), 0);
	assert_int_equal(tack_msg_add_peer(msg, &its), 1);
	assert_int_equal(receive_from(1, bytes, sizeof(bytes)).status, 0);
	assert_string_equal(bytes, "bye");
	assert_int_equal(receive_from(1, NULL, 0).status, -ECONNRESET);
}

static int
speak_and_stay(void)
{
	say_goodbye();
	return receive_from(0, NULL, 0).status;
}

static int
stay_away(void)
{
	return pause();
}

static void
a_death_ends_what_waits(void **state)
{
	static char bytes[LONG_MESSAGE];
	struct tack_msg_address its;
	pid_t child = start_child(speak_and_stay, &its);

	(void)state;
	assert_int_equal(receive_from(TACK_MSG_ANY_SOURCE, bytes, 4).status, 0);
	kill(child, SIGKILL);
	assert_int_equal(receive_from(TACK_MSG_ANY_SOURCE, NULL, 0).status, -ECONNRESET);
	assert_int_equal(send_to(1, bytes, sizeof(bytes)), -ECONNRESET);
	reap(child, SIGKILL);
	for (int peer = 2; peer <= 3; peer++) {
		child = start_child(stay_away, &its);
		assert_int_equal(tack_msg_add_peer(msg, &its), peer);
		kill(child, SIGKILL);
		assert_int_equal(peer == 2 ? receive_from(peer, NULL, 0).status
					   : send_to(peer, bytes, sizeof(bytes)),
				 -ECONNRESET);
		reap(child, SIGKILL);
	}
}

static void
a_death_of_one_never_named_ends_any_source(void **state)
{
	struct tack_msg_completion done;
	struct tack_msg_address its;
	pid_t child = start_child(stay_away, &its);

	(void)state;
	assert_int_equal(tack_msg_add_peer(msg, &its), 1);
	kill(child, SIGKILL);
	done = receive_from(TACK_MSG_ANY_SOURCE, NULL, 0);
	assert_true(done.status == -ECONNRESET && done.peer == 1);
	reap(child, SIGKILL);
}

/* Its silence is outlasted, and then its close is not taken for a death. */
static void
one_never_named_may_compute_and_close(void **state)
{
	struct tack_msg_completion done;
	struct tack_msg_address its;
	struct tack_msg *other;
	struct tack_msg_op op;

	(void)state;
	assert_int_equal(tack_msg_open_alone(NULL, &other), 0);
	tack_msg_get_address(other, &its);
	assert_int_equal(tack_msg_add_peer(msg, &its), 1);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 0, NULL, 0);
	assert_int_equal(tack_msg_submit(msg, &op, 1), 1);
	assert_int_equal(tack_msg_wait(msg, &done, 1, on_verbs(1) ? 1300 : 100), 0);
	tack_msg_close(other);
	while (tack_msg_peer_status(msg, 1) == 0)
		assert_int_equal(tack_msg_wait(msg, &done, 1, 10), 0);
}

/* It computes for longer than the timeout, before they have ever spoken. */
static void
a_busy_peer_is_waited_for(void **state)
{
	struct tack_msg_completion done;
	struct tack_msg_address its;
	pid_t child = start_child(stay_away, &its);
	struct tack_msg_op op;

	(void)state;
	tack_msg_prep_recv(&op, tack_msg_add_peer(msg, &its), 0, NULL, 0);
	assert_int_equal(tack_msg_submit(msg, &op, 1), 1);
	assert_int_equal(tack_msg_wait(msg, &done, 1, on_verbs(1) ? 1300 : 100), 0);
	kill(child, SIGKILL);
	assert_int_equal(tack_msg_wait(msg, &done, 1, -1), 1);
	assert_int_equal(done.status, -ECONNRESET);
	reap(child, SIGKILL);
}

static void
what_it_cannot_do_is_refused(void **state)
{
	struct tack_msg_address its = { { 0 } };
	struct tack_msg_window *window;
	struct tack_msg *other;
	struct tack_msg_op op;

	(void)state;
	assert_int_equal(tack_msg_add_peer(msg, &address), 0);
	assert_int_equal(tack_msg_add_peer(msg, &its), -EPROTO);
	assert_int_equal(send_to(1, NULL, 0), -EINVAL);
	tack_msg_prep_barrier(&op);
	assert_int_equal(tack_msg_run(msg, &op, NULL), -ENOTSUP);
	assert_int_equal(tack_msg_window_create(msg, 1, 0, &window), -ENOTSUP);
	assert_int_equal(tack_msg_open_alone("engine=thread", &other), -ENOTSUP);
	assert_int_equal(tack_msg_open_alone("unexpected=8k", &other), 0);
	tack_msg_get_address(other, &its);
	assert_int_equal(tack_msg_add_peer(msg, &its), -EINVAL);
	tack_msg_close(other);
}

static void
peers_are_limited(void **state)
{
	struct tack_msg_address its = address;

	(void)state;
	for (int peer = 1; peer <= TACK_MSG_MAX_RANKS; peer++) {
		/* The address of a context that was here before. */
		its.bytes[0] = address.bytes[0] ^ (peer & 0xff);
		its.bytes[1] = address.bytes[1] ^ (peer >> 8);
		assert_int_equal(tack_msg_add_peer(msg, &its),
				 peer < TACK_MSG_MAX_RANKS ? peer : -EUSERS);
	}
	assert_int_equal(receive_from(TACK_MSG_MAX_RANKS - 1, NULL, 0).status, -ECONNRESET);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_ours, close_ours)

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(a_server_serves_strangers),
		TEST(a_message_outlives_its_sender),
		TEST(a_death_ends_what_waits),
		TEST(a_death_of_one_never_named_ends_any_source),
		TEST(one_never_named_may_compute_and_close),
		TEST(a_busy_peer_is_waited_for),
		TEST(what_it_cannot_do_is_refused),
		TEST(peers_are_limited),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
