/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The libfabric provider "tack": each endpoint is a messaging context that is alone.
 *
 * A domain's objects make progress together, under one lock unless the program has promised
 * FI_THREAD_DOMAIN. The functions declared here need that lock, except where noted. The files are
 * listed from the bottom up.
 */

#ifndef FABRIC_PROVIDER_H
#define FABRIC_PROVIDER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "tack_msg.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define IOV_LIMIT 4
#define REGION_BUCKETS 256
#define POLL_BATCH 64
#define POLLS_PER_CHORES 256

/* The labels of messages. The first three are lanes, so the program has every bit of a tag. */
#define LANE_TAGGED 0
#define LANE_UNTAGGED 1
#define LANE_OWN 2
#define LABEL_HAS_DATA (TACK_MSG_LANES + 1)
#define LABEL_FLUSHED (2 * LABEL_HAS_DATA) /* a REQUEST_FLUSH follows it */

/* The tags in our own lane. The last two come with a request's number. */
#define TAG_REQUEST 0
#define TAG_ARRIVED 1 /* answers a flush */
#define TAG_REPLY (UINT64_C(1) << 63)
#define TAG_PAYLOAD (UINT64_C(1) << 62)

#define TX_FLAGS                                                                                   \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |                   \
	 FI_DELIVERY_COMPLETE)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define RX_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* FI_MR_BASIC and FI_MR_SCALABLE: programs still ask for them, but libfabric 2 warns of those. */
#define MR_BASIC (1 << 0)
#define MR_SCALABLE (1 << 1)

/* For the members of a table of operations that the provider lacks. */
#define UNSUPPORTED ((void *)tfi_unsupported)
#define FID_OPS(close_it, bind_it, control_it)                                                     \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_it), .bind = (bind_it),             \
		.control = (control_it), .ops_open = UNSUPPORTED, .tostr = UNSUPPORTED,            \
		.ops_set = UNSUPPORTED                                                             \
	}

/* Each object starts with what libfabric knows of it, so a cast leads from one to the other. */

struct fabric {
	struct fid_fabric fid;
	atomic_uint users;
};

struct domain {
	struct fid_domain fid;
	struct fabric *fabric;
	bool locks;
	pthread_mutex_t lock;
	LIST_HEAD(, endpoint) endpoints; /* that are enabled */
	int events;			 /* an epoll set of their descriptors */
	atomic_uint users;
	int mr_mode;
	uint64_t next_key;
	LIST_HEAD(, region) regions[REGION_BUCKETS];
};

/* How a thread sleeps on a queue or a counter. */
struct waiter {
	int events; /* an epoll set of the domain's and the next; -1 with FI_WAIT_NONE */
	int signal;
	bool armed;
};

struct report {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	int error; /* positive */
};

struct queue {
	struct fid_cq fid;
	struct domain *domain;
	struct report *reports;
	size_t head;
	size_t tail;
	size_t mask;
	size_t entry_size; /* each format is the start of the next */
	/* During a read: the program's own entries, where receives go while it is empty. */
	struct fi_cq_tagged_entry *outlet;
	struct fi_cq_tagged_entry *outlet_end;
	bool just_read; /* the last read has polled, and got something */
	bool overrun;
	atomic_bool signaled;
	struct waiter waiter;
	unsigned int users;
};

struct counter {
	struct fid_cntr fid;
	struct domain *domain;
	uint64_t value;
	uint64_t errors;
	_Atomic uint64_t seen; /* by the program, as is the next */
	_Atomic uint64_t errors_seen;
	struct waiter waiter;
	unsigned int users;
};

struct vector_slot {
	struct tack_msg_address address;
	bool used;
};

struct vector {
	struct fid_av fid;
	struct domain *domain;
	struct vector_slot *slots;
	size_t count;
	size_t room;
	size_t first_free; /* no slot before it is */
	unsigned int users;
};

struct region {
	struct fid_mr fid;
	struct domain *domain;
	LIST_ENTRY(region) in_bucket;
	char *bytes;
	size_t length;
	uint64_t start; /* how peers name its first byte */
	uint64_t access;
	struct counter *counter;
	unsigned int users; /* transfers under way */
};

