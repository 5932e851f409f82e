/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The protocol of one connection. Both ends run the same steps, and trust no message. */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "logs.h"
#include "link_rail.h"

#define HELLO_TIMEOUT_MS 2000
/* Messages in one round, so that a chatty peer cannot keep the lock. */
#define ROUND_MESSAGES 64

/* The steps below return 0, -EPIPE if the peer has left, or this once they have said why. */
#define REPORTED (-ECANCELED)

static int
fail(struct link_rail *link, const char *what, int error)
{
	if (error == 0 || error == -EPIPE)
		return error;
	link_trouble(link, "cannot %s: %s", what, tack_shm_strerror(error));
	return REPORTED;
}

static int
nonsense(struct link_rail *link, const char *what)
{
	link_trouble(link, "the peer sent %s", what);
	return REPORTED;
}

static int
post(struct link_rail *link, struct link_message *message, const int *fds, unsigned int count)
{
	const int error = link_message_send(link->session.send_socket, message, fds, count);

	return fail(link, "send to the peer", error == -EAGAIN ? -ENOBUFS : error);
}

/* Only an owner's word lets a peer have memory that it could not open for itself. */
static uint32_t
offers_of_memory(enum tack_share share, const struct tack_shm_peer *peer)
{
	const bool shares = share == TACK_SHARE_ALWAYS || (share == TACK_SHARE_AUTO && peer->alike);

	return (shares ? LINK_OFFER_SHARE : 0) |
	       (share == TACK_SHARE_ALWAYS || peer->pid == getpid() ? LINK_OFFER_HAND_OVER : 0) |
	       (peer->open ? LINK_OFFER_FETCH : 0);
}

static bool
gives_memory(uint32_t owner, uint32_t peer)
{
	return (owner & LINK_OFFER_SHARE) != 0 &&
	       ((owner & LINK_OFFER_HAND_OVER) != 0 || (peer & LINK_OFFER_FETCH) != 0);
}

/* Two ends of one user expect pointers, and nothing that they can see says why they have none. */
static void
explain_distrust(struct link_rail *link)
{
	const struct link_session *session = &link->session;
	const bool one_user = session->peer.same_user || session->peer.uid == link->meeting.user;

	if (session->share || link->told_of_distrust || link->options.share == TACK_SHARE_NEVER ||
	    session->peer.pid == 0 || !one_user ||
	    (session->offers & session->hello.offers & LINK_OFFER_FETCH) != 0)
		return;
	link->told_of_distrust = true;
	TACK_LOG(NOTICE,
		 "link %s sends no pointers: the kernel keeps the ends out of each other's "
		 "memory, as after setuid() or setcap; share=1 at both ends allows them",
		 link_name(link));
}

static int
on_hello(struct link_rail *link, const struct link_hello *hello)
{
	struct link_session *session = &link->session;
	const bool share = gives_memory(session->offers, hello->offers) &&
			   gives_memory(hello->offers, session->offers);
	const struct link_outbound_terms terms = {
		.peer_rxq_count = hello->rxq_count,
		.peer_descriptors = hello->rx_descriptors,
		.lossy_rxqs = (uint64_t)hello->lossy_rxqs[1] << 32 | hello->lossy_rxqs[0],
		.share = share,
		.lend = share && (hello->offers & session->offers & LINK_OFFER_LEND) != 0,
		.wakes = (hello->offers & LINK_OFFER_SLEEP) != 0,
		.socket = session->send_socket,
	};
	struct link_message message = { .type = LINK_RINGS };
	struct link_outbound *outbound;
	int fds[2], error;

	if (hello->txq_count > TACK_MAX_QUEUES || hello->rxq_count > TACK_MAX_QUEUES)
		return nonsense(link, "too large a number of queues");
	session->hello = *hello;
	session->share = terms.share;
	session->lend = terms.lend;
	error = link_outbound_create(&link->conf, &terms, &outbound, fds);
	if (error != 0)
		return fail(link, "make the rings", error);
	session->outbound = outbound;
	link_outbound_set_nodes(outbound, &link->conf, link->rail->node);
	tack_shm_lifeline_hold(&link->lifeline, &outbound->memory);
	atomic_store(&outbound->compress, link->settings.compress);
	message.rings = (struct link_rings){ outbound->layout.ring_size, outbound->layout.depth,
					    outbound->layout.spare_size };
	error = post(link, &message, fds, RTE_DIM(fds));
	close(fds[0]);
	close(fds[1]);
	if (error != 0 || !terms.share)
		return error;
	session->export = link_export_create(link->rail, &outbound->spans, link->kick,
					    (session->offers & LINK_OFFER_HAND_OVER) != 0);
	return session->export == NULL ? fail(link, "export memory", -ENOMEM) : 0;
}

