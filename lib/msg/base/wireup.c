/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Ranks on one host meet at rank 0's Unix socket. Calls block; the caller's thread only. */

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os.h"
#include "tack_msg.h"
#include "tack_shm.h"
#include "wireup.h"

#define PIECE_SIZE ((size_t)32 << 10) /* well within a socket's buffer */
#define RETRY_MS_MAX 20

struct claim {
	int32_t rank;
	int32_t size;
};

static uint64_t
deadline_of(const struct wireup *wireup)
{
	return now_ns() + wireup->timeout_ms * NS_PER_MS;
}

static int
await(int fd, short events, uint64_t deadline)
{
	struct pollfd watched = { .fd = fd, .events = events };
	uint64_t now = now_ns();

	if (now >= deadline)
		return -ETIMEDOUT;
	poll(&watched, 1, (int)howmany(deadline - now, NS_PER_MS));
	return 0;
}

static int
lost(int error, int peer)
{
	if (error == -EPIPE)
		return tmsg_fail(-ECONNRESET, "rank %d has left or given up", peer);
	if (error == -ETIMEDOUT)
		return tmsg_fail(error, "rank %d did not answer in time", peer);
	return tmsg_fail_system(error, "cannot talk to another rank");
}

static int
send_piece(const struct wireup *wireup, int peer, const void *bytes, size_t size, int fd)
{
	uint64_t deadline = deadline_of(wireup);
	int socket = wireup->sockets[peer], error;

	while ((error = tack_shm_send(socket, bytes, size, &fd, fd >= 0)) == -EAGAIN) {
		error = await(socket, POLLOUT, deadline);
		if (error != 0)
			break;
	}
	return error == 0 ? 0 : lost(error, peer);
}

/* With fd not NULL, a descriptor must come too. */
static int
receive_piece(int socket, void *bytes, size_t size, int *fd, uint64_t deadline)
{
	struct tack_shm_fds fds;
	ssize_t got;

	while ((got = tack_shm_receive(socket, bytes, size, &fds)) == -EAGAIN)
		if (await(socket, POLLIN, deadline) != 0)
			return -ETIMEDOUT;
	if (got < 0)
		return (int)got;
	if ((size_t)got != size || fds.count != (fd != NULL)) {
		tack_shm_fds_close(&fds);
		return -EPROTO;
	}
	if (fd != NULL)
		*fd = fds.fds[0];
	return 0;
}

static int
send_bytes(const struct wireup *wireup, int peer, const char *bytes, size_t size)
{
	int error = 0;

	for (size_t at = 0; at < size && error == 0; at += PIECE_SIZE)
		error = send_piece(wireup, peer, bytes + at, MIN(size - at, PIECE_SIZE), -1);
	return error;
}

static int
receive_bytes(const struct wireup *wireup, int peer, char *bytes, size_t size)
{
	int error = 0;

	for (size_t at = 0; at < size && error == 0; at += PIECE_SIZE)
		error = receive_piece(wireup->sockets[peer], bytes + at, MIN(size - at, PIECE_SIZE),
				      NULL, deadline_of(wireup));
	return error == 0 ? 0 : lost(error, peer);
}

static int
check_user(int socket)
{
	struct tack_shm_peer peer;

	if (tack_shm_identify(socket, &peer) != 0 || !peer.same_user)
		return tmsg_fail(-EACCES, "a rank of this job belongs to another user");
	return 0;
}

/* Returns the rank of whoever has connected. */
static int
identify(const struct wireup *wireup, int socket, uint64_t deadline)
{
	struct claim claim;
	int error = check_user(socket);

	if (error != 0)
		return error;
	error = receive_piece(socket, &claim, sizeof(claim), NULL, deadline);
	if (error != 0)
		return tmsg_fail_system(error, "a rank connected but did not say which it is");
	if (claim.size != wireup->size || claim.rank <= 0 || claim.rank >= claim.size)
		return tmsg_fail(-EINVAL, "rank %d counts %d ranks, but rank 0 counts %d",
				 claim.rank, claim.size, wireup->size);
	if (wireup->sockets[claim.rank] >= 0)
		return tmsg_fail(-EEXIST, "two processes claim rank %d", claim.rank);
	return claim.rank;
}

static int
admit_all(struct wireup *wireup, int listener)
{
	uint64_t deadline = deadline_of(wireup);

	for (int present = 1; present < wireup->size;) {
		int socket = tack_shm_accept(listener), rank;

		if (socket == -EAGAIN) {
			if (await(listener, POLLIN, deadline) != 0)
				return tmsg_fail(-ETIMEDOUT, "only %d of %d ranks came in %d ms",
						 present, wireup->size, wireup->timeout_ms);
			continue;
		}
		if (socket < 0)
			return tmsg_fail_system(socket, "cannot admit a rank");
		rank = identify(wireup, socket, deadline);
		if (rank < 0) {
			close(socket);
			return rank;
		}
		wireup->sockets[rank] = socket;
		present++;
	}
	return 0;
}

