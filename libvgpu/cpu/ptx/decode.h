/* SPDX-License-Identifier: MIT */
/* Turning one PTX statement into instructions. Each family of opcodes has a file and a table. */
#ifndef VGPU_CPU_PTX_DECODE_H
#define VGPU_CPU_PTX_DECODE_H

#include "cpu/ptx/text/parser.h"

#define PTX_MAX_MODIFIERS 16
#define PTX_MAX_OPERANDS 8
#define PTX_MAX_ELEMENTS 512
#define PTX_MAX_VECTOR 8

enum ptx_operand_kind {
	PTX_OPERAND_REGISTER,
	PTX_OPERAND_NUMBER,
	PTX_OPERAND_NAME,    /* a symbol, a label, a special register or _ */
	PTX_OPERAND_VECTOR,  /* {a, b} */
	PTX_OPERAND_LIST,    /* (a, b) */
	PTX_OPERAND_ADDRESS, /* [a, b] */
};

struct ptx_operand {
	enum ptx_operand_kind kind;
	struct ptx_token token;
	u32 number; /* of the register */
	u64 offset;
	char component; /* the x of %tid.x */
	bool negated;
	const struct ptx_operand *second; /* the p of d|p */
	const struct ptx_operand *elements;
	unsigned int count;
};

struct ptx_widening {
	u32 to;
	u32 from;
	enum ptx_type type;
};

struct ptx_statement {
	struct ptx_parser *parser;
	const struct ptx_opcode *opcode;
	struct ptx_token name; /* with all its modifiers */
	struct ptx_token modifiers[PTX_MAX_MODIFIERS];
	u32 unread; /* a bit for each modifier; any left over fails the load */
	struct ptx_operand operands[PTX_MAX_OPERANDS];
	unsigned int count;
	u32 guard;
	bool negated;
	struct ptx_widening widenings[PTX_MAX_VECTOR];
	unsigned int widening_count;
};

struct ptx_opcode {
	const char *name; /* with any modifiers that select this row */
	u32 types;	  /* what the first type modifier may be; 0 for anything */
	void (*decode)(struct ptx_statement *statement);
	ptx_compute_fn *compute;
	/*
	 * A letter for each operand: t has the statement's type, x too but is extended to its lane,
	 * u is 32 bits, w is 64 bits and p is a predicate.
	 */
	const char *signature;
	u32 arg;
};

#define PTX_ROW(name, types, decode, compute, signature, arg)                                      \
	{                                                                                          \
		name, types, decode, compute, signature, arg                                       \
	}
#define PTX_PLAIN(name, types, compute, signature)                                                 \
	PTX_ROW(name, types, ptx_decode_plain, compute, signature, 0)
#define PTX_CUSTOM(name, decode) PTX_ROW(name, 0, decode, NULL, NULL, 0)

#define PTX_TYPE(name) (1U << PTX_##name)
#define PTX_INT16 (PTX_TYPE(B16) | PTX_TYPE(U16) | PTX_TYPE(S16))
#define PTX_INT32 (PTX_TYPE(B32) | PTX_TYPE(U32) | PTX_TYPE(S32))
#define PTX_INT64 (PTX_TYPE(B64) | PTX_TYPE(U64) | PTX_TYPE(S64))
#define PTX_HALVES (PTX_TYPE(F16) | PTX_TYPE(BF16) | PTX_TYPE(F16X2) | PTX_TYPE(BF16X2))
#define PTX_SCALARS (PTX_INT16 | PTX_INT32 | PTX_INT64 | PTX_TYPE(F32) | PTX_TYPE(F64))
#define PTX_STORABLE (PTX_TYPE(PRED) - 1)

/* Each ends with a row that has no name. */
extern const struct ptx_opcode ptx_integer_opcodes[], ptx_bit_opcodes[], ptx_float_opcodes[],
	ptx_compare_opcodes[], ptx_convert_opcodes[], ptx_memory_opcodes[], ptx_atomic_opcodes[],
	ptx_control_opcodes[], ptx_collective_opcodes[], ptx_barrier_opcodes[],
	ptx_matrix_opcodes[], ptx_texture_opcodes[];

/* modifiers.c and statement.c */
_Noreturn void ptx_lacking(struct ptx_statement *statement);
_Noreturn void ptx_bad_operands(struct ptx_statement *statement);
/* Reads the first unread modifier that is among @words. Returns its position there, or -1. */
int ptx_choose(struct ptx_statement *statement, const char *words);
int ptx_require(struct ptx_statement *statement, const char *words);
bool ptx_has(struct ptx_statement *statement, const char *words);
void ptx_ignore(struct ptx_statement *statement, const char *words);
enum ptx_type ptx_take_type(struct ptx_statement *statement, u32 allowed);
void ptx_need_operands(struct ptx_statement *statement, unsigned int least, unsigned int most);
/* The @count elements of a vector operand; a lone operand is a vector of one. */
const struct ptx_operand *ptx_elements(struct ptx_statement *statement,
				       const struct ptx_operand *operand, unsigned int count);
