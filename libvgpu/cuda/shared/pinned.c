// SPDX-License-Identifier: MIT
/* Where pinned memory lies, and what kind of twin it gets. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/reserve.h"
#include "cuda/address.h"
#include "share.h"

#define SMALLEST_WITH_A_GAP (64 * KIB)
#define SMALLEST_MOVABLE (64 * MIB)

static _Atomic bool uses_memory_operations;

/* It keeps the end of a buffer from being taken for the start of the next, and sharing both. */
static uint64_t with_gap(uint64_t size)
{
	return size >= SMALLEST_WITH_A_GAP && size < SMALLEST_MOVABLE ? size + 1 : size;
}

static uint64_t end_of_pages(uint64_t start, uint64_t size)
{
	return ALIGN_UP(start + size, getpagesize());
}

static void release_margins(uint64_t start, uint64_t size)
{
	munmap((void *)(start - MOVABLE_MARGIN), MOVABLE_MARGIN);
	munmap((void *)end_of_pages(start, size), MOVABLE_MARGIN);
}

/* Addresses are taken in turn, so margins stay free for long without being reserved. */
uint64_t shared_take_pinned(uint64_t size)
{
	uint64_t start;

	if (size < SMALLEST_MOVABLE || size > COPY_MAX_SIZE)
		return address_take_pinned(with_gap(size));
	start = address_take_pinned(size + 2 * MOVABLE_MARGIN);
	if (!start)
		return 0;
	release_margins(start + MOVABLE_MARGIN, size);
	return start + MOVABLE_MARGIN;
}

void shared_give_back_pinned(uint64_t start, uint64_t size)
{
	address_give_back_pinned(start, with_gap(size));
}

bool movable_begin(const struct allocation *in, const struct host *host)
{
	if (in->kind != MEMORY_PINNED || in->size < SMALLEST_MOVABLE || in->device->host != host ||
	    uses_memory_operations || !vgpu_reserve(in->start - MOVABLE_MARGIN, MOVABLE_MARGIN))
		return false;
	if (vgpu_reserve(end_of_pages(in->start, in->size), MOVABLE_MARGIN))
		return true;
	munmap((void *)(in->start - MOVABLE_MARGIN), MOVABLE_MARGIN);
	return false;
}

void share_free(struct share *share)
{
	if (share->place == TWIN_MOVABLE)
		release_margins(share_start(share), share->twin.size);
	free(share);
}

/* A driver refuses them on managed memory, which is what a movable twin is. */
CUresult shared_map_word(const struct route *route, uint64_t address)
{
	struct share share;

	if (!uses_memory_operations)
		uses_memory_operations = true;
	if (share_look_up(route->host, address, &share) && share.remote.place == TWIN_MOVABLE)
		return share_hold_still(route->host, address);
	return shared_map_mentioned(route, &address, sizeof(address));
}
