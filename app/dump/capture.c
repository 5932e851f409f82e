/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The loop of a capture. For one thread. */

#include <errno.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "capture.h"
#include "pcapng.h"

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S (1000 * NS_PER_MS)
/* All in milliseconds. An end that is started answers within a quarter of a second. */
#define ANSWER_TIME 5000
#define DOWN_ANSWER_TIME 300
#define SEARCH_INTERVAL 500
#define TENDING_INTERVAL 5
#define LONGEST_SLEEP 8
/* Searches in a row that find one end up, after which its peer is taken to be hidden. */
#define LONELY_SEARCHES 3

static uint64_t
read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static uint64_t
now_ms(void)
{
	return read_clock(CLOCK_MONOTONIC) / NS_PER_MS;
}

#define FOR_EACH_END(end, capture)                                                                 \
	for (struct end * (end) = (capture)->ends.items;                                           \
	     (end) < (capture)->ends.items + (capture)->ends.count; (end)++)

static uint32_t
interface_of(struct capture *capture, struct end *end)
{
	char description[sizeof("sent by ") + sizeof(end->name)];

	if (end->interface < 0) {
		snprintf(description, sizeof(description), "sent by %s", end->name);
		pcapng_interface(capture->file, end->name, description);
		end->interface = capture->interfaces++;
	}
	return end->interface;
}

static bool
is_over(struct capture *capture)
{
	if (capture->write_error == 0 && ferror_unlocked(capture->file) != 0)
		capture->write_error = errno;
	return capture->write_error != 0 || capture->written == capture->most;
}

static void
take(struct capture *capture, struct end *end, unsigned int queue, const struct frame *frame)
{
	const struct pcap_pkthdr header = { .caplen = frame->length, .len = frame->length };

	if (pcap_offline_filter(&capture->filter, &header, frame->bytes) == 0) {
		capture->filtered++;
	} else {
		pcapng_packet(capture->file, interface_of(capture, end), frame->time, frame->bytes,
			      frame->length);
		capture->written++;
	}
	end_pass(end, queue, frame);
}

/*
 * Takes frames in the order of their times, and returns whether there were any. A frame's cause was
 * copied before it, so those from before the looks come after their causes. Later ones wait for the
 * next call, unless `all` or the clock has been set back.
 */
static bool
take_frames(struct capture *capture, bool all)
{
	const uint64_t now = read_clock(CLOCK_REALTIME);
	bool any = false;

	FOR_EACH_END(end, capture)
		end_look(end);
	while (!is_over(capture)) {
		struct end *from = NULL;
		struct frame first = { 0 }, frame;
		unsigned int queue = 0;

		FOR_EACH_END(end, capture) {
			for (unsigned int i = 0; i < end->queue_count; i++) {
				if (!end_peek(end, i, &frame) ||
				    (from != NULL && frame.time >= first.time))
					continue;
				from = end;
				queue = i;
				first = frame;
			}
		}
		if (from == NULL)
			break;
		any = true;
		if (!all && first.time > now && first.time <= read_clock(CLOCK_REALTIME))
			break;
		take(capture, from, queue, &first);
	}
	return any;
}

static void
finish_end(struct capture *capture, struct end *end)
{
	const uint64_t missed = end_missed(end);

	capture->missed += missed + (end->head->unseen - end->old_unseen);
	if (end->interface >= 0 || missed != 0)
		pcapng_statistics(capture->file, interface_of(capture, end),
				  read_clock(CLOCK_REALTIME), missed);
	ends_remove(&capture->ends, end);
}

static unsigned int
count_up(struct capture *capture, uint32_t *greetings)
{
	unsigned int up = 0;

	*greetings = 0;
	FOR_EACH_END(end, capture) {
		up += end->head->up != 0;
		*greetings += end->head->greetings;
	}
	return up;
}

static void
tend_ends(struct capture *capture, uint64_t now)
{
	uint32_t greetings;
	unsigned int up;

	for (unsigned int i = capture->ends.count; i-- > 0;) {
		struct end *end = &capture->ends.items[i];
		const int error = end_has_answered(end) ? end->head->error : 0;

		if (error < 0 && error > INT_MIN && !end->told) {
			end->told = true;
			fprintf(stderr, "tack-dump: %s cannot capture: %s\n", end->name,
				tack_shm_strerror(error));
		}
		if (end_is_gone(end)) {
			take_frames(capture, true);
			finish_end(capture, end);
		}
	}
	up = count_up(capture, &greetings);
	if (greetings == capture->greetings &&
	    (up >= 2 || now - capture->searched_at < SEARCH_INTERVAL))
		return;
	capture->greetings = greetings;
	ends_find(&capture->ends, true);
	capture->searched_at = now_ms();
	if (count_up(capture, &greetings) != 1)
		capture->lonely_searches = 0;
	else if (++capture->lonely_searches == LONELY_SEARCHES)
		fputs("tack-dump: one direction is missing, since this user cannot read the other "
		      "end's process from here\n",
		      stderr);
}

bool
capture_open(struct capture *capture)
{
	const int error = ends_find(&capture->ends, false);
	const char *path = capture->ends.path;

	if (error == -EBUSY)
		fprintf(stderr, "tack-dump: another tack-dump is capturing %s\n", path);
	else if (error != 0)
		fprintf(stderr, "tack-dump: cannot look for the ends of %s: %s\n", path,
			strerror(-error));
	else if (capture->ends.count == 0)
		fprintf(stderr,
			"tack-dump: %s has no end in a process whose memory this user may read\n",
			path);
	return error == 0 && capture->ends.count != 0;
}

/* One that is down answers before it comes up, and a stopped port not until then. */
static void
await_answers(struct capture *capture)
{
	const uint64_t began = now_ms();

	FOR_EACH_END(end, capture) {
		while (!end_has_answered(end) && !capture->stopping &&
		       now_ms() - began < (end->head->up != 0 ? ANSWER_TIME : DOWN_ANSWER_TIME))
			usleep(1000);
		if (!end_has_answered(end) && end->head->up != 0)
			fprintf(stderr,
				"tack-dump: %s does not answer, and is not captured until it "
				"does\n",
				end->name);
	}
	FOR_EACH_END(end, capture) {
		end_begin(end);
		interface_of(capture, end);
	}
}

/* The reader of a pipe may leave while there is nothing to write. */
static void
rest(struct capture *capture, int time)
{
	struct pollfd output = { .fd = fileno(capture->file) };

	fflush(capture->file);
	if (!is_over(capture) && poll(&output, 1, time) > 0)
		capture->write_error = EPIPE;
}

void
capture_run(struct capture *capture)
{
	uint64_t tended_at = 0;
	int sleep_time = 1;

	pcapng_section(capture->file, "tack-dump " TACK_VERSION);
	await_answers(capture);
	rest(capture, 0);
	if (!is_over(capture))
		fprintf(stderr, "tack-dump: listening on %s\n", capture->ends.path);
	while (!capture->stopping && !is_over(capture)) {
		const uint64_t now = now_ms();

		if (now - tended_at >= TENDING_INTERVAL) {
			tend_ends(capture, now);
			tended_at = now;
		}
		if (take_frames(capture, false)) {
			sleep_time = 1;
		} else {
			rest(capture, sleep_time);
			sleep_time = (int)link_min(2 * sleep_time, LONGEST_SLEEP);
		}
	}
	if (!is_over(capture)) {
		ends_find(&capture->ends, true);
		take_frames(capture, true);
	}
	while (capture->ends.count != 0)
		finish_end(capture, &capture->ends.items[0]);
	fflush(capture->file);
	is_over(capture);
}
