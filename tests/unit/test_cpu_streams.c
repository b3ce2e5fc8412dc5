// SPDX-License-Identifier: MIT
/* The CPU device is as asynchronous as a GPU, and as unforgiving. */
#include <pthread.h>
#include <sys/resource.h>

#include "cpu_rig.h"

#define QUEUES 8
#define QUEUE_DEPTH 1024

static _Atomic uint32_t progress;

static void a_plain_store_ends_a_wait(void **state)
{
	_Atomic uint32_t *gate = rig_hold(rig_stream), *word = rig_new_pinned_word();

	OK(cuStreamWriteValue32(rig_stream, (uintptr_t)word, 5, 0));
	rig_settle();
	assert_int_equal(*word, 0);
	FAILS(NOT_READY, cuStreamQuery(rig_stream));
	*gate = 1;
	rig_await(word, 5);
}

static void waits_compare_as_documented(void **state)
{
	static const struct {
		unsigned int flags;
		uint32_t wanted, failing, passing;
	} cases[] = {
		{ CU_STREAM_WAIT_VALUE_GEQ, 5, 4, 6 },
		{ CU_STREAM_WAIT_VALUE_GEQ, 2, 0xfffffffe, 2 },
		{ CU_STREAM_WAIT_VALUE_AND, 6, 9, 4 },
		{ CU_STREAM_WAIT_VALUE_NOR, 0xfffffff0, 0xf, 0x7 },
	};
	_Atomic uint32_t *word = rig_new_pinned_word();
	CUresult early;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		*word = cases[i].failing;
		OK(cuStreamWaitValue32(rig_stream, (uintptr_t)word, cases[i].wanted,
				       cases[i].flags));
		rig_settle();
		early = cuStreamQuery(rig_stream);
		*word = cases[i].passing;
		FAILS(NOT_READY, early);
		OK(cuStreamSynchronize(rig_stream));
	}
	OK(cuStreamWriteValue64(rig_stream, (uintptr_t)word, 3ULL << 32, 0));
	OK(cuStreamWaitValue64(rig_stream, (uintptr_t)word, 1ULL << 32, CU_STREAM_WAIT_VALUE_GEQ));
	OK(cuStreamSynchronize(rig_stream));
	assert_int_equal(word[1], 3);
	FAILS(INVALID_VALUE, cuStreamWaitValue32(rig_stream, (uintptr_t)&progress, 0, 0));
}

static void waiting_streams_block_others_once_the_queues_run_out(void **state)
{
	_Atomic uint32_t *word = rig_new_pinned_word(), *gates[QUEUES];

	for (int i = 0; i < QUEUES; i++) {
		rig_append(rig_stream, (uintptr_t)word, 1);
		OK(cuStreamSynchronize(rig_stream));
		gates[i] = rig_hold(rig_new_stream(CU_STREAM_NON_BLOCKING));
	}
	rig_append(rig_stream, (uintptr_t)word, 2);
	rig_settle();
	assert_int_equal(*word, 11111111);
	for (int i = 0; i < QUEUES; i++)
		*gates[i] = 1;
	rig_await(word, 111111112);
}

static void *flood(void *word)
{
	for (int i = 0; i < 2 * QUEUE_DEPTH; i++)
		progress += !cuMemsetD32Async((uintptr_t)word, i, 1, rig_stream);
	return NULL;
}

static void a_full_queue_blocks_its_caller(void **state)
{
	_Atomic uint32_t *gate = rig_hold(rig_stream), *word = rig_new_pinned_word();
	pthread_t thread;

	progress = 0;
	pthread_create(&thread, NULL, flood, (void *)word);
	rig_await(&progress, QUEUE_DEPTH - 1);
	rig_settle();
	assert_int_equal(progress, QUEUE_DEPTH - 1);
	*gate = 1;
	pthread_join(thread, NULL);
	OK(cuStreamSynchronize(rig_stream));
	assert_int_equal(*word, 2 * QUEUE_DEPTH - 1);
}

static void block_until_set(void *word)
{
	progress = cuStreamQuery(rig_stream);
	while (!*(_Atomic uint32_t *)word)
		rig_settle();
}

