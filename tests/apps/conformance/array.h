/* SPDX-License-Identifier: MIT */
/* Arrays of 32-bit words, for the cases that need one. */
#ifndef VGPU_TESTS_ARRAY_H
#define VGPU_TESTS_ARRAY_H

#include "conformance.h"

#define WORD sizeof(uint32_t)

CUDA_ARRAY3D_DESCRIPTOR shape_of_words(size_t width, size_t height, size_t depth);
/* Kernels may use it as a surface. */
CUarray new_array(size_t width, size_t height, size_t depth);
CUmipmappedArray new_mipmap(size_t side, unsigned int levels);
/* These move the whole array, to or from packed rows. */
void write_array(CUarray array, const void *words);
void read_array(CUarray array, void *words);

#endif
