// SPDX-License-Identifier: MIT
#include "app.cuh"

constexpr int COUNT = 100003;
constexpr int BLOCK = 256;

__global__ void vector_add(const float *a, const float *b, float *sum, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		sum[i] = a[i] + b[i];
}

int main()
{
	auto a = random_values<float>(COUNT, 100000, 1);
	auto b = random_values<float>(COUNT, 100000, 2);
	float *device_a = to_device(a);
	float *device_b = to_device(b);
	float *device_sum = device_zeros<float>(COUNT);
	std::vector<float> expected(COUNT);

	vector_add<<<(COUNT + BLOCK - 1) / BLOCK, BLOCK>>>(device_a, device_b, device_sum, COUNT);
	CHECK(cudaGetLastError());
	auto sum = to_host(device_sum, COUNT);

	CHECK(cudaFree(device_a));
	CHECK(cudaFree(device_b));
	CHECK(cudaFree(device_sum));
	for (int i = 0; i < COUNT; i++)
		expected[i] = a[i] + b[i];
	return compare("vector_add", sum, expected);
}
