/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ethdev operations that only ask the rails' cards. Any thread; each takes the port's lock. */

#ifndef TACK_CARD_H
#define TACK_CARD_H

#include <ethdev_driver.h>

int tack_firmware_get(struct rte_eth_dev *dev, char *version, size_t size);
int tack_pause_get(struct rte_eth_dev *dev, struct rte_eth_fc_conf *conf);
int tack_pause_set(struct rte_eth_dev *dev, struct rte_eth_fc_conf *conf);

#endif /* TACK_CARD_H */
