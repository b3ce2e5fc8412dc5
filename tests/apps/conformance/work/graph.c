// SPDX-License-Identifier: MIT
/* Whole graphs: their shape, their copies, and their executable forms. */
#include <sys/mman.h>

#include "tests/apps/conformance/graphs.h"

CASE(graph, edges_decide_the_order, 0)
{
	CUgraphNode first, second, from[2], to[2];
	CUgraphEdgeData data[2];
	size_t count = 2;
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = new_graph();
	first = add_mix(graph, NULL, word, 2);
	second = add_mix(graph, first, word, 3);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(1, 2), 3));

	OK(cuGraphRemoveDependencies(graph, &first, &second, NULL, 1));
	EXPECT_EQ(edge_count(graph), 0);
	OK(cuGraphAddDependencies(graph, &second, &first, NULL, 1));
	EXPECT(root_of(graph) == second);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(1, 3), 2));

	memset(data, 0xff, sizeof(data));
	OK(cuGraphGetEdges(graph, from, to, data, &count));
	EXPECT(count == 1 && from[0] == second && to[0] == first);
	EXPECT_EQ(data[0].type, CU_GRAPH_DEPENDENCY_TYPE_DEFAULT);
	OK(cuGraphNodeGetDependencies(first, from, data, &count));
	EXPECT(count == 1 && from[0] == second);
	OK(cuGraphNodeGetDependentNodes(second, to, data, &count));
	EXPECT(count == 1 && to[0] == first);
}

CASE(graph, lists_are_cut_or_padded, 0)
{
	CUgraphNode nodes[3], first, second;
	size_t count = ARRAY_SIZE(nodes);
	CUgraph graph;

	open_device(0);
	graph = new_graph();
	OK(cuGraphAddEmptyNode(&first, graph, NULL, 0));
	OK(cuGraphAddEmptyNode(&second, graph, &first, 1));
	EXPECT_EQ(type_of(second), CU_GRAPH_NODE_TYPE_EMPTY);

	memset(nodes, 0xff, sizeof(nodes));
	OK(cuGraphGetNodes(graph, nodes, &count));
	EXPECT(count == 2 && !nodes[2]);
	EXPECT((nodes[0] == first && nodes[1] == second) ||
	       (nodes[0] == second && nodes[1] == first));

	count = 1;
	nodes[0] = nodes[1] = NULL;
	OK(cuGraphGetNodes(graph, nodes, &count));
	EXPECT(nodes[0] && !nodes[1]);
}

CASE(graph, clone_has_a_life_of_its_own, 0)
{
	CUgraphNode second, cloned;
	CUgraph graph, clone;
	CUdeviceptr word;

	open_device(0);
	word = new_word(1);
	graph = graph_of_mix(word, 2);
	second = add_mix(graph, root_of(graph), word, 3);
	OK(cuGraphClone(&clone, graph));
	OK(cuGraphNodeFindInClone(&cloned, second, clone));
	OK(cuGraphDestroyNode(cloned));
	EXPECT_EQ(node_count(clone), 1);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(1, 2), 3));
	OK(cuGraphDestroy(graph));
	EXPECT_EQ(outcome_of(instantiate(clone), word), mixed(1, 2));
}

CASE(graph, is_printed_to_the_callers_file, 0)
{
	int file = memfd_create("graph", 0);
	char path[64], text[4096] = "";
	CUgraph graph;

	open_device(0);
	graph = graph_of_mix(new_word(1), 2);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	OK(cuGraphDebugDotPrint(graph, path, 0));
	EXPECT(pread(file, text, sizeof(text) - 1, 0) > 0);
	EXPECT(strstr(text, "digraph") && strstr(text, "mix"));
	EXPECT_RESULT(cuGraphDebugDotPrint(graph, "/dev/null/graph", 0),
		      CUDA_ERROR_OPERATING_SYSTEM);
}

CASE(graph, upload_runs_nothing, 0)
{
	CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {
		.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
			 CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
		.result_out = CUDA_GRAPH_INSTANTIATE_ERROR,
	};
	CUgraphExec executable;
	CUdeviceptr word;
	cuuint64_t flags;

	open_device(0);
	word = new_word(1);
	parameters.hUploadStream = gpu.side;
	OK(cuGraphInstantiateWithParams(&executable, graph_of_mix(word, 2), &parameters));
	EXPECT_EQ(parameters.result_out, CUDA_GRAPH_INSTANTIATE_SUCCESS);
	EXPECT(parameters.hUploadStream == gpu.side && !parameters.hErrNode_out);
	OK(cuGraphExecGetFlags(executable, &flags));
	EXPECT_EQ(flags, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
	OK(cuGraphUpload(executable, gpu.side));
	EXPECT_EQ(read_word(word, gpu.side), 1);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 2));
}

