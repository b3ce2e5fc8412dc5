// SPDX-License-Identifier: MIT
/* A kernel compiled while the program runs. */
#include <nvrtc.h>

#include "kernels.cuh"

static const char source[] = R"(
template <typename T, int THREADS> __global__ void sum_squares(const T *values, T *total)
{
	__shared__ T sums[THREADS];
	T value = values[blockIdx.x * THREADS + threadIdx.x];

	sums[threadIdx.x] = value * value;
	for (int half = THREADS / 2; half; half /= 2) {
		__syncthreads();
		if (threadIdx.x < half)
			sums[threadIdx.x] += sums[threadIdx.x + half];
	}
	if (!threadIdx.x)
		atomicAdd(total, sums[0]);
}
)";

static cudaKernel_t compile(const char *expression, const char *option)
{
	const char *options[] = { "-arch=compute_75", option }, *name;
	nvrtcProgram program;
	cudaLibrary_t library;
	cudaKernel_t kernel;
	size_t size;

	EXPECT(!nvrtcCreateProgram(&program, source, "sum.cu", 0, nullptr, nullptr));
	EXPECT(!nvrtcAddNameExpression(program, expression));
	EXPECT(!nvrtcCompileProgram(program, 2, options));
	EXPECT(!nvrtcGetLoweredName(program, expression, &name));
	EXPECT(!nvrtcGetPTXSize(program, &size));
	std::vector<char> ptx(size);

	EXPECT(!nvrtcGetPTX(program, ptx.data()));
	CHECK(cudaLibraryLoadData(&library, ptx.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
	CHECK(cudaLibraryGetKernel(&kernel, library, name));
	EXPECT(!nvrtcDestroyProgram(&program));
	return kernel;
}

CASE(nvrtc_kernels)
{
	auto values = random_values<float>(8 * 128, 100, 1);
	float expected = 0;

	for (float value : values)
		expected += value * value;
	for (const char *option : { "--use_fast_math", "-lineinfo", "-G" }) {
		float *device = to_device(values), *total = device_zeros<float>(1);
		void *args[] = { &device, &total };

		CHECK(cudaLaunchKernel(compile("sum_squares<float, 128>", option), 8, 128, args));
		EXPECT(to_host(total, 1)[0] == expected);
	}
}
