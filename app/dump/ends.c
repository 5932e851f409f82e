/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * An end is found by its capture file, among the descriptors that /proc lets this user see. So the
 * kernel decides who may capture, and the link's sockets are never touched. For one thread.
 */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <link_handshake.h>
#include <tack_text.h>

#include "ends.h"

#define TARGET "/memfd:" LINK_CAPTURE_FILE " (deleted)"

struct search {
	struct ends *ends;
	bool late;
	int folder;
	struct stat place;
	const char *name;
	int error;
};

/* Returns how many groups there are, after the first that it is given. */
static size_t
read_groups(int pid, gid_t groups[NGROUPS_MAX + 1])
{
	char path[END_PATH_SIZE], *line = NULL;
	size_t size = 0, count = 1;
	FILE *status;

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	status = fopen(path, "re");
	if (status == NULL)
		return count;
	while (getline(&line, &size, status) > 0) {
		char *at = strchr(line, ':'), *after;

		if (!tack_text_is_until(line, ':', "groups"))
			continue;
		for (at++; count <= NGROUPS_MAX; at = after, count++) {
			groups[count] = strtoul(at, &after, 10);
			if (after == at)
				break;
		}
	}
	free(line);
	fclose(status);
	return count;
}

/* Anybody can make such a file, so one counts only if its maker could have joined the link. */
static bool
could_join(const struct search *search, int pid, const struct stat *file)
{
	static gid_t groups[NGROUPS_MAX + 1];
	char second[NAME_MAX + sizeof(TACK_SHM_SECOND_SEAT)];
	struct stat seat;

	if ((search->place.st_mode & S_ISVTX) == 0) {
		groups[0] = file->st_gid;
		return file->st_uid == geteuid() ||
		       tack_shm_folder_lets_write(search->folder, file->st_uid, groups,
						  read_groups(pid, groups));
	}
	snprintf(second, sizeof(second), "%s" TACK_SHM_SECOND_SEAT, search->name);
	return (fstatat(search->folder, search->name, &seat, AT_SYMLINK_NOFOLLOW) == 0 ||
		fstatat(search->folder, second, &seat, AT_SYMLINK_NOFOLLOW) == 0) &&
	       seat.st_uid == file->st_uid;
}

static bool
is_of_link(const struct search *search, struct end *end)
{
	const struct link_capture_head *head = end->head;

	/* Pairs with link_capture_open(). */
	if (atomic_load(&head->magic) != LINK_CAPTURE_MAGIC)
		return false;
	end->ring_size = link_read_word(&head->ring_size);
	return head->folder_device == search->place.st_dev &&
	       head->folder_inode == search->place.st_ino &&
	       strncmp(head->name, search->name, sizeof(head->name)) == 0 &&
	       end->ring_size >= LINK_CAPTURE_LEAST_RING &&
	       (end->ring_size & (end->ring_size - 1)) == 0 &&
	       end->memory.size == LINK_CAPTURE_HEAD + (size_t)LINK_MAX_QUEUES * end->ring_size;
}

static void
name_end(struct end *end, int pid)
{
	const uint32_t side = link_read_word(&end->head->side);

	memcpy(end->name, end->head->label, sizeof(end->name));
	link_tame_label(end->name);
	if (end->name[0] == '\0')
		snprintf(end->name, sizeof(end->name), "process %d%s", pid,
			 side == TACK_SHM_SIDE_A   ? ", side a"
			 : side == TACK_SHM_SIDE_B ? ", side b"
						   : "");
}

static int
ask(struct end *end)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };

	if (fcntl(end->file, F_OFD_SETLK, &lock) != 0)
		return -EBUSY;
	end->asked = (end->head->asked | end->head->answered) % INT32_MAX + 1;
	end->old_unseen = end->head->unseen;
	end->head->asked = end->asked;
	for (unsigned int i = 0; i < LINK_MAX_QUEUES; i++)
		end->queues[i].head = end->queues[i].tail = end->head->rings[i].tail;
	return 0;
}

static void
close_end(struct end *end)
{
	tack_shm_region_unmap(&end->memory);
	close(end->file);
}

/* An end counts what a peer has sent if that is not among the found. */
static void
add(struct ends *ends, const struct end *end)
{
	const unsigned int slot = ends->found_count++ % LINK_CAPTURE_ENDS;

	ends->found[slot] = (uint32_t)end->inode;
	for (unsigned int i = 0; i < ends->count; i++)
		ends->items[i].head->found[slot] = ends->found[slot];
	for (unsigned int i = 0; i < LINK_CAPTURE_ENDS; i++)
		end->head->found[i] = ends->found[i];
	ends->items[ends->count++] = *end;
}

