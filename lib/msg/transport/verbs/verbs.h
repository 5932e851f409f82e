/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The verbs transport's state. It belongs to the engine, except for the pager and its queue pairs.
 *
 * Two ranks are joined by one reliable queue pair for packets, and for one-sided transfers by as
 * many more, or lanes, as either has NICs. Long transfers are cut into pieces and dealt over all
 * lanes. A packet stalls its queue pair while the receiver has no room, so the two kinds share
 * neither queue pairs nor works: a transfer never depends on its target's polling.
 */

#ifndef MSG_VERBS_H
#define MSG_VERBS_H

#include "boundary.h"
#include "transport.h"

#define VERBS_MAX_PAYLOAD (8 << 10)
#define VERBS_BUFFER_SIZE (VERBS_MAX_PAYLOAD + CACHE_LINE)
#define VERBS_RECEIVES 128 /* for each NIC, shared by all peers */
/* Works in flight, for all peers. A third of each kind is kept for peers that have none. */
#define VERBS_PACKET_WORKS 192
#define VERBS_ACCESS_WORKS 72
#define VERBS_WORKS (VERBS_PACKET_WORKS + VERBS_ACCESS_WORKS)
#define VERBS_PEER_WORKS 32 /* of each kind */
/* In the id of a packet that completes only if it fails, above its peer's rank. */
#define UNSIGNALED_WORK (UINT64_C(1) << 30)

/* The most receives on a card that matches tags; verbs_tag_wire.c explains the rest. */
#define VERBS_TAGS 127
#define TAG_RANK_SHIFT 55
#define TAG_RANK_BITS (UINT64_MAX << TAG_RANK_SHIFT)
#define TAG_OFFER 0x80000000u /* in a header's context */
/* A FIN that has not arrived holds up later fetches, so all such are among the last so many. */
#define REMEMBERED_FETCHES (VERBS_TAGS + 1)

static_assert(TACK_MSG_MAX_RANKS == 1 << (64 - TAG_RANK_SHIFT), "a tag's top holds any rank");

/* Work requests for a partner in one collective, and the bit in the ids of all such. */
#define CHAIN_DEPTH (MAX_PARTNERS + 3)
#define CHAIN_WORK (UINT64_C(1) << 32)

enum work_kind {
	WORK_PACKET,
	WORK_ACCESS,
	WORK_KINDS,
};

struct nic {
	char name[TACK_TOPO_NAME_SIZE];
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq *receive_cq; /* the same, unless it matches tags */
	struct ibv_srq *srq;
	uint8_t port;
	uint8_t gid_index;
};

/* What a rank tells the others about one of its NICs. */
struct nic_info {
	union ibv_gid gid;
	uint16_t lid;
	uint8_t mtu;
	uint8_t reads; /* reads and atomics in flight */
	uint8_t atomics;
	uint8_t link;	/* a tack_topo_link */
	uint8_t global; /* its packets need a global header */
	uint32_t flags_key;
};

struct verbs_hello {
	uint32_t nic_count;
	uint32_t offloads;	/* that it asks for, and its card has */
	uint64_t flags_address; /* of its closed_flags(); a flush reads one of them too */
	uint64_t board_address; /* see verbs_chain.c */
	uint32_t board_key;
	struct nic_info nics[TACK_MSG_MAX_NICS];
};

/* What a rank tells a peer: the numbers of the queue pairs that it has made for it. */
enum {
	ROW_PAGER,
	ROW_PACKETS,
	ROW_MATCHER,
	ROW_CHAIN,
	ROW_LANES,
};

/* Memory that is registered with every NIC. */
struct region {
	LIST_ENTRY(region) entry;
	struct ibv_mr *mrs[TACK_MSG_MAX_NICS];
	bool of_window;
	struct cache *cache; /* that owns it, or NULL */
	unsigned int users;  /* of any other */
	LIST_ENTRY(region) in_pinned;
};

/* A work request in flight. Each has a buffer, for a packet or for bytes that must be bounced. */
struct work {
	SLIST_ENTRY(work) entry;
	char *buffer;
	struct transfer *transfer;     /* NULL unless it is a piece of a transfer */
	struct verbs_window *flushing; /* or NULL */
	void *copy_to;
	uint32_t length;
	int peer;
	enum work_kind kind;
	bool owed;     /* a close must wait for it */
	uint8_t frees; /* places in the packets' send queue */

	/* For a word of a tunneled put. */
	bool seeks_extreme;
	uint64_t word; /* its address */
	uint64_t operand;
	uint64_t guess; /* at its present value */
};

