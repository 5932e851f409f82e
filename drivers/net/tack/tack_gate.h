/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a queue's burst and the control path share: a sequence that is odd during a burst, and a
 * mask of the work that the burst has beyond calling its rail.
 *
 * The burst needs no fence between the two, because the control path forces one on every thread
 * with membarrier(2). Where the kernel refuses that call, TACK_STAGE_FENCE is set.
 */

#ifndef TACK_GATE_H
#define TACK_GATE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum tack_stage {
	TACK_STAGE_FENCE = 1 << 0,
	TACK_STAGE_STOPPED = 1 << 1,
	TACK_STAGE_PAUSED = 1 << 2,   /* the control path has borrowed the queue */
	TACK_STAGE_SOURCES = 1 << 3,  /* Rx: several sources, or software stages */
	TACK_STAGE_BACKLOG = 1 << 4,  /* Tx: frames wait in the backlog */
	TACK_STAGE_MOVE = 1 << 5,     /* Tx: another rail may be better now */
	TACK_STAGE_LOOK = 1 << 6,     /* the queue has just started */
	TACK_STAGE_RECLAIM = 1 << 7,  /* Tx: a rail that it has left still holds mbufs */
	TACK_STAGE_ORDER = 1 << 8,    /* Rx: flows are changing queues */
	TACK_STAGE_POOL = 1 << 9,     /* Tx: the last look had no packet whose pool it could see */
	TACK_STAGE_RELAYED = 1 << 10, /* a secondary process has used it; see tack_passage.h */
	TACK_STAGE_HALTED = TACK_STAGE_STOPPED | TACK_STAGE_PAUSED,
};

/* One burst in so many looks at where it runs. A power of two. */
#define TACK_BURSTS_PER_LOOK 64

struct tack_gate {
	_Atomic uint32_t sequence; /* only the burst writes it */
	_Atomic uint32_t stages;   /* both sides set and clear bits */
	_Atomic uint32_t visitors; /* burst-side calls other than bursts */
};

/* Begins stopped. */
void tack_gate_init(struct tack_gate *gate);

/* A full barrier on every thread. Pairs with the compiler barrier in tack_gate_enter(). */
void tack_gate_barrier(void);

/* After tack_gate_barrier(): returns once the calls that had begun have ended. */
void tack_gate_wait(const struct tack_gate *gate);

static inline uint32_t
tack_gate_enter(struct tack_gate *gate)
{
	uint32_t sequence = atomic_load_explicit(&gate->sequence, memory_order_relaxed) | 1;

	atomic_store_explicit(&gate->sequence, sequence, memory_order_relaxed);
	/* Sequence, then stages: otherwise a burst could miss a pause and not be waited for. */
	atomic_signal_fence(memory_order_seq_cst);
	return sequence;
}

static inline void
tack_gate_leave(struct tack_gate *gate, uint32_t sequence)
{
	/* Pairs with the acquire in tack_gate_wait(). */
	atomic_store_explicit(&gate->sequence, sequence + 1, memory_order_release);
}

static inline bool
tack_gate_look_due(uint32_t sequence)
{
	return (sequence & (2 * TACK_BURSTS_PER_LOOK - 2)) == 0;
}

static inline bool
tack_gate_is_plain(const struct tack_gate *gate, uint32_t sequence)
{
	/* Pairs with tack_gate_clear(). */
	return atomic_load_explicit(&gate->stages, memory_order_acquire) == 0 &&
	       !tack_gate_look_due(sequence);
}

static inline uint32_t
tack_gate_stages(const struct tack_gate *gate)
{
	if ((atomic_load_explicit(&gate->stages, memory_order_relaxed) & TACK_STAGE_FENCE) != 0)
		atomic_thread_fence(memory_order_seq_cst); /* in place of tack_gate_barrier()'s */
	return atomic_load_explicit(&gate->stages, memory_order_acquire);
}

static inline void
tack_gate_set(struct tack_gate *gate, uint32_t stages)
{
	atomic_fetch_or(&gate->stages, stages);
}

static inline void
tack_gate_clear(struct tack_gate *gate, uint32_t stages)
{
	atomic_fetch_and(&gate->stages, ~stages);
}

/* Lets bursts in, and has the first one look at where it runs. */
static inline void
tack_gate_open(struct tack_gate *gate)
{
	tack_gate_set(gate, TACK_STAGE_LOOK);
	tack_gate_clear(gate, TACK_STAGE_STOPPED);
}

/* Whether this burst is to look at where it runs. */
static inline bool
tack_gate_take_look(struct tack_gate *gate, uint32_t stages, uint32_t sequence)
{
	if ((stages & TACK_STAGE_LOOK) == 0)
		return tack_gate_look_due(sequence);
	tack_gate_clear(gate, TACK_STAGE_LOOK);
	return true;
}

static inline void
tack_gate_end_visit(struct tack_gate *gate)
{
	atomic_fetch_sub(&gate->visitors, 1);
}

/*
 * For burst-side calls other than bursts. Applications make some of them from a second thread, so
 * they leave the sequence alone. Returns false, with no visit begun, if the queue is halted.
 */
static inline bool
tack_gate_visit(struct tack_gate *gate)
{
	atomic_fetch_add(&gate->visitors, 1);
	if ((atomic_load(&gate->stages) & TACK_STAGE_HALTED) == 0)
		return true;
	tack_gate_end_visit(gate);
	return false;
}

#endif /* TACK_GATE_H */
