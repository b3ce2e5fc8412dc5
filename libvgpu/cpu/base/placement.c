// SPDX-License-Identifier: MIT
/*
 * Where addresses land. NVIDIA's driver leaves plain allocations to Linux, but puts pools and
 * reservations in the lowest gap above a block of its own, so that every process has the same.
 */
#include "base/reserve.h"
#include "cpu/memory/memory.h"

#define LOW_START 0x302000000ULL
#define LOW_END (1ULL << 40)

struct search {
	size_t size, alignment;
	uint64_t found;
};

static bool try_gap(uint64_t start, uint64_t size, void *argument)
{
	struct search *search = argument;
	uint64_t aligned = ALIGN_UP(start, search->alignment);

	if (aligned - start < size && search->size <= size - (aligned - start) &&
	    vgpu_reserve(aligned, search->size))
		search->found = aligned;
	return !search->found;
}

uint64_t cpu_reserve_anywhere(size_t size, size_t alignment)
{
	size_t padded = size + alignment - CPU_PAGE_SIZE, lead;
	char *pages = padded < size ? MAP_FAILED
				    : mmap(NULL, padded, PROT_NONE,
					   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (pages == MAP_FAILED)
		return 0;
	lead = ALIGN_UP((uintptr_t)pages, alignment) - (uintptr_t)pages;
	if (lead)
		munmap(pages, lead);
	if (padded > lead + size)
		munmap(pages + lead + size, padded - lead - size);
	return (uintptr_t)pages + lead;
}

uint64_t cpu_reserve_low(size_t size, size_t alignment)
{
	struct search search = { .size = size, .alignment = alignment };

	vgpu_visit_gaps(LOW_START, LOW_END, try_gap, &search);
	return search.found ?: cpu_reserve_anywhere(size, alignment);
}
