// SPDX-License-Identifier: MIT
/* Reads a statement's modifiers and operands, and finds the row that decodes it. */
#include <string.h>

#include "decode.h"

static const struct ptx_opcode *const families[] = {
	ptx_memory_opcodes,  ptx_convert_opcodes, ptx_integer_opcodes, ptx_bit_opcodes,
	ptx_float_opcodes,   ptx_compare_opcodes, ptx_control_opcodes, ptx_collective_opcodes,
	ptx_barrier_opcodes, ptx_atomic_opcodes,  ptx_matrix_opcodes,  ptx_texture_opcodes,
};

/* Storage for the elements of one statement's vectors, lists and addresses. */
struct elements {
	struct ptx_operand items[PTX_MAX_ELEMENTS];
	unsigned int count;
};

/* The rest of name[index], as an offset in bytes. */
static u64 parse_index(struct ptx_parser *parser, const struct ptx_token *name)
{
	const struct ptx_symbol *array = ptx_find(parser, parser->scope, name);
	u64 index = ptx_expect_count(parser, UINT32_MAX);

	if (!array || !array->element_bytes)
		ptx_reject(parser, "%.*s is not an array", name->length, name->text);
	ptx_expect(parser, "]");
	return index * array->element_bytes;
}

static struct ptx_operand parse_scalar(struct ptx_parser *parser)
{
	struct ptx_operand operand = { .negated = ptx_accept(parser, "!") };

	if (parser->token.kind != PTX_TOKEN_NAME) {
		operand.kind = PTX_OPERAND_NUMBER;
		operand.token = ptx_expect_number(parser);
		operand.token.value += ptx_accept_offset(parser);
		return operand;
	}
	operand.token = ptx_next(parser);
	operand.number = ptx_find_register(parser, &operand.token);
	operand.kind = operand.number == PTX_NONE ? PTX_OPERAND_NAME : PTX_OPERAND_REGISTER;
	if (parser->token.kind == PTX_TOKEN_DOTTED && operand.kind == PTX_OPERAND_REGISTER)
		ptx_reject(parser, "the CPU device lacks the register selector .%.*s",
			   parser->token.length, parser->token.text);
	if (parser->token.kind == PTX_TOKEN_DOTTED)
		operand.component = *ptx_next(parser).text;
	operand.offset = ptx_accept(parser, "[") ? parse_index(parser, &operand.token)
						 : ptx_accept_offset(parser);
	return operand;
}

static struct ptx_operand *new_element(struct ptx_parser *parser, struct elements *elements)
{
	if (elements->count == PTX_MAX_ELEMENTS)
		ptx_reject(parser, "a statement has more than %d operands", PTX_MAX_ELEMENTS);
	return &elements->items[elements->count++];
}

static struct ptx_operand parse_group(struct ptx_parser *parser, struct elements *elements,
				      enum ptx_operand_kind kind, const char *close)
{
	struct ptx_operand group = { .kind = kind, .elements = &elements->items[elements->count] };

	for (; !ptx_accept(parser, close); group.count++) {
		if (group.count)
			ptx_expect(parser, ",");
		*new_element(parser, elements) = parse_scalar(parser);
	}
	return group;
}

/* [base], or a texture's [handle, coordinates] */
static struct ptx_operand parse_address(struct ptx_parser *parser, struct elements *elements)
{
	struct ptx_operand *base = new_element(parser, elements);
	struct ptx_operand *coordinates = new_element(parser, elements);
	struct ptx_operand address = { .kind = PTX_OPERAND_ADDRESS, .elements = base, .count = 1 };

	*base = parse_scalar(parser);
	if (ptx_accept(parser, ",")) {
		address.count++;
		*coordinates = ptx_accept(parser, "{")
				       ? parse_group(parser, elements, PTX_OPERAND_VECTOR, "}")
				       : parse_scalar(parser);
	}
	ptx_expect(parser, "]");
	return address;
}

static struct ptx_operand parse_operand(struct ptx_parser *parser, struct elements *elements)
{
	struct ptx_operand operand;

	if (ptx_accept(parser, "["))
		return parse_address(parser, elements);
	if (ptx_accept(parser, "("))
		return parse_group(parser, elements, PTX_OPERAND_LIST, ")");
	if (ptx_accept(parser, "{"))
		operand = parse_group(parser, elements, PTX_OPERAND_VECTOR, "}");
	else
		operand = parse_scalar(parser);
	if (ptx_accept(parser, "|")) {
		struct ptx_operand *second = new_element(parser, elements);

		*second = parse_scalar(parser);
		operand.second = second;
	}
	return operand;
}

/* Returns the first type among them. */
static enum ptx_type parse_modifiers(struct ptx_statement *statement)
{
	struct ptx_parser *parser = statement->parser;
	enum ptx_type first = PTX_NO_TYPE;

	for (int i = 0; parser->token.kind == PTX_TOKEN_DOTTED; i++) {
		struct ptx_token modifier = ptx_next(parser);

		if (i == PTX_MAX_MODIFIERS)
			ptx_lacking(statement);
		modifier.value = ptx_type_named(&modifier);
		if (first == PTX_NO_TYPE)
			first = modifier.value;
		statement->modifiers[i] = modifier;
		statement->unread |= 1U << i;
		statement->name.length =
			(int)(modifier.text - statement->name.text) + modifier.length;
	}
	return first;
}

/* If @row is the one, reads the modifiers in its name. */
static bool matches(struct ptx_statement *statement, const struct ptx_opcode *row,
		    const struct ptx_token *opcode, enum ptx_type type)
{
	u32 unread = statement->unread;
	const char *rest;

	if (*row->name != *opcode->text || strncmp(row->name, opcode->text, opcode->length) != 0 ||
	    (row->types && !(row->types & (1U << type))))
		return false;
	for (rest = row->name + opcode->length; *rest == '.';) {
		size_t length = strcspn(++rest, ".");
		char word[32] = "";

		memcpy(word, rest, length);
		if (!ptx_has(statement, word)) {
			statement->unread = unread;
			return false;
		}
		rest += length;
	}
	return !*rest;
}

static const struct ptx_opcode *find_row(struct ptx_statement *statement,
					 const struct ptx_token *opcode, enum ptx_type type)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		for (const struct ptx_opcode *row = families[i]; row->name; row++)
			if (matches(statement, row, opcode, type))
				return row;
	ptx_lacking(statement);
}

void ptx_parse_statement(struct ptx_parser *parser, const struct ptx_token *opcode, u32 guard,
			 bool negated)
{
	struct ptx_statement statement = { .parser = parser, .name = *opcode, .guard = PTX_NONE };
	const struct ptx_operand *result = &statement.operands[0];
	struct elements elements;

	elements.count = 0;
	statement.opcode = find_row(&statement, opcode, parse_modifiers(&statement));
	while (!ptx_accept(parser, ";")) {
		if (statement.count == PTX_MAX_OPERANDS)
			ptx_bad_operands(&statement);
		if (statement.count)
			ptx_expect(parser, ",");
		statement.operands[statement.count++] = parse_operand(parser, &elements);
	}
	/* With two results, the first might overwrite the guard of the second. */
	if (guard != PTX_NONE && result->second) {
		u32 copy = ptx_temporary(&statement, sizeof(u32));

		ptx_move(&statement, copy, guard);
		guard = copy;
	}
	statement.guard = guard;
	statement.negated = negated;
	statement.opcode->decode(&statement);
	if (statement.unread)
		ptx_lacking(&statement);
	ptx_finish_statement(&statement);
}
