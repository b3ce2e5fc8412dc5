// SPDX-License-Identifier: MIT
/* Pinned and registered memory that kernels use directly. */
#include <signal.h>
#include <sys/socket.h>

#include "tests/apps/conformance/graphs.h"
#include "tests/apps/conformance/kernels.h"

static CUdeviceptr device_pointer(void *host)
{
	CUdeviceptr address;

	OK(cuMemHostGetDevicePointer(&address, host, 0));
	return address;
}

/* The host and a kernel take turns. The host puts back a value that the word has had before. */
static void expect_shared(uint32_t *host, CUdeviceptr on_device)
{
	for (uint32_t i = 0; i < 4; i++) {
		*host = i / 2;
		mix(on_device, 2, gpu.side);
		OK(cuStreamSynchronize(gpu.side));
		EXPECT_EQ(*host, mixed(i / 2, 2));
	}
}

CASE(shared, pinned_memory_needs_no_flag, 0)
{
	uint32_t *words;

	open_device(0);
	words = host_alloc(PINNED, MIB);
	expect_shared(&words[5000], as_address(&words[5000]));
	EXPECT_EQ(device_pointer(&words[7]), &words[7]);
	OK(cuMemFreeHost(words));
	words = host_alloc(PINNED, MIB);
	expect_shared(&words[5000], device_pointer(&words[5000]));
}

