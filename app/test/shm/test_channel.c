/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* lib/shm: meeting, messages and regions. */

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include <tack_shm.h>

static char folder[32];

static int
make_folder(void **state)
{
	(void)state;
	snprintf(folder, sizeof(folder), "/tmp/tack-test-XXXXXX");
	return mkdtemp(folder) == NULL || setenv("TACK_RUNTIME_DIR", folder, 1) != 0;
}

/* Fails if a test left a file behind. */
static int
remove_folder(void **state)
{
	(void)state;
	return rmdir(folder);
}

static int
join(struct tack_shm_meeting *meeting, const char *name)
{
	return tack_shm_meeting_join(meeting, name, TACK_SHM_ANY_SIDE, 1);
}

static void
meet(struct tack_shm_meeting ends[2], int sockets[2])
{
	char word;

	assert_int_equal(join(&ends[0], "link"), 0);
	assert_int_equal(join(&ends[1], "link"), 0);
	assert_int_equal(tack_shm_meeting_try(&ends[1]), -EAGAIN);
	sockets[0] = tack_shm_meeting_try(&ends[0]);
	assert_int_equal(write(sockets[0], "", 1), 1);
	sockets[1] = tack_shm_meeting_try(&ends[1]);
	assert_int_equal(read(sockets[1], &word, 1), 1);
}

static void
part(struct tack_shm_meeting ends[2], int sockets[2])
{
	for (int i = 0; i < 2; i++) {
		close(sockets[i]);
		tack_shm_meeting_leave(&ends[i]);
	}
}

static void
two_meet_and_a_third_is_refused(void **state)
{
	struct tack_shm_meeting ends[2], third;
	struct tack_shm_peer peer;
	int sockets[2];

	(void)state;
	meet(ends, sockets);
	assert_int_equal(join(&third, "link"), -EBUSY);
	assert_int_equal(tack_shm_identify(sockets[0], &peer), 0);
	assert_int_equal(peer.pid, getpid());
	assert_true(peer.same_user && peer.alike);
	part(ends, sockets);
}

static void
a_dead_end_leaves_its_seat(void **state)
{
	struct tack_shm_meeting ends[2];
	pid_t child = fork();
	int sockets[2], status;

	(void)state;
	if (child == 0)
		_exit(join(&ends[0], "link") != 0 || tack_shm_meeting_try(&ends[0]) != -EAGAIN);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	meet(ends, sockets);
	part(ends, sockets);
}

static void
bad_places_are_refused(void **state)
{
	struct tack_shm_meeting meeting;
	char name[TACK_SHM_LONG_PATH_SIZE];

	(void)state;
	memset(name, 'x', sizeof(name) - 1);
	name[sizeof(name) - 1] = '\0';
	assert_int_equal(join(&meeting, name), -ENAMETOOLONG);
	snprintf(name, sizeof(name), "%s/missing/link", folder);
	assert_int_equal(join(&meeting, name), -ENOENT);
	snprintf(name, sizeof(name), "%s/precious", folder);
	close(creat(name, S_IRWXU));
	assert_int_equal(join(&meeting, name), -ENOTSOCK);
	assert_int_equal(unlink(name), 0);
	assert_int_equal(chmod(folder, S_IRWXU | S_IXOTH), 0);
	assert_int_equal(join(&meeting, "link"), -EPERM);
	assert_string_equal(meeting.path, folder);
}

static void
messages_carry_memory_and_outlive_their_sender(void **state)
{
	struct tack_shm_region made, seen;
	struct tack_shm_meeting ends[2];
	struct tack_shm_fds fds;
	int sockets[2], fd = tack_shm_region_create(&made, "test", 8192);
	char text[8];

	(void)state;
	meet(ends, sockets);
	assert_int_equal(tack_shm_receive(sockets[1], text, sizeof(text), &fds), -EAGAIN);
	assert_int_equal(tack_shm_send(sockets[1], "unread", 7, NULL, 0), 0);
	assert_int_equal(tack_shm_send(sockets[0], "far too long", 13, &fd, 1), 0);
	assert_int_equal(tack_shm_send(sockets[0], "rings", 6, &fd, 1), 0);
	close(sockets[0]);
	sockets[0] = -1;
	assert_int_equal(tack_shm_receive(sockets[1], text, sizeof(text), &fds), -EMSGSIZE);
	assert_int_equal(fds.count, 0);
	assert_int_equal(tack_shm_receive(sockets[1], text, sizeof(text), &fds), 6);
	assert_int_equal(fds.count, 1);
	assert_int_equal(tack_shm_region_attach(&seen, fds.fds[0], 8193), -EPERM);
	assert_int_equal(tack_shm_region_attach(&seen, fds.fds[0], 8192), 0);
	made.base[8191] = 42;
	assert_int_equal(seen.base[8191], 42);
	assert_int_equal(ftruncate(fds.fds[0], 0), -1);
	tack_shm_fds_close(&fds);
	assert_int_equal(tack_shm_receive(sockets[1], text, sizeof(text), &fds), -EPIPE);
	assert_int_equal(tack_shm_send(sockets[1], "late", 5, NULL, 0), -EPIPE);
	tack_shm_region_unmap(&seen);
	tack_shm_region_unmap(&made);
	close(fd);
	part(ends, sockets);
}

static void
pieces_lie_back_to_back(void **state)
{
	const size_t page = (size_t)sysconf(_SC_PAGESIZE);
	struct tack_shm_piece pieces[] = { { 2 * page, page }, { 0, page } };
	int fd = memfd_create("test", 0), fds[] = { fd, fd };
	struct tack_shm_region region;

	(void)state;
	assert_int_equal(ftruncate(fd, 3 * page), 0);
	assert_int_equal(pwrite(fd, "a", 1, 0) + pwrite(fd, "c", 1, 2 * page), 2);
	assert_int_equal(tack_shm_region_attach(&region, fd, page), -EPERM);
	assert_int_equal(tack_shm_region_assemble(&region, fds, pieces, 2, false), 0);
	assert_int_equal(region.base[0], 'c');
	assert_int_equal(region.base[page], 'a');
	assert_int_equal(tack_shm_region_blank(&region, page, 2 * page), -EINVAL);
	assert_int_equal(tack_shm_region_blank(&region, 0, page), 0);
	assert_int_equal(region.base[0], 0);
	assert_int_equal(region.base[page], 'a');
	tack_shm_region_unmap(&region);
	pieces[0].length = 2 * page;
	assert_int_equal(tack_shm_region_assemble(&region, fds, pieces, 2, false), -EINVAL);
	close(fd);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		IN_FOLDER(two_meet_and_a_third_is_refused),
		IN_FOLDER(a_dead_end_leaves_its_seat),
		IN_FOLDER(bad_places_are_refused),
		IN_FOLDER(messages_carry_memory_and_outlive_their_sender),
		cmocka_unit_test(pieces_lie_back_to_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
