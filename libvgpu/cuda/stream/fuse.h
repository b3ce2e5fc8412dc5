/* SPDX-License-Identifier: MIT */
/*
 * A stream must not go on when what it needs from another host has failed. Its context's fuse is
 * blown then, and the context faults at the next check, as it would at a kernel's fault.
 */
#ifndef VGPU_CUDA_STREAM_FUSE_H
#define VGPU_CUDA_STREAM_FUSE_H

#include "cuda/call/call.h"

/* For a context that has just been opened: later, it would wait for the context's work. */
void fuse_fit(struct context *context);

/* Puts a check in the route's stream. */
CUresult fuse_check(const struct route *route);

/* From a callback, and before its stream goes on. @cause is the number of the call that failed. */
void fuse_blow(uint64_t context, unsigned int cause);

#endif
