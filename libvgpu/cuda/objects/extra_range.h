/* SPDX-License-Identifier: MIT */
/* Pages where a driver has put something, and no granule of a slice can be had. */
#ifndef VGPU_CUDA_OBJECTS_EXTRA_RANGE_H
#define VGPU_CUDA_OBJECTS_EXTRA_RANGE_H

#include <stdint.h>

struct host;

/*
 * Makes pages from @start on @host's for good, and reserves them. Returns where they end, which
 * may be before @end; or 0 with errno set, as vgpu_reserve() does.
 */
uint64_t extra_range_claim(struct host *host, uint64_t start, uint64_t end);
struct host *extra_range_owner(uint64_t address);

#endif