static void one_thread_runs_callbacks_and_may_not_call_the_driver(void **state)
{
	_Atomic uint32_t *release = rig_new_pinned_word(), *count = rig_new_pinned_word();
	uint32_t early;

	OK(cuLaunchHostFunc(rig_stream, block_until_set, (void *)release));
	rig_await(&progress, CUDA_ERROR_NOT_PERMITTED);
	OK(cuLaunchHostFunc(rig_new_stream(CU_STREAM_NON_BLOCKING), rig_count, (void *)count));
	rig_settle();
	early = *count;
	*release = 1;
	assert_int_equal(early, 0);
	rig_await(count, 1);
}

static void *open_later(void *gate)
{
	rig_settle();
	*(_Atomic uint32_t *)gate = 1;
	return NULL;
}

#define WAITS_FOR_WORK(call)                                                                       \
	do {                                                                                       \
		_Atomic uint32_t *gate = rig_hold(rig_stream);                                     \
		pthread_t thread;                                                                  \
                                                                                                   \
		pthread_create(&thread, NULL, open_later, (void *)gate);                           \
		OK(call);                                                                          \
		assert_int_equal(*gate, 1);                                                        \
		pthread_join(thread, NULL);                                                        \
	} while (0)

static void loads_and_frees_synchronise(void **state)
{
	CUfunction function;
	CUlibrary library;
	CUmodule module;
	CUkernel kernel;

	OK(cuLibraryLoadData(&library, rig_ptx, NULL, NULL, 0, NULL, NULL, 0));
	OK(cuLibraryGetKernel(&kernel, library, "append"));
	WAITS_FOR_WORK(cuKernelGetFunction(&function, kernel));
	WAITS_FOR_WORK(cuModuleLoadData(&module, rig_ptx));
	WAITS_FOR_WORK(cuModuleUnload(module));
	WAITS_FOR_WORK(cuMemFree(rig_new_word()));
	WAITS_FOR_WORK(cuMemFreeHost((void *)rig_new_pinned_word()));
	OK(cuLibraryUnload(library));
}

static void note_status(CUstream stream, CUresult status, void *word)
{
	*(_Atomic uint32_t *)word = status;
}

static void a_fault_sticks_to_its_context_alone(void **state)
{
	_Atomic uint32_t *gate = rig_hold(rig_stream), *words = rig_new_pinned_word();
	CUdeviceptr address;
	CUcontext other;

	rig_append(rig_stream, 64, 1);
	OK(cuLaunchHostFunc(rig_stream, rig_count, (void *)&words[0]));
	OK(cuStreamAddCallback(rig_stream, note_status, (void *)&words[1], 0));
	*gate = 1;
	FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(rig_stream));
	FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&address, 1));
	assert_int_equal(words[0], 0);
	assert_int_equal(words[1], CUDA_ERROR_ILLEGAL_ADDRESS);
	OK(cuCtxCreate(&other, NULL, 0, 0));
	assert_int_equal(rig_read(rig_new_word()), 0);
	OK(cuCtxDestroy(other));
}

static void handles_are_checked(void **state)
{
	CUstream stream = rig_new_stream(0);
	CUevent event = rig_new_event();
	CUcontext other;

	OK(cuStreamDestroy(stream));
	assert_ptr_not_equal(rig_new_stream(0), stream);
	FAILS(INVALID_HANDLE, cuStreamQuery(stream));
	FAILS(INVALID_HANDLE, cuStreamQuery((CUstream)event));
	FAILS(INVALID_HANDLE, cuEventQuery((CUevent)0xdeadbeef));

	OK(cuCtxCreate(&other, NULL, 0, 0));
	stream = rig_new_stream(0);
	FAILS(INVALID_HANDLE, cuEventRecord(event, stream));
	FAILS(INVALID_HANDLE, rig_launch("append", stream, 0, 0));
	OK(cuCtxDestroy(other));
	FAILS(INVALID_HANDLE, cuStreamQuery(stream));
	FAILS(INVALID_CONTEXT, cuCtxSetCurrent(other));
}

