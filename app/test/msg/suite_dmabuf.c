/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Windows on a dma-buf. Linux's udmabuf makes one of a file; on cxsim the file itself will do. */

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

#define OFFSET ((size_t)64 << 10)
#define SIZE ((size_t)512 << 10)

/* Returns the bytes, as the device would see them. */
static char *
make_dmabuf(struct tack_msg_dmabuf *memory)
{
	int file = memfd_create("device", MFD_ALLOW_SEALING), maker = open("/dev/udmabuf", O_RDWR);
	char *bytes;

	CHECK_OK(ftruncate(file, OFFSET + SIZE));
	CHECK_OK(fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK));
	bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, OFFSET);
	*memory = (struct tack_msg_dmabuf){
		.fd = maker < 0 ? file
				: ioctl(maker, UDMABUF_CREATE,
					&(struct udmabuf_create){ file, 0, 0, OFFSET + SIZE }),
		.offset = OFFSET,
		.size = SIZE,
		.near = getenv("DMABUF_NEAR"),
	};
	CHECK(bytes != MAP_FAILED && memory->fd >= 0);
	return bytes;
}

static void
settle(struct tack_msg_window *window)
{
	CHECK_OK(fence(window));
	barrier();
}

static void
use_store(struct tack_msg_window *window, const char *part)
{
	const struct tack_msg_store_layout layout = { 1, 1, 4096, 1, NULL, 0 };
	struct tack_msg_store *store;
	struct tack_msg_op op;

	if (rank == 0) {
		CHECK_OK(tack_msg_store_create(window, &layout, &store));
		tack_msg_prep_store_write(&op, store, 0, filled(4096, 77), 1);
		CHECK_OK(run(&op));
		CHECK_OK(tack_msg_store_destroy(store));
	}
	settle(window);
	CHECK(rank > 1 || is_filled(part, 4096, 77));
}

/* Even ranks add a dma-buf, and odd ones ordinary memory. */
static void
every_access(void)
{
	unsigned int flags = has_offload(TACK_MSG_CARD_ATOMICS) ? TACK_MSG_WINDOW_TUNNEL : 0;
	const uint64_t mask = 0xff00;
	struct tack_msg_dmabuf memory;
	struct tack_msg_window *window;
	char *part = make_dmabuf(&memory), *back = allocate(LONG_MESSAGE), *view;
	struct tack_msg_op op;

	if (rank % 2 == 0) {
		fill(part + 8, LONG_MESSAGE, rank);
		CHECK_OK(tack_msg_window_create_dmabuf(msg, &memory, flags, &window));
		CHECK(tack_msg_window_base(window) == NULL);
		CHECK_EQUAL(tack_msg_window_pointer(window, rank, (void **)&view), -ENOTSUP);
		printf("data-direct %u\n", memory.data_direct);
	} else {
		window = new_window(SIZE, flags);
		part = tack_msg_window_base(window);
	}
	close(memory.fd);
	tack_msg_prep_get(&op, window, 0, 8, back, LONG_MESSAGE);
	CHECK(run(&op) == 0 && is_filled(back, LONG_MESSAGE, 0));
	barrier();
	tack_msg_prep_put(&op, window, next_rank, 8, filled(LONG_MESSAGE, 9 + rank), LONG_MESSAGE);
	CHECK_OK(run(&op));
	tack_msg_prep_fetch_add(&op, window, 0, 0, 1);
	CHECK_OK(run(&op));
	tack_msg_prep_put(&op, window, 0, TACK_MSG_TUNNEL_OR, &mask, sizeof(mask));
	CHECK_EQUAL(run(&op), flags != 0 ? 0 : -EACCES);
	settle(window);
	CHECK(is_filled(part + 8, LONG_MESSAGE, 9 + previous_rank));
	CHECK(rank != 0 || *(uint64_t *)part == ranks + (flags != 0 ? mask : 0));
	CHECK_OK(tack_msg_window_view(window, 0, (void **)&view));
	CHECK(is_filled(view + 8, 5000, 9 + ranks - 1));
	settle(window);
	use_store(window, part);
	CHECK_OK(tack_msg_window_destroy(window));
}

