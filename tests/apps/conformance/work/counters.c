// SPDX-License-Identifier: MIT
/* The fast path, as counted by the host. Each case prints its figures as "name value" lines. */
#include <inttypes.h>

#include "tests/apps/conformance/conformance.h"

#define LAUNCHES 10000
#define REPEATS 100
#define QUESTIONS 2000 /* a step of ResNet-50 asks about half as many */
#define COPY_SIZE (64 * MIB)

static uint64_t report(const char *name, uint64_t value)
{
	printf("%s %" PRIu64 "\n", name, value);
	return value;
}

CASE(counters, warm_launches, VGPU_ONLY)
{
	uint32_t expected = 0;
	struct usage start;
	CUdeviceptr word;

	open_device(0);
	word = new_word(0);
	mix(word, 0, NULL);
	OK(cuCtxSynchronize());

	start = usage_since(NULL);
	for (uint32_t i = 0; i < LAUNCHES; i++) {
		mix(word, i, NULL);
		expected = mixed(expected, i);
	}
	OK(cuCtxSynchronize());
	start = usage_since(&start);
	EXPECT_AT_MOST(report("round_trips", start.round_trips), 20);
	EXPECT(start.round_trips > 0);
	EXPECT_EQ(read_word(word, NULL), expected);
}

static void make_local_calls(CUdeviceptr word, CUevent event)
{
	CUstreamCaptureStatus capture;
	CUcontext context;
	CUdevice device;
	unsigned int flags;
	int value;

	mix(word, 1, gpu.side);
	OK(cuEventRecord(event, gpu.side));
	OK(cuStreamWaitEvent(NULL, event, 0));
	OK(cuCtxGetCurrent(&context));
	OK(cuCtxSetCurrent(context));
	OK(cuCtxGetDevice(&device));
	OK(cuDevicePrimaryCtxGetState(device, &flags, &value));
	OK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
	OK(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_NUM_REGS, gpu.mix));
	OK(cuStreamIsCapturing(gpu.side, &capture));
	EXPECT_EQ(capture, CU_STREAM_CAPTURE_STATUS_NONE);
	OK(cuEventDestroy(new_event(0)));
	OK(cuStreamDestroy(new_stream(0)));
}

CASE(counters, steady_loop, VGPU_ONLY)
{
	struct usage start;
	CUdeviceptr word;
	CUevent event;

	open_device(0);
	word = new_word(0);
	event = new_event(0);
	make_local_calls(word, event);
	OK(cuCtxSynchronize());

	start = usage_since(NULL);
	for (int i = 0; i < 100; i++)
		make_local_calls(word, event);
	OK(cuCtxSynchronize());
	EXPECT_EQ(report("round_trips", usage_since(&start).round_trips), 1);
}

/* As libraries do before each launch. */
static void set_and_launch(CUdeviceptr word, CUevent event, int shared_size)
{
	const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
	int value;

	OK(cuFuncSetAttribute(gpu.mix, limit, shared_size));
	OK(cuFuncSetAttribute(gpu.mix, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100));
	OK(cuFuncSetCacheConfig(gpu.mix, CU_FUNC_CACHE_PREFER_SHARED));
	OK(cuFuncGetAttribute(&value, limit, gpu.mix));
	EXPECT_EQ(value, shared_size);
	make_local_calls(word, event);
}

static void expect_settings_not_to_wait(int sizes)
{
	struct usage start;
	CUdeviceptr word;
	CUevent event;

	open_device(0);
	word = new_word(0);
	event = new_event(0);
	for (int i = 0; i < 2 * sizes; i++)
		set_and_launch(word, event, i % sizes * KIB);
	OK(cuCtxSynchronize());

	start = usage_since(NULL);
	for (int i = 0; i < REPEATS; i++)
		set_and_launch(word, event, i % sizes * KIB);
	OK(cuCtxSynchronize());
	EXPECT_EQ(report("round_trips", usage_since(&start).round_trips), 1);
}

CASE(counters, repeated_settings, VGPU_ONLY)
{
	expect_settings_not_to_wait(1);
}

CASE(counters, settings_that_take_turns, VGPU_ONLY)
{
	expect_settings_not_to_wait(3);
}

static void ask_many_questions(void)
{
	int blocks;

	for (int size = 0; size < QUESTIONS; size++)
		OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, gpu.fill, 32, size));
}

CASE(counters, answers_outlast_each_other_and_another_functions_settings, VGPU_ONLY)
{
	struct usage start;

	open_device(0);
	ask_many_questions();
	OK(cuFuncSetAttribute(gpu.mix, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, KIB));

	start = usage_since(NULL);
	ask_many_questions();
	EXPECT_EQ(report("round_trips", usage_since(&start).round_trips), 0);
}

