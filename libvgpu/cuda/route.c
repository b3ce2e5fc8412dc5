// SPDX-License-Identifier: MIT
#include "context.h"
#include "this_thread.h"

CUresult route_into(struct route *route, struct context *context)
{
	if (unlikely(!context->open))
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	if (route->host)
		return route->host == context->device->host ? CUDA_SUCCESS :
							      CUDA_ERROR_INVALID_HANDLE;
	route->host = context->device->host;
	route->context = context;
	return context->fault;
}

CUresult route_context(struct route *route, CUcontext *handle)
{
	struct context *context;
	CUresult result = context_find(*handle, &context);

	if (result)
		return result;
	*handle = handle_of(context);
	return route_into(route, context);
}

CUresult route_current(struct route *route)
{
	CUcontext current = NULL;

	return route_context(route, &current);
}

CUresult route_device(struct route *route, CUdevice *ordinal)
{
	struct device *device;
	CUresult result = device_find(*ordinal, &device);

	if (result)
		return result;
	if (route->host && route->host != device->host)
		return CUDA_ERROR_INVALID_DEVICE;
	route->host = device->host;
	*ordinal = device->remote;
	return CUDA_SUCCESS;
}
