/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The provider's reads, writes and atomics. */

#include "ends.h"

static void
reads_and_writes_keep_within_a_region(void **state)
{
	static char target[LONG_MESSAGE + 2];
	static const size_t lengths[] = { 0, 1, 4096, 4097, LONG_MESSAGE };
	struct fid_mr *mr, *readable;

	(void)state;
	OK(fi_mr_reg(domain, target + 1, LONG_MESSAGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
		     &mr, NULL));
	assert_int_equal(fi_mr_reg(domain, in, 1, FI_REMOTE_READ, 0, KEY, 0, &readable, NULL),
			 -FI_ENOKEY);
	OK(fi_mr_reg(domain, target, sizeof(target), FI_REMOTE_READ, 0, KEY + 1, 0, &readable,
		     NULL));
	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
		size_t length = lengths[i], at = LONG_MESSAGE - length;

		OK(fi_writedata(eps[A], out, length, NULL, i, B, at, KEY, NULL));
		assert_int_equal(next(A, 0).flags, FI_RMA | FI_WRITE);
		assert_int_equal(next(B, 0).data, i);
		OK(fi_read(eps[A], in, length, NULL, B, at + 1, KEY + 1, NULL));
		next(A, 0);
		assert_memory_equal(in, out, length);
		OK(fi_write(eps[A], out, length, NULL, B, at + 1, KEY, NULL));
		OK(fi_write(eps[A], out, length, NULL, B, 0, KEY + 1, NULL));
		OK(fi_read(eps[A], in, length, NULL, B, UINT64_MAX, KEY, NULL));
		OK(fi_read(eps[A], in, length, NULL, B, 0, KEY + 2, NULL));
		for (int refused = 0; refused < 4; refused++)
			next(A, FI_EACCES);
		assert_int_equal(fi_cntr_read(counters[B]), i + 1);
		assert_int_equal(fi_cntr_readerr(counters[A]), 2 * (i + 1));
	}
	assert_true(target[0] == 0 && target[LONG_MESSAGE + 1] == 0);
	OK(fi_close(&mr->fid));
	OK(fi_close(&readable->fid));
}

static void
basic_registration_names_memory_by_its_address(void **state)
{
	struct fid_mr *mr;

	(void)state;
	OK(fi_mr_reg(domain, out, sizeof(out), FI_REMOTE_READ, 0, KEY, 0, &mr, NULL));
	OK(fi_read(eps[A], in, 100, NULL, B, (uintptr_t)out + 1, fi_mr_key(mr), NULL));
	next(A, 0);
	assert_memory_equal(in, out + 1, 100);
	OK(fi_read(eps[A], in, 100, NULL, B, 1, fi_mr_key(mr), NULL));
	next(A, FI_EACCES);
	OK(fi_close(&mr->fid));
}

static void
a_region_stays_while_it_is_read(void **state)
{
	struct fid_mr *mr;

	(void)state;
	if (over_verbs)
		skip();
	separate_ends();
	OK(fi_mr_reg(domain, out, sizeof(out), FI_REMOTE_READ, 0, KEY, 0, &mr, NULL));
	OK(fi_read(eps[B], in, sizeof(in), NULL, A, 0, KEY, NULL));
	fi_cntr_read(counters[A]);
	assert_int_equal(fi_close(&mr->fid), -FI_EBUSY);
	next(B, 0);
	assert_memory_equal(in, out, sizeof(in));
	OK(fi_close(&mr->fid));
}

static void
atomics_respect_their_types(void **state)
{
	struct {
		int8_t small[2];
		uint32_t word;
		double real;
	} target = { { -5, 100 }, 0xff00, 1.5 };
	uint32_t old;
	struct fid_mr *mr;
	size_t count;

	(void)state;
	OK(fi_mr_reg(domain, &target, sizeof(target), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
		     &mr, NULL));
	OK(fi_inject_atomic(eps[A], ((int8_t[]){ 3, -1 }), 2, B, 0, KEY, FI_INT8, FI_MAX));
	OK(fi_inject_atomic(eps[A], &(double){ -3 }, 1, B, 8, KEY, FI_DOUBLE, FI_PROD));
	OK(fi_inject_atomic(eps[A], &(uint32_t){ UINT32_MAX }, 1, B, 4, KEY, FI_UINT32, FI_SUM));
	for (uint32_t guess = 0xfefe; guess <= 0xfeff; guess++) {
		OK(fi_compare_atomic(eps[A], &(uint32_t){ 9 }, 1, NULL, &guess, NULL, &old, NULL, B,
				     4, KEY, FI_UINT32, FI_CSWAP, NULL));
		assert_int_equal(next(A, 0).flags, FI_ATOMIC | FI_READ);
		assert_int_equal(old, 0xfeff);
	}
	OK(fi_fetch_atomic(eps[A], NULL, 1, NULL, &old, NULL, B, 4, KEY, FI_UINT32, FI_ATOMIC_READ,
			   NULL));
	next(A, 0);
	assert_true(old == 9 && target.small[0] == 3 && target.small[1] == 100 &&
		    target.real == -4.5);
	OK(fi_cntr_wait(counters[A], 3, -1));
	assert_int_equal(fi_atomicvalid(eps[A], FI_FLOAT, FI_BOR, &count), -FI_EOPNOTSUPP);
	OK(fi_atomicvalid(eps[A], FI_UINT64, FI_SUM, &count));
	assert_int_equal(
		fi_atomic(eps[A], out, count + 1, NULL, B, 0, KEY, FI_UINT64, FI_SUM, NULL),
		-FI_EMSGSIZE);
	OK(fi_close(&mr->fid));
}

