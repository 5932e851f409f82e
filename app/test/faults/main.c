/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Options, and the loop that moves packets and reads commands until its input ends. */

#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rte_eal.h>

#include "end.h"

#define ROUNDS_PER_LOOK 8
/* An idle end leaves the CPU to its peer, which may have no other. */
#define NAP_NS 100000

struct end end = { .life = 1, .rxqs = 1, .txqs = 1, .descriptors = 512, .mtu = RTE_ETHER_MTU };

void
must(int result, const char *call)
{
	if (result >= 0)
		return;
	fprintf(stderr, "link-end: %s: %s\n", call, rte_strerror(-result));
	exit(EXIT_FAILURE);
}

static struct ledger *
map_ledger(const char *path)
{
	const int fd = open(path, O_RDWR);
	void *ledger;

	MUST(fd < 0 ? -errno : 0);
	ledger = mmap(NULL, sizeof(struct ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	MUST(ledger == MAP_FAILED ? -errno : 0);
	close(fd);
	return ledger;
}

static bool
parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "descriptors", required_argument, NULL, 'd' },
		{ "life", required_argument, NULL, 'l' },
		{ "lro", required_argument, NULL, 'o' },
		{ "mtu", required_argument, NULL, 'm' },
		{ "rss", required_argument, NULL, 'h' },
		{ "rxqs", required_argument, NULL, 'r' },
		{ "sleeps", required_argument, NULL, 's' },
		{ "txqs", required_argument, NULL, 't' },
		{ NULL, 0, NULL, 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		const long value = option == '?' ? 0 : strtol(optarg, NULL, 0);

		switch (option) {
		case 'd':
			end.descriptors = value;
			break;
		case 'l':
			end.life = value;
			break;
		case 'm':
			end.mtu = value;
			break;
		case 'o':
			end.lro = value != 0;
			break;
		case 'h':
			end.rss = value != 0;
			break;
		case 'r':
			end.rxqs = value;
			break;
		case 's':
			end.sleeps = value != 0;
			break;
		case 't':
			end.txqs = value;
			break;
		default:
			return false;
		}
	}
	if (argc - optind != 1)
		return false;
	end.ledger = map_ledger(argv[optind]);
	return true;
}

static bool
move_packets(bool receive)
{
	bool moved = false;

	for (int round = 0; end.started && round < ROUNDS_PER_LOOK; round++) {
		const bool sent = traffic_send(), received = receive && traffic_receive();

		if (!sent && !received)
			break;
		moved = true;
	}
	return moved;
}

/* A sleeper stays armed, and polls nothing, until the descriptor that it took at first wakes it. */
static bool
serve(void)
{
	struct pollfd events[] = {
		{ STDIN_FILENO, POLLIN, 0 },
		{ end.sleeps ? rte_eth_dev_rx_intr_ctl_q_get_fd(end.in, 0) : -1, POLLIN, 0 },
	};
	bool asleep = false;
	eventfd_t wakes;
	char line[128];

	for (;;) {
		const bool moved = move_packets(!asleep);

		if (end.sleeps && end.started && !moved && !asleep) {
			MUST(rte_eth_dev_rx_intr_enable(end.in, 0));
			asleep = true;
		}
		ppoll(events, RTE_DIM(events), &(struct timespec){ 0, moved ? 0 : NAP_NS }, NULL);
		if (events[1].revents != 0 && eventfd_read(events[1].fd, &wakes) == 0) {
			MUST(rte_eth_dev_rx_intr_disable(end.in, 0));
			asleep = false;
		}
		if (events[0].revents == 0)
			continue;
		if (fgets(line, sizeof(line), stdin) == NULL)
			return true;
		if (!command_run(line)) {
			fprintf(stderr, "link-end: unknown command '%s'\n", line);
			return false;
		}
	}
}

int
main(int argc, char **argv)
{
	const int used = rte_eal_init(argc, argv);
	bool served;

	if (used < 0)
		return EXIT_FAILURE;
	if (!parse_options(argc - used, argv + used)) {
		fprintf(stderr, "usage: link-end EAL-OPTIONS -- [--NAME=NUMBER...] LEDGER-FILE\n"
				"names: descriptors life lro mtu rss rxqs sleeps txqs\n");
		return EXIT_FAILURE;
	}
	/* Or poll() would not see a second line that came with the first. */
	setvbuf(stdin, NULL, _IONBF, 0);
	end.rx_pool = make_pool("rx");
	end.tx_pool = make_pool("tx");
	ports_open();
	MUST(end.open ? 0 : -ENODEV);
	ports_start();
	traffic_hire_helpers();
	ports_report();

	served = serve();

	ports_close();
	traffic_release();
	traffic_dismiss_helpers();
	rte_mempool_free(end.rx_pool);
	rte_mempool_free(end.tx_pool);
	rte_eal_cleanup();
	return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
