// SPDX-License-Identifier: MIT
#include <elf.h>
#include <string.h>

#include "api/fatbin.h"
#include "file.h"
#include "image.h"

static bool starts_with(const void *code, uint32_t magic)
{
	/* A byte at a time, since the code may be a shorter text. */
	return !strncmp(code, (const char *)&magic, sizeof(magic));
}

static size_t fatbin_size(const struct fatbin_header *header)
{
	return header->header_size + MIN(header->entries_size, IMAGE_MAX_SIZE);
}

/* The tables are no guide on their own: either may come before or after the sections. */
static size_t elf_size(const char *code)
{
	Elf64_Ehdr header;
	Elf64_Shdr section;
	size_t size, count;

	memcpy(&header, code, sizeof(header));
	if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shoff > IMAGE_MAX_SIZE ||
	    header.e_shoff < sizeof(header) || header.e_shentsize != sizeof(section))
		return 0;

	/* A count that does not fit in the header is in the first section's size. */
	memcpy(&section, code + header.e_shoff, sizeof(section));
	count = header.e_shnum ?: section.sh_size;
	size = MAX(header.e_shoff + count * sizeof(section),
		   header.e_phoff + (size_t)header.e_phnum * header.e_phentsize);

	for (size_t i = 1; i < count && size <= IMAGE_MAX_SIZE; i++) {
		memcpy(&section, code + header.e_shoff + i * sizeof(section), sizeof(section));
		if (section.sh_type != SHT_NOBITS)
			size = MAX(size, section.sh_offset + section.sh_size);
	}
	return size;
}

static CUresult join_prelinked(struct image *image, const struct fatbin_wrapper *wrapper)
{
	const void **list = wrapper->prelinked;
	size_t offset = ALIGN_UP(fatbin_size(wrapper->fatbin), 8);

	for (image->size = offset; list[image->prelinked_count]; image->prelinked_count++)
		image->size += ALIGN_UP(fatbin_size(list[image->prelinked_count]), 8);
	if (image->size > IMAGE_MAX_SIZE)
		return CUDA_ERROR_INVALID_IMAGE;

	image->bytes = image->owned = calloc(1, image->size);
	if (!image->owned)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memcpy(image->owned, wrapper->fatbin, fatbin_size(wrapper->fatbin));
	for (; *list; offset += ALIGN_UP(fatbin_size(*list), 8), list++)
		memcpy((char *)image->owned + offset, *list, fatbin_size(*list));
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

	if (starts_with(code, FATBIN_MAGIC))
		image->size = fatbin_size(code);
	else if (!strncmp(code, ELFMAG, SELFMAG))
		image->size = elf_size(code);
	else
		image->size = strlen(code) + 1;
	return image->size && image->size <= IMAGE_MAX_SIZE ? CUDA_SUCCESS
							    : CUDA_ERROR_INVALID_IMAGE;
}

CUresult image_read(struct image *image, const char *path)
{
	CUresult result;

	*image = (struct image){};
	result = file_read(path, IMAGE_MAX_SIZE, &image->owned, &image->size);
	image->bytes = image->owned;
	if (result || image->size < sizeof(struct fatbin_header))
		return result;

	/* A wrapper holds pointers, and a cut fatbin would have the driver read past its end. */
	if (starts_with(image->bytes, FATBIN_WRAPPER_MAGIC) ||
	    (starts_with(image->bytes, FATBIN_MAGIC) && fatbin_size(image->bytes) > image->size))
		return CUDA_ERROR_INVALID_IMAGE;
	return CUDA_SUCCESS;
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
