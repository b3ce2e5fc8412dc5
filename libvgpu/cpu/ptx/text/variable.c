// SPDX-License-Identifier: MIT
/* Declarations of registers, variables and parameters, and initial values. */
#include "parser.h"

#define MAX_VARIABLE_BYTES (1024 * GIB)
#define MAX_SHARED_BYTES MIB
#define MAX_ALIGN (64 * KIB)

struct declaration {
	enum ptx_space space;
	enum ptx_type type;
	u32 element_bytes;
	u32 align;
	enum ptx_variable_kind kind;
	struct ptx_token name;
	u64 size; /* 0 for [] */
};

static u32 parse_align(struct ptx_parser *parser)
{
	u32 align = ptx_expect_count(parser, MAX_ALIGN);

	if (!align || !powerof2(align))
		ptx_reject(parser, "an alignment must be a power of two");
	return align;
}

static void parse_qualifiers(struct ptx_parser *parser, struct declaration *decl)
{
	bool pointer = false;
	u32 vector = 1;

	decl->type = PTX_NO_TYPE;
	while (parser->token.kind == PTX_TOKEN_DOTTED) {
		if (ptx_accept(parser, ".align")) {
			u32 align = parse_align(parser);

			/* After .ptr, it describes what is pointed at. */
			decl->align = pointer ? decl->align : align;
		} else if (ptx_accept(parser, ".attribute")) {
			ptx_expect(parser, "(");
			ptx_expect(parser, ".managed");
			ptx_expect(parser, ")");
			decl->kind = PTX_VARIABLE_MANAGED;
		} else if (decl->space == PTX_GLOBAL && ptx_accept(parser, ".texref")) {
			decl->kind = PTX_VARIABLE_TEXTURE_REFERENCE;
			decl->type = PTX_B64;
		} else if (decl->space == PTX_GLOBAL && ptx_accept(parser, ".surfref")) {
			decl->kind = PTX_VARIABLE_SURFACE_REFERENCE;
			decl->type = PTX_B64;
		} else if (ptx_find_word(&parser->token, "ptr global const shared local") >= 0) {
			pointer = true;
			ptx_next(parser);
		} else if (decl->space != PTX_REGISTER &&
			   ptx_find_word(&parser->token, "v2 v4") >= 0) {
			vector = ptx_next(parser).text[1] - '0';
		} else if (ptx_type_named(&parser->token) <= PTX_PRED) {
			decl->type = ptx_type_named(&parser->token);
			ptx_next(parser);
		} else {
			break;
		}
	}
	if (decl->type == PTX_NO_TYPE)
		ptx_unexpected(parser, "a type that the CPU device has");
	decl->element_bytes = vector * ptx_type_bytes(decl->type);
	decl->align = MAX(decl->align, decl->element_bytes);
}

static void parse_declarator(struct ptx_parser *parser, struct declaration *decl)
{
	decl->name = ptx_expect_name(parser);
	decl->size = decl->element_bytes;
	while (ptx_accept(parser, "[")) {
		u64 limit = MAX_VARIABLE_BYTES / MAX(decl->size, 1);

		decl->size *= ptx_at(parser, "]") ? 0 : ptx_expect_count(parser, limit);
		ptx_expect(parser, "]");
	}
}

/* Gives the variable the next place in an area of which *@used bytes are taken. */
static struct ptx_symbol *place(struct ptx_parser *parser, const struct declaration *decl,
				u32 *used, size_t limit)
{
	struct ptx_symbol *symbol = ptx_declare(parser, parser->scope, &decl->name, decl->space);

	symbol->defined = true;
	symbol->index = ALIGN_UP(*used, decl->align);
	symbol->size = decl->size;
	symbol->element_bytes = decl->element_bytes;
	if (symbol->index + symbol->size > limit)
		ptx_reject(parser, "%s does not fit in the %zu bytes of its state space",
			   symbol->name, limit);
	*used = symbol->index + symbol->size;
	return symbol;
}

static struct ptx_symbol *place_local(struct ptx_parser *parser, struct declaration *decl)
{
	struct ptx_function *function = parser->function;
	struct ptx_symbol *symbol;

