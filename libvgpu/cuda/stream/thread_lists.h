/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_STREAM_THREAD_LISTS_H
#define VGPU_CUDA_STREAM_THREAD_LISTS_H

#include "cuda/objects/this_thread.h"

/* Adds to one of this thread's lists, which are cleaned up when it ends. */
CUresult this_thread_append(struct handle_list *list, void *handle);

#endif
