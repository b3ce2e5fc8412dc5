// SPDX-License-Identifier: MIT
/* Graphs that use host memory and host functions: at every launch, and never before. */
#include <stdatomic.h>

#include "tests/apps/conformance/graphs.h"

#define LAUNCHES 3

static void check_round_trip(enum host_memory kind, size_t size)
{
	uint8_t *in = host_alloc(kind, size + 1) + 1, *out = host_alloc(kind, size + 2) + 1;
	CUdeviceptr device = device_alloc(size);
	CUgraphExec executable;
	CUstream stream;

	trying("%zu bytes", size);
	memset(in, 1, size);
	stream = begin_capture();
	OK(cuMemcpyHtoDAsync(device, in, size, stream));
	OK(cuMemcpyDtoHAsync(out, device, size, stream));
	executable = instantiate(end_capture(stream));
	OK(cuCtxSynchronize());
	EXPECT_EQ(out[0], 0);

	/* Each input comes twice, and the second launch must write the output all the same. */
	for (int i = 0; i < 2 * LAUNCHES; i++) {
		randomize(in, size, i / 2);
		memset(out, 0, size);
		run_executable(executable);
		EXPECT_BYTES(out, in, size);
	}
	EXPECT_EQ(out[-1] | out[size], 0);
}

static void check_round_trips(enum host_memory kind)
{
	open_device(0);
	check_round_trip(kind, 1);
	check_round_trip(kind, 4 * KIB + 1);
	check_round_trip(kind, 2 * MIB + 3);
}

CASE(graph_host, pinned_copies_happen_at_each_launch, 0)
{
	check_round_trips(PINNED);
}

CASE(graph_host, pageable_copies_happen_at_each_launch, 0)
{
	check_round_trips(PAGEABLE);
}

static CUgraphExec capture_turns(uint32_t *host, CUdeviceptr word)
{
	CUstream stream = begin_capture();

	OK(cuMemcpyHtoDAsync(word, host, sizeof(*host), stream));
	mix(word, 2, stream);
	OK(cuMemcpyDtoHAsync(host, word, sizeof(*host), stream));
	OK(cuLaunchHostFunc(stream, mix_box, new_box(host, 3)));
	OK(cuMemcpyHtoDAsync(word, host, sizeof(*host), stream));
	mix(word, 4, stream);
	OK(cuMemcpyDtoHAsync(host, word, sizeof(*host), stream));
	return instantiate(end_capture(stream));
}

static void check_turns(uint32_t *host)
{
	CUgraphExec executable = capture_turns(host, new_word(0));
	uint32_t expected = *host = 1;

	for (int i = 0; i < LAUNCHES; i++) {
		OK(cuGraphLaunch(executable, gpu.side));
		expected = mixed(mixed(mixed(expected, 2), 3), 4);
	}
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*host, expected);
}

CASE(graph_host, function_sees_and_changes_pinned_memory, 0)
{
	open_device(0);
	check_turns(host_alloc(PINNED, sizeof(uint32_t)));
}

CASE(graph_host, function_sees_and_changes_pageable_memory, 0)
{
	open_device(0);
	check_turns(host_alloc(PAGEABLE, sizeof(uint32_t)));
}

CASE(graph_host, function_sees_and_changes_registered_memory, 0)
{
	uint32_t word;

	open_device(0);
	OK(cuMemHostRegister(&word, sizeof(word), 0));
	check_turns(&word);
	OK(cuMemHostUnregister(&word));
}

CASE(graph_host, copies_keep_order_with_plain_ones, 0)
{
	CUdeviceptr word, result;
	CUgraphExec executable;
	uint32_t *pinned;
	CUstream stream;

	open_device(0);
	word = new_word(1);
	result = new_word(0);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	delay(gpu.side);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), gpu.side));
	executable = capture_turns(pinned, new_word(0));
	stream = gpu.side;
	OK(cuGraphLaunch(executable, stream));
	OK(cuMemcpyHtoDAsync(result, pinned, sizeof(*pinned), stream));
	EXPECT_EQ(read_word(result, stream), mixed(mixed(mixed(1, 2), 3), 4));
}

