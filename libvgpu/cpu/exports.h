/* SPDX-License-Identifier: MIT */
/* Declares every version of every entry point, for generate.py and for what it writes. */
#ifndef VGPU_CPU_EXPORTS_H
#define VGPU_CPU_EXPORTS_H

#define __CUDA_API_VERSION_INTERNAL

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cudaProfiler.h>
#include <cudaProfilerTypedefs.h>
#include <cudaTypedefs.h>

#include "api/extras.h"
#pragma GCC visibility pop

#endif
