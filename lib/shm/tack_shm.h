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

#include <linux/futex.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TACK_SHM_PATH_SIZE 108	     /* what a Unix socket's address holds */
#define TACK_SHM_LONG_PATH_SIZE 1024 /* of a meeting, which goes by way of /proc */
#define TACK_SHM_MAX_FDS 253	     /* what the kernel passes in one message */

/* As strerror(), for a failure from here other than a socket's -EAGAIN. It names the cause. */
const char *tack_shm_strerror(int error);

/*
 * Keeps a descriptor from the children of fork(), until it is closed in the usual way. Returns it,
 * or closes it and fails. A negative one is passed through.
 */
int tack_shm_close_on_fork(int fd);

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

/* Maps the start of any file. It is not sealed, so whoever can open it must be trusted. */
int tack_shm_region_map(struct tack_shm_region *region, int fd, size_t size);

/* As tack_shm_region_create(), but nobody who is given the descriptor can write the memory. */
int tack_shm_region_publish(struct tack_shm_region *region, const char *label, size_t size);

/* As tack_shm_region_attach(), to read such memory. */
int tack_shm_region_view(struct tack_shm_region *region, int fd, size_t size);

/* Maps private zeroes. */
int tack_shm_region_reserve(struct tack_shm_region *region, size_t size);

/* Maps pieces of files back to back. They are not sealed, so their owner must be trusted. */
int tack_shm_region_assemble(struct tack_shm_region *region, const int *fds,
			     const struct tack_shm_piece *pieces, unsigned int count,
			     bool writable);

/* Lets go of a part of the files, leaving private zeroes there. Others may be reading it. */
int tack_shm_region_blank(const struct tack_shm_region *region, size_t offset, size_t length);

/* Lets go of the whole pages in a part, which nothing may touch again. The addresses stay taken. */
int tack_shm_region_forsake(const struct tack_shm_region *region, size_t offset, size_t length);

/* Frees the whole pages in a part of shared memory. Every process then finds zeroes there. */
void tack_shm_region_empty(const struct tack_shm_region *region, size_t offset, size_t length);

/*
 * Asks for a part to lie on a NUMA node, whoever touches it; a negative node asks nothing. Pages
 * that another process has mapped already stay where they are. Only a hint.
 */
void tack_shm_region_set_node(const struct tack_shm_region *region, size_t offset, size_t length,
			      int node);

/* Faults a part in. Until then, or until it is touched, it takes no memory, even if locked. */
void tack_shm_region_prepare(const struct tack_shm_region *region, size_t offset, size_t length);

void tack_shm_region_unmap(struct tack_shm_region *region);

/*
 * A lifeline gives early word of a peer's death. The kernel closes a dead process's socket only
 * after it has freed all its memory, which can take hundreds of milliseconds, and never if a child
 * has inherited it. But it marks a thread's robust futexes first. So a thread holds one: the last
 * word of a shared region. The list that names it stays private, since a peer could rewrite a
 * pthread mutex's.
 */
struct tack_shm_lifeline {
	struct robust_list_head head;
	struct robust_list entry;
};

/* The calling thread must use no robust mutex, and the lifeline must outlive it. */
void tack_shm_lifeline_hold(struct tack_shm_lifeline *line, const struct tack_shm_region *region);

/* On any thread, before the region is unmapped. */
void tack_shm_lifeline_release(struct tack_shm_lifeline *line);

/* Whether the thread that held the lifeline in a peer's region has died. */
bool tack_shm_lifeline_is_cut(const struct tack_shm_region *region);

/* ---- Sockets ---- */

/*
 * The socket path for a name. A name with a slash is that path. Others lie in a folder that only
 * the user can enter, made if need be: $TACK_RUNTIME_DIR, else /run/tack for root, else
 * /tmp/tack-UID. -EPERM: others can enter the folder, whose name is then left in path.
 */
int tack_shm_path(char path[TACK_SHM_PATH_SIZE], const char *name);

/* The same, with room for `size` bytes. */
int tack_shm_long_path(char *path, size_t size, const char *name);

/* Whether the folder's mode or access list lets that user write it. NGROUPS_MAX + 1 groups at most.
 */
bool tack_shm_folder_lets_write(int folder, uid_t user, const gid_t *groups, size_t group_count);

/* These return a connected socket, or -EAGAIN when nobody is there yet. */
int tack_shm_accept(int listener);
int tack_shm_connect(const char *path);

/* Closes a socket so that the peer sees it, whoever else has a copy. What was sent still arrives.
 */
void tack_shm_hang_up(int socket);

