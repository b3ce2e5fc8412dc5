// SPDX-License-Identifier: MIT
/* Tensor maps, which are opaque and so are compared with each other, and clusters. */
#include "tests/apps/conformance/conformance.h"

#define HALF CU_TENSOR_MAP_DATA_TYPE_FLOAT16
#define SWIZZLE CU_TENSOR_MAP_SWIZZLE_128B

static const cuuint64_t strides[] = { 128, 128 * 32 };
static const cuuint32_t steps[] = { 1, 1, 1 };

/* Encodes a tensor of 64 by 32 by @depth. */
typedef CUresult encoder(CUtensorMap *map, void *address, cuuint64_t depth);

static CUresult tiled(CUtensorMap *map, void *address, cuuint64_t depth)
{
	return cuTensorMapEncodeTiled(map, HALF, 3, address, (cuuint64_t[]){ 64, 32, depth },
				      strides, (cuuint32_t[]){ 64, 8, 1 }, steps, 0, SWIZZLE, 0, 0);
}

static CUresult columns(CUtensorMap *map, void *address, cuuint64_t depth)
{
	return cuTensorMapEncodeIm2col(map, HALF, 3, address, (cuuint64_t[]){ 64, 32, depth },
				       strides, (int[]){ -1 }, (int[]){ -1 }, 64, 16, steps, 0,
				       SWIZZLE, 0, 0);
}

static CUresult wide_columns(CUtensorMap *map, void *address, cuuint64_t depth)
{
	return cuTensorMapEncodeIm2colWide(map, HALF, 3, address, (cuuint64_t[]){ 64, 32, depth },
					   strides, -1, -1, 64, 16, steps, 0,
					   CU_TENSOR_MAP_IM2COL_WIDE_MODE_W, SWIZZLE, 0, 0);
}

static void check_encoder(encoder *encode)
{
	char *first = as_pointer(device_alloc(MIB)), *second = first + MIB / 2;
	CUtensorMap moved = {}, direct = {}, deeper = {};

	OK(encode(&moved, first, 4));
	OK(encode(&direct, second, 4));
	OK(encode(&deeper, second, 8));
	EXPECT(memcmp(moved.opaque, direct.opaque, sizeof(direct.opaque)));
	EXPECT(memcmp(deeper.opaque, direct.opaque, sizeof(direct.opaque)));
	OK(cuTensorMapReplaceAddress(&moved, second));
	EXPECT_BYTES(&moved, &direct, sizeof(direct));
	EXPECT_RESULT(encode(&moved, first + 1, 4), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(encode(&moved, first, 0), CUDA_ERROR_INVALID_VALUE);
	OK(encode(&moved, first, 4));
}

CASE(tensor, maps_hold_their_address_and_shape, SM_90)
{
	open_device(0);
	check_encoder(tiled);
	check_encoder(columns);
	if (device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 10)
		check_encoder(wide_columns);
}

CASE(tensor, larger_clusters_are_fewer, SM_90)
{
	CUlaunchAttribute cluster = { .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
				      .value.clusterDim = { 2, 1, 1 } };
	CUlaunchConfig config = { .gridDimX = 1024,
				  .gridDimY = 1,
				  .gridDimZ = 1,
				  .blockDimX = 256,
				  .blockDimY = 1,
				  .blockDimZ = 1,
				  .attrs = &cluster,
				  .numAttrs = 1 };
	int largest, of_two, of_four;

	open_device(0);
	NEED(CLUSTER_LAUNCH);
	OK(cuOccupancyMaxPotentialClusterSize(&largest, gpu.fill, &config));
	EXPECT_EQ(largest, 8);
	OK(cuOccupancyMaxActiveClusters(&of_two, gpu.fill, &config));
	cluster.value.clusterDim.x = 4;
	OK(cuOccupancyMaxActiveClusters(&of_four, gpu.fill, &config));
	EXPECT(0 < of_four && of_four < of_two);
	EXPECT_RESULT(cuOccupancyMaxActiveClusters(&of_two, gpu.fill, NULL),
		      CUDA_ERROR_INVALID_VALUE);
}
