/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_RESERVE_H
#define VGPU_BASE_RESERVE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

/* Takes addresses, and no memory. It never replaces a mapping, but fails with EEXIST. */
static inline bool vgpu_reserve(uint64_t start, uint64_t size)
{
	return mmap((void *)start, size, PROT_NONE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1,
		    0) != MAP_FAILED;
}

#endif
