// SPDX-License-Identifier: MIT
/* Texture and surface instructions. */
#include <math.h>
#include <string.h>

#include "decode.h"
#include "sampler.h"

enum level_source {
	BASE,
	LEVEL,
	GRADIENTS
};
enum boundary {
	TRAP,
	CLAMP,
	ZERO
};

/* Sources are the handle, any layer, the coordinates, then a level, gradients or data. */
struct fetch {
	unsigned int dimensions;
	bool layered;
	bool cube;
	bool whole_coordinates;
	enum level_source level_source;
	int gathered_channel; /* or -1 */
	enum boundary boundary;
	unsigned int count; /* of a surface's elements */
};

static u32 next_word(const struct ptx_warp *warp, const u32 **operand, u32 lane)
{
	return ((const u32 *)ptx_array(warp, *(*operand)++))[lane];
}

static float read_detail(const struct ptx_warp *warp, const struct fetch *fetch,
			 const struct ptx_texture *texture, const u32 *operand, u32 lane)
{
	float longest = 0;

	if (fetch->level_source == BASE)
		return 0;
	if (fetch->level_source == LEVEL)
		return ptx_bit_cast(float, next_word(warp, &operand, lane));
	for (int gradient = 0; gradient < 2; gradient++) {
		float length = 0;

		for (unsigned int axis = 0; axis < fetch->dimensions; axis++)
			length = hypotf(length,
					ptx_bit_cast(float, next_word(warp, &operand, lane)) *
						(float)ptx_extent(texture->levels, axis));
		longest = fmaxf(longest, length);
	}
	return log2f(longest);
}

/* Finds the object of the first lane in *@left, and moves the lanes that share it to *@lanes. */
static const struct ptx_texture *next_object(struct ptx_warp *warp, const struct ptx_insn *insn,
					     const struct ptx_texture *(*hook)(void *context,
									       u64 handle),
					     u32 *left, u32 *lanes)
{
	const u64 *handles = ptx_operand(warp, insn, insn->result_count);
	u32 first = __builtin_ctz(*left), same = 0;
	const struct ptx_texture *object =
		hook ? hook(warp->run->launch->context, handles[first]) : NULL;

	if (!object)
		ptx_fault(warp, first, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "%#lx is not a texture or surface object", handles[first]);
	for_all_lanes(lane) {
		u64 difference = handles[lane] ^ handles[first];

		same |= -(u32) !(u32)(difference | difference >> 32) & ptx_lane_bit[lane];
	}
	*lanes = *left & same;
	*left &= ~same;
	return object;
}

static bool fetch_texture(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const struct fetch *fetch = insn->data;
	union ptx_floats texels[PTX_CHANNELS];
	struct ptx_samples samples;
	u32 lanes;

	samples.layered = fetch->layered;
	samples.cube = fetch->cube;
	samples.whole_coordinates = fetch->whole_coordinates;
	samples.gathered_channel = fetch->gathered_channel;
	while (mask) {
		const u32 *operand = insn->operands + insn->result_count + 1;

		samples.texture =
			next_object(warp, insn, warp->run->launch->hooks->texture, &mask, &lanes);
		samples.dimensions = fetch->dimensions;
		if (fetch->layered)
			memcpy(samples.slice, ptx_array(warp, *operand++), sizeof(samples.slice));
		for (unsigned int axis = 0; axis < fetch->dimensions; axis++)
			memcpy(&samples.at[axis], ptx_array(warp, *operand++), sizeof(*samples.at));
		for_each_lane(lane, samples.texture->level_count > 1 ? lanes : 0)
			samples.detail[lane] =
				read_detail(warp, fetch, samples.texture, operand, lane);
		ptx_sample(&samples, lanes, texels);
		for (unsigned int i = 0; i < PTX_CHANNELS; i++)
			ptx_blend(ptx_operand(warp, insn, i), &texels[i], sizeof(u32), lanes);
	}
	return false;
}

