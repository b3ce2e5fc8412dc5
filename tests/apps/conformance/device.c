// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "conformance.h"
#include "kernels.h"

#define MAX_HOLDS 64
/* Longer than any case waits, so that an expired hold is never mistaken for a prompt answer. */
#define HOLD_LIMIT_NS (PATIENCE_NS + 10 * NSEC_PER_SEC)

struct device gpu;

void open_device(CUdevice ordinal)
{
	OK(cuInit(0));
	OK(cuDeviceGet(&gpu.ordinal, ordinal));
	OK(cuDevicePrimaryCtxRetain(&gpu.context, gpu.ordinal));
	OK(cuCtxSetCurrent(gpu.context));
	OK(cuModuleLoadData(&gpu.module, image_plain));
	gpu.fill = kernel("fill");
	gpu.mix = kernel("mix");
	gpu.delay = kernel("delay");
	gpu.hold = kernel("hold");
	gpu.side = new_stream(CU_STREAM_NON_BLOCKING);
	gpu.holds = device_alloc(MAX_HOLDS * sizeof(uint32_t));
	OK(cuMemsetD32(gpu.holds, HOLD_SHUT, MAX_HOLDS));
	OK(cuCtxSynchronize());
}

int device_attribute(CUdevice_attribute attribute)
{
	int value;

	OK(cuDeviceGetAttribute(&value, attribute, gpu.ordinal));
	return value;
}

CUfunction kernel(const char *name)
{
	CUfunction function;

	OK(cuModuleGetFunction(&function, gpu.module, name));
	return function;
}

CUstream new_stream(unsigned int flags)
{
	CUstream stream;

	OK(cuStreamCreate(&stream, flags));
	return stream;
}

CUevent new_event(unsigned int flags)
{
	CUevent event;

	OK(cuEventCreate(&event, flags));
	return event;
}

CUdeviceptr device_alloc(size_t size)
{
	CUdeviceptr address;

	OK(cuMemAlloc(&address, size));
	return address;
}

CUdeviceptr new_word(uint32_t value)
{
	CUdeviceptr word = device_alloc(sizeof(value));

	OK(cuMemcpyHtoD(word, &value, sizeof(value)));
	OK(cuStreamSynchronize(NULL));
	return word;
}

uint32_t read_word(CUdeviceptr word, CUstream stream)
{
	uint32_t value;

	OK(cuMemcpyDtoHAsync(&value, word, sizeof(value), stream));
	OK(cuStreamSynchronize(stream));
	return value;
}

CUresult launch_one(CUfunction function, CUstream stream, void **arguments)
{
	return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

void fill(CUdeviceptr words, uint32_t value, uint32_t count, CUstream stream)
{
	void *arguments[] = { &words, &value, &count };

	OK(cuLaunchKernel(gpu.fill, 1, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
}

void mix(CUdeviceptr word, uint32_t value, CUstream stream)
{
	void *arguments[] = { &word, &value };

	OK(launch_one(gpu.mix, stream, arguments));
}

void delay(CUstream stream)
{
	uint64_t ns = DELAY_MS * NSEC_PER_MSEC;
	void *arguments[] = { &ns };

	OK(launch_one(gpu.delay, stream, arguments));
}

CUdeviceptr hold(CUstream stream)
{
	static atomic_uint used;
	unsigned int index = used++;
	CUdeviceptr state = gpu.holds + index * sizeof(uint32_t);
	uint64_t limit = HOLD_LIMIT_NS;
	void *arguments[] = { &state, &limit };

	EXPECT(index < MAX_HOLDS);
	OK(launch_one(gpu.hold, stream, arguments));
	return state;
}

void release(CUdeviceptr held)
{
	uint32_t released = HOLD_RELEASED;

	if (read_word(held, gpu.side) != HOLD_SHUT)
		fail("a call waited for a held stream that it had nothing to do with");
	OK(cuMemcpyHtoDAsync(held, &released, sizeof(released), gpu.side));
	OK(cuStreamSynchronize(gpu.side));
}

void expect_usable(void)
{
	CUdeviceptr word = new_word(1);

	mix(word, 2, NULL);
	EXPECT_EQ(read_word(word, NULL), mixed(1, 2));
	OK(cuMemFree(word));
	OK(cuCtxSynchronize());
}
