/* SPDX-License-Identifier: MIT */
/*
 * Carrying a plan out. Either the containers are resident, each GPU with its share of their rows;
 * or each member has a lane, which streams chunks from the host and back.
 */
#ifndef VGPU_COMPUTE_RUN_H
#define VGPU_COMPUTE_RUN_H

#include <pthread.h>

#include "compute/plan.h"

/* With a progress callback, a call is cut into at least about this many pieces. */
#define PROGRESS_PIECES 16

/* What one launch covers. */
struct piece {
	int member;
	struct span rows;
	struct value value; /* its total; or, for a scan, that of all rows before it */
};

struct run {
	const struct job *job;
	const struct plan *plan;
	struct portion portion;
	bool to_host;
	bool totals_only; /* a reduction, or the first of a scan's two passes */
	bool chained;	  /* a scan in one pass, on one device that keeps the carry */

	/* By operand. A container that is also read gets new memory, so a failure leaves it alone.
	 */
	char *targets[MAX_OPERANDS];
	struct vgc_data **copies[MAX_OPERANDS]; /* of a combined container, by member */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	atomic_bool stopped;
	size_t rows_done, rows_due;
	struct piece *pieces; /* those with totals */
	size_t piece_count, piece_room;
	struct lane *lanes;
	struct schedule *schedule;
};

/* run.c */
int job_run(const struct job *job, bool to_host, void *result, struct portion portion);

/* run_state.c */
void run_init(struct run *run, const struct job *job, const struct plan *plan);
void run_destroy(struct run *run);
/* Loads the code, and makes room for the containers that @member needs whole. */
int run_equip(struct run *run, int member);
int run_upload_whole(struct run *run, int member);
/* The container that @member uses for @operand. */
struct vgc_data *run_container(const struct run *run, const struct operand *operand, int member);
/* Keeps a finished piece's total, and reports progress. */
int run_record(struct run *run, const struct piece *piece);
/* Returns @status, and if it is a failure tells the other members to stop. */
int run_stop_on(struct run *run, int status);

/* launch.c. @slices has the address of the piece's first row in each sliced operand. */
int launch_piece(struct run *run, const struct piece *piece, const CUdeviceptr *slices, int slot);
int launch_fetch_total(struct run *run, struct piece *piece, CUstream stream, int slot);
/* Combines the pieces' totals into @total. For a scan, each also gets what comes before it. */
int launch_fold(struct run *run, struct value *total);

/* native.c */
int native_piece(struct run *run, struct piece *piece, char *const *slices);
void native_fold(struct run *run, struct value *total);

/* resident.c */
size_t resident_bytes(const struct job *job, const struct plan *plan, int gpu);
int resident_prepare(struct run *run);
int resident_pass(struct run *run);
void resident_finish(struct run *run, int status);

/* lane.c */
/* The device memory that a job needs for one row at a time. */
size_t lane_least_bytes(const struct job *job);
int fail_too_large(const struct job *job, int member);
int lanes_prepare(struct run *run);
int lanes_pass(struct run *run);
void lanes_finish(struct run *run, int status);
/* Times the kernel on up to *@rows rows, says how many those were, and keeps no result. */
int lane_try(const struct job *job, int member, size_t *rows, double *seconds);

/* schedule.c. The caller holds the run's lock. */
int schedule_create(struct run *run, const size_t *capacities);
/* Starts a pass. A scan's second one has the pieces of its first. */
void schedule_start(struct run *run);
/* False if @piece's member is to take nothing now; for good, if it has nothing in flight. */
bool schedule_next(struct run *run, struct piece *piece);
void schedule_done(struct run *run, const struct piece *piece, const double seconds[STAGE_COUNT]);
/* What each row has cost @member, over the whole pass; 0 where the chunks' own cost hid that. */
struct cost schedule_seen(const struct run *run, int member);

#endif
