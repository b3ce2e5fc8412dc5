/* SPDX-License-Identifier: MIT */
/* What the layers above a connection do for it. */
#ifndef VGPU_CUDA_FRAMES_H
#define VGPU_CUDA_FRAMES_H

#include "cuda/transport/connection.h"

extern const struct connection_ops host_connection_ops;

#endif
