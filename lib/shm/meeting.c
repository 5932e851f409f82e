/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Two equal ends find each other. Each listens in its seat from join to leave, and the later one
 * calls the earlier as it joins. That connection, the line, lasts until one of them leaves. So the
 * kernel notes who each is at its join, and neither needs the folder again. A meeting belongs to
 * one thread at a time.
 *
 * An end that is trying puts an offer on the line: half of a socket pair. The other takes it up by
 * speaking on it. If two offers cross, the caller's holds.
 *
 * An end that stands by also calls as it joins. Its call waits, unaccepted, until the other side's
 * line ends, so it needs no privilege to take over. It speaks only once no other end has its side,
 * so there is never a second pair; and a line to one that does not speak is given up.
 */

#include <errno.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "folder.h"

/* Calls or offers in one try, so that a flood of them cannot keep the caller. */
#define TRY_STEPS 64
/* For which a line may seem misplaced, as while a dying end's sockets close one by one. */
#define DOUBT_MS 100

static void
hang_up(const struct tack_shm_meeting *meeting, int *socket)
{
	if (*socket >= 0 && meeting->process == getpid())
		tack_shm_hang_up(*socket);
	else if (*socket >= 0)
		close(*socket);
	*socket = -1;
}

static int
hand_over(int *socket)
{
	const int fd = *socket;

	*socket = -1;
	return fd;
}

static short
events_of(int socket)
{
	struct pollfd events = { socket, POLLIN, 0 };

	return poll(&events, 1, 0) > 0 ? events.revents : 0;
}

static void
set_line(struct tack_shm_meeting *meeting, int line, bool called)
{
	hang_up(meeting, &meeting->offer);
	hang_up(meeting, &meeting->line);
	meeting->line = line;
	meeting->called = called;
	meeting->answered = meeting->offered = false;
	meeting->doubted_at = 0;
}

/* A side's spare seat comes after its own, and so is called only if nobody is there. */
static bool
may_call(const struct tack_shm_meeting *meeting, int seat)
{
	if (meeting->side == TACK_SHM_ANY_SIDE)
		return seat < TACK_SHM_SEATS && seat != meeting->seat;
	return meeting->folder >= 0 && seat % TACK_SHM_SEATS != tack_shm_own_seat(meeting);
}

/* Whoever has a seat could write the folder, so only a sticky one leaves anything to check. */
static int
call(struct tack_shm_meeting *meeting)
{
	int result = -EAGAIN;

	for (int seat = 0; seat < TACK_SHM_SPARE_OF(TACK_SHM_SEATS) && meeting->line < 0; seat++) {
		const int fd =
			may_call(meeting, seat) ? tack_shm_seat_call(meeting, seat) : -EAGAIN;

		if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS ||
		    (fd == -EACCES && meeting->listener < 0))
			result = fd;
		if (fd < 0)
			continue;
		if (tack_shm_maker_is_gone(fd) ||
		    (tack_shm_folder_is_sticky(meeting->folder) &&
		     !tack_shm_folder_admits(meeting->folder, meeting->user, fd))) {
			close(fd);
			continue;
		}
		set_line(meeting, fd, true);
		meeting->called_seat = seat;
	}
	return meeting->line >= 0 ? 0 : result;
}

/* If both have called at once, the first seat gives way. */
static bool
takes_calls(const struct tack_shm_meeting *meeting)
{
	return meeting->listener >= 0 && !meeting->held_back &&
	       (meeting->line < 0 ||
		(meeting->seat % TACK_SHM_SEATS == 0 && meeting->called && !meeting->answered));
}

static int
take_calls(struct tack_shm_meeting *meeting)
{
	for (int i = 0; i < TRY_STEPS && takes_calls(meeting); i++) {
		const int fd = tack_shm_close_on_fork(tack_shm_accept(meeting->listener));
		struct tack_shm_peer caller;

		if (fd < 0)
			return fd == -EAGAIN ? 0 : fd;
		if ((events_of(fd) & POLLHUP) != 0) {
			close(fd);
		} else if (tack_shm_folder_admits(meeting->folder, meeting->user, fd)) {
			set_line(meeting, fd, false);
		} else {
			if (tack_shm_identify(fd, &caller) == 0)
				meeting->refused = caller.uid;
			close(fd);
		}
	}
	return 0;
}

