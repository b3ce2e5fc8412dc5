// SPDX-License-Identifier: MIT
/* Cases that go through the CUDA runtime, and so through its private tables. */
#include <initializer_list>

#include "conformance.h"

static __global__ void add(uint32_t *word, uint32_t value)
{
	*word += value;
}

static __device__ uint32_t counter = 5;

static void use_runtime(void)
{
	uint32_t *pinned, *device;

	OK(cudaMalloc(&device, MIB));
	OK(cudaMallocHost(&pinned, MIB));
	*pinned = 1;
	OK(cudaMemcpyAsync(device, pinned, MIB, cudaMemcpyHostToDevice));
	add<<<1, 1>>>(device, 2);
	OK(cudaGetLastError());
	OK(cudaMemcpyAsync(pinned, device, MIB, cudaMemcpyDeviceToHost));
	OK(cudaDeviceSynchronize());
	EXPECT_EQ(*pinned, 3);
}

static void *use_runtime_in_thread(void *)
{
	use_runtime();
	return NULL;
}

CASE(runtime, first_call_in_a_worker_thread, CUDA_13)
{
	join_thread(start_thread(use_runtime_in_thread, NULL));
	join_thread(start_thread(use_runtime_in_thread, NULL));
	use_runtime();
}

CASE(runtime, first_calls_in_two_threads_at_once, CUDA_13)
{
	pthread_t other = start_thread(use_runtime_in_thread, NULL);

	use_runtime();
	join_thread(other);
}

CASE(runtime, shares_the_primary_context, CUDA_13)
{
	open_device(0);
	CUdeviceptr word = new_word(1);

	add<<<1, 1>>>((uint32_t *)word, 2);
	OK(cudaGetLastError());
	EXPECT_EQ(read_word(word, NULL), 3);
}

CASE(runtime, impossible_launch_is_the_last_error, CUDA_13)
{
	add<<<1, 2048>>>(NULL, 0);
	EXPECT(cudaGetLastError() != cudaSuccess);
	OK(cudaGetLastError());
	use_runtime();
}

static uint32_t bump_counter(void)
{
	uint32_t *address, value;

	OK(cudaGetSymbolAddress((void **)&address, counter));
	add<<<1, 1>>>(address, 1);
	OK(cudaMemcpyFromSymbol(&value, counter, sizeof(value)));
	return value;
}

CASE(runtime, reset_starts_afresh, CUDA_13)
{
	for (int round = 0; round < 3; round++) {
		cudaPointerAttributes attributes;
		void *old[2];

		use_runtime();
		EXPECT_EQ(bump_counter(), 6);
		EXPECT_EQ(bump_counter(), 7);
		OK(cudaMalloc(&old[0], 8 * MIB));
		OK(cudaMallocHost(&old[1], 8 * MIB));
		OK(cudaDeviceReset());
		for (void *pointer : old) {
			OK(cudaPointerGetAttributes(&attributes, pointer));
			EXPECT_EQ(attributes.type, cudaMemoryTypeUnregistered);
		}
	}
}

CASE(runtime, reset_frees_the_hosts_memory, VGPU_ONLY | CUDA_13)
{
	void *device;

	OK(cudaMalloc(&device, 32 * MIB));
	EXPECT(usage_since(NULL).device_memory >= 32 * MIB);
	OK(cudaDeviceReset());
	EXPECT_EQ(usage_since(NULL).device_memory, 0);
}

CASE(runtime, exit_handlers_may_call_it, CUDA_13)
{
	use_runtime();
	EXPECT(!atexit(use_runtime));
}

CASE(runtime, one_kernel_on_two_devices, TWO_DEVICES | CUDA_13)
{
	for (int device : { 1, 0, 1 }) {
		cudaPointerAttributes attributes;
		void *pointer;

		OK(cudaSetDevice(device));
		use_runtime();
		OK(cudaMalloc(&pointer, 4));
		OK(cudaPointerGetAttributes(&attributes, pointer));
		EXPECT_EQ(attributes.device, device);
	}
}

CASE(runtime, the_second_device_alone, TWO_DEVICES | CUDA_13)
{
	OK(cudaSetDevice(1));
	use_runtime();
}

CASE(counters, runtime_start_up, VGPU_ONLY | CUDA_13)
{
	cudaDeviceProp properties;

	OK(cudaGetDeviceProperties(&properties, 0));
	use_runtime();
	uint64_t round_trips = usage_since(NULL).round_trips;

	printf("round_trips %zu\n", (size_t)round_trips);
	EXPECT_AT_MOST(round_trips, 20);
}
