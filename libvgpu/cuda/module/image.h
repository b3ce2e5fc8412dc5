/* SPDX-License-Identifier: MIT */
/* Code as the load calls take it, which is without a length. */
#ifndef VGPU_CUDA_MODULE_IMAGE_H
#define VGPU_CUDA_MODULE_IMAGE_H

#include "api/operation.h"

struct image {
	const void *bytes;
	size_t size;
	unsigned int prelinked_count;
	void *owned; /* the bytes, if they are to be freed with the image */
};

/* @code is PTX, a cubin, a fatbin, or nvcc's wrapper of one. */
CUresult image_measure(struct image *image, const void *code);
CUresult image_read(struct image *image, const char *path);
/* Makes the image outlive what it was measured from. */
CUresult image_keep(struct image *image);
void image_free(struct image *image);

#endif
