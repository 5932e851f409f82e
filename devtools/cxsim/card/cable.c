/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Cables, and who owns their ends. One process at a time has queues on a function, so each
 * direction is a ring with one writer and one reader. Call with the lock held.
 */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

/* A frame follows its length, and never wraps: this length says to go on at the ring's start. */
#define SKIP_TO_START UINT32_MAX
#define HEADER_SIZE 8

static unsigned int claims[MAX_FUNCTIONS];

static uint32_t
footprint(uint32_t length)
{
	return HEADER_SIZE + DIV_UP(length, HEADER_SIZE) * HEADER_SIZE;
}

static uint32_t *
header_at(struct cable *cable, uint64_t position)
{
	return (uint32_t *)(cable->bytes + position % CABLE_BYTES);
}

static uint32_t
bytes_to_end(uint64_t position)
{
	return CABLE_BYTES - position % CABLE_BYTES;
}

static void
forget_dead_owner(struct function *function)
{
	int owner = function->owner;

	if (owner != 0 && kill(owner, 0) != 0 && errno == ESRCH)
		atomic_compare_exchange_strong(&function->owner, &owner, 0);
}

void
claims_forget(void)
{
	memset(claims, 0, sizeof(claims));
}

bool
function_is_ours(const struct function *function)
{
	return claims[function->number] > 0;
}

int
function_claim(struct function *function)
{
	int owner = 0;

	if (!function_is_ours(function)) {
		forget_dead_owner(function);
		if (!atomic_compare_exchange_strong(&function->owner, &owner, getpid()) &&
		    owner != getpid()) {
			say(function, "process %d has queues here, and only one may", owner);
			return -EBUSY;
		}
		function->inbound.read = function->inbound.written;
	}
	claims[function->number]++;
	return 0;
}

void
function_release(struct function *function)
{
	if (--claims[function->number] == 0)
		function->owner = 0;
}

/* Asked before each WQE; the ring's spare half takes whatever that WQE holds. */
bool
cable_has_room(const struct function *from)
{
	struct function *to = far_end(from);

	if (to->inbound.written - to->inbound.read < state->settings.cable_kib * 1024)
		return true;
	if (!function_is_ours(to))
		forget_dead_owner(to);
	return to->owner == 0 || state->settings.lossy || !has_carrier(from);
}

static bool
cable_push(struct cable *cable, const uint8_t *bytes, uint32_t length)
{
	uint32_t padded = state->settings.pad ? MAX(length, ETH_ZLEN) : length;
	uint64_t at = cable->written;
	uint32_t skip = footprint(padded) > bytes_to_end(at) ? bytes_to_end(at) : 0;
	uint8_t *frame;

	if (at + skip + footprint(padded) - cable->read > CABLE_BYTES)
		return false;
	*header_at(cable, at) = SKIP_TO_START;
	at += skip;
	*header_at(cable, at) = padded;
	frame = (uint8_t *)header_at(cable, at) + HEADER_SIZE;
	memcpy(frame, bytes, length);
	memset(frame + length, 0, padded - length);
	/* Frame, then index; pairs with the load in cable_peek(). */
	atomic_store_explicit(&cable->written, at + footprint(padded), memory_order_release);
	return true;
}

void
cable_send(struct function *from, const uint8_t *bytes, uint32_t length)
{
	uint32_t drop_every = state->settings.drop_every;
	struct counters *count = &from->count;

	if (length > frame_limit(from)) {
		count->tx_oversize++;
		return;
	}
	if (!has_carrier(from)) {
		count->tx_link_down++;
		return;
	}
	count->tx_packets++;
	count->tx_bytes += length;
	if (bytes == NULL || far_end(from)->owner == 0)
		count->tx_unheard++;
	else if ((drop_every != 0 && count->tx_packets % drop_every == 0) ||
		 !cable_push(&far_end(from)->inbound, bytes, length))
		count->tx_lost++;
}

uint8_t *
cable_peek(struct function *to, uint32_t *length)
{
	struct cable *cable = &to->inbound;

	if (cable->read == cable->written)
		return NULL;
	if (*header_at(cable, cable->read) == SKIP_TO_START)
		cable->read += bytes_to_end(cable->read);
	*length = *header_at(cable, cable->read);
	return (uint8_t *)header_at(cable, cable->read) + HEADER_SIZE;
}

void
cable_advance(struct function *to, uint32_t length)
{
	/* Our reads of the frame, then index; pairs with the load in cable_push(). */
	atomic_store_explicit(&to->inbound.read, to->inbound.read + footprint(length),
			      memory_order_release);
}
