/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes pcapng, which libpcap only reads. A failure shows in ferror(). It keeps no state. */

#ifndef DUMP_PCAPNG_H
#define DUMP_PCAPNG_H

#include <stdint.h>
#include <stdio.h>

#define PCAPNG_SNAP_LENGTH 262144

/* Interfaces count from 0, in the order that they are written. Times are nanoseconds since 1970. */
void pcapng_section(FILE *file, const char *application);
void pcapng_interface(FILE *file, const char *name, const char *description);
void pcapng_packet(FILE *file, uint32_t interface, uint64_t time, const void *bytes,
		   uint32_t length);
void pcapng_statistics(FILE *file, uint32_t interface, uint64_t time, uint64_t missed);

#endif /* DUMP_PCAPNG_H */
