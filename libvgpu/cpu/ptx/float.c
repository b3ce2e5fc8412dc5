// SPDX-License-Identifier: MIT
/*
 * Floating-point arithmetic. Flushing, saturation and the 16-bit formats are steps around the plain
 * operation. An approximate instruction gives the host's result, which is within its error bound.
 */
#include <float.h>
#include <string.h>

#include "decode.h"
#include "half.h"

#define SINGLE (PTX_TYPE(F32) | PTX_HALVES)
#define DOUBLE PTX_TYPE(F64)

/* A GPU has one single-precision NaN. */
static inline u32 canonical(float value)
{
	return isnan(value) ? PTX_FLOAT_NAN : ptx_bit_cast(u32, value);
}

static inline float fma_to_odd(float a, float b, float c)
{
	double product = (double)a * b, sum = product + c, moved = sum - product;

	return ptx_round_to_odd(sum, (product - (sum - moved)) + (c - moved));
}

/* A NaN loses to a number, and -0 is less than +0. */
#define EXTREMES(suffix, type, bits)                                                               \
	static inline type least##suffix(type a, type b)                                           \
	{                                                                                          \
		type equal = ptx_bit_cast(type, ptx_bit_cast(bits, a) | ptx_bit_cast(bits, b));    \
                                                                                                   \
		return a == b ? equal : (a < b) | isnan(b) ? a : b;                                \
	}                                                                                          \
	static inline type most##suffix(type a, type b)                                            \
	{                                                                                          \
		return -least##suffix(-a, -b);                                                     \
	}

EXTREMES(32, float, u32)
EXTREMES(64, double, u64)

/* The bit that stands for a value's class in testp. */
#define CLASS_OF(value, least_normal)                                                              \
	(isnan(value) ? 1 : isinf(value) ? 2 : (value) && fabs(value) < (least_normal) ? 4 : 8)

PTX_OP(add32, u32, float, canonical(a + b));
PTX_OP(sub32, u32, float, canonical(a - b));
PTX_OP(mul32, u32, float, canonical((a * b)));
PTX_OP(div32, u32, float, canonical(a / b));
PTX_OP(div_approx, u32, float, canonical(fabsf(b) > 0x1p126F ? a * copysignf(0, b) : a / b));
PTX_OP(rcp32, u32, float, canonical(1 / a));
PTX_OP(sqrt32, u32, float, canonical(sqrtf(a)));
PTX_OP(rsqrt32, u32, float, canonical((float)(1 / sqrt((double)a))));
PTX_OP(min32, u32, float, canonical(least32(a, b)));
PTX_OP(max32, u32, float, canonical(most32(a, b)));
PTX_OP(min_or_nan, u32, float, isunordered(a, b) ? PTX_FLOAT_NAN : canonical(least32(a, b)));
PTX_OP(max_or_nan, u32, float, isunordered(a, b) ? PTX_FLOAT_NAN : canonical(most32(a, b)));
PTX_OP(abs32, float, float, fabsf(a));
PTX_OP(neg32, float, float, -a);
PTX_OP(copysign32, float, float, copysignf(b, a));
PTX_SCALAR_OP(sin32, u32, float, canonical(sinf(a)));
PTX_SCALAR_OP(cos32, u32, float, canonical(cosf(a)));
PTX_SCALAR_OP(lg2, u32, float, canonical(log2f(a)));
PTX_SCALAR_OP(ex2, u32, float, canonical(exp2f(a)));
PTX_SCALAR_OP(tanh32, u32, float, canonical(tanhf(a)));
PTX_SCALAR_OP(fma16, float, float, fma_to_odd(a, b, c));
PTX_SCALAR_OP(test32, s32, float, -!!(CLASS_OF((double)a, FLT_MIN) & arg));
static PTX_VECTOR_FMA PTX_DEFINE_OP(fma32, for_all_lanes(lane), u32, float, float, float,
				    canonical(fmaf(a, b, c)));

PTX_OP(add64, double, double, a + b);
PTX_OP(sub64, double, double, a - b);
PTX_OP(mul64, double, double, (a * b));
PTX_OP(div64, double, double, a / b);
PTX_OP(rcp64, double, double, 1 / a);
PTX_OP(sqrt64, double, double, sqrt(a));
PTX_OP(rsqrt64, double, double, 1 / sqrt(a));
PTX_OP(min64, double, double, least64(a, b));
PTX_OP(max64, double, double, most64(a, b));
PTX_OP(abs64, double, double, fabs(a));
PTX_OP(neg64, double, double, -a);
PTX_OP(copysign64, double, double, copysign(b, a));
PTX_SCALAR_OP(test64, s32, double, -!!(CLASS_OF(a, DBL_MIN) & arg));
static PTX_VECTOR_FMA PTX_DEFINE_OP(fma64, for_all_lanes(lane), double, double, double, double,
				    fma(a, b, c));

PTX_OP(flush32, float, float, ptx_flush_float(a));
PTX_OP(flush16, float, float, fabsf(a) < 0x1p-14F ? copysignf(0, a) : a);
PTX_OP(flush64, double, double, fabs(a) < DBL_MIN ? copysign(0, a) : a);
PTX_OP(saturate32, float, float, a > 0 ? MIN(a, 1) : 0);
PTX_OP(saturate64, double, double, a > 0 ? MIN(a, 1) : 0);
PTX_OP(rectify, float, float, a <= 0 ? 0 : a);

u32 ptx_flush(struct ptx_statement *statement, u32 value, enum ptx_type type)
{
	if (type == PTX_F64)
		return ptx_unary(statement, flush64, 8, value, 0);
	return ptx_unary(statement, type == PTX_F16 || type == PTX_F16X2 ? flush16 : flush32, 4,
			 value, 0);
}

