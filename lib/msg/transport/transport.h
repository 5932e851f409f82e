/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * All that the engine and a transport know of each other. A transport owns its connections and the
 * transfers that it has been given; the engine owns requests, and decides what a packet means.
 * Everything here runs on the engine's thread, except where noted.
 */

#ifndef MSG_TRANSPORT_H
#define MSG_TRANSPORT_H

#include <errno.h>
#include <sys/queue.h>

#include "options.h"
#include "os.h"
#include "tack_shm.h"
#include "wire.h"
#include "wireup.h"

#define MAX_PARTNERS 10
/* The most data in a collective that a card runs. */
#define CHAIN_BYTES ((size_t)1 << 20)

/* This rank's end of all its connections. */
struct endpoint {
	/* The engine's side sets these before open(). */
	int rank;
	int size;	/* if it is alone, this grows from 0 */
	bool alone;	/* it is of no job */
	int local_rank; /* among those of this host */
	const struct options *options;
	struct wireup *wireup;
	struct tack_msg_stats *stats; /* the transport counts in it too */
	int partners[MAX_PARTNERS];   /* in collectives */
	int partner_count;

	/* The engine sets these later. */
	bool closing;	    /* start nothing new */
	bool out_of_memory; /* for good: do not wait to pass on the packets of a peer that died */

	/* The transport sets these in open(). */
	bool has_atomics;      /* access() takes them */
	unsigned int offloads; /* the tack_msg_offload bits that all ranks have */
	char *stages;	       /* with TACK_MSG_CARD_WAITS: twice CHAIN_BYTES, which chains carry */
	struct shm *shm;       /* the shared-memory transport's own */
	void *state;	       /* the verbs transport's */
	struct lobby *lobby;   /* that of the transport that joins the two */
	struct address address; /* likewise */
	const char *nics[TACK_MSG_MAX_NICS];
	_Atomic uint64_t page_faults; /* any of its threads counts */

	/* The caller's side marks the peers that a receive has named, whose deaths matter. */
	bool expected[TACK_MSG_MAX_RANKS];
	bool expects_any; /* one from any source is to hear of all deaths */
};

static inline int
most_peers(const struct endpoint *self)
{
	return self->alone ? TACK_MSG_MAX_RANKS : self->size;
}

/* What a rank tells the others, so that they can reach its part of a window. */
struct part_address {
	uint64_t base;
	uint32_t keys[TACK_MSG_MAX_NICS];
	uint32_t metadata_keys[TACK_MSG_MAX_NICS];
};

/* A rank's part of a window. It does not change once the window has been made. */
struct window_part {
	char *mapped; /* set by the transport if the CPU can reach the part, and otherwise NULL */
	uint64_t size;
	uint64_t extent; /* whole pages, with the stores' metadata behind the caller's bytes */
	bool tunnels;
	struct part_address address;
};

/* The memory of a window. The transport writes the last three, while the window is made. */
struct window_memory {
	struct window_part *parts;	/* one for each rank */
	struct tack_msg_dmabuf *dmabuf; /* what this rank's is to be, until it has been prepared */
	bool on_device; /* it is a dma-buf: the CPU reaches only the metadata behind it */
	char *base;	/* of this rank's */
	struct tack_shm_region region; /* all parts, or only this rank's */
	void *state;
};

enum transfer_kind {
	TRANSFER_FETCH, /* a long message, from where it was offered */
	TRANSFER_GET,
	TRANSFER_PUT,
	TRANSFER_ADD,
	TRANSFER_SWAP,
	TRANSFER_TUNNEL, /* a tunneled put, with TACK_MSG_CARD_ATOMICS */
};

/* Bytes that a transport moves to or from a peer's memory, or lets a peer read. */
struct transfer {
	/* The engine sets those that apply, and leaves all alone until the transfer is done. */
	enum transfer_kind kind;
	int peer;
	char *local; /* for an atomic operation, where the old value goes */
	uint64_t length;
	uint32_t send_id; /* the peer's name for its offer */
	struct offer offer;
	struct window_memory *window;
	uint64_t offset;
	union {
		uint64_t value;
		uint64_t operation; /* of a tunneled put: its TACK_MSG_TUNNEL_BITS */
	};
	uint64_t compare;
	bool ordered; /* it must not overtake others to this peer that are marked so */

