/* SPDX-License-Identifier: MIT */
/* A program's options for the compiler: numbers go to the host, and logs come back. */
#ifndef VGPU_CUDA_JIT_H
#define VGPU_CUDA_JIT_H

#include "api/operation.h"

struct jit_log {
	char *buffer;
	void **size; /* its capacity, and afterwards its length */
};

struct jit {
	unsigned int count;
	struct jit_option options[JIT_MAX_OPTIONS];
	struct jit_log info;
	struct jit_log errors;
	void **wall_time;
};

CUresult jit_read(struct jit *jit, unsigned int count, const CUjit_option *options, void **values);
void jit_write_log(const struct jit_log *log, const char *text, size_t length);
void jit_write_time(const struct jit *jit, uint64_t ns);

#endif
