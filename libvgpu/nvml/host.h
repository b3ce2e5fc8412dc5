/* SPDX-License-Identifier: MIT */
/* Questions to one worker, one at a time, on the caller's thread. */
#ifndef VGPU_NVML_HOST_H
#define VGPU_NVML_HOST_H

#include "api/monitor.h"
#include "link/pool.h"

#define HOST_LOST CUDA_ERROR_DEVICE_UNAVAILABLE

struct host {
	struct vgpu_link *link; /* NULL once it is lost or closed */
	const char *name;
	uint64_t sent; /* bytes of the call stream */
};

/* What the worker does not fill of the @size bytes of @reply is zeroed. */
CUresult host_ask(struct host *host, const struct monitor_request *request, void *reply,
		  size_t size);

void host_close(struct host *host);

#endif
