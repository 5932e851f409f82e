/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Meets a peer, and acts on each event of the handshake. For the thread that has the link. */

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "end.h"

/* All in milliseconds. */
#define HEALTH_INTERVAL 100
#define MEETING_INTERVAL 50
#define WAITING_INTERVAL 200 /* if a peer's coming is an event; and after trouble */
#define HELLO_TIMEOUT 2000

/* Messages in one update, so that a chatty peer cannot keep the caller. */
#define ROUND_MESSAGES 64
/* Former peers whose packets are unread, beyond which the next must wait. */
#define MOST_INBOUNDS 64

/* The steps below return 0, -EPIPE if the peer has left, or this once they have said why. */
#define TROUBLE (-ECANCELED)

static int
trouble(struct tack_link *link, const char *text, const char *more)
{
	snprintf(link->state.detail, sizeof(link->state.detail), "%s%s", text, more);
	link->troubled = true;
	return TROUBLE;
}

static int
fail(struct tack_link *link, const char *what, int error)
{
	return error == 0 || error == -EPIPE ? error
					     : trouble(link, what, tack_shm_strerror(error));
}

static int
sent(struct tack_link *link, int error)
{
	return fail(link, "cannot send to the peer: ", error);
}

/* Before anything can close one of them. */
static void
unwatch(struct tack_link *link)
{
	for (int i = 0; i < TACK_SHM_MEETING_EVENTS; i++) {
		if (link->watched[i] >= 0)
			epoll_ctl(link->epoll, EPOLL_CTL_DEL, link->watched[i], NULL);
		link->watched[i] = -1;
	}
}

static int
watch(struct tack_link *link, int index, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (fd >= 0 && epoll_ctl(link->epoll, EPOLL_CTL_ADD, fd, &event) != 0)
		return -errno;
	link->watched[index] = fd;
	return 0;
}

static int
on_hello(struct tack_link *link)
{
	int fds[2], error = end_outbound_create(link, fds);

	link_capture_note_hello(&link->capture, &link->handshake.theirs, end_now() / END_NS_PER_MS);
	if (error != 0)
		return fail(link, "cannot make the rings: ", error);
	error = link_handshake_send_rings(&link->handshake, &link->outbound->layout, fds);
	close(fds[0]);
	close(fds[1]);
	return sent(link, error);
}

static int
on_rings(struct tack_link *link, struct link_event *event)
{
	const struct link_layout layout =
		link_handshake_peer_layout(&link->handshake, &event->message.rings);
	int error = tack_shm_close_on_fork(event->fds.fds[1]);

	event->fds.count = 1;
	if (error >= 0)
		error = end_inbound_create(link, &layout, event->fds.fds[0], error);
	if (error == -EINVAL || error == -EPERM)
		return trouble(link, "the peer sent ",
			       "rings that are unsealed or of the wrong size");
	if (error == 0)
		link_handshake_took_rings(&link->handshake);
	return fail(link, "cannot map the peer's rings: ", error);
}

/* Returns -EAGAIN when there is nothing to read. */
static int
receive_one(struct tack_link *link)
{
	struct link_event event;
	int error = link_handshake_next(&link->handshake, &event);

	if (error == -EPROTO)
		return trouble(link, link->handshake.fault, "");
	if (error != 0)
		return error == -EAGAIN ? error : fail(link, "cannot read from the peer: ", error);
	if (event.message.type == LINK_HELLO)
		error = on_hello(link);
	else if (event.message.type == LINK_RINGS)
		error = on_rings(link, &event);
	else if (event.message.type == LINK_STEERING)
		error = sent(link, link_handshake_took_steering(&link->handshake));
	tack_shm_fds_close(&event.fds);
	return error;
}

static bool
peer_wrote_nonsense(const struct tack_link *link)
{
	return (link->inbound != NULL && link->inbound->broken) ||
	       (link->outbound != NULL && link->outbound->broken);
}

static int
check_health(struct tack_link *link, uint64_t now)
{
	if (link->inbound != NULL && tack_shm_lifeline_is_cut(&link->inbound->memory))
		return -EPIPE;
	if (link->outbound == NULL && now - link->began > HELLO_TIMEOUT * END_NS_PER_MS)
		return trouble(link, "the peer does not answer", "");
	return peer_wrote_nonsense(link) ? trouble(link, "the peer wrote nonsense into a ring", "")
					 : 0;
}

static void
come_up(struct tack_link *link)
{
	struct tack_link_state *state = &link->state;

	if (link->outbound->layout.rxq_count != 0)
		link->sending = link->outbound;
	link->troubled = link->refused = false;
	state->up = true;
	state->connections++;
	memcpy(state->peer_label, link->handshake.theirs.label, sizeof(state->peer_label));
	link_describe_peer(&link->handshake, &link->peer, state->detail, sizeof(state->detail));
	memset(link->prefaulted, 0, sizeof(link->prefaulted));
}