CASE(graph, update_takes_new_parameters_but_no_new_shape, 0)
{
	CUgraphExecUpdateResultInfo info;
	CUgraph longer, of_memset;
	CUgraphExec executable;
	CUdeviceptr word;
	CUgraphNode node;

	open_device(0);
	word = new_word(1);
	executable = instantiate(graph_of_mix(word, 2));
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 2));
	OK(cuGraphExecUpdate(executable, graph_of_mix(word, 3), &info));
	EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 3));

	longer = graph_of_mix(word, 4);
	add_mix(longer, root_of(longer), word, 5);
	EXPECT_RESULT(cuGraphExecUpdate(executable, longer, &info),
		      CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
	EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);

	of_memset = new_graph();
	OK(cuGraphAddMemsetNode(&node, of_memset, NULL, 0, memset_node(word, 6), gpu.context));
	EXPECT_RESULT(cuGraphExecUpdate(executable, of_memset, &info),
		      CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
	EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
	EXPECT(info.errorNode == node);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 3));
}

CASE(graph, change_spares_a_launch_that_is_queued, 0)
{
	CUgraphExec executable;
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = graph_of_mix(word, 2);
	executable = instantiate(graph);
	run_executable(executable);
	delay(gpu.side);
	OK(cuGraphLaunch(executable, gpu.side));
	OK(cuGraphExecKernelNodeSetParams(executable, root_of(graph), mix_node(word, 3)));
	OK(cuGraphLaunch(executable, gpu.side));
	OK(cuGraphExecDestroy(executable));
	EXPECT_EQ(read_word(word, gpu.side), mixed(mixed(mixed(1, 2), 2), 3));
}

CASE(graph, fault_shows_at_the_next_synchronisation, 0)
{
	open_device(0);
	OK(cuGraphLaunch(instantiate(graph_of_mix(8, 2)), gpu.side));
	EXPECT_RESULT(cuStreamSynchronize(gpu.side), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(graph, warm_launches_cost_no_round_trip, VGPU_ONLY)
{
	uint32_t *pinned, expected = 1;
	CUgraphExec executable;
	struct usage start;
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	word = new_word(1);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	stream = begin_capture();
	mix(word, 2, stream);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), stream));
	executable = instantiate(end_capture(stream));
	run_executable(executable);

	start = usage_since(NULL);
	for (int i = 0; i < 500; i++) {
		OK(cuGraphLaunch(executable, stream));
		expected = mixed(expected, 2);
	}
	OK(cuStreamSynchronize(stream));
	EXPECT_EQ(usage_since(&start).round_trips, 1);
	EXPECT_EQ(*pinned, mixed(expected, 2));
}

#define INVALID(call) EXPECT_RESULT(call, CUDA_ERROR_INVALID_VALUE)