static CUgraphExec capture_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size)
{
	OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	OK(cuMemcpyAsync(to, from, size, stream));
	return instantiate(end_capture(stream));
}

CASE(graph_host, graphs_may_overlap_in_pageable_memory, 0)
{
	uint32_t words[3] = {}, result[2];
	CUgraphExec download, upload;
	CUdeviceptr source, target;

	open_device(0);
	source = device_alloc(sizeof(result));
	target = device_alloc(sizeof(result));
	download = capture_copy(gpu.side, as_address(words), source, sizeof(result));
	upload = capture_copy(gpu.side, target, as_address(words + 1), sizeof(result));
	for (uint32_t i = 1; i <= LAUNCHES; i++) {
		words[2] = 10 * i;
		fill(source, i, 2, gpu.side);
		OK(cuGraphLaunch(download, gpu.side));
		run_executable(upload);
		OK(cuMemcpyDtoH(result, target, sizeof(result)));
		EXPECT_EQ(result[0], i);
		EXPECT_EQ(result[1], 10 * i);
	}
}

/* As a program does that sends a header, and then the whole message. */
CASE(graph_host, copies_may_overlap_in_pageable_memory, 0)
{
	uint32_t words[2] = { 0, 7 }, result[2];
	CUdeviceptr source, target;
	CUstream stream;

	open_device(0);
	source = new_word(5);
	target = device_alloc(sizeof(result));
	stream = begin_capture();
	OK(cuMemcpyDtoHAsync(words, source, sizeof(words[0]), stream));
	OK(cuMemcpyHtoDAsync(target, words, sizeof(words), stream));
	run_graph(end_capture(stream));
	OK(cuMemcpyDtoH(result, target, sizeof(result)));
	EXPECT_EQ(result[0], 5);
	EXPECT_EQ(result[1], 7);
}

CASE(graph_host, pitched_copy_leaves_padding_alone, 0)
{
	char rows[3][4] = { "...", "...", "..." };
	CUDA_MEMCPY2D copy = { .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			       .srcPitch = 2,
			       .dstMemoryType = CU_MEMORYTYPE_HOST,
			       .dstHost = rows,
			       .dstPitch = sizeof(rows[0]),
			       .dstXInBytes = 1,
			       .dstY = 1,
			       .WidthInBytes = 2,
			       .Height = 2 };
	CUstream stream;

	open_device(0);
	copy.srcDevice = new_word(0x64636261);
	stream = begin_capture();
	OK(cuMemcpy2DAsync(&copy, stream));
	run_graph(end_capture(stream));
	EXPECT_BYTES(rows, "...\0.ab\0.cd", sizeof(rows));
}

CASE(graph_host, launch_outlives_its_graph, 0)
{
	uint32_t word = 0;
	CUgraphExec executable;
	CUdeviceptr source;
	CUstream stream;
	CUgraph graph;

	open_device(0);
	source = new_word(5);
	stream = begin_capture();
	delay(stream);
	OK(cuMemcpyDtoHAsync(&word, source, sizeof(word), stream));
	OK(cuLaunchHostFunc(stream, mix_box, new_box(&word, 2)));
	graph = end_capture(stream);
	executable = instantiate(graph);
	OK(cuGraphLaunch(executable, stream));
	OK(cuGraphDestroy(graph));
	OK(cuGraphExecDestroy(executable));
	OK(cuStreamSynchronize(stream));
	EXPECT_EQ(word, mixed(5, 2));
}

static void CUDA_CB count_run(void *runs)
{
	++*(atomic_int *)runs;
}

CASE(graph_host, function_needs_no_further_call, 0)
{
	static atomic_int runs;
	CUgraphExec executable;
	CUstream stream;

	open_device(0);
	stream = begin_capture();
	OK(cuLaunchHostFunc(stream, count_run, &runs));
	executable = instantiate(end_capture(stream));
	for (int i = 0; i < LAUNCHES; i++) {
		EXPECT_EQ(runs, i);
		OK(cuGraphLaunch(executable, stream));
		EVENTUALLY(runs > i);
	}
}

