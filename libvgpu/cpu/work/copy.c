// SPDX-License-Identifier: MIT
/* Every copy is a 3D copy. This checks one, runs it, and decides whether its caller waits. */
#include "cpu/device/pace.h"
#include "cpu/graph/graph.h"

/* Pageable uploads up to this size are staged, so that the caller need not wait. */
#define MAX_STAGED_BYTES (64 * KIB)

/* One end of a copy, as the caller gave it. */
struct operand {
	size_t x, y, z;
	CUmemorytype type;
	const void *host;
	CUdeviceptr device;
	CUarray array;
	size_t pitch, height;
};

struct side {
	char *bytes;
	size_t pitch, slice, span;
	struct cpu_memory *memory; /* NULL if pageable */
};

struct copy {
	struct cpu_work work;
	struct side from, to;
	size_t width, height, depth;
	char staging[];
};

#define OPERAND(copy, end)                                                                         \
	((struct operand){ (copy)->end##XInBytes, (copy)->end##Y, (copy)->end##Z,                  \
			   (copy)->end##MemoryType, (copy)->end##Host, (copy)->end##Device,        \
			   (copy)->end##Array, (copy)->end##Pitch, (copy)->end##Height })

static bool fits(size_t offset, size_t length, size_t room)
{
	return length <= room && offset <= room - length;
}

/* Saturates, so that what overflows fits nowhere. */
static size_t offset_of(const struct side *side, size_t x, size_t y, size_t z)
{
	unsigned __int128 rows = (unsigned __int128)y * side->pitch;
	unsigned __int128 slices = (unsigned __int128)z * side->slice;

	return MIN(x + MIN(rows, SIZE_MAX) + MIN(slices, SIZE_MAX), SIZE_MAX);
}

static CUresult resolve_array(struct side *side, const struct operand *operand,
			      const CUDA_MEMCPY3D *copy)
{
	const struct cpu_array *array = cpu_lookup(&cpu_array_class, operand->array);

	if (!array)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!array->memory || !fits(operand->x, copy->WidthInBytes, array->layout.pitch) ||
	    !fits(operand->y, copy->Height, array->layout.height) ||
	    !fits(operand->z, copy->Depth, array->layout.depth) ||
	    operand->x % array->element_size || copy->WidthInBytes % array->element_size)
		return CUDA_ERROR_INVALID_VALUE;
	side->memory = cpu_hold(array->memory);
	side->pitch = array->layout.pitch;
	side->slice = side->pitch * array->layout.height;
	side->bytes = side->memory->host + offset_of(side, operand->x, operand->y, operand->z);
	return CUDA_SUCCESS;
}

static CUresult resolve_linear(struct side *side, const struct operand *operand,
			       const CUDA_MEMCPY3D *copy)
{
	uint64_t base =
		operand->type == CU_MEMORYTYPE_HOST ? (uintptr_t)operand->host : operand->device;
	bool has_slices = copy->Depth > 1 || operand->z;
	uint64_t address;

	side->pitch = operand->pitch;
	if (((copy->Height > 1 || has_slices) &&
	     !fits(operand->x, copy->WidthInBytes, side->pitch)) ||
	    (has_slices && (!fits(operand->y, copy->Height, operand->height) ||
			    __builtin_mul_overflow(side->pitch, operand->height, &side->slice))))
		return CUDA_ERROR_INVALID_VALUE;
	side->span = offset_of(side, copy->WidthInBytes, copy->Height - 1, copy->Depth - 1);
	if (!base ||
	    __builtin_add_overflow(base, offset_of(side, operand->x, operand->y, operand->z),
				   &address) ||
	    !fits(address, side->span, INTPTR_MAX))
		return CUDA_ERROR_INVALID_VALUE;

	side->memory = cpu_memory_find_range(address, side->span);
	if (!side->memory && (operand->type == CU_MEMORYTYPE_DEVICE || cpu_memory_find(address) ||
			      cpu_is_device_address(address)))
		return CUDA_ERROR_INVALID_VALUE;
	side->bytes = side->memory ? cpu_memory_bytes(side->memory, address) : (char *)address;
	return CUDA_SUCCESS;
}

static CUresult resolve(struct side *side, const struct operand *operand, const CUDA_MEMCPY3D *copy)
{
	*side = (struct side){ 0 };
	if (operand->type < CU_MEMORYTYPE_HOST || operand->type > CU_MEMORYTYPE_UNIFIED)
		return CUDA_ERROR_INVALID_VALUE;
	if (operand->type == CU_MEMORYTYPE_ARRAY)
		return resolve_array(side, operand, copy);
	return resolve_linear(side, operand, copy);
}

static bool is_gone(const struct side *side)
{
	return side->memory && !side->memory->live;
}

static CUresult run_copy(struct cpu_work *work, struct cpu_context *context)
{
	const struct copy *copy = (struct copy *)work;

	if (is_gone(&copy->from) || is_gone(&copy->to))
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	cpu_unlock();
	for (size_t z = 0; z < copy->depth; z++)
		for (size_t y = 0; y < copy->height; y++)
			memmove(copy->to.bytes + z * copy->to.slice + y * copy->to.pitch,
				copy->from.bytes + z * copy->from.slice + y * copy->from.pitch,
				copy->width);
	cpu_lock();
	cpu_memory_written(copy->to.memory, copy->to.bytes, copy->to.span);
	cpu_pace_copy(context, copy->from.memory, copy->to.memory,
		      copy->width * copy->height * copy->depth);
	return CUDA_SUCCESS;
}

static bool is_on_host(const struct side *side)
{
	return !side->memory || cpu_memory_is_host(side->memory);
}

static bool is_empty(const CUDA_MEMCPY3D *params)
{
	return !params->WidthInBytes || !params->Height || !params->Depth;
}

static CUresult create(struct copy **result, struct cpu_context *context,
		       const CUDA_MEMCPY3D *params, bool may_stage)
{
	struct side from, to;
	struct copy *copy;
	bool staged;

	if (is_empty(params) || params->srcLOD || params->dstLOD)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(resolve(&from, &OPERAND(params, src), params));
	TRY(resolve(&to, &OPERAND(params, dst), params));
	if (to.memory && to.memory->kind == CPU_MEMORY_REGISTERED &&
	    (to.memory->flags & CU_MEMHOSTREGISTER_READ_ONLY))
		return CUDA_ERROR_INVALID_VALUE;

	staged = may_stage && !from.memory && !is_on_host(&to) && from.span <= MAX_STAGED_BYTES;
	copy = cpu_work_create(sizeof(*copy) + (staged ? from.span : 0), context,
			       CU_GRAPH_NODE_TYPE_MEMCPY, run_copy);
	if (staged)
		from.bytes = memcpy(copy->staging, from.bytes, from.span);
	copy->work.params.memcpy.copyCtx = context->object.handle;
	copy->work.params.memcpy.copyParams = *params;
	copy->work.copies_pageable = !from.memory || !to.memory;
	copy->from = from;
	copy->to = to;
	copy->width = params->WidthInBytes;
	copy->height = params->Height;
	copy->depth = params->Depth;
	cpu_use(copy, from.memory);
	cpu_use(copy, to.memory);
	*result = copy;
	return CUDA_SUCCESS;
}

CUresult cpu_copy_work(struct cpu_work **work, struct cpu_context *context,
		       const CUDA_MEMCPY3D *params)
{
	struct copy *copy;

	TRY(create(&copy, context, params, false));
	*work = &copy->work;
	return CUDA_SUCCESS;
}

static bool host_can_see(const struct side *side)
{
	return !side->memory || cpu_memory_host_can_see(side->memory);
}

static bool caller_waits(const struct copy *copy, enum cpu_copy_mode mode)
{
	if (copy->from.bytes == copy->staging)
		return mode == CPU_COPY_SYNC && (!cpu_settings.stress || host_can_see(&copy->to));
	if (copy->work.copies_pageable || (is_on_host(&copy->from) && is_on_host(&copy->to)))
		return true;
	return mode == CPU_COPY_SYNC && (host_can_see(&copy->from) || host_can_see(&copy->to));
}

CUresult cpu_copy(const CUDA_MEMCPY3D *params, CUstream handle, enum cpu_copy_mode mode)
{
	struct cpu_stream *stream;
	struct copy *copy;

	TRY(cpu_stream_get(&stream, handle));
	if (!params)
		return CUDA_ERROR_INVALID_VALUE;
	if (is_empty(params))
		return CUDA_SUCCESS;
	if (mode == CPU_COPY_SYNC)
		TRY(cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	TRY(create(&copy, stream->object.context, params, !stream->capture));
	/* A synchronous upload owes its caller only this much: its last bytes may still be on the
	 * way. */
	if (mode == CPU_COPY_SYNC && cpu_settings.stress && copy->from.bytes == copy->staging)
		TRY(cpu_stream_finish(stream));
	TRY(cpu_stream_submit(stream, &copy->work));
	return !stream->capture && caller_waits(copy, mode) ? cpu_stream_finish(stream)
							    : CUDA_SUCCESS;
}
