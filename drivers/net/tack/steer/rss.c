/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port's RSS types, key and table. Each operation takes the port's lock. */

#include "rss.h"
#include "edit.h"
#include "tack_lock.h"

uint32_t
tack_rss_types(uint64_t offloads)
{
	static const struct {
		uint64_t offloads;
		enum tack_rss_type type;
	} types[] = {
		{ RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_OTHER,
		  TACK_RSS_IPV4 },
		{ RTE_ETH_RSS_NONFRAG_IPV4_TCP, TACK_RSS_IPV4_TCP },
		{ RTE_ETH_RSS_NONFRAG_IPV4_UDP, TACK_RSS_IPV4_UDP },
		{ RTE_ETH_RSS_IPV6 | RTE_ETH_RSS_FRAG_IPV6 | RTE_ETH_RSS_NONFRAG_IPV6_OTHER |
			  RTE_ETH_RSS_IPV6_EX,
		  TACK_RSS_IPV6 },
		{ RTE_ETH_RSS_NONFRAG_IPV6_TCP | RTE_ETH_RSS_IPV6_TCP_EX, TACK_RSS_IPV6_TCP },
		{ RTE_ETH_RSS_NONFRAG_IPV6_UDP | RTE_ETH_RSS_IPV6_UDP_EX, TACK_RSS_IPV6_UDP },
		{ RTE_ETH_RSS_NONFRAG_IPV4_SCTP, TACK_RSS_IPV4_SCTP },
		{ RTE_ETH_RSS_NONFRAG_IPV6_SCTP, TACK_RSS_IPV6_SCTP },
		{ RTE_ETH_RSS_ESP, TACK_RSS_ESP },
	};
	uint32_t found = 0;

	for (size_t i = 0; i < RTE_DIM(types); i++)
		if ((offloads & types[i].offloads) != 0)
			found |= types[i].type;
	if (found == 0)
		return 0;
	if ((offloads & RTE_ETH_RSS_LEVEL_MASK) == RTE_ETH_RSS_LEVEL_INNERMOST)
		found |= TACK_RSS_INNER;
	/* To ask for both sides is to ask for neither. */
	offloads = rte_eth_rss_hf_refine(offloads);
	return found | ((offloads & RTE_ETH_RSS_L3_SRC_ONLY) != 0 ? TACK_RSS_NO_DST_IP : 0) |
	       ((offloads & RTE_ETH_RSS_L3_DST_ONLY) != 0 ? TACK_RSS_NO_SRC_IP : 0) |
	       ((offloads & RTE_ETH_RSS_L4_SRC_ONLY) != 0 ? TACK_RSS_NO_DST_PORT : 0) |
	       ((offloads & RTE_ETH_RSS_L4_DST_ONLY) != 0 ? TACK_RSS_NO_SRC_PORT : 0);
}

/* Many applications give a key and leave its length at 0. */
static int
check_key(const struct tack_port *port, const struct rte_eth_rss_conf *conf)
{
	if (conf->rss_key == NULL || conf->rss_key_len == 0 ||
	    conf->rss_key_len == TACK_RSS_KEY_SIZE)
		return 0;
	TACK_PORT_LOG(ERR, port, "an RSS key has %u bytes, not %u", TACK_RSS_KEY_SIZE,
		      conf->rss_key_len);
	return -EINVAL;
}

static void
set_hash(struct tack_rss *rss, const struct rte_eth_rss_conf *conf)
{
	rss->types = tack_rss_types(conf->rss_hf);
	if (conf->rss_key != NULL)
		memcpy(rss->key, conf->rss_key, sizeof(rss->key));
}

static const struct rte_eth_rss_conf *
configured_rss(const struct tack_port *port)
{
	const struct rte_eth_conf *conf = &port->data->dev_conf;

	return (conf->rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG) != 0 ? &conf->rx_adv_conf.rss_conf
								    : NULL;
}

int
tack_rss_check(const struct tack_port *port)
{
	return configured_rss(port) != NULL ? check_key(port, configured_rss(port)) : 0;
}

void
tack_rss_configure(struct tack_port *port)
{
	struct tack_rss *rss = &port->steering->rss[0];

	tack_rss_init(rss);
	tack_rss_spread(rss, NULL, port->data->nb_rx_queues);
	if (configured_rss(port) != NULL)
		set_hash(rss, configured_rss(port));
}

int
tack_rss_hash_update(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf)
{
	struct tack_edit edit;
	int ret = check_key(tack_port_of(dev), conf);

	if (ret != 0)
		return ret;
	set_hash(&tack_edit_begin(&edit, dev)->rss[0], conf);
	ret = tack_edit_end(&edit);
	if (ret == 0)
		dev->data->dev_conf.rx_adv_conf.rss_conf.rss_hf = conf->rss_hf;
	return ret;
}

int
tack_rss_hash_get(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf)
{
	if (conf->rss_key != NULL && conf->rss_key_len != 0 &&
	    conf->rss_key_len < TACK_RSS_KEY_SIZE)
		return check_key(tack_port_of(dev), conf);

	struct tack_port *port = tack_port_lock(dev);
	const struct tack_rss *rss = &port->steering->rss[0];

	conf->rss_hf = rss->types != 0 ? dev->data->dev_conf.rx_adv_conf.rss_conf.rss_hf : 0;
	conf->rss_key_len = sizeof(rss->key);
	if (conf->rss_key != NULL)
		memcpy(conf->rss_key, rss->key, sizeof(rss->key));
	tack_port_unlock(port);
	return 0;
}

static int
check_size(const struct rte_eth_dev *dev, uint16_t size)
{
	if (size == TACK_RSS_TABLE_SIZE)
		return 0;
	TACK_PORT_LOG(ERR, tack_port_of(dev), "the RSS table has %u entries, not %u",
		      TACK_RSS_TABLE_SIZE, size);
	return -EINVAL;
}

/* Returns NULL for an entry that the caller has not selected. */
static uint16_t *
entry_of(struct rte_eth_rss_reta_entry64 *reta, unsigned int index)
{
	struct rte_eth_rss_reta_entry64 *group = &reta[index / RTE_ETH_RETA_GROUP_SIZE];

	index %= RTE_ETH_RETA_GROUP_SIZE;
	return (group->mask & RTE_BIT64(index)) != 0 ? &group->reta[index] : NULL;
}

int
tack_reta_update(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size)
{
	if (check_size(dev, size) != 0)
		return -EINVAL;

	struct tack_edit edit;
	struct tack_rss *rss = &tack_edit_begin(&edit, dev)->rss[0];

	for (unsigned int i = 0; i < size; i++)
		if (entry_of(reta, i) != NULL)
			rss->table[i] = *entry_of(reta, i);
	return tack_edit_end(&edit);
}

int
tack_reta_query(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size)
{
	if (check_size(dev, size) != 0)
		return -EINVAL;

	struct tack_port *port = tack_port_lock(dev);

	for (unsigned int i = 0; i < size; i++)
		if (entry_of(reta, i) != NULL)
			*entry_of(reta, i) = port->steering->rss[0].table[i];
	tack_port_unlock(port);
	return 0;
}