CASE(shared, device_pointer_needs_pinned_memory, 0)
{
	CUdeviceptr address;
	void *pinned;

	open_device(0);
	pinned = host_alloc(PINNED, KIB);
	EXPECT_RESULT(cuMemHostGetDevicePointer(&address, pinned, 1), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemHostGetDevicePointer(NULL, pinned, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemHostGetDevicePointer(&address, &address, 0), CUDA_ERROR_INVALID_VALUE);
	expect_shared(pinned, device_pointer(pinned));
}

static void await_event(CUstream stream)
{
	CUevent event = new_event(0);

	OK(cuEventRecord(event, stream));
	OK(cuEventSynchronize(event));
}

static void poll_event(CUstream stream)
{
	CUevent event = new_event(0);

	OK(cuEventRecord(event, stream));
	EVENTUALLY(cuEventQuery(event) == CUDA_SUCCESS);
}

static void poll_stream(CUstream stream)
{
	EVENTUALLY(cuStreamQuery(stream) == CUDA_SUCCESS);
}

static void copy_back(CUstream stream)
{
	OK(cuMemcpyDtoH(&(uint32_t){ 0 }, gpu.holds, sizeof(uint32_t)));
}

static void CUDA_CB raise_flag(void *flag)
{
	*(_Atomic bool *)flag = true;
}

static void await_callback(CUstream stream)
{
	_Atomic bool called = false;

	OK(cuLaunchHostFunc(stream, raise_flag, &called));
	EVENTUALLY(called);
}

CASE(shared, writes_show_with_any_sign_of_completion, 0)
{
	void (*const waits[])(CUstream) = { await_event, poll_event, poll_stream, copy_back,
					    await_callback };
	uint32_t *words[2];

	open_device(0);
	words[0] = host_alloc(PINNED, sizeof(uint32_t));
	words[1] = new_managed(sizeof(uint32_t));
	for (uint32_t i = 0; i < 2 * ARRAY_SIZE(waits); i++) {
		trying("wait %u, memory %u", i / 2, i % 2);
		*words[i % 2] = i;
		mix(as_address(words[i % 2]), 2, NULL);
		waits[i / 2](NULL);
		EXPECT_EQ(*words[i % 2], mixed(i, 2));
	}
}

CASE(shared, kernels_copies_and_callbacks_take_turns, 0)
{
	CUdeviceptr word;
	uint32_t *pinned;

	open_device(0);
	word = new_word(1);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	delay(gpu.side);
	OK(cuMemcpyDtoHAsync(pinned, word, sizeof(*pinned), gpu.side));
	mix(as_address(pinned), 2, gpu.side);
	OK(cuLaunchHostFunc(gpu.side, mix_box, new_box(pinned, 3)));
	mix(as_address(pinned), 4, gpu.side);
	OK(cuMemcpyHtoDAsync(word, pinned, sizeof(*pinned), gpu.side));
	EXPECT_EQ(read_word(word, gpu.side), mixed(mixed(mixed(1, 2), 3), 4));
}

CASE(shared, host_and_kernel_may_write_neighbours, 0)
{
	CUdeviceptr held;
	uint32_t *words;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	words = host_alloc(PINNED, 2 * sizeof(*words));
	fill(as_address(words), 1, 1, stream);
	held = hold(stream);
	words[1] = 2;
	release(held);
	words[1] = 3;
	OK(cuStreamSynchronize(stream));
	EXPECT_EQ(words[0], 1);
	EXPECT_EQ(words[1], 3);
}

struct neighbour {
	uint32_t *pinned;
	CUdeviceptr word;
	_Atomic bool started, may_stop;
};

static void *copy_through_pinned(void *argument)
{
	struct neighbour *neighbour = argument;
	CUdeviceptr word = neighbour->word;
	uint32_t expected = 0;
	CUstream stream;

	OK(cuCtxSetCurrent(gpu.context));
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	for (uint32_t i = 1; !neighbour->may_stop; i++) {
		mix(word, i, stream);
		OK(cuMemcpyDtoHAsync(neighbour->pinned, word, sizeof(i), stream));
		neighbour->started = true;
		usleep(100);
		OK(cuMemcpyHtoDAsync(word, neighbour->pinned, sizeof(i), stream));
		expected = mixed(expected, i);
	}
	EXPECT_EQ(read_word(word, stream), expected);
	OK(cuStreamDestroy(stream));
	return NULL;
}

CASE(shared, first_kernel_spares_the_copies_of_another_thread, 0)
{
	open_device(0);
	for (int round = 0; round < 20; round++) {
		struct neighbour neighbour = { .pinned = host_alloc(PINNED, 2 * sizeof(uint32_t)),
					       .word = new_word(0) };
		pthread_t thread = start_thread(copy_through_pinned, &neighbour);

		EVENTUALLY(neighbour.started);
		expect_shared(neighbour.pinned + 1, as_address(neighbour.pinned + 1));
		neighbour.may_stop = true;
		join_thread(thread);
	}
}

CASE(shared, flag_reaches_a_running_kernel_by_the_next_wait, 0)
{
	volatile uint32_t *flag;

	open_device(0);
	flag = host_alloc(PINNED, sizeof(*flag));
	*flag = HOLD_SHUT;
	OK(launch_one(gpu.hold, gpu.side, (void *[]){ &flag, &(uint64_t){ PATIENCE_NS } }));
	EXPECT_RESULT(cuStreamQuery(gpu.side), CUDA_ERROR_NOT_READY);
	*flag = HOLD_RELEASED;
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*flag, HOLD_RELEASED);
}

CASE(shared, system_calls_and_signals_are_left_alone, 0)
{
	struct sigaction action;
	uint32_t *pinned;
	int ends[2];

	signal(SIGSEGV, _exit);
	open_device(0);
	pinned = host_alloc(PINNED, 2 * sizeof(*pinned));
	expect_shared(pinned, as_address(pinned));
	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	EXPECT_EQ(write(ends[0], pinned, sizeof(*pinned)), sizeof(*pinned));
	EXPECT_EQ(recv(ends[1], pinned + 1, sizeof(*pinned), 0), sizeof(*pinned));
	mix(as_address(pinned + 1), 3, NULL);
	OK(cuCtxSynchronize());
	EXPECT_EQ(pinned[1], mixed(pinned[0], 3));
	EXPECT(!sigaction(SIGSEGV, NULL, &action) && action.sa_handler == _exit);
}

