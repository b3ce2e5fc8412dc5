// SPDX-License-Identifier: MIT
/* Integer arithmetic. A multiplication is a multiply-add whose missing operand is zero. */
#include "decode.h"

#define SIGNED_A 1
#define SIGNED_B 2
#define HIGH 4

#define SMALL_SIGNED (PTX_TYPE(S16) | PTX_TYPE(S32))
#define SMALL_UNSIGNED (PTX_TYPE(U16) | PTX_TYPE(U32))
#define SMALL (PTX_INT16 | PTX_INT32)
#define WORDS (PTX_TYPE(U32) | PTX_TYPE(S32))

static inline s32 clamp32(s64 value)
{
	return MIN(MAX(value, INT32_MIN), INT32_MAX);
}

static inline s64 field(u32 value, unsigned int index, unsigned int bits, bool sign)
{
	u32 top = value >> (index * bits) << (32 - bits);

	return sign ? (s64)((s32)top >> (32 - bits)) : (s64)(top >> (32 - bits));
}

static inline u32 dot(u32 a, u32 b, unsigned int count, u32 how)
{
	u32 sum = 0;

	for (unsigned int i = 0; i < count; i++)
		sum += field(a, i, 32 / count, how & SIGNED_A) *
		       field(b, how & HIGH ? i + 2 : i, 8, how & SIGNED_B);
	return sum;
}

static inline u32 multiply24(u32 a, u32 b, u32 how)
{
	s64 product = field(a, 0, 24, how & SIGNED_A) * field(b, 0, 24, how & SIGNED_A);

	return how & HIGH ? product >> 16 : product;
}

PTX_OP(add32, u32, u32, a + b + c);
PTX_OP(add64, u64, u64, a + b + c);
PTX_OP(sub32, u32, u32, a - b);
PTX_OP(sub64, u64, u64, a - b);
PTX_OP(add_saturated, s32, s32, clamp32((s64)a + b));
PTX_OP(sub_saturated, s32, s32, clamp32((s64)a - b));
PTX_OP(add_carry32, u32, u32, ((u64)a + b + c) >> 32);
PTX_OP(add_carry64, u32, u64, (a + b < a) | (a + b + c < c));
PTX_OP(mad_low32, u32, u32, (a * b) + c);
PTX_OP(mad_low64, u64, u64, (a * b) + c);
PTX_OP(mad_high16, u32, u32, (a * b >> 16) + c);
PTX_OP(mad_high_u32, u32, u32, ((u64)a * b >> 32) + c);
PTX_OP(mad_high_s32, u32, s32, ((s64)a * b >> 32) + c);
PTX_SCALAR_OP(mad_high_saturated, s32, s32, clamp32(((s64)a * b >> 32) + c));
PTX_SCALAR_OP(mad_high_u64, u64, u64, ((unsigned __int128)a * b >> 64) + c);
PTX_SCALAR_OP(mad_high_s64, u64, s64, ((__int128)a * b >> 64) + c);
PTX_MIXED_OP(mad_wide_u32, u64, u32, u32, u64, ((u64)a * b) + c);
PTX_MIXED_OP(mad_wide_s32, u64, s32, s32, u64, (u64)((s64)a *b) + c);
PTX_OP(mad24, u32, u32, multiply24(a, b, arg) + c);
PTX_SCALAR_OP(dot4, u32, u32, dot(a, b, 4, arg) + c);
PTX_SCALAR_OP(dot2, u32, u32, dot(a, b, 2, arg) + c);
PTX_OP(neg32, u32, u32, -a);
PTX_OP(neg64, u64, u64, -a);

