/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Several ranks write, update, read, replace and rebuild one store at random, and are killed in the
 * middle of it, while a plain copy says what each read must give. Each seed is a job of its own.
 *
 *   msg-store-property FIRST_SEED SEEDS OPERATIONS OPTIONS
 *
 * With the options "unmapped", shared memory stands in for verbs.
 *
 * The data is cut into cells, which an operation reserves, so that the copy is exact although ranks
 * share stripes and blocks. The last stripe is open to all at once, and describes itself.
 */

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "msg.h"
#include "unmapped.h"

#define RANKS 16
#define BUSY_RANKS 3
#define CELLS_PER_STRIPE 7
#define MAX_STRIPES 6
#define WHOLE_BLOCK ((size_t)256 << 10) /* up to here, a death cannot tear a stripe */
#define NOBODY (-1)
#define JOB_SECONDS 280

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

struct intent {
	size_t at;
	size_t length; /* 0 if it changes nothing */
	uint64_t seed;
};

/* What the ranks share, outside the library. */
static struct {
	atomic_int ready, finished, operations, kills;
	atomic_int dead[RANKS], resting[RANKS];
	atomic_int cells[MAX_STRIPES * CELLS_PER_STRIPE];
	struct intent intents[RANKS];
	atomic_int heirs[RANKS]; /* who finds out what became of a dead rank's intent */

	atomic_int steward; /* who may change the rest */
	atomic_int doomed[RANKS];
	int seats[RANKS]; /* the member that a rank may hold */
	bool lost[TACK_MSG_MAX_MEMBERS];
	uint8_t copy[];
} * board;

static struct tack_msg_store_layout layout;
static int first_ranks[TACK_MSG_MAX_MEMBERS], members, rank, status;
static size_t stripe_size, cell_count;
static uint64_t job_seed, random_state;
static struct tack_msg *msg;
static struct tack_msg_window *window;
static struct tack_msg_store *store;
static uint8_t *buffer, *expected;
static bool unmapped;
static timer_t timer;
static volatile sig_atomic_t in_library;

static _Noreturn void
fail(const char *text, int line)
{
	fprintf(stderr,
		"seed %" PRIu64
		", %u+%u of %zu, rank %d, line %d: %s (status %d, last error: %s)\n",
		job_seed, layout.data, layout.parity, layout.block_size, rank, line, text, status,
		tack_msg_error());
	_exit(EXIT_FAILURE);
}

/* SplitMix64. */
static uint64_t
next_random(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

static size_t
below(size_t limit)
{
	return next_random(&random_state) % limit;
}

/* The bytes start with their seed, and a seed of 0 gives zeroes. */
static uint8_t *
fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(seed), seed *= UINT64_C(0xd1342543de82ef95))
		copy_bytes(bytes + at, &seed, MIN(sizeof(seed), length - at));
	return bytes;
}

static void
on_timer(int number)
{
	(void)number;
	if (in_library)
		raise(SIGKILL);
}

bool
unmapped_is_dead(int peer)
{
	return board->dead[peer];
}

/* A doomed rank has a shot aimed at each call, until one hits. */
static void
enter(void)
{
	if (board->doomed[rank] && unmapped) {
		fatal_put = 1 + below(below(4) == 0 ? 8 * RANKS : 6 * members);
	} else if (board->doomed[rank]) {
		long most = (msg->transport == &tmsg_shm ? 20000 : 2000000) << below(5);
		struct itimerspec when = { .it_value.tv_nsec = 1 + below(most) };

		CHECK(timer_settime(timer, 0, &when, NULL) == 0);
	}
	in_library = true;
}

static int
run(const struct tack_msg_op *op)
{
	enter();
	status = tack_msg_run(msg, op, NULL);
	in_library = false;
	return status;
}

static void
replace(int member, int heir)
{
	board->lost[member] = true;
	board->seats[heir] = member;
	enter();
	status = tack_msg_store_replace(store, member, heir);
	in_library = false;
	CHECK(status == 0);
	for (int other = 0; other < RANKS; other++)
		if (other != heir && board->seats[other] == member)
			board->seats[other] = NOBODY;
}

