// SPDX-License-Identifier: MIT
/*
 * What common calls cost, as "RUN.FIGURE value" lines. Each run lies between two calls of
 * getpgrp(), which nothing else makes, so that a tracer can count the rest.
 */
#include <inttypes.h>

#include "tests/apps/conformance/conformance.h"

#define COPY_SIZE (16 * MIB)

static CUdeviceptr memory;
static uint32_t *pageable;

static void launch(void)
{
	mix(memory, 1, gpu.side);
}

static void launch_and_wait(void)
{
	launch();
	OK(cuStreamSynchronize(gpu.side));
}

static void read_back(void)
{
	OK(cuMemcpyDtoH(pageable, memory, sizeof(*pageable)));
}

static void upload(void)
{
	OK(cuMemcpyHtoD(memory, pageable, COPY_SIZE));
}

static void download(void)
{
	OK(cuMemcpyDtoH(pageable, memory, COPY_SIZE));
}

/* Returns the round trips of @calls calls and a closing sync. */
static uint64_t measure(const char *name, void (*call)(void), unsigned int calls)
{
	struct usage usage = usage_since(NULL);

	getpgrp();
	for (unsigned int i = 0; i < calls; i++)
		call();
	OK(cuCtxSynchronize());
	getpgrp();
	usage = usage_since(&usage);
	printf("%s.calls %u\n", name, calls);
	printf("%s.round_trips %" PRIu64 "\n", name, usage.round_trips);
	printf("%s.copied_bytes %" PRIu64 "\n", name, usage.stream_bytes);
	return usage.round_trips;
}

CASE(costs, of_common_calls, VGPU_ONLY)
{
	open_device(0);
	memory = device_alloc(COPY_SIZE);
	pageable = host_alloc(PAGEABLE, COPY_SIZE);
	randomize(pageable, COPY_SIZE, 1);
	launch_and_wait();
	read_back();

	EXPECT_AT_MOST(measure("launch", launch, 10000), 20);
	EXPECT_AT_MOST(measure("launch_and_sync", launch_and_wait, 200), 201);
	EXPECT_AT_MOST(measure("read", read_back, 200), 201);
	EXPECT_AT_MOST(measure("upload", upload, 1), 2);
	EXPECT_AT_MOST(measure("download", download, 1), 2);
}
