// SPDX-License-Identifier: MIT
/* How much a held stream takes before a call blocks. */
#include "answers.h"
#include "tests/apps/conformance/kernels.h"

/* What a client lets a stream have ahead of the GPU, with the milestones: call/pace.c. */
#define ALLOWANCE (7 * 129)
#define MOST_CALLS 8192

static CUresult (*enqueue)(void);
static volatile uint32_t count, enough;
static CUdeviceptr buffer;
static CUfunction wide;
static void *pinned;

static CUresult enqueue_until_enough(void)
{
	CUresult result = CUDA_SUCCESS;

	while (!result && !enough && count < MOST_CALLS)
		count += !(result = enqueue());
	return result;
}

static uint32_t measure(const char *name, CUresult (*call)(void), uint32_t needed)
{
	struct errand errand = { .call = enqueue_until_enough, .context = gpu.context };
	volatile uint32_t *held;
	uint32_t seen;

	buffer = device_alloc(sizeof(struct many_words));
	pinned = host_alloc(PINNED, sizeof(struct many_words));
	enqueue = call;
	OK(call());
	OK(cuCtxSynchronize());

	held = hold_by_flag(gpu.side);
	errand_start(&errand);
	do
		seen = count;
	while (!becomes(&errand.done, true, seen < needed ? SURELY_NS / 5 : BRIEFLY_NS) &&
	       count != seen);
	seen = count;
	enough = true;
	*held = HOLD_RELEASED;
	OK(errand_finish(&errand));
	OK(cuCtxSynchronize());
	figure("queue", name, seen);
	return seen;
}

static CUresult launch(void)
{
	return launch_one(gpu.mix, gpu.side, (void *[]){ &buffer, &(uint32_t){ 1 } });
}

CASE(queue, launches, 0)
{
	open_device(0);
	answer("queue", "holds_the_allowance",
	       yes_or_no(measure("launches", launch, ALLOWANCE) >= ALLOWANCE), "yes");
	judge_answers();
}

static CUresult launch_wide(void)
{
	return cuLaunchKernel(wide, 1, 1, 1, 1, 1, 1, 0, gpu.side, (void *[]){ &buffer, pinned },
			      NULL);
}

CASE(queue, widest_launches, LARGE)
{
	open_device(0);
	wide = kernel("echo_many");
	measure("widest_launches", launch_wide, 0);
}

static CUresult move_chunk(void)
{
	return cuStreamWaitValue32(gpu.side, as_address(pinned), 0, 0) ?:
	       cuMemcpyHtoDAsync(buffer, pinned, KIB, gpu.side) ?:
	       cuStreamWriteValue32(gpu.side, as_address(pinned), 0, 0);
}

CASE(queue, gated_chunks, 0)
{
	open_device(0);
	measure("gated_chunks", move_chunk, 0);
}

static CUresult upload_pageable(void)
{
	static const char bytes[16 * KIB];

	return cuMemcpyHtoDAsync(buffer, bytes, sizeof(bytes), gpu.side);
}

CASE(queue, pageable_uploads, 0)
{
	open_device(0);
	measure("pageable_uploads_of_16k", upload_pageable, 0);
}
