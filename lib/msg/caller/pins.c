/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Buffers that stay registered with the NICs. The caller's thread only. */

#include "caller.h"

struct range {
	void *start;
	size_t length;
};

static int
pin(struct tack_msg *msg, void *argument)
{
	const struct range *range = argument;

	return msg->transport->pin == NULL
		       ? 0
		       : msg->transport->pin(&msg->endpoint, range->start, range->length);
}

static int
unpin(struct tack_msg *msg, void *start)
{
	return msg->transport->unpin == NULL ? 0 : msg->transport->unpin(&msg->endpoint, start);
}

int
tack_msg_pin(struct tack_msg *msg, void *buffer, size_t length)
{
	int error;

	if (buffer == NULL || length == 0)
		return tmsg_fail(-EINVAL, "there is no buffer to pin");
	error = call_engine(msg, pin, &(struct range){ buffer, length });
	if (error != 0 && !msg->inherited)
		tmsg_fail_system(error, "cannot register the buffer (see ulimit -l)");
	return error;
}

int
tack_msg_unpin(struct tack_msg *msg, void *buffer)
{
	int error = call_engine(msg, unpin, buffer);

	return error == -ENOENT ? tmsg_fail(error, "no pinned buffer starts there") : error;
}
