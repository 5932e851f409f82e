/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The tables of ethdev operations, for each kind of process. Constant data. */

#ifndef TACK_OPS_H
#define TACK_OPS_H

#include <ethdev_driver.h>

extern const struct eth_dev_ops tack_primary_ops;
extern const struct eth_dev_ops tack_secondary_ops;

#endif /* TACK_OPS_H */
