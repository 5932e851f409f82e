/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The card's own counters, and the packets that it drops without a CQE. It counts for the whole
 * function, not by queue.
 * Control side, with the device's lock.
 */

#include <stdlib.h>
#include <string.h>

#include <rte_cycles.h>

#include "cx_rx.h"
#include "cx_tx.h"

/* So many readings of the port's counters may come at once; after them, one a second. */
#define PROMPT_READINGS 4

static const enum tack_rx_drop rx_reasons[] = {
	[CX_RX_DISCARDS] = TACK_RX_DROP_NO_BUFFER,
	[CX_RX_BEYOND_MTU] = TACK_RX_DROP_TOO_LONG,
	[CX_RX_BEYOND_BUFFERS] = TACK_RX_DROP_TOO_LONG,
	[CX_RX_BAD_CRC] = TACK_RX_DROP_DEVICE_ERROR,
};

static void
count(const struct cx_device *device, enum tack_rx_drop reason, uint64_t packets)
{
	if (device->rq_count > 0)
		tack_count_drops(&device->rqs[0]->rxq->counters.drops[reason], packets);
}

/* How many of these no burst has counted from a completion; see cx_too_long_is_news. */
static uint64_t
uncompleted(struct cx_device *device, int64_t packets)
{
	int64_t lead = atomic_fetch_add(&device->too_long_lead, packets);

	return lead >= 0 ? packets : RTE_MAX(lead + packets, 0);
}

static void
count_on_port(struct cx_device *device, enum cx_counter counter, uint64_t packets)
{
	if (device->has_counted)
		device->rail->card_counters[counter] += packets;
	if (counter == CX_RX_BEYOND_BUFFERS && device->rq_count > 0)
		packets = uncompleted(device, (int64_t)packets);
	if (counter < RTE_DIM(rx_reasons))
		count(device, rx_reasons[counter], packets);
	else if (counter < CX_RX_PACKETS && device->sq_count > 0)
		tack_count_drops(&device->sqs[0]->txq->counters.drops[TACK_TX_DROP_FLUSHED],
				 packets);
}

static void
count_out_of_buffer(struct cx_device *device)
{
	uint32_t now; /* the card's counter wraps at 32 bits */
	const char *folder = device->context->device->ibdev_path;
	char text[32];

	/* In switchdev mode it is the device's, and not its port's. */
	if (!tack_topo_read_line(folder, "ports/1/hw_counters/out_of_buffer", text, sizeof(text)) &&
	    !tack_topo_read_line(folder, "hw_counters/out_of_buffer", text, sizeof(text)))
		return;
	now = (uint32_t)strtoull(text, NULL, 10);
	count(device, TACK_RX_DROP_NO_BUFFER, now - device->out_of_buffer);
	if (device->has_counted)
		device->rail->card_counters[CX_OUT_OF_BUFFER] += now - device->out_of_buffer;
	device->out_of_buffer = now;
}

void
cx_count_card_drops(struct cx_device *device)
{
	uint64_t now[CX_ETHTOOL_COUNTERS];

	if (device->removed)
		return;
	count_out_of_buffer(device);
	memcpy(now, device->port_counters, sizeof(now));
	cx_netdev_counters(&device->netdev, &device->counter_index,
			   tack_connectx_kind.card_counters, now, CX_ETHTOOL_COUNTERS);
	for (unsigned int i = 0; i < CX_ETHTOOL_COUNTERS; i++) {
		/* A reset of the card starts them again from 0. */
		if (now[i] > device->port_counters[i])
			count_on_port(device, i, now[i] - device->port_counters[i]);
		device->port_counters[i] = now[i];
	}
	device->has_counted = true;
}

/* A reading of the port's counters takes dozens of firmware commands, under a kernel lock. */
void
cx_poll_card_drops(struct cx_device *device)
{
	uint64_t now = rte_get_timer_cycles(), second = rte_get_timer_hz();

	if (device->readings_paid < now + (PROMPT_READINGS - 1) * second) {
		device->readings_paid = RTE_MAX(device->readings_paid, now) + second;
		cx_count_card_drops(device);
	} else if (!device->removed) {
		count_out_of_buffer(device);
	}
}
