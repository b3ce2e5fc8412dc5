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

static void do_nothing(void *unused)
{
}

/* Any callback is one. */
static CUresult exchange(const struct route *route)
{
	if (stream_is_capturing(route))
		return CUDA_SUCCESS;
	return callback_queue(route, (struct callback){ .function = do_nothing });
}

static bool is_download_to_a_twin(const struct transfer *transfer, void *host)
{
	struct share share;

	return transfer->direction == DOWNLOAD &&
	       share_look_up(host, transfer->memory.address, &share);
}

/* A download that was queued before its memory was shared writes the original, not the twin. */
CUresult shared_before_work(const struct route *route)
{
	struct shared *shared = &route->host->shared;
	uint64_t doubts = shared->doubts;

	if (likely(doubts == shared->doubts_cleared) || !route->stream)
		return CUDA_SUCCESS;
	if (transfer_any_queued(&route->host->connection, is_download_to_a_twin, route->host))
		return exchange(route);
	shared->doubts_cleared = doubts;
	return CUDA_SUCCESS;
}

/* A flag in joint memory would overtake the download. */
CUresult shared_after_download(const struct route *route, uint64_t address)
{
	struct shared *shared = &route->host->shared;

	if (shared_place_of(route->host, address))
		shared->doubts++;
	return shared->joint_count ? exchange(route) : CUDA_SUCCESS;
}

CUresult shared_before_write(const struct route *route, uint64_t address)
{
	struct host *host = route->host;
	CUresult result = CUDA_SUCCESS;
	struct share share;

	if (likely(!host->shared.twins.count) || !share_look_up(host, address, &share) ||
	    stream_is_capturing(route))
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
