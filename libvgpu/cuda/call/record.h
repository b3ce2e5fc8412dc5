/* SPDX-License-Identifier: MIT */
/* Enters what a call has made in the registry, with the call as its record. */
#ifndef VGPU_CUDA_CALL_RECORD_H
#define VGPU_CUDA_CALL_RECORD_H

#include "cuda/objects/registry.h"
#include "route.h"

/* A call that has succeeded. */
struct origin {
	const struct route *route;
	const struct call *call;
	const struct array *arrays; /* those that were sent after its request */
	size_t array_count;
	const struct array *uses; /* the values within its request that hold handles */
	size_t use_count;
};

/* For a handle that the client has minted, and so has entered already. */
void record_minted(const struct origin *origin, uint64_t handle);
/* For what the host has named, or has given an address or a number. See registry_add(). */
CUresult record_given(const struct origin *origin, unsigned int kind, uint64_t id, uint64_t owner,
		      bool is_new);
/* The same for the handles in an array, of which none is new. */
CUresult record_all_given(const struct origin *origin, enum handle_kind kind,
			  const struct array *array, uint64_t owner);

#endif
