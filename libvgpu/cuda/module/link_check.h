/* SPDX-License-Identifier: MIT */
/*
 * Holds what a host's linker makes to what went in. The program will load that as its own image,
 * maybe in another run, and its sizes then say how much of the program's memory a launch sends.
 */
#ifndef VGPU_CUDA_MODULE_LINK_CHECK_H
#define VGPU_CUDA_MODULE_LINK_CHECK_H

#include "base/declared.h"

struct link_inputs {
	void *kernels;	 /* a tree */
	bool incomplete; /* some could not be read */
};

void link_inputs_add(struct link_inputs *inputs, const void *code, size_t size);
/* Says why, if they do not. */
bool link_inputs_bear_out(struct link_inputs *inputs, const void *output, size_t size,
			  const char *host);
void link_inputs_free(struct link_inputs *inputs);

#endif
