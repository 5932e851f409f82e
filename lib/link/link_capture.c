/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end's side of a capture. link_capture.h says which thread does what. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "link_capture.h"

/* Milliseconds that a peer's reader has to find this end. */
#define EXPECTED_TIME 5000
#define NS_PER_S UINT64_C(1000000000)

static size_t
size_for(uint32_t ring_size, unsigned int queues)
{
	return LINK_CAPTURE_HEAD + (size_t)queues * ring_size;
}

/* The folder may come late, or be replaced. */
static void
show_folder(struct link_capture_head *head, const struct tack_shm_meeting *meeting)
{
	struct stat folder;

	if (meeting->folder < 0 || fstat(meeting->folder, &folder) != 0)
		return;
	head->folder_device = folder.st_dev;
	head->folder_inode = folder.st_ino;
}

int
link_capture_open(struct link_capture *capture, const struct tack_shm_meeting *meeting,
		  const char *label)
{
	uint32_t ring_size = LINK_CAPTURE_MOST_RING;
	struct link_capture_head *head;
	struct stat status;
	int file, error;

	/* It takes no memory until it is used, but ulimit -f counts it all. */
	while ((file = tack_shm_file_create(LINK_CAPTURE_FILE,
					    size_for(ring_size, LINK_MAX_QUEUES))) == -EFBIG &&
	       ring_size > LINK_CAPTURE_LEAST_RING)
		ring_size /= 2;
	if (file < 0)
		return file;
	error = tack_shm_region_map(&capture->first, file, LINK_CAPTURE_HEAD);
	if (error != 0) {
		close(file);
		return error;
	}
	capture->file = file;
	capture->inode = fstat(file, &status) == 0 ? (uint32_t)status.st_ino : 0;
	capture->head = head = (struct link_capture_head *)capture->first.base;
	capture->ring_size = head->ring_size = ring_size;
	head->side = meeting->side;
	snprintf(head->label, sizeof(head->label), "%s", label);
	snprintf(head->name, sizeof(head->name), "%s", strrchr(meeting->path, '/') + 1);
	show_folder(head, meeting);
	/* Pairs with the reader's first look: the rest, then this. */
	atomic_store(&head->magic, LINK_CAPTURE_MAGIC);
	return 0;
}

void
link_capture_close(struct link_capture *capture)
{
	if (capture->head == NULL)
		return;
	/* The records stay, for a reader that is behind. */
	capture->head->up = false;
	tack_shm_region_unmap(&capture->whole);
	tack_shm_region_unmap(&capture->first);
	close(capture->file);
	capture->head = NULL;
}

