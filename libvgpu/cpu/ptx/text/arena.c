// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "arena.h"

#define CHUNK_BYTES (32 * KIB)
#define LEAST_ALIGN ((size_t)16)
#define CACHE_LINE ((size_t)64)

/* ASan sees the end only of a piece that has a chunk to itself. */
#ifdef __SANITIZE_ADDRESS__
#define SHARES_A_CHUNK(size) false
#else
#define SHARES_A_CHUNK(size) ((size) <= CHUNK_BYTES / 4)
#endif

struct ptx_chunk {
	_Alignas(LEAST_ALIGN) struct ptx_chunk *next;
};

void ptx_escape(struct ptx_escape *escape, CUresult result)
{
	escape->result = result;
	longjmp(escape->jump, 1);
}

static char *add_chunk(struct ptx_arena *arena, size_t size, size_t align)
{
	struct ptx_escape *escape = arena->escape;
	struct ptx_chunk *chunk;
	char *data;

	if (size > escape->allowance) {
		vgpu_fail(escape->error, "the PTX takes too much memory for its length");
		ptx_escape(escape, CUDA_ERROR_INVALID_PTX);
	}
	escape->allowance -= size;
	chunk = calloc(1, sizeof(*chunk) + align - LEAST_ALIGN + size);
	if (!chunk) {
		vgpu_fail(escape->error, "out of host memory");
		ptx_escape(escape, CUDA_ERROR_OUT_OF_MEMORY);
	}
	chunk->next = arena->chunks;
	arena->chunks = chunk;
	data = (char *)(chunk + 1);
	return data + (-(uintptr_t)data & (align - 1));
}

void *ptx_alloc(struct ptx_arena *arena, size_t size)
{
	size_t align = size >= 2 * CACHE_LINE ? CACHE_LINE : LEAST_ALIGN;
	size_t skip = -(uintptr_t)arena->next & (align - 1);
	char *data;

	if (!SHARES_A_CHUNK(size))
		return add_chunk(arena, size, align);
	if (skip + size >= arena->left) {
		arena->next = add_chunk(arena, CHUNK_BYTES, CACHE_LINE);
		arena->left = CHUNK_BYTES;
		skip = 0;
	}
	data = arena->next + skip;
	arena->next = data + size;
	arena->left -= skip + size;
	return data;
}

void *ptx_copy(struct ptx_arena *arena, const void *data, size_t size, size_t new_size)
{
	void *copy = ptx_alloc(arena, new_size);

	return size ? memcpy(copy, data, size) : copy;
}

void ptx_arena_free(struct ptx_arena *arena)
{
	while (arena->chunks) {
		struct ptx_chunk *chunk = arena->chunks;

		arena->chunks = chunk->next;
		free(chunk);
	}
	arena->left = 0;
}

void *ptx_list_grow(struct ptx_arena *arena, void **items, size_t *count, size_t *capacity,
		    size_t item_size)
{
	if (*count == *capacity) {
		*capacity = MAX(4, 2 * *capacity);
		*items = ptx_copy(arena, *items, *count * item_size, *capacity * item_size);
	}
	return memset((char *)*items + (*count)++ * item_size, 0, item_size);
}
