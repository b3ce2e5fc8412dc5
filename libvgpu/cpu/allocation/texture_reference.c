// SPDX-License-Identifier: MIT
/* References keep their settings, but no kernel can use one: CUDA 12 removed that. */
#include "cpu/memory/memory.h"

struct reference {
	struct cpu_object object;
	CUDA_TEXTURE_DESC sampler;
	CUarray_format format;
	int channels;
	struct binding {
		CUdeviceptr address;
		CUarray array;
		CUmipmappedArray mipmap;
	} bound;
};

static const struct cpu_class reference_class, surface_reference_class;

static CUresult get(struct reference **reference, CUtexref handle, bool arguments_are_valid)
{
	*reference = cpu_lookup(&reference_class, handle);
	return *reference && arguments_are_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void bind_array(struct reference *reference, const struct cpu_array *array,
		       struct binding binding)
{
	reference->format = array->descriptor.Format;
	reference->channels = array->descriptor.NumChannels;
	reference->bound = binding;
}

struct cpu_object *cpu_reference_create(enum ptx_variable_kind kind, struct cpu_context *context)
{
	bool of_surface = kind == PTX_VARIABLE_SURFACE_REFERENCE;
	struct reference *reference =
		cpu_create(of_surface ? &surface_reference_class : &reference_class,
			   sizeof(*reference), context);

	reference->format = CU_AD_FORMAT_FLOAT;
	reference->channels = 1;
	cpu_publish(reference);
	return &reference->object;
}

CALL(cuTexRefCreate, NEEDS_CONTEXT, CUtexref *handle)
{
	return ANSWER(
		handle,
		cpu_reference_create(PTX_VARIABLE_TEXTURE_REFERENCE, cpu_thread.context)->handle);
}

CALL(cuTexRefDestroy, NEEDS_INIT, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	cpu_close(reference);
	return CUDA_SUCCESS;
}

CALL(cuTexRefSetArray, NEEDS_INIT, CUtexref handle, CUarray array_handle, unsigned int flags)
{
	const struct cpu_array *array = cpu_lookup(&cpu_array_class, array_handle);
	struct reference *reference;

	TRY(get(&reference, handle, array && flags <= CU_TRSA_OVERRIDE_FORMAT));
	bind_array(reference, array, (struct binding){ .array = array_handle });
	return CUDA_SUCCESS;
}

CALL(cuTexRefSetMipmappedArray, NEEDS_INIT, CUtexref handle, CUmipmappedArray mipmap_handle,
     unsigned int flags)
{
	const struct cpu_object *mipmap = cpu_lookup(&cpu_mipmap_class, mipmap_handle);
	struct reference *reference;

	TRY(get(&reference, handle, mipmap && flags <= CU_TRSA_OVERRIDE_FORMAT));
	bind_array(reference, mipmap->uses.items[0], (struct binding){ .mipmap = mipmap_handle });
	return CUDA_SUCCESS;
}

CALL(cuTexRefSetAddress_v2, NEEDS_INIT, size_t *offset, CUtexref handle, CUdeviceptr address,
     size_t size)
{
	struct reference *reference;

	TRY(get(&reference, handle, !address || cpu_memory_find_range(address, size)));
	reference->bound =
		(struct binding){ .address = ALIGN_DOWN(address, CPU_ALLOCATION_ALIGNMENT) };
	SET_IF_WANTED(offset, address % CPU_ALLOCATION_ALIGNMENT);
	return CUDA_SUCCESS;
}

CALL(cuTexRefSetAddress2D_v3, NEEDS_INIT, CUtexref handle, const CUDA_ARRAY_DESCRIPTOR *shape,
     CUdeviceptr address, size_t pitch)
{
	size_t row = shape ? shape->Width * cpu_element_size(shape->Format, shape->NumChannels) : 0;
	struct reference *reference;

	TRY(get(&reference, handle, row && row <= pitch && pitch % CPU_PITCH_ALIGNMENT == 0));
	if (address % CPU_ALLOCATION_ALIGNMENT ||
	    !cpu_memory_find_range(address, (shape->Height - 1) * pitch + row))
		return CUDA_ERROR_INVALID_VALUE;
	reference->format = shape->Format;
	reference->channels = shape->NumChannels;
	reference->bound = (struct binding){ .address = address };
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetAddress_v2, NEEDS_INIT, CUdeviceptr *address, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return reference->bound.address ? ANSWER(address, reference->bound.address)
					: CUDA_ERROR_INVALID_VALUE;
}

CALL(cuTexRefGetArray, NEEDS_INIT, CUarray *array, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return reference->bound.array ? ANSWER(array, reference->bound.array)
				      : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuTexRefGetMipmappedArray, NEEDS_INIT, CUmipmappedArray *mipmap, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return reference->bound.mipmap ? ANSWER(mipmap, reference->bound.mipmap)
				       : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuTexRefSetFormat, NEEDS_INIT, CUtexref handle, CUarray_format format, int channels)
{
	struct reference *reference;

	TRY(get(&reference, handle, cpu_element_size(format, channels)));
	reference->format = format;
	reference->channels = channels;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetFormat, NEEDS_INIT, CUarray_format *format, int *channels, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	SET_IF_WANTED(format, reference->format);
	SET_IF_WANTED(channels, reference->channels);
	return CUDA_SUCCESS;
}

CALL(cuTexRefSetAddressMode, NEEDS_INIT, CUtexref handle, int axis, CUaddress_mode mode)
{
	struct reference *reference;

	TRY(get(&reference, handle, axis >= 0 && axis < 3 && mode <= CU_TR_ADDRESS_MODE_BORDER));
	reference->sampler.addressMode[axis] = mode;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetAddressMode, NEEDS_INIT, CUaddress_mode *mode, CUtexref handle, int axis)
{
	struct reference *reference;

	TRY(get(&reference, handle, axis >= 0 && axis < 3));
	return ANSWER(mode, reference->sampler.addressMode[axis]);
}

CALL(cuTexRefSetFilterMode, NEEDS_INIT, CUtexref handle, CUfilter_mode mode)
{
	struct reference *reference;

	TRY(get(&reference, handle, mode <= CU_TR_FILTER_MODE_LINEAR));
	reference->sampler.filterMode = mode;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetFilterMode, NEEDS_INIT, CUfilter_mode *mode, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return ANSWER(mode, reference->sampler.filterMode);
}

CALL(cuTexRefSetMipmapFilterMode, NEEDS_INIT, CUtexref handle, CUfilter_mode mode)
{
	struct reference *reference;

	TRY(get(&reference, handle, mode <= CU_TR_FILTER_MODE_LINEAR));
	reference->sampler.mipmapFilterMode = mode;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetMipmapFilterMode, NEEDS_INIT, CUfilter_mode *mode, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return ANSWER(mode, reference->sampler.mipmapFilterMode);
}

CALL(cuTexRefSetMipmapLevelBias, NEEDS_INIT, CUtexref handle, float bias)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	reference->sampler.mipmapLevelBias = bias;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetMipmapLevelBias, NEEDS_INIT, float *bias, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return ANSWER(bias, reference->sampler.mipmapLevelBias);
}

