/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sends every frame of a link back, with no DPDK. It sleeps while idle, and outlives its peers.
 *
 *	cc echo.c $(pkg-config --cflags --libs tack-link) -o tack-echo
 */

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tack_link.h>

#define BURST 32
#define BURSTS_PER_UPDATE 256
#define EXIT_USAGE 2

static const char usage[] =
	"Usage: tack-echo LINK\n"
	"Sends every frame back, until SIGTERM or SIGINT.\n"
	"LINK is a link's name or path, and perhaps its devargs, as in /run/pod/net1,side=b.\n";

static volatile sig_atomic_t stopping;

static void
stop(int number)
{
	signal(number, stop);
	stopping = 1;
}

static void
report_change(const struct tack_link *link)
{
	static struct tack_link_state shown;
	struct tack_link_state state;

	tack_link_get_state(link, &state);
	if (state.connections != shown.connections || strcmp(state.detail, shown.detail) != 0)
		fprintf(stderr, "the link is %s: %s\n", state.up ? "up" : "down", state.detail);
	shown = state;
}

static void
echo(struct tack_link *link)
{
	struct tack_link_packet packets[BURST];
	unsigned int count = 0, sent = 0;

	for (unsigned int bursts = 1; !stopping; bursts++) {
		/* A receive releases the last packets, so they must first be sent. */
		if (sent == count) {
			count = tack_link_receive(link, packets, BURST);
			sent = 0;
		}
		sent += tack_link_send(link, packets + sent, count - sent);

		if (count == 0)
			tack_link_wait(link, TACK_LINK_PACKETS, -1);
		else if (sent < count)
			tack_link_wait(link, TACK_LINK_ROOM, -1);
		else if (bursts % BURSTS_PER_UPDATE == 0)
			tack_link_update(link);
		else
			continue;
		report_change(link);
	}
}

int
main(int argc, char **argv)
{
	char error[TACK_LINK_TEXT_SIZE];
	struct tack_link_stats stats;
	struct tack_link *link;

	if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
		fputs(usage, stdout);
		return EXIT_SUCCESS;
	}
	if (argc != 2 || argv[1][0] == '-') {
		fputs("tack-echo: give one link; see --help\n", stderr);
		return EXIT_USAGE;
	}
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	link = tack_link_open(argv[1], 0, error);
	if (link == NULL) {
		fprintf(stderr, "tack-echo: %s\n", error);
		return EXIT_FAILURE;
	}
	report_change(link);
	echo(link);
	tack_link_get_stats(link, &stats);
	printf("received %" PRIu64 " frames, and sent %" PRIu64 " back\n", stats.rx_packets,
	       stats.tx_packets - stats.tx_flushed_drops);
	tack_link_close(link);
	return EXIT_SUCCESS;
}