	/* The transport's own. */
	bool broken; /* a piece has failed */
	uint8_t way; /* of copying it */
	uint64_t progress;
	uint64_t end; /* of what is to be relayed */
	uint64_t timed_bytes;
	uint64_t timed_ns;
	uint32_t pieces; /* in flight */
	void *region;	 /* the registration of `local`; the engine clears it before expose() */
	TAILQ_ENTRY(transfer) entry;
};

TAILQ_HEAD(transfer_list, transfer);

/* What a card sends to one partner in a collective, to the same place in its stages. */
struct chain_step {
	uint32_t after; /* a bit for each partner that must have been heard first */
	uint32_t offset;
	uint32_t length;
};

/* What the engine calls. */
struct transport {
	const char *name;
	size_t max_payload;
	bool registers; /* expose() is costly */

	/* The caller's thread, while there is no engine. Close also follows a failed open. */
	int (*open)(struct endpoint *self);
	void (*close)(struct endpoint *self);
	/* In a forked child: lets go of what would make a dead parent seem alive. */
	void (*after_fork)(struct endpoint *self);

	/* Sends a packet, reliably and in order; false if there is no room just now. */
	bool (*send)(struct endpoint *self, int peer, struct header header, const void *payload,
		     size_t size);
	/* Passes packets to tmsg_packet_arrived(), and ends transfers; false if it did nothing. */
	bool (*poll)(struct endpoint *self);
	/* Reports peers that have died or closed, after passing on all that they had sent. */
	void (*watch)(struct endpoint *self);
	/* Cuts off a peer that is gone, and soon ends the transfers that involve it. */
	void (*disconnect)(struct endpoint *self, int peer);
	/* When alone: frees all that a disconnected peer has; false if that is still in use. */
	bool (*forget)(struct endpoint *self, int peer);
	/*
	 * Called until it is true: tells the peers that we close, once they have what we owe them.
	 */
	bool (*leave)(struct endpoint *self);

	/* Asks to be woken; then sleep() follows, with 0 if there is work after all. */
	void (*prepare_sleep)(struct endpoint *self);
	void (*sleep)(struct endpoint *self, int timeout_ms);
	/* The caller's thread, after posting a letter. */
	void (*wake)(struct endpoint *self);

	/* Fills in the offer of a send's bytes; unexpose() undoes that. */
	void (*expose)(struct endpoint *self, struct transfer *send);
	void (*unexpose)(struct endpoint *self, struct transfer *send);
	/* Starts a TRANSFER_FETCH. */
	void (*fetch)(struct endpoint *self, struct transfer *transfer);
	/* Acts on a PACKET_HELP for an exposed send; false if it is malformed. May be NULL. */
	bool (*help)(struct endpoint *self, struct transfer *send, const struct packet *packet);

	/* Keep a buffer registered, and end that. Both may be NULL. */
	int (*pin)(struct endpoint *self, void *buffer, size_t length);
	int (*unpin)(struct endpoint *self, void *buffer);

	/*
	 * With TACK_MSG_CARD_TAGS. Gives the card a receive, younger than all that it has: the
	 * transfer names the source and the buffer. -EAGAIN if it is full; -ENOTSUP if this receive
	 * will never suit it.
	 */
	int (*tag_add)(struct endpoint *self, struct transfer *receive, uint64_t tag,
		       uint64_t mask);
	/* Takes one back for the packet that is arriving, which cannot fail. */
	void (*tag_drop)(struct endpoint *self, struct transfer *receive);
	/* Takes one back at any other time; false if a message has taken it first. */
	bool (*tag_withdraw)(struct endpoint *self, struct transfer *receive);

	/*
	 * With TACK_MSG_CARD_WAITS. Posts a step for each partner, and a later poll calls
	 * tmsg_chain_ended(). With a signature of 0 and empty steps, it only tells the partners
	 * that the collective of this number is not for cards.
	 */
	void (*chain_start)(struct endpoint *self, uint32_t number, uint32_t signature,
			    const struct chain_step *steps);
	/* A partner will send nothing more, so the chain fails unless that one has been heard. */
	void (*chain_excuse)(struct endpoint *self, int peer);

