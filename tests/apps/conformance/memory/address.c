// SPDX-License-Identifier: MIT
/* One address space for the host and every device, and who owns what in it. */
#include <sys/mman.h>

#include "tests/apps/conformance/conformance.h"

#define TIB (1024 * GIB)
#define ADDRESS_SPACE (128 * TIB)
#define CANARY_STEP (8 * TIB)

struct range {
	CUdeviceptr start;
	size_t size;
};

static void expect_apart(struct range a, struct range b)
{
	if (a.start < b.start + b.size && b.start < a.start + a.size)
		fail("%zu bytes at %#llx overlap %zu bytes at %#llx", a.size, a.start, b.size,
		     b.start);
}

static struct range map_near(CUdeviceptr hint, size_t size)
{
	void *start = mmap(as_pointer(hint), size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	EXPECT(start != MAP_FAILED);
	return (struct range){ as_address(start), size };
}

static struct range device_range(size_t size)
{
	return (struct range){ device_alloc(size), size };
}

CASE(address, earlier_mappings_are_kept, 0)
{
	struct range canaries[ADDRESS_SPACE / CANARY_STEP - 1];

	for (size_t i = 0; i < ARRAY_SIZE(canaries); i++) {
		canaries[i] = map_near((i + 1) * CANARY_STEP, MIB);
		*(size_t *)as_pointer(canaries[i].start) = i + 1;
	}
	open_device(0);
	for (size_t size = 1; size <= 64 * MIB; size *= 4) {
		struct range device = device_range(size);

		for (size_t i = 0; i < ARRAY_SIZE(canaries); i++)
			expect_apart(device, canaries[i]);
	}
	host_alloc(PINNED, MIB);
	expect_usable();
	for (size_t i = 0; i < ARRAY_SIZE(canaries); i++)
		EXPECT_EQ(*(size_t *)as_pointer(canaries[i].start), i + 1);
}

CASE(address, later_mappings_stay_off_device_memory, 0)
{
	struct range global;

	open_device(0);
	for (size_t size = 1; size <= 64 * MIB; size *= 4) {
		struct range device = device_range(size);

		expect_apart(device, map_near(device.start, size));
	}
	OK(cuModuleGetGlobal(&global.start, &global.size, gpu.module, "primes"));
	expect_apart(global, map_near(global.start, 4 * KIB));
}

static void expect_owner(struct range range, CUmemorytype type, const struct device *device)
{
	CUpointer_attribute attributes[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_CONTEXT,	  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
	};
	size_t offsets[] = { 0, 1, range.size / 2, range.size - 1 };

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		CUdeviceptr address = range.start + offsets[i];
		struct range found = {};
		CUcontext context = NULL;
		unsigned int found_type = 0;
		int ordinal = -1;
		void *data[] = { &found_type, &ordinal, &context, &found.start, &found.size };

		trying("offset %zu in memory of type %d", offsets[i], type);
		OK(cuPointerGetAttributes(ARRAY_SIZE(attributes), attributes, data, address));
		EXPECT_EQ(found_type, type);
		EXPECT_EQ(ordinal, device->ordinal);
		EXPECT(context == device->context);
		EXPECT_EQ(found.start, range.start);
		EXPECT_EQ(found.size, range.size);

		found_type = 0;
		OK(cuPointerGetAttribute(&found_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
		EXPECT_EQ(found_type, type);
	}
}

static void expect_no_owner(CUdeviceptr address)
{
	CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
	unsigned int type = CU_MEMORYTYPE_ARRAY;
	void *data = &type;

	EXPECT_RESULT(cuPointerGetAttribute(&type, attribute, address), CUDA_ERROR_INVALID_VALUE);
	OK(cuPointerGetAttributes(1, &attribute, &data, address));
	EXPECT_EQ(type, 0);
}

CASE(address, interior_pointers_name_their_owner, 0)
{
	struct range device, pinned = { .size = 2 * MIB };

	open_device(0);
	device = device_range(4 * MIB);
	pinned.start = as_address(host_alloc(PINNED, pinned.size));
	expect_owner(device, CU_MEMORYTYPE_DEVICE, &gpu);
	expect_owner(pinned, CU_MEMORYTYPE_HOST, &gpu);

	trying("memory that CUDA does not know");
	expect_no_owner(as_address(&device));
	OK(cuMemFree(device.start));
	expect_no_owner(device.start + 1);
	OK(cuMemFreeHost(as_pointer(pinned.start)));
	expect_no_owner(pinned.start + 1);
}

CASE(address, four_bytes_of_stack_can_be_registered, 0)
{
	char text[] = "0123456789";
	CUdeviceptr word;

	open_device(0);
	word = new_word(0x2a2a2a2a);
	OK(cuMemHostRegister(text + 3, 4, 0));
	EXPECT_RESULT(cuMemHostRegister(text + 4, 4, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	OK(cuMemcpyDtoHAsync(text + 3, word, 4, gpu.side));
	OK(cuStreamSynchronize(gpu.side));
	OK(cuMemHostUnregister(text + 3));
	EXPECT_BYTES(text, "012****789", sizeof(text));
	EXPECT_RESULT(cuMemHostUnregister(text + 3), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

struct resources {
	struct device device;
	struct range memory;
	CUevent event;
};

/* The same calls in the same order: two hosts would answer them with the same values. */
static struct resources take_resources(CUdevice ordinal)
{
	open_device(ordinal);
	return (struct resources){ gpu, device_range(4 * MIB), new_event(0) };
}

CASE(address, devices_share_no_address, TWO_DEVICES)
{
	struct resources first = take_resources(0), second = take_resources(1);

	expect_apart(first.memory, second.memory);
	expect_owner(first.memory, CU_MEMORYTYPE_DEVICE, &first.device);
	expect_owner(second.memory, CU_MEMORYTYPE_DEVICE, &second.device);
}

CASE(address, devices_share_no_handle, TWO_DEVICES)
{
	struct resources both[] = { take_resources(0), take_resources(1) };

	EXPECT(both[0].device.context != both[1].device.context);
	EXPECT(both[0].device.module != both[1].device.module);
	EXPECT(both[0].device.fill != both[1].device.fill);
	EXPECT(both[0].device.side != both[1].device.side);
	EXPECT(both[0].event != both[1].event);

	for (int i = 0; i < 2; i++) {
		gpu = both[i].device;
		OK(cuCtxSetCurrent(gpu.context));
		fill(both[i].memory.start, 10 + i, 1, gpu.side);
		OK(cuEventRecord(both[i].event, gpu.side));
	}
	for (int i = 0; i < 2; i++) {
		CUcontext context;
		CUdevice ordinal;

		OK(cuEventSynchronize(both[i].event));
		OK(cuStreamGetCtx(both[i].device.side, &context));
		EXPECT(context == both[i].device.context);
		OK(cuCtxSetCurrent(context));
		OK(cuCtxGetDevice(&ordinal));
		EXPECT_EQ(ordinal, both[i].device.ordinal);
		EXPECT_EQ(read_word(both[i].memory.start, NULL), 10 + i);
	}
}
