// SPDX-License-Identifier: MIT
/*
 * An executable graph is a private clone. A launch lays its nodes out in one of their possible
 * orders and puts them on the stream, so branches do not run side by side.
 */
#include "cpu/code/module.h"
#include "cpu/graph/graph.h"

#define KNOWN_FLAGS                                                                                \
	(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |    \
	 CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH |                                               \
	 CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)

struct exec {
	struct cpu_object object;
	struct cpu_graph *graph;
	cuuint64_t flags;
	struct cpu_fence last_launch;
};

static void close_exec(void *object)
{
	cpu_close(((struct exec *)object)->graph);
}

static const struct cpu_class exec_class = { .close = close_exec };

static CUresult get_exec(struct exec **exec, CUgraphExec handle)
{
	*exec = cpu_lookup(&exec_class, handle);
	return *exec ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static bool is_acyclic(const struct cpu_graph *graph)
{
	struct cpu_list order = { 0 };
	bool acyclic = cpu_graph_sort(graph, &order);
	const struct cpu_graph *body;
	const struct cpu_node *node;

	cpu_list_clear(&order);
	for_each_item(node, &graph->nodes)
		for_each_item(body, &node->bodies)
			acyclic = acyclic && is_acyclic(body);
	return acyclic;
}

static CUresult check_instance(const struct cpu_graph *graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
	params->hErrNode_out = NULL;
	params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
	if ((params->flags & ~(cuuint64_t)KNOWN_FLAGS) || graph->capturing)
		return CUDA_ERROR_INVALID_VALUE;
	if ((params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) ||
	    ((cpu_graph_types(graph) & CPU_UNIQUE_NODES) &&
	     (graph->parent || cpu_lookup(&exec_class, graph->last_instance))))
		return CUDA_ERROR_NOT_SUPPORTED;
	if (!is_acyclic(graph))
		params->result_out = CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
	else if (!cpu_conditions_are_used(graph))
		params->result_out = CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED;
	else
		params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
	return params->result_out ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CALL(cuGraphInstantiateWithParams, NEEDS_INIT, CUgraphExec *handle, CUgraph graph_handle,
     CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
	struct cpu_stream *stream;
	struct cpu_graph *graph;
	struct exec *exec;

	TRY(cpu_graph_get(&graph, graph_handle));
	if (!handle || !params)
		return CUDA_ERROR_INVALID_VALUE;
	if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
		TRY(cpu_stream_get(&stream, params->hUploadStream));
	TRY(check_instance(graph, params));
	exec = cpu_create(&exec_class, sizeof(*exec), NULL);
	exec->graph = cpu_graph_clone(graph);
	exec->flags = params->flags & ~CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
	*handle = graph->last_instance = cpu_publish(exec);
	return CUDA_SUCCESS;
}

CALL(cuGraphInstantiateWithFlags, NEEDS_INIT, CUgraphExec *handle, CUgraph graph,
     unsigned long long flags)
{
	CUDA_GRAPH_INSTANTIATE_PARAMS params = { .flags = flags };

	if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
		return CUDA_ERROR_INVALID_VALUE;
	return call_cuGraphInstantiateWithParams(handle, graph, &params);
}

CALL(cuGraphExecGetFlags, NEEDS_INIT, CUgraphExec handle, cuuint64_t *flags)
{
	struct exec *exec;

	TRY(get_exec(&exec, handle));
	return ANSWER(flags, exec->flags);
}

CALL(cuGraphExecDestroy, NEEDS_INIT, CUgraphExec handle)
{
	struct exec *exec;

	TRY(get_exec(&exec, handle));
	cpu_close(exec);
	return CUDA_SUCCESS;
}

/* There is nowhere to upload to. */
CALL(cuGraphUpload, NEEDS_INIT, CUgraphExec handle, CUstream stream_handle)
{
	struct cpu_stream *stream;
	struct exec *exec;

	TRY(get_exec(&exec, handle));
	return cpu_stream_get(&stream, stream_handle);
}

void cpu_graph_flatten(const struct cpu_graph *graph, struct cpu_list *order)
{
	struct cpu_list own = { 0 };
	struct cpu_node *node;

	cpu_graph_sort(graph, &own);
	for_each_item(node, &own) {
		if (cpu_node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH)
			cpu_graph_flatten(node->bodies.items[0], order);
		else if (!node->disabled)
			cpu_list_add(order, node);
	}
	cpu_list_clear(&own);
}

static CUresult check_node(const struct cpu_node *node, const struct exec *exec)
{
	const struct cpu_work *work = node->work;

	if (work->object.context && work->object.context->error)
		return work->object.context->error;
	switch (cpu_node_type(node)) {
	case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
	case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		if (!cpu_lookup(&cpu_event_class, work->params.eventRecord.event))
			return CUDA_ERROR_INVALID_VALUE;
		return CUDA_SUCCESS;
	case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
	case CU_GRAPH_NODE_TYPE_MEM_FREE:
		return cpu_graph_memory_check(
			work, exec->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
	default:
		return CUDA_SUCCESS;
	}
}

static CUresult launch_node(const struct cpu_node *node, struct cpu_stream *stream)
{
	struct cpu_work *work = node->work;

	switch (cpu_node_type(node)) {
	case CU_GRAPH_NODE_TYPE_EMPTY:
		return CUDA_SUCCESS;
	case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return cpu_event_record(
			cpu_lookup(&cpu_event_class, work->params.eventRecord.event), stream);
	case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
		return cpu_event_wait(cpu_lookup(&cpu_event_class, work->params.eventWait.event),
				      stream);
	case CU_GRAPH_NODE_TYPE_CONDITIONAL:
		return cpu_stream_submit(stream, cpu_condition_work(node));
	case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
	case CU_GRAPH_NODE_TYPE_MEM_FREE:
		return cpu_graph_memory_launch(work) ?: cpu_stream_submit(stream, work);
	default:
		return cpu_stream_submit(stream, work);
	}
}

/* User objects and conditional handles last as long as a graph that has them. */
static void keep_graphs(struct cpu_work *keeper, struct cpu_graph *graph)
{
	const struct cpu_node *node;
	struct cpu_graph *body;

	cpu_use(keeper, graph);
	for_each_item(node, &graph->nodes)
		for_each_item(body, &node->bodies)
			keep_graphs(keeper, body);
}

static CUresult launch(struct exec *exec, const struct cpu_list *order, struct cpu_stream *stream)
{
	struct cpu_work *keeper =
		cpu_work_create(sizeof(*keeper), NULL, CU_GRAPH_NODE_TYPE_EMPTY, NULL);
	const struct cpu_node *node;

	for_each_item(node, order)
		TRY(check_node(node, exec));
	/* One executable graph never runs twice at once. */
	TRY(cpu_stream_push(stream, exec->last_launch, NULL));
	TRY(cpu_conditions_reset(exec->graph, stream));
	for_each_item(node, order)
		TRY(launch_node(node, stream));
	keep_graphs(keeper, exec->graph);
	TRY(cpu_stream_submit(stream, keeper));
	exec->last_launch = stream->tail;
	return CUDA_SUCCESS;
}

CALL(cuGraphLaunch, NEEDS_INIT, CUgraphExec handle, CUstream stream_handle)
{
	struct cpu_list order = { 0 };
	struct cpu_stream *stream;
	struct exec *exec;
	CUresult result;

	TRY(get_exec(&exec, handle));
	TRY(cpu_stream_get(&stream, stream_handle));
	TRY(cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	cpu_graph_flatten(exec->graph, &order);
	result = launch(exec, &order, stream);
	cpu_list_clear(&order);
	return result;
}

static bool is_flat(const CUDA_MEMCPY3D *copy)
{
	return copy->Height == 1 && copy->Depth == 1;
}

static bool same_end(CUmemorytype a, CUmemorytype b)
{
	return a == b || (a != CU_MEMORYTYPE_ARRAY && b != CU_MEMORYTYPE_ARRAY &&
			  (a == CU_MEMORYTYPE_UNIFIED || b == CU_MEMORYTYPE_UNIFIED));
}

static bool may_replace_copy(const CUDA_MEMCPY3D *old, const CUDA_MEMCPY3D *new)
{
	return is_flat(old) == is_flat(new) && same_end(old->srcMemoryType, new->srcMemoryType) &&
	       same_end(old->dstMemoryType, new->dstMemoryType);
}

static bool may_replace_memset(const CUDA_MEMSET_NODE_PARAMS_v2 *old,
			       const CUDA_MEMSET_NODE_PARAMS_v2 *new)
{
	return old->height == new->height &&
	       (old->height == 1 || (old->width == new->width && old->pitch == new->pitch &&
				     old->elementSize == new->elementSize));
}

static bool is_cooperative(const struct cpu_work *work)
{
	return ((const struct cpu_launch *)work)
		->attributes[CU_LAUNCH_ATTRIBUTE_COOPERATIVE]
		.cooperative;
}

static CUgraphExecUpdateResult compare_work(const struct cpu_work *old, const struct cpu_work *new)
{
	const CUgraphNodeParams *was = &old->params, *is = &new->params;
	bool allowed = old->object.context == new->object.context;

	if (was->type != is->type)
		return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
	if (is->type == CU_GRAPH_NODE_TYPE_KERNEL && !allowed)
		return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
	if (is->type == CU_GRAPH_NODE_TYPE_KERNEL && is_cooperative(old) != is_cooperative(new))
		return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
	if (is->type == CU_GRAPH_NODE_TYPE_MEMCPY)
		allowed &= may_replace_copy(&was->memcpy.copyParams, &is->memcpy.copyParams);
	if (is->type == CU_GRAPH_NODE_TYPE_MEMSET)
		allowed &= may_replace_memset(&was->memset, &is->memset);
	if (is->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
		allowed &= was->conditional.type == is->conditional.type &&
			   was->conditional.size == is->conditional.size;
	return allowed ? CU_GRAPH_EXEC_UPDATE_SUCCESS
		       : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

static void number_nodes(const struct cpu_graph *graph)
{
	for (size_t i = 0; i < graph->nodes.count; i++)
		((struct cpu_node *)graph->nodes.items[i])->scratch = i;
}

static bool same_dependencies(const struct cpu_node *old, const struct cpu_node *new,
			      CUgraphExecUpdateResultInfo *info)
{
	if (old->in.count != new->in.count)
		return false;
	for (size_t i = 0; i < new->in.count; i++) {
		const struct cpu_edge *was = old->in.items[i], *is = new->in.items[i];

		if (was->from->scratch != is->from->scratch) {
			info->errorFromNode = is->from->object.handle;
			return false;
		}
	}
	return true;
}

/* Nodes are paired in the order of their creation. */
static CUgraphExecUpdateResult compare(const struct cpu_graph *old, const struct cpu_graph *new,
				       CUgraphExecUpdateResultInfo *info)
{
	if (old->nodes.count != new->nodes.count)
		return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
	number_nodes(old);
	number_nodes(new);
	for (size_t i = 0; i < new->nodes.count; i++) {
		const struct cpu_node *was = old->nodes.items[i], *is = new->nodes.items[i];
		CUgraphExecUpdateResult result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;

		if (same_dependencies(was, is, info))
			result = compare_work(was->work, is->work);
		for (size_t j = 0; !result && j < is->bodies.count; j++)
			result = compare(was->bodies.items[j], is->bodies.items[j], info);
		if (result) {
			info->errorNode = info->errorNode ?: is->object.handle;
			return result;
		}
	}
	return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/* An executable graph goes on answering to the nodes that it was instantiated from. */
static void inherit(const struct cpu_graph *heir, const struct cpu_graph *old)
{
	for (size_t i = 0; i < old->nodes.count; i++) {
		const struct cpu_node *was = old->nodes.items[i];
		struct cpu_node *is = heir->nodes.items[i];

		is->original = was->original;
		is->disabled = was->disabled;
		for (size_t j = 0; j < is->bodies.count; j++)
			inherit(is->bodies.items[j], was->bodies.items[j]);
	}
}

static CUresult update(struct cpu_graph **place, CUgraph handle, CUgraphExecUpdateResultInfo *info)
{
	struct cpu_graph *old = *place, *new;

	*info = (CUgraphExecUpdateResultInfo){ .result = CU_GRAPH_EXEC_UPDATE_ERROR };
	TRY(cpu_graph_get(&new, handle));
	info->result = compare(old, new, info);
	if (info->result)
		return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
	*place = cpu_graph_clone(new);
	(*place)->parent = old->parent;
	inherit(*place, old);
	cpu_close(old);
	return CUDA_SUCCESS;
}

CALL(cuGraphExecUpdate_v2, NEEDS_INIT, CUgraphExec handle, CUgraph graph,
     CUgraphExecUpdateResultInfo *info)
{
	struct exec *exec;

	TRY(get_exec(&exec, handle));
	return info ? update(&exec->graph, graph, info) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult get_counterpart(struct cpu_node **node, CUgraphExec handle, CUgraphNode original)
{
	struct exec *exec;

	TRY(get_exec(&exec, handle));
	TRY(cpu_node_get(node, original));
	*node = cpu_hold(cpu_graph_find_clone(exec->graph, original));
	return *node ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cpu_exec_set(CUgraphExec exec, CUgraphNode original, const CUgraphNodeParams *params)
{
	CUgraphExecUpdateResultInfo info;
	struct cpu_graph *child;
	struct cpu_node *node;
	struct cpu_work *work;

	TRY(get_counterpart(&node, exec, original));
	if (params && params->type == CU_GRAPH_NODE_TYPE_GRAPH &&
	    params->type == cpu_node_type(node)) {
		child = node->bodies.items[0];
		if (update(&child, params->graph.graph, &info))
			return CUDA_ERROR_INVALID_VALUE;
		node->bodies.items[0] = child;
		return CUDA_SUCCESS;
	}
	TRY(cpu_node_rework(&work, node, params));
	if (compare_work(node->work, work))
		return CUDA_ERROR_INVALID_VALUE;
	cpu_node_set_work(node, work);
	return CUDA_SUCCESS;
}

CALL(cuGraphExecNodeSetParams, NEEDS_INIT, CUgraphExec exec, CUgraphNode node,
     CUgraphNodeParams *params)
{
	return cpu_exec_set(exec, node, params);
}

static CUresult get_switchable(struct cpu_node **node, CUgraphExec exec, CUgraphNode original)
{
	TRY(get_counterpart(node, exec, original));
	if ((1u << cpu_node_type(*node)) & (NODE_BIT(KERNEL) | NODE_BIT(MEMCPY) | NODE_BIT(MEMSET)))
		return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphNodeSetEnabled, NEEDS_INIT, CUgraphExec exec, CUgraphNode original,
     unsigned int enabled)
{
	struct cpu_node *node;

	TRY(get_switchable(&node, exec, original));
	node->disabled = !enabled;
	return CUDA_SUCCESS;
}

CALL(cuGraphNodeGetEnabled, NEEDS_INIT, CUgraphExec exec, CUgraphNode original,
     unsigned int *enabled)
{
	struct cpu_node *node;

	TRY(get_switchable(&node, exec, original));
	return ANSWER(enabled, !node->disabled);
}
