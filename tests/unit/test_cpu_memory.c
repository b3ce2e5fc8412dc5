// SPDX-License-Identifier: MIT
/* The CPU device's kinds of memory, and who may touch them. */
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpu_rig.h"

#define GRAIN (2 * MIB)

static const CUmemAccessDesc read_write = { { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
					    CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

static void assert_kernel_faults(CUdeviceptr address)
{
	rig_append(rig_stream, address, 1);
	FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(rig_stream));
}

static void the_host_cannot_read_device_memory(void **state)
{
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(write(ends[1], (void *)rig_new_word(), 1), -1);
	assert_int_equal(errno, EFAULT);
	close(ends[0]);
	close(ends[1]);
}

static void a_kernel_cannot_use_pageable_memory(void **state)
{
	static uint32_t word;

	OK(cuMemHostRegister(&word, sizeof(word), 0));
	rig_append(rig_stream, (uintptr_t)&word, 4);
	OK(cuMemHostUnregister(&word));
	assert_int_equal(word, 4);
	assert_kernel_faults((uintptr_t)&word);
}

static void a_kernel_cannot_overrun_into_the_next_allocation(void **state)
{
	CUdeviceptr first, second;

	OK(cuMemAlloc(&first, 4096));
	OK(cuMemAlloc(&second, 4096));
	FAILS(INVALID_VALUE, cuMemsetD8(first + 1, 0, 4096));
	assert_kernel_faults(first + 4096);
}

static void freed_memory_is_gone(void **state)
{
	CUdeviceptr address = rig_new_word();
	uint32_t word;

	OK(cuMemFree(address));
	FAILS(INVALID_VALUE, cuMemFree(address));
	FAILS(INVALID_VALUE, cuMemcpy((uintptr_t)&word, address, sizeof(word)));
	assert_kernel_faults(address);
}

static void random_allocations_start_zeroed_and_stay_apart(void **state)
{
	struct {
		CUdeviceptr address;
		size_t words;
	} blocks[32] = { 0 };
	unsigned int seed = 1;
	size_t before, after;

	OK(cuMemGetInfo(&before, NULL));
	for (int step = 0; step < 1000; step++) {
		uint32_t i = rand_r(&seed) % ARRAY_SIZE(blocks);

		if (blocks[i].address) {
			assert_int_equal(rig_read(blocks[i].address), i + 1);
			assert_int_equal(rig_read(blocks[i].address + 4 * (blocks[i].words - 1)),
					 i + 1);
			OK(cuMemFree(blocks[i].address));
		}
		blocks[i].words = 1 + rand_r(&seed) % 10000;
		OK(cuMemAlloc(&blocks[i].address, 4 * blocks[i].words));
		assert_int_equal(rig_read(blocks[i].address + 4 * (blocks[i].words / 2)), 0);
		OK(cuMemsetD32(blocks[i].address, i + 1, blocks[i].words));
	}
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		OK(cuMemFree(blocks[i].address));
	OK(cuMemGetInfo(&after, NULL));
	assert_int_equal(after, before);
	FAILS(OUT_OF_MEMORY, cuMemAlloc(&blocks[0].address, after + 1));
}

static void a_peer_needs_access_for_kernels_but_not_for_copies(void **state)
{
	CUdeviceptr own = rig_new_word(), far;
	CUcontext peer;

	OK(cuCtxCreate(&peer, NULL, 0, 1));
	far = rig_new_word();
	OK(cuCtxPopCurrent(NULL));
	OK(cuMemsetD32(own, 4, 1));
	OK(cuMemcpyPeer(far, peer, own, rig_context, 4));
	assert_int_equal(rig_read(far), 4);
	OK(cuCtxEnablePeerAccess(peer, 0));
	FAILS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(peer, 0));
	rig_append(rig_stream, far, 2);
	assert_int_equal(rig_read(far), 42);
	OK(cuCtxDisablePeerAccess(peer));
	assert_kernel_faults(far);
	OK(cuCtxDestroy(peer));
}

