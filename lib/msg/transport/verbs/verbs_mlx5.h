/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Work requests that only a ConnectX has, and that verbs has no words for. For the engine. */

#ifndef MSG_VERBS_MLX5_H
#define MSG_VERBS_MLX5_H

#include <infiniband/mlx5dv.h>

#include "verbs.h"

#define RAW_SEGMENT 16

/* verbs_mlx5.c. The first two are for the caller's thread, while there is no engine. */

/* The tack_msg_offload bits, among those that need such requests, that a NIC has. */
unsigned int tmsg_mlx5_offloads(const struct nic *nic);
/* A queue pair that takes them as well as ordinary ones. NULL, with errno set, on failure. */
struct ibv_qp *tmsg_mlx5_create_pair(const struct nic *nic, unsigned int depth, bool signal_all);
/* Posts a WQE that starts with its control segment. False on failure. */
bool tmsg_mlx5_post(struct ibv_qp *qp, const void *wqe, uint64_t id);

#endif /* MSG_VERBS_MLX5_H */
