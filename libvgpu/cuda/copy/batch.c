// SPDX-License-Identifier: MIT
/* A batch of copies is sent as so many copies, which the call ring batches anyway. */
#include "copy.h"
#include "cuda/util/names.h"

static CUresult check_stream(CUstream stream)
{
	struct route route = {};

	return route_stream(&route, &stream) ?: require(!route.stream->legacy);
}

static CUresult run(struct copy *copy, CUmemcpySrcAccessOrder order, CUstream stream)
{
	copy->async = true;
	copy->source_is_transient = order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
	return require(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
		       order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY)
		       ?: copy_run(copy, stream);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
			    CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
			    size_t *failed, CUstream stream)
{
	CUresult result = check_stream(stream) ?:
			  require(to && from && sizes && attributes) ?:
			  require(batch_is_divided(firsts, attribute_count, count));

	give(failed, SIZE_MAX);
	for (size_t i = 0, at = 0; i < count && !result; i++) {
		struct copy copy = { .to.place.address = to[i],
				     .from.place.address = from[i],
				     .extent = { sizes[i], 1, 1 } };

		at += at + 1 < attribute_count && firsts[at + 1] == i;
		result = run(&copy, attributes[at].srcAccessOrder, stream);
		if (result)
			give(failed, i);
	}
	return result;
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
			       CUmemcpyAttributes *attributes, size_t *firsts,
			       size_t attribute_count, CUstream stream)
{
	return cuMemcpyBatchAsync(to, from, sizes, count, attributes, firsts, attribute_count, NULL,
				  stream);
}

static size_t channel_size(CUarray_format format)
{
	switch (format) {
	case CU_AD_FORMAT_UNSIGNED_INT8:
	case CU_AD_FORMAT_SIGNED_INT8:
	case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
	case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
		return 1;
	case CU_AD_FORMAT_UNSIGNED_INT16:
	case CU_AD_FORMAT_SIGNED_INT16:
	case CU_AD_FORMAT_HALF:
	case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
	case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
		return 2;
	case CU_AD_FORMAT_UNSIGNED_INT32:
	case CU_AD_FORMAT_SIGNED_INT32:
	case CU_AD_FORMAT_FLOAT:
		return 4;
	default:
		return 0;
	}
}

/* With an array on either side, widths and offsets count its elements. */
static CUresult find_element_size(const CUmemcpy3DOperand *operand, size_t *size)
{
	CUDA_ARRAY3D_DESCRIPTOR array;
	CUresult result;

	if (operand->type != CU_MEMCPY_OPERAND_TYPE_ARRAY)
		return require(operand->type == CU_MEMCPY_OPERAND_TYPE_POINTER);
	result = cuArray3DGetDescriptor_v2(&array, operand->op.array.array);
	if (result)
		return result;
	*size = channel_size(array.Format) * array.NumChannels;
	return *size ? CUDA_SUCCESS : UNSUPPORTED("a batched copy of an array in a packed format");
}

static CUresult read_operand(const CUmemcpy3DOperand *operand, const struct extent *extent,
			     size_t element, struct place *place)
{
	const CUoffset3D *offset = &operand->op.array.offset;
	size_t rows = operand->op.ptr.layerHeight ?: extent->height;

	if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
		*place = (struct place){ .array = operand->op.array.array,
					 .address = offset->x * element,
					 .row = offset->y,
					 .layer = offset->z };
		return CUDA_SUCCESS;
	}
	place->address = operand->op.ptr.ptr;
	place->pitch = operand->op.ptr.rowLength * element ?: extent->width;
	place->layer_pitch = place->pitch * rows;
	return require(place->pitch >= extent->width && rows >= extent->height);
}

static CUresult run_3d(const CUDA_MEMCPY3D_BATCH_OP *operation, CUstream stream)
{
	const CUextent3D *extent = &operation->extent;
	struct copy copy = {};
	size_t element = 1;
	CUresult result = find_element_size(&operation->src, &element)
				  ?: find_element_size(&operation->dst, &element);

	copy.extent = (struct extent){ extent->width * element, extent->height, extent->depth };
	return result ?:
	       require(extent_is_sound(&copy.extent)) ?:
	       read_operand(&operation->src, &copy.extent, element, &copy.from.place) ?:
	       read_operand(&operation->dst, &copy.extent, element, &copy.to.place) ?:
	       run(&copy, operation->srcAccessOrder, stream);
}

CUresult cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations, size_t *failed,
			      unsigned long long flags, CUstream stream)
{
	CUresult result = check_stream(stream) ?: require(count && operations && !flags);

	give(failed, SIZE_MAX);
	for (size_t i = 0; i < count && !result; i++) {
		result = run_3d(&operations[i], stream);
		if (result)
			give(failed, i);
	}
	return result;
}

CUresult cuMemcpy3DBatchAsync_v2(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations,
				 unsigned long long flags, CUstream stream)
{
	return cuMemcpy3DBatchAsync(count, operations, NULL, flags, stream);
}
