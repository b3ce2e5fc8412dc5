// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "api/fault.h"
#include "base/log.h"
#include "call.h"
#include "logs.h"
#include "long_call.h"
#include "names.h"
#include "settings.h"
#include "stream.h"

static uint64_t context_of(const struct route *route)
{
	return route->context ? route->context->object.handle : 0;
}

/* Returns the context's first, since a blown fuse is followed by a fault that says less. */
static CUresult note_fault(struct context *context, CUresult error)
{
	CUresult first = CUDA_SUCCESS;

	if (!atomic_compare_exchange_strong(&context->fault, &first, error))
		return first;
	if (error == CUDA_ERROR_ILLEGAL_ADDRESS)
		shared_explain_fault(context->device->host);
	return error;
}

void call_failed_later(uint64_t handle, unsigned int number, CUresult error)
{
	struct context *context = object_find(HANDLE_CONTEXT, (void *)handle);
	CUresult none = CUDA_SUCCESS;

	if (context && (context->fault || is_fault(error))) {
		note_fault(context, error);
		return;
	}
	/* The program hears of it from another call, so only this line can name the one at fault.
	 */
	vgpu_log("%s failed after it had returned: %s", call_name(number), error_name(error));
	if (!context)
		return;
	context->failed_copies += number == OP_UPLOAD || number == OP_DOWNLOAD;
	if (error == CONNECTION_LOST)
		note_fault(context, error);
	else
		atomic_compare_exchange_strong(&context->late_error, &none, error);
}

static CUresult prepare(const struct route *route, const struct call *call)
{
	return call->effects & CALL_WORKS ? shared_before_work(route) : CUDA_SUCCESS;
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
			 ?: connection_queue(&route->host->connection, context_of(route), call);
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
				    &route->host->connection, context_of(route), call);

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

CUresult call_cached(const struct route *route, struct call *call)
{
	struct memo *memo = &route->host->memo;
	struct settings_stamp settings = settings_stamp(route);
	uint64_t scope = context_of(route) ^ settings.hash, epoch = memo->epoch;
	CUresult result;

	if (memo_recall(memo, scope, call))
		return CUDA_SUCCESS;
	result = call_wait(route, call);
	if (!result && settings_held_since(route, settings))
		memo_keep(memo, epoch, scope, call);
	return result;
}
