// SPDX-License-Identifier: MIT
#include "tests/apps/conformance/array.h"

CUDA_ARRAY3D_DESCRIPTOR shape_of_words(size_t width, size_t height, size_t depth)
{
	return (CUDA_ARRAY3D_DESCRIPTOR){ .Width = width,
					  .Height = height,
					  .Depth = depth,
					  .Format = CU_AD_FORMAT_UNSIGNED_INT32,
					  .NumChannels = 1,
					  .Flags = CUDA_ARRAY3D_SURFACE_LDST };
}

CUarray new_array(size_t width, size_t height, size_t depth)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = shape_of_words(width, height, depth);
	CUarray array;

	OK(cuArray3DCreate(&array, &shape));
	return array;
}

CUmipmappedArray new_mipmap(size_t side, unsigned int levels)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = shape_of_words(side, side, 0);
	CUmipmappedArray mipmap;

	OK(cuMipmappedArrayCreate(&mipmap, &shape, levels));
	return mipmap;
}

static CUDA_MEMCPY3D whole(CUarray array)
{
	CUDA_ARRAY3D_DESCRIPTOR shape;

	OK(cuArray3DGetDescriptor(&shape, array));
	return (CUDA_MEMCPY3D){ .WidthInBytes = shape.Width * WORD,
				.Height = shape.Height ?: 1,
				.Depth = shape.Depth ?: 1 };
}

void write_array(CUarray array, const void *words)
{
	CUDA_MEMCPY3D copy = whole(array);

	copy.srcMemoryType = CU_MEMORYTYPE_HOST;
	copy.srcHost = words;
	copy.srcPitch = copy.WidthInBytes;
	copy.srcHeight = copy.Height;
	copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
	copy.dstArray = array;
	OK(cuMemcpy3D(&copy));
}

void read_array(CUarray array, void *words)
{
	CUDA_MEMCPY3D copy = whole(array);

	copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
	copy.srcArray = array;
	copy.dstMemoryType = CU_MEMORYTYPE_HOST;
	copy.dstHost = words;
	copy.dstPitch = copy.WidthInBytes;
	copy.dstHeight = copy.Height;
	OK(cuMemcpy3D(&copy));
}

CASE(array, keeps_its_shape, 0)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 24, 5, CU_AD_FORMAT_HALF, 2 }, found;
	CUarray array;

	open_device(0);
	OK(cuArrayCreate(&array, &shape));
	OK(cuArrayGetDescriptor(&found, array));
	EXPECT_BYTES(&found, &shape, sizeof(shape));
	OK(cuArrayDestroy(array));
}

CASE(array, linear_copies_land_at_their_offsets, 0)
{
	uint32_t sent[16], got[8], *pinned;
	CUarray first, second;
	CUdeviceptr buffer;

	open_device(0);
	first = new_array(64, 0, 0);
	second = new_array(64, 0, 0);
	buffer = device_alloc(sizeof(sent));
	randomize(sent, sizeof(sent), 1);
	OK(cuMemcpyHtoA(first, 4 * WORD, sent, 16 * WORD));
	OK(cuMemcpyAtoA(second, 20 * WORD, first, 5 * WORD, 15 * WORD));
	OK(cuMemcpyAtoD(buffer, second, 21 * WORD, 14 * WORD));
	OK(cuMemcpyDtoA(first, 40 * WORD, buffer + WORD, 13 * WORD));
	OK(cuMemcpyAtoH(got, first, 41 * WORD, sizeof(got)));
	EXPECT_BYTES(got, sent + 4, sizeof(got));

	pinned = host_alloc(PINNED, 2 * sizeof(sent));
	memcpy(pinned, sent, sizeof(sent));
	delay(gpu.side);
	OK(cuMemcpyHtoAAsync(second, 2 * WORD, pinned, sizeof(sent), gpu.side));
	OK(cuMemcpyAtoHAsync(pinned + 16, second, 3 * WORD, sizeof(got), gpu.side));
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_BYTES(pinned + 16, sent + 1, sizeof(got));
}

