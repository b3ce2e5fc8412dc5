// SPDX-License-Identifier: MIT
/* What calls cost when the program shares much memory with its kernels, or many buffers. */
#include <stdlib.h>
#include <string.h>

#include "gpu.h"
#include "sample.h"

#define SHARED_SIZE GIB
#define PAGE_SIZE (4 * KIB)
#define CALLS_IN_A_RUN 100000
#define MAPPED_LAUNCHES_IN_A_RUN 10
#define FEW_BUFFERS 2000
#define MANY_BUFFERS (10 * FEW_BUFFERS)
#define REPEATS 3
#define TURNS 21

/* In microseconds a launch. The final synchronisation is left out, and timed by itself. */
static double time_launches(unsigned int count)
{
	uint64_t start = vgpu_now_ns();

	for (unsigned int i = 0; i < count; i++)
		gpu_launch(gpu.kernel, i);
	return (double)(vgpu_now_ns() - start) / NSEC_PER_USEC / count;
}

static double time_sync(void)
{
	uint64_t start = vgpu_now_ns();

	gpu_sync();
	return (double)(vgpu_now_ns() - start) / NSEC_PER_MSEC;
}

/* Each side changes a word of one page. A memset stands in for a kernel's write. */
static void take_turn(void *memory)
{
	volatile unsigned char *bytes = memory;
	unsigned char value = ++bytes[0];

	MUST(cuMemsetD8Async, (uintptr_t)memory + PAGE_SIZE / 2, value, 1, gpu.stream);
	gpu_launch(gpu.kernel, 0);
	gpu_sync();
	if (bytes[PAGE_SIZE / 2] != value)
		gpu_fail("reading shared memory", CUDA_ERROR_UNKNOWN);
}

struct pair {
	const void *a, *b;
};

static void compare(void *argument)
{
	const struct pair *pair = argument;

	if (memcmp(pair->a, pair->b, SHARED_SIZE) != 0)
		gpu_fail("comparing shared memory", CUDA_ERROR_UNKNOWN);
}

/* Beside one compare of the same memory, of which a turn would otherwise take two. */
static void sample_turn(const char *kind, char *memory)
{
	double turn = sample_time(take_turn, memory + SHARED_SIZE / 2, TURNS);
	void *copy = memcpy(must_allocate(SHARED_SIZE), memory, SHARED_SIZE);

	sample_print(turn / 1000, "%s_turn_ms", kind);
	sample_print(turn / sample_time(compare, &(struct pair){ memory, copy }, REPEATS),
		     "%s_turn_x_compare", kind);
	free(copy);
}

static void sample_managed(void)
{
	CUdeviceptr managed;
	double plain;

	time_launches(CALLS_IN_A_RUN);
	gpu_sync();
	plain = time_launches(CALLS_IN_A_RUN);
	gpu_sync();

	MUST(cuMemAllocManaged, &managed, SHARED_SIZE, CU_MEM_ATTACH_GLOBAL);
	memset((void *)managed, 1, SHARED_SIZE);
	time_launches(1);
	gpu_sync();
	sample_print(time_launches(1) / 1000, "managed_first_launch_ms");
	sample_print(time_launches(CALLS_IN_A_RUN) / plain, "managed_launch_x_plain");
	sample_print(time_sync(), "managed_sync_ms");
	sample_turn("managed", (char *)managed);
	MUST(cuMemFree_v2, managed);
}

static void sample_mapped(void)
{
	CUdeviceptr on_device;
	void *mapped;

	MUST(cuMemHostAlloc, &mapped, SHARED_SIZE, CU_MEMHOSTALLOC_DEVICEMAP);
	MUST(cuMemHostGetDevicePointer_v2, &on_device, mapped, 0);
	memset(mapped, 1, SHARED_SIZE);
	time_launches(1);
	gpu_sync();
	sample_print(time_launches(MAPPED_LAUNCHES_IN_A_RUN), "mapped_launch_us");
	sample_print(time_sync(), "mapped_sync_ms");
	sample_turn("mapped", mapped);
	MUST(cuMemFreeHost, mapped);
}

struct buffers {
	bool managed;
	unsigned int count;
	void *starts[MANY_BUFFERS];
};

/* Allocates, shares and writes each, launches once, and frees them. */
static void use_buffers(void *argument)
{
	struct buffers *buffers = argument;
	void **end = buffers->starts + buffers->count;

	for (void **each = buffers->starts; each < end; each++) {
		if (buffers->managed)
			MUST(cuMemAllocManaged, (CUdeviceptr *)each, PAGE_SIZE,
			     CU_MEM_ATTACH_GLOBAL);
		else
			MUST(cuMemHostAlloc, each, PAGE_SIZE, CU_MEMHOSTALLOC_DEVICEMAP);
		MUST(cuMemHostGetDevicePointer_v2, &(CUdeviceptr){ 0 }, *each, 0);
		*(char *)*each = 1;
	}
	gpu_launch(gpu.kernel, 0);
	gpu_sync();
	for (void **each = buffers->starts; each < end; each++) {
		if (buffers->managed)
			MUST(cuMemFree_v2, (uintptr_t)*each);
		else
			MUST(cuMemFreeHost, *each);
	}
}

static void sample_buffers(const char *kind, bool managed)
{
	static struct buffers buffers;
	double with_few;

	buffers.managed = managed;
	buffers.count = FEW_BUFFERS;
	with_few = sample_time(use_buffers, &buffers, 3 * REPEATS);
	buffers.count = MANY_BUFFERS;
	sample_print(sample_time(use_buffers, &buffers, REPEATS) / with_few,
		     "tenfold_%s_buffers_x_few", kind);
}

void sample_sharing(void)
{
	sample_managed();
	sample_mapped();
	sample_buffers("mapped", false);
	sample_buffers("managed", true);
}
