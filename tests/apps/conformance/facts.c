// SPDX-License-Identifier: MIT
/* What devices, streams and pointers say of themselves. */
#define CUDA_ENABLE_DEPRECATED
#include "conformance.h"

#define ATTRIBUTE(name) device_attribute(CU_DEVICE_ATTRIBUTE_##name)

CASE(facts, older_queries_agree_with_the_attributes, 0)
{
	CUdevprop properties;
	int major, minor;
	size_t width;

	open_device(0);
	OK(cuDeviceComputeCapability(&major, &minor, 0));
	EXPECT_EQ(major, ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR));
	EXPECT_EQ(minor, ATTRIBUTE(COMPUTE_CAPABILITY_MINOR));
	OK(cuDeviceGetProperties(&properties, 0));
	EXPECT_EQ(properties.SIMDWidth, 32);
	EXPECT_EQ(properties.maxGridSize[1], ATTRIBUTE(MAX_GRID_DIM_Y));
	EXPECT_EQ(properties.textureAlign, ATTRIBUTE(TEXTURE_ALIGNMENT));
	OK(cuDeviceGetTexture1DLinearMaxWidth(&width, CU_AD_FORMAT_FLOAT, 1, 0));
	EXPECT(width >= 1 << 27);
	EXPECT_RESULT(cuDeviceGetProperties(&properties, 9999), CUDA_ERROR_INVALID_DEVICE);
}

CASE(facts, a_bus_id_names_its_device, TWO_DEVICES)
{
	CUdevice found;
	char id[32];

	for (CUdevice ordinal = 0; ordinal < 2; ordinal++) {
		OK(cuDeviceGetPCIBusId(id, sizeof(id), ordinal));
		OK(cuDeviceGetByPCIBusId(&found, id));
		EXPECT_EQ(found, ordinal);
	}
	EXPECT_RESULT(cuDeviceGetByPCIBusId(&found, "7fff:fe:1f.0"), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGetByPCIBusId(&found, "nonsense"), CUDA_ERROR_INVALID_VALUE);
}

CASE(facts, host_atomics_are_as_the_attributes_say, 0)
{
	CUatomicOperation operations[] = { CU_ATOMIC_OPERATION_INTEGER_ADD, 9999 };
	unsigned int capabilities[2] = { ~0U };

	open_device(0);
	OK(cuDeviceGetHostAtomicCapabilities(capabilities, operations, 1, 0));
	if (!ATTRIBUTE(ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED))
		EXPECT_EQ(capabilities[0] != 0, ATTRIBUTE(HOST_NATIVE_ATOMIC_SUPPORTED));
	EXPECT_RESULT(cuDeviceGetHostAtomicCapabilities(capabilities, operations, 2, 0),
		      CUDA_ERROR_INVALID_VALUE);
}

CASE(facts, free_memory_leaves_out_what_is_allocated, 0)
{
	size_t available, total, whole;

	open_device(0);
	device_alloc(64 * MIB);
	OK(cuMemGetInfo(&available, &total));
	OK(cuDeviceTotalMem(&whole, 0));
	EXPECT_EQ(total, whole);
	EXPECT(available && available <= total - 64 * MIB);
}

CASE(facts, a_pointer_keeps_its_setting, 0)
{
	const CUpointer_attribute setting = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
	unsigned int on = 1, found = 0;
	CUdeviceptr buffer;

	open_device(0);
	buffer = device_alloc(MIB);
	OK(cuPointerSetAttribute(&on, setting, buffer));
	OK(cuPointerGetAttribute(&found, setting, buffer + 8));
	EXPECT_EQ(found, 1);
	EXPECT_RESULT(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, buffer),
		      CUDA_ERROR_INVALID_VALUE);
}

CASE(facts, pinned_memory_knows_its_flags, 0)
{
	const unsigned int wanted = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_WRITECOMBINED;
	unsigned int flags;
	void *buffer;

	open_device(0);
	OK(cuMemHostAlloc(&buffer, MIB, wanted));
	OK(cuMemHostGetFlags(&flags, buffer));
	EXPECT_EQ(flags & wanted, wanted);
	EXPECT_RESULT(cuMemHostGetFlags(&flags, &flags), CUDA_ERROR_INVALID_VALUE);
}

/* The first table that a runtime asks for starts with its size. */
CASE(facts, the_runtimes_table_is_offered, 0)
{
	static const CUuuid id = {
		"\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9"
	};
	const size_t *table;

	OK(cuInit(0));
	OK(cuGetExportTable((const void **)&table, &id));
	EXPECT(table[0] > 2 * sizeof(void *) && table[0] < 4096 && table[2]);
}

CASE(facts, a_stream_knows_how_it_was_made, 0)
{
	unsigned long long id, other_id;
	int least, greatest, priority;
	unsigned int flags;
	CUdevice ordinal = -1;
	CUstream stream;

	open_device(0);
	OK(cuCtxGetStreamPriorityRange(&least, &greatest));
	OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest - 100));
	OK(cuStreamGetPriority(stream, &priority));
	EXPECT_EQ(priority, greatest);
	OK(cuStreamGetFlags(stream, &flags));
	EXPECT_EQ(flags, CU_STREAM_NON_BLOCKING);
	OK(cuStreamGetDevice(stream, &ordinal));
	EXPECT_EQ(ordinal, 0);
	OK(cuStreamGetId(stream, &id));
	OK(cuStreamGetId(gpu.side, &other_id));
	EXPECT(id != other_id);
	EXPECT_RESULT(cuStreamCreateWithPriority(&stream, 99, 0), CUDA_ERROR_INVALID_VALUE);
}

CASE(facts, a_streams_attributes_are_kept_and_copied, 0)
{
	const CUstreamAttrID id = CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY;
	CUstreamAttrValue value = { .syncPolicy = CU_SYNC_POLICY_YIELD }, found = {};
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_DEFAULT);
	OK(cuStreamSetAttribute(gpu.side, id, &value));
	OK(cuStreamCopyAttributes(stream, gpu.side));
	OK(cuStreamGetAttribute(stream, id, &found));
	EXPECT_EQ(found.syncPolicy, CU_SYNC_POLICY_YIELD);
	EXPECT_RESULT(cuStreamGetAttribute(stream, 9999, &found), CUDA_ERROR_INVALID_VALUE);
}
