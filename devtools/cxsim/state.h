/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * What every process under one cxsim shares, through a mapped file: the settings, each function's
 * port and counters, and the cables. Any process may write an atomic field at any time.
 */
#ifndef CXSIM_STATE_H
#define CXSIM_STATE_H

#include <limits.h>
#include <net/if.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define DIV_UP(a, b) (((a) + (b)-1) / (b))

#define STATE_VARIABLE "CXSIM_STATE"
#define STATE_MAGIC 0x6378736d
#define MAX_FUNCTIONS 8
#define MAX_NODES 8
#define MAX_BATCH 256
#define MAX_ACK_TIMEOUT 31
#define CABLE_BYTES (8 << 20)

/* How function N appears to software. */
#define NETDEV_PREFIX "cxsim"
#define PCI_BUS_BASE 0xc0
#define GPU_BUS 0xc8 /* these two share a host bridge, on the last node */
#define DIRECT_BUS 0xc9
#define IFINDEX_BASE 0x7c000 /* far from any real interface */
#define UVERBS_MAJOR 231
#define UVERBS_MINOR_BASE 192
#define MAC_PREFIX 0x02, 0x00, 0x00, 0x00, 0x55
#define VENDOR_ID 0x15b3

/* clang-format off */
#define SHARED_COUNTERS(X) \
	X(violations) X(leaked_objects) X(doorbells) X(commands) \
	X(dmabuf_regions) X(direct_regions) \
	X(send_pointer) X(send_inline) X(tx_cqes) X(tx_errors) X(rx_errors) X(cq_events) \
	X(rdma_sends) X(rdma_writes) X(rdma_reads) X(rdma_atomics) X(masked_atomics) \
	X(rnr_naks) X(most_in_flight) X(copies) X(waits) \
	X(tags_added) X(tags_matched) X(tags_unexpected) X(rendezvous)
#define OWNER_COUNTERS(X) \
	X(statistics_reads) X(rx_too_long) \
	X(send_both) X(tso_wqes) X(nops) X(wrapped_wqes) \
	X(empw_wqes) X(empw_mixed_wqes) X(empw_pointer) X(empw_inline) \
	X(tx_packets) X(tx_bytes) \
	X(tx_oversize) X(tx_link_down) X(tx_unheard) X(tx_lost) \
	X(rx_packets) X(rx_bytes) X(rx_full) X(rx_titles) X(rx_minis) X(longest_batch) \
	X(wrapped_batches) \
	X(rx_strides) X(rx_fillers) X(rx_inner_hashes) X(tx_inner_sums) \
	X(rx_oversize) X(rx_no_rule) X(rx_rule_drops) X(rx_not_ready) X(out_of_buffer) \
	X(pcie_busy_ns) X(reads_busy_ns) X(wire_busy_ns) X(cpu_busy_ns)
#define COUNTERS(X) SHARED_COUNTERS(X) OWNER_COUNTERS(X)
/* clang-format on */

/* Any process adds to the first kind. Only the one that owns the function writes the second. */
struct counters {
#define DECLARE_SHARED(name) _Atomic uint64_t name;
#define DECLARE_COUNTER(name) uint64_t name;
	SHARED_COUNTERS(DECLARE_SHARED)
	OWNER_COUNTERS(DECLARE_COUNTER)
};

/* Something that strikes after some more packets, and perhaps again after as many. */
struct fault {
	_Atomic uint64_t countdown; /* packets to let pass, plus one; 0 when disarmed */
	_Atomic uint64_t period, repeats;
	_Atomic uint32_t syndrome;
};

/* Frames on their way to a function. The owner of the far end writes, its own owner reads. */
struct cable {
	alignas(64) _Atomic uint64_t written;
	alignas(64) _Atomic uint64_t read;
	alignas(64) uint8_t bytes[CABLE_BYTES];
};

struct function {
	int number, node;
	atomic_int owner; /* the process that has Ethernet queues on it, or 0 */
	char interface[IF_NAMESIZE];
	atomic_int mtu, flags;
	atomic_bool rx_pause, tx_pause;
	atomic_bool infiniband, behind_switch, unplugged, removed, stalled;
	atomic_uint carrier_losses;
	struct fault tx_fault, rx_fault, removal;
	alignas(64) struct counters count;
	struct cable inbound;
};

/* How a card shares itself between send queues. */
enum order {
	ORDER_WQE,   /* a WQE from each in turn */
	ORDER_BYTES, /* as many bytes from each */
	ORDER_QUEUE, /* in turn, all that each had posted when its turn came */
};

struct settings {
	/* Fixed at the start. */
	uint32_t functions, memlock;
	atomic_bool dual_port, multi_pf, data_direct, virtual_clock, rdma, devx;
	atomic_bool min_inline, no_empw, no_compression, no_net_raw, no_net_admin, strict_reset;
	/* May change at any time. */
	atomic_bool lossy, quiet_too_long, wrap, pad, sink, trace;
	_Atomic uint32_t drop_every, flows, batch, cable_kib, reads, order;
	_Atomic uint32_t ack_timeout, fin_delay_us;
	_Atomic double time_scale, pcie_gbps, wire_gbps, read_ns, cpu_packet_ns, cpu_copy_ns;
};

struct state {
	uint32_t magic, size;
	char tree[PATH_MAX / 2];
	struct settings settings;
	atomic_uint mailboxes_claimed;
	struct function function[MAX_FUNCTIONS];
};

extern struct state *state;

/* These set `state`, and return 0 or a negative errno. */
int state_create(void);
int state_attach(const char *path);

/* The lowest function that shares its PCIe link. */
static inline int
card_of(const struct function *function)
{
	return state->settings.dual_port ? function->number & ~1 : function->number;
}

/* On a Multi-PF card, the function that has the port's interface. */
static inline int
primary_of(const struct function *function)
{
	return state->settings.multi_pf ? function->number & ~2 : function->number;
}

/* It has no interface, and is cut off from the cable. */
static inline bool
is_silent(const struct function *function)
{
	return primary_of(function) != function->number;
}

/* The last byte of the system image GUID, which all of a card's functions share. */
static inline int
image_of(const struct function *function)
{
	return card_of(&state->function[primary_of(function)]);
}

#define GUID_FORMAT "0200:00ff:fe00:55%02x"
#define PCI_ADDRESS_FORMAT "0000:%02x:00.%d"
#define PCI_ADDRESS(function)                                                                      \
	PCI_BUS_BASE + card_of(function), (function)->number - card_of(function)

struct function *far_end(const struct function *function);
bool has_carrier(const struct function *function);
/* Call before a change that takes the link down, so that even a short loss is reported. */
void carrier_drop(struct function *function);
void function_remove(struct function *function);
unsigned int device_id(void);

#endif
