/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The tuner's tests run without EAL, on a clock that counts nanoseconds. */

#ifndef ADAPT_NO_EAL_H
#define ADAPT_NO_EAL_H

#include <stdint.h>

#define MS UINT64_C(1000000)

/* Allocations of the tuner that have not been freed. */
extern _Atomic int allocations;

#endif /* ADAPT_NO_EAL_H */
