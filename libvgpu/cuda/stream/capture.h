/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_STREAM_CAPTURE_H
#define VGPU_CUDA_STREAM_CAPTURE_H

#include "cuda/call/route.h"

/* Before a call that is not safe beside a capture: fails it and the capture, if the modes say so.
 */
CUresult capture_permits(void);

/* Forgets the capture that began in a stream which is ending, or those of a whole context. */
void captures_forget(const struct context *context, const struct stream *stream);

#endif
