// SPDX-License-Identifier: MIT
/* Answers libnvidia-ml.so.1 from the host's own NVML or, without one, from the CUDA driver. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "api/monitor.h"
#include "call.h"
#include "driver.h"
#include "link/text.h"
#include "session.h"

CUresult serve_monitor(struct call *call);

CUresult serve_monitor(struct call *call)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}
