/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Maps the shared state, and answers what both the launcher and the library ask of it. One thread
 * maps it, first; any may call the rest.
 */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define CONNECTX_4 0x1013
#define CONNECTX_5 0x1017

struct state *state;

static int
map(int fd, int flags)
{
	void *at = mmap(NULL, sizeof(*state), PROT_READ | PROT_WRITE, flags, fd, 0);

	if (at == MAP_FAILED)
		return -errno;
	state = at;
	return 0;
}

/* A private draft with the defaults, which the launcher saves once the options are in. */
int
state_create(void)
{
	int error = map(-1, MAP_PRIVATE | MAP_ANONYMOUS);

	if (error != 0)
		return error;
	state->magic = STATE_MAGIC;
	state->size = sizeof(*state);
	state->settings = (struct settings){
		.functions = 2,
		.memlock = UINT32_MAX,
		.flows = UINT32_MAX,
		.ack_timeout = MAX_ACK_TIMEOUT,
		.batch = 64,
		.cable_kib = 1024,
		.reads = 32,
		.read_ns = 500,
		.pcie_gbps = 126,
		.wire_gbps = 100,
	};
	for (int i = 0; i < MAX_FUNCTIONS; i++) {
		state->function[i].number = i;
		state->function[i].node = i / 2;
		snprintf(state->function[i].interface, IF_NAMESIZE, NETDEV_PREFIX "%d", i);
		state->function[i].mtu = 1500;
		state->function[i].flags = IFF_UP | IFF_BROADCAST | IFF_MULTICAST;
		state->function[i].rx_pause = true;
		state->function[i].tx_pause = true;
	}
	return 0;
}

int
state_attach(const char *path)
{
	int fd = openat(AT_FDCWD, path, O_RDWR | O_CLOEXEC);
	uint32_t head[2];
	int error = -EPROTO;

	if (fd < 0)
		return -errno;
	if (pread(fd, head, sizeof(head), 0) == sizeof(head) && head[0] == STATE_MAGIC &&
	    head[1] == sizeof(*state) && lseek(fd, 0, SEEK_END) == sizeof(*state))
		error = map(fd, MAP_SHARED);
	close(fd);
	return error;
}

struct function *
far_end(const struct function *function)
{
	return &state->function[function->number ^ 1];
}

static bool
end_is_live(const struct function *function)
{
	return (function->flags & IFF_UP) != 0 && !function->unplugged && !function->removed &&
	       !is_silent(function);
}

bool
has_carrier(const struct function *function)
{
	return end_is_live(function) && end_is_live(far_end(function));
}

void
carrier_drop(struct function *function)
{
	if (!has_carrier(function))
		return;
	function->carrier_losses++;
	far_end(function)->carrier_losses++;
}

void
function_remove(struct function *function)
{
	carrier_drop(function);
	function->removed = true;
}

/* Without DevX, drivers infer the required inline bytes from this. */
unsigned int
device_id(void)
{
	return state->settings.min_inline ? CONNECTX_4 : CONNECTX_5;
}
