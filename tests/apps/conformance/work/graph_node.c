// SPDX-License-Identifier: MIT
/* Each type of node: added, read back, changed in its graph, and changed in an executable. */
#include "tests/apps/conformance/graphs.h"
#include "tests/apps/conformance/kernels.h"

static CUdeviceptr word;
static CUgraphNode node;
static CUgraph graph;

static void start(void)
{
	open_device(0);
	word = new_word(1);
	graph = new_graph();
}

static void expect_mix_node(CUgraphNode kernel_node, uint32_t value)
{
	CUDA_KERNEL_NODE_PARAMS got;

	OK(cuGraphKernelNodeGetParams(kernel_node, &got));
	EXPECT(got.func == gpu.mix && got.gridDimX == 1 && got.blockDimZ == 1);
	EXPECT_EQ(*(CUdeviceptr *)got.kernelParams[0], word);
	EXPECT_EQ(*(uint32_t *)got.kernelParams[1], value);
}

CASE(graph_node, kernel, 0)
{
	CUgraphExec executable;

	start();
	node = add_mix(graph, NULL, word, 2);
	EXPECT_EQ(type_of(node), CU_GRAPH_NODE_TYPE_KERNEL);
	expect_mix_node(node, 2);
	OK(cuGraphKernelNodeSetParams(node, mix_node(word, 3)));
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 3));
	OK(cuGraphExecKernelNodeSetParams(executable, node, mix_node(word, 4)));
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 4));
	expect_mix_node(node, 3);
}

CASE(graph_node, kernel_with_packed_arguments, 0)
{
	struct boxed_word box = { .value = 2 };
	size_t size = sizeof(box);
	void *extra[] = { CU_LAUNCH_PARAM_BUFFER_POINTER, &box, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
			  CU_LAUNCH_PARAM_END };
	CUDA_KERNEL_NODE_PARAMS *parameters;

	start();
	box.word = as_pointer(word);
	parameters = mix_node(0, 0);
	parameters->func = graph_kernel("mix_boxed");
	parameters->kernelParams = NULL;
	parameters->extra = extra;
	OK(cuGraphAddKernelNode(&node, graph, NULL, 0, parameters));
	box.value = 3;
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(1, 2));
}

/* The runtime launches kernels of libraries, and its users patch the nodes that it leaves. */
CASE(graph_node, captured_kernel_of_a_library_can_be_patched, 0)
{
	CUDA_KERNEL_NODE_PARAMS got;
	CUlibrary library;
	CUkernel mixer;
	CUstream stream;

	start();
	OK(cuLibraryLoadData(&library, image_plain, NULL, NULL, 0, NULL, NULL, 0));
	OK(cuLibraryGetKernel(&mixer, library, "mix"));
	stream = begin_capture();
	OK(launch_one((CUfunction)mixer, stream, mix_node(word, 2)->kernelParams));
	graph = end_capture(stream);

	OK(cuGraphKernelNodeGetParams(root_of(graph), &got));
	EXPECT_EQ(*(uint32_t *)got.kernelParams[1], 2);
	got.kernelParams = (void *[]){ got.kernelParams[0], &(uint32_t){ 3 } };
	OK(cuGraphKernelNodeSetParams(root_of(graph), &got));
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(1, 3));

	got = *mix_node(word, 4);
	got.func = NULL;
	got.kern = mixer;
	OK(cuGraphKernelNodeSetParams(root_of(graph), &got));
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(1, 4));
}

CASE(graph_node, kernel_attributes, 0)
{
	CUkernelNodeAttrValue value = {};
	int least, greatest;
	CUgraphNode other;

	start();
	node = add_mix(graph, NULL, word, 2);
	other = add_mix(graph, node, word, 3);
	OK(cuCtxGetStreamPriorityRange(&least, &greatest));
	value.priority = greatest;
	OK(cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &value));
	OK(cuGraphKernelNodeGetAttribute(other, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &value));
	EXPECT_EQ(value.priority, 0);
	OK(cuGraphKernelNodeCopyAttributes(other, node));
	OK(cuGraphKernelNodeGetAttribute(other, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &value));
	EXPECT_EQ(value.priority, greatest);
}

CASE(graph_node, can_be_disabled, 0)
{
	CUgraphExec executable;
	unsigned int enabled;

	start();
	node = add_mix(graph, NULL, word, 2);
	add_mix(graph, node, word, 3);
	executable = instantiate(graph);
	for (unsigned int wanted = 0; wanted < 2; wanted++) {
		OK(cuGraphNodeSetEnabled(executable, node, wanted));
		OK(cuGraphNodeGetEnabled(executable, node, &enabled));
		EXPECT_EQ(enabled, wanted);
		EXPECT_EQ(outcome_of(executable, word), mixed(wanted ? mixed(1, 2) : 1, 3));
	}
}

