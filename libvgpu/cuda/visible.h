/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_VISIBLE_H
#define VGPU_CUDA_VISIBLE_H

#include "cuda/objects/host.h"

/* Applies CUDA_VISIBLE_DEVICES, in which a number chooses by .ordinal. Returns the new count. */
unsigned int devices_filter(struct device *devices, unsigned int count, const char *list);
/* A bit for each host of @gpus that keeps a GPU under CUDA_VISIBLE_DEVICES. */
uint64_t devices_visible_hosts(const struct vgpu_pool *gpus);

#endif
