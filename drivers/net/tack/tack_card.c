/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The cards' firmware and pause frames. Any thread; each operation takes the port's lock. */

#include <rte_string_fns.h>

#include "tack_card.h"
#include "tack_lock.h"

#define SEPARATOR ", "

/* Each different version once, in the order of the rails. */
int
tack_firmware_get(struct rte_eth_dev *dev, char *version, size_t size)
{
	struct tack_port *port = tack_port_lock(dev);
	char all[TACK_MAX_RAILS * (TACK_FIRMWARE_SIZE + sizeof(SEPARATOR))];
	size_t length = 0;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		const char *own = port->rails[i].rail.firmware;
		unsigned int first = 0;

		while (strcmp(port->rails[first].rail.firmware, own) != 0)
			first++;
		if (first == i && own[0] != '\0')
			length += sprintf(all + length, "%s%s", length > 0 ? SEPARATOR : "", own);
	}
	tack_port_unlock(port);
	if (length == 0)
		return -ENOTSUP;
	if (length >= size)
		return (int)length + 1;
	memcpy(version, all, length + 1);
	return 0;
}

/* The rails whose devices are still there, or none unless all of those have pause frames. */
static uint32_t
pausing_rails(const struct tack_port *port)
{
	uint32_t rails = 0;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		if (port->rails[i].state.removed)
			continue;
		if (port->rails[i].rail.ops->get_pause == NULL)
			return 0;
		rails |= RTE_BIT32(i);
	}
	return rails;
}

static int
read_pause(struct tack_port *port, uint32_t rails, enum rte_eth_fc_mode *modes)
{
	int ret = rails != 0 ? 0 : -ENOTSUP;

	for (; rails != 0 && ret == 0; rails &= rails - 1) {
		struct tack_rail *rail = &port->rails[rte_bsf32(rails)].rail;

		ret = rail->ops->get_pause(rail, &modes[rte_bsf32(rails)]);
	}
	return ret;
}

/* Returns the rails that it has changed, which are all unless *ret is set. */
static uint32_t
write_pause(struct tack_port *port, uint32_t rails, const enum rte_eth_fc_mode *modes, int *ret)
{
	uint32_t done = 0;

	for (*ret = 0; rails != 0 && *ret == 0; rails &= rails - 1) {
		struct tack_rail *rail = &port->rails[rte_bsf32(rails)].rail;

		*ret = rail->ops->set_pause(rail, modes[rte_bsf32(rails)]);
		done |= *ret == 0 ? RTE_BIT32(rte_bsf32(rails)) : 0;
	}
	return done;
}

/* A way counts as on only if it is on every rail. */
int
tack_pause_get(struct rte_eth_dev *dev, struct rte_eth_fc_conf *conf)
{
	struct tack_port *port = tack_port_lock(dev);
	enum rte_eth_fc_mode modes[TACK_MAX_RAILS];
	uint32_t rails = pausing_rails(port);
	int ret = read_pause(port, rails, modes);

	tack_port_unlock(port);
	if (ret != 0)
		return ret;
	*conf = (struct rte_eth_fc_conf){ .mode = RTE_ETH_FC_FULL };
	for (; rails != 0; rails &= rails - 1)
		conf->mode &= modes[rte_bsf32(rails)];
	return 0;
}

/* The card keeps its own thresholds and times. */
int
tack_pause_set(struct rte_eth_dev *dev, struct rte_eth_fc_conf *conf)
{
	struct tack_port *port = tack_port_lock(dev);
	enum rte_eth_fc_mode old[TACK_MAX_RAILS], wanted[TACK_MAX_RAILS];
	uint32_t rails = pausing_rails(port);
	int ret = read_pause(port, rails, old), ignored;

	if (ret == 0 && (conf->autoneg != 0 || conf->mac_ctrl_frame_fwd != 0 ||
			 (unsigned int)conf->mode > RTE_ETH_FC_FULL)) {
		TACK_PORT_LOG(ERR, port,
			      "pause can only be turned on or off each way, with no autoneg or "
			      "mac_ctrl_frame_fwd");
		ret = -EINVAL;
	}
	for (unsigned int i = 0; i < TACK_MAX_RAILS; i++)
		wanted[i] = conf->mode;
	if (ret == 0) {
		rails = write_pause(port, rails, wanted, &ret);
		if (ret != 0)
			write_pause(port, rails, old, &ignored);
	}
	tack_port_unlock(port);
	return ret;
}
