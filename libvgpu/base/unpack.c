// SPDX-License-Identifier: MIT
#include <lz4.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/fatbin.h"
#include "base/unpack.h"
#include "base/util.h"

#define ENTRY_LZ4 0x2000
#define ENTRY_ZSTD 0x8000
#define ENTRY_EXACT_TARGET 0x100000
#define MAX_ENTRY_BYTES (2 * GIB - 1)

struct fatbin_cursor vgpu_fatbin_open(const void *fatbin, size_t room)
{
	struct fatbin_header header;

	if (!fatbin || room < sizeof(header))
		return (struct fatbin_cursor){ .damage = "its header is cut short" };
	memcpy(&header, fatbin, sizeof(header));
	if (header.magic != FATBIN_MAGIC || header.header_size < sizeof(header) ||
	    header.header_size > room || header.entries_size > room - header.header_size)
		return (struct fatbin_cursor){ .damage =
						       "its header is wrong, or it is cut short" };
	return (struct fatbin_cursor){ .next = (const char *)fatbin + header.header_size,
				       .left = header.entries_size };
}

static bool damaged(struct fatbin_cursor *cursor, const char *damage)
{
	cursor->damage = damage;
	return false;
}

bool vgpu_fatbin_next(struct fatbin_cursor *cursor)
{
	struct fatbin_entry *entry = &cursor->entry;

	if (!cursor->left)
		return false;
	if (cursor->left < sizeof(*entry))
		return damaged(cursor, "an entry is cut short");
	memcpy(entry, cursor->next, sizeof(*entry));
	if (entry->header_size < sizeof(*entry) || entry->header_size > cursor->left ||
	    entry->padded_size > cursor->left - entry->header_size)
		return damaged(cursor, "an entry overruns it");

	cursor->payload = cursor->next + entry->header_size;
	cursor->next = cursor->payload + entry->padded_size;
	cursor->left -= entry->header_size + entry->padded_size;
	return true;
}

static bool can_run(const struct fatbin_entry *entry, unsigned int sm)
{
	if (entry->flags & ENTRY_EXACT_TARGET)
		return entry->sm == sm;
	return entry->sm <= sm && (entry->kind == ENTRY_PTX || entry->sm / 10 == sm / 10);
}

struct fatbin_cursor vgpu_fatbin_choose(struct fatbin_cursor cursor, uint16_t kind, unsigned int sm)
{
	struct fatbin_cursor best = {};

	while (vgpu_fatbin_next(&cursor))
		if (cursor.entry.kind == kind && can_run(&cursor.entry, sm) &&
		    cursor.entry.sm >= best.entry.sm)
			best = cursor;
	return cursor.damage ? (struct fatbin_cursor){ .damage = cursor.damage } : best;
}

char *vgpu_fatbin_unpack(struct fatbin_cursor *cursor, size_t *size)
{
	const struct fatbin_entry *entry = &cursor->entry;
	bool compressed = entry->flags & (ENTRY_LZ4 | ENTRY_ZSTD);
	size_t unpacked = *size = compressed ? entry->unpacked_size : entry->padded_size;
	char *data;

	if (*size > MAX_ENTRY_BYTES ||
	    (compressed && entry->compressed_size > MIN(entry->padded_size, MAX_ENTRY_BYTES))) {
		cursor->damage = "an entry has an impossible size";
		return NULL;
	}
	data = calloc(1, *size + 1);
	if (!data)
		return NULL;
	if (entry->flags & ENTRY_ZSTD)
		unpacked = ZSTD_decompress(data, *size, cursor->payload, entry->compressed_size);
	else if (entry->flags & ENTRY_LZ4)
		unpacked = LZ4_decompress_safe(cursor->payload, data, (int)entry->compressed_size,
					       (int)*size);
	else
		memcpy(data, cursor->payload, *size);
	if (unpacked == *size)
		return data;
	cursor->damage = "an entry does not decompress";
	free(data);
	return NULL;
}
