// SPDX-License-Identifier: MIT
/* The many spellings of a copy. */
#include "cpu/graph/graph.h"

#define HOST(end, pointer) .end##MemoryType = CU_MEMORYTYPE_HOST, .end##Host = (pointer)
#define DEVICE(end, address) .end##MemoryType = CU_MEMORYTYPE_DEVICE, .end##Device = (address)
#define UNIFIED(end, address) .end##MemoryType = CU_MEMORYTYPE_UNIFIED, .end##Device = (address)
#define ARRAY(end, array, offset)                                                                  \
	.end##MemoryType = CU_MEMORYTYPE_ARRAY, .end##Array = (array), .end##XInBytes = (offset)
#define LINE(size, ...)                                                                            \
	(&(CUDA_MEMCPY3D){ .WidthInBytes = (size), .Height = 1, .Depth = 1, __VA_ARGS__ })

/* The fields that the 2D and the peer descriptions share with the 3D one. */
#define PLANE(end, copy)                                                                           \
	.end##XInBytes = (copy)->end##XInBytes, .end##Y = (copy)->end##Y,                          \
	.end##MemoryType = (copy)->end##MemoryType, .end##Host = (copy)->end##Host,                \
	.end##Device = (copy)->end##Device, .end##Array = (copy)->end##Array,                      \
	.end##Pitch = (copy)->end##Pitch

