// SPDX-License-Identifier: MIT
/* The steps without which no program runs, and the rig that they leave for the others. */
#include <stdio.h>
#include <string.h>

#include "api/slice.h"
#include "step.h"

#define KERNEL_NAME "vgpu_self_test"
/* A device whose name ends so skips every kernel. */
#define DRY_RUN "(dry run)"

static const char kernel_text[] = ".version 6.3\n"
				  ".target sm_52\n"
				  ".address_size 64\n"
				  ".visible .entry " KERNEL_NAME "(.param .u64 word)\n"
				  "{\n"
				  "	.reg .u32 %value;\n"
				  "	.reg .u64 %word;\n"
				  "	ld.param.u64 %word, [word];\n"
				  "	ld.global.u32 %value, [%word];\n"
				  "	mad.lo.u32 %value, %value, 3, 1;\n"
				  "	st.global.u32 [%word], %value;\n"
				  "	ret;\n"
				  "}\n";

uint32_t rig_result(uint32_t value)
{
	return rig.computes ? value * 3 + 1 : value;
}

bool rig_claims(CUdevice_attribute attribute)
{
	int value = 0;

	TRY(cuDeviceGetAttribute, &value, attribute, rig.device);
	if (!value)
		step_note(SKIPPED, "the GPU does not offer it");
	return value;
}

void rig_note_place(const char *kind, CUdeviceptr address)
{
	if (!slices_have_on_device(&rig.slices, address) && !rig.round->astray[0])
		snprintf(rig.round->astray, sizeof(rig.round->astray), "%s lands at %#llx", kind,
			 address);
}

void rig_upload(CUdeviceptr word, uint32_t value)
{
	rig.staging[0] = value;
	MUST(cuMemcpyHtoDAsync_v2, word, (void *)rig.staging, sizeof(value), rig.stream);
}

void rig_launch(CUdeviceptr word)
{
	if (rig.kernel)
		MUST(cuLaunchKernel, rig.kernel, 1, 1, 1, 1, 1, 1, 0, rig.stream,
		     (void *[]){ &word }, NULL);
}

uint32_t rig_download(CUdeviceptr word)
{
	rig.staging[1] = 0;
	MUST(cuMemcpyDtoHAsync_v2, (void *)&rig.staging[1], word, sizeof(uint32_t), rig.stream);
	MUST(cuStreamSynchronize, rig.stream);
	return rig.staging[1];
}

void rig_check_word(CUdeviceptr word)
{
	static uint32_t value = 1000;

	rig_upload(word, ++value);
	rig_launch(word);
	if (rig_download(word) != rig_result(value))
		step_wrong(rig.kernel ? "a kernel gave a wrong result" : "a copy gave wrong bytes");
}

void step_driver(void)
{
	struct vgpu_error error;

	if (driver_load(rig.driver_path, &error))
		step_wrong(error.text);
	rig.slices = fence_sample_slices();
	if (!fence_around(&rig.slices, rig.round->fence))
		step_wrong("the addresses that clients offer are taken");
	MUST(cuInit, 0);
}

/* What is tried is the driver's, so one GPU stands for all. */
void step_context(void)
{
	CUresult result = CUDA_ERROR_NO_DEVICE;
	char name[256] = "";
	int count;

	MUST(cuDeviceGetCount, &count);
	for (int gpu = rig.round->gpu; gpu < count && result; gpu++) {
		MUST(cuDeviceGet, &rig.device, gpu);
		result = TRY(cuDevicePrimaryCtxRetain, &rig.context, rig.device);
		if (!result)
			rig.round->gpu = gpu;
		else if (rig.round->has_exported)
			break;
	}
	if (result)
		step_fail(result);
	MUST(cuCtxSetCurrent, rig.context);
	MUST(cuStreamCreate, &rig.stream, CU_STREAM_NON_BLOCKING);
	MUST(cuDeviceGetName, name, sizeof(name) - 1, rig.device);
	rig.computes = !strstr(name, DRY_RUN);
	step_note(PASSED, "on GPU %d, %s", rig.round->gpu, name);
}

void step_copy(void)
{
	bool computes = rig.computes;

	MUST(cuMemHostAlloc, (void **)&rig.staging, 2 * sizeof(*rig.staging), 0);
	MUST(cuMemAlloc_v2, &rig.word, sizeof(uint32_t));
	rig_note_place("device memory", rig.word);
	rig.computes = false;
	rig_check_word(rig.word);
	rig.computes = computes;
}

void step_module(void)
{
	CUmodule module;
	CUresult result = TRY(cuModuleLoadData, &module, kernel_text);

	if (result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
	    result == CUDA_ERROR_JIT_COMPILATION_DISABLED) {
		step_note(
			LIMITED,
			"the driver compiles no PTX (%s), so only machine code runs; install its libnvidia-ptxjitcompiler, and unset CUDA_DISABLE_PTX_JIT",
			driver_error_name(result));
		rig.computes = false;
	} else if (result) {
		step_fail(result);
	} else {
		MUST(cuModuleGetFunction, &rig.kernel, module, KERNEL_NAME);
	}
}

void step_launch(void)
{
	rig_check_word(rig.word);
	if (!rig.computes)
		step_note(SKIPPED, "no kernel runs, so the other steps check only copies");
}
