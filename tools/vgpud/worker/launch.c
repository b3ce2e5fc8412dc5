// SPDX-License-Identifier: MIT
#include <stdatomic.h>
#include <string.h>

#include "call.h"
#include "driver.h"
#include "handle.h"
#include "layout.h"
#include "session.h"

static CUresult find_layout(uint64_t handle, void *function, const struct layout **found)
{
	void *_Atomic *note = handle_note(handle);
	struct layout *layout;
	void *none = NULL;
	CUresult result;

	if (unlikely(!*note)) {
		result = layout_read(function, handle_kind(handle) == HANDLE_KERNEL, &layout);
		if (result)
			return result;
		if (!atomic_compare_exchange_strong(note, &none, layout))
			free(layout);
	}
	*found = *note;
	return CUDA_SUCCESS;
}

/* Returns pointers to the arguments, in room that this thread keeps. */
static void **point_at_arguments(const struct call *call, size_t start, const struct layout *layout)
{
	static __thread void **pointers;
	static __thread size_t capacity;

	if (unlikely(layout->count >= capacity)) {
		free(pointers);
		capacity = layout->count + 64;
		pointers = session_allocate(capacity * sizeof(*pointers));
	}
	for (uint32_t i = 0; i < layout->count; i++)
		pointers[i] = (void *)call_part(call, start + layout->parameters[i].offset,
						layout->parameters[i].size);
	return pointers;
}

static CUresult launch(const struct launch_request *request, CUfunction function, CUstream stream,
		       void **arguments, void **extra)
{
	const uint32_t *grid = request->grid, *block = request->block;
	CUlaunchConfig config = {
		.gridDimX = grid[0],
		.gridDimY = grid[1],
		.gridDimZ = grid[2],
		.blockDimX = block[0],
		.blockDimY = block[1],
		.blockDimZ = block[2],
		.sharedMemBytes = request->shared_size,
		.hStream = stream,
		.attrs = (CUlaunchAttribute *)(request + 1),
		.numAttrs = request->attribute_count,
	};

	if (request->flags & LAUNCH_COOPERATIVE)
		return driver.cuLaunchCooperativeKernel(function, grid[0], grid[1], grid[2], block[0],
							block[1], block[2], request->shared_size,
							stream, arguments);
	if (request->attribute_count)
		return driver.cuLaunchKernelEx(&config, function, arguments, extra);
	return driver.cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
				     block[2], request->shared_size, stream, arguments, extra);
}

CUresult serve_launch(struct call *call)
{
	const struct launch_request *request = call->request;
	size_t attributes_size = request->attribute_count * sizeof(CUlaunchAttribute);
	const CUlaunchAttribute *attributes = call_part(call, sizeof(*request), attributes_size);
	size_t start = sizeof(*request) + attributes_size, size = call->request_size - start;
	const struct layout *layout;
	void *function, *stream;
	CUresult result;

	if (!handle_find(HANDLE_STREAM, request->stream, &stream) ||
	    !(handle_find(HANDLE_KERNEL, request->function, &function) ||
	      handle_find(HANDLE_FUNCTION, request->function, &function)))
		return CUDA_ERROR_INVALID_HANDLE;
	for (unsigned int i = 0; i < request->attribute_count; i++)
		if (!launch_attribute_size(attributes[i].id))
			return CUDA_ERROR_NOT_SUPPORTED;

	if (request->flags & LAUNCH_PACKED)
		return launch(request, function, stream, NULL,
			      (void *[]){ CU_LAUNCH_PARAM_BUFFER_POINTER,
					  (void *)call_part(call, start, size),
					  CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END });

	result = find_layout(request->function, function, &layout);
	return result ?: launch(request, function, stream,
				layout->count ? point_at_arguments(call, start, layout) : NULL, NULL);
}
