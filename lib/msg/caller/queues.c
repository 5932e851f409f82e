/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creating and destroying work queues. The caller's thread only. */

#include <stdlib.h>

#include "caller.h"

int
tack_msg_queue_create(struct tack_msg *msg, struct tack_msg_queue **queue)
{
	*queue = malloc(sizeof(**queue));
	if (*queue == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a queue");
	tmsg_queue_init(*queue, msg);
	LIST_INSERT_HEAD(&msg->caller.queues, *queue, in_context);
	return 0;
}

int
tack_msg_queue_destroy(struct tack_msg_queue *queue)
{
	if (queue == NULL)
		return 0;
	if (queue->users != 0)
		return tmsg_fail(-EBUSY, "the queue has unfinished items, or items wait on it");
	call_engine(queue->msg, tmsg_queue_forget, queue);
	LIST_REMOVE(queue, in_context);
	free(queue);
	return 0;
}

uint64_t
tack_msg_queue_completed(const struct tack_msg_queue *queue)
{
	/* Acquires what retire_items() released. */
	return atomic_load_explicit(&queue->completed, memory_order_acquire);
}
