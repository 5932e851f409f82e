/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Framing of a link's messages. For any thread. */

#include "link_message.h"

size_t
link_message_size(const struct link_message *message)
{
	const size_t header = offsetof(struct link_message, hello);

	switch (message->type) {
	case LINK_STEERING_SET:
	case LINK_READY:
		return header;
	case LINK_STEERING:
	case LINK_MAPPED:
	case LINK_WAKE:
		return header + sizeof(uint32_t);
	case LINK_HELLO:
		return header + sizeof(message->hello);
	case LINK_ADDRESS:
		return header + sizeof(message->address);
	case LINK_RINGS:
		return header + sizeof(message->rings);
	case LINK_UNMAP:
		return header + sizeof(message->unmap);
	case LINK_MAP:
		return offsetof(struct link_message, map.files) +
		       message->map.count * sizeof(message->map.files[0]);
	default:
		return 0;
	}
}

int
link_message_send(int socket, struct link_message *message, const int *fds, unsigned int count)
{
	message->magic = LINK_MAGIC;
	message->version = LINK_VERSION;
	return tack_shm_send(socket, message, link_message_size(message), fds, count);
}