static int
on_rings(struct link_rail *link, const struct link_rings *rings, struct tack_shm_fds *fds)
{
	struct link_session *session = &link->session;
	const struct link_layout layout = { rings->ring_size, rings->depth, session->hello.txq_count,
					   link->conf.rxq_count, rings->spare_size };
	int error;

	if (session->got_rings || fds->count != 2)
		return nonsense(link, "rings out of turn");
	/* The sender takes this pipe's closing for word that its rings and loans are needed no
	 * more. */
	if ((fds->fds[1] = tack_shm_close_on_fork(fds->fds[1])) < 0)
		return fail(link, "map the peer's rings", fds->fds[1]);
	error = link_inbound_create(&link->conf, &layout, fds->fds[0], fds->fds[1], session->lend,
				   &link->inbound);
	fds->count = 1;
	if (error == -EINVAL || error == -EPERM)
		return nonsense(link, "rings that are unsealed or of the wrong size");
	if (error != 0)
		return fail(link, "map the peer's rings", error);
	session->got_rings = true;
	session->steering_due = true;
	link_post_requests(link);
	link_draining_relink(link);
	return 0;
}

static int
read_classifier(struct link_rail *link, int fd, size_t size, struct tack_classifier **classifier)
{
	struct tack_shm_region table;
	const char *why = "not sealed";
	int error = tack_shm_region_attach(&table, fd, size);

	if (error == 0) {
		error = tack_classifier_create(table.base, size, classifier, &why);
		tack_shm_region_unmap(&table);
	}
	if (error == 0 && RTE_MAX(tack_classifier_table(*classifier)->queue_count, 1) >
				  RTE_MAX(link->session.hello.rxq_count, 1)) {
		tack_classifier_free(*classifier);
		why = "it names queues that do not exist";
		error = -EINVAL;
	}
	if (error != -EINVAL && error != -EPERM)
		return fail(link, "read the peer's steering table", error);
	link_trouble(link, "the peer sent a bad steering table: %s", why);
	return REPORTED;
}

static int
on_steering(struct link_rail *link, uint32_t size, const struct tack_shm_fds *fds)
{
	struct link_outbound *outbound = link->session.outbound;
	struct link_message answer = { .type = LINK_STEERING_SET };
	struct tack_classifier *classifier = NULL, *old;

	if (fds->count != (size != 0) || size > sizeof(struct tack_steering))
		return nonsense(link, "a steering table of the wrong size");
	if (size != 0) {
		const int error = read_classifier(link, fds->fds[0], size, &classifier);

		if (error != 0)
			return error;
	}
	/* Pairs with link_send(). */
	old = atomic_exchange(&outbound->classifier, classifier);
	if (old != NULL) {
		link->rail->host->quiesce(link->rail);
		tack_classifier_free(old);
	}
	link->session.got_steering = true;
	return post(link, &answer, NULL, 0);
}

static int
import(struct link_rail *link, const struct link_map *map, struct tack_shm_fds *fds)
{
	const struct link_session *session = &link->session;
	int error = 0;

	/* Descriptors that were sent, and have not come, did not fit. */
	if (fds->count == 0)
		error = (session->hello.offers & LINK_OFFER_HAND_OVER) != 0
				? -EMFILE
				: tack_shm_fetch(session->peer.pid, map->files, map->count,
						 session->lend, fds);
	return error != 0 ? error : link_inbound_map(link->inbound, map, fds->fds);
}

static int
on_memory(struct link_rail *link, const struct link_message *message, struct tack_shm_fds *fds)
{
	const bool map = message->type == LINK_MAP;
	struct link_message answer = { .type = LINK_MAPPED };

	if (!link->session.share || !link->session.got_rings ||
	    (map ? message->map.region : message->unmap.region) >= LINK_MAX_REGIONS ||
	    (fds->count != 0 && (!map || fds->count != message->map.count)))
		return nonsense(link, "memory that was not agreed on");
	answer.error = map ? -import(link, &message->map, fds)
			   : -link_inbound_unmap(link->inbound, &message->unmap, link->rail);
	return post(link, &answer, NULL, 0);
}

static void
report_peer(struct link_rail *link)
{
	link->peer_address = link->session.hello.address;
	link_update_state(link);
}