static int
host(struct wireup *wireup, const char *name)
{
	struct tack_shm_meeting meeting;
	int error = tack_shm_meeting_host(&meeting, name);

	if (error == -EBUSY)
		return tmsg_fail(-EEXIST, "another process is rank 0 of a job by this name");
	if (error != 0)
		return tmsg_fail_system(error, meeting.path);
	error = admit_all(wireup, meeting.listener);
	tack_shm_meeting_leave(&meeting);
	return error;
}

static int
visit(struct wireup *wireup, const char *path)
{
	struct claim claim = { wireup->rank, wireup->size };
	uint64_t deadline = deadline_of(wireup);
	int socket, error;

	for (int pause_ms = 1; (socket = tack_shm_connect(path)) == -EAGAIN; pause_ms++) {
		if (now_ns() >= deadline)
			return tmsg_fail(-ETIMEDOUT, "rank 0 did not come in %d ms",
					 wireup->timeout_ms);
		poll(NULL, 0, MIN(pause_ms, RETRY_MS_MAX));
	}
	if (socket < 0)
		return tmsg_fail_system(socket, path);
	wireup->sockets[0] = socket;
	error = check_user(socket);
	return error != 0 ? error : send_piece(wireup, 0, &claim, sizeof(claim), -1);
}

int
tmsg_wireup_meet(struct wireup *wireup, const char *job)
{
	char name[TACK_SHM_PATH_SIZE + 1], path[TACK_SHM_PATH_SIZE];
	int error;

	/* The prefix keeps jobs apart from links of the same name. */
	snprintf(name, sizeof(name), "%s%s", strchr(job, '/') != NULL ? "" : "msg-", job);
	error = tack_shm_path(path, name);
	if (error == -ENAMETOOLONG)
		return tmsg_fail(error, "the job's name is too long for a socket's path");
	if (error == -EPERM)
		return tmsg_fail(error, "%s must be a folder that only this user can enter", path);
	if (error != 0)
		return tmsg_fail_system(error, path);
	wireup->sockets = malloc(wireup->size * sizeof(int));
	if (wireup->sockets == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot meet the other ranks");
	memset(wireup->sockets, -1, wireup->size * sizeof(int));
	return wireup->rank == 0 ? host(wireup, path) : visit(wireup, path);
}

int
tmsg_wireup_gather(struct wireup *wireup, const void *mine, size_t size, void *all)
{
	int error = 0;

	if (wireup->sockets == NULL && wireup->launched)
		return tmsg_pmix_gather(wireup, mine, size, all);
	/* A context that is alone has met nobody. */
	if (wireup->sockets == NULL) {
		memcpy(all, mine, size);
		return 0;
	}
	if (wireup->rank != 0) {
		error = send_bytes(wireup, 0, mine, size);
		return error != 0 ? error : receive_bytes(wireup, 0, all, size * wireup->size);
	}
	memcpy(all, mine, size);
	for (int peer = 1; peer < wireup->size && error == 0; peer++)
		error = receive_bytes(wireup, peer, (char *)all + peer * size, size);
	for (int peer = 1; peer < wireup->size && error == 0; peer++)
		error = send_bytes(wireup, peer, all, size * wireup->size);
	return error;
}

int
tmsg_first_failure(const struct wireup *wireup, const int *statuses)
{
	char what[sizeof("rank -2147483648 failed")];

	if (statuses[wireup->rank] != 0)
		return statuses[wireup->rank];
	for (int peer = 0; peer < wireup->size; peer++) {
		if (statuses[peer] != 0) {
			snprintf(what, sizeof(what), "rank %d failed", peer);
			return tmsg_fail_system(statuses[peer] < 0 ? statuses[peer] : -EPROTO,
						what);
		}
	}
	return 0;
}

int
tmsg_wireup_agree(struct wireup *wireup, int status)
{
	int statuses[TACK_MSG_MAX_RANKS] = { 0 };
	int error = tmsg_wireup_gather(wireup, &status, sizeof(status), statuses);

	return error != 0 ? error : tmsg_first_failure(wireup, statuses);
}

int
tmsg_wireup_send_fd(struct wireup *wireup, int fd)
{
	int error = 0;

	for (int peer = 1; peer < wireup->size && error == 0; peer++)
		error = send_piece(wireup, peer, "", 1, fd);
	return error;
}

int
tmsg_wireup_take_fd(struct wireup *wireup)
{
	char byte;
	int fd = -1;
	int error = receive_piece(wireup->sockets[0], &byte, 1, &fd, deadline_of(wireup));

	return error == 0 ? fd : lost(error, 0);
}

void
tmsg_wireup_drop_fd(struct wireup *wireup)
{
	char byte;
	int fd = -1;

	if (receive_piece(wireup->sockets[0], &byte, 1, &fd, 0) == 0)
		close(fd);
}

void
tmsg_wireup_hang_up(const struct wireup *wireup)
{
	for (int peer = 0; wireup->sockets != NULL && peer < wireup->size; peer++)
		if (wireup->sockets[peer] >= 0)
			close(wireup->sockets[peer]);
}

void
tmsg_wireup_close(struct wireup *wireup)
{
	tmsg_wireup_hang_up(wireup);
	free(wireup->sockets);
}
