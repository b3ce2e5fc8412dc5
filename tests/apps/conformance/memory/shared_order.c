// SPDX-License-Identifier: MIT
/* Shared memory while work runs, and the less usual news of its end. */
#include <stdatomic.h>

#include "tests/apps/conformance/graphs.h"
#include "tests/apps/conformance/kernels.h"

static void converse(volatile struct dialogue *dialogue)
{
	*dialogue = (struct dialogue){};
	OK(launch_one(graph_kernel("converse"), gpu.side, (void *[]){ &dialogue }));
	for (uint32_t turn = 1, left = 20; left--; turn++) {
		dialogue->question = left * 100003;
		atomic_thread_fence(memory_order_release);
		dialogue->asked = turn;
		/* Long enough for both ends to wonder whether the kernel is still there. */
		if (turn == 10)
			usleep(DELAY_MS * 1000);
		EVENTUALLY(dialogue->answered == turn);
		atomic_thread_fence(memory_order_acquire);
		EXPECT_EQ(dialogue->answer, left * 200006);
	}
	OK(cuStreamSynchronize(gpu.side));
}

CASE(shared, program_and_kernel_talk_through_pinned_memory, 0)
{
	open_device(0);
	converse(host_alloc(PINNED, sizeof(struct dialogue)));
}

CASE(shared, program_and_kernel_talk_through_managed_memory, 0)
{
	open_device(0);
	NEED(CONCURRENT_MANAGED_ACCESS);
	converse((struct dialogue *)new_managed(sizeof(struct dialogue)));
	converse((struct dialogue *)(new_managed(16 * MIB) + 2 * MIB));
}

CASE(shared, atomics_of_both_sides_end_in_an_error, VGPU_ONLY)
{
	CUresult result = CUDA_ERROR_NOT_READY;
	uint32_t *count, *stop;

	open_device(0);
	count = new_managed(KIB);
	stop = count + 32;
	OK(launch_one(graph_kernel("count_until"), gpu.side, (void *[]){ &count, &stop }));
	for (uint64_t end = vgpu_now_ns() + PATIENCE_NS;
	     result == CUDA_ERROR_NOT_READY && vgpu_now_ns() < end;) {
		atomic_fetch_add((_Atomic uint32_t *)count, 1);
		result = cuStreamQuery(gpu.side);
	}
	EXPECT_RESULT(result, CUDA_ERROR_NOT_SUPPORTED);
	EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_NOT_SUPPORTED);
}

/* The flag's buffer is in use before there is any managed memory. */
CASE(shared, flag_for_a_stream_follows_its_data, 0)
{
	_Atomic uint32_t *flag;
	uint32_t *data;

	open_device(0);
	NEED(CONCURRENT_MANAGED_ACCESS);
	flag = host_alloc(PINNED, sizeof(*flag));
	fill(as_address(flag), 0, 1, gpu.side);
	OK(cuStreamSynchronize(gpu.side));
	data = new_managed(sizeof(*data));
	for (uint32_t turn = 1; turn < 20; turn++) {
		OK(cuStreamWaitValue32(gpu.side, as_address(flag), turn * 77777,
				       CU_STREAM_WAIT_VALUE_EQ));
		mix(as_address(data), 2, gpu.side);
		usleep(1000);
		++*data;
		*data = turn;
		*flag = turn * 77777;
		OK(cuStreamSynchronize(gpu.side));
		EXPECT_EQ(*data, mixed(turn, 2));
	}
}

/* The download is queued before its buffer is shared, behind work that waits for this thread. */
CASE(shared, first_use_does_not_wait_for_a_queued_download, 0)
{
	CUdeviceptr held, word;
	uint32_t *pinned;
	CUstream stream;

	open_device(0);
	word = new_word(5);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	held = hold(stream);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), stream));
	mix(as_address(pinned), 2, stream);
	release(held);
	OK(cuStreamSynchronize(stream));
	EXPECT_EQ(*pinned, mixed(5, 2));
}

CASE(shared, memset_of_pinned_memory_does_not_wait, 0)
{
	CUdeviceptr held;
	uint32_t *pinned;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	*pinned = 1;
	held = hold(stream);
	OK(cuMemsetD32Async(as_address(pinned), 2, 1, stream));
	EXPECT_EQ(*pinned, 1);
	release(held);
	OK(cuStreamSynchronize(stream));
	EXPECT_EQ(*pinned, 2);
}

