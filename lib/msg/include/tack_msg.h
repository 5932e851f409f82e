/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Tack's messaging library: prepare an operation, submit it, and collect its completion.
 *
 * One thread at a time may use a context and all that was made from it; contexts are independent.
 * A function that fails returns a negative errno, and tack_msg_error() names the cause. Buffers
 * belong to the library from submission to completion, but the operation itself is copied.
 *
 * A context belongs to the process that opened it. In a forked child, work on it fails with -EPERM,
 * closing it does nothing, and its windows' memory must be left alone. The child may open others.
 *
 * The guide is doc/messaging.md.
 */

#ifndef TACK_MSG_H
#define TACK_MSG_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define TACK_MSG_MAX_RANKS 512
#define TACK_MSG_MAX_MESSAGE ((size_t)1 << 47) /**< With card_tags, the next. */
#define TACK_MSG_MAX_LENGTH ((size_t)1 << 30)  /**< For any other operation. */
#define TACK_MSG_MAX_INJECT 1024
#define TACK_MSG_MAX_NICS 8
#define TACK_MSG_MAX_MEMBERS 32 /**< Data and parity blocks in a stripe. */

#define TACK_MSG_ANY_SOURCE (-1)
#define TACK_MSG_EXACT UINT64_MAX /**< The mask that compares every bit of a tag. */

/** These bits of a label are its lane. A receive takes only the messages of its own lane. */
#define TACK_MSG_LANES 3
/** The label of a message, given the flags of its completion. */
#define TACK_MSG_LABEL(flags) ((uint8_t)((flags) >> 8))

struct tack_msg;
struct tack_msg_message;
struct tack_msg_queue;
struct tack_msg_window;
struct tack_msg_store;

struct tack_msg_address {
	uint8_t bytes[64];
};

enum tack_msg_opcode {
	TACK_MSG_OP_NOP,
	TACK_MSG_OP_SEND,
	TACK_MSG_OP_RECV,
	TACK_MSG_OP_WAIT,
	TACK_MSG_OP_COPY,
	TACK_MSG_OP_COMBINE,
	TACK_MSG_OP_PUT,
	TACK_MSG_OP_GET,
	TACK_MSG_OP_FETCH_ADD,
	TACK_MSG_OP_COMPARE_SWAP,
	TACK_MSG_OP_FENCE,
	TACK_MSG_OP_BARRIER,
	TACK_MSG_OP_BROADCAST,
	TACK_MSG_OP_REDUCE,
	TACK_MSG_OP_ALLREDUCE,
	TACK_MSG_OP_ALLGATHER,
	TACK_MSG_OP_STORE_WRITE,
	TACK_MSG_OP_STORE_UPDATE,
	TACK_MSG_OP_STORE_READ,
	TACK_MSG_OP_STORE_ENCODE,
	TACK_MSG_OP_STORE_REBUILD,
};

/** Flags of an operation; set them after preparing it. */
enum tack_msg_op_flag {
	/** No completion unless it fails. */
	TACK_MSG_QUIET = 1 << 0,
	/** On a queue: start once all earlier items of the queue have completed. */
	TACK_MSG_DRAIN = 1 << 1,
	/** A send: it is for a receive on a queue. Those match such sends and no others. */
	TACK_MSG_TO_QUEUE = 1 << 2,
	/** A receive outside a queue: a rendezvous reports its match ahead of its data. */
	TACK_MSG_REPORT_MATCH = 1 << 3,
	/** Set by tack_msg_prep_recv_claimed(). */
	TACK_MSG_CLAIMED = 1 << 4,
	/** A receive from any source, outside queues: it leaves the news of deaths to others. */
	TACK_MSG_PATIENT = 1 << 5,
};

enum tack_msg_type {
	TACK_MSG_INT32,
	TACK_MSG_UINT32,
	TACK_MSG_INT64,
	TACK_MSG_UINT64,
	TACK_MSG_FLOAT,
	TACK_MSG_DOUBLE,
};