	/*
	 * The caller's thread. Every rank prepares its part; the ranks exchange their addresses and
	 * statuses; and each connects, which it does even after a failure, given in `status`.
	 */
	int (*window_prepare)(struct endpoint *self, struct window_memory *window,
			      struct part_address *address);
	int (*window_connect)(struct endpoint *self, struct window_memory *window, int status);
	/* The engine's thread again. It also follows a failure of those two. */
	void (*window_free)(struct endpoint *self, struct window_memory *window);

	/* The rest serve parts of windows that are not mapped; without such parts they are NULL. */
	/* Starts a transfer of any other kind. It must end even if its peer never polls. */
	void (*access)(struct endpoint *self, struct transfer *transfer);
	/* Makes sure that completed writes have arrived. If true, tmsg_writes_arrived() follows. */
	bool (*window_flush)(struct endpoint *self, struct window_memory *window);
	/* The caller's thread. */
	int (*window_view)(struct endpoint *self, struct window_memory *window, int peer,
			   void **view);
	/* Writes back and refreshes what views hold. */
	int (*window_sync)(struct endpoint *self, struct window_memory *window);
};

extern const struct transport tmsg_shm;
extern const struct transport tmsg_verbs;
/*
 * One of those two for each peer's messages, and verbs for windows. If its open() leaves a job with
 * no `shm`, tmsg_verbs is to take its place.
 */
extern const struct transport tmsg_mixed;

const struct transport *tmsg_mixed_transport(const struct endpoint *self, int peer);

/* The rest are for a context that is alone. This returns the rank of a peer that was not known. */
int tmsg_alone_add(struct endpoint *self, const struct address *address);
/* It is readable when sleep() would end. */
int tmsg_alone_descriptor(const struct endpoint *self);
/* Has it become so after this time at the latest. */
void tmsg_alone_set_alarm(struct endpoint *self, int timeout_ms);

/* What a transport calls. */

/* False without memory: the transport keeps the packet, and all behind it, and tries again. */
bool tmsg_packet_arrived(struct endpoint *self, const struct packet *packet);
/* May come before fetch() or access() returns. -ENOTSUP has a fetch go in packets instead. */
void tmsg_transfer_done(struct endpoint *self, struct transfer *transfer, int status);
void tmsg_writes_arrived(struct endpoint *self, struct window_memory *window);
/* A receive on the card has matched. One of the next two follows, and hands it back. */
void tmsg_tag_matched(struct endpoint *self, struct transfer *receive, int source, uint64_t tag);
/* The kind is that of its message, or PACKET_NONE if that was cut short. */
void tmsg_tag_filled(struct endpoint *self, struct transfer *receive, enum packet_kind kind,
		     uint32_t length, int status);
void tmsg_tag_offered(struct endpoint *self, struct transfer *receive, const struct packet *offer);
/* Asks for more calls of tag_add(). */
void tmsg_tags_have_room(struct endpoint *self);
/* If all partners have agreed on its signature, their data is in the stages. */
void tmsg_chain_ended(struct endpoint *self, bool agreed);
/* Before tmsg_peer_lost(): static text for the user, or NULL. */
void tmsg_peer_explain(struct endpoint *self, int peer, const char *cause);
/* These two lead to disconnect(), later in the same step. */
void tmsg_peer_lost(struct endpoint *self, int peer, int status, bool died);
void tmsg_peer_malformed(struct endpoint *self, int peer);
/* With the mixed transport: gives a rank of a job its address, and its transport's limit. */
void tmsg_peer_name(struct endpoint *self, int peer, const struct address *address,
		    size_t max_payload);
/* The rank that has an address, or -1. */
int tmsg_peer_find(const struct endpoint *self, const struct address *address);
/* For a context that is alone: 0 if the next may be called. */
int tmsg_peers_have_room(const struct endpoint *self);
/* Gives an address a free rank. A living peer on this host has the CPUs on which it may run. */
int tmsg_peer_add(struct endpoint *self, const struct address *address, size_t max_payload,
		  const cpu_set_t *cpus);
/* Why a peer is gone, or 0. */
int tmsg_peer_status(const struct endpoint *self, int peer);
/* The window whose local part holds these bytes, or NULL. */
struct window_memory *tmsg_window_holding(const struct endpoint *self, const void *bytes,
					  size_t length);

#endif /* MSG_TRANSPORT_H */