CASE(graph, bad_arguments_are_refused, 0)
{
	CUDA_KERNEL_NODE_PARAMS *too_wide;
	CUgraphNode node, first, stranger;
	CUDA_HOST_NODE_PARAMS host = {};
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = graph_of_mix(word, 2);
	first = root_of(graph);
	stranger = root_of(graph_of_mix(word, 3));
	too_wide = mix_node(word, 4);
	too_wide->blockDimX = 2048;

	INVALID(cuGraphCreate(NULL, 0));
	INVALID(cuGraphCreate(&(CUgraph){ 0 }, 1));
	INVALID(cuGraphGetNodes(graph, NULL, NULL));
	INVALID(cuGraphInstantiate(NULL, graph, 0));
	INVALID(cuGraphAddEmptyNode(NULL, graph, NULL, 0));
	INVALID(cuGraphAddEmptyNode(&node, graph, NULL, 1));
	INVALID(cuGraphAddEmptyNode(&node, graph, &stranger, 1));
	INVALID(cuGraphAddKernelNode(&node, graph, NULL, 0, NULL));
	INVALID(cuGraphAddKernelNode(&node, graph, NULL, 0, too_wide));
	INVALID(cuGraphAddMemcpyNode(&node, graph, NULL, 0, copy_node(word, 0, 4), gpu.context));
	INVALID(cuGraphAddMemsetNode(&node, graph, NULL, 0, memset_node(0, 0), gpu.context));
	INVALID(cuGraphAddHostNode(&node, graph, NULL, 0, &host));
	INVALID(cuGraphAddNode(&node, graph, NULL, NULL, 0, &(CUgraphNodeParams){ .type = 99 }));
	INVALID(cuGraphAddDependencies(graph, &first, &stranger, NULL, 1));
	INVALID(cuGraphHostNodeGetParams(first, &host));
	INVALID(cuGraphKernelNodeGetParams(first, NULL));
	INVALID(cuGraphMemsetNodeSetParams(first, memset_node(word, 0)));
	INVALID(cuGraphExecKernelNodeSetParams(instantiate(graph), stranger, mix_node(word, 5)));
	INVALID(cuUserObjectCreate(&(CUuserObject){ 0 }, NULL, mix_box, 0,
				   CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
	EXPECT_EQ(node_count(graph), 1);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(1, 2));
}

static void expect_all_refused(CUgraph graph, CUgraphNode node, CUgraphExec executable)
{
	CUDA_KERNEL_NODE_PARAMS *parameters = mix_node(gpu.holds, 0);
	CUgraphNode added;
	size_t count;

	INVALID(cuGraphGetNodes(graph, NULL, &count));
	INVALID(cuGraphClone(&(CUgraph){ 0 }, graph));
	INVALID(cuGraphAddEmptyNode(&added, graph, NULL, 0));
	INVALID(cuGraphAddChildGraphNode(&added, new_graph(), NULL, 0, graph));
	INVALID(cuGraphInstantiate(&(CUgraphExec){ 0 }, graph, 0));
	INVALID(cuStreamBeginCaptureToGraph(gpu.side, graph, NULL, NULL, 0, 0));
	INVALID(cuGraphDestroy(graph));

	INVALID(cuGraphNodeGetType(node, &(CUgraphNodeType){ 0 }));
	INVALID(cuGraphAddEmptyNode(&added, new_graph(), &node, 1));
	INVALID(cuGraphKernelNodeSetParams(node, parameters));
	INVALID(cuGraphKernelNodeGetParams(node, parameters));
	INVALID(cuGraphDestroyNode(node));

	INVALID(cuGraphLaunch(executable, gpu.side));
	INVALID(cuGraphUpload(executable, gpu.side));
	INVALID(cuGraphExecUpdate(executable, new_graph(), &(CUgraphExecUpdateResultInfo){}));
	INVALID(cuGraphExecDestroy(executable));
	expect_usable();
}

CASE(graph, null_handles_are_refused, 0)
{
	open_device(0);
	expect_all_refused(NULL, NULL, NULL);
}

CASE(graph, dead_and_bogus_handles_are_refused, VGPU_ONLY)
{
	void *bogus = as_pointer(0x12345670);
	CUgraphExec executable;
	CUgraphNode node;
	CUgraph graph;

	open_device(0);
	graph = graph_of_mix(new_word(1), 2);
	node = root_of(graph);
	executable = instantiate(graph);
	run_executable(executable);
	trying("handles of another kind");
	expect_all_refused((void *)node, (void *)executable, (void *)graph);

	OK(cuGraphExecDestroy(executable));
	OK(cuGraphDestroy(graph));
	trying("destroyed handles");
	expect_all_refused(graph, node, executable);
	trying("bogus handles");
	expect_all_refused(bogus, bogus, bogus);
	INVALID(cuUserObjectRelease(bogus, 1));
}

CASE(graph, runs_on_the_device_of_its_nodes, TWO_DEVICES)
{
	for (int i = 0; i < 2; i++) {
		uint32_t *pinned;
		CUdeviceptr word;
		CUstream stream;

		open_device(i);
		word = new_word(1);
		pinned = host_alloc(PINNED, sizeof(*pinned));
		stream = begin_capture();
		mix(word, i, stream);
		OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), stream));
		run_graph(end_capture(stream));
		run_graph(graph_of_mix(word, 2));
		EXPECT_EQ(*pinned, mixed(1, i));
		EXPECT_EQ(read_word(word, NULL), mixed(*pinned, 2));
	}
}

CASE(graph, a_list_with_no_room_is_refused, 0)
{
	CUgraphNode from = NULL, to = NULL, first, second;
	size_t count = 0;
	CUgraph graph;

	open_device(0);
	graph = new_graph();
	OK(cuGraphAddEmptyNode(&first, graph, NULL, 0));
	OK(cuGraphAddEmptyNode(&second, graph, &first, 1));
	INVALID(cuGraphGetNodes(graph, &from, &count));
	INVALID(cuGraphGetRootNodes(graph, &from, &count));
	INVALID(cuGraphGetEdges(graph, &from, &to, NULL, &count));
	INVALID(cuGraphNodeGetDependencies(second, &from, NULL, &count));
	INVALID(cuGraphNodeGetDependentNodes(first, &to, NULL, &count));
	EXPECT(!count && !from && !to);
}
