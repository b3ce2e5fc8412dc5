/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_GRAPH_LOAN_H
#define VGPU_CUDA_GRAPH_LOAN_H

#include "cuda/call/route.h"

/* An executable graph, or one node of it, now does what @graph or @copy does. */
CUresult loan_note_graph(const struct route *route, CUgraphExec executable, CUgraphNode node,
			 CUgraph graph);
CUresult loan_note_copy(struct host *host, CUgraphExec executable, CUgraphNode node,
			const CUDA_MEMCPY3D *copy);
void loan_forget_graph(CUgraphExec executable);
/* Around a launch. The second returns its @result, or else an error of its own. */
struct loan *loan_begin(struct host *host, CUgraphExec executable);
CUresult loan_end(const struct route *route, struct loan *loan, CUresult result);

#endif
