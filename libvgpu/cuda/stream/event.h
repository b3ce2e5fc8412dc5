/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_STREAM_EVENT_H
#define VGPU_CUDA_STREAM_EVENT_H

#include "cuda/call/route.h"

CUresult event_create(const struct route *route, unsigned int flags, CUevent *created);

#endif
