// SPDX-License-Identifier: MIT
/*
 * A driver that takes the liberties which CUDA's documentation leaves it: events need a context,
 * and an enumerated function must be loaded. It has no room for kernels that are called "huge".
 * The worker finds every other call in the CPU device.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "api/driver.h"

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static __thread CUfunction last_loaded;

static CUresult need_context(const char *call)
{
	CUresult result = cuCtxGetDevice(&(CUdevice){ 0 });

	if (result)
		dprintf(STDERR_FILENO, "%s had no context\n", call);
	return result;
}

CUresult cuEventQuery(CUevent hEvent)
{
	return need_context(__func__) ?: NEXT(cuEventQuery)(hEvent);
}

CUresult cuEventDestroy_v2(CUevent hEvent)
{
	return need_context(__func__) ?: NEXT(cuEventDestroy_v2)(hEvent);
}

static CUresult find_room(const char *name)
{
	return strcmp(name, "huge") ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
	return find_room(name) ?: NEXT(cuModuleGetFunction)(hfunc, hmod, name);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t *paramOffset,
			      size_t *paramSize)
{
	const char *name;

	return cuKernelGetName(&name, kernel) ?: find_room(name) ?:
	       NEXT(cuKernelGetParamInfo)(kernel, paramIndex, paramOffset, paramSize);
}

CUresult cuFuncLoad(CUfunction function)
{
	const char *name;
	CUresult result = cuFuncGetName(&name, function) ?: find_room(name);

	if (result)
		return result;
	last_loaded = function;
	return NEXT(cuFuncLoad)(function);
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset,
			    size_t *paramSize)
{
	if (func != last_loaded)
		return CUDA_ERROR_FUNCTION_NOT_LOADED;
	return NEXT(cuFuncGetParamInfo)(func, paramIndex, paramOffset, paramSize);
}
