// SPDX-License-Identifier: MIT
/* Streams, and the order that the legacy stream keeps with the blocking ones. */
#include "cpu/graph/graph.h"

static void close_stream(void *object)
{
	cpu_capture_leave(object);
}

const struct cpu_class cpu_stream_class = { .close = close_stream };

struct cpu_stream *cpu_stream_create(struct cpu_context *context, unsigned int flags)
{
	static uint64_t last_id;
	struct cpu_stream *stream = cpu_create(&cpu_stream_class, sizeof(*stream), context);

	stream->id = ++last_id;
	stream->flags = flags;
	stream->attributes[CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY].syncPolicy =
		CU_SYNC_POLICY_AUTO;
	cpu_publish(stream);
	return stream;
}

struct cpu_stream *cpu_stream_create_private(struct cpu_context *context)
{
	struct cpu_stream *stream = cpu_stream_create(context, CU_STREAM_NON_BLOCKING);

	cpu_close(stream);
	return stream;
}

static struct cpu_stream *per_thread_stream(struct cpu_context *context)
{
	struct cpu_list *handles = &cpu_thread.streams;
	struct cpu_stream *stream;

	for (size_t i = handles->count; i--;) {
		stream = cpu_lookup(&cpu_stream_class, handles->items[i]);
		if (!stream)
			cpu_list_remove(handles, handles->items[i]);
		else if (stream->object.context == context)
			return stream;
	}
	stream = cpu_stream_create(context, CU_STREAM_DEFAULT);
	stream->builtin = true;
	cpu_list_add(handles, stream->object.handle);
	return stream;
}

CUresult cpu_stream_find(struct cpu_stream **stream, CUstream handle)
{
	struct cpu_context *context = NULL;
	CUresult result;

	if (!handle)
		handle = cpu_thread.per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
	if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
		result = cpu_context_get(&context, NULL);
		if (result && (!context || !context->active))
			return result;
		if (handle == CU_STREAM_PER_THREAD) {
			*stream = per_thread_stream(context);
			return CUDA_SUCCESS;
		}
		handle = context->legacy_stream;
	}
	*stream = cpu_lookup(&cpu_stream_class, handle);
	return *stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cpu_stream_get(struct cpu_stream **stream, CUstream handle)
{
	TRY(cpu_stream_find(stream, handle));
	return (*stream)->object.context->error ?: cpu_capture_check_stream(*stream);
}

/* The default streams belong to whichever green context is current. */
static struct cpu_green *green_of(const struct cpu_stream *stream)
{
	struct cpu_green *green = stream->builtin ? cpu_green_find(NULL) : stream->green;

	return green && green->object.context == stream->object.context ? green : NULL;
}

static CUresult append(struct cpu_stream *stream, struct cpu_fence after, struct cpu_work *work)
{
	struct cpu_context *context = stream->object.context;
	struct cpu_green *green = green_of(stream);
	struct cpu_queue *queue;
	unsigned int index;

	TRY(cpu_queue_choose(&queue, context->device, stream->tail));
	stream->tail = cpu_queue_push(queue, context, after, work);
	index = cpu_queue_index(queue);
	context->all_streams.last[index] = stream->tail.position;
	if (!(stream->flags & CU_STREAM_NON_BLOCKING))
		context->blocking_streams.last[index] = stream->tail.position;
	if (green)
		green->scope.last[index] = stream->tail.position;
	return CUDA_SUCCESS;
}

static CUresult follow(struct cpu_stream *stream, struct cpu_fence fence)
{
	if (cpu_fence_passed(fence) ||
	    (fence.queue == stream->tail.queue && fence.position <= stream->tail.position))
		return CUDA_SUCCESS;
	return append(stream, fence, NULL);
}

CUresult cpu_stream_follow(struct cpu_stream *stream, const struct cpu_scope *scope)
{
	for (unsigned int i = 0; i < cpu_settings.queue_count; i++)
		TRY(follow(stream,
			   cpu_fence_at(stream->object.context->device, i, scope->last[i])));
	return CUDA_SUCCESS;
}

