/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A channel between two processes: meeting by name, messages that carry descriptors, and shared
 * memory. No call blocks, raises a signal or logs. Failures are negative errno values.
 * An object belongs to one thread at a time.
 */

#ifndef TACK_SHM_H
#define TACK_SHM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TACK_SHM_PATH_SIZE 108 /* what a Unix socket's address holds */
#define TACK_SHM_MAX_FDS 253   /* what the kernel passes in one message */

/* As strerror(), for a negative errno from here. A shortage is named with its limit. */
const char *tack_shm_strerror(int error);

/* ---- Memory, none of which goes into a core file ---- */

/* Contiguous address space; all zero when nothing is mapped. */
struct tack_shm_region {
	uint8_t *base;
	size_t size;
};

/* A part of a file. */
struct tack_shm_piece {
	uint64_t offset;
	uint64_t length;
};

/*
 * Maps new zeroed memory, sealed at its size. Returns its descriptor, for the caller to close.
 * -EFBIG: the size exceeds RLIMIT_FSIZE.
 */
int tack_shm_region_create(struct tack_shm_region *region, const char *label, size_t size);

/* The same, but maps nothing. */
int tack_shm_file_create(const char *label, size_t size);

/* Maps memory that a peer created. -EPERM if touching it could ever fault. Leaves fd open. */
int tack_shm_region_attach(struct tack_shm_region *region, int fd, size_t size);

/* Maps pieces of files back to back. They are not sealed, so their owner must be trusted. */
int tack_shm_region_assemble(struct tack_shm_region *region, const int *fds,
			     const struct tack_shm_piece *pieces, unsigned int count,
			     bool writable);

/* Lets go of a part of the files, leaving private zeroes there. Others may be reading it. */
int tack_shm_region_blank(const struct tack_shm_region *region, size_t offset, size_t length);

/*
 * Asks for a part to lie on a NUMA node, whoever touches it; a negative node asks nothing. Pages
 * that another process has mapped already stay where they are. Only a hint.
 */
void tack_shm_region_place(const struct tack_shm_region *region, size_t offset, size_t length,
			   int node);

/* The same, and faults the part in. */
void tack_shm_region_prepare(const struct tack_shm_region *region, size_t offset, size_t length,
			     int node);

void tack_shm_region_unmap(struct tack_shm_region *region);

/* ---- Sockets ---- */

/*
 * The socket path for a name. A name with a slash is that path. Others lie in a folder that only
 * the user can enter, made if need be: $TACK_RUNTIME_DIR, else /run/tack for root, else
 * /tmp/tack-UID. -EPERM: others can enter the folder, whose name is then left in path.
 */
int tack_shm_path(char path[TACK_SHM_PATH_SIZE], const char *name);

/* Replaces any socket at the path; the folder's permissions decide who may connect. */
int tack_shm_listen(const char *path, int backlog);
/* These return a connected socket, or -EAGAIN when nobody is there yet. */
int tack_shm_accept(int listener);
int tack_shm_connect(const char *path);

struct tack_shm_peer {
	pid_t pid; /* 0 if not visible from here */
	uid_t uid;
	bool same_user;
	bool same_pid_namespace;
};

/* Who is at the other end, by the kernel's word. */
int tack_shm_identify(int socket, struct tack_shm_peer *peer);

struct tack_shm_fds {
	unsigned int count;
	int fds[TACK_SHM_MAX_FDS];
};

/* Sends one whole message. Returns 0, -EAGAIN if the socket is full, -EPIPE if the peer left. */
int tack_shm_send(int socket, const void *message, size_t size, const int *fds,
		  unsigned int fd_count);

/*
 * Returns the size of the next message. -EAGAIN: none. -EPIPE: the peer has left and all that it
 * sent has been read. -EMSGSIZE: too long, and cut short. -EMFILE: its descriptors did not fit.
 * After a failure `fds` is empty.
 */
ssize_t tack_shm_receive(int socket, void *message, size_t room, struct tack_shm_fds *fds);

/* Closes those that are not negative. */
void tack_shm_fds_close(struct tack_shm_fds *fds);

/* ---- Meeting ---- */

/*
 * A place with two seats. The kernel frees a seat when its holder dies, so either end may come
 * first, go and return, and nothing needs cleaning up.
 */
struct tack_shm_meeting {
	char name[TACK_SHM_PATH_SIZE];
	char path[TACK_SHM_PATH_SIZE];
	int seats;    /* the file on which seats are locks */
	int listener; /* -1 unless waiting in seat 0 */
	int seat;
};

/* Takes a seat. -EBUSY: both are taken. -ENOTSOCK: the path is some other file. */
int tack_shm_meeting_join(struct tack_shm_meeting *meeting, const char *name);

/*
 * Returns a socket to the other seat if its holder is also trying, or -EAGAIN. Try again when
 * `listener` is readable, and in any case a little later. If somebody has removed the meeting's
 * files it joins again, and can fail as a join does.
 */
int tack_shm_meeting_try(struct tack_shm_meeting *meeting);

/* Stops trying, and keeps the seat. */
void tack_shm_meeting_pause(struct tack_shm_meeting *meeting);

/* The last to leave removes the files. */
void tack_shm_meeting_leave(struct tack_shm_meeting *meeting);

#endif /* TACK_SHM_H */
