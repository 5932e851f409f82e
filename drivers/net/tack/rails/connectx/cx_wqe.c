/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rarer ways of writing to a send ring. Burst side. */

#include <rte_vect.h>

#include "cx_tx.h"

void
cx_wqe_post_nop(struct cx_sq *sq)
{
	cx_wqe_seal(sq, (struct mlx5_wqe_ctrl_seg *)cx_sq_next_block(sq), MLX5_OPCODE_NOP, 1,
		    false);
}

/* Copies whole blocks, past the cache where the processor allows. */
void
cx_wqe_stream(uint8_t *blocks, const struct cx_wqe *wqe, uint32_t segments)
{
	segments = RTE_ALIGN_CEIL(segments, CX_BLOCK_SEGMENTS);
#ifdef RTE_ARCH_X86
	for (uint32_t i = 0; i < segments; i++)
		_mm_stream_si128((__m128i *)blocks + i, _mm_load_si128((const __m128i *)wqe + i));
#else
	memcpy(blocks, wqe, segments * CX_SEGMENT);
#endif
}