/**
 * The last three are for integers only. Integer sums and products wrap. A minimum or maximum is NaN
 * if any operand is, and takes -0 to be less than +0.
 */
enum tack_msg_reduction {
	TACK_MSG_SUM,
	TACK_MSG_PRODUCT,
	TACK_MSG_MIN,
	TACK_MSG_MAX,
	TACK_MSG_AND,
	TACK_MSG_OR,
	TACK_MSG_XOR,
};

/*
 * Tunneled atomics: OR one of these into the offset of a put, and each 64-bit word of it is applied
 * atomically to the target's word. Minimum and maximum are signed.
 */
#define TACK_MSG_TUNNEL_ADD (UINT64_C(1) << 61)
#define TACK_MSG_TUNNEL_AND (UINT64_C(2) << 61)
#define TACK_MSG_TUNNEL_OR (UINT64_C(3) << 61)
#define TACK_MSG_TUNNEL_XOR (UINT64_C(4) << 61)
#define TACK_MSG_TUNNEL_MIN (UINT64_C(5) << 61)
#define TACK_MSG_TUNNEL_MAX (UINT64_C(6) << 61)
#define TACK_MSG_TUNNEL_BITS (UINT64_C(7) << 61)

/** Fill it with a tack_msg_prep_ function; then set user_data, flags, data and label. */
struct tack_msg_op {
	uint8_t opcode;
	uint8_t flags;
	uint8_t type;
	uint8_t reduction;
	int32_t peer;
	uint64_t user_data;
	void *dst;
	union {
		const void *src;
		uint64_t compare;
	};
	union {
		uint64_t length; /**< In bytes, unless its prep function takes a count. */
		uint64_t value;
	};
	union {
		uint64_t tag;
		uint64_t offset;
	};
	union {
		uint64_t mask;
		struct tack_msg_message *claim;
		struct tack_msg_queue *queue;
		struct tack_msg_window *window;
		struct tack_msg_store *store;
	};
	uint32_t data;	     /**< A send's goes to its receive's completion. Not with card_tags. */
	uint8_t label;	     /**< Likewise, and see TACK_MSG_LANES. Not on or to queues either. */
	uint8_t reserved[3]; /**< Unused: it pads the operation to a cache line. */
};

enum tack_msg_completion_flag {
	/** A receive has matched and its data is on the way: another completion follows. */
	TACK_MSG_MORE = 1 << 0,
};

struct tack_msg_completion {
	uint64_t user_data;
	union {
		uint64_t tag;	/**< Of the message received. */
		uint64_t value; /**< What an atomic operation found. */
	};
	uint64_t length; /**< Of the message received, as sent. */
	int32_t peer;	 /**< Its source; for other operations, the rank that they named. */
	/**
	 * 0, or -EINVAL: the ranks' collectives differ; -EMSGSIZE: truncated, or they differ in
	 * length; -ECANCELED: cancelled; -ECONNRESET: a peer died or closed; -EPROTO: a peer broke
	 * the protocol; -EACCES: the target refused; -ENODATA: a store has lost too many members;
	 * -ENOMEM; -EIO.
	 */
	int32_t status;
	uint32_t flags;
	uint32_t data; /**< Of the message received. */
};

/** The work that the cards do. Each needs its option and a card that has it, on every rank. */
enum tack_msg_offload {
	TACK_MSG_CARD_TAGS = 1 << 0,
	TACK_MSG_CARD_ATOMICS = 1 << 1,
	TACK_MSG_CARD_WAITS = 1 << 2,
};

