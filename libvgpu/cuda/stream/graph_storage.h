/* SPDX-License-Identifier: MIT */
/*
 * Graphs live in the worker. What the client has for them and for captures lasts until their host
 * has none.
 */
#ifndef VGPU_CUDA_STREAM_GRAPH_STORAGE_H
#define VGPU_CUDA_STREAM_GRAPH_STORAGE_H

#include "cuda/objects/host.h"

/* Counts graphs, executable ones and captures. */
void graphs_count(struct host *host, int change);

/*
 * Memory that the API says is owned by the node or stream with this handle. It stays where it is
 * for as long as the same size is asked for. NULL if there is none to be had.
 */
void *graph_keep(struct host *host, uint64_t handle, size_t size);

#endif
