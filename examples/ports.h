/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the packet examples share: plain EAL and ethdev set-up, with nothing particular to Tack. */

#ifndef PORTS_H
#define PORTS_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <err.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_udp.h>

#define BURST 32
#define DESCRIPTORS 512
#define POOL_CACHE 256
#define HEADERS_SIZE                                                                               \
	(sizeof(struct rte_ether_hdr) + sizeof(struct rte_ipv4_hdr) + sizeof(struct rte_udp_hdr))

/* Ends the program if a call returns a negative errno. */
#define MUST(call) must(call, #call)

static atomic_bool stopping;
static struct rte_mempool *pool;

static inline void
must(int result, const char *call)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", call, rte_strerror(-result));
}

static inline void
stop(__rte_unused int signal_number)
{
	stopping = true;
}

/* Ctrl-C sets stopping. */
static inline void
start_eal(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	if (rte_eal_init(argc, argv) < 0)
		errx(EXIT_FAILURE, "EAL did not start: %s", rte_strerror(rte_errno));
}

/* Needs no root, hugepages or devices. Its lcores share the CPUs that the process may use. */
static inline void
start_small_eal(unsigned int lcores)
{
	static char line[1024], *words[16];
	unsigned int listed = 0;
	cpu_set_t cpus;
	int length = sprintf(line,
			     "tack --no-pci --no-huge -m 128 --no-shconf --log-level=lib.*:error "
			     "--file-prefix=tack-example --lcores=(0-%u)@",
			     lcores - 1);

	sched_getaffinity(0, sizeof(cpus), &cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE && listed < 8; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			length += sprintf(line + length, "%c%d", listed++ == 0 ? '(' : ',', cpu);
	line[length++] = ')';
	start_eal(rte_strsplit(line, length, words, RTE_DIM(words), ' '), words);
}

/* Does what --vdev NAME,DEVARGS does, and returns the port's id. */
static inline uint16_t
add_port(const char *name, const char *devargs)
{
	uint16_t port;

	MUST(rte_eal_hotplug_add("vdev", name, devargs));
	MUST(rte_eth_dev_get_port_by_name(name, &port));
	return port;
}

static inline struct rte_mempool *
new_pool(const char *name, unsigned int queues, int node)
{
	unsigned int size = 4 * DESCRIPTORS * (queues + 1) - 1;
	struct rte_mempool *made =
		rte_pktmbuf_pool_create(name, size, POOL_CACHE, 0, RTE_MBUF_DEFAULT_BUF_SIZE, node);

	/* A node may have lcores and no memory. */
	if (made == NULL && node != SOCKET_ID_ANY)
		made = rte_pktmbuf_pool_create(name, size, POOL_CACHE, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
					       SOCKET_ID_ANY);
	if (made == NULL)
		errx(EXIT_FAILURE, "no memory for packets: %s", rte_strerror(rte_errno));
	return made;
}

/* Call it once all the ports exist. */
static inline void
make_pool(unsigned int queues)
{
	unsigned int ports = rte_eth_dev_count_avail();

	if (ports == 0)
		errx(EXIT_FAILURE, "there is no port; add one, as in --vdev net_tack0,link=NAME");
	pool = new_pool("packets", ports * queues, SOCKET_ID_ANY);
}

/* With several queues, RSS spreads the flows over them. `pools` has each one's, or is NULL. */
static inline void
start_port_with(uint16_t port, uint16_t queues, struct rte_mempool *const *pools)
{
	struct rte_eth_conf conf = { 0 };
	struct rte_eth_dev_info info;

	MUST(rte_eth_dev_info_get(port, &info));
	if (queues > 1 && info.flow_type_rss_offloads != 0) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf =
			info.flow_type_rss_offloads &
			(RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
	}
	MUST(rte_eth_dev_configure(port, queues, queues, &conf));
	for (uint16_t queue = 0; queue < queues; queue++) {
		MUST(rte_eth_rx_queue_setup(port, queue, DESCRIPTORS, SOCKET_ID_ANY, NULL,
					    pools != NULL ? pools[queue] : pool));
		MUST(rte_eth_tx_queue_setup(port, queue, DESCRIPTORS, SOCKET_ID_ANY, NULL));
	}
	MUST(rte_eth_dev_start(port));
	rte_eth_promiscuous_enable(port);
}

static inline void
start_port(uint16_t port, uint16_t queues)
{
	start_port_with(port, queues, NULL);
}

static inline int
close_ports(void)
{
	uint16_t port;

	RTE_ETH_FOREACH_DEV(port) {
		MUST(rte_eth_dev_stop(port));
		MUST(rte_eth_dev_close(port));
	}
	return rte_eal_cleanup() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* A UDP packet whose payload is not yet written. */
static inline struct rte_mbuf *
make_packet(uint16_t flow, uint16_t length)
{
	struct rte_mbuf *packet = rte_pktmbuf_alloc(pool);
	struct rte_ether_hdr *ether;
	struct rte_ipv4_hdr *ip;

	if (packet == NULL)
		errx(EXIT_FAILURE, "the pool is empty");
	ether = (struct rte_ether_hdr *)rte_pktmbuf_append(packet, length);
	*ether = (struct rte_ether_hdr){ .dst_addr = { { 2, 0, 0, 0, 0, 2 } },
					 .src_addr = { { 2, 0, 0, 0, 0, 1 } },
					 .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4) };
	ip = (struct rte_ipv4_hdr *)(ether + 1);
	*ip = (struct rte_ipv4_hdr){ .version_ihl = RTE_IPV4_VHL_DEF,
				     .total_length = rte_cpu_to_be_16(length - sizeof(*ether)),
				     .time_to_live = 64,
				     .next_proto_id = IPPROTO_UDP,
				     .src_addr = RTE_BE32(RTE_IPV4(198, 18, 0, 1)),
				     .dst_addr = RTE_BE32(RTE_IPV4(198, 18, 0, 2)) };
	ip->hdr_checksum = rte_ipv4_cksum(ip);
	*(struct rte_udp_hdr *)(ip + 1) = (struct rte_udp_hdr){
		.src_port = rte_cpu_to_be_16(1024 + flow),
		.dst_port = RTE_BE16(9),
		.dgram_len = rte_cpu_to_be_16(length - sizeof(*ether) - sizeof(*ip)),
	};
	return packet;
}

/* A full ring or an absent peer gives a short count, so trying again loses nothing. */
static inline void
send_all(uint16_t port, uint16_t queue, struct rte_mbuf **packets, uint16_t count)
{
	uint16_t sent = 0;

	while (sent < count && !stopping)
		sent += rte_eth_tx_burst(port, queue, packets + sent, count - sent);
	rte_pktmbuf_free_bulk(packets + sent, count - sent);
}

#endif /* PORTS_H */
