/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The clock of clock.h, for the one thread that takes it. That thread's readings of the time-stamp
 * counter fault, and the handler answers them.
 */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "clock.h"
#include "model.h"

#define READING_NS 8 /* what RDTSC takes, so that a driver pays for measuring itself */

static void
advance(double time)
{
	device_lock();
	virtual_ns = time;
	send_under_model();
	device_unlock();
}

static double
read_time(void)
{
	struct object *qp;

	device_lock();
	TAILQ_FOREACH(qp, &objects[KIND_QP], entry) {
		if (qp->queue.sq.size == 0 ||
		    (uint16_t)record_read(qp->queue.sq.record) == qp->queue.charged)
			continue;
		virtual_ns += cpu_cost_charge(qp);
		send_take_doorbell(qp);
	}
	device_unlock();
	return virtual_ns;
}

static void
set_cpu_cost(double packet_ns, double copy_ns)
{
	state->settings.cpu_packet_ns = packet_ns;
	state->settings.cpu_copy_ns = copy_ns;
}

#ifdef __x86_64__

static uint64_t first_cycle;
static double cycles_per_ns;

static void
on_fault(int number, siginfo_t *info, void *frame)
{
	greg_t *registers = ((ucontext_t *)frame)->uc_mcontext.gregs;
	const uint8_t *code = (const uint8_t *)registers[REG_RIP];
	bool plain, with_core;
	uint64_t cycles;

	plain = info->si_code == SI_KERNEL && code[0] == 0x0f && code[1] == 0x31;
	with_core = info->si_code == SI_KERNEL && code[0] == 0x0f && code[1] == 0x01;
	if (!plain && !with_core) {
		signal(number, SIG_DFL);
		return;
	}
	virtual_ns += READING_NS;
	cycles = first_cycle + (uint64_t)(read_time() * cycles_per_ns);
	registers[REG_RAX] = (uint32_t)cycles;
	registers[REG_RDX] = (uint32_t)(cycles >> 32);
	if (with_core)
		registers[REG_RCX] = 0;
	registers[REG_RIP] += with_core ? 3 : 2;
}

static int
take(uint64_t tsc_hz)
{
	const struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO };

	if (!state->settings.virtual_clock)
		return -EINVAL;
	first_cycle = __builtin_ia32_rdtsc();
	cycles_per_ns = (double)tsc_hz / 1e9;
	sigaction(SIGSEGV, &action, NULL);
	return prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0 ? 0 : -errno;
}

#else

static int
take(uint64_t tsc_hz)
{
	(void)tsc_hz;
	return -ENOTSUP;
}

#endif

__attribute__((visibility("default")))
const struct cxsim_clock cxsim_clock = { take, advance, read_time, set_cpu_cost };
