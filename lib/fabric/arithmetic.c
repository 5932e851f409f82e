/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What each atomic operation does to each datatype. It keeps no state; any thread. */

#include "provider.h"

static const uint8_t sizes[] = {
	[FI_INT8] = 1,
	[FI_UINT8] = 1,
	[FI_INT16] = 2,
	[FI_UINT16] = 2,
	[FI_INT32] = 4,
	[FI_UINT32] = 4,
	[FI_INT64] = 8,
	[FI_UINT64] = 8,
	[FI_FLOAT] = sizeof(float),
	[FI_DOUBLE] = sizeof(double),
};

size_t
tfi_atomic_size(enum request_kind kind, enum fi_datatype datatype, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;

	if ((unsigned int)datatype > FI_DOUBLE || (unsigned int)op > FI_MSWAP ||
	    (bitwise && datatype >= FI_FLOAT) || (op >= FI_CSWAP) != (kind == REQUEST_COMPARE) ||
	    (op == FI_ATOMIC_READ && kind != REQUEST_FETCH))
		return 0;
	return sizes[datatype];
}

/* Whether an operation that either keeps the old value or stores the operand does the latter. */
#define REPLACES(op, old, operand, compared)                                                       \
	((op) == FI_ATOMIC_WRITE || ((op) == FI_MIN && (operand) < (old)) ||                       \
	 ((op) == FI_MAX && (operand) > (old)) || ((op) == FI_CSWAP && (compared) == (old)) ||     \
	 ((op) == FI_CSWAP_NE && (compared) != (old)) ||                                           \
	 ((op) == FI_CSWAP_LE && (compared) <= (old)) ||                                           \
	 ((op) == FI_CSWAP_LT && (compared) < (old)) ||                                            \
	 ((op) == FI_CSWAP_GE && (compared) >= (old)) ||                                           \
	 ((op) == FI_CSWAP_GT && (compared) > (old)))

static bool
logic(enum fi_op op, bool old, bool operand)
{
	return op == FI_LOR ? old || operand : op == FI_LAND ? old && operand : old != operand;
}

/* Each value is widened to 64 bits, in which sums and products wrap alike. */
static uint64_t
combine_integers(enum fi_op op, uint64_t old, uint64_t operand, uint64_t compared, uint64_t sign)
{
	switch (op) {
	case FI_SUM:
		return old + operand;
	case FI_PROD:
		return old * operand;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		return logic(op, old != 0, operand != 0);
	case FI_BOR:
		return old | operand;
	case FI_BAND:
		return old & operand;
	case FI_BXOR:
		return old ^ operand;
	case FI_MSWAP:
		return (operand & compared) | (old & ~compared);
	default:
		/* With its sign flipped, a signed number compares as an unsigned one. */
		return REPLACES(op, old ^ sign, operand ^ sign, compared ^ sign) ? operand : old;
	}
}

/* A double holds the exact product of two floats, and rounds their sum as a float would. */
static double
combine_reals(enum fi_op op, double old, double operand, double compared)
{
	switch (op) {
	case FI_SUM:
		return old + operand;
	case FI_PROD:
		return old * operand;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		return logic(op, old != 0, operand != 0);
	default:
		return REPLACES(op, old, operand, compared) ? operand : old;
	}
}

union value {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	float single;
	double twice;
};

static void
combine(enum fi_datatype datatype, enum fi_op op, union value *old, const union value *operand,
	const union value *compared)
{
	size_t size = sizes[datatype];
	bool is_signed = datatype == FI_INT8 || datatype == FI_INT16 || datatype == FI_INT32 ||
			 datatype == FI_INT64;
	uint64_t sign = (uint64_t)is_signed << (8 * size - 1);

	if (datatype == FI_FLOAT)
		old->single =
			(float)combine_reals(op, old->single, operand->single, compared->single);
	else if (datatype == FI_DOUBLE)
		old->twice = combine_reals(op, old->twice, operand->twice, compared->twice);
	else if (size == 1)
		old->u8 = combine_integers(op, old->u8, operand->u8, compared->u8, sign);
	else if (size == 2)
		old->u16 = combine_integers(op, old->u16, operand->u16, compared->u16, sign);
	else if (size == 4)
		old->u32 = combine_integers(op, old->u32, operand->u32, compared->u32, sign);
	else
		old->u64 = combine_integers(op, old->u64, operand->u64, compared->u64, sign);
}

void
tfi_atomic_apply(const struct request *request, char *target)
{
	size_t size = sizes[request->datatype];

	for (size_t at = 0; request->op != FI_ATOMIC_READ && at < request->length; at += size) {
		union value value = { .u64 = 0 }, operand = value, compared = value;

		memcpy(&value, target + at, size);
		memcpy(&operand, request->bytes + at, size);
		if (request->kind == REQUEST_COMPARE)
			memcpy(&compared, request->bytes + request->length + at, size);
		combine(request->datatype, request->op, &value, &operand, &compared);
		memcpy(target + at, &value, size);
	}
}