CASE(counters, small_download_and_sync, VGPU_ONLY)
{
	struct usage start;
	CUdeviceptr word;

	open_device(0);
	word = new_word(0);
	for (enum host_memory kind = PAGEABLE; kind <= PINNED; kind++) {
		uint32_t *value = host_alloc(kind, sizeof(*value));

		fill(word, 0, 1, gpu.side);
		start = usage_since(NULL);
		for (uint32_t i = 1; i <= REPEATS; i++) {
			fill(word, i, 1, gpu.side);
			OK(cuMemcpyDtoHAsync(value, word, sizeof(*value), gpu.side));
			OK(cuStreamSynchronize(gpu.side));
			EXPECT_EQ(*value, i);
		}
		EXPECT_EQ(report("round_trips", usage_since(&start).round_trips), REPEATS);
	}
}

CASE(counters, allocate_and_free, VGPU_ONLY)
{
	struct usage start;

	open_device(0);
	OK(cuCtxSynchronize());
	start = usage_since(NULL);
	for (int i = 0; i < REPEATS; i++)
		OK(cuMemFree(device_alloc(MIB)));
	EXPECT_EQ(report("round_trips", usage_since(&start).round_trips), REPEATS);
	EVENTUALLY(usage_since(NULL).device_memory == start.device_memory);
}

/* A loop asks ten times a second, to notice a host that has gone. */
static void check_query_loop(CUresult (*query)(void *object), void *object, CUdeviceptr held)
{
	struct usage start = usage_since(NULL);
	uint64_t began = vgpu_now_ns(), tenths;

	for (int i = 0; i < 10 * REPEATS; i++)
		EXPECT_RESULT(query(object), CUDA_ERROR_NOT_READY);
	tenths = (vgpu_now_ns() - began) / (100 * NSEC_PER_MSEC);
	EXPECT_AT_MOST(report("round_trips", usage_since(&start).round_trips), 1 + tenths);
	release(held);
	EVENTUALLY(query(object) == CUDA_SUCCESS);
}

static CUresult query_event(void *event)
{
	return cuEventQuery(event);
}

static CUresult query_stream(void *stream)
{
	return cuStreamQuery(stream);
}

CASE(counters, query_loops, VGPU_ONLY)
{
	CUdeviceptr held;
	CUstream stream;
	CUevent event;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	event = new_event(0);
	check_query_loop(query_stream, stream, hold(stream));
	held = hold(stream);
	OK(cuEventRecord(event, stream));
	check_query_loop(query_event, event, held);
}

/*
 * A socket carries every byte once. Over RDMA, the client's CPU copies under 1% of them, and so it
 * does of pinned memory that the worker maps.
 */
static void expect_carried_once(const char *direction, enum host_memory kind,
				const struct usage *start)
{
	struct usage used = usage_since(start);
	uint64_t payload = used.rdma ? used.window_bytes : used.stream_bytes;

	trying("the %s", direction);
	printf("%s_", direction);
	report("stream_bytes", used.stream_bytes);
	printf("%s_", direction);
	report("window_bytes", used.window_bytes);
	if (used.shm && kind == PINNED) {
		EXPECT(payload < COPY_SIZE / 100);
		return;
	}
	EXPECT(payload > COPY_SIZE - COPY_SIZE / 100);
	EXPECT_AT_MOST(payload, COPY_SIZE + COPY_SIZE / 100);
	if (used.rdma)
		EXPECT(used.stream_bytes < COPY_SIZE / 100);
}

static void check_copy(enum host_memory kind)
{
	uint8_t *expected = host_alloc(PAGEABLE, COPY_SIZE), *host;
	CUdeviceptr device;
	struct usage start;

	open_device(0);
	device = device_alloc(COPY_SIZE);
	host = host_alloc(kind, COPY_SIZE);
	randomize(expected, COPY_SIZE, 1);
	memcpy(host, expected, COPY_SIZE);

	start = usage_since(NULL);
	OK(cuMemcpyHtoD(device, host, COPY_SIZE));
	OK(cuCtxSynchronize());
	expect_carried_once("upload", kind, &start);

	memset(host, 0, COPY_SIZE);
	start = usage_since(NULL);
	OK(cuMemcpyDtoH(host, device, COPY_SIZE));
	OK(cuCtxSynchronize());
	expect_carried_once("download", kind, &start);
	EXPECT_BYTES(host, expected, COPY_SIZE);
}

CASE(counters, pageable_copy, VGPU_ONLY)
{
	check_copy(PAGEABLE);
}

CASE(counters, pinned_copy, VGPU_ONLY)
{
	check_copy(PINNED);
}
