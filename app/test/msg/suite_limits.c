/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The stated limits. These run only when named. */

#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

/* Beyond 32 bits. Most of each buffer is one small file, mapped again and again. */
static void
longest_message(void)
{
	const size_t piece = 16 << 20, middle = (size_t)4 << 30, length = middle + LONG_MESSAGE;
	char *buffer = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("piece", 0);
	struct tack_msg_completion done;
	struct tack_msg_op op;

	CHECK(buffer != MAP_FAILED && ftruncate(fd, piece) == 0);
	for (size_t at = 0; at < middle; at += piece)
		CHECK(mmap(buffer + at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
			   0) != MAP_FAILED);
	if (rank == 0) {
		fill(buffer, piece, 1);
		fill(buffer + middle, LONG_MESSAGE, 2);
		CHECK_EQUAL(send_to(1, 0, buffer, TACK_MSG_MAX_MESSAGE + 1), -EMSGSIZE);
		CHECK_OK(send_to(1, 0, buffer, length));
	} else if (rank == 1) {
		tack_msg_prep_recv(&op, 0, 0, buffer, length);
		CHECK_OK(tack_msg_run(msg, &op, &done));
		CHECK_EQUAL(done.length, length);
		CHECK(is_filled(buffer, piece, 1) && is_filled(buffer + middle, LONG_MESSAGE, 2));
	}
	munmap(buffer, length);
	close(fd);
}

/* The rings of queue pairs and completion queues, which the kernel lends. */
static long
device_kib(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *end;
	long total = 0;

	CHECK(maps != NULL);
	while (fgets(line, sizeof(line), maps) != NULL) {
		unsigned long start = strtoul(line, &end, 16);

		if (strstr(line, "/infiniband/uverbs") != NULL)
			total += (long)((strtoul(end + 1, NULL, 16) - start) >> 10);
	}
	fclose(maps);
	return total;
}

/* Prints the last rank's KiB of those, private memory, shared memory and page tables. */
static void
idle_memory(void)
{
	static const char *const fields[] = { "RssAnon:", "RssShmem:", "VmPTE:" };
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long total = device_kib();

	CHECK(status != NULL);
	barrier();
	while (fgets(line, sizeof(line), status) != NULL)
		for (size_t i = 0; i < DIM(fields); i++)
			if (strncmp(line, fields[i], strlen(fields[i])) == 0)
				total += atol(line + strlen(fields[i]));
	fclose(status);
	if (rank == ranks - 1)
		printf("memory %ld\n", total);
}

const struct test_case limit_cases[] = {
	{ "limit_longest_message", longest_message, ON_REQUEST, 2, NULL },
	{ "limit_idle_memory", idle_memory, ON_REQUEST | OWN_JOB | SMALL_PAGES, 1, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