enum pending_kind {
	PENDING_FREE,
	PENDING_SEND, /* or a request for remote memory */
	PENDING_RECEIVE,
	PENDING_MULTI,
	PENDING_BEHIND_MULTI, /* an untagged receive that has not been posted yet */
	PENDING_SILENT,	      /* nobody waits for it */
	PENDING_SERVICE,      /* the receive of the next request */
	PENDING_TARGET,	      /* the transfer of a long read or write */
};

/* An operation under way. Its address is the user_data of the library's operations for it. */
struct pending {
	TAILQ_ENTRY(pending) entry;
	struct pending *next_free;
	enum pending_kind kind;
	int parts; /* those that are unfinished */
	int error;
	int peer;
	bool wanted;		/* even if it succeeds */
	bool owed;		/* the program takes it for sent */
	unsigned int iov_count; /* not 0: `copy` is to be scattered */
	void *context;
	uint64_t flags; /* of its completion */
	char *bytes;
	size_t length;
	char *copy;
	struct iovec iov[IOV_LIMIT];
	struct region *region;
	uint64_t number; /* of a request */
	uint64_t data;
	struct pending *older; /* among all that were ever made */
};

TAILQ_HEAD(pending_list, pending);

enum counted {
	COUNT_SEND,
	COUNT_RECV,
	COUNT_READ,
	COUNT_WRITE,
	COUNT_REMOTE_READ,
	COUNT_REMOTE_WRITE,
	COUNTED,
};

/* The sending or the receiving half of an endpoint. */
struct side {
	struct queue *queue;
	uint64_t flags;	 /* for the calls that take none */
	uint64_t forced; /* FI_COMPLETION, unless completions are selective */
};

/* What an endpoint knows of a rank. */
struct partner {
	fi_addr_t source;   /* one of the vector's slots that have it */
	unsigned int slots; /* how many do */
	bool removed;	    /* from the last of those */
	int flushes_ahead;  /* of the messages that they follow; see tfi_acknowledge() */
};

struct endpoint {
	struct fid_ep fid;
	struct domain *domain;
	struct tack_msg *msg;
	struct vector *vector;
	int *ranks; /* for each slot of that: a rank, or a negative errno */
	size_t rank_count;
	struct side tx;
	struct side rx;
	struct counter *counters[COUNTED];
	uint64_t caps;
	bool enabled;
	LIST_ENTRY(endpoint) in_domain;

	struct pending *free;
	struct pending_list receives; /* that are posted, and can be cancelled */
	struct pending_list multis; /* and the untagged receives behind them; the first is posted */
	struct pending *newest;
	size_t min_multi;
	unsigned int owed;
	unsigned int requests; /* unanswered */
	uint64_t next_number;
	unsigned int polls;
	struct request *inbox; /* not NULL: it serves requests */
	bool listening;	       /* for the next */
	struct partner partners[TACK_MSG_MAX_RANKS];
};

#define REQUEST_BYTES 4096 /* longer reads and writes go as messages of their own */

enum request_kind {
	REQUEST_FLUSH, /* is answered once all that came before it has arrived */
	REQUEST_WRITE,
	REQUEST_READ,
	REQUEST_ATOMIC,
	REQUEST_FETCH,
	REQUEST_COMPARE,
};

/* What a target is asked to do to its memory. The reply's data is an errno. */
struct request {
	uint8_t kind;
	uint8_t datatype;
	uint8_t op;
	uint8_t has_data;
	uint32_t data;
	uint64_t number;
	uint64_t key;
	uint64_t address;
	uint64_t length;
	char bytes[2 * REQUEST_BYTES]; /* as many as it needs: operands, then those to compare */
};

/* An access to remote memory, as the program asks for it. */
struct access {
	enum request_kind kind;
	const struct iovec *out;
	size_t out_count;
	const struct iovec *compare;
	size_t compare_count;
	const struct iovec *in;
	size_t in_count;
	fi_addr_t peer;
	uint64_t address;
	uint64_t key;
	enum fi_datatype datatype;
	enum fi_op op;
	void *context;
	uint64_t data;
	uint64_t flags;
};

