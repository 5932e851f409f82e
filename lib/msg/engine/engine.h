/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The engine's files, from the bottom up: each calls only those before it, and complete.h. Only the
 * engine calls these, except where noted. A handler of packets returns false for a malformed one.
 */

#ifndef MSG_ENGINE_H
#define MSG_ENGINE_H

#include "complete.h"

/* card_tags.c */

/* Adds a receive to the front, and with card_tags to the card, if its turn has come. */
void tmsg_front_add(struct tack_msg *msg, struct request *receive, uint64_t handled);
/* For call_engine(): deletes a match_entry from both; false if a message took it first. */
int tmsg_front_withdraw(struct tack_msg *msg, void *entry);
void tmsg_card_refill(struct tack_msg *msg);
/* With card_tags: a receive has left the front, for a message that the card had missed. */
void tmsg_card_forget(struct tack_msg *msg, struct request *receive);

/* combine.c; any thread */

/* op->dst[i] = left[i] combined with op->src[i] */
void tmsg_combine(const struct tack_msg_op *op, const void *left);

static inline size_t
type_size(enum tack_msg_type type)
{
	return type == TACK_MSG_INT32 || type == TACK_MSG_UINT32 || type == TACK_MSG_FLOAT ? 4 : 8;
}

/* peer.c */

void tmsg_peer_init(struct tack_msg *msg, struct peer *peer);
void tmsg_peer_free(struct tack_msg *msg, struct peer *peer);

/* Sends a short packet now, or keeps a copy until there is room; false without memory for that. */
bool tmsg_send_control(struct tack_msg *msg, int peer, struct header header, const void *payload,
		       size_t size);
/* True if the next of those, with up to 32 bytes of payload, cannot fail. */
bool tmsg_control_assure(struct tack_msg *msg);

/* Sends request->total bytes of op.src as packets. True if all went; else the backlog ends it. */
bool tmsg_stream(struct tack_msg *msg, struct request *request);
bool tmsg_send_piece(struct tack_msg *msg, struct request *request);

/* Has every step retry what waits to be sent to the peer. */
void tmsg_peer_backlog(struct tack_msg *msg, struct peer *peer);
bool tmsg_pump_controls(struct tack_msg *msg, struct peer *peer);
bool tmsg_owed_controls_sent(struct tack_msg *msg);

/* Parks a request until result.peer sends this kind of packet, or is gone. */
void tmsg_await(struct tack_msg *msg, struct request *request, enum packet_kind kind);
void tmsg_await_end(struct tack_msg *msg, struct request *request);
/* The request that a packet names, if it awaits this kind from the packet's source. */
struct request *tmsg_awaited(struct tack_msg *msg, const struct packet *packet,
			     enum packet_kind kind);

/* Marks a peer as gone; later in the step, all that depends on it fails. */
void tmsg_mark_gone(struct tack_msg *msg, int peer, int status, bool died);
void tmsg_refuse(struct tack_msg *msg, int peer);
/* No more collectives can begin, for this rank's sake. */
void tmsg_group_lose(struct tack_msg *msg, int failed_rank, int status);

/* roster.c, which also has what transports call */

/* Given the threads that share this host, and the CPUs that they have. Either side, while one. */
void tmsg_set_pace(struct tack_msg *msg, int threads, int cpus, bool crowded_itself);
/* A peer that is gone takes no CPU. */
void tmsg_roster_leave(struct tack_msg *msg, struct peer *peer);
/* For a context that is alone, whose sides are one. False if the rank is still needed. */
bool tmsg_roster_reap(struct tack_msg *msg, int rank);

/* credits.c */

bool tmsg_credit_arrived(struct tack_msg *msg, const struct packet *packet);
/* After a message has been taken: asks for late payloads, or else returns credits. */
void tmsg_make_room(struct tack_msg *msg, const struct packet *packet);
void tmsg_arrival_free(struct tack_msg *msg, struct arrival *arrival);
void tmsg_arrivals_free(struct tack_msg *msg, struct unexpected *early);
void tmsg_late_add(struct tack_msg *msg, struct late *late);
/* Asks for as many payloads as the channel has room for. */
void tmsg_late_ask(struct tack_msg *msg, struct channel *channel);
/* Asks a sender for the start of its message, in packets. False without memory. */
bool tmsg_pull(struct tack_msg *msg, int peer, uint32_t send, uint32_t receive, uint64_t length);
/* Takes over the receive and the arrival; false if this is still a mere offer. */
bool tmsg_late_take(struct tack_msg *msg, struct late *late, struct request *receive);
bool tmsg_late_arrived(struct tack_msg *msg, const struct packet *packet);
/* Comes before its arrival is freed. */
void tmsg_late_forget(struct tack_msg *msg, struct late *late);
/* When a peer is gone; and at our end, once the unmatched arrivals have been freed. */
void tmsg_late_fail(struct tack_msg *msg, struct peer *peer);
void tmsg_late_free(struct tack_msg *msg, struct peer *peer);

