/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_FENCE_H
#define VGPUD_WORKER_FENCE_H

#include "api/operation.h"

/*
 * Fills this process's free addresses, but for @device and the low ones, so that the driver
 * allocates in @device. Does nothing and returns false if either slice is in use here.
 */
bool fence_around(const struct slice *device, const struct slice *pinned);

#endif
