/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Changes of MTU, link, compression and Rx offloads. Control side, with the device's lock. */

#include "cx_rx.h"
#include "cx_tx.h"

/* The card would discard what it has not yet sent. cx_update_link() opens the queues again. */
static void
finish_sending(struct cx_device *device)
{
	for (uint16_t i = 0; i < device->sq_count; i++)
		cx_gate_set(&device->sqs[i]->queue, CX_GATE_DOWN, true);
	device->rail->host->quiesce(device->rail);
	cx_sqs_drain(device->sqs, device->sq_count, false);
}

/* Brings the device from the `old` settings to its present ones. */
static int
follow_settings(struct cx_device *device, const struct tack_rail_settings *old)
{
	const struct tack_rail_settings *settings = &device->settings;
	int ret = 0;

	if (device->sq_count > 0 && (settings->mtu < old->mtu || settings->enabled < old->enabled))
		finish_sending(device);
	if (settings->mtu != old->mtu)
		ret = cx_change_mtu(device, settings->mtu);
	if (ret == 0 && settings->enabled != old->enabled)
		ret = cx_change_enabled(device, settings->enabled);
	if (ret == 0 && device->rq_count > 0)
		ret = cx_rqs_follow_settings(device);
	return ret;
}

int
cx_settings_change(struct cx_device *device, const struct tack_rail_settings *settings)
{
	const struct tack_rail_settings old = device->settings;
	int ret;

	device->settings = *settings;
	/* The port's other rails must still be free to change. */
	if (device->removed)
		return 0;
	ret = follow_settings(device, &old);
	if (ret != 0 && old.mtu != 0) {
		device->settings = old;
		follow_settings(device, settings);
	}
	cx_update_link(device);
	return ret;
}
