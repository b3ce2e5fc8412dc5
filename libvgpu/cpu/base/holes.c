// SPDX-License-Identifier: MIT
#include "cpu/memory/memory.h"

struct cpu_hole {
	struct cpu_hole *next;
	uint64_t start;
	uint64_t size;
};

static void unlink_hole(struct cpu_hole **link)
{
	struct cpu_hole *hole = *link;

	*link = hole->next;
	free(hole);
}

uint64_t cpu_holes_take(struct cpu_holes *holes, uint64_t size)
{
	struct cpu_hole **link = &holes->first;
	uint64_t start;

	while (*link && (*link)->size < size)
		link = &(*link)->next;
	if (!*link)
		return 0;
	start = (*link)->start;
	(*link)->start += size;
	(*link)->size -= size;
	if (!(*link)->size)
		unlink_hole(link);
	return start;
}

void cpu_holes_give(struct cpu_holes *holes, uint64_t start, uint64_t size)
{
	struct cpu_hole **link = &holes->first, *hole;

	while (*link && (*link)->start + (*link)->size < start)
		link = &(*link)->next;
	hole = *link;
	if (!hole || hole->start > start) {
		hole = cpu_alloc(1, sizeof(*hole));
		*hole = (struct cpu_hole){ .next = *link, .start = start };
		*link = hole;
	}
	hole->size += size;
	if (hole->next && hole->next->start == hole->start + hole->size) {
		hole->size += hole->next->size;
		unlink_hole(&hole->next);
	}
}

void cpu_holes_clear(struct cpu_holes *holes)
{
	while (holes->first)
		unlink_hole(&holes->first);
}
