/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_STREAM_STREAM_H
#define VGPU_CUDA_STREAM_STREAM_H

#include "cuda/call/route.h"

struct stream *stream_create_legacy(struct context *context);
/* In the route's context, through @green unless that is NULL. */
CUresult stream_create(const struct route *route, unsigned int flags, int priority,
		       CUgreenCtx green, CUstream *created);

CUresult stream_synchronize(const struct route *route);
/* Honours CUDA_LAUNCH_BLOCKING. */
CUresult stream_finish_launch(const struct route *route);

/* All the streams of a context. NULL is the current one. */
CUresult context_synchronize(CUcontext handle);

#endif