static int
handle(struct link_rail *link, const struct link_message *message, struct tack_shm_fds *fds)
{
	struct link_session *session = &link->session;

	if ((message->type == LINK_HELLO) != (session->outbound == NULL))
		return nonsense(link, "a message out of turn");
	switch (message->type) {
	case LINK_HELLO:
		return on_hello(link, &message->hello);
	case LINK_RINGS:
		return on_rings(link, &message->rings, fds);
	case LINK_STEERING:
		return on_steering(link, message->table_size, fds);
	case LINK_STEERING_SET:
		session->steering_awaited = false;
		return 0;
	case LINK_MAP:
	case LINK_UNMAP:
		return on_memory(link, message, fds);
	case LINK_MAPPED:
		if (session->export == NULL ||
		    !link_export_answered(session->export, message->error))
			return nonsense(link, "an answer to no question");
		return 0;
	case LINK_READY:
		session->got_ready = true;
		return 0;
	case LINK_ADDRESS:
		session->hello.address = message->address;
		if (session->up)
			report_peer(link);
		return 0;
	default:
		if (message->rxq >= link->conf.rxq_count)
			return nonsense(link, "a wake for a queue that does not exist");
		if (atomic_exchange(&link->rxqs[message->rxq]->armed, false))
			link->rail->host->wake(link->rail, message->rxq);
		return 0;
	}
}

/* Returns -EAGAIN when there is nothing to read. */
static int
receive_one(struct link_rail *link)
{
	struct link_message message = { 0 };
	struct tack_shm_fds fds;
	ssize_t size = tack_shm_receive(link->session.socket, &message, sizeof(message), &fds);
	int error;

	if (size == -EAGAIN)
		return -EAGAIN;
	/* Without that memory packets go inline, which is better than no link. */
	if (size == -EMFILE && message.type == LINK_MAP && message.map.count <= TACK_SHM_MAX_FDS)
		size = (ssize_t)link_message_size(&message);
	if (message.type == LINK_HELLO && size > (ssize_t)link_message_size(&message))
		size = (ssize_t)link_message_size(&message);
	if (size < 0 && size != -EMSGSIZE)
		return fail(link, "read from the peer", (int)size);
	if (message.magic != LINK_MAGIC) {
		error = nonsense(link, "something that is not Tack's protocol");
	} else if (message.version != LINK_VERSION) {
		link_trouble(link,
				 "the peer has protocol version %u, but this end has version %u",
				 message.version, LINK_VERSION);
		error = REPORTED;
	} else if (size < 0 || (size_t)size != link_message_size(&message)) {
		error = nonsense(link, "a message of an unknown type or the wrong size");
	} else {
		error = handle(link, &message, &fds);
	}
	tack_shm_fds_close(&fds);
	return error;
}

static int
send_steering(struct link_rail *link)
{
	struct link_message message = { .type = LINK_STEERING, .table_size = link->steering_size };
	struct tack_shm_region table;
	int fd = -1, error;

	if (link->steering != NULL) {
		fd = tack_shm_region_create(&table, "tack-steering", link->steering_size);
		if (fd < 0)
			return fail(link, "pass on the steering table", fd);
		memcpy(table.base, link->steering, link->steering_size);
		tack_shm_region_unmap(&table);
	}
	if (link->spreads)
		link_inbound_poll_every_ring(link->inbound);
	link->session.steering_due = false;
	link->session.steering_awaited = true;
	error = post(link, &message, &fd, fd >= 0);
	if (fd >= 0)
		close(fd);
	return error;
}

static void
come_up(struct link_rail *link)
{
	struct link_session *session = &link->session;
	const char *how = session->lend ? "lending" : session->share ? "pointers" : "inline only";

	/* Pairs with link_tx_burst(). */
	for (uint16_t i = 0; i < link->conf.txq_count; i++) {
		atomic_store(&link->txqs[i]->connected, session->outbound->senders[i]);
		atomic_store(&link->txqs[i]->sender, session->outbound->senders[i]);
	}
	session->up = true;
	link->troubled = false;
	snprintf(link->detail, sizeof(link->detail),
		 "process %d of user %u, %u Rx and %u Tx queues, %s", (int)session->peer.pid,
		 (unsigned int)session->peer.uid, session->hello.rxq_count,
		 session->hello.txq_count, how);
	TACK_LOG(INFO, "link %s is up: %s", link_name(link), link->detail);
	explain_distrust(link);
	if (link->options.lend && !session->lend)
		TACK_LOG(NOTICE, "link %s does not lend: both ends need lend=1 and shared memory",
			 link_name(link));
	report_peer(link);
}

/* A failure is no fault: a frozen peer's socket may be full, and it is tried again. */
static void
send_address(struct link_rail *link)
{
	struct link_session *session = &link->session;
	struct link_message message = { .type = LINK_ADDRESS, .address = link->settings.address };

	if (!rte_is_same_ether_addr(&session->address, &message.address) &&
	    link_message_send(session->send_socket, &message, NULL, 0) == 0)
		session->address = message.address;
}

