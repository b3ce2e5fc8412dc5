// SPDX-License-Identifier: MIT
/*
 * Seeded random programs on several threads, which share their streams and buffers. A program is
 * drawn before it runs. Each step waits for the last steps that used its buffers, and for nothing
 * else, so every schedule must give the same bytes: those of running the steps in turn on the host.
 * Each seed prints a digest, for comparing drivers. VGPU_TEST_ROUNDS sets the number of seeds.
 */
#include <inttypes.h>
#include <semaphore.h>

#include "tests/apps/conformance/graphs.h"

#define THREADS 3
#define STREAMS 4
#define STEPS 200
#define DEFAULT_SEEDS 3
#define WORDS (3 * MIB / 2 / sizeof(uint32_t))
#define MOST_KERNEL_WORDS 4096

enum kind {
	ON_DEVICE,
	ONLY_COPIED, /* pinned */
	MAPPED,	     /* pinned, and used by kernels */
	REGISTERED,
};

static const enum kind kinds[] = { ON_DEVICE,	ON_DEVICE,   ON_DEVICE, ON_DEVICE,
				   ONLY_COPIED, ONLY_COPIED, MAPPED,	REGISTERED };

#define BUFFERS ARRAY_SIZE(kinds)
#define KIND(kind) (1U << (kind))
#define ON_HOST (KIND(ONLY_COPIED) | KIND(MAPPED) | KIND(REGISTERED))
#define FOR_KERNELS (KIND(ON_DEVICE) | KIND(MAPPED))

struct use {
	size_t buffer, offset;
	struct step *previous; /* the last step to use that buffer */
};

struct step {
	const struct action *action;
	struct use to, from;
	uint32_t count, value;
	unsigned int thread, stream;
	uint64_t digest; /* of its target, once it is done */
	CUevent done;
	sem_t issued;
};

struct action {
	void (*issue)(struct step *step, CUstream stream);
	void (*model)(const struct step *step, uint32_t *to, const uint32_t *from);
	unsigned int targets, sources; /* kinds of buffer */
	size_t most_words;
};

static uint32_t *buffers[BUFFERS], *models[BUFFERS];
static CUstream streams[STREAMS + 2] = { [STREAMS] = CU_STREAM_LEGACY, CU_STREAM_PER_THREAD };
static struct step steps[STEPS];
static CUfunction mix_each;
static unsigned int seed;

static uint64_t digest_of(const uint32_t *words, size_t count, uint64_t digest)
{
	for (size_t i = 0; i < count; i++)
		digest = (digest ^ words[i]) * 0x100000001b3;
	return digest;
}

static uint32_t *place(const struct use *use)
{
	return buffers[use->buffer] + use->offset;
}

static size_t size_of(const struct step *step)
{
	return step->count * sizeof(uint32_t);
}

static void model_copy(const struct step *step, uint32_t *to, const uint32_t *from)
{
	memcpy(to, from, size_of(step));
}

static void model_random(const struct step *step, uint32_t *to, const uint32_t *from)
{
	randomize(to, size_of(step), step->value);
}

static void model_mix(const struct step *step, uint32_t *to, const uint32_t *from)
{
	for (uint32_t i = 0; i < step->count; i++)
		to[i] = mixed(to[i], step->value);
}

static void model_set(const struct step *step, uint32_t *to, const uint32_t *from)
{
	for (uint32_t i = 0; i < step->count; i++)
		to[i] = step->value;
}

static void expect_digest(const struct step *step, const uint32_t *words)
{
	if (digest_of(words, step->count, 0) != step->digest)
		fail("seed %u: step %td saw the wrong bytes", seed, step - steps);
}

static void copy(struct step *step, CUstream stream)
{
	OK(cuMemcpyAsync(as_address(place(&step->to)), as_address(place(&step->from)),
			 size_of(step), stream));
}

static void upload_pageable(struct step *step, CUstream stream)
{
	uint32_t *words = host_alloc(PAGEABLE, size_of(step));

	model_random(step, words, NULL);
	OK(cuMemcpyHtoDAsync(as_address(place(&step->to)), words, size_of(step), stream));
	explicit_bzero(words, size_of(step));
	free(words);
}

static void download_pageable(struct step *step, CUstream stream)
{
	uint32_t *words = host_alloc(PAGEABLE, size_of(step));

	OK(cuMemcpyDtoHAsync(words, as_address(place(&step->to)), size_of(step), stream));
	expect_digest(step, words);
	free(words);
}

