/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Attaches, configures and detaches the two ports. For one thread. */

#include "rig.h"

#include <string.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_dev.h>
#include <rte_string_fns.h>
#include <rte_version.h>

#define PATIENCE_MS 20000
#define DESCRIPTORS 256
#define MOST_STOCKED 32768
#define SPARE_MBUFS 4095

static const char *const names[ENDS] = { "net_tack_a", "net_tack_b" };

struct rig rig;

uint64_t
now_ms(void)
{
	return rte_get_timer_cycles() / (rte_get_timer_hz() / MS_PER_S);
}

void
be_patient(uint64_t began, const char *condition)
{
	if (now_ms() - began > PATIENCE_MS)
		fail_msg("timed out waiting for %s, with %u arrivals", condition, rig.arrived);
	usleep(20);
}

void
need(enum trait trait)
{
	if (rig.lacks[trait])
		skip();
}

struct rte_mempool *
make_pool(unsigned int count, uint16_t room)
{
	static unsigned int serial;
	char name[RTE_MEMPOOL_NAMESIZE];
	unsigned int i = 0;

	while (i < MAX_POOLS - 1 && rig.pools[i] != NULL)
		i++;
	assert_null(rig.pools[i]);
	snprintf(name, sizeof(name), "rig%u", serial++);
	rig.pools[i] = rte_pktmbuf_pool_create(name, count, 0, 0, room, SOCKET_ID_ANY);
	assert_non_null(rig.pools[i]);
	return rig.pools[i];
}

int
try_attach(enum end end, const char *devargs)
{
	int ret = rte_eal_hotplug_add("vdev", names[end], devargs);

	if (ret != 0)
		return ret;
	assert_ok(rte_eth_dev_get_port_by_name(names[end], &rig.port[end]));
	rig.attached[end] = true;
	assert_ok(rte_eth_dev_info_get(rig.port[end], &rig.info[end]));
	if (rig.pool == NULL)
		rig.pool = make_pool(SPARE_MBUFS, RTE_MBUF_DEFAULT_BUF_SIZE);
	return 0;
}

/* In place of inline=always, and of the controller, which would inline most tests' few packets. */
static void
insist_on_exchange(char *devargs, size_t size)
{
	char *always = strstr(devargs, "inline=always");

	if (always != NULL)
		memset(always, ' ', strlen("inline=always"));
	if (strstr(devargs, "inline=") == NULL)
		strlcat(devargs, ",inline=exchanged", size);
}

void
attach(enum end end, const char *more_devargs)
{
	char devargs[512];

	snprintf(devargs, sizeof(devargs), "%s,%s", rig.devargs[end],
		 more_devargs != NULL ? more_devargs : "");
	if (strstr(devargs, "exchange=") != NULL)
		insist_on_exchange(devargs, sizeof(devargs));
	assert_ok(try_attach(end, devargs));
}

static void
set_up_queues(enum end end, const struct shape *shape, uint16_t rxqs, uint16_t txqs)
{
	const struct rte_eth_rxconf rx = { .rx_deferred_start = shape->deferred };
	const struct rte_eth_txconf tx = { .tx_deferred_start = shape->deferred };
	uint16_t descriptors = shape->descriptors != 0 ? shape->descriptors : DESCRIPTORS;
	struct rte_mempool *pool = shape->rx_pool;

	/* A NIC fills its rings, and for jumbo frames takes several mbufs a descriptor. */
	if (pool == NULL)
		pool = make_pool(RTE_MIN(rxqs * descriptors, MOST_STOCKED) + SPARE_MBUFS,
				 RTE_MBUF_DEFAULT_BUF_SIZE);
	for (uint16_t i = 0; i < rxqs; i++)
		assert_ok(rte_eth_rx_queue_setup(rig.port[end], i, descriptors, SOCKET_ID_ANY, &rx,
						 pool));
	for (uint16_t i = 0; i < txqs; i++)
		assert_ok(
			rte_eth_tx_queue_setup(rig.port[end], i, descriptors, SOCKET_ID_ANY, &tx));
}

void
configure(enum end end, const struct shape *shape)
{
	const struct rte_eth_dev_info *info = &rig.info[end];
	uint16_t rxqs = shape->no_rx ? 0 : RTE_MAX(shape->rxqs, 1);
	uint16_t txqs = shape->no_tx ? 0 : RTE_MAX(shape->txqs, 1);
	struct rte_eth_conf conf = {
		.rxmode = { .mtu = shape->mtu,
			    .offloads = shape->rx_offloads,
			    .max_lro_pkt_size = shape->lro_size },
		.txmode.offloads = shape->tx_offloads,
		.intr_conf = { .rxq = shape->rx_interrupts, .lsc = shape->link_events },
	};

	rig.finishes[end] = rig.lro && (shape->rx_offloads & RTE_ETH_RX_OFFLOAD_TCP_LRO) == 0;
	if (rig.finishes[end]) {
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_LRO;
		conf.rxmode.max_lro_pkt_size = RTE_ETHER_MIN_LEN; /* such tests expect frames */
	}
	if (shape->rss != 0) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_RSS_HASH;
		conf.rx_adv_conf.rss_conf = (struct rte_eth_rss_conf){
			.rss_key = shape->key,
			.rss_key_len = shape->key != NULL ? KEY_SIZE : 0,
			.rss_hf = shape->rss,
		};
	}
	if (rxqs > info->max_rx_queues || txqs > info->max_tx_queues ||
	    shape->mtu > info->max_mtu || (shape->rx_offloads & ~info->rx_offload_capa) != 0 ||
	    (shape->tx_offloads & ~info->tx_offload_capa) != 0)
		skip();

	int ret = rte_eth_dev_configure(rig.port[end], rxqs, txqs, &conf);

	if (ret == -ENOTSUP && shape->rx_interrupts)
		skip();
	assert_ok(ret);
	set_up_queues(end, shape, rxqs, txqs);
	/* Software supplies packet types only to an application that asks about them. */
	assert_true(rte_eth_dev_get_supported_ptypes(rig.port[end], RTE_PTYPE_ALL_MASK, NULL, 0) >=
		    0);
	assert_ok(rte_eth_promiscuous_enable(rig.port[end]));
	assert_ok(rte_eth_dev_info_get(rig.port[end], &rig.info[end]));
}

