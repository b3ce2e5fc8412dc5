// SPDX-License-Identifier: MIT
/* atom and red. Each is as strong as the host can make it, whatever order and scope it names. */
#include "decode.h"
#include "half.h"
#include "warp.h"

enum operation {
	AND,
	OR,
	XOR,
	CAS,
	EXCH,
	ADD,
	INC,
	DEC,
	LEAST,
	MOST
};

#define OPERATION(arg) ((enum operation)(u8)(arg))
#define TYPE(arg) ((enum ptx_type)((arg) >> 8))

static u64 add_floats(u64 old, u64 b, const struct ptx_insn *insn)
{
	enum ptx_type type = TYPE(insn->arg);
	float x = ptx_bit_cast(float, (u32)old), y = ptx_bit_cast(float, (u32)b);
	bool bfloat = ptx_is_bfloat(type);
	u32 sums = 0;

	if (type == PTX_F64)
		return ptx_bit_cast(u64, ptx_bit_cast(double, old) + ptx_bit_cast(double, b));
	if (type == PTX_F32 && insn->space == PTX_SHARED)
		return ptx_bit_cast(u32, x + y);
	if (type == PTX_F32)
		return ptx_bit_cast(u32, ptx_flush_float(ptx_flush_float(x) + ptx_flush_float(y)));
	for (unsigned int shift = 0; shift < 16 * ptx_parts(type); shift += 16) {
		float sum =
			ptx_half_value(old >> shift, bfloat) + ptx_half_value(b >> shift, bfloat);

		sums |= ptx_half_bits(sum, bfloat, PTX_NEAREST) << shift;
	}
	return sums;
}

static bool is_less(u64 a, u64 b, enum ptx_type type)
{
	if (type == PTX_S32)
		return (s32)a < (s32)b;
	return type == PTX_S64 ? (s64)a < (s64)b : a < b;
}

static inline u64 apply(u64 old, u64 b, u64 c, const struct ptx_insn *insn)
{
	switch (OPERATION(insn->arg)) {
	case AND:
		return old & b;
	case OR:
		return old | b;
	case XOR:
		return old ^ b;
	case CAS:
		return old == b ? c : old;
	case ADD:
		return ptx_is_float(TYPE(insn->arg)) ? add_floats(old, b, insn) : old + b;
	case INC:
		return old >= b ? 0 : old + 1;
	case DEC:
		return !old || old > b ? b : old - 1;
	case LEAST:
		return is_less(b, old, TYPE(insn->arg)) ? b : old;
	case MOST:
		return is_less(old, b, TYPE(insn->arg)) ? b : old;
	default:
		return b;
	}
}

/* Only one host thread can see a block's shared memory. */
#define ATOMIC(name, lane_type, type)                                                              \
	static bool name(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)             \
	{                                                                                          \
		const lane_type *b = ptx_operand(warp, insn, 2), *c = ptx_operand(warp, insn, 3);  \
		typeof(lane_type) *result = ptx_operand(warp, insn, 0);                            \
		char *host[PTX_LANES];                                                             \
                                                                                                   \
		translate(warp, insn, mask, sizeof(type), host);                                   \
		for_each_lane(lane, mask) {                                                        \
			typeof(type) *at = (type *)host[lane];                                     \
			type old = __atomic_load_n(at, __ATOMIC_RELAXED);                          \
                                                                                                   \
			if (insn->space == PTX_SHARED)                                             \
				*at = apply(old, (type)b[lane], c[lane], insn);                    \
			else                                                                       \
				while (!__atomic_compare_exchange_n(                               \
					at, &old, apply(old, (type)b[lane], c[lane], insn), true,  \
					__ATOMIC_SEQ_CST, __ATOMIC_RELAXED))                       \
					continue;                                                  \
			result[lane] = old;                                                        \
		}                                                                                  \
		return false;                                                                      \
	}

static void translate(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask, size_t size,
		      char **host)
{
	ptx_translate(warp, insn, mask, size, true, host);
	if (insn->space != PTX_GENERIC || !warp->local)
		return;
	for_each_lane(lane, mask)
		if ((uintptr_t)host[lane] - (uintptr_t)warp->local < PTX_LANES * warp->local_stride)
			ptx_fault(warp, lane, CUDA_ERROR_INVALID_ADDRESS_SPACE,
				  "atomic operation on local memory");
}

ATOMIC(atomic16, u32, u16)
ATOMIC(atomic32, u32, u32)
ATOMIC(atomic64, u64, u64)

static void decode_atomic(struct ptx_statement *statement)
{
	static ptx_execute_fn *const handlers[] = { atomic16, atomic32, atomic64 };
	enum operation operation =
		ptx_require(statement, "and or xor cas exch add inc dec min max");
	enum ptx_type type = ptx_take_type(statement, PTX_SCALARS | PTX_HALVES);
	unsigned int results = statement->opcode->arg, count = results + 2 + (operation == CAS);
	const struct ptx_operand *sources = &statement->operands[results];
	enum ptx_space space = ptx_take_space(statement);
	u32 operands[4] = { [3] = PTX_ZERO };
	struct ptx_address address;
	struct ptx_insn *insn;

	if ((ptx_is_float(type) && operation != ADD) || space == PTX_CONST || space > PTX_SHARED)
		ptx_lacking(statement);
	ptx_ignore(statement, "noftz");
	ptx_take_ordering(statement);
	ptx_need_operands(statement, count, count);
	address = ptx_address(statement, &sources[0], space);
	operands[2] = ptx_source(statement, &sources[1], type);
	if (operation == CAS)
		operands[3] = ptx_source(statement, &sources[2], type);
	operands[0] = results ? ptx_result(statement, &statement->operands[0], type)
			      : ptx_temporary(statement, ptx_type_width(type));
	insn = ptx_emit_access(statement, handlers[__builtin_ctz(ptx_type_bytes(type)) - 1],
			       &address, operands, 1, ARRAY_SIZE(operands));
	insn->arg = operation | type << 8;
	insn->polls = results;
}

const struct ptx_opcode ptx_atomic_opcodes[] = {
	PTX_ROW("atom", 0, decode_atomic, NULL, NULL, 1),
	PTX_ROW("red", 0, decode_atomic, NULL, NULL, 0),
	{ 0 },
};
