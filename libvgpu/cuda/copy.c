// SPDX-License-Identifier: MIT
/*
 * How a copy between this process and a GPU travels:
 *
 *	async, pinned		queued; the worker asks for the bytes when the stream gets there
 *	async, small upload	queued with its bytes, unless they are pinned and may yet change
 *	the rest		waited; small ones in the call or its reply
 */
#include "call.h"
#include "copy.h"
#include "stream.h"
#include "transfer.h"

#define RELAY_SIZE (8 * MIB)

CUresult side_classify(const struct route *route, struct side *side, const struct extent *extent)
{
	const struct place *place = &side->place;
	unsigned __int128 span = (unsigned __int128)(extent->depth - 1) * place->layer_pitch +
				 (unsigned __int128)(extent->height - 1) * place->pitch +
				 extent->width;

	return require(extent_is_sound(extent) && span <= COPY_MAX_SIZE) ?:
	       memory_classify(route, place->address, span, &side->in) ?:
	       require(side->in.kind != MEMORY_PAGEABLE || !side->must_be_known);
}

/* A copy between host memory and the device of a route. */
struct crossing {
	const struct route *route;
	struct copy_request request;
	struct transfer transfer;
	struct call call;
};

static CUresult cross_inline(struct crossing *crossing, bool queued)
{
	const struct transfer *transfer = &crossing->transfer;
	bool contiguous = place_is_contiguous(&transfer->memory, &transfer->extent);
	size_t size = extent_size(&transfer->extent);
	void *bytes = contiguous ? (void *)transfer->memory.address : malloc(size);
	struct call *call = &crossing->call;
	CUresult result;

	if (!bytes)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (transfer->direction == UPLOAD) {
		if (!contiguous)
			place_gather(bytes, &transfer->memory, &transfer->extent, 0, size);
		call->request[1] = (struct iovec){ bytes, size };
	} else {
		call->reply = bytes;
		call->reply_size = size;
	}

	result = queued ? call_queue(crossing->route, call) : call_wait(crossing->route, call);
	if (!contiguous) {
		if (!result && transfer->direction == DOWNLOAD)
			place_scatter(&transfer->memory, &transfer->extent, 0, bytes, size);
		free(bytes);
	}
	return result;
}

static CUresult cross_blocking(struct crossing *crossing)
{
	struct connection *connection = &crossing->route->host->connection;
	CUresult result;

	transfer_begin(connection, &crossing->transfer);
	crossing->request.transfer = crossing->transfer.id;
	result = call_wait(crossing->route, &crossing->call);
	transfer_end(connection, &crossing->transfer);
	return result;
}

static CUresult cross_gated(struct crossing *crossing)
{
	crossing->transfer.context = crossing->route->context->object.handle;
	crossing->request.transfer =
		transfer_queue(&crossing->route->host->connection, &crossing->transfer);
	if (!crossing->request.transfer)
		return CUDA_ERROR_OUT_OF_MEMORY;

	/* A download changes what later uploads read, so they must not run ahead of it. */
	if (crossing->transfer.direction == DOWNLOAD)
		crossing->call.effects = CALL_HOLDS;
	return call_queue(crossing->route, &crossing->call);
}

static CUresult cross_waited(struct crossing *crossing, bool in_order, bool synchronises)
{
	const struct route *route = crossing->route;
	uint64_t start = route->host->connection.queued;
	CUresult result;

	crossing->request.flags = (in_order ? COPY_IN_ORDER : 0) |
				  (synchronises && crossing->transfer.direction == UPLOAD ?
					   COPY_SYNCHRONISES :
					   0);
	crossing->call.effects = synchronises ? CALL_SYNCS : 0;
	if (in_order || extent_size(&crossing->request.extent) > INLINE_MAX_SIZE)
		result = cross_blocking(crossing);
	else
		result = cross_inline(crossing, false);
	if (!result && synchronises)
		stream_note_idle(route->stream, start);
	return result;
}