static void the_last_detach_destroys_a_context(void **state)
{
	CUcontext context, attached;

	OK(cuCtxCreate(&context, NULL, 0, 0));
	OK(cuCtxAttach(&attached, 0));
	OK(cuCtxDetach(attached));
	OK(cuCtxSynchronize_v2(context));
	OK(cuCtxDetach(context));
	FAILS(INVALID_CONTEXT, cuCtxSynchronize_v2(context));
}

static void a_context_records_and_waits_for_all_its_streams(void **state)
{
	_Atomic uint32_t *gate = rig_hold(rig_stream), *word = rig_new_pinned_word();
	CUevent event = rig_new_event();

	OK(cuCtxRecordEvent(rig_context, event));
	OK(cuCtxWaitEvent(rig_context, event));
	rig_append(rig_new_stream(CU_STREAM_NON_BLOCKING), (uintptr_t)word, 1);
	rig_settle();
	FAILS(NOT_READY, cuEventQuery(event));
	assert_int_equal(*word, 0);
	*gate = 1;
	rig_await(word, 1);
}

static CUgreenCtx new_green(CUdevResource *resource)
{
	CUdevResourceDesc description;
	CUgreenCtx green;

	OK(cuDevResourceGenerateDesc(&description, resource, 1));
	OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
	return green;
}

static void green_contexts_group_their_own_streams(void **state)
{
	CUdevResource whole, part, rest, seen;
	CUgreenCtx first, second, owner;
	unsigned int count = 1, flags;
	_Atomic uint32_t *gate;
	CUcontext context;
	CUstream stream;
	CUevent event;
	int active;

	OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
	OK(cuDevSmResourceSplitByCount(&part, &count, &whole, &rest, 0, 1));
	assert_int_equal(part.sm.smCount + rest.sm.smCount, whole.sm.smCount);
	FAILS(INVALID_RESOURCE_CONFIGURATION,
	      cuDevSmResourceSplitByCount(NULL, &count, &part, NULL, 0, 1));
	first = new_green(&part);
	second = new_green(&rest);
	OK(cuGreenCtxGetDevResource(first, &seen, CU_DEV_RESOURCE_TYPE_SM));
	assert_int_equal(seen.sm.smCount, 1);
	OK(cuGreenCtxStreamCreate(&stream, first, CU_STREAM_NON_BLOCKING, 0));
	OK(cuStreamGetGreenCtx(stream, &owner));
	assert_ptr_equal(owner, first);

	gate = rig_hold(stream);
	OK(cuCtxFromGreenCtx(&context, second));
	OK(cuCtxPushCurrent(context));
	event = rig_new_event();
	OK(cuGreenCtxRecordEvent(second, event));
	OK(cuCtxSynchronize());
	OK(cuEventSynchronize(event));
	OK(cuGreenCtxRecordEvent(first, event));
	rig_settle();
	FAILS(NOT_READY, cuEventQuery(event));
	*gate = 1;
	OK(cuCtxPopCurrent(NULL));

	OK(cuGreenCtxDestroy(first));
	OK(cuGreenCtxDestroy(second));
	OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
	assert_false(active);
}

static long context_switches(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_nvcsw;
}

static void an_idle_device_sleeps(void **state)
{
	long before;

	rig_append(rig_stream, rig_new_word(), 1);
	OK(cuCtxSynchronize());
	before = context_switches();
	for (int i = 0; i < 10; i++)
		rig_settle();
	/* Ten are this thread's, and each of the driver's may yet have to fall asleep. */
	assert_in_range(context_switches() - before, 0, 40);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_plain_store_ends_a_wait),
		TEST(waits_compare_as_documented),
		TEST(waiting_streams_block_others_once_the_queues_run_out),
		TEST(a_full_queue_blocks_its_caller),
		TEST(one_thread_runs_callbacks_and_may_not_call_the_driver),
		TEST(loads_and_frees_synchronise),
		TEST(a_fault_sticks_to_its_context_alone),
		TEST(handles_are_checked),
		TEST(the_last_detach_destroys_a_context),
		TEST(a_context_records_and_waits_for_all_its_streams),
		TEST(green_contexts_group_their_own_streams),
		TEST(an_idle_device_sleeps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
