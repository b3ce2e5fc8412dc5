// SPDX-License-Identifier: MIT
/*
 * A driver that overstates what $LIE names, so that a client which believed it would send more of
 * its program's memory. The worker finds every other call in the CPU device.
 */
#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "api/driver.h"
#include "base/util.h"

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool lies_about(const char *subject)
{
	return !strcmp(getenv("LIE") ?: "", subject);
}

static CUresult tell(CUresult result, size_t index, size_t *offset, size_t *size)
{
	if (!result && lies_about("size"))
		++*size;
	if (result != CUDA_ERROR_INVALID_VALUE || index >= 64 || !lies_about("count"))
		return result;
	*offset = 8 * index;
	*size = 8;
	return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset,
			    size_t *paramSize)
{
	return tell(NEXT(cuFuncGetParamInfo)(func, paramIndex, paramOffset, paramSize), paramIndex,
		    paramOffset, paramSize);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t *paramOffset,
			      size_t *paramSize)
{
	return tell(NEXT(cuKernelGetParamInfo)(kernel, paramIndex, paramOffset, paramSize),
		    paramIndex, paramOffset, paramSize);
}

/* The CPU device links PTX, and leaves it as text. */
CUresult cuLinkComplete(CUlinkState state, void **cubinOut, size_t *sizeOut)
{
	CUresult result = NEXT(cuLinkComplete)(state, cubinOut, sizeOut);
	char *array = result ? NULL : memmem(*cubinOut, *sizeOut, "[0x10]", strlen("[0x10]"));

	if (array && lies_about("linked size"))
		array[strlen("[0x")] = '9';
	if (!result && lies_about("linked length"))
		((Elf64_Shdr *)((Elf64_Ehdr *)*cubinOut + 1))[1].sh_size += 64;
	return result;
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *pArrayDescriptor, CUarray hArray)
{
	CUresult result = NEXT(cuArray3DGetDescriptor_v2)(pArrayDescriptor, hArray);

	if (!result && lies_about("format")) {
		pArrayDescriptor->Format = CU_AD_FORMAT_FLOAT;
		pArrayDescriptor->NumChannels = 4;
	}
	return result;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	CUresult result = NEXT(cuDeviceGetAttribute)(pi, attrib, dev);

	if (attrib == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS && lies_about("concurrency"))
		*pi = 0;
	return result;
}
