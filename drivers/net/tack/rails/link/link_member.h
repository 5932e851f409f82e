/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * This process as a member of an arena: one seat, shared by all its links that name that arena. The
 * seat and a stock last until their last mbuf has been freed, even after every port has closed.
 * Any thread may call these, with a link's lock or without, but not from within a burst.
 */

#ifndef TACK_LINK_MEMBER_H
#define TACK_LINK_MEMBER_H

#include "link_guard.h"
#include "link_stock.h"

/* link_member.c's lock covers it. The arena's buffers, identity, head and path are constant. */
struct link_member {
	struct link_arena arena;
	struct link_guard guard;
	unsigned int users;
	LIST_HEAD(, link_stock) stocks;
	LIST_ENTRY(link_member) entry;
};

/* These fail as those of link_arena.h do. */
int link_member_join(const char *path, uint32_t buffer_size, struct link_member **result);
void link_member_leave(struct link_member *member);

/* Brings the guard up to date. Gives why received packets must be copied, or an empty text. */
void link_member_check(struct link_member *member, char why[TACK_RAIL_TEXT_SIZE]);

int link_member_get_stock(struct link_member *member, struct link_stock **result);
/* Once no burst takes from it, and before leaving. */
void link_member_put_stock(struct link_stock *stock);

/* These two return the ring's shelf. */
int link_member_claim_ring(struct link_member *member, uint64_t *offer);
int link_member_accept_ring(struct link_member *member, uint64_t offer);
void link_member_release_ring(struct link_member *member, const _Atomic uint32_t *slots,
			      bool as_guest);

static inline _Atomic uint32_t *
link_member_cells(const struct link_member *member, unsigned int shelf)
{
	return member->arena.head->shelves[shelf].cells;
}

#endif /* TACK_LINK_MEMBER_H */
