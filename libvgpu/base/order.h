/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_ORDER_H
#define VGPU_BASE_ORDER_H

#include <stdint.h>

/* Compares two numbers, as qsort() and tsearch() want it. */
static inline int order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

#endif
