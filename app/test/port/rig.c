/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See rig.h. */

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <rte_alarm.h>
#include <rte_bus_vdev.h>
#include <rte_ip.h>
#include <rte_string_fns.h>
#include <rte_tcp.h>

#include "rig.h"

#define POOL_SIZE 16383
#define NAME_SIZE 32

struct frame {
	struct rte_ether_hdr ether;
	struct rte_ipv4_hdr ip;
	struct rte_tcp_hdr tcp; /* its ports serve for UDP too */
	uint8_t padding[2];
	uint32_t flow;
	uint32_t number;
};

struct rte_mempool *rig_pool;
const struct rte_eth_conf rig_plain;
const struct rte_eth_conf rig_rss = {
	.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS,
	.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_UDP,
};

static unsigned int port_count;
static FILE *kept_log;
static _Thread_local unsigned int thread_node;

/* Stands in for EAL's in the driver, which is linked statically; hidden, so not in EAL itself. */
__attribute__((visibility("hidden"))) unsigned int
rte_socket_id(void)
{
	return thread_node;
}

void
rig_begin(void)
{
	char line[] =
		"rig --no-pci --no-huge --no-shconf --no-telemetry -m256 --log-level=lib.eal:4";
	char *words[8];
	cpu_set_t cpus;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	if (rte_eal_init(rte_strsplit(line, sizeof(line), words, RTE_DIM(words), ' '), words) < 0)
		exit(EXIT_FAILURE);
	/* EAL has pinned this thread, and the tests' own threads would inherit that. */
	sched_setaffinity(0, sizeof(cpus), &cpus);
	rig_pool = rte_pktmbuf_pool_create("rig", POOL_SIZE, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
					   SOCKET_ID_ANY);
	rig_become(0, 0);
}

int
rig_end(int failures)
{
	rte_eal_cleanup();
	return failures;
}

static const char *
port_name(char name[NAME_SIZE], unsigned int index)
{
	snprintf(name, NAME_SIZE, "net_tack%u", index);
	return name;
}

int
rig_teardown(__rte_unused void **state)
{
	char name[NAME_SIZE];

	rig_become(0, 0);
	while (port_count > 0)
		rte_vdev_uninit(port_name(name, --port_count));
	if (kept_log != NULL) {
		rte_openlog_stream(NULL);
		fclose(kept_log);
		kept_log = NULL;
	}
	assert_int_equal(rte_mempool_in_use_count(rig_pool), 0);
	return 0;
}

void
rig_keep_log(void)
{
	kept_log = tmpfile();
	rte_openlog_stream(kept_log);
}

unsigned int
rig_logged(const char *text)
{
	char log[8192] = "";
	unsigned int count = 0;

	assert_true(pread(fileno(kept_log), log, sizeof(log) - 1, 0) >= 0);
	for (const char *at = log; (at = strstr(at, text)) != NULL; at++)
		count++;
	return count;
}

uint16_t
rig_probe(const char *devargs)
{
	char name[NAME_SIZE], *text;
	size_t size;
	FILE *file = open_memstream(&text, &size);
	uint16_t port;

	for (const char *link; (link = strstr(devargs, "link=")) != NULL;) {
		link += strlen("link=");
		fprintf(file, "%.*srig%d-", (int)(link - devargs), devargs, getpid());
		devargs = link;
	}
	fputs(devargs, file);
	fclose(file);
	ok(rte_vdev_init(port_name(name, port_count++), text));
	free(text);
	ok(rte_eth_dev_get_port_by_name(name, &port));
	return port;
}

void
rig_configure(uint16_t port, uint16_t queues, uint16_t descriptors, const struct rte_eth_conf *conf)
{
	ok(rte_eth_dev_configure(port, queues, queues, conf));
	for (uint16_t i = 0; i < queues; i++) {
		ok(rte_eth_rx_queue_setup(port, i, descriptors, SOCKET_ID_ANY, NULL, rig_pool));
		ok(rte_eth_tx_queue_setup(port, i, descriptors, SOCKET_ID_ANY, NULL));
	}
}

uint16_t
rig_start(const char *devargs, uint16_t queues, const struct rte_eth_conf *conf)
{
	uint16_t port = rig_probe(devargs);

	rig_configure(port, queues, RIG_DESCRIPTORS, conf);
	ok(rte_eth_dev_start(port));
	return port;
}

void
rig_connect(struct rig_path *path, uint16_t from, uint16_t to)
{
	struct rte_pmd_tack_port_info info;

	*path = (struct rig_path){ .from = from, .to = to };
	ok(rte_pmd_tack_get_port(from, &info));
	for (uint16_t i = 0; i < info.rails; i++)
		wait_until(rig_rail(from, i).up && rig_rail(to, i).up);
}

