/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Gives RSS and address filters to the device of a port= rail. The lock is held.
 *
 * Drivers accept settings that they ignore, so RSS counts as taken on only once it has been read
 * back. Filters cannot be read back: the device's only spare the port work, and it checks again.
 */

#include <string.h>

#include <rte_errno.h>
#include <rte_flow.h>

#include "ethdev_rail.h"
#include "spread.h"

#define MAX_RETA_SIZE 4096
#define RETA_GROUPS (MAX_RETA_SIZE / RTE_ETH_RETA_GROUP_SIZE)

/* An IP version's hash types. */
static const struct family {
	uint32_t ip, tcp, udp;
	uint64_t device_ip, device_rest, device_tcp, device_udp;
} families[] = {
	{ TACK_RSS_IPV4, TACK_RSS_IPV4_TCP, TACK_RSS_IPV4_UDP, RTE_ETH_RSS_IPV4,
	  RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_OTHER, RTE_ETH_RSS_NONFRAG_IPV4_TCP,
	  RTE_ETH_RSS_NONFRAG_IPV4_UDP },
	{ TACK_RSS_IPV6, TACK_RSS_IPV6_TCP, TACK_RSS_IPV6_UDP, RTE_ETH_RSS_IPV6,
	  RTE_ETH_RSS_FRAG_IPV6 | RTE_ETH_RSS_NONFRAG_IPV6_OTHER, RTE_ETH_RSS_NONFRAG_IPV6_TCP,
	  RTE_ETH_RSS_NONFRAG_IPV6_UDP },
};

/* The device's types that hash just what the port's do, or 0 if it has none such. */
static uint64_t
device_types(const struct ethdev_device *device)
{
	uint64_t offered = device->info.flow_type_rss_offloads, needed = 0, welcome = 0;
	uint32_t types = device->wishes.rss.types;

	if ((types & (TACK_RSS_INNER | TACK_RSS_INPUTS)) != 0)
		return 0;
	for (const struct family *f = families; f < families + RTE_DIM(families); f++) {
		bool has_both_ports = (types & f->tcp) != 0 && (types & f->udp) != 0;

		needed |= (types & f->tcp) != 0 ? f->device_tcp : 0;
		needed |= (types & f->udp) != 0 ? f->device_udp : 0;
		if ((types & f->ip) == 0)
			continue;
		/* Without the general type, TCP and UDP do not fall back to their addresses. */
		needed |= (offered & f->device_ip) == 0 && has_both_ports ? f->device_rest
									  : f->device_ip;
		welcome |= f->device_rest;
	}
	return (needed & ~offered) == 0 ? needed | (welcome & offered) : 0;
}

/* No input is long enough to reach past the port's key, so a longer key's tail is idle. */
static struct rte_eth_rss_conf
hash_conf(struct ethdev_device *device)
{
	memcpy(device->key, device->wishes.rss.key, TACK_RSS_KEY_SIZE);
	return (struct rte_eth_rss_conf){
		.rss_key = device->key,
		.rss_key_len = device->info.hash_key_size,
		.rss_hf = device_types(device),
	};
}

void
ethdev_configure_rss(struct ethdev_device *device, struct rte_eth_conf *conf)
{
	device->rss_configured =
		device->info.hash_key_size >= TACK_RSS_KEY_SIZE && device_types(device) != 0;
	if (!device->rss_configured)
		return;
	conf->rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
	conf->rxmode.offloads |= device->info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_RSS_HASH;
	conf->rx_adv_conf.rss_conf = hash_conf(device);
}

/*
 * Mlx5 changes a filter or its RSS by deleting all of its own rules and making new ones, and loses
 * what arrives in between. Meanwhile a rule of ours does what those did, with no filter.
 */
