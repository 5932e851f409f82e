/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creating and destroying windows. The caller's thread only. */

#include <stdlib.h>

#include "caller.h"
#include "metadata.h"

struct part_info {
	uint64_t size;
	uint64_t flags;
};

/* The tag is 0 while a window is being made, and its key when it is destroyed. */
static int
run_own(struct tack_msg *msg, struct tack_msg_op *op, uint32_t tag)
{
	op->flags = OP_OWN;
	op->tag = tag;
	return msg->inherited ? tmsg_fail_inherited() : tmsg_run(msg, op);
}

static int
gather(struct tack_msg *msg, const void *mine, size_t size, void *all)
{
	struct tack_msg_op op;

	tack_msg_prep_allgather(&op, all, mine, size);
	return run_own(msg, &op, 0);
}

static int
agree(struct tack_msg *msg, int status)
{
	int statuses[TACK_MSG_MAX_RANKS];
	int error = gather(msg, &status, sizeof(status), statuses);

	return error != 0 ? error : tmsg_first_failure(&msg->wireup, statuses);
}

static int
publish(struct tack_msg *msg, void *created)
{
	struct tack_msg_window *window = created;

	LIST_INSERT_HEAD(&msg->engine.windows, window, in_engine);
	return 0;
}

static int
withdraw(struct tack_msg *msg, void *idle)
{
	struct tack_msg_window *window = idle;

	LIST_REMOVE(window, in_engine);
	msg->transport->window_free(&msg->endpoint, &window->memory);
	free(window);
	return 0;
}

/*
 * After a death the survivors cannot meet, so one may still be using the window. A NIC would cut it
 * off for that, so a part that it reaches by the transport stays until the context is closed.
 * A dma-buf cannot: its owner may put it to another use, which a late write would spoil.
 */
static int
abandon(struct tack_msg *msg, void *idle)
{
	struct tack_msg_window *window = idle;

	if (msg->engine.group.lost != 0 && own_part(window) != NULL &&
	    msg->transport->access != NULL)
		return 0;
	return withdraw(msg, window);
}

static int
learn_parts(struct tack_msg_window *window, size_t size, unsigned int flags)
{
	struct part_info mine = { size, flags }, infos[TACK_MSG_MAX_RANKS] = { 0 };
	int error = gather(window->msg, &mine, sizeof(mine), infos);

	for (int peer = 0; peer < window->msg->size && error == 0; peer++) {
		if (infos[peer].size > MAX_PART_SIZE)
			return tmsg_fail(-EINVAL, "rank %d asks for a window above 1 TiB", peer);
		if ((infos[peer].flags & ~(uint64_t)TACK_MSG_WINDOW_TUNNEL) != 0)
			return tmsg_fail(-EINVAL, "rank %d gives unknown window flags", peer);
		window->parts[peer].size = infos[peer].size;
		window->parts[peer].extent =
			tmsg_whole_pages(infos[peer].size) +
			tmsg_whole_pages(metadata_size(window->msg, infos[peer].size));
		window->parts[peer].tunnels = infos[peer].flags != 0;
	}
	return error;
}

static int
attach(struct tack_msg_window *window)
{
	struct part_address mine = { 0 }, all[TACK_MSG_MAX_RANKS] = { 0 };
	struct tack_msg *msg = window->msg;
	int error =
		agree(msg, msg->transport->window_prepare(&msg->endpoint, &window->memory, &mine));

	if (error == 0)
		error = gather(msg, &mine, sizeof(mine), all);
	for (int peer = 0; peer < msg->size && error == 0; peer++)
		window->parts[peer].address = all[peer];
	return msg->transport->window_connect(&msg->endpoint, &window->memory, error);
}

static int
create(struct tack_msg *msg, size_t size, struct tack_msg_dmabuf *dmabuf, unsigned int flags,
       struct tack_msg_window **window)
{
	struct tack_msg_window *new = calloc(1, sizeof(*new) + msg->size * sizeof(new->parts[0]));
	int error;

