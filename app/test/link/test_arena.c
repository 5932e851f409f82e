/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The arena by itself: its file, its shelves, and a circle of members that die and freeze. */

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#include "census.h"

#define SIZE 128
#define MEMBERS 5
#define BURST 32
#define DEATHS 1000
#define DEATHS_A_CENSUS 100
#define CANNOT 77

static char folder[] = "/dev/shm/tack-test-XXXXXX", path[PATH_MAX];
static struct link_arena self;

static int
make_folder(void **state)
{
	(void)state;
	return mkdtemp(folder) == NULL || snprintf(path, sizeof(path), "%s/arena", folder) < 0;
}

static int
remove_folder(void **state)
{
	(void)state;
	unlink(path);
	return rmdir(folder);
}

static void
assert_whole(unsigned int taken_shelves)
{
	const struct census census = census_take(&self);

	assert_int_equal(census.lost, 0);
	assert_int_equal(census.doubled, 0);
	assert_int_equal(census.taken_shelves, taken_shelves);
}

static int
exit_status(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void
test_the_last_member_removes_the_file(void **state)
{
	struct link_arena other;
	uint64_t identity;

	(void)state;
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	assert_int_equal(link_arena_join(&other, path, SIZE), 0);
	identity = self.identity;
	assert_int_equal(other.identity, identity);
	assert_int_not_equal(other.seat, self.seat);
	link_arena_leave(&self);
	assert_int_equal(access(path, F_OK), 0);
	link_arena_leave(&other);
	assert_int_not_equal(access(path, F_OK), 0);
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	assert_int_not_equal(self.identity, identity);
	link_arena_leave(&self);
}

static void
test_another_file_is_left_alone(void **state)
{
	const int fd = open(path, O_RDWR | O_CREAT, 0600);
	struct stat file;

	(void)state;
	assert_int_equal(ftruncate(fd, 4096), 0);
	assert_int_equal(link_arena_join(&self, path, SIZE), -EPROTO);
	assert_true(stat(path, &file) == 0 && file.st_size == 4096);
	assert_int_equal(unlink(path), 0);
	close(fd);
	assert_int_equal(link_arena_join(&self, "/proc/arena", SIZE), -EMEDIUMTYPE);
}

static void
test_an_arena_of_another_kind_is_replaced_once_its_members_are_dead(void **state)
{
	struct link_arena other;

	(void)state;
	assert_int_equal(link_arena_join(&other, path, 2 * SIZE), 0);
	assert_int_equal(link_arena_join(&self, path, SIZE), -EPROTO);
	tack_shm_region_unmap(&other.memory);
	close(other.locks);
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	link_arena_leave(&self);
}

static void
test_the_folder_says_who_may_join(void **state)
{
	static const mode_t modes[][2] = {
		{ 0755, 0600 }, { 0770, 0660 }, { 0777, 0666 }, { 01777, 0600 }
	};
	struct link_arena other;
	struct stat file;

	(void)state;
	for (size_t i = 0; i < sizeof(modes) / sizeof(modes[0]); i++) {
		assert_int_equal(chmod(folder, modes[i][0]), 0);
		assert_int_equal(link_arena_join(&self, path, SIZE), 0);
		assert_int_equal(stat(path, &file), 0);
		assert_int_equal(file.st_mode & ALLPERMS, modes[i][1]);
		if ((modes[i][0] & S_ISVTX) != 0 && chown(path, geteuid() + 1, -1) == 0)
			assert_int_equal(link_arena_join(&other, path, SIZE), -EUSERS);
		link_arena_leave(&self);
	}
	assert_int_equal(chmod(folder, 0700), 0);
}

static void
test_a_ring_is_free_once_both_ends_have_left(void **state)
{
	struct link_arena other;
	uint64_t offer;

	(void)state;
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	assert_int_equal(link_arena_join(&other, path, SIZE), 0);
	for (unsigned int i = 0; i < LINK_ARENA_SHELVES; i++)
		assert_int_equal(link_arena_claim(&self, i == 0), i);
	assert_int_equal(link_arena_accept(&other, link_arena_offer(&self, 1)), -ESTALE);
	offer = link_arena_offer(&self, 0);
	assert_int_equal(link_arena_accept(&other, offer), 0);
	assert_int_equal(link_arena_accept(&other, offer), -ESTALE);
	link_arena_release(&self, 0, false);
	assert_int_equal(link_arena_claim(&self, true), -ENOBUFS);
	link_arena_release(&other, 0, true);
	assert_int_equal(link_arena_claim(&self, true), 0);
	assert_int_equal(link_arena_accept(&other, offer), -ESTALE);
	link_arena_leave(&other);
	link_arena_leave(&self);
}

/* It leaves a child behind, which must not keep its seat. */
static void
die_in_a_trade(int stores, const int lives[2])
{
	struct link_shelf *stock, *ring;
	int started[2];
	char byte;

	if (link_arena_join(&self, path, SIZE) != 0 || pipe(started) != 0)
		_exit(1);
	stock = &self.head->shelves[link_arena_claim(&self, false)];
	ring = &self.head->shelves[link_arena_claim(&self, true)];
	link_trade(&stock->cells[7], &ring->cells[3], stock->cells[7], ring->cells[3]);
	if (stores > 0)
		stock->given[7] = stock->cells[7];
	if (stores > 1)
		stock->cells[7] = ring->cells[4];
	if (stores > 2)
		ring->cells[4] = stock->given[7];
	if (fork() == 0) {
		close(started[1]);
		close(lives[1]);
		_exit((int)read(lives[0], &byte, 1));
	}
	close(started[1]);
	_exit((int)read(started[0], &byte, 1));
}

static void
test_a_trade_that_stopped_halfway_is_undone(void **state)
{
	int lives[2];

	(void)state;
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	assert_int_equal(pipe(lives), 0);
	for (int stores = 0; stores <= 3; stores++) {
		const pid_t child = fork();

		if (child == 0)
			die_in_a_trade(stores, lives);
		assert_int_equal(exit_status(child), 0);
		assert_whole(0);
		assert_int_equal(self.undone, stores >= 2);
	}
	close(lives[0]);
	close(lives[1]);
	link_arena_leave(&self);
}

static int
fill_a_small_tmpfs(void)
{
	int shelf, last = -1;

	if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
	    mount("tack-test", folder, "tmpfs", 0, "size=2m") != 0)
		return CANNOT;
	if (link_arena_join(&self, path, SIZE) != 0)
		return 1;
	while ((shelf = link_arena_claim(&self, false)) >= 0)
		last = shelf;
	for (uint32_t i = 0; i < (last + 1) * LINK_SHELF_CELLS; i++)
		memset(link_buffer(&self.buffers, i), 1, link_buffer_stride(&self.buffers));
	return shelf != -ENOSPC || last < 1;
}