	decl->space = PTX_LOCAL;
	symbol = place(parser, decl, &parser->local_bytes, PTX_MAX_LOCAL_BYTES);
	function->local_bytes = MAX(function->local_bytes, parser->local_bytes);
	function->local_align = MAX(function->local_align, decl->align);
	return symbol;
}

struct ptx_param ptx_parse_param(struct ptx_parser *parser)
{
	struct declaration decl = { .space = PTX_PARAM };
	const struct ptx_symbol *symbol;

	ptx_expect(parser, ".param");
	parse_qualifiers(parser, &decl);
	parse_declarator(parser, &decl);
	if (parser->kernel)
		symbol = place(parser, &decl, &parser->kernel->param_bytes, PTX_MAX_PARAM_BYTES);
	else
		symbol = place_local(parser, &decl);
	return (struct ptx_param){ symbol->index, symbol->size };
}

static void declare_registers(struct ptx_parser *parser, const struct declaration *decl)
{
	struct ptx_symbol *symbol = ptx_declare(parser, parser->scope, &decl->name, PTX_REGISTER);

	if (decl->size != decl->element_bytes)
		ptx_reject(parser, "a register cannot be an array");
	if (ptx_accept(parser, "<")) {
		symbol->count = ptx_expect_count(parser, UINT32_MAX);
		ptx_expect(parser, ">");
	}
	symbol->index = parser->registers.count;
	for (u32 i = 0; i < MAX(symbol->count, 1); i++) {
		u32 number = ptx_new_register(parser, ptx_type_width(decl->type));

		parser->registers.items[number].predicate = decl->type == PTX_PRED;
	}
}

/* name, generic(name), or either with an offset */
static void parse_address(struct ptx_parser *parser, struct ptx_symbol *variable, u8 size, u8 shift)
{
	struct ptx_token name = ptx_expect_name(parser);
	struct ptx_symbol *symbol;

	if (ptx_find_word(&name, "generic") == 0 && ptx_accept(parser, "(")) {
		name = ptx_expect_name(parser);
		ptx_expect(parser, ")");
	}
	symbol = ptx_find(parser, parser->scope, &name);
	if (!symbol || (symbol->space > PTX_CONST && symbol->space != PTX_CODE))
		ptx_reject(parser, "%.*s is no variable or function with a fixed address",
			   name.length, name.text);
	ptx_use(parser, symbol);
	symbol->address_taken = true;
	*ptx_append(&parser->code->arena, &variable->relocations) =
		(struct ptx_relocation){ symbol, ptx_accept_offset(parser), variable->initial.count,
					 size, shift };
}

static void parse_element(struct ptx_parser *parser, struct ptx_symbol *variable,
			  enum ptx_type type)
{
	unsigned int size = ptx_type_bytes(type);
	u64 bits = 0;

	if (parser->token.kind == PTX_TOKEN_NAME) {
		parse_address(parser, variable, size, 0);
	} else {
		struct ptx_token number = ptx_expect_number(parser);

		/* 0xff00(address) is one byte of the address. */
		if (number.value && ptx_accept(parser, "(")) {
			parse_address(parser, variable, 1, __builtin_ctzll(number.value));
			ptx_expect(parser, ")");
		} else {
			bits = ptx_literal_bits(parser, &number, type);
		}
	}
	for (unsigned int i = 0; i < size; i++)
		*ptx_append(&parser->code->arena, &variable->initial) = bits >> (8 * i);
}

static void parse_initial_value(struct ptx_parser *parser, struct ptx_symbol *variable,
				enum ptx_type type)
{
	bool list = ptx_accept(parser, "{");

	while (!list || !ptx_at(parser, "}")) {
		parse_element(parser, variable, type);
		if (!list || !ptx_accept(parser, ","))
			break;
	}
	if (list)
		ptx_expect(parser, "}");
	if (!variable->size)
		variable->size = variable->initial.count;
	if (variable->initial.count > variable->size)
		ptx_reject(parser, "the initial value is larger than its variable");
}