CUresult cpu_stream_push(struct cpu_stream *stream, struct cpu_fence after, struct cpu_work *work)
{
	const struct cpu_context *context = stream->object.context;
	const struct cpu_green *green = green_of(stream);
	const struct cpu_stream *legacy;

	TRY(follow(stream, context->all_streams.barrier));
	if (green)
		TRY(follow(stream, green->scope.barrier));
	if (stream->legacy) {
		TRY(cpu_stream_follow(stream, &context->blocking_streams));
	} else if (!(stream->flags & CU_STREAM_NON_BLOCKING)) {
		legacy = cpu_lookup(&cpu_stream_class, context->legacy_stream);
		if (legacy)
			TRY(follow(stream, legacy->tail));
	}
	return append(stream, after, work);
}

CUresult cpu_stream_submit(struct cpu_stream *stream, struct cpu_work *work)
{
	if (stream->capture)
		return cpu_capture_add(stream, work);
	return cpu_stream_push(stream, (struct cpu_fence){ 0 }, work);
}

static CUresult run_close(struct cpu_work *work, struct cpu_context *context)
{
	cpu_close(work->object.uses.items[0]);
	return CUDA_SUCCESS;
}

CUresult cpu_stream_close_later(struct cpu_stream *stream, void *object)
{
	struct cpu_work *work =
		cpu_work_create(sizeof(*work), NULL, CU_GRAPH_NODE_TYPE_EMPTY, run_close);

	work->survives_errors = true;
	cpu_use(work, object);
	return cpu_stream_submit(stream, work);
}

CUresult cpu_synchronized(struct cpu_context *context)
{
	cpu_output_flush(context);
	cpu_pools_release();
	return context->error;
}

CUresult cpu_scope_finish(struct cpu_context *context, const struct cpu_scope *scope)
{
	const struct cpu_scope now = *scope;

	for (unsigned int i = 0; i < cpu_settings.queue_count; i++)
		cpu_fence_wait(cpu_fence_at(context->device, i, now.last[i]));
	return cpu_synchronized(context);
}

CUresult cpu_context_finish(struct cpu_context *context)
{
	return cpu_scope_finish(context, &context->all_streams);
}

CUresult cpu_finish_and_close(void *object)
{
	CUresult result = cpu_context_finish(((struct cpu_object *)object)->context);

	cpu_close(object);
	return result;
}

CUresult cpu_stream_finish(struct cpu_stream *stream)
{
	struct cpu_context *context = stream->object.context;

	if (stream->legacy)
		return cpu_scope_finish(context, &context->blocking_streams);
	cpu_fence_wait(stream->tail);
	return cpu_synchronized(context);
}

static bool is_scope_idle(const struct cpu_context *context, const struct cpu_scope *scope)
{
	for (unsigned int i = 0; i < cpu_settings.queue_count; i++)
		if (!cpu_fence_passed(cpu_fence_at(context->device, i, scope->last[i])))
			return false;
	return true;
}

bool cpu_context_is_idle(const struct cpu_context *context)
{
	return is_scope_idle(context, &context->all_streams);
}

static bool is_idle(const struct cpu_stream *stream)
{
	const struct cpu_context *context = stream->object.context;

	return stream->legacy ? is_scope_idle(context, &context->blocking_streams)
			      : cpu_fence_passed(stream->tail);
}

