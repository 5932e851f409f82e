/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Takes and leaves a seat. All that needs the right to write the folder happens here.
 * For the thread that has the meeting.
 */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "folder.h"

/* A join starts again when another takes its seat first. */
#define JOIN_TRIES 100

/* Returns 0, -EROFS with the folder open, or another error. */
static int
open_folder(struct tack_shm_meeting *meeting, const char *name)
{
	char folder[TACK_SHM_LONG_PATH_SIZE];
	int error;

	*meeting = (struct tack_shm_meeting)TACK_SHM_NO_MEETING;
	meeting->user = geteuid();
	meeting->process = getpid();
	error = tack_shm_long_path(meeting->path, sizeof(meeting->path), name);
	if (error != 0)
		return error;
	snprintf(meeting->name, sizeof(meeting->name), "%s", name);
	memcpy(folder, meeting->path, sizeof(folder));
	if (strrchr(folder, '/')[1] == '\0')
		return -ENOTSOCK;
	if (strlen(strrchr(folder, '/')) + strlen(TACK_SHM_LONGEST_SUFFIX) > NAME_MAX)
		return -ENAMETOOLONG;
	strrchr(folder, '/')[1] = '\0';
	meeting->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (meeting->folder < 0 && errno == EACCES)
		meeting->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (meeting->folder < 0)
		return -errno;
	/* A sandbox may forbid the question; making the socket then answers it. */
	if (faccessat(meeting->folder, ".", W_OK | X_OK, AT_EACCESS) != 0 &&
	    (errno == EACCES || errno == EROFS))
		return -errno;
	return 0;
}

/* A child that was made without fork()'s handlers may have outlived the socket's maker. */
static bool
is_orphaned(const struct tack_shm_meeting *meeting, int seat)
{
	const int fd = tack_shm_seat_call(meeting, seat);
	const bool orphaned = fd >= 0 && tack_shm_maker_is_gone(fd);

	if (fd >= 0)
		close(fd);
	return orphaned;
}

/* Clears a stale seat. Returns EMPTY, TAKEN or an error. */
static int
inspect(const struct tack_shm_meeting *meeting, int seat, bool may_call, bool writable)
{
	struct stat file = { .st_uid = meeting->user };
	int state = tack_shm_seat_look(meeting, seat, &file);
	const bool alien =
		file.st_uid != meeting->user && tack_shm_folder_is_sticky(meeting->folder);

	if (state == TACK_SHM_SEAT_TAKEN && may_call && !alien && is_orphaned(meeting, seat))
		state = TACK_SHM_SEAT_STALE;
	if (state == TACK_SHM_SEAT_STALE) {
		const int error = writable ? tack_shm_seat_clear(meeting, seat, file.st_ino) : 0;

		if (error == 0)
			return TACK_SHM_SEAT_EMPTY;
		state = error;
	}
	return alien && state != -ENOTSOCK && state != -EADDRINUSE ? -EUSERS : state;
}

static int
choose_seat(struct tack_shm_meeting *meeting, bool writable)
{
	const int first = inspect(meeting, 0, true, writable);
	const int second = first < 0 ? first : inspect(meeting, 1, true, writable);

	if (first < 0)
		return first;
	if (first == TACK_SHM_SEAT_TAKEN && second == TACK_SHM_SEAT_TAKEN)
		return -EBUSY;
	/* In a sticky folder anybody can block the second seat, so do without. */
	if (first == TACK_SHM_SEAT_TAKEN && tack_shm_folder_is_sticky(meeting->folder) &&
	    (second == -EUSERS || second == -ENOTSOCK || second == -EADDRINUSE))
		return 0;
	if (second < 0 && (first == TACK_SHM_SEAT_TAKEN || second == -EUSERS)) {
		meeting->obstacle = TACK_SHM_SECOND_SEAT;
		return second;
	}
	return writable ? tack_shm_seat_take(meeting, first == TACK_SHM_SEAT_TAKEN) : 0;
}

bool
tack_shm_other_side_waits(const struct tack_shm_meeting *meeting)
{
	const int seat = !tack_shm_own_seat(meeting);

	return tack_shm_seat_is_waiting(meeting, seat) &&
	       inspect(meeting, seat, false, false) == TACK_SHM_SEAT_TAKEN;
}

/*
 * Whoever has the spare seat goes first, since it may have taken over and be unable to move. But if
 * the other side waits, it has not. Ask this before looking at the seat, to which it may be moving.
 */
