// SPDX-License-Identifier: MIT
/* The driver's variables that change how kernels are loaded and launched. */
#include "tests/apps/conformance/graphs.h"

CASE(launch_settings, blocking_launch_ends_before_it_returns, 0)
{
	uint32_t *pinned;

	setenv("CUDA_LAUNCH_BLOCKING", "1", true);
	open_device(0);
	pinned = host_alloc(PINNED, sizeof(*pinned));
	for (uint32_t i = 1; i < 3; i++) {
		delay(gpu.side);
		fill(as_address(pinned), i, 1, gpu.side);
		EXPECT_EQ(*pinned, i);
	}
	EXPECT_RESULT(launch_one(gpu.mix, gpu.side, mix_node(8, 0)->kernelParams),
		      CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(launch_settings, blocking_launch_can_be_captured, 0)
{
	CUdeviceptr word;
	CUstream stream;

	setenv("CUDA_LAUNCH_BLOCKING", "1", true);
	open_device(0);
	word = new_word(1);
	stream = begin_capture();
	mix(word, 2, stream);
	EXPECT_EQ(outcome_of(instantiate(end_capture(stream)), word), mixed(1, 2));
}

CASE(launch_settings, zero_does_not_block, 0)
{
	setenv("CUDA_LAUNCH_BLOCKING", "0", true);
	open_device(0);
	release(hold(new_stream(CU_STREAM_NON_BLOCKING)));
}

static void expect_loading(CUmoduleLoadingMode expected)
{
	CUmoduleLoadingMode mode;

	open_device(0);
	OK(cuModuleGetLoadingMode(&mode));
	EXPECT_EQ(mode, expected);
	expect_usable();
}

CASE(launch_settings, loading_is_lazy_unless_told, 0)
{
	unsetenv("CUDA_MODULE_LOADING");
	expect_loading(CU_MODULE_LAZY_LOADING);
}

/* A lazy load may wait for the kernels that are running. */
CASE(launch_settings, eager_loading_spares_the_first_launch_a_wait, 0)
{
	CUlibrary library;
	CUdeviceptr held;
	CUkernel doubler;

	setenv("CUDA_MODULE_LOADING", "EAGER", true);
	expect_loading(CU_MODULE_EAGER_LOADING);
	OK(cuLibraryLoadData(&library, image_graph_kernels, NULL, NULL, 0, NULL, NULL, 0));
	OK(cuLibraryGetKernel(&doubler, library, "double_tally"));
	held = hold(new_stream(CU_STREAM_NON_BLOCKING));
	OK(launch_one((CUfunction)doubler, gpu.side, NULL));
	release(held);
}