struct tack_shm_peer {
	pid_t pid; /* 0 if not visible from here */
	uid_t uid;
	bool same_user;
	bool open;  /* the kernel now lets this process open its descriptors */
	bool alike; /* that, and it now has this user and this PID namespace */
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

/* Names an open file to another process. */
struct tack_shm_file {
	uint32_t fd;
	uint32_t inode; /* the low bits of its number, in case the descriptor has been reused */
};

/* Opens another process's files, if the kernel allows that. */
int tack_shm_fetch(pid_t pid, const struct tack_shm_file *files, unsigned int count, bool writable,
		   struct tack_shm_fds *fds);

/* Closes those that are not negative. */
void tack_shm_fds_close(struct tack_shm_fds *fds);

/* ---- Meeting ---- */

/* The first seat is a socket at the path, and the second has this after its name. */
#define TACK_SHM_SECOND_SEAT ".peer"
#define TACK_SHM_MEETING_EVENTS 3

/* An end with a side has that side's seat, and calls only the other. */
enum tack_shm_side {
	TACK_SHM_ANY_SIDE,
	TACK_SHM_SIDE_A,
	TACK_SHM_SIDE_B,
};

/* Why an end has nobody yet. Only one with a side can have any but the first reason. */
enum tack_shm_wait {
	TACK_SHM_AWAITS_PEER,
	TACK_SHM_AWAITS_FOLDER,
	TACK_SHM_STANDS_BY,
};

/*
 * A place with two seats. The kernel frees a seat when its holder dies, so either end may come
 * first, go and return, and nothing needs cleaning up. It is open to those who can write its folder
 * when they join; if that is sticky, only to the user who came first.
 */
struct tack_shm_meeting {
	char name[TACK_SHM_LONG_PATH_SIZE];
	char path[TACK_SHM_LONG_PATH_SIZE];
	enum tack_shm_side side;
	enum tack_shm_wait wait;
	const char *obstacle;	   /* after a failed join: what to add to `path` to name the file */
	struct tack_shm_peer peer; /* whom the last try met */
	uid_t refused;		   /* the last caller who was not admitted, or -1 */
	uid_t user;		   /* this end's, when it joined */
	int listener;		   /* -1 without a seat, as on a read-only mount */

	/* The rest is private. */
	uint64_t greeting;
	pid_t process;
	int folder;
	int seat;
	ino_t inode;
	int line;
	int offer;
	int called_seat;
	uint64_t doubted_at; /* since when the line has seemed misplaced, or 0 */
	bool called;	     /* this end made the line */
	bool answered;	     /* the other has spoken on it */
	bool held_back;	     /* at the last try, another end had its side */
	bool offered;
	bool waiting;
};

#define TACK_SHM_NO_MEETING                                                                        \
	{                                                                                          \
		.obstacle = "", .refused = (uid_t)-1, .listener = -1, .folder = -1, .seat = -1,    \
		.line = -1, .offer = -1                                                            \
	}

/*
 * Takes a seat. -EBUSY: both are taken. -ENOTSOCK, -EADDRINUSE: the path is some other file or
 * socket. -EUSERS: it is another user's, in a sticky folder. -EACCES: the folder is not writable.
 * `greeting` is the first that the other end reads, and names the protocol. An end with a side
 * succeeds even if its seat is taken or its folder is missing, and its tries wait for those.
 */
int tack_shm_meeting_join(struct tack_shm_meeting *meeting, const char *name,
			  enum tack_shm_side side, uint64_t greeting);

/* One line on why a join has failed, to follow "link NAME". */
void tack_shm_meeting_explain(const struct tack_shm_meeting *meeting, const char *name, int error,
			      char *text, size_t size);

/* One line on what an end that has nobody waits for. */
void tack_shm_meeting_describe(const struct tack_shm_meeting *meeting, char *text, size_t size);

/* Takes the first seat or fails, for a caller who accepts from `listener` and checks who comes. */
int tack_shm_meeting_host(struct tack_shm_meeting *meeting, const char *name);

/*
 * Returns a socket to the other end if that is also trying, or -EAGAIN. The caller must then send
 * something at once. An end with another greeting is met too, and that can be read from the socket.
 * If somebody has removed the meeting's files this joins again, and can fail as a join does.
 */
int tack_shm_meeting_try(struct tack_shm_meeting *meeting);

/* Now and then while it does not try: an end that has stood by takes its seat, once that is free.
 */
void tack_shm_meeting_tend(struct tack_shm_meeting *meeting);

/* What to wait for before the next try. False if the other end might come without an event. */
bool tack_shm_meeting_watch(const struct tack_shm_meeting *meeting,
			    struct pollfd events[TACK_SHM_MEETING_EVENTS]);

/* Stops trying, and keeps the seat. */
void tack_shm_meeting_pause(struct tack_shm_meeting *meeting);

/* Removes this end's socket, and a dead end's. */
void tack_shm_meeting_leave(struct tack_shm_meeting *meeting);

#endif /* TACK_SHM_H */
