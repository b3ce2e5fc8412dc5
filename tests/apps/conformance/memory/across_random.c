// SPDX-License-Identifier: MIT
/*
 * Seeded random kernels and copies on up to three devices, ordered by events alone, against the
 * same done in turn by the host. VGPU_TEST_ROUNDS gives the number of steps, in hundreds.
 */
#include "tests/apps/conformance/conformance.h"

#define MAX_DEVICES 3
#define STREAMS_EACH 3
#define BUFFERS_EACH 3 /* the last is pinned */
#define WORDS (320 * KIB)

struct buffer {
	CUdeviceptr memory;
	uint32_t *model;
	CUevent last_use;
};

static struct site {
	struct device device;
	CUstream streams[STREAMS_EACH]; /* the last is the legacy one */
	struct buffer buffers[BUFFERS_EACH];
} sites[MAX_DEVICES];

static size_t site_count;

static size_t below(size_t limit)
{
	static unsigned int seed = 1;

	return rand_r(&seed) % limit;
}

static void open_site(struct site *site)
{
	const size_t size = WORDS * sizeof(uint32_t);
	void *pinned;

	open_device((CUdevice)(site - sites));
	site->device = gpu;
	site->streams[0] = new_stream(CU_STREAM_NON_BLOCKING);
	site->streams[1] = new_stream(CU_STREAM_DEFAULT);
	OK(cuMemHostAlloc(&pinned, size, CU_MEMHOSTALLOC_PORTABLE));
	for (int i = 0; i < BUFFERS_EACH; i++) {
		struct buffer *buffer = &site->buffers[i];

		buffer->memory = i + 1 < BUFFERS_EACH ? device_alloc(size) : as_address(pinned);
		buffer->model = host_alloc(PAGEABLE, size);
		randomize(buffer->model, size, below(1000));
		OK(cuMemcpy(buffer->memory, as_address(buffer->model), size));
	}
	OK(cuCtxSynchronize());
}

static void await(const struct buffer *buffer, CUstream stream)
{
	if (buffer->last_use)
		OK(cuStreamWaitEvent(stream, buffer->last_use, 0));
}

static void note_use(struct buffer *buffer, CUstream stream)
{
	if (buffer->last_use)
		OK(cuEventDestroy(buffer->last_use));
	buffer->last_use = new_event(CU_EVENT_DISABLE_TIMING);
	OK(cuEventRecord(buffer->last_use, stream));
}

static void run_kernel(struct site *site, CUstream stream)
{
	struct buffer *buffer = &site->buffers[below(BUFFERS_EACH - 1)];
	uint32_t value = below(1000);

	await(buffer, stream);
	mix(buffer->memory, value, stream);
	buffer->model[0] = mixed(buffer->model[0], value);
	note_use(buffer, stream);
}

static void run_copy(CUstream stream)
{
	struct buffer *to = &sites[below(site_count)].buffers[below(BUFFERS_EACH)];
	struct buffer *from = &sites[below(site_count)].buffers[below(BUFFERS_EACH)];
	size_t count = 1 + below(below(4) ? 64 : WORDS - 8), at = below(8);

	if (to == from)
		return;
	await(to, stream);
	await(from, stream);
	OK(cuMemcpyAsync(to->memory + at * sizeof(uint32_t), from->memory, count * sizeof(uint32_t),
			 stream));
	memcpy(to->model + at, from->model, count * sizeof(uint32_t));
	note_use(to, stream);
	note_use(from, stream);
}

CASE(across, random_work_is_ordered_by_its_events, TWO_DEVICES)
{
	size_t steps = 100 * strtoul(getenv("VGPU_TEST_ROUNDS") ?: "2", NULL, 10);
	uint32_t *got = host_alloc(PAGEABLE, WORDS * sizeof(*got));
	int count;

	OK(cuInit(0));
	OK(cuDeviceGetCount(&count));
	while (site_count < MIN((size_t)count, MAX_DEVICES))
		open_site(&sites[site_count++]);

	while (steps--) {
		struct site *site = &sites[below(site_count)];
		CUstream stream = site->streams[below(STREAMS_EACH)];

		gpu = site->device;
		OK(cuCtxSetCurrent(gpu.context));
		if (below(3))
			run_copy(stream);
		else
			run_kernel(site, stream);
	}

	for (size_t i = 0; i < site_count * BUFFERS_EACH; i++) {
		const struct buffer *buffer = &sites[i / BUFFERS_EACH].buffers[i % BUFFERS_EACH];

		trying("buffer %zu", i);
		await(buffer, NULL);
		OK(cuMemcpy(as_address(got), buffer->memory, WORDS * sizeof(*got)));
		EXPECT_BYTES(got, buffer->model, WORDS * sizeof(*got));
	}
}
