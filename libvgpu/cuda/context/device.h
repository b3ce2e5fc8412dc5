/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CONTEXT_DEVICE_H
#define VGPU_CUDA_CONTEXT_DEVICE_H

#include "cuda/objects/host.h"

/* Corrects the facts to what holds across a network. */
void device_adapt_facts(struct device *device);

#endif
