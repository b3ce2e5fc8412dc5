// SPDX-License-Identifier: MIT
/* Outputs that are optional, or that are more than one number. */
#include "tests/apps/conformance/conformance.h"
#include "tests/apps/conformance/kernels.h"

CASE(output, optional_ones_may_be_null, 0)
{
	CUdeviceptr address, base;
	int least, greatest, alone;
	size_t size, offset;

	open_device(0);
	OK(cuModuleGetGlobal(NULL, &size, gpu.module, "primes"));
	EXPECT_EQ(size, 16);
	OK(cuModuleGetGlobal(&address, NULL, gpu.module, "primes"));
	EXPECT_EQ(read_word(address, NULL), 2);

	address = device_alloc(MIB);
	OK(cuMemGetAddressRange(&base, NULL, address + 5));
	EXPECT_EQ(base, address);
	OK(cuMemGetAddressRange(NULL, &size, address + 5));
	EXPECT_EQ(size, MIB);

	OK(cuCtxGetStreamPriorityRange(&least, &greatest));
	OK(cuCtxGetStreamPriorityRange(NULL, &alone));
	EXPECT_EQ(alone, greatest);
	OK(cuCtxGetStreamPriorityRange(&alone, NULL));
	EXPECT_EQ(alone, least);

	OK(cuFuncGetParamInfo(gpu.mix, 1, &offset, NULL));
	EXPECT_EQ(offset, sizeof(CUdeviceptr));
	expect_usable();
}

CASE(output, strings_are_the_callers_to_read, 0)
{
	char name[256], cut[8];
	const char *text;

	open_device(0);
	OK(cuFuncGetName(&text, gpu.mix));
	expect_usable();
	EXPECT(!strcmp(text, "mix"));
	OK(cuGetErrorName(CUDA_ERROR_NOT_READY, &text));
	EXPECT(!strcmp(text, "CUDA_ERROR_NOT_READY"));
	OK(cuGetErrorString(CUDA_ERROR_NOT_READY, &text));
	EXPECT(!strcmp(text, "device not ready"));
	OK(cuGetErrorString(CUDA_ERROR_INVALID_VALUE, &text));
	EXPECT(!strcmp(text, "invalid argument"));
	OK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
	EXPECT(!strcmp(text, "out of memory"));

	memset(cut, '#', sizeof(cut));
	OK(cuDeviceGetName(name, sizeof(name), 0));
	OK(cuDeviceGetName(cut, 4, 0));
	EXPECT_BYTES(cut, name, 3);
	EXPECT_BYTES(cut + 4, "####", 4);
}

CASE(output, arrays_travel_by_content, 0)
{
	CUfunction functions[32];
	unsigned int count;
	int matches = 0;

	open_device(0);
	OK(cuModuleGetFunctionCount(&count, gpu.module));
	EXPECT_AT_MOST(count, ARRAY_SIZE(functions));
	OK(cuModuleEnumerateFunctions(functions, count, gpu.module));
	for (unsigned int i = 0; i < count; i++) {
		const char *name;

		OK(cuFuncGetName(&name, functions[i]));
		EXPECT(functions[i] == kernel(name));
		matches += functions[i] == gpu.mix;
	}
	EXPECT_EQ(matches, 1);
}

CASE(output, setters_change_the_answers, 0)
{
	open_device(0);
	for (size_t kib = 2; kib <= 4; kib += 2) {
		CUfunc_cache wanted =
			kib == 2 ? CU_FUNC_CACHE_PREFER_L1 : CU_FUNC_CACHE_PREFER_SHARED;
		unsigned int schedule = kib == 2 ? CU_CTX_SCHED_YIELD : CU_CTX_SCHED_BLOCKING_SYNC;
		unsigned int flags;
		CUfunc_cache cache;
		size_t limit;
		int active;

		OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, kib * KIB));
		OK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
		EXPECT_EQ(limit, kib * KIB);
		OK(cuCtxSetCacheConfig(wanted));
		OK(cuCtxGetCacheConfig(&cache));
		EXPECT_EQ(cache, wanted);
		OK(cuDevicePrimaryCtxSetFlags(gpu.ordinal, schedule));
		OK(cuDevicePrimaryCtxGetState(gpu.ordinal, &flags, &active));
		EXPECT_EQ(flags & CU_CTX_SCHED_MASK, schedule);
		EXPECT(active);
	}
}
