// SPDX-License-Identifier: MIT
#include <string.h>

#include "base/fatbin.h"
#include "cuda/util/file.h"
#include "image.h"

static bool starts_with(const void *code, uint32_t magic)
{
	return vgpu_code_magic(code, SIZE_MAX) == magic;
}

/* With its padding. Past the limit for what is no fatbin. */
static size_t part_size(const void *code)
{
	size_t size = starts_with(code, FATBIN_MAGIC) ? vgpu_code_size(code, IMAGE_MAX_SIZE) : 0;

	return ALIGN_UP(size ?: IMAGE_MAX_SIZE + 1, 8);
}

static char *copy_part(char *to, const void *code)
{
	memcpy(to, code, vgpu_code_size(code, IMAGE_MAX_SIZE));
	return to + part_size(code);
}

static CUresult join_prelinked(struct image *image, const struct fatbin_wrapper *wrapper)
{
	const void **list = wrapper->prelinked;
	char *next;

	image->size = part_size(wrapper->fatbin);
	for (; list[image->prelinked_count]; image->prelinked_count++)
		image->size += part_size(list[image->prelinked_count]);
	if (image->size > IMAGE_MAX_SIZE)
		return CUDA_ERROR_INVALID_IMAGE;

	image->bytes = image->owned = calloc(1, image->size);
	if (!image->owned)
		return CUDA_ERROR_OUT_OF_MEMORY;
	for (next = copy_part(image->owned, wrapper->fatbin); *list; list++)
		next = copy_part(next, *list);
	return CUDA_SUCCESS;
}

CUresult image_measure(struct image *image, const void *code)
{
	const struct fatbin_wrapper *wrapper = code;

	*image = (struct image){ .bytes = code };
	if (!code)
		return CUDA_ERROR_INVALID_VALUE;

	if (starts_with(code, FATBIN_WRAPPER_MAGIC)) {
		if (!wrapper->fatbin || !starts_with(wrapper->fatbin, FATBIN_MAGIC))
			return CUDA_ERROR_INVALID_IMAGE;
		if (wrapper->version == FATBIN_WRAPPER_PRELINKED && wrapper->prelinked)
			return join_prelinked(image, wrapper);
		image->bytes = code = wrapper->fatbin;
	}

	image->size = vgpu_code_size(code, IMAGE_MAX_SIZE);
	return image->size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult image_read(struct image *image, const char *path)
{
	CUresult result;

	*image = (struct image){};
	result = file_read(path, IMAGE_MAX_SIZE, &image->owned, &image->size);
	image->bytes = image->owned;
	return result;
}

CUresult image_keep(struct image *image)
{
	if (image->owned)
		return CUDA_SUCCESS;
	image->owned = malloc(image->size);
	if (!image->owned)
		return CUDA_ERROR_OUT_OF_MEMORY;
	image->bytes = memcpy(image->owned, image->bytes, image->size);
	return CUDA_SUCCESS;
}

void image_free(struct image *image)
{
	free(image->owned);
	*image = (struct image){};
}