static CUresult cross(const struct route *route, const struct copy *copy)
{
	bool upload = is_on_device(copy->to.in.kind);
	const struct side *here = upload ? &copy->from : &copy->to;
	bool pinned = here->in.kind != MEMORY_PAGEABLE;
	bool may_change = upload && pinned && stream_may_be_held(route->stream);
	struct crossing crossing = {
		.route = route,
		.request = { .stream = (uintptr_t)stream_remote(route->stream),
			     .device = upload ? copy->to.place : copy->from.place,
			     .extent = copy->extent },
		.transfer = { .direction = upload ? UPLOAD : DOWNLOAD,
			      .memory = here->place,
			      .extent = copy->extent },
		.call = { .number = upload ? OP_UPLOAD : OP_DOWNLOAD,
			  .request = { { &crossing.request, sizeof(crossing.request) } } },
	};

	if (copy->async && upload && !may_change && extent_size(&copy->extent) <= INLINE_MAX_SIZE)
		return cross_inline(&crossing, true);
	if (copy->async && pinned)
		return cross_gated(&crossing);
	return cross_waited(&crossing, may_change, !copy->async || !upload);
}

static CUresult copy_on_device(const struct route *route, const struct copy *copy)
{
	struct device_copy_request request = { .stream = (uintptr_t)stream_remote(route->stream),
					       .destination = copy->to.place,
					       .source = copy->from.place,
					       .extent = copy->extent };

	return call_queue(route, &(struct call){ .number = OP_DEVICE_COPY,
						 .request = { { &request, sizeof(request) } } });
}

/* Moves contiguous bytes between a buffer and one side, wherever that is, and waits. */
static CUresult relay_bytes(const struct side *side, uint64_t address, void *buffer, size_t size,
			    bool outward)
{
	struct side near = { .place.address = (uintptr_t)buffer };
	struct side far = { .place.address = address, .in = side->in };
	struct route route = {};
	CUresult result;

	if (!is_on_device(side->in.kind)) {
		memcpy(outward ? (void *)address : buffer, outward ? buffer : (void *)address, size);
		return CUDA_SUCCESS;
	}
	result = route_into(&route, side->in.context);
	if (result)
		return result;
	route.stream = route.context->legacy_stream;
	return cross(&route, &(struct copy){ .to = outward ? far : near,
					     .from = outward ? near : far,
					     .extent = { size, 1, 1 } });
}

/* Through this process, for memory that the stream's host cannot reach. */
static CUresult relay(const struct copy *copy)
{
	struct extent extent = copy->extent;
	uint64_t total = extent_size(&extent), size;
	void *buffer = malloc(MIN(total, RELAY_SIZE));
	CUresult result = buffer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;

	if (place_is_contiguous(&copy->to.place, &extent) &&
	    place_is_contiguous(&copy->from.place, &extent))
		extent = (struct extent){ total, 1, 1 };

	for (uint64_t offset = 0; offset < total && !result; offset += size) {
		size = MIN(extent.width - offset % extent.width, RELAY_SIZE);
		result = relay_bytes(&copy->from, place_address(&copy->from.place, &extent, offset),
				     buffer, size, false) ?:
			 relay_bytes(&copy->to, place_address(&copy->to.place, &extent, offset),
				     buffer, size, true);
	}
	free(buffer);
	return result;
}

static bool is_elsewhere(const struct route *route, const struct side *side)
{
	return is_on_device(side->in.kind) && side->in.context->device->host != route->host;
}

CUresult copy_run(struct copy *copy, CUstream stream)
{
	const struct extent *extent = &copy->extent;
	struct route route = {};
	CUresult result = route_stream(&route, &stream);
	int device_sides;

	if (result || !extent->width || !extent->height || !extent->depth)
		return result;
	result = side_classify(&route, &copy->to, extent) ?:
		 side_classify(&route, &copy->from, extent);
	if (result)
		return result;

	device_sides = is_on_device(copy->to.in.kind) + is_on_device(copy->from.in.kind);
	if (!device_sides || is_elsewhere(&route, &copy->to) || is_elsewhere(&route, &copy->from))
		return stream_synchronize(&route) ?: relay(copy);
	return device_sides == 2 ? copy_on_device(&route, copy) : cross(&route, copy);
}
