// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <unistd.h>

#include "program.h"

#define POLL_US 20

#define POLL(query)                                                                                \
	do {                                                                                       \
		CUresult result;                                                                   \
		while ((result = (query)) == CUDA_ERROR_NOT_READY)                                 \
			usleep(POLL_US);                                                           \
		check_result(#query, result);                                                      \
	} while (0)

/*
 * A driver may wait for all its work in a call that allocates, frees or builds, and keep other
 * threads out meanwhile. So those take this alone, and whoever holds a stream shares it. So does a
 * synchronisation of a context, which would spoil a capture.
 */
static pthread_rwlock_t quiet = PTHREAD_RWLOCK_INITIALIZER;

static pthread_mutex_t progress_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static void wait_until_made(const struct step *step)
{
	pthread_mutex_lock(&progress_lock);
	while (!step->made)
		pthread_cond_wait(&progress, &progress_lock);
	pthread_mutex_unlock(&progress_lock);
}

static void mark_made(struct step *step)
{
	pthread_mutex_lock(&progress_lock);
	step->made = true;
	pthread_cond_broadcast(&progress);
	pthread_mutex_unlock(&progress_lock);
}

static void CUDA_CB raise_flag(void *flag)
{
	atomic_store((_Atomic uint32_t *)flag, 1);
}

static CUdeviceptr flag_on_device(const struct step *step)
{
	return device_address(step->flag.buffer, step->flag.offset);
}

/* Writes the flag, or waits for it. */
static void use_value(const struct step *step, CUstream stream)
{
	CUdeviceptr flag = flag_on_device(step);
	CUstreamBatchMemOpParams batch = {};

	if (step->how == WRITE_VALUE)
		batch.writeValue =
			(struct CUstreamMemOpWriteValueParams_st){ CU_STREAM_MEM_OP_WRITE_VALUE_32,
								   flag, .value = 1 };
	else
		batch.waitValue =
			(struct CUstreamMemOpWaitValueParams_st){ CU_STREAM_MEM_OP_WAIT_VALUE_32,
								  flag, .value = 1 };

	if (takes_other_call(step - program.steps))
		OK(cuStreamBatchMemOp(stream, 1, &batch, 0));
	else if (step->how == WRITE_VALUE)
		OK(cuStreamWriteValue32(stream, flag, 1, 0));
	else
		OK(cuStreamWaitValue32(stream, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
}

static void launch_for_flags(const struct step *step, struct op op, CUstream stream)
{
	op.engine = KERNEL;
	op.device = device_of(step->stream);
	access_in_stream(&(struct op *){ &op }, 1, stream);
}

static void set_flag(const struct step *step, CUstream stream)
{
	void *flag = cell_address(&step->flag);

	switch (step->how) {
	case HOST_FUNCTION:
		OK(cuLaunchHostFunc(stream, raise_flag, flag));
		break;
	case KERNEL:
		launch_for_flags(step, (struct op){ .set = step->flag }, stream);
		break;
	case COPY:
		OK(cuMemcpyAsync((CUdeviceptr)flag, devices[device_of(step->stream)].one,
				 sizeof(uint32_t), stream));
		break;
	case MEMSET:
		OK(cuMemsetD32Async(flag_on_device(step), 1, 1, stream));
		break;
	case WRITE_VALUE:
		use_value(step, stream);
		break;
	default:
		raise_flag(flag);
	}
}

static void await_in_stream(const struct step *step, CUstream stream)
{
	if (step->how == WAIT_EVENT)
		OK(cuStreamWaitEvent(stream, step->other->event, 0));
	else if (step->how == WAIT_VALUE)
		use_value(step, stream);
	else
		launch_for_flags(step, (struct op){ .wait = step->flag }, stream);
}

static void free_something(const struct step *step, int device)
{
	struct buffer scratch = { step->freed, device, .size = 1 };

	pthread_rwlock_wrlock(&quiet);
	allocate(&scratch);
	release(&scratch);
	pthread_rwlock_unlock(&quiet);
}

static void await_here(const struct step *step)
{
	int device = device_of(step->number);
	CUstream stream = stream_handle(step->number);
	uint32_t word;
	float ms;

	if (step->how == POLLED_FLAG) {
		while (!atomic_load((_Atomic uint32_t *)cell_address(&step->flag)))
			usleep(POLL_US);
		return;
	}
	use_device(device);
	switch (step->how) {
	case STREAM_SYNC:
		OK(cuStreamSynchronize(stream));
		break;
	case STREAM_QUERY:
		POLL(cuStreamQuery(stream));
		break;
	case CONTEXT_SYNC:
		pthread_rwlock_rdlock(&quiet);
		OK(cuCtxSynchronize());
		pthread_rwlock_unlock(&quiet);
		break;
	case EVENT_SYNC:
		OK(cuEventSynchronize(step->other->event));
		break;
	case EVENT_QUERY:
		POLL(cuEventQuery(step->other->event));
		break;
	case ELAPSED_TIME:
		POLL(cuEventElapsedTime(&ms, devices[device].long_ago, step->other->event));
		break;
	case BLOCKING_DOWNLOAD:
		OK(cuMemcpyDtoH(&word, devices[device].one, sizeof(word)));
		break;
	default:
		free_something(step, device);
	}
}

static void make_in_stream(struct step *step)
{
	const struct buffer *buffer = step->buffer;
	CUstream stream = stream_handle(step->stream);
	int device = device_of(step->stream);

	use_device(device);
	switch (step->verb) {
	case ACCESS:
		access_in_stream(step->ops, step->count, stream);
		break;
	case PUBLISH:
		publish(step, stream);
		break;
	case RECORD:
		OK(cuEventCreate(&step->event, step->number));
		OK(cuEventRecord(step->event, stream));
		break;
	case SET_FLAG:
		set_flag(step, stream);
		break;
	case AWAIT:
		await_in_stream(step, stream);
		break;
	case LAUNCH:
		OK(cuGraphLaunch(step->graph->executable, stream));
		break;
	case ATTACH_TO:
		OK(cuStreamAttachMemAsync(stream, (CUdeviceptr)buffer->base, 0, step->number));
		break;
	case PREFETCH_TO:
		OK(cuMemPrefetchAsync((CUdeviceptr)buffer->base, buffer->size,
				      ((CUmemLocation){ step->number, device }), 0, stream));
		break;
	default:
		OK(cuLaunchKernel(devices[device].stall, 1, 1, 1, 1, 1, 1, 0, stream,
				  (void *[]){ &(uint32_t){ step->number * NSEC_PER_USEC } }, NULL));
	}
}

static void make_alone(struct step *step)
{
	pthread_rwlock_wrlock(&quiet);
	if (step->verb == ALLOCATE) {
		allocate(step->buffer);
	} else if (step->verb == RELEASE) {
		release(step->buffer);
	} else if (step->verb == BUILD) {
		build_graph(step->graph);
	} else {
		use_device(step->graph->device);
		OK(cuGraphExecDestroy(step->graph->executable));
		OK(cuGraphDestroy(step->graph->graph));
	}
	pthread_rwlock_unlock(&quiet);
}

static void make_here(struct step *step)
{
	switch (step->verb) {
	case FOLLOW:
		wait_until_made(step->other);
		break;
	case ACCESS:
		access_here(step->ops[0]);
		break;
	case SET_FLAG:
		set_flag(step, NULL);
		break;
	case AWAIT:
		await_here(step);
		break;
	case HOLD:
		pthread_rwlock_rdlock(&quiet);
		break;
	case LET_GO:
		pthread_rwlock_unlock(&quiet);
		break;
	case PAUSE:
		usleep(step->number);
		break;
	default:
		make_alone(step);
	}
}

static void *run_thread(void *thread)
{
	for (struct step *step = program.steps; step < program.steps + program.step_count; step++) {
		if (step->thread != (intptr_t)thread)
			continue;
		step->begun = true;
		if (step->stream == NO_STREAM)
			make_here(step);
		else
			make_in_stream(step);
		mark_made(step);
	}
	return NULL;
}

static void clean_up(void)
{
	for (size_t i = 0; i < program.step_count; i++) {
		if (program.steps[i].event)
			OK(cuEventDestroy(program.steps[i].event));
		free(program.steps[i].upload);
	}
	for (size_t i = 0; i < program.buffer_count; i++)
		if (program.buffers[i].live)
			release(&program.buffers[i]);
}

void run_program(void)
{
	pthread_t threads[MAX_THREADS];
	int count = program.threads;

	digest = 0;
	for (intptr_t i = 1; i < count; i++)
		if (pthread_create(&threads[i], NULL, run_thread, (void *)i))
			fail("no thread can be started");
	run_thread(NULL);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);

	for (int i = 0; i < program.devices; i++) {
		use_device(i);
		OK(cuCtxSynchronize());
		check_kernels(i);
	}
	clean_up();
}
