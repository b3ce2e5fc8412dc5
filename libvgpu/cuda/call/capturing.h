/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALL_CAPTURING_H
#define VGPU_CUDA_CALL_CAPTURING_H

#include "route.h"

/* Of the route's stream. It asks the host only while a capture is going on there. */
bool stream_is_capturing(const struct route *route);

CUresult stream_capture_status(const struct route *route, CUstreamCaptureStatus *status);

#endif
