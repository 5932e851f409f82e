/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Contexts that are alone, on whichever transport TACK_MSG_OPTIONS chooses. A peer that must die or
 * stay away is a child process.
 */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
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

static bool
on_one_host(void)
{
	return getenv("TACK_MSG_OPTIONS") == NULL;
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

static void
free_rank(int peer)
{
	int result;

	while ((result = tack_msg_reap_peer(msg, peer)) == -EAGAIN)
		tack_msg_wait(msg, NULL, 0, 1);
	assert_int_equal(result, peer);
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
	if (on_one_host())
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

/* It never adds us, and we ask after it only once it has gone. */
static void
a_silent_close_is_no_death(void **state)
{
	struct tack_msg_completion done;
	struct tack_msg_address its;
	struct tack_msg *other;
	struct tack_msg_op op;

	(void)state;
	assert_int_equal(tack_msg_open_alone(NULL, &other), 0);
	tack_msg_get_address(other, &its);
	assert_int_equal(tack_msg_add_peer(msg, &its), 1);
	tack_msg_wait(msg, NULL, 0, on_verbs(1) ? 300 : 0);
	tack_msg_close(other);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 0, NULL, 0);
	assert_int_equal(tack_msg_submit(msg, &op, 1), 1);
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
	free_rank(TACK_MSG_MAX_RANKS - 1);
	assert_int_equal(tack_msg_add_peer(msg, &its), TACK_MSG_MAX_RANKS - 1);
}

static void
a_rank_is_kept_while_it_is_named(void **state)
{
	struct tack_msg_queue *queue, *gate;
	struct tack_msg_completion done;
	struct tack_msg_address its;
	pid_t child = start_child(speak_and_stay, &its);
	struct tack_msg_op ops[2];

	(void)state;
	while (tack_msg_probe(msg, TACK_MSG_ANY_SOURCE, 0, 0, NULL) == 0)
		tack_msg_wait(msg, NULL, 0, 1);
	assert_int_equal(tack_msg_reap_peer(msg, 0), -EAGAIN);
	assert_int_equal(tack_msg_reap_peer(msg, 2), -EINVAL);
	kill(child, SIGKILL);
	reap(child, SIGKILL);
	while (tack_msg_peer_status(msg, 1) == 0)
		tack_msg_wait(msg, NULL, 0, 10);
	tack_msg_wait(msg, NULL, 0, 50);
	/* By its message, then by a completion, and then by an item. */
	assert_int_equal(tack_msg_reap_peer(msg, 1), -EAGAIN);
	tack_msg_prep_recv(&ops[0], 1, 0, NULL, 0);
	assert_int_equal(tack_msg_submit(msg, ops, 1), 1);
	assert_int_equal(tack_msg_reap_peer(msg, 1), -EAGAIN);
	assert_int_equal(tack_msg_poll(msg, &done, 1), 1);
	assert_int_equal(tack_msg_queue_create(msg, &queue), 0);
	assert_int_equal(tack_msg_queue_create(msg, &gate), 0);
	tack_msg_prep_wait(&ops[0], gate, 1);
	tack_msg_prep_send(&ops[1], 1, 0, NULL, 0);
	assert_int_equal(tack_msg_queue_submit(queue, ops, 2), 2);
	assert_int_equal(tack_msg_reap_peer(msg, TACK_MSG_ANY_SOURCE), -EAGAIN);
	tack_msg_prep_nop(&ops[0]);
	assert_int_equal(tack_msg_queue_submit(gate, ops, 1), 1);
	for (int i = 0; i < 3; i++)
		assert_int_equal(tack_msg_wait(msg, &done, 1, -1), 1);
	free_rank(1);
	assert_int_equal(tack_msg_reap_peer(msg, 1), -EINVAL);
	assert_int_equal(receive_from(1, NULL, 0).status, -ECONNRESET);
	/* The next to have the rank inherits no death. */
	child = start_child(say_goodbye, &its);
	done = receive_from(TACK_MSG_ANY_SOURCE, NULL, 0);
	assert_true(done.status == -EMSGSIZE && done.peer == 1);
	reap(child, 0);
}

static int
count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

/* Passes bytes between two contexts of this process. Returns the sender's rank at the receiver. */
static int
pass(struct tack_msg *from, int peer, struct tack_msg *to, size_t length)
{
	static char out[LONG_MESSAGE], in[LONG_MESSAGE], turn;
	struct tack_msg_completion sent, received;
	struct tack_msg_op op;
	int ended = 0;

	memset(out, ++turn, length);
	tack_msg_prep_send(&op, peer, 0, out, length);
	assert_int_equal(tack_msg_submit(from, &op, 1), 1);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 0, in, length);
	assert_int_equal(tack_msg_submit(to, &op, 1), 1);
	while (ended < 2) {
		ended += tack_msg_poll(from, &sent, 1) + tack_msg_poll(to, &received, 1);
		sched_yield();
	}
	assert_true(sent.status == 0 && received.status == 0);
	assert_memory_equal(in, out, length);
	return received.peer;
}

static struct tack_msg *
new_client(void)
{
	struct tack_msg *client;

	assert_int_equal(tack_msg_open_alone(NULL, &client), 0);
	assert_int_equal(tack_msg_add_peer(client, &address), 1);
	return client;
}

