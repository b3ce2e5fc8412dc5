/* SPDX-License-Identifier: MIT */
/*
 * The client mints every handle, and each worker maps it to its driver's own. So making a stream
 * costs no round trip, and the handles of two hosts never clash.
 *
 *	bits 4-25	index in the table of either end
 *	bits 26-30	kind
 *	bits 31-46	generation, which tells a destroyed object from the next in its place
 *
 * The other bits are zero, as in an aligned user pointer: programs keep tags there.
 */
#ifndef VGPU_API_HANDLE_H
#define VGPU_API_HANDLE_H

#include <stdint.h>

enum handle_kind {
	HANDLE_CONTEXT = 1,
	HANDLE_STREAM = 2,
	HANDLE_EVENT = 3,
	HANDLE_MODULE = 4,
	HANDLE_FUNCTION = 5,
	HANDLE_LIBRARY = 6,
	HANDLE_KERNEL = 7,
};

/* The tables have two levels, and grow a page at a time. */
#define HANDLE_PAGES 4096U
#define HANDLES_PER_PAGE 1024U

static inline uint64_t handle_make(enum handle_kind kind, uint32_t index, uint16_t generation)
{
	return (uint64_t)index << 4 | (uint64_t)kind << 26 | (uint64_t)generation << 31;
}

static inline uint32_t handle_index(uint64_t handle)
{
	return (handle >> 4) % ((uint64_t)HANDLE_PAGES * HANDLES_PER_PAGE);
}

static inline enum handle_kind handle_kind(uint64_t handle)
{
	return (enum handle_kind)(handle >> 26 & 31);
}

#endif
