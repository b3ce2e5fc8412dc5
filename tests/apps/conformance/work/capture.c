// SPDX-License-Identifier: MIT
/* Stream capture: its states, its modes, and how streams fork and join. */
#include "tests/apps/conformance/graphs.h"

CASE(capture, records_work_and_runs_none, 0)
{
	CUgraphExec executable;
	CUdeviceptr word;
	CUstream stream;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
	EXPECT_EQ(capture_status(gpu.side), CU_STREAM_CAPTURE_STATUS_NONE);
	mix(word, 2, stream);
	mix(word, 3, stream);
	graph = end_capture(stream);
	EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_NONE);
	EXPECT_EQ(read_word(word, stream), 1);

	executable = instantiate(graph);
	OK(cuGraphDestroy(graph));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(outcome_of(executable, word), mixed(mixed(1, 2), 3));
}

CASE(capture, other_streams_run_meanwhile, 0)
{
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	mix(word, 2, stream);
	mix(word, 3, gpu.side);
	EXPECT_EQ(node_count(end_capture(stream)), 1);
	EXPECT_EQ(read_word(word, gpu.side), mixed(1, 3));
}

CASE(capture, of_the_per_thread_stream, 0)
{
	CUdeviceptr word;

	open_device(0);
	word = new_word(1);
	OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
	mix(word, 2, CU_STREAM_PER_THREAD);
	EXPECT_EQ(outcome_of(instantiate(end_capture(CU_STREAM_PER_THREAD)), word), mixed(1, 2));
}

static void follow(CUstream follower, CUstream leader)
{
	CUevent event = new_event(CU_EVENT_DISABLE_TIMING);

	OK(cuEventRecord(event, leader));
	OK(cuStreamWaitEvent(follower, event, 0));
}

CASE(capture, forks_and_joins_through_events, 0)
{
	CUstream origin, branch;
	CUdeviceptr word, other;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	other = new_word(0);
	branch = new_stream(CU_STREAM_NON_BLOCKING);
	origin = begin_capture();
	mix(word, 2, origin);
	follow(branch, origin);
	EXPECT_EQ(capture_status(branch), CU_STREAM_CAPTURE_STATUS_ACTIVE);
	delay(branch);
	mix(word, 3, branch);
	mix(other, 7, origin);
	follow(origin, branch);
	mix(word, 4, origin);
	graph = end_capture(origin);

	EXPECT_EQ(capture_status(branch), CU_STREAM_CAPTURE_STATUS_NONE);
	EXPECT_EQ(node_count(graph), 5);
	EXPECT_EQ(edge_count(graph), 5);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(mixed(1, 2), 3), 4));
	EXPECT_EQ(read_word(other, branch), 7);
}

static void expect_ending(CUstream stream, CUresult error)
{
	CUgraph graph = NULL;

	EXPECT_RESULT(cuStreamEndCapture(stream, &graph), error);
	EXPECT(!graph);
	EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_NONE);
	expect_usable();
}

