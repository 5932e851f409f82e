/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opens, closes and updates a link, and sleeps on it. For the thread that has the link. */

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "end.h"

/* A sleep that no peer can end doubles from the first of these to the second. */
#define SHORTEST_SLEEP_NS 20000
#define LONGEST_SLEEP_NS (10 * END_NS_PER_MS)

/* Setting the timer also takes back its last ring. */
static void
set_alarm(struct tack_link *link, uint64_t when)
{
	const struct itimerspec time = { .it_value = { (time_t)(when / END_NS_PER_S),
						       (long)(when % END_NS_PER_S) } };

	link->alarm = when;
	timerfd_settime(link->timer, TFD_TIMER_ABSTIME, &time, NULL);
}

static void
tend_capture(struct tack_link *link, uint64_t now)
{
	struct link_capture *capture = &link->capture;
	const struct end_outbound *outbound = link->outbound;

	if (link_capture_is_wanted(capture, &link->meeting, link->state.up, now / END_NS_PER_MS)) {
		link->captured =
			link_capture_begin(capture, 1, outbound != NULL ? &outbound->memory : NULL,
					   outbound != NULL ? &outbound->layout : NULL);
		link_capture_answer(capture);
	} else {
		link->captured = false;
		link_capture_end(capture);
	}
}

bool
tack_link_update(struct tack_link *link)
{
	const uint64_t now = end_now();
	const uint64_t due = now + end_session_run(link, now) * END_NS_PER_MS;

	tend_capture(link, now);
	if (now >= link->alarm || due < link->alarm)
		set_alarm(link, due);
	return link->state.up;
}

static int
open_descriptors(struct tack_link *link)
{
	struct epoll_event event = { .events = EPOLLIN };

	link->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (link->epoll < 0)
		return -errno;
	link->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (link->timer < 0 || epoll_ctl(link->epoll, EPOLL_CTL_ADD, link->timer, &event) != 0)
		return -errno;
	return 0;
}

static int
join(struct tack_link *link, char error[TACK_LINK_TEXT_SIZE])
{
	const char *name = link->name.name;
	const int used = snprintf(error, TACK_LINK_TEXT_SIZE, "link %.150s", name);
	int result = open_descriptors(link);

	if (result != 0) {
		snprintf(error + used, TACK_LINK_TEXT_SIZE - used, ": %s",
			 tack_shm_strerror(result));
		return result;
	}
	result = tack_shm_meeting_join(&link->meeting, name, link->name.side, LINK_GREETING);
	if (result != 0)
		tack_shm_meeting_explain(&link->meeting, name, result, error + used,
					 TACK_LINK_TEXT_SIZE - used);
	return result;
}

static struct tack_link *
refuse(char *error, const char *text, int number)
{
	if (error != NULL)
		snprintf(error, TACK_LINK_TEXT_SIZE, "%s", text);
	errno = number;
	return NULL;
}

struct tack_link *
tack_link_open(const char *name, unsigned int options, char error[TACK_LINK_TEXT_SIZE])
{
	char text[TACK_LINK_TEXT_SIZE];
	struct tack_link *link;
	int result;

	if ((options & ~(unsigned int)(TACK_LINK_OFFLOADS | TACK_LINK_POLLS)) != 0)
		return refuse(error, "the link's options have an unknown bit", EINVAL);
	link = link_alloc_apart(sizeof(*link));
	if (link == NULL)
		return refuse(error, strerror(ENOMEM), ENOMEM);
	link->options = options;
	link->meeting = (struct tack_shm_meeting)TACK_SHM_NO_MEETING;
	link->handshake.socket = link->epoll = link->timer = -1;
	memset(link->watched, -1, sizeof(link->watched));
	result = link_name_parse(&link->name, name != NULL ? name : "", text, sizeof(text));
	if (result == 0)
		result = join(link, text);
	if (result != 0) {
		tack_link_close(link);
		return refuse(error, text, -result);
	}
	tack_shm_meeting_describe(&link->meeting, link->state.detail, sizeof(link->state.detail));
	/* Without its file the link works, and only cannot be captured. */
	link_capture_open(&link->capture, &link->meeting, link->name.label);
	/* The first update greets a peer, which then expects answers. */
	set_alarm(link, end_now());
	return link;
}

void
tack_link_close(struct tack_link *link)
{
	if (link == NULL)
		return;
	tack_link_release(link);
	end_session_leave(link);
	link_capture_close(&link->capture);
	tack_shm_meeting_leave(&link->meeting);
	if (link->timer >= 0)
		close(link->timer);
	if (link->epoll >= 0)
		close(link->epoll);
	free(link);
}

int
tack_link_fd(const struct tack_link *link)
{
	return link->epoll;
}

static bool
has_packets(struct tack_link *link)
{
	struct end_inbound *live = link->inbound;

	tack_link_release(link);
	if (live != NULL && (link->options & TACK_LINK_POLLS) == 0) {
		for (uint16_t i = 0; i < live->layout.txq_count; i++)
			link_reader_nap(&live->rings[i].reader);
		/* Pairs with link_writer_naps(): the naps, then the look. */
		atomic_thread_fence(memory_order_seq_cst);
	}
	for (struct end_inbound *inbound = link->inbounds; inbound != NULL; inbound = inbound->next)
		if (end_inbound_has_packets(link, inbound))
			return true;
	return false;
}

static bool
may_have_room(struct tack_link *link)
{
	struct link_writer *writer = &link->sending->writer;
	const uint32_t read = writer->read, tail = writer->tail;

	link_writer_look(writer);
	return !link->refused || writer->read != read || writer->tail != tail;
}

bool
tack_link_arm(struct tack_link *link, unsigned int events)
{
	const bool packets = (events & TACK_LINK_PACKETS) != 0;
	const bool room = (events & TACK_LINK_ROOM) != 0 && link->sending != NULL;

	if ((packets && has_packets(link)) || (room && may_have_room(link)))
		return false;
	/* A receiver says nothing when it makes room, so that its bursts need no fence. */
	if (room || (packets && link->state.up && (link->options & TACK_LINK_POLLS) != 0)) {
		const uint64_t now = end_now();

		link->patience = link->patience == 0
					 ? SHORTEST_SLEEP_NS
					 : link_min(2 * link->patience, LONGEST_SLEEP_NS);
		if (now + link->patience < link->alarm)
			set_alarm(link, now + link->patience);
	}
	return true;
}

bool
tack_link_wait(struct tack_link *link, unsigned int events, int timeout_ms)
{
	struct epoll_event event;

	if (tack_link_arm(link, events))
		epoll_wait(link->epoll, &event, 1, timeout_ms);
	return tack_link_update(link);
}

void
tack_link_get_state(const struct tack_link *link, struct tack_link_state *state)
{
	*state = link->state;
}

void
tack_link_get_stats(const struct tack_link *link, struct tack_link_stats *stats)
{
	*stats = link->stats;
}
