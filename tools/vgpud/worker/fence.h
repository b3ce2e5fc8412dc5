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
/* Drops whatever is mapped there, from the start of a page. */
void fence_close(void *memory, size_t size);

#endif
