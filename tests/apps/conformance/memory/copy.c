// SPDX-License-Identifier: MIT
/* Copies and memsets are exact at every size, and need little memory on the way. */
#include <sys/resource.h>

#include "tests/apps/conformance/conformance.h"

#define MARGIN 67
#define HUGE_SIZE (64 * MIB)

/* Where vgpu changes how it carries bytes: inline, a frame, a chunk, the ring. */
static const size_t thresholds[] = { 1, 64 * KIB, 128 * KIB, 256 * KIB, MIB, 4 * MIB };

/* The device's bytes, what they should be, and the host's end of a copy. */
struct buffers {
	CUdeviceptr device;
	uint8_t *model, *host, *scratch;
	CUstream stream; /* NULL for the synchronous calls */
};

static struct buffers new_buffers(enum host_memory kind, size_t size)
{
	struct buffers b = {};

	size += 2 * MARGIN;
	open_device(0);
	b.device = device_alloc(size);
	b.model = host_alloc(PAGEABLE, size);
	b.host = host_alloc(kind, size);
	b.scratch = host_alloc(PAGEABLE, size);
	OK(cuMemsetD8(b.device, 0, size));
	OK(cuCtxSynchronize());
	return b;
}

/* The check is cut into chunks elsewhere than the copy was, so two mistakes cannot cancel. */
static void expect_model(const struct buffers *b, size_t size)
{
	OK(cuStreamSynchronize(b->stream));
	OK(cuMemcpyDtoH(b->scratch, b->device, size + 2 * MARGIN));
	EXPECT_BYTES(b->scratch, b->model, size + 2 * MARGIN);
}

static void check_upload(const struct buffers *b, size_t size)
{
	uint8_t *source = b->host + 1;

	randomize(source, size, size + !b->stream);
	memcpy(b->model + MARGIN, source, size);
	if (b->stream)
		OK(cuMemcpyHtoDAsync(b->device + MARGIN, source, size, b->stream));
	else
		OK(cuMemcpyHtoD(b->device + MARGIN, source, size));
	expect_model(b, size);
}

static void check_download(const struct buffers *b, size_t size)
{
	memset(b->host, '#', size + 2);
	if (b->stream) {
		OK(cuMemcpyDtoHAsync(b->host + 1, b->device + MARGIN, size, b->stream));
		OK(cuStreamSynchronize(b->stream));
	} else {
		OK(cuMemcpyDtoH(b->host + 1, b->device + MARGIN, size));
	}
	EXPECT_BYTES(b->host + 1, b->model + MARGIN, size);
	EXPECT_EQ(b->host[0], '#');
	EXPECT_EQ(b->host[size + 1], '#');
}

static void check_both_ways(const struct buffers *b, size_t size)
{
	check_upload(b, size);
	check_download(b, size);
}

static void check_memset(const struct buffers *b, size_t size)
{
	uint8_t value = size % 251 + 1 + !b->stream;

	memset(b->model + MARGIN, value, size);
	if (b->stream)
		OK(cuMemsetD8Async(b->device + MARGIN, value, size, b->stream));
	else
		OK(cuMemsetD8(b->device + MARGIN, value, size));
	expect_model(b, size);
}

static void check_on_device(const struct buffers *b, size_t size)
{
	CUdeviceptr source = device_alloc(size + 1);

	randomize(b->model + MARGIN, size, size + !b->stream);
	OK(cuMemcpyHtoD(source + 1, b->model + MARGIN, size));
	if (b->stream)
		OK(cuMemcpyDtoDAsync(b->device + MARGIN, source + 1, size, b->stream));
	else
		OK(cuMemcpyDtoD(b->device + MARGIN, source + 1, size));
	expect_model(b, size);
	OK(cuMemFree(source));
}

static void check_sizes(enum host_memory kind, void (*check)(const struct buffers *, size_t))
{
	struct buffers b = new_buffers(kind, thresholds[ARRAY_SIZE(thresholds) - 1] + 1);
	CUstream stream = new_stream(CU_STREAM_DEFAULT);

	for (size_t i = 0; i < ARRAY_SIZE(thresholds); i++) {
		for (size_t size = thresholds[i] - 1; size <= thresholds[i] + 1; size++) {
			trying("%zu bytes", size);
			b.stream = NULL;
			check(&b, size);
			trying("%zu bytes in a stream", size);
			b.stream = stream;
			check(&b, size);
		}
	}
}

CASE(copy, pageable_sizes, 0)
{
	check_sizes(PAGEABLE, check_both_ways);
}

