// SPDX-License-Identifier: MIT
/* One stream downloads a piece while the other uploads the one before. All of it is queued. */
#include <stdatomic.h>

#include "cuda/call/fault.h"
#include "cuda/stream/cross_host.h"
#include "cuda/stream/fuse.h"
#include "relay.h"

#define PIECE_SIZE (4 * MIB)

struct piece {
	uint64_t offset;
	struct extent box;
	char *buffer;
};

/* A host may refuse a piece, as for want of staging or for an array's bounds. */
struct end {
	uint64_t context;
	unsigned int failed_copies; /* before this one */
};

struct relay {
	struct end to, from;
	bool in_source;
	char buffers[];
};

static struct end note_end(const struct route *route)
{
	return (struct end){ route->context->object.handle, route->context->failed_copies };
}

/* Returns its context if so. */
static struct context *has_refused(const struct end *end)
{
	struct context *context = object_find(HANDLE_CONTEXT, (void *)end->context);

	return context && context->failed_copies != end->failed_copies ? context : NULL;
}

static bool fail_if_refused(void *argument)
{
	const struct relay *relay = argument;

	if (!has_refused(&relay->to) && !has_refused(&relay->from))
		return true;
	fuse_blow(relay->to.context, OP_PEER_COPY);
	return false;
}

/* The call is still waiting, and will return the error of its own context. */
static bool tell_caller_if_refused(void *argument)
{
	const struct relay *relay = argument;
	const struct end *callers = relay->in_source ? &relay->from : &relay->to;
	struct context *other = has_refused(relay->in_source ? &relay->to : &relay->from);

	if (other)
		call_failed_later(callers->context, OP_PEER_COPY,
				  atomic_exchange(&other->late_error, CUDA_SUCCESS)
					  ?: CUDA_ERROR_INVALID_VALUE);
	return true;
}

static CUresult move(const struct peer_copy *peer_copy, const struct extent *whole,
		     const struct piece *piece, enum direction direction)
{
	const struct side *side =
		direction == UPLOAD ? &peer_copy->copy->to : &peer_copy->copy->from;
	struct side far = { .place = place_at(&side->place, whole, piece->offset), .in = side->in };
	/* As pinned memory, it is read and written when the stream gets there. */
	struct side near = { .place = { .address = (uintptr_t)piece->buffer,
					.pitch = piece->box.width,
					.layer_pitch = piece->box.width * piece->box.height },
			     .in = { .kind = MEMORY_PINNED, .start = (uintptr_t)piece->buffer } };

	return copy_with_client(direction == UPLOAD ? &peer_copy->to : &peer_copy->from,
				&(struct copy){ .to = direction == UPLOAD ? far : near,
						.from = direction == UPLOAD ? near : far,
						.extent = piece->box,
						.async = true });
}

static CUresult move_pieces(const struct peer_copy *peer_copy, char *buffers)
{
	const struct route *to = &peer_copy->to, *from = &peer_copy->from;
	const struct copy *copy = peer_copy->copy;
	struct extent whole = copy->extent;
	uint64_t total = extent_size(&whole);
	struct piece piece = { .buffer = buffers };
	CUresult result = CUDA_SUCCESS;

	if (place_is_contiguous(&copy->to.place, &whole) &&
	    place_is_contiguous(&copy->from.place, &whole))
		whole = (struct extent){ total, 1, 1 };

	while (piece.offset < total && !result) {
		piece.box = extent_next_box(&whole, piece.offset,
					    MIN(total - piece.offset, PIECE_SIZE));
		result = move(peer_copy, &whole, &piece, DOWNLOAD);
		/* The next download takes the buffer of the last upload. */
		if (!result && piece.offset)
			result = cross_host_wait(from, to, 0);
		result = result ?:
			 cross_host_wait(to, from, OP_PEER_COPY) ?:
			 move(peer_copy, &whole, &piece, UPLOAD);

		piece.offset += extent_size(&piece.box);
		piece.buffer = piece.buffer == buffers ? buffers + PIECE_SIZE : buffers;
	}
	return result;
}

CUresult relay_copy(const struct peer_copy *peer_copy)
{
	const struct route *to = &peer_copy->to, *from = &peer_copy->from;
	uint64_t total = extent_size(&peer_copy->copy->extent);
	CUresult result = cross_host_wait(from, to, 0), last;
	struct wait_action action = {};
	struct relay *relay;

	if (result)
		return result;
	/* A copy that fits is one piece, since it is a whole box. */
	relay = calloc(1, sizeof(*relay) + (total <= PIECE_SIZE ? total : 2 * PIECE_SIZE));
	if (!relay)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*relay = (struct relay){ note_end(to), note_end(from), peer_copy->in_source };

	result = move_pieces(peer_copy, relay->buffers);
	if (!result)
		action = (struct wait_action){ peer_copy->is_awaited ? tell_caller_if_refused
								     : fail_if_refused,
					       relay };
	/* The source needs nothing of the destination, unless it is to say that the copy is done.
	 */
	last = cross_host_wait_with(from, to, peer_copy->in_source ? OP_PEER_COPY : 0, action);
	return result ?: last ?: fuse_check(to);
}
