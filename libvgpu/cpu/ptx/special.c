// SPDX-License-Identifier: MIT
/* Special registers. */
#include "decode.h"
#include "warp.h"

#define MAX_WARPS_PER_SM 64
#define RESERVED_SHARED_BYTES 1024

#define NAMES                                                                                      \
	"%tid %ntid %ctaid %nctaid %laneid %lanemask_eq %lanemask_lt %lanemask_le "                \
	"%lanemask_gt %lanemask_ge %clock %clock64 %clock_hi %globaltimer %globaltimer_lo "        \
	"%globaltimer_hi %warpid %nwarpid %smid %nsmid %gridid %dynamic_smem_size "                \
	"%total_smem_size %envreg0 %envreg1 %envreg2 %reserved_smem_offset_1 WARP_SZ"

enum special {
	TID,
	NTID,
	CTAID,
	NCTAID,
	LANEID,
	LANEMASK_EQ,
	LANEMASK_LT,
	LANEMASK_LE,
	LANEMASK_GT,
	LANEMASK_GE,
	CLOCK,
	CLOCK64,
	CLOCK_HI,
	GLOBALTIMER,
	GLOBALTIMER_LO,
	GLOBALTIMER_HI,
	WARPID,
	NWARPID,
	SMID,
	NSMID,
	GRIDID,
	DYNAMIC_SMEM_SIZE,
	TOTAL_SMEM_SIZE,
	ENVREG0,
	ENVREG1,
	ENVREG2,
	RESERVED_SMEM,
	WARP_SIZE,
};

static u64 uniform_value(const struct ptx_warp *warp, enum special special, s64 axis)
{
	const struct ptx_launch *launch = warp->run->launch;

	switch (special) {
	case NTID:
		return launch->block[axis];
	case CTAID:
		return warp->block->id[axis];
	case NCTAID:
		return launch->grid[axis];
	case CLOCK:
	case CLOCK64:
	case GLOBALTIMER:
	case GLOBALTIMER_LO:
		return vgpu_now_ns();
	case CLOCK_HI:
	case GLOBALTIMER_HI:
		return vgpu_now_ns() >> 32;
	case WARPID:
		return warp->index;
	case NWARPID:
		return MAX_WARPS_PER_SM;
	case SMID:
		return warp->block->number % MAX(launch->multiprocessors, 1);
	case NSMID:
		return launch->multiprocessors;
	case GRIDID:
		return launch->id;
	case DYNAMIC_SMEM_SIZE:
		return launch->dynamic_shared_bytes;
	/* Cooperative groups find scratch space for tiles of several warps here. */
	case RESERVED_SMEM:
	case TOTAL_SMEM_SIZE:
		return warp->run->shared_bytes - launch->instance->code->reserved_shared_bytes;
	/* And their grid's barrier here. */
	case ENVREG1:
		return launch->grid_workspace >> 32;
	case ENVREG2:
		return launch->grid_workspace;
	case WARP_SIZE:
		return PTX_LANES;
	default:
		return 0;
	}
}

static bool read_uniform(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	ptx_broadcast(warp, insn, 0, uniform_value(warp, insn->arg, insn->offset), mask);
	return false;
}

static bool read_thread(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	ptx_blend(ptx_operand(warp, insn, 0), warp->thread[insn->offset], sizeof(u32), mask);
	return false;
}

PTX_OP(lane_id, u32, u32, lane);
PTX_OP(lanes_equal, u32, u32, ptx_lane_bit[lane]);
PTX_OP(lanes_below, u32, u32, (ptx_lane_bit[lane] - 1) ^ arg);
PTX_OP(lanes_up_to, u32, u32, (2 * ptx_lane_bit[lane] - 1) ^ arg);

static u32 lane_value(struct ptx_statement *statement, enum special special)
{
	static ptx_compute_fn *const ops[] = { lane_id,	    lanes_equal, lanes_below,
					       lanes_up_to, lanes_up_to, lanes_below };

	return ptx_unary(statement, ops[special - LANEID], 4, PTX_ZERO,
			 special >= LANEMASK_GT ? PTX_ALL_LANES : 0);
}

u32 ptx_special(struct ptx_statement *statement, const struct ptx_operand *operand,
		unsigned int width)
{
	int special = ptx_find_word(&operand->token, NAMES), axis = operand->component - 'x';
	struct ptx_insn *insn;
	u32 result;

	if (special < 0 || (special <= NCTAID ? axis < 0 || axis > 2 : operand->component))
		return PTX_NONE;
	if (special >= LANEID && special <= LANEMASK_GE)
		return ptx_extend(statement, lane_value(statement, special), PTX_U32, width);
	if (special == RESERVED_SMEM)
		statement->parser->code->reserved_shared_bytes = RESERVED_SHARED_BYTES;
	result = ptx_temporary(statement, special == TID ? 4 : width);
	insn = ptx_emit(statement, special == TID ? read_thread : read_uniform, &result, 1, 1);
	insn->arg = special;
	insn->offset = axis;
	insn->polls = special >= CLOCK && special <= GLOBALTIMER_HI;
	return special == TID ? ptx_extend(statement, result, PTX_U32, width) : result;
}
