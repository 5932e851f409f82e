/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Changes of MTU, link, compression and Rx offloads. Control side, with the device's lock. */

#include "cx_rx.h"

/* A queue that has lost its rings stays paused. */
static void
pause_rx(struct cx_device *device, bool pause)
{
	for (uint16_t i = 0; i < device->rq_count; i++) {
		struct cx_rq *rq = device->rqs[i];

		cx_gate_set(&rq->queue, CX_GATE_PAUSED, pause || rq->wq == NULL);
		if (!pause)
			cx_rq_wake(rq);
	}
	if (pause)
		device->rail->host->quiesce(device->rail);
}

/* Packets that wait are counted as flushed. Until the flows are back, new ones go to the kernel. */
static int
rebuild_rx(struct cx_device *device)
{
	int ret = 0;

	cx_flows_remove(device);
	for (uint16_t i = 0; i < device->rq_count && ret == 0; i++)
		ret = cx_rq_rebuild(device->rqs[i]);
	if (ret != 0)
		return ret;
	ret = cx_flows_apply(device);
	return ret == 0 ? 0 : cx_failed(device->name, "create flows", ret);
}

static int
update_rx(struct cx_device *device)
{
	bool rebuild = device->flows == NULL;
	int ret = 0;

	for (uint16_t i = 0; i < device->rq_count; i++) {
		int needed = cx_rq_needs_rings(device->rqs[i], &device->settings);

		if (needed < 0)
			return needed;
		rebuild |= needed != 0;
	}
	pause_rx(device, true);
	if (rebuild)
		ret = rebuild_rx(device);
	for (uint16_t i = 0; i < device->rq_count && ret == 0; i++)
		ret = cx_rq_update(device->rqs[i]);
	pause_rx(device, false);
	return ret;
}

/* Brings the device from the `old` settings to its present ones. */
static int
follow_settings(struct cx_device *device, const struct tack_rail_settings *old)
{
	const struct tack_rail_settings *settings = &device->settings;
	int ret = 0;

	if (settings->mtu != old->mtu)
		ret = cx_change_mtu(device, settings->mtu);
	if (ret == 0 && settings->enabled != old->enabled)
		ret = cx_change_enabled(device, settings->enabled);
	if (ret == 0 && device->rq_count > 0)
		ret = update_rx(device);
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
