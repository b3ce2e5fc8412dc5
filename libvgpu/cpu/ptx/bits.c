// SPDX-License-Identifier: MIT
/* Logic, shifts, bit fields, and moves that pack or unpack. */
#include "decode.h"

#define LOGICAL (PTX_INT16 | PTX_INT32 | PTX_TYPE(PRED))
#define SMALL_SIGNED (PTX_TYPE(S16) | PTX_TYPE(S32))
#define NOT_FOUND 0xffffffffU

static inline u64 low_ones(u32 count)
{
	return count >= 64 ? UINT64_MAX : (1ULL << count) - 1;
}

static inline u32 truth_table(u32 a, u32 b, u32 c, u32 table)
{
	u32 result = 0;

	for (int row = 0; row < 8; row++)
		result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
			  (row & 1 ? c : ~c);
	return result;
}

static inline u64 reverse(u64 value)
{
	value = (value & 0x5555555555555555) << 1 | (value >> 1 & 0x5555555555555555);
	value = (value & 0x3333333333333333) << 2 | (value >> 2 & 0x3333333333333333);
	value = (value & 0x0f0f0f0f0f0f0f0f) << 4 | (value >> 4 & 0x0f0f0f0f0f0f0f0f);
	return __builtin_bswap64(value);
}

/* With @msb, gives the shift that would bring the bit there. */
static inline u32 highest_bit(u64 value, u32 msb)
{
	u32 position = 63 - __builtin_clzll(value | 1);

	if (!value)
		return NOT_FOUND;
	return msb ? msb - position : position;
}

/* @value is extended to 64 bits, which supplies the bits past its end. */
static inline u64 extract(u64 value, u8 position, u8 length, bool sign)
{
	u64 moved, kept = low_ones(length);

	if (!length)
		return 0;
	if (!sign)
		return position < 64 ? value >> position & kept : 0;
	moved = (s64)value >> MIN(position, 63);
	return moved >> MIN(length - 1, 63) & 1 ? moved | ~kept : moved & kept;
}

/* @field has the position in its low byte and the length in the next. */
static inline u64 insert(u64 value, u64 into, u32 field)
{
	u8 position = field;

	if (position >= 64)
		return into;
	return into ^ ((into ^ value << position) & low_ones((u8)(field >> 8)) << position);
}

static inline u32 permute(u32 a, u32 b, u32 selectors)
{
	u64 bytes = (u64)b << 32 | a;
	u32 result = 0;

	for (int i = 0; i < 4; i++, selectors >>= 4) {
		u8 byte = bytes >> (8 * (selectors & 7));

		result |= (u32)(selectors & 8 ? (u8)(-(byte >> 7)) : byte) << (8 * i);
	}
	return result;
}

static const u16 permute_modes[][4] = {
	{ 0x3210, 0x4321, 0x5432, 0x6543 }, { 0x5670, 0x6701, 0x7012, 0x0123 },
	{ 0x0000, 0x1111, 0x2222, 0x3333 }, { 0x3210, 0x3211, 0x3222, 0x3333 },
	{ 0x0000, 0x1110, 0x2210, 0x3210 }, { 0x1010, 0x3232, 0x1010, 0x3232 },
};

static u32 nth_set_bit(u32 bits, u32 base, s32 offset)
{
	s64 left = offset < 0 ? -(s64)offset : offset;

	if (!offset)
		return base < 32 && bits >> base & 1 ? base : NOT_FOUND;
	for (; base < 32; base += offset < 0 ? -1 : 1)
		if (bits >> base & 1 && !--left)
			return base;
	return NOT_FOUND;
}

/* A count is cut to five bits by .wrap, and to 32 by .clamp. */
static inline u32 limit(u32 count, bool wrap)
{
	return wrap ? count & 31 : MIN(count, 32);
}

