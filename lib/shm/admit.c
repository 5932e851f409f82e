/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Applies a folder's permissions to the credentials that the kernel noted with a connection.
 * A socket's own mode could not do that: its maker may be unable to give it the folder's owner or
 * group, and it would not follow a later change of the folder's. For any thread.
 */

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "folder.h"

#define ACL_NAME "system.posix_acl_access"
#define NEEDED (ACL_WRITE | ACL_EXECUTE)
/* What a user namespace shows for each ID that it has no number for. */
#define OVERFLOW_ID 65534
#define UNKNOWN_ID ((uint32_t)ACL_UNDEFINED_ID)
#define MAP_TEXT_SIZE 512

struct applicant {
	uid_t user;
	size_t group_count;
	gid_t groups[NGROUPS_MAX + 1];
};

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry)];
};

static bool
read_map(const char *process, char text[MAP_TEXT_SIZE])
{
	char path[sizeof("/proc/-2147483648/uid_map")];
	ssize_t size;
	int fd;

	snprintf(path, sizeof(path), "/proc/%s/uid_map", process);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	size = read(fd, text, MAP_TEXT_SIZE - 1);
	close(fd);
	text[size < 0 ? 0 : size] = '\0';
	return size >= 0;
}

static bool
sees_every_id(void)
{
	char ours[MAP_TEXT_SIZE];

	return read_map("self", ours) ? strstr(ours, " 4294967295\n") != NULL : errno == ENOENT;
}

static bool
shares_user_namespace(pid_t pid)
{
	char name[sizeof("-2147483648")], ours[MAP_TEXT_SIZE], theirs[MAP_TEXT_SIZE];

	snprintf(name, sizeof(name), "%d", (int)pid);
	return read_map("self", ours) && read_map(name, theirs) && strcmp(ours, theirs) == 0;
}

static bool
is_member(const struct applicant *applicant, gid_t group)
{
	for (size_t i = 0; i < applicant->group_count; i++)
		if (applicant->groups[i] == group)
			return group != UNKNOWN_ID;
	return false;
}

/* Returns the number of entries, made up from the mode if the folder has no list; 0 on failure. */
static size_t
read_acl(int folder, mode_t mode, struct acl *acl)
{
	static const uint16_t classes[] = { ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_OTHER };
	char path[sizeof("/proc/self/fd/-2147483648")];
	ssize_t size = fgetxattr(folder, ACL_NAME, acl, sizeof(*acl));

	/* A folder that cannot be listed is open as a path only. */
	if (size < 0 && errno == EBADF) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", folder);
		size = getxattr(path, ACL_NAME, acl, sizeof(*acl));
	}
	if (size >= 0)
		return size / sizeof(acl->entries[0]);
	if (errno != ENODATA && errno != ENOTSUP)
		return 0;
	for (int i = 0; i < 3; i++)
		acl->entries[i] =
			(struct posix_acl_xattr_entry){ htole16(classes[i]),
							htole16(mode >> (6 - 3 * i) & S_IRWXO), 0 };
	return 3;
}

/* The first class that the applicant belongs to decides: owner, named user, groups, others. */
static bool
may_write(const struct applicant *applicant, const struct stat *folder, const struct acl *acl,
	  size_t count)
{
	bool named = false, grouped = false, by_name = false, by_group = false;
	bool unmasked = true, others = false;

	for (size_t i = 0; i < count; i++) {
		const uint16_t tag = le16toh(acl->entries[i].e_tag);
		const uint32_t id = le32toh(acl->entries[i].e_id);
		const bool grants = (le16toh(acl->entries[i].e_perm) & NEEDED) == NEEDED;

		if (tag == ACL_USER_OBJ && applicant->user == folder->st_uid)
			return grants;
		if (tag == ACL_USER && id == applicant->user && id != UNKNOWN_ID) {
			named = true;
			by_name = grants;
		} else if ((tag == ACL_GROUP_OBJ && is_member(applicant, folder->st_gid)) ||
			   (tag == ACL_GROUP && is_member(applicant, id))) {
			grouped = true;
			by_group |= grants;
		} else if (tag == ACL_MASK) {
			unmasked = grants;
		} else if (tag == ACL_OTHER) {
			others = grants;
		}
	}
	if (named || grouped)
		return (named ? by_name : by_group) && unmasked;
	return others;
}

bool
tack_shm_folder_lets_write(int folder, uid_t user, const gid_t *groups, size_t group_count)
{
	struct {
		struct applicant applicant;
		struct acl acl;
	} *work = malloc(sizeof(*work));
	const bool every_id = sees_every_id();
	bool permitted = false;
	struct stat file;

	if (work != NULL && fstat(folder, &file) == 0) {
		struct applicant *applicant = &work->applicant;

		applicant->user = user;
		applicant->group_count = group_count;
		for (size_t i = 0; i < group_count; i++)
			applicant->groups[i] =
				!every_id && groups[i] == OVERFLOW_ID ? UNKNOWN_ID : groups[i];
		/* A namespace's root is all-powerful only over the files of its own users. */
		permitted = (user == 0 && (every_id || file.st_uid != OVERFLOW_ID)) ||
			    may_write(applicant, &file, &work->acl,
				      read_acl(folder, file.st_mode, &work->acl));
	}
	free(work);
	return permitted;
}

static bool
permits(int folder, int socket, const struct ucred *credentials)
{
	socklen_t size = NGROUPS_MAX * sizeof(gid_t);
	gid_t *groups = malloc(size + sizeof(gid_t));
	bool permitted = false;

	if (groups != NULL &&
	    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &size) == 0) {
		groups[0] = credentials->gid;
		permitted = tack_shm_folder_lets_write(folder, credentials->uid, groups,
						       1 + size / sizeof(gid_t));
	}
	free(groups);
	return permitted;
}

bool
tack_shm_folder_is_sticky(int folder)
{
	struct stat file;

	return fstat(folder, &file) != 0 || (file.st_mode & S_ISVTX) != 0;
}

bool
tack_shm_folder_admits(int folder, uid_t user, int socket)
{
	struct ucred credentials;
	socklen_t size = sizeof(credentials);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
		return false;
	if (credentials.uid == OVERFLOW_ID && !sees_every_id() &&
	    !shares_user_namespace(credentials.pid))
		credentials.uid = UNKNOWN_ID;
	if (credentials.uid == user)
		return true;
	return !tack_shm_folder_is_sticky(folder) && permits(folder, socket, &credentials);
}
