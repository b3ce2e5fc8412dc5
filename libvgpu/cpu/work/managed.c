// SPDX-License-Identifier: MIT
/* Advice on managed memory. Nothing needs to move here, so it is only checked and remembered. */
#include "cpu/graph/graph.h"

typedef unsigned __int128 accessors;

#define ACCESSOR(ordinal) ((accessors)1 << ((ordinal)-CU_DEVICE_CPU))

struct cpu_advice {
	bool read_mostly;
	accessors accessed_by;
	CUmemLocation preferred;
	CUmemLocation prefetched;
};

struct pages {
	struct cpu_advice *first, *end;
};

static CUresult find_pages(struct pages *pages, CUdeviceptr address, size_t size)
{
	struct cpu_memory *memory = cpu_memory_find_range(address, size);

	if (!size || !memory || memory->kind != CPU_MEMORY_MANAGED)
		return CUDA_ERROR_INVALID_VALUE;
	if (!memory->advice)
		memory->advice = cpu_alloc(DIV_ROUND_UP(memory->size, CPU_PAGE_SIZE),
					   sizeof(*memory->advice));
	pages->first = memory->advice + (address - memory->start) / CPU_PAGE_SIZE;
	pages->end = memory->advice + DIV_ROUND_UP(address - memory->start + size, CPU_PAGE_SIZE);
	return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice ordinal)
{
	if (ordinal == CU_DEVICE_CPU)
		return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST };
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal };
}

static int ordinal_of(CUmemLocation location)
{
	if (location.type == CU_MEM_LOCATION_TYPE_INVALID)
		return CU_DEVICE_INVALID;
	return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
}

static void advise(struct cpu_advice *page, CUmem_advise advice, CUmemLocation location)
{
	switch (advice) {
	case CU_MEM_ADVISE_SET_READ_MOSTLY:
	case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
		page->read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
		break;
	case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
		page->preferred = location;
		break;
	case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
		page->preferred = (CUmemLocation){ 0 };
		break;
	case CU_MEM_ADVISE_SET_ACCESSED_BY:
		page->accessed_by |= ACCESSOR(ordinal_of(location));
		break;
	case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
		page->accessed_by &= ~ACCESSOR(ordinal_of(location));
		break;
	}
}

CALL(cuMemAdvise_v2, NEEDS_INIT, CUdeviceptr address, size_t size, CUmem_advise advice,
     CUmemLocation location)
{
	struct cpu_device *device;
	struct pages pages;

	TRY(find_pages(&pages, address, size));
	if (advice < CU_MEM_ADVISE_SET_READ_MOSTLY || advice > CU_MEM_ADVISE_UNSET_ACCESSED_BY)
		return CUDA_ERROR_INVALID_VALUE;
	if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION ||
	    advice >= CU_MEM_ADVISE_SET_ACCESSED_BY)
		TRY(cpu_location_get(&device, &location));
	for (struct cpu_advice *page = pages.first; page < pages.end; page++)
		advise(page, advice, location);
	cpu_memory_find(address)->read_mostly |= advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
	return CUDA_SUCCESS;
}

CALL(cuMemAdvise, NEEDS_INIT, CUdeviceptr address, size_t size, CUmem_advise advice,
     CUdevice ordinal)
{
	return call_cuMemAdvise_v2(address, size, advice, location_of(ordinal));
}

CALL(cuMemPrefetchAsync_v2, NEEDS_INIT, CUdeviceptr address, size_t size, CUmemLocation location,
     unsigned int flags, CUstream handle)
{
	struct cpu_device *device;
	struct cpu_stream *stream;
	struct pages pages;

	TRY(cpu_stream_get(&stream, handle));
	TRY(find_pages(&pages, address, size));
	TRY(cpu_location_get(&device, &location));
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	for (struct cpu_advice *page = pages.first; page < pages.end; page++)
		page->prefetched = location;
	return CUDA_SUCCESS;
}

CALL(cuMemPrefetchAsync, NEEDS_INIT, CUdeviceptr address, size_t size, CUdevice ordinal,
     CUstream stream)
{
	return call_cuMemPrefetchAsync_v2(address, size, location_of(ordinal), 0, stream);
}