void
open_end(enum end end, const struct shape *shape)
{
	attach(end, shape->devargs);
	configure(end, shape);
	assert_ok(rte_eth_dev_start(rig.port[end]));
}

bool
link_is_up(enum end end)
{
	struct rte_eth_link link;

	assert_ok(rte_eth_link_get_nowait(rig.port[end], &link));
	return link.link_status == RTE_ETH_LINK_UP;
}

void
wait_for_link(void)
{
	WAIT_FOR(link_is_up(A) && link_is_up(B));
}

void
open_ends(const struct shape *a, const struct shape *b)
{
	open_end(B, b);
	open_end(A, a);
	wait_for_link();
}

void
open_link(const struct shape *shape)
{
	open_ends(shape, shape);
}

void
restart_link(void)
{
	assert_ok(rte_eth_dev_stop(rig.port[A]));
	assert_ok(rte_eth_dev_stop(rig.port[B]));
	assert_ok(rte_eth_dev_start(rig.port[B]));
	assert_ok(rte_eth_dev_start(rig.port[A]));
	wait_for_link();
}

void
detach(enum end end)
{
	rig.attached[end] = false;
	assert_ok(rte_eth_dev_stop(rig.port[end]));
	assert_ok(rte_eth_dev_close(rig.port[end]));
	assert_ok(rte_eal_hotplug_remove("vdev", names[end]));
}

void
replace_sender(void)
{
	need(TRAIT_RECONNECT);
	free_arrivals();
	detach(A);
	WAIT_FOR(rig.lacks[TRAIT_PEER_LINK] || !link_is_up(B));
	open_end(A, &(struct shape){ 0 });
	wait_for_link();
}

/* Rings keep what was sent, whoever stops. */
static void
empty_cables(void)
{
	for (unsigned int i = 0; i < ENDS * RING_QUEUES && rig.cables[A][0] != NULL; i++)
		for (void *pkt; rte_ring_dequeue(rig.cables[i % ENDS][i / ENDS], &pkt) == 0;)
			rte_pktmbuf_free(pkt);
}

int
dismantle(void **state __rte_unused)
{
	uint64_t began = now_ms();
	unsigned int missing = 0;

	free_arrivals();
	for (enum end end = A; end < ENDS; end++)
		if (rig.attached[end])
			detach(end);
	empty_cables();
	for (unsigned int i = 0; i < MAX_POOLS && rig.pools[i] != NULL; i++) {
		/* The last loans come back a moment after they are freed. */
		while (rte_mempool_full(rig.pools[i]) == 0 && now_ms() - began < PATIENCE_MS)
			usleep(1000);
		missing += rte_mempool_in_use_count(rig.pools[i]);
		rte_mempool_free(rig.pools[i]);
		rig.pools[i] = NULL;
	}
	rig.pool = NULL;
	if (missing != 0)
		fail_msg("%u mbufs did not come back", missing);
	return 0;
}

struct rte_eth_stats
stats_of(enum end end)
{
	struct rte_eth_stats stats;

	assert_ok(rte_eth_stats_get(rig.port[end], &stats));
	return stats;
}

uint64_t
xstat_of(enum end end, const char *name)
{
	uint64_t id, value;

	if (rte_eth_xstats_get_id_by_name(rig.port[end], name, &id) != 0)
		fail_msg("there is no xstat %s", name);
	assert_int_equal(rte_eth_xstats_get_by_id(rig.port[end], &id, &value, 1), 1);
	return value;
}

uint64_t
queue_packets(enum end end, const char *way, uint16_t queue)
{
	char name[RTE_ETH_XSTATS_NAME_SIZE];
	uint64_t count;

	snprintf(name, sizeof(name), "%s_q%u_packets", way, queue);
	count = xstat_of(end, name);
#if RTE_VERSION < RTE_VERSION_NUM(25, 11, 0, 0) /* which leaves queues to the xstats alone */
	struct rte_eth_stats stats = stats_of(end);

	assert_int_equal((strcmp(way, "rx") == 0 ? stats.q_ipackets : stats.q_opackets)[queue],
			 count);
#endif
	return count;
}

uint64_t
losses(void)
{
	uint64_t lost = 0;

	for (enum end end = A; end < ENDS; end++) {
		struct rte_eth_stats stats = stats_of(end);

		lost += stats.imissed + stats.ierrors + stats.oerrors;
	}
	return lost;
}
