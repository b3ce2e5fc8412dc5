// SPDX-License-Identifier: MIT
/* Threads that work together. */
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>
#include <cuda_pipeline.h>

#include "kernels.cuh"

namespace cg = cooperative_groups;

constexpr unsigned int ALL = 0xffffffff;

#define EACH_THREAD(device_value, host_value)                                                      \
	EXPECT(agree(                                                                              \
		2, 128, [] __device__(int i) { return (long)(device_value); },                     \
		[]([[maybe_unused]] int i) { return (long)(host_value); }))

CASE(warp_operations)
{
	EACH_THREAD(__shfl_sync(ALL, i, 11, 8), i / 8 * 8 + 3);
	EACH_THREAD(__shfl_up_sync(ALL, i, 3, 16), i % 16 < 3 ? i : i - 3);
	EACH_THREAD(__shfl_down_sync(ALL, (double)i, 5), i % 32 > 26 ? i : i + 5);
	EACH_THREAD(__shfl_xor_sync(ALL, i, 6), i ^ 6);
	EACH_THREAD(i % 2 ? __shfl_xor_sync(ALL, -i, 1) : 2 * __shfl_xor_sync(ALL, i, 1),
		    i % 2 ? i - 1 : -2 * (i + 1));
	EACH_THREAD(__ballot_sync(i & 16 ? 0xffff0000 : 0xffff, i % 2),
		    i & 16 ? 0xaaaa0000 : 0xaaaa);
	EACH_THREAD(__all_sync(ALL, i < 40) + 2 * __any_sync(ALL, i < 40) +
			    4 * __uni_sync(ALL, i < 40),
		    i < 32   ? 7
		    : i < 64 ? 2
			     : 4);
	EACH_THREAD(__match_any_sync(ALL, (long)(i % 4) << 40), 0x11111111U << i % 4);
	EACH_THREAD(__match_all_sync(ALL, i / 48, &i), i / 32 % 3 == 1 ? 0 : ALL);
	EACH_THREAD(__reduce_min_sync(ALL, 16 - i), -15 - i / 32 * 32);
	EACH_THREAD(__reduce_add_sync(ALL, i % 32), 496);
	EACH_THREAD(__syncthreads_count(i % 4 == 0), 32);
	EACH_THREAD(__syncthreads_and(i < 200) + 2 * __syncthreads_or(i == 200), i < 128 ? 1 : 2);
}

template <int SIZE> static __device__ auto tile()
{
	return cg::tiled_partition<SIZE>(cg::this_thread_block());
}

CASE(cooperative_tiles)
{
	EACH_THREAD(cg::reduce(tile<8>(), (float)i, cg::plus<float>()), i / 8 * 64 + 28);
	EACH_THREAD(cg::reduce(tile<64>(), i, cg::greater<int>()), i | 63);
	EACH_THREAD(cg::inclusive_scan(tile<16>(), 2), 2 * (i % 16 + 1));
	EACH_THREAD(cg::exclusive_scan(cg::binary_partition(tile<32>(), i % 2), 1), i % 32 / 2);
	EACH_THREAD(cg::labeled_partition(tile<32>(), i % 4).shfl(i, 1), i / 32 * 32 + 4 + i % 4);
}

static __global__ void rotate(int *values, int rounds)
{
	cg::grid_group grid = cg::this_grid();

	for (int round = 0; round < rounds; round++) {
		int next = values[(grid.thread_rank() + 50) % grid.size()];

		grid.sync();
		values[grid.thread_rank()] = next;
		grid.sync();
	}
}

CASE(grid_barrier)
{
	auto before = random_values<int>(4 * 64, 1000, 1);
	int *values = to_device(before), rounds = 7;
	void *args[] = { &values, &rounds };

	CHECK(cudaLaunchCooperativeKernel((void *)rotate, 4, 64, args));
	auto after = to_host(values, before.size());

	for (size_t i = 0; i < before.size(); i++)
		EXPECT(after[i] == before[(i + 50 * rounds) % before.size()]);
}

struct totals {
	unsigned long long sum, bits;
	double real;
	float single;
	int least, most, guarded;
	unsigned int up, down;
	unsigned short narrow;
};

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock(1);

static __global__ void contend(totals *all)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	atomicAdd(&all->sum, (unsigned long long)i << 30);
	atomicOr(&all->bits, 1ULL << i % 60);
	atomicAdd(&all->real, 0.5);
	atomicAdd(&all->single, 0.25f);
	atomicMin(&all->least, 5 - i);
	atomicMax(&all->most, i - 5);
	atomicInc(&all->up, 99);
	atomicDec(&all->down, 99);
	cuda::atomic_ref<unsigned short, cuda::thread_scope_device>(all->narrow)++;
	lock.acquire();
	all->guarded++;
	lock.release();
}

CASE(atomics_and_locks)
{
	totals *device = device_zeros<totals>(1);

	contend<<<16, 64>>>(device);
	totals all = to_host(device, 1)[0];

	EXPECT(all.sum == 1023ULL * 512 << 30 && all.bits == (1ULL << 60) - 1);
	EXPECT(all.real == 512 && all.single == 256 && all.least == -1018 && all.most == 1018);
	EXPECT(all.up == 24 && all.down == 76 && all.narrow == 1024 && all.guarded == 1024);
}

#pragma nv_diag_suppress static_var_with_dynamic_init

static __device__ int copy_in_three_ways(const int *from)
{
	__shared__ cuda::barrier<cuda::thread_scope_block> barrier;
	__shared__ alignas(16) int first[128], second[128], third[4 * 128];
	cg::thread_block block = cg::this_thread_block();
	int i = threadIdx.x, sum = 0;

	if (!i)
		init(&barrier, block.size());
	cg::memcpy_async(block, first, from, sizeof(first));
	cg::wait(block);
	__pipeline_memcpy_async(&third[4 * i], from + 4 * i, 16, 12);
	__pipeline_commit();
	__pipeline_wait_prior(0);
	for (int round = 0; round < 3; round++) {
		cuda::memcpy_async(block, second, from + 128 * round,
				   cuda::aligned_size_t<16>(sizeof(second)), barrier);
		barrier.arrive_and_wait();
		sum += second[127 - i];
		barrier.wait(barrier.arrive());
	}
	return first[127 - i] + sum + third[4 * i] + third[4 * i + 1];
}

CASE(asynchronous_copies)
{
	auto values = random_values<int>(512, 100000, 2);
	const int *from = to_device(values);

	EXPECT(agree(
		1, 128, [=] __device__(int) { return copy_in_three_ways(from); },
		[&](int i) {
			return 2 * values[127 - i] + values[255 - i] + values[383 - i] +
			       values[4 * i];
		}));
}
