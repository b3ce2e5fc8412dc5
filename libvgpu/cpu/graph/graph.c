// SPDX-License-Identifier: MIT
/* The shape of a graph: its nodes and edges. */
#include "graph.h"

static void remove_edge(struct cpu_edge *edge)
{
	cpu_list_remove(&edge->from->out, edge);
	cpu_list_remove(&edge->to->in, edge);
	free(edge);
}

static void close_node(void *object)
{
	struct cpu_node *node = object;
	struct cpu_graph *body;

	for (size_t i = node->in.count; i--;)
		remove_edge(node->in.items[i]);
	for (size_t i = node->out.count; i--;)
		remove_edge(node->out.items[i]);
	for_each_item(body, &node->bodies)
		cpu_close(body);
	cpu_list_remove(&node->graph->nodes, node);
}

static void free_node(void *object)
{
	struct cpu_node *node = object;

	cpu_put(node->work);
	cpu_list_clear(&node->in);
	cpu_list_clear(&node->out);
	cpu_list_clear(&node->bodies);
	free(node->body_handles);
}

static void close_graph(void *object)
{
	struct cpu_graph *graph = object;

	while (graph->nodes.count)
		cpu_close(graph->nodes.items[graph->nodes.count - 1]);
}

static void free_graph(void *object)
{
	struct cpu_graph *graph = object;
	struct cpu_condition *condition;

	for_each_item(condition, &graph->conditions)
		if (!--condition->graphs)
			cpu_close(condition);
	cpu_list_clear(&graph->conditions);
	cpu_list_clear(&graph->nodes);
}

const struct cpu_class cpu_node_class = { .close = close_node, .free = free_node };
const struct cpu_class cpu_graph_class = { .close = close_graph, .free = free_graph };

struct cpu_graph *cpu_graph_create(void)
{
	struct cpu_graph *graph = cpu_create(&cpu_graph_class, sizeof(*graph), NULL);

	cpu_publish(graph);
	return graph;
}

static struct cpu_node *create_node(struct cpu_graph *graph, struct cpu_work *work)
{
	struct cpu_node *node = cpu_create(&cpu_node_class, sizeof(*node), NULL);

	node->graph = graph;
	node->work = cpu_get(work);
	cpu_list_add(&graph->nodes, node);
	cpu_publish(node);
	return node;
}

void cpu_node_set_work(struct cpu_node *node, struct cpu_work *work)
{
	cpu_get(work);
	cpu_put(node->work);
	node->work = work;
}

void cpu_node_add_body(struct cpu_node *node, struct cpu_graph *body)
{
	body->parent = node;
	cpu_list_add(&node->bodies, body);
}

static void add_edge(struct cpu_node *from, struct cpu_node *to, const CUgraphEdgeData *data)
{
	struct cpu_edge *edge = cpu_alloc(1, sizeof(*edge));

	*edge = (struct cpu_edge){ from, to, data ? *data : (CUgraphEdgeData){ 0 } };
	cpu_list_add(&from->out, edge);
	cpu_list_add(&to->in, edge);
}

static struct cpu_edge *find_edge(const struct cpu_node *from, const struct cpu_node *to)
{
	struct cpu_edge *edge;

	for_each_item(edge, &to->in)
		if (edge->from == from)
			return edge;
	return NULL;
}

struct cpu_graph *cpu_graph_clone(const struct cpu_graph *graph)
{
	struct cpu_graph *clone = cpu_graph_create(), *body;
	struct cpu_condition *condition;
	struct cpu_node *node, *copy;
	struct cpu_edge *edge;
	void *grant;

	for_each_item(node, &graph->nodes) {
		node->scratch = clone->nodes.count;
		copy = create_node(clone, node->work);
		copy->original = node->object.handle;
		for_each_item(body, &node->bodies)
			cpu_node_add_body(copy, cpu_graph_clone(body));
	}
	for_each_item(node, &graph->nodes)
		for_each_item(edge, &node->in)
			add_edge(clone->nodes.items[edge->from->scratch],
				 clone->nodes.items[node->scratch], &edge->data);
	for_each_item(condition, &graph->conditions) {
		condition->graphs++;
		cpu_list_add(&clone->conditions, condition);
	}
	for_each_item(grant, &graph->object.uses)
		cpu_use(clone, grant);
	return clone;
}

unsigned int cpu_graph_types(const struct cpu_graph *graph)
{
	const struct cpu_graph *body;
	const struct cpu_node *node;
	unsigned int types = 0;

	for_each_item(node, &graph->nodes) {
		types |= 1u << cpu_node_type(node);
		for_each_item(body, &node->bodies)
			types |= cpu_graph_types(body);
	}
	return types;
}

