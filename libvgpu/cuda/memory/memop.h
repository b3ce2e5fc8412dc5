/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_MEMORY_MEMOP_H
#define VGPU_CUDA_MEMORY_MEMOP_H

#include "cuda/call/route.h"

/* Checks a batch for a stream or a node, and shares the memory that it names. */
CUresult memops_prepare(const struct route *route, const CUstreamBatchMemOpParams *operations,
			unsigned int count);

#endif
