// SPDX-License-Identifier: MIT
/* What nodes do. Every type is handled here as a CUgraphNodeParams. */
#include "cpu/code/module.h"
#include "cpu/graph/graph.h"

/* Work for the types whose parameters can change. @old is what it replaces, or NULL. */
static CUresult create_work(struct cpu_work **work, const CUgraphNodeParams *params,
			    const struct cpu_work *old)
{
	struct cpu_context *context;

	switch (params->type) {
	case CU_GRAPH_NODE_TYPE_KERNEL:
		return cpu_launch_work(work, &params->kernel,
				       old ? ((const struct cpu_launch *)old)->attributes : NULL);
	case CU_GRAPH_NODE_TYPE_MEMCPY:
		TRY(cpu_context_get(&context, params->memcpy.copyCtx));
		return cpu_copy_work(work, context, &params->memcpy.copyParams);
	case CU_GRAPH_NODE_TYPE_MEMSET:
		return cpu_memset_work(work, &params->memset);
	case CU_GRAPH_NODE_TYPE_HOST:
		return cpu_host_work(work, params->host.fn, params->host.userData);
	case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
	case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return cpu_event_work(work, params->type, params->eventRecord.event);
	case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
		return cpu_memop_work(work, &params->memOp);
	case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
	case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
		return CUDA_ERROR_NOT_SUPPORTED;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cpu_node_rework(struct cpu_work **work, const struct cpu_node *node,
			 const CUgraphNodeParams *params)
{
	if (!params || params->type != cpu_node_type(node))
		return CUDA_ERROR_INVALID_VALUE;
	TRY(create_work(work, params, cpu_hold(node->work)));
	/* A lazy load lets other threads run. */
	if (!node->object.handle)
		return CUDA_ERROR_INVALID_VALUE;
	return cpu_graph_allows(node->graph, *work) ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

static bool is_within(const struct cpu_graph *graph, const struct cpu_graph *outer)
{
	while (graph != outer && graph->parent)
		graph = graph->parent->graph;
	return graph == outer;
}

static CUresult get_child(struct cpu_graph **child, const struct cpu_graph *graph,
			  const CUDA_CHILD_GRAPH_NODE_PARAMS *params)
{
	bool moves = params->ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;

	TRY(cpu_graph_get(child, params->graph));
	if (params->ownership > CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE || is_within(graph, *child) ||
	    (moves && ((*child)->parent || (*child)->capturing)))
		return CUDA_ERROR_INVALID_VALUE;
	if ((cpu_graph_types(*child) & (moves ? NODE_BIT(CONDITIONAL) : CPU_UNIQUE_NODES)) ||
	    !cpu_graph_allows_child(graph, *child))
		return CUDA_ERROR_NOT_SUPPORTED;
	return CUDA_SUCCESS;
}

static void attach_child(struct cpu_node *node, struct cpu_graph *child,
			 const CUDA_CHILD_GRAPH_NODE_PARAMS *params)
{
	struct cpu_graph *old = node->bodies.count ? node->bodies.items[0] : NULL;

	node->bodies.count = 0;
	cpu_node_add_body(node, params->ownership ? child : cpu_graph_clone(child));
	cpu_close(old);
}

static CUresult prepare(struct cpu_work **work, struct cpu_graph **child, struct cpu_graph *graph,
			CUgraphNodeParams *params, const CUgraphNode *dependencies, size_t count)
{
	switch (params->type) {
	case CU_GRAPH_NODE_TYPE_GRAPH:
		TRY(get_child(child, graph, &params->graph));
		/* fall through */
	case CU_GRAPH_NODE_TYPE_EMPTY:
		*work = cpu_work_create(sizeof(**work), NULL, params->type, NULL);
		return CUDA_SUCCESS;
	case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
		return cpu_alloc_work(work, &params->alloc);
	case CU_GRAPH_NODE_TYPE_MEM_FREE:
		return cpu_free_work(work, graph, params->free.dptr, dependencies, count);
	case CU_GRAPH_NODE_TYPE_CONDITIONAL:
		return cpu_condition_prepare(work, graph, &params->conditional);
	default:
		return create_work(work, params, NULL);
	}
}

CUresult cpu_node_add(CUgraphNode *handle, CUgraph graph_handle, const CUgraphNode *dependencies,
		      const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *params)
{
	struct cpu_graph *graph, *child = NULL;
	struct cpu_node *node;
	struct cpu_work *work;

	TRY(cpu_graph_get(&graph, graph_handle));
	TRY(cpu_graph_check_nodes(graph, dependencies, count));
	if (!handle || !params)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(prepare(&work, &child, graph, params, dependencies, count));
	TRY(cpu_graph_get(&graph, graph_handle));
	TRY(cpu_graph_add(&node, graph, work, dependencies, data, count));
	if (child)
		attach_child(node, child, &params->graph);
	if (params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
		cpu_condition_attach(node, &params->conditional);
	*handle = node->object.handle;
	return CUDA_SUCCESS;
}

CUresult cpu_node_set(CUgraphNode handle, const CUgraphNodeParams *params)
{
	struct cpu_graph *child;
	struct cpu_node *node;
	struct cpu_work *work;

	TRY(cpu_node_get(&node, handle));
	if (params && params->type == CU_GRAPH_NODE_TYPE_GRAPH &&
	    params->type == cpu_node_type(node)) {
		TRY(get_child(&child, node->graph, &params->graph));
		attach_child(node, child, &params->graph);
		return CUDA_SUCCESS;
	}
	TRY(cpu_node_rework(&work, node, params));
	cpu_node_set_work(node, work);
	return CUDA_SUCCESS;
}

CUresult cpu_node_get_typed(struct cpu_node **node, CUgraphNode handle, CUgraphNodeType type)
{
	TRY(cpu_node_get(node, handle));
	return cpu_node_type(*node) == type ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphAddNode_v2, NEEDS_INIT, CUgraphNode *node, CUgraph graph,
     const CUgraphNode *dependencies, const CUgraphEdgeData *data, size_t count,
     CUgraphNodeParams *params)
{
	return cpu_node_add(node, graph, dependencies, data, count, params);
}

CALL(cuGraphAddNode, NEEDS_INIT, CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
     size_t count, CUgraphNodeParams *params)
{
	return cpu_node_add(node, graph, dependencies, NULL, count, params);
}

CALL(cuGraphNodeSetParams, NEEDS_INIT, CUgraphNode node, CUgraphNodeParams *params)
{
	return cpu_node_set(node, params);
}

CALL(cuGraphNodeGetType, NEEDS_INIT, CUgraphNode handle, CUgraphNodeType *type)
{
	struct cpu_node *node;

	TRY(cpu_node_get(&node, handle));
	return ANSWER(type, cpu_node_type(node));
}

static CUresult get_launch(const struct cpu_launch **launch, CUgraphNode handle)
{
	struct cpu_node *node;

	TRY(cpu_node_get_typed(&node, handle, CU_GRAPH_NODE_TYPE_KERNEL));
	*launch = cpu_hold(node->work);
	return CUDA_SUCCESS;
}

static CUresult set_attributes(CUgraphNode handle, const CUlaunchAttributeValue *attributes)
{
	struct cpu_node *node;
	struct cpu_work *work;

	TRY(cpu_node_get_typed(&node, handle, CU_GRAPH_NODE_TYPE_KERNEL));
	TRY(cpu_launch_work(&work, &node->work->params.kernel, attributes));
	cpu_node_set_work(node, work);
	return CUDA_SUCCESS;
}

CALL(cuGraphKernelNodeGetAttribute, NEEDS_INIT, CUgraphNode node, CUkernelNodeAttrID id,
     CUkernelNodeAttrValue *value)
{
	const struct cpu_launch *launch;

	TRY(get_launch(&launch, node));
	return cpu_is_launch_attribute(id) ? ANSWER(value, launch->attributes[id])
					   : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphKernelNodeSetAttribute, NEEDS_INIT, CUgraphNode node, CUkernelNodeAttrID id,
     const CUkernelNodeAttrValue *value)
{
	CUlaunchAttributeValue attributes[CPU_ATTRIBUTE_COUNT];
	const struct cpu_launch *launch;

	TRY(get_launch(&launch, node));
	if (!value || !cpu_is_launch_attribute(id))
		return CUDA_ERROR_INVALID_VALUE;
	if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
		return CUDA_ERROR_NOT_SUPPORTED;
	memcpy(attributes, launch->attributes, sizeof(attributes));
	attributes[id] = *value;
	return set_attributes(node, attributes);
}

CALL(cuGraphKernelNodeCopyAttributes, NEEDS_INIT, CUgraphNode destination, CUgraphNode source)
{
	const struct cpu_launch *launch;

	TRY(get_launch(&launch, source));
	return set_attributes(destination, launch->attributes);
}
