/* SPDX-License-Identifier: MIT */
/* Order between the streams of two hosts, with no caller waiting for it. */
#ifndef VGPU_CUDA_STREAM_CROSS_HOST_H
#define VGPU_CUDA_STREAM_CROSS_HOST_H

#include "cuda/call/call.h"

/* Routes to the stream that works for @route's in another host's @context. */
CUresult cross_host_companion(const struct route *route, struct context *context,
			      struct route *companion);

/*
 * Has the stream of @waiter wait for all that is in that of @signaller now. If that fails, so does
 * the waiter's context, in the name of the call @cause. With a @cause of 0 it just goes on.
 */
CUresult cross_host_wait(const struct route *waiter, const struct route *signaller,
			 unsigned int cause);

struct wait_action {
	/* Runs when the signaller's stream gets there, and may yet fail the wait. */
	bool (*went_well)(void *memory);
	void *memory; /* freed once both streams have got there */
};

CUresult cross_host_wait_with(const struct route *waiter, const struct route *signaller,
			      unsigned int cause, struct wait_action action);

/* Waits for an event of another host: by the route's stream, or by all of its context's. */
CUresult cross_host_wait_event(const struct route *route, const struct route *event_route,
			       CUevent event);
CUresult cross_host_wait_event_in_context(const struct route *route, CUevent event);

/* One of two calls that depend on each other, in the streams of two hosts. */
struct paired_call {
	const struct route *route;
	struct call call;
	CUresult result;
	TAILQ_ENTRY(paired_call) others;
};

/*
 * Every host gets such pairs in one order. Each call is queued even if the other fails. @weight is
 * how many places each takes in its driver's queue.
 */
CUresult cross_host_queue(struct paired_call pair[2], uint64_t weight);

#endif
