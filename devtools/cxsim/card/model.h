/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The verbs objects of one process, and the parts of the card that work on them.
 *
 * One lock covers all of it. The device thread holds it for a pass, and a command for its duration.
 * Rings and records are shared with the driver without it.
 */
#ifndef CXSIM_MODEL_H
#define CXSIM_MODEL_H

#include <endian.h>
#include <infiniband/verbs.h>
#include <netpacket/packet.h>
#include <rdma/mlx5-abi.h>
#include <sys/queue.h>

#include "formats.h"
#include "packet.h"
#include "state.h"

#define MAX_OBJECTS 16384
#define MAX_TABLE 512
#define MAX_QUEUE 32768
#define MAX_FRAME 16384
#define MAX_TSO (256 << 10)
#define DOORBELLS 256	       /* pages: each QP has one to itself */
#define HASH_FIELDS 0xff       /* addresses of IPv4 and IPv6, ports of TCP and UDP */
#define UAR_PAGES_PER_KIND 256 /* of mapping: regular, write-combining, uncached... */
#define UAR_FILE_SIZE ((MLX5_IB_MMAP_ALLOC_WC + 1) * UAR_PAGES_PER_KIND * UAR_PAGE)
/* As logarithms: the bytes of a stride, and the strides of a WQE. */
#define LEAST_STRIDE 6
#define MOST_STRIDE 13
#define FEWEST_STRIDES 3
#define MOST_STRIDES 16

/*
 * Commands make these objects and write their settings and states. The device thread writes what
 * moves with packets: positions in rings, batches, notification and the cost model's clocks.
 */
struct context {
	LIST_ENTRY(context) entry;
	struct function *function;
	uint8_t *uar;
	uint64_t uar_inode;
	int descriptors;
	int events; /* our end of the asynchronous event socket, or -1 */
	struct object *doorbell_user[DOORBELLS];
};

struct memory {
	uint8_t *start;
	uint64_t length, iova;
	uint32_t key, access;
	uint64_t mapped; /* of a dma-buf: the bytes of our mapping, which ends with the region */
};

struct cq {
	struct cqe *ring;
	uint32_t *record, size, produced;
	bool compress, overrun;
	bool wide; /* of each 128 bytes, the CQE is the second half */
	bool may_overrun;
	bool stride_format; /* a mini CQE has its stride's index, and no hash */
	/* Notification. */
	int channel; /* our end of the completion channel, or -1 */
	bool armed;
	uint32_t request, answered_sequence;
	uint32_t completion_events_read, async_events_read;
	/* The batch being gathered. */
	struct cqe title;
	uint32_t gathered;
	struct mini_cqe minis[MAX_BATCH];
};

struct ring {
	uint8_t *base;
	uint32_t *record, size, shift, user_index;
	uint16_t consumed;
	uint32_t strides, stride_size; /* of each WQE; 0 unless the queue is a striding one */
	uint32_t strides_used;
	struct object *cq;
};

/* A raw packet QP, or a WQ, which has no send ring. */
struct queue {
	struct ring rq, sq;
	enum ibv_qp_state state; /* a ready WQ counts as RTR */
	bool strip_vlan;
	bool stocked;	       /* the receive ring has had a buffer since its last reset */
	bool failure_known;    /* to the kernel */
	unsigned int doorbell; /* its page */
	uint16_t rung;	       /* the record, as of the last doorbell */
	/* The cost model, in real nanoseconds. */
	double busy_since, due;
	uint64_t served; /* bytes, as order.c counts them */
	uint16_t charged;
	bool trapped;
};

struct table {
	uint32_t size;
	struct object *wq[MAX_TABLE];
};

struct hash_qp {
	uint64_t fields;
	uint8_t key[RSS_KEY_SIZE];
};

struct flow {
	struct fields value, mask;
	struct fields inner_value, inner_mask; /* of the packet in a tunnel */
	uint32_t priority, tag;
	bool drop;
};

enum kind {
	KIND_PD,
	KIND_MR,
	KIND_CQ,
	KIND_SRQ,
	KIND_PAIR, /* an RC or UD QP */
	KIND_QP,
	KIND_WQ,
	KIND_TABLE,
	KIND_HASH_QP,
	KIND_FLOW,
	KINDS,
};

struct object {
	TAILQ_ENTRY(object) entry;
	enum kind kind;
	struct context *context;
	uint32_t handle; /* also the QP, CQ or WQ number, and the top of a memory key */
	uint32_t users;
	uint64_t user_handle, pinned;
	struct object *pd;
	struct object *target; /* a flow's QP, a hash QP's table, a pair's SRQ, or an SRQ's CQ */
	union {
		struct memory memory;
		struct cq cq;
		struct queue queue;
		struct table table;
		struct hash_qp hash;
		struct flow flow;
		struct pair *pair;
		struct shared *shared;
	};
};

/* What a send WQE asks of the card, whether or not it is well formed. */
struct demand {
	uint32_t blocks, packets, wire_bytes, inline_bytes;
	uint32_t reads, read_completions, read_bytes; /* for pointers alone */
};

static inline struct counters *
counters_of(const struct object *object)
{
	return &object->context->function->count;
}

static inline uint32_t
record_read(const uint32_t *record)
{
	/* Record, then ring; pairs with the driver's barrier between writing the two. */
	return be32toh(__atomic_load_n(record, __ATOMIC_ACQUIRE));
}