/* x counts bytes. Returns NULL for an access outside the surface that is to have no effect. */
static u8 *locate_on_surface(struct ptx_warp *warp, const struct ptx_insn *insn,
			     const struct ptx_texture *surface, u32 lane)
{
	const struct fetch *fetch = insn->data;
	const struct ptx_texture_level *level = surface->levels;
	const u32 *operand = insn->operands + insn->result_count + 1;
	s64 size = insn->size * fetch->count, at[3] = { 0 };
	s64 row_bytes = (s64)level->width * surface->channels * ptx_channel_bytes(surface->format);
	s64 last[3] = { ALIGN_DOWN(row_bytes, size) - size, level->height - 1, level->depth - 1 };

	at[2] = fetch->layered ? next_word(warp, &operand, lane) : 0;
	for (unsigned int axis = 0; axis < fetch->dimensions; axis++)
		at[axis] = (s32)next_word(warp, &operand, lane);
	if (at[0] % size)
		ptx_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
			  "misaligned %ld-byte access to byte %ld of a surface's row", size, at[0]);
	for (int axis = 0; axis < 3; axis++) {
		if (at[axis] >= 0 && at[axis] <= last[axis])
			continue;
		if (fetch->boundary == TRAP)
			ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
				  "access outside a surface");
		if (fetch->boundary == ZERO || last[axis] < 0)
			return NULL;
		at[axis] = at[axis] < 0 ? 0 : last[axis];
	}
	return (u8 *)level->data + (at[2] * level->height + at[1]) * level->pitch + at[0];
}

static void use_surface(struct ptx_warp *warp, const struct ptx_insn *insn,
			const struct ptx_texture *surface, u32 mask)
{
	const struct fetch *fetch = insn->data;
	unsigned int first = insn->result_count ? 0 : insn->operand_count - fetch->count;
	unsigned int width = MAX(insn->size, sizeof(u32));

	for_each_lane(lane, mask) {
		u8 *at = locate_on_surface(warp, insn, surface, lane);

		for (size_t i = 0; i < fetch->count; i++) {
			void *array = ptx_operand(warp, insn, first + i);
			u64 value = insn->result_count ? 0 : ptx_get_lane(array, width, lane);

			if (at && insn->result_count)
				memcpy(&value, at + i * insn->size, insn->size);
			else if (at)
				memcpy(at + i * insn->size, &value, insn->size);
			if (insn->result_count)
				ptx_set_lane(array, width, lane, value);
		}
	}
}

static bool access_surface(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	while (mask) {
		u32 lanes;
		const struct ptx_texture *surface =
			next_object(warp, insn, warp->run->launch->hooks->surface, &mask, &lanes);

		use_surface(warp, insn, surface, lanes);
	}
	return false;
}

static struct fetch *take_geometry(struct ptx_statement *statement)
{
	static const u8 dimensions[] = { 1, 2, 3, 3, 1, 2, 3 };
	struct fetch *fetch = ptx_alloc(&statement->parser->code->arena, sizeof(*fetch));
	int geometry = ptx_require(statement, "1d 2d 3d cube a1d a2d acube");

	fetch->dimensions = dimensions[geometry];
	fetch->layered = geometry >= 4;
	fetch->cube = geometry == 3 || geometry == 6;
	return fetch;
}

/* Adds the first @count elements of a vector, which may have been padded. */
static u32 *add_sources(struct ptx_statement *statement, u32 *operands,
			const struct ptx_operand *vector, unsigned int count, enum ptx_type type)
{
	const struct ptx_operand *elements =
		ptx_elements(statement, vector, MAX(vector->count, count));

	for (unsigned int i = 0; i < count; i++)
		*operands++ = ptx_source(statement, &elements[i], type);
	return operands;
}

