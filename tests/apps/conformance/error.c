// SPDX-License-Identifier: MIT
/* Which error comes, when, and what still works after it. */
#include "conformance.h"
#include "kernels.h"

/* Below every mapping, on the host and on the device. */
#define WILD_ADDRESS 64

CASE(error, before_init, 0)
{
	const CUresult expected = CUDA_ERROR_NOT_INITIALIZED;
	CUdeviceptr address;
	CUcontext context;
	CUdevice device;
	char name[64];
	CUuuid uuid;
	size_t size;
	int value;

	EXPECT_RESULT(cuDeviceGetCount(&value), expected);
	EXPECT_RESULT(cuDeviceGet(&device, 0), expected);
	EXPECT_RESULT(cuDeviceGetName(name, sizeof(name), 0), expected);
	EXPECT_RESULT(cuDeviceGetUuid(&uuid, 0), expected);
	EXPECT_RESULT(cuDeviceTotalMem(&size, 0), expected);
	EXPECT_RESULT(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0), expected);
	EXPECT_RESULT(cuDevicePrimaryCtxRetain(&context, 0), expected);
	EXPECT_RESULT(cuCtxGetCurrent(&context), expected);
	EXPECT_RESULT(cuMemAlloc(&address, 1), expected);
	OK(cuDriverGetVersion(&value));
	EXPECT(value >= 12040);
	open_device(0);
	expect_usable();
}

CASE(error, impossible_launch_is_refused_at_once, 0)
{
	/* The grid, the block and the shared memory. */
	static const unsigned int shapes[][7] = {
		{ 0, 1, 1, 1, 1, 1, 0 },     { 1, 0, 1, 1, 1, 1, 0 },	  { 1, 1, 0, 1, 1, 1, 0 },
		{ 1, 65536, 1, 1, 1, 1, 0 }, { 1, 1, 65536, 1, 1, 1, 0 }, { 1, 1, 1, 0, 1, 1, 0 },
		{ 1, 1, 1, 2048, 1, 1, 0 },  { 1, 1, 1, 32, 32, 2, 0 },	  { 1, 1, 1, 1, 1, 65, 0 },
		{ 1, 1, 1, 1, 1, 1, MIB },
	};
	CUdeviceptr word;
	uint32_t value = 1;
	void *arguments[] = { &word, &value };

	open_device(0);
	word = new_word(0);
	mix(word, 7, NULL);
	/* A refusal must not be remembered as a launch that worked. */
	for (size_t i = 0; i < 2 * ARRAY_SIZE(shapes); i++) {
		const unsigned int *s = shapes[i / 2];

		trying("shape %zu", i / 2);
		EXPECT_RESULT(cuLaunchKernel(gpu.mix, s[0], s[1], s[2], s[3], s[4], s[5], s[6],
					     NULL, arguments, NULL),
			      CUDA_ERROR_INVALID_VALUE);
		OK(cuCtxSynchronize());
	}
	EXPECT_EQ(read_word(word, NULL), 7);
}

CASE(error, launch_beyond_its_bounds_is_refused_at_once, 0)
{
	CUdeviceptr threads;
	void *arguments[] = { &threads };
	CUfunction bounded;

	open_device(0);
	bounded = kernel("bounded");
	threads = new_word(0);
	OK(cuLaunchKernel(bounded, 1, 1, 1, BOUNDED_THREADS, 1, 1, 0, NULL, arguments, NULL));
	EXPECT_ERROR(cuLaunchKernel(bounded, 1, 1, 1, 2 * BOUNDED_THREADS, 1, 1, 0, NULL, arguments,
				    NULL));
	EXPECT_EQ(read_word(threads, NULL), BOUNDED_THREADS);
}

/* Much good work comes between the bad call and the synchronisation. */
static void expect_refused_by_sync(CUresult at_call, CUdeviceptr word, CUstream stream)
{
	uint32_t value = 1;
	void *arguments[] = { &word, &value };
	int errors = at_call != CUDA_SUCCESS;

	for (int i = 0; i < 200; i++)
		errors += launch_one(gpu.mix, stream, arguments) != CUDA_SUCCESS;
	errors += cuStreamSynchronize(stream) != CUDA_SUCCESS;
	EXPECT_EQ(errors, 1);
	expect_usable();
}

