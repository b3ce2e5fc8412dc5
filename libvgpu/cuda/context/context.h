/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CONTEXT_CONTEXT_H
#define VGPU_CUDA_CONTEXT_CONTEXT_H

#include "cuda/objects/context.h"

CUresult context_open(struct context *context);
/* Ends all that the context owns. Unless @wait, its work may still be running on return. */
CUresult context_close(struct context *context, bool wait);

#endif