struct tack_msg_stats {
	uint64_t eager_sends;
	uint64_t rendezvous_sends;
	uint64_t eager_limit;	   /**< The longest message that now goes eagerly. */
	uint64_t engine_matches;   /**< Messages that met a receive in the engine's part. */
	uint64_t engine_misses;	   /**< Messages that the engine passed to the caller's side. */
	uint64_t unexpected_bytes; /**< Held now, counted as credits are. */
	uint64_t credit_stalls;	   /**< Times that payloads waited for a receiver to catch up. */
	uint64_t helped_bytes;	   /**< What this rank copied into its receivers' buffers. */
	uint64_t streamed_bytes;   /**< Rendezvous data that it sent in packets. */
	uint64_t page_faults;	   /**< Pages fetched on a fault, for a window's view. */
	uint64_t page_writeback;   /**< Bytes that fences wrote back from views. */
	uint64_t refused;	   /**< Packets with a wrong key, range or length. */
	uint64_t nic_bytes[TACK_MSG_MAX_NICS]; /**< What it sent, read or wrote by each NIC. */
	/** Peers on this host whose memory the kernel does not let it read, as Yama may not. */
	uint64_t direct_copy_denied;
	uint64_t registrations;	   /**< Of buffers that were not in a window, pinned or cached. */
	uint64_t offloads;	   /**< The tack_msg_offload bits on which the ranks have agreed. */
	uint64_t card_matches;	   /**< Messages that met a receive on the card. */
	uint64_t card_fetches;	   /**< Of those, the long ones that it read by itself. */
	uint64_t card_tunneled;	   /**< Tunneled puts of this rank's that cards applied. */
	uint64_t engine_tunneled;  /**< Those that a CPU applied. */
	uint64_t card_collectives; /**< That ran as chains on the card. */
	uint64_t engine_collectives; /**< All others, with those that make and destroy windows. */
	/* The rest are 0 on shared memory. */
	uint64_t inline_limit; /**< The longest packet that now goes inline, with its header. */
	uint64_t inline_packets;
	uint64_t pointer_packets;  /**< Those that the NIC had to read. */
	uint64_t signaled_packets; /**< Completions that it asked for, for both kinds. */
};

/* Contexts */

/**
 * Joins a job, and returns once all its ranks have.
 *
 * @param job The name by which ranks on one host meet; NULL takes the job, rank and size from
 * the PMIx launcher, and ignores the next two arguments.
 * @param options NULL, or "key=value,..."; the variable TACK_MSG_OPTIONS overrides them.
 */
int tack_msg_open(const char *job, int rank, int size, const char *options, struct tack_msg **msg);

/**
 * Opens a context that is of no job, and waits for nobody. It is its own rank 0, and numbers its
 * peers from 1, as they are added or first write to it. It has tagged messages and queues, but no
 * collectives, windows or engine=thread.
 */
int tack_msg_open_alone(const char *options, struct tack_msg **msg);

/** The next six are for such a context. Pass its address to its peers by any means. */
int tack_msg_get_address(const struct tack_msg *msg, struct tack_msg_address *address);

/**
 * Returns the rank that an address has in this context. The peer need do nothing.
 *
 * @return -ENETUNREACH if no transport reaches it; -EUSERS if either of the two has
 * TACK_MSG_MAX_RANKS ranks in use.
 */
int tack_msg_add_peer(struct tack_msg *msg, const struct tack_msg_address *address);

/** Until it is added again, this peer's death counts as a close, and so fails no other's receive.
 */
int tack_msg_excuse_peer(struct tack_msg *msg, int peer);

/**
 * Frees the rank of a peer that is gone, with its descriptors and queue pairs, and returns it. Only
 * then can another peer get that rank. Its death is not reported after that. It makes no progress.
 *
 * @param peer A rank, or TACK_MSG_ANY_SOURCE for the first that can be freed.
 * @return -EAGAIN until the peer is known to be gone, its messages have been received, and the
 * operations that name it have ended and been collected.
 */
int tack_msg_reap_peer(struct tack_msg *msg, int peer);

/** A descriptor for poll() or epoll, which belongs to the context. */
int tack_msg_descriptor(const struct tack_msg *msg);

/**
 * Call it before each sleep on the descriptor, which is then readable when it is time to poll.
 *
 * @return -EAGAIN if that time is now.
 */
