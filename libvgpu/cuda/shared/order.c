// SPDX-License-Identifier: MIT
/*
 * Where a stream's own work could overtake shared bytes, the stream pauses for them:
 *
 *	a barrier	until the worker has sent the GPU's changes
 *	an exchange	until the client has taken those too, and has sent its own
 */
#include <stdatomic.h>

#include "cuda/call.h"
#include "cuda/capture.h"
#include "cuda/stream.h"
#include "cuda/transfer.h"
#include "share.h"

static CUresult barrier(const struct route *route)
{
	struct callback_request request = { .stream = (uintptr_t)stream_remote(route->stream) };

	return call_queue(route, &(struct call){ .number = OP_CALLBACK,
						 .effects = CALL_GATED,
						 .request = { { &request, sizeof(request) } } });
}

/* Any callback is one. */
static CUresult exchange(const struct route *route)
{
	if (stream_is_capturing(route))
		return CUDA_SUCCESS;
	return callback_queue(route, (struct callback){ .function = host_function_none });
}

static bool may_be_mailed(const struct transfer *transfer, const void *unused)
{
	return transfer->may_be_mailed;
}

/* Mail that was posted before there were twins writes the original, and holds no stream for it. */
CUresult shared_before_work(const struct route *route)
{
	struct shared *shared = &route->host->shared;
	uint64_t mailed = shared->mailed;

	if (likely(mailed == shared->mail_delivered || !shared_has_twins(route->host)) ||
	    !route->stream)
		return CUDA_SUCCESS;
	if (transfer_any_queued(&route->host->connection, may_be_mailed, NULL))
		return exchange(route);
	shared->mail_delivered = mailed;
	return CUDA_SUCCESS;
}

/* Its buffer may have been shared meanwhile. And a flag in joint memory would overtake it. */
CUresult shared_after_download(const struct route *route, const struct transfer *download)
{
	struct shared *shared = &route->host->shared;

	shared->mailed += download->may_be_mailed;
	if (shared->joint_count || shared->is_making_a_twin ||
	    shared_place_of(route->host, download->memory.address))
		return exchange(route);
	return CUDA_SUCCESS;
}

static bool is_download_to(const struct transfer *transfer, const void *share)
{
	return transfer->direction == DOWNLOAD &&
	       transfer->memory.address - share_start(share) < ((struct share *)share)->twin.size;
}

bool share_awaits_download(const struct share *share)
{
	return transfer_any_queued(&share->host->connection, is_download_to, share);
}

CUresult share_name_word(struct host *host, uint64_t address)
{
	struct name_word_request request;
	struct share share;

	if (!share_look_up(host, address, &share))
		return CUDA_SUCCESS;
	request = (struct name_word_request){ share.twin.id, address - share_start(&share) };
	if (!twins_name_word(&host->shared.twins, request.id, request.offset))
		return CUDA_SUCCESS;
	return connection_queue(&host->connection, 0,
				&(struct call){ .number = OP_NAME_WORD,
						.request = { { &request, sizeof(request) } } });
}

CUresult shared_before_write(const struct route *route, uint64_t address)
{
	struct host *host = route->host;
	CUresult result = CUDA_SUCCESS;
	struct share share;

	if (likely(!host->shared.twins.count) || !share_look_up(host, address, &share))
		return CUDA_SUCCESS;
	share_name_word(host, address);
	if (stream_is_capturing(route))
		return CUDA_SUCCESS;
	if (stream_may_be_held(route->stream))
		result = share.place == TWIN_JOINT ? exchange(route) : barrier(route);
	stream_note_holding(route->stream, host->connection.queued);
	return result;
}

void shared_note_flag(struct host *host, uint64_t address)
{
	struct shared *shared = &host->shared;
	struct share *share;

	if (likely(!shared->twins.count))
		return;
	pthread_mutex_lock(&shared->twins.lock);
	share = share_find(&shared->by_address, address, 1);
	if (share && share->place != TWIN_JOINT)
		twin_mark_flag(&share->twin, address - share_start(share));
	pthread_mutex_unlock(&shared->twins.lock);
}

CUresult shared_after_wait(const struct route *route, uint64_t address)
{
	struct share share;

	if (route->host->shared.twins.count && share_look_up(route->host, address, &share) &&
	    share.place == TWIN_JOINT)
		return exchange(route);
	return CUDA_SUCCESS;
}
