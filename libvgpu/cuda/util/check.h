/* SPDX-License-Identifier: MIT */
/* Checks of an entry point's arguments. */
#ifndef VGPU_CUDA_UTIL_CHECK_H
#define VGPU_CUDA_UTIL_CHECK_H

#include <stdbool.h>

#include "api/driver.h"

static inline CUresult require(bool condition)
{
	return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Stores an output. It fails for NULL, which the caller ignores if the output is optional. */
#define give(pointer, value)                                                                       \
	((pointer) ? (*(pointer) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

/* Whether @firsts are the first items of so many groups in a batch of @count. */
static inline bool batch_is_divided(const size_t *firsts, size_t group_count, size_t count)
{
	if (!firsts || !group_count || firsts[0] || firsts[group_count - 1] >= count)
		return false;
	for (size_t i = 1; i < group_count; i++)
		if (firsts[i] <= firsts[i - 1])
			return false;
	return true;
}

#endif