CASE(error, no_rejection_is_lost, 0)
{
	CUdeviceptr word, buffer;
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	word = new_word(0);
	buffer = device_alloc(MIB);
	mix(word, 1, stream);

	trying("a memset past the end");
	expect_refused_by_sync(cuMemsetD8Async(buffer, 0, GIB, stream), word, stream);
	trying("a misaligned memset");
	expect_refused_by_sync(cuMemsetD32Async(buffer + 1, 0, 4, stream), word, stream);
	trying("a copy past the end");
	expect_refused_by_sync(cuMemcpyDtoDAsync(word, buffer, GIB, stream), word, stream);
	trying("an upload to nowhere");
	expect_refused_by_sync(cuMemcpyHtoDAsync(WILD_ADDRESS, &word, 4, stream), word, stream);
	trying("a pinned upload to nowhere");
	expect_refused_by_sync(
		cuMemcpyHtoDAsync(WILD_ADDRESS, host_alloc(PINNED, MIB), MIB, stream), word,
		stream);
	trying("a pinned download from nowhere");
	expect_refused_by_sync(
		cuMemcpyDtoHAsync(host_alloc(PINNED, MIB), WILD_ADDRESS, MIB, stream), word,
		stream);
}

CASE(error, illegal_access_is_sticky, 0)
{
	const CUresult expected = CUDA_ERROR_ILLEGAL_ADDRESS;
	CUdeviceptr word, other;
	uint32_t value = 1;
	void *arguments[] = { &word, &value };
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	word = new_word(0);
	mix(WILD_ADDRESS, 1, NULL);
	EXPECT_RESULT(cuCtxSynchronize(), expected);

	EXPECT_RESULT(cuCtxSynchronize(), expected);
	EXPECT_RESULT(cuStreamSynchronize(stream), expected);
	EXPECT_RESULT(cuStreamQuery(stream), expected);
	EXPECT_RESULT(launch_one(gpu.mix, stream, arguments), expected);
	EXPECT_RESULT(cuMemAlloc(&other, 4), expected);
	EXPECT_RESULT(cuMemcpyDtoH(&value, word, sizeof(value)), expected);
	EXPECT_RESULT(cuMemcpyHtoD(word, &value, sizeof(value)), expected);
}

