/* SPDX-License-Identifier: MIT */
/*
 * A random CUDA program that has no race. It is drawn whole before it runs, as one list of steps
 * that its threads share out. Two accesses that conflict are ordered by CUDA's rules, and little
 * else is, so every schedule must give the bytes that running the accesses in turn gives.
 *
 *	choice.c	the dice, and the names of what they choose among
 *	order.c		who knows of which access, and the steps that tell those who must
 *	draw.c		the scenes that a program is made of, and what each access must see
 *	device.c	the contexts, and the calls for memory
 *	work.c		the accesses, and graphs of them
 *	run.c		the threads and their steps
 *	report.c	a program in words
 */
#ifndef VGPU_TESTS_RANDOM_PROGRAM_H
#define VGPU_TESTS_RANDOM_PROGRAM_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "kernel.h"

#define MAX_DEVICES 2
#define MAX_THREADS 3
#define STREAMS_PER_DEVICE 4
#define MAX_STREAMS (MAX_DEVICES * STREAMS_PER_DEVICE)
#define MAX_BUFFERS 64
#define MAX_GRAPHS 64
#define MAX_OPS 512
#define MAX_STEPS 4096
#define MAX_REPLAYS 8
#define MAX_NODES 4
#define NO_STREAM (-1)

/* The head of a lasting buffer has cells for flags and pointers. Each starts at 0, and is set once.
 */
#define CELL_SIZE 8
#define HEAD_SIZE 1024
/* Tables in a device's memory have a cell for each operand, and some that are far apart. */
#define LARGE_TABLE_SIZE (96 * KIB)
#define MAX_LARGE_TABLES 8
#define SMALL_TABLES_SIZE (2 * MAX_OPS * CELL_SIZE)

/* All that is drawn has a name in one list, so that any of it can be left out. */
enum choice {
	/* Kinds of memory */
	DEVICE,
	PAGEABLE,
	COPIED, /* pinned, and never given to a kernel */
	PINNED,
	MAPPED, /* pinned, and its device pointer is asked for */
	REGISTERED,
	REGISTERED_MAPPED,
	MANAGED,
	ATTACHED, /* managed, and attached to this and that on the way */
	VARIABLE,
	/* Who makes an access, or sets a flag */
	PROGRAM,
	HOST_FUNCTION,
	KERNEL,
	COPY,
	MEMSET,
	WRITE_VALUE,
	/* How a kernel learns an address */
	ARGUMENT,
	PAST_THE_END,
	BY_NAME,
	SMALL_TABLE,
	LARGE_TABLE,
	SHARED_TABLE,
	/* How a thread or a stream learns of a stream's progress */
	STREAM_SYNC,
	STREAM_QUERY,
	CONTEXT_SYNC,
	EVENT_SYNC,
	EVENT_QUERY,
	ELAPSED_TIME,
	BLOCKING_DOWNLOAD,
	FREE,
	POLLED_FLAG,
	WAIT_EVENT,
	WAIT_VALUE,
	POLLING_KERNEL,
	THROUGH_THREAD,
	/* Scenes */
	SINGLE,
	REWRITE,
	CROWD,
	HELD,
	TALK,
	GRAPH,
	REPLAY,
	TURNOVER,
	ATTACH,
	PREFETCH,
	STALL,
	/* Traits of a whole program */
	THREADS,
	TWO_DEVICES,
	LARGE_BUFFERS,
	OTHER_CALLS, /* CUDA has several for most things */
	CHOICES
};

typedef uint64_t choices;

#define ONE(choice) ((choices)1 << (choice))
#define RANGE(first, last) (2 * ONE(last) - ONE(first))

#define ALL_KINDS RANGE(DEVICE, VARIABLE)
#define ON_HOST RANGE(PAGEABLE, VARIABLE)
#define SHARED RANGE(PINNED, VARIABLE)
#define UNIFIED RANGE(MANAGED, VARIABLE)
/* The stream operations take no managed memory, and registered memory by its device pointer. */
#define FOR_STREAM_VALUES (ONE(PINNED) | ONE(MAPPED) | ONE(REGISTERED_MAPPED))

struct buffer {
	enum choice kind;
	int device;
	size_t head, size; /* the data lie between these offsets */
	size_t skew;	   /* from the start of a page, where the program chooses */
	bool for_host;	   /* managed memory that starts attached to the host */

	bool live;
	int owner; /* the one stream that may use it, or NO_STREAM */
	size_t cells;
	struct step *birth;
	uint8_t *model;

	uint8_t *base;
};

struct cell {
	struct buffer *buffer;
	size_t offset;
};

struct span {
	struct buffer *buffer;
	size_t offset, count, stride;
};

struct reference {
	struct span span; /* with no buffer, there is none */
	enum choice way;
	struct cell table; /* with no buffer, an offset in the device's tables */
	bool to_the_end;   /* the pointer is one past the end */
};

/* to[i] = from[i] + value + i * slope, where @to or @from may be absent. */
struct op {
	enum choice engine;
	int device;
	struct reference to, from;
	size_t count;
	uint8_t value, slope;
	struct cell wait, set; /* of a kernel */
	bool may_block;	       /* its call is neither captured nor held */

	unsigned int runs;
	uint8_t *expected[MAX_REPLAYS]; /* what the host reads, run by run */
	uint32_t weight;		/* of all that a kernel reads */

