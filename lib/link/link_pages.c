/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Maps, faults in and frees the pages of rings. For a control thread. */

#include <errno.h>

#include "link_pages.h"

/* How many times as much as it has used a ring gets. */
#define GROWTH 4

int
link_pages_attach(struct tack_shm_region *memory, int fd, const struct link_layout *layout)
{
	if (!link_layout_is_allowed(layout))
		return -EINVAL;
	return tack_shm_region_attach(memory, fd, link_layout_size(layout));
}

void
link_prefault(struct link_prefaulted *prefaulted, const struct tack_shm_region *memory,
	      const struct link_layout *layout)
{
	for (uint16_t txq = 0; txq < layout->txq_count; txq++) {
		const _Atomic uint64_t *heads =
			(const void *)(memory->base + link_layout_head(layout, txq, 0));

		for (uint16_t rxq = 0; rxq < layout->rxq_count; rxq++) {
			const unsigned int ring = link_layout_ring(layout, txq, rxq);
			const uint32_t done = prefaulted->bytes[ring];
			uint32_t used;

			if (done == layout->ring_size)
				continue;
			used = link_min(atomic_load_explicit(&heads[rxq], memory_order_relaxed) >>
						32,
					layout->ring_size);
			if (used <= done / 2)
				continue;
			prefaulted->bytes[ring] = link_min(GROWTH * used, layout->ring_size);
			tack_shm_region_prepare(memory, link_layout_groups(layout, ring) + done,
						prefaulted->bytes[ring] - done);
		}
	}
}

void
link_free_headers(const struct link_unused_headers *unused, const struct tack_shm_region *memory,
		  const struct link_layout *layout)
{
	const size_t count = (size_t)layout->txq_count * layout->rxq_count;

	for (size_t first = 0, end; first < count; first = end + 1) {
		for (end = first; end < count && unused->rings[end];)
			end++;
		tack_shm_region_empty(memory, first * sizeof(struct link_ring),
				      (end - first) * sizeof(struct link_ring));
	}
}
