/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end's mempools and ports, through the public ethdev API alone. See end.h for threading. */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_bus_vdev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_vect.h>

#include "bench.h"
#include "end.h"
#include "library.h"

#define USUAL_MBUFS 8191u
#define POOL_CACHE 512
/* For the pool's caches and the bursts in hand. */
#define SPARE_MBUFS 2047
/* An mbuf's header, its headroom and the mempool's padding, rounded up. */
#define MBUF_OVERHEAD 512
/* For EAL and the drivers. Memory that stays untouched costs nothing. */
#define SPARE_MIB 128
/* Rings of TSO packets in one piece are so much shorter, and still hold 8 MiB. */
#define UNCUT_SCALE 8

static const unsigned int data_rooms[BUFFERS_COUNT] = { 2048, 9216, WORKLOAD_MAX_UNCUT };

static enum buffers
buffers_of(const struct link *link)
{
	if (link->offloads == OFFLOADS_TSO && !link->tcp)
		return BUFFERS_UNCUT;
	return link->jumbo ? BUFFERS_JUMBO : BUFFERS_STANDARD;
}

static unsigned int
ring_size(const struct link *link)
{
	return (link->setup.ring != 0 ? link->setup.ring : CONTENDER_RING) /
	       (buffers_of(link) == BUFFERS_UNCUT ? UNCUT_SCALE : 1);
}

static bool
is_peer(const struct setup *setup)
{
	return setup->medium == MEDIUM_MEMIF || setup->medium == MEDIUM_VHOST;
}

/* Links share pools. One that also fed the peers' larger rings would be colder for all. */
static unsigned int
pool_of(const struct link *link)
{
	return buffers_of(link) +
	       (is_peer(&link->setup) && link->setup.ring != 0 ? BUFFERS_COUNT : 0);
}

/* A peer's client keeps its rings full of mbufs even between its turns. */
static unsigned int
pool_size(const struct plan *plan, unsigned int pool)
{
	unsigned int kept[2] = { 0, 0 }, in_flight = 0;

	for (unsigned int i = 0; i < plan->link_count; i++) {
		const struct link *link = &plan->links[i];

		if (pool_of(link) != pool)
			continue;
		if (is_peer(&link->setup))
			kept[1 - setup_server(&link->setup)] += 2 * ring_size(link);
		in_flight = RTE_MAX(in_flight, ring_size(link) * (2 + link->setup.tx_queues));
	}
	if (in_flight == 0)
		return 0;

	unsigned int needed = RTE_MAX(kept[0], kept[1]) + in_flight + SPARE_MBUFS;

	return pool % BUFFERS_COUNT == BUFFERS_UNCUT ? needed : RTE_MAX(needed, USUAL_MBUFS);
}

unsigned int
ports_memory_mib(const struct plan *plan)
{
	size_t bytes = 0;

	for (unsigned int pool = 0; pool < 2 * BUFFERS_COUNT; pool++)
		bytes += (size_t)pool_size(plan, pool) *
			 (data_rooms[pool % BUFFERS_COUNT] + MBUF_OVERHEAD);
	return SPARE_MIB + (bytes >> 20);
}

/* Back to back, as on hugepages: rte_pktmbuf_pool_create would give each mbuf its own page. */
static struct rte_mempool *
make_pool(unsigned int count, unsigned int index)
{
	const char name[] = { 'p', (char)('0' + index), '\0' };
	struct rte_mempool *pool = rte_mempool_create_empty(
		name, count,
		sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + data_rooms[index % BUFFERS_COUNT],
		POOL_CACHE, sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY,
		RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	if (pool == NULL ||
	    rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL) != 0)
		return NULL;
	rte_pktmbuf_pool_init(pool, NULL);
	if (rte_mempool_populate_default(pool) < 0)
		return NULL;
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	return pool;
}

