/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The devargs of DPDK's mlx5 driver, and what each is here. Constant data. */

#ifndef TACK_MLX5_KEYS_H
#define TACK_MLX5_KEYS_H

/* With neither `means` nor `feature`, a key only tunes that driver, and any value will do. */
struct tack_mlx5_key {
	const char *name;
	const char *means; /* Tack's devarg; of several keys that mean one, the first here wins */
	const char
		*feature; /* that Tack lacks, and that it asks for unless it is a harmless number */
	int least, most;  /* of the numbers that are harmless, or that have a meaning */
};

#define TACK_MLX5_KEYS 50

extern const struct tack_mlx5_key tack_mlx5_keys[TACK_MLX5_KEYS];

#endif /* TACK_MLX5_KEYS_H */
