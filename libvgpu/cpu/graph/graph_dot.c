// SPDX-License-Identifier: MIT
/* A graph in Graphviz's language. */
#include <stdio.h>

#include "cpu/code/module.h"
#include "graph.h"

static const char *const type_names[] = {
	[CU_GRAPH_NODE_TYPE_KERNEL] = "KERNEL",
	[CU_GRAPH_NODE_TYPE_MEMCPY] = "MEMCPY",
	[CU_GRAPH_NODE_TYPE_MEMSET] = "MEMSET",
	[CU_GRAPH_NODE_TYPE_HOST] = "HOST",
	[CU_GRAPH_NODE_TYPE_GRAPH] = "GRAPH",
	[CU_GRAPH_NODE_TYPE_EMPTY] = "EMPTY",
	[CU_GRAPH_NODE_TYPE_WAIT_EVENT] = "EVENT_WAIT",
	[CU_GRAPH_NODE_TYPE_EVENT_RECORD] = "EVENT_RECORD",
	[CU_GRAPH_NODE_TYPE_MEM_ALLOC] = "MEM_ALLOC",
	[CU_GRAPH_NODE_TYPE_MEM_FREE] = "MEM_FREE",
	[CU_GRAPH_NODE_TYPE_BATCH_MEM_OP] = "BATCH_MEM_OP",
	[CU_GRAPH_NODE_TYPE_CONDITIONAL] = "CONDITIONAL",
};

static void print_graph(FILE *file, const struct cpu_graph *graph)
{
	const struct cpu_graph *body;
	const struct cpu_node *node;
	const struct cpu_edge *edge;

	fprintf(file, "subgraph \"cluster_%p\" {\n", graph->object.handle);
	for_each_item(node, &graph->nodes) {
		fprintf(file, "\"%p\" [label=\"%s", node->object.handle,
			type_names[cpu_node_type(node)]);
		if (cpu_node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL)
			fprintf(file, "\\n%s", ((const struct cpu_launch *)node->work)->code->name);
		fputs("\"];\n", file);
		for_each_item(edge, &node->in)
			fprintf(file, "\"%p\" -> \"%p\";\n", edge->from->object.handle,
				node->object.handle);
		for_each_item(body, &node->bodies)
			print_graph(file, body);
	}
	fputs("}\n", file);
}

CALL(cuGraphDebugDotPrint, NEEDS_INIT, CUgraph handle, const char *path, unsigned int flags)
{
	struct cpu_graph *graph;
	FILE *file;

	TRY(cpu_graph_get(&graph, handle));
	if (!path)
		return CUDA_ERROR_INVALID_VALUE;
	file = fopen(path, "we");
	if (!file)
		return CUDA_ERROR_OPERATING_SYSTEM;
	fputs("digraph dot {\n", file);
	print_graph(file, graph);
	fputs("}\n", file);
	return fclose(file) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
