// SPDX-License-Identifier: MIT
/* What the client knows of how far a stream has got, without asking. */
#include <stdatomic.h>

#include "stream.h"

static bool is_blocking(const struct stream *stream)
{
	return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

bool stream_may_be_held(const struct stream *stream)
{
	const struct context *context = stream->object.context;
	const struct stream *legacy = context->legacy_stream;

	if (context->all_streams_held_before > stream_idle_before(stream))
		return true;
	if (stream->legacy)
		return context->blocking_streams_held_before > stream_idle_before(stream);
	if (stream->held_before > stream_idle_before(stream))
		return true;
	/* Any work in the legacy stream may be waiting for another blocking stream. */
	return is_blocking(stream) &&
	       MAX(legacy->held_before, legacy->last_paced) >= MAX(stream_idle_before(legacy), 1) &&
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
