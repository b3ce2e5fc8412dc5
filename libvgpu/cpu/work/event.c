// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "cpu/device/pace.h"
#include "cpu/graph/graph.h"
#include "cpu/memory/ipc.h"

/* A record of an event, or a wait for a record that another process may have made. */
struct record {
	struct cpu_work work;
	struct cpu_event *event;
	uint64_t number;
};

static void free_event(void *object)
{
	struct cpu_event *event = object;

	cpu_list_clear(&event->frontier);
	if (event->counts)
		munmap(event->counts, sizeof(*event->counts));
	cpu_share_destroy(event->share);
}

const struct cpu_class cpu_event_class = { .free = free_event };

static CUresult get_event(struct cpu_event **event, CUevent handle)
{
	*event = cpu_lookup(&cpu_event_class, handle);
	return *event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CALL(cuEventCreate, NEEDS_CONTEXT, CUevent *handle, unsigned int flags)
{
	struct cpu_event *event = cpu_create(&cpu_event_class, sizeof(*event), cpu_thread.context);

	if ((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)) ||
	    ((flags & CU_EVENT_INTERPROCESS) && !(flags & CU_EVENT_DISABLE_TIMING)))
		return CUDA_ERROR_INVALID_VALUE;
	event->flags = flags;
	if (flags & CU_EVENT_INTERPROCESS)
		TRY(cpu_event_share(event));
	return ANSWER(handle, cpu_publish(event));
}

CALL(cuEventDestroy_v2, NEEDS_INIT, CUevent handle)
{
	struct cpu_event *event;

	TRY(get_event(&event, handle));
	cpu_close(event);
	return CUDA_SUCCESS;
}

static struct record *create_record(struct cpu_event *event, cpu_work_function run)
{
	struct record *record =
		cpu_work_create(sizeof(*record), NULL, CU_GRAPH_NODE_TYPE_EMPTY, run);

	record->event = event;
	cpu_use(record, event);
	return record;
}

static void raise_to(_Atomic uint64_t *counter, uint64_t value)
{
	uint64_t seen = *counter;

	while (seen < value && !atomic_compare_exchange_weak(counter, &seen, value))
		;
}

static CUresult run_record(struct cpu_work *work, struct cpu_context *context)
{
	const struct record *record = (struct record *)work;
	uint64_t time_ns = cpu_pace_stamp();

	if (record->event->counts)
		raise_to(&record->event->counts->completed, record->number);
	else if (record->number == record->event->records)
		record->event->time_ns = time_ns;
	return CUDA_SUCCESS;
}

CUresult cpu_event_record(struct cpu_event *event, struct cpu_stream *stream)
{
	struct record *record;

	if (stream->capture)
		return cpu_capture_record(stream, event);
	record = create_record(event, run_record);
	/* Another process must not wait for ever because of a fault in this one. */
	record->work.survives_errors = true;
	TRY(cpu_stream_submit(stream, &record->work));
	event->records++;
	record->number = event->counts ? ++event->counts->recorded : event->records;
	event->fence = stream->tail;
	event->capture_id = 0;
	return CUDA_SUCCESS;
}

static CUresult wait_for_count(const struct cpu_event *event, uint64_t number,
			       const struct cpu_context *context)
{
	uint64_t start = vgpu_now_ns();

	while (event->counts->completed < number && !context->error)
		cpu_poll_pause(start);
	return context->error;
}

static CUresult run_shared_wait(struct cpu_work *work, struct cpu_context *context)
{
	const struct record *record = (struct record *)work;

	return wait_for_count(record->event, record->number, context);
}

CUresult cpu_event_wait(struct cpu_event *event, struct cpu_stream *stream)
{
	struct record *record;

	if (!event->counts)
		return cpu_stream_push(stream, event->fence, NULL);
	record = create_record(event, run_shared_wait);
	record->number = event->counts->recorded;
	return cpu_stream_submit(stream, &record->work);
}

/* It has nothing to run: the launch of its graph records or waits. */
CUresult cpu_event_work(struct cpu_work **work, CUgraphNodeType type, CUevent handle)
{
	struct cpu_event *event;

	TRY(get_event(&event, handle));
	*work = cpu_work_create(sizeof(**work), NULL, type, NULL);
	(*work)->params.eventRecord.event = handle;
	return CUDA_SUCCESS;
}

