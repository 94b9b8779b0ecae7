/* The operations of fi_atomic(3) as the compiler evaluates them, with sample values of each type. */
#pragma once

#include "harness.h"

#include <complex.h>
#include <math.h>

/* In libfabric 2.0 and later. Older headers lack the names, but the values mean the same. */
enum { DIFF = FI_MSWAP + 1, FLOAT16 = FI_UINT128 + 1, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2 };

enum family { BASE, FETCHING, COMPARING };
enum kind { INTEGER, REAL, COMPLEX };

static const long double reals[] = { 0, -0.0, 1, -1, 2.5, -7.25, 0.1L, 3e4, 1 + 0x1p-60L, INFINITY, NAN };
#define SAMPLES COUNT(reals)

static __uint128_t integer_sample(size_t i, size_t size)
{
	const __uint128_t sign = (__uint128_t)1 << (8 * size - 1), mixed = ~(__uint128_t)0 / 0x1d3;
	const __uint128_t samples[SAMPLES] = { 0, 1, -1, 2, -7, sign, sign - 1, sign >> 1, mixed, ~mixed, 100 };

	return samples[i];
}

static bool same_real(long double x, long double y)
{
	return isnan(x) ? isnan(y) : x == y && !signbit(x) == !signbit(y);
}

#define ANY_TYPE(W)                                                                        \
	case FI_SUM: return (W)old + (W)arg;                                               \
	case DIFF: return (W)old - (W)arg;                                                 \
	case FI_PROD: return (W)old * (W)arg;                                              \
	case FI_LOR: return old || arg;                                                    \
	case FI_LAND: return old && arg;                                                   \
	case FI_LXOR: return !old != !arg;                                                 \
	case FI_ATOMIC_WRITE: return arg;                                                  \
	case FI_CSWAP: return cmp == old ? arg : old;                                      \
	case FI_CSWAP_NE: return cmp != old ? arg : old;
#define ORDERED                                                                            \
	case FI_MIN: return arg < old ? arg : old;                                         \
	case FI_MAX: return arg > old ? arg : old;                                         \
	case FI_CSWAP_LE: return cmp <= old ? arg : old;                                   \
	case FI_CSWAP_LT: return cmp < old ? arg : old;                                    \
	case FI_CSWAP_GE: return cmp >= old ? arg : old;                                   \
	case FI_CSWAP_GT: return cmp > old ? arg : old;
#define BITWISE                                                                            \
	case FI_BOR: return old | arg;                                                     \
	case FI_BAND: return old & arg;                                                    \
	case FI_BXOR: return old ^ arg;                                                    \
	case FI_MSWAP: return (arg & cmp) | (old & ~cmp);

#define SAME_INTEGER(x, y) ((x) == (y))
#define SAME_REAL same_real
#define SAME_COMPLEX(x, y) (same_real(creall(x), creall(y)) && same_real(cimagl(x), cimagl(y)))
#define CASES_INTEGER(T) ANY_TYPE(__uint128_t) ORDERED BITWISE
#define CASES_REAL(T) ANY_TYPE(T) ORDERED
#define CASES_COMPLEX(T) ANY_TYPE(T)
#define SAMPLE_INTEGER(T) integer_sample(i, sizeof(T))
#define SAMPLE_REAL(T) reals[i]
/* Small multiples of 1/4, whose products are exact with or without fused multiply-add. */
#define SAMPLE_COMPLEX(T) CMPLXL((int)(i % 4) * 1.25L, (int)(i / 4) * -2.5L)

#define TYPES(X)                                                                           \
	X(FI_INT8, int8_t, INTEGER) X(FI_UINT8, uint8_t, INTEGER)                          \
	X(FI_INT16, int16_t, INTEGER) X(FI_UINT16, uint16_t, INTEGER)                      \
	X(FI_INT32, int32_t, INTEGER) X(FI_UINT32, uint32_t, INTEGER)                      \
	X(FI_INT64, int64_t, INTEGER) X(FI_UINT64, uint64_t, INTEGER)                      \
	X(FI_INT128, __int128_t, INTEGER) X(FI_UINT128, __uint128_t, INTEGER)              \
	X(FI_FLOAT, float, REAL) X(FI_DOUBLE, double, REAL)                                \
	X(FI_LONG_DOUBLE, long double, REAL) X(FLOAT16, _Float16, REAL)                    \
	X(FI_FLOAT_COMPLEX, float complex, COMPLEX)                                        \
	X(FI_DOUBLE_COMPLEX, double complex, COMPLEX)                                      \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX)

#define DEFINE(id, T, kind)                                                                \
	static T model_##id(int op, T old, T arg, T cmp)                                   \
	{                                                                                  \
		switch (op) { CASES_##kind(T) }                                            \
		return old;                                                                \
	}                                                                                  \
	static void sample_##id(void *array, size_t at, size_t i)                          \
	{                                                                                  \
		((T *)array)[at] = SAMPLE_##kind(T);                                       \
	}                                                                                  \
	static bool right_##id(int op, size_t at, void *now, void *old, void *arg, void *cmp) \
	{                                                                                  \
		T wanted = model_##id(op, ((T *)old)[at], ((T *)arg)[at], ((T *)cmp)[at]); \
		return SAME_##kind(wanted, ((T *)now)[at]);                                \
	}
TYPES(DEFINE)

static const struct type {
	int id;
	size_t size;
	enum kind kind;
	void (*sample)(void *array, size_t at, size_t i);
	bool (*right)(int op, size_t at, void *now, void *old, void *arg, void *cmp);
} types[] = {
#define ENTRY(id, T, kind) { id, sizeof(T), kind, sample_##id, right_##id },
	TYPES(ENTRY)
};

static bool defined(enum kind kind, enum family family, int op)
{
	bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool orders = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	return op <= DIFF && compares == (family == COMPARING) && (op != FI_ATOMIC_READ || family == FETCHING) &&
	       (!bitwise || kind == INTEGER) && (!orders || kind != COMPLEX);
}
