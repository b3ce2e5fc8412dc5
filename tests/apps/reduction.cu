// SPDX-License-Identifier: MIT
/* A sum in two passes, by warp shuffles and dynamic shared memory. */
#include <numeric>

#include "app.cuh"

constexpr int COUNT = 200001;
constexpr int GRID = 24;
constexpr int BLOCK = 256;
constexpr int WARP = 32;

__device__ double warp_sum(double value)
{
	for (int distance = WARP / 2; distance; distance /= 2)
		value += __shfl_down_sync(~0U, value, distance);
	return value;
}

__global__ void block_sums(const double *values, int count, double *sums)
{
	extern __shared__ double warp_sums[];
	double sum = 0;

	for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
		sum += values[i];
	sum = warp_sum(sum);
	if (threadIdx.x % WARP == 0)
		warp_sums[threadIdx.x / WARP] = sum;
	__syncthreads();
	if (threadIdx.x >= WARP)
		return;
	sum = warp_sum(threadIdx.x < blockDim.x / WARP ? warp_sums[threadIdx.x] : 0);
	if (threadIdx.x == 0)
		sums[blockIdx.x] = sum;
}

int main()
{
	auto values = random_values<double>(COUNT, 1000000, 1);
	double *partial = device_zeros<double>(GRID);
	double *total = device_zeros<double>(1);
	size_t shared = BLOCK / WARP * sizeof(double);

	block_sums<<<GRID, BLOCK, shared>>>(to_device(values), COUNT, partial);
	block_sums<<<1, BLOCK, shared>>>(partial, GRID, total);
	CHECK(cudaGetLastError());
	CHECK(cudaDeviceSynchronize());
	std::vector<double> expected(1, std::accumulate(values.begin(), values.end(), 0.0));

	return compare("reduction", to_host(total, 1), expected);
}
