// SPDX-License-Identifier: MIT
#define CUDA_ENABLE_DEPRECATED
#include "conformance.h"

#include <cudaProfiler.h>

CASE(context, keeps_its_settings, 0)
{
	unsigned long long id, other_id;
	unsigned int flags, version;
	CUsharedconfig banks = 99;
	CUdevice ordinal = -1;
	CUcontext context;

	open_device(0);
	OK(cuCtxCreate(&context, NULL, CU_CTX_SCHED_SPIN, 0));
	OK(cuCtxSetFlags(CU_CTX_SCHED_YIELD));
	EXPECT_RESULT(cuCtxSetFlags(1 << 30), CUDA_ERROR_INVALID_VALUE);
	OK(cuCtxGetFlags(&flags));
	EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
	OK(cuCtxSetSharedMemConfig(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE));
	OK(cuCtxGetSharedMemConfig(&banks));
	EXPECT_EQ(banks, CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE);

	OK(cuCtxGetApiVersion(context, &version));
	EXPECT(version >= 3020);
	OK(cuCtxGetDevice_v2(&ordinal, context));
	EXPECT_EQ(ordinal, 0);
	OK(cuCtxGetId(NULL, &id));
	OK(cuCtxGetId(gpu.context, &other_id));
	EXPECT(id != other_id);
}

CASE(context, has_the_whole_device_without_an_affinity, VGPU_ONLY)
{
	CUexecAffinityParam affinity;
	int supported = -1;
	CUresult result;

	open_device(0);
	OK(cuDeviceGetExecAffinitySupport(&supported, CU_EXEC_AFFINITY_TYPE_SM_COUNT, 0));
	EXPECT_EQ(supported, 0);
	result = cuCtxGetExecAffinity(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT);
	if (result == CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY)
		skip_case("the driver knows affinities only under MPS");
	OK(result);
	EXPECT_EQ(affinity.param.smCount.val,
		  device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

CASE(context, the_old_profiler_call_is_there_to_decline, 0)
{
	CUresult (*initialize)(const char *settings, const char *output, int mode);

	open_device(0);
	OK(cuGetProcAddress("cuProfilerInitialize", (void **)&initialize, 12000, 0, NULL));
	EXPECT(initialize);
	EXPECT_RESULT(initialize("", "", 0), CUDA_ERROR_NOT_SUPPORTED);
}

CASE(context, hints_and_profiling_need_one_and_leave_it_usable, 0)
{
	open_device(0);
	OK(cuProfilerStart());
	if (device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 8)
		OK(cuCtxResetPersistingL2Cache());
	expect_usable();
	OK(cuProfilerStop());
	OK(cuCtxSetCurrent(NULL));
	EXPECT_RESULT(cuProfilerStart(), CUDA_ERROR_INVALID_CONTEXT);
	EXPECT_RESULT(cuCtxResetPersistingL2Cache(), CUDA_ERROR_INVALID_CONTEXT);
}

static bool primary_is_active(void)
{
	unsigned int flags;
	int active;

	OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
	return active;
}

CASE(context, the_primary_ends_at_its_last_release_or_a_reset, 0)
{
	CUdeviceptr word;
	size_t size;

	open_device(0);
	open_device(0);
	OK(cuDevicePrimaryCtxRelease(0));
	expect_usable();
	OK(cuDevicePrimaryCtxRelease(0));
	EXPECT(!primary_is_active());
	EXPECT_RESULT(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);

	open_device(0);
	word = new_word(1);
	OK(cuDevicePrimaryCtxReset(0));
	EXPECT(!primary_is_active());
	OK(cuDevicePrimaryCtxRetain(&gpu.context, 0));
	EXPECT_RESULT(cuMemGetAddressRange(NULL, &size, word), CUDA_ERROR_NOT_FOUND);
	open_device(0);
	expect_usable();
}

CASE(context, lasts_until_its_last_detach, VGPU_ONLY)
{
	CUcontext context, attached;
	CUdeviceptr word;

	open_device(0);
	OK(cuCtxCreate(&context, NULL, 0, 0));
	word = new_word(4);
	EXPECT_RESULT(cuCtxAttach(&attached, 1), CUDA_ERROR_INVALID_VALUE);
	OK(cuCtxAttach(&attached, 0));
	EXPECT_EQ(attached, context);
	OK(cuCtxDetach(context));
	EXPECT_EQ(read_word(word, NULL), 4);
	OK(cuCtxDetach(context));
	OK(cuCtxGetCurrent(&attached));
	EXPECT_EQ(attached, gpu.context);
}

CASE(context, an_event_orders_all_its_streams, CUDA_13)
{
	CUdeviceptr word;
	CUstream late;
	CUevent event;

	open_device(0);
	late = new_stream(CU_STREAM_NON_BLOCKING);
	word = new_word(1);
	event = new_event(CU_EVENT_DISABLE_TIMING);
	delay(gpu.side);
	mix(word, 2, gpu.side);
	OK(cuCtxRecordEvent(gpu.context, event));
	OK(cuCtxWaitEvent(gpu.context, event));
	mix(word, 3, late);
	EXPECT_EQ(read_word(word, late), mixed(mixed(1, 2), 3));
}

CASE(context, another_one_is_waited_for_by_name, 0)
{
	CUcontext other;
	CUevent event;

	open_device(0);
	event = new_event(CU_EVENT_DISABLE_TIMING);
	OK(cuCtxCreate(&other, NULL, 0, 0));
	OK(cuCtxSetCurrent(gpu.context));
	delay(gpu.side);
	OK(cuEventRecordWithFlags(event, gpu.side, CU_EVENT_RECORD_DEFAULT));
	OK(cuCtxSetCurrent(other));
	OK(cuCtxSynchronize_v2(gpu.context));
	OK(cuEventQuery(event));
}
