/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The four kinds of pcapng block that a capture needs, in this machine's byte order. */

#include <string.h>

#include "pcapng.h"

#define BLOCK_SECTION 0x0a0d0d0a
#define BLOCK_INTERFACE 1
#define BLOCK_STATISTICS 5
#define BLOCK_PACKET 6
#define BYTE_ORDER_MAGIC 0x1a2b3c4d
#define LINK_TYPE_ETHERNET 1
#define NANOSECONDS 9

enum option_code {
	OPTION_END = 0,
	OPTION_INTERFACE_NAME = 2,
	OPTION_INTERFACE_DESCRIPTION = 3,
	OPTION_SECTION_APPLICATION = 4,
	OPTION_STATISTICS_SYSTEM_DROPS = 7,
	OPTION_INTERFACE_RESOLUTION = 9,
};

struct option {
	enum option_code code;
	const void *value;
	size_t length;
};

static uint32_t
padded(size_t length)
{
	return (length + sizeof(uint32_t) - 1) / sizeof(uint32_t) * sizeof(uint32_t);
}

/* The function, since the analyzer misreads glibc's macro. */
static void
put(FILE *file, const void *bytes, size_t length)
{
	(fwrite_unlocked)(bytes, 1, length, file);
}

static void
write_padded(FILE *file, const void *bytes, size_t length)
{
	put(file, bytes, length);
	put(file, &(uint32_t){ 0 }, padded(length) - length);
}

/* The last option is OPTION_END. */
static void
write_block(FILE *file, uint32_t type, const void *fields, size_t size,
	    const struct option *options, size_t count)
{
	uint32_t head[2] = { type, sizeof(head) + size + sizeof(head[1]) };

	for (size_t i = 0; i < count; i++)
		head[1] += sizeof(uint32_t) + padded(options[i].length);
	put(file, head, sizeof(head));
	put(file, fields, size);
	for (size_t i = 0; i < count; i++) {
		const uint16_t title[] = { options[i].code, options[i].length };

		put(file, title, sizeof(title));
		write_padded(file, options[i].value, options[i].length);
	}
	put(file, &head[1], sizeof(head[1]));
}

#define WRITE_BLOCK(file, type, fields, options)                                                   \
	write_block(file, type, &(fields), sizeof(fields), options,                                \
		    sizeof(options) / sizeof((options)[0]))

void
pcapng_section(FILE *file, const char *application)
{
	const struct {
		uint32_t magic;
		uint16_t major, minor;
		int64_t length;
	} fields = { BYTE_ORDER_MAGIC, 1, 0, -1 };
	const struct option options[] = {
		{ OPTION_SECTION_APPLICATION, application, strlen(application) },
		{ OPTION_END, "", 0 },
	};

	WRITE_BLOCK(file, BLOCK_SECTION, fields, options);
}

void
pcapng_interface(FILE *file, const char *name, const char *description)
{
	const struct {
		uint16_t link_type, reserved;
		uint32_t snap_length;
	} fields = { LINK_TYPE_ETHERNET, 0, PCAPNG_SNAP_LENGTH };
	const struct option options[] = {
		{ OPTION_INTERFACE_NAME, name, strlen(name) },
		{ OPTION_INTERFACE_DESCRIPTION, description, strlen(description) },
		{ OPTION_INTERFACE_RESOLUTION, &(uint8_t){ NANOSECONDS }, 1 },
		{ OPTION_END, "", 0 },
	};

	WRITE_BLOCK(file, BLOCK_INTERFACE, fields, options);
}

void
pcapng_packet(FILE *file, uint32_t interface, uint64_t time, const void *bytes, uint32_t length)
{
	uint32_t head[] = {
		BLOCK_PACKET, 0, interface, time >> 32, (uint32_t)time, length, length
	};

	head[1] = sizeof(head) + padded(length) + sizeof(head[1]);
	put(file, head, sizeof(head));
	write_padded(file, bytes, length);
	put(file, &head[1], sizeof(head[1]));
}

void
pcapng_statistics(FILE *file, uint32_t interface, uint64_t time, uint64_t missed)
{
	const uint32_t fields[] = { interface, time >> 32, (uint32_t)time };
	const struct option options[] = {
		{ OPTION_STATISTICS_SYSTEM_DROPS, &missed, sizeof(missed) },
		{ OPTION_END, "", 0 },
	};

	WRITE_BLOCK(file, BLOCK_STATISTICS, fields, options);
}