	*window = NULL;
	if (msg->endpoint.alone) {
		free(new);
		return tmsg_fail(-ENOTSUP, "windows need a job");
	}
	if (new == NULL)
		return agree(msg, tmsg_fail_system(-ENOMEM, "cannot create a window"));
	new->msg = msg;
	new->memory.parts = new->parts;
	new->memory.dmabuf = dmabuf;
	new->memory.on_device = dmabuf != NULL;
	TAILQ_INIT(&new->held);
	error = agree(msg, 0);
	if (error == 0)
		error = learn_parts(new, size, flags);
	if (error != 0) {
		free(new);
		return error;
	}
	/* Only now is it certain that all ranks count this window. */
	new->key = ++msg->caller.window_keys;
	error = attach(new);
	new->memory.dmabuf = NULL;
	/* Our engine must know the window before any peer can return and use it. */
	call_engine(msg, publish, new);
	error = agree(msg, error);
	if (error != 0)
		call_engine(msg, abandon, new);
	else
		*window = new;
	return error;
}

int
tack_msg_window_create(struct tack_msg *msg, size_t size, unsigned int flags,
		       struct tack_msg_window **window)
{
	return create(msg, size, NULL, flags, window);
}

static int
check_dmabuf(const struct tack_msg *msg, const struct tack_msg_dmabuf *memory, unsigned int flags)
{
	if (memory == NULL || memory->size == 0 || memory->offset % tmsg_whole_pages(1) != 0)
		return tmsg_fail(-EINVAL, "a dma-buf needs a size, and an offset of whole pages");
	if (maps_all_parts(msg))
		return tmsg_fail(-ENOTSUP, "only a NIC can reach a dma-buf; use transport=verbs");
	if ((flags & TACK_MSG_WINDOW_TUNNEL) != 0 &&
	    (msg->endpoint.offloads & TACK_MSG_CARD_ATOMICS) == 0)
		return tmsg_fail(-ENOTSUP, "tunneled atomics on a dma-buf need card_atomics=1 "
					   "and cards that have it");
	return 0;
}

int
tack_msg_window_create_dmabuf(struct tack_msg *msg, struct tack_msg_dmabuf *memory,
			      unsigned int flags, struct tack_msg_window **window)
{
	int error = check_dmabuf(msg, memory, flags);

	*window = NULL;
	if (error != 0)
		return agree(msg, error);
	memory->data_direct = 0;
	return create(msg, memory->size, memory, flags, window);
}

int
tack_msg_window_destroy(struct tack_msg_window *window)
{
	struct tack_msg_op op;
	struct tack_msg *msg;
	int error;

	if (window == NULL)
		return 0;
	if (window->users != 0)
		return tmsg_fail(-EBUSY, "unfinished operations or stores use the window");
	msg = window->msg;
	/* These fail if a rank is gone, which is no reason to keep the window. */
	tack_msg_prep_fence(&op, window);
	tack_msg_run(msg, &op, NULL);
	tack_msg_prep_barrier(&op);
	error = run_own(msg, &op, window->key);
	/* Any other error comes from a rank that is in another collective. */
	if (error != 0 && error != -ECONNRESET && error != -EPROTO && error != -EIO)
		return error;
	return call_engine(msg, error == 0 ? withdraw : abandon, window);
}

void
tmsg_windows_free(struct tack_msg *msg)
{
	struct tack_msg_window *window, *next;

	for (window = LIST_FIRST(&msg->engine.windows); window != NULL; window = next) {
		next = LIST_NEXT(window, in_engine);
		withdraw(msg, window);
	}
}

void *
tack_msg_window_base(const struct tack_msg_window *window)
{
	return own_part(window);
}

size_t
tack_msg_window_size(const struct tack_msg_window *window, int peer)
{
	return peer >= 0 && peer < window->msg->size ? window->parts[peer].size : 0;
}

int
tack_msg_window_pointer(struct tack_msg_window *window, int peer, void **pointer)
{
	struct tack_msg *msg = window->msg;
	int error = msg->inherited ? tmsg_fail_inherited() : tack_msg_peer_status(msg, peer);

	*pointer = NULL;
	if (error != 0)
		return error;
	*pointer = peer == msg->rank ? own_part(window) : window->parts[peer].mapped;
	if (*pointer == NULL)
		return tmsg_fail(-ENOTSUP,
				 "rank %d's part cannot be mapped over %s; use puts and gets, or "
				 "tack_msg_window_view()",
				 peer, msg->transport->name);
	return 0;
}

/* A mapping keeps all the rules of a view. */
int
tack_msg_window_view(struct tack_msg_window *window, int peer, void **view)
{
	struct tack_msg *msg = window->msg;
	int error = tack_msg_window_pointer(window, peer, view);

	return error == -ENOTSUP
		       ? msg->transport->window_view(&msg->endpoint, &window->memory, peer, view)
		       : error;
}
