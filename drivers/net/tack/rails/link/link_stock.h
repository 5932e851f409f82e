/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A queue's stock of arena buffers, and how they go onto ordinary mbufs and come off again. The
 * application's pools are never altered. Only the queue's thread takes from a stock; a buffer comes
 * home on whichever thread frees or sends its mbuf.
 */

#ifndef TACK_LINK_STOCK_H
#define TACK_LINK_STOCK_H

#include <sys/queue.h>

#include <rte_mbuf.h>

#include <link_arena.h>

struct link_guard;

/* Goes with one cell, whichever buffer that has. It is private, so no peer can free it twice. */
struct link_holder {
	struct rte_mbuf_ext_shared_info info; /* its callback's argument is the cell's `home` */
	uint32_t buffer;		      /* the cell's, which is never read back */
	uint32_t cell;
};

struct link_stock {
	/* Constant. */
	struct link_buffers buffers;
	_Atomic uint32_t *cells;
	const struct link_guard *guard;
	unsigned int shelf;

	/* The queue's. */
	uint32_t first; /* where its last search began, and where it ended */
	uint32_t next;

	/* link_member.c's. */
	LIST_ENTRY(link_stock) entry;
	bool in_use;

	alignas(LINK_APART) atomic_bool home[LINK_SHELF_CELLS];
	struct link_holder holders[LINK_SHELF_CELLS];
};

/* For a zeroed stock. */
void link_stock_init(struct link_stock *stock, const struct link_buffers *buffers,
		     _Atomic uint32_t *cells, const struct link_guard *guard);

/* The external buffers' callback. */
void link_stock_return(void *address, void *home);

static inline void
link_holder_go_home(atomic_bool *home)
{
	/* Pairs with link_stock_take() and is_all_home(): after this, all may be reused or freed.
	 */
	atomic_store_explicit(home, true, memory_order_release);
}

/* One burst's way through a stock. It looks at each cell once at most. */
struct link_search {
	uint32_t at;
	uint32_t end;
};

static inline struct link_search
link_stock_begin(struct link_stock *stock)
{
	/* If the last burst's have come home, they are still in the cache. */
	if (!atomic_load_explicit(&stock->home[stock->first], memory_order_relaxed))
		stock->first = stock->next;
	return (struct link_search){ stock->first, stock->first + LINK_SHELF_CELLS };
}

/* NULL if the application has them all. */
static inline struct link_holder *
link_stock_take(struct link_stock *stock, struct link_search *search)
{
	while (likely(search->at != search->end)) {
		const uint32_t cell = search->at++ % LINK_SHELF_CELLS;

		/* Pairs with link_holder_go_home(). */
		if (likely(atomic_load_explicit(&stock->home[cell], memory_order_acquire))) {
			atomic_store_explicit(&stock->home[cell], false, memory_order_relaxed);
			return &stock->holders[cell];
		}
	}
	return NULL;
}

static inline void
link_stock_end(struct link_stock *stock, struct link_search search)
{
	stock->next = search.at % LINK_SHELF_CELLS;
}

static inline struct link_stock *
link_stock_of(struct link_holder *holder)
{
	return container_of(holder - holder->cell, struct link_stock, holders[0]);
}

/* Gives the holder's buffer to the slot, and takes the one that is there. */
static inline void
link_holder_trade(struct link_holder *holder, _Atomic uint32_t *cells, _Atomic uint32_t *slot,
		  uint32_t taken)
{
	link_trade(&cells[holder->cell], slot, holder->buffer, taken);
	holder->buffer = taken;
}

/* The caller sets RTE_MBUF_F_EXTERNAL. A device has the arena at its addresses, or never sees it.
 */
static inline void
link_holder_attach(struct link_holder *holder, struct rte_mbuf *mbuf, uint8_t *buffer,
		   uint32_t size)
{
	rte_mbuf_ext_refcnt_set(&holder->info, 1);
	mbuf->buf_addr = buffer;
	rte_mbuf_iova_set(mbuf, (uintptr_t)buffer);
	mbuf->buf_len = (uint16_t)size;
	mbuf->shinfo = &holder->info;
}

/*
 * The holder of an mbuf's buffer, if no other mbuf has that too. It goes by the address, since an
 * application or a driver may have lost the flag.
 */
static inline struct link_holder *
link_sole_holder(const struct link_buffers *buffers, const struct rte_mbuf *mbuf)
{
	struct link_holder *holder = (struct link_holder *)mbuf->shinfo;

	if (!link_buffers_hold(buffers, mbuf->buf_addr) || unlikely(RTE_MBUF_CLONED(mbuf)))
		return NULL;
	return likely(holder->info.free_cb == link_stock_return &&
		      rte_mbuf_ext_refcnt_read(&holder->info) == 1 &&
		      link_buffer(buffers, holder->buffer) == mbuf->buf_addr)
		       ? holder
		       : NULL;
}

/* Gives an mbuf its own buffer again, as a detach does, but calls nobody. `room` is its pool's. */
static inline void
link_mbuf_make_direct(struct rte_mbuf *mbuf, uint16_t room)
{
	const size_t skip = sizeof(*mbuf) + mbuf->priv_size;

	mbuf->buf_addr = RTE_PTR_ADD(mbuf, skip);
	rte_mbuf_iova_set(mbuf, rte_mempool_virt2iova(mbuf) + skip);
	mbuf->buf_len = room;
	mbuf->ol_flags = 0;
}

/* For a raw mbuf that still has an arena buffer, since it was freed with no detach. */
void link_stock_recover(const struct link_buffers *buffers, struct rte_mbuf *mbuf);

/* Attaches empty buffers to new mbufs, as far as the stock lasts. */
void link_stock_furnish(struct link_stock *stock, struct rte_mbuf **mbufs, uint32_t count);

#endif /* TACK_LINK_STOCK_H */
