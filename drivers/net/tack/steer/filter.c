/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The address and VLAN filters. Any thread may call the operations; each takes the port's lock. */

#include "filter.h"
#include "edit.h"

static void
turn(struct tack_steering *table, enum tack_filter filter, bool on)
{
	table->filters = on ? table->filters | filter : table->filters & ~filter;
}

static bool
has_offload(const struct tack_port *port, uint64_t offload)
{
	return (port->data->dev_conf.rxmode.offloads & offload) != 0;
}

void
tack_filter_configure(struct tack_port *port)
{
	turn(port->steering, TACK_FILTER_VLAN, has_offload(port, RTE_ETH_RX_OFFLOAD_VLAN_FILTER));
}

static int
set_filter(struct rte_eth_dev *dev, enum tack_filter filter, bool on)
{
	struct tack_edit edit;

	turn(tack_edit_begin(&edit, dev), filter, on);
	return tack_edit_end(&edit);
}

int
tack_promiscuous_enable(struct rte_eth_dev *dev)
{
	return set_filter(dev, TACK_FILTER_PROMISCUOUS, true);
}

int
tack_promiscuous_disable(struct rte_eth_dev *dev)
{
	return set_filter(dev, TACK_FILTER_PROMISCUOUS, false);
}

int
tack_allmulticast_enable(struct rte_eth_dev *dev)
{
	return set_filter(dev, TACK_FILTER_ALL_MULTICAST, true);
}

int
tack_allmulticast_disable(struct rte_eth_dev *dev)
{
	return set_filter(dev, TACK_FILTER_ALL_MULTICAST, false);
}

int
tack_mac_set(struct rte_eth_dev *dev, struct rte_ether_addr *address)
{
	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);
	struct tack_rail_settings settings = edit.port->settings;

	table->addresses[0] = settings.address = *address;
	return tack_edit_end_with_settings(&edit, &settings);
}

int
tack_mac_add(struct rte_eth_dev *dev, struct rte_ether_addr *address, uint32_t index,
	     __rte_unused uint32_t pool)
{
	struct tack_edit edit;

	tack_edit_begin(&edit, dev)->addresses[index] = *address;
	return tack_edit_end(&edit);
}

void
tack_mac_remove(struct rte_eth_dev *dev, uint32_t index)
{
	struct rte_ether_addr none = { { 0 } };

	tack_mac_add(dev, &none, index, 0);
}

int
tack_multicast_set(struct rte_eth_dev *dev, struct rte_ether_addr *list, uint32_t count)
{
	if (count > TACK_MAX_MULTICAST) {
		TACK_PORT_LOG(ERR, tack_port_of(dev),
			      "the multicast list holds %u addresses, not %u; use all-multicast",
			      TACK_MAX_MULTICAST, count);
		return -ENOSPC;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (list == NULL || !rte_is_multicast_ether_addr(&list[i])) {
			TACK_PORT_LOG(ERR, tack_port_of(dev),
				      "entry %u of the list is not a multicast address", i);
			return -EINVAL;
		}
	}

	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);

	for (uint32_t i = 0; i < count; i++)
		table->multicast[i] = list[i];
	table->multicast_count = count;
	return tack_edit_end(&edit);
}

int
tack_vlan_filter_set(struct rte_eth_dev *dev, uint16_t id, int on)
{
	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);

	if (tack_steering_has_vlan(table, id) != (on != 0))
		table->vlans[id / 8] ^= 1 << id % 8;
	return tack_edit_end(&edit);
}

int
tack_vlan_offload_set(struct rte_eth_dev *dev, __rte_unused int mask)
{
	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);
	struct tack_rail_settings settings = edit.port->settings;

	turn(table, TACK_FILTER_VLAN, has_offload(edit.port, RTE_ETH_RX_OFFLOAD_VLAN_FILTER));
	settings.vlan_strip = has_offload(edit.port, RTE_ETH_RX_OFFLOAD_VLAN_STRIP);
	return tack_edit_end_with_settings(&edit, &settings);
}
