// SPDX-License-Identifier: MIT
/* Graphs on the CPU device, and the rules of capture. */
#include <pthread.h>
#include <stdio.h>

#include "cpu_rig.h"

static CUgraph new_graph(void)
{
	CUgraph graph;

	OK(cuGraphCreate(&graph, 0));
	return graph;
}

static CUgraphNode add(CUgraph graph, CUgraphNode after, CUgraphNodeParams *params)
{
	CUgraphNode node;

	OK(cuGraphAddNode(&node, graph, &after, NULL, after != NULL, params));
	return node;
}

/* Valid until the next call. */
static CUgraphNodeParams *kernel(const char *name, CUdeviceptr address, uint64_t value)
{
	static CUgraphNodeParams params;
	static uint64_t values[2];
	static void *arguments[] = { &values[0], &values[1] };

	values[0] = address;
	values[1] = value;
	params = (CUgraphNodeParams){ CU_GRAPH_NODE_TYPE_KERNEL,
				      .kernel = { rig_function(name), 1, 1, 1, 1, 1, 1,
						  .kernelParams = arguments } };
	return &params;
}

static CUgraphExec instantiate(CUgraph graph)
{
	CUgraphExec exec;

	OK(cuGraphInstantiate(&exec, graph, 0));
	return exec;
}

static uint32_t run(CUgraphExec exec, CUdeviceptr word)
{
	OK(cuMemsetD32Async(word, 0, 1, rig_stream));
	OK(cuGraphLaunch(exec, rig_stream));
	return rig_read(word);
}

static void begin(CUstream stream)
{
	OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static CUgraph end(CUstream stream)
{
	CUgraph graph;

	OK(cuStreamEndCapture(stream, &graph));
	return graph;
}

static void assert_invalidated(CUstream stream)
{
	CUstreamCaptureStatus status;
	CUgraph graph;

	OK(cuStreamIsCapturing(stream, &status));
	assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
	FAILS(STREAM_CAPTURE_INVALIDATED, rig_launch("append", stream, 0, 0));
	FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
	assert_null(graph);
}

static void edges_decide_the_order(void **state)
{
	CUdeviceptr word = rig_new_word();
	CUgraph graph = new_graph(), child = new_graph();
	CUgraphNode last = add(graph, NULL, kernel("append", word, 3)), first, middle;
	CUgraphExec exec;

	add(child, NULL, kernel("append", word, 2));
	first = add(graph, NULL, kernel("append", word, 1));
	OK(cuGraphAddChildGraphNode(&middle, graph, &first, 1, child));
	OK(cuGraphDestroy(child));
	OK(cuGraphAddDependencies(graph, &middle, &last, NULL, 1));
	FAILS(INVALID_VALUE, cuGraphAddDependencies(graph, &middle, &last, NULL, 1));
	exec = instantiate(graph);

	OK(cuGraphAddDependencies(graph, &last, &first, NULL, 1));
	FAILS(INVALID_VALUE, cuGraphInstantiate(&(CUgraphExec){ 0 }, graph, 0));
	OK(cuGraphDestroy(graph));
	assert_int_equal(run(exec, word), 123);
}

static void an_instance_changes_only_when_told(void **state)
{
	CUdeviceptr word = rig_new_word();
	CUgraph graph = new_graph(), clone;
	CUgraphNode first = add(graph, NULL, kernel("append", word, 1)), twin;
	CUgraphNode second = add(graph, first, kernel("append", word, 2));
	CUgraphExec exec = instantiate(graph);
	CUgraphExecUpdateResultInfo info;
	CUDA_KERNEL_NODE_PARAMS params;

	OK(cuGraphNodeSetParams(first, kernel("append", word, 4)));
	OK(cuGraphKernelNodeGetParams(first, &params));
	assert_int_equal(*(uint64_t *)params.kernelParams[1], 4);
	assert_int_equal(run(exec, word), 12);
	OK(cuGraphExecNodeSetParams(exec, second, kernel("append", word, 5)));
	assert_int_equal(run(exec, word), 15);

	OK(cuGraphClone(&clone, graph));
	OK(cuGraphExecUpdate(exec, clone, &info));
	assert_int_equal(run(exec, word), 42);
	OK(cuGraphNodeSetEnabled(exec, first, 0));
	assert_int_equal(run(exec, word), 2);

	OK(cuGraphNodeFindInClone(&twin, second, clone));
	OK(cuGraphDestroyNode(twin));
	twin = add(clone, NULL, kernel("append", word, 2));
	FAILS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(exec, clone, &info));
	assert_int_equal(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
	assert_ptr_equal(info.errorNode, twin);
}

static void a_capture_forks_joins_and_reads_the_host_at_each_launch(void **state)
{
	_Atomic uint32_t *input = rig_new_pinned_word(), *calls = rig_new_pinned_word();
	CUstream other = rig_new_stream(CU_STREAM_NON_BLOCKING);
	CUdeviceptr word = rig_new_word();
	CUevent event = rig_new_event();
	size_t nodes, edges;
	CUgraphExec exec;
	CUgraph graph;

	begin(rig_stream);
	OK(cuMemcpyHtoDAsync(word, (void *)input, 4, rig_stream));
	OK(cuEventRecord(event, rig_stream));
	OK(cuStreamWaitEvent(other, event, 0));
	rig_append(other, word, 1);
	OK(cuLaunchHostFunc(rig_stream, rig_count, (void *)calls));
	OK(cuEventRecord(event, other));
	OK(cuStreamWaitEvent(rig_stream, event, 0));
	rig_append(rig_stream, word, 2);
	graph = end(rig_stream);
	assert_int_equal(rig_read(word), 0);

	OK(cuGraphGetNodes(graph, NULL, &nodes));
	OK(cuGraphGetEdges(graph, NULL, NULL, NULL, &edges));
	assert_int_equal(nodes, 4);
	assert_int_equal(edges, 4);
	exec = instantiate(graph);
	for (uint32_t i = 1; i < 3; i++) {
		*input = i;
		assert_int_equal(run(exec, word), i * 100 + 12);
		assert_int_equal(*calls, i);
	}
}

static void forbidden_calls_invalidate_a_capture(void **state)
{
	CUstream blocking = rig_new_stream(0);
	CUevent event = rig_new_event();
	CUdeviceptr address;

	begin(rig_stream);
	FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(rig_stream));
	assert_invalidated(rig_stream);
	begin(rig_stream);
	FAILS(STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
	assert_invalidated(rig_stream);
	begin(rig_stream);
	FAILS(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&address, 4));
	assert_invalidated(rig_stream);
	begin(blocking);
	FAILS(STREAM_CAPTURE_IMPLICIT, rig_launch("append", NULL, 0, 0));
	assert_invalidated(blocking);

	OK(cuEventRecord(event, blocking));
	begin(rig_stream);
	FAILS(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(rig_stream, event, 0));
	assert_invalidated(rig_stream);
	begin(rig_stream);
	OK(cuEventRecord(event, rig_stream));
	FAILS(CAPTURED_EVENT, cuEventQuery(event));
	assert_invalidated(rig_stream);
	begin(rig_stream);
	begin(blocking);
	OK(cuEventRecord(event, rig_stream));
	FAILS(STREAM_CAPTURE_MERGE, cuStreamWaitEvent(blocking, event, 0));
	assert_invalidated(rig_stream);
	assert_invalidated(blocking);
}