static void
try_file(struct search *search, int pid, int fd)
{
	const size_t most = LINK_CAPTURE_HEAD + (size_t)LINK_MAX_QUEUES * LINK_CAPTURE_MOST_RING;
	struct end end = { .late = search->late, .interface = -1 };
	struct ends *ends = search->ends;
	struct tack_shm_fds fds;
	struct stat file;

	snprintf(end.path, sizeof(end.path), "/proc/%d/fd/%d", pid, fd);
	if (stat(end.path, &file) != 0 || file.st_size < LINK_CAPTURE_HEAD ||
	    (size_t)file.st_size > most)
		return;
	/* A forked child has its parent's. */
	for (unsigned int i = 0; i < ends->count; i++)
		if (ends->items[i].inode == file.st_ino)
			return;
	if (tack_shm_fetch(pid, &(struct tack_shm_file){ fd, file.st_ino }, 1, true, &fds) != 0)
		return;
	end.file = fds.fds[0];
	end.inode = file.st_ino;
	if (tack_shm_region_attach(&end.memory, end.file, file.st_size) == 0)
		end.head = (struct link_capture_head *)end.memory.base;
	if (end.head != NULL && is_of_link(search, &end) && could_join(search, pid, &file)) {
		if (ends->count == LINK_CAPTURE_ENDS) {
			if (!ends->overflowed)
				fprintf(stderr,
					"tack-dump: only %d of the link's ends are captured\n",
					LINK_CAPTURE_ENDS);
			ends->overflowed = true;
		} else if (ask(&end) == 0) {
			name_end(&end, pid);
			add(ends, &end);
			return;
		} else {
			search->error = -EBUSY;
		}
	}
	close_end(&end);
}

static void
search_process(struct search *search, int pid)
{
	char path[END_PATH_SIZE], target[sizeof(TARGET)];
	DIR *descriptors;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	descriptors = opendir(path);
	if (descriptors == NULL)
		return;
	for (const struct dirent *entry; (entry = readdir(descriptors)) != NULL;)
		if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target)) ==
			    sizeof(TARGET) - 1 &&
		    memcmp(target, TARGET, sizeof(TARGET) - 1) == 0)
			try_file(search, pid, tack_text_number(entry->d_name, INT_MAX));
	closedir(descriptors);
}

int
ends_find(struct ends *ends, bool late)
{
	struct search search = { ends, late, .name = strrchr(ends->path, '/') + 1 };
	char folder[sizeof(ends->path)];
	DIR *processes;

	snprintf(folder, sizeof(folder), "%.*s", (int)(search.name - ends->path), ends->path);
	search.folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (search.folder < 0)
		return -errno;
	processes = fstat(search.folder, &search.place) == 0 ? opendir("/proc") : NULL;
	if (processes == NULL) {
		search.error = -errno;
	} else {
		for (const struct dirent *entry; (entry = readdir(processes)) != NULL;) {
			const int pid = tack_text_number(entry->d_name, INT_MAX);

			if (pid > 0 && pid != getpid())
				search_process(&search, pid);
		}
		closedir(processes);
	}
	close(search.folder);
	return search.error;
}

bool
end_has_answered(const struct end *end)
{
	return end->head->answered == end->asked;
}

static uint64_t
all_missed(const struct end *end)
{
	uint64_t missed = 0;

	for (unsigned int i = 0; i < LINK_MAX_QUEUES; i++)
		missed += end->head->rings[i].missed;
	return missed;
}

void
end_begin(struct end *end)
{
	for (unsigned int i = 0; i < LINK_MAX_QUEUES; i++) {
		struct link_capture_ring *ring = &end->head->rings[i];

		ring->tail = end->queues[i].tail = end->queues[i].head = ring->head;
	}
	end->old_missed = all_missed(end);
}

uint64_t
end_missed(const struct end *end)
{
	const uint64_t missed = all_missed(end);

	return missed - (missed >= end->old_missed ? end->old_missed : 0) +
	       (end->late ? end->head->sent_before : 0);
}

bool
end_is_gone(const struct end *end)
{
	struct stat file;

	/* One that has only dropped its privileges is still there. */
	if (stat(end->path, &file) != 0)
		return errno == ENOENT || errno == ESRCH;
	return file.st_ino != end->inode;
}

void
ends_remove(struct ends *ends, struct end *end)
{
	close_end(end);
	*end = ends->items[--ends->count];
}

void
end_look(struct end *end)
{
	end->queue_count = link_min(end->head->queue_count, LINK_MAX_QUEUES);
	for (unsigned int i = 0; i < end->queue_count; i++) {
		/* Pairs with link_capture_unpublished(): the head, then the records. */
		const uint64_t head =
			atomic_load_explicit(&end->head->rings[i].head, memory_order_acquire);

		end->queues[i].head = head;
		if (head - end->queues[i].tail > end->ring_size)
			end->queues[i].tail = head;
	}
}

bool
end_peek(struct end *end, unsigned int queue, struct frame *frame)
{
	const uint8_t *ring = end->memory.base + LINK_CAPTURE_HEAD + (size_t)queue * end->ring_size;
	uint64_t *const tail = &end->queues[queue].tail;
	const uint64_t head = end->queues[queue].head;

	while (*tail != head) {
		const uint32_t offset = link_capture_offset(*tail, end->ring_size);
		const volatile struct link_record *record = (const void *)(ring + offset);
		const uint64_t length = record->length;
		const uint32_t size =
			length == 0 ? end->ring_size - offset : link_record_size(length);

		if (length > LINK_MAX_UNCUT || size > head - *tail ||
		    size > end->ring_size - offset) {
			*tail = head;
		} else if (length == 0) {
			*tail += size;
		} else {
			*frame = (struct frame){ record->time, length,
						 ring + offset + sizeof(struct link_record) };
			return true;
		}
	}
	return false;
}

void
end_pass(struct end *end, unsigned int queue, const struct frame *frame)
{
	end->queues[queue].tail += link_record_size(frame->length);
	/* Pairs with link_capture_unpublished(): the reads, then the memory's reuse. */
	atomic_store_explicit(&end->head->rings[queue].tail, end->queues[queue].tail,
			      memory_order_release);
}
