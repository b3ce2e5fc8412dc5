/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_COPY_COPY_H
#define VGPU_CUDA_COPY_COPY_H

#include "cuda/call/route.h"

struct side {
	struct place place;
	bool must_be_known;   /* the caller gave it as a device address */
	struct allocation in; /* found by copy_run() */
};

struct copy {
	struct side to;
	struct side from;
	struct extent extent;
	bool async;
	bool source_is_transient; /* it must be read before the call returns */
};

/* Every copy of the API. The addresses tell the direction. */
CUresult copy_run(struct copy *copy, CUstream stream);

/* A classified copy between this process and the route's host. */
CUresult copy_with_client(const struct route *route, const struct copy *copy);

/* Turns a device pointer of registered memory into the program's own. */
void side_resolve_alias(const struct route *route, struct side *side);

/* From the first byte of an extent to its last. */
unsigned __int128 span_of(const struct place *place, const struct extent *extent);
/* Checks that all of an extent lies in one place, and finds what is there. */
CUresult side_classify(const struct route *route, struct side *side, const struct extent *extent);

/* Gives host memory in a graph's copy its twin, and takes that back for the program to see. */
CUresult side_find_twin(const struct route *route, struct side *side, const struct extent *extent);
CUresult copy_prepare_node(const struct route *route, CUDA_MEMCPY3D *described);
CUresult copy_restore_node(struct host *host, CUDA_MEMCPY3D *described);
/* Those of its destination and its source; empty for an array. */
void copy_find_spans(const CUDA_MEMCPY3D *described, struct slice spans[2]);

#endif