static CUDA_MEMCPY3D *upload_node(const uint32_t *words, size_t index)
{
	CUDA_MEMCPY3D *copy = copy_node(word, 0, sizeof(*words));

	copy->srcMemoryType = CU_MEMORYTYPE_HOST;
	copy->srcHost = words;
	copy->srcXInBytes = index * sizeof(*words);
	copy->srcPitch = 4 * sizeof(*words);
	return copy;
}

static void check_copy_node(enum host_memory kind)
{
	uint32_t *words = host_alloc(kind, 4 * sizeof(*words));
	CUgraphExec executable;
	CUDA_MEMCPY3D got;

	graph = new_graph();
	OK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, upload_node(words, 1), gpu.context));
	OK(cuGraphMemcpyNodeGetParams(node, &got));
	EXPECT_EQ(got.srcMemoryType, CU_MEMORYTYPE_HOST);
	EXPECT_EQ((const char *)got.srcHost + got.srcXInBytes, &words[1]);
	EXPECT(got.dstDevice == word && got.WidthInBytes == sizeof(*words));

	OK(cuGraphMemcpyNodeSetParams(node, upload_node(words, 2)));
	executable = instantiate(graph);
	words[2] = 20;
	EXPECT_EQ(outcome_of(executable, word), 20);
	OK(cuGraphExecMemcpyNodeSetParams(executable, node, upload_node(words, 3), gpu.context));
	words[3] = 30;
	EXPECT_EQ(outcome_of(executable, word), 30);
}

CASE(graph_node, copy, 0)
{
	start();
	check_copy_node(PINNED);
	trying("pageable memory");
	check_copy_node(PAGEABLE);
}

CASE(graph_node, memset, 0)
{
	CUDA_MEMSET_NODE_PARAMS got;
	CUgraphExec executable;
	uint32_t *pinned;

	start();
	OK(cuGraphAddMemsetNode(&node, graph, NULL, 0, memset_node(word, 2), gpu.context));
	OK(cuGraphMemsetNodeGetParams(node, &got));
	EXPECT(got.dst == word && got.value == 2 && got.elementSize == 4 && got.width == 1);
	OK(cuGraphMemsetNodeSetParams(node, memset_node(word, 3)));
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), 3);
	OK(cuGraphExecMemsetNodeSetParams(executable, node, memset_node(word, 4), gpu.context));
	EXPECT_EQ(outcome_of(executable, word), 4);

	pinned = host_alloc(PINNED, sizeof(*pinned));
	OK(cuGraphMemsetNodeSetParams(node, memset_node(as_address(pinned), 5)));
	run_graph(graph);
	EXPECT_EQ(*pinned, 5);
}

CASE(graph_node, host, 0)
{
	uint32_t on_host = 1;
	CUDA_HOST_NODE_PARAMS got, parameters = { mix_box, new_box(&on_host, 2) };
	CUgraphExec executable;

	start();
	OK(cuGraphAddHostNode(&node, graph, NULL, 0, &parameters));
	OK(cuGraphHostNodeGetParams(node, &got));
	EXPECT_BYTES(&got, &parameters, sizeof(got));
	parameters.userData = new_box(&on_host, 3);
	OK(cuGraphHostNodeSetParams(node, &parameters));
	executable = instantiate(graph);
	run_executable(executable);
	parameters.userData = new_box(&on_host, 4);
	OK(cuGraphExecHostNodeSetParams(executable, node, &parameters));
	run_executable(executable);
	EXPECT_EQ(on_host, mixed(mixed(1, 3), 4));
}

static CUgraphNode next_of(CUgraphNode earlier)
{
	CUgraphNode next;

	OK(cuGraphNodeGetDependentNodes(earlier, &next, NULL, &(size_t){ 1 }));
	return next;
}