static int
rebuild(void)
{
	struct tack_msg_op op;

	tack_msg_prep_store_rebuild(&op, store);
	return run(&op);
}

static void
read_range(size_t at, size_t length)
{
	struct tack_msg_op op;

	tack_msg_prep_store_read(&op, store, at, memset(buffer, 0x55, length), length);
	CHECK(run(&op) == 0);
}

static size_t
start_of(size_t cell)
{
	return cell * stripe_size / CELLS_PER_STRIPE;
}

static bool
take(atomic_int *owner)
{
	int nobody = NOBODY;

	return atomic_compare_exchange_strong(owner, &nobody, rank);
}

static void
free_cells_of(int owner)
{
	for (size_t cell = 0; cell < cell_count; cell++)
		if (board->cells[cell] == owner)
			board->cells[cell] = NOBODY;
}

/* Over verbs, so many dead members might be alive, and have the store to themselves. */
static bool
may_be_refused(void)
{
	return status == -ENODATA && msg->transport != &tmsg_shm && layout.data <= layout.parity &&
	       board->kills >= (int)layout.data;
}

static void inherit(int dead);

static void
change(size_t at, size_t length, bool whole)
{
	struct intent intent = { at, length, next_random(&random_state) };
	struct tack_msg_op op;

	board->intents[rank] = intent;
	fill(buffer, length, intent.seed);
	if (whole)
		tack_msg_prep_store_write(&op, store, at / stripe_size, buffer,
					  length / stripe_size);
	else
		tack_msg_prep_store_update(&op, store, at, buffer, length);
	CHECK(run(&op) == 0 || may_be_refused());
	if (status == 0)
		memcpy(board->copy + at, buffer, length);
	else
		inherit(rank);
	board->intents[rank].length = 0;
}

static void
use_cells(void)
{
	bool whole = below(4) == 0, reading = below(2) == 0, reserved = true;
	size_t unit = whole ? CELLS_PER_STRIPE : 1, first = below(cell_count / unit) * unit;
	size_t count = (1 + below(whole ? 2 : 4)) * unit, end = MIN(first + count, cell_count);
	size_t at = start_of(first), length = start_of(end) - at;

	for (size_t cell = first; cell < end && reserved; cell++)
		reserved = take(&board->cells[cell]);
	if (reserved && reading) {
		read_range(at, length);
		CHECK(memcmp(buffer, board->copy + at, length) == 0);
	} else if (reserved) {
		size_t skipped = whole ? 0 : below(length);

		change(at + skipped, whole ? length : 1 + below(length - skipped), whole);
	}
	free_cells_of(rank);
}

static void
use_open_stripe(bool reading)
{
	size_t last = layout.stripes - 1;
	struct tack_msg_op op;
	uint64_t seed;

	if (reading) {
		read_range(last * stripe_size, stripe_size);
		memcpy(&seed, buffer, sizeof(seed));
		CHECK(memcmp(buffer, fill(expected, stripe_size, seed), stripe_size) == 0);
	} else if (!board->doomed[rank] || layout.block_size <= WHOLE_BLOCK) {
		fill(buffer, stripe_size, next_random(&random_state));
		tack_msg_prep_store_write(&op, store, last, buffer, 1);
		CHECK(run(&op) == 0 || may_be_refused());
	}
}

/* What a dead or refused rank was changing is old or new, and must stay as it is first read. */
static void
inherit(int dead)
{
	const struct intent *intent = &board->intents[dead];
	uint8_t *old = board->copy + intent->at;

	read_range(intent->at, intent->length);
	fill(expected, intent->length, intent->seed);
	for (size_t at = 0, length; at < intent->length; at += length) {
		length = MIN(stripe_size - (intent->at + at) % stripe_size, intent->length - at);
		if (layout.block_size > WHOLE_BLOCK)
			length = 1;
		CHECK(memcmp(buffer + at, old + at, length) == 0 ||
		      memcmp(buffer + at, expected + at, length) == 0);
	}
	memcpy(old, buffer, intent->length);
	board->intents[dead].length = 0;
	free_cells_of(dead);
}

