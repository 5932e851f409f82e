/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * RC and UD queue pairs, shared receive queues and tag matching. Call with the lock held.
 *
 * A pair cuts each job into parcels, and its peer answers them one by one. Each process has a
 * mailbox for both, which the numbers of its pairs name, so any number of processes may share a
 * function. The files follow from the bottom up: each calls only those before it.
 */
#ifndef CXSIM_RDMA_H
#define CXSIM_RDMA_H

#include <infiniband/mlx5dv.h>
#include <infiniband/tm_types.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>

#include "model.h"

#define HANDLE_BITS 14 /* of a pair's number; the rest is its mailbox's */
#define NUMBER_MASK 0xffffff
#define PARCEL_BYTES (16 << 10)
#define MAX_IN_FLIGHT 16 /* parcels of one pair */
#define MAX_TAGS 127
#define MAX_RNDV_HEADER 64
#define LID_BASE 1
#define OPCODE_WAIT 0x0f

_Static_assert(MAX_OBJECTS == 1 << HANDLE_BITS, "a number holds any handle");

/* An answer is one of these, or else a syndrome for the requester. */
#define VERDICT_NO_BUFFER 0xfe
#define VERDICT_DROPPED 0xff

struct operands {
	uint64_t value;	  /* to add, or to swap in */
	uint64_t compare; /* in a masked addition, the top bit of each field */
	uint64_t value_mask, compare_mask;
};

/* A piece of a request, or its answer. So many bytes as `length` says follow it. */
struct parcel {
	uint32_t to, from;
	uint32_t sequence, attempt;
	uint32_t total, offset, length;
	uint32_t immediate; /* big-endian */
	uint32_t key;	    /* of the memory; in a datagram, of the queue */
	uint16_t from_function, to_function;
	uint64_t address;
	struct operands operands;
	uint8_t opcode, verdict;
	bool is_answer, datagram;
};

/* A copy of a WQE's data segments. Their keys are looked up at each use, as on a card. */
struct scatter {
	uint64_t total;
	uint32_t size;
	alignas(8) uint8_t segments[MAX_BLOCKS * BLOCK_SIZE];
};

enum purpose {
	FOR_WQE,
	FOR_FETCH, /* a rendezvous that the card reads by itself */
	FOR_FIN,   /* and then acknowledges */
};

struct job {
	STAILQ_ENTRY(job) entry;
	enum purpose purpose;
	uint16_t index; /* of the WQE, or of the tag */
	bool signalled, fenced;
	uint8_t syndrome;
	uint32_t parcels, sent, answered; /* a job that stays within the card has none */
	struct parcel head;
	struct scatter data;
	struct {
		struct ibv_tmh tmh;
		struct ibv_rvh rvh;
	} offer;
};

/* The message that is arriving. */
struct landing {
	enum {
		LANDING_NONE,
		LANDING_BUFFER,
		LANDING_TAGGED
	} place;
	uint32_t skip; /* its first bytes, which are not written */
	struct mlx5_cqe64 cqe;
	struct scatter buffer;
};

/* Commands write the first group and the state; the device thread writes all else. */
struct pair {
	struct object *object; /* whose target is its shared receive queue, if it has one */
	uint32_t number;
	bool datagram;
	uint8_t *doorbells[2]; /* the register, by each way of mapping it */
	struct ib_uverbs_modify_qp attributes;
	struct ib_uverbs_query_qp_resp sizes;

	enum ibv_qp_state state;
	struct ring rq, sq;
	uint16_t rung; /* the send record, as of the last doorbell */
	bool last_wqe_told;
	uint32_t events_read;

	STAILQ_HEAD(, job) jobs;
	struct job *sending; /* the first that has not wholly gone */
	uint32_t oldest;     /* the sequence number of the first parcel without an answer */
	uint32_t in_flight;
	uint32_t attempt; /* answers to earlier ones are ignored */
	uint32_t retries, rnr_retries;
	double not_before;

	uint32_t expected; /* the peer's next sequence number */
	struct landing landing;
};

