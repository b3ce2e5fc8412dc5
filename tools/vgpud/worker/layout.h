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

/*
 * Makes the "kernelParams" of a bound function from a block of arguments. They last until this
 * thread's next use.
 */
CUresult layout_point(uint64_t handle, void *function, char *arguments, size_t size,
		      void ***pointers);
/* Makes "extra" from one. */
void **layout_pack(void *extra[5], void *arguments, size_t *size);

#endif