int tack_msg_arm(struct tack_msg *msg);

/**
 * Delivers the sends that have completed, abandons unfinished operations, and frees the context
 * with its queues, windows and stores. Other ranks need not close at the same time. But if a rank
 * has no room for what a completed operation still owes it, this waits, with no time limit, until
 * that rank calls the library, closes or dies. Takes NULL.
 */
void tack_msg_close(struct tack_msg *msg);

int tack_msg_rank(const struct tack_msg *msg);
int tack_msg_size(const struct tack_msg *msg);

/** "shm" or "verbs"; or "shm+verbs" if it has the first for neighbours and the second for others.
 */
const char *tack_msg_transport(const struct tack_msg *msg);

/** What carries messages to a rank: "shm" or "verbs", or NULL if there is no such rank. */
const char *tack_msg_peer_transport(const struct tack_msg *msg, int peer);

/** The name of a NIC in use, counted from 0, or NULL past the last. */
const char *tack_msg_nic(const struct tack_msg *msg, unsigned int index);

/**
 * 0, or the error with which operations on this rank now fail. Polling keeps it current. Over
 * verbs, tack_msg_error() then gives the cause.
 */
int tack_msg_peer_status(const struct tack_msg *msg, int peer);

/** Pass sizeof(*stats), so that the structure can grow. */
void tack_msg_get_stats(struct tack_msg *msg, struct tack_msg_stats *stats, size_t size);

/**
 * Keeps writable memory registered with the NICs, so that operations on buffers within it need no
 * registration of their own. It must stay mapped until it is unpinned or the context is closed. On
 * shared memory neither call does anything.
 */
int tack_msg_pin(struct tack_msg *msg, void *buffer, size_t length);

/** Operations that are under way keep the registration until they end. */
int tack_msg_unpin(struct tack_msg *msg, void *buffer);

/** One line on the latest call that failed in this thread. */
const char *tack_msg_error(void);

/* Submitting and completing */

/**
 * Starts operations, in order.
 *
 * @return How many it took; if it took none, -EINVAL, -EMSGSIZE, -ERANGE or -EACCES for a bad
 * operation, or -EAGAIN when too many are unfinished or uncollected.
 */
int tack_msg_submit(struct tack_msg *msg, const struct tack_msg_op *ops, unsigned int count);

/**
 * Sends a message of up to TACK_MSG_MAX_INJECT bytes now, or not at all. It has no completion, and
 * arrives even if this rank then stays away from the library. Not with engine=thread.
 *
 * @return -EAGAIN if the way to the peer is full or not yet open: try again. -ENOBUFS if only
 * tack_msg_submit() can take it, since the peer has too many early messages, or eager= is lower.
 */
int tack_msg_inject(struct tack_msg *msg, const struct tack_msg_op *send);

/**
 * Makes progress, and returns how many completions it stored; max may be 0. It never sleeps, but
 * where ranks outnumber CPUs, a run of fruitless calls yields the CPU.
 */
int tack_msg_poll(struct tack_msg *msg, struct tack_msg_completion *completions, unsigned int max);

/** Polls, and sleeps, until there is a completion or the time is up (0); -1 means for ever. */
int tack_msg_wait(struct tack_msg *msg, struct tack_msg_completion *completions, unsigned int max,
		  int timeout_ms);

/**
 * Submits one operation and waits for it, leaving other completions to be collected.
 *
 * @param completion May be NULL.
 * @return Its status.
 */
int tack_msg_run(struct tack_msg *msg, const struct tack_msg_op *op,
		 struct tack_msg_completion *completion);

/**
 * Makes progress, and describes the message that a receive would now take, without taking it.
 *
 * @return 1, 0 if there is none, or the error with which that receive would fail at once; then
 * message->peer is the rank that is gone. For any source, probes report each death once. -ENOMEM if
 * a lasting shortage of memory holds the source's messages back.
 */
