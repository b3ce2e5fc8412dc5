// SPDX-License-Identifier: MIT
/* Textures and surfaces, as the CUDA Programming Guide's appendix on texture fetching has them. */
#include <string.h>

#include "decode.h"
#include "half.h"
#include "warp.h"

#define CHANNELS 4
#define CUBE_FACES 6
#define WEIGHT_STEPS 256 /* the hardware's interpolation weights have 8 fractional bits */
#define FAR_AWAY 0x1p30F
#define OUTSIDE (-1)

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

union texel {
	float floats[CHANNELS];
	u32 words[CHANNELS];
};

struct sample {
	const struct ptx_texture *texture;
	const struct fetch *fetch;
	unsigned int dimensions;
	bool normalized;
	bool gives_floats;
	u32 slice;
	float at[3];
	s32 whole[3];
};

static unsigned int channel_bytes(CUarray_format format)
{
	switch (format) {
	case CU_AD_FORMAT_UNSIGNED_INT8:
	case CU_AD_FORMAT_SIGNED_INT8:
		return 1;
	case CU_AD_FORMAT_UNSIGNED_INT16:
	case CU_AD_FORMAT_SIGNED_INT16:
	case CU_AD_FORMAT_HALF:
		return 2;
	default:
		return 4;
	}
}

static bool gives_floats(const struct ptx_texture *texture)
{
	return texture->format == CU_AD_FORMAT_FLOAT || texture->format == CU_AD_FORMAT_HALF ||
	       (channel_bytes(texture->format) < 4 &&
		!(texture->sampler.flags & CU_TRSF_READ_AS_INTEGER));
}

static float from_srgb(float value)
{
	return value <= 0.04045F ? value / 12.92F : powf((value + 0.055F) / 1.055F, 2.4F);
}

static u32 read_channel(const struct sample *sample, const u8 *texel, unsigned int channel)
{
	const struct ptx_texture *texture = sample->texture;
	s32 value, most;
	float scaled;

	switch (texture->format) {
	case CU_AD_FORMAT_UNSIGNED_INT8:
		value = texel[channel], most = UINT8_MAX;
		break;
	case CU_AD_FORMAT_SIGNED_INT8:
		value = (texel[channel] ^ 0x80) - 0x80, most = INT8_MAX;
		break;
	case CU_AD_FORMAT_UNSIGNED_INT16:
		value = ((const u16 *)texel)[channel], most = UINT16_MAX;
		break;
	case CU_AD_FORMAT_SIGNED_INT16:
		value = ((const s16 *)texel)[channel], most = INT16_MAX;
		break;
	case CU_AD_FORMAT_HALF:
		return ptx_bit_cast(u32, ptx_half_value(((const u16 *)texel)[channel], false));
	default:
		return ((const u32 *)texel)[channel];
	}
	if (!sample->gives_floats)
		return value;
	scaled = MAX((float)value / (float)most, -1);
	if (texture->sampler.flags & CU_TRSF_SRGB && most == UINT8_MAX && channel < 3)
		scaled = from_srgb(scaled);
	return ptx_bit_cast(u32, scaled);
}

static u32 extent(const struct ptx_texture_level *level, unsigned int axis)
{
	return axis == 0 ? level->width : axis == 1 ? level->height : level->depth;
}

static u8 *row_at(const struct ptx_texture_level *level, size_t y, size_t z)
{
	return (u8 *)level->data + (z * level->height + y) * level->pitch;
}

/* Wrapping and mirroring need normalized coordinates; without them the hardware clamps. */
static s64 apply_address_mode(const struct sample *sample, unsigned int axis, s64 index, s64 size)
{
	CUaddress_mode mode = sample->texture->sampler.addressMode[axis];

	if (index >= 0 && index < size)
		return index;
	if (sample->fetch->cube)
		mode = CU_TR_ADDRESS_MODE_CLAMP;
	if (mode == CU_TR_ADDRESS_MODE_BORDER || sample->texture->linear_memory || !size)
		return OUTSIDE;
	if (mode == CU_TR_ADDRESS_MODE_CLAMP || !sample->normalized)
		return index < 0 ? 0 : size - 1;
	index = (index % (2 * size) + 2 * size) % (2 * size);
	if (mode == CU_TR_ADDRESS_MODE_WRAP)
		return index % size;
	return index < size ? index : 2 * size - 1 - index;
}