static void
add_catch_all(struct ethdev_device *device)
{
	struct rte_eth_rss_reta_entry64 table[RETA_GROUPS] = { 0 };
	uint8_t key[UINT8_MAX];
	uint16_t queues[TACK_RSS_TABLE_SIZE];
	struct rte_eth_rss_conf hash = { .rss_key = key,
					 .rss_key_len = device->info.hash_key_size };
	struct rte_flow_action_rss rss = { .key = key,
					   .key_len = hash.rss_key_len,
					   .queue = queues };
	const struct rte_flow_item pattern[] = { { .type = RTE_FLOW_ITEM_TYPE_ETH }, { 0 } };
	const struct rte_flow_action actions[] = { { RTE_FLOW_ACTION_TYPE_RSS, &rss }, { 0 } };
	struct rte_eth_dev_info info;
	struct rte_flow_error error;

	if (!ethdev_has(device, ETHDEV_MLX5) || device->catch_all != NULL ||
	    device->rxq_count == 0 || ethdev_is(device, ETHDEV_HALTED))
		return;
	for (unsigned int i = 0; i < RETA_GROUPS; i++)
		table[i].mask = UINT64_MAX;
	if (rte_eth_dev_info_get(device->id, &info) != 0 || info.reta_size > RTE_DIM(queues) ||
	    rte_eth_dev_rss_hash_conf_get(device->id, &hash) != 0 ||
	    rte_eth_dev_rss_reta_query(device->id, table, info.reta_size) != 0)
		return;
	for (unsigned int i = 0; i < info.reta_size; i++)
		queues[i] = table[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE];
	rss.types = hash.rss_hf;
	/* No types would mean the default ones. */
	rss.queue_num = rss.types != 0 ? info.reta_size : 1;
	device->catch_all = rte_flow_create(device->id, &(struct rte_flow_attr){ .ingress = 1 },
					    pattern, actions, &error);
	if (device->catch_all == NULL)
		ETHDEV_LOG(WARNING, device, "it may lose packets while its filters change: %s",
			   rte_strerror(rte_errno));
}

static void
remove_catch_all(struct ethdev_device *device)
{
	struct rte_flow_error error;

	if (device->catch_all != NULL)
		rte_flow_destroy(device->id, device->catch_all, &error);
	device->catch_all = NULL;
}

static bool
hash_is(struct ethdev_device *device, const struct rte_eth_rss_conf *wanted)
{
	uint8_t key[UINT8_MAX] = { 0 };
	struct rte_eth_rss_conf found = { .rss_key = key, .rss_key_len = wanted->rss_key_len };

	return rte_eth_dev_rss_hash_conf_get(device->id, &found) == 0 &&
	       found.rss_hf == wanted->rss_hf && memcmp(key, device->key, TACK_RSS_KEY_SIZE) == 0;
}

static bool
set_hash(struct ethdev_device *device, bool *changed)
{
	struct rte_eth_rss_conf wanted = hash_conf(device);

	*changed = wanted.rss_hf != 0 && !hash_is(device, &wanted);
	if (!*changed)
		return wanted.rss_hf != 0;
	add_catch_all(device);
	return rte_eth_dev_rss_hash_update(device->id, &wanted) == 0 && hash_is(device, &wanted);
}

static bool
table_is(const struct ethdev_device *device, const struct rte_eth_rss_reta_entry64 *wanted,
	 unsigned int size)
{
	struct rte_eth_rss_reta_entry64 found[RETA_GROUPS] = { 0 };
	unsigned int groups = RTE_ALIGN(size, RTE_ETH_RETA_GROUP_SIZE) / RTE_ETH_RETA_GROUP_SIZE;

	for (unsigned int i = 0; i < groups; i++)
		found[i].mask = wanted[i].mask;
	return rte_eth_dev_rss_reta_query(device->id, found, size) == 0 &&
	       memcmp(found, wanted, groups * sizeof(found[0])) == 0;
}

/* Returns whether the device now places every hash as the port's table does. */
static bool
set_table(struct ethdev_device *device, bool new_hash)
{
	struct rte_eth_rss_reta_entry64 wanted[RETA_GROUPS] = { 0 };
	const struct tack_rss *rss = &device->wishes.rss;
	struct rte_eth_dev_info info;
	unsigned int size;
	bool exact = true;

	/* Some drivers size the table by the number of queues. */
	if (rte_eth_dev_info_get(device->id, &info) != 0)
		return false;
	size = info.reta_size;
	if (!rte_is_power_of_2(size) || size > MAX_RETA_SIZE)
		return false;
	device->rail->rss_entries = size;
	for (unsigned int i = 0; i < size; i++) {
		struct rte_eth_rss_reta_entry64 *group = &wanted[i / RTE_ETH_RETA_GROUP_SIZE];
		uint16_t queue = device->wishes.spreads ? rss->table[i % TACK_RSS_TABLE_SIZE] : 0;

		group->mask |= RTE_BIT64(i % RTE_ETH_RETA_GROUP_SIZE);
		group->reta[i % RTE_ETH_RETA_GROUP_SIZE] = queue % device->rxq_count;
	}
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		exact &= rss->table[i] == rss->table[i % size] && rss->table[i] < device->rxq_count;
	/* Mlx5 reads a new hash back at once, but uses it only once it has been given a table. */
	if (!new_hash && table_is(device, wanted, size))
		return exact;
	add_catch_all(device);
	rte_eth_dev_rss_reta_update(device->id, wanted, size);
	return exact && table_is(device, wanted, size);
}