int tack_msg_probe(struct tack_msg *msg, int source, uint64_t tag, uint64_t mask,
		   struct tack_msg_completion *message);

/**
 * As tack_msg_probe(), for a receive that has been prepared. Unless `claim` is NULL, it takes the
 * message out of matching. Only one receive that was prepared with the claim can then take it.
 */
int tack_msg_claim(struct tack_msg *msg, const struct tack_msg_op *receive,
		   struct tack_msg_completion *message, struct tack_msg_message **claim);

/**
 * Cancels the oldest waiting receive, outside queues, that has this user_data.
 *
 * @return 0, and it completes with -ECANCELED; or -ENOENT if none is still waiting.
 */
int tack_msg_cancel(struct tack_msg *msg, uint64_t user_data);

/*
 * Work queues. Items start in order, so one that waits holds back those behind it. They complete
 * in order too, and each completion advances the queue's counter.
 *
 * Once a queue has waited for an item that failed, all its later items fail with the same error.
 * Its sends pass the error to their receivers, and its receives still take their messages.
 */

int tack_msg_queue_create(struct tack_msg *msg, struct tack_msg_queue **queue);

/** -EBUSY while it has items, or items wait on it. Takes NULL. */
int tack_msg_queue_destroy(struct tack_msg_queue *queue);

/** As tack_msg_submit(), but appends to a queue. */
int tack_msg_queue_submit(struct tack_msg_queue *queue, const struct tack_msg_op *ops,
			  unsigned int count);

/** The queue's counter. It makes no progress, and any thread may call it. */
uint64_t tack_msg_queue_completed(const struct tack_msg_queue *queue);

/* Windows */

enum tack_msg_window_flag {
	TACK_MSG_WINDOW_TUNNEL = 1 << 0, /**< This rank's part accepts tunneled atomics. */
};

/** Collective: each rank adds a zeroed part, of its own size. If one cannot, all fail. */
int tack_msg_window_create(struct tack_msg *msg, size_t size, unsigned int flags,
			   struct tack_msg_window **window);

/** A piece of a dma-buf, such as a GPU's memory. */
struct tack_msg_dmabuf {
	int fd;		 /**< It may be closed once the window has been made. */
	uint64_t offset; /**< In whole pages. */
	size_t size;
	/** Where it lies: "pci:ADDRESS" or "node:N". NULL takes a NIC's data-direct path if any. */
	const char *near;
	/** The call sets a bit for each NIC that reaches it by the data-direct path. */
	unsigned int data_direct;
};

/**
 * The same collective, but this rank's part is a dma-buf, whose contents stay. Other ranks may use
 * either call. No CPU touches the part, so its own rank too reaches it by operations or a view.
 *
 * @return -ENOTSUP on shared memory, and for TACK_MSG_WINDOW_TUNNEL without TACK_MSG_CARD_ATOMICS.
 */
int tack_msg_window_create_dmabuf(struct tack_msg *msg, struct tack_msg_dmabuf *memory,
				  unsigned int flags, struct tack_msg_window **window);

/**
 * Collective, but works after a death too. Takes NULL. The window stays after -EBUSY, while
 * operations or stores use it, and after any other error, mostly -EINVAL, which means that other
 * ranks made another collective call or named another window.
 */
int tack_msg_window_destroy(struct tack_msg_window *window);

/** This rank's part; NULL if that is a dma-buf. */
void *tack_msg_window_base(const struct tack_msg_window *window);

/** The size of a rank's part; 0 if there is no such rank. */
size_t tack_msg_window_size(const struct tack_msg_window *window, int peer);

/**
 * A pointer to a rank's part itself: shared memory, on which CPU atomics work too. They are
 * atomic against other ranks' atomic operations if the part has TACK_MSG_WINDOW_TUNNEL, and
 * TACK_MSG_CARD_ATOMICS is off.
 *
 * @return -ENOTSUP if the part cannot be mapped, as no other rank's can over verbs, nor a dma-buf.
 * Use puts and gets then, or a view.
 */
