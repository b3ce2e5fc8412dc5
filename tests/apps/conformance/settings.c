// SPDX-License-Identifier: MIT
/* Answers and launches follow a function's settings, however often those come and go. */
#include <stdatomic.h>

#include "conformance.h"
#include "kernels.h"

#define LIMIT CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
#define STEPS 600
#define LIMITS 1000

/* A kernel on one device, and what its limit should be. */
struct model {
	struct device device;
	CUdeviceptr word;
	CUfunction function;
	int kernel_limit;
	int function_limit; /* overrides the kernel's, once it is set */
};

static CUkernel load_kernel(void)
{
	CUlibrary library;
	CUkernel kernel;

	OK(cuLibraryLoadData(&library, image_plain, NULL, NULL, 0, NULL, NULL, 0));
	OK(cuLibraryGetKernel(&kernel, library, "last_shared_word"));
	return kernel;
}

static CUresult launch_with(void *function, CUdeviceptr word, int size)
{
	uint32_t count = size / sizeof(uint32_t);
	void *arguments[] = { &word, &count };

	return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, size, NULL, arguments, NULL);
}

static void expect_as_modelled(const struct model *model, CUkernel kernel, int size)
{
	int limit = model->function_limit ?: model->kernel_limit, value;
	CUresult expected = size <= limit ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;

	OK(cuKernelGetAttribute(&value, LIMIT, kernel, model->device.ordinal));
	EXPECT_EQ(value, model->kernel_limit);
	OK(cuFuncGetAttribute(&value, LIMIT, model->function));
	EXPECT_EQ(value, limit);
	EXPECT_RESULT(launch_with(kernel, model->word, size), expected);
	EXPECT_RESULT(launch_with(model->function, model->word, size), expected);
}

static void set_at_random(int device_count)
{
	struct {
		uint8_t setter, limit, asker, size;
	} steps[STEPS];
	struct model models[2] = {};
	CUkernel kernel = NULL;

	for (int i = 0; i < device_count; i++) {
		open_device(i);
		kernel = kernel ?: load_kernel();
		models[i] = (struct model){ .device = gpu, .word = new_word(0) };
		OK(cuKernelGetFunction(&models[i].function, kernel));
		OK(cuKernelGetAttribute(&models[i].kernel_limit, LIMIT, kernel, i));
	}
	randomize(steps, sizeof(steps), 1);
	for (int i = 0; i < STEPS; i++) {
		struct model *model = &models[steps[i].setter % device_count];
		int limit = (1 + steps[i].limit % 3) * KIB;

		trying("step %d", i);
		if (i >= STEPS / 2 && steps[i].setter & 2) {
			OK(cuFuncSetAttribute(model->function, LIMIT, limit));
			model->function_limit = limit;
		} else {
			OK(cuKernelSetAttribute(LIMIT, limit, kernel, model->device.ordinal));
			model->kernel_limit = limit;
		}
		if (steps[i].setter & 4)
			EXPECT_RESULT(cuFuncSetAttribute(model->function, LIMIT, 1 << 30),
				      CUDA_ERROR_INVALID_VALUE);

		model = &models[steps[i].asker % device_count];
		OK(cuCtxSetCurrent(model->device.context));
		expect_as_modelled(model, kernel, (1 + steps[i].size % 3) * KIB);
		OK(cuCtxSynchronize());
	}
}

CASE(settings, of_a_function_override_its_kernels, 0)
{
	set_at_random(1);
}

CASE(settings, are_each_devices_own, TWO_DEVICES)
{
	set_at_random(2);
}

CASE(settings, of_a_function_end_with_its_context, 0)
{
	CUfunction function;
	CUcontext context;
	CUkernel kernel;
	int value;

	open_device(0);
	kernel = load_kernel();
	OK(cuKernelSetAttribute(LIMIT, 2 * KIB, kernel, 0));
	for (int i = 0; i < 3; i++) {
		OK(cuCtxCreate(&context, NULL, 0, 0));
		OK(cuKernelGetFunction(&function, kernel));
		OK(cuFuncGetAttribute(&value, LIMIT, function));
		EXPECT_EQ(value, 2 * KIB);
		OK(cuFuncSetAttribute(function, LIMIT, KIB));
		OK(cuFuncGetAttribute(&value, LIMIT, function));
		EXPECT_EQ(value, KIB);
		OK(cuCtxDestroy(context));
	}
}

static atomic_bool stop_asking;

static void *ask_for_limit(void *unused)
{
	int value;

	OK(cuCtxSetCurrent(gpu.context));
	while (!stop_asking)
		OK(cuFuncGetAttribute(&value, LIMIT, gpu.mix));
	return NULL;
}

CASE(settings, are_not_confused_by_a_thread_that_asks_meanwhile, 0)
{
	pthread_t asker;
	int value;

	open_device(0);
	asker = start_thread(ask_for_limit, NULL);
	for (int limit = 1; limit <= LIMITS; limit++)
		OK(cuFuncSetAttribute(gpu.mix, LIMIT, limit));
	stop_asking = true;
	join_thread(asker);

	for (int limit = 1; limit <= LIMITS; limit++) {
		OK(cuFuncSetAttribute(gpu.mix, LIMIT, limit));
		OK(cuFuncGetAttribute(&value, LIMIT, gpu.mix));
		EXPECT_EQ(value, limit);
	}
}
