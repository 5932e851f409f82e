/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packets that the card drops without a CQE. It counts them for the whole function, not by queue.
 * Control side, with the device's lock.
 */

#include <stdlib.h>
#include <string.h>

#include "cx_rx.h"
#include "cx_tx.h"

/* A virtual function has none of these. */
static const char *const port_counters[CX_PORT_COUNTERS] = {
	"rx_discards_phy",   "rx_oversize_pkts_phy",
	"rx_crc_errors_phy", "tx_discards_phy", /* in a send ring when the link went down */
	"tx_errors_phy",			/* in one when the MTU was lowered */
};
static const enum tack_rx_drop rx_reasons[] = {
	TACK_RX_DROP_NO_BUFFER,
	TACK_RX_DROP_TOO_LONG,
	TACK_RX_DROP_DEVICE_ERROR,
};

static void
count(const struct cx_device *device, enum tack_rx_drop reason, uint64_t packets)
{
	if (device->rq_count > 0)
		tack_count_drops(&device->rqs[0]->rxq->counters.drops[reason], packets);
}

static void
count_port_drops(const struct cx_device *device, unsigned int counter, uint64_t packets)
{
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
	char text[32];

	if (!cx_read_text(device->context->device->ibdev_path, "ports/1/hw_counters/out_of_buffer",
			  text, sizeof(text)))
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
	cx_netdev_counters(&device->netdev, port_counters, now, CX_PORT_COUNTERS);
	for (unsigned int i = 0; i < CX_PORT_COUNTERS; i++) {
		/* A reset of the card starts them again from 0. */
		if (now[i] > device->port_drops[i])
			count_port_drops(device, i, now[i] - device->port_drops[i]);
		device->port_drops[i] = now[i];
	}
}