static void *allocate_elsewhere(void *result)
{
	CUdeviceptr address;

	*(CUresult *)result = cuCtxSetCurrent(rig_context) ?: cuMemAlloc(&address, 4);
	return NULL;
}

static void *end_elsewhere(void *result)
{
	*(CUresult *)result = cuStreamEndCapture(rig_stream, &(CUgraph){ 0 });
	return NULL;
}

static CUresult on_another_thread(void *(*function)(void *))
{
	pthread_t thread;
	CUresult result;

	pthread_create(&thread, NULL, function, &result);
	pthread_join(thread, NULL);
	return result;
}

static void the_mode_decides_what_other_threads_may_do(void **state)
{
	begin(rig_stream);
	FAILS(STREAM_CAPTURE_UNSUPPORTED, on_another_thread(allocate_elsewhere));
	assert_invalidated(rig_stream);
	OK(cuStreamBeginCapture(rig_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	OK(on_another_thread(allocate_elsewhere));
	FAILS(STREAM_CAPTURE_WRONG_THREAD, on_another_thread(end_elsewhere));
	OK(cuStreamBeginCapture(rig_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	rig_new_word();
	OK(on_another_thread(end_elsewhere));
}

static void a_capture_ends_where_it_began_with_all_joined(void **state)
{
	CUstream other = rig_new_stream(0);
	CUevent event = rig_new_event();
	CUgraph graph;

	FAILS(STREAM_CAPTURE_UNSUPPORTED,
	      cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	FAILS(ILLEGAL_STATE, cuStreamEndCapture(rig_stream, &graph));
	for (int unmatched = 0; unmatched < 2; unmatched++) {
		begin(rig_stream);
		OK(cuEventRecord(event, rig_stream));
		OK(cuStreamWaitEvent(other, event, 0));
		rig_append(other, 0, 0);
		if (unmatched) {
			FAILS(STREAM_CAPTURE_UNMATCHED, cuStreamEndCapture(other, &graph));
			assert_invalidated(rig_stream);
		} else {
			FAILS(STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(rig_stream, &graph));
		}
		OK(cuStreamSynchronize(other));
	}
}

static void event_nodes_reach_outside_their_graph(void **state)
{
	CUstream other = rig_new_stream(CU_STREAM_NON_BLOCKING);
	CUevent before = rig_new_event(), after = rig_new_event();
	_Atomic uint32_t *gate = rig_hold(other);

	begin(rig_stream);
	OK(cuStreamWaitEvent(rig_stream, before, CU_EVENT_WAIT_EXTERNAL));
	OK(cuEventRecordWithFlags(after, rig_stream, CU_EVENT_RECORD_EXTERNAL));
	OK(cuEventRecord(before, other));
	OK(cuGraphLaunch(instantiate(end(rig_stream)), rig_stream));
	rig_settle();
	FAILS(NOT_READY, cuEventQuery(after));
	*gate = 1;
	OK(cuEventSynchronize(after));
}

static void graph_memory_lives_from_its_node_to_its_free(void **state)
{
	CUdeviceptr address;
	CUgraphExec exec;
	CUgraph graph;
	cuuint64_t used;

	begin(rig_stream);
	OK(cuMemAllocAsync(&address, 4096, rig_stream));
	rig_append(rig_stream, address, 6);
	graph = end(rig_stream);
	FAILS(NOT_SUPPORTED, cuGraphClone(&(CUgraph){ 0 }, graph));
	exec = instantiate(graph);
	FAILS(NOT_SUPPORTED, cuGraphInstantiate(&(CUgraphExec){ 0 }, graph, 0));
	FAILS(INVALID_VALUE, cuGraphAddMemFreeNode(&(CUgraphNode){ 0 }, graph, NULL, 0, address));

	OK(cuGraphLaunch(exec, rig_stream));
	FAILS(INVALID_VALUE, cuGraphLaunch(exec, rig_stream));
	OK(cuMemFreeAsync(address, rig_stream));
	OK(cuGraphLaunch(exec, rig_stream));
	OK(cuGraphExecDestroy(exec));
	OK(cuGraphDestroy(graph));
	assert_int_equal(rig_read(address), 6);
	begin(rig_stream);
	OK(cuMemFreeAsync(address, rig_stream));
	OK(cuGraphLaunch(instantiate(end(rig_stream)), rig_stream));
	OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
	assert_int_equal(used, 4096);
	OK(cuDeviceGraphMemTrim(0));
	OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
	assert_int_equal(used, 0);
	rig_append(rig_stream, address, 1);
	FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(rig_stream));
}

static CUgraph *add_conditional(CUgraph graph, CUgraphConditionalHandle *handle,
				CUgraphConditionalNodeType type, unsigned int size,
				unsigned int value)
{
	CUgraphNodeParams params = { CU_GRAPH_NODE_TYPE_CONDITIONAL,
				     .conditional = {
					     .type = type, .size = size, .ctx = rig_context } };

	OK(cuGraphConditionalHandleCreate(handle, graph, rig_context, value,
					  CU_GRAPH_COND_ASSIGN_DEFAULT));
	params.conditional.handle = *handle;
	add(graph, NULL, &params);
	return params.conditional.phGraph_out;
}

static uint32_t branch_taken(CUgraphConditionalNodeType type, unsigned int size, unsigned int value)
{
	CUdeviceptr word = rig_new_word();
	CUgraphConditionalHandle handle;
	CUgraph graph = new_graph();
	CUgraph *bodies = add_conditional(graph, &handle, type, size, value);

	for (unsigned int i = 0; i < size; i++)
		add(bodies[i], NULL, kernel("append", word, i + 1));
	return run(instantiate(graph), word);
}

static void conditions_choose_a_body(void **state)
{
	assert_int_equal(branch_taken(CU_GRAPH_COND_TYPE_IF, 1, 0), 0);
	assert_int_equal(branch_taken(CU_GRAPH_COND_TYPE_IF, 2, 7), 1);
	assert_int_equal(branch_taken(CU_GRAPH_COND_TYPE_IF, 2, 0), 2);
	assert_int_equal(branch_taken(CU_GRAPH_COND_TYPE_SWITCH, 3, 2), 3);
	assert_int_equal(branch_taken(CU_GRAPH_COND_TYPE_SWITCH, 3, 3), 0);
}

static void a_loop_runs_until_its_kernel_says_stop(void **state)
{
	CUdeviceptr word = rig_new_word(), counter = rig_new_word();
	CUgraphConditionalHandle handle;
	CUgraph graph = new_graph();
	CUgraph body = *add_conditional(graph, &handle, CU_GRAPH_COND_TYPE_WHILE, 1, 1);
	CUgraphExec exec;

	OK(cuStreamBeginCaptureToGraph(rig_stream, body, NULL, NULL, 0,
				       CU_STREAM_CAPTURE_MODE_GLOBAL));
	rig_append(rig_stream, word, 7);
	OK(rig_launch("count_down", rig_stream, counter, handle));
	end(rig_stream);
	exec = instantiate(graph);
	OK(cuGraphDestroy(graph));
	OK(cuMemsetD32Async(counter, 3, 1, rig_stream));
	assert_int_equal(run(exec, word), 777);
	OK(cuMemsetD32Async(counter, 2, 1, rig_stream));
	assert_int_equal(run(exec, word), 77);
}

static void a_body_takes_no_host_function_or_memory_operation(void **state)
{
	CUDA_HOST_NODE_PARAMS host = { rig_count, NULL };
	CUgraph graph = new_graph(), child = new_graph();
	CUdeviceptr word = rig_new_word();
	CUgraphConditionalHandle handle;
	CUgraph body = *add_conditional(graph, &handle, CU_GRAPH_COND_TYPE_IF, 1, 1);
	CUgraphNode node;

	FAILS(NOT_SUPPORTED, cuGraphAddHostNode(&node, body, NULL, 0, &host));
	OK(cuGraphAddHostNode(&node, child, NULL, 0, &host));
	FAILS(NOT_SUPPORTED, cuGraphAddChildGraphNode(&node, body, NULL, 0, child));
	OK(cuStreamBeginCaptureToGraph(rig_stream, body, NULL, NULL, 0,
				       CU_STREAM_CAPTURE_MODE_GLOBAL));
	FAILS(NOT_SUPPORTED, cuStreamWriteValue32(rig_stream, word, 1, 0));
	assert_invalidated(rig_stream);
	OK(cuGraphConditionalHandleCreate(&handle, graph, rig_context, 0, 0));
	FAILS(INVALID_VALUE, cuGraphInstantiate(&(CUgraphExec){ 0 }, graph, 0));
}

static void a_user_object_outlives_its_last_launch(void **state)
{
	_Atomic uint32_t *gate = rig_hold(rig_stream), *destroyed = rig_new_pinned_word();
	CUgraph graph = new_graph();
	CUuserObject object;
	CUgraphExec exec;

	OK(cuUserObjectCreate(&object, (void *)destroyed, rig_count, 2,
			      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
	OK(cuGraphRetainUserObject(graph, object, 2, CU_GRAPH_USER_OBJECT_MOVE));
	OK(cuGraphReleaseUserObject(graph, object, 1));
	exec = instantiate(graph);
	OK(cuGraphLaunch(exec, rig_stream));
	OK(cuGraphDestroy(graph));
	OK(cuGraphExecDestroy(exec));
	rig_settle();
	assert_int_equal(*destroyed, 0);
	*gate = 1;
	rig_await(destroyed, 1);
}

static void a_drawing_shows_kernels_and_edges(void **state)
{
	char path[32], text[512] = "";
	CUgraph graph = new_graph();
	CUgraphNode first = add(graph, NULL, kernel("append", 0, 0));
	FILE *file = tmpfile();

	add(graph, first, kernel("fetch", 0, 0));
	snprintf(path, sizeof(path), "/dev/fd/%d", fileno(file));
	OK(cuGraphDebugDotPrint(graph, path, 0));
	assert_true(fread(text, 1, sizeof(text) - 1, file));
	fclose(file);
	assert_non_null(strstr(text, "KERNEL\\nfetch"));
	assert_non_null(strstr(text, "->"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(edges_decide_the_order),
		TEST(an_instance_changes_only_when_told),
		TEST(a_capture_forks_joins_and_reads_the_host_at_each_launch),
		TEST(forbidden_calls_invalidate_a_capture),
		TEST(the_mode_decides_what_other_threads_may_do),
		TEST(a_capture_ends_where_it_began_with_all_joined),
		TEST(event_nodes_reach_outside_their_graph),
		TEST(graph_memory_lives_from_its_node_to_its_free),
		TEST(conditions_choose_a_body),
		TEST(a_loop_runs_until_its_kernel_says_stop),
		TEST(a_body_takes_no_host_function_or_memory_operation),
		TEST(a_user_object_outlives_its_last_launch),
		TEST(a_drawing_shows_kernels_and_edges),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
