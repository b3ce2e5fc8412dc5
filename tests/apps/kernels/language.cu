// SPDX-License-Identifier: MIT
/* C++ and its library in device code. */
#include <cassert>
#include <cmath>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels.cuh"

#define BOTH __host__ __device__
#define SAME_ON_HOST(function)                                                                     \
	EXPECT(agree(                                                                              \
		2, 75, [] __device__(int i) { return function(i); }, function))

static BOTH __noinline__ int ackermann(int m, int n)
{
	return !m ? n + 1 : ackermann(m - 1, n ? ackermann(m, n - 1) : 1);
}

static BOTH int recurse(int i)
{
	return ackermann(i % 3, i % 4);
}

struct record {
	char tag;
	double weight;
	short parts[5];
};

static BOTH __noinline__ record shift(record in, int *count, int by)
{
	in.parts[by % 5] += in.tag;
	in.weight *= ++*count;
	return in;
}

static BOTH double pass_structures(int i)
{
	record one = { (char)-i, i / 4.0, { 1, 2, 3, 4, 5 } };
	int count = 0;

	for (int by = i; by < i + i % 7; by++)
		one = shift(one, &count, by);
	return one.weight + one.parts[i % 5];
}

static BOTH long choose(int i)
{
	long value = i;

	for (int round = 0; round < 9; round++) {
		/* clang-format off */
		switch ((unsigned long)value % 11) {
		case 0: value = value * 7 + 1; break;
		case 1: value ^= 0x55; continue;
		case 2: value = -value / 3; break;
		case 3: return value + round;
		case 4: value += 1L << 40; break;
		case 5: value >>= 1; break;
		case 6: value = (signed char)value; break;
		case 7: value = (long)((__int128)value * value % 1000003); break;
		case 8: value = (unsigned short)(value * 999); break;
		}
		/* clang-format on */
		value += round;
	}
	return value;
}

CASE(calls_and_branches)
{
	SAME_ON_HOST(recurse);
	SAME_ON_HOST(pass_structures);
	SAME_ON_HOST(choose);
}

struct shape {
	__device__ virtual int area() const = 0;
	__device__ virtual ~shape()
	{
	}
};

struct square : shape {
	int side;
	__device__ square(int length) : side(length)
	{
	}
	__device__ int area() const override
	{
		return side * side;
	}
};

struct point : shape {
	__device__ int area() const override
	{
		return -1;
	}
};

static __device__ __noinline__ shape *make_shape(int i)
{
	return i % 3 ? (shape *)new square(i) : new point;
}

CASE(virtual_calls_and_the_heap)
{
	auto area = [] __device__(int i) {
		shape *made = make_shape(i);
		int result = made->area();

		delete made;
		return result;
	};

	EXPECT(agree(2, 50, area, [](int i) { return i % 3 ? i * i : -1; }));
}

__device__ int counts[3] = { 10, 20, 30 };
__constant__ short steps[2] = { -1, -2 };
__device__ struct __attribute__((packed)) {
	char tag;
	int *at;
} unaligned = { 1, &counts[2] };

static __device__ __noinline__ int read_anywhere(const int *at)
{
	return *at + 1000 * __isShared(at) + 2000 * __isLocal(at);
}

CASE(address_spaces)
{
	auto read = [] __device__(int i) {
		__shared__ int shared[64];
		int local = i;
		const int *places[] = { &shared[63 - i], &local, &counts[1], unaligned.at };

		shared[i] = i;
		__syncthreads();
		return read_anywhere(places[i % 4]) + steps[i % 2];
	};

	EXPECT(agree(1, 64, read, [](int i) {
		return std::vector<int>{ 1063 - i, 2000 + i, 20, 30 }[i % 4] - 1 - i % 2;
	}));
}

constexpr int FUNCTIONS = 16;

template <typename T> static BOTH T library_function(int i)
{
	T x = (T)(i / FUNCTIONS + 1) / 8;
	T values[FUNCTIONS] = { sin(x * 100000),
				cos(x),
				tan(x),
				exp(x),
				log(x + 1),
				pow(x, x),
				atan2(x, x + 1),
				erf(x),
				tgamma(x),
				cbrt(x),
				fmod(x * 99, (T)0.7),
				tanh(x),
				asinh(x),
				round(x),
				hypot(x, x + 2),
				expm1(x) };

	return values[i % FUNCTIONS];
}

template <typename T> static void check_library(T tolerance)
{
	auto results =
		on_device<T>(4, 256, [] __device__(int i) { return library_function<T>(i); });

	for (int i = 0; i < 1024; i++)
		EXPECT(std::abs(results[i] - library_function<T>(i)) <=
		       tolerance * std::abs(results[i]));
}

CASE(math_library)
{
	check_library<float>(2e-6f);
	check_library<double>(4e-15);
}

template <typename Pair> static BOTH float half_arithmetic(int i)
{
	Pair a(i / 7.0f, -i / 3.0f), b(1.5f, i + 0.25f);
	Pair c = __hmax2(__hadd2_rn(__hmul2_rn(a, b), a), -b) / b;

	return __low2float(c) + 64 * __high2float(c) + (a.x < b.x) + (int)b.y;
}

CASE(half_precision)
{
	SAME_ON_HOST(half_arithmetic<__half2>);
	SAME_ON_HOST(half_arithmetic<__nv_bfloat162>);
}

#define FORMATS                                                                                    \
	"%d|%-5u|%#llx|%+.2f|%*d|%10.3e|%c|%6.2s|%hd|100%%\n", -1, 2U, 1ULL << 40, 0.125f, 4, 7,   \
		1e10, 'x', "abc", (short)-3

/* Prints the same line from the device and from the host. */
CASE(printf_formats)
{
	EXPECT(on_device<int>(1, 1, [] __device__(int) { return printf(FORMATS); })[0] == 10);
	CHECK(cudaDeviceSynchronize());
	printf(FORMATS);
}

static __global__ void insist(unsigned int limit)
{
	assert(threadIdx.x < limit);
}

CASE(failed_assertion)
{
	insist<<<1, 8>>>(6);
	EXPECT(cudaDeviceSynchronize() == cudaErrorAssert);
}