int tack_msg_window_pointer(struct tack_msg_window *window, int peer, void **pointer);

/**
 * A cached view of a rank's part, for plain loads and stores on any transport. It lasts as long as
 * the window. This rank's fences on the window divide time into periods; the first begins here.
 *
 * 1. A store reaches the part at some time before its period's closing fence completes.
 * 2. A load gives this period's last store through the view, or else a value that the part held at
 *    some time since the period's opening fence was submitted. So to see another rank's store: it
 *    fences, the two synchronise, and this rank fences.
 * 3. In a period in which this rank stores to a byte, nothing else may change that byte: no other
 *    rank, and no put or atomic. The bytes beside it may change freely.
 * 4. CPU atomics on a view are atomic only among this rank's threads.
 * 5. Leave the view alone from a fence's submission to its completion, and never give its memory to
 *    a system call, or to an operation as a buffer.
 * 6. If the part's rank has gone, loads may give zeroes; the closing fence then fails.
 */
int tack_msg_window_view(struct tack_msg_window *window, int peer, void **view);

/* Redundant storage */

/** Stripe s keeps block i on ranks[i], at offset s * block_size of its part of the window. */
struct tack_msg_store_layout {
	unsigned int data;   /**< Blocks 0 to data - 1 hold the data. */
	unsigned int parity; /**< The rest: one is XOR, more are Reed-Solomon. */
	size_t block_size;
	size_t stripes;
	const int *ranks; /**< All different; NULL means 0, 1, 2... */
	uint64_t flags;	  /**< Unused. */
};

/**
 * A handle on a store, which lasts as long as its window; not collective. Of the stores with the
 * layout's data, parity and block_size, it is for the one that has these ranks now, or else the one
 * in which each once held that member, or else a new one. It stays with that store.
 *
 * Over verbs, a member that is cut off looks dead. At most one side of a cut may change the store,
 * and the other then gets errors, never old bytes. Two limits follow:
 *
 * 1. If data <= parity, both sides may have enough members. So while `data` or more are gone
 * without having closed, reads go on, but changes fail with -ENODATA until some are replaced. That
 *    vouches for their death: if they live, their side can read old bytes, or do likewise.
 * 2. If two ranks lose each other but both still reach a member, the first to notice shuts the
 *    other out, but cannot stop an operation that the other has under way.
 *
 * @return -EINVAL also if several stores fit the layout equally well.
 */
int tack_msg_store_create(struct tack_msg_window *window,
			  const struct tack_msg_store_layout *layout,
			  struct tack_msg_store **store);

/** -EBUSY while operations use it. Takes NULL. */
int tack_msg_store_destroy(struct tack_msg_store *store);

/**
 * Declares a member's blocks lost, for all ranks, and names the rank, perhaps the same, on which
 * the next rebuild restores them. It makes progress while it waits for the stripes that others are
 * using. -EBUSY while operations use this handle; -ENOSPC if the window can record no more.
 */
int tack_msg_store_replace(struct tack_msg_store *store, unsigned int member, int rank);

#pragma GCC visibility pop

/* Preparing operations. Each of these overwrites the whole operation, user_data and flags too. */

/** For the functions below. */
static inline void
tack_msg_prep(struct tack_msg_op *op, enum tack_msg_opcode opcode, void *dst, const void *src,
	      uint64_t length)
{
	memset(op, 0, sizeof(*op));
	op->opcode = (uint8_t)opcode;
	op->dst = dst;
	op->src = src;
	op->length = length;
}

/** Does nothing but complete, which on a queue releases those that wait for it. */
static inline void
tack_msg_prep_nop(struct tack_msg_op *op)
{
	tack_msg_prep(op, TACK_MSG_OP_NOP, NULL, NULL, 0);
}

/** Completes when the buffer is free again, which for a long message is after it has matched. */
static inline void
tack_msg_prep_send(struct tack_msg_op *op, int peer, uint64_t tag, const void *src, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_SEND, NULL, src, length);
	op->peer = peer;
	op->tag = tag;
}

