// SPDX-License-Identifier: MIT
/* Hints about managed memory, which is the driver's own on its host and has a twin here. */
#include "allocation.h"
#include "api/remote.h"
#include "copy.h"
#include "stream.h"

static CUresult find_managed(const struct route *route, CUdeviceptr address, size_t size)
{
	struct allocation found;

	return memory_classify(route, address, size, &found)
		       ?: require(found.kind == MEMORY_MANAGED &&
				  found.device->host == route->host);
}

CUresult cuStreamAttachMemAsync(CUstream stream, CUdeviceptr address, size_t size,
				unsigned int flags)
{
	struct route route = {};
	CUresult result = route_stream(&route, &stream) ?:
			  find_managed(&route, address, size) ?:
			  remote_cuStreamAttachMemAsync(&route, stream, address, size, flags);

	if (!result)
		share_attach(route.host, address, flags != CU_MEM_ATTACH_GLOBAL);
	return result;
}

static CUmemLocation location_of(CUdevice device)
{
	if (device == CU_DEVICE_CPU)
		return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST };
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device };
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device)
{
	return cuMemAdvise_v2(address, size, advice, location_of(device));
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location,
			       unsigned int flags, CUstream stream)
{
	struct route route = {};
	CUresult result = route_stream(&route, &stream) ?: find_managed(&route, address, size);

	if (result)
		return result;
	/* Changes that came later would bring the pages back from the GPU. */
	share_send_at(route.host, address);
	return remote_cuMemPrefetchAsync_v2(&route, address, size, location, flags, stream);
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream)
{
	return cuMemPrefetchAsync_v2(address, size, location_of(device), 0, stream);
}

/* What discarded memory holds is undefined, so it may as well keep what it had. */
CUresult cuMemDiscardBatchAsync(CUdeviceptr *addresses, size_t *sizes, size_t count,
				unsigned long long flags, CUstream stream)
{
	struct route route = {};
	CUresult result =
		route_stream(&route, &stream)
			?: require(addresses && sizes && count && !flags && !route.stream->legacy);

	for (size_t i = 0; i < count && !result; i++)
		result = find_managed(&route, addresses[i], sizes[i]);
	return result;
}

CUresult cuMemPrefetchBatchAsync(CUdeviceptr *addresses, size_t *sizes, size_t count,
				 CUmemLocation *locations, size_t *firsts, size_t location_count,
				 unsigned long long flags, CUstream stream)
{
	/* A discard is no more than the checks that the two have in common. */
	CUresult result =
		cuMemDiscardBatchAsync(addresses, sizes, count, flags, stream)
			?: require(locations && batch_is_divided(firsts, location_count, count));

	for (size_t i = 0, at = 0; i < count && !result; i++) {
		at += at + 1 < location_count && firsts[at + 1] == i;
		result = cuMemPrefetchAsync_v2(addresses[i], sizes[i], locations[at], 0, stream);
	}
	return result;
}

CUresult cuMemDiscardAndPrefetchBatchAsync(CUdeviceptr *addresses, size_t *sizes, size_t count,
					   CUmemLocation *locations, size_t *firsts,
					   size_t location_count, unsigned long long flags,
					   CUstream stream)
{
	return cuMemPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count,
				       flags, stream);
}

static bool gives_devices(const struct route *route, CUmem_range_attribute attribute,
			  CUdeviceptr address, size_t size)
{
	int type = 0;

	if (attribute != CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID &&
	    attribute != CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID)
		return attribute >= CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION &&
		       attribute <= CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;

	/* The attribute before each of these is its type. */
	remote_cuMemRangeGetAttribute(route, (char *)&type, sizeof(type), attribute - 1, address,
				      size);
	return type == CU_MEM_LOCATION_TYPE_DEVICE;
}

CUresult cuMemRangeGetAttribute(void *data, size_t data_size, CUmem_range_attribute attribute,
				CUdeviceptr address, size_t size)
{
	struct route route = {};
	CUresult result = route_address(&route, address) ?:
			  require(data) ?:
			  remote_cuMemRangeGetAttribute(&route, data, data_size, attribute, address, size);

	if (result || !gives_devices(&route, attribute, address, size))
		return result;
	for (CUdevice *id = data; id < (CUdevice *)data + data_size / sizeof(*id); id++)
		*id = *id < 0 ? *id : device_from_remote(route.host, *id);
	return CUDA_SUCCESS;
}

CUresult cuMemRangeGetAttributes(void **data, size_t *data_sizes, CUmem_range_attribute *attributes,
				 size_t count, CUdeviceptr address, size_t size)
{
	CUresult result = library_ready() ?: require(data && data_sizes && attributes && count);

	for (size_t i = 0; i < count && !result; i++)
		result = cuMemRangeGetAttribute(data[i], data_sizes[i], attributes[i], address,
						size);
	return result;
}
