// SPDX-License-Identifier: MIT
/* Stream-ordered allocation. */
#include <string.h>

#include "allocation.h"
#include "api/remote.h"
#include "capture.h"
#include "stream.h"

static CUresult note(const struct route *route, CUdeviceptr address, size_t size)
{
	bool captured = stream_is_capturing(route);
	CUresult result = size ? memory_adopt(route->context->device, address, size,
					      captured ? MEMORY_OF_GRAPH : MEMORY_POOLED)
			       : CUDA_SUCCESS;

	if (result)
		remote_cuMemFreeAsync(route, address, stream_remote(route->stream));
	return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	struct route route = {};

	return route_stream(&route, &stream) ?:
	       require(address) ?:
	       remote_cuMemAllocAsync(&route, address, size, stream) ?:
	       note(&route, *address, size);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
				 CUstream stream)
{
	struct route route = {};

	return route_stream(&route, &stream) ?:
	       require(address && pool) ?:
	       remote_cuMemAllocFromPoolAsync(&route, address, size, pool, stream) ?:
	       note(&route, *address, size);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	struct allocation found;
	struct route route = {};
	CUresult result = route_stream(&route, &stream);

	if (result || !address)
		return result;
	if (!allocation_find(address, 1, &found) || !is_on_device(found.kind) ||
	    found.device->host != route.host)
		return CUDA_ERROR_INVALID_VALUE;

	/* A graph's memory comes back at its next launch, so it stays in the map. */
	if (found.kind == MEMORY_OF_GRAPH || stream_is_capturing(&route))
		return remote_cuMemFreeAsync(&route, address, stream);
	if (found.kind != MEMORY_POOLED)
		return stream_synchronize(&route) ?: cuMemFree_v2(address);
	return require(allocation_take(address, MEMORY_POOLED, &found))
		       ?: remote_cuMemFreeAsync(&route, address, stream);
}

static size_t size_of(CUmemPool_attribute attribute)
{
	return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	struct route route = {};
	uint64_t wide = 0;
	CUresult result = route_named(&route, HANDLE_POOL, (uintptr_t)pool)
				  ?: require(value && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);

	if (result)
		return result;
	memcpy(&wide, value, size_of(attribute));
	return remote_cuMemPoolSetAttribute(&route, pool, attribute, &wide);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	struct route route = {};
	uint64_t wide;
	CUresult result = route_named(&route, HANDLE_POOL, (uintptr_t)pool) ?:
			  require(value) ?:
			  remote_cuMemPoolGetAttribute(&route, pool, attribute, &wide);

	if (!result)
		memcpy(value, &wide, size_of(attribute));
	return result;
}