static CUresult get_for_waiting(struct cpu_stream **stream, CUstream handle)
{
	TRY(cpu_stream_find(stream, handle));
	TRY(cpu_capture_refuse(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	TRY(cpu_capture_check_stream(*stream));
	return cpu_capture_check_thread();
}

CALL(cuStreamSynchronize, NEEDS_INIT, CUstream handle)
{
	struct cpu_stream *stream;

	TRY(get_for_waiting(&stream, handle));
	return cpu_stream_finish(stream);
}

CALL(cuStreamQuery, NEEDS_INIT, CUstream handle)
{
	struct cpu_stream *stream;

	TRY(get_for_waiting(&stream, handle));
	return is_idle(stream) ? cpu_synchronized(stream->object.context) : CUDA_ERROR_NOT_READY;
}

static int clamp_priority(int priority)
{
	return MIN(MAX(priority, CPU_GREATEST_PRIORITY), 0);
}

CUresult cpu_stream_open(CUstream *handle, struct cpu_context *context, struct cpu_green *green,
			 unsigned int flags, int priority)
{
	struct cpu_stream *stream;

	if (!handle || (flags & ~CU_STREAM_NON_BLOCKING))
		return CUDA_ERROR_INVALID_VALUE;
	stream = cpu_stream_create(context, flags);
	stream->attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY].priority = clamp_priority(priority);
	stream->green = green;
	cpu_use(stream, green);
	*handle = stream->object.handle;
	if (green)
		cpu_list_add(&green->streams, *handle);
	return CUDA_SUCCESS;
}

CALL(cuStreamCreateWithPriority, NEEDS_CONTEXT, CUstream *handle, unsigned int flags, int priority)
{
	return cpu_stream_open(handle, cpu_thread.context, cpu_green_find(NULL), flags, priority);
}

CALL(cuStreamCreate, NEEDS_CONTEXT, CUstream *handle, unsigned int flags)
{
	return call_cuStreamCreateWithPriority(handle, flags, 0);
}

CALL(cuStreamDestroy_v2, NEEDS_INIT, CUstream handle)
{
	struct cpu_stream *stream = cpu_lookup(&cpu_stream_class, handle);

	if (!stream || stream->builtin)
		return CUDA_ERROR_INVALID_HANDLE;
	cpu_close(stream);
	return CUDA_SUCCESS;
}

CALL(cuStreamGetPriority, NEEDS_INIT, CUstream handle, int *priority)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	return ANSWER(priority, stream->attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY].priority);
}

CALL(cuStreamGetFlags, NEEDS_INIT, CUstream handle, unsigned int *flags)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	return ANSWER(flags, stream->flags);
}

CALL(cuStreamGetId, NEEDS_INIT, CUstream handle, unsigned long long *id)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	return ANSWER(id, stream->id);
}

CALL(cuStreamGetDevice, NEEDS_INIT, CUstream handle, CUdevice *ordinal)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	return ANSWER(ordinal, stream->object.context->device->ordinal);
}

CALL(cuStreamGetGreenCtx, NEEDS_INIT, CUstream handle, CUgreenCtx *green_handle)
{
	const struct cpu_green *green;
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	green = green_of(stream);
	return ANSWER(green_handle, green ? green->object.handle : NULL);
}

CALL(cuStreamGetCtx_v2, NEEDS_INIT, CUstream handle, CUcontext *context, CUgreenCtx *green)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	SET_IF_WANTED(context, stream->object.context->object.handle);
	return green ? call_cuStreamGetGreenCtx(handle, green) : CUDA_SUCCESS;
}

CALL(cuStreamGetCtx, NEEDS_INIT, CUstream handle, CUcontext *context)
{
	CUgreenCtx green;
	CUcontext plain;

	TRY(call_cuStreamGetCtx_v2(handle, &plain, &green));
	return ANSWER(context, (CUcontext)green ?: plain);
}

static bool is_stream_attribute(CUstreamAttrID id)
{
	return id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW ||
	       id == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY ||
	       id == CU_LAUNCH_ATTRIBUTE_PRIORITY ||
	       id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP ||
	       id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
}

CALL(cuStreamGetAttribute, NEEDS_INIT, CUstream handle, CUstreamAttrID id, CUstreamAttrValue *value)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	return is_stream_attribute(id) ? ANSWER(value, stream->attributes[id])
				       : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuStreamSetAttribute, NEEDS_INIT, CUstream handle, CUstreamAttrID id,
     const CUstreamAttrValue *value)
{
	struct cpu_stream *stream;

	TRY(cpu_stream_find(&stream, handle));
	if (!value || !is_stream_attribute(id))
		return CUDA_ERROR_INVALID_VALUE;
	stream->attributes[id] = *value;
	if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
		stream->attributes[id].priority = clamp_priority(value->priority);
	return CUDA_SUCCESS;
}

CALL(cuStreamCopyAttributes, NEEDS_INIT, CUstream destination, CUstream source)
{
	struct cpu_stream *to, *from;

	TRY(cpu_stream_find(&to, destination));
	TRY(cpu_stream_find(&from, source));
	if (to->object.context != from->object.context)
		return CUDA_ERROR_INVALID_VALUE;
	memmove(to->attributes, from->attributes, sizeof(to->attributes));
	return CUDA_SUCCESS;
}
