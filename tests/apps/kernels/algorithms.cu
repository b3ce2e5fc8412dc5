// SPDX-License-Identifier: MIT
/* Thrust and CUB, at sizes where blocks wait for the results of earlier ones. */
#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <numeric>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include "kernels.cuh"

constexpr int COUNT = 30011;

template <typename T> static std::vector<T> fetch(const thrust::device_vector<T> &values)
{
	return to_host(thrust::raw_pointer_cast(values.data()), values.size());
}

CASE(thrust_sorts)
{
	auto values = random_values<int>(COUNT, 1 << 24, 1);
	auto by_last_digits = [] __host__ __device__(int a, int b) { return a % 1000 < b % 1000; };
	thrust::device_vector<int> device(values);

	thrust::sort(device.begin(), device.end());
	std::sort(values.begin(), values.end());
	EXPECT(fetch(device) == values);
	thrust::stable_sort(device.begin(), device.end(), by_last_digits);
	std::stable_sort(values.begin(), values.end(), by_last_digits);
	EXPECT(fetch(device) == values);
}

struct is_odd {
	__host__ __device__ bool operator()(long value) const
	{
		return value % 2;
	}
};

CASE(thrust_scans_and_reductions)
{
	auto values = random_values<long>(COUNT, 1 << 24, 2);
	thrust::device_vector<long> device(values), kept(COUNT);
	std::vector<long> odd;

	EXPECT(thrust::reduce(device.begin(), device.end()) ==
	       std::reduce(values.begin(), values.end()));
	thrust::inclusive_scan(device.begin(), device.end(), device.begin());
	std::partial_sum(values.begin(), values.end(), values.begin());
	EXPECT(fetch(device) == values);
	kept.erase(thrust::copy_if(device.begin(), device.end(), kept.begin(), is_odd()),
		   kept.end());
	std::copy_if(values.begin(), values.end(), std::back_inserter(odd), is_odd());
	EXPECT(fetch(kept) == odd);
}

CASE(cub_histogram)
{
	auto values = random_values<float>(COUNT, 640, 3);
	int *bins = device_zeros<int>(10);
	float *samples = to_device(values);
	std::vector<int> expected(10);
	size_t bytes = 0;

	CHECK(cub::DeviceHistogram::HistogramEven(nullptr, bytes, samples, bins, 11, 0.0f, 640.0f,
						  COUNT));
	CHECK(cub::DeviceHistogram::HistogramEven(device_zeros<char>(bytes), bytes, samples, bins,
						  11, 0.0f, 640.0f, COUNT));
	for (float value : values)
		expected[(int)value / 64]++;
	EXPECT(to_host(bins, 10) == expected);
}