/* Division by zero gives all ones, as it does on the hardware, and nothing traps. */
#define ORDERED_OPS(bits)                                                                          \
	PTX_SCALAR_OP(div_u##bits, u##bits, u##bits, b ? a / b : (u##bits) ~0ULL);                 \
	PTX_SCALAR_OP(rem_u##bits, u##bits, u##bits, b ? a % b : (u##bits) ~0ULL);                 \
	PTX_SCALAR_OP(div_s##bits, u##bits, s##bits, b == -1 ? -(u64)a : (u64)(b ? a / b : -1));   \
	PTX_SCALAR_OP(rem_s##bits, u##bits, s##bits, b == -1 ? 0 : b ? a % b : -1);                \
	PTX_OP(min_u##bits, u##bits, u##bits, MIN(a, b));                                          \
	PTX_OP(max_u##bits, u##bits, u##bits, MAX(a, b));                                          \
	PTX_OP(min_s##bits, s##bits, s##bits, MIN(a, b));                                          \
	PTX_OP(max_s##bits, s##bits, s##bits, MAX(a, b));                                          \
	PTX_OP(sad_u##bits, u##bits, u##bits, MAX(a, b) - MIN(a, b) + c);                          \
	PTX_OP(sad_s##bits, u##bits, s##bits, (u##bits)MAX(a, b) - MIN(a, b) + c);                 \
	PTX_OP(abs##bits, u##bits, s##bits, a < 0 ? -(u##bits)a : (u##bits)a)

ORDERED_OPS(32);
ORDERED_OPS(64);

enum carry {
	CARRY_IN = 1,
	CARRY_SUBTRACTS = 2,
};

/*
 * add.cc, addc, sub.cc, subc, mad.cc and madc. The row's function, if any, multiplies.
 *
 * A subtraction adds the complement, so the flag it leaves means "no borrow". The manual has it the
 * other way round, but nvcc's 128-bit division reads it with addc and counts on this.
 */
static void decode_carrying(struct ptx_statement *statement)
{
	const struct ptx_opcode *row = statement->opcode;
	enum ptx_type type = ptx_take_type(statement, row->types);
	unsigned int width = ptx_type_width(type), count = row->compute ? 4 : 3;
	bool subtracts = row->arg & CARRY_SUBTRACTS, wide = width == 8;
	bool sets = !(row->arg & CARRY_IN) || ptx_has(statement, "cc");
	u32 a, b, in, out = PTX_NONE, flag = statement->parser->carry;

	ptx_need_operands(statement, count, count);
	a = ptx_source(statement, &statement->operands[1], type);
	b = ptx_source(statement, &statement->operands[2], type);
	if (row->compute) {
		a = ptx_value(statement, row->compute, width, a, b, PTX_ZERO);
		b = ptx_source(statement, &statement->operands[3], type);
	}
	if (subtracts)
		b = ptx_value(statement, wide ? sub64 : sub32, width,
			      ptx_pool(statement->parser, NULL, UINT64_MAX, width), b, PTX_ZERO);
	in = row->arg & CARRY_IN ? ptx_extend(statement, flag, PTX_U32, width)
				 : ptx_pool(statement->parser, NULL, subtracts, width);
	if (sets)
		out = ptx_value(statement, wide ? add_carry64 : add_carry32, 4, a, b, in);
	ptx_compute(statement, wide ? add64 : add32,
		    ptx_result(statement, &statement->operands[0], type), a, b, in);
	if (sets)
		ptx_move(statement, flag, out);
}

static void decode_dot(struct ptx_statement *statement)
{
	bool signed_a = ptx_take_type(statement, WORDS) == PTX_S32;
	bool signed_b = ptx_take_type(statement, WORDS) == PTX_S32;

	ptx_emit_row(statement, PTX_U32)->arg |= signed_a * SIGNED_A | signed_b * SIGNED_B;
}

/* The SIMD video instructions, over all of their 2 or 4 fields in the natural order. */
enum video {
	VIDEO_ADD,
	VIDEO_SUB,
	VIDEO_AVERAGE,
	VIDEO_DIFFERENCE,
	VIDEO_MIN,
	VIDEO_MAX,
};

#define VIDEO_SIGNED_RESULT 4
#define VIDEO_SATURATES 8
#define VIDEO_SUMS 16
#define VIDEO(operation, bits) ((operation) << 16 | (bits) << 8)

static u32 video_fields(u32 a, u32 b, u32 c, u32 how)
{
	unsigned int bits = (u8)(how >> 8);
	s64 ones = (1 << bits) - 1, least = how & VIDEO_SIGNED_RESULT ? -(ones + 1) / 2 : 0;
	u32 packed = 0;

	for (unsigned int i = 0; i < 32 / bits; i++) {
		s64 x = field(a, i, bits, how & SIGNED_A), y = field(b, i, bits, how & SIGNED_B);
		s64 results[] = {
			x + y,	   x - y,    (x + y + (x + y >= 0)) >> 1, MAX(x, y) - MIN(x, y),
			MIN(x, y), MAX(x, y)
		};
		s64 value = results[how >> 16];

		if (how & VIDEO_SATURATES)
			value = MIN(MAX(value, least), least + ones);
		packed |= (value & ones) << (i * bits);
		c += value;
	}
	return how & VIDEO_SUMS ? c : packed;
}

PTX_SCALAR_OP(video, u32, u32, video_fields(a, b, c, arg));

static void decode_video(struct ptx_statement *statement)
{
	u32 how = ptx_take_type(statement, WORDS) == PTX_S32 ? VIDEO_SIGNED_RESULT : 0;

	how |= ptx_take_type(statement, WORDS) == PTX_S32 ? SIGNED_A : 0;
	how |= ptx_take_type(statement, WORDS) == PTX_S32 ? SIGNED_B : 0;
	how |= ptx_has(statement, "sat") ? VIDEO_SATURATES : 0;
	how |= ptx_has(statement, "add") ? VIDEO_SUMS : 0;
	ptx_emit_row(statement, PTX_U32)->arg |= how;
}

#define CARRYING(name, types, compute, carry)                                                      \
	PTX_ROW(name, types, decode_carrying, compute, NULL, carry)
#define CARRYING_MAD(name, carry)                                                                  \
	CARRYING(name ".lo", PTX_INT32, mad_low32, carry),                                         \
		CARRYING(name ".lo", PTX_INT64, mad_low64, carry),                                 \
		CARRYING(name ".hi", PTX_TYPE(U32), mad_high_u32, carry),                          \
		CARRYING(name ".hi", PTX_TYPE(S32), mad_high_s32, carry),                          \
		CARRYING(name ".hi", PTX_TYPE(U64), mad_high_u64, carry),                          \
		CARRYING(name ".hi", PTX_TYPE(S64), mad_high_s64, carry)
#define PRODUCTS(name, t, u, w)                                                                    \
	PTX_PLAIN(name ".lo", SMALL, mad_low32, "ttt" t),                                          \
		PTX_PLAIN(name ".lo", PTX_INT64, mad_low64, "ttt" t),                              \
		PTX_PLAIN(name ".wide", PTX_TYPE(S32), mad_wide_s32, "wtt" w),                     \
		PTX_PLAIN(name ".wide", PTX_TYPE(U32), mad_wide_u32, "wtt" w),                     \
		PTX_PLAIN(name ".wide", PTX_INT16, mad_low32, "uxx" u),                            \
		PTX_PLAIN(name ".hi", PTX_INT16, mad_high16, "txx" t),                             \
		PTX_PLAIN(name ".hi", PTX_TYPE(U32), mad_high_u32, "ttt" t),                       \
		PTX_PLAIN(name ".hi", PTX_TYPE(S32), mad_high_s32, "ttt" t),                       \
		PTX_PLAIN(name ".hi", PTX_TYPE(U64), mad_high_u64, "ttt" t),                       \
		PTX_PLAIN(name ".hi", PTX_TYPE(S64), mad_high_s64, "ttt" t),                       \
		PTX_ROW(name "24.lo", PTX_TYPE(U32), ptx_decode_plain, mad24, "ttt" t, 0),         \
		PTX_ROW(name "24.lo", PTX_TYPE(S32), ptx_decode_plain, mad24, "ttt" t, SIGNED_A),  \
		PTX_ROW(name "24.hi", PTX_TYPE(U32), ptx_decode_plain, mad24, "ttt" t, HIGH),      \
		PTX_ROW(name "24.hi", PTX_TYPE(S32), ptx_decode_plain, mad24, "ttt" t,             \
			HIGH | SIGNED_A)
#define ORDERED(name, signature)                                                                   \
	PTX_PLAIN(#name, SMALL_UNSIGNED, name##_u32, signature),                                   \
		PTX_PLAIN(#name, SMALL_SIGNED, name##_s32, signature),                             \
		PTX_PLAIN(#name, PTX_TYPE(U64), name##_u64, signature),                            \
		PTX_PLAIN(#name, PTX_TYPE(S64), name##_s64, signature)
#define VIDEOS(name, operation)                                                                    \
	PTX_ROW(name "2", WORDS, decode_video, video, "tttt", VIDEO(operation, 16)),               \
		PTX_ROW(name "4", WORDS, decode_video, video, "tttt", VIDEO(operation, 8))

const struct ptx_opcode ptx_integer_opcodes[] = {
	CARRYING("add.cc", PTX_INT32 | PTX_INT64, NULL, 0),
	CARRYING("addc", PTX_INT32 | PTX_INT64, NULL, CARRY_IN),
	CARRYING("sub.cc", PTX_INT32 | PTX_INT64, NULL, CARRY_SUBTRACTS),
	CARRYING("subc", PTX_INT32 | PTX_INT64, NULL, CARRY_SUBTRACTS | CARRY_IN),
	CARRYING_MAD("mad.cc", 0),
	CARRYING_MAD("madc", CARRY_IN),
	PTX_PLAIN("add.sat", PTX_TYPE(S32), add_saturated, "ttt"),
	PTX_PLAIN("add", SMALL, add32, "ttt"),
	PTX_PLAIN("add", PTX_INT64, add64, "ttt"),
	PTX_PLAIN("sub.sat", PTX_TYPE(S32), sub_saturated, "ttt"),
	PTX_PLAIN("sub", SMALL, sub32, "ttt"),
	PTX_PLAIN("sub", PTX_INT64, sub64, "ttt"),
	PTX_PLAIN("mad.hi.sat", PTX_TYPE(S32), mad_high_saturated, "tttt"),
	PRODUCTS("mul", "", "", ""),
	PRODUCTS("mad", "t", "u", "w"),
	ORDERED(div, "txx"),
	ORDERED(rem, "txx"),
	ORDERED(min, "txx"),
	ORDERED(max, "txx"),
	ORDERED(sad, "txxt"),
	PTX_PLAIN("abs", SMALL_SIGNED, abs32, "tx"),
	PTX_PLAIN("abs", PTX_TYPE(S64), abs64, "tt"),
	PTX_PLAIN("neg", SMALL_SIGNED, neg32, "tt"),
	PTX_PLAIN("neg", PTX_TYPE(S64), neg64, "tt"),
	PTX_ROW("dp4a", WORDS, decode_dot, dot4, "tttt", 0),
	PTX_ROW("dp2a.lo", WORDS, decode_dot, dot2, "tttt", 0),
	PTX_ROW("dp2a.hi", WORDS, decode_dot, dot2, "tttt", HIGH),
	VIDEOS("vadd", VIDEO_ADD),
	VIDEOS("vsub", VIDEO_SUB),
	VIDEOS("vavrg", VIDEO_AVERAGE),
	VIDEOS("vabsdiff", VIDEO_DIFFERENCE),
	VIDEOS("vmin", VIDEO_MIN),
	VIDEOS("vmax", VIDEO_MAX),
	{ 0 },
};
