// SPDX-License-Identifier: MIT
/* Texture and surface objects. */
#include "tests/apps/conformance/array.h"

#define SIDE 8

/* Each kernel swaps or fetches the word in column 3 of row 2. */
static const char source[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
			     ".visible .entry fetch(.param .u64 object, .param .u64 out) {\n"
			     "	.reg .u64 %o, %p; .reg .u32 %r<4>; .reg .f32 %x, %y;\n"
			     "	ld.param.u64 %o, [object]; ld.param.u64 %p, [out];\n"
			     "	mov.f32 %x, 3.5; mov.f32 %y, 2.5;\n"
			     "	tex.2d.v4.u32.f32 {%r0, %r1, %r2, %r3}, [%o, {%x, %y}];\n"
			     "	st.u32 [%p], %r0; ret;\n"
			     "}\n"
			     ".visible .entry swap(.param .u64 object, .param .u64 out) {\n"
			     "	.reg .u64 %o, %p; .reg .b32 %old, %new, %x, %y;\n"
			     "	ld.param.u64 %o, [object]; ld.param.u64 %p, [out];\n"
			     "	mov.b32 %x, 12; mov.b32 %y, 2; ld.u32 %new, [%p];\n"
			     "	suld.b.2d.b32.trap {%old}, [%o, {%x, %y}];\n"
			     "	sust.b.2d.b32.trap [%o, {%x, %y}], {%new};\n"
			     "	st.u32 [%p], %old; ret;\n"
			     "}\n";

static const CUDA_TEXTURE_DESC sampler = {
	.addressMode = { CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_BORDER },
	.flags = CU_TRSF_READ_AS_INTEGER,
};

static uint32_t words[SIDE][SIDE];

static uint32_t run(const char *name, uint64_t object, uint32_t value)
{
	CUdeviceptr word = new_word(value);
	CUfunction function;
	CUmodule module;

	OK(cuModuleLoadData(&module, source));
	OK(cuModuleGetFunction(&function, module, name));
	OK(launch_one(function, NULL, (void *[]){ &object, &word }));
	return read_word(word, NULL);
}

static CUDA_RESOURCE_DESC random_array(void)
{
	CUarray array = new_array(SIDE, SIDE, 0);

	randomize(words, sizeof(words), 1);
	write_array(array, words);
	return (CUDA_RESOURCE_DESC){ .resType = CU_RESOURCE_TYPE_ARRAY, .res.array.hArray = array };
}

CASE(texture, reads_an_array_and_describes_itself, 0)
{
	CUDA_RESOURCE_VIEW_DESC view = { .format = CU_RES_VIEW_FORMAT_UINT_1X32,
					 .width = SIDE,
					 .height = SIDE },
				found_view;
	CUDA_RESOURCE_DESC resource, found;
	CUDA_TEXTURE_DESC found_sampler;
	CUtexObject texture;

	open_device(0);
	resource = random_array();
	OK(cuTexObjectCreate(&texture, &resource, &sampler, &view));
	EXPECT_EQ(run("fetch", texture, 0), words[2][3]);

	OK(cuTexObjectGetResourceDesc(&found, texture));
	EXPECT_EQ(found.res.array.hArray, resource.res.array.hArray);
	OK(cuTexObjectGetTextureDesc(&found_sampler, texture));
	EXPECT_EQ(found_sampler.addressMode[1], CU_TR_ADDRESS_MODE_BORDER);
	OK(cuTexObjectGetResourceViewDesc(&found_view, texture));
	EXPECT_EQ(found_view.format, view.format);
	EXPECT_EQ(found_view.height, SIDE);
	OK(cuTexObjectDestroy(texture));
}

CASE(texture, reads_pitched_memory, 0)
{
	CUDA_RESOURCE_DESC resource = { .resType = CU_RESOURCE_TYPE_PITCH2D,
					.res.pitch2D = { .format = CU_AD_FORMAT_UNSIGNED_INT32,
							 .numChannels = 1,
							 .width = SIDE,
							 .height = SIDE } };
	CUtexObject texture;
	CUdeviceptr rows;
	size_t pitch;

	open_device(0);
	OK(cuMemAllocPitch(&rows, &pitch, SIDE * WORD, SIDE, WORD));
	fill(rows + 2 * pitch + 3 * WORD, 77, 1, NULL);
	resource.res.pitch2D.devPtr = rows;
	resource.res.pitch2D.pitchInBytes = pitch;
	OK(cuTexObjectCreate(&texture, &resource, &sampler, NULL));
	EXPECT_EQ(run("fetch", texture, 0), 77);
}

CASE(texture, names_its_mipmap, 0)
{
	CUDA_RESOURCE_DESC resource = { .resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY }, found;
	CUDA_TEXTURE_DESC normalized = { .flags = CU_TRSF_NORMALIZED_COORDINATES |
						  CU_TRSF_READ_AS_INTEGER };
	CUtexObject texture;

	open_device(0);
	resource.res.mipmap.hMipmappedArray = new_mipmap(SIDE, 2);
	OK(cuTexObjectCreate(&texture, &resource, &normalized, NULL));
	OK(cuTexObjectGetResourceDesc(&found, texture));
	EXPECT_EQ(found.res.mipmap.hMipmappedArray, resource.res.mipmap.hMipmappedArray);
}

CASE(texture, a_surface_is_read_and_written, 0)
{
	CUDA_RESOURCE_DESC resource, found;
	uint32_t got[SIDE][SIDE];
	CUsurfObject surface;

	open_device(0);
	resource = random_array();
	OK(cuSurfObjectCreate(&surface, &resource));
	EXPECT_EQ(run("swap", surface, 55), words[2][3]);
	words[2][3] = 55;
	read_array(resource.res.array.hArray, got);
	EXPECT_BYTES(got, words, sizeof(words));
	OK(cuSurfObjectGetResourceDesc(&found, surface));
	EXPECT_EQ(found.res.array.hArray, resource.res.array.hArray);
	OK(cuSurfObjectDestroy(surface));
}

CASE(texture, bad_and_destroyed_objects_are_refused, VGPU_ONLY)
{
	CUDA_RESOURCE_DESC resource, unknown = { .resType = 99 };
	CUsurfObject surface;
	CUtexObject texture;

	open_device(0);
	resource = random_array();
	EXPECT_RESULT(cuTexObjectCreate(&texture, &unknown, &sampler, NULL),
		      CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuTexObjectCreate(&texture, &resource, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuSurfObjectCreate(&surface, &unknown), CUDA_ERROR_INVALID_VALUE);
	OK(cuTexObjectCreate(&texture, &resource, &sampler, NULL));
	OK(cuSurfObjectCreate(&surface, &resource));
	OK(cuTexObjectDestroy(texture));
	OK(cuSurfObjectDestroy(surface));
	EXPECT_RESULT(cuTexObjectGetResourceDesc(&unknown, texture), CUDA_ERROR_INVALID_VALUE);
	EXPECT_RESULT(cuSurfObjectGetResourceDesc(&unknown, surface), CUDA_ERROR_INVALID_VALUE);
	expect_usable();
}
