// SPDX-License-Identifier: MIT
/*
 * Twins of pageable memory that graphs copy. Copies may overlap in any way, and a byte must have
 * one twin only. So twins keep the distances of their originals, in an area of the pinned slice
 * that stands for the addresses around them, and only the gaps are borrowed.
 */
#include <unistd.h>

#include "cuda/objects/address.h"
#include "cuda/util/names.h"
#include "share.h"

static uint64_t area_size(void)
{
	return address_pinned_slice().size / 2 / BORROW_AREAS;
}

static uint64_t area_start(unsigned int index)
{
	struct slice pinned = address_pinned_slice();

	return pinned.start + pinned.size - (index + 1) * area_size();
}

/* Gives the twin of @address in the first area that has all of the range, or 0. */
static uint64_t place_in_area(struct shared *shared, uint64_t address, uint64_t size)
{
	for (unsigned int i = 0; i < BORROW_AREAS && size < area_size() / 2; i++) {
		if (i == shared->area_count) {
			shared->areas[i] = ALIGN_DOWN(address, getpagesize()) - area_size() / 4;
			shared->area_count++;
		}
		if (address - shared->areas[i] <= area_size() - size)
			return area_start(i) + (address - shared->areas[i]);
	}
	return 0;
}

uint64_t shared_lender_of(struct host *host, uint64_t on_device)
{
	for (unsigned int i = 0; i < host->shared.area_count; i++)
		if (on_device - area_start(i) < area_size())
			return host->shared.areas[i] + (on_device - area_start(i));
	return 0;
}

static CUresult borrow_gaps(struct host *host, uint64_t start, uint64_t end, uint64_t shift)
{
	struct share wanted = { .twin = { .memory = (char *)start,
					  .size = end - start,
					  .may_be_unmapped = true,
					  .survey = loans_survey,
					  .admits = loans_admit },
				.host = host,
				.place = TWIN_PAGEABLE };
	struct share *known;

	if (start >= end)
		return CUDA_SUCCESS;
	known = share_find(&host->shared.borrowed, start, end - start);
	if (!known)
		return share_create(&wanted, start + shift, &known);
	if (known->remote.address != share_start(known) + shift)
		return CUDA_ERROR_NOT_SUPPORTED;
	return borrow_gaps(host, start, share_start(known), shift)
		       ?: borrow_gaps(host, share_start(known) + known->twin.size, end, shift);
}

CUresult shared_borrow(struct host *host, uint64_t address, uint64_t size, uint64_t *on_device)
{
	CUresult result = CUDA_ERROR_NOT_SUPPORTED;

	pthread_mutex_lock(&host->shared.twins.sending);
	*on_device = place_in_area(&host->shared, address, size);
	if (*on_device)
		result = borrow_gaps(host, address, address + size, *on_device - address);
	pthread_mutex_unlock(&host->shared.twins.sending);
	return result == CUDA_ERROR_NOT_SUPPORTED
		       ? UNSUPPORTED("a graph that copies so much pageable memory")
		       : result;
}

bool shared_holds(struct host *host, struct slice range)
{
	struct shared *shared = &host->shared;
	const struct share *share;
	uint64_t held = 0;

	pthread_mutex_lock(&shared->twins.lock);
	while (held < range.size &&
	       (share = share_find(&shared->by_address, range.start + held, 1)
				?: share_find(&shared->borrowed, range.start + held, 1)))
		held = share_start(share) + share->twin.size - range.start;
	pthread_mutex_unlock(&shared->twins.lock);
	return held >= range.size;
}