static void end_array(void)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 4, 4, CU_AD_FORMAT_FLOAT, 1 };
	CUarray array;

	OK(cuArrayCreate(&array, &shape));
	OK(cuArrayDestroy(array));
}

static void end_pinned(void)
{
	OK(cuMemFreeHost(host_alloc(PINNED, KIB)));
}

static void end_registered(void)
{
	static char bytes[8];

	OK(cuMemHostRegister(bytes, sizeof(bytes), 0));
	OK(cuMemHostUnregister(bytes));
}

static void end_managed(void)
{
	OK(cuMemFree(as_address(new_managed(KIB))));
}

/* NVIDIA's driver waits in these too, but does not promise to. */
CASE(shared, writes_show_with_any_free, VGPU_ONLY)
{
	void (*const frees[])(void) = { end_array, end_pinned, end_registered, end_managed };
	uint32_t *word;

	open_device(0);
	word = new_managed(sizeof(*word));
	for (uint32_t i = 0; i < ARRAY_SIZE(frees); i++) {
		trying("free %u", i);
		*word = i;
		delay(NULL);
		mix(as_address(word), 2, NULL);
		frees[i]();
		EXPECT_EQ(*word, mixed(i, 2));
	}
}

CASE(shared, writes_before_a_fault_show, 0)
{
	uint32_t *word;

	open_device(0);
	word = host_alloc(PINNED, sizeof(*word));
	*word = 1;
	mix(as_address(word), 2, NULL);
	mix(8, 2, NULL);
	EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
	EXPECT_EQ(*word, mixed(1, 2));
}

static void hold_on(const volatile uint32_t *flag)
{
	OK(launch_one(gpu.hold, gpu.side, (void *[]){ &flag, &(uint64_t){ PATIENCE_NS } }));
	EXPECT_RESULT(cuStreamQuery(gpu.side), CUDA_ERROR_NOT_READY);
}

static void CUDA_CB take_flag(void *words)
{
	_Atomic uint32_t **flag_and_copy = words;

	*flag_and_copy[1] = *flag_and_copy[0];
}

CASE(shared, reset_lets_work_on_managed_memory_end, VGPU_ONLY)
{
	uint32_t *flag, copy = HOLD_SHUT;

	open_device(0);
	flag = new_managed(MIB) + KIB;
	*flag = HOLD_SHUT;
	hold_on(flag);
	OK(cuLaunchHostFunc(gpu.side, take_flag, (void *[]){ flag, &copy }));
	usleep(DELAY_MS * 1000);
	*flag = HOLD_RELEASED;
	OK(cuDevicePrimaryCtxReset(gpu.ordinal));
	EXPECT_EQ(copy, HOLD_RELEASED);
}

CASE(shared, end_of_the_last_graph_waits_for_nothing, 0)
{
	uint32_t *flag, pageable = 0;
	CUstream stream;
	CUgraph graph;

	open_device(0);
	flag = host_alloc(PINNED, sizeof(*flag));
	*flag = HOLD_SHUT;
	stream = begin_capture();
	OK(cuMemcpyHtoDAsync(gpu.holds, &pageable, sizeof(pageable), stream));
	graph = end_capture(stream);
	hold_on(flag);
	OK(cuGraphDestroy(graph));
	*flag = HOLD_RELEASED;
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*flag, HOLD_RELEASED);
}

CASE(shared, writes_show_when_memory_is_unregistered_beside_a_capture, VGPU_ONLY)
{
	uint32_t word = 1;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	OK(cuMemHostRegister(&word, sizeof(word), 0));
	delay(gpu.side);
	mix(as_address(&word), 2, gpu.side);
	OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	OK(cuMemHostUnregister(&word));
	EXPECT_EQ(word, mixed(1, 2));
}

CASE(shared, writes_of_a_destroyed_stream_show_unasked, 0)
{
	_Atomic uint32_t *word;
	CUstream stream;

	open_device(0);
	word = host_alloc(PINNED, sizeof(*word));
	*word = 1;
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	for (int i = 0; i < 3; i++)
		delay(stream);
	mix(as_address((void *)word), 2, stream);
	OK(cuStreamDestroy(stream));
	EVENTUALLY(*word == mixed(1, 2));
}
