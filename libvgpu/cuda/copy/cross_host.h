/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_COPY_CROSS_HOST_H
#define VGPU_CUDA_COPY_CROSS_HOST_H

#include "copy.h"

/* Classifies an array, which may be of any host. */
CUresult side_find_array(const struct route *route, struct side *side);

/* A classified copy that the stream's host cannot make alone. */
CUresult copy_cross_host(const struct route *route, const struct copy *copy);

#endif
