/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A rank as a process: it forks, closes early, is hidden from its peers, and maps memory. */

#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "msg.h"
#include "suite.h"

static void
try_inherited(struct tack_msg_window *window)
{
	struct tack_msg_completion done;
	struct tack_msg_window *none;
	struct tack_msg_op op;
	char job[32];
	void *memory;

	tack_msg_prep_send(&op, next_rank, 0, "child", 6);
	CHECK_EQUAL(tack_msg_submit(msg, &op, 1), -EPERM);
	CHECK(strstr(tack_msg_error(), "fork") != NULL);
	CHECK_EQUAL(send_to(next_rank, 0, filled(LONG_MESSAGE, 99), LONG_MESSAGE), -EPERM);
	CHECK_EQUAL(receive_from(previous_rank, 0, NULL, 0), -EPERM);
	CHECK_EQUAL(tack_msg_poll(msg, &done, 1), -EPERM);
	CHECK_EQUAL(tack_msg_wait(msg, &done, 1, -1), -EPERM);
	CHECK_EQUAL(tack_msg_probe(msg, previous_rank, 0, 0, NULL), -EPERM);
	CHECK_EQUAL(tack_msg_cancel(msg, 0), -EPERM);
	CHECK_EQUAL(tack_msg_window_view(window, next_rank, &memory), -EPERM);
	CHECK_EQUAL(tack_msg_window_create(msg, 8, 0, &none), -EPERM);
	CHECK_EQUAL(tack_msg_window_destroy(window), -EPERM);
	stats();
	tack_msg_close(msg);

	snprintf(job, sizeof(job), "child-%d", (int)getpid());
	CHECK_OK(tack_msg_open(job, 0, 1, on_verbs() ? "transport=verbs" : NULL, &msg));
	CHECK_OK(send_to(0, 0, NULL, 0));
	CHECK_OK(receive_from(0, 0, NULL, 0));
	tack_msg_close(msg);
}

/* Nothing that a child does, closing included, disturbs its parent. */
static void
child_is_refused(void)
{
	struct tack_msg_window *window = new_window(64, 0);
	char *in = allocate(LONG_MESSAGE);
	struct tack_msg_op op;
	pid_t child = fork();
	int status;

	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		try_inherited(window);
		_exit(EXIT_SUCCESS);
	}
	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
	tack_msg_prep_recv(&op, previous_rank, 0, in, LONG_MESSAGE);
	submit(&op, 0);
	CHECK_OK(send_to(next_rank, 0, filled(LONG_MESSAGE, rank), LONG_MESSAGE));
	collect(1, 0);
	CHECK(is_filled(in, LONG_MESSAGE, previous_rank));
	CHECK_OK(tack_msg_window_destroy(window));
}

/* The child takes its dead parent's place at the last meeting, so it outlives the wait. */
static void
child_outlives_its_rank(void)
{
	meet_outside();
	if (rank == ranks - 1) {
		pid_t child = fork();

		CHECK(child >= 0);
		if (child > 0)
			die();
		alarm(CASE_SECONDS);
		meet_outside();
		_exit(EXIT_SUCCESS);
	}
	await_departure(ranks - 1);
	meet_outside();
}

/* A close that waits shows nothing; so this gives one that does not the time to give up. */
static void *
call_receiver_back(void *unused)
{
	usleep(300000);
	meet_outside();
	return unused;
}

/*
 * Rank 1 completes all that it can while rank 0 stays away: sends over verbs, and on shared memory,
 * whose rings outlive it, a receive whose sender is still to be told.
 */
