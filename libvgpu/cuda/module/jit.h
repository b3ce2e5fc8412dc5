/* SPDX-License-Identifier: MIT */
/* A program's options for the compiler: numbers go to the host, and logs come back. */
#ifndef VGPU_CUDA_MODULE_JIT_H
#define VGPU_CUDA_MODULE_JIT_H

#include "cuda/call/route.h"
#include "image.h"

struct jit_log {
	char *buffer;
	size_t capacity;
	void **length;
};

struct jit {
	unsigned int count;
	struct jit_option options[JIT_MAX_OPTIONS];
	struct jit_log info;
	struct jit_log errors;
	void **wall_time;
};

CUresult jit_read(struct jit *jit, unsigned int count, const CUjit_option *options, void **values);

/* A call to the host's compiler: a load, or a step of a link. */
struct jit_job {
	enum operation operation;
	struct load_request request; /* but for the sizes */
	struct image image;
	const char *name;
	const struct jit *options; /* to send, or NULL */
	const struct jit *outputs; /* where the logs go */

	struct load_reply *reply; /* the caller frees it, even after a failure */
	size_t body_size;	  /* of what lies between it and the logs */
};

CUresult jit_run(const struct route *route, struct jit_job *job);

#endif
