// SPDX-License-Identifier: MIT
/* The calls for each type of node. Their structs are each the start of one in the general form. */
#include <string.h>

#include "node.h"

/* Stands in for a missing struct, and is refused. */
#define NO_TYPE ((CUgraphNodeType)-1)

static CUgraphNodeParams widen(CUgraphNodeType type, const void *fields, size_t size)
{
	CUgraphNodeParams parameters = { .type = fields ? type : NO_TYPE };

	if (fields)
		memcpy(parameters.reserved1, fields, size);
	return parameters;
}

static CUresult narrow(CUgraphNode node, CUgraphNodeType type, void *fields, size_t size)
{
	CUgraphNodeParams parameters = { .type = type };
	CUresult result = library_ready() ?: require(fields) ?: node_get(node, &parameters);
	bool is_copy = type == CU_GRAPH_NODE_TYPE_MEMCPY;

	if (!result)
		memcpy(fields,
		       is_copy ? (void *)&parameters.memcpy.copyParams : parameters.reserved1,
		       size);
	return result;
}

#define WIDEN(type, fields) widen(CU_GRAPH_NODE_TYPE_##type, fields, sizeof(*(fields)))

static CUresult add(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
		    size_t count, CUgraphNodeParams parameters)
{
	return cuGraphAddNode_v2(added, graph, dependencies, NULL, count, &parameters);
}

static CUresult set(CUgraphNode node, CUgraphNodeParams parameters)
{
	return node_set(node, &parameters);
}

static CUresult set_in(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams parameters)
{
	return node_set_in(executable, node, &parameters);
}

CUresult cuGraphAddNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
			size_t count, CUgraphNodeParams *parameters)
{
	return cuGraphAddNode_v2(added, graph, dependencies, NULL, count, parameters);
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *parameters)
{
	return node_set(node, parameters);
}

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node,
				  CUgraphNodeParams *parameters)
{
	return node_set_in(executable, node, parameters);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE_GETTER(Name, suffix, TYPE, Fields)                                                  \
	CUresult cuGraph##Name##NodeGetParams##suffix(CUgraphNode node, Fields *fields)            \
	{                                                                                          \
		return narrow(node, CU_GRAPH_NODE_TYPE_##TYPE, fields, sizeof(*fields));           \
	}

#define DEFINE_CALLS(Name, suffix, TYPE, Fields)                                                   \
	DEFINE_GETTER(Name, suffix, TYPE, Fields)                                                  \
	CUresult cuGraphAdd##Name##Node##suffix(CUgraphNode *added, CUgraph graph,                 \
						const CUgraphNode *dependencies, size_t count,     \
						const Fields *fields)                              \
	{                                                                                          \
		return add(added, graph, dependencies, count, WIDEN(TYPE, fields));                \
	}                                                                                          \
	CUresult cuGraph##Name##NodeSetParams##suffix(CUgraphNode node, const Fields *fields)      \
	{                                                                                          \
		return set(node, WIDEN(TYPE, fields));                                             \
	}                                                                                          \
	CUresult cuGraphExec##Name##NodeSetParams##suffix(CUgraphExec executable,                  \
							  CUgraphNode node, const Fields *fields)  \
	{                                                                                          \
		return set_in(executable, node, WIDEN(TYPE, fields));                              \
	}

