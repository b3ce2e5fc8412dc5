/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_OBJECTS_STREAM_H
#define VGPU_CUDA_OBJECTS_STREAM_H

#include "context.h"

/* A standing answer of "not ready"; see call/query.h. */
struct query {
	_Atomic uint64_t epoch;
	_Atomic uint64_t token;
	_Atomic uint64_t until;
};

struct stream {
	struct object object;
	bool legacy;
	unsigned int flags;
	int priority;
	uint64_t id;

	/* Offsets in the call stream; see stream_may_be_held(). */
	_Atomic uint64_t held_before;
	_Atomic uint64_t idle_before;

	struct query query;
	_Atomic uint64_t idle_at; /* if no call follows this offset, a synchronisation is over */

	/* See stream_pace(). The counts are of calls, and wrap. */
	_Atomic uint64_t last_paced;
	_Atomic uint32_t issued;
	_Atomic uint32_t finished;
	_Atomic uint32_t allowance;
	_Atomic bool starved;
};

/* What the worker calls it. */
static inline CUstream stream_remote(const struct stream *stream)
{
	return stream->legacy ? CU_STREAM_LEGACY : handle_of(stream);
}

/* All that was queued before this offset is known to be complete. */
static inline uint64_t stream_idle_before(const struct stream *stream)
{
	return MAX(stream->idle_before, stream->object.context->idle_before);
}

/*
 * Whether work that is added now might have to wait for the program: behind a kernel, a callback
 * or a wait, that no synchronisation has shown to be over.
 */
bool stream_may_be_held(const struct stream *stream);
void stream_note_holding(struct stream *stream, uint64_t call);
/* All that was queued before this offset is complete. */
void stream_note_idle(struct stream *stream, uint64_t before);

#endif
