/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_COPY_RELAY_H
#define VGPU_CUDA_COPY_RELAY_H

#include "copy.h"

/*
 * A copy between GPUs of two hosts, with a stream on each. It begins when both have reached it, and
 * neither goes on before it has ended. If it fails, so do the contexts of @to and of the caller.
 */
struct peer_copy {
	const struct copy *copy;
	struct route to;
	struct route from;
	bool in_source;	 /* the caller's stream is @from, and not @to */
	bool is_awaited; /* the caller waits for its end */
};

/* Through this process. */
CUresult relay_copy(const struct peer_copy *peer_copy);

#endif
