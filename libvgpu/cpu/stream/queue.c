// SPDX-License-Identifier: MIT
/*
 * A device has a few queues, each with a thread that runs its entries strictly in order. A busy
 * stream stays on its queue. When more streams are busy than there are queues they share, and
 * then one that waits holds up the others, as on a GPU.
 */
#include <sys/queue.h>

#include "stream.h"

#define QUEUE_DEPTH 1024
#define RECENT_ENTRIES 64
#define STRESS_ODDS 4
#define STRESS_MAX_DELAY_US 1000

struct entry {
	STAILQ_ENTRY(entry) link;
	struct cpu_context *context;
	struct cpu_fence after;
	struct cpu_work *work;
	uint64_t pushed_ns; /* while paced */
	bool starts_call;
};

struct cpu_queue {
	STAILQ_HEAD(, entry) entries;
	bool started;
	unsigned int index;
	unsigned int seed;
	uint64_t submitted;
	uint64_t completed;
	uint64_t wake_at;		   /* the earliest position that somebody waits for */
	size_t calls;			   /* with entries here; so a whole graph takes one place */
	uint64_t ended_ns[RECENT_ENTRIES]; /* in the model, by position */
	pthread_cond_t has_entries, progressed, has_room;
};

static struct cpu_queue queues[CPU_MAX_DEVICES][CPU_MAX_QUEUES];

static const struct cpu_class work_class;

void *cpu_work_create(size_t size, struct cpu_context *context, CUgraphNodeType type,
		      cpu_work_function run)
{
	struct cpu_work *work = cpu_create(&work_class, size, context);

	work->params.type = type;
	work->run = run;
	return work;
}

/* What the model does not cover, such as a callback, takes the time that it really takes. */
static CUresult run_work(struct cpu_work *work, struct cpu_context *context)
{
	CUresult result;

	cpu_thread.modelled = false;
	result = work->run(work, context);
	if (cpu_settings.pace && !cpu_thread.modelled)
		cpu_thread.model_ns = vgpu_now_ns();
	return result;
}

void cpu_work_run(struct cpu_work *work, struct cpu_context *context)
{
	struct cpu_context *own = work->object.context ?: context;
	CUresult result;

	if (!work->run)
		return;
	if (work->survives_errors) {
		run_work(work, own);
		return;
	}
	result = context->error ?: own->error ?: run_work(work, own);
	if (result) {
		cpu_context_fail(own, result);
		cpu_context_fail(context, result);
	}
}

struct cpu_fence cpu_fence_at(const struct cpu_device *device, unsigned int queue,
			      uint64_t position)
{
	return (struct cpu_fence){ &queues[device->ordinal][queue], position };
}

bool cpu_fence_passed(struct cpu_fence fence)
{
	return !fence.queue || fence.queue->completed >= fence.position;
}

void cpu_fence_wait(struct cpu_fence fence)
{
	while (!cpu_fence_passed(fence)) {
		fence.queue->wake_at = MIN(fence.queue->wake_at, fence.position);
		cpu_wait(&fence.queue->progressed);
	}
}

/* For a fence long past this is a later entry's time, which is past too. */
static uint64_t passed_at(struct cpu_fence fence)
{
	return fence.queue ? fence.queue->ended_ns[fence.position % RECENT_ENTRIES] : 0;
}

static void retire(struct cpu_queue *queue, struct entry *entry)
{
	STAILQ_REMOVE_HEAD(&queue->entries, link);
	if (entry->starts_call && --queue->calls == QUEUE_DEPTH)
		pthread_cond_broadcast(&queue->has_room);
	if (++queue->completed >= queue->wake_at) {
		queue->wake_at = UINT64_MAX;
		pthread_cond_broadcast(&queue->progressed);
	}
	queue->ended_ns[queue->completed % RECENT_ENTRIES] = cpu_thread.model_ns;
	cpu_put(entry->work);
	cpu_put(entry->context);
	free(entry);
	cpu_drop_holds();
}

static void *run_queue(void *argument)
{
	struct cpu_queue *queue = argument;
	struct entry *entry;

	cpu_lock();
	for (;;) {
		while (!(entry = STAILQ_FIRST(&queue->entries)))
			cpu_wait(&queue->has_entries);
		cpu_fence_wait(entry->after);
		cpu_thread.model_ns =
			MAX(cpu_thread.model_ns, MAX(entry->pushed_ns, passed_at(entry->after)));
		if (cpu_settings.stress && rand_r(&queue->seed) % STRESS_ODDS == 0)
			cpu_sleep(rand_r(&queue->seed) % STRESS_MAX_DELAY_US * NSEC_PER_USEC);
		if (entry->work)
			cpu_work_run(entry->work, entry->context);
		retire(queue, entry);
	}
	return NULL;
}

static CUresult start(struct cpu_queue *queue, const struct cpu_device *device)
{
	STAILQ_INIT(&queue->entries);
	queue->index = queue - queues[device->ordinal];
	queue->seed =
		(cpu_settings.stress_seed * CPU_MAX_DEVICES + device->ordinal) * CPU_MAX_QUEUES +
		queue->index;
	queue->wake_at = UINT64_MAX;
	pthread_cond_init(&queue->has_entries, NULL);
	pthread_cond_init(&queue->progressed, NULL);
	pthread_cond_init(&queue->has_room, NULL);
	TRY(cpu_start_thread("vgpu-cpu-queue", run_queue, queue));
	queue->started = true;
	return CUDA_SUCCESS;
}

CUresult cpu_queue_choose(struct cpu_queue **queue, const struct cpu_device *device,
			  struct cpu_fence tail)
{
	static unsigned int turn;
	struct cpu_queue *all = queues[device->ordinal];
	unsigned int index = 0;

	if (!cpu_fence_passed(tail)) {
		*queue = tail.queue;
		return CUDA_SUCCESS;
	}
	while (index < cpu_settings.queue_count && all[index].completed < all[index].submitted)
		index++;
	if (index == cpu_settings.queue_count)
		index = turn++ % MAX(index, 1);
	*queue = &all[index];
	return all[index].started ? CUDA_SUCCESS : start(*queue, device);
}

unsigned int cpu_queue_index(const struct cpu_queue *queue)
{
	return queue->index;
}

struct cpu_fence cpu_queue_push(struct cpu_queue *queue, struct cpu_context *context,
				struct cpu_fence after, struct cpu_work *work)
{
	struct entry *entry = cpu_alloc(1, sizeof(*entry));

	entry->context = cpu_get(context);
	entry->after = after;
	entry->pushed_ns = cpu_settings.pace ? vgpu_now_ns() : 0;
	entry->work = cpu_get(work);
	entry->starts_call = cpu_thread.queue != queue;
	cpu_thread.queue = queue;
	queue->calls += entry->starts_call;
	STAILQ_INSERT_TAIL(&queue->entries, entry, link);
	pthread_cond_signal(&queue->has_entries);
	return (struct cpu_fence){ queue, ++queue->submitted };
}

void cpu_queue_wait_for_room(struct cpu_queue *queue)
{
	while (queue->calls > QUEUE_DEPTH)
		cpu_wait(&queue->has_room);
}
