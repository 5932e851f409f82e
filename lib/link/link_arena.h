/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The arena: packet buffers that change hands among its members, any of which may die or freeze at
 * any instruction. doc/protocol.md has the argument.
 *
 * Every buffer's number is in one cell of one shelf. A shelf serves as a member's stock, or as the
 * slots of a ring. A trade swaps a stock's cell with a ring's, so no shelf shrinks and there is no
 * free list. A member holds a seat, which is a file lock, and whoever gets a seat's lock first
 * repairs what its last holder left.
 *
 * Any thread may trade. The other calls on one struct link_arena come one at a time. None blocks or
 * logs, and failures are negative errno values.
 */

#ifndef TACK_LINK_ARENA_H
#define TACK_LINK_ARENA_H

#include <limits.h>

#include <tack_shm.h>

#include "link_format.h"

#define LINK_ARENA_SHELVES 128u
#define LINK_ARENA_SEATS 128u
#define LINK_SHELF_CELLS 1024u
#define LINK_ARENA_BUFFERS (LINK_ARENA_SHELVES * LINK_SHELF_CELLS)
static_assert(LINK_ARENA_BUFFERS == UINT32_MAX / LINK_PLACE_OFFSETS + 1,
	      "any buffer that a report names is valid");
/* Where the first buffer lies in the file. */
#define LINK_ARENA_HEAD (2u << 20)

struct link_shelf {
	alignas(LINK_APART) _Atomic uint32_t cells[LINK_SHELF_CELLS];
	/* In a stock: the buffer that each cell gave away in its last trade. */
	_Atomic uint32_t given[LINK_SHELF_CELLS];
};

/* Who uses a shelf, changed as one word. Seats count from 1, and a shelf with neither is free. */
union link_users {
	struct {
		uint8_t owner; /* who has the stock, or sends on the ring */
		uint8_t guest; /* who receives on the ring */
		uint8_t is_ring;
		uint8_t joined;
		uint32_t generation; /* counts the claims */
	};
	uint64_t word;
};

struct link_arena_head {
	uint64_t magic; /* these three are constant */
	uint64_t identity;
	uint32_t buffer_size;
	alignas(LINK_APART) _Atomic uint64_t users[LINK_ARENA_SHELVES];
	struct link_shelf shelves[LINK_ARENA_SHELVES];
};
static_assert(sizeof(struct link_arena_head) <= LINK_ARENA_HEAD, "buffers follow it");

/* The buffers, as mapped here. Each has a spare line after it, so that whole lines can be read. */
struct link_buffers {
	uint8_t *first;
	uint32_t size;
};

/* One member's private view. */
struct link_arena {
	struct link_arena_head *head;
	struct link_buffers buffers;
	uint64_t identity; /* random, and not 0 */
	struct tack_shm_region memory;
	int locks;
	uint8_t seat;
	uint32_t prepared; /* shelves whose first buffers have been faulted in */
	uint64_t undone;   /* trades that this member's repairs have taken back */
	char path[PATH_MAX];
};

/*
 * The file for a name and a buffer size, which is a multiple of LINK_APART. A name with a slash is
 * the start of a path. Others lie in /dev/shm, and are the user's own.
 */
int link_arena_path(char path[PATH_MAX], const char *name, uint32_t buffer_size);

/*
 * Takes a seat, and makes the arena if there is none. It is open to those who can write its folder;
 * if that is sticky, only to the user who made it.
 * -EUSERS: it is another user's. -EMEDIUMTYPE: the folder is not in memory. -EPROTO: the file is no
 * such arena. -EBUSY: no seat is free, or the arena is just being removed.
 */
int link_arena_join(struct link_arena *arena, const char *path, uint32_t buffer_size);
/* Gives up the seat and its shelves. Nothing may use the buffers any more. */
void link_arena_leave(struct link_arena *arena);
/* For a process that is about to exit with its seat: removes the file if it has no other member. */
void link_arena_abandon(const struct link_arena *arena);

/* Repairs the seats of the dead. Returns how many shelves are then free. */
unsigned int link_arena_sweep(struct link_arena *arena);

/* Returns a free shelf, now this member's. -ENOBUFS: there is none. -ENOSPC: the tmpfs is full. */
int link_arena_claim(struct link_arena *arena, bool as_ring);
/* What names a ring that this member has claimed to its receiver. Never 0. */
uint64_t link_arena_offer(const struct link_arena *arena, unsigned int shelf);
/* Becomes an offered ring's receiver, and returns its shelf. -ESTALE: the offer is void. */
int link_arena_accept(struct link_arena *arena, uint64_t offer);
/* Takes this member's name off a shelf that it has claimed, or as a guest accepted. */
void link_arena_release(struct link_arena *arena, unsigned int shelf, bool as_guest);

/* Takes the memory of every shelf, as a device's mapping would. -ENOSPC: the tmpfs is too small. */
int link_arena_allocate_all(const struct link_arena *arena);
/* Faults in the buffers that have come into use since the last call, so that bursts need not. */
void link_arena_prepare(struct link_arena *arena);

static inline uint32_t
link_buffer_stride(const struct link_buffers *buffers)
{
	return buffers->size + LINK_LINE;
}

/* The number must be below LINK_ARENA_BUFFERS. */
static inline uint8_t *
link_buffer(const struct link_buffers *buffers, uint32_t number)
{
	return buffers->first + (size_t)number * link_buffer_stride(buffers);
}

static inline bool
link_buffers_hold(const struct link_buffers *buffers, const void *address)
{
	return (uintptr_t)address - (uintptr_t)buffers->first <
	       (size_t)LINK_ARENA_BUFFERS * link_buffer_stride(buffers);
}

/* The buffer in a cell. It is a valid number, whatever has been written there. */
static inline uint32_t
link_cell_read(const _Atomic uint32_t *cell)
{
	return atomic_load_explicit(cell, memory_order_relaxed) % LINK_ARENA_BUFFERS;
}

/*
 * Swaps `given`, which is in a cell of a stock, with `taken`, which is in a ring's slot. The ring's
 * head or tail may move only afterwards.
 */
static inline void
link_trade(_Atomic uint32_t *cell, _Atomic uint32_t *slot, uint32_t given, uint32_t taken)
{
	/*
	 * The partner of these barriers is repair() in link_arena.c. It runs only once this process
	 * has ended, so it sees every store up to some instruction, and only their order matters.
	 */
	atomic_store_explicit(cell + LINK_SHELF_CELLS, given, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(cell, taken, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(slot, given, memory_order_relaxed);
}

#endif /* TACK_LINK_ARENA_H */
