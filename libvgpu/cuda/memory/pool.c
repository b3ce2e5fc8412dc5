// SPDX-License-Identifier: MIT
/* Stream-ordered allocation. */
#include <string.h>

#include "api/remote.h"
#include "cuda/call/capturing.h"
#include "cuda/stream/stream.h"
#include "cuda/util/names.h"
#include "memory.h"

static CUresult note(const struct route *route, CUdeviceptr address, size_t size, CUmemoryPool pool)
{
	struct allocation allocation = {
		.start = address,
		.size = size,
		.kind = stream_is_capturing(route) ? MEMORY_OF_GRAPH : MEMORY_POOLED,
		.device = route->context->device,
		.pool = (uintptr_t)pool,
	};
	CUresult result = size ? memory_record(allocation) : CUDA_SUCCESS;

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
	       note(&route, *address, size, NULL);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
				 CUstream stream)
{
	struct route route = {};

	return route_stream(&route, &stream) ?:
	       require(address && pool) ?:
	       remote_cuMemAllocFromPoolAsync(&route, address, size, pool, stream) ?:
	       note(&route, *address, size, pool);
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

CUresult route_new_memory(struct route *route, const CUmemLocation *location,
			  CUmemAllocationType type)
{
	CUresult result = route_location(route, location);

	if (result)
		return result;
	if (type == CU_MEM_ALLOCATION_TYPE_MANAGED ||
	    (location->type >= CU_MEM_LOCATION_TYPE_HOST &&
	     location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT))
		return UNSUPPORTED("host or managed memory from a pool or from cuMemCreate");
	return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	struct route route = {};

	return library_ready() ?: require(pool && properties) ?: route_new_memory(&route, &properties->location, properties->allocType) ?: remote_cuMemPoolCreate(&route, pool, properties);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
				CUmemAllocationType type)
{
	struct route route = {};

	return library_ready() ?: require(pool && location) ?: route_new_memory(&route, location, type) ?: remote_cuMemGetDefaultMemPool(&route, pool, location, type);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
	struct route route = {};

	return library_ready() ?: require(pool && location) ?: route_new_memory(&route, location, type) ?: remote_cuMemGetMemPool(&route, pool, location, type);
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