struct verbs_peer {
	struct ibv_qp *lanes[TACK_MSG_MAX_NICS];
	struct ibv_qp *packets;
	struct ibv_qp *matcher; /* with card_tags: takes its packets, and fetches what they offer */
	struct ibv_qp *chain;	/* with card_waits, if it is a partner */
	struct ibv_qp *pager_lane;
	unsigned int lane_count;
	unsigned int main_lane; /* for ordered transfers; packets use its NIC too */
	unsigned int next_lane;
	unsigned int in_flight[WORK_KINDS];
	unsigned int owed;	 /* of those */
	unsigned int queued;	 /* places that are taken in the packets' send queue */
	unsigned int unsignaled; /* the last of those, which no completion will free yet */
	bool unsignaled_owed;	 /* and they include owed packets */
	int failure;		 /* seen on a lane, but not yet acted on */
	const char *cause;	 /* of that, if a completion gave one */
	bool ready;		 /* it has connected its end too */
	int our_rank;		 /* as it counts */
	bool told_closed;
	bool disconnected;
	bool parking; /* it has parked packets */
	struct transfer_list transfers;
	struct transfer *issuing; /* the first of those with pieces left to post */
	LIST_ENTRY(verbs_peer) in_busy;
	struct verbs_hello hello;
};

/* A receive buffer whose packet, or an earlier one from the same peer, has found no memory. */
struct parked {
	struct packet packet;
	unsigned int nic;
	unsigned int index;
	bool missed; /* by a card that matches tags */
};

/* The long messages that cards have fetched by themselves, to and from one peer. */
struct fetches {
	uint64_t made; /* by ours */
	__be32 last[REMEMBERED_FETCHES];
	bool listed;	   /* to the peer, since we close */
	uint32_t fins;	   /* that its card has sent */
	uint32_t acted_on; /* those, or what its list has named */
};

struct lane_name {
	uint64_t nic_and_number;
	int peer;
};

struct verbs {
	struct nic nics[TACK_MSG_MAX_NICS];
	unsigned int nic_count;
	char *buffers; /* the works', then each NIC's for receiving, then closed_flags() */
	struct region *buffers_region;
	struct region *flags_region;
	struct work works[VERBS_WORKS];
	SLIST_HEAD(, work) free_works;
	unsigned int in_flight[WORK_KINDS];
	LIST_HEAD(, verbs_peer) busy; /* peers with transfers */
	LIST_HEAD(, verbs_window) flushing;
	LIST_HEAD(, region) regions; /* but for windows' and the cache's */
	LIST_HEAD(, region) pinned;  /* of those */
	struct cache *cache;
	struct chain *chain;	 /* NULL without card_waits */
	struct tags *tags;	 /* NULL without card_tags */
	struct fetches *fetches; /* likewise; for each peer */
	uint32_t misses;	 /* the card's, that the engine has dealt with */
	struct lane_name *names; /* sorted, to tell who sent a packet */
	size_t name_count;
	uint32_t max_inline; /* that all queue pairs for packets take */
	struct boundary inlining;
	bool failures;
	int next_probed;
	int wake_fd; /* an eventfd */
	_Atomic uint32_t asleep;
	struct ibv_cq *pager_cq;
	struct pager *pager;
	struct calls *calls; /* NULL in a job */
	/* NULL, or passes on a peer's last packets that came another way; false if some remain. */
	bool (*hear_out)(struct endpoint *self, int peer, bool died);
	unsigned int parked_count;
	struct parked parked[TACK_MSG_MAX_NICS * VERBS_RECEIVES]; /* oldest first */
	struct verbs_peer peers[];
};

struct verbs_window {
	struct window_memory *window;
	struct region *region;
	struct region
		*metadata; /* apart, so that the NIC refuses what overruns the caller's bytes */
	/* For each peer, a bit for each lane that has carried a write since the last fence. */
	uint8_t written[TACK_MSG_MAX_RANKS];
	int next_flushed;   /* the first peer that may have such bits */
	unsigned int reads; /* of the flush, in flight */
	LIST_ENTRY(verbs_window) in_flushing;
};

static inline size_t
verbs_buffers_size(const struct verbs *verbs)
{
	return (size_t)(VERBS_WORKS + verbs->nic_count * VERBS_RECEIVES) * VERBS_BUFFER_SIZE +
	       TACK_MSG_MAX_RANKS;
}

/* A byte for each rank, which that rank sets when it closes. That needs no room for a packet. */
static inline volatile char *
closed_flags(const struct verbs *verbs)
{
	return verbs->buffers + verbs_buffers_size(verbs) - TACK_MSG_MAX_RANKS;
}

