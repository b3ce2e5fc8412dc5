// SPDX-License-Identifier: MIT
#include "driver.h"
#include "layout.h"
#include "session.h"

static CUresult read_parameter(void *function, bool is_kernel, size_t index,
			       struct parameter *parameter)
{
	size_t offset = 0, size = 0;
	CUresult result = is_kernel ? driver.cuKernelGetParamInfo(function, index, &offset, &size) :
				      driver.cuFuncGetParamInfo(function, index, &offset, &size);

	*parameter = (struct parameter){ .offset = offset, .size = size };
	return result;
}

CUresult layout_read(void *function, bool is_kernel, struct layout **layout)
{
	struct parameter parameter;
	uint32_t count = 0;
	CUresult result;

	/* The driver does not tell the count, but refuses the index past the last. */
	while (!(result = read_parameter(function, is_kernel, count, &parameter)))
		count++;
	if (result != CUDA_ERROR_INVALID_VALUE)
		return result;

	*layout = session_allocate(sizeof(**layout) + count * sizeof(parameter));
	(*layout)->count = count;
	for (uint32_t i = 0; i < count; i++)
		read_parameter(function, is_kernel, i, &(*layout)->parameters[i]);
	return CUDA_SUCCESS;
}