/* report.c */
extern struct fi_provider tfi_provider;
ssize_t tfi_unsupported(void);
/* Any thread: logs the library's line on a failure, and returns the error. */
int tfi_failed(int error) __attribute__((cold));
void tfi_wake(struct waiter *waiter);
/* False, with the queue overrun, if there is no memory. */
bool tfi_queue_grow(struct queue *queue);
void tfi_count(struct counter *counter, int error);
/* Reports to the queue and the counter that its flags call for. */
void tfi_report(struct endpoint *endpoint, const struct report *report, bool wanted);

/* pending.c */
/* NULL without memory. */
struct pending *tfi_pending_make(struct endpoint *endpoint);
void tfi_pending_drop_copy(struct endpoint *endpoint, struct pending *pending);
void tfi_pendings_free(struct endpoint *endpoint);
size_t tfi_iov_length(const struct iovec *iov, size_t count);
void tfi_gather(char *bytes, const struct iovec *iov, size_t count);
void tfi_scatter(const struct iovec *iov, size_t count, const char *bytes, size_t length);
/* Give it one buffer: the program's if that will do, and else a copy. False without memory. */
bool tfi_pending_source(struct pending *pending, const struct iovec *iov, size_t count, bool copy);
bool tfi_pending_sink(struct pending *pending, const struct iovec *iov, size_t count);
/* Sends bytes of the provider's own, which need not outlast the call. */
int tfi_send_own(struct endpoint *endpoint, int peer, uint64_t tag, const void *bytes,
		 size_t length, uint32_t data);
/* Receives a claimed message into nothing. */
int tfi_discard(struct endpoint *endpoint, struct tack_msg_message *claim);
/* Likewise all early messages from a rank, or from any source. */
void tfi_discard_all(struct endpoint *endpoint, int source);
/* Posts the first of the multis, after those before it that are plain receives. */
void tfi_post_multis(struct endpoint *endpoint);

/* arithmetic.c; any thread */
/* The size of a datatype, or 0 if this kind of request cannot apply this operation to it. */
size_t tfi_atomic_size(enum request_kind kind, enum fi_datatype datatype, enum fi_op op);
void tfi_atomic_apply(const struct request *request, char *target);

/* target.c */
struct region *tfi_region_find(const struct domain *domain, uint64_t key);
/* Posts the receive of the next request, if there is none. */
int tfi_listen(struct endpoint *endpoint);
/* For a flush, and for the receive of a message that has one. */
void tfi_acknowledge(struct endpoint *endpoint, int peer, bool for_flush);
void tfi_serve(struct endpoint *endpoint, const struct tack_msg_completion *done);
void tfi_target_done(struct endpoint *endpoint, struct pending *pending, int status);

/* progress.c */
void tfi_progress(struct domain *domain);
/* Frees the ranks of peers that are gone, and that the program can no longer name. */
void tfi_reap(struct endpoint *endpoint);
/* Acts on what a poll of the library has given, and polls again if that calls for it. */
void tfi_digest(struct endpoint *endpoint, struct tack_msg_completion done[POLL_BATCH], int count);
/* What is done only once in POLLS_PER_CHORES. */
void tfi_do_chores(struct endpoint *endpoint);
/* No lock is needed for the first three. Close it in any case. */
int tfi_waiter_open(struct waiter *waiter, const struct domain *domain, enum fi_wait_obj kind);
void tfi_waiter_close(const struct waiter *waiter);
int tfi_waiter_control(const struct waiter *waiter, int command, void *argument);
/* False if there is work to do rather than sleep. */
bool tfi_arm(struct domain *domain, struct waiter *waiter);
/*
 * Makes progress until something holds; false if the time is up. It sleeps without the lock, or
 * with FI_WAIT_NONE spins.
 */
bool tfi_wait(struct domain *domain, struct waiter *waiter, bool (*holds)(const void *),
	      const void *subject, int timeout_ms);
/* The same, for a call that has no queue or counter. */
bool tfi_wait_alone(struct domain *domain, bool (*holds)(const void *), const void *subject,
		    int timeout_ms);

/* request.c */
/* Has the target acknowledge all that was sent to it, as one more part. */
int tfi_flush(struct endpoint *endpoint, struct pending *pending);
/* It takes the lock itself. */
ssize_t tfi_access(struct endpoint *endpoint, const struct access *access);

