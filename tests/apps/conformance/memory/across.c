// SPDX-License-Identifier: MIT
/* Copies and waits from one device to another. Cases named "queued_*" hold a stream meanwhile. */
#include "tests/apps/conformance/conformance.h"

#define ROOM (10 * MIB)

struct end {
	struct device device;
	CUstream stream;
	CUdeviceptr memory;
};

static struct end ends[2];

static struct end *use(int index)
{
	gpu = ends[index].device;
	OK(cuCtxSetCurrent(gpu.context));
	return &ends[index];
}

static void open_both(size_t size)
{
	for (int i = 0; i < 2; i++) {
		open_device(i);
		ends[i] =
			(struct end){ gpu, new_stream(CU_STREAM_NON_BLOCKING), device_alloc(size) };
		OK(cuMemsetD8(ends[i].memory, 0, size));
		/* A kernel's first launch may wait for the others. */
		mix(ends[i].memory, 0, NULL);
		fill(ends[i].memory, 0, 1, NULL);
		OK(cuCtxSynchronize());
	}
}

static void copy_to(int to, size_t offset, size_t size, CUstream stream)
{
	OK(cuMemcpyPeerAsync(ends[to].memory + offset, ends[to].device.context,
			     ends[!to].memory + offset, ends[!to].device.context, size, stream));
}

static void put(int index, const void *bytes, size_t size)
{
	OK(cuMemcpyHtoD(use(index)->memory, bytes, size));
	OK(cuCtxSynchronize());
}

static void expect_holds(int index, const void *bytes, size_t size)
{
	void *got = host_alloc(PAGEABLE, size);

	OK(cuMemcpyDtoH(got, use(index)->memory, size));
	EXPECT_BYTES(got, bytes, size);
	free(got);
}

CASE(across, sizes_are_exact_in_either_devices_stream, TWO_DEVICES)
{
	static const size_t sizes[] = { 1, 300 * KIB, MIB - 1, MIB + 1, 4 * MIB, 9 * MIB + 3 };
	char *sent = host_alloc(PAGEABLE, ROOM);

	open_both(ROOM);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		size_t size = sizes[i / 2];
		CUstream stream = ends[i % 2].stream;

		trying("%zu bytes in a stream of device %zu", size, i % 2);
		randomize(sent, size + 2, i);
		put(0, sent, size + 2);
		OK(cuMemsetD8(use(1)->memory, 7, size + 2));
		OK(cuCtxSynchronize());
		copy_to(1, 1, size, stream);
		OK(cuStreamSynchronize(stream));
		sent[0] = sent[size + 1] = 7;
		expect_holds(1, sent, size + 2);
	}
}

/* It passes almost nothing to or from the program, so that a test can count who carried it. */
CASE(across, sixty_four_mib_arrive, TWO_DEVICES)
{
	const uint32_t count = 64, words = MIB / sizeof(uint32_t);

	open_both(count * MIB);
	for (uint32_t i = 0; i < count; i++)
		OK(cuMemsetD32Async(ends[1].memory + i * MIB, i + 1, words, ends[1].stream));
	copy_to(0, 0, count * MIB, ends[1].stream);
	OK(cuStreamSynchronize(ends[1].stream));
	use(0);
	for (uint32_t i = 0; i < count; i++)
		EXPECT_EQ(read_word(ends[0].memory + (i + 1) * MIB - 4, NULL), i + 1);
}

static void check_box(CUDA_MEMCPY3D box, CUstream stream)
{
	char *source = host_alloc(PAGEABLE, ROOM), *model = host_alloc(PAGEABLE, ROOM);

	trying("%zu x %zu x %zu", box.WidthInBytes, box.Height, box.Depth);
	randomize(source, ROOM, box.Height);
	randomize(model, ROOM, box.WidthInBytes);
	put(0, source, ROOM);
	put(1, model, ROOM);

	box.srcMemoryType = box.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
	box.srcDevice = ends[0].memory;
	box.dstDevice = ends[1].memory;
	OK(cuMemcpy3DAsync(&box, stream));
	OK(cuStreamSynchronize(stream));

	for (size_t z = 0; z < box.Depth; z++)
		for (size_t y = 0; y < box.Height; y++)
			memcpy(model + (z * box.dstHeight + y) * box.dstPitch,
			       source + (z * box.srcHeight + y) * box.srcPitch, box.WidthInBytes);
	expect_holds(1, model, ROOM);
	free(source);
	free(model);
}