CALL(cuMemcpy, NEEDS_INIT, CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return cpu_copy(LINE(size, UNIFIED(dst, to), UNIFIED(src, from)), NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpyAsync, NEEDS_INIT, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return cpu_copy(LINE(size, UNIFIED(dst, to), UNIFIED(src, from)), stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpyHtoD_v2, NEEDS_INIT, CUdeviceptr to, const void *from, size_t size)
{
	return cpu_copy(LINE(size, DEVICE(dst, to), HOST(src, from)), NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpyHtoDAsync_v2, NEEDS_INIT, CUdeviceptr to, const void *from, size_t size,
     CUstream stream)
{
	return cpu_copy(LINE(size, DEVICE(dst, to), HOST(src, from)), stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpyDtoH_v2, NEEDS_INIT, void *to, CUdeviceptr from, size_t size)
{
	return cpu_copy(LINE(size, HOST(dst, to), DEVICE(src, from)), NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpyDtoHAsync_v2, NEEDS_INIT, void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return cpu_copy(LINE(size, HOST(dst, to), DEVICE(src, from)), stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpyDtoD_v2, NEEDS_INIT, CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return cpu_copy(LINE(size, DEVICE(dst, to), DEVICE(src, from)), NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpyDtoDAsync_v2, NEEDS_INIT, CUdeviceptr to, CUdeviceptr from, size_t size,
     CUstream stream)
{
	return cpu_copy(LINE(size, DEVICE(dst, to), DEVICE(src, from)), stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpyHtoA_v2, NEEDS_INIT, CUarray to, size_t to_offset, const void *from, size_t size)
{
	return cpu_copy(LINE(size, ARRAY(dst, to, to_offset), HOST(src, from)), NULL,
			CPU_COPY_SYNC);
}

CALL(cuMemcpyHtoAAsync_v2, NEEDS_INIT, CUarray to, size_t to_offset, const void *from, size_t size,
     CUstream stream)
{
	return cpu_copy(LINE(size, ARRAY(dst, to, to_offset), HOST(src, from)), stream,
			CPU_COPY_ASYNC);
}

CALL(cuMemcpyAtoH_v2, NEEDS_INIT, void *to, CUarray from, size_t from_offset, size_t size)
{
	return cpu_copy(LINE(size, HOST(dst, to), ARRAY(src, from, from_offset)), NULL,
			CPU_COPY_SYNC);
}

CALL(cuMemcpyAtoHAsync_v2, NEEDS_INIT, void *to, CUarray from, size_t from_offset, size_t size,
     CUstream stream)
{
	return cpu_copy(LINE(size, HOST(dst, to), ARRAY(src, from, from_offset)), stream,
			CPU_COPY_ASYNC);
}

CALL(cuMemcpyDtoA_v2, NEEDS_INIT, CUarray to, size_t to_offset, CUdeviceptr from, size_t size)
{
	return cpu_copy(LINE(size, ARRAY(dst, to, to_offset), DEVICE(src, from)), NULL,
			CPU_COPY_SYNC);
}

CALL(cuMemcpyAtoD_v2, NEEDS_INIT, CUdeviceptr to, CUarray from, size_t from_offset, size_t size)
{
	return cpu_copy(LINE(size, DEVICE(dst, to), ARRAY(src, from, from_offset)), NULL,
			CPU_COPY_SYNC);
}

CALL(cuMemcpyAtoA_v2, NEEDS_INIT, CUarray to, size_t to_offset, CUarray from, size_t from_offset,
     size_t size)
{
	return cpu_copy(LINE(size, ARRAY(dst, to, to_offset), ARRAY(src, from, from_offset)), NULL,
			CPU_COPY_SYNC);
}

static CUresult check_peers(CUcontext to, CUcontext from)
{
	struct cpu_context *context;

	return cpu_context_get(&context, to) ?: cpu_context_get(&context, from);
}

/* A synchronous peer copy also takes its turn in the legacy streams of both contexts. */
static CUresult copy_between(const CUDA_MEMCPY3D *copy, CUcontext to, CUcontext from)
{
	const CUcontext handles[] = { to, from };
	struct cpu_stream *own, *legacy[ARRAY_SIZE(handles)];
	struct cpu_context *context;

	TRY(cpu_stream_get(&own, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(handles); i++) {
		TRY(cpu_context_get(&context, handles[i]));
		TRY(cpu_stream_get(&legacy[i], context->legacy_stream));
		TRY(cpu_stream_push(legacy[i], (struct cpu_fence){ 0 }, NULL));
		TRY(cpu_stream_push(own, legacy[i]->tail, NULL));
	}
	TRY(cpu_copy(copy, NULL, CPU_COPY_SYNC));
	for (size_t i = 0; i < ARRAY_SIZE(handles); i++)
		TRY(cpu_stream_push(legacy[i], own->tail, NULL));
	return CUDA_SUCCESS;
}

CALL(cuMemcpyPeer, NEEDS_INIT, CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
     CUcontext from_context, size_t size)
{
	return copy_between(LINE(size, DEVICE(dst, to), DEVICE(src, from)), to_context,
			    from_context);
}

CALL(cuMemcpyPeerAsync, NEEDS_INIT, CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
     CUcontext from_context, size_t size, CUstream stream)
{
	TRY(check_peers(to_context, from_context));
	return call_cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

static CUresult copy_plane(const CUDA_MEMCPY2D *plane, CUstream stream, enum cpu_copy_mode mode)
{
	if (!plane)
		return CUDA_ERROR_INVALID_VALUE;
	return cpu_copy(&(CUDA_MEMCPY3D){ PLANE(src, plane), PLANE(dst, plane),
					  .WidthInBytes = plane->WidthInBytes,
					  .Height = plane->Height, .Depth = 1 },
			stream, mode);
}

CALL(cuMemcpy2D_v2, NEEDS_INIT, const CUDA_MEMCPY2D *copy)
{
	return copy_plane(copy, NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpy2DUnaligned_v2, NEEDS_INIT, const CUDA_MEMCPY2D *copy)
{
	return copy_plane(copy, NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpy2DAsync_v2, NEEDS_INIT, const CUDA_MEMCPY2D *copy, CUstream stream)
{
	return copy_plane(copy, stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpy3D_v2, NEEDS_INIT, const CUDA_MEMCPY3D *copy)
{
	return cpu_copy(copy, NULL, CPU_COPY_SYNC);
}

CALL(cuMemcpy3DAsync_v2, NEEDS_INIT, const CUDA_MEMCPY3D *copy, CUstream stream)
{
	return cpu_copy(copy, stream, CPU_COPY_ASYNC);
}

static CUresult without_contexts(CUDA_MEMCPY3D *copy, const CUDA_MEMCPY3D_PEER *peer)
{
	if (!peer)
		return CUDA_ERROR_INVALID_VALUE;
	*copy = (CUDA_MEMCPY3D){
		PLANE(src, peer),
		.srcZ = peer->srcZ,
		.srcLOD = peer->srcLOD,
		.srcHeight = peer->srcHeight,
		PLANE(dst, peer),
		.dstZ = peer->dstZ,
		.dstLOD = peer->dstLOD,
		.dstHeight = peer->dstHeight,
		.WidthInBytes = peer->WidthInBytes,
		.Height = peer->Height,
		.Depth = peer->Depth,
	};
	return check_peers(peer->dstContext, peer->srcContext);
}

CALL(cuMemcpy3DPeer, NEEDS_INIT, const CUDA_MEMCPY3D_PEER *peer)
{
	CUDA_MEMCPY3D copy;

	TRY(without_contexts(&copy, peer));
	return copy_between(&copy, peer->dstContext, peer->srcContext);
}

CALL(cuMemcpy3DPeerAsync, NEEDS_INIT, const CUDA_MEMCPY3D_PEER *peer, CUstream stream)
{
	CUDA_MEMCPY3D copy;

	TRY(without_contexts(&copy, peer));
	return cpu_copy(&copy, stream, CPU_COPY_ASYNC);
}

static CUresult get_batch_stream(struct cpu_stream **stream, CUstream handle)
{
	TRY(cpu_stream_get(stream, handle));
	if ((*stream)->legacy)
		return CUDA_ERROR_INVALID_VALUE;
	return cpu_capture_refuse(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static CUresult read_order(bool *wait, CUmemcpySrcAccessOrder order)
{
	*wait |= order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
	return order && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY ? CUDA_SUCCESS
								: CUDA_ERROR_INVALID_VALUE;
}

bool cpu_are_batch_starts(const size_t *starts, size_t count, size_t total)
{
	if (!starts || !count || starts[0])
		return false;
	for (size_t i = 1; i < count; i++)
		if (starts[i] <= starts[i - 1])
			return false;
	return starts[count - 1] < total;
}

CALL(cuMemcpyBatchAsync_v2, NEEDS_INIT, CUdeviceptr *to, CUdeviceptr *from, size_t *sizes,
     size_t count, CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
     CUstream handle)
{
	struct cpu_stream *stream;
	bool wait = false;

	TRY(get_batch_stream(&stream, handle));
	if (!to || !from || !sizes || !attributes ||
	    !cpu_are_batch_starts(starts, attribute_count, count))
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < attribute_count; i++)
		TRY(read_order(&wait, attributes[i].srcAccessOrder));
	for (size_t i = 0; i < count; i++)
		TRY(call_cuMemcpyAsync(to[i], from[i], sizes[i], handle));
	return wait ? cpu_stream_finish(stream) : CUDA_SUCCESS;
}

/* Extents and offsets count elements, which are bytes unless an array takes part. */
static size_t element_size(const CUDA_MEMCPY3D_BATCH_OP *operation)
{
	const CUmemcpy3DOperand *operand = operation->src.type == CU_MEMCPY_OPERAND_TYPE_ARRAY
						   ? &operation->src
						   : &operation->dst;
	const struct cpu_array *array = NULL;

	if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY)
		array = cpu_lookup(&cpu_array_class, operand->op.array.array);
	return array ? array->element_size : 1;
}

/* Fills in the source of a copy. */
static CUDA_MEMCPY3D batch_end(const CUmemcpy3DOperand *operand, const CUextent3D *extent,
			       size_t element)
{
	const CUoffset3D *offset = &operand->op.array.offset;

	if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY)
		return (CUDA_MEMCPY3D){ ARRAY(src, operand->op.array.array, offset->x * element),
					.srcY = offset->y, .srcZ = offset->z };
	if (operand->type != CU_MEMCPY_OPERAND_TYPE_POINTER)
		return (CUDA_MEMCPY3D){ 0 };
	return (CUDA_MEMCPY3D){ UNIFIED(src, operand->op.ptr.ptr),
				.srcPitch = (operand->op.ptr.rowLength ?: extent->width) * element,
				.srcHeight = operand->op.ptr.layerHeight ?: extent->height };
}

static CUresult copy_operation(const CUDA_MEMCPY3D_BATCH_OP *operation, CUstream stream)
{
	const CUextent3D *extent = &operation->extent;
	const size_t half = offsetof(CUDA_MEMCPY3D, dstXInBytes);
	size_t element = element_size(operation);
	CUDA_MEMCPY3D copy = batch_end(&operation->src, extent, element);
	CUDA_MEMCPY3D to = batch_end(&operation->dst, extent, element);

	/* The fields of the destination follow those of the source, in the same order. */
	memcpy((char *)&copy + half, &to, half);
	copy.WidthInBytes = extent->width * element;
	copy.Height = extent->height;
	copy.Depth = extent->depth;
	return cpu_copy(&copy, stream, CPU_COPY_ASYNC);
}

CALL(cuMemcpy3DBatchAsync_v2, NEEDS_INIT, size_t count, CUDA_MEMCPY3D_BATCH_OP *operations,
     unsigned long long flags, CUstream handle)
{
	struct cpu_stream *stream;
	bool wait = false;

	TRY(get_batch_stream(&stream, handle));
	if (!operations || !count || flags)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++)
		TRY(read_order(&wait, operations[i].srcAccessOrder));
	for (size_t i = 0; i < count; i++)
		TRY(copy_operation(&operations[i], handle));
	return wait ? cpu_stream_finish(stream) : CUDA_SUCCESS;
}
