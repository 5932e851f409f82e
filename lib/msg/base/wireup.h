/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* How ranks find each other before they have a transport. Calls block; the caller's thread only. */

#ifndef MSG_WIREUP_H
#define MSG_WIREUP_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed but for the timeout, and may be closed in any state. */
struct wireup {
	int rank;
	int size;
	int timeout_ms;
	bool launched; /* by PMIx */
	int *sockets;  /* rank 0 has one to each rank, and the others one to rank 0; or NULL */
};

/* Takes the rank and the size from the launcher. */
int tmsg_pmix_open(struct wireup *wireup);
int tmsg_pmix_gather(struct wireup *wireup, const void *mine, size_t size, void *all);

/* Joins the ranks of this host that give the same name. */
int tmsg_wireup_meet(struct wireup *wireup, const char *job);

/* Gives every rank the bytes of all, in the order of the ranks. */
int tmsg_wireup_gather(struct wireup *wireup, const void *mine, size_t size, void *all);

/* Returns 0 if all ranks pass 0, and otherwise an error on all. */
int tmsg_wireup_agree(struct wireup *wireup, int status);

/* After meeting: rank 0 sends a descriptor to all, and each of the others takes it. */
int tmsg_wireup_send_fd(struct wireup *wireup, int fd);
int tmsg_wireup_take_fd(struct wireup *wireup);
/* After a failure: discards one that has come, lest it be taken for the next. */
void tmsg_wireup_drop_fd(struct wireup *wireup);

/* Closes the sockets and no more, as a forked child may. */
void tmsg_wireup_hang_up(const struct wireup *wireup);
void tmsg_wireup_close(struct wireup *wireup);

/* The first error in an array of each rank's status, with its line unless it is this rank's own. */
int tmsg_first_failure(const struct wireup *wireup, const int *statuses);

#endif /* MSG_WIREUP_H */
