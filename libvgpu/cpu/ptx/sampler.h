/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CPU_PTX_SAMPLER_H
#define VGPU_CPU_PTX_SAMPLER_H

#include "warp.h"

#define PTX_CHANNELS 4

union ptx_floats {
	float floats[PTX_LANES];
	u32 words[PTX_LANES];
};

/* What the lanes of a warp ask of one texture. */
struct ptx_samples {
	const struct ptx_texture *texture;
	unsigned int dimensions;
	bool layered;
	bool cube;
	bool whole_coordinates;
	bool normalized;      /* found by ptx_sample() */
	int gathered_channel; /* or -1 */
	union ptx_floats at[3];
	u32 slice[PTX_LANES];	 /* if layered */
	float detail[PTX_LANES]; /* the level, if the texture has several */
};

/* Fills in PTX_CHANNELS @texels, and uses @samples up. */
void ptx_sample(struct ptx_samples *samples, u32 mask, union ptx_floats *texels);

static inline unsigned int ptx_channel_bytes(CUarray_format format)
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

static inline u32 ptx_extent(const struct ptx_texture_level *level, unsigned int axis)
{
	return axis == 0 ? level->width : axis == 1 ? level->height : level->depth;
}

#endif
