// SPDX-License-Identifier: MIT
/* What the client knows of how far a stream has got, without asking. */
#include <stdatomic.h>

#include "api/calls.h"
#include "api/remote.h"
#include "call.h"
#include "event.h"
#include "stream.h"

/*
 * A driver's queue has room for about a thousand launches. A call that found it full would block
 * the worker's executor, and with it every other stream. So after each PACE calls the caller waits
 * for a milestone, PACE_LEAD calls back; those keep the GPU busy for the round trip.
 */
#define PACE 800
#define PACE_LEAD 200

static uint64_t idle_before(const struct stream *stream)
{
	return MAX(stream->idle_before, stream->object.context->idle_before);
}

static bool is_blocking(const struct stream *stream)
{
	return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

bool stream_may_be_held(const struct stream *stream)
{
	const struct context *context = stream->object.context;
	const struct stream *legacy = context->legacy_stream;

	if (context->all_streams_held_before > idle_before(stream))
		return true;
	if (stream->legacy)
		return context->blocking_streams_held_before > idle_before(stream);
	if (stream->held_before > idle_before(stream))
		return true;
	/* Any work in the legacy stream may be waiting for another blocking stream. */
	return is_blocking(stream) &&
	       MAX(legacy->held_before, legacy->last_paced) >= MAX(idle_before(legacy), 1) &&
	       stream_may_be_held(legacy);
}

static void raise_to(_Atomic uint64_t *mark, uint64_t offset)
{
	uint64_t seen = *mark;

	while (seen < offset && !atomic_compare_exchange_weak(mark, &seen, offset))
		;
}

void stream_note_holding(struct stream *stream, uint64_t call)
{
	raise_to(&stream->held_before, call + 1);
	if (is_blocking(stream))
		raise_to(&stream->object.context->blocking_streams_held_before, call + 1);
}

void stream_note_idle(struct stream *stream, uint64_t before)
{
	raise_to(&stream->idle_before, before);
}

static void set_milestone(const struct route *route, struct stream *stream)
{
	CUevent event = stream->milestone;

	if (!event && event_create(route, CU_EVENT_DISABLE_TIMING, &event))
		return;
	stream->milestone = event;
	remote_cuEventRecord(route, event, stream_remote(stream));
}

void stream_pace(const struct route *route)
{
	struct route beside = { .host = route->host, .context = route->context };
	struct stream *stream = route->stream;
	uint64_t now = route->host->connection.queued;
	unsigned int count;

	if (idle_before(stream) > stream->last_paced)
		stream->unfinished = 0;
	atomic_store_explicit(&stream->last_paced, now, memory_order_relaxed);
	count = ++stream->unfinished % PACE;

	if (unlikely(count == PACE - PACE_LEAD)) {
		set_milestone(&beside, stream);
	} else if (unlikely(!count && stream->milestone)) {
		struct cuEventSynchronize_request request = { stream->milestone };

		/* Not the stub, which would take the errors that are due to the program. */
		call_wait(&beside, &(struct call){ .number = CALL_cuEventSynchronize,
						   .request = { { &request, sizeof(request) } } });
	}
}