/* A driver may map a page in either of two ways, and they are different pages of our file. */
static inline uint8_t *
uar_page(const struct context *context, bool uncached, unsigned int page)
{
	int kind = uncached ? MLX5_IB_MMAP_NC_PAGE : MLX5_IB_MMAP_REGULAR_PAGE;

	return context->uar + (kind * UAR_PAGES_PER_KIND + page) * UAR_PAGE;
}

/* What was last written to a register, or 0 if nothing has been since the last call. */
static inline uint64_t
register_take(void *address)
{
	if (__atomic_load_n((uint64_t *)address, __ATOMIC_RELAXED) == 0)
		return 0;
	/* Register, then record; pairs with the driver's barrier between writing the two. */
	return __atomic_exchange_n((uint64_t *)address, 0, __ATOMIC_SEQ_CST);
}

/* The model's ConnectX-4 has neither striding queues nor tunnel offloads. */
static inline bool
has_strides(void)
{
	return !state->settings.min_inline;
}

static inline bool
has_tunnels(void)
{
	return !state->settings.min_inline;
}

static inline uint32_t
frame_limit(const struct function *function)
{
	return function->mtu + ETH_HLEN + VLAN_SIZE;
}

/* tables.c */
TAILQ_HEAD(object_list, object);
LIST_HEAD(context_list, context);
extern struct object_list objects[KINDS];
extern struct object *object_by_handle[MAX_OBJECTS];
extern struct context_list contexts;
void tables_forget(void); /* in a forked child */
void device_lock(void);
void device_unlock(void);
bool device_lock_is_wanted(void);
struct object *object_lookup(uint32_t handle, enum kind kind);
uint8_t *memory_translate(const struct object *queue, const struct segment *segment, bool write);
void context_notify(const struct context *context, uint64_t element, enum ibv_event_type type);
void event_raise(struct object *object, enum ibv_event_type type);

/* faults.c */
void say(const struct function *function, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Reports a driver's mistake with this object. */
void violation(const struct object *object, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* The syndrome, if the fault falls on one of the next `packets`. */
uint8_t fault_take(struct fault *fault, uint32_t packets);
/* False if the function is gone, or goes before the next `packets` are through. */
bool function_survives(struct function *function, uint32_t packets);

/* device.c */
/* Lets other processes end the device thread's sleep. */
struct bell {
	_Atomic uint32_t rings;
	atomic_bool asleep;
};
void bell_ring(struct bell *bell);
void device_sleep_on(struct bell *bell);
/* Starts a thread that takes no signals, and may run on any CPU. */
int thread_start(void *(*run)(void *), void *argument, const char *name);
/* Call it once, with the lock held. The function returns true if it had work. */
int device_start(bool (*before_each_pass)(void));
/* Brings the clock that a driver reads up to date, and returns it, big-endian. */
uint64_t device_tick(const struct context *context);

/* notify.c */
void notify_disarm(struct cq *cq);
void notifications_poll(void);

/* cable.c */
void claims_forget(void); /* in a forked child */
int function_claim(struct function *function);
void function_release(struct function *function);
bool function_is_ours(const struct function *function);
bool cable_has_room(const struct function *from);
void cable_send(struct function *from, const uint8_t *bytes, uint32_t length);
uint8_t *cable_peek(struct function *to, uint32_t *length);
void cable_advance(struct function *to, uint32_t length);

/* cq.c */
bool cq_full(const struct object *object);
void cq_report(struct object *object, const struct cqe *cqe);
void cq_gather(const struct ring *rq, const struct cqe *cqe);
void cq_flush(struct object *object);
bool cq_admit(struct object *object);

/* send.c, order.c and wqe.c */
bool send_pass(struct object *qp);
bool send_under_model(void);
void send_take_doorbell(struct object *qp);
struct object *order_next(int card);
void send_reset(struct object *qp);
void wqe_survey(const struct ring *sq, uint16_t index, struct demand *demand);
uint8_t wqe_execute(const struct object *qp, const struct send_wqe *wqe);

/* switch.c */
bool switch_passes(const struct function *function, const uint8_t *destination);
/* These two take the lock themselves. */
int membership_add(int fd, const struct function *function, const struct packet_mreq *request);
void memberships_drop(int fd);

/* steer.c and receive.c */
struct destination {
	struct object *queue;
	uint32_t hash, tag;
	uint8_t hash_type;
	bool inner; /* it has hashed the packet in a tunnel */
};
#define MAX_DESTINATIONS 8
unsigned int steer(struct function *function, const struct packet *packet, struct destination *to);
bool flows_match_alike(const struct object *a, const struct object *b);
bool receive_pass(struct function *function);
void receive_flush(struct object *object);

/* cost.c and cpu_cost.c */
#define READ_REQUEST_SIZE 512
#define READ_COMPLETION_SIZE 256
extern double virtual_ns;
double real_ns(void);
double clock_ns(void); /* the cost model's: one of those two */
double cost_free_at(int card);
double cost_schedule(const struct object *qp, const struct demand *demand);
double cpu_cost_charge(struct object *qp);
void cpu_cost_poll(struct object *qp);
void cpu_cost_forget(const struct object *qp);

static inline bool
send_is_blocked(const struct object *qp)
{
	/* Flushes wait for room: unsignalled WQEs get CQEs then, which no CQ is sized for. */
	if (qp->queue.state == IBV_QPS_ERR)
		return cq_full(qp->queue.sq.cq);
	return qp->context->function->stalled || !cable_has_room(qp->context->function);
}

#endif
