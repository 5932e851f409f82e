/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A packet's key and hash, worked out from its description and with none of lib/pkt's code. */

#ifndef TEST_REFERENCE_H
#define TEST_REFERENCE_H

#include "tack_steering.h"
#include "units.h"

union tack_key key_of(const struct spec *spec);
/* By rte_softrss(). Returns whether a hash applies. */
bool soft_hash(const struct spec *spec, const struct tack_rss *rss, uint32_t *hash);

#endif /* TEST_REFERENCE_H */