static void
inherit_all(void)
{
	for (int other = 0; other < RANKS && !board->doomed[rank]; other++)
		if (board->dead[other] && take(&board->heirs[other]))
			inherit(other);
}

static bool
may_lose(int member)
{
	unsigned int lost = 0;

	for (int other = 0; other < members; other++)
		lost += board->lost[other] || other == member;
	return lost <= layout.parity;
}

/* One that is not doomed is always left, since there are no more kills than spare ranks. */
static int
choose_heir(int member)
{
	for (int i = 0, start = below(RANKS); i < RANKS; i++) {
		int heir = (start + i) % RANKS;

		if (!board->doomed[heir] &&
		    (board->seats[heir] == member || board->seats[heir] == NOBODY))
			return heir;
	}
	return NOBODY;
}

static void
repair(void)
{
	bool all = true;

	for (int member = 0; member < members; member++) {
		int heir = choose_heir(member);

		if (board->lost[member] && heir != NOBODY)
			replace(member, heir);
		all = all && (!board->lost[member] || heir != NOBODY);
	}
	if (all) {
		CHECK(rebuild() == 0);
		memset(board->lost, 0, sizeof(board->lost));
	}
}

static void
meddle(void)
{
	int member = below(members), seat = board->seats[rank], heir = choose_heir(member);
	size_t choice = below(4);

	if (choice == 0) {
		repair();
	} else if (choice == 1) {
		if (may_lose(member) && heir != NOBODY)
			replace(member, heir);
	} else if (!board->doomed[rank] && board->kills < RANKS - members - 1 && may_lose(seat)) {
		if (seat != NOBODY)
			board->lost[seat] = true;
		board->kills++;
		board->doomed[rank] = true;
	}
}

static void
act(int operations)
{
	size_t choice = below(100);

	inherit_all();
	if (below(operations) < 50 && below(2) == 0) {
		if (take(&board->steward)) {
			meddle();
			board->steward = NOBODY;
		}
	} else if (choice < 2) {
		CHECK(rebuild() == 0 || status == -ECONNRESET);
	} else if (choice < 3) {
		CHECK(tack_msg_store_destroy(store) == 0);
		CHECK(tack_msg_store_create(window, &layout, &store) == 0);
	} else if (choice < 25) {
		use_open_stripe(below(2) == 0);
	} else {
		use_cells();
	}
}

/* The lowest living ranks work. The others stay out of the library, and so hear of no death. */
static bool
has_turn(void)
{
	int busy = 0;

	for (int other = 0; other < rank; other++)
		busy += !board->dead[other];
	return busy < BUSY_RANKS;
}

static void
check_everything(void)
{
	read_range(0, start_of(cell_count));
	CHECK(memcmp(buffer, board->copy, start_of(cell_count)) == 0);
	use_open_stripe(true);
}

/* Losing each member in turn shows every block, of parity too. */
static void
audit(void)
{
	inherit_all();
	check_everything();
	repair();
	for (int member = 0; member < members; member++) {
		for (unsigned int i = 0; i < layout.parity; i++)
			replace((member + i) % members, choose_heir((member + i) % members));
		check_everything();
		CHECK(rebuild() == 0);
	}
}

static int
count_of(const atomic_int *flags)
{
	int count = 0;

	for (int other = 0; other < RANKS; other++)
		count += flags[other];
	return count;
}

static void
run_rank(const char *job, int operations, const char *options)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(JOB_SECONDS);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_timer }, NULL);
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	random_state = job_seed * RANKS + rank;
	buffer = malloc(layout.stripes * stripe_size);
	expected = malloc(layout.stripes * stripe_size);
	CHECK(buffer != NULL && expected != NULL);
	CHECK(tack_msg_open(job, rank, RANKS, unmapped ? NULL : options, &msg) == 0);
	/* This makes room for many more deaths in the same time. */
	if (!msg->threaded)
		msg->watch_ms = 1;
	CHECK(tack_msg_window_create(msg, layout.stripes * layout.block_size, 0, &window) == 0);
	if (unmapped)
		unmap_window(window);
	CHECK(tack_msg_store_create(window, &layout, &store) == 0);
	for (board->ready++; board->ready < RANKS;)
		tack_msg_wait(msg, &(struct tack_msg_completion){ 0 }, 1, 1);
	while (board->doomed[rank] || board->operations < operations) {
		if (!has_turn()) {
			usleep(2000);
			continue;
		}
		board->operations += !board->doomed[rank];
		act(operations);
	}
	board->resting[rank] = true;
	while (count_of(board->resting) + count_of(board->dead) < RANKS)
		usleep(1000);
	if (take(&board->steward)) {
		audit();
		board->finished = true;
	}
	while (!board->finished)
		usleep(1000);
	_exit(EXIT_SUCCESS);
}

