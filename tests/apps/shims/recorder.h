/* SPDX-License-Identifier: MIT */
#ifndef VGPU_TESTS_RECORDER_H
#define VGPU_TESTS_RECORDER_H

#include <dlfcn.h>
#include <stdatomic.h>

/* The body of a wrapper. */
#define RECORD(name, ...)                                                                          \
	static typeof(name) *_Atomic real;                                                         \
	static atomic_flag noted;                                                                  \
	CUresult outcome;                                                                          \
	if (!real)                                                                                 \
		real = dlsym(RTLD_NEXT, #name);                                                    \
	outcome = real(__VA_ARGS__);                                                               \
	if (!outcome && !atomic_flag_test_and_set(&noted))                                         \
		note_success(#name);                                                               \
	return outcome

/* Adds a line to the file that $RECORDER_FILE names. */
void note_success(const char *name);

#endif
