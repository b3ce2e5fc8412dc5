/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_LAYOUT_H
#define VGPUD_WORKER_LAYOUT_H

#include "api/operation.h"

/* Where a kernel's parameters lie in its block of arguments. */
struct layout {
	uint32_t count;
	struct parameter parameters[];
};

/* Asks the driver about a CUkernel or, failing @is_kernel, a CUfunction. The caller frees it. */
CUresult layout_read(void *function, bool is_kernel, struct layout **layout);

#endif