static void set(struct step *step, CUstream stream)
{
	OK(cuMemsetD32Async(as_address(place(&step->to)), step->value, step->count, stream));
}

static void run_kernel(struct step *step, CUstream stream)
{
	void *arguments[] = { &(void *){ place(&step->to) }, &step->value, &step->count,
			      &(uint32_t){ 1 } };

	OK(cuLaunchKernel(mix_each, 1, 1, 1, 64, 1, 1, 0, stream, arguments, NULL));
}

static void CUDA_CB mix_here(void *argument)
{
	struct step *step = argument;

	model_mix(step, place(&step->to), NULL);
	expect_digest(step, place(&step->to));
}

static void call_back(struct step *step, CUstream stream)
{
	OK(cuLaunchHostFunc(stream, mix_here, step));
}

static void use_on_host(struct step *step, CUstream stream)
{
	OK(cuEventRecord(step->done, stream));
	if (step->value % 3 == 0)
		OK(cuStreamSynchronize(stream));
	else if (step->value % 3 == 1)
		OK(cuEventSynchronize(step->done));
	else
		EVENTUALLY(cuEventQuery(step->done) == CUDA_SUCCESS);
	mix_here(step);
}

static void stall(struct step *step, CUstream stream)
{
	OK(launch_one(gpu.delay, stream,
		      (void *[]){ &(uint64_t){ step->value % 4 * NSEC_PER_MSEC } }));
}