CASE(capture, branch_must_join, 0)
{
	CUdeviceptr word;
	CUstream origin;

	open_device(0);
	word = new_word(1);
	origin = begin_capture();
	follow(gpu.side, origin);
	mix(word, 2, gpu.side);
	expect_ending(origin, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

CASE(capture, ends_only_where_it_began, 0)
{
	CUstream origin;
	CUgraph graph;

	open_device(0);
	origin = begin_capture();
	follow(gpu.side, origin);
	EXPECT_RESULT(cuStreamEndCapture(gpu.side, &graph), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
	cuStreamEndCapture(origin, &graph);
	expect_usable();
}

CASE(capture, misuse_is_refused, 0)
{
	CUstreamCaptureMode mode = 99;
	CUstream stream;
	CUgraph graph;

	open_device(0);
	EXPECT_RESULT(cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL),
		      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	EXPECT_RESULT(cuStreamBeginCapture(gpu.side, mode), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuThreadExchangeStreamCaptureMode(&mode), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuStreamEndCapture(gpu.side, &graph), CUDA_ERROR_ILLEGAL_STATE);
	EXPECT_RESULT(cuStreamUpdateCaptureDependencies(gpu.side, NULL, NULL, 0, 0),
		      CUDA_ERROR_ILLEGAL_STATE);
	EXPECT_RESULT(cuStreamIsCapturing(gpu.side, NULL), CUDA_ERROR_INVALID_VALUE);

	stream = begin_capture();
	EXPECT_RESULT(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
		      CUDA_ERROR_ILLEGAL_STATE);
	cuStreamEndCapture(stream, &graph);
	expect_usable();
}

static void CUDA_CB never_called(CUstream stream, CUresult status, void *data)
{
	fail("a refused callback ran");
}

static CUresult add_callback(CUstream stream)
{
	return cuStreamAddCallback(stream, never_called, NULL, 0);
}

static CUresult synchronize_context(CUstream stream)
{
	return cuCtxSynchronize();
}

CASE(capture, is_invalidated_by_what_it_cannot_record, 0)
{
	CUresult (*const calls[])(CUstream) = { cuStreamSynchronize, cuStreamQuery, add_callback,
						synchronize_context };
	CUdeviceptr word;

	open_device(0);
	word = new_word(1);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);

		trying("call %zu", i);
		OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
		EXPECT_RESULT(calls[i](stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
		EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
		EXPECT_RESULT(cuMemsetD32Async(word, 0, 1, stream),
			      CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
		expect_ending(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
	}
}

CASE(capture, captured_event_cannot_be_queried, 0)
{
	CUstream stream;
	CUevent event;

	open_device(0);
	event = new_event(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	OK(cuEventRecord(event, stream));
	EXPECT_RESULT(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
}

CASE(capture, of_a_blocking_stream_bars_the_legacy_one, 0)
{
	CUstreamCaptureStatus status;
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	word = new_word(1);
	stream = new_stream(CU_STREAM_DEFAULT);
	OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	EXPECT_RESULT(cuStreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	EXPECT_EQ(capture_status(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
	EXPECT_RESULT(cuMemsetD32Async(word, 0, 1, NULL), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	expect_ending(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

struct attempt {
	CUstreamCaptureMode capture, thread;
	bool elsewhere; /* in another thread than the one that began */
	bool allowed;
};

static void *allocate(void *argument)
{
	const struct attempt *attempt = argument;
	CUstreamCaptureMode mode = attempt->thread;
	CUdeviceptr address;

	OK(cuCtxSetCurrent(gpu.context));
	OK(cuThreadExchangeStreamCaptureMode(&mode));
	EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
	EXPECT_RESULT(cuMemAlloc(&address, KIB),
		      attempt->allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	OK(cuThreadExchangeStreamCaptureMode(&mode));
	EXPECT_EQ(mode, attempt->thread);
	return NULL;
}

#define MODE(name) CU_STREAM_CAPTURE_MODE_##name

CASE(capture, modes_decide_who_may_allocate, 0)
{
	static struct attempt attempts[] = {
		{ MODE(GLOBAL), MODE(GLOBAL), false, false },
		{ MODE(GLOBAL), MODE(GLOBAL), true, false },
		{ MODE(GLOBAL), MODE(THREAD_LOCAL), false, false },
		{ MODE(GLOBAL), MODE(THREAD_LOCAL), true, true },
		{ MODE(GLOBAL), MODE(RELAXED), false, true },
		{ MODE(THREAD_LOCAL), MODE(GLOBAL), false, false },
		{ MODE(THREAD_LOCAL), MODE(GLOBAL), true, true },
		{ MODE(RELAXED), MODE(GLOBAL), false, true },
		{ MODE(RELAXED), MODE(GLOBAL), true, true },
	};

	open_device(0);
	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		trying("attempt %zu", i);
		OK(cuStreamBeginCapture(gpu.side, attempts[i].capture));
		if (attempts[i].elsewhere)
			join_thread(start_thread(allocate, &attempts[i]));
		else
			allocate(&attempts[i]);
		if (attempts[i].allowed)
			end_capture(gpu.side);
		else
			expect_ending(gpu.side, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
	}
}

static void *end_side(void *expected)
{
	CUgraph graph;

	OK(cuCtxSetCurrent(gpu.context));
	EXPECT_RESULT(cuStreamEndCapture(gpu.side, &graph), *(CUresult *)expected);
	return NULL;
}

CASE(capture, only_a_relaxed_one_may_end_in_another_thread, 0)
{
	open_device(0);
	OK(cuStreamBeginCapture(gpu.side, MODE(RELAXED)));
	join_thread(start_thread(end_side, &(CUresult){ CUDA_SUCCESS }));
	OK(cuStreamBeginCapture(gpu.side, MODE(THREAD_LOCAL)));
	join_thread(start_thread(end_side, &(CUresult){ CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD }));
}

static void *capture_and_run(void *unused)
{
	CUdeviceptr word;
	CUstream stream;

	OK(cuCtxSetCurrent(gpu.context));
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	word = device_alloc(sizeof(uint32_t));
	for (uint32_t i = 0; i < 20; i++) {
		OK(cuStreamBeginCapture(stream, MODE(THREAD_LOCAL)));
		fill(word, i, 1, stream);
		mix(word, 5, stream);
		OK(cuGraphLaunch(instantiate(end_capture(stream)), stream));
		EXPECT_EQ(read_word(word, stream), mixed(i, 5));
	}
	return NULL;
}

CASE(capture, in_two_threads_at_once, 0)
{
	pthread_t other;

	open_device(0);
	other = start_thread(capture_and_run, NULL);
	capture_and_run(NULL);
	join_thread(other);
}

CASE(capture, relaxed_one_survives_the_freeing_of_host_memory, 0)
{
	uint32_t *pinned;

	open_device(0);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	mix(as_address(pinned), 2, NULL);
	OK(cuCtxSynchronize());
	OK(cuStreamBeginCapture(gpu.side, MODE(RELAXED)));
	OK(cuMemFreeHost(pinned));
	end_capture(gpu.side);
}

CASE(capture, ends_with_its_stream, VGPU_ONLY)
{
	open_device(0);
	OK(cuStreamDestroy(begin_capture()));
	expect_usable();
}

/* As a library does, to put a node of its own into its caller's capture. */
CASE(capture, takes_explicit_nodes, 0)
{
	const CUgraphEdgeData *edges;
	CUstreamCaptureStatus status;
	const CUgraphNode *last;
	cuuint64_t id, next_id;
	CUgraphNode added;
	CUdeviceptr word;
	CUstream stream;
	CUgraph graph;
	size_t count;

	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	mix(word, 2, stream);
	OK(cuStreamGetCaptureInfo(stream, &status, &id, &graph, &last, &edges, &count));
	EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
	EXPECT_EQ(count, 1);
	EXPECT_EQ(edges[0].type, CU_GRAPH_DEPENDENCY_TYPE_DEFAULT);
	added = add_mix(graph, last[0], word, 3);
	OK(cuStreamUpdateCaptureDependencies(stream, &added, NULL, 1,
					     CU_STREAM_SET_CAPTURE_DEPENDENCIES));
	mix(word, 4, stream);
	EXPECT(end_capture(stream) == graph);
	EXPECT_EQ(edge_count(graph), 2);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(mixed(1, 2), 3), 4));

	OK(cuStreamGetCaptureInfo(stream, &status, NULL, NULL, NULL, NULL, NULL));
	EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
	OK(cuStreamGetCaptureInfo(begin_capture(), &status, &next_id, NULL, NULL, NULL, NULL));
	EXPECT(next_id != id);
}

CASE(capture, goes_on_in_a_given_graph, 0)
{
	CUgraphNode first;
	CUdeviceptr word;
	CUgraph graph;

	open_device(0);
	word = new_word(1);
	graph = graph_of_mix(word, 2);
	first = root_of(graph);
	OK(cuStreamBeginCaptureToGraph(gpu.side, graph, &first, NULL, 1, MODE(GLOBAL)));
	mix(word, 3, gpu.side);
	EXPECT(end_capture(gpu.side) == graph);
	EXPECT_EQ(edge_count(graph), 1);
	EXPECT_EQ(outcome_of(instantiate(graph), word), mixed(mixed(1, 2), 3));
}

CASE(capture, external_event_is_recorded_at_each_launch, 0)
{
	CUgraphExec executable;
	CUstream stream;
	CUevent event;

	open_device(0);
	event = new_event(0);
	stream = begin_capture();
	OK(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL));
	executable = instantiate(end_capture(stream));
	run_executable(executable);
	for (int i = 0; i < 2; i++) {
		CUdeviceptr held = hold(stream);

		OK(cuGraphLaunch(executable, stream));
		EXPECT_RESULT(cuEventQuery(event), CUDA_ERROR_NOT_READY);
		release(held);
		EVENTUALLY(cuEventQuery(event) == CUDA_SUCCESS);
	}
}

CASE(capture, many_launches_are_all_recorded, 0)
{
	uint32_t expected = 1;
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	for (uint32_t i = 0; i < 1000; i++) {
		mix(word, i, stream);
		expected = mixed(expected, i);
	}
	EXPECT_EQ(outcome_of(instantiate(end_capture(stream)), word), expected);
}
