// SPDX-License-Identifier: MIT
#include "driver.h"
#include "piece.h"

static CUresult copy_bytes(enum direction direction, CUdeviceptr device, void *host, size_t size,
			   CUstream stream)
{
	return direction == UPLOAD ? driver.cuMemcpyHtoDAsync_v2(device, host, size, stream) :
				     driver.cuMemcpyDtoHAsync_v2(host, device, size, stream);
}

static CUresult copy_rows(const struct copy_request *copy, enum direction direction,
			  CUdeviceptr device, void *host, size_t rows, CUstream stream)
{
	bool upload = direction == UPLOAD;
	CUDA_MEMCPY2D rectangle = {
		.srcMemoryType = upload ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.srcHost = host,
		.srcDevice = device,
		.srcPitch = upload ? copy->extent.width : copy->device.pitch,
		.dstMemoryType = upload ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
		.dstHost = host,
		.dstDevice = device,
		.dstPitch = upload ? copy->device.pitch : copy->extent.width,
		.WidthInBytes = copy->extent.width,
		.Height = rows,
	};

	return driver.cuMemcpy2DAsync_v2(&rectangle, stream);
}

CUresult piece_copy(const struct copy_request *copy, enum direction direction, uint64_t chunk,
		    void *buffer, CUstream stream)
{
	const struct extent *extent = &copy->extent;
	uint64_t offset = chunk * CHUNK_SIZE;
	uint64_t end = MIN(offset + CHUNK_SIZE, extent_size(extent));
	CUresult result = CUDA_SUCCESS;

	if (place_is_contiguous(&copy->device, extent))
		return copy_bytes(direction, copy->device.address + offset, buffer, end - offset,
				  stream);

	/* A chunk may start and end within a row, and span layers. */
	for (char *host = buffer; offset < end && !result;) {
		CUdeviceptr device = place_address(&copy->device, extent, offset);
		uint64_t column = offset % extent->width;
		uint64_t rows = MIN((end - offset) / extent->width,
				    extent->height - offset / extent->width % extent->height);
		uint64_t size = MIN(extent->width - column, end - offset);

		if (column || rows < 2) {
			result = copy_bytes(direction, device, host, size, stream);
		} else {
			size = rows * extent->width;
			result = copy_rows(copy, direction, device, host, rows, stream);
		}
		host += size;
		offset += size;
	}
	return result;
}
