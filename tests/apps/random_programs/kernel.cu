// SPDX-License-Identifier: MIT
#include "kernel.h"

extern "C" {
__managed__ __align__(8) uint8_t small_variable[SMALL_VARIABLE];
__managed__ __align__(8) uint8_t large_variable[LARGE_VARIABLE];
}

static __device__ uint64_t now_ns()
{
	uint64_t now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

static __device__ volatile uint8_t *locate(const operand &at)
{
	switch (at.origin) {
	case AT_POINTER:
		return (uint8_t *)at.pointer + at.offset;
	case AT_LOADED_POINTER:
		return *(uint8_t **)at.pointer + at.offset;
	case AT_SMALL_VARIABLE:
		return small_variable + at.offset;
	case AT_LARGE_VARIABLE:
		return large_variable + at.offset;
	}
	return nullptr;
}

static __device__ void await(volatile uint8_t *flag, uint64_t patience_ns)
{
	for (uint64_t start = now_ns(); !*(volatile uint32_t *)flag; __nanosleep(50000))
		if (now_ns() - start > patience_ns)
			__trap();
}

static __device__ void work(const phase &phase)
{
	volatile uint8_t *to = locate(phase.to), *from = locate(phase.from);
	uint32_t seen = 0;

	for (uint32_t i = threadIdx.x; i < phase.count; i += KERNEL_THREADS) {
		uint8_t byte = from ? from[i * phase.from.stride] : 0;

		seen += WEIGHT(byte, i);
		if (to)
			to[i * phase.to.stride] = byte + phase.value + i * phase.slope;
	}
	if (from)
		atomicAdd(phase.seen, seen);
}

static __device__ void meet()
{
	__threadfence_system();
	__syncthreads();
	__threadfence_system();
}

extern "C" __global__ void run_phases(const __grid_constant__ phases all)
{
	for (uint32_t i = 0; i < all.count; i++) {
		const phase &phase = all.each[i];

		if (!threadIdx.x && phase.wait.origin)
			await(locate(phase.wait), all.patience_ns);
		meet();
		work(phase);
		meet();
		if (!threadIdx.x && phase.set.origin)
			*(volatile uint32_t *)locate(phase.set) = 1;
	}
}

extern "C" __global__ void stall(uint32_t ns)
{
	__nanosleep(ns);
}
