// SPDX-License-Identifier: MIT
#include "api/remote.h"
#include "context.h"
#include "event.h"

struct event {
	struct object object;
	_Atomic uint64_t records;
	_Atomic uint64_t records_complete; /* as far as the client has seen */
};

CUresult event_create(const struct route *route, unsigned int flags, CUevent *created)
{
	struct event *event = object_new(struct event, HANDLE_EVENT, route->context);
	CUresult result;

	if (!event)
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = remote_cuEventCreate(route, handle_of(event), flags);
	if (result)
		object_destroy(&event->object);
	else
		*created = handle_of(event);
	return result;
}

static CUresult find(struct route *route, CUevent handle, struct event **event)
{
	*event = object_find(HANDLE_EVENT, handle);
	return library_ready() ?:
	       (*event ? route_into(route, (*event)->object.context) : CUDA_ERROR_INVALID_HANDLE);
}

CUresult route_event(struct route *route, CUevent *handle)
{
	struct event *event;

	return find(route, *handle, &event);
}

CUresult cuEventCreate(CUevent *created, unsigned int flags)
{
	const unsigned int known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING |
				   CU_EVENT_INTERPROCESS;
	struct route route = {};

	return route_current(&route) ?:
	       require(created && !(flags & ~known)) ?:
	       require(!(flags & CU_EVENT_INTERPROCESS) || flags & CU_EVENT_DISABLE_TIMING) ?:
	       event_create(&route, flags, created);
}

CUresult cuEventDestroy_v2(CUevent handle)
{
	struct route route = {};
	struct event *event;
	CUresult result = find(&route, handle, &event);

	if (result)
		return result;
	result = remote_cuEventDestroy_v2(&route, handle);
	object_destroy(&event->object);
	return result;
}

CUresult cuEventRecord(CUevent handle, CUstream stream)
{
	struct route route = {};
	struct event *event;
	CUresult result = route_stream(&route, &stream) ?: find(&route, handle, &event);

	if (result)
		return result;
	if (event->object.context != route.context)
		return CUDA_ERROR_INVALID_HANDLE;

	/* Counted once it has its place, so that a query cannot see it complete too soon. */
	result = remote_cuEventRecord(&route, handle, stream);
	event->records++;
	return result;
}

/* The one flag is valid only under capture. */
CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned int flags)
{
	if (flags == CU_EVENT_RECORD_EXTERNAL)
		return library_ready() ?: CUDA_ERROR_ILLEGAL_STATE;
	return library_ready() ?: require(!flags) ?: cuEventRecord(handle, stream);
}

static CUresult check(CUevent handle, __typeof__(remote_cuEventQuery) *ask)
{
	struct route route = {};
	struct event *event;
	CUresult result = find(&route, handle, &event);
	uint64_t records;

	if (result)
		return result;
	records = event->records;
	if (records == event->records_complete && ask == remote_cuEventQuery)
		return CUDA_SUCCESS;

	result = ask(&route, handle);
	if (!result && handle_of(event) == handle)
		event->records_complete = records;
	return result;
}

CUresult cuEventQuery(CUevent handle)
{
	return check(handle, remote_cuEventQuery);
}

CUresult cuEventSynchronize(CUevent handle)
{
	return check(handle, remote_cuEventSynchronize);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned int flags)
{
	struct route route = {}, event_route = {};
	CUresult result = route_stream(&route, &stream) ?: route_event(&event_route, &handle);

	if (result)
		return result;
	if (flags)
		return flags == CU_EVENT_WAIT_EXTERNAL ? CUDA_ERROR_ILLEGAL_STATE :
							 CUDA_ERROR_INVALID_VALUE;
	/* One host cannot wait for another, so the caller does. */
	if (event_route.host != route.host)
		return cuEventSynchronize(handle);
	return remote_cuStreamWaitEvent(&route, stream, handle, flags);
}
