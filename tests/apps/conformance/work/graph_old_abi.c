// SPDX-License-Identifier: MIT
/*
 * The names that programs built with older toolkits call. The CPU device has none from before
 * CUDA 12, which is the only reason why some cases are flagged.
 */
#include "api/driver.h"
#include "tests/apps/conformance/graphs.h"

CASE(graph_old_abi, capture_without_edge_data, 0)
{
	CUstreamCaptureStatus status;
	cuuint64_t id, same_id;
	const CUgraphNode *last;
	CUgraphNode added;
	CUdeviceptr word;
	CUstream stream;
	CUgraph graph;
	size_t count;

	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	mix(word, 2, stream);
	OK(cuStreamGetCaptureInfo(stream, &status, &same_id));
	EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
	OK(cuStreamGetCaptureInfo_v2(stream, &status, &id, &graph, &last, &count));
	EXPECT(id == same_id && count == 1);
	added = add_mix(graph, last[0], word, 3);
	OK(cuStreamUpdateCaptureDependencies(stream, &added, 1,
					     CU_STREAM_ADD_CAPTURE_DEPENDENCIES));
	mix(word, 4, stream);
	EXPECT_EQ(edge_count(end_capture(stream)), 3);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(mixed(1, 2), 3), 4));
}

CASE(graph_old_abi, edges_without_data, 0)
{
	CUgraphNodeParams empty = { .type = CU_GRAPH_NODE_TYPE_EMPTY };
	CUgraphNode first, second, from, to;
	size_t count = 1;
	CUgraph graph;

	open_device(0);
	graph = new_graph();
	OK(cuGraphAddNode(&first, graph, NULL, 0, &empty));
	OK(cuGraphAddNode(&second, graph, &first, 1, &empty));
	OK(cuGraphGetEdges(graph, &from, &to, &count));
	EXPECT(count == 1 && from == first && to == second);
	OK(cuGraphRemoveDependencies(graph, &first, &second, 1));
	OK(cuGraphAddDependencies(graph, &second, &first, 1));
	OK(cuGraphNodeGetDependencies(first, &from, &count));
	OK(cuGraphNodeGetDependentNodes(second, &to, &count));
	EXPECT(edge_count(graph) == 1 && from == second && to == first);
}

static CUDA_KERNEL_NODE_PARAMS_v1 *old_mix_node(CUdeviceptr word, uint32_t value)
{
	CUDA_KERNEL_NODE_PARAMS_v2 *node = mix_node(word, value);

	/* What follows the old struct is not the callee's to read. */
	memset(&node->kern, 0xff, sizeof(*node) - sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
	return (CUDA_KERNEL_NODE_PARAMS_v1 *)node;
}

CASE(graph_old_abi, kernel_nodes, VGPU_ONLY)
{
	CUDA_KERNEL_NODE_PARAMS_v1 got[2] = {};
	CUgraphExec executable;
	CUdeviceptr word;
	CUgraphNode node;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = new_graph();
	OK(cuGraphAddKernelNode(&node, graph, NULL, 0, old_mix_node(word, 2)));
	OK(cuGraphKernelNodeGetParams(node, got));
	EXPECT(got[0].func == gpu.mix && *(uint32_t *)got[0].kernelParams[1] == 2);
	EXPECT_BYTES(&got[1], &(CUDA_KERNEL_NODE_PARAMS_v1){}, sizeof(got[1]));
	OK(cuGraphKernelNodeSetParams(node, old_mix_node(word, 3)));
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 3));
	OK(cuGraphExecKernelNodeSetParams(executable, node, old_mix_node(word, 4)));
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 4));
}

CASE(graph_old_abi, capture_instantiate_and_update, VGPU_ONLY)
{
	CUgraphExecUpdateResult result;
	CUgraphExec first, second;
	CUgraphNode at_fault;
	CUdeviceptr word;
	CUgraph graph;
	char log[16];

	open_device(0);
	word = new_word(1);
	OK(cuStreamBeginCapture(gpu.side));
	mix(word, 2, gpu.side);
	graph = end_capture(gpu.side);
	OK(cuGraphInstantiate(&first, graph, &at_fault, log, sizeof(log)));
	OK(cuGraphInstantiate_v2(&second, graph, NULL, NULL, 0));
	OK(cuGraphExecUpdate(second, graph_of_mix(word, 3), &at_fault, &result));
	EXPECT_EQ(result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
	EXPECT_EQ(outcome_of(first, word), mixed(1, 2));
	EXPECT_EQ(outcome_of(second, word), mixed(1, 3));
}

CASE(graph_old_abi, managed_hints_name_a_device, VGPU_ONLY)
{
	CUdeviceptr managed;
	int location;

	open_device(0);
	managed = as_address(new_managed(MIB));
	OK(cuMemAdvise(managed, MIB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU));
	OK(cuMemRangeGetAttribute(&location, sizeof(location),
				  CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, managed, MIB));
	EXPECT_EQ(location, CU_DEVICE_CPU);
	OK(cuMemPrefetchAsync(managed, MIB, gpu.ordinal, gpu.side));
	OK(cuMemRangeGetAttribute(&location, sizeof(location),
				  CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, managed, MIB));
	EXPECT_EQ(location, gpu.ordinal);
}