/* verbs_choice.c: collective. Names this rank's NICs; returns the link layers that they may use. */
int tmsg_nics_choose(struct endpoint *self);

/* verbs_nics.c */
/* The link layers on which a device, if this process can open it, has a usable port. */
unsigned int tmsg_nic_links(const char *name, int gid_index);
/* Opens the chosen NICs, and describes them in the hello. */
int tmsg_nics_open(struct endpoint *self, unsigned int links, struct verbs_hello *hello);
/* Makes their queues, once the ranks have agreed on the offloads. */
int tmsg_nics_make_queues(struct endpoint *self);
void tmsg_nics_close(struct verbs *verbs);
/* Any thread. NULL, with errno set, on failure. */
struct region *tmsg_nics_register(const struct verbs *verbs, const void *address, size_t length,
				  int access);
void tmsg_region_destroy(struct region *region);

/* verbs_dmabuf.c */
/* As tmsg_pages(), but only the part's metadata is memory; the rest just lends its addresses. */
void *tmsg_dmabuf_pages(const struct window_part *part);
/* Peers then name its bytes from this address on. Destroy the region in any case. */
int tmsg_region_of_dmabuf(const struct verbs *verbs, struct tack_msg_dmabuf *memory,
			  const void *address, int access, struct region **region);

/* verbs_fork.c */
void tmsg_verbs_allow_fork(void);
/* Runs a function, and keeps from forked children the devices' pages that it maps. */
int tmsg_verbs_map_privately(struct endpoint *self, int (*function)(struct endpoint *));
void tmsg_verbs_after_fork(struct endpoint *self);

/* verbs_connect.c */
int tmsg_verbs_open(struct endpoint *self);
void tmsg_verbs_close(struct endpoint *self);
/* The two steps of connecting to a peer: one fills in our row, and the other takes its own. */
int tmsg_verbs_create_lanes(struct endpoint *self, int rank, uint32_t *row);
int tmsg_verbs_connect_peer(struct endpoint *self, int rank, const uint32_t *row);
void tmsg_verbs_destroy_lanes(struct verbs_peer *peer);
struct ibv_ah_attr tmsg_verbs_path(const struct options *options, const struct nic *nic,
				   const struct nic_info *ours, const struct nic_info *theirs);

/* verbs_cache.c */
/* NULL without memory. */
struct cache *tmsg_cache_create(const struct endpoint *self);
void tmsg_cache_destroy(struct cache *cache);
struct region *tmsg_cache_find(struct cache *cache, const void *address, size_t length);
/* As tmsg_region_create(). If the cache keeps the result, release it like one that was found. */
struct region *tmsg_cache_register(struct verbs *verbs, const void *address, size_t length,
				   int access);
void tmsg_cache_release(struct region *region);
/* Lets go of the pages that the program has given up. */
void tmsg_cache_watch(struct cache *cache);
/* Any thread. As tmsg_nics_register(), but at the limit on locked memory the cache gives way. */
struct region *tmsg_region_create(const struct verbs *verbs, const void *address, size_t length,
				  int access);

/* verbs_regions.c */
/* A registration that covers a buffer, or NULL. Release it when the buffer is done with. */
struct region *tmsg_region_for(struct endpoint *self, const void *address, size_t length,
			       int access);
void tmsg_region_release(struct region *region);
int tmsg_verbs_pin(struct endpoint *self, void *buffer, size_t length);
int tmsg_verbs_unpin(struct endpoint *self, void *buffer);

/* verbs_work.c */
void tmsg_verbs_name(struct verbs *verbs, unsigned int nic, const struct ibv_qp *qp, int peer);
void tmsg_verbs_sort_names(struct verbs *verbs);
void tmsg_verbs_drop_names(struct verbs *verbs, int peer);
/* The peer at the other end of a queue pair that has been named, or -1. */
int tmsg_verbs_peer_of(const struct verbs *verbs, unsigned int nic, uint32_t number);
/* Returns 0 for a success; otherwise the error, which it notes as the peer's failure. */
int tmsg_verbs_note_status(struct verbs *verbs, int peer, enum ibv_wc_status status);
int tmsg_verbs_post_receive(struct verbs *verbs, unsigned int nic, unsigned int index);
/*
 * NULL if the peer has `most` of this kind in flight, or none is free. Its completion gives it
 * back.
 */
struct work *tmsg_work_take(struct verbs *verbs, int peer, enum work_kind kind, unsigned int most);
void tmsg_work_post(struct endpoint *self, struct work *work, unsigned int lane,
		    struct ibv_send_wr *wr);
