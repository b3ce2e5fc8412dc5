// SPDX-License-Identifier: MIT
#include "conformance.h"

#define SM CU_DEV_RESOURCE_TYPE_SM

/* Makes one from the smallest part of the device, and returns the size of that. */
static unsigned int create_green(CUgreenCtx *green)
{
	CUdevResource whole, part, rest;
	CUdevResourceDesc description;
	unsigned int count = 0;

	OK(cuDeviceGetDevResource(gpu.ordinal, &whole, SM));
	EXPECT_EQ(whole.sm.smCount, device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
	OK(cuDevSmResourceSplitByCount(NULL, &count, &whole, NULL, 0, 1));
	EXPECT(count > 1);
	count = 1;
	OK(cuDevSmResourceSplitByCount(&part, &count, &whole, &rest, 0, 1));
	EXPECT_EQ(part.sm.smCount + rest.sm.smCount, whole.sm.smCount);
	OK(cuDevResourceGenerateDesc(&description, &part, 1));
	OK(cuGreenCtxCreate(green, description, gpu.ordinal, CU_GREEN_CTX_DEFAULT_STREAM));
	return part.sm.smCount;
}

static CUstream stream_in(CUgreenCtx green)
{
	CUstream stream;

	OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
	return stream;
}

CASE(green, has_its_part_and_its_streams, CUDA_13)
{
	unsigned long long id, current_id, other_id;
	CUgreenCtx green, other, found;
	CUdevResource resource;
	CUcontext context, owner;
	unsigned int size;

	open_device(0);
	size = create_green(&green);
	create_green(&other);
	OK(cuGreenCtxGetDevResource(green, &resource, SM));
	EXPECT_EQ(resource.sm.smCount, size);
	OK(cuStreamGetGreenCtx(stream_in(green), &found));
	EXPECT_EQ(found, green);
	OK(cuStreamGetGreenCtx(gpu.side, &found));
	EXPECT_EQ(found, NULL);
	OK(cuStreamGetCtx_v2(stream_in(other), &owner, &found));
	EXPECT(owner == gpu.context && found == other);

	OK(cuCtxFromGreenCtx(&context, green));
	OK(cuCtxGetDevResource(context, &resource, SM));
	EXPECT_EQ(resource.sm.smCount, size);
	OK(cuCtxSetCurrent(context));
	OK(cuGreenCtxGetId(green, &id));
	OK(cuGreenCtxGetId(NULL, &current_id));
	OK(cuGreenCtxGetId(other, &other_id));
	EXPECT(id == current_id && id != other_id);
}

CASE(green, shares_memory_and_modules_with_the_primary, CUDA_13)
{
	CUcontext context;
	CUgreenCtx green;
	CUdeviceptr word;
	CUstream stream;

	open_device(0);
	create_green(&green);
	OK(cuCtxFromGreenCtx(&context, green));
	OK(cuCtxSetCurrent(context));
	word = new_word(1);
	stream = stream_in(green);
	mix(word, 2, stream);
	EXPECT_EQ(read_word(word, stream), mixed(1, 2));
	OK(cuStreamDestroy(stream));

	OK(cuCtxSetCurrent(gpu.context));
	OK(cuGreenCtxDestroy(green));
	mix(word, 3, NULL);
	EXPECT_EQ(read_word(word, NULL), mixed(mixed(1, 2), 3));
}

CASE(green, events_order_all_its_streams, CUDA_13)
{
	CUgreenCtx first, second;
	CUstream early, late;
	CUdeviceptr word;
	CUevent event;

	open_device(0);
	create_green(&first);
	create_green(&second);
	early = stream_in(first);
	late = stream_in(second);
	word = new_word(1);
	event = new_event(CU_EVENT_DISABLE_TIMING);
	delay(early);
	mix(word, 2, early);
	OK(cuGreenCtxRecordEvent(first, event));
	OK(cuGreenCtxWaitEvent(second, event));
	mix(word, 3, late);
	EXPECT_EQ(read_word(word, late), mixed(mixed(1, 2), 3));
}

CASE(green, waiting_for_the_primary_waits_for_it_too, CUDA_13)
{
	CUgreenCtx green;
	CUdeviceptr word;
	CUstream stream;
	uint32_t *got;

	open_device(0);
	create_green(&green);
	stream = stream_in(green);
	word = new_word(1);
	got = host_alloc(PINNED, sizeof(*got));
	delay(stream);
	mix(word, 2, stream);
	OK(cuMemcpyDtoHAsync(got, word, sizeof(*got), stream));
	OK(cuCtxSynchronize());
	EXPECT_EQ(*got, mixed(1, 2));
}

CASE(green, bad_arguments_are_refused, VGPU_ONLY)
{
	CUdevResource resource;
	CUcontext context;
	CUgreenCtx green;
	CUstream stream;

	open_device(0);
	create_green(&green);
	EXPECT_RESULT(cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_INVALID),
		      CUDA_ERROR_INVALID_RESOURCE_TYPE);
	EXPECT_RESULT(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_DEFAULT, 0),
		      CUDA_ERROR_INVALID_VALUE);
	OK(cuGreenCtxDestroy(green));
	EXPECT_RESULT(cuCtxFromGreenCtx(&context, green), CUDA_ERROR_INVALID_CONTEXT);
	EXPECT_RESULT(cuGreenCtxGetDevResource(green, &resource, SM), CUDA_ERROR_INVALID_CONTEXT);
	EXPECT_RESULT(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM),
		      CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}
