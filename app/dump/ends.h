/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds the ends of a link, and reads what they copy. For one thread. */

#ifndef DUMP_ENDS_H
#define DUMP_ENDS_H

#include <link_capture.h>
#include <link_name.h>

#define END_PATH_SIZE sizeof("/proc/4294967295/fd/4294967295")

struct end {
	char path[END_PATH_SIZE]; /* by which its file was opened */
	ino_t inode;
	int file;
	struct tack_shm_region memory;
	struct link_capture_head *head;
	uint32_t ring_size;
	uint32_t asked;
	char name[LINK_LABEL_SIZE];
	bool late;	     /* it has come since the capture began */
	bool told;	     /* of its failure to capture */
	int interface;	     /* in the output, or -1 until it needs one */
	uint64_t old_missed; /* before this capture */
	uint64_t old_unseen; /* likewise */
	uint16_t queue_count;
	struct {
		uint64_t tail, head;
	} queues[LINK_MAX_QUEUES];
};

struct ends {
	char path[TACK_SHM_LONG_PATH_SIZE];
	unsigned int count;
	struct end items[LINK_CAPTURE_ENDS];
	/* The files of the latest, for the ends to know their peers by. */
	uint32_t found[LINK_CAPTURE_ENDS];
	unsigned int found_count;
	bool overflowed;
};

/* Adds the ends that it lacks, and asks them to capture. -EBUSY: some have another reader. */
int ends_find(struct ends *ends, bool late);

bool end_has_answered(const struct end *end);
/* Forgets what it has copied and missed so far. */
void end_begin(struct end *end);
bool end_is_gone(const struct end *end);
uint64_t end_missed(const struct end *end);
void ends_remove(struct ends *ends, struct end *end);

/* Notes how far each queue has been written. */
void end_look(struct end *end);

struct frame {
	uint64_t time;
	uint32_t length;
	const uint8_t *bytes;
};

/* A queue's next frame, as of the last look. */
bool end_peek(struct end *end, unsigned int queue, struct frame *frame);
void end_pass(struct end *end, unsigned int queue, const struct frame *frame);

#endif /* DUMP_ENDS_H */