static void
choose_layout(void)
{
	static const size_t sizes[] = { 16, 64, 100, 512, 1000, 4096, 4099, 16384 };
	int first = below(RANKS);

	layout.data = 1 + below(4);
	layout.parity = 1 + job_seed % 3;
	layout.block_size = job_seed % 16 == 15 ? WHOLE_BLOCK + 1000 : sizes[below(8)];
	layout.stripes = layout.block_size > WHOLE_BLOCK ? 2 : 2 + below(MAX_STRIPES - 1);
	layout.ranks = first_ranks;
	members = layout.data + layout.parity;
	for (int member = 0; member < members; member++)
		first_ranks[member] = (first + 3 * member) % RANKS;
	stripe_size = layout.data * layout.block_size;
	cell_count = (layout.stripes - 1) * CELLS_PER_STRIPE;
}

static bool
reap(pid_t *pids)
{
	bool passed = true;
	pid_t pid;

	while ((pid = wait(&status)) > 0) {
		for (rank = 0; pids[rank] != pid; rank++)
			continue;
		pids[rank] = 0;
		if (status == SIGKILL && board->doomed[rank]) {
			if (board->steward == rank)
				board->steward = NOBODY;
			board->dead[rank] = true;
		} else if (status != 0 && passed) {
			fprintf(stderr, "seed %" PRIu64 ": rank %d ended with status %#x\n",
				job_seed, rank, status);
			passed = false;
			for (int other = 0; other < RANKS; other++)
				if (pids[other] != 0)
					kill(pids[other], SIGKILL);
		}
	}
	return passed;
}

/* Returns how many ranks were killed, or -1 if the job failed. */
static int
run_job(int operations, const char *options)
{
	pid_t pids[RANKS];
	char job[32];
	size_t size;
	int kills;

	random_state = job_seed;
	choose_layout();
	if (layout.block_size > WHOLE_BLOCK)
		operations /= 8;
	size = sizeof(*board) + layout.stripes * stripe_size;
	board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(board != MAP_FAILED);
	board->steward = NOBODY;
	for (size_t cell = 0; cell < cell_count; cell++)
		board->cells[cell] = NOBODY;
	for (rank = 0; rank < RANKS; rank++)
		board->heirs[rank] = board->seats[rank] = NOBODY;
	for (int member = 0; member < members; member++)
		board->seats[first_ranks[member]] = member;
	snprintf(job, sizeof(job), "store-%d", (int)getpid());
	for (rank = 0; rank < RANKS; rank++) {
		pids[rank] = fork();
		CHECK(pids[rank] >= 0);
		if (pids[rank] == 0)
			run_rank(job, operations, options);
	}
	kills = reap(pids) ? board->kills : -1;
	munmap(board, size);
	return kills;
}

int
main(int argc, char **argv)
{
	int kills = 0;

	if (argc != 5) {
		fputs("usage: msg-store-property FIRST_SEED SEEDS OPERATIONS OPTIONS\n", stderr);
		return EXIT_FAILURE;
	}
	unmapped = strcmp(argv[4], "unmapped") == 0;
	job_seed = strtoull(argv[1], NULL, 0);
	for (int left = atoi(argv[2]); left > 0; left--, job_seed++) {
		int killed = run_job(atoi(argv[3]), argv[4]);

		if (killed < 0)
			return EXIT_FAILURE;
		kills += killed;
	}
	printf("%d kills\n", kills);
	return EXIT_SUCCESS;
}