CASE(across, large_boxes_leave_their_padding, TWO_DEVICES)
{
	open_both(ROOM);
	check_box((CUDA_MEMCPY3D){ .WidthInBytes = 1001,
				   .Height = 301,
				   .Depth = 17,
				   .srcPitch = 1024,
				   .srcHeight = 303,
				   .dstPitch = 1536,
				   .dstHeight = 310 },
		  ends[0].stream);
	check_box((CUDA_MEMCPY3D){ .WidthInBytes = 4 * MIB + 5,
				   .Height = 2,
				   .Depth = 1,
				   .srcPitch = 4 * MIB + 5,
				   .srcHeight = 2,
				   .dstPitch = 5 * MIB,
				   .dstHeight = 2 },
		  ends[1].stream);
}

CASE(across, queued_copy_reads_when_its_stream_gets_there, TWO_DEVICES)
{
	CUdeviceptr held;

	open_both(sizeof(uint32_t));
	for (int to = 0; to < 2; to++) {
		uint32_t value = 40 + to;
		CUstream stream = use(0)->stream;

		held = hold(stream);
		copy_to(to, 0, sizeof(value), stream);
		EXPECT_RESULT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);

		fill(use(!to)->memory, value, 1, ends[!to].device.side);
		OK(cuStreamSynchronize(gpu.side));
		use(to);
		EXPECT(read_word(ends[to].memory, gpu.side) != value);

		use(0);
		release(held);
		OK(cuStreamSynchronize(stream));
		use(to);
		EXPECT_EQ(read_word(ends[to].memory, gpu.side), value);
	}
}

CASE(across, queued_copy_holds_up_no_other_streams_copy, TWO_DEVICES)
{
	CUdeviceptr held;
	CUstream other;

	open_both(2 * sizeof(uint32_t));
	other = new_stream(CU_STREAM_NON_BLOCKING);
	held = hold(ends[1].stream);
	copy_to(0, 4, 4, ends[1].stream);
	fill(ends[1].memory, 9, 1, other);
	copy_to(0, 0, 4, other);
	OK(cuStreamSynchronize(other));
	release(held);
	EXPECT_EQ(read_word(use(0)->memory, NULL), 9);
}

/* A wait is for the record before it, whatever becomes of the event afterwards. */
static void check_wait(bool whole_context)
{
	CUdeviceptr held;
	CUevent event;

	open_both(sizeof(uint32_t));
	held = hold(use(0)->stream);
	event = new_event(CU_EVENT_DISABLE_TIMING);
	mix(ends[0].memory, 5, ends[0].stream);
	OK(cuEventRecord(event, ends[0].stream));

	use(1);
	OK(whole_context ? cuCtxWaitEvent(gpu.context, event)
			 : cuStreamWaitEvent(ends[1].stream, event, 0));
	OK(cuEventRecord(event, ends[0].device.side));
	OK(cuEventDestroy(event));
	copy_to(1, 0, sizeof(uint32_t), ends[1].stream);
	mix(ends[1].memory, 6, ends[1].stream);
	usleep(DELAY_MS * 1000);
	EXPECT_RESULT(cuStreamQuery(ends[1].stream), CUDA_ERROR_NOT_READY);

	use(0);
	release(held);
	EXPECT_EQ(read_word(use(1)->memory, ends[1].stream), mixed(5, 6));
}

CASE(across, queued_stream_wait_blocks_no_caller, TWO_DEVICES)
{
	check_wait(false);
}

CASE(across, queued_context_wait_blocks_no_caller, TWO_DEVICES | CUDA_13)
{
	check_wait(true);
}

static void wait_for(int waiter, CUevent event)
{
	OK(cuEventRecord(event, ends[!waiter].stream));
	OK(cuStreamWaitEvent(ends[waiter].stream, event, 0));
}

CASE(across, a_wait_orders_pinned_memory, TWO_DEVICES)
{
	uint32_t *pinned;
	CUevent event;

	open_both(sizeof(*pinned));
	OK(cuMemHostAlloc((void **)&pinned, sizeof(*pinned), CU_MEMHOSTALLOC_PORTABLE));
	*pinned = 0;
	delay(use(0)->stream);
	event = new_event(0);
	fill(ends[0].memory, 8, 1, ends[0].stream);
	OK(cuMemcpyDtoHAsync(pinned, ends[0].memory, sizeof(*pinned), ends[0].stream));
	wait_for(1, event);
	OK(cuMemcpyHtoDAsync(use(1)->memory, pinned, sizeof(*pinned), ends[1].stream));
	EXPECT_EQ(read_word(ends[1].memory, ends[1].stream), 8);
}

