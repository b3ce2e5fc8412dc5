/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_FENCE_H
#define VGPUD_WORKER_FENCE_H

#include "api/operation.h"

/*
 * Fills this process's free addresses, but for @device and the low ones, so that the driver
 * allocates in @device. Does nothing and returns false if either slice is in use here.
 * Under a limit on addresses there is no fence, and the driver allocates where it likes.
 */
bool fence_around(const struct slice *device, const struct slice *pinned);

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
