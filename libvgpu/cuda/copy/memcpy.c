// SPDX-License-Identifier: MIT
/* The API's many ways to describe a copy. */
#include "copy.h"
#include "cuda/objects/address.h"
#include "cuda/shared/shared.h"
#include "cuda/stream/stream.h"

static struct side anywhere(uint64_t address)
{
	return (struct side){ .place.address = address };
}

static struct side on_device(uint64_t address)
{
	return (struct side){ .place.address = address, .must_be_known = true };
}

/* A missing array becomes an address that is refused. */
static struct side in_array(CUarray array, size_t offset)
{
	return (struct side){ .place = { .array = array, .address = array ? offset : 0 } };
}

static CUresult copy_now(struct side to, struct side from, size_t size)
{
	return copy_run(&(struct copy){ .to = to, .from = from, .extent = { size, 1, 1 } }, NULL);
}

static CUresult copy_async(struct side to, struct side from, size_t size, CUstream stream)
{
	return copy_run(
		&(struct copy){ .to = to, .from = from, .extent = { size, 1, 1 }, .async = true },
		stream);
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

CUresult cuMemcpyHtoA_v2(CUarray to, size_t offset, const void *from, size_t size)
{
	return copy_now(in_array(to, offset), anywhere((uintptr_t)from), size);
}

CUresult cuMemcpyHtoAAsync_v2(CUarray to, size_t offset, const void *from, size_t size,
			      CUstream stream)
{
	return copy_async(in_array(to, offset), anywhere((uintptr_t)from), size, stream);
}

CUresult cuMemcpyAtoH_v2(void *to, CUarray from, size_t offset, size_t size)
{
	return copy_now(anywhere((uintptr_t)to), in_array(from, offset), size);
}

CUresult cuMemcpyAtoHAsync_v2(void *to, CUarray from, size_t offset, size_t size, CUstream stream)
{
	return copy_async(anywhere((uintptr_t)to), in_array(from, offset), size, stream);
}

CUresult cuMemcpyDtoA_v2(CUarray to, size_t offset, CUdeviceptr from, size_t size)
{
	return copy_now(in_array(to, offset), on_device(from), size);
}

CUresult cuMemcpyAtoD_v2(CUdeviceptr to, CUarray from, size_t offset, size_t size)
{
	return copy_now(on_device(to), in_array(from, offset), size);
}

CUresult cuMemcpyAtoA_v2(CUarray to, size_t to_offset, CUarray from, size_t from_offset,
			 size_t size)
{
	return copy_now(in_array(to, to_offset), in_array(from, from_offset), size);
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
	return context_synchronize(from_context) ?:
	       context_synchronize(to_context) ?:
	       cuMemcpyDtoD_v2(to, from, size) ?:
	       cuStreamSynchronize(NULL);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
			   CUcontext from_context, size_t size, CUstream stream)
{
	return check_contexts(to_context, from_context)
		       ?: cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

/* One side of a 2D or 3D copy, as the API gives it. */
struct described {
	CUmemorytype type;
	const void *host;
	CUdeviceptr device;
	CUarray array;
	size_t x, y, z;
	size_t pitch, height;
};

#define DESCRIBED(copy, side, z, height)                                                           \
	((struct described){ (copy)->side##MemoryType, (copy)->side##Host, (copy)->side##Device,   \
			     (copy)->side##Array, (copy)->side##XInBytes, (copy)->side##Y, z,      \
			     (copy)->side##Pitch, height })

static CUresult read_side(struct described from, const struct extent *extent, struct side *side)
{
	uint64_t start = from.type == CU_MEMORYTYPE_HOST ? (uintptr_t)from.host : from.device;
	bool has_layers = extent->depth > 1 || from.z;
	bool has_rows = has_layers || extent->height > 1 || from.y;

	if (from.type == CU_MEMORYTYPE_ARRAY) {
		*side = in_array(from.array, from.x);
		side->place.row = from.y;
		side->place.layer = from.z;
		return CUDA_SUCCESS;
	}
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
	return require(copy)
		       ?: copy_described(DESCRIBED(copy, dst, 0, 0), DESCRIBED(copy, src, 0, 0),
					 (struct extent){ copy->WidthInBytes, copy->Height, 1 },
					 async, stream);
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
#define SIDE_OF(copy, side) DESCRIBED(copy, side, (copy)->side##Z, (copy)->side##Height)
#define COPY_3D(copy, async, stream)                                                               \
	copy_described(SIDE_OF(copy, dst), SIDE_OF(copy, src),                                     \
		       (struct extent){ (copy)->WidthInBytes, (copy)->Height, (copy)->Depth },     \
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
	       context_synchronize(copy->srcContext) ?:
	       context_synchronize(copy->dstContext) ?:
	       COPY_3D(copy, false, NULL) ?:
	       cuStreamSynchronize(NULL);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *copy, CUstream stream)
{
	return require(copy) ?:
	       check_contexts(copy->dstContext, copy->srcContext) ?:
	       COPY_3D(copy, true, stream);
}

static CUresult prepare_side(const struct route *route, struct described described,
			     const struct extent *extent, uint64_t *shift)
{
	struct side side;
	CUresult result =
		read_side(described, extent, &side) ?: side_classify(route, &side, extent);

	if (result)
		return result;
	*shift = -side.place.address;
	result = side_find_twin(route, &side, extent);
	*shift += side.place.address;
	return result;
}

/* What to add to a side's base, for the program's own address of it. */
static uint64_t shift_back(struct host *host, struct described described,
			   const struct extent *extent)
{
	struct side side;

	if (described.type == CU_MEMORYTYPE_ARRAY || described.type == CU_MEMORYTYPE_DEVICE ||
	    read_side(described, extent, &side))
		return 0;
	return (shared_lender_of(host, side.place.address)
			?: shared_original_of(host, side.place.address)) -
	       side.place.address;
}

static void shift_sides(CUDA_MEMCPY3D *copy, uint64_t to, uint64_t from)
{
	if (copy->dstMemoryType == CU_MEMORYTYPE_HOST)
		copy->dstHost = (void *)((uintptr_t)copy->dstHost + to);
	else
		copy->dstDevice += to;
	if (copy->srcMemoryType == CU_MEMORYTYPE_HOST)
		copy->srcHost = (void *)((uintptr_t)copy->srcHost + from);
	else
		copy->srcDevice += from;
}

CUresult copy_prepare_node(const struct route *route, CUDA_MEMCPY3D *copy)
{
	struct extent extent = { copy->WidthInBytes, copy->Height, copy->Depth };
	uint64_t to, from;
	CUresult result = prepare_side(route, SIDE_OF(copy, dst), &extent, &to)
				  ?: prepare_side(route, SIDE_OF(copy, src), &extent, &from);

	if (!result)
		shift_sides(copy, to, from);
	return result;
}

static struct slice find_span(struct described described, const struct extent *extent)
{
	struct side side;

	if (described.type == CU_MEMORYTYPE_ARRAY || !extent_is_sound(extent) ||
	    read_side(described, extent, &side))
		return (struct slice){};
	return (struct slice){ side.place.address, span_of(&side.place, extent) };
}

void copy_find_spans(const CUDA_MEMCPY3D *copy, struct slice spans[2])
{
	struct extent extent = { copy->WidthInBytes, copy->Height, copy->Depth };

	spans[0] = find_span(SIDE_OF(copy, dst), &extent);
	spans[1] = find_span(SIDE_OF(copy, src), &extent);
}

/* The program may set the node again as it got it, so a host must not name other memory. */
CUresult copy_restore_node(struct host *host, CUDA_MEMCPY3D *copy)
{
	struct extent extent = { copy->WidthInBytes, copy->Height, copy->Depth };
	struct slice spans[2];

	shift_sides(copy, shift_back(host, SIDE_OF(copy, dst), &extent),
		    shift_back(host, SIDE_OF(copy, src), &extent));
	copy_find_spans(copy, spans);
	for (size_t i = 0; i < ARRAY_SIZE(spans); i++)
		if (address_owner(spans[i].start) != host && !shared_holds(host, spans[i]))
			return CUDA_ERROR_UNKNOWN;
	return CUDA_SUCCESS;
}
