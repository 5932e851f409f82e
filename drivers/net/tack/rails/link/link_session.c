/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One connection: what the rail does for each event of the handshake, and how it ends. For the
 * link's thread or the control side, with the link's lock held.
 */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "link_rail.h"
#include "logs.h"

#define HELLO_TIMEOUT_MS 2000
/* Messages in one round, so that a chatty peer cannot keep the lock. */
#define ROUND_MESSAGES 64

static_assert(TACK_STEERING_BYTES <= LINK_MAX_TABLE, "any table fits");

/* The steps below return 0, -EPIPE if the peer has left, or one of these once they have said why.
 */
#define SHORTAGE (-ECANCELED)
#define PEER_AT_FAULT (-EPROTO)

static int
fail(struct link_rail *link, const char *what, int error)
{
	if (error == 0 || error == -EPIPE)
		return error;
	link_trouble(link, "cannot %s: %s", what, tack_shm_strerror(error));
	return SHORTAGE;
}

static int
nonsense(struct link_rail *link, const char *what)
{
	link_trouble(link, "the peer sent %s", what);
	return PEER_AT_FAULT;
}

static int
sent(struct link_rail *link, int error)
{
	return fail(link, "send to the peer", error);
}

static struct link_address
own_address(const struct link_rail *link)
{
	struct link_address address;

	memcpy(&address, &link->settings.address, sizeof(address));
	return address;
}

/* Two ends of one user expect pointers, and nothing that they can see says why they have none. */
static void
explain_distrust(struct link_rail *link)
{
	const struct link_session *session = &link->session;
	const bool one_user = session->peer.same_user || session->peer.uid == link->meeting.user;

	if (session->handshake.share || link->told_of_distrust ||
	    link->options.share == TACK_SHARE_NEVER || session->peer.pid == 0 || !one_user ||
	    (session->handshake.ours.offers & session->handshake.theirs.offers &
	     LINK_OFFER_FETCH) != 0)
		return;
	link->told_of_distrust = true;
	TACK_LOG(NOTICE,
		 "link %s sends no pointers: the kernel keeps the ends out of each other's "
		 "memory, as after setuid() or setcap; share=1 at both ends allows them",
		 link_name(link));
}