static int range_attribute(CUmem_range_attribute attribute, CUdeviceptr address, size_t size)
{
	int value;

	OK(cuMemRangeGetAttribute(&value, sizeof(value), attribute, address, size));
	return value;
}

static void managed_memory_is_shared_and_remembers_advice(void **state)
{
	size_t page = 4096, start = 0;
	CUdeviceptr address;

	OK(cuMemAllocManaged(&address, 2 * page, CU_MEM_ATTACH_GLOBAL));
	*(uint32_t *)address = 4;
	rig_append(rig_stream, address, 2);
	OK(cuStreamSynchronize(rig_stream));
	assert_int_equal(*(uint32_t *)address, 42);

	OK(cuMemAdvise(address, page, CU_MEM_ADVISE_SET_READ_MOSTLY, ON_DEVICE(0)));
	OK(cuMemAdvise(address, page, CU_MEM_ADVISE_SET_ACCESSED_BY, ON_DEVICE(1)));
	OK(cuMemPrefetchBatchAsync(&address, &page, 1, &ON_DEVICE(1), &start, 1, 0, rig_stream));
	assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, address, page), 1);
	assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, address, page + 1), 0);
	assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, address, page), 1);
	assert_int_equal(
		range_attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, address, page), 1);
	assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, address, page),
			 CU_DEVICE_INVALID);
	FAILS(INVALID_VALUE, cuMemPrefetchAsync(rig_new_word(), 4, ON_DEVICE(0), 0, rig_stream));
}

static cuuint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute)
{
	cuuint64_t value;

	OK(cuMemPoolGetAttribute(pool, attribute, &value));
	return value;
}

