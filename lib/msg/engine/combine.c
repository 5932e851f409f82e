/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The arithmetic of reductions. Keeps no state; any thread. */

#include <math.h>

#include "engine.h"

/* The result may lie exactly on an operand, but never partly, so iterations are independent. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define EACH(type, expression)                                                                     \
	do {                                                                                       \
		INDEPENDENT for (size_t i = 0; i < count; i++)                                     \
		{                                                                                  \
			type a = ((const type *)left)[i], b = ((const type *)right)[i];            \
			((type *)dst)[i] = (expression);                                           \
		}                                                                                  \
	} while (0)

/*
 * The minimum and maximum of IEEE 754-2019, for which order does not matter: any NaN gives the one
 * NaN, and -0 is below +0. The two ways of choosing differ only for such zeroes, in the sign bit.
 */
#define EXTREME(name, type, bits, beats, merge)                                                    \
	static inline type name(type a, type b)                                                    \
	{                                                                                          \
		union {                                                                            \
			type real;                                                                 \
			bits word;                                                                 \
		} one = { a beats b ? a : b }, other = { b beats a ? b : a }, nan = { NAN };       \
		bits unordered = -(bits)isunordered(a, b);                                         \
                                                                                                   \
		one.word = ((one.word merge other.word) & ~unordered) | (nan.word & unordered);    \
		return one.real;                                                                   \
	}

EXTREME(least_float, float, uint32_t, <, |)
EXTREME(least_double, double, uint64_t, <, |)
EXTREME(most_float, float, uint32_t, >, &)
EXTREME(most_double, double, uint64_t, >, &)

/* Signed sums and products go through the unsigned type, where they wrap. */
#define NUMERIC(type, wrapping, least, most)                                                       \
	do {                                                                                       \
		if (op->reduction == TACK_MSG_SUM)                                                 \
			EACH(wrapping, a + b);                                                     \
		else if (op->reduction == TACK_MSG_PRODUCT)                                        \
			EACH(wrapping, (a) * (b));                                                 \
		else if (op->reduction == TACK_MSG_MIN)                                            \
			EACH(type, least(a, b));                                                   \
		else                                                                               \
			EACH(type, most(a, b));                                                    \
	} while (0)

static void
combine_bits(const struct tack_msg_op *op, const void *left)
{
	size_t count = op->length * type_size(op->type);
	const void *right = op->src;
	void *dst = op->dst;

	if (op->reduction == TACK_MSG_AND)
		EACH(uint8_t, (a) & (b));
	else if (op->reduction == TACK_MSG_OR)
		EACH(uint8_t, a | b);
	else
		EACH(uint8_t, a ^ b);
}

void
tmsg_combine(const struct tack_msg_op *op, const void *left)
{
	size_t count = op->length;
	const void *right = op->src;
	void *dst = op->dst;

	if (op->reduction >= TACK_MSG_AND)
		combine_bits(op, left);
	else if (op->type == TACK_MSG_DOUBLE)
		NUMERIC(double, double, least_double, most_double);
	else if (op->type == TACK_MSG_FLOAT)
		NUMERIC(float, float, least_float, most_float);
	else if (op->type == TACK_MSG_INT64)
		NUMERIC(int64_t, uint64_t, MIN, MAX);
	else if (op->type == TACK_MSG_UINT64)
		NUMERIC(uint64_t, uint64_t, MIN, MAX);
	else if (op->type == TACK_MSG_INT32)
		NUMERIC(int32_t, uint32_t, MIN, MAX);
	else
		NUMERIC(uint32_t, uint32_t, MIN, MAX);
}