struct cpu_node *cpu_graph_find_clone(const struct cpu_graph *graph, CUgraphNode original)
{
	struct cpu_node *node, *found;
	const struct cpu_graph *body;

	for_each_item(node, &graph->nodes) {
		if (node->original == original)
			return node;
		for_each_item(body, &node->bodies)
			if ((found = cpu_graph_find_clone(body, original)))
				return found;
	}
	return NULL;
}

/* Under stress, any node that is ready may come next, which shows up a missing edge. */
static void shuffle_next(struct cpu_list *order, size_t next)
{
	static unsigned int draws;
	unsigned int seed = cpu_settings.stress_seed * 65537 + draws++;
	size_t pick = next + rand_r(&seed) % (order->count - next);
	void *node = order->items[pick];

	order->items[pick] = order->items[next];
	order->items[next] = node;
}

bool cpu_graph_sort(const struct cpu_graph *graph, struct cpu_list *order)
{
	size_t start = order->count;
	struct cpu_node *node;
	struct cpu_edge *edge;

	for_each_item(node, &graph->nodes) {
		node->scratch = node->in.count;
		if (!node->scratch)
			cpu_list_add(order, node);
	}
	for (size_t next = start; next < order->count; next++) {
		if (cpu_settings.stress)
			shuffle_next(order, next);
		node = order->items[next];
		for_each_item(edge, &node->out)
			if (!--edge->to->scratch)
				cpu_list_add(order, edge->to);
	}
	return order->count - start == graph->nodes.count;
}

static struct cpu_node *find_node(const struct cpu_graph *graph, CUgraphNode handle)
{
	struct cpu_node *node = cpu_lookup(&cpu_node_class, handle);

	return node && node->graph == graph ? node : NULL;
}

static void mark(struct cpu_list *marked, struct cpu_node *node)
{
	if (node && !node->scratch) {
		node->scratch = 1;
		cpu_list_add(marked, node);
	}
}

void cpu_graph_mark_ancestors(const struct cpu_graph *graph, const CUgraphNode *handles,
			      size_t count)
{
	struct cpu_list marked = { 0 };
	struct cpu_node *node;
	struct cpu_edge *edge;

	for_each_item(node, &graph->nodes)
		node->scratch = 0;
	for (size_t i = 0; i < count; i++)
		mark(&marked, find_node(graph, handles[i]));
	for_each_item(node, &marked)
		for_each_item(edge, &node->in)
			mark(&marked, edge->from);
	cpu_list_clear(&marked);
}

CUresult cpu_graph_check_nodes(const struct cpu_graph *graph, const CUgraphNode *handles,
			       size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!handles || !find_node(graph, handles[i]))
			return CUDA_ERROR_INVALID_VALUE;
		find_node(graph, handles[i])->scratch = 0;
	}
	for (size_t i = 0; i < count; i++)
		if (find_node(graph, handles[i])->scratch++)
			return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

static bool is_plain(const CUgraphEdgeData *data)
{
	return !data || !memcmp(data, &(CUgraphEdgeData){ 0 }, sizeof(*data));
}

/* Only kernels have ports. An edge from one is honoured by waiting for the whole kernel. */
static bool suits(const CUgraphEdgeData *data, CUgraphNodeType from, CUgraphNodeType to)
{
	return is_plain(data) || (from == CU_GRAPH_NODE_TYPE_KERNEL && !data->to_port &&
				  data->from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER &&
				  data->type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
				  (!data->type || to == CU_GRAPH_NODE_TYPE_KERNEL));
}

CUresult cpu_graph_add(struct cpu_node **node, struct cpu_graph *graph, struct cpu_work *work,
		       const CUgraphNode *dependencies, const CUgraphEdgeData *data, size_t count)
{
	TRY(cpu_graph_check_nodes(graph, dependencies, count));
	for (size_t i = 0; data && i < count; i++)
		if (!suits(&data[i], cpu_node_type(find_node(graph, dependencies[i])),
			   work->params.type))
			return CUDA_ERROR_INVALID_VALUE;
	if (!cpu_graph_allows(graph, work))
		return CUDA_ERROR_NOT_SUPPORTED;
	*node = create_node(graph, work);
	for (size_t i = 0; i < count; i++)
		add_edge(find_node(graph, dependencies[i]), *node, data ? &data[i] : NULL);
	return CUDA_SUCCESS;
}

