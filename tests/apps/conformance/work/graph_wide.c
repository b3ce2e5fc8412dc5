// SPDX-License-Identifier: MIT
/* Calls whose arrays are longer than a call in the ring may be. */
#include "tests/apps/conformance/graphs.h"

#define WIDTH 20000

static CUgraphNode *add_roots(CUgraph graph)
{
	static CUgraphNode roots[WIDTH];

	for (size_t i = 0; i < WIDTH; i++)
		OK(cuGraphAddEmptyNode(&roots[i], graph, NULL, 0));
	return roots;
}

static size_t dependency_count(CUgraphNode node)
{
	size_t count = 0;

	OK(cuGraphNodeGetDependencies(node, NULL, NULL, &count));
	return count;
}

CASE(graph_wide, a_node_has_20000_dependencies, LARGE)
{
	static CUgraphNode lasts[WIDTH];
	CUgraphNode *roots, first, last;
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = new_graph();
	roots = add_roots(graph);
	first = add_mix(graph, NULL, word, 2);
	OK(cuGraphAddDependencies(graph, &first, &roots[WIDTH - 1], NULL, 1));
	OK(cuGraphAddKernelNode(&last, graph, roots, WIDTH, mix_node(word, 3)));
	EXPECT_EQ(dependency_count(last), WIDTH);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(1, 2), 3));

	for (size_t i = 0; i < WIDTH; i++)
		lasts[i] = last;
	OK(cuGraphRemoveDependencies(graph, roots, lasts, NULL, WIDTH));
	EXPECT_EQ(dependency_count(last), 0);
	OK(cuGraphAddDependencies(graph, roots, lasts, NULL, WIDTH));
	EXPECT_EQ(dependency_count(last), WIDTH);
}

CASE(graph_wide, a_capture_has_20000_dependencies, LARGE)
{
	CUgraphNode *roots;
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = new_graph();
	roots = add_roots(graph);
	OK(cuStreamBeginCaptureToGraph(gpu.side, graph, roots, NULL, WIDTH,
				       CU_STREAM_CAPTURE_MODE_GLOBAL));
	OK(cuStreamUpdateCaptureDependencies(gpu.side, roots, NULL, WIDTH - 1,
					     CU_STREAM_SET_CAPTURE_DEPENDENCIES));
	OK(cuMemsetD32Async(word, 5, 1, gpu.side));
	EXPECT(end_capture(gpu.side) == graph);
	EXPECT_EQ(edge_count(graph), WIDTH - 1);
	EXPECT_EQ(outcome_of(instantiate(graph), word), 5);
}
