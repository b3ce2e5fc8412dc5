// SPDX-License-Identifier: MIT
/* Operands as lane arrays of the right width, and the instructions that use them. */
#include <string.h>

#include "decode.h"
#include "warp.h"

PTX_OP(move32, u32, u32, a);
PTX_OP(move64, u64, u64, a);
PTX_OP(narrow, u32, u64, a);
PTX_OP(invert, u32, u32, ~a);
PTX_OP(zero_extend32, u32, u32, a << arg >> arg);
PTX_OP(sign_extend32, s32, u32, (s32)(a << arg) >> arg);
PTX_OP(zero_extend64, u64, u32, a);
PTX_OP(sign_extend64, s64, s32, a);
PTX_OP(join_halves, u32, u32, (a & 0xffff) | b << 16);

static unsigned int width_of(const struct ptx_statement *statement, u32 number)
{
	return statement->parser->registers.items[number].width;
}

u32 ptx_temporary(struct ptx_statement *statement, unsigned int width)
{
	u32 number = ptx_new_register(statement->parser, width);

	statement->parser->registers.items[number].temporary = true;
	return number;
}

u32 ptx_immediate(struct ptx_statement *statement, u32 value)
{
	return ptx_pool(statement->parser, NULL, value, sizeof(value));
}

struct ptx_insn *ptx_emit(struct ptx_statement *statement, ptx_execute_fn *execute,
			  const u32 *operands, unsigned int results, unsigned int count)
{
	struct ptx_parser *parser = statement->parser;
	struct ptx_insn *insn = ptx_append(&parser->scratch, &parser->insns);
	size_t bytes = count * sizeof(*operands);

	insn->kind = PTX_EXECUTE;
	insn->execute = execute;
	insn->operands = ptx_copy(&parser->code->arena, operands, bytes, bytes);
	insn->operand_count = count;
	insn->result_count = results;
	insn->width = results ? width_of(statement, operands[0]) : 0;
	insn->guard = statement->guard;
	insn->guard_flip = statement->negated ? PTX_ALL_LANES : 0;
	insn->line = parser->line;
	return insn;
}

struct ptx_insn *ptx_compute(struct ptx_statement *statement, ptx_compute_fn *compute, u32 result,
			     u32 a, u32 b, u32 c)
{
	struct ptx_insn *insn = ptx_emit(statement, NULL, (u32[]){ result, a, b, c }, 1, 4);

	insn->kind = PTX_COMPUTE;
	insn->compute = compute;
	return insn;
}

u32 ptx_value(struct ptx_statement *statement, ptx_compute_fn *compute, unsigned int width, u32 a,
	      u32 b, u32 c)
{
	return ptx_compute(statement, compute, ptx_temporary(statement, width), a, b, c)
		->operands[0];
}

u32 ptx_unary(struct ptx_statement *statement, ptx_compute_fn *compute, unsigned int width, u32 a,
	      u32 arg)
{
	u32 result = ptx_temporary(statement, width);

	ptx_compute(statement, compute, result, a, PTX_ZERO, PTX_ZERO)->arg = arg;
	return result;
}

void ptx_move(struct ptx_statement *statement, u32 result, u32 value)
{
	ptx_compute(statement, width_of(statement, result) == 8 ? move64 : move32, result, value,
		    PTX_ZERO, PTX_ZERO);
}

void ptx_redirect(struct ptx_statement *statement, u32 value, u32 result)
{
	struct ptx_parser *parser = statement->parser;
	struct ptx_insn *last;

	if (!(value & PTX_CONSTANT) && parser->registers.items[value].temporary) {
		last = &parser->insns.items[parser->insns.count - 1];
		if (last->result_count == 1 && last->operands[0] == value &&
		    last->width == width_of(statement, result)) {
			last->operands[0] = result;
			return;
		}
	}
	ptx_move(statement, result, value);
}

u32 ptx_extend(struct ptx_statement *statement, u32 value, enum ptx_type type, unsigned int width)
{
	unsigned int bits = ptx_type_bits(type);
	bool sign = ptx_is_signed(type);

	if (bits < 32)
		value = ptx_unary(statement, sign ? sign_extend32 : zero_extend32, 4, value,
				  32 - bits);
	if (bits < 64 && width == 8)
		value = ptx_unary(statement, sign ? sign_extend64 : zero_extend64, 8, value, 0);
	return value;
}

u32 ptx_narrow(struct ptx_statement *statement, u32 value)
{
	return ptx_unary(statement, narrow, 4, value, 0);
}

u32 ptx_invert(struct ptx_statement *statement, u32 value)
{
	return ptx_unary(statement, invert, 4, value, 0);
}

u32 ptx_join_halves(struct ptx_statement *statement, u32 low, u32 high)
{
	return ptx_value(statement, join_halves, 4, low, high, PTX_ZERO);
}

static bool local_address(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	ptx_broadcast(warp, insn, 0, ptx_frame(warp)->local_base + insn->offset, mask);
	return false;
}

static bool shared_address(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const u32 *offsets = warp->run->launch->kernel->function->shared_offsets;

	ptx_broadcast(warp, insn, 0, offsets[insn->arg] + insn->offset, mask);
	return false;
}