static union texel read_texel(const struct sample *sample, const struct ptx_texture_level *level,
			      const s32 *index)
{
	const struct ptx_texture *texture = sample->texture;
	s64 at[3] = { 0, 0, MIN(sample->slice, level->depth - 1) };
	union texel texel = { 0 };
	const u8 *from;

	for (unsigned int axis = 0; axis < sample->dimensions; axis++) {
		at[axis] = apply_address_mode(sample, axis, index[axis], extent(level, axis));
		if (at[axis] != OUTSIDE)
			continue;
		if (!texture->linear_memory)
			memcpy(&texel, texture->sampler.borderColor,
			       texture->channels * sizeof(float));
		return texel;
	}
	from = row_at(level, at[1], at[2]) +
	       at[0] * texture->channels * channel_bytes(texture->format);
	for (unsigned int channel = 0; channel < texture->channels; channel++)
		texel.words[channel] = read_channel(sample, from, channel);
	return texel;
}

static void accumulate(union texel *sum, union texel texel, float weight)
{
	for (int channel = 0; channel < CHANNELS; channel++)
		sum->floats[channel] += weight * texel.floats[channel];
}

/* Finds the texel at or before the sample, and how far the sample is toward the next. */
static void find_corner(const struct sample *sample, const struct ptx_texture_level *level,
			bool between, s32 *corner, float *weights)
{
	for (unsigned int axis = 0; axis < sample->dimensions; axis++) {
		float at = sample->at[axis] * (sample->normalized ? (float)extent(level, axis) : 1);

		at = isnan(at) ? 0 : MIN(MAX(at, -FAR_AWAY), FAR_AWAY) - (between ? 0.5F : 0);
		corner[axis] = (s32)floorf(at);
		weights[axis] = rintf((at - (float)corner[axis]) * WEIGHT_STEPS) / WEIGHT_STEPS;
	}
}

static union texel sample_level(const struct sample *sample, unsigned int number)
{
	const struct ptx_texture_level *level = &sample->texture->levels[number];
	bool filters = sample->texture->sampler.filterMode == CU_TR_FILTER_MODE_LINEAR &&
		       sample->gives_floats && !sample->texture->linear_memory;
	union texel sum = { 0 };
	float weights[3] = { 0 };
	s32 corner[3] = { 0 };

	find_corner(sample, level, filters, corner, weights);
	if (!filters)
		return read_texel(sample, level, corner);
	for (u32 which = 0; which < 1U << sample->dimensions; which++) {
		s32 index[3] = { 0 };
		float weight = 1;

		for (unsigned int axis = 0; axis < sample->dimensions; axis++) {
			index[axis] = corner[axis] + (s32)(which >> axis & 1);
			weight *= which >> axis & 1 ? weights[axis] : 1 - weights[axis];
		}
		if (weight)
			accumulate(&sum, read_texel(sample, level, index), weight);
	}
	return sum;
}

static union texel gather(const struct sample *sample)
{
	static const u8 steps[CHANNELS][2] = { { 0, 1 }, { 1, 1 }, { 1, 0 }, { 0, 0 } };
	const struct ptx_texture_level *level = &sample->texture->levels[0];
	s32 corner[3] = { 0 };
	union texel four;
	float weights[3];

	find_corner(sample, level, true, corner, weights);
	for (int i = 0; i < CHANNELS; i++) {
		s32 index[3] = { corner[0] + steps[i][0], corner[1] + steps[i][1], corner[2] };

		four.words[i] =
			read_texel(sample, level, index).words[sample->fetch->gathered_channel];
	}
	return four;
}

static union texel sample_mipmap(const struct sample *sample, float detail)
{
	const CUDA_TEXTURE_DESC *sampler = &sample->texture->sampler;
	union texel sum = { 0 };
	unsigned int level;

	detail = fminf(fmaxf(detail + sampler->mipmapLevelBias, sampler->minMipmapLevelClamp),
		       sampler->maxMipmapLevelClamp);
	detail = fminf(fmaxf(detail, 0), (float)sample->texture->level_count - 1);
	level = (unsigned int)detail;
	if (sampler->mipmapFilterMode != CU_TR_FILTER_MODE_LINEAR || !sample->gives_floats ||
	    detail == (float)level)
		return sample_level(sample, (unsigned int)ceilf(detail + 0.5F) - 1);
	accumulate(&sum, sample_level(sample, level), (float)level + 1 - detail);
	accumulate(&sum, sample_level(sample, level + 1), detail - (float)level);
	return sum;
}

/* From a direction to a face and a place on it. */
static void project_on_cube(struct sample *sample)
{
	float x = sample->at[0], y = sample->at[1], z = sample->at[2];
	int axis = fabsf(z) >= fmaxf(fabsf(x), fabsf(y)) ? 2 : fabsf(y) >= fabsf(x);
	int face = 2 * axis + (sample->at[axis] < 0);
	const float places[CUBE_FACES][2] = { { -z, -y }, { z, -y }, { x, z },
					      { x, -z },  { x, -y }, { -x, -y } };
	float major = fabsf(sample->at[axis]);

	sample->at[0] = (places[face][0] / major + 1) / 2;
	sample->at[1] = (places[face][1] / major + 1) / 2;
	sample->slice =
		MIN(sample->slice, MAX(sample->texture->levels[0].depth / CUBE_FACES, 1) - 1);
	sample->slice = sample->slice * CUBE_FACES + face;
	sample->dimensions = 2;
	sample->normalized = true;
}

