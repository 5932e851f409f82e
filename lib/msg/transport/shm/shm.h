/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The shared-memory transport's state. It belongs to the engine. */

#ifndef MSG_SHM_H
#define MSG_SHM_H

#include "ring.h"
#include "tack_adapt.h"
#include "transport.h"

#define RANK_WORDS (TACK_MSG_MAX_RANKS / 64)
/* Rings start at different places in their pages, so that they do not share the cache's sets. */
#define STAGGERS 8
#define STAGGER ((size_t)6 * CACHE_LINE)
#define COPY_CHOICES 6

#ifdef __SSE2__
#define HAS_UNCACHED_STORES 1
#else
#define HAS_UNCACHED_STORES 0
#endif

enum rank_state {
	RANK_PRESENT,
	RANK_CLOSED,
	RANK_DEAD,
};

/*
 * What the others need to know of a rank. A job's memory holds one for each, then the rings.
 * Its rank writes it, but that others clear `asleep`, add to `writers` and their count, set
 * `state` when they find it dead, and clear the `disconnected` bit of a seat that they take.
 */
struct rank_info {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t asleep;
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t writer_count;
	_Atomic uint32_t state;
	/* A pid means nothing in another namespace, so its owner proves it by a word in memory. */
	int32_t pid;
	uint64_t proof_address;
	uint64_t proof;
	_Atomic uint64_t writers[RANK_WORDS];	   /* whose rings it polls, or is asked to */
	_Atomic uint64_t disconnected[RANK_WORDS]; /* ranks that it has cut off */
};

enum reach {
	REACH_UNKNOWN,
	REACH_DIRECT, /* we may copy from and to its memory */
	REACH_NONE,
};

/* Whether we poll a peer's ring; see shm_peer.c. */
enum attention {
	RING_UNHEARD,
	RING_RESTING,
	RING_DROWSY,
	RING_POLLED,
};

/* A seat is a writer's place among a reader's rings and bits. In a job's file, it is its rank. */
struct shm_peer {
	struct ring_writer writer;
	struct rank_info *info;	    /* NULL if it is not on this host */
	_Atomic uint64_t *our_word; /* of its `writers` */
	uint64_t our_bit;
	struct ring_reader reader;
	int rank;
	int seat;     /* its own, with us, or -1 */
	int our_seat; /* with it */
	enum attention attention;
	uint64_t watched_position; /* the reader's, at the last watch */
	int lock_fd;		   /* a file in which it locks a byte while it lives */
	int lock_byte;
	int bell;			   /* wakes it, or -1 if a futex does */
	struct tack_shm_region home;	   /* if it has one: its `info` */
	struct tack_shm_region ring_pages; /* and our ring there */
	enum reach reach;
	pid_t pid;
	uint64_t tickets;
	struct transfer *helped[RING_HELP_SLOTS]; /* receives for which it is copying */
	unsigned int helped_count;
	struct transfer_list relayed_in;
	struct transfer *unasked; /* the first of those that it has not heard of */
	uint64_t silent_since;	  /* or 0 */
	struct transfer_list relayed_out;
	uint64_t trays_filled; /* for it, in all */
	unsigned int trays;    /* that we use for it; 0 until the first */
	uint64_t trays_emptied;
	bool relaying;
	LIST_ENTRY(shm_peer) in_relaying;
};

/* shm_choice.c says what each is good for. */
enum copy_way {
	WAY_DIRECT,
	WAY_RELAY,
	WAY_RELAY_UNCACHED,
	WAYS,
};

/* Learns how to fetch the messages of one range of lengths. */
struct copy_choice {
	enum copy_way way;
	unsigned int messages; /* in this period */
	uint64_t bytes;
	struct tack_adapt_period period;
	struct tack_adapt adapt;
};

struct shm {
	struct rank_info *rank_info; /* our own */
	/* It may lag behind the next, since a writer can die before it counts itself. */
	uint32_t writers_seen;
	unsigned int polled_count;
	unsigned int helped_count;
	LIST_HEAD(, shm_peer) relaying;
	struct shm_peer *polled[TACK_MSG_MAX_RANKS];
	struct shm_peer *seated[TACK_MSG_MAX_RANKS];
	struct tack_shm_region region; /* each rank_info, the rings to us, and those from us */
	int lock_fd; /* holds a lock on our byte of the job's file for as long as we live */
	int home_fd; /* with the mixed transport: what others open */
	int next_watched;
	uint64_t proof;
	struct copy_choice choices[COPY_CHOICES];
	struct shm_peer peers[];
};

static inline struct rank_info *
rank_info_of(const struct shm *shm, int rank)
{
	return (struct rank_info *)shm->region.base + rank;
}

static inline uint64_t
rank_bit(int rank)
{
	return UINT64_C(1) << rank % 64;
}

