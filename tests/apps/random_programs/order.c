// SPDX-License-Identifier: MIT
/*
 * Threads and streams have vector clocks. An access that conflicts with one that its maker does not
 * know of gets a wait, of a kind drawn at random, and often that wait alone orders the two.
 *
 * A wait is for what was issued before it, or for a flag that its own thread sets before it makes
 * any call that could block. So no program deadlocks, however few queues its streams share.
 */
#include <assert.h>

#include "program.h"

#define MAX_ACCESSES (8 * MAX_OPS)
#define CELLS (HEAD_SIZE / CELL_SIZE)

struct access {
	struct span span;
	bool writes;
	int stream;
	unsigned int time; /* in that stream */
	struct step *step; /* with NO_STREAM */
};

static struct {
	struct clock threads[MAX_THREADS], streams[MAX_STREAMS];
	struct step *last_of_thread[MAX_THREADS], *last_in_stream[MAX_STREAMS];
	struct access accesses[MAX_ACCESSES];
	size_t access_count;
} known;

void order_start(void)
{
	memset(&known, 0, sizeof(known));
}

static void join(struct clock *clock, const struct clock *other)
{
	for (int i = 0; i < MAX_THREADS; i++)
		clock->threads[i] = MAX(clock->threads[i], other->threads[i]);
	for (int i = 0; i < MAX_STREAMS; i++)
		clock->streams[i] = MAX(clock->streams[i], other->streams[i]);
}

void tell_stream(int stream, int thread)
{
	join(&known.streams[stream], &known.threads[thread]);
}

void tell_thread(int thread, int stream)
{
	join(&known.threads[thread], &known.streams[stream]);
}

static bool knows_step(const struct clock *clock, const struct step *step)
{
	return clock->threads[step->thread] > step - program.steps;
}

static struct step *append(struct step step)
{
	struct step *added = &program.steps[program.step_count++];
	struct clock *clock = &known.threads[step.thread];

	assert(program.step_count <= MAX_STEPS);
	clock->threads[step.thread] = program.step_count;
	step.clock = *clock;
	*added = step;
	known.last_of_thread[step.thread] = added;
	return added;
}

void follow(int thread, struct step *step)
{
	if (!step || knows_step(&known.threads[thread], step))
		return;
	join(&known.threads[thread], &step->clock);
	append((struct step){ FOLLOW, thread, NO_STREAM, .other = step });
}

void enter(int thread, int stream)
{
	if (stream != NO_STREAM)
		follow(thread, known.last_in_stream[stream]);
}

struct step *emit(struct step step)
{
	struct step *added;

	enter(step.thread, step.stream);
	added = append(step);
	if (step.stream != NO_STREAM) {
		known.last_in_stream[step.stream] = added;
		tell_stream(step.stream, step.thread);
	}
	return added;
}

/* From the top, so that the first share a line with the data. */
struct cell new_cell(choices kinds)
{
	size_t first = below(program.buffer_count);

	for (size_t i = 0; i < program.buffer_count; i++) {
		struct buffer *buffer = &program.buffers[(first + i) % program.buffer_count];

		if (buffer->head && is(buffer, kinds) && buffer->cells < CELLS)
			return (struct cell){ buffer, HEAD_SIZE - ++buffer->cells * CELL_SIZE };
	}
	return (struct cell){};
}

/* Has the stream set a flag in memory of @kinds. Returns NULL if there is none to be had. */
static struct step *set_flag(int thread, int stream, choices kinds)
{
	enum choice setter = choose(RANGE(HOST_FUNCTION, WRITE_VALUE), KERNEL);
	struct cell flag = new_cell(kinds & (setter == WRITE_VALUE ? FOR_STREAM_VALUES
					     : setter == KERNEL || setter == MEMSET ? SHARED
					     : setter == COPY			    ? ~ONE(PAGEABLE)
										    : ALL_KINDS));

	return flag.buffer ? emit((struct step){ SET_FLAG, thread, stream, setter, .flag = flag })
			   : NULL;
}

/* The thread that wants the news, or the one that gave the stream its work. */
static int draw_messenger(int thread, int stream)
{
	const struct step *last = known.last_in_stream[stream];

	return last && one_in(2) ? last->thread : thread;
}

