// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "api/slice.h"
#include "base/reserve.h"
#include "fence.h"
#include "session.h"

#define ALL_ADDRESSES (1ULL << 47)

static bool stands;

/* Returns false if another thread mapped something meanwhile. The stack keeps its room to grow. */
static bool fill_gaps(uint64_t free_from)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool complete = true;
	size_t capacity = 0;
	char *line = NULL;

	if (!maps)
		session_abort("cannot read /proc/self/maps");

	while (getline(&line, &capacity, maps) > 0 && !strstr(line, "[stack]")) {
		char *dash;
		uint64_t start = strtoull(line, &dash, 16);

		if (start > free_from && !vgpu_reserve(free_from, start - free_from)) {
			if (errno != EEXIST)
				session_abort("cannot reserve addresses");
			complete = false;
		}
		free_from = MAX(free_from, strtoull(dash + 1, NULL, 16));
	}
	free(line);
	fclose(maps);
	return complete;
}

bool fence_around(const struct slice *device, const struct slice *pinned)
{
	struct slice region = slice_has(WIDE_REGION, device->start) ? WIDE_REGION : NARROW_REGION;
	struct rlimit limit;
	bool both_free;

	if (!slice_covers(region, *device) || !slice_covers(region, *pinned))
		return false;
	if (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur < ALL_ADDRESSES)
		return vgpu_is_vacant(pinned->start, pinned->size);
	if (!vgpu_reserve(device->start, device->size))
		return false;

	both_free = vgpu_reserve(pinned->start, pinned->size);
	while (both_free && !fill_gaps(region.start))
		;
	munmap((void *)device->start, device->size);
	stands |= both_free;
	return both_free;
}

/* Halves the range until each part is reserved, now or from before. */
static bool reserve_missing(uint64_t start, uint64_t pages)
{
	uint64_t page = getpagesize(), half = pages / 2;

	if (!msync((void *)start, pages * page, MS_ASYNC) || vgpu_reserve(start, pages * page))
		return true;
	return errno == EEXIST && half && reserve_missing(start, half) &&
	       reserve_missing(start + half * page, pages - half);
}

bool fence_open(void *memory, size_t size)
{
	uint64_t page = getpagesize(), start = ALIGN_DOWN((uintptr_t)memory, page);
	uint64_t pages = DIV_ROUND_UP((uintptr_t)memory + size - start, page);

	return (stands || reserve_missing(start, pages)) &&
	       !mprotect((void *)start, pages * page, PROT_READ | PROT_WRITE);
}

void fence_close(void *memory, size_t size)
{
	if (stands)
		(void)!mmap(memory, size, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	else
		munmap(memory, size);
}
