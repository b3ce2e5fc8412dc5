// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/reserve.h"
#include "fence.h"
#include "session.h"

static bool reserve_slice(const struct slice *slice)
{
	return slice->start >= SLICES_START && slice->start < SLICES_END &&
	       slice->size <= SLICES_END - slice->start && vgpu_reserve(slice->start, slice->size);
}

/* Returns false if another thread mapped something meanwhile. The stack keeps its room to grow. */
static bool fill_gaps(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uint64_t free_from = SLICES_START;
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
				session_abort(
					"cannot reserve addresses; lift the limit on them (ulimit -v)");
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
	bool both_free;

	if (!reserve_slice(device))
		return false;

	both_free = reserve_slice(pinned);
	while (both_free && !fill_gaps())
		;
	munmap((void *)device->start, device->size);
	return both_free;
}