static struct step *record(int thread, int stream, bool timed)
{
	struct step *step = emit((struct step){ RECORD, draw_messenger(thread, stream), stream,
						.number = timed ? 0 : CU_EVENT_DISABLE_TIMING });

	follow(thread, step);
	return step;
}

void hear_from(int thread, int stream)
{
	struct step wait = { AWAIT, thread, NO_STREAM, .number = stream };
	choices ways = RANGE(STREAM_SYNC, POLLED_FLAG);

	if (!is_blocking(stream))
		ways &= ~ONE(BLOCKING_DOWNLOAD);
	/* Flags are of many sorts. */
	wait.how = choose(one_in(3) ? ONE(POLLED_FLAG) : ways, STREAM_SYNC);
	if (wait.how == POLLED_FLAG) {
		struct step *set = set_flag(draw_messenger(thread, stream), stream, ON_HOST);

		if (set)
			wait.flag = set->flag;
		else
			wait.how = STREAM_SYNC;
	}
	if (ONE(wait.how) & RANGE(EVENT_SYNC, ELAPSED_TIME))
		wait.other = record(thread, stream, wait.how == ELAPSED_TIME || one_in(2));
	if (wait.how != POLLED_FLAG)
		enter(thread, stream);
	if (wait.how == FREE)
		wait.freed = choose(ONE(DEVICE) | ONE(PINNED) | ONE(MANAGED), DEVICE);
	tell_thread(thread, stream);
	emit(wait);
}

static void wait_for_stream(int thread, int stream, int earlier)
{
	struct step wait = { AWAIT, thread, .stream = stream };

	wait.how = choose(one_in(3) ? ONE(WAIT_EVENT) : RANGE(WAIT_EVENT, THROUGH_THREAD),
			  THROUGH_THREAD);
	if (wait.how == WAIT_EVENT) {
		wait.other = record(thread, earlier, one_in(2));
	} else if (wait.how != THROUGH_THREAD) {
		wait.other = set_flag(draw_messenger(thread, earlier), earlier,
				      wait.how == WAIT_VALUE ? FOR_STREAM_VALUES : SHARED);
		follow(thread, wait.other);
	}
	if (!wait.other) {
		hear_from(thread, earlier);
		return;
	}
	wait.flag = wait.other->flag;
	emit(wait);
	join(&known.streams[stream], &known.streams[earlier]);
}

static bool contains(const struct span *span, size_t offset)
{
	return offset >= span->offset && (offset - span->offset) % span->stride == 0 &&
	       (offset - span->offset) / span->stride < span->count;
}

bool overlap(const struct span *one, const struct span *other)
{
	const struct span *sparse = one->stride > 1 ? one : other;

	if (one->buffer != other->buffer)
		return false;
	if (sparse->stride == 1)
		return contains(one, other->offset) || contains(other, one->offset);
	for (size_t i = 0; i < sparse->count; i++)
		if (contains(sparse == one ? other : one, sparse->offset + i * sparse->stride))
			return true;
	return false;
}

static bool knows(const struct clock *clock, const struct access *access)
{
	return access->step ? knows_step(clock, access->step)
			    : clock->streams[access->stream] >= access->time;
}

void make_safe(int thread, int stream, const struct span *span, bool writes)
{
	if (!span->buffer)
		return;
	follow(thread, span->buffer->birth);
	for (size_t i = known.access_count; i--;) {
		const struct access *access = &known.accesses[i];

		if (!(writes || access->writes) || knows(&known.threads[thread], access) ||
		    (stream != NO_STREAM && knows(&known.streams[stream], access)) ||
		    !overlap(span, &access->span))
			continue;
		if (access->step)
			follow(thread, access->step);
		else if (stream == NO_STREAM)
			hear_from(thread, access->stream);
		else
			wait_for_stream(thread, stream, access->stream);
	}
}

void note_access(int thread, int stream, const struct span *span, bool writes)
{
	struct access access = { .span = *span, .writes = writes, .stream = stream };

	if (!span->buffer)
		return;
	if (stream == NO_STREAM)
		access.step = known.last_of_thread[thread];
	else
		access.time = ++known.streams[stream].streams[stream];
	assert(known.access_count < MAX_ACCESSES);
	known.accesses[known.access_count++] = access;
}
