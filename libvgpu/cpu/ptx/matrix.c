// SPDX-License-Identifier: MIT
/*
 * Warp matrix instructions. Each gathers its fragments into tiles, works on those, and scatters.
 * A tile is packed by rows, and B is held transposed, so that K runs along a row of both factors.
 */
#include <string.h>

#include "decode.h"
#include "half.h"
#include "warp.h"

#define MAX_TILE_WORDS 256
#define MAX_TILE_ELEMENTS 4096 /* 16 x 256 bits */
#define MAX_FRAGMENT 8

enum role {
	A,
	B,
	C,
	D
};

struct fragment {
	enum ptx_type type;
	u32 rows;
	u32 columns;
	u32 registers;
	bool sum;
	bool opaque; /* wmma, whose layout is ours to choose */
};

struct shape {
	u32 m;
	u32 n;
	u32 k;
};

struct product {
	struct shape shape;
	struct fragment fragments[4];
	bool saturates;
	bool xors;
};

union tile {
	u32 words[MAX_TILE_WORDS];
	u64 wide[MAX_TILE_WORDS / 2];
	u8 bytes[MAX_TILE_WORDS * sizeof(u32)];
};

union numbers {
	float floats[MAX_TILE_ELEMENTS];
	double doubles[MAX_TILE_ELEMENTS / 2];
	u32 integers[MAX_TILE_ELEMENTS];
};

/* A cell is what one register of one lane holds. */
static u32 cell_count(const struct fragment *fragment)
{
	return fragment->rows * fragment->columns * ptx_type_bits(fragment->type) /
	       (8 * ptx_type_width(fragment->type));
}

/*
 * In mma, four lanes share a row and eight such groups cover eight rows. Further registers of a
 * factor go down and then across; those of a sum go across first.
 */
static void move_documented(void *array, u32 index, const struct fragment *fragment,
			    union tile *tile, bool to_tile)
{
	u32 width = ptx_type_width(fragment->type), per_row = cell_count(fragment) / fragment->rows;
	u32 bands = MAX(fragment->rows / 8, 1), step = fragment->sum ? MAX(per_row / 4, 1) : 1;
	u32 first = fragment->sum ? index / step * 8 * per_row + index % step
				  : index % bands * 8 * per_row + index / bands * 4;

	for (u32 lane = 0; lane < PTX_LANES; lane++) {
		u32 cell = first + lane / 4 * per_row + lane % 4 * step;

		if (to_tile)
			ptx_set_lane(tile, width, cell, ptx_get_lane(array, width, lane));
		else
			ptx_set_lane(array, width, lane, ptx_get_lane(tile, width, cell));
	}
}

/* Element n of a lane is the same one in sums of f16 and of f32: programs convert between them. */
static void move_half_sums(u16 *array, u16 *halves, bool to_tile)
{
	for (u32 i = 0; i < 2 * PTX_LANES; i++) {
		u16 *element = &halves[i % 2 * PTX_LANES + i / 2];

		*(to_tile ? element : &array[i]) = *(to_tile ? &array[i] : element);
	}
}

/* In wmma, the registers hold the tile in order, and repeat it if they have room to spare. */
static void move_cells(struct ptx_warp *warp, const u32 *operands, const struct fragment *fragment,
		       union tile *tile, bool to_tile)
{
	u32 width = ptx_type_width(fragment->type), cells = cell_count(fragment);

	for (u32 i = 0; i < fragment->registers; i++) {
		void *array = ptx_array(warp, operands[i]);
		void *part = tile->bytes + (i * PTX_LANES & (cells - 1)) * width;
		void *to = to_tile ? part : array, *from = to_tile ? array : part;

		if (!fragment->opaque)
			move_documented(array, i, fragment, tile, to_tile);
		else if (fragment->sum && fragment->type == PTX_F16)
			move_half_sums(array, part, to_tile);
		else if (width == sizeof(u64))
			memcpy(to, from, PTX_LANES * sizeof(u64));
		else
			memcpy(to, from, PTX_LANES * sizeof(u32));
	}
}

static PTX_VECTOR void unpack(const union tile *tile, enum ptx_type type, u32 count,
			      union numbers *numbers)
{
	const u16 *halves = (const u16 *)tile;
	u32 bits = ptx_type_bits(type), sign = ptx_is_signed(type) ? 1U << (bits - 1) : 0;