static int
note_memory_fd(const struct rte_memseg_list *list __rte_unused, const struct rte_memseg *segment,
	       void *argument)
{
	struct end *end = argument;

	end->memory_fd = rte_memseg_get_fd_thread_unsafe(segment);
	end->memory_fd_copy = dup(end->memory_fd);
	return 1;
}

/* A zero-copy memif client closes EAL's descriptor when it connects, though later links need it.
 * Links come up one at a time, so nothing else has taken its number.
 */
static int
restore_memory_fd(struct end *end)
{
	if (end->memory_fd_copy < 0 || fcntl(end->memory_fd, F_GETFD) >= 0 ||
	    dup2(end->memory_fd_copy, end->memory_fd) >= 0)
		return 0;
	return end_fail(end, "cannot restore EAL's descriptor: %s", strerror(errno));
}

int
ports_make_pools(struct end *end)
{
	rte_memseg_walk(note_memory_fd, end);
	for (unsigned int pool = 0; pool < RTE_DIM(end->pools); pool++) {
		unsigned int count = pool_size(end->plan, pool);

		if (count == 0)
			continue;
		end->pools[pool] = make_pool(count, pool);
		if (end->pools[pool] == NULL)
			return end_fail(end, "cannot make a pool of %u mbufs", count);
	}
	return 0;
}

static char *
describe_link(const struct end *end, unsigned int index, const char *given)
{
	char *devargs = exchange_devargs(end, given);
	char *device = bench_format("net_tack%u,link=%s/%u%s%s", index, end->folder, index,
				    devargs[0] == '\0' ? "" : ",", devargs);

	free(devargs);
	return device;
}

/* The device's name, a comma, and its devargs. The caller frees it. */
static char *
describe_device(const struct end *end, unsigned int index)
{
	const struct link *link = &end->plan->links[index];
	const char *devargs = link->setup.devargs;
	const bool tso = link->offloads == OFFLOADS_TSO;
	bool server = end->index == setup_server(&link->setup);

	switch (link->setup.medium) {
	case MEDIUM_MEMIF:
		return bench_format("net_memif%u,socket=%s/%u,socket-abstract=no,rsize=%u,bsize=%u,"
				    "role=%s%s",
				    index, end->folder, index, rte_log2_u32(ring_size(link)),
				    data_rooms[buffers_of(link)], server ? "server" : "client,",
				    server ? "" : devargs);
	case MEDIUM_VHOST:
		if (server)
			return bench_format("net_vhost%u,iface=%s/%u,queues=1,tso=%d", index,
					    end->folder, index, tso);
		/* A TSO packet arrives only in buffers that may be merged. */
		return bench_format(
			"net_virtio_user%u,path=%s/%u,queues=1,queue_size=%u,%s,mrg_rxbuf=%d",
			index, end->folder, index, ring_size(link), devargs,
			tso || link->setup.merges);
	case MEDIUM_RING:
		return bench_format("net_tack%u,port=net_ring%u%s%s", index, index,
				    devargs[0] == '\0' ? "" : ",", devargs);
	default:
		return describe_link(end, index, devargs);
	}
}

/* Frees `device`. */
static int
probe(struct end *end, char *device, uint16_t *id)
{
	char *devargs = device;
	int ret;

	strsep(&devargs, ",");
	/* Not rte_dev_probe(), which in DPDK 24.11 refuses long devargs. */
	ret = rte_vdev_init(device, devargs);
	if (ret == 0)
		ret = rte_eth_dev_get_port_by_name(device, id);
	free(device);
	return ret == 0 ? 0 : end_fail(end, "the probe failed");
}

static int
step(struct end *end, const char *what, int ret)
{
	return ret == 0 ? 0 : end_fail(end, "cannot %s: %s", what, rte_strerror(abs(ret)));
}

