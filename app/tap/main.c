/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* tack-tap: joins a link to a new tap device. One thread, which sleeps while idle. */

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include "pump.h"

#define EXIT_USAGE 2
#define LINGER_NS_PER_BYTE 1
#define LONGEST_LINGER_NS 250000
#define ROUNDS_PER_UPDATE 64
#define LINK_MTU 9600

static const char usage[] =
	"Usage: tack-tap LINK IFNAME\n"
	"Joins a link to a new tap device, with TSO and checksums passed both ways.\n"
	"It stays in the foreground until SIGTERM or SIGINT, and then removes the device.\n"
	"\n"
	"  -h, --help     print this text\n"
	"      --version  print the version\n"
	"\n"
	"LINK is a link's name or path, and perhaps its devargs, as in /run/pod/net1,side=b.\n"
	"Give the device its address and bring it up with ip(8). It has a carrier while the\n"
	"link is up.\n";

static const struct option long_options[] = {
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ NULL, 0, NULL, 0 },
};

static volatile sig_atomic_t stopping;

static void
stop(int number)
{
	(void)number;
	stopping = 1;
}

static const char *
explain(int error)
{
	switch (error) {
	case EBUSY:
		return "an interface has that name already";
	case EINVAL:
		return "an interface's name has 1 to 15 bytes, and no slash, colon or space";
	case EPERM:
		return "that needs CAP_NET_ADMIN";
	default:
		return strerror(error);
	}
}

/* It never takes over an existing device, whose settings it would leave changed. */
static int
make_tap(const char *name, struct ifreq *request)
{
	const unsigned long offloads = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6;
	const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	const int length = snprintf(request->ifr_name, IFNAMSIZ, "%s", name);

	if (fd < 0) {
		fprintf(stderr, "tack-tap: cannot open /dev/net/tun: %s\n", strerror(errno));
		return -1;
	}
	request->ifr_flags = (short)(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
	errno = EINVAL;
	if (length != 0 && length < IFNAMSIZ && ioctl(fd, TUNSETIFF, request) == 0 &&
	    ioctl(fd, TUNSETOFFLOAD, offloads) == 0 && ioctl(fd, TUNSETCARRIER, &(int){ 0 }) == 0)
		return fd;
	fprintf(stderr, "tack-tap: cannot make the tap '%s': %s\n", name, explain(errno));
	close(fd);
	return -1;
}

static void
update(struct pump *pump, const char *name)
{
	static struct tack_link_state shown;
	static bool told_of_drops;
	struct tack_link_state state;
	struct tack_link_stats stats;

	tack_link_update(pump->link);
	tack_link_get_state(pump->link, &state);
	if (state.up != shown.up)
		ioctl(pump->tap, TUNSETCARRIER, &(int){ state.up });
	if (state.connections != shown.connections || strcmp(state.detail, shown.detail) != 0)
		fprintf(stderr, "%s: the link is %s: %s\n", name, state.up ? "up" : "down",
			state.detail);
	shown = state;
	tack_link_get_stats(pump->link, &stats);
	if (!told_of_drops && stats.tx_bad_drops + pump->unfit != 0) {
		told_of_drops = true;
		fprintf(stderr,
			"%s: dropping packets that the link cannot carry; its MTU is at most %d\n",
			name, LINK_MTU);
	}
}

/*
 * Waking us costs the sender a sixth of its time in a TCP stream. So bytes from the link earn a
 * short wait, in which others may have the CPU. Returns whether some of that is left.
 */
static bool
linger(struct pump *pump)
{
	static uint64_t until;
	struct timespec time;
	uint64_t now;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
	if (pump->received != 0)
		until = MIN(MAX(until, now) + pump->received * LINGER_NS_PER_BYTE,
			    now + LONGEST_LINGER_NS);
	pump->received = 0;
	return now < until && sched_yield() == 0;
}

/* Returns whether the link needs an update. A signal just before the sleep waits a tick. */
static bool
sleep_until_needed(struct pump *pump)
{
	const bool stuck = pump->waiting.length != 0;
	struct pollfd events[] = { { tack_link_fd(pump->link), POLLIN, 0 },
				   { stuck ? -1 : pump->tap, POLLIN, 0 } };

	return tack_link_arm(pump->link, TACK_LINK_PACKETS | (stuck ? TACK_LINK_ROOM : 0)) &&
	       poll(events, 2, -1) > 0 && events[0].revents != 0;
}

static int
run(struct pump *pump, const char *name)
{
	update(pump, name);
	for (unsigned int rounds = 1; !stopping; rounds++) {
		int moved = pump_round(pump);

		/* While a packet waits for the link, no read would tell of the device's removal. */
		if (moved == 0 && pump->waiting.length != 0 &&
		    ioctl(pump->tap, TUNGETIFF, &(struct ifreq){ 0 }) != 0)
			moved = -errno;
		if (moved < 0) {
			fprintf(stderr, "tack-tap: cannot use %s: %s\n", name,
				moved == -EBADFD ? "it has been removed" : strerror(-moved));
			return EXIT_FAILURE;
		}
		if ((moved == 0 && !linger(pump) && sleep_until_needed(pump)) ||
		    rounds % ROUNDS_PER_UPDATE == 0)
			update(pump, name);
	}
	return EXIT_SUCCESS;
}

static void
report(const struct pump *pump, const char *name)
{
	struct tack_link_stats stats;

	tack_link_get_stats(pump->link, &stats);
	fprintf(stderr,
		"%s: received %" PRIu64 " packets, and sent %" PRIu64 "\n"
		"%s: dropped %" PRIu64 " that the kernel refused, %" PRIu64
		" bad ones, and %" PRIu64 " that the peer did not take\n",
		name, stats.rx_packets, stats.tx_packets, name, pump->refused,
		stats.rx_bad_drops + stats.tx_bad_drops + pump->unfit,
		stats.tx_stopped_drops + stats.tx_full_drops + stats.tx_flushed_drops +
			(pump->waiting.length != 0));
}

int
main(int argc, char **argv)
{
	static struct pump pump;
	const struct sigaction action = { .sa_handler = stop };
	char error[TACK_LINK_TEXT_SIZE];
	struct ifreq request = { 0 };
	int option, status;

	option = getopt_long(argc, argv, "h", long_options, NULL);
	if (option == 'h' || option == 'V') {
		fputs(option == 'h' ? usage : "tack-tap " TACK_VERSION "\n", stdout);
		return EXIT_SUCCESS;
	}
	if (option != -1)
		return EXIT_USAGE;
	if (argc - optind != 2) {
		fputs("tack-tap: give a link and an interface's name; see --help\n", stderr);
		return EXIT_USAGE;
	}
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
	pump.link = tack_link_open(argv[optind], TACK_LINK_OFFLOADS, error);
	if (pump.link == NULL) {
		fprintf(stderr, "tack-tap: %s\n", error);
		return EXIT_FAILURE;
	}
	pump.tap = make_tap(argv[optind + 1], &request);
	status = pump.tap < 0 ? EXIT_FAILURE : run(&pump, request.ifr_name);
	if (pump.tap >= 0)
		report(&pump, request.ifr_name);
	tack_link_close(pump.link);
	return status;
}