CASE(graph_host, user_object_ends_with_its_last_reference, 0)
{
	static atomic_int ends;
	CUuserObject object;

	open_device(0);
	OK(cuUserObjectCreate(&object, &ends, count_run, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
	OK(cuUserObjectRetain(object, 2));
	OK(cuUserObjectRelease(object, 2));
	delay(NULL);
	OK(cuCtxSynchronize());
	EXPECT_EQ(ends, 0);
	OK(cuUserObjectRelease(object, 1));
	EVENTUALLY(ends == 1);
}

CASE(graph_host, user_object_lasts_as_long_as_its_graphs, 0)
{
	static atomic_int ends[2];
	CUuserObject kept, given_back;
	CUgraphExec executable;
	CUgraph graph;

	open_device(0);
	graph = graph_of_mix(new_word(0), 1);
	OK(cuUserObjectCreate(&kept, &ends[0], count_run, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
	OK(cuUserObjectCreate(&given_back, &ends[1], count_run, 1,
			      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
	OK(cuGraphRetainUserObject(graph, kept, 1, 0));
	OK(cuUserObjectRelease(kept, 1));
	OK(cuGraphRetainUserObject(graph, given_back, 1, CU_GRAPH_USER_OBJECT_MOVE));
	OK(cuGraphReleaseUserObject(graph, given_back, 1));
	EVENTUALLY(ends[1] == 1);

	executable = instantiate(graph);
	OK(cuGraphDestroy(graph));
	delay(gpu.side);
	run_executable(executable);
	EXPECT_EQ(ends[0], 0);
	OK(cuGraphExecDestroy(executable));
	EVENTUALLY(ends[0] == 1);
}

static CUDA_MEMCPY3D *upload_node(CUdeviceptr to, const void *from, size_t size)
{
	CUDA_MEMCPY3D *copy = copy_node(to, 0, size);

	copy->srcMemoryType = CU_MEMORYTYPE_HOST;
	copy->srcHost = from;
	return copy;
}

static uint64_t bytes_sent_by(CUgraphExec executable)
{
	struct usage start = usage_since(NULL);

	run_executable(executable);
	return usage_since(&start).stream_bytes;
}

/* A buffer that a graph has ceased to name may hold anything now, which is not the host's to see.
 */
CASE(graph_host, pageable_memory_is_sent_only_for_a_graph_that_names_it, VGPU_ONLY)
{
	char *old = host_alloc(PAGEABLE, MIB), *new = host_alloc(PAGEABLE, KIB);
	CUgraphExec stays, executables[4];
	CUgraphExecUpdateResultInfo outcome;
	CUgraphNode node, other_node;
	CUgraph graph, other;
	CUdeviceptr target;

	open_device(0);
	target = device_alloc(MIB);
	stays = capture_copy(gpu.side, target, as_address(old), 8);
	graph = new_graph();
	other = new_graph();
	OK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, upload_node(target, old, MIB), gpu.context));
	OK(cuGraphAddMemcpyNode(&other_node, other, NULL, 0, upload_node(target, new, KIB),
				gpu.context));
	for (size_t i = 0; i < ARRAY_SIZE(executables); i++)
		executables[i] = instantiate(graph);
	randomize(old, MIB, 1);
	EXPECT(bytes_sent_by(executables[0]) > MIB / 2);

	OK(cuGraphExecDestroy(executables[0]));
	OK(cuGraphExecUpdate(executables[1], other, &outcome));
	OK(cuGraphExecMemcpyNodeSetParams(executables[2], node, upload_node(target, new, KIB),
					  gpu.context));
	randomize(old, MIB, 2);
	EXPECT_AT_MOST(bytes_sent_by(stays), 4 * KIB);
	for (uint32_t i = 1; i <= 2; i++) {
		*(uint32_t *)new = i;
		EXPECT_AT_MOST(bytes_sent_by(executables[i]), 4 * KIB);
		EXPECT_EQ(read_word(target, NULL), i);
	}
	EXPECT(bytes_sent_by(executables[3]) > MIB / 2);
}
