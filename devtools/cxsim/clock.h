/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * For a program under "cxsim --virtual-clock", which gets this table from dlsym(). One thread
 * plays all the lcores, each at a time of its own, so no other load on the host changes a result.
 */
#ifndef CXSIM_CLOCK_H
#define CXSIM_CLOCK_H

#include <stdint.h>

#define CXSIM_CLOCK_SYMBOL "cxsim_clock"

/* Times are in modelled nanoseconds. */
struct cxsim_clock {
	/*
	 * From now on the caller's time-stamp counter follows the clock, and so does that of any
	 * thread or process that it starts. Returns 0, or a negative errno.
	 */
	int (*take)(uint64_t tsc_hz);
	/* The cards work until then, and the next lcore runs from then. It must not go back. */
	void (*advance)(double time);
	/* That lcore's time, once it has paid for the WQEs that it has posted. */
	double (*read)(void);
	/* As --cpu-packet-ns and --cpu-copy-ns. */
	void (*set_cpu_cost)(double packet_ns, double copy_ns);
};

#endif
