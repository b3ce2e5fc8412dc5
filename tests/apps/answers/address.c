// SPDX-License-Identifier: MIT
/* Where each allocator's addresses land, left alone and behind the worker's fence. */
#include <sys/mman.h>

#include "answers.h"
#include "api/slice.h"
#include "tools/vgpud/worker/driver/fence.h"
#include "tools/vgpud/worker/transport/session.h"

#define SIZE (2 * MIB)
#define LOCAL                                                                                      \
	{                                                                                          \
		.type = CU_MEM_LOCATION_TYPE_DEVICE                                                \
	}

static struct slices slices;

void session_abort(const char *reason)
{
	fail("%s", reason);
}

static void note_place(const char *topic, const char *allocator, CUdeviceptr address)
{
	const char *region = address < WIDE_REGION.start ? "below" : "above";

	answer(topic, allocator, slices_have_on_device(&slices, address) ? "slice" : region, NULL);
	figure(topic, allocator, address);
}

static CUdeviceptr allocate_in_graph(void)
{
	CUDA_MEM_ALLOC_NODE_PARAMS parameters = {
		.poolProps = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = LOCAL },
		.bytesize = SIZE
	};
	CUgraphNode node;
	CUgraph graph;

	OK(cuGraphCreate(&graph, 0));
	OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
	return parameters.dptr;
}

static void note_places(const char *topic)
{
	CUmemPoolProps properties = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
				      .location = LOCAL };
	CUdeviceptr address;
	CUmemoryPool pool;
	size_t size;

	open_device(0);
	note_place(topic, "small", device_alloc(KIB));
	note_place(topic, "large", device_alloc(GIB));
	note_place(topic, "pinned", as_address(host_alloc(PINNED, SIZE)));
	OK(cuMemAllocPitch(&address, &size, KIB, KIB, 4));
	note_place(topic, "pitched", address);
	OK(cuMemAllocManaged(&address, SIZE, CU_MEM_ATTACH_GLOBAL));
	note_place(topic, "managed", address);
	OK(cuModuleGetGlobal(&address, &size, gpu.module, "primes"));
	note_place(topic, "variable", address);
	OK(cuMemAddressReserve(&address, SIZE, 0, 0, 0));
	note_place(topic, "reserved", address);
	OK(cuMemAddressReserve(&address, 128 * GIB, 0, 0, 0));
	note_place(topic, "reserved_large", address);
	OK(cuMemAllocAsync(&address, SIZE, gpu.side));
	note_place(topic, "default_pool", address);
	OK(cuMemPoolCreate(&pool, &properties));
	OK(cuMemAllocFromPoolAsync(&address, SIZE, pool, gpu.side));
	note_place(topic, "own_pool", address);
	note_place(topic, "graph", allocate_in_graph());
}

CASE(address, left_alone, 0)
{
	slices = fence_sample_slices();
	note_places("address.left_alone");
}

CASE(address, fenced, 0)
{
	slices = fence_sample_slices();
	EXPECT(fence_around(&slices, FENCE_ALL));
	note_places("address.fenced");
}

static const char *register_at(uint64_t start, int flags, int fd)
{
	volatile uint32_t *word =
		mmap(as_pointer(start), SIZE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0);
	CUdeviceptr on_device;
	CUresult result;

	EXPECT(word != MAP_FAILED);
	result = cuMemHostRegister((void *)word, SIZE,
				   CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)
			 ?: cuMemHostGetDevicePointer(&on_device, (void *)word, 0);
	if (result)
		return result_name(result);
	fill(on_device, 7, 1, gpu.side);
	OK(cuStreamSynchronize(gpu.side));
	EXPECT_EQ(*word, 7);
	return on_device == start ? "same_address" : "other_address";
}

CASE(address, steered, 0)
{
	const char *topic = "address.steered";
	int file = memfd_create("aliased", MFD_CLOEXEC);
	CUdeviceptr wish, address;

	EXPECT(file >= 0 && !ftruncate(file, SIZE));
	slices = fence_sample_slices();
	EXPECT(fence_around(&slices, FENCE_ALL));
	open_device(0);
	wish = slices.device.start + slices.device.size / 4;
	OK(cuMemAddressReserve(&address, SIZE, 0, wish, 0));
	answer(topic, "wish_is_granted", yes_or_no(address == wish), NULL);
	answer(topic, "registered_twin",
	       register_at(slices.pinned.start, MAP_PRIVATE | MAP_ANONYMOUS, -1), "same_address");
	answer(topic, "registered_aliased",
	       register_at(slices.pinned.start + SIZE, MAP_SHARED, file), "same_address");
	judge_answers();
}