static void
close_waits(void)
{
	enum {
		COUNT = 150
	};
	char *buffer = filled(LONG_MESSAGE, 0);
	struct tack_msg_completion done;
	struct tack_msg_op op;
	pthread_t thread;

	if (rank == 0 && !on_verbs()) {
		tack_msg_prep_send(&op, 1, 2, buffer, LONG_MESSAGE);
		submit(&op, 0);
	}
	barrier();
	meet_outside();
	if (rank == 0) {
		meet_outside();
		for (int i = 0; i < COUNT; i++)
			CHECK_OK(receive_from(1, 1, NULL, 0));
		collect(!on_verbs(), 0);
		return;
	}
	if (rank != 1) {
		meet_outside();
		return;
	}
	for (int i = 0; i < COUNT; i++)
		CHECK_OK(send_to(0, 1, NULL, 0));
	if (!on_verbs()) {
		tack_msg_prep_send(&op, 0, 3, NULL, 0);
		do
			submit(&op, 0);
		while (tack_msg_poll(msg, &done, 1) == 1);
		CHECK_OK(receive_from(0, 2, buffer, LONG_MESSAGE));
	}
	/* Rank 0 comes back long after the time that opening is allowed. */
	msg->options.timeout_ms = 1;
	CHECK_OK(pthread_create(&thread, NULL, call_receiver_back, NULL));
	tack_msg_close(msg);
	msg = NULL;
	pthread_join(thread, NULL);
}

/* What waits for ranks that stay out of the library must leave room for the last, which does not.
 */
static void
absent_ranks(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	meet_outside();
	for (int peer = 1; rank == 0 && peer < ranks - 1; peer++) {
		tack_msg_prep_send(&op, peer, 0, NULL, 0);
		do
			submit(&op, 0);
		while (tack_msg_wait(msg, &done, 1, 100) == 1);
	}
	if (rank == 0)
		CHECK_OK(send_to(ranks - 1, 1, filled(LONG_MESSAGE, 0), LONG_MESSAGE));
	if (rank == ranks - 1)
		CHECK_OK(receive_from(0, 1, allocate(LONG_MESSAGE), LONG_MESSAGE));
	meet_outside();
}

static void
hidden_from_peers(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	char *buffer = filled(LONG_MESSAGE, rank);

	if (on_verbs())
		return;
	CHECK_OK(syscall(SYS_capset, &header, none));
	CHECK_OK(prctl(PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL));
	barrier();
	if (rank == 0)
		CHECK_OK(send_to(1, 0, buffer, LONG_MESSAGE));
	if (rank == 1) {
		CHECK_OK(receive_from(0, 0, buffer, LONG_MESSAGE));
		CHECK(is_filled(buffer, LONG_MESSAGE, 0));
	}
	CHECK_EQUAL(stats().direct_copy_denied, rank == 1);
	barrier();
	CHECK_OK(prctl(PR_SET_DUMPABLE, 1UL, 0UL, 0UL, 0UL));
}

/* The library's shared memory in this process: all of it, or what a core file would hold. */
static long
shared_kib(bool dumped)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	long kib = 0, total = 0;
	bool ours = false;
	char line[512];

	CHECK(maps != NULL);
	while (fgets(line, sizeof(line), maps) != NULL) {
		ours |= strstr(line, "memfd:tack-msg") != NULL;
		if (strncmp(line, "Size:", 5) == 0)
			kib = ours ? atol(line + 5) : 0;
		if (strncmp(line, "VmFlags:", 8) == 0) {
			total += !dumped || strstr(line, " dd") == NULL ? kib : 0;
			ours = false;
		}
	}
	fclose(maps);
	return total;
}

/* A rank maps two rings for each peer, and of all that is shared dumps only its own part. */
static void
mappings(void)
{
	const long part_kib = 256, ring_kib = 680;
	struct tack_msg_window *window;

	CHECK(shared_kib(false) <= (is_mixed() ? TACK_MSG_MAX_RANKS : ranks * 2) * ring_kib);
	window = new_window(part_kib << 10, 0);
	CHECK_EQUAL(shared_kib(true), on_verbs() ? 0 : part_kib);
	CHECK_OK(tack_msg_window_destroy(window));
}

/* Rank 1 owes rank 0 only credits, for which there is no room; and rank 0 waits for it to close. */
static void
close_owes_no_credits(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	if (on_verbs())
		return;
	for (int i = 0; rank == 0 && i < 2000; i++)
		CHECK_OK(send_to(1, 1, NULL, 0));
	barrier();
	meet_outside();
	if (rank == 1) {
		tack_msg_prep_send(&op, 0, 0, NULL, 0);
		do
			submit(&op, 0);
		while (tack_msg_poll(msg, &done, 1) == 1);
		for (int i = 0; i < 2000; i++)
			CHECK_OK(receive_from(0, 1, NULL, 0));
		tack_msg_close(msg);
		msg = NULL;
	}
	meet_outside();
}

