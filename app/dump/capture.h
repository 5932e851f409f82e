/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Merges what a link's ends send into one file, and follows ends that come and go. One thread. */

#ifndef DUMP_CAPTURE_H
#define DUMP_CAPTURE_H

#include <signal.h>
#include <stdio.h>

#include <pcap/pcap.h>

#include "ends.h"

struct capture {
	struct ends ends;
	struct bpf_program filter;
	FILE *file;
	uint64_t most; /* frames to write */
	volatile sig_atomic_t stopping;

	uint64_t written, filtered, missed;
	int write_error; /* an errno */

	int interfaces;
	uint32_t greetings; /* of all the ends, at the last search */
	uint64_t searched_at;
	unsigned int lonely_searches;
};

/* Finds the ends. Returns false once it has said why it cannot. */
bool capture_open(struct capture *capture);

/* Waits for the ends, says that it listens, and writes until there is a reason to stop. */
void capture_run(struct capture *capture);

#endif /* DUMP_CAPTURE_H */