CASE(copy, pinned_sizes, 0)
{
	check_sizes(PINNED, check_both_ways);
}

CASE(copy, memset_sizes, 0)
{
	check_sizes(PAGEABLE, check_memset);
}

CASE(copy, device_sizes, 0)
{
	check_sizes(PAGEABLE, check_on_device);
}

static void check_huge(enum host_memory kind)
{
	struct buffers b = new_buffers(kind, HUGE_SIZE + 1);

	check_both_ways(&b, HUGE_SIZE);
	b.stream = new_stream(CU_STREAM_DEFAULT);
	check_both_ways(&b, HUGE_SIZE + 1);
	check_memset(&b, HUGE_SIZE + 1);
}

CASE(copy, pageable_64_mib, LARGE)
{
	check_huge(PAGEABLE);
}

CASE(copy, pinned_64_mib, LARGE)
{
	check_huge(PINNED);
}

CASE(copy, wide_memsets, 0)
{
	static const uint16_t expected[] = { 0, 0x1234, 0x1234, 0, 0xcdef, 0x89ab, 0, 0 };
	uint16_t result[ARRAY_SIZE(expected)];
	CUdeviceptr device;

	open_device(0);
	device = device_alloc(sizeof(result));
	OK(cuMemsetD8(device, 0, sizeof(result)));
	OK(cuMemsetD16(device + 2, 0x1234, 2));
	OK(cuMemsetD32Async(device + 8, 0x89abcdef, 1, NULL));
	OK(cuMemcpyDtoH(result, device, sizeof(result)));
	EXPECT_BYTES(result, expected, sizeof(result));
}

/* The bytes pass through every kind of memory, at an odd place in each. */
CASE(copy, unified_classifies_interior_pointers, 0)
{
	const size_t size = 100 * KIB, room = size + KIB;
	uint8_t *first = host_alloc(PAGEABLE, size), *last = host_alloc(PAGEABLE, size);
	CUdeviceptr hops[9];

	open_device(0);
	hops[0] = as_address(first);
	hops[1] = device_alloc(room) + 1;
	hops[2] = device_alloc(room) + KIB;
	hops[3] = as_address(host_alloc(PINNED, room)) + 3;
	hops[4] = as_address(host_alloc(PINNED, room)) + KIB;
	hops[5] = device_alloc(room) + 5;
	hops[6] = as_address(host_alloc(PAGEABLE, room)) + 6;
	hops[7] = as_address(host_alloc(PAGEABLE, room)) + 7;
	hops[8] = as_address(last);

	randomize(first, size, 1);
	for (size_t i = 1; i < ARRAY_SIZE(hops); i++)
		OK(cuMemcpy(hops[i], hops[i - 1], size));
	EXPECT_BYTES(last, first, size);

	randomize(first, size, 2);
	delay(gpu.side);
	for (size_t i = 1; i < ARRAY_SIZE(hops); i++)
		OK(cuMemcpyAsync(hops[i], hops[i - 1], size, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_BYTES(last, first, size);
}

static size_t peak_memory(void)
{
	struct rusage usage;

	EXPECT(!getrusage(RUSAGE_SELF, &usage));
	return usage.ru_maxrss * KIB;
}

static void flood(const struct buffers *b, size_t size, size_t total)
{
	for (size_t sent = 0; sent < total; sent += size) {
		if (sent % HUGE_SIZE == 0)
			delay(b->stream);
		OK(cuMemcpyHtoDAsync(b->device + MARGIN, b->host, size, b->stream));
	}
}

/* The stream keeps stalling. test_conformance.py watches the worker's memory meanwhile. */
static void check_flood(enum host_memory kind)
{
	const size_t size = 16 * MIB, total = 256 * MIB;
	struct buffers b = new_buffers(kind, size);
	size_t before = peak_memory();

	b.stream = new_stream(CU_STREAM_NON_BLOCKING);
	randomize(b.host, size, 1);
	memcpy(b.model + MARGIN, b.host, size);
	flood(&b, 32 * KIB, total);
	flood(&b, size, total);
	if (kind == PINNED)
		for (size_t taken = 0; taken < total; taken += size)
			OK(cuMemcpyDtoHAsync(b.host, b.device + MARGIN, size, b.stream));
	expect_model(&b, size);
	EXPECT_AT_MOST(peak_memory() - before, 32 * MIB);
}

CASE(copy, pageable_flood_needs_little_memory, VGPU_ONLY | LARGE)
{
	check_flood(PAGEABLE);
}

CASE(copy, pinned_flood_needs_little_memory, VGPU_ONLY | LARGE)
{
	check_flood(PINNED);
}
