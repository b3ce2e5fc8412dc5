// SPDX-License-Identifier: MIT
/* Managed memory. */
#include "tests/apps/conformance/graphs.h"

#define CELLS 40
#define ATTRIBUTE(name) CU_MEM_RANGE_ATTRIBUTE_##name

CASE(managed, attributes_say_what_works_remotely, VGPU_ONLY)
{
	open_device(0);
	EXPECT(device_attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY));
	EXPECT(device_attribute(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY));
	EXPECT(device_attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS));
	EXPECT(!device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS));
	EXPECT(!device_attribute(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED));
	EXPECT(!device_attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM));
}

CASE(managed, linked_structures_work, 0)
{
	struct cell *first = NULL;

	open_device(0);
	for (int i = 0; i < CELLS; i++) {
		struct cell *cell = (struct cell *)new_managed(sizeof(*cell));

		*cell = (struct cell){ first, 1 };
		first = cell;
	}
	for (uint32_t left = CELLS; left > CELLS - 3; left--) {
		struct cell *second = first->next;
		uint32_t count = 0;

		OK(launch_one(graph_kernel("sum_cells"), NULL, (void *[]){ &first }));
		OK(cuCtxSynchronize());
		for (struct cell *cell = first; cell; cell = cell->next) {
			EXPECT_EQ(cell->value, ++count);
			cell->value = 1;
		}
		EXPECT_EQ(count, left);
		OK(cuMemFree(as_address(first)));
		first = second;
	}
}

static void expect_seen(uint32_t *managed, uint32_t value)
{
	*managed = value;
	mix(as_address(managed), 2, gpu.side);
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*managed, mixed(value, 2));
}

CASE(managed, freed_addresses_can_be_used_again, 0)
{
	open_device(0);
	for (size_t i = 0; i < 6; i++) {
		size_t count = 1 + i % 3 * 5000;
		uint32_t *words = new_managed(count * sizeof(*words));

		expect_seen(&words[count / 2], 0);
		expect_seen(&words[count - 1], 0);
		OK(cuMemFree(as_address(words)));
	}
}

CASE(managed, is_copied_and_set_like_device_memory, 0)
{
	uint32_t *managed, *other, *pinned, value = 3;
	CUdeviceptr word;

	open_device(0);
	managed = new_managed(sizeof(*managed));
	other = new_managed(sizeof(*other));
	pinned = host_alloc(PINNED, sizeof(*pinned));
	word = new_word(0);

	*managed = 2;
	OK(cuMemcpy(as_address(other), as_address(managed), sizeof(value)));
	OK(cuCtxSynchronize());
	EXPECT_EQ(*other, 2);
	OK(cuMemcpyHtoD(as_address(managed), &value, sizeof(value)));
	OK(cuCtxSynchronize());
	EXPECT_EQ(*managed, 3);

	*managed = 4;
	OK(cuMemcpyAsync(as_address(pinned), as_address(managed), sizeof(value), gpu.side));
	OK(cuMemcpyAsync(word, as_address(managed), sizeof(value), gpu.side));
	OK(cuMemsetD32Async(as_address(managed), 3, 1, gpu.side));
	EXPECT_EQ(read_word(word, gpu.side), 4);
	EXPECT_EQ(*pinned, 4);
	EXPECT_EQ(*managed, 3);
}

/* Neither of these runs a kernel, so the memory is still the host's to write. */
CASE(managed, may_change_after_a_captured_or_refused_launch, 0)
{
	CUgraphExec executable;
	uint32_t *managed;
	CUstream stream;

	open_device(0);
	managed = new_managed(sizeof(*managed));
	stream = begin_capture();
	mix(as_address(managed), 2, stream);
	executable = instantiate(end_capture(stream));
	*managed = 5;
	run_executable(executable);
	EXPECT_EQ(*managed, mixed(5, 2));

	EXPECT_ERROR(cuLaunchKernel(gpu.mix, 1, 1, 1, 2048, 1, 1, 0, NULL,
				    mix_node(as_address(managed), 2)->kernelParams, NULL));
	expect_seen(managed, 6);
}

static void *launch_elsewhere(void *word)
{
	OK(cuCtxSetCurrent(gpu.context));
	mix(as_address(word), 2, NULL);
	return NULL;
}

