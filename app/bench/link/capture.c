/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads a capture into memory, to be replayed as a workload. For one thread. */

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pcap/pcap.h>

#include "bench.h"
#include "workload.h"

/* The demo's reader, which lies beside this program. It says itself what is wrong with a file. */
#define READER "tack-read-capture"
/* Far more than any cache holds, so a longer capture would measure nothing new. */
#define MAX_MIB 256u
#define MAX_BYTES ((size_t)MAX_MIB << 20)

static void
append(struct capture *capture, const uint8_t *bytes, unsigned int len)
{
	capture->packets = bench_grow(capture->packets, capture->count, sizeof(*capture->packets));
	capture->packets[capture->count++] = (struct captured_packet){ capture->size, len };
	memcpy(capture->bytes + capture->size, bytes, len);
	capture->size += len;
	if (len > capture->max_len)
		capture->max_len = len;
}

/* Returns whether it has left some unread. */
static bool
read_packets(struct capture *capture, FILE *plain)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *pcap = pcap_fopen_offline(plain, error);
	struct pcap_pkthdr *header;
	const uint8_t *bytes;
	bool full = false;

	if (pcap == NULL) {
		fclose(plain);
		return false;
	}
	/* Pages that are never written cost nothing. */
	capture->bytes = bench_alloc(MAX_BYTES);
	while (!full && pcap_next_ex(pcap, &header, &bytes) == 1) {
		full = capture->size + header->caplen > MAX_BYTES;
		if (!full)
			append(capture, bytes, header->caplen);
	}
	pcap_close(pcap);
	return full;
}

/* Returns the reader's output, or NULL. */
static FILE *
start_reader(const char *path, pid_t *pid)
{
	char *self = realpath("/proc/self/exe", NULL);
	char *reader = bench_format("%s/" READER, dirname(self));
	char *words[] = { reader, bench_format("%d", WORKLOAD_MAX_LEN), bench_format("%s", path),
			  NULL };
	posix_spawn_file_actions_t actions;
	int ends[2], error = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;

	if (error == 0) {
		posix_spawn_file_actions_init(&actions);
		posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
		error = posix_spawn(pid, reader, &actions, NULL, words, environ);
		posix_spawn_file_actions_destroy(&actions);
		close(ends[1]);
		if (error != 0)
			close(ends[0]);
	}
	if (error != 0)
		bench_error("cannot run %s: %s", reader, strerror(error));
	for (char **word = words; *word != NULL; word++)
		free(*word);
	free(self);
	return error == 0 ? fdopen(ends[0], "r") : NULL;
}

int
capture_load(struct capture *capture, const char *path)
{
	int status = -1;
	pid_t pid = 0;
	FILE *plain = start_reader(path, &pid);
	bool full;

	*capture = (struct capture){ 0 };
	if (plain == NULL)
		return -EINVAL;
	full = read_packets(capture, plain);
	waitpid(pid, &status, 0);
	if (full)
		bench_error("%s: using only the first %u MiB", path, MAX_MIB);
	if (full || status == 0)
		return 0;
	capture_free(capture);
	return -EINVAL;
}

void
capture_free(struct capture *capture)
{
	free(capture->bytes);
	free(capture->packets);
	*capture = (struct capture){ 0 };
}
