// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "api/slice.h"
#include "base/order.h"
#include "base/reserve.h"
#include "fence.h"
#include "session.h"

struct slices {
	struct slice *items;
	size_t count;
};

/* A part of the fence that has been opened to the driver. */
struct fence_gap {
	struct slice range;
	struct slices fillings; /* what the driver left */
	LIST_ENTRY(fence_gap) others;
};

static bool stands;
static LIST_HEAD(, fence_gap) gaps;
static struct slices posts; /* the ranges that it fills */

/* Notes the range in @reserved, unless that is NULL. */
static bool reserve(struct slices *reserved, uint64_t start, uint64_t size)
{
	if (!vgpu_reserve(start, size))
		return false;
	if (!reserved)
		return true;
	reserved->items = reallocarray(reserved->items, reserved->count + 1, sizeof(struct slice));
	if (!reserved->items)
		session_abort("out of memory");
	reserved->items[reserved->count++] = (struct slice){ start, size };
	return true;
}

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

		if (start > free_from && !reserve(&posts, free_from, start - free_from)) {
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

	both_free = reserve(&posts, pinned->start, pinned->size);
	while (both_free && !fill_gaps(region.start))
		;
	munmap((void *)device->start, device->size);
	stands |= both_free;
	return both_free;
}

/* Halves the range until each part is reserved, now or from before. */
static bool reserve_missing(struct slices *reserved, uint64_t start, uint64_t pages)
{
	uint64_t page = getpagesize(), half = pages / 2;

	if (!msync((void *)start, pages * page, MS_ASYNC) || reserve(reserved, start, pages * page))
		return true;
	return errno == EEXIST && half && reserve_missing(reserved, start, half) &&
	       reserve_missing(reserved, start + half * page, pages - half);
}

bool fence_open(void *memory, size_t size)
{
	uint64_t page = getpagesize(), start = ALIGN_DOWN((uintptr_t)memory, page);
	uint64_t pages = DIV_ROUND_UP((uintptr_t)memory + size - start, page);

	return (stands || reserve_missing(NULL, start, pages)) &&
	       !mprotect((void *)start, pages * page, PROT_READ | PROT_WRITE);
}

static uint64_t bytes_within(const struct slices *all, struct slice range)
{
	uint64_t bytes = 0;

	for (const struct slice *each = all->items; each < all->items + all->count; each++)
		if (!order_ranges(each->start, each->size, range.start, range.size))
			bytes += MIN(slice_end(*each), slice_end(range)) -
				 MAX(each->start, range.start);
	return bytes;
}

static bool is_fenced(struct slice pages)
{
	const struct fence_gap *gap;

	LIST_FOREACH(gap, &gaps, others)
		if (!order_ranges(gap->range.start, gap->range.size, pages.start, pages.size))
			return bytes_within(&gap->fillings, pages) == pages.size;
	for (size_t i = 0; i < posts.count; i++)
		if (slice_covers(posts.items[i], pages))
			return true;
	return false;
}

static bool replace(struct slice pages, int protection, int flags)
{
	/* Not mmap(), for the reason that vgpu_reserve() has. */
	return syscall(SYS_mmap, pages.start, pages.size, (long)protection,
		       (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags), -1L, 0L) != -1;
}

bool fence_take(struct slice pages)
{
	return (is_fenced(pages) || vgpu_reserve(pages.start, pages.size)) &&
	       replace(pages, PROT_READ | PROT_WRITE, 0);
}

void fence_give_back(struct slice pages)
{
	if (is_fenced(pages))
		replace(pages, PROT_NONE, MAP_NORESERVE);
	else
		munmap((void *)pages.start, pages.size);
}

struct fence_gap *fence_begin_gap(struct slice pages)
{
	struct fence_gap *gap;

	LIST_FOREACH(gap, &gaps, others)
		if (!order_ranges(gap->range.start, gap->range.size, pages.start, pages.size))
			return NULL;
	if (!is_fenced(pages))
		return NULL;
	gap = calloc(1, sizeof(*gap));
	if (!gap)
		return NULL;
	gap->range = pages;
	LIST_INSERT_HEAD(&gaps, gap, others);
	munmap((void *)pages.start, pages.size);
	return gap;
}

void fence_fill_gap(struct fence_gap *gap)
{
	reserve_missing(&gap->fillings, gap->range.start, gap->range.size / getpagesize());
}

void fence_end_gap(struct fence_gap *gap)
{
	fence_fill_gap(gap);
	if (bytes_within(&gap->fillings, gap->range) < gap->range.size)
		return;
	LIST_REMOVE(gap, others);
	free(gap->fillings.items);
	free(gap);
}
