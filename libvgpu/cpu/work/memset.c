// SPDX-License-Identifier: MIT
#include "cpu/device/pace.h"

struct fill {
	struct cpu_work work;
	struct cpu_memory *memory;
};

static void fill_row(void *row, const CUDA_MEMSET_NODE_PARAMS_v2 *params)
{
	size_t width = params->width;
	uint32_t value = params->value;

	if (params->elementSize == sizeof(uint8_t))
		memset(row, (uint8_t)value, width);
	for (size_t x = 0; params->elementSize == sizeof(uint16_t) && x < width; x++)
		((uint16_t *)row)[x] = value;
	for (size_t x = 0; params->elementSize == sizeof(uint32_t) && x < width; x++)
		((uint32_t *)row)[x] = value;
}

static CUresult run_fill(struct cpu_work *work, struct cpu_context *context)
{
	const struct cpu_memory *memory = ((struct fill *)work)->memory;
	const CUDA_MEMSET_NODE_PARAMS_v2 params = work->params.memset;

	if (!memory->live)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	cpu_unlock();
	for (size_t y = 0; y < params.height; y++)
		fill_row(cpu_memory_bytes(memory, params.dst + y * params.pitch), &params);
	cpu_lock();
	cpu_memory_written(memory, cpu_memory_bytes(memory, params.dst),
			   (params.height - 1) * params.pitch + params.width * params.elementSize);
	cpu_pace_copy(context, memory, memory, params.width * params.elementSize * params.height);
	return CUDA_SUCCESS;
}

static struct cpu_memory *find_target(const CUDA_MEMSET_NODE_PARAMS_v2 *params)
{
	size_t size = params->elementSize, row, span;

	if ((size != 1 && size != 2 && size != 4) || params->dst % size || !params->width ||
	    !params->height || __builtin_mul_overflow(params->width, size, &row) ||
	    (params->height > 1 && (params->pitch < row || params->pitch % size)) ||
	    __builtin_mul_overflow(params->height - 1, params->pitch, &span) ||
	    __builtin_add_overflow(span, row, &span))
		return NULL;
	return cpu_memory_find_range(params->dst, span);
}

CUresult cpu_memset_work(struct cpu_work **work, const CUDA_MEMSET_NODE_PARAMS_v2 *params)
{
	struct cpu_memory *memory = find_target(params);
	struct cpu_context *context;
	struct fill *fill;

	TRY(cpu_context_get(&context, params->ctx));
	if (!memory)
		return CUDA_ERROR_INVALID_VALUE;
	fill = cpu_work_create(sizeof(*fill), context, CU_GRAPH_NODE_TYPE_MEMSET, run_fill);
	fill->work.params.memset = *params;
	fill->work.params.memset.ctx = context->object.handle;
	fill->memory = memory;
	cpu_use(fill, memory);
	*work = &fill->work;
	return CUDA_SUCCESS;
}

/* Even a synchronous memset returns at once, unless the host can see its target. */
static CUresult submit(CUDA_MEMSET_NODE_PARAMS_v2 params, CUstream handle, enum cpu_copy_mode mode)
{
	const struct cpu_memory *memory;
	struct cpu_stream *stream;
	struct cpu_work *work;

	TRY(cpu_stream_get(&stream, handle));
	if (!params.width || !params.height)
		return CUDA_SUCCESS;
	params.ctx = stream->object.context->object.handle;
	TRY(cpu_memset_work(&work, &params));
	TRY(cpu_stream_submit(stream, work));
	memory = ((struct fill *)work)->memory;
	if (mode == CPU_COPY_SYNC && !stream->capture && cpu_memory_host_can_see(memory))
		return cpu_stream_finish(stream);
	return CUDA_SUCCESS;
}

#define ROWS(to, pitch, value, width, height)                                                      \
	((CUDA_MEMSET_NODE_PARAMS_v2){ to, pitch, value, sizeof(value), width, height, NULL })

CALL(cuMemsetD8_v2, NEEDS_INIT, CUdeviceptr to, unsigned char value, size_t count)
{
	return submit(ROWS(to, 0, value, count, 1), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD8Async, NEEDS_INIT, CUdeviceptr to, unsigned char value, size_t count,
     CUstream stream)
{
	return submit(ROWS(to, 0, value, count, 1), stream, CPU_COPY_ASYNC);
}

CALL(cuMemsetD16_v2, NEEDS_INIT, CUdeviceptr to, unsigned short value, size_t count)
{
	return submit(ROWS(to, 0, value, count, 1), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD16Async, NEEDS_INIT, CUdeviceptr to, unsigned short value, size_t count,
     CUstream stream)
{
	return submit(ROWS(to, 0, value, count, 1), stream, CPU_COPY_ASYNC);
}

CALL(cuMemsetD32_v2, NEEDS_INIT, CUdeviceptr to, unsigned int value, size_t count)
{
	return submit(ROWS(to, 0, value, count, 1), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD32Async, NEEDS_INIT, CUdeviceptr to, unsigned int value, size_t count,
     CUstream stream)
{
	return submit(ROWS(to, 0, value, count, 1), stream, CPU_COPY_ASYNC);
}

CALL(cuMemsetD2D8_v2, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
     size_t height)
{
	return submit(ROWS(to, pitch, value, width, height), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD2D8Async, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
     size_t height, CUstream stream)
{
	return submit(ROWS(to, pitch, value, width, height), stream, CPU_COPY_ASYNC);
}

CALL(cuMemsetD2D16_v2, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned short value, size_t width,
     size_t height)
{
	return submit(ROWS(to, pitch, value, width, height), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD2D16Async, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned short value,
     size_t width, size_t height, CUstream stream)
{
	return submit(ROWS(to, pitch, value, width, height), stream, CPU_COPY_ASYNC);
}

CALL(cuMemsetD2D32_v2, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned int value, size_t width,
     size_t height)
{
	return submit(ROWS(to, pitch, value, width, height), NULL, CPU_COPY_SYNC);
}

CALL(cuMemsetD2D32Async, NEEDS_INIT, CUdeviceptr to, size_t pitch, unsigned int value, size_t width,
     size_t height, CUstream stream)
{
	return submit(ROWS(to, pitch, value, width, height), stream, CPU_COPY_ASYNC);
}