static bool
is_behind_spare(const struct tack_shm_meeting *meeting)
{
	const int spare = TACK_SHM_SPARE_OF(tack_shm_own_seat(meeting));

	return meeting->listener < 0 &&
	       inspect(meeting, spare, false, false) == TACK_SHM_SEAT_TAKEN &&
	       !tack_shm_other_side_waits(meeting);
}

bool
tack_shm_meeting_has_turn(const struct tack_shm_meeting *meeting)
{
	return meeting->wait != TACK_SHM_STANDS_BY ||
	       (!is_behind_spare(meeting) &&
		inspect(meeting, tack_shm_own_seat(meeting), false, false) != TACK_SHM_SEAT_TAKEN);
}

/* It calls nobody, since it may look again and again, and a holder with a peer accepts no call. */
static int
choose_side_seat(struct tack_shm_meeting *meeting, bool writable)
{
	const int seat = tack_shm_own_seat(meeting), spare = TACK_SHM_SPARE_OF(seat);
	const int state = is_behind_spare(meeting) ? TACK_SHM_SEAT_TAKEN
						   : inspect(meeting, seat, false, writable);

	meeting->obstacle = seat == 0 ? "" : TACK_SHM_SECOND_SEAT;
	meeting->seat = seat;
	meeting->wait = state == TACK_SHM_SEAT_TAKEN ? TACK_SHM_STANDS_BY : TACK_SHM_AWAITS_PEER;
	if (state < 0 || !writable)
		return state < 0 ? state : 0;
	if (state == TACK_SHM_SEAT_EMPTY)
		return tack_shm_seat_take(meeting, seat);
	/* Without the spare seat it can still call, and take the seat when that is free. */
	if (inspect(meeting, spare, false, true) == TACK_SHM_SEAT_EMPTY)
		tack_shm_seat_take(meeting, spare);
	return 0;
}

static int
conclude(struct tack_shm_meeting *meeting, int error)
{
	if (error != 0 && meeting->folder >= 0) {
		close(meeting->folder);
		meeting->folder = -1;
	}
	return error == -EEXIST ? -EBUSY : error;
}

int
tack_shm_meeting_sit(struct tack_shm_meeting *meeting, const char *name, enum tack_shm_side side)
{
	int error = open_folder(meeting, name);
	const bool writable = error == 0;

	meeting->side = side;
	if (error == -ENOENT && side != TACK_SHM_ANY_SIDE) {
		meeting->wait = TACK_SHM_AWAITS_FOLDER;
		return 0;
	}
	if (error != 0 && (error != -EROFS || meeting->folder < 0))
		return conclude(meeting, error);
	error = -EEXIST;
	for (int tries = 0; tries < JOIN_TRIES && error == -EEXIST; tries++)
		error = side == TACK_SHM_ANY_SIDE ? choose_seat(meeting, writable)
						  : choose_side_seat(meeting, writable);
	return conclude(meeting, error);
}

void
tack_shm_meeting_tend(struct tack_shm_meeting *meeting)
{
	const int seat = tack_shm_own_seat(meeting);

	if (meeting->wait != TACK_SHM_STANDS_BY || meeting->process != getpid() ||
	    is_behind_spare(meeting) || inspect(meeting, seat, false, true) != TACK_SHM_SEAT_EMPTY)
		return;
	if ((meeting->listener >= 0 ? tack_shm_seat_move(meeting, seat)
				    : tack_shm_seat_take(meeting, seat)) == 0)
		meeting->wait = TACK_SHM_AWAITS_PEER;
}

int
tack_shm_meeting_host(struct tack_shm_meeting *meeting, const char *name)
{
	int error = open_folder(meeting, name);

	if (error == 0)
		error = inspect(meeting, 0, false, true);
	if (error >= 0)
		error = error == TACK_SHM_SEAT_TAKEN ? -EBUSY : tack_shm_seat_take(meeting, 0);
	return conclude(meeting, error);
}

void
tack_shm_meeting_rise(struct tack_shm_meeting *meeting)
{
	struct stat file;

	/* The seat is not a forked child's to give up. */
	if (meeting->listener >= 0 && meeting->process == getpid()) {
		tack_shm_seat_clear(meeting, meeting->seat, meeting->inode);
		for (int seat = 0; seat < TACK_SHM_SPARE_OF(TACK_SHM_SEATS); seat++)
			if (tack_shm_seat_look(meeting, seat, &file) == TACK_SHM_SEAT_STALE)
				tack_shm_seat_clear(meeting, seat, file.st_ino);
	}
	if (meeting->listener >= 0)
		close(meeting->listener);
	if (meeting->folder >= 0)
		close(meeting->folder);
	meeting->listener = meeting->folder = -1;
}