u32 ptx_saturate(struct ptx_statement *statement, u32 value, enum ptx_type type)
{
	return ptx_unary(statement, type == PTX_F64 ? saturate64 : saturate32, ptx_type_width(type),
			 value, 0);
}

u32 ptx_rectify(struct ptx_statement *statement, u32 value)
{
	return ptx_unary(statement, rectify, 4, value, 0);
}

u32 ptx_float_source(struct ptx_statement *statement, u32 value, enum ptx_type type,
		     unsigned int part, bool ftz)
{
	if (ptx_is_half(type))
		value = ptx_from_half(statement, value, type, part);
	return ftz ? ptx_flush(statement, value, type) : value;
}

struct arithmetic {
	enum ptx_type type;
	enum ptx_rounding rounding;
	bool ftz;
	bool saturates;
	bool rectifies;
	unsigned int count;
	u32 sources[3];
};

static u32 emit_part(struct ptx_statement *statement, const struct arithmetic *op,
		     unsigned int part)
{
	u32 in[3] = { PTX_ZERO, PTX_ZERO, PTX_ZERO };
	u32 value = ptx_temporary(statement, ptx_type_width(op->type));

	for (unsigned int i = 0; i < op->count; i++)
		in[i] = ptx_float_source(statement, op->sources[i], op->type, part, op->ftz);
	ptx_compute(statement, statement->opcode->compute, value, in[0], in[1], in[2])->rounding =
		op->rounding;
	if (op->saturates)
		value = ptx_saturate(statement, value, op->type);
	if (op->rectifies)
		value = ptx_rectify(statement, value);
	if (ptx_is_half(op->type))
		return ptx_to_half(statement, value, op->type, PTX_NEAREST, op->ftz);
	return op->ftz ? ptx_flush(statement, value, op->type) : value;
}

static void decode_arithmetic(struct ptx_statement *statement)
{
	struct arithmetic op = { .type = ptx_take_type(statement, statement->opcode->types) };
	bool half = ptx_is_half(op.type);
	int rounding = ptx_choose(statement, half ? "rn" : "rn rz rm rp");
	u32 value;

	op.rounding = MAX(rounding, 0);
	op.ftz = ptx_has(statement, "ftz");
	op.saturates = ptx_has(statement, "sat");
	op.rectifies = half && ptx_has(statement, "relu");
	op.count = strlen(statement->opcode->signature) - 1;
	ptx_ignore(statement, "approx full");
	ptx_need_operands(statement, op.count + 1, op.count + 1);
	for (unsigned int i = 0; i < op.count; i++)
		op.sources[i] = ptx_source(statement, &statement->operands[i + 1], op.type);

	value = emit_part(statement, &op, 0);
	if (ptx_parts(op.type) == 2)
		value = ptx_join_halves(statement, value, emit_part(statement, &op, 1));
	ptx_redirect(statement, value, ptx_result(statement, &statement->operands[0], op.type));
}

static void decode_testp(struct ptx_statement *statement)
{
	static const u8 classes[] = { 4 | 8, 2, 2 | 4 | 8, 1, 8, 4 };
	int test = ptx_require(statement, "finite infinite number notanumber normal subnormal");

	ptx_emit_row(statement, ptx_take_type(statement, statement->opcode->types))->arg =
		classes[test];
}

#define ARITHMETIC(name, types, compute, signature)                                                \
	PTX_ROW(name, types, decode_arithmetic, compute, signature, 0)
#define BOTH_SIZES(name, signature)                                                                \
	ARITHMETIC(#name, SINGLE, name##32, signature),                                            \
		ARITHMETIC(#name, DOUBLE, name##64, signature)

const struct ptx_opcode ptx_float_opcodes[] = {
	ARITHMETIC("fma", PTX_HALVES, fma16, "tttt"),
	ARITHMETIC("div.approx", PTX_TYPE(F32), div_approx, "ttt"),
	ARITHMETIC("min.NaN", SINGLE, min_or_nan, "ttt"),
	ARITHMETIC("max.NaN", SINGLE, max_or_nan, "ttt"),
	BOTH_SIZES(add, "ttt"),
	BOTH_SIZES(sub, "ttt"),
	BOTH_SIZES(mul, "ttt"),
	BOTH_SIZES(fma, "tttt"),
	BOTH_SIZES(div, "ttt"),
	BOTH_SIZES(min, "ttt"),
	BOTH_SIZES(max, "ttt"),
	BOTH_SIZES(copysign, "ttt"),
	BOTH_SIZES(abs, "tt"),
	BOTH_SIZES(neg, "tt"),
	BOTH_SIZES(rcp, "tt"),
	BOTH_SIZES(sqrt, "tt"),
	BOTH_SIZES(rsqrt, "tt"),
	ARITHMETIC("mad", PTX_TYPE(F32), fma32, "tttt"),
	ARITHMETIC("mad", DOUBLE, fma64, "tttt"),
	ARITHMETIC("sin", PTX_TYPE(F32), sin32, "tt"),
	ARITHMETIC("cos", PTX_TYPE(F32), cos32, "tt"),
	ARITHMETIC("lg2", PTX_TYPE(F32), lg2, "tt"),
	ARITHMETIC("ex2", SINGLE, ex2, "tt"),
	ARITHMETIC("tanh", SINGLE, tanh32, "tt"),
	PTX_ROW("testp", PTX_TYPE(F32), decode_testp, test32, "pt", 0),
	PTX_ROW("testp", DOUBLE, decode_testp, test64, "pt", 0),
	{ 0 },
};