/* Rings grow for uncut packets, so only an end that may be asked to cut one allows for them. */
static uint16_t
longest_uncut(const struct link_rail *link, const struct link_hello *peer)
{
	const bool tso = link->conf.txq_count != 0 &&
			 (link->conf.txqs[0]->offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0;

	return tso && (peer->offers & LINK_OFFER_UNDONE) != 0 ? peer->longest_uncut : 0;
}

static int
on_hello(struct link_rail *link, const struct link_hello *hello)
{
	struct link_session *session = &link->session;
	const struct link_outbound_terms terms = {
		.peer_rxq_count = hello->rxq_count,
		.peer_descriptors = hello->rx_descriptors,
		.lossy_rxqs = (uint64_t)hello->lossy_rxqs[1] << 32 | hello->lossy_rxqs[0],
		.marks = link_marks_taken(hello),
		.longest_uncut = longest_uncut(link, hello),
		.share = session->handshake.share,
		.lend = session->handshake.lend,
		.wakes = (hello->offers & LINK_OFFER_SLEEP) != 0,
		.socket = session->handshake.send_socket,
	};
	struct link_outbound *outbound;
	int fds[2], error;

	link_capture_note_hello(&link->capture, hello, link_now());
	/* What an earlier peer has left behind may be unsteered too. */
	link->unsteered = (hello->offers & LINK_OFFER_UNSTEERED) != 0 ||
			  (link->unsteered && link->draining != NULL);
	if (link->unsteered != link->port_steers)
		link_update_state(link);
	error = link_outbound_create(&link->conf, &terms, &outbound, fds);
	if (error != 0)
		return fail(link, "make the rings", error);
	session->outbound = outbound;
	link_outbound_set_nodes(outbound, &link->conf, link->rail->node);
	tack_shm_lifeline_hold(&link->lifeline, &outbound->memory);
	atomic_store(&outbound->compress, link->settings.compress);
	error = sent(link, link_handshake_send_rings(&session->handshake, &outbound->layout, fds));
	close(fds[0]);
	close(fds[1]);
	if (error != 0 || !terms.share)
		return error;
	session->export =
		link_export_create(link->rail, &outbound->spans, link->kick,
				   (session->handshake.ours.offers & LINK_OFFER_HAND_OVER) != 0);
	return session->export == NULL ? fail(link, "export memory", -ENOMEM) : 0;
}

static int
on_rings(struct link_rail *link, const struct link_rings *rings, struct tack_shm_fds *fds)
{
	struct link_session *session = &link->session;
	const struct link_layout layout = link_handshake_peer_layout(&session->handshake, rings);
	int error;

	/* This pipe's closing tells the sender that its rings and loans are needed no more. */
	if ((fds->fds[1] = tack_shm_close_on_fork(fds->fds[1])) < 0)
		return fail(link, "map the peer's rings", fds->fds[1]);
	error = link_inbound_create(&link->conf, &layout, fds->fds[0], fds->fds[1],
				    session->handshake.lend, &link->inbound);
	fds->count = 1;
	if (error == -EINVAL || error == -EPERM)
		return nonsense(link, "rings that are unsealed or of the wrong size");
	if (error != 0)
		return fail(link, "map the peer's rings", error);
	link->inbound->trusted = session->handshake.share;
	link_handshake_took_rings(&session->handshake);
	link_post_requests(link);
	/* A burst that began before this may leave `left_at` behind; the round's end corrects it.
	 */
	link_draining_relink(link);
	if (link->draining != NULL)
		link->rail->host->quiesce(link->rail);
	return 0;
}

static int
read_classifier(struct link_rail *link, const struct link_event *event,
		struct tack_classifier **classifier)
{
	const struct link_inbound *inbound = link->inbound;
	const struct tack_peer_steering peer = {
		.bytes = inbound->memory.base + link_layout_table(&inbound->layout),
		.length = event->message.table_size,
		.rules_file = event->fds.count != 0 ? event->fds.fds[0] : -1,
		.senders = link->conf.txq_count,
	};
	const char *why = "";
	int error = tack_classifier_import(&peer, classifier, &why);

	if (error == 0 && RTE_MAX(tack_classifier_table(*classifier)->queue_count, 1) >
				  RTE_MAX(link->session.handshake.theirs.rxq_count, 1)) {
		tack_classifier_free(*classifier);
		why = "it names queues that do not exist";
		error = -EINVAL;
	}
	if (error != -EINVAL)
		return fail(link, "read the peer's steering table", error);
	link_trouble(link, "the peer sent a bad steering table: %s", why);
	return PEER_AT_FAULT;
}

static int
on_steering(struct link_rail *link, const struct link_event *event)
{
	struct link_outbound *outbound = link->session.outbound;
	struct tack_classifier *classifier = NULL, *old;

	if (event->message.table_size != 0) {
		const int error = read_classifier(link, event, &classifier);

		if (error != 0)
			return error;
	}
	/* Pairs with link_send(). */
	old = atomic_exchange(&outbound->classifier, classifier);
	if (old != NULL) {
		link->rail->host->quiesce(link->rail);
		tack_classifier_free(old);
	}
	return sent(link, link_handshake_took_steering(&link->session.handshake));
}

static int
on_memory(struct link_rail *link, struct link_event *event)
{
	struct link_session *session = &link->session;
	int error;

	if (event->message.type == LINK_UNMAP) {
		error = link_inbound_unmap(link->inbound, &event->message.unmap, link->rail);
	} else {
		error = link_handshake_fetch_memory(&session->handshake, session->peer.pid, event);
		if (error == 0)
			error = link_inbound_map(link->inbound, &event->message.map,
						 event->fds.fds);
	}
	return sent(link, link_handshake_answer_memory(&session->handshake, error));
}

static void
report_peer(struct link_rail *link)
{
	memcpy(&link->peer_address, &link->session.handshake.theirs.address,
	       sizeof(link->peer_address));
	link_update_state(link);
}

static int
handle(struct link_rail *link, struct link_event *event)
{
	const struct link_message *message = &event->message;

	switch (message->type) {
	case LINK_HELLO:
		return on_hello(link, &message->hello);
	case LINK_RINGS:
		return on_rings(link, &message->rings, &event->fds);
	case LINK_STEERING:
		return on_steering(link, event);
	case LINK_MAP:
	case LINK_UNMAP:
		return on_memory(link, event);
	case LINK_MAPPED:
		if (!link_export_answered(link->session.export, message->error))
			return nonsense(link, "an answer to no question");
		return 0;
	case LINK_ADDRESS:
		if (link->session.up)
			report_peer(link);
		return 0;
	case LINK_WAKE:
		if (atomic_exchange(&link->rxqs[message->rxq]->armed, false))
			link->rail->host->wake(link->rail, message->rxq);
		return 0;
	default:
		return 0;
	}
}

/* Returns -EAGAIN when there is nothing to read. */
static int
receive_one(struct link_rail *link)
{
	struct link_event event;
	int error = link_handshake_next(&link->session.handshake, &event);

	if (error == -EAGAIN)
		return -EAGAIN;
	if (error == -EPROTO) {
		link_trouble(link, "%s", link->session.handshake.fault);
		return PEER_AT_FAULT;
	}
	if (error != 0)
		return fail(link, "read from the peer", error);
	error = handle(link, &event);
	tack_shm_fds_close(&event.fds);
	return error;
}

/* It needs no new descriptor and no allocation. */
static int
send_steering(struct link_rail *link)
{
	const struct link_outbound *outbound = link->session.outbound;

	memcpy(outbound->memory.base + link_layout_table(&outbound->layout), &link->steering,
	       link->steering_size);
	if (link->spreads)
		link_inbound_poll_every_ring(link->inbound);
	return sent(link, link_handshake_send_steering(&link->session.handshake,
						       link->steering_size, link->rules_file));
}

static void
come_up(struct link_rail *link)
{
	struct link_session *session = &link->session;

	link_captured_tend(link);
	/* Pairs with link_tx_burst(). */
	for (uint16_t i = 0; i < link->conf.txq_count; i++) {
		atomic_store(&link->txqs[i]->connected, session->outbound->senders[i]);
		atomic_store(&link->txqs[i]->sender, session->outbound->senders[i]);
	}
	session->up = true;
	link->troubled = false;
	link_describe_peer(&session->handshake, &session->peer, link->detail, sizeof(link->detail));
	TACK_LOG(INFO, "link %s is up: %s", link_name(link), link->detail);
	explain_distrust(link);
	if (link->options.lend && !session->handshake.lend)
		TACK_LOG(NOTICE, "link %s does not lend: both ends need lend=1 and shared memory",
			 link_name(link));
	report_peer(link);
}

static int
send_what_is_due(struct link_rail *link)
{
	struct link_session *session = &link->session;
	int exporting = 0, error = 0;

	if (session->export != NULL)
		exporting = link_export_step(session->export, session->handshake.send_socket,
					     link_now());
	if (exporting < 0)
		return fail(link, "export memory", exporting);
	/* Before each step that the peer waits for, so that a link exchanges once it is up. */
	link_exchange_tend(link);
	link_lending_tend(link);
	link_handshake_set_address(&session->handshake, own_address(link));
	/* The peer must not send before the port has planned for it. */
	if (link->unsteered != link->port_steers)
		return 0;
	if (link_handshake_wants_steering(&session->handshake))
		error = send_steering(link);
	if (error == 0 && exporting == 0)
		error = sent(link, link_handshake_send_ready(&session->handshake));
	if (error == 0 && !session->up && link_handshake_is_done(&session->handshake))
		come_up(link);
	return error;
}

static bool
peer_has_died(const struct link_rail *link)
{
	return link->session.handshake.got_rings &&
	       tack_shm_lifeline_is_cut(&link->inbound->memory);
}

static int
check_health(struct link_rail *link)
{
	const struct link_session *session = &link->session;

	if (peer_has_died(link))
		return -EPIPE;
	if (session->outbound == NULL && link_now() - session->began > HELLO_TIMEOUT_MS) {
		link_trouble(link, "the peer does not answer");
		return PEER_AT_FAULT;
	}
	if ((session->outbound != NULL && atomic_load(&session->outbound->broken)) ||
	    (session->handshake.got_rings && atomic_load(&link->inbound->broken))) {
		link_trouble(link, "the peer wrote nonsense into a ring");
		return PEER_AT_FAULT;
	}
	return 0;
}

static void
prefault_rings(struct link_rail *link)
{
	struct link_session *session = &link->session;

	link_prefault(&session->outbound_prefaulted, &session->outbound->memory,
		      &session->outbound->layout);
	link_prefault(&session->inbound_prefaulted, &link->inbound->memory, &link->inbound->layout);
}

void
link_session_run(struct link_rail *link)
{
	int error = 0;

	for (int i = 0; error == 0 && i < ROUND_MESSAGES; i++)
		error = receive_one(link);
	if (error == 0 || error == -EAGAIN)
		error = check_health(link);
	if (error == 0)
		error = send_what_is_due(link);
	if (error == 0 && link->session.up) {
		prefault_rings(link);
		link_watch_peer_queues(link);
	}
	if (error != 0)
		link_session_end(link, error == -EPIPE	   ? LINK_ENDING_PEER_LEFT
				       : error == SHORTAGE ? LINK_ENDING_SHORTAGE
							   : LINK_ENDING_DISCARD);
}

void
link_session_begin(struct link_rail *link, int socket, int send_socket,
		   const struct tack_shm_peer *peer)
{
	struct link_session *session = &link->session;
	const enum tack_share share = link->options.share;
	struct link_hello hello = {
		.txq_count = link->conf.txq_count,
		.rxq_count = link->conf.rxq_count,
		.offers = link_memory_offers(peer, share == TACK_SHARE_AUTO,
					     share == TACK_SHARE_ALWAYS) |
			  (link->options.lend ? LINK_OFFER_LEND : 0) |
			  (link->options.exchange ? LINK_OFFER_EXCHANGE : 0) |
			  (link->conf.rx_interrupts ? LINK_OFFER_SLEEP : 0),
		.address = own_address(link),
		.side = link->meeting.side,
	};
	int error;

	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		const struct tack_rail_rxq *rxq = link->conf.rxqs[i];

		hello.rx_descriptors = RTE_MAX(hello.rx_descriptors, rxq->descriptors);
		hello.lossy_rxqs[i / 32] |= (uint32_t)rxq->drop_when_full << i % 32;
	}
	link_rx_offer_offloads(&link->conf, &hello);
	link_capture_offer(&link->capture, &hello);
	memcpy(hello.label, link->options.label, sizeof(hello.label));
	*session = (struct link_session){ .began = link_now(), .peer = *peer };
	error = link_handshake_begin(&session->handshake, socket, send_socket, &hello);
	/* If the peer has left already, what it said first still tells why. */
	if (sent(link, error) == SHORTAGE)
		link_session_end(link, LINK_ENDING_SHORTAGE);
}