struct rte_mbuf *
rig_packet(unsigned int flow, uint32_t number, uint8_t protocol)
{
	const struct frame frame = {
		.ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		.ip = { .version_ihl = RTE_IPV4_VHL_DEF,
			.total_length = RTE_BE16(RIG_FRAME - RTE_ETHER_HDR_LEN),
			.next_proto_id = protocol,
			.src_addr = RTE_BE32(RTE_IPV4(192u, 0, 2, 1)),
			.dst_addr = RTE_BE32(RTE_IPV4(192u, 0, 2, 2)) },
		.tcp = { .src_port = rte_cpu_to_be_16(1000 + 37 * flow),
			 .data_off = sizeof(frame.tcp) << 2 },
		.flow = flow,
		.number = number,
	};
	struct rte_mbuf *pkt = rte_pktmbuf_alloc(rig_pool);

	RTE_BUILD_BUG_ON(sizeof(frame) != RIG_FRAME);
	assert_non_null(pkt);
	memcpy(rte_pktmbuf_append(pkt, sizeof(frame)), &frame, sizeof(frame));
	return pkt;
}

uint16_t
rig_send(struct rig_path *path, uint16_t queue, unsigned int first, unsigned int flows)
{
	struct rte_mbuf *pkts[RIG_BURST];
	uint16_t taken;

	for (unsigned int i = 0; i < RIG_BURST; i++) {
		unsigned int flow = first + i % flows;

		pkts[i] = rig_packet(flow, path->sent[flow] + i / flows, IPPROTO_UDP);
	}
	taken = rte_eth_tx_burst(path->from, queue, pkts, RIG_BURST);
	for (unsigned int i = 0; i < taken; i++)
		path->sent[first + i % flows]++;
	rte_pktmbuf_free_bulk(pkts + taken, RIG_BURST - taken);
	return taken;
}

uint16_t
rig_receive(struct rig_path *path, uint16_t queue)
{
	struct rte_mbuf *pkts[RIG_BURST];
	uint16_t count = rte_eth_rx_burst(path->to, queue, pkts, RIG_BURST);
	struct rte_eth_rxq_info info = { 0 };

	rte_eth_rx_queue_info_get(path->to, queue, &info);
	for (uint16_t i = 0; i < count; i++) {
		const struct frame *frame = rte_pktmbuf_mtod(pkts[i], const struct frame *);
		unsigned int flow = frame->flow;

		if (frame->number < path->received[flow] || pkts[i]->pool != info.mp ||
		    (path->received[flow] > 0 && path->queue_of[flow] != queue &&
		     !path->flows_move))
			path->faults++;
		path->received[flow] = frame->number + 1;
		path->queue_of[flow] = queue;
	}
	rte_pktmbuf_free_bulk(pkts, count);
	path->total += count;
	return count;
}

static bool
all_accounted_for(struct rig_path *path)
{
	struct rte_pmd_tack_port_info info;
	struct rte_eth_stats stats;
	uint64_t sent = 0;

	ok(rte_pmd_tack_get_port(path->to, &info));
	for (uint16_t i = 0; i < info.rx_queues; i++)
		if (rig_rxq(path->to, i).started)
			rig_receive(path, i);
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		sent += path->sent[flow];
	ok(rte_eth_stats_get(path->to, &stats));
	return path->total + stats.imissed == sent;
}

void
rig_drain(struct rig_path *path)
{
	wait_until(all_accounted_for(path));
	assert_int_equal(path->faults, 0);
}

bool
rig_is_woken(uint16_t port, uint16_t queue, int milliseconds)
{
	struct pollfd event = { rte_eth_dev_rx_intr_ctl_q_get_fd(port, queue), POLLIN, 0 };
	uint64_t count;

	return poll(&event, 1, milliseconds) == 1 && read(event.fd, &count, sizeof(count)) > 0;
}

uint64_t
rig_xstat(uint16_t port, const char *name)
{
	uint64_t id, value;

	ok(rte_eth_xstats_get_id_by_name(port, name, &id));
	assert_int_equal(rte_eth_xstats_get_by_id(port, &id, &value, 1), 1);
	return value;
}

struct rte_pmd_tack_rail_info
rig_rail(uint16_t port, uint16_t rail)
{
	struct rte_pmd_tack_rail_info info;

	ok(rte_pmd_tack_get_rail(port, rail, &info));
	return info;
}

struct rte_pmd_tack_rxq_info
rig_rxq(uint16_t port, uint16_t queue)
{
	struct rte_pmd_tack_rxq_info info;

	ok(rte_pmd_tack_get_rxq(port, queue, &info));
	return info;
}

struct rte_pmd_tack_txq_info
rig_txq(uint16_t port, uint16_t queue)
{
	struct rte_pmd_tack_txq_info info;

	ok(rte_pmd_tack_get_txq(port, queue, &info));
	return info;
}

void
rig_become(unsigned int lcore, unsigned int node)
{
	RTE_PER_LCORE(_lcore_id) = lcore;
	thread_node = node;
}

static void
raise_flag(void *flag)
{
	*(atomic_bool *)flag = true;
}

void
rig_await_interrupt_thread(void)
{
	atomic_bool done = false;

	ok(rte_eal_alarm_set(1, raise_flag, &done));
	wait_until(done);
}