	if (type == PTX_F16) {
		for (u32 i = 0; i < count; i++)
			numbers->floats[i] = ptx_half_value(halves[i], false);
	} else if (type == PTX_BF16) {
		for (u32 i = 0; i < count; i++)
			numbers->floats[i] = ptx_half_value(halves[i], true);
	} else if (type == PTX_TF32) {
		for (u32 i = 0; i < count; i++)
			numbers->floats[i] = ptx_bit_cast(float, tile->words[i] & ~0x1fffU);
	} else if (bits == 8) {
		for (u32 i = 0; i < count; i++)
			numbers->integers[i] = (tile->bytes[i] ^ sign) - sign;
	} else if (bits < 8) {
		for (u32 i = 0; i < count; i++) {
			u32 field =
				tile->bytes[i * bits / 8] >> (i * bits % 8) & ((1U << bits) - 1);

			numbers->integers[i] = (field ^ sign) - sign;
		}
	} else {
		memcpy(numbers, tile, count * bits / 8);
	}
}

/*
 * Adds A times B to @sums. With B by rows, each step is one vector; and four rows go at a time, so
 * that the additions do not wait for each other.
 */
#define MULTIPLY(name, target, type, step)                                                         \
	static target void name(const type *a, const type *b, typeof(type) *sums,                  \
				struct shape shape)                                                \
	{                                                                                          \
		typedef type vector __attribute__((vector_size(32), aligned(sizeof(type))));       \
		const size_t n = shape.n, k = shape.k, per_vector = sizeof(vector) / sizeof(type); \
		type by_rows[MAX_TILE_ELEMENTS];                                                   \
                                                                                                   \
		for (size_t column = 0; column < n; column += 4)                                   \
			for (size_t i = 0; i < k; i++)                                             \
				FOUR(j) by_rows[i * n + column + j] = b[(column + j) * k + i];     \
		for (size_t row = 0; row < shape.m; row += 4) {                                    \
			for (size_t column = 0; column < n; column += per_vector) {                \
				vector dots[4];                                                    \
                                                                                                   \
				FOUR(j) dots[j] = *(vector *)&sums[(row + j) * n + column];        \
				for (size_t i = 0; i < k; i++)                                     \
					FOUR(j)                                                    \
				dots[j] = step(a[(row + j) * k + i],                               \
					       *(vector *)&by_rows[i * n + column], dots[j]);      \
				FOUR(j) * (vector *)&sums[(row + j) * n + column] = dots[j];       \
			}                                                                          \
		}                                                                                  \
	}

#define FOUR(j) PTX_UNROLL for (size_t j = 0; (j) < 4; (j)++)
/* Products of the narrow formats are exact in a float, so only doubles need fusing. */
#define PRODUCT(x, y, sum) ((x) * (y) + (sum))
#define DIFFERENCE(x, y, sum) (((x) ^ (y)) + (sum))
#define FUSED(x, y, sum)                                                                           \
	((vector){ fma(x, (y)[0], (sum)[0]), fma(x, (y)[1], (sum)[1]), fma(x, (y)[2], (sum)[2]),   \
		   fma(x, (y)[3], (sum)[3]) })

MULTIPLY(multiply_floats, PTX_VECTOR, float, PRODUCT)
MULTIPLY(multiply_doubles, PTX_VECTOR_FMA, double, FUSED)
MULTIPLY(multiply_words, PTX_VECTOR, u32, PRODUCT)
MULTIPLY(count_differences, PTX_VECTOR, u32, DIFFERENCE)

static void multiply_integers(const struct product *product, const u32 *a, const u32 *b, u32 *sums)
{
	size_t count = product->shape.m * product->shape.n;
	s32 before[MAX_TILE_WORDS];

	memcpy(before, sums, count * sizeof(*sums));
	if (product->xors)
		count_differences(a, b, sums, product->shape);
	else
		multiply_words(a, b, sums, product->shape);
	/* What was added is small, so it can be told from a sum that wrapped. */
	for (size_t i = 0; product->saturates && i < count; i++) {
		s64 sum = (s64)before[i] + (s32)(sums[i] - before[i]);

		sums[i] = MIN(MAX(sum, INT32_MIN), INT32_MAX);
	}
}

