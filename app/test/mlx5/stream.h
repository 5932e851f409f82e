/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A numbered stream of packets from A to B, checked as it arrives. For one thread. */

#ifndef TEST_MLX5_STREAM_H
#define TEST_MLX5_STREAM_H

#include "rig.h"

struct stream {
	struct spec spec; /* of every packet, but for its number and length */
	uint32_t lengths; /* the payload varies over this many */
	uint16_t rx_burst;
	bool lossy; /* numbers may be missing, but never out of order */
	/* Makes a packet, if the rig's pool is not to. */
	struct rte_mbuf *(*make)(const struct spec *spec);

	uint32_t sent;
	uint32_t received;
	uint32_t next; /* the least number that may arrive */
};

extern const struct CMUnitTest ring_tests[], memory_tests[], steering_tests[], card_tests[],
	doorbell_tests[], holding_tests[], change_tests[], header_tests[], fault_tests[];
extern const struct CMUnitTest dmabuf_tests[], stride_tests[];

/* Changes the running cxsim, or skips the test on a card. */
void inject(const char *option);
struct cx_device *device_of(enum end end);
/* Whether the command line asks for striding queues. */
bool always_striding(void);
/* Skips the test if so, since they post no mbufs. */
void need_posted_mbufs(void);

struct stream stream_of(uint32_t shortest, uint32_t longest);
/* Offers one burst, and returns how many packets the port took. */
uint16_t stream_offer(struct stream *stream, uint16_t count);
/* Checks a packet, but does not free it. */
void stream_check(struct stream *stream, const struct rte_mbuf *pkt);
/* Takes what has arrived. Returns whether every packet has now come or been counted as lost. */
bool stream_poll(struct stream *stream);
/* Sends so many packets, never more than an Rx ring holds at once, and waits for them. */
void stream_run(struct stream *stream, uint32_t count, uint16_t burst);
/* Sends so many packets, and waits until they are all in B's first ring. */
void stream_park(struct stream *stream, uint16_t count);

#endif /* TEST_MLX5_STREAM_H */
