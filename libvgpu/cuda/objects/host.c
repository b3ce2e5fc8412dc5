// SPDX-License-Identifier: MIT
#include "host.h"
#include "this_thread.h"

struct machine machine;

CUresult library_ready(void)
{
	if (unlikely(!machine.ready))
		return CUDA_ERROR_NOT_INITIALIZED;
	return unlikely(this_thread.in_callback) ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

CUresult device_find(CUdevice ordinal, struct device **device)
{
	CUresult result = library_ready();

	if (result)
		return result;
	if ((unsigned int)ordinal >= machine.device_count)
		return CUDA_ERROR_INVALID_DEVICE;
	*device = &machine.devices[ordinal];
	return CUDA_SUCCESS;
}

CUdevice device_from_remote(const struct host *host, CUdevice remote)
{
	for (unsigned int i = 0; i < machine.device_count; i++)
		if (machine.devices[i].host == host && machine.devices[i].remote == remote)
			return machine.devices[i].ordinal;
	return CU_DEVICE_INVALID;
}