static void require_whole_warp(struct ptx_warp *warp, u32 mask)
{
	if (mask != PTX_ALL_LANES)
		ptx_fault(warp, __builtin_ctz(mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
			  "a matrix instruction needs all 32 lanes together");
}

static bool multiply(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const struct product *product = insn->data;
	const struct fragment *result = &product->fragments[D];
	const u32 *operands = insn->operands + insn->result_count;
	u32 count = result->rows * result->columns;
	union numbers in[3];
	union tile tile;

	require_whole_warp(warp, mask);
	for (enum role role = A; role <= C; role++) {
		const struct fragment *fragment = &product->fragments[role];

		move_cells(warp, operands, fragment, &tile, true);
		unpack(&tile, fragment->type, fragment->rows * fragment->columns, &in[role]);
		operands += fragment->registers;
	}
	if (result->type == PTX_F64)
		multiply_doubles(in[A].doubles, in[B].doubles, in[C].doubles, product->shape);
	else if (result->type == PTX_S32)
		multiply_integers(product, in[A].integers, in[B].integers, in[C].integers);
	else
		multiply_floats(in[A].floats, in[B].floats, in[C].floats, product->shape);

	if (result->type == PTX_F16)
		for (u32 i = 0; i < count; i++)
			((u16 *)&tile)[i] = ptx_half_bits(in[C].floats[i], false, PTX_NEAREST);
	else
		memcpy(&tile, &in[C], count * ptx_type_bytes(result->type));
	move_cells(warp, insn->operands, result, &tile, false);
	return false;
}

/* wmma.load and wmma.store. An access's offset and data share a field, so it has this instead. */
#define TRANSFER(fragment, transposed)                                                             \
	((fragment).type | (fragment).rows << 8 | (fragment).columns << 16 |                       \
	 (fragment).sum << 30 | (u32)(transposed) << 31)

static void copy_line(char *to, size_t to_step, const char *from, size_t from_step, size_t size,
		      size_t count)
{
	for (size_t i = 0; i < count; i++, to += to_step, from += from_step) {
		if (size == 2)
			memcpy(to, from, 2);
		else
			memcpy(to, from, size);
	}
}

static bool transfer(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	bool store = !insn->result_count, transposed = insn->arg >> 31;
	struct fragment fragment = { (u8)insn->arg,	    (u8)(insn->arg >> 8),
				     (u8)(insn->arg >> 16), insn->operand_count - 2,
				     insn->arg >> 30 & 1,   true };
	u32 bits = ptx_type_bits(fragment.type), size = bits / 8,
	    row_bytes = fragment.columns * bits / 8;
	u32 lines = transposed ? fragment.columns : fragment.rows;
	u32 line_bytes = transposed ? fragment.rows * size : row_bytes;
	u64 stride = (u64) * (u32 *)ptx_operand(warp, insn, insn->result_count + 1) * bits / 8;
	u64 address = ptx_lane_address(warp, insn, 0);
	union tile tile;

	require_whole_warp(warp, mask);
	if ((address | stride) % 16 && (address | stride) % line_bytes)
		ptx_fault(warp, 0, CUDA_ERROR_MISALIGNED_ADDRESS,
			  "misaligned matrix at %#lx with a stride of %lu bytes", address, stride);
	if (store)
		move_cells(warp, insn->operands + 2, &fragment, &tile, true);
	for (u32 line = 0; line < lines; line++, address += stride) {
		char *memory = ptx_locate(warp, 0, insn->space, address, line_bytes, store);
		char *held = (char *)tile.bytes + line * (transposed ? size : row_bytes);

		if (!transposed)
			memcpy(store ? memory : held, store ? held : memory, line_bytes);
		else if (store)
			copy_line(memory, size, held, row_bytes, size, fragment.rows);
		else
			copy_line(held, row_bytes, memory, size, size, fragment.rows);
	}
	if (!store)
		move_cells(warp, insn->operands, &fragment, &tile, false);
	return false;
}

/* Gives each lane two neighbours from the 8 x 8 matrix of 16-bit elements with these @rows. */
static void deal(u32 *to, void *rows, bool transposed)
{
	const u16 *const *at = rows;

	for (u32 lane = 0; lane < PTX_LANES; lane++) {
		u32 group = lane / 4, pair = lane % 4 * 2;

		to[lane] = transposed ? at[pair][group] | (u32)at[pair + 1][group] << 16
				      : at[group][pair] | (u32)at[group][pair + 1] << 16;
	}
}

static bool load_matrices(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	char *rows[PTX_LANES];

	require_whole_warp(warp, mask);
	ptx_translate(warp, insn, PTX_ALL_LANES >> (32 - 8 * insn->result_count), 16, false, rows);
	for (unsigned int i = 0; i < insn->result_count; i++)
		deal(ptx_operand(warp, insn, i), rows + 8 * i, insn->arg);
	return false;
}

static bool transpose(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	u32 matrix[PTX_LANES] = { 0 };
	char *rows[8];

	require_whole_warp(warp, mask);
	memcpy(matrix, ptx_operand(warp, insn, 1), sizeof(matrix));
	for (int i = 0; i < 8; i++)
		rows[i] = (char *)&matrix[4 * i];
	deal(ptx_operand(warp, insn, 0), rows, true);
	return false;
}

#define FACTORS                                                                                    \
	(PTX_TYPE(F16) | PTX_TYPE(BF16) | PTX_TYPE(TF32) | PTX_TYPE(F64) | PTX_TYPE(U8) |          \
	 PTX_TYPE(S8) | PTX_TYPE(U4) | PTX_TYPE(S4) | PTX_TYPE(B1))
#define SUMS (PTX_TYPE(F16) | PTX_TYPE(F32) | PTX_TYPE(F64) | PTX_TYPE(S32))

static struct shape take_shape(struct ptx_statement *statement)
{
	static const struct shape shapes[] = {
		{ 16, 16, 16 }, { 8, 32, 16 }, { 32, 8, 16 }, { 16, 16, 8 },  { 8, 8, 4 },
		{ 8, 8, 16 },	{ 8, 8, 32 },  { 8, 8, 128 }, { 16, 8, 4 },   { 16, 8, 8 },
		{ 16, 8, 16 },	{ 16, 8, 32 }, { 16, 8, 64 }, { 16, 8, 128 }, { 16, 8, 256 },
	};

	ptx_ignore(statement, "sync aligned");
	ptx_converge(statement);
	return shapes[ptx_require(statement, "m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 m8n8k16 "
					     "m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 "
					     "m16n8k64 m16n8k128 m16n8k256")];
}

static struct fragment describe(struct ptx_statement *statement, struct shape shape, enum role role,
				enum ptx_type type, bool opaque)
{
	struct fragment fragment = {
		type,  role == B ? shape.n : shape.m, role <= B ? shape.k : shape.n, 0, role >= C,
		opaque
	};
	u32 cells = cell_count(&fragment);

	if (cells < PTX_LANES || cells * ptx_type_width(type) > sizeof(union tile) ||
	    cells < 4 * fragment.rows || (opaque && fragment.columns > UINT8_MAX))
		ptx_lacking(statement);
	fragment.registers =
		opaque && role <= B && type == PTX_F16 ? MAX_FRAGMENT : cells / PTX_LANES;
	return fragment;
}

static u32 *add_fragment(struct ptx_statement *statement, u32 *operands,
			 const struct ptx_operand *vector, const struct fragment *fragment,
			 bool result)
{
	const struct ptx_operand *elements = ptx_elements(statement, vector, fragment->registers);
	enum ptx_type type =
		fragment->type == PTX_F64 || fragment->type == PTX_F32 ? fragment->type : PTX_B32;

	for (u32 i = 0; i < fragment->registers; i++)
		*operands++ = result ? ptx_result(statement, &elements[i], type)
				     : ptx_source(statement, &elements[i], type);
	return operands;
}

static enum ptx_type number_type(enum ptx_type type)
{
	return type == PTX_F64 ? PTX_F64 : ptx_is_float(type) ? PTX_F32 : PTX_S32;
}

/* The types come as D, A, B, C; wmma on f16 factors names only D and C. */
static void take_types(struct ptx_statement *statement, bool opaque, enum ptx_type *types)
{
	unsigned int named = 0;

	for_each_lane(i, statement->unread)
		named += statement->modifiers[i].value != PTX_NO_TYPE;
	types[D] = ptx_take_type(statement, SUMS);
	for (enum role role = A; role <= B; role++)
		types[role] = opaque && named == 2 ? PTX_F16 : ptx_take_type(statement, FACTORS);
	types[C] = ptx_take_type(statement, SUMS);
	for (enum role role = A; role <= C; role++)
		if (number_type(types[role]) != number_type(types[D]))
			ptx_lacking(statement);
}

static void decode_mma(struct ptx_statement *statement)
{
	struct product *product = ptx_alloc(&statement->parser->code->arena, sizeof(*product));
	struct shape shape = take_shape(statement);
	bool opaque = statement->opcode->arg;
	u32 operands[4 * MAX_FRAGMENT], *end = operands;
	enum ptx_type types[4];

	take_types(statement, opaque, types);
	ptx_ignore(statement, opaque ? "row col rn popc and" : "rn popc and");
	product->saturates = types[D] == PTX_S32 && ptx_has(statement, "satfinite");
	product->shape = shape;
	product->xors = ptx_has(statement, "xor");
	ptx_need_operands(statement, 4, 4);
	for (unsigned int i = 0; i < 4; i++) {
		enum role role = (D + i) % 4;

		product->fragments[role] = describe(statement, shape, role, types[role], opaque);
		end = add_fragment(statement, end, &statement->operands[i],
				   &product->fragments[role], role == D);
	}
	ptx_emit(statement, multiply, operands, product->fragments[D].registers, end - operands)
		->data = product;
}

static void decode_transfer(struct ptx_statement *statement)
{
	enum role role = statement->opcode->arg;
	struct shape shape = take_shape(statement);
	enum ptx_type type = ptx_take_type(statement, role <= B ? FACTORS : SUMS);
	struct fragment fragment = describe(statement, shape, role, type, true);
	bool transposed = ptx_require(statement, "row col") != (role == B), load = role != D;
	u32 operands[MAX_FRAGMENT + 2], results = load ? fragment.registers : 0;
	struct ptx_address address;

	if (transposed && ptx_type_bits(type) < 8)
		ptx_lacking(statement);
	ptx_need_operands(statement, 2, 3);
	address = ptx_address(statement, &statement->operands[load], ptx_take_space(statement));
	add_fragment(statement, load ? operands : operands + 2, &statement->operands[!load],
		     &fragment, load);
	operands[results + 1] =
		statement->count == 3
			? ptx_source(statement, &statement->operands[2], PTX_U32)
			: ptx_immediate(statement, transposed ? fragment.rows : fragment.columns);
	ptx_emit_access(statement, transfer, &address, operands, results, fragment.registers + 2)
		->arg = TRANSFER(fragment, transposed);
}

static void decode_ldmatrix(struct ptx_statement *statement)
{
	struct fragment fragment = { .registers = 1U << ptx_require(statement, "x1 x2 x4") };
	bool transposed = ptx_has(statement, "trans");
	struct ptx_address address;
	u32 operands[5];

	ptx_converge(statement);
	ptx_need_operands(statement, 2, 2);
	address = ptx_address(statement, &statement->operands[1], ptx_take_space(statement));
	add_fragment(statement, operands, &statement->operands[0], &fragment, true);
	ptx_emit_access(statement, load_matrices, &address, operands, fragment.registers,
			fragment.registers + 1)
		->arg = transposed;
}

static void decode_movmatrix(struct ptx_statement *statement)
{
	u32 operands[2];

	ptx_converge(statement);
	ptx_need_operands(statement, 2, 2);
	operands[1] = ptx_source(statement, &statement->operands[1], PTX_B32);
	operands[0] = ptx_result(statement, &statement->operands[0], PTX_B32);
	ptx_emit(statement, transpose, operands, 1, 2);
}

const struct ptx_opcode ptx_matrix_opcodes[] = {
	PTX_ROW("mma.row.col", 0, decode_mma, NULL, NULL, false),
	PTX_ROW("wmma.mma", 0, decode_mma, NULL, NULL, true),
	PTX_ROW("wmma.load.a", 0, decode_transfer, NULL, NULL, A),
	PTX_ROW("wmma.load.b", 0, decode_transfer, NULL, NULL, B),
	PTX_ROW("wmma.load.c", 0, decode_transfer, NULL, NULL, C),
	PTX_ROW("wmma.store.d", 0, decode_transfer, NULL, NULL, D),
	PTX_CUSTOM("ldmatrix.sync.aligned.m8n8.b16", decode_ldmatrix),
	PTX_CUSTOM("movmatrix.sync.aligned.m8n8.trans.b16", decode_movmatrix),
	{ 0 },
};