/* Neither side may wait for bytes that will never come. */
CASE(error, illegal_access_ends_the_copies_behind_it, 0)
{
	const size_t size = 6 * MIB;
	CUdeviceptr buffer;
	CUstream stream;
	void *pinned;

	open_device(0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	buffer = device_alloc(size);
	pinned = host_alloc(PINNED, size);
	delay(stream);
	mix(WILD_ADDRESS, 1, stream);
	/* These fail too, if the fault has already happened. */
	cuMemcpyDtoHAsync(pinned, buffer, size, stream);
	cuMemcpyHtoDAsync(buffer, pinned, size, stream);
	EXPECT_RESULT(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static int go[2];

static void fault_when_told(void)
{
	char byte;

	EXPECT(read(go[0], &byte, 1) == 1);
	open_device(0);
	mix(WILD_ADDRESS, 1, NULL);
	EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(error, illegal_access_spares_other_clients, 0)
{
	CUdeviceptr word;
	pid_t child;

	EXPECT(!pipe(go));
	child = start_child(fault_when_told);
	open_device(0);
	word = new_word(5);
	EXPECT(write(go[1], "", 1) == 1);
	EXPECT_EQ(wait_child(child), 0);
	EXPECT_EQ(read_word(word, NULL), 5);
	expect_usable();
}

CASE(error, bad_ordinal_or_attribute, 0)
{
	CUcontext context;
	CUdevice device;
	int count, value;

	open_device(0);
	OK(cuDeviceGetCount(&count));
	EXPECT_RESULT(cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGet(&device, -1), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDevicePrimaryCtxRetain(&context, count), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, count),
		      CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGetAttribute(&value, 100000, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuDeviceGetAttribute(&value, -1, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuFuncGetAttribute(&value, 100000, gpu.mix), CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}

CASE(error, bad_arguments_leave_the_context_usable, 0)
{
	CUdeviceptr address;
	CUstream stream;
	CUmodule module;
	CUevent event;

	open_device(0);
	EXPECT_RESULT(cuDeviceGetCount(NULL), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemAlloc(NULL, 4), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemAlloc(&address, 4096 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
	EXPECT_RESULT(cuMemFree(WILD_ADDRESS), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemFreeHost(&address), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuMemcpyDtoH(&address, WILD_ADDRESS, 4), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuStreamCreate(&stream, 0x100), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuEventCreate(&event, 0x100), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuModuleLoadData(&module, NULL), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(launch_one(gpu.mix, NULL, NULL), CUDA_ERROR_INVALID_VALUE);

	address = device_alloc(4);
	OK(cuMemFree(address));
	EXPECT_RESULT(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}

static void expect_bad_handles(CUstream stream, CUevent event, CUmodule module, CUfunction function)
{
	const CUresult expected = CUDA_ERROR_INVALID_HANDLE;
	CUdeviceptr word = new_word(0);
	uint32_t value = 1;
	void *arguments[] = { &word, &value };
	CUfunction found;

	EXPECT_RESULT(cuStreamSynchronize(stream), expected);
	EXPECT_RESULT(cuMemsetD32Async(word, 1, 1, stream), expected);
	EXPECT_RESULT(launch_one(gpu.mix, stream, arguments), expected);
	EXPECT_RESULT(cuStreamDestroy(stream), expected);
	EXPECT_RESULT(cuEventRecord(event, NULL), expected);
	EXPECT_RESULT(cuEventQuery(event), expected);
	EXPECT_RESULT(cuEventDestroy(event), expected);
	EXPECT_RESULT(cuModuleGetFunction(&found, module, "mix"), expected);
	EXPECT_RESULT(cuModuleUnload(module), expected);
	EXPECT_RESULT(launch_one(function, NULL, arguments), expected);
	EXPECT_EQ(read_word(word, NULL), 0);
	expect_usable();
}

CASE(error, bogus_handles, VGPU_ONLY)
{
	void *bogus = as_pointer(0xdeadbeef0);

	open_device(0);
	trying("a made-up value");
	expect_bad_handles(bogus, bogus, bogus, bogus);
	EXPECT_RESULT(cuCtxSetCurrent(bogus), CUDA_ERROR_INVALID_CONTEXT);
	trying("handles of other kinds");
	expect_bad_handles((CUstream)new_event(0), (CUevent)gpu.side, (CUmodule)gpu.mix,
			   (CUfunction)gpu.module);
}

CASE(error, destroyed_handles, VGPU_ONLY)
{
	CUfunction function;
	CUstream stream;
	CUmodule module;
	CUevent event;

	open_device(0);
	stream = new_stream(0);
	event = new_event(0);
	OK(cuModuleLoadData(&module, image_ptx));
	OK(cuModuleGetFunction(&function, module, "mix"));
	OK(cuStreamDestroy(stream));
	OK(cuEventDestroy(event));
	OK(cuModuleUnload(module));

	/* Their successors must not revive them. */
	new_stream(0);
	new_event(0);
	expect_bad_handles(stream, event, module, function);
}

static void CUDA_CB do_nothing(void *unused)
{
}

/* The first is taken by a query that needs no reply. The callback has the link read. */
CASE(error, equal_rejections_are_each_reported, VGPU_ONLY)
{
	CUdeviceptr word;
	CUevent event;

	open_device(0);
	word = new_word(0);
	event = new_event(0);
	OK(cuEventSynchronize(event));
	for (int i = 0; i < 2; i++) {
		CUresult result;

		OK(cuStreamWriteValue32(gpu.side, word, 1, 99));
		OK(cuLaunchHostFunc(gpu.side, do_nothing, NULL));
		EVENTUALLY((result = cuEventQuery(event)) != CUDA_SUCCESS);
		EXPECT_RESULT(result, CUDA_ERROR_INVALID_VALUE);
	}
}
