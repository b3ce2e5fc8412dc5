/* SPDX-License-Identifier: MIT */
/* VGPU_TRACE: a timeline of the program's calls, and of the round trips within them. */
#ifndef VGPU_CUDA_UTIL_TRACE_H
#define VGPU_CUDA_UTIL_TRACE_H

#include "api/driver.h"
#include "base/util.h"

/* False once it is known that there is no trace. That is all that an entry point then looks at. */
extern _Atomic bool trace_wanted __attribute__((visibility("hidden")));

/* What the timeline shows of a call's arguments. */
struct trace_details {
	size_t bytes;
	CUstream stream;
	const char *kernel;
};

/* Each begins a span of this thread, within any that has not ended. */
void trace_call(const char *name, struct trace_details details);
void trace_round_trip(const char *host);

/* Returns @result. */
CUresult trace_end(CUresult result);

#endif
