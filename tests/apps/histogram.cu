// SPDX-License-Identifier: MIT
/* Counts bytes with atomics in shared and global memory, through a table in constant memory. */
#include "app.cuh"

constexpr int COUNT = 300007;
constexpr int BYTE_VALUES = 256;
constexpr int BINS = 64;

__constant__ uint8_t bin_of[BYTE_VALUES];

__global__ void histogram(const uint8_t *bytes, int count, unsigned int *bins)
{
	__shared__ unsigned int block_bins[BINS];

	if (threadIdx.x < BINS)
		block_bins[threadIdx.x] = 0;
	__syncthreads();
	for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
		atomicAdd(&block_bins[bin_of[bytes[i]]], 1);
	__syncthreads();
	if (threadIdx.x < BINS)
		atomicAdd(&bins[threadIdx.x], block_bins[threadIdx.x]);
}

int main()
{
	auto bytes = random_values<uint8_t>(COUNT, BYTE_VALUES, 1);
	auto table = random_values<uint8_t>(BYTE_VALUES, BINS, 2);
	unsigned int *bins = device_zeros<unsigned int>(BINS);
	std::vector<unsigned int> expected(BINS);

	CHECK(cudaMemcpyToSymbol(bin_of, table.data(), BYTE_VALUES));
	histogram<<<16, 256>>>(to_device(bytes), COUNT, bins);
	CHECK(cudaGetLastError());
	for (uint8_t byte : bytes)
		expected[table[byte]]++;
	return compare("histogram", to_host(bins, BINS), expected);
}
