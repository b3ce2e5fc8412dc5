// SPDX-License-Identifier: MIT
/* Warp matrix instructions. The numbers are small and whole, so every format holds them exactly. */
#include <mma.h>

#include "kernels.cuh"

using namespace nvcuda::wmma;

constexpr int STRIDE = 48;
constexpr int ELEMENTS = STRIDE * STRIDE;

template <typename T> static std::vector<T> small_values(int seed)
{
	std::vector<T> values;

	for (int value : random_values<int>(ELEMENTS, 9, seed))
		values.push_back((T)(float)(value - 4));
	return values;
}

template <typename Layout> static int place(int row, int column)
{
	return std::is_same_v<Layout, row_major> ? row * STRIDE + column : column * STRIDE + row;
}

template <int M, int N, int K, typename Factor, typename A, typename B, typename In, typename Sum>
static __global__ void multiply(const In *a, const In *b, const Sum *c, Sum *d)
{
	fragment<matrix_a, M, N, K, Factor, A> left;
	fragment<matrix_b, M, N, K, Factor, B> right;
	fragment<accumulator, M, N, K, Sum> sum;

	load_matrix_sync(left, a, STRIDE);
	load_matrix_sync(right, b, STRIDE);
	load_matrix_sync(sum, c, STRIDE, mem_row_major);
	for (int i = 0; i < sum.num_elements; i++)
		sum.x[i] += sum.x[i];
	mma_sync(sum, left, right, sum);
	store_matrix_sync(d, sum, STRIDE, mem_col_major);
}

template <int M, int N, int K, typename In, typename Sum, typename A, typename B,
	  typename Factor = In>
static void check_product()
{
	auto a = small_values<In>(1), b = small_values<In>(2);
	auto c = small_values<Sum>(3);
	Sum *device = device_zeros<Sum>(ELEMENTS);

	multiply<M, N, K, Factor, A, B>
		<<<1, 32>>>(to_device(a), to_device(b), to_device(c), device);
	auto d = to_host(device, ELEMENTS);

	for (int row = 0; row < M; row++) {
		for (int column = 0; column < N; column++) {
			float sum = 2 * (float)c[place<row_major>(row, column)];

			for (int i = 0; i < K; i++)
				sum += (float)a[place<A>(row, i)] * (float)b[place<B>(i, column)];
			EXPECT((float)d[place<col_major>(row, column)] == sum);
		}
	}
}

CASE(wmma_products)
{
	check_product<16, 16, 16, half, float, row_major, col_major>();
	check_product<16, 16, 16, half, half, col_major, row_major>();
	check_product<8, 32, 16, half, float, row_major, row_major>();
	check_product<32, 8, 16, __nv_bfloat16, float, col_major, col_major>();
	check_product<16, 16, 8, float, float, row_major, row_major, precision::tf32>();
	check_product<8, 8, 4, double, double, row_major, col_major>();
	check_product<16, 16, 16, signed char, int, row_major, col_major>();
	check_product<8, 32, 16, signed char, int, col_major, row_major>();
}

/* The layouts of ldmatrix and mma are documented, and a program's own indexing depends on them. */
static __global__ void multiply_by_hand(const half *a, const half *b, float *d)
{
	__shared__ alignas(16) half tiles[2][16][16];
	unsigned int lane = threadIdx.x, x[4], y[2];
	float sums[4] = { 0, 0, 0, 0 };

	for (int i = lane; i < 256; i += 32) {
		tiles[0][i / 16][i % 16] = a[i / 16 * STRIDE + i % 16];
		tiles[1][i / 16][i % 16] = b[i / 16 * STRIDE + i % 16];
	}
	__syncwarp();
	asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0, %1, %2, %3}, [%4];"
		     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
		     : "l"(&tiles[0][lane % 16][lane / 16 * 8])
		     : "memory");
	asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
		     : "=r"(y[0]), "=r"(y[1])
		     : "l"(tiles[1][lane % 16])
		     : "memory");
	asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
	    "{%8, %9}, {%0, %1, %2, %3};"
	    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
	    : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
	for (int i = 0; i < 4; i++)
		d[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

CASE(mma_and_ldmatrix)
{
	auto a = small_values<half>(1), b = small_values<half>(2);
	float *device = device_zeros<float>(16 * 8);

	multiply_by_hand<<<1, 32>>>(to_device(a), to_device(b), device);
	auto d = to_host(device, 16 * 8);

	for (int at = 0; at < 16 * 8; at++) {
		float sum = 0;

		for (int i = 0; i < 16; i++)
			sum += (float)a[at / 8 * STRIDE + i] * (float)b[i * STRIDE + at % 8];
		EXPECT(d[at] == sum);
	}
}

/* One register of each factor in every lane: all rows and all columns are alike. */
#define UNIFORM_MMA(kind, a, b, c)                                                                 \
	[] __device__(int) {                                                                       \
		int d[2];                                                                          \
                                                                                                   \
		asm("mma.sync.aligned." kind " {%0, %1}, {%2}, {%3}, {%4, %4};"                    \
		    : "=r"(d[0]), "=r"(d[1])                                                       \
		    : "r"(a), "r"(b), "r"(c));                                                     \
		return d[1];                                                                       \
	}

CASE(mma_on_small_integers)
{
	auto nibbles = UNIFORM_MMA("m8n8k32.row.col.s32.s4.u4.s32", 0xf2, 0x93, 100);
	auto bits = UNIFORM_MMA("m8n8k128.row.col.s32.b1.b1.s32.xor.popc", 0xff, 0x1f0, 1);
	auto bytes = UNIFORM_MMA("m8n8k16.row.col.satfinite.s32.u8.u8.s32", 200, 200, INT_MAX - 9);

	EXPECT(on_device<int>(1, 32, nibbles)[31] == 100 + 4 * (2 * 3 - 9));
	EXPECT(on_device<int>(1, 32, bits)[31] == 1 + 4 * 5);
	EXPECT(on_device<int>(1, 32, bytes)[31] == INT_MAX);
}
