// SPDX-License-Identifier: MIT
/*
 * One host's half of a copy between two, as a job of a lane. The copy begins when both streams have
 * reached it, and the sender's goes on only when the bytes are in the receiver's GPU.
 *
 * The stream's last report is a status. After a fault it is the only one to come, and without it
 * the other host would wait for ever.
 *
 * A failure blows the fuses of the destination's context and of the caller's, whose stream would
 * otherwise tell others that the bytes have arrived.
 */
#include <string.h>

#include "call.h"
#include "context.h"
#include "fuse.h"
#include "handle.h"
#include "peer.h"
#include "piece.h"
#include "session.h"
#include "translate.h"

struct task {
	struct half *half;
	uint64_t context;
	bool is_vital; /* its stream must not go on if it fails */
	bool is_callers, is_awaited;
};

static void report_failure(const struct task *task, CUresult result)
{
	uint16_t number = OP_PEER_COPY;

	session_send((struct frame){ .type = FRAME_FAILED,
				     .result = result,
				     .length = sizeof(number),
				     .id = task->context },
		     &number);
}

/* A copy that a driver refuses does no harm if its own call says so. */
static void fail(const struct task *task, CUresult result)
{
	if (task->is_awaited && result != PEER_FAILED) {
		if (task->is_callers)
			report_failure(task, result);
	} else if (task->is_vital) {
		report_failure(task, PEER_FAILED);
		fuse_blow(task->context);
	}
}

static void enqueue_chunk(struct lane *lane, struct job *job,
			  const struct peer_copy_request *request, uint32_t chunk, CUstream stream)
{
	bool last = chunk + 1 == chunk_count(job->size);

	if (!job->failed && piece_copy(&request->copy, request->direction, chunk,
				       staging_slot(lane->staging, chunk), stream))
		job->failed = true;
	(last ? gate_enqueue_status : gate_enqueue_report)(&lane->gate, stream,
							   job->first + chunk + 2);
}

/* Waits for the stream's report of a step. A fault is for its own context to tell. */
static CUresult await_stream(struct lane *lane, const struct job *job, uint32_t step)
{
	if (!gate_await(&lane->gate, job->first + step))
		return PEER_FAILED;
	return job->failed ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static void end_task(struct lane *lane, struct task *task, CUresult result)
{
	result = half_end(task->half, result);
	if (result && !lane->gate.fault)
		fail(task, result);
	free(task);
}

/* Lets the stream run through what is left of a copy, until it is done with the staging. */
static CUresult drain(struct lane *lane, const struct job *job)
{
	gate_open(&lane->gate, job->last - 1);
	return await_stream(lane, job, job->last - job->first);
}

static void enqueue_receiving(struct lane *lane, struct job *job, const void *request,
			      CUstream stream)
{
	gate_enqueue_report(&lane->gate, stream, job->first + 1);
	for (uint32_t i = 0; i < chunk_count(job->size); i++) {
		gate_enqueue_wait(&lane->gate, stream, job->first + i + 1);
		enqueue_chunk(lane, job, request, i, stream);
	}
	gate_enqueue_wait(&lane->gate, stream, job->last);
}

static void run_receiving(struct lane *lane, const struct job *job)
{
	struct task *task = job->argument;
	CUresult result = await_stream(lane, job, 1), rest;

	half_begin(task->half, lane->staging);
	for (uint32_t i = 0; i < CHUNKS_IN_FLIGHT && !result; i++)
		half_ask(task->half);
	for (uint32_t i = 0; i < chunk_count(job->size) && !result; i++) {
		result = half_await(task->half, i);
		if (result)
			break;
		gate_open(&lane->gate, job->first + i + 1);
		/* The slot of the next request is that of the chunk before this one. */
		result = await_stream(lane, job, i + 1);
		if (!result)
			half_ask(task->half);
	}
	rest = drain(lane, job);
	end_task(lane, task, result ?: rest);
}

static void enqueue_sending(struct lane *lane, struct job *job, const void *request,
			    CUstream stream)
{
	gate_enqueue_wait(&lane->gate, stream, job->first + 1);
	for (uint32_t i = 0; i < chunk_count(job->size); i++) {
		if (i >= STAGING_SLOTS)
			gate_enqueue_wait(&lane->gate, stream, job->first + i - STAGING_SLOTS + 2);
		enqueue_chunk(lane, job, request, i, stream);
	}
	gate_enqueue_wait(&lane->gate, stream, job->last);
}

static void run_sending(struct lane *lane, const struct job *job)
{
	struct task *task = job->argument;
	CUresult result = half_await_ask(task->half);

	gate_open(&lane->gate, job->first + 1);
	half_begin(task->half, lane->staging);
	for (uint32_t i = 0; i < chunk_count(job->size) && !result; i++) {
		result = await_stream(lane, job, i + 2) ?: half_await_ask(task->half);
		if (!result)
			half_send(task->half);
		if (i + 1 < chunk_count(job->size))
			gate_open(&lane->gate, job->first + i + 2);
	}
	drain(lane, job);
	end_task(lane, task, result);
}

static CUresult add_job(struct context *context, struct peer_copy_request *request,
			const struct task *task)
{
	bool receives = request->direction == UPLOAD;
	struct job job = { .run = receives ? run_receiving : run_sending,
			   .argument = memcpy(session_allocate(sizeof(*task)), task, sizeof(*task)),
			   .size = extent_size(&request->copy.extent) };
	CUresult result =
		import(&request->copy.device.array, visit_CUarray)
			?: lanes_add(&context->lanes, request->copy.stream, &job,
				     receives ? enqueue_receiving : enqueue_sending, request);

	if (result)
		free(job.argument);
	return result;
}

CUresult serve_peer_copy(struct call *call)
{
	struct peer_copy_request *request = call->request;
	struct task task;
	CUresult result;
	void *stream;

	if (!call->context || call->waited || request->direction > DOWNLOAD ||
	    !extent_is_sound(&request->copy.extent))
		return CUDA_ERROR_INVALID_VALUE;

	task = (struct task){ .half = half_open(request),
			      .context = context_handle(call),
			      .is_vital = request->direction == UPLOAD || request->is_callers,
			      .is_callers = request->is_callers,
			      .is_awaited = request->is_awaited };
	result = task.half ? add_job(call->context, request, &task) : PEER_FAILED;
	if (task.half && result)
		half_cancel(task.half, result);
	if (result)
		fail(&task, result);
	if (!task.is_vital || !handle_find(HANDLE_STREAM, request->copy.stream, &stream))
		return CUDA_SUCCESS;
	return fuse_enqueue_check(call->context, stream);
}
