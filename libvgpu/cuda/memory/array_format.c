// SPDX-License-Identifier: MIT
/*
 * Copies that count an array's elements read so many times its format's size from the program. So
 * the format is the one that the program gave, whatever the host says later.
 */
#include "api/calls.h"
#include "api/remote.h"
#include "cuda/objects/registry.h"

#define MAX_CHANNELS 4

/* That of a plane is the driver's choice, and only bounded. */
static CUresult recall(CUarray array, CUarray_format *type, unsigned int *channels)
{
	struct entry_key key = handle_key((uintptr_t)array);
	struct cuMipmappedArrayGetLevel_request level;
	struct cuMipmappedArrayCreate_request mipmap;
	struct cuArray3DCreate_v2_request deep;
	struct cuArrayCreate_v2_request flat;

	if (registry_read(key, CALL_cuMipmappedArrayGetLevel, &level, sizeof(level)))
		key = handle_key((uintptr_t)level.hMipmappedArray);

	if (registry_read(key, CALL_cuArrayCreate_v2, &flat, sizeof(flat))) {
		*type = flat.pAllocateArray.Format;
		*channels = flat.pAllocateArray.NumChannels;
	} else if (registry_read(key, CALL_cuArray3DCreate_v2, &deep, sizeof(deep))) {
		*type = deep.pAllocateArray.Format;
		*channels = deep.pAllocateArray.NumChannels;
	} else if (registry_read(key, CALL_cuMipmappedArrayCreate, &mipmap, sizeof(mipmap))) {
		*type = mipmap.pMipmappedArrayDesc.Format;
		*channels = mipmap.pMipmappedArrayDesc.NumChannels;
	} else {
		*channels = MIN(*channels, MAX_CHANNELS);
	}
	return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(array && shape) ?:
	       remote_cuArrayCreate_v2(&route, array, shape);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(array && shape) ?:
	       remote_cuArray3DCreate_v2(&route, array, shape);
}

CUresult cuArrayDestroy(CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array)
		       ?: remote_cuArrayDestroy(&route, array);
}

CUresult cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR *shape, CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array) ?:
	       require(shape) ?:
	       remote_cuArrayGetDescriptor_v2(&route, shape, array) ?:
	       recall(array, &shape->Format, &shape->NumChannels);
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array) ?:
	       require(shape) ?:
	       remote_cuArray3DGetDescriptor_v2(&route, shape, array) ?:
	       recall(array, &shape->Format, &shape->NumChannels);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape,
				unsigned int level_count)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(mipmap && shape) ?:
	       remote_cuMipmappedArrayCreate(&route, mipmap, shape, level_count);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap)
{
	struct route route = {};

	return route_named(&route, HANDLE_MIPMAP, (uintptr_t)mipmap)
		       ?: remote_cuMipmappedArrayDestroy(&route, mipmap);
}

/* Another array would keep its own record, and so its own format. */
static CUresult check_level(CUmipmappedArray mipmap, CUarray level)
{
	uint64_t owner = registry_find(handle_key((uintptr_t)level)).owner;

	return owner == (uintptr_t)mipmap ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult cuMipmappedArrayGetLevel(CUarray *array, CUmipmappedArray mipmap, unsigned int level)
{
	struct route route = {};

	return route_named(&route, HANDLE_MIPMAP, (uintptr_t)mipmap) ?:
	       require(array) ?:
	       remote_cuMipmappedArrayGetLevel(&route, array, mipmap, level) ?:
	       check_level(mipmap, *array);
}
