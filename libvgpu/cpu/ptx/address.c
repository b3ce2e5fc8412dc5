// SPDX-License-Identifier: MIT
/* From the addresses of a kernel to the host's, refusing what a GPU would. */
#include "warp.h"

static const char *const space_names[] = { "generic", "global", "constant",
					   "shared",  "local",	"parameter" };

static struct ptx_view global_view(struct ptx_run *run, u64 address)
{
	const struct ptx_launch *launch = run->launch;
	struct ptx_range range;
	struct ptx_view *view;

	for (view = run->ranges; view < run->ranges + PTX_CACHED_RANGES; view++)
		if (address - view->start < view->size)
			return *view;
	if (!launch->hooks->resolve(launch->context, address, &range))
		return (struct ptx_view){ 0 };
	view = &run->ranges[run->next_range++ % PTX_CACHED_RANGES];
	*view = (struct ptx_view){ range.start, range.size, range.host, 0, range.writable };
	return *view;
}

static struct ptx_view find_view(struct ptx_warp *warp, enum ptx_space space, u64 address)
{
	struct ptx_run *run = warp->run;
	u64 start = 0;

	if (space == PTX_GENERIC && address >= PTX_WINDOW(PTX_SHARED) &&
	    address < PTX_WINDOW(PTX_CODE)) {
		space = (address - PTX_WINDOW(0)) >> 32;
		start = PTX_WINDOW(space);
	}
	switch (space) {
	case PTX_SHARED:
		return (struct ptx_view){ start, run->shared_bytes, warp->block->shared, 0, true };
	case PTX_LOCAL:
		return (struct ptx_view){ start, ptx_frame(warp)->local_end, warp->local,
					  warp->local_stride, true };
	case PTX_PARAM:
		return (struct ptx_view){ start, ALIGN_UP(run->launch->kernel->param_bytes, 16UL),
					  run->params, 0, false };
	default:
		return global_view(run, address);
	}
}

void *ptx_locate(struct ptx_warp *warp, u32 lane, enum ptx_space space, u64 address, size_t size,
		 bool write)
{
	struct ptx_view view = find_view(warp, space, address);
	u64 offset = address - view.start;

	if (size > view.size || offset > view.size - size || (write && !view.writable))
		ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "illegal %zu-byte %s of %s address %#lx", size, write ? "write" : "read",
			  space_names[space], address);
	return view.host + lane * view.lane_stride + offset;
}

static u64 displacement(const struct ptx_warp *warp, const struct ptx_insn *insn)
{
	return insn->offset + (insn->in_frame ? ptx_frame(warp)->local_base : 0);
}

/* The small spaces have 32-bit addresses, and compilers count on their wrapping. */
static u64 address_mask(const struct ptx_insn *insn)
{
	return insn->space >= PTX_SHARED ? UINT32_MAX : UINT64_MAX;
}

u64 ptx_lane_address(struct ptx_warp *warp, const struct ptx_insn *insn, u32 lane)
{
	const void *bases = ptx_operand(warp, insn, insn->result_count);

	return (ptx_get_lane(bases, insn->wide_address ? 8 : 4, lane) + displacement(warp, insn)) &
	       address_mask(insn);
}

/*
 * Points every lane into @view, and returns those that are misaligned or outside it. Sizes are far
 * below 2^63, so the top bit of a difference shows which side of a bound an offset is on.
 */
static PTX_VECTOR u32 translate_wide(const u64 *bases, u64 add, u64 keep,
				     const struct ptx_view *view, u64 size, uintptr_t *host)
{
	const u64 start = view->start, last = view->size - size, origin = (uintptr_t)view->host;
	u32 strays = 0;

	for_all_lanes(lane)
	{
		u64 address = (bases[lane] + add) & keep, offset = address - start;
		u64 wrong = offset | (last - offset) | -(address & (size - 1));

		host[lane] = origin + offset;
		strays |= (u32)((s32)(wrong >> 32) >> 31) & ptx_lane_bit[lane];
	}
	return strays;
}

static PTX_VECTOR u32 translate_narrow(const u32 *bases, u32 add, const struct ptx_view *view,
				       u32 size, uintptr_t *host)
{
	const u32 last = view->size - size;
	const u64 origin = (uintptr_t)view->host;
	u32 strays = 0;

	for_all_lanes(lane)
	{
		u32 offset = bases[lane] + add;
		u32 wrong = offset | (last - offset) | -(offset & (size - 1));

		host[lane] = origin + offset;
		strays |= (u32)((s32)wrong >> 31) & ptx_lane_bit[lane];
	}
	return strays;
}

void ptx_translate(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask, size_t size,
		   bool write, char **host)
{
	const void *bases = ptx_operand(warp, insn, insn->result_count);
	u64 first = ptx_lane_address(warp, insn, __builtin_ctz(mask));
	struct ptx_view view = find_view(warp, insn->space, first);
	u32 strays;

	if (insn->wide_address)
		strays = translate_wide(bases, displacement(warp, insn), address_mask(insn), &view,
					size, (uintptr_t *)host);
	else
		strays = translate_narrow(bases, displacement(warp, insn), &view, size,
					  (uintptr_t *)host);
	if (view.lane_stride)
		for (size_t lane = 0; lane < PTX_LANES; lane++)
			host[lane] += lane * view.lane_stride;
	if (write && !view.writable)
		strays = mask;

	for_each_lane(lane, strays & mask) {
		u64 address = ptx_lane_address(warp, insn, lane);

		if (address & (size - 1))
			ptx_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
				  "misaligned %zu-byte access to %s address %#lx", size,
				  space_names[insn->space], address);
		host[lane] = ptx_locate(warp, lane, insn->space, address, size, write);
	}
}
