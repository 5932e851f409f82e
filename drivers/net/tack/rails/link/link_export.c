/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Exports EAL memory to the peer. With the link's lock held, but any thread may bring an event. */

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include <rte_eal_memconfig.h>
#include <rte_memory.h>

#include <link_format.h>

#include "link_export.h"
#include "link_files.h"
#include "logs.h"

#define EVENT_NAME "net_tack_link"
/* Offsets have 32 bits. */
#define MAX_REGION_SIZE (UINT64_C(1) << 32)
/* Freeing the middle of a region splits its span. */
#define MAX_SPANS (4 * LINK_MAX_REGIONS)
/* Milliseconds after which memory that a shortage kept from the peer is offered again. */
#define RETRY_INTERVAL 500

struct freed {
	SLIST_ENTRY(freed) entry;
	uintptr_t start;
	uintptr_t end;
};

struct link_export {
	struct tack_rail *rail;
	const struct link_spans *_Atomic *published;
	int kick;
	bool hand_over;

	/* EAL reports events with its memory locked, so nothing else is taken inside this. */
	pthread_mutex_t events_lock;
	SLIST_HEAD(, freed) freed;
	bool changed;
	bool lost_event;

	bool awaiting;
	bool awaiting_map;	     /* the answer is about the last span */
	struct tack_shm_fds offered; /* open until the answer, for the peer to fetch */
	uint64_t retried;
	int last_refusal;
	uint32_t next_region;
	struct link_spans *table;
	uint32_t count;
	struct link_span spans[MAX_SPANS]; /* in no order */
};

/* A run of memory that no span covers yet. */
struct run {
	const struct link_export *export;
	uintptr_t start;
	uintptr_t end;
	uintptr_t covered_start; /* the span last met, to save a search for each page */
	uintptr_t covered_end;
	struct link_map *map;
	int fds[TACK_SHM_MAX_FDS]; /* EAL's */
};

static void
memory_event(enum rte_mem_event event, const void *address, size_t length, void *context)
{
	struct link_export *export = context;

	pthread_mutex_lock(&export->events_lock);
	export->changed = true;
	if (event == RTE_MEM_EVENT_FREE) {
		struct freed *freed = malloc(sizeof(*freed));

		/* These addresses may come back as other pages, which the peer has not mapped. */
		atomic_store(export->published, NULL);
		if (freed != NULL) {
			freed->start = (uintptr_t)address;
			freed->end = freed->start + length;
			SLIST_INSERT_HEAD(&export->freed, freed, entry);
		} else {
			export->lost_event = true;
		}
	}
	pthread_mutex_unlock(&export->events_lock);
	eventfd_write(export->kick, 1);
}

struct link_export *
link_export_create(struct tack_rail *rail, const struct link_spans *_Atomic *published, int kick,
		   bool hand_over)
{
	struct link_export *export = calloc(1, sizeof(*export));

	if (export == NULL)
		return NULL;
	export->rail = rail;
	export->published = published;
	export->kick = kick;
	export->hand_over = hand_over;
	export->changed = true;
	pthread_mutex_init(&export->events_lock, NULL);
	/* In legacy mode there are no events, as memory neither comes nor goes. */
	if (rte_mem_event_callback_register(EVENT_NAME, memory_event, export) != 0 &&
	    rte_errno != ENOTSUP) {
		free(export);
		return NULL;
	}
	return export;
}

void
link_export_destroy(struct link_export *export)
{
	if (export == NULL)
		return;
	rte_mem_event_callback_unregister(EVENT_NAME, export);
	atomic_store(export->published, NULL);
	for (struct freed *freed; (freed = SLIST_FIRST(&export->freed)) != NULL; free(freed))
		SLIST_REMOVE_HEAD(&export->freed, entry);
	pthread_mutex_destroy(&export->events_lock);
	tack_shm_fds_close(&export->offered);
	free(export->table);
	free(export);
}

static bool
region_in_use(const struct link_export *export, uint32_t region)
{
	for (uint32_t i = 0; i < export->count; i++)
		if (export->spans[i].region == region)
			return true;
	return false;
}