/* Returns what the device now does as the port would. */
static int
set_rss(struct ethdev_device *device)
{
	bool changed, hashes, places;

	if (!device->rss_configured || device->rxq_count == 0)
		return 0;
	hashes = set_hash(device, &changed);
	places = set_table(device, changed);
	return !hashes ? 0 : TACK_JOB_HASH | (places ? TACK_JOB_QUEUE : 0);
}

static void
give_address(struct ethdev_device *device, struct rte_ether_addr address)
{
	if (rte_is_same_ether_addr(&address, &device->address) ||
	    !rte_is_valid_assigned_ether_addr(&address))
		return;
	add_catch_all(device);
	if (rte_eth_dev_default_mac_addr_set(device->id, &address) == 0)
		device->address = address;
}

/* A device that keeps its own address is made promiscuous instead. */
void
ethdev_set_address(struct ethdev_device *device)
{
	give_address(device, device->settings.address);
}

static void
set_modes(struct ethdev_device *device, bool promiscuous, bool all_multicast)
{
	int ret;

	if (rte_eth_promiscuous_get(device->id) == promiscuous &&
	    rte_eth_allmulticast_get(device->id) == all_multicast)
		return;
	add_catch_all(device);
	ret = promiscuous ? rte_eth_promiscuous_enable(device->id)
			  : rte_eth_promiscuous_disable(device->id);
	/* A driver without these modes filters nothing. */
	if (promiscuous && ret != 0 && ret != -ENOTSUP)
		ETHDEV_LOG(WARNING, device, "it may miss packets for other addresses: %s",
			   rte_strerror(-ret));
	ret = all_multicast ? rte_eth_allmulticast_enable(device->id)
			    : rte_eth_allmulticast_disable(device->id);
	if (all_multicast && ret != 0 && ret != -ENOTSUP)
		ETHDEV_LOG(WARNING, device, "it may miss multicast packets: %s",
			   rte_strerror(-ret));
}

static void
set_filters(struct ethdev_device *device)
{
	const struct ethdev_wishes *wishes = &device->wishes;
	bool has_them_all = wishes->addresses == 0 ||
			    (wishes->addresses == 1 &&
			     rte_is_same_ether_addr(&wishes->address, &device->address));

	set_modes(device, wishes->promiscuous || !has_them_all, wishes->all_multicast);
}

/* The peer should see the link go too; the blocks hold it down for a driver that cannot. */
void
ethdev_hold_link_down(struct ethdev_device *device, bool down)
{
	if (down && !device->holds_link_down)
		device->holds_link_down = rte_eth_dev_set_link_down(device->id) == 0;
	else if (!down && device->holds_link_down)
		device->holds_link_down = rte_eth_dev_set_link_up(device->id) != 0;
}

void
ethdev_apply(struct ethdev_device *device, bool rss)
{
	ethdev_set_address(device);
	set_filters(device);
	if (rss)
		set_rss(device);
	remove_catch_all(device);
	ethdev_hold_link_down(device, !device->settings.enabled);
}

void
ethdev_restore_filters(struct ethdev_device *device)
{
	give_address(device, device->rail->address);
	set_modes(device, device->was_promiscuous, device->was_all_multicast);
}

static void
note_wishes(struct ethdev_wishes *wishes, const struct tack_steering *table)
{
	const unsigned int unfiltered = TACK_FILTER_PROMISCUOUS | TACK_FILTER_ISOLATED;

	*wishes = (struct ethdev_wishes){
		.rss = table->rss[0],
		.spreads = table->rss[0].types != 0 && tack_device_may_spread(table),
		.promiscuous = (table->filters & unfiltered) != 0,
		.all_multicast = (table->filters & (unfiltered | TACK_FILTER_ALL_MULTICAST)) != 0 ||
				 table->multicast_count > 0,
	};
	for (unsigned int i = 0; i < TACK_MAX_ADDRESSES; i++) {
		if (rte_is_zero_ether_addr(&table->addresses[i]))
			continue;
		wishes->address = table->addresses[i];
		wishes->addresses++;
	}
}

int
ethdev_steer(struct ethdev_device *device, const struct tack_steering *table, bool queues)
{
	int steers = table->queue_count <= 1 ? TACK_JOB_QUEUE : 0;
	const unsigned int actions = table->rule_actions;
	int taken;

	note_wishes(&device->wishes, table);
	if (ethdev_is(device, ETHDEV_IDLE))
		return steers;
	set_filters(device);
	taken = set_rss(device);
	remove_catch_all(device);
	if ((actions & TACK_ACTION_RSS) != 0)
		return steers;
	if ((device->info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_RSS_HASH) == 0)
		taken &= ~TACK_JOB_HASH;
	if (!queues || (actions & TACK_ACTION_QUEUE) != 0)
		taken &= ~TACK_JOB_QUEUE;
	return steers | taken;
}
