/* SPDX-License-Identifier: MIT */
/*
 * Where a call goes. An entry point starts with an empty route and passes it its arguments; the
 * first that belongs somewhere decides. Each step checks its argument, and rewrites it to what
 * the worker knows.
 */
#ifndef VGPU_CUDA_ROUTE_H
#define VGPU_CUDA_ROUTE_H

#include "host.h"

struct route {
	struct host *host;
	struct context *context; /* NULL in a call about a device or a library */
	struct stream *stream;
};

CUresult route_current(struct route *route);
/* NULL is the current one. */
CUresult route_context(struct route *route, CUcontext *context);
CUresult route_device(struct route *route, CUdevice *device);
CUresult route_stream(struct route *route, CUstream *stream);
CUresult route_event(struct route *route, CUevent *event);

/* These need a route that is decided. A kernel becomes its function in the route's context. */
CUresult route_function(struct route *route, CUfunction *function);
CUresult route_kernel(struct route *route, CUkernel *kernel);
CUresult route_memory(struct route *route, CUdeviceptr address, size_t size);

/* For a context that the caller has found. It fails if the context is not open, or broken. */
CUresult route_into(struct route *route, struct context *context);

static inline CUresult require(bool condition)
{
	return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Stores an output, which must not be NULL. */
#define give(pointer, value) ((pointer) ? (*(pointer) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

#endif
