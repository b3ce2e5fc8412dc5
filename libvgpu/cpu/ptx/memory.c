// SPDX-License-Identifier: MIT
/* Loads, stores, copies and the conversion of addresses. */
#include <string.h>

#include "decode.h"
#include "warp.h"

#define MAX_ACCESS_BYTES 32

/* Volatile, so that each element is one access, whatever other threads do. */
#define ELEMENT(type, lane) (((volatile typeof(type) *)host[lane])[i])

/* A whole warp gets a straight run. */
#define COPY_LANES(to, from)                                                                       \
	do {                                                                                       \
		if (mask == PTX_ALL_LANES) {                                                       \
			_Pragma("GCC unroll 16") for (u32 lane = 0; lane < PTX_LANES;              \
						      lane++)(to) = (from);                        \
		} else {                                                                           \
			for_each_lane(lane, mask)                                                  \
				(to) = (from);                                                     \
		}                                                                                  \
	} while (0)

#define LOAD(name, lane_type, type)                                                                \
	static bool name(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)             \
	{                                                                                          \
		char *host[PTX_LANES];                                                             \
                                                                                                   \
		ptx_translate(warp, insn, mask, insn->result_count * sizeof(type), false, host);   \
		for (size_t i = 0; i < insn->result_count; i++) {                                  \
			typeof(lane_type) *values = ptx_operand(warp, insn, i);                    \
                                                                                                   \
			COPY_LANES(values[lane], (lane_type)ELEMENT(type, lane));                  \
		}                                                                                  \
		return false;                                                                      \
	}

#define STORE(name, lane_type, type)                                                               \
	static bool name(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)             \
	{                                                                                          \
		size_t count = insn->operand_count - 1;                                            \
		char *host[PTX_LANES];                                                             \
                                                                                                   \
		ptx_translate(warp, insn, mask, count * sizeof(type), true, host);                 \
		for (size_t i = 0; i < count; i++) {                                               \
			const lane_type *values = ptx_operand(warp, insn, i + 1);                  \
                                                                                                   \
			COPY_LANES(ELEMENT(type, lane), values[lane]);                             \
		}                                                                                  \
		return false;                                                                      \
	}

LOAD(load_u8, u32, u8)
LOAD(load_s8, s32, s8)
LOAD(load_u16, u32, u16)
LOAD(load_s16, s32, s16)
LOAD(gather32, u32, u32)
LOAD(gather64, u64, u64)
STORE(store8, u32, u8)
STORE(store16, u32, u16)
STORE(scatter32, u32, u32)
STORE(scatter64, u64, u64)

