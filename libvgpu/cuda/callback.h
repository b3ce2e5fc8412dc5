/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALLBACK_H
#define VGPU_CUDA_CALLBACK_H

#include "connection.h"

struct callback {
	CUhostFn function; /* or else: */
	CUstreamCallback with_status;
	CUstream stream;
	void *data;
};

/* Runs @callback on a thread of its own, once, and then tells the worker. */
bool callback_start(struct connection *connection, struct callback *callback, uint64_t id,
		    CUresult status);

#endif