/* Takes the freed range out of one span. Returns 1 if that needs the message sent. */
static int
cut_span(struct link_export *export, const struct freed *freed, struct link_message *message)
{
	for (uint32_t i = 0; i < export->count; i++) {
		const struct link_span old = export->spans[i];
		const uintptr_t start = RTE_MAX(old.start, freed->start);
		const uintptr_t end = RTE_MIN(old.end, freed->end);

		if (start >= end)
			continue;
		if (export->count == MAX_SPANS)
			return -ENOSPC;
		export->spans[i] = export->spans[--export->count];
		if (old.start < start) {
			export->spans[export->count] = old;
			export->spans[export->count++].end = start;
		}
		if (end < old.end) {
			export->spans[export->count] = old;
			export->spans[export->count++].start = end;
		}
		message->type = LINK_UNMAP;
		message->unmap = (struct link_unmap){ old.region,
						      !region_in_use(export, old.region),
						      { start - old.base, end - start } };
		return 1;
	}
	return 0;
}

static int
next_unmap(struct link_export *export, struct link_message *message)
{
	int found = 0;

	pthread_mutex_lock(&export->events_lock);
	if (export->lost_event)
		found = -ENOMEM;
	while (found == 0 && !SLIST_EMPTY(&export->freed)) {
		struct freed *freed = SLIST_FIRST(&export->freed);

		found = cut_span(export, freed, message);
		if (found == 0) {
			SLIST_REMOVE_HEAD(&export->freed, entry);
			free(freed);
		}
	}
	pthread_mutex_unlock(&export->events_lock);
	return found;
}

static bool
is_covered(struct run *run, uintptr_t address)
{
	if (address >= run->covered_start && address < run->covered_end)
		return true;
	for (uint32_t i = 0; i < run->export->count; i++) {
		const struct link_span *span = &run->export->spans[i];

		if (link_span_holds(span, address, 1)) {
			run->covered_start = span->start;
			run->covered_end = span->end;
			return true;
		}
	}
	return false;
}

/* Adds a page to the run; returns 1, which ends the walk, once the run can grow no further. */
static int
extend_run(const struct rte_memseg_list *list, const struct rte_memseg *page, void *context)
{
	const uintptr_t address = (uintptr_t)page->addr;
	struct run *run = context;
	struct link_map *map = run->map;
	struct tack_shm_piece *last = &map->pieces[map->count == 0 ? 0 : map->count - 1];
	size_t offset;
	int fd;

	if (map->count != 0 &&
	    (address != run->end || run->end - run->start + page->len > MAX_REGION_SIZE))
		return 1;
	if (list->external || page->len > MAX_REGION_SIZE || is_covered(run, address))
		return 0;
	fd = rte_memseg_get_fd_thread_unsafe(page);
	if (fd < 0 || rte_memseg_get_fd_offset_thread_unsafe(page, &offset) != 0)
		return 0;
	if (map->count != 0 && fd == run->fds[map->count - 1] &&
	    offset == last->offset + last->length) {
		last->length += page->len;
	} else if (map->count == TACK_SHM_MAX_FDS) {
		return 1;
	} else {
		if (map->count == 0)
			run->start = address;
		run->fds[map->count] = fd;
		map->pieces[map->count++] = (struct tack_shm_piece){ offset, page->len };
	}
	run->end = address + page->len;
	return 0;
}

/* Numbers go round, so that one is not used again while the peer may still be keeping it. */
static bool
choose_region(struct link_export *export, uint32_t *region)
{
	for (uint32_t tries = 0; tries < LINK_MAX_REGIONS; tries++) {
		*region = export->next_region++ % LINK_MAX_REGIONS;
		if (!region_in_use(export, *region))
			return true;
	}
	return false;
}

/* Has the last span go inline. */
static void
refuse(struct link_export *export, const char *what, int error)
{
	struct link_span *span = &export->spans[export->count - 1];

	span->refused = true;
	span->for_now = error == -ENOMEM || error == -EMFILE || error == -ENFILE ||
			error == -EAGAIN || error == -ETOOMANYREFS || error == -ENOBUFS;
	if (error != export->last_refusal)
		TACK_LOG(WARNING, "link %s: %s (%s); it will go inline%s",
			 export->rail->name[0] == '\0' ? "(loopback)" : export->rail->name, what,
			 error == -EBADF ? "another driver has closed it"
					 : tack_shm_strerror(error),
			 span->for_now ? " until that is over" : "");
	export->last_refusal = error;
}

