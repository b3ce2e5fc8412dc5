// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "arena.h"

#define CHUNK_BYTES (32 * KIB)
#define CACHE_LINE ((size_t)64)

struct ptx_chunk {
	struct ptx_chunk *next;
};

void ptx_escape(struct ptx_escape *escape, CUresult result)
{
	escape->result = result;
	longjmp(escape->jump, 1);
}

static char *add_chunk(struct ptx_arena *arena, size_t size)
{
	struct ptx_chunk *chunk = calloc(1, sizeof(*chunk) + CACHE_LINE + size);
	char *data;

	if (!chunk) {
		vgpu_fail(arena->escape->error, "out of host memory");
		ptx_escape(arena->escape, CUDA_ERROR_OUT_OF_MEMORY);
	}
	chunk->next = arena->chunks;
	arena->chunks = chunk;
	data = (char *)(chunk + 1);
	return data + (-(uintptr_t)data & (CACHE_LINE - 1));
}

void *ptx_alloc(struct ptx_arena *arena, size_t size)
{
	size_t align = size >= 2 * CACHE_LINE ? CACHE_LINE : 16;
	size_t skip = -(uintptr_t)arena->next & (align - 1);
	char *data;

	if (size > CHUNK_BYTES / 4)
		return add_chunk(arena, size);
	if (skip + size >= arena->left) {
		arena->next = add_chunk(arena, CHUNK_BYTES);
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
