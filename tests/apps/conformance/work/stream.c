// SPDX-License-Identifier: MIT
/* Which streams wait for which, and what events and queries say of them. */
#include <cudaTypedefs.h>

#include "tests/apps/conformance/conformance.h"

static void expect_ordered(CUstream first, CUstream second)
{
	CUdeviceptr word = new_word(0);
	CUdeviceptr held = hold(first);

	mix(word, 1, first);
	mix(word, 2, second);
	usleep(DELAY_MS * 1000);
	EXPECT_RESULT(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
	release(held);
	EXPECT_EQ(read_word(word, second), mixed(1, 2));
}

static void expect_independent(CUstream first, CUstream second)
{
	CUdeviceptr word = new_word(0);
	CUdeviceptr held = hold(first);

	mix(word, 2, second);
	EXPECT_EQ(read_word(word, second), 2);
	EXPECT_RESULT(cuStreamQuery(first), CUDA_ERROR_NOT_READY);
	release(held);
	OK(cuCtxSynchronize());
}

CASE(stream, legacy_orders_with_blocking_streams, 0)
{
	CUstream blocking;

	open_device(0);
	blocking = new_stream(CU_STREAM_DEFAULT);
	expect_ordered(NULL, blocking);
	expect_ordered(blocking, NULL);
	expect_ordered(CU_STREAM_LEGACY, NULL);
	expect_ordered(CU_STREAM_PER_THREAD, CU_STREAM_LEGACY);
	expect_ordered(NULL, CU_STREAM_PER_THREAD);
}

CASE(stream, legacy_ignores_non_blocking_streams, 0)
{
	CUstream non_blocking;

	open_device(0);
	non_blocking = new_stream(CU_STREAM_NON_BLOCKING);
	expect_independent(NULL, non_blocking);
	expect_independent(non_blocking, NULL);
}

CASE(stream, blocking_streams_ignore_each_other, 0)
{
	open_device(0);
	expect_independent(new_stream(CU_STREAM_DEFAULT), new_stream(CU_STREAM_DEFAULT));
}

static void *per_thread(const char *name)
{
	void *function = NULL;

	OK(cuGetProcAddress(name, &function, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
			    NULL));
	EXPECT(function);
	return function;
}

/* In the legacy stream, or in the first thread's, any of these calls would wait for the hold. */
static void *use_own_stream(void *argument)
{
	PFN_cuMemsetD32Async_v7000_ptsz set = per_thread("cuMemsetD32Async");
	PFN_cuLaunchKernel_v7000_ptsz launch = per_thread("cuLaunchKernel");
	PFN_cuStreamSynchronize_v7000_ptsz synchronize = per_thread("cuStreamSynchronize");
	PFN_cuMemcpyDtoH_v7000_ptds download = per_thread("cuMemcpyDtoH");
	CUdeviceptr *word = argument;
	uint32_t value = 2;
	void *arguments[] = { word, &value };

	OK(cuCtxSetCurrent(gpu.context));
	OK(set(*word, 1, 1, NULL));
	OK(launch(gpu.mix, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
	OK(download(&value, *word, sizeof(value)));
	EXPECT_EQ(value, mixed(1, 2));
	OK(synchronize(NULL));
	OK(cuStreamQuery(CU_STREAM_PER_THREAD));
	return NULL;
}

CASE(stream, each_thread_has_its_own_default, 0)
{
	PFN_cuStreamQuery_v7000_ptsz query = per_thread("cuStreamQuery");
	CUdeviceptr word, held;

	open_device(0);
	word = new_word(0);
	held = hold(CU_STREAM_PER_THREAD);
	join_thread(start_thread(use_own_stream, &word));
	EXPECT_RESULT(query(NULL), CUDA_ERROR_NOT_READY);
	release(held);
	EVENTUALLY(query(NULL) == CUDA_SUCCESS);
}

CASE(stream, work_outlives_its_stream, 0)
{
	CUdeviceptr word;
	CUstream stream;
	uint32_t *pinned;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	word = new_word(1);
	delay(stream);
	mix(word, 2, stream);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), stream));
	OK(cuStreamDestroy(stream));
	OK(cuCtxSynchronize());
	EXPECT_EQ(*pinned, mixed(1, 2));
}

