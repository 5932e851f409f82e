/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What passes between the supervisor and the two ends. The ends are its forks, so pointers to
 * what it built earlier are good in all three. Orders and replies go over a socket; during a turn
 * the ends talk through the board, where each line has one writer.
 */
#ifndef LINK_PROTOCOL_H
#define LINK_PROTOCOL_H

#include <stdatomic.h>

#include <rte_config.h>

#include "contender.h"
#include "placement.h"

#define MAX_LINKS RTE_MAX_ETHPORTS
#define MAX_PHASES 16
#define MAX_TICKS 1024
#define TICK_NS 1000000
#define BARE_RING_SIZE (4u << 20)
#define REASON_SIZE 256

struct link {
	struct setup setup;
	bool jumbo;
	enum offloads offloads;
	/* Each end joins it to a tap. */
	bool tcp;
	/* The one case that may use this link, or NULL for any. */
	const struct workload *reserved_for;
	/* Why it could not be set up, or empty. Only the supervisor knows this. */
	char refusal[REASON_SIZE];
};

/* All that the ends need in order to start. */
struct plan {
	unsigned int cpus[2];
	/* The driver to load, or NULL to leave that to EAL. */
	const char *driver;
	bool verbose;
	struct link links[MAX_LINKS];
	unsigned int link_count;
};

/* A turn runs its phases without a break, each for the same number of ticks. */
struct turn {
	const struct contender *contender;
	unsigned int link;
	const struct workload *phases[MAX_PHASES];
	unsigned int phase_count;
	unsigned int phase_ticks;
	/* The turn's first ticks, which do not count. */
	unsigned int warm_ticks;
};

enum order_kind {
	ORDER_OPEN,
	ORDER_AWAIT_LINK,
	ORDER_SEND,
	ORDER_RECEIVE,
	/* A turn within one process, on both CPUs. */
	ORDER_LOOP_BACK,
	ORDER_COUNT_RESOURCES,
};

struct order {
	enum order_kind kind;
	/* Orders that set up a link use only its `link`. */
	struct turn turn;
	/* Differs from turn to turn, so that stale bytes never pass for new ones. */
	uint64_t first_number;
};

struct reply {
	/* Empty on success. */
	char failure[REASON_SIZE];
};

enum resource_kind {
	RESOURCE_PRIVATE_KIB,
	RESOURCE_MAPPED_KIB,
	RESOURCE_HEAP_KIB,
	RESOURCE_DESCRIPTORS,
	RESOURCE_MAPPINGS,
	RESOURCE_MBUFS,
	RESOURCE_DROPS,
	RESOURCE_COUNT,
};

/* The receiver's count at the end of a tick. */
struct mark {
	uint64_t ns;
	uint64_t packets;
};

/* Of a turn that creates rules. Rates are in thousands a second, and include polling. */
enum growth {
	GROWTH_RATE,
	GROWTH_EARLY_RATE,
	GROWTH_LATE_RATE,
	GROWTH_BYTES,
	GROWTH_FIGURES
};

/* The supervisor reads this once the ends have replied. */
struct outcome {
	/* A cache line's round trip, before the turn and after it. */
	double before_ns, after_ns;
	uint64_t packets;
	/* Of round trips. */
	double median_ns, p99_ns;
	/* Of a loop back: TSC cycles inside the bursts, for each packet. */
	double cycles;
	double growth[GROWTH_FIGURES];
	/* Of TCP, as its receiver counted. */
	double gbits;
	/* Of tack-tap, after its turn: its share of a core. */
	double idle_percent;
	/* Of a stream. The first is its start. */
	struct mark marks[MAX_TICKS + 1];
};

enum stage {
	STAGE_PROBE,
	STAGE_RUN,
	STAGE_PROBE_AGAIN,
	STAGE_DONE
};

/* The supervisor zeroes this before each turn. The leader is the end that keeps time. */
struct signals {
	struct placement_probe probe;
	struct {
		_Alignas(128) _Atomic enum stage stage;
		/* The phase that the sender should be in; one past the last stops it. */
		_Atomic unsigned int phase;
	} leader;
	struct {
		_Alignas(128) _Atomic bool ready;
		/* The number of the first packet after each phase; zero until that is known. */
		_Atomic uint64_t phase_end[MAX_PHASES];
	} follower;
	struct {
		_Alignas(128) _Atomic uint64_t packets;
	} written;
	struct {
		_Alignas(128) _Atomic uint64_t position;
	} read;
};

struct board {
	struct signals signals;
	struct outcome outcome;
	int64_t resources[2][RESOURCE_COUNT];
	_Alignas(4096) uint8_t bare_ring[BARE_RING_SIZE + 2 * WORKLOAD_MAX_LEN];
};

#endif
