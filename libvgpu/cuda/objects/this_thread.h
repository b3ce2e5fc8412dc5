/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_OBJECTS_THIS_THREAD_H
#define VGPU_CUDA_OBJECTS_THIS_THREAD_H

#include <stdbool.h>

#include "api/driver.h"

struct handle_list {
	void **handles;
	unsigned int count;
	unsigned int capacity;
};

extern __thread struct this_thread {
	struct handle_list contexts; /* a stack; the last is current */
	struct handle_list streams;  /* its default stream in each context where it has used one */
	bool own_default_stream;     /* inside a _ptsz or _ptds call */
	bool in_callback;
	CUstreamCaptureMode capture_mode;
} this_thread;

static inline CUcontext this_thread_context(void)
{
	const struct handle_list *stack = &this_thread.contexts;

	return stack->count ? stack->handles[stack->count - 1] : NULL;
}

#endif