static void
test_a_full_tmpfs_refuses_a_shelf_and_raises_no_signal(void **state)
{
	const pid_t child = fork();
	int status;

	(void)state;
	if (child == 0)
		_exit(fill_a_small_tmpfs());
	status = exit_status(child);
	if (status == CANNOT)
		skip();
	assert_int_equal(status, 0);
}

/* ---- A circle of members. `board` stands for their links. ---- */

static struct {
	_Atomic uint64_t offers[MEMBERS];
	_Atomic uint32_t heads[LINK_ARENA_SHELVES], tails[LINK_ARENA_SHELVES];
	_Atomic uint64_t trades, undone, spoiled;
} * board;

static struct link_shelf *stock;
static uint32_t held[LINK_SHELF_CELLS];
static uint64_t stamps[LINK_SHELF_CELLS]; /* what this member wrote in each of those buffers */

static void
stamp(uint32_t cell)
{
	static uint64_t serial;

	if (serial == 0)
		serial = (uint64_t)getpid() << 32;
	stamps[cell] = ++serial;
	memcpy(link_buffer(&self.buffers, held[cell]), &serial, sizeof(serial));
}

/* The trades stand alone in their loop, so that a signal often falls between two stores. */
static void
trade(int ring, uint32_t position, uint32_t count)
{
	const uint32_t first = random() % (LINK_SHELF_CELLS - BURST);

	for (uint32_t cell = first; cell < first + count; cell++)
		if (memcmp(link_buffer(&self.buffers, held[cell]), &stamps[cell],
			   sizeof(stamps[cell])) != 0)
			board->spoiled++;
	for (uint32_t cell = first; cell < first + count; cell++) {
		_Atomic uint32_t *slot =
			&self.head->shelves[ring].cells[position++ % LINK_SHELF_CELLS];
		const uint32_t taken = link_cell_read(slot);

		link_trade(&stock->cells[cell], slot, held[cell], taken);
		held[cell] = taken;
	}
	for (uint32_t cell = first; cell < first + count; cell++)
		stamp(cell);
	board->trades += count;
}

static int
claim(bool as_ring)
{
	const int shelf = link_arena_claim(&self, as_ring);

	board->undone += self.undone;
	self.undone = 0;
	return shelf;
}