static inline struct channel *
packet_channel(const struct tack_msg *msg, const struct packet *packet)
{
	return &msg->peers[packet->source].channels[packet->header.space];
}

/* A message's source, as matching sees it. */
static inline int
source_of(const struct packet *packet)
{
	return match_source(packet->source, header_label(&packet->header));
}

/* The inverse of TACK_MSG_LABEL(). */
static inline uint32_t
flags_of(const struct packet *packet)
{
	return (uint32_t)header_label(&packet->header) << 8;
}

/* Either side. */
static inline void
arrival_keep(struct unexpected *early, struct arrival *arrival)
{
	arrival->match.tag = be64toh(arrival->packet.header.tag);
	arrival->match.source = source_of(&arrival->packet);
	tmsg_unexpected_add(early, &arrival->match);
}

/* Either side: fills in the tag, source, length, label and data of a message. */
static inline void
describe_message(struct tack_msg_completion *result, const struct packet *packet)
{
	const struct envelope *envelope = packet->payload;
	bool eager = header_kind(&packet->header) == PACKET_EAGER;

	result->tag = be64toh(packet->header.tag);
	result->peer = packet->source;
	result->flags = flags_of(packet);
	result->length = eager ? packet->size : offer_length(&envelope->offer);
	if (eager)
		result->data = be32toh(packet->header.context);
	else
		result->data = packet->size == sizeof(*envelope) ? be32toh(envelope->data) : 0;
}

static inline bool
is_late(const struct packet *packet)
{
	return header_kind(&packet->header) == PACKET_RNDV &&
	       ((const struct offer *)packet->payload)->held_back != 0;
}

static inline struct late *
late_of(struct arrival *arrival)
{
	return (struct late *)(arrival + 1);
}

/* Counts it as held no longer. */
static inline void
let_go(struct tack_msg *msg, struct arrival *arrival)
{
	const struct packet *packet = &arrival->packet;

	if (header_kind(&packet->header) == PACKET_EAGER) {
		packet_channel(msg, packet)->held -= CREDIT_OVERHEAD + packet->size;
		return;
	}
	packet_channel(msg, packet)->offers--;
	if (is_late(packet))
		tmsg_late_forget(msg, late_of(arrival));
}

/* rendezvous.c */

void tmsg_rendezvous_start(struct tack_msg *msg, struct request *receive,
			   const struct packet *packet);
/* -ENOTSUP has the sender stream the data instead. */
void tmsg_fetched(struct tack_msg *msg, struct request *receive, int status);
bool tmsg_pump_answers(struct tack_msg *msg, struct peer *peer);
void tmsg_send_end(struct tack_msg *msg, struct request *send, int status);
bool tmsg_rendezvous_packet(struct tack_msg *msg, const struct packet *packet);

/* remote.c is in window.h. */

/* shortage.c */

/* Sets the reserve aside. */
int tmsg_shortage_init(struct tack_msg *msg);
/* For a peer's packet that the heap and the reserve have refused. NULL if it must wait. */
void *tmsg_shortage_take(struct tack_msg *msg, struct peer *peer, size_t size);
void tmsg_shortage_note(struct tack_msg *msg, struct peer *peer);
void tmsg_shortage_watch(struct tack_msg *msg, uint64_t now);
bool tmsg_shortage_packet(struct tack_msg *msg, const struct packet *packet);
/* For call_engine(). The first sets a bool for each rank that is held up, and counts them. */
int tmsg_shortage_survey(struct tack_msg *msg, void *held_up);
int tmsg_shortage_fail_senders(struct tack_msg *msg, void *unused);

/* tagged.c */

enum verdict {
	VERDICT_TAKEN,
	VERDICT_MALFORMED,
	VERDICT_NO_MEMORY,
};

void tmsg_send_start(struct tack_msg *msg, struct request *send);
bool tmsg_pump_sends(struct tack_msg *msg, struct channel *channel);
/* As tack_msg_inject(), for a send that has been checked. */
int tmsg_inject(struct tack_msg *msg, const struct tack_msg_op *send);
/* Ends the only send of its channel, which its peer has promised never to take. */
void tmsg_send_recall(struct tack_msg *msg, struct request *send, int status);
enum verdict tmsg_message_arrived(struct tack_msg *msg, const struct packet *packet);
/* For a receive that the card has matched, and whose rendezvous it has left to us. */
void tmsg_take_offer(struct tack_msg *msg, struct request *receive, const struct packet *packet);
/* A receive on a queue. */
void tmsg_receive_start(struct tack_msg *msg, struct request *receive);
/* Gives an item the oldest of these messages that fits; false if none does. */
bool tmsg_take_early(struct tack_msg *msg, struct unexpected *early, struct request *receive,
		     int source, uint64_t tag, uint64_t mask);