static CUresult check_batch(const CUdeviceptr *addresses, const size_t *sizes, size_t count,
			    unsigned long long flags, CUstream handle)
{
	struct cpu_stream *stream;
	struct pages pages;

	TRY(cpu_stream_get(&stream, handle));
	if (!addresses || !sizes || !count || flags || stream->legacy)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++)
		TRY(find_pages(&pages, addresses[i], sizes[i]));
	return cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CALL(cuMemPrefetchBatchAsync, NEEDS_INIT, CUdeviceptr *addresses, size_t *sizes, size_t count,
     CUmemLocation *locations, size_t *starts, size_t location_count, unsigned long long flags,
     CUstream stream)
{
	size_t current = 0;

	TRY(check_batch(addresses, sizes, count, flags, stream));
	if (!locations || !cpu_are_batch_starts(starts, location_count, count))
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++) {
		if (current + 1 < location_count && starts[current + 1] == i)
			current++;
		TRY(call_cuMemPrefetchAsync_v2(addresses[i], sizes[i], locations[current], 0,
					       stream));
	}
	return CUDA_SUCCESS;
}

/* Discarded bytes may have any value, and here they keep the one they had. */
CALL(cuMemDiscardBatchAsync, NEEDS_INIT, CUdeviceptr *addresses, size_t *sizes, size_t count,
     unsigned long long flags, CUstream stream)
{
	return check_batch(addresses, sizes, count, flags, stream);
}

CALL(cuMemDiscardAndPrefetchBatchAsync, NEEDS_INIT, CUdeviceptr *addresses, size_t *sizes,
     size_t count, CUmemLocation *locations, size_t *starts, size_t location_count,
     unsigned long long flags, CUstream stream)
{
	return call_cuMemPrefetchBatchAsync(addresses, sizes, count, locations, starts,
					    location_count, flags, stream);
}

CALL(cuStreamAttachMemAsync, NEEDS_INIT, CUstream handle, CUdeviceptr address, size_t size,
     unsigned int flags)
{
	const struct cpu_memory *memory = cpu_memory_find(address);
	struct cpu_stream *stream;

	TRY(cpu_stream_get(&stream, handle));
	if (!memory || memory->kind != CPU_MEMORY_MANAGED || memory->start != address ||
	    (size && size != memory->size))
		return CUDA_ERROR_INVALID_VALUE;
	if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST &&
	    (flags != CU_MEM_ATTACH_SINGLE || stream->legacy))
		return CUDA_ERROR_INVALID_VALUE;
	return cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static void keep_if_equal(CUmemLocation *common, CUmemLocation other)
{
	if (common->type != other.type || ordinal_of(*common) != ordinal_of(other))
		*common = (CUmemLocation){ 0 };
}

/* What holds for every page. */
static struct cpu_advice common_advice(struct pages pages)
{
	struct cpu_advice common = *pages.first;

	for (struct cpu_advice *page = pages.first; page < pages.end; page++) {
		common.read_mostly &= page->read_mostly;
		common.accessed_by &= page->accessed_by;
		keep_if_equal(&common.preferred, page->preferred);
		keep_if_equal(&common.prefetched, page->prefetched);
	}
	return common;
}

static void list_accessors(int *ordinals, size_t count, accessors accessed_by)
{
	size_t found = 0;

	for (int ordinal = CU_DEVICE_CPU; ordinal < cpu_device_count && found < count; ordinal++)
		if (accessed_by & ACCESSOR(ordinal))
			ordinals[found++] = ordinal;
	while (found < count)
		ordinals[found++] = CU_DEVICE_INVALID;
}

CALL(cuMemRangeGetAttribute, NEEDS_INIT, void *data, size_t data_size,
     CUmem_range_attribute attribute, CUdeviceptr address, size_t size)
{
	struct cpu_advice common;
	struct pages pages;
	int *value = data;

	TRY(find_pages(&pages, address, size));
	if (!data || !data_size || data_size % sizeof(int) ||
	    (data_size != sizeof(int) && attribute != CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY))
		return CUDA_ERROR_INVALID_VALUE;
	common = common_advice(pages);
	switch (attribute) {
	case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
		return ANSWER(value, common.read_mostly);
	case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
		list_accessors(value, data_size / sizeof(int), common.accessed_by);
		return CUDA_SUCCESS;
	case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
		return ANSWER(value, ordinal_of(common.preferred));
	case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
		return ANSWER(value, common.preferred.type);
	case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
		return ANSWER(value, common.preferred.id);
	case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
		return ANSWER(value, ordinal_of(common.prefetched));
	case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
		return ANSWER(value, common.prefetched.type);
	case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
		return ANSWER(value, common.prefetched.id);
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CALL(cuMemRangeGetAttributes, NEEDS_INIT, void **data, size_t *data_sizes,
     CUmem_range_attribute *attributes, size_t count, CUdeviceptr address, size_t size)
{
	if (!data || !data_sizes || !attributes)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++)
		TRY(call_cuMemRangeGetAttribute(data[i], data_sizes[i], attributes[i], address,
						size));
	return CUDA_SUCCESS;
}