/* Odd sides, so that the pieces of a large transfer end inside rows and slices. */
CASE(array, a_large_volume_and_a_box_in_it_travel_whole, 0)
{
	const size_t width = 333, height = 77, depth = 51, size = width * height * depth * WORD;
	uint32_t *sent, *got, box[2][3][4];
	CUDA_MEMCPY3D copy = { .srcMemoryType = CU_MEMORYTYPE_ARRAY,
			       .srcXInBytes = 5 * WORD,
			       .srcY = 6,
			       .srcZ = 7,
			       .dstMemoryType = CU_MEMORYTYPE_HOST,
			       .dstHost = box,
			       .dstPitch = 4 * WORD,
			       .dstHeight = 3,
			       .WidthInBytes = 4 * WORD,
			       .Height = 3,
			       .Depth = 2 };

	open_device(0);
	sent = host_alloc(PAGEABLE, size);
	got = host_alloc(PINNED, size);
	randomize(sent, size, 2);
	copy.srcArray = new_array(width, height, depth);
	write_array(copy.srcArray, sent);
	read_array(copy.srcArray, got);
	EXPECT_BYTES(got, sent, size);

	OK(cuMemcpy3D(&copy));
	for (size_t z = 0; z < 2; z++)
		for (size_t y = 0; y < 3; y++)
			EXPECT_BYTES(box[z][y], sent + ((7 + z) * height + 6 + y) * width + 5,
				     4 * WORD);
}

CASE(array, levels_of_a_mipmap_are_arrays, 0)
{
	uint32_t sent[4 * 4], got[4 * 4];
	CUmipmappedArray mipmap;
	CUarray level, again;

	open_device(0);
	mipmap = new_mipmap(16, 3);
	OK(cuMipmappedArrayGetLevel(&level, mipmap, 2));
	OK(cuMipmappedArrayGetLevel(&again, mipmap, 2));
	randomize(sent, sizeof(sent), 3);
	EXPECT_EQ(whole(level).Height, 4);
	write_array(level, sent);
	read_array(again, got);
	EXPECT_BYTES(got, sent, sizeof(sent));
	EXPECT_RESULT(cuMipmappedArrayGetLevel(&level, mipmap, 3), CUDA_ERROR_INVALID_VALUE);
	OK(cuMipmappedArrayDestroy(mipmap));
}

CASE(array, a_download_comes_before_its_end, 0)
{
	const size_t count = 32 * KIB;
	uint32_t *sent, *got;
	CUarray array;

	open_device(0);
	array = new_array(count, 0, 0);
	sent = host_alloc(PINNED, count * WORD);
	got = host_alloc(PINNED, count * WORD);
	randomize(sent, count * WORD, 4);
	delay(NULL);
	OK(cuMemcpyHtoAAsync(array, 0, sent, count * WORD, NULL));
	OK(cuMemcpyAtoHAsync(got, array, 0, count * WORD, NULL));
	OK(cuArrayDestroy(array));
	OK(cuCtxSynchronize());
	EXPECT_BYTES(got, sent, count * WORD);
}

CASE(array, nv12_has_two_planes, 0)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 64, 32, CU_AD_FORMAT_NV12, 3 };
	CUarray array, plane;

	open_device(0);
	OK(cuArrayCreate(&array, &shape));
	for (unsigned int i = 0; i < 2; i++) {
		OK(cuArrayGetPlane(&plane, array, i));
		OK(cuArrayGetDescriptor(&shape, plane));
		EXPECT_BYTES(&shape,
			     (&(CUDA_ARRAY_DESCRIPTOR){ 64 >> i, 32 >> i,
							CU_AD_FORMAT_UNSIGNED_INT8, i + 1 }),
			     sizeof(shape));
	}
	EXPECT_RESULT(cuArrayGetPlane(&plane, array, 2), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuArrayGetPlane(&plane, new_array(8, 8, 0), 0), CUDA_ERROR_INVALID_VALUE);
	OK(cuArrayDestroy(array));
}

/* Says how to map an array onto a new tile pool, on the last device opened. */
static CUarrayMapInfo onto_new_pool(const CUDA_ARRAY_MEMORY_REQUIREMENTS *needs)
{
	CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					   .location = { CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal },
					   .allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL };
	CUarrayMapInfo info = { .memOperationType = CU_MEM_OPERATION_TYPE_MAP,
				.offset = needs->alignment,
				.deviceBitMask = 1U << gpu.ordinal };
	size_t page;

	OK(cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	OK(cuMemCreate(&info.memHandle.memHandle, ALIGN_UP(info.offset + needs->size, page),
		       &properties, 0));
	return info;
}

static void expect_same_memory(CUarray first, CUarray second)
{
	uint32_t sent[64 * 64], got[64 * 64];

	OK(cuStreamSynchronize(gpu.side));
	randomize(sent, sizeof(sent), 5);
	write_array(first, sent);
	read_array(second, got);
	EXPECT_BYTES(got, sent, sizeof(sent));
}