	_Atomic unsigned int started;
};

struct graph {
	int device;
	bool captured;
	struct op *nodes[MAX_NODES];
	size_t count;

	bool live;
	unsigned int launches;
	struct step *last_use;

	CUgraph graph;
	CUgraphExec executable;
};

enum verb {
	FOLLOW, /* waits until another thread has made the step @other */
	ALLOCATE,
	RELEASE,
	ACCESS,	 /* @count ops, of which only a kernel has several */
	PUBLISH, /* puts the pointer of @reference in its table */
	RECORD,
	SET_FLAG,
	AWAIT, /* @how: for the stream, the event of @other, or the flag */
	HOLD,  /* from here to LET_GO, a stream waits for what this thread has yet to do */
	LET_GO,
	PAUSE,
	BUILD,
	LAUNCH,
	DESTROY,
	ATTACH_TO,
	PREFETCH_TO,
	STALL_FOR,
};

/* How far each thread and each stream is known to have come. */
struct clock {
	unsigned int threads[MAX_THREADS], streams[MAX_STREAMS];
};

struct step {
	enum verb verb;
	int thread, stream;
	enum choice how;
	unsigned int number; /* microseconds, a call's flags, or the stream that a thread awaits */
	enum choice freed;   /* the kind of memory whose free is the news */
	struct step *other;
	struct buffer *buffer;
	struct graph *graph;
	struct reference *reference;
	struct cell flag;
	struct op *ops[MAX_PHASES];
	size_t count;

	struct clock clock; /* its thread's */

	CUevent event;
	uint8_t *upload;
	_Atomic bool begun, made;
};

struct program {
	unsigned int seed;
	int threads, devices;
	struct buffer buffers[MAX_BUFFERS];
	struct graph graphs[MAX_GRAPHS];
	struct op ops[MAX_OPS];
	struct step steps[MAX_STEPS];
	size_t buffer_count, graph_count, op_count, step_count;
};

extern struct program program;
extern uint64_t patience_ns;

/* A device's streams: the legacy one, one that is ordered with it, and those that are not. */
static inline int device_of(int stream)
{
	return stream / STREAMS_PER_DEVICE;
}

static inline bool is_legacy(int stream)
{
	return stream % STREAMS_PER_DEVICE == 0;
}

static inline bool is_blocking(int stream)
{
	return stream % STREAMS_PER_DEVICE < 2;
}

static inline bool is(const struct buffer *buffer, choices kinds)
{
	return buffer && ONE(buffer->kind) & kinds;
}

static inline void *cell_address(const struct cell *cell)
{
	return cell->buffer->base + cell->offset;
}

/* choice.c */

extern const char *const choice_names[CHOICES];
extern choices left_out;

/* Whether the op or step of that number is made by a less usual call. */
static inline bool takes_other_call(size_t number)
{
	return number % 3 == 2 && !(left_out & ONE(OTHER_CALLS));
}

void seed_dice(unsigned int seed);
size_t below(size_t limit);
bool one_in(size_t count);
/* Returns one of @among that is not left out, or else @otherwise. */
enum choice choose(choices among, enum choice otherwise);

/* order.c. Where a stream is NO_STREAM, the thread acts by itself. */

void order_start(void);
/* Adds a step, behind its stream's last. */
struct step *emit(struct step step);
void follow(int thread, struct step *step);
/* Lets the thread add to the stream with no more waiting for other threads. */
void enter(int thread, int stream);
/* Returns a cell of a lasting buffer, or one with no buffer. */
struct cell new_cell(choices kinds);
/* Has the thread wait, by any kind of news, for all that is in the stream. */
void hear_from(int thread, int stream);
/* Adds the waits, if any, after which an access is no race. */
void make_safe(int thread, int stream, const struct span *span, bool writes);
void note_access(int thread, int stream, const struct span *span, bool writes);
/* For flags that the caller passes: what one side has done so far, the other now knows. */
void tell_stream(int stream, int thread);
void tell_thread(int thread, int stream);
bool overlap(const struct span *one, const struct span *other);

/* draw.c */

void draw_program(unsigned int seed, int device_count);
void discard_program(void);

/* device.c */

struct device {
	CUcontext context;
	CUfunction run_phases, stall;
	CUstream streams[STREAMS_PER_DEVICE], capturing;
	CUevent long_ago;
	CUdeviceptr one, seen, tables;
};

extern struct device devices[MAX_DEVICES];

/* Returns how many there are. */
int open_devices(void);
void use_device(int device);
CUstream stream_handle(int stream);
void allocate(struct buffer *buffer);
void release(struct buffer *buffer);
/* As the current context knows it. */
CUdeviceptr device_address(const struct buffer *buffer, size_t offset);

/* work.c */

extern _Atomic uint64_t digest;

void access_here(struct op *op);
void access_in_stream(struct op *const *ops, size_t count, CUstream stream);
void publish(struct step *step, CUstream stream);
void build_graph(struct graph *graph);
void check_kernels(int device);

/* run.c */

void run_program(void);

/* report.c */

void print_program(FILE *file);
/* Says what failed, and prints the program. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
void check_result(const char *call, CUresult result);

#define OK(call) check_result(#call, call)

#endif