static u32 next_word(const struct ptx_warp *warp, const u32 **operand, u32 lane)
{
	return ((const u32 *)ptx_array(warp, *(*operand)++))[lane];
}

static float read_detail(const struct ptx_warp *warp, const struct sample *sample,
			 const u32 *operand, u32 lane)
{
	float longest = 0;

	if (sample->fetch->level_source == BASE)
		return 0;
	if (sample->fetch->level_source == LEVEL)
		return ptx_bit_cast(float, next_word(warp, &operand, lane));
	for (int gradient = 0; gradient < 2; gradient++) {
		float length = 0;

		for (unsigned int axis = 0; axis < sample->fetch->dimensions; axis++)
			length = hypotf(length,
					ptx_bit_cast(float, next_word(warp, &operand, lane)) *
						(float)extent(sample->texture->levels, axis));
		longest = fmaxf(longest, length);
	}
	return log2f(longest);
}

static union texel fetch_lane(const struct ptx_warp *warp, const struct ptx_insn *insn,
			      const struct ptx_texture *texture, u32 lane)
{
	const struct fetch *fetch = insn->data;
	const u32 *operand = insn->operands + insn->result_count + 1;
	struct sample sample = {
		.texture = texture,
		.fetch = fetch,
		.dimensions = fetch->dimensions,
		.normalized = texture->sampler.flags & CU_TRSF_NORMALIZED_COORDINATES,
		.gives_floats = gives_floats(texture),
		.slice = fetch->layered ? next_word(warp, &operand, lane) : 0,
	};

	for (unsigned int axis = 0; axis < fetch->dimensions; axis++) {
		sample.whole[axis] = (s32)next_word(warp, &operand, lane);
		sample.at[axis] = ptx_bit_cast(float, sample.whole[axis]);
	}
	if (fetch->whole_coordinates)
		return read_texel(&sample, texture->levels, sample.whole);
	if (fetch->cube)
		project_on_cube(&sample);
	if (fetch->gathered_channel >= 0)
		return gather(&sample);
	if (texture->level_count == 1)
		return sample_level(&sample, 0);
	return sample_mipmap(&sample, read_detail(warp, &sample, operand, lane));
}

/* The last handle looked up: the lanes of a warp nearly always agree. */
struct lookup {
	const struct ptx_texture *(*hook)(void *context, u64 handle);
	const struct ptx_texture *found;
	u64 handle;
};

static const struct ptx_texture *look_up(struct ptx_warp *warp, const struct ptx_insn *insn,
					 u32 lane, struct lookup *lookup)
{
	u64 handle = ((const u64 *)ptx_operand(warp, insn, insn->result_count))[lane];

	if (lookup->hook && (!lookup->found || lookup->handle != handle))
		lookup->found = lookup->hook(warp->run->launch->context, handle);
	lookup->handle = handle;
	if (!lookup->found)
		ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "%#lx is not a texture or surface object", handle);
	return lookup->found;
}

static bool fetch_texture(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	struct lookup lookup = { .hook = warp->run->launch->hooks->texture };

	for_each_lane(lane, mask) {
		union texel texel =
			fetch_lane(warp, insn, look_up(warp, insn, lane, &lookup), lane);

		for (unsigned int i = 0; i < CHANNELS; i++)
			((u32 *)ptx_operand(warp, insn, i))[lane] = texel.words[i];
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
	s64 row_bytes = (s64)level->width * surface->channels * channel_bytes(surface->format);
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
	return row_at(level, at[1], at[2]) + at[0];
}

static bool access_surface(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	struct lookup lookup = { .hook = warp->run->launch->hooks->surface };
	const struct fetch *fetch = insn->data;
	unsigned int first = insn->result_count ? 0 : insn->operand_count - fetch->count;
	unsigned int width = MAX(insn->size, sizeof(u32));

	for_each_lane(lane, mask) {
		u8 *at = locate_on_surface(warp, insn, look_up(warp, insn, lane, &lookup), lane);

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
	end = add_results(statement, operands, CHANNELS, type);
	end = add_place(statement, end, &statement->operands[1], fetch, coordinates);
	for (unsigned int i = 2; i < statement->count; i++)
		end = add_sources(statement, end, &statement->operands[i],
				  fetch->level_source == LEVEL ? 1 : fetch->dimensions, PTX_F32);
	ptx_emit(statement, fetch_texture, operands, CHANNELS, end - operands)->data = fetch;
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