CUresult cpu_graph_get(struct cpu_graph **graph, CUgraph handle)
{
	*graph = cpu_lookup(&cpu_graph_class, handle);
	return *graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cpu_node_get(struct cpu_node **node, CUgraphNode handle)
{
	*node = cpu_lookup(&cpu_node_class, handle);
	return *node ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphCreate, NEEDS_INIT, CUgraph *handle, unsigned int flags)
{
	return flags ? CUDA_ERROR_INVALID_VALUE : ANSWER(handle, cpu_graph_create()->object.handle);
}

CALL(cuGraphDestroy, NEEDS_INIT, CUgraph handle)
{
	struct cpu_graph *graph;

	TRY(cpu_graph_get(&graph, handle));
	if (graph->parent)
		return CUDA_ERROR_INVALID_VALUE;
	if (graph->capturing)
		return CUDA_ERROR_ILLEGAL_STATE;
	cpu_close(graph);
	return CUDA_SUCCESS;
}

CALL(cuGraphClone, NEEDS_INIT, CUgraph *clone, CUgraph handle)
{
	struct cpu_graph *graph;

	TRY(cpu_graph_get(&graph, handle));
	if (cpu_graph_types(graph) & CPU_UNIQUE_NODES)
		return CUDA_ERROR_NOT_SUPPORTED;
	return ANSWER(clone, cpu_graph_clone(graph)->object.handle);
}

CALL(cuGraphNodeFindInClone, NEEDS_INIT, CUgraphNode *handle, CUgraphNode original, CUgraph clone)
{
	struct cpu_graph *graph;
	struct cpu_node *node;

	TRY(cpu_node_get(&node, original));
	TRY(cpu_graph_get(&graph, clone));
	node = cpu_graph_find_clone(graph, original);
	return node ? ANSWER(handle, node->object.handle) : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphDestroyNode, NEEDS_INIT, CUgraphNode handle)
{
	struct cpu_node *node;

	TRY(cpu_node_get(&node, handle));
	if (node->graph->capturing || (cpu_graph_types(node->graph) & CPU_MEMORY_NODES))
		return CUDA_ERROR_INVALID_VALUE;
	cpu_close(node);
	return CUDA_SUCCESS;
}

/* With no array, the answer is the count. Room that is left over is set to NULL. */
static CUresult list_nodes(CUgraph handle, bool roots_only, CUgraphNode *nodes, size_t *count)
{
	const struct cpu_node *node;
	struct cpu_graph *graph;
	size_t found = 0;

	TRY(cpu_graph_get(&graph, handle));
	if (!count || (nodes && !*count))
		return CUDA_ERROR_INVALID_VALUE;
	for_each_item(node, &graph->nodes) {
		if ((roots_only && node->in.count) || (nodes && found == *count))
			continue;
		if (nodes)
			nodes[found] = node->object.handle;
		found++;
	}
	for (size_t i = found; nodes && i < *count; i++)
		nodes[i] = NULL;
	*count = found;
	return CUDA_SUCCESS;
}

CALL(cuGraphGetNodes, NEEDS_INIT, CUgraph graph, CUgraphNode *nodes, size_t *count)
{
	return list_nodes(graph, false, nodes, count);
}

CALL(cuGraphGetRootNodes, NEEDS_INIT, CUgraph graph, CUgraphNode *nodes, size_t *count)
{
	return list_nodes(graph, true, nodes, count);
}

static CUresult list_edges(const struct cpu_list *edges, CUgraphNode *from, CUgraphNode *to,
			   CUgraphEdgeData *data, size_t *count)
{
	if (!from && !to)
		return data ? CUDA_ERROR_INVALID_VALUE : ANSWER(count, edges->count);
	if (!count || !*count)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < *count; i++) {
		const struct cpu_edge *edge = i < edges->count ? edges->items[i] : NULL;

		if (edge && !data && !is_plain(&edge->data))
			return CUDA_ERROR_LOSSY_QUERY;
		if (from)
			from[i] = edge ? edge->from->object.handle : NULL;
		if (to)
			to[i] = edge ? edge->to->object.handle : NULL;
		if (data)
			data[i] = edge ? edge->data : (CUgraphEdgeData){ 0 };
	}
	*count = MIN(*count, edges->count);
	return CUDA_SUCCESS;
}

