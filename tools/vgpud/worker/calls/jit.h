/* SPDX-License-Identifier: MIT */
/* What loading and linking have in common: their request, and the compiler's options and logs. */
#ifndef VGPUD_WORKER_JIT_H
#define VGPUD_WORKER_JIT_H

#include "tools/vgpud/worker/transport/call.h"

/* The driver keeps pointers into this for as long as it may compile. */
struct jit {
	unsigned int count;
	CUjit_option options[2 * JIT_MAX_OPTIONS];
	void *values[2 * JIT_MAX_OPTIONS];
	char info_log[JIT_LOG_SIZE];
	char error_log[JIT_LOG_SIZE];
};

/*
 * Takes in a struct load_request and starts its reply. The caller frees @image, which ends with an
 * extra NUL. @name is NULL if there is none.
 */
CUresult jit_begin(struct call *call, struct jit *jit, const char **name, char **image);
/* Ends the reply with the logs, and fills in its start. */
void jit_end(struct call *call, const struct jit *jit, struct load_reply reply);

#endif
