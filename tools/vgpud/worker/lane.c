// SPDX-License-Identifier: MIT
/*
 * Each kind of job is a pair of functions that take the same steps: one enqueues the stream's
 * half, the other is the thread's. Steps count from the job's first. When the thread is done it
 * opens the job's last step, which is the next job's first.
 */
#include "base/thread.h"
#include "driver.h"
#include "handle.h"
#include "lane.h"
#include "piece.h"
#include "session.h"
#include "shared/shared.h"

static CUresult enqueue_upload(struct lane *lane, uint32_t first, const struct copy_request *copy,
			       CUstream stream)
{
	CUresult result = CUDA_SUCCESS;

	gate_enqueue_report(&lane->gate, stream, first + 1);
	for (uint32_t i = 0; i < chunk_count(extent_size(&copy->extent)); i++) {
		gate_enqueue_wait(&lane->gate, stream, first + i + 1);
		result = result
				 ?: piece_copy(copy, UPLOAD, i, staging_slot(lane->staging, i),
					       stream);
		gate_enqueue_report(&lane->gate, stream, first + i + 2);
	}
	return result;
}

static void run_upload(struct lane *lane, const struct job *job)
{
	uint32_t count = chunk_count(job->size);
	struct channel channel;

	if (!gate_await(&lane->gate, job->first + 1))
		return;

	/* A kernel may have written its source. */
	shared_collect();
	channel_open(&channel, job->id, job->size, UPLOAD, lane->staging->region);
	for (uint32_t i = 0; i < CHUNKS_IN_FLIGHT; i++)
		channel_ask(&channel, i, staging_slot(lane->staging, i));
	for (uint32_t i = 0; i < count; i++) {
		uint32_t ahead = i + CHUNKS_IN_FLIGHT;

		channel_move(&channel, i);
		gate_open(&lane->gate, job->first + i + 1);
		/* The slot ahead is that of the chunk before this one. */
		if (!gate_await(&lane->gate, job->first + i + 1))
			break;
		channel_ask(&channel, ahead, staging_slot(lane->staging, ahead));
	}
	channel_close(&channel);
	gate_await(&lane->gate, job->first + count + 1);
}

static CUresult enqueue_download(struct lane *lane, struct job *job,
				 const struct copy_request *copy, CUstream stream)
{
	uint32_t count = chunk_count(job->size), first = job->first, last = job->last;
	CUresult result = CUDA_SUCCESS;

	for (uint32_t i = 0; i < count; i++) {
		if (i >= STAGING_SLOTS)
			gate_enqueue_wait(&lane->gate, stream, first + i - STAGING_SLOTS + 1);
		result = result
				 ?: piece_copy(copy, DOWNLOAD, i, staging_slot(lane->staging, i),
					       stream);
		if (result)
			job->failed = true;
		gate_enqueue_report(&lane->gate, stream, first + i + 1);
	}
	/* Nothing may show the copy complete before its bytes are with the client. */
	gate_enqueue_wait(&lane->gate, stream, last);
	return result;
}

static void run_download(struct lane *lane, const struct job *job)
{
	struct channel channel;

	if (!gate_await(&lane->gate, job->first + 1))
		return;

	shared_collect();
	channel_open(&channel, job->id, job->size, DOWNLOAD, lane->staging->region);
	for (uint32_t i = 0; i < CHUNKS_IN_FLIGHT; i++)
		channel_ask(&channel, i, staging_slot(lane->staging, i));
	for (uint32_t i = 0; i < chunk_count(job->size); i++) {
		uint32_t ahead = i + CHUNKS_IN_FLIGHT;

		if (!gate_await(&lane->gate, job->first + i + 1))
			break;
		if (!job->failed) {
			channel_move(&channel, i);
			channel_ask(&channel, ahead, staging_slot(lane->staging, ahead));
		}
		/* That frees the slot of the chunk before this one. */
		gate_open(&lane->gate, job->first + i);
	}
	channel_close(&channel);
	shared_follow_download(job->id);
}

static void enqueue_callback(struct lane *lane, const struct job *job, CUstream stream)
{
	(job->wants_status ? gate_enqueue_status : gate_enqueue_report)(&lane->gate, stream,
									job->first + 1);
	gate_enqueue_wait(&lane->gate, stream, job->last);
}

static void run_callback(struct lane *lane, const struct job *job)
{
	bool reached = gate_await(&lane->gate, job->first + 1);

	if (!job->id)
		shared_collect();
	else if (reached || job->wants_status)
		channel_call_back(
			(struct frame){ .type = FRAME_CALLBACK,
					.result = reached ? CUDA_SUCCESS : lane->gate.fault,
					.id = job->id });
}

static void finish(uint64_t id)
{
	session_send((struct frame){ .type = FRAME_FINISHED, .id = id }, NULL);
}

