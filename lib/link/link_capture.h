/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * How tack-dump sees what an end sends. Each end has a sparse memory file that it gives to nobody,
 * so only a process that the kernel lets open its descriptors can find it. That process locks the
 * file and asks. The end then copies each packet there, after writing it to a ring and before
 * publishing it, when no peer can yet have changed it. It never waits: what does not fit is
 * counted.
 *
 * A queue belongs to its sender's thread, and the rest to the end's control side.
 */

#ifndef TACK_LINK_CAPTURE_H
#define TACK_LINK_CAPTURE_H

#include <limits.h>

#include "link_message.h"
#include "link_report.h"

#define LINK_CAPTURE_FILE "tack-capture"
#define LINK_CAPTURE_MAGIC (UINT64_C(0x70616374) << 32 | LINK_VERSION)
/* Where the first queue's records lie. */
#define LINK_CAPTURE_HEAD (64u << 10)
#define LINK_CAPTURE_LEAST_RING (256u << 10)
#define LINK_CAPTURE_MOST_RING (16u << 20)
/* A link's two, and those that stand by or have just gone. */
#define LINK_CAPTURE_ENDS 256

/* Records never cross a ring's end. One with no bytes says that the next is at the start. */
struct link_record {
	uint64_t time; /* nanoseconds since 1970 */
	uint64_t length;
	uint8_t bytes[];
};

static inline uint32_t
link_record_size(uint32_t length)
{
	const uint32_t unit = sizeof(struct link_record);

	return unit + (length + unit - 1) / unit * unit;
}

/* Positions count bytes, and only grow. */
struct link_capture_ring {
	alignas(LINK_APART) _Atomic uint64_t head; /* the end's, like the next */
	_Atomic uint64_t missed;
	alignas(LINK_APART) _Atomic uint64_t tail;
};

/* The end writes all but `asked`, `found` and the tails. */
struct link_capture_head {
	_Atomic uint64_t magic;
	uint32_t ring_size; /* a power of two */
	uint32_t side;
	char label[LINK_LABEL_SIZE];
	/* The link's socket, by what is the same in every mount namespace. */
	char name[NAME_MAX + 1];
	_Atomic uint64_t folder_device;
	_Atomic uint64_t folder_inode;

	_Atomic uint32_t greetings; /* of peers */
	_Atomic uint32_t up;
	_Atomic uint32_t queue_count; /* the most that have been captured */
	_Atomic uint64_t sent_before; /* packets of that connection, when the capture began */

	_Atomic uint32_t asked; /* a new number from each reader; 0 once the end has seen it go */
	_Atomic uint32_t answered;
	_Atomic int32_t error; /* with the answer */

	_Atomic uint32_t found[LINK_CAPTURE_ENDS]; /* the files of the reader's latest ends */
	_Atomic uint64_t unseen; /* packets of peers that came and went without being found */

	struct link_capture_ring rings[LINK_MAX_QUEUES];
};
static_assert(sizeof(struct link_capture_head) <= LINK_CAPTURE_HEAD, "records follow it");

/* Where a position lies in a ring, whatever has been written for it. */
static inline uint32_t
link_capture_offset(uint64_t position, uint32_t ring_size)
{
	return (uint32_t)position & (ring_size - sizeof(struct link_record));
}

/* One Tx queue's part. */
struct link_capture_queue {
	struct link_capture_ring *shared;
	uint8_t *bytes;
	uint32_t size;
};

/* An end's private view. All zero, it has no file, and is never wanted. */
struct link_capture {
	struct link_capture_head *head;
	int file;
	uint32_t ring_size;
	uint32_t asked; /* as last seen, while that reader was there */
	int error;
	uint64_t expected_until;
	uint32_t inode, peer_inode;
	bool peer_is_new;	      /* it has come during a capture */
	struct tack_shm_region first; /* the head alone */
	struct tack_shm_region whole; /* while it captures */
	uint16_t queue_count;	      /* likewise */
	struct link_capture_queue queues[LINK_MAX_QUEUES];
};

/* At the join, so that the file is owned by the user who was admitted. Returns 0 or an error. */
int link_capture_open(struct link_capture *capture, const struct tack_shm_meeting *meeting,
		      const char *label);
void link_capture_close(struct link_capture *capture);

/* In each round. Times are in milliseconds. With no reader it makes no system call while up. */
bool link_capture_is_wanted(struct link_capture *capture, const struct tack_shm_meeting *meeting,
			    bool up, uint64_t now);

/* For this end's hello. */
static inline void
link_capture_offer(const struct link_capture *capture, struct link_hello *hello)
{
	hello->offers |= capture->asked != 0 ? LINK_OFFER_CAPTURED : 0;
	hello->capture_file = capture->inode;
}

/* The reader of a peer that is captured will look for this end too, and is to miss nothing. */
void link_capture_note_hello(struct link_capture *capture, const struct link_hello *peer,
			     uint64_t now);

/* A connection has ended. `rings` is the memory in which the peer sent. */
void link_capture_note_end(struct link_capture *capture, const struct tack_shm_region *rings,
			   const struct link_layout *layout);

/*
 * Sets up so many queues, unless it has them; none may be in use if there are fewer. `rings` is the
 * memory in which this end sends, or NULL. Returns whether the queues are there.
 */
bool link_capture_begin(struct link_capture *capture, uint16_t queue_count,
			const struct tack_shm_region *rings, const struct link_layout *layout);
/* Once the senders use the queues. */
void link_capture_answer(struct link_capture *capture);
/* Once they no longer do. */
void link_capture_end(struct link_capture *capture);

/* Where a sender's packets lie, if not in its ring. */
struct link_capture_source {
	struct link_spare spare;
	/* Fills in the segments of an unmapped packet, which has that number in its ring. */
	bool (*find)(struct link_capture_source *source, uint32_t number,
		     struct link_packet *packet);
};

/* Copies the packets that the writer is about to publish. */
void link_capture_unpublished(const struct link_capture_queue *queue,
			      const struct link_writer *writer, struct link_capture_source *source);

#endif /* TACK_LINK_CAPTURE_H */