static inline size_t
rank_infos_size(const struct endpoint *self)
{
	return tmsg_whole_pages(self->size * sizeof(struct rank_info));
}

static inline size_t
ring_room(void)
{
	return tmsg_whole_pages(sizeof(struct ring) + STAGGERS * STAGGER);
}

/* One of the two is this rank. */
static inline struct ring *
ring_between(const struct endpoint *self, int writer, int reader)
{
	size_t place = reader == self->rank ? writer : self->size + reader;

	return (struct ring *)(self->shm->region.base + rank_infos_size(self) +
			       place * ring_room() + (writer + 2 * reader) % STAGGERS * STAGGER);
}

/* As wake_if_asleep(). */
static inline void
wake_peer(const struct shm_peer *other)
{
	_Atomic uint32_t *asleep = &other->info->asleep;

	if (likely(atomic_load(asleep) == 0) || atomic_exchange(asleep, 0) == 0)
		return;
	if (other->bell >= 0)
		tmsg_bell_ring(other->bell);
	else
		tmsg_futex_wake(asleep);
}

/* From the bottom up. */

/* shm_home.c, for the mixed transport */
/* Makes the memory in which others write to us, and puts its name in our address. */
int tmsg_shm_home_open(struct endpoint *self, int bell);
/* Reaches a rank of our job on this host. */
int tmsg_shm_home_enter(struct endpoint *self, int rank, const struct address *address);
/* If we are alone: adds a peer of this host, and returns its rank. */
int tmsg_shm_home_visit(struct endpoint *self, const struct address *address);
/* Finds out who has taken a seat with us. */
void tmsg_shm_home_welcome(struct endpoint *self, int seat);
/* As a transport's forget(). */
bool tmsg_shm_home_forget(struct endpoint *self, int rank);
void tmsg_shm_home_leave(struct endpoint *self);
void tmsg_shm_home_close(struct endpoint *self);

/* shm_peer.c */
bool tmsg_shm_send(struct endpoint *self, int peer, struct header header, const void *payload,
		   size_t size);
/* Starts to poll the rings of ranks that have begun to write to us. */
void tmsg_shm_find_writers(struct endpoint *self);
void tmsg_shm_poll_ring(struct shm *shm, struct shm_peer *other);
/* At each watch: stops polling the rings that have been idle. */
void tmsg_shm_rest_rings(struct shm *shm);
/* Asks the kernel, so it is exact, but takes a system call. */
bool tmsg_shm_is_alive(const struct endpoint *self, int peer);
/* Whether a peer has closed, cut us off or been seen dead. */
bool tmsg_shm_has_left(const struct endpoint *self, int peer);
/* Whether we may copy from and to its memory. */
bool tmsg_shm_can_reach(struct endpoint *self, struct shm_peer *other);
bool tmsg_shm_copy(const struct shm_peer *other, bool writing, const void *ours, uint64_t theirs,
		   size_t length);
/* Once a peer has gone, its buffers, and even its pid, may be put to other uses. */
bool tmsg_shm_is_present(const struct endpoint *self, int peer);

/* shm_choice.c */
void tmsg_shm_choices_init(struct endpoint *self);
/* Chooses receive->way. Whoever copies adds to its timed bytes and their time. */
void tmsg_shm_fetch_begin(struct endpoint *self, struct transfer *receive);
void tmsg_shm_fetch_end(struct endpoint *self, struct transfer *receive, int status);

/* shm_relay.c */
void tmsg_shm_relay_in(struct endpoint *self, struct transfer *receive);
/* These two are false for a malformed packet. */
bool tmsg_shm_relay_out(struct endpoint *self, struct transfer *send, const struct packet *packet);
bool tmsg_shm_relayed(struct endpoint *self, const struct packet *packet);
bool tmsg_shm_relay(struct endpoint *self);
void tmsg_shm_unexpose(struct endpoint *self, struct transfer *send);
void tmsg_shm_relays_fail(struct endpoint *self, struct shm_peer *other);

/* shm_copy.c */
void tmsg_shm_fetch(struct endpoint *self, struct transfer *receive);
bool tmsg_shm_help(struct endpoint *self, struct transfer *send, const struct packet *packet);
/* Ends the receives whose helpers have finished or died; false if there were none. */
bool tmsg_shm_collect_help(struct endpoint *self);

/* shm.c: what the mixed transport shares with this one. */
/* Passes on a departed peer's last packets; false if some must wait for memory. */
bool tmsg_shm_hear_out(struct endpoint *self, int peer, bool died);
int tmsg_shm_create(struct endpoint *self);
/* Shows others, by a byte of this file, that we live. */
int tmsg_shm_take_lock(struct endpoint *self, int fd, struct rank_info *own);

#endif /* MSG_SHM_H */