static void a_pool_frees_in_stream_order_and_keeps_accounts(void **state)
{
	CUmemPoolProps properties = { CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_DEVICE(0),
				      .maxSize = 3 * MIB };
	_Atomic uint32_t *gate = rig_hold(rig_stream), *word = rig_new_pinned_word();
	CUdeviceptr address, second;
	CUmemoryPool pool;

	OK(cuMemPoolCreate(&pool, &properties));
	OK(cuMemAllocFromPoolAsync(&address, 2 * MIB, pool, rig_stream));
	FAILS(OUT_OF_MEMORY, cuMemAllocFromPoolAsync(&second, 2 * MIB, pool, rig_stream));
	assert_int_equal(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 2 * MIB);
	rig_append(rig_stream, address, 7);
	OK(cuMemcpyDtoHAsync((void *)word, address, 4, rig_stream));
	OK(cuMemFreeAsync(address, rig_stream));
	FAILS(INVALID_VALUE, cuMemFreeAsync(address, rig_stream));
	assert_int_equal(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 2 * MIB);
	*gate = 1;
	OK(cuStreamSynchronize(rig_stream));
	assert_int_equal(*word, 7);
	assert_int_equal(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
	assert_int_equal(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 2 * MIB);
	OK(cuMemPoolDestroy(pool));
	assert_kernel_faults(address);
}

static void another_devices_pool_needs_access(void **state)
{
	CUmemAccessDesc none = { .location = ON_DEVICE(0) };
	CUdeviceptr address;
	CUmemoryPool pool;

	OK(cuDeviceGetDefaultMemPool(&pool, 1));
	FAILS(INVALID_VALUE, cuMemPoolDestroy(pool));
	OK(cuMemAllocFromPoolAsync(&address, 4, pool, rig_stream));
	OK(cuMemPoolSetAccess(pool, &read_write, 1));
	rig_append(rig_stream, address, 3);
	assert_int_equal(rig_read(address), 3);
	OK(cuMemPoolSetAccess(pool, &none, 1));
	assert_kernel_faults(address);
}

static void mappings_alias_join_up_and_obey_their_access(void **state)
{
	CUmemAllocationProp properties = { CU_MEM_ALLOCATION_TYPE_PINNED,
					   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
					   .location = ON_DEVICE(0) };
	CUmemAccessDesc read_only = { ON_DEVICE(0), CU_MEM_ACCESS_FLAGS_PROT_READ };
	CUmemGenericAllocationHandle handle, imported;
	CUdeviceptr base;
	int fd;

	OK(cuMemAddressReserve(&base, 3 * GRAIN, 0, 0, 0));
	OK(cuMemCreate(&handle, GRAIN, &properties, 0));
	OK(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
	OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd,
					  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
	close(fd);
	OK(cuMemMap(base, GRAIN, 0, handle, 0));
	FAILS(INVALID_VALUE, cuMemMap(base, GRAIN, 0, imported, 0));
	OK(cuMemMap(base + GRAIN, GRAIN, 0, imported, 0));
	OK(cuMemRelease(handle));
	OK(cuMemRelease(imported));
	FAILS(INVALID_VALUE, cuMemsetD32(base, 0, 1));

	OK(cuMemSetAccess(base, 2 * GRAIN, &read_write, 1));
	OK(cuMemsetD32Async(base + GRAIN - 4, 4, 2, rig_stream));
	FAILS(INVALID_VALUE, cuMemsetD32(base + 2 * GRAIN - 4, 4, 2));
	rig_append(rig_stream, base, 2);
	assert_int_equal(rig_read(base + GRAIN), 42);
	OK(cuMemSetAccess(base, GRAIN, &read_only, 1));
	assert_kernel_faults(base);

	FAILS(INVALID_VALUE, cuMemAddressFree(base, 3 * GRAIN));
	FAILS(INVALID_VALUE, cuMemUnmap(base, GRAIN / 2));
	OK(cuMemUnmap(base, 2 * GRAIN));
	OK(cuMemAddressFree(base, 3 * GRAIN));
}

static uint32_t fetch(CUtexObject texture, uint32_t index)
{
	CUdeviceptr word = rig_new_word();

	OK(cuMemsetD32Async(word, index, 1, rig_stream));
	OK(rig_launch("fetch", rig_stream, word, texture));
	return rig_read(word);
}

static void textures_and_surfaces_see_their_array(void **state)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = { 4, 0,
					  0, CU_AD_FORMAT_UNSIGNED_INT32,
					  1, CUDA_ARRAY3D_SURFACE_LDST };
	CUDA_RESOURCE_DESC resource = { .resType = CU_RESOURCE_TYPE_ARRAY };
	CUDA_TEXTURE_DESC sampler = { .flags = CU_TRSF_READ_AS_INTEGER };
	uint32_t values[] = { 10, 11, 12, 13 };
	CUdeviceptr word = rig_new_word();
	CUsurfObject surface;
	CUtexObject texture;
	CUarray array;

	OK(cuArray3DCreate(&array, &shape));
	OK(cuMemcpyHtoAAsync(array, 0, values, sizeof(values), rig_stream));
	FAILS(INVALID_VALUE, cuMemcpyHtoA(array, 4, values, sizeof(values)));
	resource.res.array.hArray = array;
	OK(cuTexObjectCreate(&texture, &resource, &sampler, NULL));
	assert_int_equal(fetch(texture, 2), 12);

	OK(cuSurfObjectCreate(&surface, &resource));
	rig_append(rig_stream, word, 5);
	OK(rig_launch("store", rig_stream, word, surface));
	OK(cuStreamSynchronize(rig_stream));
	OK(cuMemcpyAtoH(values, array, 0, sizeof(values)));
	assert_int_equal(values[0], 5);

	sampler.filterMode = CU_TR_FILTER_MODE_LINEAR;
	FAILS(INVALID_VALUE, cuTexObjectCreate(&surface, &resource, &sampler, NULL));
	OK(cuArrayDestroy(array));
	OK(rig_launch("fetch", rig_stream, word, texture));
	FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(rig_stream));
}

