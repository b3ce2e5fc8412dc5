// SPDX-License-Identifier: MIT
/*
 * Upload, compute and download on a stream each, ordered only by events. The chunks take turns in
 * fewer device buffers, so a copy or kernel that runs early or late spoils the result.
 */
#include <algorithm>

#include "app.cuh"

constexpr int CHUNKS = 8;
constexpr int SLOTS = 3;
constexpr int CHUNK = 40 * 1024;
constexpr int BLOCK = 256;
constexpr size_t CHUNK_BYTES = CHUNK * sizeof(uint32_t);

struct slot {
	uint32_t *buffer;
	cudaEvent_t uploaded, computed, downloaded;
};

__host__ __device__ uint32_t scramble(uint32_t value, uint32_t salt)
{
	value = (value ^ salt) * 2654435761U;
	return value ^ value >> 15;
}

__global__ void scramble_all(uint32_t *values, uint32_t salt)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	values[i] = scramble(values[i], salt);
}

static void run_pipeline(const uint32_t *input, uint32_t *output)
{
	cudaStream_t upload, compute, download;
	slot slots[SLOTS];

	for (cudaStream_t *stream : { &upload, &compute, &download })
		CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
	for (slot &s : slots) {
		CHECK(cudaMalloc(&s.buffer, CHUNK_BYTES));
		for (cudaEvent_t *event : { &s.uploaded, &s.computed, &s.downloaded })
			CHECK(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
	}
	for (int i = 0; i < CHUNKS; i++) {
		slot &s = slots[i % SLOTS];

		CHECK(cudaStreamWaitEvent(upload, s.downloaded));
		CHECK(cudaMemcpyAsync(s.buffer, input + i * CHUNK, CHUNK_BYTES,
				      cudaMemcpyHostToDevice, upload));
		CHECK(cudaEventRecord(s.uploaded, upload));

		CHECK(cudaStreamWaitEvent(compute, s.uploaded));
		scramble_all<<<CHUNK / BLOCK, BLOCK, 0, compute>>>(s.buffer, i);
		CHECK(cudaGetLastError());
		CHECK(cudaEventRecord(s.computed, compute));

		CHECK(cudaStreamWaitEvent(download, s.computed));
		CHECK(cudaMemcpyAsync(output + i * CHUNK, s.buffer, CHUNK_BYTES, cudaMemcpyDefault,
				      download));
		CHECK(cudaEventRecord(s.downloaded, download));
	}
	CHECK(cudaStreamSynchronize(download));
}

int main()
{
	auto expected = random_values<uint32_t>(CHUNKS * CHUNK, 1 << 24, 1);
	uint32_t *input, *output;

	CHECK(cudaMallocHost(&input, CHUNKS * CHUNK_BYTES));
	CHECK(cudaMallocHost(&output, CHUNKS * CHUNK_BYTES));
	std::copy(expected.begin(), expected.end(), input);
	run_pipeline(input, output);
	std::vector<uint32_t> result(output, output + CHUNKS * CHUNK);

	CHECK(cudaFreeHost(input));
	CHECK(cudaFreeHost(output));
	for (int i = 0; i < CHUNKS * CHUNK; i++)
		expected[i] = scramble(expected[i], i / CHUNK);
	return compare("pipeline", result, expected);
}
