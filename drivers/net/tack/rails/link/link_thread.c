/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A link's thread: it meets peers, runs the session, and clears up after one. */

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "compat.h"
#include "link_rail.h"
#include "logs.h"

/* All in milliseconds. */
#define MEETING_INTERVAL 20
#define WAITING_INTERVAL 200 /* between a listener's looks at its files */
#define HEALTH_INTERVAL 25
#define GREETING_TIME 200 /* that a start gives a peer to show that it is not frozen */
#define AWAIT_TIME 1000

static bool
may_meet(const struct link_rail *link)
{
	const uint64_t now = link_now();

	return link->settings.enabled && link->session.handshake.socket < 0 &&
	       now >= link->next_meeting && !link_draining_is_full(link);
}

static void
say_waiting(struct link_rail *link)
{
	link->troubled = false;
	link->said_wait = link->meeting.wait;
	tack_shm_meeting_describe(&link->meeting, link->detail, sizeof(link->detail));
	if (link->said_wait != TACK_SHM_AWAITS_PEER)
		TACK_LOG(NOTICE, "link %s: %s", link_name(link), link->detail);
}

static void
meet_itself(struct link_rail *link)
{
	struct tack_shm_peer self;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
		link_trouble(link, "cannot make a socket: %s", tack_shm_strerror(-errno));
		return;
	}
	tack_shm_identify(ends[0], &self);
	link_session_begin(link, ends[0], ends[1], &self);
}

static void
meet(struct link_rail *link)
{
	struct tack_shm_meeting *meeting = &link->meeting;
	int socket;

	if (link->loopback) {
		meet_itself(link);
		return;
	}
	socket = tack_shm_meeting_try(meeting);
	if (socket >= 0) {
		link_session_begin(link, socket, socket, &meeting->peer);
	} else if (socket != -EAGAIN) {
		link_trouble(link, "cannot use %s: %s", meeting->path, tack_shm_strerror(socket));
	} else if (link->cannot_meet || meeting->wait != link->said_wait) {
		say_waiting(link);
		link_update_state(link);
	}
	link->cannot_meet = socket < 0 && socket != -EAGAIN;
	/* Only once, since anybody can call. */
	if (meeting->refused != (uid_t)-1 && !link->told_of_refusal) {
		link->told_of_refusal = true;
		TACK_LOG(WARNING,
			 "link %s: refused a call from user %u, whom its folder does not admit",
			 link_name(link), (unsigned int)meeting->refused);
	}
}

/* Returns the milliseconds until the next round is due, or -1. */
static int
run_round(struct link_rail *link, struct pollfd watched[TACK_SHM_MEETING_EVENTS])
{
	bool will_hear = false;

	if (link->session.handshake.socket >= 0)
		link_session_run(link);
	tack_shm_meeting_tend(&link->meeting);
	link_captured_tend(link);
	link_watch_own_queues(link);
	link_draining_tend(link);
	link_unread_tend(link);
	if (link_draining_is_full(link))
		link_trouble(link, "the packets of %u earlier connections must be read first",
			     link->draining_count);
	link_cleanup_resume();
	if (may_meet(link))
		meet(link);
	for (int i = 0; i < TACK_SHM_MEETING_EVENTS; i++)
		watched[i] =
			(struct pollfd){ i == 0 ? link->session.handshake.socket : -1, POLLIN, 0 };
	if (link->session.handshake.socket >= 0)
		return HEALTH_INTERVAL;
	if (may_meet(link))
		will_hear = tack_shm_meeting_watch(&link->meeting, watched);
	if (link->draining != NULL || link->unread != NULL)
		return MEETING_INTERVAL;
	if (!link->settings.enabled)
		return -1;
	return will_hear ? WAITING_INTERVAL : MEETING_INTERVAL;
}

static TACK_THREAD_RESULT
run(void *context)
{
	struct link_rail *link = context;
	struct pollfd events[1 + TACK_SHM_MEETING_EVENTS] = { { link->kick, POLLIN, 0 } };
	eventfd_t kicks;

	pthread_mutex_lock(&link->lock);
	while (link->started) {
		const int timeout = run_round(link, &events[1]);

		pthread_cond_broadcast(&link->progress);
		pthread_mutex_unlock(&link->lock);
		/* Whoever closes a watched socket meanwhile also kicks. A shortage fails a poll. */
		if (poll(events, RTE_DIM(events), timeout) < 0 && errno != EINTR)
			usleep(MEETING_INTERVAL * 1000);
		eventfd_read(link->kick, &kicks);
		pthread_mutex_lock(&link->lock);
	}
	pthread_mutex_unlock(&link->lock);
	return 0;
}

void
link_thread_await(struct link_rail *link, bool (*done)(const struct link_rail *link))
{
	const uint64_t end = link_now() + AWAIT_TIME;
	const struct timespec deadline = { (time_t)(end / 1000), (long)(end % 1000) * 1000000 };

	eventfd_write(link->kick, 1);
	while (!done(link) && pthread_cond_clockwait(&link->progress, &link->lock, CLOCK_MONOTONIC,
						     &deadline) == 0)
		continue;
}

static bool
has_settled(const struct link_rail *link)
{
	const struct link_session *session = &link->session;

	return session->up || session->handshake.socket < 0 ||
	       link->unsteered != link->port_steers ||
	       (!link->loopback && session->outbound == NULL &&
		link_now() - session->began > GREETING_TIME);
}

int
link_thread_start(struct link_rail *link)
{
	int error = link_cleanup_watch(link);

	if (error != 0)
		return error;
	pthread_mutex_lock(&link->lock);
	link->started = true;
	link->told_of_refusal = link->told_of_distrust = false;
	link->next_meeting = 0;
	link_unread_tend(link);
	say_waiting(link);
	error = tack_thread_create(&link->thread, "tack", run, link);
	if (error == 0 && may_meet(link))
		meet(link);
	/* With the peer at hand, as in loopback, the link is up when start returns. */
	if (error == 0)
		link_thread_await(link, has_settled);
	link->started = error == 0;
	link_update_state(link);
	pthread_mutex_unlock(&link->lock);
	if (error != 0)
		link_cleanup_unwatch(link);
	return error;
}

void
link_thread_stop(struct link_rail *link)
{
	pthread_mutex_lock(&link->lock);
	link->started = false;
	if (link->session.handshake.socket >= 0)
		link_session_end(link, LINK_ENDING_DISCARD);
	link_draining_clear(link);
	link_captured_tend(link);
	tack_shm_meeting_pause(&link->meeting);
	link_update_state(link);
	pthread_mutex_unlock(&link->lock);
	eventfd_write(link->kick, 1);
	pthread_join(link->thread, NULL);
	link_cleanup_unwatch(link);
}
