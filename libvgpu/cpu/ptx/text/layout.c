// SPDX-License-Identifier: MIT
/* Finishes a function: resolves its branches, ranks its instructions and places its registers. */
#include "parser.h"

struct flow {
	u32 jumper;	 /* the last branch to this instruction, or PTX_NONE */
	u32 next_jumper; /* the branch before this one that has the same target */
	u32 parent;
	bool visited;
};

struct lifetime {
	u32 stretch; /* where it was first seen; 0 for nowhere */
	u32 last;
	u32 offset;
	u32 next_free;
	bool lasting;
	bool placed;
};

struct allocator {
	const struct ptx_register *registers;
	struct lifetime *lives;
	u32 free[2]; /* by width: a place shared across widths would mix lanes */
	u32 bytes;
};

static void resolve_jumps(struct ptx_parser *parser, struct ptx_insn *code, struct flow *flow)
{
	for (size_t i = 0; i < parser->insns.count; i++)
		flow[i].jumper = PTX_NONE;
	for (size_t i = 0; i < parser->jumps.count; i++) {
		const struct ptx_jump *jump = &parser->jumps.items[i];
		const struct ptx_symbol *label = ptx_find(parser, jump->scope, &jump->label);

		if (!label || label->space != PTX_LABEL) {
			parser->line = code[jump->insn].line;
			ptx_reject(parser, "there is no label %.*s", jump->label.length,
				   jump->label.text);
		}
		code[jump->insn].target = &code[label->index];
		flow[jump->insn].next_jumper = flow[label->index].jumper;
		flow[label->index].jumper = jump->insn;
	}
}

static bool falls_through(const struct ptx_insn *insn)
{
	return insn->guard != PTX_NONE || (insn->kind != PTX_BRANCH && insn->kind != PTX_LEAVE);
}

/* Takes an unvisited predecessor of @at, the latest in the text first. */
static u32 take_predecessor(const struct ptx_insn *code, struct flow *flow, u32 at)
{
	u32 *jumper = &flow[at].jumper;

	while (*jumper != PTX_NONE && flow[*jumper].visited)
		*jumper = flow[*jumper].next_jumper;
	if ((*jumper == PTX_NONE || *jumper < at) && at && falls_through(&code[at - 1]) &&
	    !flow[at - 1].visited)
		return at - 1;
	return *jumper;
}

static void rank_from(struct ptx_insn *code, struct flow *flow, u32 at, u32 *rank)
{
	flow[at].visited = true;
	flow[at].parent = PTX_NONE;
	while (at != PTX_NONE) {
		u32 before = take_predecessor(code, flow, at);

		if (before == PTX_NONE) {
			code[at].rank = (*rank)++;
			at = flow[at].parent;
		} else {
			flow[before].visited = true;
			flow[before].parent = at;
			at = before;
		}
	}
}

/*
 * Of the lanes of a warp, those at the lowest rank run first. Ranks are the post-order of a search
 * backwards from the exits, so an instruction outranks all that must pass through it, wherever the
 * compiler put them in the text: lanes that get to a join first wait there for the others.
 */
static void rank_insns(struct ptx_insn *code, struct flow *flow, u32 count)
{
	u32 rank = 0;

	for (u32 at = count; at--;)
		if (!flow[at].visited && code[at].kind == PTX_LEAVE)
			rank_from(code, flow, at, &rank);
	for (u32 at = count; at--;)
		if (!flow[at].visited)
			rank_from(code, flow, at, &rank);
}

static void note_use(struct allocator *allocator, u32 operand, u32 stretch, u32 at, bool overwrites)
{
	struct lifetime *life;

	if (operand & PTX_CONSTANT)
		return;
	life = &allocator->lives[operand];
	if (!life->stretch) {
		life->stretch = stretch;
		life->lasting = !overwrites && !allocator->registers[operand].temporary;
	}
	life->lasting |= life->stretch != stretch;
	life->last = at;
}

/* A stretch of code is entered only at its top. Most registers live and die within one. */
static void find_lifetimes(struct allocator *allocator, const struct ptx_insn *code,
			   const struct flow *flow, u32 count)
{
	u32 stretch = 1;

	for (u32 at = 0; at < count; at++) {
		const struct ptx_insn *insn = &code[at];

		stretch += flow[at].jumper != PTX_NONE;
		note_use(allocator, insn->guard, stretch, at, false);
		for (int i = insn->operand_count; i--;)
			note_use(allocator, insn->operands[i], stretch, at,
				 i < insn->result_count && insn->guard == PTX_NONE);
	}
}

static void place(struct allocator *allocator, u32 operand)
{
	struct lifetime *life;
	u32 width, *free;

	if (operand & PTX_CONSTANT || allocator->lives[operand].placed)
		return;
	life = &allocator->lives[operand];
	width = allocator->registers[operand].width;
	free = &allocator->free[width == 8];
	life->placed = true;
	if (life->lasting || *free == PTX_NONE) {
		life->offset = allocator->bytes;
		allocator->bytes += PTX_LANES * width;
	} else {
		life->offset = allocator->lives[*free].offset;
		*free = allocator->lives[*free].next_free;
	}
}

static u32 rewrite(struct allocator *allocator, u32 operand, u32 at)
{
	struct lifetime *life;

	if (operand & PTX_CONSTANT)
		return operand;
	life = &allocator->lives[operand];
	if (!life->lasting && life->last == at) {
		u32 *free = &allocator->free[allocator->registers[operand].width == 8];

		life->last = PTX_NONE;
		life->next_free = *free;
		*free = operand;
	}
	return life->offset;
}

/* PTX names thousands of registers. Sharing their places keeps a warp in the cache. */
static u32 place_registers(struct ptx_parser *parser, struct ptx_insn *code,
			   const struct flow *flow)
{
	struct allocator allocator = {
		.registers = parser->registers.items,
		.lives = ptx_alloc(&parser->scratch,
				   parser->registers.count * sizeof(struct lifetime)),
		.free = { PTX_NONE, PTX_NONE },
	};

	find_lifetimes(&allocator, code, flow, parser->insns.count);
	for (u32 at = 0; at < parser->insns.count; at++) {
		struct ptx_insn *insn = &code[at];

		place(&allocator, insn->guard);
		for (int i = 0; i < insn->operand_count; i++)
			place(&allocator, insn->operands[i]);
		insn->guard = rewrite(&allocator, insn->guard, at);
		for (int i = 0; i < insn->operand_count; i++)
			insn->operands[i] = rewrite(&allocator, insn->operands[i], at);
	}
	return allocator.bytes;
}

void ptx_lay_out(struct ptx_parser *parser)
{
	size_t count = parser->insns.count, bytes = count * sizeof(struct ptx_insn);
	struct ptx_insn *code = ptx_copy(&parser->code->arena, parser->insns.items, bytes, bytes);
	struct flow *flow = ptx_alloc(&parser->scratch, count * sizeof(*flow));

	resolve_jumps(parser, code, flow);
	parser->function->register_bytes = place_registers(parser, code, flow);
	rank_insns(code, flow, count);
	parser->function->code = code;
}
