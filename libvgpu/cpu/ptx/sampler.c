// SPDX-License-Identifier: MIT
/* Texture filtering, as the CUDA Programming Guide's appendix on texture fetching has it. */
#include <string.h>

#include "half.h"
#include "sampler.h"

#define CUBE_FACES 6
#define WEIGHT_STEPS 256 /* the hardware's interpolation weights have 8 fractional bits */
#define FAR_AWAY 0x1p30F
#define OUTSIDE (-1)

/* For each lane, the texel at or before its sample, and how far the sample is toward the next. */
struct corners {
	union ptx_floats index[3];
	union ptx_floats weight[3];
};

static bool gives_floats(const struct ptx_texture *texture)
{
	return texture->format == CU_AD_FORMAT_FLOAT || texture->format == CU_AD_FORMAT_HALF ||
	       (ptx_channel_bytes(texture->format) < 4 &&
		!(texture->sampler.flags & CU_TRSF_READ_AS_INTEGER));
}

static float from_srgb(float value)
{
	return value <= 0.04045F ? value / 12.92F : powf((value + 0.055F) / 1.055F, 2.4F);
}

static u32 read_channel(const struct ptx_texture *texture, const u8 *texel, unsigned int channel)
{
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
	if (!gives_floats(texture))
		return value;
	scaled = MAX((float)value / (float)most, -1);
	if (texture->sampler.flags & CU_TRSF_SRGB && most == UINT8_MAX && channel < 3)
		scaled = from_srgb(scaled);
	return ptx_bit_cast(u32, scaled);
}

/* Wrapping and mirroring need normalized coordinates; without them the hardware clamps. */
static s64 apply_address_mode(const struct ptx_samples *samples, unsigned int axis, s64 index,
			      s64 size)
{
	CUaddress_mode mode = samples->texture->sampler.addressMode[axis];

	if (samples->cube)
		mode = CU_TR_ADDRESS_MODE_CLAMP;
	if (mode == CU_TR_ADDRESS_MODE_BORDER || samples->texture->linear_memory || !size)
		return OUTSIDE;
	if (mode == CU_TR_ADDRESS_MODE_CLAMP || !samples->normalized)
		return index < 0 ? 0 : size - 1;
	index = (index % (2 * size) + 2 * size) % (2 * size);
	if (mode == CU_TR_ADDRESS_MODE_WRAP)
		return index % size;
	return index < size ? index : 2 * size - 1 - index;
}

/* Finds the texel @steps past each corner: one bit an axis. Returns the lanes that are outside. */
static PTX_VECTOR u32 find_texels(const struct ptx_samples *samples,
				  const struct ptx_texture_level *level,
				  const union ptx_floats *corners, u32 steps, u32 mask,
				  u64 *offsets)
{
	const struct ptx_texture *texture = samples->texture;
	const u64 strides[] = { texture->channels * ptx_channel_bytes(texture->format),
				level->pitch, level->pitch * level->height };
	u32 index[PTX_LANES], absent = 0;

	memset(offsets, 0, PTX_LANES * sizeof(*offsets));
	for_each_lane(lane, samples->layered || samples->cube ? mask : 0)
		offsets[lane] = MIN(samples->slice[lane], level->depth - 1) * strides[2];
	for (unsigned int axis = 0; axis < MIN(samples->dimensions, 3); axis++) {
		u32 size = ptx_extent(level, axis), step = steps >> axis & 1, outside = 0;

		for_all_lanes(lane) {
			index[lane] = corners[axis].words[lane] + step;
			outside |= -(u32)(index[lane] >= size) & ptx_lane_bit[lane];
		}
		for_each_lane(lane, (outside & mask)) {
			s64 moved = apply_address_mode(samples, axis, (s32)index[lane], size);

			absent |= (u32)(moved == OUTSIDE) << lane;
			index[lane] = moved;
		}
		for_all_lanes(lane)
			offsets[lane] += index[lane] * strides[axis];
	}
	return absent;
}

static void read_texels(const struct ptx_samples *samples, const struct ptx_texture_level *level,
			const union ptx_floats *corners, u32 steps, u32 mask,
			union ptx_floats *texels)
{
	const struct ptx_texture *texture = samples->texture;
	u64 offsets[PTX_LANES];
	u32 absent = find_texels(samples, level, corners, steps, mask, offsets);
	const u8 *data = level->data;

	for (unsigned int channel = 0; channel < texture->channels; channel++) {
		u32 *words = texels[channel].words;

		if (ptx_channel_bytes(texture->format) == sizeof(u32)) {
			for_each_lane(lane, mask & ~absent)
				words[lane] = ((const u32 *)(data + offsets[lane]))[channel];
		} else {
			for_each_lane(lane, mask & ~absent)
				words[lane] = read_channel(texture, data + offsets[lane], channel);
		}
		for_each_lane(lane, absent)
			texels[channel].floats[lane] =
				texture->linear_memory ? 0 : texture->sampler.borderColor[channel];
	}
}

static PTX_VECTOR void find_corners(const struct ptx_samples *samples,
				    const struct ptx_texture_level *level, bool between,
				    struct corners *corners)
{
	for (unsigned int axis = 0; axis < samples->dimensions; axis++) {
		float scale = samples->normalized ? (float)ptx_extent(level, axis) : 1,
		      shift = between ? 0.5F : 0;

		for_all_lanes(lane) {
			float at = samples->at[axis].floats[lane] * scale, below;

			at = (isnan(at) ? 0 : MIN(MAX(at, -FAR_AWAY), FAR_AWAY)) - shift;
			below = floorf(at);
			corners->index[axis].words[lane] = (s32)below;
			corners->weight[axis].floats[lane] =
				rintf((at - below) * WEIGHT_STEPS) / WEIGHT_STEPS;
		}
	}
}