/* In a stream of its own, since other threads would add their work to the capture. */
static void copy_in_a_graph(struct step *step, CUstream stream)
{
	CUstream own = new_stream(CU_STREAM_NON_BLOCKING);
	CUgraphExec executable;
	CUgraph graph;

	OK(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	copy(step, own);
	graph = end_capture(own);
	executable = instantiate(graph);
	OK(cuGraphLaunch(executable, stream));
	OK(cuGraphExecDestroy(executable));
	OK(cuGraphDestroy(graph));
	OK(cuStreamDestroy(own));
}

static const struct action actions[] = {
	{ copy, model_copy, KIND(ON_DEVICE), ON_HOST, WORDS },
	{ copy, model_copy, ON_HOST, KIND(ON_DEVICE), WORDS },
	{ copy, model_copy, KIND(ON_DEVICE) | ON_HOST, KIND(ON_DEVICE) | ON_HOST, WORDS },
	{ copy_in_a_graph, model_copy, FOR_KERNELS, FOR_KERNELS, WORDS },
	{ upload_pageable, model_random, KIND(ON_DEVICE), 0, WORDS },
	{ download_pageable, NULL, KIND(ON_DEVICE), 0, WORDS },
	{ set, model_set, FOR_KERNELS, 0, WORDS },
	{ run_kernel, model_mix, FOR_KERNELS, 0, MOST_KERNEL_WORDS },
	{ call_back, model_mix, ON_HOST, 0, WORDS },
	{ use_on_host, model_mix, ON_HOST, 0, WORDS },
	{ stall, NULL, KIND(ON_DEVICE) | ON_HOST, 0, 1 },
};

struct drawing {
	unsigned int state;
	struct step *last_users[BUFFERS];
};

static size_t below(struct drawing *drawing, size_t limit)
{
	return rand_r(&drawing->state) % limit;
}

/* Small spans keep to the start, so that they meet. */
static struct use draw_use(struct drawing *drawing, struct step *step, unsigned int wanted)
{
	struct use use;

	do
		use.buffer = below(drawing, BUFFERS);
	while (!(KIND(kinds[use.buffer]) & wanted) || drawing->last_users[use.buffer] == step);
	use.offset = below(drawing, MIN(step->count, WORDS - step->count) + 1);
	use.previous = drawing->last_users[use.buffer];
	drawing->last_users[use.buffer] = step;
	return use;
}

static void draw_step(struct drawing *drawing, struct step *step)
{
	const struct action *action = &actions[below(drawing, ARRAY_SIZE(actions))];
	size_t most_words = action->most_words >> below(drawing, 4) * 4;
	uint32_t *target;

	*step = (struct step){ .action = action, .done = new_event(CU_EVENT_DISABLE_TIMING) };
	step->count = 1 + below(drawing, MAX(most_words, 1));
	step->value = below(drawing, RAND_MAX);
	step->thread = below(drawing, THREADS);
	step->stream = below(drawing, ARRAY_SIZE(streams));
	step->to = draw_use(drawing, step, action->targets);
	if (action->sources)
		step->from = draw_use(drawing, step, action->sources);
	sem_init(&step->issued, 0, 0);

	target = models[step->to.buffer] + step->to.offset;
	if (action->model)
		action->model(step, target, models[step->from.buffer] + step->from.offset);
	step->digest = digest_of(target, step->count, 0);
}

static void follow(struct step *previous, CUstream stream)
{
	if (!previous)
		return;
	sem_wait(&previous->issued);
	sem_post(&previous->issued);
	OK(cuStreamWaitEvent(stream, previous->done, 0));
}

static void *issue_steps(void *thread)
{
	OK(cuCtxSetCurrent(gpu.context));
	for (struct step *step = steps; step < steps + STEPS; step++) {
		CUstream stream = streams[step->stream];

		if (step->thread != (uintptr_t)thread)
			continue;
		follow(step->to.previous, stream);
		follow(step->from.previous, stream);
		step->action->issue(step, stream);
		OK(cuEventRecord(step->done, stream));
		sem_post(&step->issued);
	}
	return NULL;
}

static uint64_t run_program(void)
{
	struct drawing drawing = { .state = seed };
	static uint32_t outcome[WORDS];
	pthread_t threads[THREADS];
	uint64_t digest = 0;

	for (int i = 0; i < STEPS; i++)
		draw_step(&drawing, &steps[i]);
	for (uintptr_t i = 0; i < THREADS; i++)
		threads[i] = start_thread(issue_steps, as_pointer(i));
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
	OK(cuCtxSynchronize());

	for (int i = 0; i < STEPS; i++)
		OK(cuEventDestroy(steps[i].done));
	for (size_t i = 0; i < BUFFERS; i++) {
		trying("seed %u, buffer %zu", seed, i);
		OK(cuMemcpy(as_address(outcome), as_address(buffers[i]), sizeof(outcome)));
		EXPECT_BYTES(outcome, models[i], sizeof(outcome));
		digest = digest_of(outcome, WORDS, digest);
	}
	return digest;
}

static uint32_t *new_buffer(enum kind kind, const uint32_t *model, size_t size)
{
	uint32_t *buffer = kind == ON_DEVICE
				   ? as_pointer(device_alloc(size))
				   : host_alloc(kind == REGISTERED ? PAGEABLE : PINNED, size);

	if (kind == REGISTERED)
		OK(cuMemHostRegister(buffer, size, 0));
	OK(cuMemcpy(as_address(buffer), as_address(model), size));
	return buffer;
}

/* More streams than a host keeps staging for, and the later ones are ready first. */
CASE(differential, many_streams_copy_at_once, 0)
{
	const uint32_t count = 40;
	CUdeviceptr words;
	uint32_t *pinned;

	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", true);
	open_device(0);
	pinned = host_alloc(PINNED, count * sizeof(*pinned));
	words = device_alloc(count * sizeof(*pinned));
	for (uint32_t i = 0; i < count; i++) {
		CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
		CUdeviceptr word = words + i * sizeof(*pinned);

		if (i < 16)
			OK(launch_one(
				gpu.delay, stream,
				(void *[]){ &(uint64_t){ NSEC_PER_MSEC * (count - i) * 5 } }));
		fill(word, i, 1, stream);
		OK(cuMemcpyDtoHAsync(&pinned[i], word, sizeof(*pinned), stream));
		OK(cuLaunchHostFunc(stream, mix_box, new_box(&pinned[i], 2)));
	}
	OK(cuCtxSynchronize());
	for (uint32_t i = 0; i < count; i++)
		EXPECT_EQ(pinned[i], mixed(i, 2));
}

CASE(differential, threads_match_a_sequential_model, 0)
{
	unsigned int seeds = strtoul(getenv("VGPU_TEST_ROUNDS") ?: "", NULL, 10) ?: DEFAULT_SEEDS;
	size_t size = WORDS * sizeof(uint32_t);

	open_device(0);
	mix_each = graph_kernel("mix_each");
	for (int i = 0; i < STREAMS; i++)
		streams[i] = new_stream(i ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
	for (size_t i = 0; i < BUFFERS; i++) {
		models[i] = host_alloc(PAGEABLE, size);
		randomize(models[i], size, i);
		buffers[i] = new_buffer(kinds[i], models[i], size);
	}
	OK(cuCtxSynchronize());

	for (seed = 1; seed <= seeds; seed++) {
		/* The time limit is for each seed. */
		alarm(6 * PATIENCE_NS / NSEC_PER_SEC);
		printf("seed_%u %016" PRIx64 "\n", seed, run_program());
	}
}
