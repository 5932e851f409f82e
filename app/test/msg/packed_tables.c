/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Stands in for ISA-L 2.31 on a CPU with GFNI, whose tables have 8 bytes for each coefficient where
 * other versions have 32. A program that is linked with this gets these functions instead.
 */

#include <isa-l/erasure_code.h>
#include <string.h>

#define PACKED 8

void
ec_init_tables(int k, int rows, unsigned char *a, unsigned char *gftbls)
{
	for (int i = 0; i < k * rows; i++)
		memset(gftbls + i * PACKED, a[i], PACKED);
}

void
ec_encode_data_update(int len, int k, int rows, int vec_i, unsigned char *g_tbls,
		      unsigned char *data, unsigned char **coding)
{
	for (int row = 0; row < rows; row++)
		for (int i = 0; i < len; i++)
			coding[row][i] ^= gf_mul(g_tbls[(row * k + vec_i) * PACKED], data[i]);
}

void
ec_encode_data(int len, int k, int rows, unsigned char *gftbls, unsigned char **data,
	       unsigned char **coding)
{
	for (int row = 0; row < rows; row++)
		memset(coding[row], 0, len);
	for (int source = 0; source < k; source++)
		ec_encode_data_update(len, k, rows, source, gftbls, data[source], coding);
}