/* A texel without weight counts for nothing, even an infinite one. */
static PTX_VECTOR void filter(const struct ptx_samples *samples,
			      const struct ptx_texture_level *level, const struct corners *corners,
			      u32 mask, union ptx_floats *sums)
{
	union ptx_floats texels[PTX_CHANNELS] = { 0 }, totals[PTX_CHANNELS] = { 0 };

	for (u32 steps = 0; steps < 1U << samples->dimensions; steps++) {
		float weights[PTX_LANES];
		u32 weighty = 0;

		for_all_lanes(lane)
			weights[lane] = 1;
		for (unsigned int axis = 0; axis < samples->dimensions; axis++) {
			const float *toward = corners->weight[axis].floats;

			for_all_lanes(lane)
				weights[lane] *=
					steps >> axis & 1 ? toward[lane] : 1 - toward[lane];
		}
		for_all_lanes(lane)
			weighty |= -(u32)(weights[lane] != 0) & ptx_lane_bit[lane];
		if (!(weighty & mask))
			continue;
		read_texels(samples, level, corners->index, steps, mask, texels);
		for (unsigned int i = 0; i < samples->texture->channels; i++)
			for_all_lanes(lane)
				totals[i].floats[lane] +=
					weights[lane] *
					(weights[lane] ? texels[i].floats[lane] : 0);
	}
	for (unsigned int i = 0; i < samples->texture->channels; i++)
		ptx_blend(&sums[i], &totals[i], sizeof(float), mask);
}

static void sample_level(const struct ptx_samples *samples, unsigned int number, u32 mask,
			 union ptx_floats *texels)
{
	const struct ptx_texture *texture = samples->texture;
	const struct ptx_texture_level *level = &texture->levels[number];
	bool filters = texture->sampler.filterMode == CU_TR_FILTER_MODE_LINEAR &&
		       gives_floats(texture) && !texture->linear_memory;
	struct corners corners;

	find_corners(samples, level, filters, &corners);
	if (filters)
		filter(samples, level, &corners, mask, texels);
	else
		read_texels(samples, level, corners.index, 0, mask, texels);
}

static void gather(const struct ptx_samples *samples, u32 mask, union ptx_floats *four)
{
	static const u8 steps[PTX_CHANNELS] = { 2, 3, 1, 0 };
	union ptx_floats texels[PTX_CHANNELS] = { 0 };
	struct corners corners;

	find_corners(samples, samples->texture->levels, true, &corners);
	for (int i = 0; i < PTX_CHANNELS; i++) {
		read_texels(samples, samples->texture->levels, corners.index, steps[i], mask,
			    texels);
		four[i] = texels[samples->gathered_channel];
	}
}

static void sample_mipmap(const struct ptx_samples *samples, u32 lane, union ptx_floats *texels)
{
	const CUDA_TEXTURE_DESC *sampler = &samples->texture->sampler;
	float detail = samples->detail[lane] + sampler->mipmapLevelBias, toward;
	union ptx_floats next[PTX_CHANNELS] = { 0 };

	detail = fminf(fmaxf(detail, sampler->minMipmapLevelClamp), sampler->maxMipmapLevelClamp);
	detail = fminf(fmaxf(detail, 0), (float)samples->texture->level_count - 1);
	if (sampler->mipmapFilterMode != CU_TR_FILTER_MODE_LINEAR ||
	    !gives_floats(samples->texture))
		detail = ceilf(detail + 0.5F) - 1;
	toward = detail - floorf(detail);
	sample_level(samples, (unsigned int)detail, 1U << lane, texels);
	if (!toward)
		return;
	sample_level(samples, (unsigned int)detail + 1, 1U << lane, next);
	for (int i = 0; i < PTX_CHANNELS; i++)
		texels[i].floats[lane] += toward * (next[i].floats[lane] - texels[i].floats[lane]);
}

/* From a direction to a face and a place on it. */
static void project_on_cube(struct ptx_samples *samples, u32 lane)
{
	float x = samples->at[0].floats[lane], y = samples->at[1].floats[lane],
	      z = samples->at[2].floats[lane];
	int axis = fabsf(z) >= fmaxf(fabsf(x), fabsf(y)) ? 2 : fabsf(y) >= fabsf(x);
	float major = samples->at[axis].floats[lane];
	int face = 2 * axis + (major < 0);
	const float places[CUBE_FACES][2] = { { -z, -y }, { z, -y }, { x, z },
					      { x, -z },  { x, -y }, { -x, -y } };
	u32 last = MAX(samples->texture->levels[0].depth / CUBE_FACES, 1) - 1;

	for (int i = 0; i < 2; i++)
		samples->at[i].floats[lane] = (places[face][i] / fabsf(major) + 1) / 2;
	samples->slice[lane] =
		(samples->layered ? MIN(samples->slice[lane], last) * CUBE_FACES : 0) + face;
}

void ptx_sample(struct ptx_samples *samples, u32 mask, union ptx_floats *texels)
{
	const struct ptx_texture *texture = samples->texture;

	samples->normalized =
		samples->cube || texture->sampler.flags & CU_TRSF_NORMALIZED_COORDINATES;
	if (samples->cube) {
		for_each_lane(lane, mask)
			project_on_cube(samples, lane);
		samples->dimensions = 2;
	}
	memset(texels, 0, PTX_CHANNELS * sizeof(*texels));
	if (samples->whole_coordinates)
		read_texels(samples, texture->levels, samples->at, 0, mask, texels);
	else if (samples->gathered_channel >= 0)
		gather(samples, mask, texels);
	else if (texture->level_count == 1)
		sample_level(samples, 0, mask, texels);
	else
		for_each_lane(lane, mask)
			sample_mipmap(samples, lane, texels);
}