/* The kernel takes a reader's lock away when that dies. */
static bool
has_reader(const struct link_capture *capture)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };

	return fcntl(capture->file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool
link_capture_is_wanted(struct link_capture *capture, const struct tack_shm_meeting *meeting,
		       bool up, uint64_t now)
{
	struct link_capture_head *head = capture->head;
	uint32_t asked;

	if (head == NULL)
		return false;
	if (!up || head->up != up)
		show_folder(head, meeting);
	if (head->up != up)
		head->up = up;
	asked = head->asked;
	/* A reader locks, then asks. So the exchange fails if one has come since the look. */
	if (asked != 0 && !has_reader(capture) &&
	    atomic_compare_exchange_strong(&head->asked, &asked, 0))
		asked = 0;
	capture->asked = asked;
	if (asked != 0)
		capture->expected_until = 0;
	return asked != 0 || now < capture->expected_until;
}

void
link_capture_note_hello(struct link_capture *capture, const struct link_hello *peer, uint64_t now)
{
	if (capture->head == NULL)
		return;
	capture->head->greetings++;
	capture->peer_inode = peer->capture_file;
	capture->peer_is_new = capture->head->asked != 0;
	if ((peer->offers & LINK_OFFER_CAPTURED) != 0)
		capture->expected_until = now + EXPECTED_TIME;
}

static uint64_t
packets_sent(const struct tack_shm_region *rings, const struct link_layout *layout)
{
	uint64_t sent = 0;

	for (uint16_t txq = 0; rings != NULL && txq < layout->txq_count; txq++)
		for (uint16_t rxq = 0; rxq < layout->rxq_count; rxq++)
			sent += (uint32_t)atomic_load(
				(_Atomic uint64_t *)(rings->base +
						     link_layout_head(layout, txq, rxq)));
	return sent;
}

void
link_capture_note_end(struct link_capture *capture, const struct tack_shm_region *rings,
		      const struct link_layout *layout)
{
	bool unseen = capture->peer_is_new;

	capture->peer_is_new = false;
	for (unsigned int i = 0; unseen && capture->peer_inode != 0 && i < LINK_CAPTURE_ENDS; i++)
		unseen = capture->head->found[i] != capture->peer_inode;
	if (unseen)
		capture->head->unseen += packets_sent(rings, layout);
}

bool
link_capture_begin(struct link_capture *capture, uint16_t queue_count,
		   const struct tack_shm_region *rings, const struct link_layout *layout)
{
	struct link_capture_head *head = capture->head;
	const bool first = capture->whole.base == NULL;
	struct tack_shm_region whole;

	capture->error = 0;
	if (!first && queue_count <= capture->queue_count)
		return true;
	capture->error = tack_shm_region_map(&whole, capture->file,
					     size_for(capture->ring_size, queue_count));
	if (capture->error != 0)
		return false;
	tack_shm_region_unmap(&capture->whole);
	capture->whole = whole;
	capture->queue_count = queue_count;
	for (uint16_t i = 0; i < queue_count; i++)
		capture->queues[i] =
			(struct link_capture_queue){ &head->rings[i],
						     whole.base + size_for(capture->ring_size, i),
						     capture->ring_size };
	if (first)
		head->sent_before = packets_sent(rings, layout);
	if (queue_count > head->queue_count)
		head->queue_count = queue_count;
	return true;
}

void
link_capture_answer(struct link_capture *capture)
{
	capture->head->error = capture->error;
	capture->head->answered = capture->asked;
}

void
link_capture_end(struct link_capture *capture)
{
	if (capture->whole.base == NULL)
		return;
	for (uint16_t i = 0; i < capture->queue_count; i++) {
		struct link_capture_ring *ring = capture->queues[i].shared;

		ring->tail = ring->head;
		ring->missed = 0;
	}
	tack_shm_region_empty(&capture->whole, LINK_CAPTURE_HEAD,
			      capture->whole.size - LINK_CAPTURE_HEAD);
	tack_shm_region_unmap(&capture->whole);
	capture->queue_count = 0;
}

/* Reads a ring back from where it was last published. The peer can write there, so it checks. */
static struct link_reader
read_back(const struct link_writer *writer)
{
	const uint64_t published = atomic_load_explicit(writer->shared_head, memory_order_relaxed);
	const uint32_t packets = link_min((uint32_t)writer->sent - (uint32_t)published,
					  writer->depth + LINK_MAX_LAST);

	return (struct link_reader){
		.groups = writer->groups,
		.size = writer->size,
		.read = (uint32_t)writer->sent - packets,
		.tail = (uint32_t)(published >> 32) % writer->size & ~(LINK_LINE - 1),
		.sent = (uint32_t)writer->sent,
		.head = writer->head,
		.marks = LINK_MARKS_GOOD | LINK_MARKS_UNDONE,
	};
}

/* Returns the position after the record. */
static uint64_t
write_record(const struct link_capture_queue *queue, uint64_t head, uint64_t time,
	     const struct link_packet *packet)
{
	const uint32_t size = link_record_size(packet->length);
	const uint32_t offset = link_capture_offset(head, queue->size);
	struct link_record *record = (struct link_record *)(queue->bytes + offset);
	uint8_t *to;

	if (size > queue->size - offset) {
		record->length = 0;
		head += queue->size - offset;
		record = (struct link_record *)queue->bytes;
	}
	record->time = time;
	record->length = packet->length;
	to = record->bytes;
	for (uint32_t i = 0; i < packet->segment_count; to += packet->segments[i++].length)
		memcpy(to, packet->segments[i].bytes, packet->segments[i].length);
	return head + size;
}

void
link_capture_unpublished(const struct link_capture_queue *queue, const struct link_writer *writer,
			 struct link_capture_source *source)
{
	struct link_capture_ring *shared = queue->shared;
	/* Pairs with the reader's store: its reads, then the memory's reuse. */
	const uint64_t tail = atomic_load_explicit(&shared->tail, memory_order_acquire);
	/* The longest record may find the ring's end in its way. */
	const uint32_t most_used = queue->size - 2 * link_record_size(LINK_MAX_UNCUT);
	uint64_t head = atomic_load_explicit(&shared->head, memory_order_relaxed);
	struct link_reader reader = read_back(writer);
	struct link_packet packet;
	struct timespec now = { 0 };

	if (head - tail <= most_used)
		clock_gettime(CLOCK_REALTIME, &now);
	while (head - tail <= most_used && (reader.left != 0 || link_reader_open_group(&reader)) &&
	       link_report_decode(&reader, link_no_imports, &source->spare, true, &packet) &&
	       (!packet.unmapped ||
		(source->find != NULL && source->find(source, (uint32_t)reader.read, &packet)))) {
		head = write_record(queue, head, now.tv_sec * NS_PER_S + now.tv_nsec, &packet);
		link_report_pass(&reader, &packet);
	}
	/* Pairs with the reader's load: the records, then the head. */
	atomic_store_explicit(&shared->head, head, memory_order_release);
	if (link_reader_ready(&reader) != 0)
		atomic_fetch_add_explicit(&shared->missed, link_reader_ready(&reader),
					  memory_order_relaxed);
}
