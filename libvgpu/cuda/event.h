/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_EVENT_H
#define VGPU_CUDA_EVENT_H

#include "route.h"

CUresult event_create(const struct route *route, unsigned int flags, CUevent *created);

#endif