/* Rank 1 has no room for what its unfinished operations would send, and owes rank 0 nothing. */
static void
close_abandons(void)
{
	char *buffer = filled(LONG_MESSAGE, 0);
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (int i = 0; rank == 0 && i < 8; i++) {
		tack_msg_prep_send(&op, 1, 0, buffer, LONG_MESSAGE);
		submit(&op, 0);
	}
	barrier();
	meet_outside();
	if (rank == 1) {
		tack_msg_prep_send(&op, 0, 0, buffer, LONG_MESSAGE);
		for (int i = 0; i < 2000; i++)
			submit(&op, 0);
		CHECK_EQUAL(tack_msg_wait(msg, &done, 1, on_verbs() ? 500 : 0), 0);
		tack_msg_prep_recv(&op, 0, 0, allocate(LONG_MESSAGE), LONG_MESSAGE);
		for (int i = 0; i < 8; i++)
			submit(&op, 0);
		tack_msg_close(msg);
		msg = NULL;
	}
	meet_outside();
	if (rank == 0) {
		collect(8, -ECONNRESET);
		CHECK(!msg->peers[1].died);
	}
}

static void
prepare_any(struct tack_msg_op *op, struct tack_msg_window *window, char *buffer, uint64_t *seed)
{
	static const size_t lengths[] = { 8, 1000, 8000, LONG_MESSAGE / 8 * 8 };
	size_t length = lengths[next_random(seed) % DIM(lengths)];
	int peer = (int)(next_random(seed) % ranks), kind = (int)(next_random(seed) % 16);

	if (kind < 7)
		tack_msg_prep_send(op, peer, 0, buffer, length);
	else if (kind < 11)
		tack_msg_prep_recv(op, peer, 0, buffer, length);
	else if (kind < 13)
		tack_msg_prep_put(op, window, peer, kind == 11 ? 0 : TACK_MSG_TUNNEL_ADD, buffer,
				  length);
	else if (kind == 13)
		tack_msg_prep_fetch_add(op, window, peer, 0, 1);
	else if (kind == 14)
		tack_msg_prep_fence(op, window);
	else
		tack_msg_prep_broadcast(op, 0, buffer, LONG_MESSAGE);
}

/* Every rank closes in the midst of random work, with its window still open. */
static void
close_at_any_time(void)
{
	char *buffer = allocate(LONG_MESSAGE), job[32], options[96];
	struct tack_msg_completion done;
	struct tack_msg_window *window;
	uint64_t seed = rank;
	struct tack_msg_op op;

	for (int turn = 0; turn < (on_verbs() ? 3 : 8); turn++) {
		snprintf(job, sizeof(job), "closing-%d-%d", (int)getppid(), turn);
		snprintf(options, sizeof(options), "transport=%s,engine=%s,direct_copy=%d,host=%d",
			 is_mixed() ? "auto" : tack_msg_transport(msg),
			 has_thread() ? "thread" : "inline", turn % 2, host_option());
		tack_msg_close(msg);
		CHECK_OK(tack_msg_open(job, rank, ranks, options, &msg));
		window = new_window(LONG_MESSAGE, TACK_MSG_WINDOW_TUNNEL);
		for (uint64_t left = next_random(&seed) % 400; left > 0; left--) {
			prepare_any(&op, window, buffer, &seed);
			submit(&op, 0);
			if (next_random(&seed) % 8 == 0)
				tack_msg_poll(msg, &done, 1);
		}
	}
}

