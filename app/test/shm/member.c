/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * An application with one port, for member.py. It reads a command on each line, and answers with
 * its result and the port's state. So a test chooses what happens between the probe and the start.
 */

#include <grp.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_bus_vdev.h>
#include <rte_eal.h>
#include <rte_ethdev.h>

#define PORT 0
#define POOL_SIZE 2047
#define DESCRIPTORS 4096
#define LENGTH 1000

static struct rte_mempool *pool;
static uint16_t queues;
static bool started;
static unsigned int received;
static struct rte_mbuf *kept; /* a chain */
static struct rte_power_monitor_cond monitored;

static int
do_report(const char *text __rte_unused)
{
	return 0;
}

static int
do_probe(const char *devargs)
{
	/* As --vdev does. Hotplug takes only short devargs. */
	return rte_vdev_init("net_tack0", devargs);
}

static int
do_start(const char *count)
{
	struct rte_eth_conf conf = { .rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP };
	int error;

	queues = RTE_MAX(strtol(count, NULL, 0), 1);
	conf.rxmode.mq_mode = queues > 1 ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
	error = rte_eth_dev_configure(PORT, queues, queues, &conf);
	for (uint16_t i = 0; error == 0 && i < queues; i++) {
		error = rte_eth_rx_queue_setup(PORT, i, DESCRIPTORS, SOCKET_ID_ANY, NULL, pool);
		if (error == 0)
			error = rte_eth_tx_queue_setup(PORT, i, DESCRIPTORS, SOCKET_ID_ANY, NULL);
	}
	if (error == 0)
		error = rte_eth_dev_start(PORT);
	started = error == 0;
	return error;
}

static int
do_stop(const char *text __rte_unused)
{
	started = false;
	return rte_eth_dev_stop(PORT);
}

static int
do_close(const char *text)
{
	return started && do_stop(text) != 0 ? -1 : rte_eal_hotplug_remove("vdev", "net_tack0");
}

static int
do_send(const char *text __rte_unused)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	if (mbuf == NULL)
		return -ENOMEM;
	memset(rte_pktmbuf_append(mbuf, LENGTH), UINT8_MAX, LENGTH);
	if (rte_eth_tx_burst(PORT, queues - 1, &mbuf, 1) == 0)
		rte_pktmbuf_free(mbuf);
	return 0;
}

static int
do_keep(const char *text __rte_unused)
{
	struct rte_mbuf *mbuf;

	for (uint16_t i = 0; i < queues; i++) {
		while (rte_eth_rx_burst(PORT, i, &mbuf, 1) == 1) {
			mbuf->next = kept;
			kept = mbuf;
			received++;
		}
	}
	return 0;
}

static int
do_free(const char *text __rte_unused)
{
	int result = 0;

	for (const struct rte_mbuf *mbuf = kept; mbuf != NULL; mbuf = mbuf->next)
		for (int i = 0; i < LENGTH; i++)
			if (rte_pktmbuf_mtod(mbuf, const uint8_t *)[i] != UINT8_MAX)
				result = -EIO;
	rte_pktmbuf_free(kept);
	kept = NULL;
	return result;
}

static int
do_monitor(const char *text __rte_unused)
{
	return rte_eth_get_monitor_addr(PORT, 0, &monitored);
}

/* As rte_power_monitor() decides, on a processor that has the instructions. */
static int
do_sleepy(const char *text __rte_unused)
{
	const uint64_t value = monitored.size == sizeof(uint64_t)
				       ? *(volatile uint64_t *)monitored.addr
				       : *(volatile uint32_t *)monitored.addr;

	return monitored.fn(value, monitored.opaque) == 0;
}

static int
do_become(const char *text)
{
	const uid_t user = strtol(text, NULL, 0);

	return setgroups(0, NULL) != 0 || setgid(user) != 0 || setuid(user) != 0 ? -errno : 0;
}

static int
do_dumpable(const char *text)
{
	return prctl(PR_SET_DUMPABLE, strtol(text, NULL, 0));
}

static int
do_mlock(const char *text __rte_unused)
{
	return mlockall(MCL_FUTURE);
}

static int
do_threads(const char *allowed)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NPROC, &limit) != 0)
		return -errno;
	limit.rlim_cur = strtol(allowed, NULL, 0) != 0 ? limit.rlim_max : 0;
	return setrlimit(RLIMIT_NPROC, &limit);
}

static int
do_fork(const char *bare)
{
	const pid_t child =
		bare[0] != '\0' ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();

	if (child != 0)
		return child;
	for (;;)
		pause();
}

static int
do_daemon(const char *text __rte_unused)
{
	if (fork() != 0)
		_exit(EXIT_SUCCESS);
	return getpid();
}

static const struct {
	const char *word;
	int (*run)(const char *text);
} commands[] = {
	{ "report", do_report },     { "probe", do_probe },			 /* DEVARGS */
	{ "start", do_start },							 /* [QUEUES] */
	{ "stop", do_stop },	     { "close", do_close }, { "send", do_send }, /* one packet */
	{ "keep", do_keep },				  /* what has arrived */
	{ "free", do_free },				  /* that, which must be unchanged */
	{ "monitor", do_monitor },			  /* get the address */
	{ "sleepy", do_sleepy },			  /* whether that says so */
	{ "become", do_become },			  /* USER */
	{ "dumpable", do_dumpable },			  /* 0|1 */
	{ "threads", do_threads },			  /* 0|1: whether it may have more */
	{ "mlock", do_mlock },	     { "fork", do_fork }, /* [bare]: without the C library's
							     handlers. Gives the child. */
	{ "daemon", do_daemon },			  /* go on as a child, and give its ID */
};

static uint64_t
xstat(const char *name)
{
	uint64_t id, value = 0;

	if (started && rte_eth_xstats_get_id_by_name(PORT, name, &id) == 0)
		rte_eth_xstats_get_by_id(PORT, &id, &value, 1);
	return value;
}

static void
answer(int result)
{
	struct rte_eth_link link = { 0 };

	if (started && rte_eth_link_get_nowait(PORT, &link) != 0)
		result = -EIO;
	printf("{\"result\": %d, \"up\": %d, \"received\": %u, \"mbufs\": %u, "
	       "\"pointers\": %" PRIu64 ", \"lent\": %" PRIu64 "}\n",
	       result, link.link_status, received, rte_mempool_in_use_count(pool),
	       xstat("tx_pointer_packets"), xstat("rx_lent_packets"));
	fflush(stdout);
}

int
main(int argc, char **argv)
{
	char line[1024];

	if (rte_eal_init(argc, argv) < 0)
		return EXIT_FAILURE;
	pool = rte_pktmbuf_pool_create("pool", POOL_SIZE, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
				       SOCKET_ID_ANY);
	while (pool != NULL && fgets(line, sizeof(line), stdin) != NULL) {
		char *text = line;
		const char *word;
		int result = -ENOSYS;

		line[strcspn(line, "\n")] = '\0';
		word = strsep(&text, " ");
		for (size_t i = 0; i < RTE_DIM(commands); i++)
			if (strcmp(word, commands[i].word) == 0)
				result = commands[i].run(text == NULL ? "" : text);
		answer(result);
	}
	return pool == NULL ? EXIT_FAILURE : EXIT_SUCCESS;
}
