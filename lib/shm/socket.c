/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Unix sockets that keep message boundaries and pass descriptors. For any thread. */

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "folder.h"

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int) * TACK_SHM_MAX_FDS)];
};

static int
private_folder(char *path, size_t size)
{
	const char *chosen = secure_getenv("TACK_RUNTIME_DIR");
	struct stat folder;

	if (chosen == NULL || chosen[0] == '\0')
		chosen = geteuid() == 0 && access("/run", W_OK) == 0 ? "/run/tack" : NULL;
	if (chosen == NULL)
		snprintf(path, size, "/tmp/tack-%u", (unsigned int)geteuid());
	else if ((size_t)snprintf(path, size, "%s", chosen) >= size)
		return -ENAMETOOLONG;
	if ((mkdir(path, S_IRWXU) != 0 && errno != EEXIST) || lstat(path, &folder) != 0)
		return -errno;
	if (!S_ISDIR(folder.st_mode) || folder.st_uid != geteuid() ||
	    (folder.st_mode & (S_IRWXG | S_IRWXO)) != 0)
		return -EPERM;
	return 0;
}

int
tack_shm_long_path(char *path, size_t size, const char *name)
{
	size_t used = 0;
	int length;

	if (strchr(name, '/') != NULL) {
		length = snprintf(path, size, "%s", name);
	} else {
		int error = private_folder(path, size);

		if (error != 0)
			return error;
		used = strlen(path);
		length = snprintf(path + used, size - used, "/%s.sock", name);
	}
	return used + length < size ? 0 : -ENAMETOOLONG;
}

int
tack_shm_path(char path[TACK_SHM_PATH_SIZE], const char *name)
{
	return tack_shm_long_path(path, TACK_SHM_PATH_SIZE, name);
}

static int
open_socket(const char *path, struct sockaddr_un *address)
{
	int fd;

	if (strlen(path) >= sizeof(address->sun_path))
		return -ENAMETOOLONG;
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path, path, strlen(path) + 1);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

static int
close_failed(int fd)
{
	int error = -errno;

	close(fd);
	return error;
}

int
tack_shm_accept(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0)
		return fd;
	return errno == ECONNABORTED || errno == EINTR ? -EAGAIN : -errno;
}

int
tack_shm_connect(const char *path)
{
	struct sockaddr_un address;
	int fd = open_socket(path, &address);
	int error;

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	error = close_failed(fd);
	return error == -ENOENT || error == -ECONNREFUSED ? -EAGAIN : error;
}

void
tack_shm_hang_up(int socket)
{
	shutdown(socket, SHUT_RDWR);
	close(socket);
}

static int
credentials_of(int socket, struct ucred *credentials)
{
	socklen_t size = sizeof(*credentials);

	return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, credentials, &size) == 0 ? 0 : -errno;
}

bool
tack_shm_maker_is_gone(int socket)
{
	struct ucred credentials;

	return credentials_of(socket, &credentials) == 0 && credentials.pid != 0 &&
	       kill(credentials.pid, 0) != 0 && errno == ESRCH;
}

/* The kernel guards a process's namespaces and its descriptors by the same rule. */
static void
look_into(struct tack_shm_peer *peer)
{
	char path[sizeof("/proc/-2147483648/ns/pid")];
	struct stat ours, theirs, process;

	snprintf(path, sizeof(path), "/proc/%d/ns/pid", (int)peer->pid);
	peer->open = stat(path, &theirs) == 0 && lstat(path, &process) == 0;
	peer->alike = peer->open && process.st_uid == geteuid() &&
		      stat("/proc/self/ns/pid", &ours) == 0 && ours.st_dev == theirs.st_dev &&
		      ours.st_ino == theirs.st_ino;
}

int
tack_shm_identify(int socket, struct tack_shm_peer *peer)
{
	struct ucred credentials;
	const int error = credentials_of(socket, &credentials);

	*peer = (struct tack_shm_peer){ .uid = (uid_t)-1 };
	if (error != 0)
		return error;
	peer->pid = credentials.pid;
	peer->uid = credentials.uid;
	peer->same_user = credentials.uid == geteuid();
	if (peer->pid == getpid())
		peer->open = peer->alike = true;
	else if (peer->pid != 0)
		look_into(peer);
	return 0;
}

/* A process can name a file that it may not use, so only its own and open ones are taken. */
static int
fetch_file(pid_t pid, const struct tack_shm_file *named, bool writable)
{
	const mode_t anybody = S_IROTH | S_IWOTH;
	char path[sizeof("/proc/-2147483648/fd/4294967295")];
	struct stat file, process;
	int handle, fd;

	snprintf(path, sizeof(path), "/proc/%d/fd/%u", (int)pid, named->fd);
	handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		return -errno;
	if (fstat(handle, &file) != 0 || lstat(path, &process) != 0 || !S_ISREG(file.st_mode) ||
	    (uint32_t)file.st_ino != named->inode) {
		fd = -ESTALE;
	} else if (file.st_uid != process.st_uid && (file.st_mode & anybody) != anybody) {
		fd = -EACCES;
	} else {
		snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle);
		fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
		fd = fd < 0 ? -errno : fd;
	}
	close(handle);
	return fd;
}

int
tack_shm_fetch(pid_t pid, const struct tack_shm_file *files, unsigned int count, bool writable,
	       struct tack_shm_fds *fds)
{
	for (fds->count = 0; fds->count < count; fds->count++) {
		const int fd = fetch_file(pid, &files[fds->count], writable);

		if (fd < 0) {
			tack_shm_fds_close(fds);
			return fd;
		}
		fds->fds[fds->count] = fd;
	}
	return 0;
}

int
tack_shm_send(int socket, const void *message, size_t size, const int *fds, unsigned int fd_count)
{
	struct iovec data = { (void *)(uintptr_t)message, size };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
	union fd_space space;

	if (size == 0 || fd_count > TACK_SHM_MAX_FDS)
		return -EINVAL;
	if (fd_count != 0) {
		memset(&space, 0, sizeof(space));
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(sizeof(int) * fd_count);
		memcpy(space.bytes + CMSG_LEN(0), fds, sizeof(int) * fd_count);
		header.msg_control = &space;
		header.msg_controllen = CMSG_SPACE(sizeof(int) * fd_count);
	}
	if (sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	return errno == ECONNRESET ? -EPIPE : -errno;
}

ssize_t
tack_shm_receive(int socket, void *message, size_t room, struct tack_shm_fds *fds)
{
	union fd_space space;
	struct iovec data = { message, room };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &space,
		.msg_controllen = sizeof(space),
	};
	const struct cmsghdr *control;
	ssize_t size;

	fds->count = 0;
	/* A peer that leaves messages unread causes one reset, ahead of what it had sent. */
	do
		size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	while (size < 0 && errno == ECONNRESET);
	if (size < 0)
		return -errno;
	control = CMSG_FIRSTHDR(&header);
	if (control != NULL && control->cmsg_type == SCM_RIGHTS) {
		fds->count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->fds, space.bytes + CMSG_LEN(0), sizeof(int) * fds->count);
	}
	if (size != 0 && (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) == 0)
		return size;
	tack_shm_fds_close(fds);
	if (size == 0)
		return -EPIPE;
	return (header.msg_flags & MSG_TRUNC) != 0 ? -EMSGSIZE : -EMFILE;
}

void
tack_shm_fds_close(struct tack_shm_fds *fds)
{
	for (unsigned int i = 0; i < fds->count; i++)
		if (fds->fds[i] >= 0)
			close(fds->fds[i]);
	fds->count = 0;
}
