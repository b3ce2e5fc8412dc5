// SPDX-License-Identifier: MIT
/* Device memory. */
#include "address.h"
#include "allocation.h"
#include "api/remote.h"
#include "base/log.h"
#include "call.h"
#include "names.h"

#define MAX_CLASHES 8

static CUresult free_remotely(const struct route *route, CUdeviceptr address)
{
	struct free_request request = { .address = address };

	return call_wait(route, &(struct call){ .number = OP_FREE,
						.request = { { &request, sizeof(request) } } });
}

/* An allocation whose addresses are taken here is kept meanwhile, so that the next lands elsewhere. */
static CUresult allocate_clear_of_others(const struct route *route,
					 struct allocation_request *request,
					 struct allocation_reply *reply)
{
	struct call call = { .number = OP_ALLOCATE,
			     .request = { { request, sizeof(*request) } },
			     .reply = reply,
			     .reply_size = sizeof(*reply) };
	CUdeviceptr clashes[MAX_CLASHES];
	unsigned int count = 0;
	CUresult result;

	while (!(result = call_wait(route, &call)) &&
	       !address_claim(route->host, reply->address, reply->pitch * (request->rows ?: 1))) {
		clashes[count++] = reply->address;
		if (count == MAX_CLASHES) {
			vgpu_log("%s keeps allocating at addresses that this process uses; start the program again",
				 route->host->connection.name);
			result = CUDA_ERROR_OUT_OF_MEMORY;
			break;
		}
	}
	while (count)
		free_remotely(route, clashes[--count]);
	return result;
}

static CUresult allocate(struct allocation_request request, CUdeviceptr *address, size_t *pitch)
{
	struct allocation_reply reply;
	struct route route = {};
	CUresult result = route_current(&route) ?:
			  require(address && pitch && request.size) ?:
			  allocate_clear_of_others(&route, &request, &reply);

	if (result)
		return result;
	result = allocation_add((struct allocation){ .start = reply.address,
						     .size = reply.pitch * (request.rows ?: 1),
						     .kind = MEMORY_DEVICE,
						     .context = route.context });
	if (result) {
		free_remotely(&route, reply.address);
		return result;
	}
	*address = reply.address;
	*pitch = reply.pitch;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	return allocate((struct allocation_request){ .size = size }, address, &size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
			    unsigned int element)
{
	struct allocation_request request = { .size = height ? width : 0,
					      .rows = height,
					      .element = element };

	return allocate(request, address, pitch);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	struct allocation allocation;
	struct route route = {};
	CUresult result = library_ready();

	if (result || !address)
		return result ?: route_current(&route);

	/* Forgotten first: once it is free, another thread may be given the same address. */
	return require(allocation_take(address, MEMORY_DEVICE, &allocation)) ?:
	       route_into(&route, allocation.context) ?:
	       free_remotely(&route, address);
}

/* Such as the address of a variable, taken by a kernel. */
static CUresult ask_host(const struct route *route, uint64_t address, struct allocation *found)
{
	CUdeviceptr start;
	CUresult result;

	*found = (struct allocation){ .kind = MEMORY_VARIABLE, .context = route->context };
	result = remote_cuMemGetAddressRange_v2(route, &start, &found->size, address);
	if (result)
		return result == CUDA_ERROR_NOT_FOUND ? CUDA_ERROR_INVALID_VALUE : result;
	found->start = start;
	return CUDA_SUCCESS;
}

CUresult memory_classify(const struct route *route, uint64_t address, uint64_t size,
			 struct allocation *found)
{
	struct slice pinned = address_pinned_slice();

	if (!allocation_find(address, 1, found)) {
		struct host *host = address_owner(address);
		CUresult result;

		*found = (struct allocation){ .kind = MEMORY_PAGEABLE };
		if (!host)
			return require(address && address - pinned.start >= pinned.size);
		result = require(host == route->host) ?: ask_host(route, address, found);
		if (result)
			return result;
	}

	if (size <= found->size - (address - found->start))
		return CUDA_SUCCESS;
	if (found->kind != MEMORY_REGISTERED)
		return CUDA_ERROR_INVALID_VALUE;
	found->kind = MEMORY_PAGEABLE;
	return CUDA_SUCCESS;
}

CUresult route_memory(struct route *route, CUdeviceptr address, size_t size)
{
	struct allocation found;
	CUresult result = memory_classify(route, address, size, &found) ?:
			  require(found.kind != MEMORY_PAGEABLE && !(address % size));

	if (!result && !is_on_device(found.kind))
		return UNSUPPORTED("a stream operation on host memory");
	return result ?: require(found.context->device->host == route->host);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
	struct allocation found;
	struct route route = {};
	CUresult result = route_current(&route);

	if (result)
		return result;
	if (memory_classify(&route, address, 1, &found) || found.kind == MEMORY_PAGEABLE)
		return CUDA_ERROR_NOT_FOUND;
	if (start)
		*start = found.start;
	if (size)
		*size = found.size;
	return CUDA_SUCCESS;
}
