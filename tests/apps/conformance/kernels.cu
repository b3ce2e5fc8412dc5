// SPDX-License-Identifier: MIT
#include "kernels.h"

static __device__ uint64_t now_ns()
{
	uint64_t now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

extern "C" {

__device__ uint32_t primes[4] = { 2, 3, 5, 7 };

__global__ void fill(uint32_t *words, uint32_t value, uint32_t count)
{
	for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
		words[i] = value;
}

__global__ void mix(uint32_t *word, uint32_t value)
{
	*word = *word * 31 + value;
}

__global__ void delay(uint64_t ns)
{
	for (uint64_t start = now_ns(); now_ns() - start < ns;)
		__nanosleep(500000);
}

__global__ void hold(uint32_t *state, uint64_t limit_ns)
{
	uint64_t start = now_ns();

	while (*(volatile uint32_t *)state == HOLD_SHUT && now_ns() - start < limit_ns)
		__nanosleep(500000);
	atomicCAS(state, HOLD_SHUT, HOLD_EXPIRED);
}

__global__ void __launch_bounds__(BOUNDED_THREADS) bounded(uint32_t *threads)
{
	atomicAdd(threads, 1);
}

__global__ void shape(uint32_t *sides)
{
	sides[0] = gridDim.x;
	sides[1] = gridDim.y;
	sides[2] = gridDim.z;
	sides[3] = blockDim.x;
	sides[4] = blockDim.y;
	sides[5] = blockDim.z;
}

__global__ void last_shared_word(uint32_t *out, uint32_t count)
{
	extern __shared__ uint32_t shared[];

	((volatile uint32_t *)shared)[count - 1] = count;
	*out = ((volatile uint32_t *)shared)[count - 1];
}

__global__ void echo(uint64_t *out, uint8_t byte, uint64_t wide, uint16_t half, double real,
		     uint32_t word)
{
	out[0] = byte;
	out[1] = wide;
	out[2] = half;
	out[3] = (uint64_t)real;
	out[4] = word;
}

__global__ void echo_many(uint32_t *out, const __grid_constant__ many_words in)
{
	for (uint32_t i = threadIdx.x; i < MANY_WORDS; i += blockDim.x)
		out[i] = in.words[i];
}
}