PTX_OP(and32, u32, u32, (a & b));
PTX_OP(and64, u64, u64, (a & b));
PTX_OP(or32, u32, u32, a | b);
PTX_OP(or64, u64, u64, a | b);
PTX_OP(xor32, u32, u32, a ^ b);
PTX_OP(xor64, u64, u64, a ^ b);
PTX_OP(not32, u32, u32, ~a);
PTX_OP(not64, u64, u64, ~a);
PTX_OP(is_zero32, u32, u32, !a);
PTX_OP(is_zero64, u64, u64, !a);
PTX_OP(lop3, u32, u32, truth_table(a, b, c, arg));
PTX_OP(shl32, u32, u32, (a << (b & 31)) & -(u32)(b < 32));
PTX_OP(shr_u32, u32, u32, (a >> (b & 31)) & -(u32)(b < 32));
PTX_OP(shr_s32, s32, u32, (s32)a >> MIN(b, 31));
PTX_MIXED_OP(shl64, u64, u64, u32, u32, (a << (b & 63)) & -(u64)(b < 64));
PTX_MIXED_OP(shr_u64, u64, u64, u32, u32, (a >> (b & 63)) & -(u64)(b < 64));
PTX_MIXED_OP(shr_s64, s64, s64, u32, u32, a >> MIN(b, 63));
PTX_OP(funnel_left, u32, u32, ((u64)b << 32 | a) << limit(c, arg) >> 32);
PTX_OP(funnel_right, u32, u32, ((u64)b << 32 | a) >> limit(c, arg));
PTX_OP(popc32, u32, u32, __builtin_popcount(a));
PTX_OP(popc64, u32, u64, __builtin_popcountll(a));
PTX_SCALAR_OP(clz32, u32, u32, a ? __builtin_clz(a) : 32);
PTX_SCALAR_OP(clz64, u32, u64, a ? __builtin_clzll(a) : 64);
PTX_SCALAR_OP(brev32, u32, u32, reverse(a) >> 32);
PTX_SCALAR_OP(brev64, u64, u64, reverse(a));
PTX_SCALAR_OP(bfind_u32, u32, u32, highest_bit(a, arg));
PTX_SCALAR_OP(bfind_u64, u32, u64, highest_bit(a, arg));
PTX_SCALAR_OP(bfind_s32, u32, s32, highest_bit(a < 0 ? ~a : a, arg));
PTX_SCALAR_OP(bfind_s64, u32, s64, highest_bit(a < 0 ? ~a : a, arg));
PTX_OP(bfe_u32, u32, u32, extract(a, b, c, false));
PTX_OP(bfe_s32, u32, s32, extract(a, b, c, true));
PTX_MIXED_OP(bfe64, u64, u64, u32, u32, extract(a, b, c, arg));
PTX_OP(join_field, u32, u32, (a & 0xff) | b << 8);
PTX_OP(bfi32, u32, u32, insert(a, b, c));
PTX_MIXED_OP(bfi64, u64, u64, u64, u32, insert(a, b, c));
PTX_OP(prmt, u32, u32, permute(a, b, c));
PTX_SCALAR_OP(prmt_mode, u32, u32, permute(a, b, permute_modes[arg][c & 3]));
PTX_SCALAR_OP(fns, u32, u32, nth_set_bit(a, b, c));
PTX_SCALAR_OP(bmsk, u32, u32, low_ones(limit(b, arg)) << limit(a, arg));
PTX_SCALAR_OP(szext_u32, u32, u32, extract(a, 0, limit(b, arg), false));
PTX_SCALAR_OP(szext_s32, u32, s32, extract(a, 0, limit(b, arg), true));
PTX_OP(append32, u32, u32, a | b << arg);
PTX_MIXED_OP(append64, u64, u64, u32, u32, a | (u64)b << arg);
PTX_OP(part32, u32, u32, a >> arg);
PTX_OP(part64, u32, u64, a >> arg);