static int
talk(struct tack_link *link, uint64_t now)
{
	struct link_handshake *handshake = &link->handshake;
	int error = 0;

	for (int i = 0; error == 0 && i < ROUND_MESSAGES; i++)
		error = receive_one(link);
	if (error == 0 || error == -EAGAIN)
		error = check_health(link, now);
	if (error == 0 && link_handshake_wants_steering(handshake))
		error = sent(link, link_handshake_send_steering(handshake, 0, -1));
	if (error == 0)
		error = sent(link, link_handshake_send_ready(handshake));
	if (error != 0 || !link_handshake_is_done(handshake))
		return error;
	if (!link->state.up)
		come_up(link);
	memcpy(link->state.peer_address, &handshake->theirs.address,
	       sizeof(link->state.peer_address));
	link_prefault(&link->prefaulted[0], &link->outbound->memory, &link->outbound->layout);
	link_prefault(&link->prefaulted[1], &link->inbound->memory, &link->inbound->layout);
	return 0;
}

static void
hang_up(struct tack_link *link)
{
	unwatch(link);
	tack_shm_hang_up(link->handshake.socket);
	link->handshake.socket = -1;
	link->state.up = false;
	memset(link->state.peer_label, 0, sizeof(link->state.peer_label));
	memset(link->state.peer_address, 0, sizeof(link->state.peer_address));
}

static void
end_session(struct tack_link *link, int error, uint64_t now)
{
	if (link->inbound != NULL)
		link_capture_note_end(&link->capture, &link->inbound->memory,
				      &link->inbound->layout);
	/* A peer that has not left may still be sending, and must learn where to count from. */
	end_rings_retire(link, error == -EPIPE, now);
	hang_up(link);
	if (error != -EPIPE)
		link->next_meeting = now + WAITING_INTERVAL * END_NS_PER_MS;
}

static int
greet(struct tack_link *link, int socket, uint64_t now)
{
	struct link_hello hello = {
		.txq_count = 1,
		.rxq_count = 1,
		.rx_descriptors = END_DESCRIPTORS,
		.offers = LINK_OFFER_UNSTEERED | LINK_OFFER_GOOD_SUMS |
			  ((link->options & TACK_LINK_POLLS) == 0 ? LINK_OFFER_SLEEP : 0) |
			  ((link->options & TACK_LINK_OFFLOADS) != 0 ? LINK_OFFER_UNDONE : 0),
		.longest_uncut = LINK_MAX_UNCUT,
		.side = link->name.side,
	};
	int error;

	link_capture_offer(&link->capture, &hello);
	memcpy(hello.label, link->name.label, sizeof(hello.label));
	link->peer = link->meeting.peer;
	link->began = now;
	error = sent(link, link_handshake_begin(&link->handshake, socket, socket, &hello));
	/* If the peer has left already, what it said first still tells why. */
	if (error == 0 || error == -EPIPE)
		error = fail(link, "cannot wait for the peer: ", watch(link, 0, socket));
	return error;
}

static unsigned int
meet(struct tack_link *link, uint64_t now)
{
	struct pollfd events[TACK_SHM_MEETING_EVENTS];
	bool will_hear;
	int socket;

	unwatch(link);
	socket = tack_shm_meeting_try(&link->meeting);
	if (socket >= 0) {
		if (greet(link, socket, now) != 0)
			end_session(link, TROUBLE, now);
		return HEALTH_INTERVAL;
	}
	if (socket != -EAGAIN) {
		fail(link, "cannot use the link's socket: ", socket);
		return WAITING_INTERVAL;
	}
	will_hear = tack_shm_meeting_watch(&link->meeting, events);
	/* What went wrong with a peer stays on show while that peer is there. */
	link->troubled &= events[1].fd >= 0;
	if (!link->troubled)
		tack_shm_meeting_describe(&link->meeting, link->state.detail,
					  sizeof(link->state.detail));
	for (int i = 0; i < TACK_SHM_MEETING_EVENTS; i++)
		will_hear &= watch(link, i, events[i].fd) == 0;
	return will_hear ? WAITING_INTERVAL : MEETING_INTERVAL;
}

unsigned int
end_session_run(struct tack_link *link, uint64_t now)
{
	unsigned int inbounds;

	if (link->handshake.socket >= 0) {
		const int error = talk(link, now);

		if (error != 0)
			end_session(link, error, now);
		else if (now >= link->alarm)
			tack_shm_meeting_tend(&link->meeting);
	}
	inbounds = end_rings_tend(link, now);
	if (link->handshake.socket >= 0)
		return HEALTH_INTERVAL;
	if (inbounds >= MOST_INBOUNDS)
		trouble(link, "the packets of earlier peers must be read first", "");
	else if (now >= link->next_meeting)
		return meet(link, now);
	return MEETING_INTERVAL;
}

/* Nobody could read this end's count of the unread, so it leaves them for the peer to count. */
void
end_session_leave(struct tack_link *link)
{
	link->inbound = NULL;
	end_rings_retire(link, false, 0);
	/* The pipes first: a peer that sees the hang-up then knows that nothing more is read. */
	end_rings_free(link);
	if (link->handshake.socket >= 0)
		hang_up(link);
}