/* Returns the socket of an offer that holds, -EAGAIN, or an error. */
static int
take_offer(struct tack_shm_meeting *meeting)
{
	for (int i = 0; i < TRY_STEPS; i++) {
		uint64_t greeting = 0;
		ssize_t size = recv(meeting->line, &greeting, sizeof(greeting),
				    MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
		struct tack_shm_fds fds;

		if (size > 0 && (size != sizeof(greeting) || greeting != meeting->greeting))
			return hand_over(&meeting->line);
		if (size < 0 && errno == ECONNRESET)
			continue;
		if (size < 0 && errno == EAGAIN)
			break;
		size = tack_shm_receive(meeting->line, &greeting, sizeof(greeting), &fds);
		if (size < 0)
			return (int)size;
		meeting->answered = true;
		if (fds.count == 1 && (events_of(fds.fds[0]) & POLLHUP) == 0 &&
		    !(meeting->called && meeting->offer >= 0)) {
			hang_up(meeting, &meeting->offer);
			return tack_shm_close_on_fork(fds.fds[0]);
		}
		tack_shm_fds_close(&fds);
	}
	return -EAGAIN;
}

static int
make_offer(struct tack_shm_meeting *meeting)
{
	const bool first = !meeting->offered;
	int ends[2], error;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
		return -errno;
	ends[0] = tack_shm_close_on_fork(ends[0]);
	error = ends[0] < 0 ? ends[0]
			    : tack_shm_send(meeting->line, &meeting->greeting,
					    sizeof(meeting->greeting), &ends[1], 1);
	close(ends[1]);
	if (error != 0) {
		if (ends[0] >= 0)
			close(ends[0]);
		return error;
	}
	meeting->offered = true;
	/*
	 * One who was waiting before there was a line could not say so on it. With sides
	 * it may have another line first, which it gives up only if this end is seen to wait.
	 */
	if (first && meeting->called && !meeting->answered && meeting->side == TACK_SHM_ANY_SIDE &&
	    tack_shm_seat_is_waiting(meeting, meeting->called_seat))
		return ends[0];
	meeting->offer = ends[0];
	return -EAGAIN;
}

static int
use_line(struct tack_shm_meeting *meeting)
{
	const short events = meeting->offer < 0 ? 0 : events_of(meeting->offer);
	int result;

	tack_shm_identify(meeting->line, &meeting->peer);
	if ((events & POLLHUP) != 0) {
		hang_up(meeting, &meeting->offer);
	} else if (events != 0) {
		meeting->answered = true;
		return hand_over(&meeting->offer);
	}
	result = take_offer(meeting);
	/* An offer that was declined is not made again at once, or the two would spin. */
	if (result == -EAGAIN && meeting->offer < 0 && events == 0)
		result = make_offer(meeting);
	if (result != -EPIPE)
		return result;
	set_line(meeting, -1, false);
	return -EAGAIN;
}

/* One with a side but no socket looks afresh, since its folder may come or be replaced. */
static bool
has_lost_its_place(const struct tack_shm_meeting *meeting)
{
	if (meeting->listener >= 0)
		return tack_shm_seat_is_lost(meeting);
	return meeting->side != TACK_SHM_ANY_SIDE;
}

/* Operators and cleaners of /tmp remove files, and a program may fork to become a daemon. */
static int
restore_seat(struct tack_shm_meeting *meeting)
{
	const bool forked = meeting->process != getpid();
	struct tack_shm_meeting fresh;
	int error;

	if (forked)
		set_line(meeting, -1, false);
	else if (!has_lost_its_place(meeting))
		return 0;
	/* To another user a plain name means another folder. */
	error = tack_shm_meeting_sit(
		&fresh, meeting->user == geteuid() ? meeting->name : meeting->path, meeting->side);
	if (error != 0)
		return meeting->line >= 0 ? 0 : error;
	/* The folder is needed to admit callers. */
	if (fresh.folder < 0 && meeting->line >= 0)
		return 0;
	tack_shm_meeting_rise(meeting);
	meeting->folder = fresh.folder;
	meeting->listener = fresh.listener;
	meeting->seat = fresh.seat;
	meeting->wait = fresh.wait;
	meeting->inode = fresh.inode;
	meeting->user = fresh.user;
	meeting->process = fresh.process;
	meeting->waiting = false;
	return 0;
}

static void
show_waiting(struct tack_shm_meeting *meeting, bool waiting)
{
	if (meeting->waiting != waiting && meeting->listener >= 0 && meeting->process == getpid())
		tack_shm_seat_show_waiting(meeting, waiting);
	meeting->waiting = waiting;
}

int
tack_shm_meeting_join(struct tack_shm_meeting *meeting, const char *name, enum tack_shm_side side,
		      uint64_t greeting)
{
	int error = tack_shm_meeting_sit(meeting, name, side);

	if (error != 0)
		return error;
	meeting->greeting = greeting;
	error = call(meeting);
	if (error == 0 || error == -EAGAIN)
		return 0;
	tack_shm_meeting_rise(meeting);
	return error;
}

/*
 * Calls are accepted in their order, which need not be that of the turns. Either end of such a line
 * may be the one that notices, since the other may be suspended.
 */
static bool
line_seems_misplaced(const struct tack_shm_meeting *meeting)
{
	if (meeting->side == TACK_SHM_ANY_SIDE || meeting->line < 0)
		return false;
	if (meeting->held_back)
		return events_of(meeting->line) != 0;
	if (meeting->answered || (meeting->called && meeting->called_seat < TACK_SHM_SEATS))
		return false;
	return tack_shm_other_side_waits(meeting) && events_of(meeting->line) == 0 &&
	       events_of(meeting->offer) == 0;
}

static void
drop_misplaced_line(struct tack_shm_meeting *meeting)
{
	struct timespec time;
	uint64_t now;

	if (!line_seems_misplaced(meeting)) {
		meeting->doubted_at = 0;
		return;
	}
	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * UINT64_C(1000) + time.tv_nsec / 1000000;
	if (meeting->doubted_at == 0)
		meeting->doubted_at = now;
	else if (now - meeting->doubted_at >= DOUBT_MS)
		set_line(meeting, -1, false);
}

int
tack_shm_meeting_try(struct tack_shm_meeting *meeting)
{
	int result = restore_seat(meeting);

	if (result != 0)
		return result;
	if (meeting->line >= 0 && tack_shm_maker_is_gone(meeting->line))
		set_line(meeting, -1, false);
	tack_shm_meeting_tend(meeting);
	meeting->held_back = !tack_shm_meeting_has_turn(meeting);
	drop_misplaced_line(meeting);
	if (meeting->held_back) {
		tack_shm_meeting_pause(meeting);
		return -EAGAIN;
	}
	result = take_calls(meeting);
	if (result == 0 && meeting->line < 0)
		result = call(meeting);
	if (result == 0)
		result = use_line(meeting);
	show_waiting(meeting, result < 0);
	return result;
}

bool
tack_shm_meeting_watch(const struct tack_shm_meeting *meeting,
		       struct pollfd events[TACK_SHM_MEETING_EVENTS])
{
	events[0] = (struct pollfd){ takes_calls(meeting) ? meeting->listener : -1, POLLIN, 0 };
	events[1] = (struct pollfd){ meeting->held_back ? -1 : meeting->line, POLLIN, 0 };
	events[2] = (struct pollfd){ meeting->offer, POLLIN, 0 };
	if (meeting->held_back || meeting->doubted_at != 0)
		return false;
	return meeting->line >= 0 ? meeting->offer >= 0 : meeting->listener >= 0;
}

void
tack_shm_meeting_pause(struct tack_shm_meeting *meeting)
{
	hang_up(meeting, &meeting->offer);
	show_waiting(meeting, false);
}

void
tack_shm_meeting_leave(struct tack_shm_meeting *meeting)
{
	tack_shm_meeting_rise(meeting);
	set_line(meeting, -1, false);
}