void
link_session_end(struct link_rail *link, enum link_ending ending)
{
	struct link_session *session = &link->session;
	const char *label = session->handshake.theirs.label;
	const bool was_up = session->up;
	/* A peer that has only hung up may go on reading. */
	const bool reader_gone =
		peer_has_died(link) ||
		(session->outbound != NULL && link_outbound_is_released(session->outbound));
	bool readable;

	tack_shm_lifeline_release(&link->lifeline);
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		atomic_store(&link->txqs[i]->sender, NULL);
	link->rail->host->quiesce(link->rail);
	link_export_destroy(session->export);
	readable =
		session->outbound != NULL && link_outbound_finish(session->outbound, reader_gone);
	if (session->handshake.got_rings) {
		link_capture_note_end(&link->capture, &link->inbound->memory,
				      &link->inbound->layout);
		link_draining_add(link, ending);
	}
	/* A peer that writes nonsense might keep the queues waiting for good. */
	if (readable && !atomic_load(&session->outbound->broken))
		link_unread_add(link, session->outbound);
	/* Pairs with link_txq_in_flight(). */
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		atomic_store(&link->txqs[i]->connected, NULL);
	link->rail->host->quiesce(link->rail);
	if (session->outbound != NULL)
		link_cleanup_add_outbound(session->outbound);
	if (session->handshake.send_socket != session->handshake.socket)
		close(session->handshake.send_socket);
	tack_shm_hang_up(session->handshake.socket);
	if (was_up && ending == LINK_ENDING_PEER_LEFT)
		snprintf(link->detail, sizeof(link->detail), "the peer%s%s has stopped or died",
			 label[0] != '\0' ? " " : "", label);
	*session = (struct link_session){ .handshake.socket = -1 };
	if (!was_up)
		return;
	TACK_LOG(INFO, "link %s is down", link_name(link));
	link_update_state(link);
}
