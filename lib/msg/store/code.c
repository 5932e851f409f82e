/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The erasure code, by ISA-L. A code belongs to one thread. */

#include <isa-l/erasure_code.h>
#include <isa-l/raid.h>

#include "store.h"

#define XOR_ALIGNMENT 32 /* what xor_gen() demands */

static uint8_t *
parity_table(struct code *code, unsigned int member)
{
	return code->parity_tables + (size_t)(member - code->data) * code->data * GF_TABLE_SIZE;
}

void
tmsg_code_init(struct code *code, unsigned int data, unsigned int parity)
{
	uint8_t *parity_rows = code->matrix + data * data;

	code->data = data;
	code->members = data + parity;
	/* Any `data` rows of a Cauchy matrix can be inverted, as can those with one row of ones. */
	gf_gen_cauchy1_matrix(code->matrix, (int)code->members, (int)data);
	if (parity == 1)
		memset(parity_rows, 1, data);
	/* How ISA-L packs a table depends on its version and the CPU, so each row has its own. */
	for (unsigned int member = data; member < code->members; member++)
		ec_init_tables((int)data, 1, code->matrix + member * data,
			       parity_table(code, member));
}

/* A wanted block's row, times the inverse of the sources' rows, gives it from the sources. */
static void
make_tables(struct code *code, uint32_t sources, uint32_t wanted)
{
	uint8_t chosen[MAX_COEFFICIENTS], inverse[MAX_COEFFICIENTS], rows[MAX_COEFFICIENTS] = { 0 };
	unsigned int data = code->data, count = 0;

	for (unsigned int member = 0; member < code->members; member++)
		if ((sources & member_bit(member)) != 0)
			memcpy(chosen + data * count++, code->matrix + data * member, data);
	gf_invert_matrix(chosen, inverse, (int)data);
	count = 0;
	for (unsigned int member = 0; member < code->members; member++) {
		if ((wanted & member_bit(member)) == 0)
			continue;
		for (unsigned int column = 0; column < data; column++)
			for (unsigned int i = 0; i < data; i++)
				rows[data * count + column] ^=
					gf_mul(code->matrix[data * member + i],
					       inverse[data * i + column]);
		count++;
	}
	ec_init_tables((int)data, (int)count, rows, code->tables);
	code->sources = sources;
	code->wanted = wanted;
}

static unsigned int
list_blocks(uint8_t **list, const struct slice *slice, uint32_t members)
{
	unsigned int count = 0;

	for (; members != 0; members &= members - 1)
		list[count++] = slice->blocks[__builtin_ctz(members)];
	return count;
}

static bool
suits_xor(const struct code *code, uint8_t *const *list, size_t length)
{
	uintptr_t bits = length;

	if (code->members != code->data + 1 || code->data < 2)
		return false;
	for (unsigned int i = 0; i < code->members; i++)
		bits |= (uintptr_t)list[i];
	return bits % XOR_ALIGNMENT == 0;
}

void
tmsg_code_solve(struct code *code, const struct slice *slice)
{
	uint8_t *list[TACK_MSG_MAX_MEMBERS] = { NULL };
	size_t length = slice->to - slice->from;
	unsigned int wanted;

	if (slice->wanted == 0)
		return;
	list_blocks(list, slice, slice->sources);
	wanted = list_blocks(list + code->data, slice, slice->wanted);
	if (suits_xor(code, list, length)) {
		xor_gen((int)code->members, (int)length, (void **)list);
		/* Its stores bypass the cache; they must land before the next step's. */
		atomic_thread_fence(memory_order_seq_cst);
		return;
	}
	if (slice->sources != code->sources || slice->wanted != code->wanted)
		make_tables(code, slice->sources, slice->wanted);
	ec_encode_data((int)length, (int)code->data, (int)wanted, code->tables, list,
		       list + code->data);
}

void
tmsg_code_update(struct code *code, unsigned int changed, uint8_t *difference, size_t length,
		 unsigned int member, uint8_t *parity)
{
	ec_encode_data_update((int)length, (int)code->data, 1, (int)changed,
			      parity_table(code, member), difference, &parity);
}

void
tmsg_code_follow(struct recipe *recipe, uint8_t **sources, size_t length, uint8_t *dst)
{
	uint8_t tables[TACK_MSG_MAX_MEMBERS * GF_TABLE_SIZE];

	ec_init_tables((int)recipe->count, 1, recipe->coefficients, tables);
	ec_encode_data((int)length, (int)recipe->count, 1, tables, sources, &dst);
}
