// SPDX-License-Identifier: MIT
/* A product in shared-memory tiles. No side is a multiple of the tile. */
#include "app.cuh"

constexpr int ROWS = 70;
constexpr int INNER = 90;
constexpr int COLUMNS = 50;
constexpr int TILE = 16;

__global__ void multiply(const float *a, const float *b, float *product, int rows, int inner,
			 int columns)
{
	__shared__ float a_tile[TILE][TILE];
	__shared__ float b_tile[TILE][TILE];
	int x = threadIdx.x, y = threadIdx.y;
	int row = blockIdx.y * TILE + y;
	int column = blockIdx.x * TILE + x;
	float sum = 0;

	for (int k = 0; k < inner; k += TILE) {
		a_tile[y][x] = row < rows && k + x < inner ? a[row * inner + k + x] : 0;
		b_tile[y][x] =
			k + y < inner && column < columns ? b[(k + y) * columns + column] : 0;
		__syncthreads();
		for (int i = 0; i < TILE; i++)
			sum += a_tile[y][i] * b_tile[i][x];
		__syncthreads();
	}
	if (row < rows && column < columns)
		product[row * columns + column] = sum;
}

int main()
{
	auto a = random_values<float>(ROWS * INNER, 100, 1);
	auto b = random_values<float>(INNER * COLUMNS, 100, 2);
	float *product = device_zeros<float>(ROWS * COLUMNS);
	dim3 grid((COLUMNS + TILE - 1) / TILE, (ROWS + TILE - 1) / TILE);
	std::vector<float> expected(ROWS * COLUMNS);

	multiply<<<grid, dim3(TILE, TILE)>>>(to_device(a), to_device(b), product, ROWS, INNER,
					     COLUMNS);
	CHECK(cudaGetLastError());
	for (int row = 0; row < ROWS; row++)
		for (int column = 0; column < COLUMNS; column++)
			for (int k = 0; k < INNER; k++)
				expected[row * COLUMNS + column] +=
					a[row * INNER + k] * b[k * COLUMNS + column];
	return compare("matrix_product", to_host(product, ROWS * COLUMNS), expected);
}
