/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Carries parcels between the processes under one cxsim, in order and without loss. Each has a
 * mailbox, in a file that the others map when they first write to it. Call with the lock held.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rdma.h"

#define MAILBOXES ((NUMBER_MASK + 1) >> HANDLE_BITS)
#define MAILBOX_BYTES (1 << 20)

struct mailbox {
	/* Both are robust. The owner holds the first for life, so that its death shows. */
	pthread_mutex_t owner, writer;
	struct bell bell;
	_Atomic uint64_t written, read;
	/* A parcel that starts near the end runs on into the spare bytes. */
	alignas(64) uint8_t bytes[MAILBOX_BYTES + sizeof(struct parcel) + PARCEL_BYTES];
};

/* A parcel that has found no room. */
struct delayed {
	STAILQ_ENTRY(delayed) entry;
	struct parcel parcel;
};

static struct route {
	struct mailbox *box;
	STAILQ_HEAD(, delayed) backlog;
} routes[MAILBOXES];
static unsigned int delayed_count;
static struct mailbox *ours;
static int our_number;

/* NULL if there is no such mailbox. */
static struct mailbox *
mailbox_map(unsigned int number, bool create)
{
	struct route *route = &routes[number];
	char path[PATH_MAX];
	void *box = MAP_FAILED;
	int fd;

	if (route->box != NULL)
		return route->box;
	snprintf(path, sizeof(path), "%s/mailbox-%u", state->tree, number);
	fd = openat(AT_FDCWD, path, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
	if (fd < 0)
		return NULL;
	if (create ? ftruncate(fd, sizeof(*route->box)) == 0
		   : lseek(fd, 0, SEEK_END) == sizeof(*route->box))
		box = mmap(NULL, sizeof(*route->box), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	STAILQ_INIT(&route->backlog);
	route->box = box != MAP_FAILED ? box : NULL;
	return route->box;
}

/* Given what locking returned, true if we hold the mutex. What its holder left is whole. */
static bool
holds(pthread_mutex_t *mutex, int result)
{
	return result == 0 || (result == EOWNERDEAD && pthread_mutex_consistent(mutex) == 0);
}

static void
mailbox_init(struct mailbox *box)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&box->owner, &attributes);
	pthread_mutex_init(&box->writer, &attributes);
	pthread_mutexattr_destroy(&attributes);
}

/* Numbers go round, so that a dead process's pairs are not soon taken for a new one's. */
static void
mailbox_claim(void)
{
	for (int tries = 0; ours == NULL && tries < MAILBOXES; tries++) {
		unsigned int turn = state->mailboxes_claimed++, number = 1 + turn % (MAILBOXES - 1);
		bool fresh = turn < MAILBOXES - 1;
		struct mailbox *box = mailbox_map(number, fresh);

		if (box == NULL)
			return;
		if (fresh)
			mailbox_init(box);
		if (holds(&box->owner, pthread_mutex_trylock(&box->owner))) {
			box->read = box->written;
			ours = box;
			our_number = (int)number << HANDLE_BITS;
		}
	}
}

/* A mutex belongs to a thread, and this one lasts as long as the process. */
static void *
keep_mailbox(void *claimed)
{
	bool kept;

	mailbox_claim();
	kept = ours != NULL;
	sem_post(claimed);
	if (kept)
		for (;;)
			pause();
	return NULL;
}

int
fabric_join(void)
{
	sem_t claimed;

	if (ours != NULL)
		return our_number;
	sem_init(&claimed, 0, 0);
	if (thread_start(keep_mailbox, &claimed, "cxsim-mailbox") == 0)
		while (sem_wait(&claimed) != 0)
			continue;
	sem_destroy(&claimed);
	if (ours == NULL)
		return -ENOMEM;
	device_sleep_on(&ours->bell);
	return our_number;
}

void
fabric_forget(void)
{
	for (struct route *route = routes; route < routes + MAILBOXES; route++)
		if (route->box != NULL)
			STAILQ_INIT(&route->backlog);
	delayed_count = 0;
	ours = NULL;
}

static struct route *
route_to(uint32_t pair)
{
	unsigned int number = (pair & NUMBER_MASK) >> HANDLE_BITS;

	return mailbox_map(number, false) != NULL ? &routes[number] : NULL;
}

static bool
has_owner(struct mailbox *box)
{
	if (!holds(&box->owner, pthread_mutex_trylock(&box->owner)))
		return true;
	pthread_mutex_unlock(&box->owner);
	return false;
}

bool
fabric_is_alive(uint32_t to)
{
	const struct route *route = route_to(to);

	return route != NULL && has_owner(route->box);
}

bool
fabric_is_backed_up(uint32_t to)
{
	const struct route *route = route_to(to);

	return route != NULL && !STAILQ_EMPTY(&route->backlog);
}

static uint64_t
footprint(const struct parcel *parcel)
{
	return sizeof(*parcel) + DIV_UP(parcel->length, 8) * 8;
}

static void
parcel_copy(struct parcel *to, const struct parcel *head, const void *bytes)
{
	*to = *head;
	if (head->length > 0)
		memcpy(to + 1, bytes, head->length);
}

/* False if it must be tried again. What is meant for the dead is gone at once. */
static bool
deliver(struct mailbox *box, const struct parcel *head, const void *bytes)
{
	bool fits;

	if (!has_owner(box) || !holds(&box->writer, pthread_mutex_lock(&box->writer)))
		return true;
	fits = box->written + footprint(head) - box->read <= MAILBOX_BYTES;
	if (fits) {
		parcel_copy((void *)(box->bytes + box->written % MAILBOX_BYTES), head, bytes);
		/* Parcel, then index; pairs with the load in fabric_peek(). */
		box->written += footprint(head);
	}
	pthread_mutex_unlock(&box->writer);
	bell_ring(&box->bell);
	return fits;
}

void
fabric_send(const struct parcel *head, const void *bytes)
{
	struct route *route = route_to(head->to);
	struct delayed *delayed;

	if (route == NULL || (STAILQ_EMPTY(&route->backlog) && deliver(route->box, head, bytes)))
		return;
	delayed = malloc(sizeof(*delayed) + head->length);
	if (delayed == NULL) {
		say(&state->function[head->from_function], "out of memory: a parcel is lost");
		return;
	}
	parcel_copy(&delayed->parcel, head, bytes);
	STAILQ_INSERT_TAIL(&route->backlog, delayed, entry);
	delayed_count++;
}

bool
fabric_catch_up(void)
{
	unsigned int before = delayed_count;

	for (struct route *route = routes; delayed_count > 0 && route < routes + MAILBOXES;
	     route++) {
		struct delayed *first;

		while ((first = STAILQ_FIRST(&route->backlog)) != NULL &&
		       deliver(route->box, &first->parcel, &first->parcel + 1)) {
			STAILQ_REMOVE_HEAD(&route->backlog, entry);
			free(first);
			delayed_count--;
		}
	}
	return delayed_count != before;
}

const struct parcel *
fabric_peek(void)
{
	if (ours == NULL || ours->read == ours->written)
		return NULL;
	return (const void *)(ours->bytes + ours->read % MAILBOX_BYTES);
}

void
fabric_advance(const struct parcel *parcel)
{
	/* Our reads of the parcel, then index; pairs with the load in deliver(). */
	ours->read += footprint(parcel);
}
