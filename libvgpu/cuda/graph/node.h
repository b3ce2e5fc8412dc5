/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_GRAPH_NODE_H
#define VGPU_CUDA_GRAPH_NODE_H

#include "cuda/call/route.h"

/* All of the calls for one type of node come down to these, and to cuGraphAddNode_v2. */
CUresult node_set(CUgraphNode node, const CUgraphNodeParams *parameters);
CUresult node_set_in(CUgraphExec executable, CUgraphNode node, const CUgraphNodeParams *parameters);
/* @parameters comes with the type that is expected. */
CUresult node_get(CUgraphNode node, CUgraphNodeParams *parameters);

#endif
