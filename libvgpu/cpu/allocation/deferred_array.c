// SPDX-License-Identifier: MIT
/* Arrays that are mapped onto a tile pool. Until then, and afterwards, one has pages of its own. */
#include <sys/mman.h>

#include "cpu/memory/memory.h"

#define TILE_SIZE (64 * KIB)

struct levels {
	struct cpu_array *arrays[PTX_MAX_TEXTURE_LEVELS];
	size_t count;
	size_t size;
};

static size_t size_in_pages(const struct cpu_array *array)
{
	return ALIGN_UP(array->memory->size, CPU_PAGE_SIZE);
}

static CUresult add_level(struct levels *levels, struct cpu_array *array)
{
	if (!(array->descriptor.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING))
		return CUDA_ERROR_INVALID_VALUE;
	levels->arrays[levels->count++] = array;
	levels->size += size_in_pages(array);
	return CUDA_SUCCESS;
}

static CUresult find_levels(struct levels *levels, CUresourcetype type, const void *handle)
{
	const struct cpu_object *mipmap = cpu_lookup(&cpu_mipmap_class, handle);
	struct cpu_array *array = cpu_lookup(&cpu_array_class, handle);

	*levels = (struct levels){ 0 };
	if (type == CU_RESOURCE_TYPE_ARRAY && array && !array->is_part)
		return add_level(levels, array);
	if (type != CU_RESOURCE_TYPE_MIPMAPPED_ARRAY || !mipmap)
		return CUDA_ERROR_INVALID_VALUE;
	for_each_item(array, &mipmap->uses)
		TRY(add_level(levels, array));
	return CUDA_SUCCESS;
}

static CUresult measure(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUresourcetype type,
			const void *handle, CUdevice ordinal)
{
	struct cpu_device *device;
	struct levels levels;

	TRY(cpu_device_get(&device, ordinal));
	TRY(find_levels(&levels, type, handle));
	return ANSWER(needs,
		      ((CUDA_ARRAY_MEMORY_REQUIREMENTS){ .size = ALIGN_UP(levels.size, TILE_SIZE),
							 .alignment = TILE_SIZE }));
}

CALL(cuArrayGetMemoryRequirements, NEEDS_INIT, CUDA_ARRAY_MEMORY_REQUIREMENTS *needs,
     CUarray handle, CUdevice ordinal)
{
	return measure(needs, CU_RESOURCE_TYPE_ARRAY, handle, ordinal);
}

CALL(cuMipmappedArrayGetMemoryRequirements, NEEDS_INIT, CUDA_ARRAY_MEMORY_REQUIREMENTS *needs,
     CUmipmappedArray handle, CUdevice ordinal)
{
	return measure(needs, CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, handle, ordinal);
}

/* Puts the shared @pages under the array, or else new ones. */
static bool move_onto(const struct cpu_array *array, char *pages)
{
	size_t size = size_in_pages(array);
	void *place = array->memory->host;

	if (pages)
		return mremap(pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) != MAP_FAILED;
	return mmap(place, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		    -1, 0) != MAP_FAILED;
}

static CUresult apply(const CUarrayMapInfo *info, int ordinal)
{
	bool maps = info->memOperationType == CU_MEM_OPERATION_TYPE_MAP;
	struct levels levels;
	char *pages;

	TRY(find_levels(&levels, info->resourceType, info->resource.array));
	pages = maps ? cpu_tile_pool_pages(info->memHandle.memHandle, info->offset, levels.size)
		     : NULL;
	if (info->deviceBitMask != 1ULL << ordinal || info->flags || info->offset % TILE_SIZE ||
	    (maps ? !pages : info->memOperationType != CU_MEM_OPERATION_TYPE_UNMAP))
		return CUDA_ERROR_INVALID_VALUE;

	for (size_t i = 0; i < levels.count; i++) {
		if (!move_onto(levels.arrays[i], pages))
			return CUDA_ERROR_OUT_OF_MEMORY;
		if (pages)
			pages += size_in_pages(levels.arrays[i]);
	}
	return CUDA_SUCCESS;
}

/* It keeps its place in the stream by waiting for it. */
CALL(cuMemMapArrayAsync, NEEDS_NO_CAPTURE, CUarrayMapInfo *list, unsigned int count,
     CUstream handle)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_get(&stream, handle));
	if (!list)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_stream_finish(stream));
	for (unsigned int i = 0; i < count; i++)
		TRY(apply(&list[i], stream->object.context->device->ordinal));
	return CUDA_SUCCESS;
}
