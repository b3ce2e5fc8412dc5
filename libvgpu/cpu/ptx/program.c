// SPDX-License-Identifier: MIT
/* Links translation units into a program, and binds a program to its variables. */
#include <stdlib.h>
#include <string.h>

#include "cpu/ptx/text/parser.h"

#define MAX_STATIC_SHARED_BYTES (48 * KIB)
#define DYNAMIC_SHARED_ALIGN 16
/* A few words can declare millions of registers, so memory is bounded by the length of the text. */
#define FREE_ALLOWANCE (128 * MIB)
#define ALLOWANCE_PER_BYTE 256

/* The symbols that one kernel can reach. */
struct reach {
	struct ptx_symbol **symbols;
	size_t count;
	u32 visit;
	bool indirect;
};

static void check_defined(struct ptx_parser *parser, struct ptx_symbol *symbol)
{
	if (symbol->defined || symbol->floating)
		return;
	if (symbol->space == PTX_CODE) {
		symbol->function->builtin = ptx_find_builtin(symbol->name);
		if (symbol->function->builtin)
			return;
	}
	parser->line = symbol->first_use;
	if (symbol->first_use)
		ptx_reject(parser, "%s is not defined, and the CPU device does not provide it",
			   symbol->name);
}

static void reach_symbol(struct reach *reach, struct ptx_symbol *symbol)
{
	if (symbol->visit != reach->visit) {
		symbol->visit = reach->visit;
		reach->symbols[reach->count++] = symbol;
	}
}

static void reach_from(struct reach *reach, const struct ptx_code *code,
		       const struct ptx_function *function)
{
	for (size_t i = 0; i < function->uses.count; i++)
		reach_symbol(reach, function->uses.items[i]);
	if (!function->calls_indirectly || reach->indirect)
		return;
	reach->indirect = true;
	for (size_t i = 0; i < code->functions.count; i++)
		if (code->functions.items[i]->address_taken)
			reach_symbol(reach, code->functions.items[i]);
}

/* A kernel pays only for the shared variables that it can reach. */
static void place_shared(struct ptx_parser *parser, struct ptx_kernel *kernel, struct reach *reach)
{
	struct ptx_function *function = (struct ptx_function *)kernel->function;
	u32 *offsets = ptx_alloc(&parser->code->arena, parser->floating_count * sizeof(u32));
	u64 used = kernel->shared_bytes;
	u32 dynamic_align = 1;

	reach_from(reach, parser->code, function);
	for (size_t i = 0; i < reach->count; i++) {
		const struct ptx_symbol *symbol = reach->symbols[i];

		if (symbol->function) {
			if (!symbol->function->is_kernel)
				reach_from(reach, parser->code, symbol->function);
		} else if (symbol->defined) {
			used = ALIGN_UP(used, symbol->align);
			offsets[symbol->index] = used;
			used += symbol->size;
		} else {
			dynamic_align =
				MAX(dynamic_align, MAX(symbol->align, DYNAMIC_SHARED_ALIGN));
		}
	}
	used = ALIGN_UP(used, dynamic_align);
	parser->line = function->code->line;
	if (used > MAX_STATIC_SHARED_BYTES)
		ptx_reject(parser,
			   "%lu bytes of static shared memory are past the limit of %zu in %s",
			   used, MAX_STATIC_SHARED_BYTES, kernel->name);
	for (size_t i = 0; i < reach->count; i++)
		if (reach->symbols[i]->floating && !reach->symbols[i]->defined)
			offsets[reach->symbols[i]->index] = used;
	kernel->shared_bytes = used;
	function->shared_offsets = offsets;
}

static void list_variables(struct ptx_code *code)
{
	size_t count = code->variables.count;
	struct ptx_variable *variables = ptx_alloc(&code->arena, count * sizeof(*variables));

	for (size_t i = 0; i < count; i++) {
		const struct ptx_symbol *symbol = code->variables.items[i];

		variables[i].name = symbol->name;
		variables[i].size = MAX(symbol->size, 1);
		variables[i].align = symbol->align;
		variables[i].kind = symbol->kind;
		if (symbol->space == PTX_CONST) {
			variables[i].kind = PTX_VARIABLE_CONST;
			code->program.const_bytes += symbol->size;
		}
	}
	code->program.variables = variables;
	code->program.variable_count = count;
}

