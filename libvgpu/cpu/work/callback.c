// SPDX-License-Identifier: MIT
/* Host functions. One thread runs them all, so one that blocks holds up the rest. */
#include <sys/queue.h>

#include "cpu/graph/graph.h"

struct request {
	STAILQ_ENTRY(request) link;
	CUhostFn function;
	void *data;
};

struct stream_callback {
	struct cpu_work work;
	CUstreamCallback function;
	CUstream stream;
	CUresult status;
	void *data;
};

static STAILQ_HEAD(, request) requests = STAILQ_HEAD_INITIALIZER(requests);
static pthread_cond_t has_requests = PTHREAD_COND_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static uint64_t posted, completed;

static void *run_callbacks(void *unused)
{
	struct request *request;

	cpu_thread.runs_callbacks = true;
	cpu_lock();
	for (;;) {
		while (!(request = STAILQ_FIRST(&requests)))
			cpu_wait(&has_requests);
		STAILQ_REMOVE_HEAD(&requests, link);
		cpu_unlock();
		request->function(request->data);
		free(request);
		cpu_lock();
		completed++;
		pthread_cond_broadcast(&progressed);
	}
	return NULL;
}

CUresult cpu_callback_post(CUhostFn function, void *data, bool wait)
{
	struct request *request;
	uint64_t number;

	if (!posted)
		TRY(cpu_start_thread("vgpu-cpu-host", run_callbacks, NULL));
	request = cpu_alloc(1, sizeof(*request));
	request->function = function;
	request->data = data;
	STAILQ_INSERT_TAIL(&requests, request, link);
	pthread_cond_signal(&has_requests);
	number = ++posted;
	while (wait && completed < number)
		cpu_wait(&progressed);
	return CUDA_SUCCESS;
}

static CUresult run_host_function(struct cpu_work *work, struct cpu_context *context)
{
	cpu_output_flush(context);
	return cpu_callback_post(work->params.host.fn, work->params.host.userData, true);
}

CUresult cpu_host_work(struct cpu_work **work, CUhostFn function, void *data)
{
	if (!function)
		return CUDA_ERROR_INVALID_VALUE;
	*work = cpu_work_create(sizeof(**work), NULL, CU_GRAPH_NODE_TYPE_HOST, run_host_function);
	(*work)->params.host = (CUDA_HOST_NODE_PARAMS_v2){ function, data };
	return CUDA_SUCCESS;
}

CALL(cuLaunchHostFunc, NEEDS_INIT, CUstream handle, CUhostFn function, void *data)
{
	struct cpu_stream *stream;
	struct cpu_work *work;

	TRY(cpu_stream_get(&stream, handle));
	TRY(cpu_host_work(&work, function, data));
	return cpu_stream_submit(stream, work);
}

static void call_stream_callback(void *argument)
{
	const struct stream_callback *callback = argument;

	callback->function(callback->stream, callback->status, callback->data);
}

static CUresult run_stream_callback(struct cpu_work *work, struct cpu_context *context)
{
	struct stream_callback *callback = (struct stream_callback *)work;

	if (!context->active)
		return CUDA_SUCCESS;
	cpu_output_flush(context);
	callback->status = context->error;
	return cpu_callback_post(call_stream_callback, callback, true);
}

/* Unlike a host function, this is called after a fault too, and is told of it. */
CALL(cuStreamAddCallback, NEEDS_INIT, CUstream handle, CUstreamCallback function, void *data,
     unsigned int flags)
{
	struct stream_callback *callback;
	struct cpu_stream *stream;

	TRY(cpu_stream_get(&stream, handle));
	if (!function || flags)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_capture_refuse(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	callback = cpu_work_create(sizeof(*callback), NULL, CU_GRAPH_NODE_TYPE_HOST,
				   run_stream_callback);
	callback->work.survives_errors = true;
	callback->function = function;
	callback->stream = handle;
	callback->data = data;
	return cpu_stream_submit(stream, &callback->work);
}
