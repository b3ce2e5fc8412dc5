// SPDX-License-Identifier: MIT
#include "piece.h"
#include "tools/vgpud/worker/driver/driver.h"

static CUresult copy_box(enum direction direction, const struct place *device, void *host,
			 const struct extent *extent, CUstream stream)
{
	struct place packed = { .address = (uintptr_t)host };
	/* As a unified address, it could be any memory of this process. */
	CUmemorytype type = device->array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE;
	CUDA_MEMCPY3D box;

	if (place_is_contiguous(device, extent) && direction == UPLOAD)
		return driver.cuMemcpyHtoDAsync_v2(device->address, host, extent_size(extent),
						   stream);
	if (place_is_contiguous(device, extent))
		return driver.cuMemcpyDtoHAsync_v2(host, device->address, extent_size(extent),
						   stream);

	if (direction == UPLOAD) {
		box = place_describe_copy(device, &packed, extent);
		box.srcMemoryType = CU_MEMORYTYPE_HOST;
		box.srcHost = host;
		box.dstMemoryType = type;
	} else {
		box = place_describe_copy(&packed, device, extent);
		box.dstMemoryType = CU_MEMORYTYPE_HOST;
		box.dstHost = host;
		box.srcMemoryType = type;
	}
	return driver.cuMemcpy3DAsync_v2(&box, stream);
}

CUresult piece_copy(const struct copy_request *copy, enum direction direction, uint64_t chunk,
		    void *buffer, CUstream stream)
{
	struct extent whole = copy->extent;
	uint64_t start = chunk * CHUNK_SIZE, end = MIN(start + CHUNK_SIZE, extent_size(&whole));
	CUresult result = CUDA_SUCCESS;

	if (place_is_contiguous(&copy->device, &whole))
		whole = (struct extent){ extent_size(&whole), 1, 1 };

	for (uint64_t offset = start; offset < end && !result;) {
		struct place device = place_at(&copy->device, &whole, offset);
		struct extent box = extent_next_box(&whole, offset, end - offset);

		result = copy_box(direction, &device, (char *)buffer + (offset - start), &box,
				  stream);
		offset += extent_size(&box);
	}
	return result;
}