/** Takes a message whose tag agrees in the bits of the mask; a mask of 0 takes any tag. */
static inline void
tack_msg_prep_recv_masked(struct tack_msg_op *op, int source, uint64_t tag, uint64_t mask,
			  void *dst, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_RECV, dst, NULL, length);
	op->peer = source;
	op->tag = tag;
	op->mask = mask;
}

/** Takes a message with this very tag, from a rank or from TACK_MSG_ANY_SOURCE. */
static inline void
tack_msg_prep_recv(struct tack_msg_op *op, int source, uint64_t tag, void *dst, size_t length)
{
	tack_msg_prep_recv_masked(op, source, tag, TACK_MSG_EXACT, dst, length);
}

/** Takes a claimed message, and ends the claim. Not on a queue. Add any flags to those it sets. */
static inline void
tack_msg_prep_recv_claimed(struct tack_msg_op *op, struct tack_msg_message *claim, void *dst,
			   size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_RECV, dst, NULL, length);
	op->flags = TACK_MSG_CLAIMED;
	op->claim = claim;
}

/** On a queue: holds it until a queue has completed count items since its creation. */
static inline void
tack_msg_prep_wait(struct tack_msg_op *op, struct tack_msg_queue *queue, uint64_t count)
{
	tack_msg_prep(op, TACK_MSG_OP_WAIT, NULL, NULL, count);
	op->queue = queue;
}

/** A local copy. */
static inline void
tack_msg_prep_copy(struct tack_msg_op *op, void *dst, const void *src, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_COPY, dst, src, length);
}

/** Locally, dst[i] becomes the reduction of dst[i] and src[i]. They must not partly overlap. */
static inline void
tack_msg_prep_combine(struct tack_msg_op *op, void *dst, const void *src, size_t count,
		      enum tack_msg_type type, enum tack_msg_reduction reduction)
{
	tack_msg_prep(op, TACK_MSG_OP_COMBINE, dst, src, count);
	op->type = (uint8_t)type;
	op->reduction = (uint8_t)reduction;
}

/** For the functions below. */
static inline void
tack_msg_prep_target(struct tack_msg_op *op, struct tack_msg_window *window, int peer,
		     uint64_t offset)
{
	op->window = window;
	op->peer = peer;
	op->offset = offset;
}

/** Completes when the buffer is free again; a fence tells that the data has arrived. */
static inline void
tack_msg_prep_put(struct tack_msg_op *op, struct tack_msg_window *window, int peer, uint64_t offset,
		  const void *src, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_PUT, NULL, src, length);
	tack_msg_prep_target(op, window, peer, offset);
}

static inline void
tack_msg_prep_get(struct tack_msg_op *op, struct tack_msg_window *window, int peer, uint64_t offset,
		  void *dst, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_GET, dst, NULL, length);
	tack_msg_prep_target(op, window, peer, offset);
}

/** On an aligned 64-bit word. The old value goes to the completion, and to op->dst if it is set. */
static inline void
tack_msg_prep_fetch_add(struct tack_msg_op *op, struct tack_msg_window *window, int peer,
			uint64_t offset, uint64_t value)
{
	tack_msg_prep(op, TACK_MSG_OP_FETCH_ADD, NULL, NULL, value);
	tack_msg_prep_target(op, window, peer, offset);
}

/** Likewise; it stores value if the word equals compare. */
static inline void
tack_msg_prep_compare_swap(struct tack_msg_op *op, struct tack_msg_window *window, int peer,
			   uint64_t offset, uint64_t compare, uint64_t value)
{
	tack_msg_prep(op, TACK_MSG_OP_COMPARE_SWAP, NULL, NULL, value);
	tack_msg_prep_target(op, window, peer, offset);
	op->compare = compare;
}

