/* SPDX-License-Identifier: MIT */
/* Declares every version of every entry point, for generate.py and for what it writes. */
#ifndef VGPU_CPU_EXPORTS_H
#define VGPU_CPU_EXPORTS_H

#define __CUDA_API_VERSION_INTERNAL

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cudaTypedefs.h>

#include "api/extras.h"

/* Their own header comes in a separate package. */
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);
typedef CUresult (*PFN_cuProfilerStart_v4000)(void);
typedef CUresult (*PFN_cuProfilerStop_v4000)(void);
#pragma GCC visibility pop

#endif
