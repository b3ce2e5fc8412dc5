// SPDX-License-Identifier: MIT
/* Two devices, which may or may not reach each other's memory. */
#include "tests/apps/conformance/conformance.h"

CASE(peer, access_is_as_the_queries_say, TWO_DEVICES | CUDA_13)
{
	CUatomicOperation operation = CU_ATOMIC_OPERATION_INTEGER_ADD;
	unsigned int capabilities = ~0U;
	int reaches, supported, atomics;
	CUdeviceptr word;
	CUcontext owner;

	open_device(1);
	owner = gpu.context;
	word = new_word(1);
	open_device(0);
	OK(cuDeviceCanAccessPeer(&reaches, 0, 1));
	OK(cuDeviceGetP2PAttribute(&supported, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 0, 1));
	EXPECT_EQ(supported, reaches);
	OK(cuDeviceGetP2PAttribute(&atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 0,
				   1));
	OK(cuDeviceGetP2PAtomicCapabilities(&capabilities, &operation, 1, 0, 1));
	EXPECT(capabilities != ~0U && (capabilities || !atomics));
	EXPECT_RESULT(cuDeviceCanAccessPeer(&supported, 0, 9999), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGetP2PAttribute(&supported, 99, 0, 1), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuCtxDisablePeerAccess(owner), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
	if (!reaches) {
		EXPECT_RESULT(cuCtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
		return;
	}

	OK(cuCtxEnablePeerAccess(owner, 0));
	EXPECT_RESULT(cuCtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
	mix(word, 2, NULL);
	EXPECT_EQ(read_word(word, NULL), mixed(1, 2));
	OK(cuCtxDisablePeerAccess(owner));
	EXPECT_RESULT(cuCtxDisablePeerAccess(owner), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

CASE(peer, copies_need_no_access, TWO_DEVICES)
{
	char *sent = host_alloc(PAGEABLE, MIB), *got = host_alloc(PAGEABLE, MIB);
	CUdeviceptr near, far;
	CUcontext other;

	open_device(1);
	other = gpu.context;
	far = device_alloc(MIB);
	open_device(0);
	near = device_alloc(2 * MIB);
	randomize(sent, MIB, 1);
	OK(cuMemcpyHtoD(near, sent, MIB));
	delay(NULL);
	fill(near, 5, 1, NULL);
	memcpy(sent, &(uint32_t){ 5 }, sizeof(uint32_t));

	OK(cuMemcpyPeer(far, other, near, gpu.context, MIB));
	OK(cuMemcpyPeerAsync(near + MIB, gpu.context, far, other, MIB, NULL));
	OK(cuMemcpyDtoH(got, near + MIB, MIB));
	EXPECT_BYTES(got, sent, MIB);
}

static CUDA_MEMCPY3D_PEER box(CUdeviceptr to, CUcontext owner, CUdeviceptr from, CUcontext source)
{
	return (CUDA_MEMCPY3D_PEER){ .srcMemoryType = CU_MEMORYTYPE_DEVICE,
				     .srcDevice = from,
				     .srcContext = source,
				     .srcPitch = 16,
				     .srcHeight = 4,
				     .dstMemoryType = CU_MEMORYTYPE_DEVICE,
				     .dstDevice = to,
				     .dstContext = owner,
				     .dstPitch = 16,
				     .dstHeight = 4,
				     .WidthInBytes = 8,
				     .Height = 3,
				     .Depth = 2 };
}

CASE(peer, boxes_go_there_and_back, TWO_DEVICES)
{
	char sent[2][4][16], got[2][4][16];
	CUDA_MEMCPY3D_PEER there, back;
	CUdeviceptr near, far;
	CUcontext other;

	open_device(1);
	other = gpu.context;
	far = device_alloc(sizeof(sent));
	open_device(0);
	near = device_alloc(sizeof(sent));
	randomize(sent, sizeof(sent), 2);
	OK(cuMemcpyHtoD(near, sent, sizeof(sent)));

	there = box(far, other, near, gpu.context);
	back = box(near, gpu.context, far, other);
	back.dstXInBytes = 8;
	back.dstY = 1;
	OK(cuMemcpy3DPeer(&there));
	OK(cuMemcpy3DPeerAsync(&back, NULL));
	OK(cuMemcpyDtoH(got, near, sizeof(got)));
	for (size_t z = 0; z < 2; z++)
		for (size_t y = 0; y < 3; y++)
			memcpy(&sent[z][y + 1][8], sent[z][y], 8);
	EXPECT_BYTES(got, sent, sizeof(sent));
}

CASE(peer, the_pointer_is_checked_then_the_devices_then_the_attribute, 0)
{
	const CUdevice_P2PAttribute known = CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED;
	int value;

	open_device(0);
	EXPECT_RESULT(cuDeviceGetP2PAttribute(NULL, known, 0, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuDeviceGetP2PAttribute(NULL, known, 0, 9999), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuDeviceGetP2PAttribute(&value, known, 0, 0), CUDA_ERROR_INVALID_DEVICE);
	EXPECT_RESULT(cuDeviceGetP2PAttribute(&value, 99, 0, 0), CUDA_ERROR_INVALID_DEVICE);
}
