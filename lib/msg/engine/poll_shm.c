/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The shared-memory transport's poll, with the short cut for small messages. For the engine. */

#include "quick.h"
#include "shm/shm_poll.h"

static inline bool
take_quickly(struct endpoint *endpoint, const struct packet *packet)
{
	return receive_quickly(context_of(endpoint), packet);
}

bool
tmsg_shm_poll(struct endpoint *self)
{
	return shm_poll(self, take_quickly);
}
