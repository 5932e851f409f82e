/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An ordered channel that cannot fill, since each letter lies in its subject. One thread reads. */

#ifndef MSG_MAILBOX_H
#define MSG_MAILBOX_H

#include "os.h"

enum letter_kind {
	/* To the engine. */
	LETTER_START,
	LETTER_ADD,
	LETTER_DELIVER,
	LETTER_CALL,
	/* To the caller. */
	LETTER_DONE,
	LETTER_MATCHED,
	LETTER_MISS,
	LETTER_GONE,
};

struct letter {
	struct letter *next;
	enum letter_kind kind;
};

struct mailbox {
	_Alignas(CACHE_LINE) struct letter *_Atomic newest;
};

static inline void
mailbox_post(struct mailbox *mailbox, struct letter *letter, enum letter_kind kind)
{
	letter->kind = kind;
	letter->next = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);
	/* Releases the subject to mailbox_take(), and comes before the look at a sleeper's flag. */
	while (!atomic_compare_exchange_weak(&mailbox->newest, &letter->next, letter))
		continue;
}

static inline bool
mailbox_is_empty(struct mailbox *mailbox)
{
	return atomic_load(&mailbox->newest) == NULL;
}

/* All the letters, oldest first. Read a letter's next before acting on it. */
static inline struct letter *
mailbox_take(struct mailbox *mailbox)
{
	struct letter *letter, *next, *oldest = NULL;

	if (mailbox_is_empty(mailbox))
		return NULL;
	for (letter = atomic_exchange(&mailbox->newest, NULL); letter != NULL; letter = next) {
		next = letter->next;
		letter->next = oldest;
		oldest = letter;
	}
	return oldest;
}

#endif /* MSG_MAILBOX_H */
