// SPDX-License-Identifier: MIT
/* The calls that each handle one type of node, in terms of those that handle any. */
#include "cpu/graph/graph.h"

/* @size bytes of @params are the start of the type's member of the union. NULL stays invalid. */
static CUgraphNodeParams *general(CUgraphNodeParams *result, CUgraphNodeType type,
				  const void *params, size_t size)
{
	if (!params)
		return NULL;
	result->type = type;
	memcpy(result->reserved1, params, size);
	return result;
}

#define GENERAL(type, params)                                                                      \
	general(&(CUgraphNodeParams){ 0 }, CU_GRAPH_NODE_TYPE_##type, params, sizeof(*(params)))

static CUresult get(CUgraphNode handle, CUgraphNodeType type, void *params, size_t size)
{
	struct cpu_node *node;

	TRY(cpu_node_get_typed(&node, handle, type));
	if (!params)
		return CUDA_ERROR_INVALID_VALUE;
	memcpy(params, node->work->params.reserved1, size);
	return CUDA_SUCCESS;
}

#define GET(node, type, params) get(node, CU_GRAPH_NODE_TYPE_##type, params, sizeof(*(params)))

static CUgraphNodeParams *of_copy(CUgraphNodeParams *result, const CUDA_MEMCPY3D *copy,
				  CUcontext context)
{
	if (!copy)
		return NULL;
	*result = (CUgraphNodeParams){ .type = CU_GRAPH_NODE_TYPE_MEMCPY,
				       .memcpy = { .copyCtx = context, .copyParams = *copy } };
	return result;
}

static CUgraphNodeParams *of_memset(CUgraphNodeParams *result,
				    const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
	*result = (CUgraphNodeParams){ .memset.ctx = context };
	return general(result, CU_GRAPH_NODE_TYPE_MEMSET, params, sizeof(*params));
}

CALL(cuGraphAddKernelNode_v2, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, const CUDA_KERNEL_NODE_PARAMS *params)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(KERNEL, params));
}

CALL(cuGraphKernelNodeGetParams_v2, NEEDS_INIT, CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *params)
{
	return GET(node, KERNEL, params);
}

CALL(cuGraphKernelNodeSetParams_v2, NEEDS_INIT, CUgraphNode node,
     const CUDA_KERNEL_NODE_PARAMS *params)
{
	return cpu_node_set(node, GENERAL(KERNEL, params));
}

CALL(cuGraphExecKernelNodeSetParams_v2, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     const CUDA_KERNEL_NODE_PARAMS *params)
{
	return cpu_exec_set(exec, node, GENERAL(KERNEL, params));
}

CALL(cuGraphAddHostNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, const CUDA_HOST_NODE_PARAMS *params)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(HOST, params));
}

CALL(cuGraphHostNodeGetParams, NEEDS_INIT, CUgraphNode node, CUDA_HOST_NODE_PARAMS *params)
{
	return GET(node, HOST, params);
}

CALL(cuGraphHostNodeSetParams, NEEDS_INIT, CUgraphNode node, const CUDA_HOST_NODE_PARAMS *params)
{
	return cpu_node_set(node, GENERAL(HOST, params));
}

CALL(cuGraphExecHostNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     const CUDA_HOST_NODE_PARAMS *params)
{
	return cpu_exec_set(exec, node, GENERAL(HOST, params));
}

CALL(cuGraphAddBatchMemOpNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, const CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(BATCH_MEM_OP, params));
}

CALL(cuGraphBatchMemOpNodeGetParams, NEEDS_INIT, CUgraphNode node,
     CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
	return GET(node, BATCH_MEM_OP, params);
}

CALL(cuGraphBatchMemOpNodeSetParams, NEEDS_INIT, CUgraphNode node,
     const CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
	return cpu_node_set(node, GENERAL(BATCH_MEM_OP, params));
}

CALL(cuGraphExecBatchMemOpNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     const CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
	return cpu_exec_set(exec, node, GENERAL(BATCH_MEM_OP, params));
}

CALL(cuGraphAddMemcpyNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, const CUDA_MEMCPY3D *params, CUcontext context)
{
	CUgraphNodeParams result;

	return cpu_node_add(node, graph, dependencies, NULL, count,
			    of_copy(&result, params, context));
}

CALL(cuGraphMemcpyNodeGetParams, NEEDS_INIT, CUgraphNode node, CUDA_MEMCPY3D *params)
{
	CUDA_MEMCPY_NODE_PARAMS whole;

	TRY(GET(node, MEMCPY, &whole));
	return ANSWER(params, whole.copyParams);
}

