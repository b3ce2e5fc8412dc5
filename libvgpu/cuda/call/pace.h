/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALL_PACE_H
#define VGPU_CUDA_CALL_PACE_H

#include "route.h"

/* Before work is queued: makes the caller wait if the stream has too much of it. */
void stream_pace(const struct route *route);
/* For the reader of the link. */
void stream_reached(const struct frame *frame, uint32_t count);

#endif
