/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Framing of a link's messages. */

#include "shm_message.h"

size_t
shm_message_size(const struct shm_message *message)
{
	const size_t header = offsetof(struct shm_message, hello);

	switch (message->type) {
	case SHM_STEERING_SET:
	case SHM_READY:
		return header;
	case SHM_STEERING:
	case SHM_MAPPED:
	case SHM_WAKE:
		return header + sizeof(uint32_t);
	case SHM_HELLO:
		return header + sizeof(message->hello);
	case SHM_ADDRESS:
		return header + sizeof(message->address);
	case SHM_RINGS:
		return header + sizeof(message->rings);
	case SHM_UNMAP:
		return header + sizeof(message->unmap);
	case SHM_MAP:
		return offsetof(struct shm_message, map.files) +
		       message->map.count * sizeof(message->map.files[0]);
	default:
		return 0;
	}
}

int
shm_message_send(int socket, struct shm_message *message, const int *fds, unsigned int count)
{
	message->magic = SHM_MAGIC;
	message->version = SHM_VERSION;
	return tack_shm_send(socket, message, shm_message_size(message), fds, count);
}
