// SPDX-License-Identifier: MIT
/* Textures and surfaces. Each element holds its own index, so a sample shows where it came from. */
#include <algorithm>
#include <numeric>

#include "kernels.cuh"

constexpr int SIDE = 8;

#define EACH_THREAD(device_value, host_value)                                                      \
	EXPECT(agree(                                                                              \
		1, 64, [=] __device__(int i) { return (float)(device_value); },                    \
		[](int i) { return (float)(host_value); }))

static void fill(cudaArray_t array, size_t side, size_t depth, float first)
{
	std::vector<float> values(side * side * depth);
	cudaMemcpy3DParms copy = {};

	std::iota(values.begin(), values.end(), first);
	copy.srcPtr = make_cudaPitchedPtr(values.data(), side * sizeof(float), side, side);
	copy.dstArray = array;
	copy.extent = make_cudaExtent(side, side, depth);
	copy.kind = cudaMemcpyHostToDevice;
	CHECK(cudaMemcpy3D(&copy));
}

static cudaResourceDesc numbered_array(size_t depth, unsigned int flags)
{
	cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
	cudaResourceDesc resource = {};

	resource.resType = cudaResourceTypeArray;
	CHECK(cudaMalloc3DArray(&resource.res.array.array, &format,
				make_cudaExtent(SIDE, SIDE, depth), flags));
	fill(resource.res.array.array, SIDE, std::max<size_t>(depth, 1), 0);
	return resource;
}

static cudaTextureObject_t sampler(const cudaResourceDesc &resource, cudaTextureFilterMode filter,
				   cudaTextureAddressMode mode = cudaAddressModeClamp,
				   bool normalized = false)
{
	cudaTextureDesc description = {};
	cudaTextureObject_t texture;

	std::fill_n(description.addressMode, 3, mode);
	description.filterMode = description.mipmapFilterMode = filter;
	description.normalizedCoords = normalized;
	description.maxMipmapLevelClamp = 8;
	if (resource.resType == cudaResourceTypeLinear)
		description.readMode = cudaReadModeNormalizedFloat;
	CHECK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
	return texture;
}

CASE(texture_addressing)
{
	cudaResourceDesc flat = numbered_array(0, cudaArrayTextureGather);
	auto clamped = sampler(flat, cudaFilterModePoint);
	auto bordered = sampler(flat, cudaFilterModePoint, cudaAddressModeBorder);
	auto wrapped = sampler(flat, cudaFilterModePoint, cudaAddressModeWrap, true);
	auto mirrored = sampler(flat, cudaFilterModePoint, cudaAddressModeMirror, true);
	auto filtered = sampler(flat, cudaFilterModeLinear);

	EACH_THREAD(tex2D<float>(clamped, i - 9.5f, 2.5f), 16 + std::clamp(i - 10, 0, 7));
	EACH_THREAD(tex2D<float>(bordered, i - 9.5f, 2.5f), i >= 10 && i < 18 ? i + 6 : 0);
	EACH_THREAD(tex2D<float>(wrapped, (i - 15.5f) / SIDE, 0), i % 8);
	EACH_THREAD(tex2D<float>(mirrored, (i - 15.5f) / SIDE, 0), i & 8 ? 7 - i % 8 : i % 8);
	EACH_THREAD(tex2D<float>(filtered, 0.5f + i / 16.0f, 1.75f), 10 + i / 16.0f);
	EACH_THREAD(tex2D<float>(i % 2 ? clamped : bordered, -1, 1), i % 2 * 8);
	EACH_THREAD(tex2Dgather<float4>(clamped, i % 7 + 1, 1).x, 8 + i % 7);
	EACH_THREAD(tex2Dgather<float4>(clamped, i % 7 + 1, 1).z, 1 + i % 7);
}

CASE(texture_shapes)
{
	auto volume = sampler(numbered_array(4, 0), cudaFilterModeLinear);
	auto layers = sampler(numbered_array(4, cudaArrayLayered), cudaFilterModePoint);
	auto cube = sampler(numbered_array(6, cudaArrayCubemap), cudaFilterModePoint,
			    cudaAddressModeClamp, true);
	cudaResourceDesc line = {};

	EACH_THREAD(tex3D<float>(volume, 1.5f, 0.5f, 0.5f + i / 32.0f), 1 + 2 * i);
	EACH_THREAD(tex2DLayered<float>(layers, 3, 1, i % 4), i % 4 * 64 + 11);
	EACH_THREAD(texCubemap<float>(cube, i % 2 ? -1 : 1, 0.6f, 0.3f), i % 2 ? 64 + 13 : 10);
	EACH_THREAD(texCubemap<float>(cube, 0.3f, i % 2 ? -1 : 1, 0.6f),
		    i % 2 ? 192 + 13 : 128 + 53);
	EACH_THREAD(texCubemap<float>(cube, 0.3f, 0.6f, i % 2 ? -1 : 1),
		    i % 2 ? 320 + 10 : 256 + 13);

	line.resType = cudaResourceTypeLinear;
	line.res.linear = { to_device(std::vector<uchar2>{ { 9, 0 }, { 9, 255 } }),
			    cudaCreateChannelDesc<uchar2>(), 2 * sizeof(uchar2) };
	auto bytes = sampler(line, cudaFilterModePoint);

	EACH_THREAD(tex1Dfetch<float2>(bytes, i).y, i == 1);
}

CASE(texture_mipmaps)
{
	cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
	cudaResourceDesc resource = {};
	cudaArray_t array;

	resource.resType = cudaResourceTypeMipmappedArray;
	CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format,
				       make_cudaExtent(SIDE, SIDE, 0), 3));
	for (int level = 0; level < 3; level++) {
		CHECK(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
		fill(array, SIDE >> level, 1, 64 * level);
	}
	auto levels = sampler(resource, cudaFilterModeLinear, cudaAddressModeClamp, true);

	EACH_THREAD(tex2DLod<float>(levels, 0, 0, i / 16.0f), std::min(4 * i, 128));
	EACH_THREAD(tex2DGrad<float>(levels, 0, 0, make_float2((1 + i % 2) / 4.0f, 0),
				     make_float2(0, 0)),
		    64 + i % 2 * 64);
}

CASE(surfaces)
{
	cudaResourceDesc flat = numbered_array(0, cudaArraySurfaceLoadStore);
	cudaSurfaceObject_t surface;

	CHECK(cudaCreateSurfaceObject(&surface, &flat));
	EACH_THREAD((surf2Dwrite(-1.0f * i, surface, i % 8 * 4, i / 8), i), i);
	EACH_THREAD(surf2Dread<float>(surface, i * 4, 1, cudaBoundaryModeClamp),
		    -8 - std::min(i, 7));
	EACH_THREAD(surf2Dread<float>(surface, 4, i, cudaBoundaryModeZero), i < 8 ? -1 - 8 * i : 0);
}