static void link_units(struct ptx_parser *parser)
{
	struct ptx_symbol **found =
		ptx_alloc(&parser->scratch, parser->symbols.count * sizeof(void *));
	struct ptx_code *code = parser->code;

	for (size_t i = 0; i < parser->symbols.count; i++)
		check_defined(parser, parser->symbols.items[i]);
	for (size_t i = 0; i < code->functions.count; i++) {
		const struct ptx_function *function = code->functions.items[i]->function;

		if (!function->is_kernel)
			code->call_register_bytes =
				MAX(code->call_register_bytes, function->register_bytes);
	}
	for (size_t i = 0; i < code->kernels.count; i++)
		place_shared(parser, &code->kernels.items[i],
			     &(struct reach){ .symbols = found, .visit = i + 1 });
	code->program.kernels = code->kernels.items;
	code->program.kernel_count = code->kernels.count;
	list_variables(code);
}

static CUresult build(struct ptx_parser *parser, const struct ptx_sources *sources)
{
	if (setjmp(parser->escape.jump))
		return parser->escape.result;
	parser->escape.allowance = FREE_ALLOWANCE;
	for (size_t i = 0; i < sources->count; i++) {
		parser->escape.allowance += ALLOWANCE_PER_BYTE * strlen(sources->texts[i]);
		ptx_parse_unit(parser, sources->texts[i]);
	}
	link_units(parser);
	return CUDA_SUCCESS;
}

CUresult ptx_program_create(struct ptx_program **program, const struct ptx_sources *sources,
			    struct vgpu_error *error)
{
	struct ptx_code *code = calloc(1, sizeof(*code));
	struct ptx_parser parser = { .escape.error = error, .code = code };
	CUresult result;

	if (!code) {
		vgpu_fail(error, "out of host memory");
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	code->pool_bytes = PTX_MAX_ARRAY_BYTES; /* PTX_ZERO */
	code->arena.escape = parser.scratch.escape = &parser.escape;
	result = build(&parser, sources);
	code->arena.escape = NULL;
	ptx_arena_free(&parser.scratch);
	if (result)
		ptx_program_destroy(&code->program);
	else
		*program = &code->program;
	return result;
}

void ptx_program_destroy(struct ptx_program *program)
{
	struct ptx_code *code;

	if (!program)
		return;
	code = container_of(program, struct ptx_code, program);
	ptx_arena_free(&code->arena);
	free(code);
}

static u64 address_of(const struct ptx_instance *instance, const struct ptx_symbol *symbol)
{
	if (symbol->space == PTX_CODE)
		return PTX_WINDOW(PTX_CODE) + (u64)symbol->index * PTX_CODE_STEP;
	return instance->addresses[symbol->index];
}

static void fill_pool(struct ptx_instance *instance)
{
	const struct ptx_code *code = instance->code;
	char *next = instance->pool + PTX_MAX_ARRAY_BYTES;

	for (size_t i = 0; i < code->constants.count; i++) {
		const struct ptx_constant *constant = &code->constants.items[i];
		u64 value = constant->value;

		if (constant->symbol)
			value += address_of(instance, constant->symbol);
		for (int lane = 0; lane < PTX_LANES; lane++)
			next = mempcpy(next, &value, constant->width);
	}
}

struct ptx_instance *ptx_instance_create(const struct ptx_program *program, const u64 *addresses)
{
	const struct ptx_code *code = container_of(program, struct ptx_code, program);
	/* The slack lets any entry be read as a wide one. */
	size_t pool_bytes = code->pool_bytes + PTX_MAX_ARRAY_BYTES;
	struct ptx_instance *instance = calloc(1, sizeof(*instance));

	if (!instance)
		return NULL;
	instance->code = code;
	instance->addresses = calloc(program->variable_count + 1, sizeof(*addresses));
	instance->pool = aligned_alloc(64, pool_bytes);
	if (!instance->addresses || !instance->pool) {
		ptx_instance_destroy(instance);
		return NULL;
	}
	for (size_t i = 0; i < program->variable_count; i++)
		instance->addresses[i] = addresses[i];
	memset(instance->pool, 0, pool_bytes);
	fill_pool(instance);
	return instance;
}

bool ptx_instance_initialize(const struct ptx_instance *instance, size_t index, void *storage)
{
	const struct ptx_symbol *variable = instance->code->variables.items[index];

	memset(storage, 0, variable->size);
	if (variable->initial.count)
		memcpy(storage, variable->initial.items, variable->initial.count);
	for (size_t i = 0; i < variable->relocations.count; i++) {
		const struct ptx_relocation *at = &variable->relocations.items[i];
		u64 address = address_of(instance, at->symbol);
		u64 value = (address + at->addend) >> at->shift;

		if (!address)
			return false;
		memcpy((char *)storage + at->offset, &value, at->size);
	}
	return true;
}

void ptx_instance_destroy(struct ptx_instance *instance)
{
	if (!instance)
		return;
	free(instance->addresses);
	free(instance->pool);
	free(instance);
}
