// SPDX-License-Identifier: MIT
/* From the addresses of a kernel to the host's, refusing what a GPU would. */
#include "warp.h"

#define REPORTED_PAGE_SIZE (4 * KIB)

static const char *const space_names[] = { "generic", "global", "constant",
					   "shared",  "local",	"parameter" };

static const struct ptx_view *global_view(struct ptx_run *run, u64 address)
{
	static const struct ptx_view nothing;
	const struct ptx_launch *launch = run->launch;
	struct ptx_range range = {};
	struct ptx_view *view;

	for (view = run->ranges; view < run->ranges + PTX_CACHED_RANGES; view++)
		if (address - view->start < view->size)
			return view;
	if (!launch->hooks->resolve(launch->context, address, &range))
		return &nothing;
	view = &run->ranges[run->next_range++ % PTX_CACHED_RANGES];
	*view = (struct ptx_view){ .start = range.start,
				   .size = range.size,
				   .host = range.host,
				   .writable = range.writable && !range.watched,
				   .watched = range.writable && range.watched };
	return view;
}

static __always_inline struct ptx_view find_view(struct ptx_warp *warp, enum ptx_space space,
						 u64 address)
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
		return (struct ptx_view){ start, run->shared_bytes, warp->block->shared, 0, true,
					  false };
	case PTX_LOCAL:
		return (struct ptx_view){ start,       ptx_frame(warp)->local_end,
					  warp->local, warp->local_stride,
					  true,	       false };
	case PTX_PARAM:
		return (struct ptx_view){
			start,	     ALIGN_UP(run->launch->kernel->param_bytes, 16UL),
			run->params, 0,
			false,	     false
		};
	default:
		return *global_view(run, address);
	}
}

void ptx_report_writes(struct ptx_run *run)
{
	while (run->written_count)
		run->launch->hooks->written(run->written[--run->written_count], REPORTED_PAGE_SIZE);
}

static void note_write(struct ptx_run *run, u64 address)
{
	u64 page = ALIGN_DOWN(address, REPORTED_PAGE_SIZE);

	if (run->written_count && run->written[run->written_count - 1] == page)
		return;
	/* Only a run of matrix stores has so many, and it stores each line as it goes. */
	if (run->written_count == ARRAY_SIZE(run->written))
		ptx_report_writes(run);
	run->written[run->written_count++] = page;
}

void *ptx_locate(struct ptx_warp *warp, u32 lane, enum ptx_space space, u64 address, size_t size,
		 bool write)
{
	struct ptx_view view = find_view(warp, space, address);
	u64 offset = address - view.start;

	if (size > view.size || offset > view.size - size ||
	    (write && !view.writable && !view.watched))
		ptx_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
			  "illegal %zu-byte %s of %s address %#lx", size, write ? "write" : "read",
			  space_names[space], address);
	if (write && view.watched) {
		note_write(warp->run, address);
		note_write(warp->run, address + size - 1);
	}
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

static inline u64 lane_address(struct ptx_warp *warp, const struct ptx_insn *insn, u32 lane)
{
	const void *bases = ptx_operand(warp, insn, insn->result_count);

	return (ptx_get_lane(bases, insn->wide_address ? 8 : 4, lane) + displacement(warp, insn)) &
	       address_mask(insn);
}

u64 ptx_lane_address(struct ptx_warp *warp, const struct ptx_insn *insn, u32 lane)
{
	return lane_address(warp, insn, lane);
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

	for_all_lanes(lane) {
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

	for_all_lanes(lane) {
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
	u64 first = lane_address(warp, insn, __builtin_ctz(mask));
	struct ptx_view view = find_view(warp, insn->space, first);
	u32 strays;

	if (unlikely(warp->run->written_count))
		ptx_report_writes(warp->run);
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
		u64 address = lane_address(warp, insn, lane);

		if (address & (size - 1))
			ptx_fault(warp, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
				  "misaligned %zu-byte access to %s address %#lx", size,
				  space_names[insn->space], address);
		host[lane] = ptx_locate(warp, lane, insn->space, address, size, write);
	}
}

static __always_inline bool is_regular(const void *bases, bool wide, u32 step)
{
	typedef u32 narrow_run __attribute__((vector_size(PTX_RUN_LANES * sizeof(u32))));
	typedef u64 half_run __attribute__((vector_size(sizeof(narrow_run))));
	const narrow_run steps = (narrow_run){ 0, 1, 2, 3, 4, 5, 6, 7 } * step;
	const half_run wide_steps = { 0, step, 2ULL * step, 3ULL * step };
	half_run differences = { 0 };

	PTX_UNROLL
	for (u32 lane = 0; lane < PTX_LANES; lane += PTX_RUN_LANES) {
		const u32 *narrow = (const u32 *)bases + lane;
		const u64 *longs = (const u64 *)bases + lane;

		if (wide)
			differences |= (((const half_run *)longs)[0] ^ (wide_steps + *longs)) |
				       (((const half_run *)longs)[1] ^
					(wide_steps + (*longs + 4 * (u64)step)));
		else
			differences |= (half_run)(*(const narrow_run *)narrow ^ (steps + *narrow));
	}
	return !(differences[0] | differences[1] | differences[2] | differences[3]);
}

static __always_inline int find_runs(struct ptx_warp *warp, const struct ptx_insn *insn, bool wide,
				     u32 size, bool write, char **host)
{
	const void *bases = ptx_operand(warp, insn, insn->result_count);
	u64 add = displacement(warp, insn), keep = address_mask(insn),
	    first = ptx_get_lane(bases, wide ? 8 : 4, 0);
	u64 step = ptx_get_lane(bases, wide ? 8 : 4, 1) - first, wrong = 0;
	struct ptx_view view;

	if ((step && step != size) || !is_regular(bases, wide, step))
		return -1;
	view = find_view(warp, insn->space, (first + add) & keep);
	PTX_UNROLL
	for (u32 i = 0; i < PTX_RUNS; i++) {
		u64 address = (ptx_get_lane(bases, wide ? 8 : 4, i * PTX_RUN_LANES) + add) & keep;
		u64 offset = address - view.start;

		wrong |= offset | (view.size - size - (PTX_RUN_LANES - 1) * step - offset) |
			 -(address & (size - 1));
		host[i] = (char *)((uintptr_t)view.host + offset); /* it may yet prove wrong */
	}
	return (s64)wrong < 0 || view.lane_stride || (write && !view.writable) ? -1 : (int)step;
}

static PTX_VECTOR int find_any_runs(struct ptx_warp *warp, const struct ptx_insn *insn, u32 size,
				    bool write, char **host)
{
	return insn->wide_address ? find_runs(warp, insn, true, size, write, host)
				  : find_runs(warp, insn, false, size, write, host);
}

int ptx_find_runs(struct ptx_warp *warp, const struct ptx_insn *insn, u32 size, bool write,
		  char **host)
{
	if (unlikely(warp->run->written_count))
		ptx_report_writes(warp->run);
	return find_any_runs(warp, insn, size, write, host);
}
