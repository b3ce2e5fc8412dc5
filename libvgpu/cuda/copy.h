/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_COPY_H
#define VGPU_CUDA_COPY_H

#include "allocation.h"

struct side {
	struct place place;
	bool must_be_known; /* the caller gave it as a device address */
	struct allocation in; /* found by copy_run() */
};

struct copy {
	struct side to;
	struct side from;
	struct extent extent;
	bool async;
};

/* Every copy of the API. The addresses tell the direction. */
CUresult copy_run(struct copy *copy, CUstream stream);

/* Checks that all of an extent lies in one place, and finds what is there. */
CUresult side_classify(const struct route *route, struct side *side, const struct extent *extent);

#endif