static void decode_lop3(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_TYPE(B32));
	u32 table;

	ptx_need_operands(statement, 5, 5);
	table = ptx_literal(statement, &statement->operands[--statement->count]);
	ptx_emit_row(statement, type)->arg = table;
}

static void decode_limited(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, statement->opcode->types);
	bool wrap = ptx_require(statement, "clamp wrap");

	ptx_emit_row(statement, type)->arg = wrap;
}

static void decode_bfind(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, statement->opcode->types);
	u32 msb = ptx_has(statement, "shiftamt") ? ptx_type_bits(type) - 1 : 0;

	ptx_emit_row(statement, type)->arg = msb;
}

static void decode_bfi(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, statement->opcode->types);
	u32 sources[4];

	ptx_need_operands(statement, 5, 5);
	for (int i = 0; i < 4; i++)
		sources[i] =
			ptx_source(statement, &statement->operands[i + 1], i < 2 ? type : PTX_U32);
	ptx_compute(statement, statement->opcode->compute,
		    ptx_result(statement, &statement->operands[0], type), sources[0], sources[1],
		    ptx_value(statement, join_field, 4, sources[2], sources[3], PTX_ZERO));
}

static void decode_prmt(struct ptx_statement *statement)
{
	int mode = ptx_choose(statement, "f4e b4e rc8 ecl ecr rc16");
	struct ptx_insn *insn = ptx_emit_row(statement, ptx_take_type(statement, PTX_TYPE(B32)));

	if (mode >= 0) {
		insn->compute = prmt_mode;
		insn->arg = mode;
	}
}

static enum ptx_type part_type(struct ptx_statement *statement, const struct ptx_operand *vector,
			       enum ptx_type type)
{
	if ((vector->count != 2 && vector->count != 4) || ptx_type_bytes(type) < vector->count)
		ptx_bad_operands(statement);
	return PTX_B8 + __builtin_ctz(ptx_type_bytes(type) / vector->count);
}

static u32 pack(struct ptx_statement *statement, const struct ptx_operand *vector,
		enum ptx_type type)
{
	enum ptx_type part = part_type(statement, vector, type);
	unsigned int width = ptx_type_width(type);
	u32 whole = PTX_ZERO;

	for (unsigned int i = 0; i < vector->count; i++) {
		u32 value = ptx_source(statement, &vector->elements[i], part);
		struct ptx_insn *insn =
			ptx_compute(statement, width == 8 ? append64 : append32,
				    ptx_temporary(statement, width), whole,
				    ptx_extend(statement, value, part, 4), PTX_ZERO);

		insn->arg = i * ptx_type_bits(part);
		whole = insn->operands[0];
	}
	return whole;
}

static void unpack(struct ptx_statement *statement, const struct ptx_operand *vector,
		   enum ptx_type type, u32 whole)
{
	enum ptx_type part = part_type(statement, vector, type);

	for (unsigned int i = 0; i < vector->count; i++)
		ptx_compute(statement, ptx_type_width(type) == 8 ? part64 : part32,
			    ptx_result(statement, &vector->elements[i], part), whole, PTX_ZERO,
			    PTX_ZERO)
			->arg = i * ptx_type_bits(part);
}

static void decode_mov(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_STORABLE | PTX_TYPE(PRED));
	const struct ptx_operand *to = &statement->operands[0], *from = &statement->operands[1];
	u32 value;

	ptx_need_operands(statement, 2, 2);
	if (from->kind == PTX_OPERAND_VECTOR && from->count > 1)
		value = pack(statement, from, type);
	else
		value = ptx_source(statement, ptx_elements(statement, from, 1), type);
	if (to->kind == PTX_OPERAND_VECTOR && to->count > 1)
		unpack(statement, to, type, value);
	else
		ptx_redirect(statement, value,
			     ptx_result(statement, ptx_elements(statement, to, 1), type));
}

