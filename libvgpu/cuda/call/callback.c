// SPDX-License-Identifier: MIT
/* Has a stream pause for the client. stream/callback.c runs the function. */
#include "call.h"
#include "callback.h"
#include "capturing.h"

CUresult callback_queue(const struct route *route, struct callback callback)
{
	struct callback_request request = {
		.stream = (uintptr_t)stream_remote(route->stream),
		.id = transfer_queue(&route->host->connection,
				     &(struct transfer){ .callback = callback }),
		.wants_status = callback.with_status != NULL,
	};
	struct call call = { .number = OP_CALLBACK,
			     .effects = CALL_HOLDS | CALL_GATED,
			     .request = { { &request, sizeof(request) } } };

	return request.id ? call_queue(route, &call) : CUDA_ERROR_OUT_OF_MEMORY;
}

void host_function_none(void *unused)
{
}

CUresult callback_exchange(const struct route *route)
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
CUresult callback_await_mail(const struct route *route)
{
	struct shared *shared = &route->host->shared;
	uint64_t mailed = shared->mailed;

	if (likely(mailed == shared->mail_delivered || !shared_has_twins(route->host)) ||
	    !route->stream)
		return CUDA_SUCCESS;
	if (transfer_any_queued(&route->host->connection, may_be_mailed, NULL))
		return callback_exchange(route);
	shared->mail_delivered = mailed;
	return CUDA_SUCCESS;
}