u64 ptx_literal(struct ptx_statement *statement, const struct ptx_operand *operand);

/* emit.c. An instruction that is returned stays in place until the next one is emitted. */
u32 ptx_temporary(struct ptx_statement *statement, unsigned int width);
u32 ptx_immediate(struct ptx_statement *statement, u32 value);
u32 ptx_source(struct ptx_statement *statement, const struct ptx_operand *operand,
	       enum ptx_type type);
u32 ptx_result(struct ptx_statement *statement, const struct ptx_operand *operand,
	       enum ptx_type type);
struct ptx_insn *ptx_emit(struct ptx_statement *statement, ptx_execute_fn *execute,
			  const u32 *operands, unsigned int results, unsigned int count);
struct ptx_insn *ptx_compute(struct ptx_statement *statement, ptx_compute_fn *compute, u32 result,
			     u32 a, u32 b, u32 c);
/* ptx_compute() into a new temporary, which it returns. */
u32 ptx_value(struct ptx_statement *statement, ptx_compute_fn *compute, unsigned int width, u32 a,
	      u32 b, u32 c);
u32 ptx_unary(struct ptx_statement *statement, ptx_compute_fn *compute, unsigned int width, u32 a,
	      u32 arg);
/* Has the last instruction, whose result is a temporary, write to @result instead. */
void ptx_redirect(struct ptx_statement *statement, u32 value, u32 result);
void ptx_move(struct ptx_statement *statement, u32 result, u32 value);
/* Extends a value of @type, by its sign if it has one, to fill a lane of @width. */
u32 ptx_extend(struct ptx_statement *statement, u32 value, enum ptx_type type, unsigned int width);
u32 ptx_narrow(struct ptx_statement *statement, u32 value);
u32 ptx_invert(struct ptx_statement *statement, u32 value);
u32 ptx_join_halves(struct ptx_statement *statement, u32 low, u32 high);
u32 ptx_symbol_address(struct ptx_statement *statement, struct ptx_symbol *symbol, u64 offset,
		       unsigned int width);
/* Emits the row's compute function over operands that follow its signature. */
struct ptx_insn *ptx_emit_row(struct ptx_statement *statement, enum ptx_type type);
void ptx_decode_plain(struct ptx_statement *statement);
void ptx_decode_nothing(struct ptx_statement *statement);
void ptx_finish_statement(struct ptx_statement *statement);

/* special.c. Returns PTX_NONE if @operand is no special register. */
u32 ptx_special(struct ptx_statement *statement, const struct ptx_operand *operand,
		unsigned int width);

/* float.c. One part of a value of @type, halves as floats, with subnormals flushed if @ftz. */
u32 ptx_float_source(struct ptx_statement *statement, u32 value, enum ptx_type type,
		     unsigned int part, bool ftz);
u32 ptx_flush(struct ptx_statement *statement, u32 value, enum ptx_type type);
u32 ptx_saturate(struct ptx_statement *statement, u32 value, enum ptx_type type);
u32 ptx_rectify(struct ptx_statement *statement, u32 value);

/* convert.c. @type is one of the 16-bit formats, or a pair of them. */
u32 ptx_from_half(struct ptx_statement *statement, u32 value, enum ptx_type type,
		  unsigned int part);
u32 ptx_to_half(struct ptx_statement *statement, u32 value, enum ptx_type type,
		enum ptx_rounding rounding, bool ftz);

/* compare.c */
u32 ptx_equal(struct ptx_statement *statement, u32 a, u32 b);

/* collective.c. Brings the whole warp together, for an instruction that is .aligned. */
void ptx_converge(struct ptx_statement *statement);

/* memory.c */
struct ptx_address {
	u32 base;
	s64 offset;
	enum ptx_space space;
	bool wide;
	bool in_frame;
};

enum ptx_space ptx_take_space(struct ptx_statement *statement);
struct ptx_address ptx_address(struct ptx_statement *statement, const struct ptx_operand *operand,
			       enum ptx_space space);
/* The address is the first source. */
struct ptx_insn *ptx_emit_access(struct ptx_statement *statement, ptx_execute_fn *execute,
				 const struct ptx_address *address, u32 *operands,
				 unsigned int results, unsigned int count);
/* Reads the modifiers of ordering, scope and caching. Returns whether others' writes must show. */
bool ptx_take_ordering(struct ptx_statement *statement);

static inline bool ptx_is_half(enum ptx_type type)
{
	return PTX_HALVES & (1U << type);
}

static inline bool ptx_is_bfloat(enum ptx_type type)
{
	return type == PTX_BF16 || type == PTX_BF16X2;
}

static inline unsigned int ptx_parts(enum ptx_type type)
{
	return type == PTX_F16X2 || type == PTX_BF16X2 ? 2 : 1;
}

#endif
