// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/reserve.h"
#include "base/util.h"

/* Linux keeps this much free below a stack. */
#define STACK_GUARD MIB
#define LARGEST_STACK GIB

static uint64_t lowest_of_stack(uint64_t start, uint64_t end)
{
	struct rlimit limit = { .rlim_cur = LARGEST_STACK };

	getrlimit(RLIMIT_STACK, &limit);
	return MIN(start, end - ALIGN_UP(MIN(limit.rlim_cur, LARGEST_STACK), MIB)) - STACK_GUARD;
}

bool vgpu_visit_gaps(uint64_t from, uint64_t to, vgpu_gap_visitor *visit, void *argument)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t capacity = 0;
	char *line = NULL;

	if (!maps)
		return false;
	while (from < to) {
		uint64_t start = to, end = to;

		if (getline(&line, &capacity, maps) > 0) {
			char *dash;

			start = strtoull(line, &dash, 16);
			end = strtoull(dash + 1, NULL, 16);
			if (strstr(dash, "[stack]"))
				start = lowest_of_stack(start, end);
		}
		if (start > from && !visit(from, MIN(start, to) - from, argument))
			break;
		from = MAX(from, end);
	}
	free(line);
	fclose(maps);
	return true;
}
