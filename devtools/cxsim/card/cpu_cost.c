/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The CPU's side of the cost model. Slowing only the card would leave the real CPU never the limit,
 * so the sender is slowed to match: its doorbell page is made read-only, and the store that rings
 * it spins for the modelled cost of the WQEs that it posts.
 *
 * The handler runs on the sender's thread without the lock. The rest needs the lock.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "model.h"

#define COPY_UNIT 64

/* The record is written before the register, so the new WQEs are known. Returns modelled time. */
double
cpu_cost_charge(struct object *qp)
{
	struct queue *queue = &qp->queue;
	uint16_t record = record_read(queue->sq.record);
	int left = MIN((uint16_t)(record - queue->charged), queue->sq.size);
	struct demand demand;
	double cost = 0;

	for (; left > 0; left -= demand.blocks) {
		wqe_survey(&queue->sq, record - left, &demand);
		cost += demand.packets * state->settings.cpu_packet_ns +
			demand.inline_bytes * state->settings.cpu_copy_ns / COPY_UNIT;
	}
	queue->charged = record;
	__atomic_fetch_add(&counters_of(qp)->cpu_busy_ns, (uint64_t)cost, __ATOMIC_RELAXED);
	return cost;
}

#ifdef __x86_64__

#define MAX_TRAPS 256
#define OWN_WORK_NS 30e3 /* the most that a burst and its trap take in real time */
#define REX_W 0x48
#define REX_R 0x04
#define MOV_TO_MEMORY 0x89

/* One for each page, in the driver's mapping, that has held a charged doorbell. */
static struct trap {
	uint8_t *page;
	struct object *_Atomic qp;
	uint8_t *writable; /* the same page in our own mapping */
	double paid_until;
} traps[MAX_TRAPS];

static struct sigaction earlier_action;

/*
 * If the faulting instruction is a 64-bit MOV from a register, takes its value and skips it.
 * Single-stepping would serve any store, but takes tens of microseconds in a virtual machine.
 */
static bool
store_skip(greg_t *registers, uint64_t *value)
{
	static const int by_number[] = { REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
					 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
					 REG_R12, REG_R13, REG_R14, REG_R15 };
	const uint8_t *code = (const uint8_t *)registers[REG_RIP];
	unsigned int mode, base;
	bool indexed;

	if ((code[0] & ~7) != REX_W || code[1] != MOV_TO_MEMORY)
		return false;
	mode = code[2] >> 6;
	indexed = (code[2] & 7) == 4;
	base = code[indexed ? 3 : 2] & 7;
	*value = registers[by_number[(code[2] >> 3 & 7) + ((code[0] & REX_R) != 0 ? 8 : 0)]];
	registers[REG_RIP] += 3 + indexed;
	if (mode == 1)
		registers[REG_RIP] += sizeof(int8_t);
	else if (mode == 2 || base == 5)
		registers[REG_RIP] += sizeof(int32_t);
	return true;
}

/* The page's trap, or else the first unused one, or else NULL. */
static struct trap *
trap_find(const uint8_t *page)
{
	for (struct trap *trap = traps; trap < traps + MAX_TRAPS; trap++)
		if (trap->page == NULL || trap->page == page)
			return trap;
	return NULL;
}

static void
on_fault(int number, siginfo_t *info, void *frame)
{
	static const char complaint[] =
		"cxsim: no CPU cost: a doorbell is not rung by a plain MOV\n";
	double now = clock_ns();
	size_t offset = (uintptr_t)info->si_addr % UAR_PAGE;
	struct trap *trap = trap_find((uint8_t *)info->si_addr - offset);
	uint64_t value;

	if (info->si_code != SEGV_ACCERR || trap == NULL || trap->qp == NULL) {
		sigaction(number, &earlier_action, NULL);
		raise(number);
		return;
	}
	if (!store_skip(((ucontext_t *)frame)->uc_mcontext.gregs, &value)) {
		mprotect(trap->page, UAR_PAGE, PROT_READ | PROT_WRITE);
		while (write(STDERR_FILENO, complaint, strlen(complaint)) < 0 && errno == EINTR)
			;
		return;
	}
	/* What a busy sender really did since its last doorbell is a part of the modelled time. */
	if (now - trap->paid_until > OWN_WORK_NS)
		trap->paid_until = now;
	trap->paid_until += cpu_cost_charge(trap->qp) * state->settings.time_scale;
	while (clock_ns() < trap->paid_until)
		;
	/* The driver's record, then the register; pairs with register_take(). */
	__atomic_store_n((uint64_t *)(trap->writable + offset), value, __ATOMIC_RELEASE);
}

static void
trap_set(struct object *qp, uint8_t *page, uint8_t *writable)
{
	struct sigaction action = { .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO };
	struct trap *trap = trap_find(page);

	if (trap == NULL) {
		say(qp->context->function, "the CPU cost covers only %d doorbells", MAX_TRAPS);
		return;
	}
	if (traps[0].page == NULL)
		sigaction(SIGSEGV, &action, &earlier_action);
	trap->page = page;
	trap->writable = writable;
	trap->qp = qp;
	mprotect(page, UAR_PAGE, PROT_READ);
}

/* Finds where the driver has mapped the QP's doorbell page. */
static void
traps_set(struct object *qp)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128];

	while (maps != NULL && fgets(line, sizeof(line), maps) != NULL) {
		uint64_t start, end, offset, inode;

		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %" SCNu64, &start,
			   &end, &offset, &inode) != 4 ||
		    inode != qp->context->uar_inode || start == (uintptr_t)qp->context->uar ||
		    strstr(line, "cxsim-uar") == NULL)
			continue;
		for (; start < end; start += UAR_PAGE, offset += UAR_PAGE)
			if (offset / UAR_PAGE % UAR_PAGES_PER_KIND == qp->queue.doorbell)
				trap_set(qp, (uint8_t *)start, qp->context->uar + offset);
	}
	if (maps != NULL)
		fclose(maps);
}

void
cpu_cost_forget(const struct object *qp)
{
	for (struct trap *trap = traps; trap < traps + MAX_TRAPS; trap++) {
		if (trap->qp != qp)
			continue;
		mprotect(trap->page, UAR_PAGE, PROT_READ | PROT_WRITE);
		trap->qp = NULL;
	}
}

#else

static void
traps_set(struct object *qp)
{
	say(qp->context->function, "the CPU cost is modelled only on x86-64");
}

void
cpu_cost_forget(const struct object *qp)
{
	(void)qp;
}

#endif

/* Starts to charge a QP's sender once the settings ask for it. */
void
cpu_cost_poll(struct object *qp)
{
	const struct settings *s = &state->settings;

	if (qp->queue.trapped || s->time_scale == 0 || s->virtual_clock ||
	    s->cpu_packet_ns + s->cpu_copy_ns == 0)
		return;
	qp->queue.trapped = true;
	qp->queue.charged = qp->queue.rung;
	traps_set(qp);
}
