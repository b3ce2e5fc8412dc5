/* SPDX-License-Identifier: MIT */
/* OP_NODE: every way to add a node to a graph, or to set or get its parameters. */
#ifndef VGPU_API_NODE_H
#define VGPU_API_NODE_H

#include "api/visit.h"

/* Graphs within graphs, counting the outermost. Drivers and the worker walk them by recursion. */
#define GRAPH_MAX_DEPTH 128

enum node_action {
	NODE_ADD = 1,
	NODE_SET = 2,
	NODE_GET = 3
};

/* Followed by the arrays. A host node has the client's number for its function as its data. */
struct node_request {
	uint32_t action;
	uint32_t packed;	/* a kernel's arguments were in "extra" */
	CUgraph graph;		/* to add to */
	CUgraphExec executable; /* to set in, or NULL */
	CUgraphNode node;
	uint64_t dependency_count;
	uint32_t arguments_size;
	uint32_t sizes_hash;	      /* of their struct packing */
	CUgraphNodeParams parameters; /* in NODE_GET, only the type that is expected */
};

/* Followed by the bodies or, in NODE_GET, by what the parameters would point to. */
struct node_reply {
	CUgraphNode node;
	CUgraphNodeParams parameters;
};

enum node_array {
	NODE_DEPENDENCIES,
	NODE_EDGES,
	NODE_ARGUMENTS,
	NODE_ACCESSES,
	NODE_OPERATIONS,
	NODE_BODIES,
	NODE_ARRAYS
};

/* Fills in all but the items. */
static inline void node_describe_arrays(const struct node_request *request,
					struct array arrays[NODE_ARRAYS])
{
	const CUgraphNodeParams *node = &request->parameters;
	size_t edges = request->dependency_count;

	arrays[NODE_DEPENDENCIES] =
		(struct array){ NULL, edges, sizeof(CUgraphNode), visit_CUgraphNode, false };
	arrays[NODE_EDGES] = (struct array){ .count = edges, .item_size = sizeof(CUgraphEdgeData) };
	arrays[NODE_ARGUMENTS] = (struct array){ .count = request->arguments_size, .item_size = 1 };
	arrays[NODE_ACCESSES] =
		(struct array){ NULL, 0, sizeof(CUmemAccessDesc), visit_CUmemAccessDesc, false };
	arrays[NODE_OPERATIONS] = (struct array){ .item_size = sizeof(CUstreamBatchMemOpParams) };
	arrays[NODE_BODIES] = (struct array){ NULL, 0, sizeof(CUgraph), visit_CUgraph, true };

	if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
		arrays[NODE_ACCESSES].count = node->alloc.accessDescCount;
	if (node->type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP)
		arrays[NODE_OPERATIONS].count = node->memOp.count;
	if (node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
		arrays[NODE_BODIES].count = node->conditional.size;
}

#endif
