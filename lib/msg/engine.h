/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The engine's parts. Only the engine calls these, except where noted. */

#ifndef MSG_ENGINE_H
#define MSG_ENGINE_H

#include "caller.h"

/* engine.c */

/* The caller's thread, while there is no other. Freeing also follows a failure. */
int tmsg_engine_init(struct tack_msg *msg);
void tmsg_engine_free(struct tack_msg *msg);

/* Does what can be done now; false if that was nothing. */
bool tmsg_engine_step(struct tack_msg *msg);

/* Sleeps until there may be work, or the time is up. */
void tmsg_engine_nap(struct tack_msg *msg, int timeout_ms);

/* Starts a request at once, or appends it to its queue. */
void tmsg_engine_accept(struct tack_msg *msg, struct request *request);
void tmsg_start(struct tack_msg *msg, struct request *request);

/* These four are for the caller's side. */
int tmsg_engine_start_thread(struct tack_msg *msg);
void tmsg_engine_stop_thread(struct tack_msg *msg);
void tmsg_engine_post(struct tack_msg *msg, struct letter *letter, enum letter_kind kind);
/* Has the engine run a function, after all earlier letters, and returns its result. */
int tmsg_engine_call(struct tack_msg *msg, int (*function)(struct tack_msg *, void *),
		     void *argument);

static inline void
tell_caller(struct tack_msg *msg, struct letter *letter, enum letter_kind kind)
{
	mailbox_post(&msg->to_caller, letter, kind);
	wake_if_asleep(&msg->caller_asleep);
}

/* Gives a request back to the caller's side. */
static inline void
hand_back(struct tack_msg *msg, struct request *request)
{
	if (msg->threaded)
		tell_caller(msg, &request->letter, LETTER_DONE);
	else
		tmsg_finish(msg, request);
}

static inline void
queue_mark_ready(struct tack_msg_queue *queue)
{
	if (!queue->ready) {
		queue->ready = true;
		STAILQ_INSERT_TAIL(&queue->msg->engine.ready, queue, in_ready);
	}
}

/* Ends a request. What depends on it runs later, so that calls never nest deeply. */
static inline void
complete(struct tack_msg *msg, struct request *request, int status)
{
	request->result.status = status;
	if (request->queue == NULL) {
		hand_back(msg, request);
		return;
	}
	request->done = true;
	queue_mark_ready(request->queue);
}

/* peer.c */

void tmsg_peer_init(struct tack_msg *msg, struct peer *peer);
void tmsg_peer_free(struct tack_msg *msg, struct peer *peer);
/* False without memory: the transport keeps the packet, and all behind it, and tries again. */
bool tmsg_packet_arrived(struct tack_msg *msg, const struct packet *packet);

/* Sends a short packet now, or keeps a copy until there is room; false without memory for that. */
bool tmsg_send_control(struct tack_msg *msg, int peer, struct header header, const void *payload,
		       size_t size);
/* True if the next of those, with up to 32 bytes of payload, cannot fail. */
bool tmsg_control_assure(struct tack_msg *msg);

/* Sends request->total bytes of op.src as packets, and then ends the request. */
void tmsg_stream(struct tack_msg *msg, struct request *request);

/* Has every step retry what waits to be sent to the peer. */
void tmsg_peer_backlog(struct tack_msg *msg, struct peer *peer);
bool tmsg_pump_backlog(struct tack_msg *msg);
bool tmsg_controls_sent(struct tack_msg *msg);

/* Parks a request until result.peer sends this kind of packet, or is buried. */
void tmsg_await(struct tack_msg *msg, struct request *request, enum packet_kind kind);
void tmsg_await_end(struct tack_msg *msg, struct request *request);
/* The request that a packet names, if it awaits this kind from the packet's source. */
struct request *tmsg_awaited(struct tack_msg *msg, const struct packet *packet,
			     enum packet_kind kind);

/* Marks a peer as gone; its burial, later in the step, fails all that depends on it. */
void tmsg_condemn(struct tack_msg *msg, int peer, int status, bool died);
void tmsg_refuse(struct tack_msg *msg, int peer);
void tmsg_bury_condemned(struct tack_msg *msg);

/* tagged.c; here and below, a handler of packets returns false for a malformed one. */

enum verdict {
	VERDICT_TAKEN,
	VERDICT_MALFORMED,
	VERDICT_NO_MEMORY,
};

void tmsg_send_start(struct tack_msg *msg, struct request *send);
bool tmsg_pump_sends(struct tack_msg *msg, struct channel *channel);
/* Ends the only send of its channel, which its peer has promised never to take. */
void tmsg_send_recall(struct tack_msg *msg, struct request *send, int status);
bool tmsg_credit_arrived(struct tack_msg *msg, const struct packet *packet);
enum verdict tmsg_message_arrived(struct tack_msg *msg, const struct packet *packet);
/* A receive on a queue. */
void tmsg_receive_start(struct tack_msg *msg, struct request *receive);
/* Gives an item the oldest of these messages that fits; false if none does. */
bool tmsg_take_early(struct tack_msg *msg, struct unexpected *early, struct request *receive,
		     int source, uint64_t tag, uint64_t mask);