/* These name a context too, except when they change a graph. */
#define DEFINE_CALLS_WITH_CONTEXT(Name, TYPE, Fields, describe)                                    \
	DEFINE_GETTER(Name, , TYPE, Fields)                                                        \
	CUresult cuGraphAdd##Name##Node(CUgraphNode *added, CUgraph graph,                         \
					const CUgraphNode *dependencies, size_t count,             \
					const Fields *fields, CUcontext context)                   \
	{                                                                                          \
		return add(added, graph, dependencies, count, describe(fields, context));          \
	}                                                                                          \
	CUresult cuGraph##Name##NodeSetParams(CUgraphNode node, const Fields *fields)              \
	{                                                                                          \
		return set(node, describe(fields, NULL));                                          \
	}                                                                                          \
	CUresult cuGraphExec##Name##NodeSetParams(CUgraphExec executable, CUgraphNode node,        \
						  const Fields *fields, CUcontext context)         \
	{                                                                                          \
		return set_in(executable, node, describe(fields, context));                        \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_EVENT_CALLS(Name, TYPE)                                                             \
	CUresult cuGraphAdd##Name##Node(CUgraphNode *added, CUgraph graph,                         \
					const CUgraphNode *dependencies, size_t count,             \
					CUevent event)                                             \
	{                                                                                          \
		return add(added, graph, dependencies, count, WIDEN(TYPE, &event));                \
	}                                                                                          \
	CUresult cuGraph##Name##NodeSetEvent(CUgraphNode node, CUevent event)                      \
	{                                                                                          \
		return set(node, WIDEN(TYPE, &event));                                             \
	}                                                                                          \
	CUresult cuGraphExec##Name##NodeSetEvent(CUgraphExec executable, CUgraphNode node,         \
						 CUevent event)                                    \
	{                                                                                          \
		return set_in(executable, node, WIDEN(TYPE, &event));                              \
	}

static CUgraphNodeParams describe_copy(const CUDA_MEMCPY3D *copy, CUcontext context)
{
	CUDA_MEMCPY_NODE_PARAMS fields = { .copyCtx = context };

	if (copy)
		fields.copyParams = *copy;
	return widen(CU_GRAPH_NODE_TYPE_MEMCPY, copy ? &fields : NULL, sizeof(fields));
}

static CUgraphNodeParams describe_memset(const CUDA_MEMSET_NODE_PARAMS *fields, CUcontext context)
{
	CUgraphNodeParams parameters = WIDEN(MEMSET, fields);

	parameters.memset.ctx = context;
	return parameters;
}

DEFINE_CALLS(Kernel, , KERNEL, CUDA_KERNEL_NODE_PARAMS_v1)
DEFINE_CALLS(Kernel, _v2, KERNEL, CUDA_KERNEL_NODE_PARAMS_v2)
DEFINE_CALLS(Host, , HOST, CUDA_HOST_NODE_PARAMS)
DEFINE_CALLS(BatchMemOp, , BATCH_MEM_OP, CUDA_BATCH_MEM_OP_NODE_PARAMS)
DEFINE_CALLS_WITH_CONTEXT(Memcpy, MEMCPY, CUDA_MEMCPY3D, describe_copy)
DEFINE_CALLS_WITH_CONTEXT(Memset, MEMSET, CUDA_MEMSET_NODE_PARAMS, describe_memset)
DEFINE_EVENT_CALLS(EventRecord, EVENT_RECORD)
DEFINE_EVENT_CALLS(EventWait, WAIT_EVENT)
DEFINE_GETTER(MemAlloc, , MEM_ALLOC, CUDA_MEM_ALLOC_NODE_PARAMS)

CUresult cuGraphAddMemAllocNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
				size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *fields)
{
	CUgraphNodeParams parameters = WIDEN(MEM_ALLOC, fields);
	CUresult result = cuGraphAddNode(added, graph, dependencies, count, &parameters);

	if (!result)
		fields->dptr = parameters.alloc.dptr;
	return result;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
			       size_t count, CUdeviceptr address)
{
	return add(added, graph, dependencies, count, WIDEN(MEM_FREE, &address));
}

CUresult cuGraphAddEmptyNode(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
			     size_t count)
{
	return add(added, graph, dependencies, count,
		   (CUgraphNodeParams){ .type = CU_GRAPH_NODE_TYPE_EMPTY });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *added, CUgraph graph,
				  const CUgraphNode *dependencies, size_t count, CUgraph child)
{
	return add(added, graph, dependencies, count, WIDEN(GRAPH, &child));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child)
{
	return set_in(executable, node, WIDEN(GRAPH, &child));
}
