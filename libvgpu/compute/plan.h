/* SPDX-License-Identifier: MIT */
/* Which members do how many of a job's rows, and whether its data stays on them. */
#ifndef VGPU_COMPUTE_PLAN_H
#define VGPU_COMPUTE_PLAN_H

#include "compute/job.h"

enum stage {
	STAGE_UP,
	STAGE_RUN,
	STAGE_DOWN,
	STAGE_COUNT,
};

#define for_each_stage(stage) for (int(stage) = 0; (stage) < STAGE_COUNT; (stage)++)
#define for_each_direction(stage)                                                                  \
	for (int(stage) = STAGE_UP; (stage) <= STAGE_DOWN; (stage) += STAGE_DOWN - STAGE_UP)

/* A member's times, in seconds. */
struct cost {
	double row[STAGE_COUNT];
	double chunk[STAGE_COUNT];
	double fixed; /* for the data that it needs whole */
};

struct share {
	size_t rows;
	size_t fill; /* the fewest rows that keep the member busy */
	struct cost cost;
	const char *excuse; /* why it has no rows */
};

struct plan {
	bool streamed; /* in chunks, from and to the host */
	bool fixed;    /* its shares may not be corrected */
	const char *reason;
	double seconds; /* 0 if not predicted */
	struct share of[MAX_MEMBERS];
};

/* cost.c */
enum stage cost_bottleneck(const struct cost *cost);
/* Seconds a row of the stages that a pipeline hides. */
double cost_hidden(const struct cost *cost);
/* What each further chunk adds to a pipeline. */
double cost_per_chunk(const struct cost *cost);
/* The rows in each chunk that get @rows through a pipeline soonest. */
double cost_best_chunk(const struct cost *cost, double rows);
/* How many rows are done after @seconds. */
double cost_rows_by(const struct cost *cost, bool pipelined, double seconds);

/* plan.c. With @streamed, it does not try to keep the data on the GPUs. */
int plan_make(struct plan *plan, const struct job *job, bool to_host, bool streamed);

/* explain.c */
void plan_explain(const struct plan *plan, const struct job *job);
void outcome_explain(const struct job *job, double seconds, uint64_t chunks);

/* probe.c. Each is measured once, and kept in memory and on disk. */
int probe_link(const struct job *job, int member, struct share *share, bool to_host);
/* Without @measure, a kernel that it does not know counts as taking no time. */
int probe_kernel(const struct job *job, int member, struct share *share, bool measure);
/* Keeps what a real run has shown. */
void probe_correct(const struct job *job, const struct plan *plan, int member,
		   const struct cost *seen, size_t chunks);
void measures_destroy(struct vgc *vgc);

#endif
