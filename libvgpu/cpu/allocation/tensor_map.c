// SPDX-License-Identifier: MIT
/* Tensor maps need compute capability 9.0, so only a dry run makes them, and nothing reads them. */
#include "cpu/device/device.h"

#define MAX_RANK 5
#define MAP_ALIGNMENT 64
#define MAP_MAGIC 0x70616d74

struct tensor {
	uint32_t magic;
	CUtensorMapDataType type;
	uint32_t rank;
	CUtensorMapInterleave interleave;
	uintptr_t address;
	uint64_t sizes[MAX_RANK];
	uint64_t strides[MAX_RANK - 1];
};

_Static_assert(sizeof(struct tensor) <= sizeof(CUtensorMap), "a tensor fits in its map");

static size_t alignment_of(const struct tensor *tensor)
{
	return tensor->interleave == CU_TENSOR_MAP_INTERLEAVE_32B ||
			       tensor->type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B
		       ? 32
		       : 16;
}

static CUresult check_map(const CUtensorMap *map)
{
	if (!cpu_has_clusters())
		return CUDA_ERROR_NOT_SUPPORTED;
	return map && (uintptr_t)map % MAP_ALIGNMENT == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Checks what all kinds of map have in common, and stores it. */
static CUresult encode(CUtensorMap *map, struct tensor tensor, const cuuint64_t *sizes,
		       const cuuint64_t *strides, const cuuint32_t *steps, bool rest_is_valid)
{
	TRY(check_map(map));
	if (!rest_is_valid || !tensor.rank || tensor.rank > MAX_RANK || !sizes || !steps ||
	    (tensor.rank > 1 && !strides) || tensor.type > CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B ||
	    tensor.interleave > CU_TENSOR_MAP_INTERLEAVE_32B ||
	    (tensor.interleave && tensor.rank < 3) || tensor.address % alignment_of(&tensor))
		return CUDA_ERROR_INVALID_VALUE;
	for (uint32_t i = 0; i < tensor.rank; i++) {
		if (!sizes[i] || sizes[i] > 1ULL << 32 || !steps[i] || steps[i] > 8 ||
		    (i && (strides[i - 1] % alignment_of(&tensor) || strides[i - 1] >= 1ULL << 40)))
			return CUDA_ERROR_INVALID_VALUE;
		tensor.sizes[i] = sizes[i];
		if (i)
			tensor.strides[i - 1] = strides[i - 1];
	}
	tensor.magic = MAP_MAGIC;
	memcpy(memset(map, 0, sizeof(*map)), &tensor, sizeof(tensor));
	return CUDA_SUCCESS;
}

static bool are_options(CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
			CUtensorMapFloatOOBfill fill)
{
	return swizzle <= CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B &&
	       promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
	       fill <= CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA;
}

static bool is_column(cuuint32_t rank, cuuint32_t channels, cuuint32_t pixels)
{
	return rank >= 3 && channels <= 256 && pixels <= 1024;
}

#define TENSOR(type_, rank_, address_, interleave_)                                                \
	((struct tensor){ .type = (type_),                                                         \
			  .rank = (rank_),                                                         \
			  .address = (uintptr_t)(address_),                                        \
			  .interleave = (interleave_) })

CALL(cuTensorMapEncodeTiled, NEEDS_CONTEXT, CUtensorMap *map, CUtensorMapDataType type,
     cuuint32_t rank, void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
     const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
	bool valid = box && rank <= MAX_RANK && are_options(swizzle, promotion, fill);

	for (uint32_t i = 0; valid && i < rank; i++)
		valid = box[i] && box[i] <= 256;
	return encode(map, TENSOR(type, rank, address, interleave), sizes, strides, steps, valid);
}

CALL(cuTensorMapEncodeIm2col, NEEDS_CONTEXT, CUtensorMap *map, CUtensorMapDataType type,
     cuuint32_t rank, void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
     const int *lower, const int *upper, cuuint32_t channels, cuuint32_t pixels,
     const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
     CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
	bool valid = lower && upper && is_column(rank, channels, pixels) &&
		     are_options(swizzle, promotion, fill);

	return encode(map, TENSOR(type, rank, address, interleave), sizes, strides, steps, valid);
}

CALL(cuTensorMapEncodeIm2colWide, NEEDS_CONTEXT, CUtensorMap *map, CUtensorMapDataType type,
     cuuint32_t rank, void *address, const cuuint64_t *sizes, const cuuint64_t *strides, int lower,
     int upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
     CUtensorMapInterleave interleave, CUtensorMapIm2ColWideMode mode, CUtensorMapSwizzle swizzle,
     CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
	bool valid = mode <= CU_TENSOR_MAP_IM2COL_WIDE_MODE_W128 &&
		     is_column(rank, channels, pixels) && are_options(swizzle, promotion, fill);

	if (cpu_settings.sm < 100)
		return CUDA_ERROR_NOT_SUPPORTED;
	return encode(map, TENSOR(type, rank, address, interleave), sizes, strides, steps, valid);
}

CALL(cuTensorMapReplaceAddress, NEEDS_CONTEXT, CUtensorMap *map, void *address)
{
	struct tensor tensor;

	TRY(check_map(map));
	memcpy(&tensor, map, sizeof(tensor));
	tensor.address = (uintptr_t)address;
	if (tensor.magic != MAP_MAGIC || tensor.address % alignment_of(&tensor))
		return CUDA_ERROR_INVALID_VALUE;
	memcpy(map, &tensor, sizeof(tensor));
	return CUDA_SUCCESS;
}
