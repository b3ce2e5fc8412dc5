// SPDX-License-Identifier: MIT
/* What a row asks of its statement: its modifiers, its type and its operands. */
#include <string.h>

#include "decode.h"

void ptx_lacking(struct ptx_statement *statement)
{
	ptx_reject(statement->parser, "the CPU device lacks the instruction %.*s",
		   statement->name.length, statement->name.text);
}

void ptx_bad_operands(struct ptx_statement *statement)
{
	ptx_reject(statement->parser, "the operands do not suit %.*s", statement->name.length,
		   statement->name.text);
}

int ptx_choose(struct ptx_statement *statement, const char *words)
{
	for_each_lane(i, statement->unread) {
		int position = ptx_find_word(&statement->modifiers[i], words);

		if (position >= 0) {
			statement->unread &= ~(1U << i);
			return position;
		}
	}
	return -1;
}

int ptx_require(struct ptx_statement *statement, const char *words)
{
	int position = ptx_choose(statement, words);

	if (position < 0)
		ptx_lacking(statement);
	return position;
}

bool ptx_has(struct ptx_statement *statement, const char *words)
{
	return ptx_choose(statement, words) >= 0;
}

void ptx_ignore(struct ptx_statement *statement, const char *words)
{
	while (ptx_has(statement, words))
		continue;
}

/* A modifier's value is the type that it names, if any. */
enum ptx_type ptx_take_type(struct ptx_statement *statement, u32 allowed)
{
	for_each_lane(i, statement->unread) {
		enum ptx_type type = statement->modifiers[i].value;

		if (type == PTX_NO_TYPE)
			continue;
		if (!(allowed & (1U << type)))
			break;
		statement->unread &= ~(1U << i);
		return type;
	}
	ptx_lacking(statement);
}

void ptx_need_operands(struct ptx_statement *statement, unsigned int least, unsigned int most)
{
	if (statement->count < least || statement->count > most)
		ptx_bad_operands(statement);
}

const struct ptx_operand *ptx_elements(struct ptx_statement *statement,
				       const struct ptx_operand *operand, unsigned int count)
{
	bool vector = operand->kind == PTX_OPERAND_VECTOR;

	if (count != (vector ? operand->count : 1))
		ptx_bad_operands(statement);
	return vector ? operand->elements : operand;
}

u64 ptx_literal(struct ptx_statement *statement, const struct ptx_operand *operand)
{
	if (operand->kind != PTX_OPERAND_NUMBER || operand->token.kind != PTX_TOKEN_INTEGER)
		ptx_bad_operands(statement);
	return operand->token.value;
}
