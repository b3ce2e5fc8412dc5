/* SPDX-License-Identifier: MIT */
#ifndef VGPU_TESTS_KERNELS_CUH
#define VGPU_TESTS_KERNELS_CUH

#include "../app.cuh"

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define CASE(name)                                                                                 \
	static void name();                                                                        \
	static bool name##_added = add_case(#name, name);                                          \
	static void name()

bool add_case(const char *name, void (*run)());
void expect(bool holds, const char *condition, const char *file, int line);

template <typename T, typename Function> __global__ void store_each(T *results, Function function)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	results[i] = function(i);
}

/* What @function returns in each thread, given the thread's number. */
template <typename T, typename Function>
std::vector<T> on_device(int blocks, int threads, Function function)
{
	T *results = device_zeros<T>(blocks * threads);

	store_each<<<blocks, threads>>>(results, function);
	CHECK(cudaGetLastError());
	return to_host(results, blocks * threads);
}

/* Whether @function gives in each thread what @expected gives on the host. */
template <typename Function, typename Expected>
bool agree(int blocks, int threads, Function function, Expected expected)
{
	auto results = on_device<decltype(expected(0))>(blocks, threads, function);

	for (int i = 0; i < blocks * threads; i++) {
		if (results[i] != expected(i)) {
			fprintf(stderr, "thread %d gave %.17g, not %.17g\n", i, (double)results[i],
				(double)expected(i));
			return false;
		}
	}
	return true;
}

#endif
