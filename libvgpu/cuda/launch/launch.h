/* SPDX-License-Identifier: MIT */
/* The two ways to give a kernel its arguments, in a launch or in a graph's node. */
#ifndef VGPU_CUDA_LAUNCH_LAUNCH_H
#define VGPU_CUDA_LAUNCH_LAUNCH_H

#include "cuda/objects/program.h"

/* Leaves @arguments empty if @extra, which may be NULL, has none. */
CUresult launch_read_extra(void **extra, void **parameters, struct iovec *arguments);
CUresult launch_pack(const struct signature *signature, void **parameters, char *arguments);

#endif
