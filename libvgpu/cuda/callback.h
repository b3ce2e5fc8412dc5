/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALLBACK_H
#define VGPU_CUDA_CALLBACK_H

#include "route.h"

struct callback {
	CUhostFn function; /* or else: */
	CUstreamCallback with_status;
	CUhostFn if_dropped; /* or NULL; it runs instead if the host is lost, and must not wait */
	CUstream stream;
	void *data;
};

/* For a stream that is not capturing. */
CUresult callback_queue(const struct route *route, struct callback callback);
/* Runs @callback on a thread of its own, once, and then tells the worker unless @id is 0. */
bool callback_start(struct connection *connection, struct callback *callback, uint64_t id,
		    CUresult status);

/* host_function.c */
CUresult host_function_number(struct host *host, CUhostFn function, void *data, uint64_t *number);
/* Number 0: for a stream that only needs shared memory to be exchanged. */
void host_function_none(void *unused);
/* Empty if there is none. */
struct callback host_function_find(uint64_t number);
CUresult host_function_capture(const struct route *route, CUhostFn function, void *data);

#endif