CASE(across, a_word_goes_back_and_forth_with_one_synchronisation, TWO_DEVICES)
{
	const uint32_t rounds = 24;
	uint32_t expected = 0;
	CUevent events[2];

	open_both(sizeof(expected));
	for (int i = 0; i < 2; i++) {
		use(i);
		events[i] = new_event(CU_EVENT_DISABLE_TIMING);
	}
	for (uint32_t round = 0; round < rounds; round++) {
		int at = (int)round % 2;
		bool pushes = round % 4 < 2;

		mix(use(at)->memory, round, ends[at].stream);
		expected = mixed(expected, round);
		if (pushes)
			copy_to(!at, 0, sizeof(expected), ends[at].stream);
		wait_for(!at, events[at]);
		if (!pushes)
			copy_to(!at, 0, sizeof(expected), ends[!at].stream);
	}
	EXPECT_EQ(read_word(use(rounds % 2)->memory, ends[rounds % 2].stream), expected);
}

CASE(across, the_default_stream_orders_a_copy_with_both_devices, TWO_DEVICES)
{
	open_both(sizeof(uint32_t));
	use(0);
	delay(NULL);
	fill(ends[0].memory, 3, 1, NULL);
	OK(cuMemcpyPeer(use(1)->memory, gpu.context, ends[0].memory, ends[0].device.context, 4));
	fill(use(0)->memory, 4, 1, NULL);
	EXPECT_EQ(read_word(use(1)->memory, NULL), 3);
}

/* The copied word is a flag, for which the other device waits. */
CASE(across, a_copy_does_not_overtake_shared_memory, TWO_DEVICES)
{
	uint32_t *pinned;

	open_both(sizeof(uint32_t));
	OK(cuMemHostAlloc((void **)&pinned, sizeof(*pinned), CU_MEMHOSTALLOC_PORTABLE));
	*pinned = 0;
	for (uint32_t turn = 1, expected = 0; turn < 50; turn++) {
		struct end *first = use(0), *second;

		mix(as_address(pinned), turn, first->stream);
		fill(first->memory, turn, 1, first->stream);
		copy_to(1, 0, sizeof(turn), first->stream);
		second = use(1);
		OK(cuStreamWaitValue32(second->stream, second->memory, turn,
				       CU_STREAM_WAIT_VALUE_EQ));
		mix(as_address(pinned), 2, second->stream);
		OK(cuStreamSynchronize(second->stream));
		expected = mixed(mixed(expected, turn), 2);
		EXPECT_EQ(*pinned, expected);
	}
}

/* The stream is of a third device if there is one. */
CASE(across, any_devices_stream_orders_a_copy, TWO_DEVICES)
{
	uint32_t *pinned, got = 0;
	CUdeviceptr own;
	CUstream stream;
	int count;

	open_both(2 * sizeof(got));
	OK(cuDeviceGetCount(&count));
	open_device(count > 2 ? 2 : 0);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	own = new_word(0);
	OK(cuMemHostAlloc((void **)&pinned, sizeof(got), CU_MEMHOSTALLOC_PORTABLE));
	*pinned = 0;

	delay(stream);
	fill(own, 12, 1, stream);
	OK(cuMemcpyAsync(as_address(pinned), own, sizeof(got), stream));
	OK(cuMemcpyAsync(ends[1].memory, as_address(pinned), sizeof(got), stream));
	OK(cuMemcpyAsync(ends[1].memory + 4, ends[1].memory, sizeof(got), stream));
	OK(cuMemcpyAsync(ends[0].memory, ends[1].memory + 4, sizeof(got), stream));
	OK(cuMemcpyAsync(ends[1].memory, ends[0].memory + 4, sizeof(got), stream));
	OK(cuMemcpyAsync(own, ends[0].memory, sizeof(got), stream));
	mix(own, 1, stream);
	EXPECT_EQ(read_word(own, stream), mixed(12, 1));
	EXPECT_EQ(read_word(ends[1].memory + 4, stream), 12);
	OK(cuMemcpy(as_address(&got), ends[1].memory, sizeof(got)));
	EXPECT_EQ(got, 0);
}

CASE(across, managed_memory_and_arrays_take_part, TWO_DEVICES)
{
	CUDA_ARRAY_DESCRIPTOR shape = { .Width = 1,
					.Format = CU_AD_FORMAT_UNSIGNED_INT32,
					.NumChannels = 1 };
	CUdeviceptr managed;
	uint32_t *word;
	CUarray array;

	open_both(sizeof(*word));
	NEED(MANAGED_MEMORY);
	OK(cuMemAllocManaged(&managed, 2 * sizeof(*word), CU_MEM_ATTACH_GLOBAL));
	word = as_pointer(managed);
	word[0] = 21;
	word[1] = 0;

	OK(cuMemcpyAsync(use(0)->memory, managed, sizeof(*word), ends[0].stream));
	mix(ends[0].memory, 1, ends[0].stream);
	OK(cuMemcpyAsync(managed + sizeof(*word), ends[0].memory, sizeof(*word), ends[0].stream));
	OK(cuStreamSynchronize(ends[0].stream));
	EXPECT_EQ(word[1], mixed(21, 1));

	OK(cuArrayCreate(&array, &shape));
	OK(cuMemcpyDtoA(array, 0, managed, sizeof(*word)));
	OK(cuMemcpyAtoD(ends[1].memory, array, 0, sizeof(*word)));
	EXPECT_RESULT(cuMemcpyDtoA(array, 4, managed, sizeof(*word)), CUDA_ERROR_INVALID_VALUE);
	OK(cuCtxSynchronize());
	EXPECT_EQ(read_word(use(1)->memory, NULL), 21);
}

