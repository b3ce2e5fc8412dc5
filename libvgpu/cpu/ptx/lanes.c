// SPDX-License-Identifier: MIT
/* Writes to the lanes of a register that a mask chooses. */
#include "warp.h"

#define FOUR_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)

const u32 ptx_lane_bit[PTX_LANES] = { FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
				      FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28) };

static PTX_VECTOR void blend32(u32 *to, const u32 *from, u32 mask)
{
	for_all_lanes(lane)
		to[lane] ^= (to[lane] ^ from[lane]) & -(u32)((mask & ptx_lane_bit[lane]) != 0);
}

static PTX_VECTOR void blend64(u64 *to, const u64 *from, u32 mask)
{
	for_all_lanes(lane)
		to[lane] ^=
			(to[lane] ^ from[lane]) & (u64)(s64) - ((mask & ptx_lane_bit[lane]) != 0);
}

static PTX_VECTOR void fill(void *array, unsigned int width, u64 value)
{
	if (width == 8) {
		for_all_lanes(lane)
			((u64 *)array)[lane] = value;
	} else {
		for_all_lanes(lane)
			((u32 *)array)[lane] = value;
	}
}

void ptx_blend(void *to, const void *from, unsigned int width, u32 mask)
{
	if (width == 8)
		blend64(to, from, mask);
	else
		blend32(to, from, mask);
}

void ptx_broadcast(struct ptx_warp *warp, const struct ptx_insn *insn, unsigned int result,
		   u64 value, u32 mask)
{
	void *to = ptx_operand(warp, insn, result);
	union ptx_array values;

	if (mask == ptx_frame(warp)->lanes) {
		fill(to, insn->width, value);
	} else {
		fill(&values, insn->width, value);
		ptx_blend(to, &values, insn->width, mask);
	}
}