static int
send_what_is_due(struct link_rail *link)
{
	struct link_session *session = &link->session;
	int exporting = 0, error = 0;

	if (session->export != NULL)
		exporting = link_export_step(session->export, session->send_socket, link_now());
	if (exporting < 0)
		return fail(link, "export memory", exporting);
	send_address(link);
	if (session->steering_due && !session->steering_awaited)
		error = send_steering(link);
	if (error == 0 && !session->sent_ready && session->got_rings && session->got_steering &&
	    exporting == 0) {
		session->sent_ready = true;
		error = post(link, &(struct link_message){ .type = LINK_READY }, NULL, 0);
	}
	if (error == 0 && !session->up && session->sent_ready && session->got_ready)
		come_up(link);
	return error;
}

static bool
peer_has_died(const struct link_rail *link)
{
	return link->session.got_rings && tack_shm_lifeline_is_cut(&link->inbound->memory);
}

static int
check_health(struct link_rail *link)
{
	const struct link_session *session = &link->session;

	if (peer_has_died(link))
		return -EPIPE;
	if (session->outbound == NULL && link_now() - session->began > HELLO_TIMEOUT_MS) {
		link_trouble(link, "the peer does not answer");
		return REPORTED;
	}
	if ((session->outbound != NULL && atomic_load(&session->outbound->broken)) ||
	    (session->got_rings && atomic_load(&link->inbound->broken))) {
		link_trouble(link, "the peer wrote nonsense into a ring");
		return REPORTED;
	}
	return 0;
}

static void
prefault_rings(struct link_rail *link)
{
	struct link_session *session = &link->session;

	link_prefault(&session->outbound_prefaulted, &session->outbound->memory, &session->outbound->layout);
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
		link_session_end(link, error == -EPIPE ? LINK_ENDING_PEER_LEFT : LINK_ENDING_OURS);
}

void
link_session_begin(struct link_rail *link, int socket, int send_socket,
		  const struct tack_shm_peer *peer)
{
	struct link_session *session = &link->session;
	struct link_message message = { .type = LINK_HELLO };

	*session = (struct link_session){ socket, send_socket, .began = link_now(), .peer = *peer };
	session->offers = offers_of_memory(link->options.share, peer) |
			  (link->options.lend ? LINK_OFFER_LEND : 0) |
			  (link->conf.rx_interrupts ? LINK_OFFER_SLEEP : 0);
	session->address = link->settings.address;
	message.hello = (struct link_hello){ .txq_count = link->conf.txq_count,
					    .rxq_count = link->conf.rxq_count,
					    .offers = session->offers,
					    .address = session->address };
	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		const struct tack_rail_rxq *rxq = link->conf.rxqs[i];

		message.hello.rx_descriptors =
			RTE_MAX(message.hello.rx_descriptors, rxq->descriptors);
		message.hello.lossy_rxqs[i / 32] |= (uint32_t)rxq->drop_when_full << i % 32;
	}
	/* If the peer has left already, what it said first still tells why. */
	if (post(link, &message, NULL, 0) == REPORTED)
		link_session_end(link, LINK_ENDING_OURS);
}

void
link_session_end(struct link_rail *link, enum link_ending ending)
{
	struct link_session *session = &link->session;
	struct pollfd hangup = { .fd = session->socket };
	const bool was_up = session->up;
	/* An empty message reads as the end too, so ask the kernel. */
	const bool peer_left = poll(&hangup, 1, 0) > 0 || peer_has_died(link);
	bool readable;

	tack_shm_lifeline_release(&link->lifeline);
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		atomic_store(&link->txqs[i]->sender, NULL);
	link->rail->host->quiesce(link->rail);
	link_export_destroy(session->export);
	readable = session->outbound != NULL && link_outbound_finish(session->outbound, peer_left);
	/* What a peer sent before it left is still delivered. */
	if (session->got_rings)
		link_draining_add(link, ending == LINK_ENDING_PEER_LEFT);
	/* A peer that writes nonsense might keep the queues waiting for good. */
	if (readable && !atomic_load(&session->outbound->broken))
		link_unread_add(link, session->outbound);
	/* Pairs with link_txq_in_flight(). */
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		atomic_store(&link->txqs[i]->connected, NULL);
	link->rail->host->quiesce(link->rail);
	if (session->outbound != NULL)
		link_cleanup_add_outbound(session->outbound);
	if (session->send_socket != session->socket)
		close(session->send_socket);
	tack_shm_hang_up(session->socket);
	*session = (struct link_session){ .socket = -1, .send_socket = -1 };
	if (!was_up)
		return;
	if (ending == LINK_ENDING_PEER_LEFT)
		snprintf(link->detail, sizeof(link->detail), "the peer has stopped or died");
	TACK_LOG(INFO, "link %s is down", link_name(link));
	link_update_state(link);
}