/* Gives an arrival to its taker, and frees it. */
void tmsg_deliver(struct tack_msg *msg, struct arrival *arrival);
/* Fails the receives on queues whose sources are gone. */
void tmsg_receives_fail(struct tack_msg *msg);

/* receive.c, for the caller's side */

void tmsg_post_receive(struct tack_msg *msg, struct request *receive);
/* Takes a posted receive back; false if a message has taken it first. */
bool tmsg_withdraw(struct tack_msg *msg, struct match_entry *entry);
/* As tack_msg_claim(), but checks nothing and makes no progress. Without a claim, it probes. */
int tmsg_probe(struct tack_msg *msg, const struct tack_msg_op *receive,
	       struct tack_msg_completion *message, struct tack_msg_message **claim);
void tmsg_take_claimed(struct tack_msg *msg, struct request *receive);
/* Returns the status of a peer that the caller knows to be gone, and says why it is. */
int tmsg_fail_gone(const struct tack_msg *msg, int peer);
void tmsg_handle_gone(struct tack_msg *msg, int peer);
/* When shortage_due is set, and a call has nothing to report: has an operation fail. */
void tmsg_handle_shortage(struct tack_msg *msg);
/* False if there were none. */
bool tmsg_caller_read_letters(struct tack_msg *msg);

/* group.c */

/* The parts of a signature. */
#define COUNT_BITS 31
#define KIND_BITS 4
#define OWN_KIND 8

static_assert(TACK_MSG_MAX_LENGTH >> COUNT_BITS == 0, "a signature holds any count");

/* Starts a send or a receive of a schedule. */
void tmsg_group_start(struct tack_msg *msg, struct request *item);
bool tmsg_abort_arrived(struct tack_msg *msg, const struct packet *packet);
/* Between collectives: tells the partners, if a rank is gone. */
void tmsg_group_abort(struct tack_msg *msg);
/* Fails the items that wait for partners who are gone or have aborted. */
void tmsg_group_settle(struct tack_msg *msg);

/* queue.c */

/* Starts a request at once, or appends it to its queue. */
void tmsg_accept(struct tack_msg *msg, struct request *request);
/* Either side, before the queue is used. */
void tmsg_queue_init(struct tack_msg_queue *queue, struct tack_msg *msg);
void tmsg_queue_append(struct tack_msg_queue *queue, struct request *item);
void tmsg_run_queues(struct tack_msg *msg);
/* For call_engine(): lets go of a queue that has no items. */
int tmsg_queue_forget(struct tack_msg *msg, void *idle);
/* Either side, before the plan is used. */
void tmsg_plan_init(struct plan *plan, struct tack_msg *msg, struct request *items,
		    int (*next_round)(struct plan *, int));
/* Resumes the sleeping plans whose time has come. */
void tmsg_plans_wake(struct tack_msg *msg);

/* The next item of a round. Prepare its op, and append it to the plan's queue. */
static inline struct request *
plan_item(struct plan *plan)
{
	return &plan->items[plan->used++];
}

static inline void
queue_mark_ready(struct tack_msg_queue *queue)
{
	if (!queue->ready) {
		queue->ready = true;
		STAILQ_INSERT_TAIL(&queue->msg->engine.ready, queue, in_ready);
	}
}

/* collective.c */

/* Prepares the plan that runs collectives, with these items. */
void tmsg_collectives_init(struct tack_msg *msg, struct request *items);
/* That plan's next_round(). */
int tmsg_schedule_round(struct plan *plan, int status);

/* card_waits.c */

/* Takes its place with card_waits. */
int tmsg_chain_round(struct plan *plan, int status);

/* dispatch.c, which also has what transports call */

bool tmsg_pump_backlog(struct tack_msg *msg);
/* Fails what depends on the peers that have been marked as gone. */
void tmsg_fail_requests(struct tack_msg *msg);

/* engine.c */

/* Does what can be done now; false if that was nothing. */
bool tmsg_engine_step(struct tack_msg *msg);
/* Asks to be woken, and looks for work once more; false if there was none. */
bool tmsg_engine_prepare_sleep(struct tack_msg *msg);
/* Sleeps until there may be work, or the time is up. */
void tmsg_engine_sleep(struct tack_msg *msg, int timeout_ms);
/* The caller's thread, while there is no other. Freeing also follows a failure. */
int tmsg_engine_init(struct tack_msg *msg);
void tmsg_engine_free(struct tack_msg *msg);
/* The caller's thread. The first follows the transport's open(). */
void tmsg_engine_adopt_offloads(struct tack_msg *msg);
int tmsg_engine_start_thread(struct tack_msg *msg);
void tmsg_engine_stop_thread(struct tack_msg *msg);

#endif /* MSG_ENGINE_H */
