// SPDX-License-Identifier: MIT
/* Comparisons and selections. */
#include <math.h>

#include "decode.h"

/* A comparison is the set of outcomes that make it true. */
#define LESS 1
#define EQUAL 2
#define GREATER 4
#define UNORDERED 8

#define COMPARABLE (PTX_SCALARS | PTX_HALVES)

#define IF(outcome, condition) (-(s32)(condition) & -(s32)((arg & (outcome)) != 0))
#define ORDER (IF(LESS, a < b) | IF(EQUAL, a == b) | IF(GREATER, a > b))

PTX_OP(compare_u32, s32, u32, ORDER);
PTX_OP(compare_s32, s32, s32, ORDER);
PTX_OP(compare_u64, s32, u64, ORDER);
PTX_OP(compare_s64, s32, s64, ORDER);
PTX_OP(compare_f32, s32, float, ORDER | IF(UNORDERED, isunordered(a, b)));
PTX_OP(compare_f64, s32, double, ORDER | IF(UNORDERED, isunordered(a, b)));
PTX_OP(both, u32, u32, (a & b));
PTX_OP(either, u32, u32, a | b);
PTX_OP(differ, u32, u32, a ^ b);
PTX_OP(select32, u32, u32, (a & c) | (b & ~c));
PTX_MIXED_OP(select64, u64, u64, u64, s32, b ^ ((a ^ b) & (u64)(s64)c));

struct comparison {
	enum ptx_type type;
	u32 outcomes;
	bool ftz;
	ptx_compute_fn *combine; /* with c, or NULL */
	u32 a;
	u32 b;
	u32 c;
};

static u32 compare(struct ptx_statement *statement, const struct comparison *cmp, unsigned int part)
{
	bool wide = ptx_type_width(cmp->type) == 8;
	u32 result = ptx_temporary(statement, 4), a, b;
	ptx_compute_fn *compute;

	if (ptx_is_float(cmp->type)) {
		a = ptx_float_source(statement, cmp->a, cmp->type, part, cmp->ftz);
		b = ptx_float_source(statement, cmp->b, cmp->type, part, cmp->ftz);
		compute = wide ? compare_f64 : compare_f32;
	} else {
		a = ptx_extend(statement, cmp->a, cmp->type, 4);
		b = ptx_extend(statement, cmp->b, cmp->type, 4);
		if (ptx_is_signed(cmp->type))
			compute = wide ? compare_s64 : compare_s32;
		else
			compute = wide ? compare_u64 : compare_u32;
	}
	ptx_compute(statement, compute, result, a, b, PTX_ZERO)->arg = cmp->outcomes;
	return result;
}

u32 ptx_equal(struct ptx_statement *statement, u32 a, u32 b)
{
	struct comparison cmp = { .type = PTX_U32, .outcomes = EQUAL, .a = a, .b = b };

	return compare(statement, &cmp, 0);
}

static u32 combine(struct ptx_statement *statement, const struct comparison *cmp, u32 value)
{
	return cmp->combine ? ptx_value(statement, cmp->combine, 4, value, cmp->c, PTX_ZERO)
			    : value;
}

static struct comparison read_comparison(struct ptx_statement *statement)
{
	static ptx_compute_fn *const combiners[] = { NULL, both, either, differ };
	struct comparison cmp = { .type = ptx_take_type(statement, COMPARABLE) };
	/* In the order of their sets of outcomes; the last four repeat lt, le, gt and ge. */
	int relation = ptx_require(statement, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu "
					      "lo ls hi hs");
	static const u8 unsigned_outcomes[] = { LESS, LESS | EQUAL, GREATER, GREATER | EQUAL };

	cmp.outcomes = relation < 14 ? relation + 1 : unsigned_outcomes[relation - 14];
	cmp.combine = combiners[ptx_choose(statement, "and or xor") + 1];
	cmp.ftz = ptx_has(statement, "ftz");
	ptx_need_operands(statement, cmp.combine ? 4 : 3, cmp.combine ? 4 : 3);
	cmp.a = ptx_source(statement, &statement->operands[1], cmp.type);
	cmp.b = ptx_source(statement, &statement->operands[2], cmp.type);
	if (cmp.combine)
		cmp.c = ptx_source(statement, &statement->operands[3], PTX_PRED);
	return cmp;
}

static void decode_setp(struct ptx_statement *statement)
{
	const struct ptx_operand *result = &statement->operands[0];
	struct comparison cmp = read_comparison(statement);
	u32 outcome = compare(statement, &cmp, 0), first = combine(statement, &cmp, outcome);

	if (result->second) {
		u32 second = ptx_parts(cmp.type) == 2 ? compare(statement, &cmp, 1)
						      : ptx_invert(statement, outcome);

		ptx_redirect(statement, combine(statement, &cmp, second),
			     ptx_result(statement, result->second, PTX_PRED));
	}
	ptx_redirect(statement, first, ptx_result(statement, result, PTX_PRED));
}

static u32 truth_of(enum ptx_type type)
{
	if (ptx_is_half(type))
		return ptx_is_bfloat(type) ? 0x3f803f80 : 0x3c003c00;
	return type == PTX_F32 ? ptx_bit_cast(u32, 1.0F) : UINT32_MAX;
}

static void decode_set(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, COMPARABLE & ~(PTX_INT64 | PTX_TYPE(F64)));
	struct comparison cmp = read_comparison(statement);
	u32 value = combine(statement, &cmp, compare(statement, &cmp, 0));

	if (ptx_parts(cmp.type) == 2)
		value = ptx_join_halves(statement, value,
					combine(statement, &cmp, compare(statement, &cmp, 1)));
	ptx_compute(statement, both, ptx_result(statement, &statement->operands[0], type), value,
		    ptx_immediate(statement, truth_of(type)), PTX_ZERO);
}

static void decode_slct(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_SCALARS);
	struct comparison cmp = { .outcomes = GREATER | EQUAL, .b = PTX_ZERO };
	u32 a, b;

	cmp.type = ptx_take_type(statement, PTX_TYPE(S32) | PTX_TYPE(F32));
	cmp.ftz = ptx_has(statement, "ftz");
	ptx_need_operands(statement, 4, 4);
	a = ptx_source(statement, &statement->operands[1], type);
	b = ptx_source(statement, &statement->operands[2], type);
	cmp.a = ptx_source(statement, &statement->operands[3], cmp.type);
	ptx_compute(statement, ptx_type_width(type) == 8 ? select64 : select32,
		    ptx_result(statement, &statement->operands[0], type), a, b,
		    compare(statement, &cmp, 0));
}

const struct ptx_opcode ptx_compare_opcodes[] = {
	PTX_CUSTOM("setp", decode_setp),
	PTX_CUSTOM("set", decode_set),
	PTX_PLAIN("selp", PTX_INT64 | PTX_TYPE(F64), select64, "tttp"),
	PTX_PLAIN("selp", PTX_SCALARS, select32, "tttp"),
	PTX_CUSTOM("slct", decode_slct),
	{ 0 },
};
