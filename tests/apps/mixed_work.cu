// SPDX-License-Identifier: MIT
/*
 * Every kind of traffic, from two threads, each with a model of its device memory. No step gives
 * the same result if it runs twice, so a call that is lost or repeated shows.
 *
 * With the argument "endless" it says when it has begun, and goes on until SIGUSR1.
 */
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <unistd.h>

#include "app.cuh"

constexpr size_t WORDS = 1400 * 1000; /* more than the staging holds */
constexpr size_t SHARED_WORDS = 64 * 1024;
constexpr int BLOCK = 64;
constexpr int LAUNCHES = 200;

static std::atomic<bool> endless;

/* A thread that fails must not call exit(): the runtime would free what the other is using. */
struct failure {
};
#define TRY(call) (report_failure(call, #call) ? throw failure() : void())

__host__ __device__ uint32_t stirred(uint32_t value, uint32_t salt)
{
	return value * 2654435761U + salt;
}

__global__ void stir(uint32_t *values, size_t stride, uint32_t salt)
{
	values[threadIdx.x * stride] = stirred(values[threadIdx.x * stride], salt);
}

static void stir_model(uint32_t *values, size_t stride, uint32_t salt)
{
	for (size_t i = 0; i < BLOCK; i++)
		values[i * stride] = stirred(values[i * stride], salt);
}

class work
{
	std::vector<uint32_t> model, pageable;
	uint32_t *device, *pinned, *managed;
	cudaStream_t stream;
	uint32_t seed;

	uint32_t random()
	{
		return seed = stirred(seed, 1013904223);
	}

	void fill(uint32_t *values, size_t count)
	{
		uint32_t salt = random();

		for (size_t i = 0; i < count; i++)
			values[i] = salt + i;
	}

	void expect(const char *step, const uint32_t *values, const uint32_t *wanted, size_t count)
	{
		if (memcmp(values, wanted, count * 4)) {
			fprintf(stderr, "mixed_work: wrong bytes after %s\n", step);
			throw failure();
		}
		for (size_t i = 0; i < count; i += 61)
			digest = stirred(digest, values[i]);
	}

	void launch(int count)
	{
		while (count--) {
			uint32_t salt = random();

			stir<<<1, BLOCK, 0, stream>>>(device + salt % 1000, WORDS / BLOCK - 16,
						      salt);
			stir_model(&model[salt % 1000], WORDS / BLOCK - 16, salt);
		}
	}

	void copy(void *to, const void *from, size_t count)
	{
		TRY(cudaMemcpyAsync(to, from, count * 4, cudaMemcpyDefault, stream));
	}

	void there_and_back(uint32_t *host, size_t count)
	{
		fill(host, count);
		memcpy(model.data(), host, count * 4);
		copy(device, host, count);
		launch(3);
		copy(host, device + WORDS - count, count);
		TRY(cudaStreamSynchronize(stream));
		expect("a copy", host, &model[WORDS - count], count);
	}

	void pitched(size_t width, size_t pitch, size_t rows)
	{
		fill(pageable.data(), pitch * rows);
		TRY(cudaMemcpy2DAsync(device, width * 4, pageable.data(), pitch * 4, width * 4,
				      rows, cudaMemcpyDefault, stream));
		for (size_t row = 0; row < rows; row++)
			memcpy(&model[row * width], &pageable[row * pitch], width * 4);
	}

	static void stir_pinned(void *pinned)
	{
		stir_model((uint32_t *)pinned, 1, 7);
	}

	void through_a_callback()
	{
		copy(pinned, device, BLOCK);
		TRY(cudaLaunchHostFunc(stream, stir_pinned, pinned));
		copy(device, pinned, BLOCK);
		stir_model(model.data(), 1, 7);
		TRY(cudaStreamSynchronize(stream));
	}

	void through_managed_memory()
	{
		uint32_t salt = random();

		fill(managed, SHARED_WORDS);
		memcpy(pageable.data(), managed, SHARED_WORDS * 4);
		stir<<<1, BLOCK, 0, stream>>>(managed, SHARED_WORDS / BLOCK, salt);
		stir_model(pageable.data(), SHARED_WORDS / BLOCK, salt);
		TRY(cudaStreamSynchronize(stream));
		expect("a kernel on managed memory", managed, pageable.data(), SHARED_WORDS);
	}

	void poll_an_event()
	{
		cudaEvent_t event;
		cudaError_t status;

		TRY(cudaEventCreate(&event));
		TRY(cudaEventRecord(event, stream));
		while ((status = cudaEventQuery(event)) == cudaErrorNotReady)
			usleep(100);
		TRY(status);
		TRY(cudaEventDestroy(event));
	}

      public:
	uint32_t digest = 0;
	bool failed = false;

	/* Only one thread has managed memory, so that the other's kernels never touch any. */
	work(uint32_t seed, bool with_managed)
	    : model(WORDS), pageable(WORDS), managed(nullptr), seed(seed)
	{
		CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
		CHECK(cudaMalloc(&device, WORDS * 4));
		CHECK(cudaMemsetAsync(device, 0, WORDS * 4, stream));
		CHECK(cudaMallocHost(&pinned, WORDS * 4));
		if (with_managed)
			CHECK(cudaMallocManaged(&managed, SHARED_WORDS * 4));
	}

	void round()
	{
		for (size_t count : { 1, 900, 15000, 50000, 300000 }) {
			there_and_back(pageable.data(), count);
			there_and_back(pinned, count);
		}
		there_and_back(managed ? pageable.data() : pinned, WORDS);
		pitched(300, 333, 400);
		launch(LAUNCHES);
		poll_an_event();
		for (int i = 0; i < 4; i++)
			through_a_callback();
		if (managed)
			through_managed_memory();
		copy(pinned, device, WORDS);
		TRY(cudaStreamSynchronize(stream));
		expect("a round", pinned, model.data(), WORDS);
	}
};

int main(int argc, char **argv)
{
	endless = argc > 1 && !strcmp(argv[1], "endless");
	signal(SIGUSR1, [](int) { endless = false; });

	work first(1, true), second(2, false);
	auto rounds = [](work *each) {
		try {
			do
				each->round();
			while (endless);
		} catch (const failure &) {
			each->failed = true;
			endless = false;
		}
	};

	if (endless) {
		printf("working in process %d\n", getpid());
		fflush(stdout);
	}
	std::thread other(rounds, &second);
	rounds(&first);
	other.join();
	if (first.failed || second.failed)
		return EXIT_FAILURE;
	printf("mixed_work: ok, digests %08x %08x\n", first.digest, second.digest);
	return EXIT_SUCCESS;
}