static void a_destroyed_texture_serves_earlier_launches(void **state)
{
	CUdeviceptr texel = rig_new_word(), word = rig_new_word();
	CUDA_RESOURCE_DESC resource = {
		CU_RESOURCE_TYPE_LINEAR, .res.linear = { texel, CU_AD_FORMAT_UNSIGNED_INT32, 1, 4 }
	};
	_Atomic uint32_t *gate = rig_hold(rig_stream);
	CUtexObject texture;

	OK(cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){ 0 }, NULL));
	rig_append(rig_stream, texel, 6);
	OK(rig_launch("fetch", rig_stream, word, texture));
	OK(cuTexObjectDestroy(texture));
	FAILS(INVALID_VALUE, cuTexObjectDestroy(texture));
	*gate = 1;
	assert_int_equal(rig_read(word), 6);
}

static void a_view_picks_a_mipmap_level(void **state)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = { 4, 0, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0 };
	CUDA_RESOURCE_VIEW_DESC view = { .width = 4, .firstMipmapLevel = 1, .lastMipmapLevel = 2 };
	CUDA_RESOURCE_DESC resource = { .resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY };
	CUmipmappedArray *mipmap = &resource.res.mipmap.hMipmappedArray;
	CUDA_TEXTURE_DESC sampler = { .flags = CU_TRSF_READ_AS_INTEGER };
	uint32_t values[] = { 20, 21 };
	CUtexObject texture;
	CUarray level;

	OK(cuMipmappedArrayCreate(mipmap, &shape, 9));
	FAILS(INVALID_VALUE, cuMipmappedArrayGetLevel(&level, *mipmap, 3));
	OK(cuMipmappedArrayGetLevel(&level, *mipmap, 1));
	OK(cuMemcpyHtoAAsync(level, 0, values, sizeof(values), rig_stream));
	OK(cuTexObjectCreate(&texture, &resource, &sampler, &view));
	assert_int_equal(fetch(texture, 1), 21);
	OK(cuMipmappedArrayDestroy(*mipmap));
	FAILS(INVALID_HANDLE, cuArray3DGetDescriptor(&shape, level));
}

static void a_batch_copies_a_box_out_of_an_array(void **state)
{
	CUDA_ARRAY3D_DESCRIPTOR shape = { 2, 2, 2, CU_AD_FORMAT_UNSIGNED_INT16, 1, 0 };
	uint16_t values[] = { 0, 1, 2, 3, 4, 5, 6, 7 }, column[2];
	CUDA_MEMCPY3D_BATCH_OP in = { .extent = { 2, 2, 2 },
				      .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM },
			       out = in;

	in.src = (CUmemcpy3DOperand){ CU_MEMCPY_OPERAND_TYPE_POINTER,
				      .op.ptr.ptr = (uintptr_t)values };
	in.dst.type = CU_MEMCPY_OPERAND_TYPE_ARRAY;
	OK(cuArray3DCreate(&in.dst.op.array.array, &shape));
	out.src = in.dst;
	out.src.op.array.offset = (CUoffset3D){ 1, 1, 0 };
	out.dst = (CUmemcpy3DOperand){ CU_MEMCPY_OPERAND_TYPE_POINTER,
				       .op.ptr.ptr = (uintptr_t)column };
	out.extent = (CUextent3D){ 1, 1, 2 };
	OK(cuMemcpy3DBatchAsync(1, &in, 0, rig_stream));
	OK(cuMemcpy3DBatchAsync(1, &out, 0, rig_stream));
	OK(cuStreamSynchronize(rig_stream));
	assert_int_equal(column[0], 3);
	assert_int_equal(column[1], 7);
}

static CUdeviceptr device_malloc(size_t size)
{
	void *word = (void *)rig_new_pinned_word();

	OK(rig_launch("allocate", rig_stream, (uintptr_t)word, size));
	OK(cuStreamSynchronize(rig_stream));
	return *(CUdeviceptr *)word;
}