/* The last rank's part is refused. All hear of it, and the next window works. */
static void
refuse(struct tack_msg_dmabuf memory, unsigned int flags, int error)
{
	struct tack_msg_window *window;

	CHECK_EQUAL(rank == ranks - 1 ? tack_msg_window_create_dmabuf(msg, &memory, flags, &window)
				      : tack_msg_window_create(msg, 8, 0, &window),
		    error);
	CHECK(window == NULL);
	CHECK_OK(tack_msg_window_destroy(new_window(8, 0)));
}

static void
bad_requests(void)
{
	refuse((struct tack_msg_dmabuf){ .size = 0 }, 0, -EINVAL);
	refuse((struct tack_msg_dmabuf){ .offset = 8, .size = 8 }, 0, -EINVAL);
	refuse((struct tack_msg_dmabuf){ .fd = -1, .size = 8, .near = "gpu" }, 0,
	       on_verbs() ? -EINVAL : -ENOTSUP);
	if (!has_offload(TACK_MSG_CARD_ATOMICS))
		refuse((struct tack_msg_dmabuf){ .fd = -1, .size = 8 }, TACK_MSG_WINDOW_TUNNEL,
		       -ENOTSUP);
}

static void
bad_memory(void)
{
	struct tack_msg_dmabuf memory;

	make_dmabuf(&memory);
	memory.size += OFFSET;
	refuse(memory, 0, -EINVAL);
	memory.size = SIZE;
	memory.near = "node:999";
	refuse(memory, 0, -ENOENT);
	refuse((struct tack_msg_dmabuf){ .fd = -1, .size = 8 }, 0, -EBADF);
}

/* A GPU may have more memory than its host could promise. This needs cxsim, for a sparse file. */
static void
larger_than_the_host(void)
{
	struct tack_msg_dmabuf memory = { .fd = memfd_create("device", 0), .size = 1UL << 38 };
	struct tack_msg_window *window;
	struct tack_msg_op op;
	uint64_t word = 0;

	CHECK_OK(ftruncate(memory.fd, memory.size));
	CHECK_OK(tack_msg_window_create_dmabuf(msg, &memory, 0, &window));
	tack_msg_prep_fetch_add(&op, window, next_rank, memory.size - sizeof(word), 7);
	CHECK_OK(run(&op));
	settle(window);
	CHECK_EQUAL(pread(memory.fd, &word, sizeof(word), memory.size - sizeof(word)),
		    sizeof(word));
	CHECK_EQUAL(word, 7);
	CHECK_OK(tack_msg_window_destroy(window));
}

/* After a death the survivors cannot meet. Rank 0's device must have its memory back anyway. */
static void
destroyed_after_a_death(void)
{
	struct tack_msg_dmabuf memory;
	struct tack_msg_window *window;
	char *part = make_dmabuf(&memory);
	struct tack_msg_op op;

	CHECK_OK(tack_msg_window_create_dmabuf(msg, &memory, 0, &window));
	meet_outside();
	if (rank == 2)
		die();
	await_departure(2);
	if (rank == 0) {
		CHECK_OK(tack_msg_window_destroy(window));
		CHECK_OK(send_to(1, 0, NULL, 0));
		await_departure(1);
		CHECK_EQUAL(part[0], 0);
	} else if (rank == 1) {
		CHECK_OK(receive_from(0, 0, NULL, 0));
		tack_msg_prep_put(&op, window, 0, 0, "late", 4);
		CHECK_EQUAL(run(&op), -ECONNRESET);
	}
}

const struct test_case dmabuf_cases[] = {
	{ "remote_dmabuf_refusals", bad_requests, 0, 1, NULL },
	{ "dmabuf_every_access", every_access, OWN_JOB | ON_REQUEST, 2, NULL },
	{ "dmabuf_bad_memory", bad_memory, OWN_JOB | ON_REQUEST, 1, NULL },
	{ "dmabuf_larger_than_the_host", larger_than_the_host, OWN_JOB | ON_REQUEST, 1, NULL },
	{ "dmabuf_destroyed_after_a_death", destroyed_after_a_death, OWN_JOB | ON_REQUEST, 3,
	  NULL },
	{ NULL, NULL, 0, 0, NULL },
};
