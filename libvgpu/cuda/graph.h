/* SPDX-License-Identifier: MIT */
/* Graphs live in the worker. What the client has for them lasts until none is left. */
#ifndef VGPU_CUDA_GRAPH_H
#define VGPU_CUDA_GRAPH_H

#include "route.h"

/* Counts graphs, executable ones and captures. */
void graphs_count(int change);

/*
 * Memory that the API says is owned by the node or stream with this handle. It stays where it is
 * for as long as the same size is asked for. NULL if there is none to be had.
 */
void *graph_keep(uint64_t handle, size_t size);

/* node.c: all of the calls for one type of node come down to these, and to cuGraphAddNode_v2. */
CUresult node_set(CUgraphNode node, const CUgraphNodeParams *parameters);
CUresult node_set_in(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams *parameters);
/* @parameters comes with the type that is expected. */
CUresult node_get(CUgraphNode node, CUgraphNodeParams *parameters);

#endif