CASE(array, deferred_ones_share_a_tile_pool, TWO_DEVICES)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = shape_of_words(64, 64, 0);
	CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
	CUarrayMapInfo maps[2];
	CUarray arrays[2];

	open_device(1);
	NEED(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED);
	shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
	OK(cuArray3DCreate(&arrays[0], &shape));
	OK(cuArray3DCreate(&arrays[1], &shape));
	EXPECT_RESULT(cuArrayGetMemoryRequirements(&needs, new_array(8, 8, 0), 1),
		      CUDA_ERROR_INVALID_VALUE);
	OK(cuArrayGetMemoryRequirements(&needs, arrays[0], 1));
	EXPECT(needs.size >= 64 * 64 * WORD);

	maps[0] = maps[1] = onto_new_pool(&needs);
	for (int i = 0; i < 2; i++) {
		maps[i].resourceType = CU_RESOURCE_TYPE_ARRAY;
		maps[i].resource.array = arrays[i];
	}
	OK(cuMemMapArrayAsync(maps, 2, gpu.side));
	expect_same_memory(arrays[0], arrays[1]);
	maps[0].deviceBitMask = 3;
	EXPECT_RESULT(cuMemMapArrayAsync(maps, 1, gpu.side), CUDA_ERROR_INVALID_VALUE);
	maps[0].deviceBitMask = 0;
	EXPECT_RESULT(cuMemMapArrayAsync(maps, 1, gpu.side), CUDA_ERROR_INVALID_VALUE);
}

CASE(array, deferred_mipmaps_share_a_tile_pool, 0)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = shape_of_words(128, 128, 0);
	CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
	CUmipmappedArray mipmaps[2];
	CUarrayMapInfo map;
	CUarray levels[2];

	open_device(0);
	NEED(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED);
	shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
	OK(cuMipmappedArrayCreate(&mipmaps[0], &shape, 2));
	OK(cuMipmappedArrayCreate(&mipmaps[1], &shape, 2));
	OK(cuMipmappedArrayGetMemoryRequirements(&needs, mipmaps[0], 0));
	EXPECT(needs.size >= (128 * 128 + 64 * 64) * WORD);

	map = onto_new_pool(&needs);
	map.resourceType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
	for (int i = 0; i < 2; i++) {
		map.resource.mipmap = mipmaps[i];
		OK(cuMemMapArrayAsync(&map, 1, gpu.side));
		OK(cuMipmappedArrayGetLevel(&levels[i], mipmaps[i], 1));
	}
	expect_same_memory(levels[0], levels[1]);
}

CASE(array, bad_arguments_are_refused, 0)
{
	CUDA_ARRAY_DESCRIPTOR three_channels = { 8, 8, CU_AD_FORMAT_FLOAT, 3 };
	uint32_t words[16] = {};
	CUarray array;

	open_device(0);
	EXPECT_RESULT(cuArrayCreate(&array, &three_channels), CUDA_ERROR_INVALID_VALUE);
	array = new_array(16, 0, 0);
	EXPECT_RESULT(cuMemcpyHtoA(array, WORD, words, sizeof(words)), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpyAtoH(words, array, WORD, sizeof(words)), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpyAtoD(device_alloc(MIB), array, 0, MIB), CUDA_ERROR_INVALID_VALUE);
	OK(cuMemcpyHtoA(array, 0, words, sizeof(words)));
	expect_usable();
}

CASE(array, a_destroyed_one_is_refused, VGPU_ONLY)
{
	CUDA_ARRAY3D_DESCRIPTOR shape;
	CUmipmappedArray mipmap;
	CUarray array, level;
	CUcontext context;
	uint32_t word = 0;

	open_device(0);
	array = new_array(16, 0, 0);
	OK(cuArrayDestroy(array));
	EXPECT_RESULT(cuArrayDestroy(array), CUDA_ERROR_INVALID_HANDLE);
	EXPECT_RESULT(cuMemcpyHtoA(array, 0, &word, WORD), CUDA_ERROR_INVALID_HANDLE);

	mipmap = new_mipmap(16, 2);
	OK(cuMipmappedArrayGetLevel(&level, mipmap, 1));
	OK(cuMipmappedArrayDestroy(mipmap));
	EXPECT_RESULT(cuArray3DGetDescriptor(&shape, level), CUDA_ERROR_INVALID_HANDLE);

	OK(cuCtxCreate(&context, NULL, 0, 0));
	array = new_array(16, 0, 0);
	OK(cuCtxDestroy(context));
	EXPECT_RESULT(cuArray3DGetDescriptor(&shape, array), CUDA_ERROR_INVALID_HANDLE);
	expect_usable();
}