struct tag {
	uint64_t value, mask; /* big-endian */
	struct segment buffer;
	uint16_t index;
};

/* A shared receive queue. If it matches tags, its object's target is the CQ for that. */
struct shared {
	struct ring ring;
	uint16_t head;
	bool matches, started;
	struct tag tags[MAX_TAGS]; /* oldest first */
	unsigned int tag_count, active_count, tag_limit;
	uint16_t next_index;
	uint16_t unexpected, handled; /* messages that met no tag; and as software last counted */
};

static inline struct counters *
pair_counters(const struct pair *pair)
{
	return counters_of(pair->object);
}

static inline struct shared *
shared_of(const struct pair *pair)
{
	return pair->object->target != NULL ? pair->object->target->shared : NULL;
}

static inline bool
matches_tags(const struct pair *pair)
{
	return shared_of(pair) != NULL && shared_of(pair)->matches;
}

static inline bool
carries_data(uint8_t opcode)
{
	return opcode < MLX5_OPCODE_RDMA_READ;
}

/* fabric.c */
/* The top bits of this process's pairs' numbers, or a negative errno. */
int fabric_join(void);
void fabric_forget(void); /* in a forked child */
/* These two take a pair's number. */
bool fabric_is_alive(uint32_t to);
bool fabric_is_backed_up(uint32_t to);
void fabric_send(const struct parcel *head, const void *bytes);
/* Sends what had found no room. Returns true if some went. */
bool fabric_catch_up(void);
const struct parcel *fabric_peek(void);
void fabric_advance(const struct parcel *parcel);

/* scatter.c: these return a syndrome. */
uint8_t scatter_take(struct scatter *scatter, const struct pair *pair, const void *segments,
		     size_t size, bool write);
uint8_t scatter_read(const struct scatter *scatter, const struct pair *pair, uint64_t at,
		     void *bytes, uint32_t length);
uint8_t scatter_write(const struct scatter *scatter, const struct pair *pair, uint64_t at,
		      const void *bytes, uint32_t length);

/* pair.c */
void pair_report(struct object *cq, const struct mlx5_cqe64 *cqe, uint8_t opcode);
void pair_report_error(struct object *cq, const struct mlx5_cqe64 *cqe, uint8_t opcode,
		       uint8_t syndrome);
struct object *pair_receive_cq(const struct pair *pair);
struct mlx5_cqe64 pair_receive_cqe(const struct pair *pair);
/* NULL without memory. */
struct job *job_create(const struct pair *pair, uint8_t opcode);
void job_append(struct pair *pair, struct job *job);
/* Forgets all that was posted or under way. */
void pair_reset(struct pair *pair);

/* tags.c */
uint8_t tags_operate(struct pair *pair, const uint8_t *segments);
/* True if the message has taken a tag, and then the landing is set. */
bool tags_match(struct pair *pair, const struct parcel *request, uint8_t *syndrome);
/* For one that has taken a buffer instead. */
void tags_miss(struct pair *pair, const struct parcel *request);
/* Reports the end of a fetch, and takes the job over. */
void tags_fetched(struct pair *pair, struct job *job, uint8_t syndrome);
void tags_cut_short(struct pair *pair, uint16_t index);

/* landing.c: the first two return a verdict. */
uint8_t land_send(struct pair *pair, const struct parcel *request);
uint8_t land_immediate(struct pair *pair, const struct parcel *request);
/* For a pair that has failed: gives back its buffers. */
void landing_flush(struct pair *pair);

/* responder.c: the pair is NULL if there is none of that number. */
void responder_hear(struct pair *pair, const struct parcel *request);

/* work.c */
/* Takes the next WQE off the ring. NULL without memory. */
struct job *work_fetch(struct pair *pair);
/* Runs a job that stays within the card. False if it has to wait. */
bool work_run(struct pair *pair, struct job *job);

/* requester.c */
void requester_hear(struct pair *pair, const struct parcel *answer);
bool requester_pass(struct pair *pair);

/* pass.c: true if there was work. */
bool rdma_pass(void);

#endif
