// SPDX-License-Identifier: MIT
/* The launches of before CUDA 4, whose settings and arguments are kept with the function. */
#include <string.h>

#include "cuda/module/module.h"

struct old_launch {
	unsigned int block[3];
	unsigned int shared_size;
	size_t arguments_size;
	char arguments[ARGUMENTS_MAX_SIZE];
};

static CUresult find(CUfunction handle, struct old_launch **launch)
{
	struct function *function = object_find(HANDLE_FUNCTION, handle);
	CUresult result = library_ready() ?: (function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE);

	if (result)
		return result;
	pthread_mutex_lock(&loader);
	*launch = function->old_launch = function->old_launch ?: calloc(1, sizeof(**launch));
	pthread_mutex_unlock(&loader);
	return *launch ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z)
{
	struct old_launch *launch;
	CUresult result = find(function, &launch) ?: require(x > 0 && y > 0 && z > 0);

	if (!result)
		memcpy(launch->block, (int[]){ x, y, z }, sizeof(launch->block));
	return result;
}

CUresult cuFuncSetSharedSize(CUfunction function, unsigned int size)
{
	struct old_launch *launch;
	CUresult result = find(function, &launch);

	if (!result)
		launch->shared_size = size;
	return result;
}

CUresult cuParamSetSize(CUfunction function, unsigned int size)
{
	struct old_launch *launch;
	CUresult result = find(function, &launch) ?: require(size <= ARGUMENTS_MAX_SIZE);

	if (!result)
		launch->arguments_size = size;
	return result;
}

CUresult cuParamSetv(CUfunction function, int offset, void *value, unsigned int size)
{
	struct old_launch *launch;
	CUresult result = find(function, &launch)
				  ?: require(value && offset >= 0 &&
					     (size_t)offset + size <= ARGUMENTS_MAX_SIZE);

	if (!result)
		memcpy(launch->arguments + offset, value, size);
	return result;
}

CUresult cuParamSeti(CUfunction function, int offset, unsigned int value)
{
	return cuParamSetv(function, offset, &value, sizeof(value));
}

CUresult cuParamSetf(CUfunction function, int offset, float value)
{
	return cuParamSetv(function, offset, &value, sizeof(value));
}

/* A function sees the references of its module without this. */
CUresult cuParamSetTexRef(CUfunction function, int unit, CUtexref reference)
{
	struct old_launch *launch;
	unsigned int flags;

	return find(function, &launch) ?:
	       require(unit == CU_PARAM_TR_DEFAULT) ?:
	       cuTexRefGetFlags(&flags, reference);
}

CUresult cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream)
{
	struct old_launch *launch;

	return find(function, &launch)
		       ?: cuLaunchKernel(
				  function, width, height, 1, launch->block[0], launch->block[1],
				  launch->block[2], launch->shared_size, stream, NULL,
				  (void *[]){ CU_LAUNCH_PARAM_BUFFER_POINTER, launch->arguments,
					      CU_LAUNCH_PARAM_BUFFER_SIZE, &launch->arguments_size,
					      CU_LAUNCH_PARAM_END });
}

CUresult cuLaunchGrid(CUfunction function, int width, int height)
{
	return cuLaunchGridAsync(function, width, height, NULL);
}

CUresult cuLaunch(CUfunction function)
{
	return cuLaunchGrid(function, 1, 1);
}