const struct ptx_opcode ptx_bit_opcodes[] = {
	PTX_CUSTOM("mov", decode_mov),
	PTX_PLAIN("and", LOGICAL, and32, "ttt"),
	PTX_PLAIN("and", PTX_INT64, and64, "ttt"),
	PTX_PLAIN("or", LOGICAL, or32, "ttt"),
	PTX_PLAIN("or", PTX_INT64, or64, "ttt"),
	PTX_PLAIN("xor", LOGICAL, xor32, "ttt"),
	PTX_PLAIN("xor", PTX_INT64, xor64, "ttt"),
	PTX_PLAIN("not", LOGICAL, not32, "tt"),
	PTX_PLAIN("not", PTX_INT64, not64, "tt"),
	PTX_PLAIN("cnot", PTX_INT16 | PTX_INT32, is_zero32, "tx"),
	PTX_PLAIN("cnot", PTX_INT64, is_zero64, "tt"),
	PTX_ROW("lop3", 0, decode_lop3, lop3, "tttt", 0),
	PTX_PLAIN("shl", PTX_INT16 | PTX_INT32, shl32, "ttu"),
	PTX_PLAIN("shl", PTX_INT64, shl64, "ttu"),
	PTX_PLAIN("shr", SMALL_SIGNED, shr_s32, "txu"),
	PTX_PLAIN("shr", PTX_INT16 | PTX_INT32, shr_u32, "txu"),
	PTX_PLAIN("shr", PTX_TYPE(S64), shr_s64, "ttu"),
	PTX_PLAIN("shr", PTX_INT64, shr_u64, "ttu"),
	PTX_ROW("shf.l", PTX_TYPE(B32), decode_limited, funnel_left, "tttu", 0),
	PTX_ROW("shf.r", PTX_TYPE(B32), decode_limited, funnel_right, "tttu", 0),
	PTX_PLAIN("popc", PTX_TYPE(B32), popc32, "ut"),
	PTX_PLAIN("popc", PTX_TYPE(B64), popc64, "ut"),
	PTX_PLAIN("clz", PTX_TYPE(B32), clz32, "ut"),
	PTX_PLAIN("clz", PTX_TYPE(B64), clz64, "ut"),
	PTX_PLAIN("brev", PTX_TYPE(B32), brev32, "tt"),
	PTX_PLAIN("brev", PTX_TYPE(B64), brev64, "tt"),
	PTX_ROW("bfind", PTX_TYPE(U32), decode_bfind, bfind_u32, "ut", 0),
	PTX_ROW("bfind", PTX_TYPE(U64), decode_bfind, bfind_u64, "ut", 0),
	PTX_ROW("bfind", PTX_TYPE(S32), decode_bfind, bfind_s32, "ut", 0),
	PTX_ROW("bfind", PTX_TYPE(S64), decode_bfind, bfind_s64, "ut", 0),
	PTX_PLAIN("bfe", PTX_TYPE(U32), bfe_u32, "ttuu"),
	PTX_PLAIN("bfe", PTX_TYPE(S32), bfe_s32, "ttuu"),
	PTX_ROW("bfe", PTX_TYPE(U64), ptx_decode_plain, bfe64, "ttuu", false),
	PTX_ROW("bfe", PTX_TYPE(S64), ptx_decode_plain, bfe64, "ttuu", true),
	PTX_ROW("bfi", PTX_TYPE(B32), decode_bfi, bfi32, NULL, 0),
	PTX_ROW("bfi", PTX_TYPE(B64), decode_bfi, bfi64, NULL, 0),
	PTX_ROW("prmt", 0, decode_prmt, prmt, "tttt", 0),
	PTX_PLAIN("fns", PTX_TYPE(B32), fns, "tttt"),
	PTX_ROW("bmsk", PTX_TYPE(B32), decode_limited, bmsk, "ttt", 0),
	PTX_ROW("szext", PTX_TYPE(U32), decode_limited, szext_u32, "ttt", 0),
	PTX_ROW("szext", PTX_TYPE(S32), decode_limited, szext_s32, "ttt", 0),
	{ 0 },
};