CASE(stream, waits_for_a_value, 0)
{
	CUdeviceptr gate, word;
	CUstream waiting;

	open_device(0);
	waiting = new_stream(CU_STREAM_NON_BLOCKING);
	gate = new_word(0);
	word = new_word(0);
	OK(cuStreamWaitValue32(waiting, gate, 5, CU_STREAM_WAIT_VALUE_GEQ));
	OK(cuStreamWriteValue32(waiting, word, 9, CU_STREAM_WRITE_VALUE_DEFAULT));

	OK(cuStreamWriteValue32(gpu.side, gate, 4, CU_STREAM_WRITE_VALUE_DEFAULT));
	delay(gpu.side);
	EXPECT_EQ(read_word(word, gpu.side), 0);
	OK(cuStreamWriteValue32(gpu.side, gate, 6, CU_STREAM_WRITE_VALUE_DEFAULT));
	EXPECT_EQ(read_word(word, waiting), 9);
}

CASE(event, wait_means_the_record_before_it, 0)
{
	CUdeviceptr word, held;
	CUstream first, second;
	CUevent event;

	open_device(0);
	first = new_stream(CU_STREAM_NON_BLOCKING);
	second = new_stream(CU_STREAM_NON_BLOCKING);
	event = new_event(CU_EVENT_DISABLE_TIMING);
	word = new_word(0);

	delay(first);
	mix(word, 1, first);
	OK(cuEventRecord(event, first));
	OK(cuStreamWaitEvent(second, event, 0));
	mix(word, 2, second);
	held = hold(first);
	OK(cuEventRecord(event, first));
	OK(cuStreamSynchronize(second));
	release(held);
	EXPECT_EQ(read_word(word, second), mixed(1, 2));
}

CASE(event, query_loop_ends_without_a_sync, 0)
{
	CUevent event;

	open_device(0);
	event = new_event(0);
	OK(cuEventQuery(event));
	for (int round = 0; round < 2; round++) {
		delay(NULL);
		OK(cuEventRecord(event, NULL));
		EVENTUALLY(cuEventQuery(event) == CUDA_SUCCESS);
		delay(NULL);
		EVENTUALLY(cuStreamQuery(NULL) == CUDA_SUCCESS);
	}
}

CASE(event, recording_again_clears_completion, 0)
{
	CUdeviceptr held;
	CUevent event;

	open_device(0);
	event = new_event(0);
	OK(cuEventRecord(event, NULL));
	OK(cuEventSynchronize(event));
	OK(cuEventQuery(event));

	held = hold(NULL);
	OK(cuEventRecord(event, NULL));
	EXPECT_RESULT(cuEventQuery(event), CUDA_ERROR_NOT_READY);
	release(held);
	OK(cuEventSynchronize(event));
	OK(cuEventQuery(event));
}

/* The host makes both records at once, and before the device gets to either. */
CASE(event, elapsed_time_is_the_devices, 0)
{
	CUevent start, stop;
	CUdeviceptr held;
	uint64_t released;
	float ms;

	open_device(0);
	start = new_event(0);
	stop = new_event(0);
	held = hold(NULL);
	OK(cuEventRecord(start, NULL));
	delay(NULL);
	OK(cuEventRecord(stop, NULL));
	EXPECT_RESULT(cuEventElapsedTime(&ms, start, stop), CUDA_ERROR_NOT_READY);

	released = vgpu_now_ns();
	release(held);
	OK(cuEventSynchronize(stop));
	OK(cuEventElapsedTime(&ms, start, stop));
	EXPECT(ms > 0.95 * DELAY_MS);
	EXPECT(ms * NSEC_PER_MSEC < 1.05 * (vgpu_now_ns() - released));
}
