/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The folder of a meeting: the sockets that Tack makes there, and whom it admits.
 * For the thread that has the meeting.
 */

#ifndef TACK_SHM_FOLDER_H
#define TACK_SHM_FOLDER_H

#include <sys/stat.h>

#include "tack_shm.h"

#define TACK_SHM_SEATS 2

/*
 * Behind each seat is a spare one, where one end that stands by listens. So it can be called after
 * its turn has come, even if by then it may no longer write the folder.
 */
#define TACK_SHM_SPARE_OF(seat) ((seat) + TACK_SHM_SEATS)
#define TACK_SHM_SPARE_SEAT ".next"
#define TACK_SHM_LONGEST_SUFFIX TACK_SHM_SECOND_SEAT TACK_SHM_SPARE_SEAT

/* For an end with a side. */
static inline int
tack_shm_own_seat(const struct tack_shm_meeting *meeting)
{
	return meeting->side == TACK_SHM_SIDE_B;
}

/* seat.c */

enum tack_shm_seat_state {
	TACK_SHM_SEAT_EMPTY,
	TACK_SHM_SEAT_STALE,
	TACK_SHM_SEAT_TAKEN,
};

/* Returns the state, or -ENOTSOCK or -EADDRINUSE for a file that Tack did not make. */
int tack_shm_seat_look(const struct tack_shm_meeting *meeting, int seat, struct stat *file);
/* Connects, or returns -EAGAIN. */
int tack_shm_seat_call(const struct tack_shm_meeting *meeting, int seat);
/* Listens there, and notes that in the meeting. -EEXIST: the seat is not empty. */
int tack_shm_seat_take(struct tack_shm_meeting *meeting, int seat);
/* Renames this end's socket, whose callers stay. -EEXIST: the seat is not empty. */
int tack_shm_seat_move(struct tack_shm_meeting *meeting, int seat);
/* Removes the socket if it is still that file. */
int tack_shm_seat_clear(const struct tack_shm_meeting *meeting, int seat, ino_t inode);
/* Whether newcomers can no longer find this end's socket. */
bool tack_shm_seat_is_lost(const struct tack_shm_meeting *meeting);
/* A hint to newcomers, which an end without its first privileges may fail to keep true. */
void tack_shm_seat_show_waiting(const struct tack_shm_meeting *meeting, bool waiting);
bool tack_shm_seat_is_waiting(const struct tack_shm_meeting *meeting, int seat);

/* join.c: the parts of joining and leaving that concern the seat. */

int tack_shm_meeting_sit(struct tack_shm_meeting *meeting, const char *name,
			 enum tack_shm_side side);
void tack_shm_meeting_rise(struct tack_shm_meeting *meeting);
/* False while another end has its side. */
bool tack_shm_meeting_has_turn(const struct tack_shm_meeting *meeting);
/* Whether the holder of the other side's seat is trying, and has nobody. */
bool tack_shm_other_side_waits(const struct tack_shm_meeting *meeting);

/* socket.c */

/* Whether the process at the other end is known to have ended. */
bool tack_shm_maker_is_gone(int socket);

/* admit.c */

bool tack_shm_folder_is_sticky(int folder);
/* Whether the process that made the connection could write the folder then. `user` is ours. */
bool tack_shm_folder_admits(int folder, uid_t user, int socket);

#endif /* TACK_SHM_FOLDER_H */