struct ptx_symbol *ptx_declare_linked(struct ptx_parser *parser, const struct ptx_token *name,
				      enum ptx_space space, enum ptx_linkage linkage)
{
	const struct ptx_scope *scope = linkage == PTX_INTERNAL ? parser->scope : &parser->linked;
	struct ptx_symbol *symbol = ptx_find_in(parser, scope, name);

	return symbol && symbol->space == space ? symbol : ptx_declare(parser, scope, name, space);
}

bool ptx_define(struct ptx_parser *parser, struct ptx_symbol *symbol, enum ptx_linkage linkage)
{
	if (symbol->defined && linkage == PTX_WEAK)
		return false;
	if (symbol->defined && !symbol->weak)
		ptx_reject(parser, "%s is defined twice", symbol->name);
	symbol->defined = true;
	symbol->weak = linkage == PTX_WEAK;
	return true;
}

static void declare_global(struct ptx_parser *parser, const struct declaration *decl,
			   enum ptx_linkage linkage)
{
	struct ptx_symbol *symbol = ptx_declare_linked(parser, &decl->name, decl->space, linkage);
	struct ptx_symbol discarded = { 0 };
	struct ptx_code *code = parser->code;

	symbol->element_bytes = decl->element_bytes;
	if (linkage == PTX_EXTERN)
		return;
	if (!symbol->defined) {
		symbol->index = code->variables.count;
		*ptx_append(&code->arena, &code->variables) = symbol;
	}
	if (!ptx_define(parser, symbol, linkage))
		symbol = &discarded;
	symbol->size = decl->size;
	symbol->align = decl->align;
	symbol->kind = decl->kind;
	symbol->initial.count = symbol->relocations.count = 0;
	if (ptx_accept(parser, "="))
		parse_initial_value(parser, symbol, decl->type);
}

/* An external one that nothing defines is the dynamic shared memory. */
static void declare_floating(struct ptx_parser *parser, const struct declaration *decl,
			     enum ptx_linkage linkage)
{
	struct ptx_symbol *symbol = ptx_declare_linked(parser, &decl->name, PTX_SHARED, linkage);

	if (decl->size > MAX_SHARED_BYTES)
		ptx_reject(parser, "%s does not fit in shared memory", symbol->name);
	if (!symbol->floating)
		symbol->index = parser->floating_count++;
	symbol->floating = true;
	symbol->element_bytes = decl->element_bytes;
	symbol->align = MAX(symbol->align, decl->align);
	if (linkage != PTX_EXTERN && ptx_define(parser, symbol, linkage))
		symbol->size = decl->size;
}

static void declare(struct ptx_parser *parser, struct declaration *decl, enum ptx_linkage linkage)
{
	if (decl->space == PTX_GLOBAL || decl->space == PTX_CONST)
		declare_global(parser, decl, linkage);
	else if (decl->space == PTX_SHARED && parser->kernel && linkage == PTX_INTERNAL)
		place(parser, decl, &parser->kernel->shared_bytes, MAX_SHARED_BYTES);
	else if (decl->space == PTX_SHARED)
		declare_floating(parser, decl, linkage);
	else if (!parser->function)
		ptx_reject(parser, "%.*s must be inside a function", decl->name.length,
			   decl->name.text);
	else if (decl->space == PTX_REGISTER)
		declare_registers(parser, decl);
	else
		place_local(parser, decl);
}

bool ptx_parse_variables(struct ptx_parser *parser, enum ptx_linkage linkage)
{
	static const enum ptx_space spaces[] = { PTX_GLOBAL, PTX_CONST, PTX_SHARED,
						 PTX_LOCAL,  PTX_PARAM, PTX_REGISTER };
	int found = ptx_find_word(&parser->token, "global const shared local param reg");
	struct declaration decl = { 0 };

	if (found < 0 || parser->token.kind != PTX_TOKEN_DOTTED)
		return false;
	ptx_next(parser);
	decl.space = spaces[found];
	parse_qualifiers(parser, &decl);
	do {
		parse_declarator(parser, &decl);
		declare(parser, &decl, linkage);
	} while (ptx_accept(parser, ","));
	ptx_expect(parser, ";");
	return true;
}
