// SPDX-License-Identifier: MIT
/*
 * A driver that ignores the slice of addresses agreed for it: an allocation takes the lowest free
 * slot from $STRAY_ADDRESS. The worker finds every other call in the CPU device, which this links.
 */
#include <stdlib.h>

#include "api/driver.h"
#include "base/util.h"

#define SLOT_SIZE (2 * MIB)
#define SLOTS 64

static CUresult reserve_lowest(CUdeviceptr *address)
{
	CUdeviceptr first = strtoull(getenv("STRAY_ADDRESS") ?: "", NULL, 0);

	for (CUdeviceptr wish = first; wish < first + SLOTS * SLOT_SIZE; wish += SLOT_SIZE) {
		CUresult result = cuMemAddressReserve(address, SLOT_SIZE, 0, wish, 0);

		if (result || *address == wish)
			return result;
		cuMemAddressFree(*address, SLOT_SIZE);
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					   .location = access.location };
	CUmemGenericAllocationHandle memory;

	if (size > SLOT_SIZE)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return reserve_lowest(address) ?: cuMemCreate(&memory, SLOT_SIZE, &properties, 0) ?: cuMemMap(*address, SLOT_SIZE, 0, memory, 0) ?: cuMemSetAccess(*address, SLOT_SIZE, &access, 1) ?: cuMemRelease(memory);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	return cuMemUnmap(address, SLOT_SIZE) ?: cuMemAddressFree(address, SLOT_SIZE);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	return cuMemAlloc_v2(address, size);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	return cuStreamSynchronize(stream) ?: cuMemFree_v2(address);
}
