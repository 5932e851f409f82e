/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The parts of a stock that are not in a burst's loop. link_stock.h says who may call them. */

#include <rte_prefetch.h>

#include "link_stock.h"

void
link_stock_init(struct link_stock *stock, const struct link_buffers *buffers,
		_Atomic uint32_t *cells, const struct link_guard *guard)
{
	stock->buffers = *buffers;
	stock->cells = cells;
	stock->guard = guard;
	for (uint32_t i = 0; i < LINK_SHELF_CELLS; i++) {
		stock->home[i] = true;
		stock->holders[i] = (struct link_holder){
			.info = { .free_cb = link_stock_return, .fcb_opaque = &stock->home[i] },
			.buffer = link_cell_read(&cells[i]),
			.cell = i,
		};
	}
}

void
link_stock_return(void *address __rte_unused, void *home)
{
	link_holder_go_home(home);
}

void
link_stock_recover(const struct link_buffers *buffers, struct rte_mbuf *mbuf)
{
	struct rte_mbuf_ext_shared_info *info = mbuf->shinfo;

	/* Without a holder it was an indirect clone, or has the application's own callback. */
	if (info != NULL && info->free_cb == link_stock_return &&
	    link_buffer(buffers, ((struct link_holder *)info)->buffer) == mbuf->buf_addr &&
	    rte_mbuf_ext_refcnt_update(info, -1) == 0)
		link_holder_go_home(info->fcb_opaque);
	link_mbuf_make_direct(mbuf, rte_pktmbuf_data_room_size(mbuf->pool));
}

void
link_stock_furnish(struct link_stock *stock, struct rte_mbuf **mbufs, uint32_t count)
{
	const struct link_buffers buffers = stock->buffers;
	struct link_search search = link_stock_begin(stock);
	struct link_holder *holder;

	for (uint32_t i = 0; i < count && (holder = link_stock_take(stock, &search)) != NULL; i++) {
		uint8_t *buffer = link_buffer(&buffers, holder->buffer);

		if (unlikely(link_buffers_hold(&buffers, mbufs[i]->buf_addr)))
			link_stock_recover(&buffers, mbufs[i]);
		link_holder_attach(holder, mbufs[i], buffer, buffers.size);
		mbufs[i]->ol_flags = RTE_MBUF_F_EXTERNAL;
		mbufs[i]->data_off = RTE_PKTMBUF_HEADROOM;
		rte_prefetch0_write(buffer + RTE_PKTMBUF_HEADROOM);
	}
	link_stock_end(stock, search);
}
