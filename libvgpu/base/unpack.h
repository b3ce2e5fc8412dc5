/* SPDX-License-Identifier: MIT */
/* The entries of a fatbin. Whoever uses this links zstd and LZ4. */
#ifndef VGPU_BASE_UNPACK_H
#define VGPU_BASE_UNPACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ENTRY_PTX 1
#define ENTRY_ELF 2

struct fatbin_entry {
	uint16_t kind;
	uint16_t version;
	uint32_t header_size;
	uint64_t padded_size;
	uint32_t compressed_size;
	uint32_t unused0[2];
	uint32_t sm;
	uint64_t unused1;
	uint64_t flags;
	uint64_t unused2;
	uint64_t unpacked_size;
};

struct fatbin_cursor {
	struct fatbin_entry entry;
	const char *payload;
	const char *next;
	size_t left;
	const char *damage; /* what is wrong with the fatbin, or NULL */
};

/* Before the first entry. Nothing beyond @room bytes is ever read. */
struct fatbin_cursor vgpu_fatbin_open(const void *fatbin, size_t room);
/* False at the end, and at damage. */
bool vgpu_fatbin_next(struct fatbin_cursor *cursor);
/* Stops at the newest entry of @kind that @sm can run, or else has no payload. */
struct fatbin_cursor vgpu_fatbin_choose(struct fatbin_cursor cursor, uint16_t kind,
					unsigned int sm);
/* A copy of the entry's contents, with a NUL after it; or NULL, at damage or for lack of memory. */
char *vgpu_fatbin_unpack(struct fatbin_cursor *cursor, size_t *size);

#endif
