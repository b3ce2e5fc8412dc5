// SPDX-License-Identifier: MIT
/* A tensor map is plain bytes, but only the host's driver can write them. */
#include "cuda/call/call.h"
#include "cuda/shared/shared.h"

#define TAKE(field, source, count) memcpy(field, source, (count) * sizeof((field)[0]))

static CUresult encode(CUtensorMap *map, struct tensor_map_request *request)
{
	struct call call = { .number = OP_TENSOR_MAP,
			     .request = { { request, sizeof(*request) } },
			     .reply = map,
			     .reply_size = sizeof(*map) };
	struct route route = {};

	return route_current(&route) ?:
	       require(map && !((uintptr_t)map % 64)) ?:
	       shared_map_mentioned(&route, &request->address, sizeof(request->address)) ?:
	       call_cached(&route, &call);
}

static CUresult take_shape(struct tensor_map_request *request, const cuuint64_t *dimensions,
			   const cuuint64_t *strides, const cuuint32_t *element_strides)
{
	uint32_t rank = request->rank;

	if (!rank || rank > TENSOR_MAX_RANK || !dimensions || (!strides && rank > 1) ||
	    !element_strides)
		return CUDA_ERROR_INVALID_VALUE;
	TAKE(request->dimensions, dimensions, rank);
	TAKE(request->element_strides, element_strides, rank);
	if (strides)
		TAKE(request->strides, strides, rank - 1);
	return CUDA_SUCCESS;
}

#define REQUEST(...)                                                                               \
	{                                                                                          \
		.address = (uintptr_t)address, .type = type, .rank = rank,                         \
		.interleave = interleave, .swizzle = swizzle, .promotion = promotion,              \
		.fill = fill, __VA_ARGS__                                                          \
	}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
				void *address, const cuuint64_t *dimensions,
				const cuuint64_t *strides, const cuuint32_t *box,
				const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
				CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
				CUtensorMapFloatOOBfill fill)
{
	struct tensor_map_request request = REQUEST(.form = TENSOR_TILED);
	CUresult result =
		require(box) ?: take_shape(&request, dimensions, strides, element_strides);

	if (result)
		return result;
	TAKE(request.box, box, rank);
	return encode(map, &request);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
				 void *address, const cuuint64_t *dimensions,
				 const cuuint64_t *strides, const int *lower_corner,
				 const int *upper_corner, cuuint32_t channels, cuuint32_t pixels,
				 const cuuint32_t *element_strides,
				 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
				 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
	struct tensor_map_request request =
		REQUEST(.form = TENSOR_IM2COL, .channels = channels, .pixels = pixels);
	CUresult result = require(lower_corner && upper_corner && rank > 2)
				  ?: take_shape(&request, dimensions, strides, element_strides);

	if (result)
		return result;
	TAKE(request.lower_corner, lower_corner, rank - 2);
	TAKE(request.upper_corner, upper_corner, rank - 2);
	return encode(map, &request);
}

CUresult cuTensorMapEncodeIm2colWide(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
				     void *address, const cuuint64_t *dimensions,
				     const cuuint64_t *strides, int lower_corner, int upper_corner,
				     cuuint32_t channels, cuuint32_t pixels,
				     const cuuint32_t *element_strides,
				     CUtensorMapInterleave interleave,
				     CUtensorMapIm2ColWideMode mode, CUtensorMapSwizzle swizzle,
				     CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
	struct tensor_map_request request =
		REQUEST(.form = TENSOR_IM2COL_WIDE, .channels = channels, .pixels = pixels,
			.wide_mode = mode, .lower_corner = { lower_corner },
			.upper_corner = { upper_corner });

	return take_shape(&request, dimensions, strides, element_strides) ?: encode(map, &request);
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address)
{
	struct tensor_map_request request = { .form = TENSOR_MOVED, .address = (uintptr_t)address };

	if (map)
		memcpy(request.old_map, map, sizeof(*map));
	return encode(map, &request);
}