static void the_heap_has_the_size_of_its_limit(void **state)
{
	CUdeviceptr block;

	OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, MIB));
	block = device_malloc(MIB / 2 + 1);
	rig_append(rig_stream, block, 8);
	assert_int_equal(rig_read(block), 8);
	assert_int_equal(device_malloc(MIB / 2), 0);
	FAILS(INVALID_VALUE, cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2 * MIB));
}

struct exports {
	CUipcMemHandle memory;
	CUipcEventHandle event;
};

/* The other process of the next test. It talks on its standard input and output. */
static int import(void)
{
	struct exports exports;
	CUdeviceptr word, again;
	CUipcMemHandle forged;
	CUevent event;

	rig_set_up(NULL);
	assert_int_equal(read(STDIN_FILENO, &exports, sizeof(exports)), sizeof(exports));
	forged = exports.memory;
	forged.reserved[20] ^= 1;
	FAILS(INVALID_HANDLE, cuIpcOpenMemHandle(&word, forged, 0));
	OK(cuIpcOpenMemHandle(&word, exports.memory, 0));
	OK(cuIpcOpenMemHandle(&again, exports.memory, 0));
	assert_int_equal(again, word);
	OK(cuIpcCloseMemHandle(again));
	OK(cuIpcOpenEventHandle(&event, exports.event));
	FAILS(NOT_READY, cuEventQuery(event));
	OK(cuStreamWaitEvent(rig_stream, event, 0));
	rig_append(rig_stream, word, 3);
	rig_settle();
	assert_int_equal(write(STDOUT_FILENO, "", 1), 1);
	return cuIpcCloseMemHandle(word);
}

static void processes_share_memory_and_events(void **state)
{
	CUdeviceptr word = rig_new_word(), own;
	int down[2], up[2], status;
	struct exports exports;
	_Atomic uint32_t *gate;
	CUevent event;
	pid_t child;
	char ready;

	rig_append(rig_stream, word, 1);
	OK(cuIpcGetMemHandle(&exports.memory, word));
	FAILS(INVALID_CONTEXT, cuIpcOpenMemHandle(&own, exports.memory, 0));
	OK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
	OK(cuIpcGetEventHandle(&exports.event, event));
	gate = rig_hold(rig_stream);
	rig_append(rig_stream, word, 2);
	OK(cuEventRecord(event, rig_stream));

	assert_int_equal(pipe(down), 0);
	assert_int_equal(pipe(up), 0);
	child = fork();
	if (!child) {
		dup2(down[0], STDIN_FILENO);
		dup2(up[1], STDOUT_FILENO);
		_exit(execl("/proc/self/exe", "importer", "import", NULL));
	}
	close(up[1]);
	assert_int_equal(write(down[1], &exports, sizeof(exports)), sizeof(exports));
	assert_int_equal(read(up[0], &ready, 1), 1);
	*gate = 1;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_int_equal(rig_read(word), 123);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		TEST(the_host_cannot_read_device_memory),
		TEST(a_kernel_cannot_use_pageable_memory),
		TEST(a_kernel_cannot_overrun_into_the_next_allocation),
		TEST(freed_memory_is_gone),
		TEST(random_allocations_start_zeroed_and_stay_apart),
		TEST(a_peer_needs_access_for_kernels_but_not_for_copies),
		TEST(managed_memory_is_shared_and_remembers_advice),
		TEST(a_pool_frees_in_stream_order_and_keeps_accounts),
		TEST(another_devices_pool_needs_access),
		TEST(mappings_alias_join_up_and_obey_their_access),
		TEST(textures_and_surfaces_see_their_array),
		TEST(a_destroyed_texture_serves_earlier_launches),
		TEST(a_view_picks_a_mipmap_level),
		TEST(a_batch_copies_a_box_out_of_an_array),
		TEST(the_heap_has_the_size_of_its_limit),
		TEST(processes_share_memory_and_events),
	};

	return count > 1 ? import() : cmocka_run_group_tests(tests, NULL, NULL);
}
