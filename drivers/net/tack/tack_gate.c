/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The control path's side of a gate. Any thread may call it, but not from within a burst. */

#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_pause.h>

#include "logs.h"
#include "tack_gate.h"

#define SPINS_BEFORE_SLEEP 1000
#define SLEEP_US 20
/* Far longer than any processor keeps a store to itself. */
#define STORE_DRAIN_US 10000

static pthread_once_t barrier_once = PTHREAD_ONCE_INIT;
static bool has_membarrier;

static void
register_barrier(void)
{
	has_membarrier =
		syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
	if (!has_membarrier)
		TACK_LOG(INFO, "membarrier: %s; each burst takes a fence instead", strerror(errno));
}

void
tack_gate_init(struct tack_gate *gate)
{
	pthread_once(&barrier_once, register_barrier);
	atomic_init(&gate->sequence, 0);
	atomic_init(&gate->visitors, 0);
	atomic_init(&gate->stages, TACK_STAGE_STOPPED | (has_membarrier ? 0 : TACK_STAGE_FENCE));
}

void
tack_gate_barrier(void)
{
	pthread_once(&barrier_once, register_barrier);
	atomic_thread_fence(memory_order_seq_cst);
	/* A seccomp filter installed after the probe can still take the call away. */
	if (has_membarrier && syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
		usleep(STORE_DRAIN_US);
}

/* The thread that is waited for may need this CPU. */
static void
relax(unsigned int spins)
{
	if (spins < SPINS_BEFORE_SLEEP)
		rte_pause();
	else
		usleep(SLEEP_US);
}

void
tack_gate_wait(const struct tack_gate *gate)
{
	/* Pairs with the release in tack_gate_leave(). */
	uint32_t seen = atomic_load_explicit(&gate->sequence, memory_order_acquire);
	unsigned int spins = 0;

	while (seen % 2 == 1 && atomic_load_explicit(&gate->sequence, memory_order_acquire) == seen)
		relax(spins++);
	while (atomic_load(&gate->visitors) != 0)
		relax(spins++);
}
