// SPDX-License-Identifier: MIT
/* What a launch carries to the kernel. */
#include "tests/apps/conformance/conformance.h"
#include "tests/apps/conformance/kernels.h"

#define ECHO_SIZE (offsetof(struct echo_parameters, word) + sizeof(uint32_t))

static CUresult launch_packed(CUfunction function, unsigned int threads, void *buffer, size_t size)
{
	void *extra[] = { CU_LAUNCH_PARAM_BUFFER_POINTER, buffer, CU_LAUNCH_PARAM_BUFFER_SIZE,
			  &size, CU_LAUNCH_PARAM_END };

	return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, NULL, NULL, extra);
}

/* The arguments are wiped before the kernel can start. */
static void check_echo(uint64_t wide, bool packed)
{
	const uint64_t expected[ECHO_VALUES] = { 0x81, wide, 0x8002, 1ULL << 40, 0x80000004 };
	CUdeviceptr out = device_alloc(sizeof(expected));
	struct echo_parameters p = { out, 0x81, wide, 0x8002, 0x1p40, 0x80000004 };
	void *arguments[] = { &p.out, &p.byte, &p.wide, &p.half, &p.real, &p.word };
	CUfunction echo = kernel("echo");
	CUdeviceptr held = hold(NULL);
	uint64_t result[ECHO_VALUES];

	OK(packed ? launch_packed(echo, 1, &p, ECHO_SIZE) : launch_one(echo, NULL, arguments));
	explicit_bzero(&p, sizeof(p));
	explicit_bzero(arguments, sizeof(arguments));
	release(held);
	OK(cuMemcpyDtoH(result, out, sizeof(result)));
	EXPECT_BYTES(result, expected, sizeof(result));
}

CASE(launch, arguments_are_captured_at_the_call, 0)
{
	open_device(0);
	check_echo(1, false);
	check_echo(2, false);
}

CASE(launch, extra_is_captured_at_the_call, 0)
{
	open_device(0);
	check_echo(1, true);
	check_echo(2, true);
}

CASE(launch, arguments_are_never_rewritten, 0)
{
	const void *lookalikes[6];

	open_device(0);
	lookalikes[0] = lookalikes;
	lookalikes[1] = (char *)host_alloc(PINNED, KIB) + 8;
	lookalikes[2] = as_pointer(device_alloc(KIB) + 8);
	lookalikes[3] = gpu.side;
	lookalikes[4] = gpu.context;
	lookalikes[5] = gpu.mix;
	for (size_t i = 0; i < ARRAY_SIZE(lookalikes); i++) {
		trying("value %zu", i);
		check_echo(as_address(lookalikes[i]), false);
		check_echo(as_address(lookalikes[i]), true);
	}
}

CASE(launch, arguments_of_32764_bytes, 0)
{
	static struct {
		CUdeviceptr out;
		struct many_words in;
	} p;
	static struct many_words expected, result;
	void *arguments[] = { &p.out, &p.in };
	CUfunction echo_many;

	open_device(0);
	echo_many = kernel("echo_many");
	p.out = device_alloc(sizeof(result));
	for (int round = 0; round < 4; round++) {
		trying("round %d", round);
		randomize(&expected, sizeof(expected), round);
		p.in = expected;
		delay(NULL);
		if (round % 2)
			OK(launch_packed(echo_many, 64, &p, sizeof(p.out) + sizeof(p.in)));
		else
			OK(cuLaunchKernel(echo_many, 1, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL));
		explicit_bzero(&p.in, sizeof(p.in));
		OK(cuMemcpyDtoH(&result, p.out, sizeof(result)));
		EXPECT_BYTES(&result, &expected, sizeof(result));
	}
}

static CUresult launch_shape(CUdeviceptr sides, unsigned int grid_x, CUlaunchAttribute *attribute)
{
	CUlaunchConfig config = {
		grid_x, 3, 4, 5, 6, 7, .attrs = attribute, .numAttrs = !!attribute
	};
	void *arguments[] = { &sides };

	return cuLaunchKernelEx(&config, kernel("shape"), arguments, NULL);
}

CASE(launch, ex_carries_the_shape, 0)
{
	CUlaunchAttribute priority = { .id = CU_LAUNCH_ATTRIBUTE_PRIORITY };
	uint32_t expected[] = { 0, 3, 4, 5, 6, 7 }, result[ARRAY_SIZE(expected)];
	CUdeviceptr sides;

	open_device(0);
	sides = device_alloc(sizeof(result));
	for (expected[0] = 1; expected[0] <= 4; expected[0]++) {
		OK(launch_shape(sides, expected[0], expected[0] > 2 ? &priority : NULL));
		OK(cuMemcpyDtoH(result, sides, sizeof(result)));
		EXPECT_BYTES(result, expected, sizeof(result));
	}
}

/* Each launch would succeed if its attribute were dropped. */
CASE(launch, attributes_are_forwarded_or_refused, 0)
{
	CUlaunchAttribute cluster = { .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
				      .value.clusterDim = { 3, 1, 1 } };
	CUlaunchAttribute cooperative = { .id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
					  .value.cooperative = 1 };
	CUlaunchAttribute unknown = { .id = 9999 };
	CUdeviceptr sides;

	open_device(0);
	sides = device_alloc(KIB);
	OK(launch_shape(sides, 4, NULL));
	EXPECT_ERROR(launch_shape(sides, 4, &cluster));
	EXPECT_ERROR(launch_shape(sides, 4096, &cooperative));
	EXPECT_ERROR(launch_shape(sides, 4, &unknown));
	expect_usable();
}

CASE(launch, setting_an_attribute_changes_the_answers, 0)
{
	const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
	static const int limits[] = { 48 * KIB, 64 * KIB, 32 * KIB, 64 * KIB };
	const int size = 64 * KIB;
	uint32_t count = size / sizeof(uint32_t);
	CUdeviceptr out;
	void *arguments[] = { &out, &count };
	CUfunction function;

	open_device(0);
	function = kernel("last_shared_word");
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		bool fits = limits[i] >= size;
		int value;

		trying("a limit of %d bytes", limits[i]);
		out = new_word(0);
		OK(cuFuncSetAttribute(function, limit, limits[i]));
		OK(cuFuncGetAttribute(&value, limit, function));
		EXPECT_EQ(value, limits[i]);
		EXPECT_RESULT(
			cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, size, NULL, arguments, NULL),
			fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
		EXPECT_EQ(read_word(out, NULL), fits ? count : 0);
	}
}