static void *run_jobs(void *argument)
{
	struct lane *lane = argument;

	pthread_mutex_lock(&lane->lock);
	while (lane->job_count || !lane->closing) {
		struct job *job = STAILQ_FIRST(&lane->jobs);

		if (!job) {
			pthread_cond_wait(&lane->changed, &lane->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&lane->jobs, queue);
		pthread_mutex_unlock(&lane->lock);

		job->run(lane, job);
		if (job->id)
			finish(job->id);
		gate_open(&lane->gate, job->last);

		pthread_mutex_lock(&lane->lock);
		lane->job_count--;
		STAILQ_INSERT_TAIL(&lane->done, job, queue);
	}
	lane->running = false;
	pthread_cond_broadcast(&lane->changed);
	pthread_mutex_unlock(&lane->lock);
	return NULL;
}

/* The executor frees jobs, since it may still be enqueuing one that a fault has ended. */
static unsigned int count_jobs_and_free_done(struct lane *lane)
{
	unsigned int count;

	pthread_mutex_lock(&lane->lock);
	for (struct job *job = STAILQ_FIRST(&lane->done), *next; job; job = next) {
		next = STAILQ_NEXT(job, queue);
		free(job);
	}
	STAILQ_INIT(&lane->done);
	count = lane->job_count;
	pthread_mutex_unlock(&lane->lock);
	return count;
}

static CUresult open_lane(struct lane *lane)
{
	CUresult result;

	*lane = (struct lane){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.running = true,
	};
	STAILQ_INIT(&lane->jobs);
	STAILQ_INIT(&lane->done);
	result = gate_create(&lane->gate);
	if (!result && vgpu_thread_start("vgpu-lane", run_jobs, lane))
		session_abort("cannot start a thread");
	return result;
}

static CUresult choose_lane(struct lanes *lanes, uint64_t stream, struct lane **chosen)
{
	unsigned int fewest = UINT_MAX;
	CUresult result;

	for (struct lane *lane = lanes->lanes; lane < lanes->lanes + lanes->count; lane++) {
		unsigned int jobs = count_jobs_and_free_done(lane);

		if (lane->last_stream == stream) {
			*chosen = lane;
			return CUDA_SUCCESS;
		}
		if (jobs < fewest) {
			fewest = jobs;
			*chosen = lane;
		}
	}
	if (!fewest || lanes->count == MAX_LANES)
		return CUDA_SUCCESS;

	*chosen = &lanes->lanes[lanes->count];
	result = open_lane(*chosen);
	lanes->count += !result;
	return result;
}

/* The thread gets the job before the stream does: enqueuing blocks when the stream is full. */
static struct job *submit(struct lane *lane, uint64_t stream_handle, CUstream stream,
			  const struct job *what)
{
	struct job *job = session_allocate(sizeof(*job));
	bool shared;

	*job = *what;
	job->first = lane->next_step;
	job->last = lane->next_step += chunk_count(job->size) + 1;

	pthread_mutex_lock(&lane->lock);
	shared = lane->job_count++ && lane->last_stream != stream_handle;
	STAILQ_INSERT_TAIL(&lane->jobs, job, queue);
	pthread_cond_signal(&lane->changed);
	pthread_mutex_unlock(&lane->lock);

	if (shared)
		gate_enqueue_takeover(&lane->gate, stream, job->first);
	lane->last_stream = stream_handle;
	return job;
}

static CUresult prepare(struct lanes *lanes, uint64_t handle, void **stream, struct lane **lane)
{
	if (!handle_find(HANDLE_STREAM, handle, stream))
		return CUDA_ERROR_INVALID_HANDLE;
	return choose_lane(lanes, handle, lane);
}

CUresult lanes_copy(struct lanes *lanes, const struct copy_request *copy, enum direction direction)
{
	struct lane *lane = NULL;
	struct job *job;
	void *stream;
	CUresult result = prepare(lanes, copy->stream, &stream, &lane);

	if (!result && !lane->staging)
		result = staging_create(&lane->staging);
	if (result) {
		finish(copy->transfer);
		return result;
	}

	job = submit(lane, copy->stream, stream,
		     &(struct job){ .run = direction == UPLOAD ? run_upload : run_download,
				    .id = copy->transfer,
				    .size = extent_size(&copy->extent) });
	result = direction == UPLOAD ? enqueue_upload(lane, job->first, copy, stream)
				     : enqueue_download(lane, job, copy, stream);
	gate_enqueue_leave(&lane->gate, stream);
	return result ?: lane->gate.fault;
}

CUresult lanes_call_back(struct lanes *lanes, const struct callback_request *callback)
{
	struct job what = { .run = run_callback,
			    .id = callback->id,
			    .wants_status = callback->wants_status };
	struct lane *lane = NULL;
	void *stream;
	CUresult result = prepare(lanes, callback->stream, &stream, &lane);

	if (result && callback->id)
		finish(callback->id);
	if (result)
		return result;
	enqueue_callback(lane, submit(lane, callback->stream, stream, &what), stream);
	gate_enqueue_leave(&lane->gate, stream);
	return lane->gate.fault;
}

CUresult lanes_add(struct lanes *lanes, uint64_t stream_handle, const struct job *what,
		   job_enqueuer *enqueue, const void *request)
{
	struct lane *lane = NULL;
	void *stream;
	CUresult result = prepare(lanes, stream_handle, &stream, &lane);

	if (!result && !lane->staging)
		result = staging_create(&lane->staging);
	if (result)
		return result;
	enqueue(lane, submit(lane, stream_handle, stream, what), request, stream);
	gate_enqueue_leave(&lane->gate, stream);
	return CUDA_SUCCESS;
}

void lanes_close(struct lanes *lanes)
{
	for (struct lane *lane = lanes->lanes; lane < lanes->lanes + lanes->count; lane++) {
		if (!lane->gate.fault)
			lane->gate.fault = CUDA_ERROR_CONTEXT_IS_DESTROYED;

		pthread_mutex_lock(&lane->lock);
		lane->closing = true;
		pthread_cond_broadcast(&lane->changed);
		while (lane->running)
			pthread_cond_wait(&lane->changed, &lane->lock);
		pthread_mutex_unlock(&lane->lock);

		count_jobs_and_free_done(lane);
		if (lane->staging)
			staging_destroy(lane->staging);
		gate_destroy(&lane->gate);
	}
	lanes->count = 0;
}