/* Those that the case needs and the port has. vhost passes TSO packets without advertising it. */
static int
choose_offloads(const struct end *end, const struct link *link, uint16_t port,
		struct rte_eth_conf *conf)
{
	uint64_t rx = RTE_ETH_RX_OFFLOAD_UDP_CKSUM, tx = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	struct rte_eth_dev_info info;
	const int ret = rte_eth_dev_info_get(port, &info);

	if (ret != 0 || link->offloads == OFFLOADS_NONE)
		return ret;
	if (link->offloads == OFFLOADS_LRO && link->setup.medium == MEDIUM_TACK)
		rx |= RTE_ETH_RX_OFFLOAD_TCP_LRO;
	if (link->offloads == OFFLOADS_TSO) {
		rx = TAP_RX_OFFLOADS;
		tx = TAP_TX_OFFLOADS;
	}
	if (link->setup.plain_server && end->index == setup_server(&link->setup))
		rx = 0;
	conf->rxmode.offloads = rx & info.rx_offload_capa;
	conf->txmode.offloads = tx & info.tx_offload_capa;
	conf->rxmode.max_lro_pkt_size = info.max_lro_pkt_size;
	return 0;
}

static int
configure(struct end *end, const struct link *link, const struct port *port)
{
	unsigned int ring = ring_size(link);
	struct rte_eth_conf conf = { 0 };
	int ret =
		step(end, "read the port's offloads", choose_offloads(end, link, port->id, &conf));

	/* The peers pass whatever fits an mbuf, and memif refuses a larger MTU. */
	if (link->jumbo && setup_uses_tack(&link->setup))
		conf.rxmode.mtu = WORKLOAD_MAX_LEN - RTE_ETHER_HDR_LEN;
	if (port->rx_queues > 1 && link->setup.rules == NULL) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP;
	}
	if (ret == 0)
		ret = step(
			end, "configure the port",
			rte_eth_dev_configure(port->id, port->rx_queues, port->tx_queues, &conf));
	if (ret == 0 && link->setup.no_ptypes)
		ret = step(end, "turn packet types off",
			   rte_eth_dev_set_ptypes(port->id, RTE_PTYPE_UNKNOWN, NULL, 0));
	if (ret == 0 && link->setup.asks_ptypes)
		ret = step(end, "ask for packet types",
			   rte_eth_dev_set_ptypes(port->id, RTE_PTYPE_ALL_MASK, NULL, 0));
	for (uint16_t queue = 0; queue < port->rx_queues && ret == 0; queue++)
		ret = step(end, "set up an Rx queue",
			   rte_eth_rx_queue_setup(port->id, queue, ring, SOCKET_ID_ANY, NULL,
						  port->pool));
	for (uint16_t queue = 0; queue < port->tx_queues && ret == 0; queue++)
		ret = step(end, "set up a Tx queue",
			   rte_eth_tx_queue_setup(port->id, queue, ring, SOCKET_ID_ANY, NULL));
	return ret;
}

static int
steer_all(uint16_t port, uint16_t queue)
{
	struct rte_eth_dev_info info;
	int ret = rte_eth_dev_info_get(port, &info);

	if (ret != 0)
		return ret;

	unsigned int groups = info.reta_size / RTE_ETH_RETA_GROUP_SIZE + 1;
	struct rte_eth_rss_reta_entry64 *table = bench_alloc(groups * sizeof(*table));

	for (unsigned int i = 0; i < info.reta_size; i++) {
		table[i / RTE_ETH_RETA_GROUP_SIZE].mask = UINT64_MAX;
		table[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] = queue;
	}
	ret = rte_eth_dev_rss_reta_update(port, table, info.reta_size);
	free(table);
	return ret;
}

