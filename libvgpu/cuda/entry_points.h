/* SPDX-License-Identifier: MIT */
/* The table of cuGetProcAddress. It is generated. */
#ifndef VGPU_CUDA_ENTRY_POINTS_H
#define VGPU_CUDA_ENTRY_POINTS_H

#include "api/driver.h"
#include "base/util.h"

/* Sorted by name, then version. */
extern const struct entry_point {
	const char *name;
	int version;
	void *function;
	void *per_thread_function;
} entry_points[];
extern const size_t entry_point_count;

#endif
