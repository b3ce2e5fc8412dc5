/* SPDX-License-Identifier: MIT */
/* What the sample programs share. Each prints one line, the same on every correct device. */
#ifndef VGPU_TESTS_APP_CUH
#define VGPU_TESTS_APP_CUH

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) (report_failure(call, #call) ? exit(EXIT_FAILURE) : void())

inline bool report_failure(cudaError_t status, const char *call)
{
	if (status != cudaSuccess)
		fprintf(stderr, "%s: %s (%s)\n", call, cudaGetErrorString(status),
			cudaGetErrorName(status));
	return status != cudaSuccess;
}

/* Whole numbers below @limit, so that float arithmetic on them is exact in any order. */
template <typename T> std::vector<T> random_values(size_t count, uint32_t limit, uint32_t seed)
{
	std::vector<T> values(count);

	for (T &value : values) {
		seed = seed * 1664525 + 1013904223;
		value = (T)((seed >> 8) % limit);
	}
	return values;
}

template <typename T> T *device_zeros(size_t count)
{
	T *device;

	CHECK(cudaMalloc(&device, count * sizeof(T)));
	CHECK(cudaMemset(device, 0, count * sizeof(T)));
	return device;
}

template <typename T> T *to_device(const std::vector<T> &values)
{
	T *device;

	CHECK(cudaMalloc(&device, values.size() * sizeof(T)));
	CHECK(cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
	return device;
}

template <typename T> std::vector<T> to_host(const T *device, size_t count)
{
	std::vector<T> values(count);

	CHECK(cudaMemcpy(values.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
	return values;
}

/* Returns the program's exit status. */
template <typename T>
int compare(const char *name, const std::vector<T> &device, const std::vector<T> &host)
{
	double sum = 0;

	for (size_t i = 0; i < host.size(); i++) {
		if (device[i] != host[i]) {
			fprintf(stderr, "%s: value %zu is %.17g, but the host computed %.17g\n",
				name, i, (double)device[i], (double)host[i]);
			return EXIT_FAILURE;
		}
		sum += (double)device[i];
	}
	printf("%s: ok, %zu values match the host's (sum %.17g)\n", name, host.size(), sum);
	return EXIT_SUCCESS;
}

#endif
