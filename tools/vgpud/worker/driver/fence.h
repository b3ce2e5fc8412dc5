/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_FENCE_H
#define VGPUD_WORKER_FENCE_H

#include "api/operation.h"

/* Each is the fallback for the one before. */
enum fence_extent {
	FENCE_ALL,
	FENCE_HIGH, /* the driver may have any of the low addresses */
	FENCE_NONE,
};

/* Slices like those that a client offers to one of many hosts, for checks that have no client. */
struct slices fence_sample_slices(void);
/* Under a limit on addresses it does not, and the driver allocates where it likes. */
bool fence_fits(void);
/*
 * Fills this process's free addresses, but for the device's slices, so that the driver allocates
 * there in whichever way it searches. Does nothing and returns false if it cannot have the slices.
 */
bool fence_around(const struct slices *slices, enum fence_extent extent);

/* Makes the pages of a range in the pinned slice writable. Those that are open keep their bytes. */
bool fence_open(void *memory, size_t size);
/* The caller keeps any two of the rest from running at once. */

/* Maps new pages where there is the fence or nothing. They must not have been taken before. */
bool fence_take(struct slice pages);
void fence_give_back(struct slice pages);

/* Opens the fence, so that the next mappings land there. NULL if it does not hold those pages. */
struct fence_gap *fence_begin_gap(struct slice pages);
/* Closes it again around them. */
void fence_fill_gap(struct fence_gap *gap);
/* The pages are the fence's again, unless something is still mapped there. */
void fence_end_gap(struct fence_gap *gap);

#endif
