// SPDX-License-Identifier: MIT
/* The one device, and its contexts. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "null.h"

#define PRIMARY ((CUcontext)0x1000)

static __thread CUcontext current;

CUresult cuInit(unsigned int flags)
{
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	return answer(version, CUDA_VERSION);
}

CUresult cuDeviceGetCount(int *count)
{
	return answer(count, 1);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	return ordinal ? CUDA_ERROR_INVALID_DEVICE : answer(device, 0);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	snprintf(name, size, "vgpu null device (dry run)");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	memcpy(uuid->bytes, "vgpu null device", sizeof(uuid->bytes));
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device)
{
	return answer(size, 16 * GIB);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK ... CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
		return answer(value, 1024);
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return answer(value, 8);
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
	case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
	case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
		return answer(value, 1);
	default:
		return answer(value, 0);
	}
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned int flags)
{
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	return answer(context, PRIMARY);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	return answer(&current, context);
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	return answer(context, current);
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	return answer(device, 0);
}

CUresult cuCtxSynchronize(void)
{
	return CUDA_SUCCESS;
}