/* Gives an arrival to its taker, and frees it. */
void tmsg_deliver(struct tack_msg *msg, struct arrival *arrival);
/* After a message has been taken: asks for late payloads, or else returns credits. */
void tmsg_make_room(struct tack_msg *msg, const struct packet *packet);
void tmsg_arrival_free(struct tack_msg *msg, struct arrival *arrival);
void tmsg_arrivals_free(struct tack_msg *msg, struct unexpected *early);
/* Fails the receives on queues whose sources are gone. */
void tmsg_receives_fail(struct tack_msg *msg);

static inline struct channel *
packet_channel(const struct tack_msg *msg, const struct packet *packet)
{
	return &msg->peers[packet->source].channels[packet->header.space];
}

/* Either side. */
static inline void
arrival_keep(struct unexpected *early, struct arrival *arrival)
{
	arrival->match.tag = be64toh(arrival->packet.header.tag);
	arrival->match.source = arrival->packet.source;
	tmsg_unexpected_add(early, &arrival->match);
}

/* Either side: fills in the tag, source and length of a message. */
static inline void
describe_message(struct tack_msg_completion *result, const struct packet *packet)
{
	const struct offer *offer = packet->payload;
	bool eager = header_kind(&packet->header) == PACKET_EAGER;

	result->tag = be64toh(packet->header.tag);
	result->peer = packet->source;
	result->length = eager ? packet->size : be32toh(offer->rvh.len);
}

/* late.c */

void tmsg_late_add(struct tack_msg *msg, struct late *late);
/* Asks for as many payloads as the channel has room for. */
void tmsg_late_ask(struct tack_msg *msg, struct channel *channel);
/* Takes over the receive and the arrival; false if this is still a mere offer. */
bool tmsg_late_take(struct tack_msg *msg, struct late *late, struct request *receive);
bool tmsg_late_arrived(struct tack_msg *msg, const struct packet *packet);
/* Comes before its arrival is freed. */
void tmsg_late_forget(struct tack_msg *msg, struct late *late);
/* At a peer's burial; and at our end, once the unmatched arrivals have been freed. */
void tmsg_late_fail(struct tack_msg *msg, struct peer *peer);
void tmsg_late_free(struct tack_msg *msg, struct peer *peer);

/* rendezvous.c */

void tmsg_rendezvous_start(struct tack_msg *msg, struct request *receive,
			   const struct packet *packet);
/* -ENOTSUP has the sender stream the data instead. */
void tmsg_fetched(struct tack_msg *msg, struct request *receive, int status);
bool tmsg_pump_answers(struct tack_msg *msg, struct peer *peer);
void tmsg_send_end(struct tack_msg *msg, struct request *send, int status);
bool tmsg_rendezvous_packet(struct tack_msg *msg, const struct packet *packet);

/* boundary.c */

void tmsg_boundary_init(struct boundary *boundary, int fixed, size_t ceiling, uint64_t seed);
/* Counts a message whose length lies above the floor and within the ceiling. */
void tmsg_boundary_count(struct boundary *boundary, size_t length);
size_t tmsg_boundary_best(const struct boundary *boundary);

/* queue.c */

void tmsg_queue_append(struct tack_msg_queue *queue, struct request *item);
void tmsg_run_queues(struct tack_msg *msg);
/* For tmsg_engine_call(): lets go of a queue that has no items. */
int tmsg_queue_forget(struct tack_msg *msg, void *idle);
/* Either side, before the plan is used. */
void tmsg_plan_init(struct plan *plan, struct tack_msg *msg, struct request *items,
		    int (*next_round)(struct plan *, int));
void tmsg_plan_start(struct plan *plan, struct request *request);

/* The next item of a round. Prepare its op, and append it to the plan's queue. */
static inline struct request *
plan_item(struct plan *plan)
{
	return &plan->items[plan->used++];
}

/* collective.c */

#define MAX_PARTNERS 10

int tmsg_collective_round(struct plan *plan, int status);
/* Lists the ranks with which this one talks in every collective, and returns their number. */
int tmsg_collective_partners(const struct tack_msg *msg, int partners[MAX_PARTNERS]);

/* group.c */

/* All that must be the same on every rank. */
uint64_t tmsg_group_signature(const struct tack_msg_op *op);
/* Starts a send or a receive of a schedule. */
void tmsg_group_start(struct tack_msg *msg, struct request *item);
/* The status of such a receive, given its message's. One that does not match is left no room. */
int tmsg_group_check(struct tack_msg *msg, struct request *receive, int status);
void tmsg_group_lose(struct tack_msg *msg, int culprit, int status);
bool tmsg_resignation_arrived(struct tack_msg *msg, const struct packet *packet);
/* Between collectives: tells the partners, if a rank is gone. */
void tmsg_group_resign(struct tack_msg *msg);
/* Fails the items that wait for partners who are gone or have resigned. */
void tmsg_group_settle(struct tack_msg *msg);

/* combine.c; any thread */

/* op->dst[i] = left[i] combined with op->src[i] */
void tmsg_combine(const struct tack_msg_op *op, const void *left);

static inline size_t
type_size(enum tack_msg_type type)
{
	return type == TACK_MSG_INT32 || type == TACK_MSG_UINT32 || type == TACK_MSG_FLOAT ? 4 : 8;
}

#endif /* MSG_ENGINE_H */