/* Each end also stops at random, without a word to its neighbour. */
static int
leave_if_over(int ring, bool as_guest)
{
	const union link_users users = { .word = self.head->users[ring] };

	if (random() % 20000 != 0 && (users.joined == 0 || (users.owner != 0 && users.guest != 0)))
		return ring;
	link_arena_release(&self, ring, as_guest);
	return -1;
}

/* A timer's signal comes at any instruction, of a repair too, even on one processor. */
static void
schedule(int signal)
{
	const long nanoseconds = 1000 + random() % (random() % 2 == 0 ? 1500000 : 8000000);
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal };
	timer_t timer;

	if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
	    timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = nanoseconds },
			  NULL) != 0)
		_exit(1);
}

/* It also sends to itself, so that it trades all the time, whoever else is running. */
static void
be_member(int place)
{
	int in = -1, out = -1, own, shelf;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	srandom(getpid());
	schedule(SIGKILL);
	schedule(SIGSTOP);
	if (link_arena_join(&self, path, SIZE) != 0 || (shelf = claim(false)) < 0 ||
	    (own = claim(true)) < 0)
		_exit(1);
	stock = &self.head->shelves[shelf];
	for (uint32_t cell = 0; cell < LINK_SHELF_CELLS; cell++) {
		held[cell] = link_cell_read(&stock->cells[cell]);
		stamp(cell);
	}
	for (;;) {
		trade(own, random(), BURST);
		if (out < 0 && (out = claim(true)) >= 0) {
			board->heads[out] = board->tails[out] = 0;
			board->offers[place] = link_arena_offer(&self, out);
		}
		if (in < 0)
			in = link_arena_accept(&self, board->offers[(place + 1) % MEMBERS]);
		if (out >= 0 && board->heads[out] - board->tails[out] < LINK_SHELF_CELLS) {
			trade(out, board->heads[out], BURST);
			board->heads[out] += BURST;
		}
		if (in >= 0 && board->tails[in] != board->heads[in]) {
			trade(in, board->tails[in], BURST);
			board->tails[in] += BURST;
		}
		out = out < 0 ? out : leave_if_over(out, false);
		in = in < 0 ? in : leave_if_over(in, true);
	}
}

/* Returns the freezes. A frozen member stays so until its death, or the next member's event. */
static unsigned int
run_circle(unsigned int deaths)
{
	pid_t members[MEMBERS] = { 0 }, frozen = 0, pid;
	unsigned int freezes = 0;
	int status;

	while (deaths != 0) {
		for (int place = 0; place < MEMBERS; place++)
			if (members[place] == 0 && (members[place] = fork()) == 0)
				be_member(place);
		pid = waitpid(-1, &status, WUNTRACED);
		assert_false(pid < 0 || WIFEXITED(status));
		if (frozen != 0 && frozen != pid)
			kill(frozen, SIGCONT);
		frozen = WIFSTOPPED(status) ? pid : 0;
		freezes += frozen != 0;
		deaths -= frozen == 0;
		assert_true(frozen != 0 || WTERMSIG(status) == SIGKILL);
		for (int place = 0; frozen == 0 && place < MEMBERS; place++)
			members[place] = members[place] == pid ? 0 : members[place];
	}
	for (int place = 0; place < MEMBERS; place++)
		if (members[place] != 0)
			assert_int_equal(exit_status(members[place]), -SIGKILL);
	return freezes;
}

static void
test_no_buffer_is_lost_or_doubled_through_deaths_and_freezes(void **state)
{
	unsigned int deaths = 0, freezes = 0;

	(void)state;
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_int_equal(link_arena_join(&self, path, SIZE), 0);
	for (; deaths < DEATHS; deaths += DEATHS_A_CENSUS) {
		freezes += run_circle(DEATHS_A_CENSUS);
		assert_whole(0);
		assert_int_equal(board->spoiled, 0);
	}
	print_message("# %u deaths, %u freezes, %lu trades, %lu undone\n", deaths, freezes,
		      (unsigned long)board->trades, (unsigned long)(board->undone + self.undone));
	assert_true(board->trades > 0 && freezes > 0);
	link_arena_leave(&self);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_last_member_removes_the_file),
		cmocka_unit_test(test_another_file_is_left_alone),
		cmocka_unit_test(
			test_an_arena_of_another_kind_is_replaced_once_its_members_are_dead),
		cmocka_unit_test(test_the_folder_says_who_may_join),
		cmocka_unit_test(test_a_ring_is_free_once_both_ends_have_left),
		cmocka_unit_test(test_a_trade_that_stopped_halfway_is_undone),
		cmocka_unit_test(test_a_full_tmpfs_refuses_a_shelf_and_raises_no_signal),
		cmocka_unit_test(test_no_buffer_is_lost_or_doubled_through_deaths_and_freezes),
	};

	return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
