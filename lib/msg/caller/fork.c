/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A context belongs to the process that opened it: peers and NICs read that process's memory, and
 * a child has none of its threads. So a child's copy refuses work, and keeps no rank alive.
 * Any thread may call these.
 */

#include "caller.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tack_msg) contexts;

static void
lock_contexts(void)
{
	pthread_mutex_lock(&lock);
}

static void
unlock_contexts(void)
{
	pthread_mutex_unlock(&lock);
}

static void
mark_inherited(void)
{
	struct tack_msg *msg;

	LIST_FOREACH(msg, &contexts, in_process) {
		msg->inherited = true;
		msg->transport->after_fork(&msg->endpoint);
		tmsg_wireup_hang_up(&msg->wireup);
	}
	LIST_INIT(&contexts);
	unlock_contexts();
}

static void
add_handlers(void)
{
	pthread_atfork(lock_contexts, unlock_contexts, mark_inherited);
}

void
tmsg_fork_watch(struct tack_msg *msg)
{
	pthread_once(&once, add_handlers);
	lock_contexts();
	LIST_INSERT_HEAD(&contexts, msg, in_process);
	unlock_contexts();
}

void
tmsg_fork_forget(struct tack_msg *msg)
{
	lock_contexts();
	LIST_REMOVE(msg, in_process);
	unlock_contexts();
}