CASE(across, arrays_of_two_devices_are_copied, TWO_DEVICES)
{
	CUDA_ARRAY_DESCRIPTOR shape = { 8, 4, CU_AD_FORMAT_UNSIGNED_INT8, 1 };
	CUDA_MEMCPY2D upload = { .srcMemoryType = CU_MEMORYTYPE_HOST,
				 .srcPitch = 8,
				 .dstMemoryType = CU_MEMORYTYPE_ARRAY,
				 .WidthInBytes = 8,
				 .Height = 4 };
	CUDA_MEMCPY3D_PEER between = { .srcMemoryType = CU_MEMORYTYPE_ARRAY,
				       .srcY = 3,
				       .dstMemoryType = CU_MEMORYTYPE_ARRAY,
				       .WidthInBytes = 8,
				       .Height = 1,
				       .Depth = 1 };
	char sent[4][8], got[8];

	open_both(sizeof(uint32_t));
	randomize(sent, sizeof(sent), 3);
	between.srcContext = use(0)->device.context;
	OK(cuArrayCreate(&between.srcArray, &shape));
	between.dstContext = use(1)->device.context;
	OK(cuArrayCreate(&between.dstArray, &shape));

	upload.srcHost = sent;
	upload.dstArray = between.srcArray;
	OK(cuMemcpy2D(&upload));
	OK(cuMemcpy3DPeer(&between));
	OK(cuMemcpyAtoH(got, between.dstArray, 0, sizeof(got)));
	EXPECT_BYTES(got, sent[3], sizeof(got));
}

CASE(across, pooled_memory_takes_part, TWO_DEVICES)
{
	CUdeviceptr pooled;

	open_both(sizeof(uint32_t));
	NEED(MEMORY_POOLS_SUPPORTED);
	OK(cuMemAllocAsync(&pooled, sizeof(uint32_t), ends[1].stream));
	fill(pooled, 6, 1, ends[1].stream);
	wait_for(0, new_event(0));
	OK(cuMemcpyPeerAsync(use(0)->memory, gpu.context, pooled, ends[1].device.context, 4,
			     ends[0].stream));
	wait_for(1, new_event(0));
	OK(cuMemFreeAsync(pooled, ends[1].stream));
	EXPECT_EQ(read_word(ends[0].memory, ends[0].stream), 6);
}

#define SENDERS 12
#define SLICE (256 * KIB)

/* More streams than a driver has queues, so that they share. */
static void *send_slices(void *argument)
{
	size_t index = (uintptr_t)argument;
	int from = (int)index % 2;
	CUstream streams[2];
	CUevent event;

	OK(cuCtxSetCurrent(ends[from].device.context));
	event = new_event(CU_EVENT_DISABLE_TIMING);
	for (int round = 1; round <= 8; round++) {
		for (int i = 0; i < 2; i++) {
			OK(cuCtxSetCurrent(ends[i ? from : !from].device.context));
			streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
		}
		OK(cuMemsetD8Async(ends[from].memory + index * SLICE, index + round, SLICE,
				   streams[1]));
		copy_to(!from, index * SLICE, SLICE / 2, streams[1]);
		OK(cuEventRecord(event, streams[1]));
		OK(cuStreamWaitEvent(streams[0], event, 0));
		copy_to(!from, index * SLICE + SLICE / 2, SLICE / 2, streams[0]);
		OK(cuStreamDestroy(streams[1]));
		OK(cuStreamSynchronize(streams[0]));
		OK(cuStreamDestroy(streams[0]));
	}
	return NULL;
}

CASE(across, threads_copy_both_ways_at_once, TWO_DEVICES)
{
	char *expected = host_alloc(PAGEABLE, SENDERS * SLICE);
	pthread_t threads[SENDERS];

	open_both(SENDERS * SLICE);
	for (size_t i = 0; i < SENDERS; i++)
		threads[i] = start_thread(send_slices, (void *)i);
	for (size_t i = 0; i < SENDERS; i++) {
		join_thread(threads[i]);
		memset(expected + i * SLICE, (int)i + 8, SLICE);
	}
	expect_holds(0, expected, SENDERS * SLICE);
	expect_holds(1, expected, SENDERS * SLICE);
}