/* fi_atomic(3), in plain C. */
#define APPLY(type, op, a, b, c)                                                                   \
	((const type[]){                                                                           \
		[FI_MIN] = (b) < (a) ? (b) : (a),                                                  \
		[FI_MAX] = (b) > (a) ? (b) : (a),                                                  \
		[FI_SUM] = (a) + (b),                                                              \
		[FI_PROD] = (int64_t)1 * (a) * (b),                                                \
		[FI_LOR] = (a) != 0 || (b) != 0,                                                   \
		[FI_LAND] = (a) != 0 && (b) != 0,                                                  \
		[FI_BOR] = (int64_t)(a) | (int64_t)(b),                                            \
		[FI_BAND] = (int64_t)(a) & (int64_t)(b),                                           \
		[FI_LXOR] = ((a) != 0) != ((b) != 0),                                              \
		[FI_BXOR] = (int64_t)(a) ^ (int64_t)(b),                                           \
		[FI_ATOMIC_READ] = (a),                                                            \
		[FI_ATOMIC_WRITE] = (b),                                                           \
		[FI_CSWAP] = (c) == (a) ? (b) : (a),                                               \
		[FI_CSWAP_NE] = (c) != (a) ? (b) : (a),                                            \
		[FI_CSWAP_LE] = (c) <= (a) ? (b) : (a),                                            \
		[FI_CSWAP_LT] = (c) < (a) ? (b) : (a),                                             \
		[FI_CSWAP_GE] = (c) >= (a) ? (b) : (a),                                            \
		[FI_CSWAP_GT] = (c) > (a) ? (b) : (a),                                             \
		[FI_MSWAP] = ((int64_t)(b) & (int64_t)(c)) | ((int64_t)(a) & ~(int64_t)(c)),       \
	})[op]

/* Every triple of the numbers from -2 to 2. */
#define TRIPLES 125
#define CHECK_TYPE(type, datatype, op)                                                             \
	do {                                                                                       \
		type a[TRIPLES], b[TRIPLES], c[TRIPLES], expected[TRIPLES];                        \
                                                                                                   \
		for (int i = 0; i < TRIPLES; i++) {                                                \
			int x = i % 5 - 2, y = i / 5 % 5 - 2, z = i / 25 - 2;                      \
                                                                                                   \
			a[i] = (type)x, b[i] = (type)y, c[i] = (type)z;                            \
			expected[i] = APPLY(type, op, a[i], b[i], c[i]);                           \
		}                                                                                  \
		check_atomic(datatype, op, (const void *[]){ a, b, c, expected }, sizeof(a));      \
	} while (0)

static void
check_atomic(enum fi_datatype datatype, enum fi_op op, const void *arrays[4], size_t size)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	char old[TRIPLES * sizeof(double)];
	ssize_t result;

	memcpy(in, arrays[0], size);
	result = op >= FI_CSWAP ? fi_compare_atomic(eps[A], arrays[1], TRIPLES, NULL, arrays[2],
						    NULL, old, NULL, B, 0, KEY, datatype, op, NULL)
				: fi_fetch_atomic(eps[A], arrays[1], TRIPLES, NULL, old, NULL, B, 0,
						  KEY, datatype, op, NULL);
	assert_int_equal(result, bitwise && datatype >= FI_FLOAT ? -FI_EOPNOTSUPP : 0);
	if (result != 0)
		return;
	next(A, 0);
	assert_memory_equal(old, arrays[0], size);
	assert_memory_equal(in, arrays[3], size);
}

static void
every_atomic_follows_the_manual(void **state)
{
	struct fid_mr *mr;

	(void)state;
	OK(fi_mr_reg(domain, in, sizeof(in), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
		     NULL));
	/* These take any message of the program's, and must take none of the provider's. */
	for (int end = A; end <= B; end++) {
		OK(fi_trecv(eps[end], NULL, 0, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, NULL));
		OK(fi_recv(eps[end], NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	}
	for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
		CHECK_TYPE(int8_t, FI_INT8, op);
		CHECK_TYPE(uint8_t, FI_UINT8, op);
		CHECK_TYPE(int16_t, FI_INT16, op);
		CHECK_TYPE(uint16_t, FI_UINT16, op);
		CHECK_TYPE(int32_t, FI_INT32, op);
		CHECK_TYPE(uint32_t, FI_UINT32, op);
		CHECK_TYPE(int64_t, FI_INT64, op);
		CHECK_TYPE(uint64_t, FI_UINT64, op);
		CHECK_TYPE(float, FI_FLOAT, op);
		CHECK_TYPE(double, FI_DOUBLE, op);
	}
	OK(fi_close(&mr->fid));
}

const struct test memory_tests[] = {
	TEST(reads_and_writes_keep_within_a_region, 0),
	TEST(basic_registration_names_memory_by_its_address, BY_ADDRESS),
	TEST(a_region_stays_while_it_is_read, 0),
	TEST(atomics_respect_their_types, 0),
	TEST(every_atomic_follows_the_manual, 0),
	{ NULL, NULL, 0 },
};