/* The rest are what libfabric calls, and take the lock themselves. */
extern struct fi_ops_msg tfi_untagged_ops;
extern struct fi_ops_tagged tfi_tagged_ops;
extern struct fi_ops_rma tfi_rma_ops;
extern struct fi_ops_atomic tfi_atomic_ops;
extern struct fi_ops_mr tfi_region_ops;
ssize_t tfi_cancel(fid_t fid, void *context);
int tfi_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);
int tfi_queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		   void *context);
int tfi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		     void *context);
int tfi_vector_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		    void *context);
/* With the lock: tells an endpoint of a slot of its vector. */
int tfi_vector_introduce(struct endpoint *endpoint, size_t slot);
int tfi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);
int tfi_event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
			 void *context);
int tfi_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context);

static inline void
domain_lock(struct domain *domain)
{
	if (domain->locks)
		pthread_mutex_lock(&domain->lock);
}

static inline void
domain_unlock(struct domain *domain)
{
	if (domain->locks)
		pthread_mutex_unlock(&domain->lock);
}

/* A negative errno if the address is not in the vector, or cannot be reached. */
static inline int
rank_of(const struct endpoint *endpoint, fi_addr_t address)
{
	return likely(address < endpoint->rank_count) ? endpoint->ranks[address] : -FI_EINVAL;
}

/* Where the next report goes, or NULL if the queue is overrun. */
static inline struct report *
report_new(struct queue *queue)
{
	if (unlikely(queue->tail - queue->head > queue->mask) && !tfi_queue_grow(queue))
		return NULL;
	if (unlikely(queue->waiter.armed))
		tfi_wake(&queue->waiter);
	return &queue->reports[queue->tail++ & queue->mask];
}

/* NULL without memory. */
static inline struct pending *
pending_new(struct endpoint *endpoint, enum pending_kind kind, void *context, uint64_t flags,
	    bool wanted)
{
	struct pending *pending = endpoint->free;

	if (unlikely(pending == NULL) && (pending = tfi_pending_make(endpoint)) == NULL)
		return NULL;
	endpoint->free = pending->next_free;
	pending->kind = kind;
	pending->parts = 0;
	pending->error = 0;
	pending->wanted = wanted;
	pending->context = context;
	pending->flags = flags;
	return pending;
}

static inline void
pending_free(struct endpoint *endpoint, struct pending *pending)
{
	if (unlikely(pending->copy != NULL))
		tfi_pending_drop_copy(endpoint, pending);
	pending->kind = PENDING_FREE;
	pending->next_free = endpoint->free;
	endpoint->free = pending;
}

static inline int
submit_part(struct endpoint *endpoint, struct pending *pending, struct tack_msg_op *op)
{
	int taken;

	op->user_data = (uintptr_t)pending;
	taken = tack_msg_submit(endpoint->msg, op, 1);
	if (unlikely(taken < 0))
		return tfi_failed(taken);
	pending->parts++;
	return 0;
}

/* As tfi_progress(), for the call on which programs spin. */
static inline __attribute__((always_inline)) void
poll_domain(struct domain *domain)
{
	struct tack_msg_completion done[POLL_BATCH];
	struct endpoint *endpoint;

	LIST_FOREACH(endpoint, &domain->endpoints, in_domain) {
		int count;

		if (unlikely(++endpoint->polls % POLLS_PER_CHORES == 0))
			tfi_do_chores(endpoint);
		count = tack_msg_poll(endpoint->msg, done, POLL_BATCH);
		if (count > 0)
			tfi_digest(endpoint, done, count);
	}
}

/* These two prepare operations in our own lane. */
static inline void
prep_own_send(struct tack_msg_op *op, int peer, uint64_t tag, const void *bytes, size_t length)
{
	tack_msg_prep_send(op, peer, tag, bytes, length);
	op->label = LANE_OWN;
}

static inline void
prep_own_receive(struct tack_msg_op *op, int peer, uint64_t tag, void *bytes, size_t length)
{
	tack_msg_prep_recv(op, peer, tag, bytes, length);
	op->label = LANE_OWN;
	op->flags = TACK_MSG_PATIENT;
}

/* What a message adds to the flags of its completion. */
static inline uint64_t
data_flag_of(const struct tack_msg_completion *message)
{
	return (TACK_MSG_LABEL(message->flags) & LABEL_HAS_DATA) != 0 ? FI_REMOTE_CQ_DATA : 0;
}

#endif /* FABRIC_PROVIDER_H */