CASE(managed, may_change_after_another_threads_launch, 0)
{
	uint32_t *managed;

	open_device(0);
	managed = new_managed(sizeof(*managed));
	expect_seen(managed, 5);
	join_thread(start_thread(launch_elsewhere, (void *)new_word(0)));
	expect_seen(managed, 6);
}

CASE(managed, host_function_takes_its_turn, 0)
{
	uint32_t *managed;
	CUstream stream;

	open_device(0);
	managed = new_managed(sizeof(*managed));
	*managed = 1;
	stream = begin_capture();
	mix(as_address(managed), 2, stream);
	OK(cuLaunchHostFunc(stream, mix_box, new_box(managed, 3)));
	mix(as_address(managed), 4, stream);
	run_graph(end_capture(stream));
	EXPECT_EQ(*managed, mixed(mixed(mixed(1, 2), 3), 4));
}

CASE(managed, attached_memory_is_free_of_other_streams, 0)
{
	CUdeviceptr held;
	uint32_t *managed;

	open_device(0);
	managed = new_managed(sizeof(*managed));
	OK(cuStreamAttachMemAsync(gpu.side, as_address(managed), 0, CU_MEM_ATTACH_SINGLE));
	OK(cuStreamSynchronize(gpu.side));
	held = hold(new_stream(CU_STREAM_NON_BLOCKING));
	expect_seen(managed, 5);
	release(held);
}

static void check_variable(uint32_t *tally, size_t size, CUfunction doubler)
{
	EXPECT_EQ(size, sizeof(*tally));
	EXPECT_EQ(*tally, FIRST_TALLY);
	for (uint32_t i = 0; i < 3; i++) {
		*tally = i;
		OK(launch_one(doubler, NULL, NULL));
		OK(cuCtxSynchronize());
		EXPECT_EQ(*tally, 2 * i);
	}
}

CASE(managed, variable_of_a_module, 0)
{
	CUdeviceptr tally;
	size_t size;

	open_device(0);
	OK(cuModuleGetGlobal(&tally, &size, graph_module(), "tally"));
	check_variable(as_pointer(tally), size, graph_kernel("double_tally"));
	OK(cuModuleUnload(graph_module()));
	expect_usable();
}

CASE(managed, variable_of_a_library, 0)
{
	open_device(0);
	for (int round = 0; round < 2; round++) {
		CUlibrary library;
		CUdeviceptr tally;
		CUkernel doubler;
		size_t size;

		OK(cuLibraryLoadData(&library, image_graph_kernels, NULL, NULL, 0, NULL, NULL, 0));
		OK(cuLibraryGetManaged(&tally, &size, library, "tally"));
		OK(cuLibraryGetKernel(&doubler, library, "double_tally"));
		check_variable(as_pointer(tally), size, (CUfunction)doubler);
		OK(cuLibraryUnload(library));
	}
}

static CUmemLocation this_device(void)
{
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.ordinal };
}

static int range_attribute(CUmem_range_attribute attribute, CUdeviceptr start)
{
	int value;

	OK(cuMemRangeGetAttribute(&value, sizeof(value), attribute, start, MIB));
	return value;
}

static void check_hints(void)
{
	CUmem_range_attribute attributes[] = { ATTRIBUTE(PREFERRED_LOCATION),
					       ATTRIBUTE(PREFERRED_LOCATION_ID),
					       ATTRIBUTE(ACCESSED_BY) };
	CUdeviceptr managed = as_address(new_managed(MIB));
	int location, id, users[2];

	OK(cuMemAdvise(managed, MIB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, this_device()));
	OK(cuMemAdvise(managed, MIB, CU_MEM_ADVISE_SET_ACCESSED_BY, this_device()));
	OK(cuMemRangeGetAttributes((void *[]){ &location, &id, users },
				   (size_t[]){ sizeof(location), sizeof(id), sizeof(users) },
				   attributes, ARRAY_SIZE(attributes), managed, MIB));
	EXPECT(location == gpu.ordinal && id == gpu.ordinal);
	EXPECT(users[0] == gpu.ordinal && users[1] == CU_DEVICE_INVALID);

	EXPECT_EQ(range_attribute(ATTRIBUTE(READ_MOSTLY), managed), 0);
	OK(cuMemAdvise(managed, MIB, CU_MEM_ADVISE_SET_READ_MOSTLY, this_device()));
	EXPECT_EQ(range_attribute(ATTRIBUTE(READ_MOSTLY), managed), 1);

	*(uint32_t *)as_pointer(managed) = 5;
	OK(cuMemPrefetchAsync(managed, MIB, this_device(), 0, gpu.side));
	EXPECT_EQ(read_word(managed, gpu.side), 5);
	EXPECT_EQ(range_attribute(ATTRIBUTE(LAST_PREFETCH_LOCATION), managed), gpu.ordinal);
}

