/* SPDX-License-Identifier: MIT */
/*
 * What every part of the library shares. A skeleton's call becomes a job (job.h), which waits until
 * its result is needed. It then gets a plan (plan.h), and runs (run.h) on members: the GPUs and,
 * last, the CPU.
 */
#ifndef VGPU_COMPUTE_CORE_H
#define VGPU_COMPUTE_CORE_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/util.h"
#include "compute/vgpu_compute.h"

#define MAX_GPUS 256
#define MAX_MEMBERS (MAX_GPUS + 1)
#define MAX_VALUE_BYTES 128

#define TRY(expression)                                                                            \
	do {                                                                                       \
		int failure = (expression);                                                        \
		if (failure)                                                                       \
			return failure;                                                            \
	} while (0)

/* Rows [first, end). */
struct span {
	size_t first, end;
};

static inline size_t span_length(struct span span)
{
	return span.end - span.first;
}

static inline bool span_covers(struct span outer, struct span inner)
{
	return !span_length(inner) || (outer.first <= inner.first && inner.end <= outer.end);
}

static inline struct span span_common(struct span a, struct span b)
{
	struct span common = { MAX(a.first, b.first), MIN(a.end, b.end) };

	return common.first < common.end ? common : (struct span){ 0 };
}

/* With a halo on each side, as far as @rows go. */
static inline struct span span_widen(struct span span, size_t halo, size_t rows)
{
	if (!span_length(span))
		return span;
	return (struct span){ span.first - MIN(halo, span.first), MIN(span.end + halo, rows) };
}

struct type {
	char name[64];
	size_t size;
};

struct value {
	_Alignas(16) char bytes[MAX_VALUE_BYTES];
};

/* The part of a call's progress that one run stands for. */
struct portion {
	double start, length;
};

struct vgc {
	int gpus;
	struct device *devices; /* one for each member */
	bool cpu_tried;
	char *declarations;
	LIST_HEAD(, vgc_data) containers;
	LIST_HEAD(, vgc_function) functions;
	LIST_HEAD(, program) programs;
	LIST_HEAD(, measure) measures;
	SLIST_HEAD(, job) pending;
	uint64_t runs;

	size_t memory_limit, chunk_rows;
	bool use_cpu, has_weights;
	double weights[MAX_MEMBERS];
	FILE *explain;
	vgc_progress_function progress;
	void *progress_user;

	_Atomic uint64_t counters[VGC_PROBES + 1];
	bool probing; /* copies are not counted */
	size_t rows_done[MAX_MEMBERS];
};

#define for_each_gpu(gpu, vgc) for (int(gpu) = 0; (gpu) < (vgc)->gpus; (gpu)++)
#define for_each_member(member, vgc) for (int(member) = 0; (member) <= (vgc)->gpus; (member)++)

static inline double seconds_now(void)
{
	return (double)vgpu_now_ns() / NSEC_PER_SEC;
}

/* error.c */
void error_set(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Sets the message, and gives @status. */
#define fail(status, ...) (error_set(status, __VA_ARGS__), (int)(status))
#define fail_no_memory() fail(VGC_NO_MEMORY, "the host is out of memory")
int error_last(void);
/* For a NULL object, which an earlier failure explains. */
#define fail_again() (error_last() ?: fail(VGC_INVALID, "an argument is NULL"))
/* Runs @work for each chosen index, all at once. The first failure becomes this thread's. */
int in_parallel(const bool *chosen, int count, int (*work)(int index, void *argument),
		void *argument);

/* argument.c */
int type_set(struct type *type, const char *name, size_t size);
int value_set(struct value *value, const struct type *type, const void *bytes);
int weights_check(const double *weights, size_t count, size_t expected);
int halo_check(const struct vgc_data *data, size_t halo);

#endif