/* Rank 1 only computes, and has no room for more messages. One-sided work needs nothing of it. */
static void
absent_target(void)
{
	struct tack_msg_store_layout layout = {
		.data = 1, .parity = 1, .block_size = 64, .stripes = 1
	};
	struct tack_msg_window *window = new_window(LONG_MESSAGE, 0);
	char *back = allocate(LONG_MESSAGE);
	struct tack_msg_completion done;
	struct tack_msg_store *store;
	struct tack_msg_op op;

	meet_outside();
	if (rank == 0) {
		tack_msg_prep_send(&op, 1, 0, NULL, 0);
		do
			submit(&op, 0);
		while (tack_msg_wait(msg, &done, 1, 100) == 1);
		tack_msg_prep_put(&op, window, 1, 0, filled(LONG_MESSAGE, 1), LONG_MESSAGE);
		CHECK_OK(run(&op));
		CHECK_OK(fence(window));
		tack_msg_prep_get(&op, window, 1, 0, back, LONG_MESSAGE);
		CHECK_OK(run(&op));
		CHECK(is_filled(back, LONG_MESSAGE, 1));
		tack_msg_prep_fetch_add(&op, window, 1, 64, 1);
		CHECK_OK(run(&op));
		CHECK_OK(tack_msg_store_create(window, &layout, &store));
		tack_msg_prep_store_write(&op, store, 0, filled(64, 2), 1);
		CHECK_OK(run(&op));
	}
	meet_outside();
	CHECK(rank != 1 || is_filled(tack_msg_window_base(window), 64, 2));
}

/* Under a launcher only. One rank is slow to close, so the others are by then opening again. */
static void
reopen(void)
{
	for (int turn = 0; turn < 2 * ranks; turn++) {
		if (rank == turn % ranks)
			usleep(50000);
		tack_msg_close(msg);
		CHECK_OK(tack_msg_open(NULL, 0, 0, NULL, &msg));
		barrier();
	}
}

/* The limit on the size of files holds for shared memory too. */
static void
file_size_limit(void)
{
	struct tack_msg_window *window;
	struct rlimit before, limit;
	struct tack_msg *second;
	char job[32];

	if (on_verbs())
		return;
	snprintf(job, sizeof(job), "limited-%d", (int)getppid());
	CHECK_OK(getrlimit(RLIMIT_FSIZE, &before));
	limit = (struct rlimit){ 1 << 16, before.rlim_max };
	CHECK_OK(setrlimit(RLIMIT_FSIZE, &limit));
	CHECK_EQUAL(tack_msg_open(job, rank, ranks, NULL, &second), -EFBIG);
	CHECK(strstr(tack_msg_error(), "ulimit -f") != NULL);
	CHECK_EQUAL(tack_msg_window_create(msg, 1 << 20, 0, &window), -EFBIG);
	CHECK(strstr(tack_msg_error(), "ulimit -f") != NULL);
	CHECK_OK(setrlimit(RLIMIT_FSIZE, &before));
}

/* A close that waits for a peer ends with that peer's death. */
static void
close_outlives_its_peer(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	meet_outside();
	if (rank == 1) {
		tack_msg_prep_send(&op, 0, 0, NULL, 0);
		do
			submit(&op, 0);
		while (tack_msg_wait(msg, &done, 1, 20) == 1);
	}
	meet_outside();
	if (rank == 0)
		die();
}

const struct test_case process_cases[] = {
	{ "process_child_is_refused", child_is_refused, 0, 1, NULL },
	{ "process_mappings", mappings, OWN_JOB, 1, NULL },
	{ "process_file_size_limit", file_size_limit, NEEDS_FORK, 1, NULL },
	{ "launched_reopen", reopen, ON_REQUEST, 2, NULL },
	{ "process_child_outlives_its_rank", child_outlives_its_rank, OWN_JOB, 2, NULL },
	{ "process_close_waits", close_waits, OWN_JOB, 2, "engine=inline" },
	{ "process_close_owes_no_credits", close_owes_no_credits, OWN_JOB, 2, "engine=inline" },
	{ "process_close_outlives_its_peer", close_outlives_its_peer, OWN_JOB, 2, "engine=inline" },
	{ "process_close_abandons", close_abandons, OWN_JOB, 2, "engine=inline,direct_copy=0" },
	{ "process_close_at_any_time", close_at_any_time, OWN_JOB, 2, NULL },
	{ "process_absent_target", absent_target, OWN_JOB, 2, "engine=inline" },
	{ "process_absent_ranks", absent_ranks, OWN_JOB | ONLY_VERBS, 6, "engine=inline" },
	{ "process_hidden_from_peers", hidden_from_peers, OWN_JOB, 2, "engine=inline" },
	{ NULL, NULL, 0, 0, NULL },
};
