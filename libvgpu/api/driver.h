/* SPDX-License-Identifier: MIT */
/* The driver API with each entry point under its own ABI name. Include this, not <cuda.h>. */
#ifndef VGPU_API_DRIVER_H
#define VGPU_API_DRIVER_H

#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cudaProfiler.h>

#include "api/extras.h"
#pragma GCC visibility pop

#endif
