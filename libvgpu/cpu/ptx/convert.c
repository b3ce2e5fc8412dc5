// SPDX-License-Identifier: MIT
/* cvt */
#include "decode.h"
#include "half.h"

#define INTEGERS (PTX_TYPE(F16) - 1)
#define TF32_DROPPED 0x1fffU

/* In arg, beside a rounding mode or a shift. */
#define BFLOAT 0x100
#define FLUSH 0x200

/* In arg, beside a number of bits. */
#define SIGNED 0x100
#define NAN_IS_TOP_BIT 0x200

struct conversion {
	enum ptx_type to;
	enum ptx_type from;
	enum ptx_rounding rounding;
	int whole; /* how to round to a whole number, or -1 */
	bool ftz;
	bool saturates;
	bool rectifies;
};

static inline u64 clamp(__int128 value, u32 range)
{
	__int128 count = (__int128)1 << (u8)range, least = range & SIGNED ? -count / 2 : 0;

	return MIN(MAX(value, least), least + count - 1);
}

static inline u64 whole_to_integer(double value, u32 range)
{
	if (isnan(value))
		return range & NAN_IS_TOP_BIT ? (range & SIGNED ? ~0ULL : 1) << ((u8)range - 1) : 0;
	if (fabs(value) < 0x1p63)
		return clamp((s64)value, range);
	return clamp((__int128)MIN(MAX(value, -0x1p64), 0x1p64), range);
}

static inline u32 to_half_bits(float value, u32 how)
{
	u32 bits = ptx_half_bits(value, how & BFLOAT, (u8)how);

	return how & FLUSH && !(bits & (how & BFLOAT ? 0x7f80 : 0x7c00)) ? bits & 0x8000 : bits;
}