CASE(shared, registered_stack_bytes_spare_their_neighbours, 0)
{
	char bytes[] = "before..after";
	CUdeviceptr on_device;

	open_device(0);
	OK(cuMemHostRegister(bytes + 5, 4, CU_MEMHOSTREGISTER_DEVICEMAP));
	EXPECT_RESULT(cuMemHostRegister(bytes + 7, 4, 0),
		      CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	on_device = device_pointer(bytes + 5);
	EXPECT_EQ(device_pointer(bytes + 6), on_device + 1);
	OK(cuMemsetD8Async(on_device, '#', 4, gpu.side));
	bytes[4] = bytes[9] = '|';
	OK(cuStreamSynchronize(gpu.side));
	OK(cuMemHostUnregister(bytes + 5));
	EXPECT_BYTES(bytes, "befo|####|ter", sizeof(bytes));
}

CASE(shared, registered_memory_works_through_its_device_pointer, 0)
{
	uint32_t *words = host_alloc(PAGEABLE, MIB);
	CUdeviceptr on_device, word;

	open_device(0);
	word = new_word(0);
	for (int round = 0; round < 2; round++) {
		OK(cuMemHostRegister(words, MIB, CU_MEMHOSTREGISTER_DEVICEMAP));
		on_device = device_pointer(&words[9]);
		expect_shared(&words[9], on_device);

		words[9] = 5;
		OK(cuMemcpyDtoD(word, on_device, sizeof(*words)));
		EXPECT_EQ(read_word(word, NULL), 5);
		delay(NULL);
		OK(cuMemsetD32(on_device, 6, 1));
		EXPECT_EQ(words[9], 6);
		OK(cuMemHostUnregister(words));
	}
}

CASE(shared, every_page_of_half_a_gigabyte_may_change, LARGE)
{
	uint32_t stride = 4 * KIB / sizeof(uint32_t), count = 512 * MIB / (4 * KIB), value = 2;
	uint32_t *words;

	open_device(0);
	OK(cuMemHostAlloc((void **)&words, 512 * MIB, CU_MEMHOSTALLOC_DEVICEMAP));
	for (size_t i = 0; i < count; i++)
		words[i * stride] = i;
	OK(cuLaunchKernel(graph_kernel("mix_each"), 1, 1, 1, 256, 1, 1, 0, NULL,
			  (void *[]){ &words, &value, &count, &stride }, NULL));
	OK(cuCtxSynchronize());
	for (size_t i = 0; i < count; i++)
		EXPECT_EQ(words[i * stride], mixed(i, value));
}

CASE(shared, only_changes_travel, VGPU_ONLY)
{
	struct usage start;
	uint32_t *words;

	open_device(0);
	words = host_alloc(PINNED, 4 * MIB);
	randomize(words, 4 * MIB, 1);
	expect_shared(words, as_address(words));
	start = usage_since(NULL);
	expect_shared(words, as_address(words));
	EXPECT_AT_MOST(usage_since(&start).stream_bytes, 8 * KIB);
}

CASE(shared, works_again_after_a_reset, 0)
{
	for (int round = 0; round < 2; round++) {
		uint32_t *pinned, *managed, registered;

		open_device(0);
		pinned = host_alloc(PINNED, KIB);
		managed = new_managed(KIB);
		OK(cuMemHostRegister(&registered, sizeof(registered), 0));
		expect_shared(pinned, as_address(pinned));
		expect_shared(managed, as_address(managed));
		expect_shared(&registered, device_pointer(&registered));
		OK(cuDevicePrimaryCtxReset(gpu.ordinal));
	}
}

CASE(shared, devices_take_turns, TWO_DEVICES)
{
	struct device devices[2];
	uint32_t *pinned, expected = 1;

	for (int i = 0; i < 2; i++) {
		open_device(i);
		devices[i] = gpu;
	}
	OK(cuMemHostAlloc((void **)&pinned, sizeof(*pinned), CU_MEMHOSTALLOC_PORTABLE));
	*pinned = 1;
	for (int i = 0; i < 4; i++) {
		CUevent event;

		gpu = devices[i % 2];
		OK(cuCtxSetCurrent(gpu.context));
		event = new_event(0);
		mix(as_address(pinned), i, gpu.side);
		OK(cuEventRecord(event, gpu.side));
		OK(cuStreamWaitEvent(devices[!(i % 2)].side, event, 0));
		expected = mixed(expected, i);
	}
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*pinned, expected);
}