CALL(cuGraphMemcpyNodeSetParams, NEEDS_INIT, CUgraphNode node, const CUDA_MEMCPY3D *params)
{
	CUgraphNodeParams result;

	return cpu_node_set(node, of_copy(&result, params, NULL));
}

CALL(cuGraphExecMemcpyNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     const CUDA_MEMCPY3D *params, CUcontext context)
{
	CUgraphNodeParams result;

	return cpu_exec_set(exec, node, of_copy(&result, params, context));
}

CALL(cuGraphAddMemsetNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, const CUDA_MEMSET_NODE_PARAMS *params,
     CUcontext context)
{
	CUgraphNodeParams result;

	return cpu_node_add(node, graph, dependencies, NULL, count,
			    of_memset(&result, params, context));
}

CALL(cuGraphMemsetNodeGetParams, NEEDS_INIT, CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *params)
{
	return GET(node, MEMSET, params);
}

CALL(cuGraphMemsetNodeSetParams, NEEDS_INIT, CUgraphNode node,
     const CUDA_MEMSET_NODE_PARAMS *params)
{
	CUgraphNodeParams result;

	return cpu_node_set(node, of_memset(&result, params, NULL));
}

CALL(cuGraphExecMemsetNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
	CUgraphNodeParams result;

	return cpu_exec_set(exec, node, of_memset(&result, params, context));
}

CALL(cuGraphAddEventRecordNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, CUevent event)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(EVENT_RECORD, &event));
}

CALL(cuGraphEventRecordNodeGetEvent, NEEDS_INIT, CUgraphNode node, CUevent *event)
{
	return GET(node, EVENT_RECORD, event);
}

CALL(cuGraphEventRecordNodeSetEvent, NEEDS_INIT, CUgraphNode node, CUevent event)
{
	return cpu_node_set(node, GENERAL(EVENT_RECORD, &event));
}

CALL(cuGraphExecEventRecordNodeSetEvent, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     CUevent event)
{
	return cpu_exec_set(exec, node, GENERAL(EVENT_RECORD, &event));
}

CALL(cuGraphAddEventWaitNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, CUevent event)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(WAIT_EVENT, &event));
}

CALL(cuGraphEventWaitNodeGetEvent, NEEDS_INIT, CUgraphNode node, CUevent *event)
{
	return GET(node, WAIT_EVENT, event);
}

CALL(cuGraphEventWaitNodeSetEvent, NEEDS_INIT, CUgraphNode node, CUevent event)
{
	return cpu_node_set(node, GENERAL(WAIT_EVENT, &event));
}

CALL(cuGraphExecEventWaitNodeSetEvent, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     CUevent event)
{
	return cpu_exec_set(exec, node, GENERAL(WAIT_EVENT, &event));
}

CALL(cuGraphAddEmptyNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count)
{
	CUgraphNodeParams params = { .type = CU_GRAPH_NODE_TYPE_EMPTY };

	return cpu_node_add(node, graph, dependencies, NULL, count, &params);
}

CALL(cuGraphAddChildGraphNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, CUgraph child)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(GRAPH, &child));
}

CALL(cuGraphChildGraphNodeGetGraph, NEEDS_INIT, CUgraphNode handle, CUgraph *child)
{
	struct cpu_node *node;

	TRY(cpu_node_get_typed(&node, handle, CU_GRAPH_NODE_TYPE_GRAPH));
	return ANSWER(child, ((struct cpu_object *)node->bodies.items[0])->handle);
}

CALL(cuGraphExecChildGraphNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     CUgraph child)
{
	return cpu_exec_set(exec, node, GENERAL(GRAPH, &child));
}

CALL(cuGraphAddMemAllocNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
	CUgraphNodeParams *whole = GENERAL(MEM_ALLOC, params);

	if (!whole)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_node_add(node, graph, dependencies, NULL, count, whole));
	params->dptr = whole->alloc.dptr;
	return CUDA_SUCCESS;
}

CALL(cuGraphMemAllocNodeGetParams, NEEDS_INIT, CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
	return GET(node, MEM_ALLOC, params);
}

CALL(cuGraphAddMemFreeNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, size_t count, CUdeviceptr address)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, GENERAL(MEM_FREE, &address));
}

CALL(cuGraphMemFreeNodeGetParams, NEEDS_INIT, CUgraphNode node, CUdeviceptr *address)
{
	return GET(node, MEM_FREE, address);
}