/* On one host, enough come that all seats are used again, by those who speak and who do not. */
static void
clients_come_and_go_without_end(void **state)
{
	enum {
		AT_ONCE = 40
	};
	const int at_once = on_one_host() ? AT_ONCE : 2,
		  rounds = on_one_host() ? TACK_MSG_MAX_RANKS / AT_ONCE + 2 : 3;
	int descriptors = count_descriptors();
	struct tack_msg *clients[AT_ONCE];

	(void)state;
	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < at_once; i++) {
			tack_msg_close(new_client());
			clients[i] = new_client();
			assert_int_equal(pass(clients[i], 1, msg, 1000), i + 1);
			assert_int_equal(pass(msg, i + 1, clients[i], 40000), 1);
		}
		/* A watch finds nothing left of how the last to have the rank went. */
		tack_msg_wait(msg, NULL, 0, on_one_host() ? 0 : 100);
		assert_int_equal(tack_msg_peer_status(msg, 1), 0);
		for (int i = 0; i < at_once; i++)
			tack_msg_close(clients[i]);
		for (int i = 0; i < at_once; i++)
			free_rank(i + 1);
	}
	/* The cache of registrations may have taken two. */
	assert_in_range(count_descriptors() - descriptors, 0, 2);
}

static void
a_stranger_waits_while_descriptors_are_short(void **state)
{
	struct tack_msg *client = new_client();
	struct rlimit before;
	struct tack_msg_op op;

	(void)state;
	tack_msg_prep_send(&op, 1, 0, NULL, 0);
	if (on_one_host()) {
		assert_int_equal(tack_msg_inject(client, &op), 0);
		getrlimit(RLIMIT_NOFILE, &before);
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, before.rlim_max });
		tack_msg_poll(msg, NULL, 0);
		setrlimit(RLIMIT_NOFILE, &before);
		assert_int_equal(receive_from(TACK_MSG_ANY_SOURCE, NULL, 0).status, 0);
		assert_int_equal(pass(msg, 1, client, 8), 1);
	}
	tack_msg_close(client);
}

static void
one_that_is_not_dumpable_is_no_neighbour(void **state)
{
	struct tack_msg *hidden;
	int peer;

	(void)state;
	assert_int_equal(prctl(PR_SET_DUMPABLE, 0UL), 0);
	assert_int_equal(tack_msg_open_alone(NULL, &hidden), 0);
	assert_int_equal(prctl(PR_SET_DUMPABLE, 1UL), 0);
	peer = tack_msg_add_peer(hidden, &address);
	if (peer < 0)
		assert_non_null(strstr(tack_msg_error(), "not dumpable"));
	else
		assert_true(on_verbs(pass(hidden, peer, msg, 8)));
	tack_msg_close(hidden);
}

static void *
echo_once_first_thread_is_gone(void *unused)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/2", (int)getpid());
	while (access(path, F_OK) == 0)
		sched_yield();
	_exit(say_goodbye() != 0 || receive_from(1, NULL, 0).status != 0);
	return unused;
}

static int
end_first_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, echo_once_first_thread_is_gone, NULL) == 0)
		syscall(SYS_exit, 0);
	return -1;
}

static void
one_whose_first_thread_has_ended_is_reached(void **state)
{
	struct tack_msg_address its;
	char bytes[4];
	pid_t child;

	(void)state;
	if (!on_one_host())
		return;
	child = start_child(end_first_thread, &its);
	assert_int_equal(receive_from(TACK_MSG_ANY_SOURCE, bytes, sizeof(bytes)).status, 0);
	assert_int_equal(send_to(1, NULL, 0), 0);
	reap(child, 0);
}

static _Noreturn void
poll_between_signals(int peers)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	assert_int_equal(open_ours(NULL), 0);
	for (int peer = 1; peer <= peers; peer++)
		assert_int_equal(pass(new_client(), 1, msg, 8), peer);
	assert_int_equal(ptrace(PTRACE_TRACEME, 0, NULL, NULL), 0);
	for (;;) {
		raise(SIGUSR1);
		tack_msg_poll(msg, NULL, 0);
		raise(SIGUSR1);
		tack_msg_wait(msg, NULL, 0, 10);
	}
}

static int
resume(pid_t child, enum __ptrace_request how)
{
	int status;

	assert_int_equal(ptrace(how, child, NULL, NULL), 0);
	assert_true(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
	return WSTOPSIG(status);
}

/* The fewest instructions in some polls, once so many peers have spoken and fallen silent. */
static int
instructions_in_a_poll(int peers, int polls, int enough)
{
	int fewest = INT_MAX;
	pid_t child = fork();

	if (child == 0)
		poll_between_signals(peers);
	assert_int_equal(waitpid(child, NULL, 0), child);
	while (polls-- > 0 && fewest > enough) {
		int count = 0;

		while (resume(child, PTRACE_SINGLESTEP) == SIGTRAP)
			count++;
		fewest = count < fewest ? count : fewest;
		resume(child, PTRACE_CONT);
	}
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	print_message("%d instructions with %d idle peers\n", fewest, peers);
	return fewest;
}

static void
an_idle_poll_does_not_grow(void **state)
{
	int with_one = instructions_in_a_poll(1, 3, 0);

	(void)state;
	assert_in_range(instructions_in_a_poll(on_one_host() ? 64 : 6, 300, with_one), 1, with_one);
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
		TEST(a_rank_is_kept_while_it_is_named),
		TEST(clients_come_and_go_without_end),
		TEST(a_silent_close_is_no_death),
		TEST(a_stranger_waits_while_descriptors_are_short),
		TEST(one_that_is_not_dumpable_is_no_neighbour),
		TEST(one_whose_first_thread_has_ended_is_reached),
		TEST(an_idle_poll_does_not_grow),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
