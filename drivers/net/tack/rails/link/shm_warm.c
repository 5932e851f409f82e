/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See shm_warm.h. */

#include "shm_warm.h"

/* How many times as much as it has used a ring gets. */
#define GROWTH 4

void
shm_warm(struct shm_warmth *warmth, const struct tack_shm_region *memory,
	 const struct shm_layout *layout)
{
	for (uint16_t txq = 0; txq < layout->txq_count; txq++) {
		const _Atomic uint64_t *heads =
			RTE_PTR_ADD(memory->base, shm_layout_head(layout, txq, 0));

		for (uint16_t rxq = 0; rxq < layout->rxq_count; rxq++) {
			const unsigned int ring = shm_layout_ring(layout, txq, rxq);
			const uint32_t warm = warmth->bytes[ring];
			uint32_t used;

			if (warm == layout->ring_size)
				continue;
			used = shm_min(atomic_load_explicit(&heads[rxq], memory_order_relaxed) >>
					       32,
				       layout->ring_size);
			if (used <= warm / 2)
				continue;
			warmth->bytes[ring] = shm_min(GROWTH * used, layout->ring_size);
			tack_shm_region_prepare(memory, shm_layout_groups(layout, ring) + warm,
						warmth->bytes[ring] - warm);
		}
	}
}

void
shm_free_headers(const struct shm_spent *spent, const struct tack_shm_region *memory,
		 const struct shm_layout *layout)
{
	const size_t count = (size_t)layout->txq_count * layout->rxq_count;

	for (size_t first = 0, end; first < count; first = end + 1) {
		for (end = first; end < count && spent->rings[end];)
			end++;
		tack_shm_region_empty(memory, first * sizeof(struct shm_ring),
				      (end - first) * sizeof(struct shm_ring));
	}
}
