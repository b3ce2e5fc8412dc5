// SPDX-License-Identifier: MIT
/*
 * Seeded random programs over several streams. Each step waits, by events, for the last steps that
 * used its buffers, and for nothing else. So the result must be that of running them in turn.
 */
#include "tests/apps/conformance/conformance.h"

#define STREAMS 3
#define BUFFERS 3
#define BUFFER_SIZE (3 * MIB)
#define STEPS 300
#define SEEDS 4

struct buffer {
	CUdeviceptr address;
	uint8_t *model;
	CUevent last_use;
};

struct span {
	uint8_t *start;
	size_t size;
};

static CUstream streams[STREAMS];
static struct buffer device[BUFFERS], pinned[BUFFERS];
static uint8_t *pageable;
static unsigned int state;

static size_t below(size_t limit)
{
	return rand_r(&state) % limit;
}

/* Every order of magnitude is about as likely. */
static size_t any_size(void)
{
	return 1 + below(BUFFER_SIZE >> below(16));
}

static size_t any_offset(size_t size)
{
	return below(BUFFER_SIZE - size + 1);
}

static struct buffer *take(struct buffer *buffers, CUstream stream)
{
	struct buffer *buffer = &buffers[below(BUFFERS)];

	OK(cuStreamWaitEvent(stream, buffer->last_use, 0));
	return buffer;
}

static void copy_between(struct buffer *targets, struct buffer *sources, CUstream stream)
{
	struct buffer *to = take(targets, stream), *from = take(sources, stream);
	size_t size = any_size(), to_offset = any_offset(size), from_offset = any_offset(size);

	if (to == from)
		return;
	OK(cuMemcpyAsync(to->address + to_offset, from->address + from_offset, size, stream));
	memcpy(to->model + to_offset, from->model + from_offset, size);
	OK(cuEventRecord(to->last_use, stream));
	OK(cuEventRecord(from->last_use, stream));
}

static void pinned_upload(CUstream stream)
{
	copy_between(device, pinned, stream);
}

static void pinned_download(CUstream stream)
{
	copy_between(pinned, device, stream);
}

static void device_copy(CUstream stream)
{
	copy_between(device, device, stream);
}

static void pageable_upload(CUstream stream)
{
	struct buffer *to = take(device, stream);
	size_t size = any_size(), offset = any_offset(size);

	randomize(pageable, size, state);
	OK(cuMemcpyHtoDAsync(to->address + offset, pageable, size, stream));
	memcpy(to->model + offset, pageable, size);
	OK(cuEventRecord(to->last_use, stream));
}

static void pageable_download(CUstream stream)
{
	struct buffer *from = take(device, stream);
	size_t size = any_size(), offset = any_offset(size);

	OK(cuMemcpyDtoHAsync(pageable, from->address + offset, size, stream));
	EXPECT_BYTES(pageable, from->model + offset, size);
	OK(cuEventRecord(from->last_use, stream));
}

static void run_kernel(CUstream stream)
{
	struct buffer *buffer = take(device, stream);
	size_t offset = ALIGN_DOWN(any_offset(64 * KIB), sizeof(uint32_t));
	uint32_t *words = (uint32_t *)(buffer->model + offset);
	uint32_t count = 1 + below(64 * KIB / sizeof(uint32_t));

	fill(buffer->address + offset, state, count, stream);
	for (uint32_t i = 0; i < count; i++)
		words[i] = state;
	OK(cuEventRecord(buffer->last_use, stream));
}

static void invert(uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = ~bytes[i];
}

static void CUDA_CB invert_span(void *argument)
{
	struct span *span = argument;

	invert(span->start, span->size);
	free(span);
}

static void run_callback(CUstream stream)
{
	struct buffer *buffer = take(pinned, stream);
	struct span *span = host_alloc(PAGEABLE, sizeof(*span));
	size_t size = any_size(), offset = any_offset(size);

	*span = (struct span){ as_pointer(buffer->address + offset), size };
	OK(cuLaunchHostFunc(stream, invert_span, span));
	invert(buffer->model + offset, size);
	OK(cuEventRecord(buffer->last_use, stream));
}

static void use_on_host(CUstream unused)
{
	struct buffer *buffer = &pinned[below(BUFFERS)];
	size_t size = any_size(), offset = any_offset(size);

	if (below(2))
		OK(cuEventSynchronize(buffer->last_use));
	else
		EVENTUALLY(cuEventQuery(buffer->last_use) == CUDA_SUCCESS);
	EXPECT_BYTES(as_pointer(buffer->address), buffer->model, BUFFER_SIZE);
	invert(as_pointer(buffer->address + offset), size);
	invert(buffer->model + offset, size);
}

static void stall(CUstream stream)
{
	uint64_t ns = below(5) * NSEC_PER_MSEC;
	void *arguments[] = { &ns };

	OK(launch_one(gpu.delay, stream, arguments));
}

static void replace_a_stream(CUstream unused)
{
	CUstream *stream = &streams[below(STREAMS)];

	OK(cuStreamDestroy(*stream));
	*stream = new_stream(below(2) ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
}

static void (*const steps[])(CUstream stream) = {
	pinned_upload,	   pinned_upload, pinned_download,
	pinned_download,   device_copy,	  pageable_upload,
	pageable_download, run_kernel,	  run_callback,
	use_on_host,	   stall,	  stall,
	replace_a_stream,
};

static struct buffer new_buffer(CUdeviceptr address)
{
	struct buffer buffer = { address, host_alloc(PAGEABLE, BUFFER_SIZE), new_event(0) };

	randomize(buffer.model, BUFFER_SIZE, ++state);
	OK(cuMemcpy(address, as_address(buffer.model), BUFFER_SIZE));
	return buffer;
}

static void expect_models(void)
{
	OK(cuCtxSynchronize());
	for (int i = 0; i < BUFFERS; i++) {
		EXPECT_BYTES(as_pointer(pinned[i].address), pinned[i].model, BUFFER_SIZE);
		OK(cuMemcpyDtoH(pageable, device[i].address, BUFFER_SIZE));
		EXPECT_BYTES(pageable, device[i].model, BUFFER_SIZE);
	}
}

CASE(random, programs_match_a_sequential_model, 0)
{
	open_device(0);
	pageable = host_alloc(PAGEABLE, BUFFER_SIZE);
	for (int i = 0; i < STREAMS; i++)
		streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
	for (int i = 0; i < BUFFERS; i++) {
		device[i] = new_buffer(device_alloc(BUFFER_SIZE));
		pinned[i] = new_buffer(as_address(host_alloc(PINNED, BUFFER_SIZE)));
	}
	OK(cuCtxSynchronize());

	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		state = seed;
		for (int step = 0; step < STEPS; step++) {
			size_t which = below(STREAMS + 1);

			trying("seed %u, step %d", seed, step);
			steps[below(ARRAY_SIZE(steps))](which < STREAMS ? streams[which] : NULL);
		}
		expect_models();
	}
}
