/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The claim of one rail to a NIC, which goes by the index of its kernel interface. Neither logs. */

#ifndef TACK_CLAIM_H
#define TACK_CLAIM_H

/* Gives -EBUSY if a rail of any process has it. Where there is no NIC to claim, *claim is -1. */
int tack_claim_take(unsigned int if_index, int *claim);
void tack_claim_release(int *claim);

#endif /* TACK_CLAIM_H */
