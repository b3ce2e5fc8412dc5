/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_STREAM_CALLBACK_H
#define VGPU_CUDA_STREAM_CALLBACK_H

#include "cuda/call/callback.h"

/* Runs @callback on a thread of its own, once, and then tells the worker unless @id is 0. */
bool callback_start(struct connection *connection, struct callback *callback, uint64_t id,
		    CUresult status);

/* host_function.c */
CUresult host_function_number(struct host *host, CUhostFn function, void *data, uint64_t *number);
/* Empty if there is none. */
struct callback host_function_find(uint64_t number);
CUresult host_function_capture(const struct route *route, CUhostFn function, void *data);

#endif