static CUresult capture_external(struct cpu_stream *stream, CUgraphNodeType type, CUevent handle)
{
	struct cpu_work *work;

	if (!stream->capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	TRY(cpu_event_work(&work, type, handle));
	return cpu_stream_submit(stream, work);
}

CALL(cuEventRecordWithFlags, NEEDS_INIT, CUevent handle, CUstream stream_handle, unsigned int flags)
{
	struct cpu_stream *stream;
	struct cpu_event *event;

	TRY(get_event(&event, handle));
	TRY(cpu_stream_get(&stream, stream_handle));
	if (flags & ~CU_EVENT_RECORD_EXTERNAL)
		return CUDA_ERROR_INVALID_VALUE;
	if (event->object.context != stream->object.context)
		return CUDA_ERROR_INVALID_HANDLE;
	if (flags)
		return capture_external(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle);
	return cpu_event_record(event, stream);
}

CALL(cuEventRecord, NEEDS_INIT, CUevent handle, CUstream stream)
{
	return call_cuEventRecordWithFlags(handle, stream, CU_EVENT_RECORD_DEFAULT);
}

CALL(cuStreamWaitEvent, NEEDS_INIT, CUstream stream_handle, CUevent handle, unsigned int flags)
{
	struct cpu_stream *stream;
	struct cpu_event *event;

	TRY(cpu_stream_get(&stream, stream_handle));
	TRY(get_event(&event, handle));
	if (flags & ~CU_EVENT_WAIT_EXTERNAL)
		return CUDA_ERROR_INVALID_VALUE;
	if (flags)
		return capture_external(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle);
	if (stream->capture || event->capture_id)
		return cpu_capture_wait(stream, event);
	return cpu_event_wait(event, stream);
}

static CUresult get_for_waiting(struct cpu_event **event, CUevent handle)
{
	TRY(get_event(event, handle));
	TRY(cpu_capture_check_event(*event));
	return cpu_capture_check_thread();
}

CALL(cuEventQuery, NEEDS_INIT, CUevent handle)
{
	struct cpu_event *event;

	TRY(get_for_waiting(&event, handle));
	if (event->counts ? event->counts->completed < event->counts->recorded
			  : !cpu_fence_passed(event->fence))
		return CUDA_ERROR_NOT_READY;
	return cpu_synchronized(event->object.context);
}

CALL(cuEventSynchronize, NEEDS_INIT, CUevent handle)
{
	struct cpu_event *event;

	TRY(get_for_waiting(&event, handle));
	if (event->counts)
		wait_for_count(event, event->counts->recorded, event->object.context);
	else
		cpu_fence_wait(event->fence);
	return cpu_synchronized(event->object.context);
}

static CUresult get_timed(struct cpu_event **event, CUevent handle)
{
	TRY(get_event(event, handle));
	TRY(cpu_capture_check_event(*event));
	if (!(*event)->records || ((*event)->flags & CU_EVENT_DISABLE_TIMING))
		return CUDA_ERROR_INVALID_HANDLE;
	return (*event)->object.context->error;
}

CALL(cuEventElapsedTime_v2, NEEDS_INIT, float *milliseconds, CUevent first, CUevent second)
{
	struct cpu_event *start, *end;

	TRY(get_timed(&start, first));
	TRY(get_timed(&end, second));
	if (start->object.context != end->object.context)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!cpu_fence_passed(start->fence) || !cpu_fence_passed(end->fence))
		return CUDA_ERROR_NOT_READY;
	return ANSWER(milliseconds,
		      (double)(int64_t)(end->time_ns - start->time_ns) / NSEC_PER_MSEC);
}

static CUresult get_for_context(struct cpu_stream **stream, struct cpu_scope **scope,
				struct cpu_event **event, CUcontext handle, CUevent event_handle)
{
	struct cpu_green *green = cpu_green_find(handle);
	struct cpu_context *context;

	TRY(cpu_context_get(&context, handle));
	TRY(get_event(event, event_handle));
	TRY(cpu_capture_check_context(context));
	*scope = green ? &green->scope : &context->all_streams;
	*stream = cpu_stream_create_private(context);
	return cpu_stream_push(*stream, (*scope)->barrier, NULL);
}

CUresult cpu_context_record(CUcontext handle, CUevent event_handle)
{
	struct cpu_stream *stream;
	struct cpu_scope *scope;
	struct cpu_event *event;

	TRY(get_for_context(&stream, &scope, &event, handle, event_handle));
	if (event->object.context != stream->object.context)
		return CUDA_ERROR_INVALID_HANDLE;
	TRY(cpu_stream_follow(stream, scope));
	return cpu_event_record(event, stream);
}

CUresult cpu_context_wait(CUcontext handle, CUevent event_handle)
{
	struct cpu_stream *stream;
	struct cpu_scope *scope;
	struct cpu_event *event;

	TRY(get_for_context(&stream, &scope, &event, handle, event_handle));
	if (cpu_capture_check_event(event))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	TRY(cpu_event_wait(event, stream));
	scope->barrier = stream->tail;
	return CUDA_SUCCESS;
}

CALL(cuCtxRecordEvent, NEEDS_INIT, CUcontext handle, CUevent event)
{
	return cpu_context_record(handle, event);
}

CALL(cuCtxWaitEvent, NEEDS_INIT, CUcontext handle, CUevent event)
{
	return cpu_context_wait(handle, event);
}
