/* SPDX-License-Identifier: MIT */
/*
 * A parse or a run can fail at any depth. Both take all their memory from arenas, so a failure is
 * one jump to the entry point, which frees them.
 */
#ifndef VGPU_CPU_PTX_ARENA_H
#define VGPU_CPU_PTX_ARENA_H

#include <setjmp.h>

#include "cpu/ptx/ptx.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

struct ptx_escape {
	jmp_buf jump;
	CUresult result;
	struct vgpu_error *error;
	size_t allowance; /* the bytes that its arenas may still take */
};

struct ptx_arena {
	struct ptx_escape *escape;
	struct ptx_chunk *chunks;
	char *next;
	size_t left;
};

_Noreturn void ptx_escape(struct ptx_escape *escape, CUresult result);

/* Zeroed, and aligned to 16 bytes at least. Escapes when out of memory. */
void *ptx_alloc(struct ptx_arena *arena, size_t size);
void *ptx_copy(struct ptx_arena *arena, const void *data, size_t size, size_t new_size);
void ptx_arena_free(struct ptx_arena *arena);

#define PTX_LIST(type)                                                                             \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count;                                                                      \
		size_t capacity;                                                                   \
	}

/* Gives a new zeroed item at the end of @list. Earlier items may move. */
#define ptx_append(arena, list)                                                                    \
	((typeof((list)->items))ptx_list_grow(arena, (void **)&(list)->items, &(list)->count,      \
					      &(list)->capacity, sizeof(typeof(*(list)->items))))

void *ptx_list_grow(struct ptx_arena *arena, void **items, size_t *count, size_t *capacity,
		    size_t item_size);

#endif
