// SPDX-License-Identifier: MIT
/* Hints about managed memory, which is the driver's own on its host and has a twin here. */
#include "api/remote.h"
#include "memory.h"

/* On another host it has only a twin, for which a hint means nothing. */
static CUresult find_managed(const struct route *route, CUdeviceptr address, size_t size,
			     bool *is_here)
{
	struct allocation found;
	CUresult result = memory_classify(route, address, size, &found)
				  ?: require(found.kind == MEMORY_MANAGED);

	*is_here = !result && found.device->host == route->host;
	return result;
}

CUresult cuStreamAttachMemAsync(CUstream stream, CUdeviceptr address, size_t size,
				unsigned int flags)
{
	struct route route = {};
	bool is_here;

	return route_stream(&route, &stream) ?:
	       find_managed(&route, address, size, &is_here) ?:
	       (is_here ? remote_cuStreamAttachMemAsync(&route, stream, address, size, flags)
			: CUDA_SUCCESS);
}

static CUmemLocation location_of(CUdevice device)
{
	if (device == CU_DEVICE_CPU)
		return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST };
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device };
}

static bool is_another_hosts(const struct route *route, CUmemLocation location)
{
	struct device *device;

	return location.type == CU_MEM_LOCATION_TYPE_DEVICE && !device_find(location.id, &device) &&
	       device->host != route->host;
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice,
			CUmemLocation location)
{
	bool is_about_reading = advice == CU_MEM_ADVISE_SET_READ_MOSTLY ||
				advice == CU_MEM_ADVISE_UNSET_READ_MOSTLY;
	struct route route = {};
	CUresult result = route_address(&route, address);

	if (!result && is_another_hosts(&route, location)) {
		if (!is_about_reading)
			return find_managed(&route, address, size, &(bool){ false });
		location = location_of(CU_DEVICE_CPU);
	}
	return result ?: remote_cuMemAdvise_v2(&route, address, size, advice, location);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device)
{
	return cuMemAdvise_v2(address, size, advice, location_of(device));
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location,
			       unsigned int flags, CUstream stream)
{
	struct route route = {};
	bool is_here;
	CUresult result =
		route_stream(&route, &stream) ?: find_managed(&route, address, size, &is_here);

	if (result || !is_here || is_another_hosts(&route, location))
		return result;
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
		result = find_managed(&route, addresses[i], sizes[i], &(bool){ false });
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
