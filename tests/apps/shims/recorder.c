// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "recorder.h"

/* The file is not kept open, since cases count descriptors. */
void note_success(const char *name)
{
	FILE *file = fopen(getenv("RECORDER_FILE") ?: "", "ae");

	if (!file || fprintf(file, "%s\n", name) < 0 || fclose(file))
		abort();
}
