/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Finds waiting receives by their user_data; for the caller's thread.
 *
 * Posting and matching pay nothing for it: a search first enters what was posted since the last,
 * and skips the entries whose receives have ended meanwhile.
 */

#ifndef MSG_CANCEL_H
#define MSG_CANCEL_H

#include "match.h"

/* A zeroed one is empty. */
struct cancel_index {
	struct cancel_note *notes;
	struct cancel_bucket *buckets; /* as many as there is room for notes */
	unsigned int bits;
	size_t used;
	uint64_t next_serial; /* of the first receive that has not been entered */
};

void tmsg_cancel_index_free(struct cancel_index *index);

#endif /* MSG_CANCEL_H */
