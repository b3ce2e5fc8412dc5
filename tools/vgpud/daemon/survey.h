/* SPDX-License-Identifier: MIT */
/* How busy the GPUs are, with the work of programs that do not go through vgpu. */
#ifndef VGPUD_SURVEY_H
#define VGPUD_SURVEY_H

#include "host.h"

struct survey_gpu {
	bool has_memory, has_load;
	uint64_t free_memory;
	unsigned int load; /* per cent */
};

/*
 * Asks NVML about @gpus, a bit for each ordinal, so only a query's own process may call it, once.
 * Returns an entry for each ordinal, or NULL if NVML took too long.
 */
const struct survey_gpu *survey_take(const struct host *host, uint64_t gpus);

#endif
