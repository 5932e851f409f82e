/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packets that the card drops without a CQE. It counts them for the whole function, not by queue.
 * Control side, with the device's lock.
 */

#include <stdlib.h>
#include <string.h>

#include <rte_cycles.h>

#include "cx_rx.h"
#include "cx_tx.h"

/* So many readings of the port's counters may come at once; after them, one a second. */
#define PROMPT_READINGS 4

enum counter {
	RX_DISCARDS,
	RX_BEYOND_MTU,
	RX_BEYOND_BUFFERS,
	RX_BAD_CRC,
	TX_DISCARDS, /* in a send ring when the link went down */
	TX_ERRORS,   /* in one when the MTU was lowered */
};

/* A virtual function has none of the physical port's. */
static const char *const port_counters[CX_PORT_COUNTERS] = {
	[RX_DISCARDS] = "rx_discards_phy",
	[RX_BEYOND_MTU] = "rx_oversize_pkts_phy",
	[RX_BEYOND_BUFFERS] = "rx_oversize_pkts_buffer",
	[RX_BAD_CRC] = "rx_crc_errors_phy",
	[TX_DISCARDS] = "tx_discards_phy",
	[TX_ERRORS] = "tx_errors_phy",
};
static const enum tack_rx_drop rx_reasons[] = {
	[RX_DISCARDS] = TACK_RX_DROP_NO_BUFFER,
	[RX_BEYOND_MTU] = TACK_RX_DROP_TOO_LONG,
	[RX_BEYOND_BUFFERS] = TACK_RX_DROP_TOO_LONG,
	[RX_BAD_CRC] = TACK_RX_DROP_DEVICE_ERROR,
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
count_port_drops(struct cx_device *device, enum counter counter, uint64_t packets)
{
	if (counter == RX_BEYOND_BUFFERS && device->rq_count > 0)
		packets = uncompleted(device, (int64_t)packets);
	if (counter < RTE_DIM(rx_reasons))
		count(device, rx_reasons[counter], packets);
	else if (device->sq_count > 0)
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
	device->out_of_buffer = now;
}

void
cx_count_card_drops(struct cx_device *device)
{
	uint64_t now[CX_PORT_COUNTERS];

	if (device->removed)
		return;
	count_out_of_buffer(device);
	memcpy(now, device->port_drops, sizeof(now));
	cx_netdev_counters(&device->netdev, &device->counter_index, port_counters, now,
			   CX_PORT_COUNTERS);
	for (unsigned int i = 0; i < CX_PORT_COUNTERS; i++) {
		/* A reset of the card starts them again from 0. */
		if (now[i] > device->port_drops[i])
			count_port_drops(device, i, now[i] - device->port_drops[i]);
		device->port_drops[i] = now[i];
	}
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