CALL(cuGraphGetEdges_v2, NEEDS_INIT, CUgraph handle, CUgraphNode *from, CUgraphNode *to,
     CUgraphEdgeData *data, size_t *count)
{
	struct cpu_list edges = { 0 };
	struct cpu_graph *graph;
	struct cpu_node *node;
	struct cpu_edge *edge;
	CUresult result;

	TRY(cpu_graph_get(&graph, handle));
	for_each_item(node, &graph->nodes)
		for_each_item(edge, &node->in)
			cpu_list_add(&edges, edge);
	result = list_edges(&edges, from, to, data, count);
	cpu_list_clear(&edges);
	return result;
}

CALL(cuGraphNodeGetDependencies_v2, NEEDS_INIT, CUgraphNode handle, CUgraphNode *nodes,
     CUgraphEdgeData *data, size_t *count)
{
	struct cpu_node *node;

	TRY(cpu_node_get(&node, handle));
	return list_edges(&node->in, nodes, NULL, data, count);
}

CALL(cuGraphNodeGetDependentNodes_v2, NEEDS_INIT, CUgraphNode handle, CUgraphNode *nodes,
     CUgraphEdgeData *data, size_t *count)
{
	struct cpu_node *node;

	TRY(cpu_node_get(&node, handle));
	return list_edges(&node->out, NULL, nodes, data, count);
}

static CUresult get_ends(struct cpu_edge *ends, const struct cpu_graph *graph,
			 const CUgraphNode *from, const CUgraphNode *to, size_t index)
{
	if (!from || !to)
		return CUDA_ERROR_INVALID_VALUE;
	ends->from = find_node(graph, from[index]);
	ends->to = find_node(graph, to[index]);
	return ends->from && ends->to && ends->from != ends->to ? CUDA_SUCCESS
								: CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGraphAddDependencies_v2, NEEDS_INIT, CUgraph handle, const CUgraphNode *from,
     const CUgraphNode *to, const CUgraphEdgeData *data, size_t count)
{
	struct cpu_graph *graph;
	struct cpu_edge ends;

	TRY(cpu_graph_get(&graph, handle));
	for (size_t i = 0; i < count; i++) {
		const CUgraphEdgeData *own = data ? &data[i] : NULL;

		TRY(get_ends(&ends, graph, from, to, i));
		if (find_edge(ends.from, ends.to) ||
		    !suits(own, cpu_node_type(ends.from), cpu_node_type(ends.to)))
			return CUDA_ERROR_INVALID_VALUE;
		add_edge(ends.from, ends.to, own);
	}
	return CUDA_SUCCESS;
}

CALL(cuGraphRemoveDependencies_v2, NEEDS_INIT, CUgraph handle, const CUgraphNode *from,
     const CUgraphNode *to, const CUgraphEdgeData *data, size_t count)
{
	struct cpu_edge ends, *edge;
	struct cpu_graph *graph;

	TRY(cpu_graph_get(&graph, handle));
	if (count && (cpu_graph_types(graph) & CPU_MEMORY_NODES))
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++) {
		TRY(get_ends(&ends, graph, from, to, i));
		edge = find_edge(ends.from, ends.to);
		if (!edge ||
		    memcmp(&edge->data, data ? &data[i] : &(CUgraphEdgeData){ 0 }, sizeof(*data)))
			return CUDA_ERROR_INVALID_VALUE;
		remove_edge(edge);
	}
	return CUDA_SUCCESS;
}

/* The versions from before edges had data. */

CALL(cuGraphGetEdges, NEEDS_INIT, CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count)
{
	return call_cuGraphGetEdges_v2(graph, from, to, NULL, count);
}

CALL(cuGraphNodeGetDependencies, NEEDS_INIT, CUgraphNode node, CUgraphNode *nodes, size_t *count)
{
	return call_cuGraphNodeGetDependencies_v2(node, nodes, NULL, count);
}

CALL(cuGraphNodeGetDependentNodes, NEEDS_INIT, CUgraphNode node, CUgraphNode *nodes, size_t *count)
{
	return call_cuGraphNodeGetDependentNodes_v2(node, nodes, NULL, count);
}

CALL(cuGraphAddDependencies, NEEDS_INIT, CUgraph graph, const CUgraphNode *from,
     const CUgraphNode *to, size_t count)
{
	return call_cuGraphAddDependencies_v2(graph, from, to, NULL, count);
}

CALL(cuGraphRemoveDependencies, NEEDS_INIT, CUgraph graph, const CUgraphNode *from,
     const CUgraphNode *to, size_t count)
{
	return call_cuGraphRemoveDependencies_v2(graph, from, to, NULL, count);
}