CALL(cuTexRefSetMaxAnisotropy, NEEDS_INIT, CUtexref handle, unsigned int most)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	reference->sampler.maxAnisotropy = most;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetMaxAnisotropy, NEEDS_INIT, int *most, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return ANSWER(most, reference->sampler.maxAnisotropy);
}

CALL(cuTexRefSetFlags, NEEDS_INIT, CUtexref handle, unsigned int flags)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	reference->sampler.flags = flags;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetFlags, NEEDS_INIT, unsigned int *flags, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	return ANSWER(flags, reference->sampler.flags);
}

CALL(cuTexRefSetMipmapLevelClamp, NEEDS_INIT, CUtexref handle, float least, float most)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	reference->sampler.minMipmapLevelClamp = least;
	reference->sampler.maxMipmapLevelClamp = most;
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetMipmapLevelClamp, NEEDS_INIT, float *least, float *most, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, true));
	TRY(ANSWER(least, reference->sampler.minMipmapLevelClamp));
	return ANSWER(most, reference->sampler.maxMipmapLevelClamp);
}

CALL(cuTexRefSetBorderColor, NEEDS_INIT, CUtexref handle, float *color)
{
	struct reference *reference;

	TRY(get(&reference, handle, color));
	memcpy(reference->sampler.borderColor, color, sizeof(reference->sampler.borderColor));
	return CUDA_SUCCESS;
}

CALL(cuTexRefGetBorderColor, NEEDS_INIT, float *color, CUtexref handle)
{
	struct reference *reference;

	TRY(get(&reference, handle, color));
	memcpy(color, reference->sampler.borderColor, sizeof(reference->sampler.borderColor));
	return CUDA_SUCCESS;
}

CALL(cuSurfRefSetArray, NEEDS_INIT, CUsurfref handle, CUarray array_handle, unsigned int flags)
{
	struct reference *reference = cpu_lookup(&surface_reference_class, handle);
	const struct cpu_array *array = cpu_lookup(&cpu_array_class, array_handle);

	if (!reference || !array || flags || !(array->descriptor.Flags & CUDA_ARRAY3D_SURFACE_LDST))
		return CUDA_ERROR_INVALID_VALUE;
	reference->bound.array = array_handle;
	return CUDA_SUCCESS;
}

CALL(cuSurfRefGetArray, NEEDS_INIT, CUarray *array, CUsurfref handle)
{
	const struct reference *reference = cpu_lookup(&surface_reference_class, handle);

	return reference && reference->bound.array ? ANSWER(array, reference->bound.array)
						   : CUDA_ERROR_INVALID_VALUE;
}