CASE(managed, hints_are_remembered, 0)
{
	open_device(0);
	check_hints();
}

CASE(managed, hints_name_the_callers_ordinals, TWO_DEVICES)
{
	open_device(1);
	check_hints();
}

CASE(managed, batches_prefetch_and_discard, 0)
{
	CUmemLocation places[2] = { { .type = CU_MEM_LOCATION_TYPE_HOST } };
	size_t sizes[] = { MIB, MIB, MIB }, firsts[] = { 0, 2 };
	CUdeviceptr ranges[3];

	open_device(0);
	places[1] = this_device();
	for (int i = 0; i < 3; i++)
		ranges[i] = as_address(new_managed(MIB));
	OK(cuMemPrefetchBatchAsync(ranges, sizes, 3, places, firsts, 2, 0, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(range_attribute(ATTRIBUTE(LAST_PREFETCH_LOCATION), ranges[i]),
			  i < 2 ? CU_DEVICE_CPU : gpu.ordinal);

	*(uint32_t *)as_pointer(ranges[2]) = 5;
	OK(cuMemDiscardBatchAsync(ranges, sizes, 2, 0, gpu.side));
	OK(cuMemDiscardAndPrefetchBatchAsync(ranges, sizes, 1, &places[1], firsts, 1, 0, gpu.side));
	EXPECT_EQ(read_word(ranges[2], gpu.side), 5);
	EXPECT_EQ(range_attribute(ATTRIBUTE(LAST_PREFETCH_LOCATION), ranges[0]), gpu.ordinal);
	expect_seen(as_pointer(ranges[0]), 6);
}

#define INVALID(call) EXPECT_RESULT(call, CUDA_ERROR_INVALID_VALUE)

CASE(managed, bad_arguments_are_refused, 0)
{
	CUdeviceptr managed, plain;
	size_t size = KIB;
	int value;

	open_device(0);
	managed = as_address(new_managed(KIB));
	plain = device_alloc(KIB);
	INVALID(cuMemAllocManaged(&(CUdeviceptr){ 0 }, 0, CU_MEM_ATTACH_GLOBAL));
	INVALID(cuMemAllocManaged(&(CUdeviceptr){ 0 }, KIB, 0));
	INVALID(cuMemAllocManaged(&(CUdeviceptr){ 0 }, KIB, CU_MEM_ATTACH_SINGLE));
	INVALID(cuMemAllocManaged(NULL, KIB, CU_MEM_ATTACH_GLOBAL));
	INVALID(cuStreamAttachMemAsync(gpu.side, plain, 0, CU_MEM_ATTACH_SINGLE));
	INVALID(cuStreamAttachMemAsync(gpu.side, managed, 0, 99));
	INVALID(cuMemAdvise(plain, KIB, CU_MEM_ADVISE_SET_READ_MOSTLY, this_device()));
	INVALID(cuMemAdvise(managed, KIB, 99, this_device()));
	INVALID(cuMemPrefetchAsync(plain, KIB, this_device(), 0, gpu.side));
	INVALID(cuMemDiscardBatchAsync(&plain, &size, 1, 0, gpu.side));
	INVALID(cuMemRangeGetAttribute(&value, sizeof(value), ATTRIBUTE(READ_MOSTLY), plain, KIB));
	INVALID(cuMemRangeGetAttribute(&value, 2, ATTRIBUTE(READ_MOSTLY), managed, KIB));
	expect_seen(as_pointer(managed), 5);
}
