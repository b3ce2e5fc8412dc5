/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALL_FAULT_H
#define VGPU_CUDA_CALL_FAULT_H

#include "cuda/objects/context.h"

/* Returns the context's first, since a blown fuse is followed by a fault that says less. */
CUresult note_fault(struct context *context, CUresult error);

/* A queued call failed in the worker, in the context with this handle. */
void call_failed_later(uint64_t handle, unsigned int number, CUresult error);

#endif
