/* SPDX-License-Identifier: MIT */
/* The tables that generate.py writes. */
#ifndef VGPU_CPU_LOOKUP_H
#define VGPU_CPU_LOOKUP_H

#include "cpu/base/core.h"

struct cpu_entry_point {
	const char *name;
	int version;
	void *function;
	void *per_thread_function;
};

struct cpu_error {
	CUresult code;
	const char *name;
	const char *text;
};

/* Sorted by name, and then newest first. */
extern const struct cpu_entry_point cpu_entry_points[];
extern const size_t cpu_entry_point_count;
/* Ends with a NULL name. */
extern const struct cpu_error cpu_errors[];

const struct cpu_error *cpu_error_find(CUresult code);

#endif