int
port_open(struct end *end, unsigned int link_index)
{
	const struct link *link = &end->plan->links[link_index];
	const struct setup *setup = &link->setup;
	struct port *port = &end->ports[link_index];
	const uint16_t usual_width = rte_vect_get_max_simd_bitwidth();
	int ret = 0;

	if (setup->widest_vectors)
		rte_vect_set_max_simd_bitwidth(RTE_VECT_SIMD_512);
	port->pool = end->pools[pool_of(link)];
	port->lacks_offloads = link->offloads != OFFLOADS_NONE && setup->medium == MEDIUM_MEMIF;
	port->counts_refusals = setup->medium == MEDIUM_VHOST && end->index == setup_server(setup);
	port->rx_queues = RTE_MAX(setup->rx_queues, 1u);
	port->tx_queues = RTE_MAX(setup->tx_queues, 1u);
	if (setup->tack_taps)
		return 0;
	if (end->index == setup_server(setup) ? setup->library_server : setup->library_client)
		return library_open(end, link_index);
	if (setup->medium == MEDIUM_RING)
		ret = probe(end, bench_format("net_ring%u", link_index), &port->id);
	if (ret == 0 && setup->devargs != NULL)
		ret = probe(end, describe_device(end, link_index), &port->id);
	if (ret == 0)
		ret = configure(end, link, port);
	if (ret == 0)
		ret = step(end, "start the port", rte_eth_dev_start(port->id));
	if (ret == 0 && setup->steered)
		ret = step(end, "set the RSS table", steer_all(port->id, setup->steer_to));
	if (ret == 0 && setup->rules != NULL)
		ret = rules_install(end, port, setup->rules);
	rte_vect_set_max_simd_bitwidth(usual_width);
	port->started = ret == 0;
	return ret;
}

int
port_await_link(struct end *end, unsigned int link)
{
	uint64_t deadline = bench_now_ns() + END_PATIENCE_S * BENCH_NS_PER_S;
	const struct setup *setup = &end->plan->links[link].setup;
	struct rte_eth_link status;

	if (end->ports[link].library != NULL)
		return library_await_link(end, link);
	if (setup->tack_taps)
		return tap_program_await_link(end, link);
	while (rte_eth_link_get_nowait(end->ports[link].id, &status) != 0 ||
	       status.link_status != RTE_ETH_LINK_UP) {
		if (bench_now_ns() > deadline)
			return end_fail(end, "the link did not come up in %d s", END_PATIENCE_S);
		usleep(1000);
	}
	if (setup_exchanges(setup) && exchange_await(end, setup, &end->ports[link]) != 0)
		return -EIO;
	return restore_memory_fd(end);
}

uint64_t
port_drops(const struct port *port)
{
	struct rte_eth_stats stats;

	if (!port->started || rte_eth_stats_get(port->id, &stats) != 0)
		return 0;
	return stats.imissed + stats.ierrors + (port->counts_refusals ? 0 : stats.oerrors);
}

uint64_t
ports_drops(const struct end *end)
{
	uint64_t drops = 0;

	for (unsigned int i = 0; i < MAX_LINKS; i++)
		drops += port_drops(&end->ports[i]);
	return drops;
}

int
port_fail_dropped(struct end *end, const struct port *port)
{
	int count = RTE_MAX(rte_eth_xstats_get_names(port->id, NULL, 0), 0);
	struct rte_eth_xstat_name *names = bench_alloc(count * sizeof(*names));
	uint64_t *values = bench_alloc(count * sizeof(*values));
	const char *reason = "no xstat";

	if (rte_eth_xstats_get_names(port->id, names, count) != count ||
	    rte_eth_xstats_get_by_id(port->id, NULL, values, count) != count)
		count = 0;
	for (int i = count - 1; i >= 0; i--)
		if (values[i] != 0 && strstr(names[i].name, "drop") != NULL)
			reason = names[i].name;
	end_fail(end, "the sender dropped %" PRIu64 " packets, counted in %s", port_drops(port),
		 reason);
	free(names);
	free(values);
	return -EIO;
}

void
port_reclaim(const struct port *port)
{
	for (uint16_t queue = 0; port->started && queue < port->tx_queues; queue++)
		rte_eth_tx_done_cleanup(port->id, queue, 0);
}