CASE(graph_node, captured_ones_tell_their_parameters, 0)
{
	CUDA_MEMSET_NODE_PARAMS set;
	CUDA_HOST_NODE_PARAMS host;
	uint32_t pageable[2];
	CUDA_MEMCPY3D copy;
	CUstream stream;

	start();
	stream = begin_capture();
	OK(cuMemsetD32Async(word, 2, 1, stream));
	mix(word, 3, stream);
	OK(cuMemcpyDtoHAsync(&pageable[1], word, sizeof(pageable[1]), stream));
	OK(cuLaunchHostFunc(stream, mix_box, pageable));
	node = root_of(end_capture(stream));

	OK(cuGraphMemsetNodeGetParams(node, &set));
	EXPECT(set.dst == word && set.value == 2);
	node = next_of(node);
	expect_mix_node(node, 3);
	node = next_of(node);
	OK(cuGraphMemcpyNodeGetParams(node, &copy));
	EXPECT_EQ(copy.dstMemoryType, CU_MEMORYTYPE_HOST);
	EXPECT_EQ(copy.srcMemoryType, CU_MEMORYTYPE_DEVICE);
	EXPECT(copy.dstHost == &pageable[1] && copy.srcDevice == word);
	OK(cuGraphHostNodeGetParams(next_of(node), &host));
	EXPECT(host.fn == mix_box && host.userData == pageable);
}

static CUDA_BATCH_MEM_OP_NODE_PARAMS *write_node(uint32_t value)
{
	static CUDA_BATCH_MEM_OP_NODE_PARAMS parameters;
	static CUstreamBatchMemOpParams write;

	write.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
	write.writeValue.address = word;
	write.writeValue.value = value;
	parameters = (CUDA_BATCH_MEM_OP_NODE_PARAMS){ gpu.context, 1, &write, 0 };
	return &parameters;
}

CASE(graph_node, memory_operations, 0)
{
	CUDA_BATCH_MEM_OP_NODE_PARAMS got;
	CUgraphExec executable;

	start();
	OK(cuGraphAddBatchMemOpNode(&node, graph, NULL, 0, write_node(2)));
	OK(cuGraphBatchMemOpNodeSetParams(node, write_node(3)));
	write_node(0);
	OK(cuGraphBatchMemOpNodeGetParams(node, &got));
	EXPECT(got.ctx == gpu.context && got.count == 1);
	EXPECT_EQ(got.paramArray[0].writeValue.value, 3);
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), 3);
	OK(cuGraphExecBatchMemOpNodeSetParams(executable, node, write_node(4)));
	EXPECT_EQ(outcome_of(executable, word), 4);
}

CASE(graph_node, child, 0)
{
	CUgraph child, embedded;
	CUgraphExec executable;

	start();
	child = graph_of_mix(word, 2);
	OK(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
	OK(cuGraphDestroy(child));
	OK(cuGraphChildGraphNodeGetGraph(node, &embedded));
	expect_mix_node(root_of(embedded), 2);
	OK(cuGraphKernelNodeSetParams(root_of(embedded), mix_node(word, 3)));
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 3));
	OK(cuGraphExecChildGraphNodeSetParams(executable, node, graph_of_mix(word, 4)));
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 4));
}

CASE(graph_node, child_can_be_moved_in, 0)
{
	CUgraphNodeParams parameters = { .type = CU_GRAPH_NODE_TYPE_GRAPH };

	start();
	parameters.graph.graph = graph_of_mix(word, 2);
	parameters.graph.ownership = CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
	OK(cuGraphAddNode(&node, graph, NULL, NULL, 0, &parameters));
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(1, 2));
	OK(cuGraphDestroy(graph));
}

static void expect_recorded(CUgraphExec executable, CUevent event, CUevent spared)
{
	CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
	CUdeviceptr held;

	run_executable(executable);
	OK(cuEventQuery(event));
	held = hold(stream);
	OK(cuGraphLaunch(executable, stream));
	EXPECT_RESULT(cuEventQuery(event), CUDA_ERROR_NOT_READY);
	OK(cuEventQuery(spared));
	release(held);
	OK(cuEventSynchronize(event));
}

CASE(graph_node, event_record, 0)
{
	CUevent first, second, got;
	CUgraphExec executable;

	start();
	first = new_event(0);
	second = new_event(0);
	OK(cuGraphAddEventRecordNode(&node, graph, NULL, 0, first));
	OK(cuGraphEventRecordNodeSetEvent(node, second));
	OK(cuGraphEventRecordNodeGetEvent(node, &got));
	EXPECT(got == second);
	executable = instantiate(graph);
	expect_recorded(executable, second, first);
	OK(cuGraphExecEventRecordNodeSetEvent(executable, node, first));
	expect_recorded(executable, first, second);
}

static void expect_waits_for(CUgraphExec executable, CUevent event)
{
	CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);

	delay(stream);
	fill(word, 5, 1, stream);
	OK(cuEventRecord(event, stream));
	OK(cuGraphLaunch(executable, gpu.side));
	EXPECT_EQ(read_word(word, gpu.side), mixed(5, 2));
}

