// SPDX-License-Identifier: MIT
/* The API's many ways to describe a copy. */
#include "copy.h"
#include "names.h"

static struct side anywhere(uint64_t address)
{
	return (struct side){ .place.address = address };
}

static struct side on_device(uint64_t address)
{
	return (struct side){ .place.address = address, .must_be_known = true };
}

static CUresult copy_now(struct side to, struct side from, size_t size)
{
	return copy_run(&(struct copy){ to, from, { size, 1, 1 }, false }, NULL);
}

static CUresult copy_async(struct side to, struct side from, size_t size, CUstream stream)
{
	return copy_run(&(struct copy){ to, from, { size, 1, 1 }, true }, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return copy_now(anywhere(to), anywhere(from), size);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy_async(anywhere(to), anywhere(from), size, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
	return copy_now(on_device(to), anywhere((uintptr_t)from), size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	return copy_async(on_device(to), anywhere((uintptr_t)from), size, stream);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
	return copy_now(anywhere((uintptr_t)to), on_device(from), size);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy_async(anywhere((uintptr_t)to), on_device(from), size, stream);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return copy_now(on_device(to), on_device(from), size);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return copy_async(on_device(to), on_device(from), size, stream);
}

static CUresult check_contexts(CUcontext to, CUcontext from)
{
	struct context *context;

	return context_find(to, &context) ?: context_find(from, &context);
}

/* Unlike its async form, this is ordered with all work in both contexts. */
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
		      CUcontext from_context, size_t size)
{
	return cuCtxSynchronize_v2(from_context) ?:
	       cuCtxSynchronize_v2(to_context) ?:
	       cuMemcpyDtoD_v2(to, from, size) ?:
	       cuStreamSynchronize(NULL);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
			   CUcontext from_context, size_t size, CUstream stream)
{
	return check_contexts(to_context, from_context) ?:
	       cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

/* One side of a 2D or 3D copy, as the API gives it. */
struct described {
	CUmemorytype type;
	const void *host;
	CUdeviceptr device;
	size_t x, y, z;
	size_t pitch, height;
};

#define DESCRIBED(copy, side, z, height)                                                          \
	((struct described){ (copy)->side##MemoryType, (copy)->side##Host, (copy)->side##Device, \
			     (copy)->side##XInBytes, (copy)->side##Y, z, (copy)->side##Pitch,    \
			     height })

static CUresult read_side(struct described from, const struct extent *extent, struct side *side)
{
	uint64_t start = from.type == CU_MEMORYTYPE_HOST ? (uintptr_t)from.host : from.device;
	bool has_layers = extent->depth > 1 || from.z;
	bool has_rows = has_layers || extent->height > 1 || from.y;

	if (from.type == CU_MEMORYTYPE_ARRAY)
		return UNSUPPORTED("a copy of an array");
	if (from.type < CU_MEMORYTYPE_HOST || from.type > CU_MEMORYTYPE_UNIFIED ||
	    (has_rows && from.pitch < from.x + extent->width) ||
	    (has_layers && from.height < from.y + extent->height))
		return CUDA_ERROR_INVALID_VALUE;

	*side = (struct side){
		.place = { .address = start + (from.z * from.height + from.y) * from.pitch + from.x,
			   .pitch = has_rows ? from.pitch : extent->width,
			   .layer_pitch = from.pitch * from.height },
		.must_be_known = from.type == CU_MEMORYTYPE_DEVICE,
	};
	return CUDA_SUCCESS;
}

static CUresult copy_described(struct described to, struct described from, struct extent extent,
			       bool async, CUstream stream)
{
	struct copy copy = { .extent = extent, .async = async };

	return library_ready() ?:
	       read_side(to, &extent, &copy.to) ?:
	       read_side(from, &extent, &copy.from) ?:
	       copy_run(&copy, stream);
}

static CUresult copy_2d(const CUDA_MEMCPY2D *copy, bool async, CUstream stream)
{
	return require(copy) ?:
	       copy_described(DESCRIBED(copy, dst, 0, 0), DESCRIBED(copy, src, 0, 0),
			      (struct extent){ copy->WidthInBytes, copy->Height, 1 }, async, stream);
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D *copy)
{
	return copy_2d(copy, false, NULL);
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *copy)
{
	return copy_2d(copy, false, NULL);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream)
{
	return copy_2d(copy, true, stream);
}

/* For CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER alike. */
#define COPY_3D(copy, async, stream)                                                           \
	copy_described(DESCRIBED(copy, dst, (copy)->dstZ, (copy)->dstHeight),                  \
		       DESCRIBED(copy, src, (copy)->srcZ, (copy)->srcHeight),                  \
		       (struct extent){ (copy)->WidthInBytes, (copy)->Height, (copy)->Depth }, \
		       async, stream)

CUresult cuMemcpy3D_v2(const CUDA_MEMCPY3D *copy)
{
	return require(copy) ?: COPY_3D(copy, false, NULL);
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream)
{
	return require(copy) ?: COPY_3D(copy, true, stream);
}

CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *copy)
{
	return require(copy) ?:
	       cuCtxSynchronize_v2(copy->srcContext) ?:
	       cuCtxSynchronize_v2(copy->dstContext) ?:
	       COPY_3D(copy, false, NULL) ?:
	       cuStreamSynchronize(NULL);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *copy, CUstream stream)
{
	return require(copy) ?:
	       check_contexts(copy->dstContext, copy->srcContext) ?:
	       COPY_3D(copy, true, stream);
}