/* Forgets the spans that a shortage held back, so that they are found again. */
static bool
forget_shortages(struct link_export *export)
{
	const uint32_t before = export->count;

	for (uint32_t i = export->count; i-- > 0;)
		if (export->spans[i].for_now)
			export->spans[i] = export->spans[--export->count];
	return export->count != before;
}

/* Finds memory that the peer lacks, notes it as a span and opens it. False if there is none. */
static bool
next_map(struct link_export *export, struct run *run, struct tack_shm_fds *fds)
{
	for (;;) {
		int error;

		run->map->count = 0;
		rte_memseg_walk_thread_unsafe(extend_run, run);
		if (run->map->count == 0 || export->count >= MAX_SPANS / 2 ||
		    !choose_region(export, &run->map->region))
			return false;
		error = link_files_open(run->start, run->map, run->fds, fds);
		export->spans[export->count++] = (struct link_span){ .start = run->start,
								     .end = run->end,
								     .base = run->start,
								     .region = run->map->region };
		if (error == 0)
			return true;
		refuse(export, "cannot open EAL's memory", error);
	}
}

/* With EAL's memory locked, which keeps the descriptors open. Returns 1 if it sent a message. */
static int
send_next(struct link_export *export, int socket)
{
	struct link_message message = { .type = LINK_MAP };
	struct run run = { .export = export, .map = &message.map };
	struct tack_shm_fds *fds = &export->offered;
	int result = next_unmap(export, &message);

	if (result < 0 || (result == 0 && !next_map(export, &run, fds)))
		return result;
	export->awaiting_map = message.type == LINK_MAP;
	for (unsigned int i = 0; i < fds->count; i++) {
		struct stat file = { 0 };

		fstat(fds->fds[i], &file);
		message.map.files[i] = (struct tack_shm_file){ fds->fds[i], (uint32_t)file.st_ino };
	}
	result = link_message_send(socket, &message, fds->fds, export->hand_over ? fds->count : 0);
	if (export->hand_over)
		tack_shm_fds_close(fds);
	if (result == -ETOOMANYREFS) {
		refuse(export, "cannot send EAL's memory", result);
		return 0;
	}
	return result == -EAGAIN ? -ENOBUFS : result < 0 ? result : 1;
}

static int
by_address(const void *a, const void *b)
{
	const struct link_span *first = a, *second = b;

	return (first->start > second->start) - (first->start < second->start);
}

/* With EAL's memory locked, so no event can come between. */
static int
publish(struct link_export *export)
{
	struct link_spans *table = malloc(sizeof(*table) + export->count * sizeof(table->spans[0]));

	if (table == NULL)
		return -ENOMEM;
	table->count = 0;
	for (uint32_t i = 0; i < export->count; i++)
		if (!export->spans[i].refused)
			table->spans[table->count++] = export->spans[i];
	qsort(table->spans, table->count, sizeof(table->spans[0]), by_address);
	pthread_mutex_lock(&export->events_lock);
	export->changed = false;
	atomic_store(export->published, table->count == 0 ? NULL : table);
	pthread_mutex_unlock(&export->events_lock);
	export->table = table;
	return 0;
}

int
link_export_step(struct link_export *export, int socket, uint64_t milliseconds)
{
	struct link_spans *old = export->table;
	bool changed;
	int result;

	pthread_mutex_lock(&export->events_lock);
	if (!export->awaiting && milliseconds - export->retried >= RETRY_INTERVAL &&
	    !export->changed) {
		export->retried = milliseconds;
		export->changed = forget_shortages(export);
	}
	changed = export->changed;
	pthread_mutex_unlock(&export->events_lock);
	if (export->awaiting || !changed)
		return export->awaiting;
	rte_mcfg_mem_read_lock();
	result = send_next(export, socket);
	if (result == 0)
		result = publish(export);
	rte_mcfg_mem_read_unlock();
	if (old != NULL && old != export->table) {
		export->rail->host->quiesce(export->rail);
		free(old);
	}
	export->awaiting = result == 1;
	return result;
}

bool
link_export_answered(struct link_export *export, uint32_t error)
{
	if (!export->awaiting)
		return false;
	export->awaiting = false;
	tack_shm_fds_close(&export->offered);
	if (error != 0 && export->awaiting_map)
		refuse(export, "the peer cannot map some memory", -(int)(error & INT16_MAX));
	return true;
}