/** Completes when this rank's earlier work on the window has taken effect; holds back the later. */
static inline void
tack_msg_prep_fence(struct tack_msg_op *op, struct tack_msg_window *window)
{
	tack_msg_prep(op, TACK_MSG_OP_FENCE, NULL, NULL, 0);
	op->window = window;
}

/*
 * All ranks must start the same collectives in the same order, or all get an error. None completes
 * one before all have started it. In a reduction, dst may be src.
 */

static inline void
tack_msg_prep_barrier(struct tack_msg_op *op)
{
	tack_msg_prep(op, TACK_MSG_OP_BARRIER, NULL, NULL, 0);
}

static inline void
tack_msg_prep_broadcast(struct tack_msg_op *op, int root, void *buffer, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_BROADCAST, buffer, buffer, length);
	op->peer = root;
}

/** Only the root needs dst. */
static inline void
tack_msg_prep_reduce(struct tack_msg_op *op, int root, void *dst, const void *src, size_t count,
		     enum tack_msg_type type, enum tack_msg_reduction reduction)
{
	tack_msg_prep_combine(op, dst, src, count, type, reduction);
	op->opcode = TACK_MSG_OP_REDUCE;
	op->peer = root;
}

/** Every rank gets the same bits. */
static inline void
tack_msg_prep_allreduce(struct tack_msg_op *op, void *dst, const void *src, size_t count,
			enum tack_msg_type type, enum tack_msg_reduction reduction)
{
	tack_msg_prep_combine(op, dst, src, count, type, reduction);
	op->opcode = TACK_MSG_OP_ALLREDUCE;
}

/** Each rank gives length bytes, and dst receives them all in the order of the ranks. */
static inline void
tack_msg_prep_allgather(struct tack_msg_op *op, void *dst, const void *src, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_ALLGATHER, dst, src, length);
}

/*
 * A store's offsets count data bytes, stripe after stripe. One rank's operations on the stores of a
 * window run one after another; those of different ranks take turns at each stripe. If a writer
 * dies, each stripe has all of its change or none; with blocks above 256 KiB, that holds for each
 * 256 KiB across the blocks.
 */

/** Writes count whole stripes, with their parity. */
static inline void
tack_msg_prep_store_write(struct tack_msg_op *op, struct tack_msg_store *store, uint64_t stripe,
			  const void *src, size_t count)
{
	tack_msg_prep(op, TACK_MSG_OP_STORE_WRITE, NULL, src, count);
	op->store = store;
	op->offset = stripe;
}

/** Changes any range of bytes, and adds the difference to the parity. */
static inline void
tack_msg_prep_store_update(struct tack_msg_op *op, struct tack_msg_store *store, uint64_t offset,
			   const void *src, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_STORE_UPDATE, NULL, src, length);
	op->store = store;
	op->offset = offset;
}

/** Reads any range of bytes, and works out those of lost members. */
static inline void
tack_msg_prep_store_read(struct tack_msg_op *op, struct tack_msg_store *store, uint64_t offset,
			 void *dst, size_t length)
{
	tack_msg_prep(op, TACK_MSG_OP_STORE_READ, dst, NULL, length);
	op->store = store;
	op->offset = offset;
}

/** Computes and places the parity of count stripes whose data was written to the window itself. */
static inline void
tack_msg_prep_store_encode(struct tack_msg_op *op, struct tack_msg_store *store, uint64_t stripe,
			   size_t count)
{
	tack_msg_prep_store_write(op, store, stripe, NULL, count);
	op->opcode = TACK_MSG_OP_STORE_ENCODE;
}

/** Restores every member that any rank has named to tack_msg_store_replace(). */
static inline void
tack_msg_prep_store_rebuild(struct tack_msg_op *op, struct tack_msg_store *store)
{
	tack_msg_prep(op, TACK_MSG_OP_STORE_REBUILD, NULL, NULL, 0);
	op->store = store;
}

#ifdef __cplusplus
}
#endif

#endif /* TACK_MSG_H */
