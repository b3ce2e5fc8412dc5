// SPDX-License-Identifier: MIT
/* Texture and surface references. Since CUDA 12 no compiler uses them, but they keep settings. */
#define CUDA_ENABLE_DEPRECATED
#include "tests/apps/conformance/array.h"

static CUtexref begin(void)
{
	CUtexref reference;

	open_device(0);
	OK(cuTexRefCreate(&reference));
	return reference;
}

CASE(reference, keeps_how_it_samples, 0)
{
	float color[4] = { 0.25f, 0.5f, 0.75f, 1 }, found_color[4];
	CUtexref reference = begin();
	CUarray_format format;
	CUaddress_mode addressing;
	CUfilter_mode filter;
	unsigned int flags;
	int channels;

	OK(cuTexRefSetFormat(reference, CU_AD_FORMAT_HALF, 2));
	OK(cuTexRefSetAddressMode(reference, 1, CU_TR_ADDRESS_MODE_BORDER));
	OK(cuTexRefSetFilterMode(reference, CU_TR_FILTER_MODE_LINEAR));
	OK(cuTexRefSetBorderColor(reference, color));
	OK(cuTexRefSetFlags(reference, CU_TRSF_NORMALIZED_COORDINATES));

	OK(cuTexRefGetFormat(&format, &channels, reference));
	EXPECT(format == CU_AD_FORMAT_HALF && channels == 2);
	OK(cuTexRefGetFormat(NULL, &channels, reference));
	OK(cuTexRefGetAddressMode(&addressing, reference, 1));
	EXPECT_EQ(addressing, CU_TR_ADDRESS_MODE_BORDER);
	OK(cuTexRefGetFilterMode(&filter, reference));
	EXPECT_EQ(filter, CU_TR_FILTER_MODE_LINEAR);
	OK(cuTexRefGetBorderColor(found_color, reference));
	EXPECT_BYTES(found_color, color, sizeof(color));
	OK(cuTexRefGetFlags(&flags, reference));
	EXPECT_EQ(flags, CU_TRSF_NORMALIZED_COORDINATES);
}

CASE(reference, keeps_how_it_samples_a_mipmap, 0)
{
	CUtexref reference = begin();
	CUmipmappedArray mipmap = new_mipmap(16, 4), found;
	float bias, least, most;
	CUfilter_mode filter;
	int anisotropy;

	OK(cuTexRefSetMipmappedArray(reference, mipmap, CU_TRSA_OVERRIDE_FORMAT));
	OK(cuTexRefSetMipmapFilterMode(reference, CU_TR_FILTER_MODE_LINEAR));
	OK(cuTexRefSetMipmapLevelBias(reference, 0.5f));
	OK(cuTexRefSetMipmapLevelClamp(reference, 1, 2));
	OK(cuTexRefSetMaxAnisotropy(reference, 4));

	OK(cuTexRefGetMipmappedArray(&found, reference));
	EXPECT_EQ(found, mipmap);
	OK(cuTexRefGetMipmapFilterMode(&filter, reference));
	EXPECT_EQ(filter, CU_TR_FILTER_MODE_LINEAR);
	OK(cuTexRefGetMipmapLevelBias(&bias, reference));
	OK(cuTexRefGetMipmapLevelClamp(&least, &most, reference));
	EXPECT(bias == 0.5f && least == 1 && most == 2);
	OK(cuTexRefGetMaxAnisotropy(&anisotropy, reference));
	EXPECT_EQ(anisotropy, 4);
}

CASE(reference, is_bound_to_one_thing_at_a_time, 0)
{
	CUDA_ARRAY_DESCRIPTOR rows = { 16, 4, CU_AD_FORMAT_FLOAT, 1 };
	CUtexref reference = begin();
	CUdeviceptr buffer = device_alloc(MIB), address;
	CUarray array = new_array(8, 8, 0), found;
	size_t offset = 1;

	OK(cuTexRefSetArray(reference, array, CU_TRSA_OVERRIDE_FORMAT));
	OK(cuTexRefGetArray(&found, reference));
	EXPECT_EQ(found, array);
	EXPECT_RESULT(cuTexRefGetAddress(&address, reference), CUDA_ERROR_INVALID_VALUE);

	OK(cuTexRefSetAddress(&offset, reference, buffer, 4096));
	OK(cuTexRefGetAddress(&address, reference));
	EXPECT(address == buffer && !offset);
	EXPECT_RESULT(cuTexRefGetArray(&found, reference), CUDA_ERROR_INVALID_VALUE);

	OK(cuTexRefSetAddress2D(reference, &rows, buffer + 4096, 512));
	OK(cuTexRefGetAddress(&address, reference));
	EXPECT_EQ(address, buffer + 4096);
	OK(cuTexRefDestroy(reference));
}

CASE(reference, a_modules_own_are_found_and_bound, 0)
{
	CUtexref texture, again;
	CUsurfref surface;
	CUarray array, found;
	CUmodule module;

	open_device(0);
	array = new_array(8, 8, 0);
	OK(cuModuleLoadData(&module, ".version 7.0\n.target sm_75\n.address_size 64\n"
				     ".visible .global .texref picture;\n"
				     ".visible .global .surfref canvas;\n"));
	OK(cuModuleGetTexRef(&texture, module, "picture"));
	OK(cuTexRefSetArray(texture, array, CU_TRSA_OVERRIDE_FORMAT));
	OK(cuModuleGetTexRef(&again, module, "picture"));
	OK(cuTexRefGetArray(&found, again));
	EXPECT_EQ(found, array);

	EXPECT_RESULT(cuModuleGetSurfRef(&surface, module, "picture"), CUDA_ERROR_NOT_FOUND);
	OK(cuModuleGetSurfRef(&surface, module, "canvas"));
	EXPECT_RESULT(cuSurfRefGetArray(&found, surface), CUDA_ERROR_INVALID_VALUE);
	array = new_array(4, 4, 0);
	OK(cuSurfRefSetArray(surface, array, 0));
	OK(cuSurfRefGetArray(&found, surface));
	EXPECT_EQ(found, array);
	OK(cuModuleUnload(module));
}

CASE(reference, bad_arguments_are_refused, VGPU_ONLY)
{
	CUtexref reference = begin();
	CUsurfref surface;

	EXPECT_RESULT(cuTexRefSetAddressMode(reference, 3, CU_TR_ADDRESS_MODE_WRAP),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuTexRefGetBorderColor(NULL, reference), CUDA_ERROR_INVALID_VALUE);
	OK(cuTexRefDestroy(reference));
	EXPECT_RESULT(cuTexRefSetFlags(reference, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuModuleGetTexRef(&reference, gpu.module, "absent"), CUDA_ERROR_NOT_FOUND);
	EXPECT_RESULT(cuModuleGetSurfRef(&surface, gpu.module, "absent"), CUDA_ERROR_NOT_FOUND);
	expect_usable();
}
