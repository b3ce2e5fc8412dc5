/* SPDX-License-Identifier: MIT */
/* The 16-bit floating-point formats, by way of float, which holds all their values. */
#ifndef VGPU_CPU_PTX_HALF_H
#define VGPU_CPU_PTX_HALF_H

#include <math.h>

#include "code.h"

#define PTX_FLOAT_SIGN 0x80000000U
#define PTX_FLOAT_INFINITY 0x7f800000U
#define PTX_FLOAT_NAN 0x7fffffffU
#define PTX_HALF_INFINITY 0x7c00U
#define PTX_HALF_NAN 0x7fffU

static inline float ptx_flush_float(float value)
{
	u32 bits = ptx_bit_cast(u32, value);

	return ptx_bit_cast(float, bits &PTX_FLOAT_INFINITY ? bits : bits &PTX_FLOAT_SIGN);
}

static inline float ptx_half_value(u32 half, bool bfloat)
{
	u32 magnitude = half & 0x7fff, bits = (magnitude << 13) + (112U << 23);

	if (bfloat)
		return ptx_bit_cast(float, half << 16);
	bits |= magnitude >= PTX_HALF_INFINITY ? PTX_FLOAT_INFINITY : 0;
	bits = magnitude < 0x400 ? ptx_bit_cast(u32, (float)(s32)magnitude * 0x1p-24F) : bits;
	return ptx_bit_cast(float, bits | (half & 0x8000) << 16);
}

static inline u32 ptx_half_bits(float value, bool bfloat, enum ptx_rounding rounding)
{
	u32 bits = ptx_bit_cast(u32, value), magnitude = bits & ~PTX_FLOAT_SIGN;
	u32 exponent = magnitude >> 23, sign = bits >> 31 << 15, shift = bfloat ? 16 : 13, rest;
	bool outward = rounding == (sign ? PTX_DOWN : PTX_UP);

	if (magnitude > PTX_FLOAT_INFINITY)
		return PTX_HALF_NAN;
	if (!bfloat && exponent > 112) {
		magnitude -= 112U << 23;
	} else if (!bfloat) {
		magnitude = (magnitude & 0x7fffff) | (exponent ? 0x800000 : 0);
		shift = MIN(126 - exponent, 25);
	}
	rest = magnitude & ((1U << shift) - 1);
	magnitude >>= shift;
	if (rounding == PTX_NEAREST)
		magnitude += rest + (magnitude & 1) > 1U << (shift - 1);
	else
		magnitude += outward && rest;
	if (!bfloat && magnitude >= PTX_HALF_INFINITY)
		magnitude =
			PTX_HALF_INFINITY - !(rounding == PTX_NEAREST || outward || isinf(value));
	return sign | magnitude;
}

/* Rounds @value + @error to odd, after which rounding to fewer bits is as good as rounding once. */
static inline float ptx_round_to_odd(double value, double error)
{
	float nearest = (float)value;
	double rest = (value - nearest) + error;
	u32 bits = ptx_bit_cast(u32, nearest);

	if (!isfinite(value) || rest == 0)
		return nearest;
	return ptx_bit_cast(float, (bits - (!signbit(rest) != !signbit(nearest))) | 1);
}

#endif
