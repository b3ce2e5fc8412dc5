/* SPDX-License-Identifier: MIT */
#ifndef VGPU_TESTS_LINKER_H
#define VGPU_TESTS_LINKER_H

#include <cuda.h>

/* Two units that need each other. */
extern const char caller_ptx[], callee_ptx[];

/* The path of a file that lasts as long as the case, and that no other process has. */
char *file_with(const char *text);
/* Completes and destroys a link of both units, and runs what it made. */
void expect_linked(CUlinkState link);

#endif
