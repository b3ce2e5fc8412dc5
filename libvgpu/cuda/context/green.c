// SPDX-License-Identifier: MIT
/* A green context is a part of a primary context, and has an ordinary one as its other guise. */
#include "api/remote.h"
#include "context.h"
#include "cuda/stream/stream.h"

/* Resources say nothing of their host, so these go to that of the current context. */
CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned int *count,
				     const CUdevResource *whole, CUdevResource *remainder,
				     unsigned int flags, unsigned int least)
{
	struct route route = {};

	return route_location(&route, NULL) ?:
	       require(count && whole) ?:
	       remote_cuDevSmResourceSplitByCount(&route, groups, count, whole, remainder, flags, least);
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource *resources,
				   unsigned int count)
{
	struct route route = {};

	return route_location(&route, NULL) ?:
	       require(description) ?:
	       remote_cuDevResourceGenerateDesc(&route, description, resources, count);
}

static CUresult open_guise(struct device *device, CUgreenCtx green)
{
	struct context *context = context_create(device, false);
	CUresult result;

	if (!context)
		return CUDA_ERROR_OUT_OF_MEMORY;
	context->green = green;
	result = context_open(context);
	if (result)
		object_destroy(&context->object);
	return result;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc description, CUdevice ordinal,
			  unsigned int flags)
{
	struct route route = {};
	CUdevice remote = ordinal;
	CUcontext primary;
	CUresult result = route_device(&route, &remote) ?:
			  require(green) ?:
			  cuDevicePrimaryCtxRetain(&primary, ordinal);

	if (result)
		return result;
	result = remote_cuGreenCtxCreate(&route, green, description, remote, flags);
	if (!result) {
		result = open_guise(&machine.devices[ordinal], *green);
		if (result)
			remote_cuGreenCtxDestroy(&route, *green);
	}
	if (result)
		cuDevicePrimaryCtxRelease_v2(ordinal);
	return result;
}

static CUresult find_guise(CUgreenCtx green, struct context **context)
{
	CUresult result = library_ready();

	for (uint32_t cursor = 0;
	     !result && (*context = object_next(HANDLE_CONTEXT, NULL, &cursor));)
		if (green && (*context)->green == green)
			return CUDA_SUCCESS;
	return result ?: CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
	struct context *context;
	struct device *device;
	CUresult result = find_guise(green, &context);

	if (result)
		return result;
	device = context->device;
	context_close(context, true);
	object_destroy(&context->object);
	return remote_cuGreenCtxDestroy(&(struct route){ .host = device->host }, green)
		       ?: cuDevicePrimaryCtxRelease_v2(device->ordinal);
}

CUresult cuCtxFromGreenCtx(CUcontext *handle, CUgreenCtx green)
{
	struct context *context;

	return find_guise(green, &context) ?: give(handle, handle_of(context));
}

CUresult cuGreenCtxGetId(CUgreenCtx green, unsigned long long *id)
{
	struct context *context;

	return (green ? find_guise(green, &context) : context_find(NULL, &context))
		       ?: (context->green ? give(id, context->id) : CUDA_ERROR_INVALID_CONTEXT);
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx green, CUevent event)
{
	struct context *context;

	return find_guise(green, &context) ?: cuCtxRecordEvent(handle_of(context), event);
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx green, CUevent event)
{
	struct context *context;

	return find_guise(green, &context) ?: cuCtxWaitEvent(handle_of(context), event);
}

CUresult cuGreenCtxStreamCreate(CUstream *created, CUgreenCtx green, unsigned int flags,
				int priority)
{
	struct context *context;
	struct route route = {};

	return find_guise(green, &context) ?:
	       route_into(&route, context) ?:
	       require(flags == CU_STREAM_NON_BLOCKING) ?:
	       stream_create(&route, flags, priority, green, created);
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
	return require(green) ?: cuStreamGetCtx_v2(stream, NULL, green);
}
