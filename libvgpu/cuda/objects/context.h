/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_OBJECTS_CONTEXT_H
#define VGPU_CUDA_OBJECTS_CONTEXT_H

#include "host.h"
#include "object.h"

struct context {
	struct object object;
	struct device *device;
	bool primary; /* its handle outlives closing */
	_Atomic bool open;
	unsigned int flags;
	unsigned int retains; /* of another than a primary one: attachments */
	CUgreenCtx green;     /* the one that this is a guise of, or NULL */
	uint64_t id;
	struct stream *legacy_stream;

	_Atomic CUresult fault;	     /* every call returns it */
	_Atomic CUresult late_error; /* the next synchronising call returns it */
	_Atomic unsigned int failed_copies;

	/* Offsets in the call stream; see stream_may_be_held(). */
	_Atomic uint64_t idle_before;
	_Atomic uint64_t blocking_streams_held_before;
	_Atomic uint64_t all_streams_held_before;
	_Atomic uint64_t freed_at; /* of its last waited free, which has shown all work before */
	_Atomic uint64_t quiet_at; /* if no call follows this offset, it has no work */
};

struct context *context_create(struct device *device, bool primary);
/* The context that owns what is made in this one. */
static inline struct context *context_root(struct context *context)
{
	return context->green ? context->device->primary : context;
}

/* NULL is the current one. It need not be open. */
CUresult context_find(CUcontext handle, struct context **context);

#endif