CASE(graph_node, event_wait, 0)
{
	CUevent first, second, got;
	CUgraphExec executable;

	start();
	first = new_event(0);
	second = new_event(0);
	OK(cuGraphAddEventWaitNode(&node, graph, NULL, 0, first));
	add_mix(graph, node, word, 2);
	OK(cuGraphEventWaitNodeSetEvent(node, second));
	OK(cuGraphEventWaitNodeGetEvent(node, &got));
	EXPECT(got == second);
	executable = instantiate(graph);
	expect_waits_for(executable, second);
	OK(cuGraphExecEventWaitNodeSetEvent(executable, node, first));
	expect_waits_for(executable, first);
}

static CUgraphNodeParams *general_memset(uint32_t value)
{
	static CUgraphNodeParams parameters = { .type = CU_GRAPH_NODE_TYPE_MEMSET };

	memcpy(&parameters.memset, memset_node(word, value), sizeof(CUDA_MEMSET_NODE_PARAMS));
	parameters.memset.ctx = gpu.context;
	return &parameters;
}

CASE(graph_node, general_form, 0)
{
	CUgraphExec executable;

	start();
	OK(cuGraphAddNode(&node, graph, NULL, NULL, 0, general_memset(2)));
	EXPECT_EQ(outcome_of(instantiate(graph), word), 2);
	OK(cuGraphNodeSetParams(node, general_memset(3)));
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), 3);
	OK(cuGraphExecNodeSetParams(executable, node, general_memset(4)));
	EXPECT_EQ(outcome_of(executable, word), 4);
}

static CUgraphNode add_allocation(CUdeviceptr *address)
{
	CUmemLocation here = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.ordinal };
	CUmemAccessDesc access = { here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUDA_MEM_ALLOC_NODE_PARAMS got, parameters = {
		.poolProps = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here },
		.accessDescs = &access,
		.accessDescCount = 1,
		.bytesize = MIB,
	};
	CUgraphNode added;

	OK(cuGraphAddMemAllocNode(&added, graph, NULL, 0, &parameters));
	OK(cuGraphMemAllocNodeGetParams(added, &got));
	EXPECT(got.dptr == parameters.dptr && got.bytesize == MIB && got.accessDescCount == 1);
	EXPECT_EQ(got.poolProps.location.id, gpu.ordinal);
	EXPECT_BYTES(got.accessDescs, &access, sizeof(access));
	*address = parameters.dptr;
	return added;
}

static uint64_t graph_memory(CUgraphMem_attribute attribute)
{
	cuuint64_t value;

	OK(cuDeviceGetGraphMemAttribute(gpu.ordinal, attribute, &value));
	return value;
}

static void check_allocation_within(void)
{
	CUdeviceptr scratch, got;
	CUgraphExec executable;
	CUgraphNode set, copy;

	node = add_allocation(&scratch);
	OK(cuGraphAddMemsetNode(&set, graph, &node, 1, memset_node(scratch, 7), gpu.context));
	OK(cuGraphAddMemcpyNode(&copy, graph, &set, 1, copy_node(word, scratch, 4), gpu.context));
	OK(cuGraphAddMemFreeNode(&node, graph, &copy, 1, scratch));
	OK(cuGraphMemFreeNodeGetParams(node, &got));
	EXPECT_EQ(got, scratch);
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), 7);
	EXPECT_EQ(outcome_of(executable, word), 7);
	OK(cuGraphExecDestroy(executable));
	OK(cuGraphDestroy(graph));
}

CASE(graph_node, allocation_and_free, 0)
{
	start();
	check_allocation_within();
	EXPECT(graph_memory(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) >= MIB);
	OK(cuDeviceGraphMemTrim(gpu.ordinal));
	EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT), 0);
	OK(cuDeviceSetGraphMemAttribute(gpu.ordinal, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH,
					&(cuuint64_t){ 0 }));
	EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH), 0);
}

CASE(graph_node, allocation_on_a_second_device, TWO_DEVICES)
{
	open_device(1);
	word = new_word(1);
	graph = new_graph();
	check_allocation_within();
}

