// SPDX-License-Identifier: MIT
/* What belongs to a thread, and how threads' calls are ordered. */
#include <semaphore.h>

#include "conformance.h"

#define TURNS 400
#define THREADS 4

static CUcontext current_context(void)
{
	CUcontext context;

	OK(cuCtxGetCurrent(&context));
	return context;
}

static void expect_allocates_in(CUcontext expected)
{
	CUcontext owner;

	EXPECT(current_context() == expected);
	OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, new_word(0)));
	EXPECT(owner == expected);
}

static void *use_context_stack(void *other)
{
	CUdeviceptr address;
	CUcontext popped;

	EXPECT(!current_context());
	EXPECT_RESULT(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
	EXPECT_RESULT(cuCtxPopCurrent(&popped), CUDA_ERROR_INVALID_CONTEXT);
	OK(cuCtxPushCurrent(other));
	OK(cuCtxPushCurrent(gpu.context));
	expect_usable();
	OK(cuCtxPopCurrent(&popped));
	EXPECT(popped == gpu.context);
	expect_allocates_in(other);
	OK(cuCtxSetCurrent(gpu.context));
	expect_allocates_in(gpu.context);
	return NULL;
}

CASE(thread, context_and_its_stack_are_its_own, 0)
{
	CUcontext other, popped;

	open_device(0);
	OK(cuCtxCreate(&other, NULL, 0, 0));
	join_thread(start_thread(use_context_stack, other));
	expect_allocates_in(other);
	OK(cuCtxPopCurrent(&popped));
	EXPECT(popped == other);
	expect_allocates_in(gpu.context);
	expect_usable();
}

static struct {
	CUstream stream;
	CUevent event;
	CUdeviceptr word;
	sem_t turn[2];
} shared;

enum wait {
	FOR_STREAM,
	FOR_EVENT,
	FOR_CONTEXT,
	FOR_DOWNLOAD,
	WAITS
};

static void *wait_for_held_stream(void *argument)
{
	enum wait wait = *(enum wait *)argument;

	OK(cuCtxSetCurrent(gpu.context));
	if (wait == FOR_STREAM)
		OK(cuStreamSynchronize(shared.stream));
	else if (wait == FOR_EVENT)
		OK(cuEventSynchronize(shared.event));
	else if (wait == FOR_CONTEXT)
		OK(cuCtxSynchronize());
	else
		read_word(shared.word, shared.stream);
	return NULL;
}

CASE(thread, waiting_blocks_no_other_thread, 0)
{
	CUdeviceptr buffer;
	CUstream own;
	uint32_t *pinned;

	open_device(0);
	own = new_stream(CU_STREAM_NON_BLOCKING);
	buffer = device_alloc(MIB);
	pinned = host_alloc(PINNED, MIB);
	shared.stream = new_stream(CU_STREAM_NON_BLOCKING);
	shared.event = new_event(0);
	shared.word = new_word(0);

	for (enum wait wait = 0; wait < WAITS; wait++) {
		CUdeviceptr held = hold(shared.stream);
		pthread_t waiter;

		trying("wait %d", wait);
		OK(cuEventRecord(shared.event, shared.stream));
		waiter = start_thread(wait_for_held_stream, &wait);
		usleep(DELAY_MS * 1000);

		*pinned = wait;
		OK(cuMemcpyHtoDAsync(buffer, pinned, MIB, own));
		mix(buffer, 1, own);
		OK(cuMemcpyDtoHAsync(pinned, buffer, MIB, own));
		EVENTUALLY(cuStreamQuery(own) == CUDA_SUCCESS);
		EXPECT_EQ(*pinned, mixed(wait, 1));
		EXPECT(pthread_tryjoin_np(waiter, NULL));
		release(held);
		join_thread(waiter);
	}
}

static void *take_turns(void *argument)
{
	uint32_t me = *(uint32_t *)argument;

	OK(cuCtxSetCurrent(gpu.context));
	for (uint32_t turn = me; turn < TURNS; turn += 2) {
		EXPECT(!sem_wait(&shared.turn[me]));
		mix(shared.word, turn, shared.stream);
		sem_post(&shared.turn[!me]);
	}
	return NULL;
}

CASE(thread, calls_arrive_in_the_order_made, 0)
{
	uint32_t first = 0, second = 1, expected = 0;
	pthread_t other;

	open_device(0);
	shared.stream = new_stream(CU_STREAM_NON_BLOCKING);
	shared.word = new_word(0);
	sem_init(&shared.turn[first], 0, 1);
	sem_init(&shared.turn[second], 0, 0);
	other = start_thread(take_turns, &second);
	take_turns(&first);
	join_thread(other);
	for (uint32_t turn = 0; turn < TURNS; turn++)
		expected = mixed(expected, turn);
	EXPECT_EQ(read_word(shared.word, shared.stream), expected);
}

static void *queue_and_leave(void *value)
{
	OK(cuCtxSetCurrent(gpu.context));
	mix(shared.word, *(uint32_t *)value, shared.stream);
	OK(cuEventRecord(shared.event, shared.stream));
	return NULL;
}

CASE(thread, waited_call_follows_anothers_queued_one, 0)
{
	uint32_t expected = 0;

	open_device(0);
	shared.stream = new_stream(CU_STREAM_NON_BLOCKING);
	shared.event = new_event(0);
	shared.word = new_word(0);
	for (uint32_t turn = 1; turn <= 50; turn++) {
		join_thread(start_thread(queue_and_leave, &turn));
		OK(cuEventSynchronize(shared.event));
		expected = mixed(expected, turn);
		EXPECT_EQ(read_word(shared.word, gpu.side), expected);
	}
}

static void *work_alone(void *argument)
{
	const size_t size = 200 * KIB;
	uint32_t *sent = host_alloc(PAGEABLE, size), *received;
	CUstream stream;

	OK(cuCtxSetCurrent(gpu.context));
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	received = host_alloc(PINNED, size);
	for (uint32_t round = 0; round < 20; round++) {
		CUdeviceptr buffer = device_alloc(size);

		randomize(sent, size, as_address(argument) + round);
		OK(cuMemcpyHtoDAsync(buffer, sent, size, stream));
		mix(buffer, round, stream);
		OK(cuMemcpyDtoHAsync(received, buffer, size, stream));
		OK(cuStreamSynchronize(stream));
		*sent = mixed(*sent, round);
		EXPECT_BYTES(received, sent, size);
		OK(cuMemFree(buffer));
	}
	return NULL;
}

CASE(thread, concurrent_threads_get_their_own_answers, 0)
{
	pthread_t threads[THREADS];

	open_device(0);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(work_alone, as_pointer(1000 * i));
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
}