/* Vector moves where the addresses allow them. */
#define IN_RUNS(bits)                                                                              \
	typedef u##bits piece##bits __attribute__((vector_size(32), aligned(1)));                  \
                                                                                                   \
	static PTX_VECTOR bool load##bits(struct ptx_warp *warp, const struct ptx_insn *insn,      \
					  u32 mask)                                                \
	{                                                                                          \
		const u32 size = sizeof(u##bits),                                                  \
			  pieces = PTX_RUN_LANES * size / sizeof(piece##bits);                     \
		char *host[PTX_RUNS];                                                              \
		int step = mask == PTX_ALL_LANES                                                   \
				   ? ptx_find_runs(warp, insn, size * insn->result_count, false,   \
						   host)                                           \
				   : -1;                                                           \
                                                                                                   \
		if (step && step != (int)size)                                                     \
			return gather##bits(warp, insn, mask);                                     \
		for (size_t i = 0; i < insn->result_count; i++) {                                  \
			piece##bits *to = ptx_operand(warp, insn, i);                              \
                                                                                                   \
			PTX_UNROLL for (u32 n = 0; n < PTX_RUNS * pieces; n++) to[n] =             \
				step ? ((piece##bits *)host[n / pieces])[n % pieces]               \
				     : (piece##bits){ 0 } + ELEMENT(u##bits, n / pieces);          \
		}                                                                                  \
		return false;                                                                      \
	}                                                                                          \
                                                                                                   \
	static PTX_VECTOR bool store##bits(struct ptx_warp *warp, const struct ptx_insn *insn,     \
					   u32 mask)                                               \
	{                                                                                          \
		const u32 size = sizeof(u##bits),                                                  \
			  pieces = PTX_RUN_LANES * size / sizeof(piece##bits);                     \
		const piece##bits *from = ptx_operand(warp, insn, 1);                              \
		char *host[PTX_RUNS];                                                              \
                                                                                                   \
		if (mask != PTX_ALL_LANES || insn->operand_count > 2 ||                            \
		    ptx_find_runs(warp, insn, size, true, host) <= 0)                              \
			return scatter##bits(warp, insn, mask);                                    \
		PTX_UNROLL for (u32 n = 0; n < PTX_RUNS * pieces;                                  \
				n++)((piece##bits *)host[n / pieces])[n % pieces] = from[n];       \
		return false;                                                                      \
	}

IN_RUNS(32)
IN_RUNS(64)

static void copy_at_once(void *to, const void *from, size_t size)
{
	typedef u64 pair __attribute__((vector_size(16)));

	if (size == sizeof(pair))
		*(volatile pair *)to = *(const volatile pair *)from;
	else if (size == sizeof(u64))
		*(volatile u64 *)to = *(const volatile u64 *)from;
	else if (size == sizeof(u32))
		*(volatile u32 *)to = *(const volatile u32 *)from;
	else
		memcpy(to, from, size);
}

/*
 * A vector that other blocks watch. PTX does not promise that it moves as one, but GPUs do that,
 * and the scans of CUB pass a flag and a value this way.
 */
static bool move_whole_vector(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	size_t size = insn->size, count = insn->operand_count - 1, width = MAX(size, sizeof(u32));
	bool store = !insn->result_count;
	char *host[PTX_LANES];

	ptx_translate(warp, insn, mask, count * size, store, host);
	for_each_lane(lane, mask) {
		_Alignas(16) char vector[MAX_ACCESS_BYTES] = { 0 };

		if (!store)
			copy_at_once(vector, host[lane], count * size);
		for (size_t i = 0; i < count; i++) {
			void *array = ptx_operand(warp, insn, store + i);
			u64 value = store ? ptx_get_lane(array, width, lane) : 0;

			if (store) {
				memcpy(vector + i * size, &value, size);
			} else {
				memcpy(&value, vector + i * size, size);
				ptx_set_lane(array, width, lane, (value ^ insn->arg) - insn->arg);
			}
		}
		if (store)
			copy_at_once(host[lane], vector, count * size);
	}
	return false;
}

/* A kernel parameter at a known place is the same in every lane. */
static bool load_param(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const char *from = warp->run->params + insn->offset;

	for (size_t i = 0; i < insn->result_count; i++)
		ptx_broadcast(warp, insn, i, ptx_get_lane(from, insn->width, i), mask);
	return false;
}

/* The source of cp.async: as many bytes as the second source says, then zeros. */
static bool load_partly(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const u32 *sizes = ptx_operand(warp, insn, insn->result_count + 1);
	u32 whole = insn->result_count * sizeof(u32), partial = 0;

	for_all_lanes(lane)
		partial |= -(u32)(sizes[lane] < whole) & ptx_lane_bit[lane];
	if (mask & ~partial)
		load32(warp, insn, mask & ~partial);

	for_each_lane(lane, (mask & partial)) {
		u64 address = ptx_lane_address(warp, insn, lane);
		size_t size = sizes[lane];
		u32 words[4] = { 0 };

		if (size && address & (whole - 1))
			ptx_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
				  "misaligned %u-byte copy from address %#lx", whole, address);
		if (size)
			memcpy(words, ptx_locate(warp, lane, insn->space, address, size, false),
			       size);
		for (size_t i = 0; i < insn->result_count; i++)
			((u32 *)ptx_operand(warp, insn, i))[lane] = words[i];
	}
	return false;
}

static bool fence(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	atomic_thread_fence(insn->arg ? memory_order_seq_cst : memory_order_acq_rel);
	return false;
}

static inline bool in_space(u64 address, enum ptx_space space)
{
	if (space >= PTX_SHARED)
		return address >> 32 == PTX_WINDOW(space) >> 32;
	return address < PTX_WINDOW(0);
}

PTX_OP(to_generic, u64, u64, PTX_WINDOW(arg) + (u32)a);
PTX_OP(from_generic, u64, u64, a - PTX_WINDOW(arg));
PTX_OP(is_in_space, s32, u64, -in_space(a, arg));

enum ptx_space ptx_take_space(struct ptx_statement *statement)
{
	if (ptx_has(statement, "shared::cta"))
		return PTX_SHARED;
	if (ptx_has(statement, "param::entry param::func"))
		return PTX_PARAM;
	return PTX_GLOBAL + ptx_choose(statement, "global const shared local param");
}

bool ptx_take_ordering(struct ptx_statement *statement)
{
	/* The policy is a last operand, which nothing here needs. */
	if (ptx_has(statement, "L2::cache_hint") && statement->count)
		statement->count--;
	ptx_ignore(statement,
		   "weak cta gpu sys mmio nc ca cs lu wb wt L1::evict_normal "
		   "L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
		   "L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B");
	return ptx_has(statement, "volatile relaxed acquire release acq_rel cg cv");
}

struct ptx_address ptx_address(struct ptx_statement *statement, const struct ptx_operand *operand,
			       enum ptx_space space)
{
	struct ptx_parser *parser = statement->parser;
	struct ptx_address address = { .base = PTX_ZERO, .space = space, .wide = true };
	const struct ptx_operand *base = operand->elements;
	struct ptx_symbol *symbol;

	if (operand->kind != PTX_OPERAND_ADDRESS || operand->count != 1)
		ptx_bad_operands(statement);
	/* Only a kernel's parameters have a space of their own. */
	if (space == PTX_PARAM && !parser->kernel)
		address.space = PTX_LOCAL;
	address.offset = (s64)base->offset;
	if (base->kind == PTX_OPERAND_NUMBER) {
		address.offset = (s64)ptx_literal(statement, base);
	} else if (base->kind == PTX_OPERAND_REGISTER) {
		address.base = base->number;
		address.wide = parser->registers.items[base->number].width == 8;
		if (!address.wide && space < PTX_SHARED)
			ptx_bad_operands(statement);
	} else {
		symbol = ptx_find(parser, parser->scope, &base->token);
		if (!symbol || symbol->space > PTX_PARAM)
			ptx_reject(parser, "%.*s is not a variable", base->token.length,
				   base->token.text);
		address.space = symbol->space;
		address.wide = symbol->space < PTX_SHARED;
		address.in_frame = symbol->space == PTX_LOCAL;
		if (address.wide || symbol->floating)
			address.base =
				ptx_symbol_address(statement, symbol, 0, address.wide ? 8 : 4);
		else
			address.offset = (s64)(base->offset + symbol->index);
	}
	return address;
}

struct ptx_insn *ptx_emit_access(struct ptx_statement *statement, ptx_execute_fn *execute,
				 const struct ptx_address *address, u32 *operands,
				 unsigned int results, unsigned int count)
{
	struct ptx_insn *insn;

	operands[results] = address->base;
	insn = ptx_emit(statement, execute, operands, results, count);
	insn->offset = address->offset;
	insn->space = address->space;
	insn->wide_address = address->wide;
	insn->in_frame = address->in_frame;
	return insn;
}

struct access {
	struct ptx_address address;
	const struct ptx_operand *elements;
	enum ptx_type type;
	unsigned int count;
	bool ordered;
};

static struct access read_access(struct ptx_statement *statement, unsigned int address_position)
{
	struct access access = { .type = ptx_take_type(statement, PTX_STORABLE) };

	access.ordered = ptx_take_ordering(statement);
	access.count = 1U << (ptx_choose(statement, "v2 v4 v8") + 1);
	if (access.count * ptx_type_bytes(access.type) > MAX_ACCESS_BYTES)
		ptx_lacking(statement);
	ptx_need_operands(statement, 2, 2);
	access.elements =
		ptx_elements(statement, &statement->operands[!address_position], access.count);
	access.address = ptx_address(statement, &statement->operands[address_position],
				     ptx_take_space(statement));
	return access;
}

static ptx_execute_fn *loader(const struct ptx_statement *statement, const struct access *access)
{
	static ptx_execute_fn *const loads[][2] = {
		{ load_u8, load_s8 }, { load_u16, load_s16 }, { load32, load32 }, { load64, load64 }
	};
	const struct ptx_address *address = &access->address;
	s64 size = ptx_type_bytes(access->type), whole = size * access->count;

	if (address->space == PTX_PARAM && address->base == PTX_ZERO && size >= 4 &&
	    address->offset >= 0 && !(address->offset & (whole - 1)) &&
	    address->offset <= statement->parser->kernel->param_bytes - whole)
		return load_param;
	return loads[__builtin_ctzll(size)][ptx_is_signed(access->type)];
}

static void emit_transfer(struct ptx_statement *statement, const struct access *access,
			  ptx_execute_fn *ordinary, u32 *operands, unsigned int results)
{
	bool whole = access->ordered && access->count > 1;
	unsigned int bits = ptx_type_bits(access->type);
	struct ptx_insn *insn =
		ptx_emit_access(statement, whole ? move_whole_vector : ordinary, &access->address,
				operands, results, access->count + 1);

	insn->size = ptx_type_bytes(access->type);
	/* The sign bit that a load extends. */
	insn->arg = ptx_is_signed(access->type) && bits < 32 ? 1U << (bits - 1) : 0;
	insn->polls = access->ordered && results;
}

static void emit_fence(struct ptx_statement *statement, bool total)
{
	ptx_emit(statement, fence, NULL, 0, 0)->arg = total;
}

static void decode_ld(struct ptx_statement *statement)
{
	bool acquires = ptx_has(statement, "acquire");
	struct access access = read_access(statement, 1);
	u32 operands[PTX_MAX_VECTOR + 1];

	for (unsigned int i = 0; i < access.count; i++)
		operands[i] = ptx_result(statement, &access.elements[i], access.type);
	access.ordered |= acquires;
	emit_transfer(statement, &access, loader(statement, &access), operands, access.count);
	if (acquires)
		emit_fence(statement, false);
}

static void decode_st(struct ptx_statement *statement)
{
	static ptx_execute_fn *const stores[] = { store8, store16, store32, store64 };
	bool releases = ptx_has(statement, "release");
	struct access access = read_access(statement, 0);
	u32 operands[PTX_MAX_VECTOR + 1];

	if (access.address.space == PTX_CONST)
		ptx_lacking(statement);
	for (unsigned int i = 0; i < access.count; i++)
		operands[i + 1] = ptx_source(statement, &access.elements[i], access.type);
	if (releases)
		emit_fence(statement, false);
	access.ordered |= releases;
	emit_transfer(statement, &access, stores[__builtin_ctz(ptx_type_bytes(access.type))],
		      operands, 0);
}

/* The copy is complete when it is issued, so there is never anything to wait for. */
static void decode_cp_async(struct ptx_statement *statement)
{
	struct ptx_address to, from;
	u32 loaded[6], stored[5], words;
	u64 size;

	ptx_take_ordering(statement);
	ptx_require(statement, "shared shared::cta");
	ptx_need_operands(statement, 3, 4);
	to = ptx_address(statement, &statement->operands[0], PTX_SHARED);
	from = ptx_address(statement, &statement->operands[1], PTX_GLOBAL);
	size = ptx_literal(statement, &statement->operands[2]);
	if (size != 4 && size != 8 && size != 16)
		ptx_bad_operands(statement);
	words = size / sizeof(u32);
	for (u32 i = 0; i < words; i++)
		loaded[i] = stored[i + 1] = ptx_temporary(statement, sizeof(u32));
	if (statement->count == 3) {
		ptx_emit_access(statement, load32, &from, loaded, words, words + 1);
	} else {
		const struct ptx_operand *last = &statement->operands[3];

		/* A predicate there says to ignore the source; inverted, it serves as a size. */
		loaded[words + 1] = ptx_source(statement, last, PTX_U32);
		if (last->kind == PTX_OPERAND_REGISTER &&
		    statement->parser->registers.items[last->number].predicate)
			loaded[words + 1] = ptx_invert(statement, loaded[words + 1]);
		ptx_emit_access(statement, load_partly, &from, loaded, words, words + 2);
	}
	ptx_emit_access(statement, store32, &to, stored, 0, words + 1);
}

static void decode_cvta(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_TYPE(U64));
	enum ptx_space space = ptx_take_space(statement);
	u32 value;

	ptx_need_operands(statement, 2, 2);
	value = ptx_source(statement, &statement->operands[1], type);
	if (space >= PTX_SHARED)
		value = ptx_unary(statement, statement->opcode->compute, 8, value, space);
	ptx_redirect(statement, value, ptx_result(statement, &statement->operands[0], type));
}

/* Constant memory is global memory here, and an address does not tell them apart. */
static void decode_isspacep(struct ptx_statement *statement)
{
	enum ptx_space space = ptx_take_space(statement);

	if (space == PTX_GENERIC || space == PTX_CONST)
		ptx_lacking(statement);
	ptx_emit_row(statement, PTX_U64)->arg = space;
}

/* A block runs on one host thread, so its own order needs no fence. */
static void decode_fence(struct ptx_statement *statement)
{
	bool total = ptx_has(statement, "sc") || statement->opcode->arg;

	ptx_ignore(statement, "acq_rel acquire release");
	if (ptx_require(statement, "cta gl gpu sys"))
		emit_fence(statement, total);
}

const struct ptx_opcode ptx_memory_opcodes[] = {
	PTX_CUSTOM("ld", decode_ld),
	PTX_CUSTOM("ldu", decode_ld),
	PTX_CUSTOM("st", decode_st),
	PTX_ROW("cvta.to", 0, decode_cvta, from_generic, NULL, 0),
	PTX_ROW("cvta", 0, decode_cvta, to_generic, NULL, 0),
	PTX_ROW("isspacep", 0, decode_isspacep, is_in_space, "pt", 0),
	PTX_ROW("membar", 0, decode_fence, NULL, NULL, true),
	PTX_ROW("fence", 0, decode_fence, NULL, NULL, false),
	PTX_CUSTOM("cp.async.ca.global", decode_cp_async),
	PTX_CUSTOM("cp.async.cg.global", decode_cp_async),
	PTX_CUSTOM("cp.async.commit_group", ptx_decode_nothing),
	PTX_CUSTOM("cp.async.wait_group", ptx_decode_nothing),
	PTX_CUSTOM("cp.async.wait_all", ptx_decode_nothing),
	PTX_CUSTOM("prefetch", ptx_decode_nothing),
	PTX_CUSTOM("prefetchu", ptx_decode_nothing),
	PTX_CUSTOM("applypriority", ptx_decode_nothing),
	PTX_CUSTOM("discard", ptx_decode_nothing),
	PTX_CUSTOM("createpolicy", ptx_decode_nothing),
	{ 0 },
};
