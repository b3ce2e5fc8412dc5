// SPDX-License-Identifier: MIT
/* Even the memsets with no "Async" in their names return before they are done, on a device. */
#include <string.h>

#include "api/remote.h"
#include "copy.h"
#include "cuda/call/callback.h"
#include "cuda/call/capturing.h"
#include "cuda/shared/shared.h"
#include "cuda/stream/stream.h"

struct fill {
	CUdeviceptr address;
	size_t pitch;
	uint32_t value;
	size_t element;
	size_t width; /* in elements */
	size_t height;
	bool async;
};

static void fill_here(const struct fill *fill)
{
	for (size_t y = 0; y < fill->height; y++)
		for (size_t x = 0; x < fill->width; x++)
			memcpy((char *)fill->address + y * fill->pitch + x * fill->element,
			       &fill->value, fill->element);
}

static void fill_and_free(CUstream stream, CUresult status, void *fill)
{
	if (!status)
		fill_here(fill);
	free(fill);
}

/* The stream may be waiting for what the caller does next. */
static CUresult queue_fill_here(const struct route *route, const struct fill *fill)
{
	struct fill *kept = malloc(sizeof(*kept));

	if (!kept)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*kept = *fill;
	return callback_queue(route, (struct callback){ .with_status = fill_and_free,
							.if_dropped = free,
							.data = kept });
}

static CUresult fill_there(const struct route *route, const struct fill *f)
{
	CUstream stream = stream_remote(route->stream);

	if (f->height == 1 && f->element == 1)
		return remote_cuMemsetD8Async(route, f->address, f->value, f->width, stream);
	if (f->height == 1 && f->element == 2)
		return remote_cuMemsetD16Async(route, f->address, f->value, f->width, stream);
	if (f->height == 1)
		return remote_cuMemsetD32Async(route, f->address, f->value, f->width, stream);
	if (f->element == 1)
		return remote_cuMemsetD2D8Async(route, f->address, f->pitch, f->value, f->width,
						f->height, stream);
	if (f->element == 2)
		return remote_cuMemsetD2D16Async(route, f->address, f->pitch, f->value, f->width,
						 f->height, stream);
	return remote_cuMemsetD2D32Async(route, f->address, f->pitch, f->value, f->width, f->height,
					 stream);
}

static CUresult run(struct fill fill, CUstream stream)
{
	struct side side = { .place = { .address = fill.address, .pitch = fill.pitch },
			     .must_be_known = true };
	struct extent extent = { fill.width * fill.element, fill.height, 1 };
	struct route route = {};
	CUresult result = route_stream(&route, &stream);

	if (result || !fill.width || !fill.height)
		return result;
	side_resolve_alias(&route, &side);
	fill.address = side.place.address;
	result = require(fill.width <= COPY_MAX_SIZE && !(fill.address % fill.element)) ?:
		 require(fill.height == 1 ||
			 (fill.pitch >= extent.width && !(fill.pitch % fill.element))) ?:
		 side_classify(&route, &side, &extent);
	if (result)
		return result;

	if (!is_on_device(side.in.kind) && !shared_place_of(route.host, fill.address) &&
	    !stream_is_capturing(&route)) {
		result = queue_fill_here(&route, &fill);
	} else {
		result = require(!is_on_device(side.in.kind) || side.in.kind == MEMORY_MANAGED ||
				 side.in.device->host == route.host) ?:
			 side_find_twin(&route, &side, &extent) ?:
			 shared_before_write(&route, fill.address);
		fill.address = side.place.address;
		result = result ?: fill_there(&route, &fill);
	}
	if (!result && !fill.async &&
	    (side.in.kind == MEMORY_MANAGED || !is_on_device(side.in.kind)))
		return stream_synchronize(&route);
	return result;
}

#define DEFINE_MEMSETS(bits, type)                                                                 \
	CUresult cuMemsetD2D##bits##Async(CUdeviceptr at, size_t pitch, type value, size_t width,  \
					  size_t height, CUstream stream)                          \
	{                                                                                          \
		return run((struct fill){ at, pitch, value, sizeof(type), width, height, true },   \
			   stream);                                                                \
	}                                                                                          \
	CUresult cuMemsetD2D##bits##_v2(CUdeviceptr at, size_t pitch, type value, size_t width,    \
					size_t height)                                             \
	{                                                                                          \
		return run((struct fill){ at, pitch, value, sizeof(type), width, height, false },  \
			   NULL);                                                                  \
	}                                                                                          \
	CUresult cuMemsetD##bits##Async(CUdeviceptr at, type value, size_t count, CUstream stream) \
	{                                                                                          \
		return cuMemsetD2D##bits##Async(at, 0, value, count, 1, stream);                   \
	}                                                                                          \
	CUresult cuMemsetD##bits##_v2(CUdeviceptr at, type value, size_t count)                    \
	{                                                                                          \
		return cuMemsetD2D##bits##_v2(at, 0, value, count, 1);                             \
	}

DEFINE_MEMSETS(8, unsigned char)
DEFINE_MEMSETS(16, unsigned short)
DEFINE_MEMSETS(32, unsigned int)