void tmsg_work_end(struct verbs *verbs, struct work *work, int status);
void tmsg_verbs_note_failure(struct verbs *verbs, int peer, int status);
/* Reads or writes one of a peer's closed_flags(), through the work's buffer. */
void tmsg_work_post_flag(struct endpoint *self, struct work *work, unsigned int lane,
			 enum ibv_wr_opcode opcode);

/* verbs_tag_wire.c */
/* Changes a packet in place, before it is sent. */
void tmsg_tag_wrap(const struct endpoint *self, struct header *header, void *payload, size_t size);
/* Undoes that. False if the packet is not for the engine, and has been dealt with. */
bool tmsg_tag_unwrap(struct endpoint *self, struct packet *packet, void *payload);
void tmsg_tag_unwrap_message(struct header *header, struct offer *offer);
void tmsg_tag_note_fetch(struct verbs *verbs, int source, uint32_t context);
/* Writes a PACKET_FETCHED, and returns the size of its payload. */
size_t tmsg_tag_list_fetches(const struct fetches *fetches, struct header *header,
			     __be32 *contexts);

/* verbs_send.c */
/* Follows the making of the queue pairs. */
void tmsg_verbs_init_inlining(struct endpoint *self);
bool tmsg_verbs_send(struct endpoint *self, int rank, struct header header, const void *payload,
		     size_t size);
/* Has the peer's count of owed works cover all packets so far; false if there is no room. */
bool tmsg_verbs_signal_owed(struct endpoint *self, int rank);

/* verbs_receive.c */
void tmsg_verbs_received(struct endpoint *self, unsigned int nic, const struct ibv_wc *wc);
bool tmsg_verbs_retry_parked(struct endpoint *self);

/* verbs_tags.c */
/* Gives the first NIC a receive queue that matches tags; false if it cannot have one. */
bool tmsg_tags_create(struct endpoint *self);
void tmsg_tags_destroy(struct verbs *verbs);
int tmsg_tags_add(struct endpoint *self, struct transfer *receive, uint64_t tag, uint64_t mask);
void tmsg_tags_drop(struct endpoint *self, struct transfer *receive);
bool tmsg_tags_withdraw(struct endpoint *self, struct transfer *receive);
/* After a peer has been cut off. */
void tmsg_tags_disconnect(struct verbs *verbs);
bool tmsg_tags_poll(struct endpoint *self);

/* verbs_chain.c */
/* False if it cannot. Destroy it in any case. */
bool tmsg_chain_create(struct endpoint *self, struct verbs_hello *hello);
void tmsg_chain_destroy(struct verbs *verbs);
void tmsg_chain_start(struct endpoint *self, uint32_t number, uint32_t signature,
		      const struct chain_step *steps);
void tmsg_chain_excuse(struct endpoint *self, int peer);
void tmsg_chain_completed(struct verbs *verbs, uint64_t id, enum ibv_wc_status status);
bool tmsg_chain_poll(struct endpoint *self);

/* verbs_tunnel.c */
/* Posts the next word of a TRANSFER_TUNNEL. */
void tmsg_tunnel_post(struct endpoint *self, struct transfer *transfer, struct work *work);
/* A card has no minimum or maximum. True if such a work's swap has missed, and goes again. */
bool tmsg_tunnel_retry(struct endpoint *self, struct work *work);

/* verbs_transfer.c */
void tmsg_verbs_expose(struct endpoint *self, struct transfer *send);
void tmsg_verbs_unexpose(struct endpoint *self, struct transfer *transfer);
void tmsg_verbs_fetch(struct endpoint *self, struct transfer *transfer);
void tmsg_verbs_access(struct endpoint *self, struct transfer *transfer);
/* Posts more pieces, and ends the transfers that are over. */
bool tmsg_verbs_advance(struct endpoint *self);
bool tmsg_verbs_window_flush(struct endpoint *self, struct window_memory *window);
int tmsg_verbs_window_prepare(struct endpoint *self, struct window_memory *window,
			      struct part_address *address);
int tmsg_verbs_window_connect(struct endpoint *self, struct window_memory *window, int status);
void tmsg_verbs_window_free(struct endpoint *self, struct window_memory *window);

/* verbs_pager.c */
int tmsg_pager_view(struct endpoint *self, struct window_memory *window, int peer, void **memory);
int tmsg_pager_sync(struct endpoint *self, struct window_memory *window);
void tmsg_pager_forget(struct endpoint *self, struct window_memory *window);
/* A pager costs a few words until its first view. NULL without memory. */
struct pager *tmsg_pager_create(struct endpoint *self);
void tmsg_pager_destroy(struct pager *pager);

#endif /* MSG_VERBS_H */
