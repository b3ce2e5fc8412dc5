// SPDX-License-Identifier: MIT
/*
 * A copy to or from the client is one of four:
 *	inline		a few bytes, in the call or its reply
 *	blocking	the caller waits, and this thread pipelines the chunks
 *	mailed		a small queued download
 *	gated		queued, so a lane moves the chunks when the stream gets there
 */
#include "call.h"
#include "context.h"
#include "driver.h"
#include "mail.h"
#include "piece.h"
#include "session.h"
#include "shared/shared.h"
#include "translate.h"

static CUresult upload_chunks(struct channel *channel, const struct copy_request *copy,
			      struct staging *staging, CUstream stream)
{
	uint64_t count = chunk_count(channel->size), asked = 0;
	CUresult result = CUDA_SUCCESS;

	for (uint64_t i = 0; i < count && !result; i++) {
		for (; asked < MIN(count, i + CHUNKS_IN_FLIGHT); asked++) {
			result = driver.cuEventSynchronize(staging->copied[asked % STAGING_SLOTS]);
			if (result)
				return result;
			channel_ask(channel, asked, staging_slot(staging, asked));
		}
		channel_move(channel, i);
		result =
			piece_copy(copy, UPLOAD, i, staging_slot(staging, i), stream)
				?: driver.cuEventRecord(staging->copied[i % STAGING_SLOTS], stream);
	}
	return result;
}

static CUresult download_chunks(struct channel *channel, const struct copy_request *copy,
				struct staging *staging, CUstream stream)
{
	uint64_t count = chunk_count(channel->size), asked = 0;
	CUresult result = CUDA_SUCCESS;

	for (uint64_t i = 0; i < count && !result; i++) {
		for (; asked < MIN(count, i + CHUNKS_IN_FLIGHT); asked++) {
			CUevent copied = staging->copied[asked % STAGING_SLOTS];
			char *slot = staging_slot(staging, asked);

			result = driver.cuEventSynchronize(copied) ?:
				 piece_copy(copy, DOWNLOAD, asked, slot, stream) ?:
				 driver.cuEventRecord(copied, stream);
			if (result)
				return result;
			channel_ask(channel, asked, slot);
		}
		result = driver.cuEventSynchronize(staging->copied[i % STAGING_SLOTS]);
		if (!result)
			channel_move(channel, i);
	}
	return result;
}

static CUresult copy_blocking(struct context *context, const struct copy_request *copy,
			      enum direction direction, CUstream stream)
{
	struct staging *staging;
	struct channel channel;
	CUresult result = staging_take(&context->staging, &staging);

	if (result)
		return result;
	channel_open(&channel, copy->transfer, extent_size(&copy->extent), direction,
		     staging->region);
	result = (direction == UPLOAD ? upload_chunks : download_chunks)(&channel, copy, staging,
									 stream);
	channel_close(&channel);
	staging_return(&context->staging, staging);
	return result;
}

/* Both buffers are pageable, so the driver is done with an upload's when it returns. */
static CUresult copy_inline(struct call *call, const struct copy_request *copy,
			    enum direction direction, CUstream stream)
{
	size_t size = extent_size(&copy->extent);

	if (size > INLINE_MAX_SIZE)
		return CUDA_ERROR_INVALID_VALUE;
	if (direction == UPLOAD)
		return piece_copy(copy, UPLOAD, 0, call_part(call, sizeof(*copy), size), stream);
	return piece_copy(copy, DOWNLOAD, 0, call_reply(call, size), stream)
		       ?: driver.cuStreamSynchronize(stream);
}

static void count_copy(CUdevice device, enum direction direction, uint64_t size)
{
	struct vgpu_gpu_usage *usage = session_usage_of(device);

	*(direction == UPLOAD ? &usage->upload_bytes : &usage->download_bytes) += size;
}

static CUresult serve_copy(struct call *call, enum direction direction)
{
	struct copy_request *copy = call->request;
	CUresult result = import(&copy->device.array, visit_CUarray);
	void *stream;

	if (result || !call->context || !extent_is_sound(&copy->extent))
		return result ?: CUDA_ERROR_INVALID_VALUE;
	count_copy(call->context->device, direction, extent_size(&copy->extent));
	if (copy->transfer && !call->waited)
		return direction == DOWNLOAD && mail_post(call->context, copy, &result)
			       ? result
			       : lanes_copy(&call->context->lanes, copy, direction);
	if (!handle_find(HANDLE_STREAM, copy->stream, &stream))
		return CUDA_ERROR_INVALID_HANDLE;

	/* Bytes that go through a window could overtake mail, and any could overtake changes. */
	if (copy->flags & COPY_IN_ORDER ||
	    (copy->transfer && direction == DOWNLOAD && (mail_is_pending() || shared_exists()))) {
		result = driver.cuStreamSynchronize(stream);
		shared_collect();
	}
	if (!result)
		result = copy->transfer ? copy_blocking(call->context, copy, direction, stream)
					: copy_inline(call, copy, direction, stream);
	if (!result && copy->flags & COPY_SYNCHRONISES)
		result = driver.cuStreamSynchronize(stream);
	return result;
}

CUresult serve_upload(struct call *call)
{
	return serve_copy(call, UPLOAD);
}

CUresult serve_download(struct call *call)
{
	return serve_copy(call, DOWNLOAD);
}

CUresult serve_callback(struct call *call)
{
	if (!call->context || call->waited)
		return CUDA_ERROR_INVALID_VALUE;
	return lanes_call_back(&call->context->lanes, call->request);
}
