/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CAPTURE_H
#define VGPU_CUDA_CAPTURE_H

#include "route.h"

/* Of the route's stream. It asks the host only while a capture is going on there. */
bool stream_is_capturing(const struct route *route);

/* Before a call that is not safe beside a capture: fails it and the capture, if the modes say so.
 */
CUresult capture_permits(void);

/* Forgets the capture that began in a stream which is ending, or those of a whole context. */
void captures_forget(const struct context *context, const struct stream *stream);

#endif