u32 ptx_symbol_address(struct ptx_statement *statement, struct ptx_symbol *symbol, u64 offset,
		       unsigned int width)
{
	struct ptx_parser *parser = statement->parser;
	struct ptx_insn *insn;
	u32 result;

	ptx_use(parser, symbol);
	symbol->address_taken = true;
	if (symbol->space > PTX_CODE)
		ptx_bad_operands(statement);
	if (symbol->space <= PTX_CONST || symbol->space == PTX_CODE) {
		if (width != 8)
			ptx_reject(parser, "the address of %s needs 64 bits", symbol->name);
		return ptx_pool(parser, symbol, offset, width);
	}
	if (symbol->space != PTX_LOCAL && !symbol->floating)
		return ptx_pool(parser, NULL, symbol->index + offset, width);

	result = ptx_temporary(statement, width);
	insn = ptx_emit(statement, symbol->floating ? shared_address : local_address, &result, 1,
			1);
	insn->arg = symbol->index;
	insn->offset = (s64)(symbol->floating ? offset : offset + symbol->index);
	return result;
}

static u32 named_source(struct ptx_statement *statement, const struct ptx_operand *operand,
			unsigned int width)
{
	struct ptx_parser *parser = statement->parser;
	struct ptx_symbol *symbol = ptx_find(parser, parser->scope, &operand->token);
	u32 special;

	if (symbol)
		return ptx_symbol_address(statement, symbol, operand->offset, width);
	special = ptx_special(statement, operand, width);
	if (special == PTX_NONE)
		ptx_reject(parser, "%.*s is not declared, or the CPU device lacks it",
			   operand->token.length, operand->token.text);
	return special;
}

u32 ptx_source(struct ptx_statement *statement, const struct ptx_operand *operand,
	       enum ptx_type type)
{
	struct ptx_parser *parser = statement->parser;
	unsigned int width = ptx_type_width(type);
	u32 value = operand->number;

	if (operand->kind == PTX_OPERAND_NUMBER)
		value = ptx_pool(parser, NULL, ptx_literal_bits(parser, &operand->token, type),
				 width);
	else if (operand->kind == PTX_OPERAND_NAME)
		value = named_source(statement, operand, width);
	else if (operand->kind != PTX_OPERAND_REGISTER || operand->offset ||
		 width_of(statement, value) < width)
		ptx_bad_operands(statement);
	else if (width_of(statement, value) > width)
		value = ptx_narrow(statement, value);
	return operand->negated ? ptx_invert(statement, value) : value;
}

u32 ptx_result(struct ptx_statement *statement, const struct ptx_operand *operand,
	       enum ptx_type type)
{
	unsigned int width = ptx_type_width(type);
	struct ptx_widening *widening;

	if (operand->kind == PTX_OPERAND_NAME && ptx_find_word(&operand->token, "_") == 0)
		return ptx_temporary(statement, width);
	if (operand->kind == PTX_OPERAND_NAME)
		ptx_reject(statement->parser, "%.*s is not a register", operand->token.length,
			   operand->token.text);
	if (operand->kind != PTX_OPERAND_REGISTER || width_of(statement, operand->number) < width)
		ptx_bad_operands(statement);
	if (width_of(statement, operand->number) == width)
		return operand->number;

	/* A load or a conversion may name a register wider than its type. */
	if (statement->widening_count == ARRAY_SIZE(statement->widenings))
		ptx_bad_operands(statement);
	widening = &statement->widenings[statement->widening_count++];
	*widening = (struct ptx_widening){ operand->number, ptx_temporary(statement, width), type };
	return widening->from;
}

void ptx_finish_statement(struct ptx_statement *statement)
{
	for (unsigned int i = 0; i < statement->widening_count; i++) {
		const struct ptx_widening *widening = &statement->widenings[i];

		ptx_redirect(statement, ptx_extend(statement, widening->from, widening->type, 8),
			     widening->to);
	}
}

static enum ptx_type signature_type(char letter, enum ptx_type type)
{
	switch (letter) {
	case 'u':
		return PTX_U32;
	case 'w':
		return PTX_U64;
	case 'p':
		return PTX_PRED;
	default:
		return type;
	}
}

struct ptx_insn *ptx_emit_row(struct ptx_statement *statement, enum ptx_type type)
{
	const struct ptx_opcode *row = statement->opcode;
	u32 operands[4] = { PTX_ZERO, PTX_ZERO, PTX_ZERO, PTX_ZERO };
	unsigned int count = strlen(row->signature);
	struct ptx_insn *insn;

	ptx_need_operands(statement, count, count);
	for (unsigned int i = 1; i < count; i++) {
		operands[i] = ptx_source(statement, &statement->operands[i],
					 signature_type(row->signature[i], type));
		if (row->signature[i] == 'x')
			operands[i] = ptx_extend(statement, operands[i], type, 4);
	}
	operands[0] = ptx_result(statement, &statement->operands[0],
				 signature_type(row->signature[0], type));
	insn = ptx_compute(statement, row->compute, operands[0], operands[1], operands[2],
			   operands[3]);
	insn->arg = row->arg;
	return insn;
}

void ptx_decode_plain(struct ptx_statement *statement)
{
	ptx_emit_row(statement, ptx_take_type(statement, statement->opcode->types));
}

void ptx_decode_nothing(struct ptx_statement *statement)
{
	statement->unread = 0;
}
