/* SPDX-License-Identifier: MIT */
/*
 * No driver's handle reaches the program, so those of two hosts never clash.
 *
 * The client mints the handles that it keeps something about, and each worker maps them to its
 * driver's own; making a stream thus costs no round trip. The worker names the others, since the
 * driver makes many of them unasked, like the nodes of a captured graph.
 *
 *			minted			named
 *	bits 4-25	index in a table	serial number
 *	bits 26-30	kind			kind
 *	bits 31-40	generation		more of the serial number
 *	bits 41-46	more of the generation	host
 *
 * The other bits are zero, as in an aligned user pointer: programs keep tags there.
 */
#ifndef VGPU_API_HANDLE_H
#define VGPU_API_HANDLE_H

#include <stdbool.h>

#include "api/driver.h"

enum handle_kind {
	HANDLE_CONTEXT = 1,
	HANDLE_STREAM = 2,
	HANDLE_EVENT = 3,
	HANDLE_MODULE = 4,
	HANDLE_FUNCTION = 5,
	HANDLE_LIBRARY = 6,
	HANDLE_KERNEL = 7,

	HANDLE_FIRST_NAMED = 12,
	HANDLE_GRAPH = 12,
	HANDLE_NODE = 13,
	HANDLE_EXECUTABLE = 14,
	HANDLE_USER_OBJECT = 15,
	HANDLE_POOL = 16,
	HANDLE_PHYSICAL = 17,
	HANDLE_ARRAY = 18,
	HANDLE_MIPMAP = 19,
	HANDLE_TEXTURE_REFERENCE = 20,
	HANDLE_SURFACE_REFERENCE = 21,
	HANDLE_LINK = 22,
	HANDLE_GREEN_CONTEXT = 23,
	HANDLE_RESOURCES = 24,
};

/* The tables of minted handles have two levels, and grow a page at a time. */
#define HANDLE_PAGES 4096U
#define HANDLES_PER_PAGE 1024U
#define HANDLE_INDEXES ((uint64_t)HANDLE_PAGES * HANDLES_PER_PAGE)

static inline uint64_t handle_make(enum handle_kind kind, uint32_t index, uint16_t generation)
{
	return (uint64_t)index << 4 | (uint64_t)kind << 26 | (uint64_t)generation << 31;
}

static inline uint64_t handle_make_named(enum handle_kind kind, unsigned int host, uint32_t serial)
{
	return handle_make(kind, serial % HANDLE_INDEXES, host << 10 | serial / HANDLE_INDEXES);
}

static inline uint32_t handle_index(uint64_t handle)
{
	return (handle >> 4) % HANDLE_INDEXES;
}

static inline enum handle_kind handle_kind(uint64_t handle)
{
	return (enum handle_kind)(handle >> 26 & 31);
}

static inline uint64_t handle_host(uint64_t named)
{
	return named >> 41;
}

static inline bool kind_is_named(enum handle_kind kind)
{
	return kind >= HANDLE_FIRST_NAMED;
}

/* What the driver's documentation gives for a bad handle of this kind. */
static inline CUresult kind_error(enum handle_kind kind)
{
	if (kind == HANDLE_CONTEXT || kind == HANDLE_GREEN_CONTEXT)
		return CUDA_ERROR_INVALID_CONTEXT;
	if ((kind >= HANDLE_GRAPH && kind <= HANDLE_PHYSICAL) || kind == HANDLE_TEXTURE_REFERENCE ||
	    kind == HANDLE_SURFACE_REFERENCE)
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_ERROR_INVALID_HANDLE;
}

#endif
