/* SPDX-License-Identifier: MIT */
/* Sends a call along its route, and keeps track of what it does to errors, caches and streams. */
#ifndef VGPU_CUDA_CALL_H
#define VGPU_CUDA_CALL_H

#include <string.h>

#include "route.h"

/* calls.table explains these. */
enum call_effect {
	CALL_SYNCS = 1,
	CALL_SETS = 2,
	CALL_HOLDS = 4,
};

CUresult call_queue(const struct route *route, struct call *call);
CUresult call_wait(const struct route *route, struct call *call);
CUresult call_cached(const struct route *route, struct call *call);

/* A queued call failed in the worker. */
void call_failed_later(uint64_t context, unsigned int number, CUresult error);

#endif