static u32 *add_place(struct ptx_statement *statement, u32 *operands,
		      const struct ptx_operand *place, const struct fetch *fetch,
		      enum ptx_type type)
{
	if (place->kind != PTX_OPERAND_ADDRESS || place->count != 2)
		ptx_bad_operands(statement);
	operands[0] = ptx_source(statement, &place->elements[0], PTX_U64);
	add_sources(statement, operands + 1, &place->elements[1],
		    fetch->layered + fetch->dimensions, type);
	if (fetch->layered)
		add_sources(statement, operands + 1, &place->elements[1], 1, PTX_U32);
	return operands + 1 + fetch->layered + fetch->dimensions;
}

static u32 *add_results(struct ptx_statement *statement, u32 *operands, unsigned int count,
			enum ptx_type type)
{
	const struct ptx_operand *elements =
		ptx_elements(statement, &statement->operands[0], count);

	for (unsigned int i = 0; i < count; i++)
		*operands++ = ptx_result(statement, &elements[i], type);
	return operands;
}

static void decode_tex(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_INT32 | PTX_TYPE(F32));
	enum ptx_type coordinates = ptx_take_type(statement, PTX_TYPE(S32) | PTX_TYPE(F32));
	const struct ptx_operand *resident = statement->operands[0].second;
	struct fetch *fetch = take_geometry(statement);
	int level_source = ptx_choose(statement, "base level grad");
	u32 operands[16], *end;

	fetch->whole_coordinates = coordinates == PTX_S32;
	fetch->level_source = MAX(level_source, BASE);
	fetch->gathered_channel = statement->opcode->arg ? ptx_require(statement, "r g b a") : -1;
	if ((fetch->cube && fetch->level_source == GRADIENTS) ||
	    (fetch->whole_coordinates && (fetch->cube || fetch->level_source != BASE)))
		ptx_lacking(statement);
	ptx_need_operands(statement, 2 + fetch->level_source, 2 + fetch->level_source);
	end = add_results(statement, operands, PTX_CHANNELS, type);
	end = add_place(statement, end, &statement->operands[1], fetch, coordinates);
	for (unsigned int i = 2; i < statement->count; i++)
		end = add_sources(statement, end, &statement->operands[i],
				  fetch->level_source == LEVEL ? 1 : fetch->dimensions, PTX_F32);
	ptx_emit(statement, fetch_texture, operands, PTX_CHANNELS, end - operands)->data = fetch;
	if (resident)
		ptx_move(statement, ptx_result(statement, resident, PTX_PRED),
			 ptx_immediate(statement, UINT32_MAX));
}

static void decode_surface(struct ptx_statement *statement)
{
	enum ptx_type type = ptx_take_type(statement, PTX_TYPE(U8) - 1);
	struct fetch *fetch = take_geometry(statement);
	bool load = statement->opcode->arg;
	u32 operands[16], *end = operands;
	struct ptx_insn *insn;

	fetch->count = 1U << (ptx_choose(statement, "v2 v4") + 1);
	fetch->boundary = ptx_require(statement, "trap clamp zero");
	ptx_ignore(statement, "ca cg cs cv wb wt");
	ptx_need_operands(statement, 2, 2);
	if (load)
		end = add_results(statement, end, fetch->count, type);
	end = add_place(statement, end, &statement->operands[load], fetch, PTX_S32);
	if (!load)
		end = add_sources(statement, end, &statement->operands[1], fetch->count, type);
	insn = ptx_emit(statement, access_surface, operands, load ? fetch->count : 0,
			end - operands);
	insn->data = fetch;
	insn->size = ptx_type_bytes(type);
}

const struct ptx_opcode ptx_texture_opcodes[] = {
	PTX_ROW("tex.v4", 0, decode_tex, NULL, NULL, false),
	PTX_ROW("tld4.v4", 0, decode_tex, NULL, NULL, true),
	PTX_ROW("suld.b", 0, decode_surface, NULL, NULL, true),
	PTX_ROW("sust.b", 0, decode_surface, NULL, NULL, false),
	{ 0 },
};