#define WHOLE_OPS(name)                                                                            \
	PTX_OP(name##32, float, float, name##f(a));                                                \
	PTX_OP(name##64, double, double, name(a))

WHOLE_OPS(rint);
WHOLE_OPS(trunc);
WHOLE_OPS(floor);
WHOLE_OPS(ceil);
PTX_SCALAR_OP(clamp_signed, u64, s64, clamp(a, arg));
PTX_SCALAR_OP(clamp_unsigned, u64, u64, clamp(a, arg));
PTX_SCALAR_OP(double_to_integer, u64, double, whole_to_integer(a, arg));
PTX_OP(float_to_s32, s32, float,
       a >= 0x1p31F ? INT32_MAX
		    : (s32)(a >= -0x1p31F ? a
			    : isnan(a)	  ? 0
					  : -0x1p31F));
PTX_OP(s32_to_float, float, s32, a);
PTX_OP(s32_to_double, double, s32, a);
PTX_OP(s64_to_float, float, s64, a);
PTX_OP(s64_to_double, double, s64, a);
PTX_SCALAR_OP(u64_to_float, float, u64, a);
PTX_SCALAR_OP(u64_to_double, double, u64, a);
PTX_OP(float_to_double, double, float, a);
PTX_OP(double_to_float, float, double, a);
PTX_SCALAR_OP(double_to_odd, float, double, ptx_round_to_odd(a, 0));
PTX_OP(from_half, float, u32, ptx_half_value(a >> arg, false));
PTX_OP(from_bfloat, float, u32, ptx_half_value(a >> arg, true));
PTX_SCALAR_OP(to_half, u32, float, to_half_bits(a, arg));
PTX_OP(to_tf32, u32, u32,
       (a & ~PTX_FLOAT_SIGN) > PTX_FLOAT_INFINITY ? PTX_FLOAT_NAN & ~TF32_DROPPED
						  : (a + TF32_DROPPED / 2 + 1) & ~TF32_DROPPED);

u32 ptx_from_half(struct ptx_statement *statement, u32 value, enum ptx_type type, unsigned int part)
{
	return ptx_unary(statement, ptx_is_bfloat(type) ? from_bfloat : from_half, 4, value,
			 16 * part);
}

u32 ptx_to_half(struct ptx_statement *statement, u32 value, enum ptx_type type,
		enum ptx_rounding rounding, bool ftz)
{
	return ptx_unary(statement, to_half, 4, value,
			 rounding | (ptx_is_bfloat(type) ? BFLOAT : 0) | (ftz ? FLUSH : 0));
}

static u32 range_of(enum ptx_type type)
{
	return ptx_type_bits(type) | (ptx_is_signed(type) ? SIGNED : 0);
}

static u32 rounded(struct ptx_statement *statement, ptx_compute_fn *compute, unsigned int width,
		   u32 value, enum ptx_rounding rounding)
{
	u32 result = ptx_temporary(statement, width);

	ptx_compute(statement, compute, result, value, PTX_ZERO, PTX_ZERO)->rounding = rounding;
	return result;
}

static u32 integer_to_integer(struct ptx_statement *statement, const struct conversion *cvt,
			      u32 value)
{
	bool wide =
		cvt->saturates || ptx_type_width(cvt->from) == 8 || ptx_type_width(cvt->to) == 8;

	value = ptx_extend(statement, value, cvt->from, wide ? 8 : 4);
	if (cvt->saturates)
		value = ptx_unary(statement,
				  ptx_is_signed(cvt->from) ? clamp_signed : clamp_unsigned, 8,
				  value, range_of(cvt->to));
	if (wide && ptx_type_width(cvt->to) == 4)
		value = ptx_narrow(statement, value);
	return ptx_extend(statement, value, cvt->to, 4);
}

/* Gives a double if @wide, and else a float. */
static u32 integer_to_float(struct ptx_statement *statement, const struct conversion *cvt,
			    u32 value, bool wide)
{
	static ptx_compute_fn *const ops[3][2] = { { s32_to_float, s32_to_double },
						   { s64_to_float, s64_to_double },
						   { u64_to_float, u64_to_double } };
	int row = cvt->from == PTX_U64 ? 2 : cvt->from == PTX_S64 || cvt->from == PTX_U32;

	value = ptx_extend(statement, value, cvt->from, row ? 8 : 4);
	return rounded(statement, ops[row][wide], wide ? 8 : 4, value, cvt->rounding);
}

/* Gives a double from a double, and else a float. */
static u32 read_float(struct ptx_statement *statement, const struct conversion *cvt, u32 value)
{
	static ptx_compute_fn *const ops[][2] = {
		{ rint32, rint64 }, { trunc32, trunc64 }, { floor32, floor64 }, { ceil32, ceil64 }
	};
	unsigned int width = ptx_type_width(cvt->from);

	value = ptx_float_source(statement, value, cvt->from, 0, cvt->ftz && cvt->from == PTX_F32);
	return cvt->whole < 0 ? value
			      : ptx_unary(statement, ops[cvt->whole][width == 8], width, value, 0);
}

static u32 float_to_integer(struct ptx_statement *statement, const struct conversion *cvt,
			    u32 value)
{
	bool wide = ptx_type_width(cvt->to) == 8;

	value = read_float(statement, cvt, value);
	if (cvt->from != PTX_F64 && cvt->to == PTX_S32)
		return ptx_unary(statement, float_to_s32, 4, value, 0);
	if (cvt->from != PTX_F64)
		value = ptx_unary(statement, float_to_double, 8, value, 0);
	value = ptx_unary(statement, double_to_integer, 8, value,
			  range_of(cvt->to) | (wide || cvt->from == PTX_F64 ? NAN_IS_TOP_BIT : 0));
	return wide ? value : ptx_narrow(statement, value);
}

static u32 to_float(struct ptx_statement *statement, const struct conversion *cvt, u32 value)
{
	bool wide = ptx_is_float(cvt->from) ? cvt->from == PTX_F64 : cvt->to != PTX_F32;

	if (ptx_is_float(cvt->from))
		value = read_float(statement, cvt, value);
	else
		value = integer_to_float(statement, cvt, value, wide);

	if (wide && cvt->to == PTX_F32)
		value = rounded(statement, double_to_float, 4, value, cvt->rounding);
	else if (wide && cvt->to != PTX_F64)
		value = ptx_unary(statement, double_to_odd, 4, value, 0);
	else if (!wide && cvt->to == PTX_F64)
		value = ptx_unary(statement, float_to_double, 8, value, 0);

	if (cvt->saturates)
		value = ptx_saturate(statement, value, cvt->to);
	if (cvt->rectifies)
		value = ptx_rectify(statement, value);
	if (ptx_is_half(cvt->to))
		return ptx_to_half(statement, value, cvt->to, cvt->rounding, false);
	return cvt->ftz && cvt->to == PTX_F32 ? ptx_flush(statement, value, cvt->to) : value;
}

static u32 convert(struct ptx_statement *statement, const struct conversion *cvt,
		   const struct ptx_operand *operand)
{
	u32 value = ptx_source(statement, operand, cvt->from);

	if (ptx_is_float(cvt->to))
		return to_float(statement, cvt, value);
	if (ptx_is_float(cvt->from))
		return float_to_integer(statement, cvt, value);
	return integer_to_integer(statement, cvt, value);
}

static void decode_cvt(struct ptx_statement *statement)
{
	int rounding = ptx_choose(statement, "rn rz rm rp");
	struct conversion cvt = { .rounding = MAX(rounding, 0) };
	unsigned int parts;
	u32 value;

	cvt.to = ptx_take_type(statement, PTX_STORABLE & ~PTX_TYPE(TF32));
	cvt.from =
		ptx_take_type(statement, INTEGERS | PTX_SCALARS | PTX_TYPE(F16) | PTX_TYPE(BF16));
	cvt.whole = ptx_choose(statement, "rni rzi rmi rpi");
	cvt.ftz = ptx_has(statement, "ftz");
	cvt.saturates = ptx_has(statement, "sat");
	cvt.rectifies = ptx_is_half(cvt.to) && ptx_has(statement, "relu");
	parts = ptx_parts(cvt.to);
	ptx_need_operands(statement, parts + 1, parts + 1);

	value = convert(statement, &cvt, &statement->operands[parts]);
	if (parts == 2)
		value = ptx_join_halves(statement, value,
					convert(statement, &cvt, &statement->operands[1]));
	ptx_redirect(statement, value, ptx_result(statement, &statement->operands[0], cvt.to));
}

const struct ptx_opcode ptx_convert_opcodes[] = {
	PTX_PLAIN("cvt.rna.f32", PTX_TYPE(TF32), to_tf32, "tt"),
	PTX_CUSTOM("cvt", decode_cvt),
	{ 0 },
};