CASE(graph_node, allocation_outlives_its_launch, 0)
{
	CUgraphExec executable;
	CUdeviceptr scratch;
	CUgraphNode set;

	start();
	node = add_allocation(&scratch);
	OK(cuGraphAddMemsetNode(&set, graph, &node, 1, memset_node(scratch, 7), gpu.context));
	executable = instantiate(graph);
	for (int i = 0; i < 3; i++) {
		OK(cuGraphLaunch(executable, gpu.side));
		EXPECT_EQ(read_word(scratch, gpu.side), 7);
		OK(i % 2 ? cuMemFree(scratch) : cuMemFreeAsync(scratch, gpu.side));
	}
	run_executable(executable);
	EXPECT_RESULT(cuGraphLaunch(executable, gpu.side) ?: cuStreamSynchronize(gpu.side),
		      CUDA_ERROR_INVALID_VALUE);
}

CASE(graph_node, captured_allocation, 0)
{
	CUgraphExec executable;
	CUdeviceptr scratch;
	CUstream stream;

	start();
	stream = begin_capture();
	OK(cuMemAllocAsync(&scratch, MIB, stream));
	OK(cuMemcpyDtoDAsync(scratch, word, sizeof(uint32_t), stream));
	mix(scratch, 2, stream);
	OK(cuMemcpyDtoDAsync(word, scratch, sizeof(uint32_t), stream));
	OK(cuMemFreeAsync(scratch, stream));
	graph = end_capture(stream);
	EXPECT_EQ(type_of(root_of(graph)), CU_GRAPH_NODE_TYPE_MEM_ALLOC);
	executable = instantiate(graph);
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 2));
	EXPECT_EQ(outcome_of(executable, word), mixed(1, 2));
}

static CUgraphNode add_decider(CUgraph to, CUgraphNode after, const char *name,
			       CUgraphConditionalHandle condition, CUdeviceptr input)
{
	CUDA_KERNEL_NODE_PARAMS *parameters = mix_node(0, 0);
	CUgraphNode added;

	parameters->func = graph_kernel(name);
	parameters->kernelParams = (void *[]){ &condition, &input };
	OK(cuGraphAddKernelNode(&added, to, after ? &after : NULL, after != NULL, parameters));
	return added;
}

static CUgraph *add_conditional(CUgraphNode after, CUgraphConditionalHandle condition,
				CUgraphConditionalNodeType type, unsigned int size)
{
	CUgraphNodeParams parameters = {
		.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
		.conditional = { condition, type, size, NULL, gpu.context },
	};

	OK(cuGraphAddNode(&node, graph, after ? &after : NULL, NULL, after != NULL, &parameters));
	return parameters.conditional.phGraph_out;
}

CASE(graph_node, switch_runs_the_chosen_body, 0)
{
	CUgraphConditionalHandle condition;
	CUgraphExec executable;
	CUdeviceptr choice;
	CUgraph *bodies;

	start();
	choice = new_word(0);
	OK(cuGraphConditionalHandleCreate(&condition, graph, gpu.context, 0, 0));
	bodies = add_conditional(add_decider(graph, NULL, "choose", condition, choice), condition,
				 CU_GRAPH_COND_TYPE_SWITCH, 3);
	for (uint32_t i = 0; i < 3; i++)
		add_mix(bodies[i], NULL, word, 10 + i);
	executable = instantiate(graph);
	for (uint32_t i = 0; i < 4; i++) {
		write_word(choice, i);
		EXPECT_EQ(outcome_of(executable, word), i < 3 ? mixed(1, 10 + i) : 1);
	}
}

CASE(graph_node, loop_body_may_copy_pinned_memory, 0)
{
	CUgraphConditionalHandle condition;
	CUgraphExec executable;
	CUdeviceptr left;
	uint32_t *pinned;
	CUgraph body;

	start();
	left = new_word(3);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	OK(cuGraphConditionalHandleCreate(&condition, graph, gpu.context, 1,
					  CU_GRAPH_COND_ASSIGN_DEFAULT));
	body = *add_conditional(NULL, condition, CU_GRAPH_COND_TYPE_WHILE, 1);
	node = add_decider(body, NULL, "count_down", condition, left);
	OK(cuStreamBeginCaptureToGraph(gpu.side, body, &node, NULL, 1,
				       CU_STREAM_CAPTURE_MODE_GLOBAL));
	OK(cuMemcpyHtoDAsync(word, pinned, sizeof(*pinned), gpu.side));
	mix(word, 2, gpu.side);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), gpu.side));
	OK(cuStreamEndCapture(gpu.side, NULL));

	executable = instantiate(graph);
	*pinned = 1;
	run_executable(executable);
	EXPECT_EQ(*pinned, mixed(mixed(mixed(1, 2), 2), 2));
}
