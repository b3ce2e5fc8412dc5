// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "api/fault.h"
#include "call.h"
#include "callback.h"
#include "cuda/transport/long_call.h"
#include "fault.h"
#include "logs.h"
#include "pace.h"

static CUresult prepare(const struct route *route, const struct call *call)
{
	return call->effects & CALL_WORKS ? callback_await_mail(route) : CUDA_SUCCESS;
}

CUresult call_queue(const struct route *route, struct call *call)
{
	CUresult result;

	if ((route->must_wait || (route->stream && route->host->captures)) &&
	    !(call->effects & CALL_GATED))
		return call_wait(route, call);

	if (route->stream)
		stream_pace(route);
	result = prepare(route, call)
			 ?: connection_queue(&route->host->connection, route_context_handle(route),
					     call);
	if (unlikely(result) && call_is_long(call))
		return call_wait(route, call);
	if (!result && call->effects & CALL_HOLDS)
		stream_note_holding(route->stream, call->id);
	return result;
}

CUresult call_wait(const struct route *route, struct call *call)
{
	struct context *context = route->context;
	CUresult result;

	if (call->effects & (CALL_SYNCS | CALL_SHOWS))
		call->flags = CALL_COLLECTS;
	result = prepare(route, call)
			 ?: (call_is_long(call) ? long_call : connection_call)(
				    &route->host->connection, route_context_handle(route), call);

	if (call->effects & CALL_SETS)
		route->host->memo.epoch++;
	if (!result && call->effects & CALL_HOLDS)
		stream_note_holding(route->stream, call->id);

	if (context && is_fault(result))
		result = note_fault(context, result);
	else if (context && call->effects & CALL_SYNCS && context->fault)
		result = context->fault;
	else if (context && call->effects & CALL_SYNCS &&
		 (!result || result == CUDA_ERROR_NOT_READY))
		result = atomic_exchange(&context->late_error, CUDA_SUCCESS) ?: result;
	if (unlikely(result) && result != CUDA_ERROR_NOT_READY)
		logs_deliver(route->host);
	return result;
}

CUresult call_answer_locally(const struct route *route, CUresult result)
{
	if (route->host->connection.lost)
		return CONNECTION_LOST;
	return route->context->late_error
		       ? atomic_exchange(&route->context->late_error, CUDA_SUCCESS) ?: result
		       : result;
}
