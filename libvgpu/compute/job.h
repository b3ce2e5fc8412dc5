/* SPDX-License-Identifier: MIT */
/* A job is one call of a skeleton or kernel, with its arguments as they were at the call. */
#ifndef VGPU_COMPUTE_JOB_H
#define VGPU_COMPUTE_JOB_H

#include "compute/cache.h"
#include "compute/data.h"

#define MAX_BINDINGS 16
#define MAX_OPERANDS (2 * MAX_BINDINGS + 5)
#define TILE 16		/* the side of a block that is a plane */
#define RUN_ELEMENTS 16 /* that a thread of an ordered reduction takes at a time */

enum role {
	ROLE_NONE,
	ROLE_VALUE,
	ROLE_WHOLE,
	ROLE_COMBINED,
	ROLE_SLICED,
};

struct operand {
	enum role role;
	struct vgc_data *data; /* NULL for a value */
	bool reads, writes;
	size_t halo;
	struct type type;
	struct value value;
};

struct vgc_function {
	LIST_ENTRY(vgc_function) link;
	struct vgc *vgc;
	char *name, *source;
	struct operand identity; /* of an operator */
	bool commutative;
	vgc_native_function native;
	void *native_user;
	unsigned int binding_count;
	struct operand bindings[MAX_BINDINGS];
};

enum job_kind {
	JOB_MAP,
	JOB_REDUCE, /* after a map, if fused */
	JOB_SCAN,
	JOB_STENCIL,
	JOB_PAIRS, /* tiled, if it has an operator */
	JOB_KERNEL,
};

/* A function, and which operands are its extra arguments. */
struct call {
	const struct vgc_function *function;
	unsigned int count;
	int extras[MAX_BINDINGS];
};

struct job {
	SLIST_ENTRY(job) link;
	struct vgc *vgc;
	enum job_kind kind;
	const char *name;
	struct program *program;
	struct call apply, combine;

	/* Indices of operands, or -1. @constant is a stencil's padding, or a pair's length. */
	int out, in[2], identity, constant;
	int count;
	struct operand operands[MAX_OPERANDS];

	size_t rows, columns;
	size_t threads_per_row;
	unsigned int block;	/* of a kernel */
	unsigned int steps;	/* of a stencil */
	size_t margin;		/* rows of room to leave around the output, for the next step */
	struct vgc_data *guide; /* whose distribution splits the work; may be NULL */
	bool consumed;		/* by a fused reduction, so perhaps never needed */
	bool never_native;
};

#define for_each_operand(operand, job)                                                             \
	for (typeof (&(job)->operands[0])(operand) = (job)->operands;                              \
	     (operand) < (job)->operands + (job)->count; (operand)++)

static inline bool is_stored_slice(const struct operand *operand)
{
	return operand->role == ROLE_SLICED && !operand->data->is_index;
}

static inline bool is_parameter(const struct operand *operand)
{
	return operand->role == ROLE_SLICED ? is_stored_slice(operand) : operand->role != ROLE_NONE;
}

/* function.c */
int operator_check(const struct vgc_function *op, const struct vgc_data *data);
void functions_unbind(const struct vgc_data *data);
void functions_destroy(struct vgc *vgc);

/* job.c */
void job_init(struct job *job, struct vgc *vgc, enum job_kind kind, const char *name);
int job_add(struct job *job, struct operand operand);
int job_add_slice(struct job *job, struct vgc_data *data, bool writes);
int job_bind(struct job *job, struct call *call, const struct vgc_function *function);
int job_bind_operator(struct job *job, const struct vgc_function *op);
/* Checks what its operands have to do with each other, and compiles it. */
int job_complete(struct job *job);
bool job_reads(const struct job *job, const struct vgc_data *data);
bool job_writes(const struct job *job, const struct vgc_data *data);
/* Whether its threads form a plane of rows and columns, rather than a line. */
bool job_is_plane(const struct job *job);
/* The width of such a job's blocks. */
unsigned int job_block_width(const struct job *job);
bool job_allows_any_order(const struct job *job);
bool job_is_native(const struct job *job, int member);
/* The most rows that one launch can take. */
size_t job_max_rows(const struct job *job);
/* Bytes of the containers that each member needs all of. */
size_t job_whole_bytes(const struct job *job);

/* skeleton.c */
int job_make_map(struct job *job, const char *name, const struct vgc_function *function,
		 struct vgc_data *out, struct vgc_data *left, struct vgc_data *right);

/* pending.c. No pending job writes what another one uses, so they may run in any order. */
int pending_add(const struct job *job);
struct job *pending_writer(const struct vgc_data *data);
/* @to_host says that the host is about to read the result. */
int pending_run_writer(struct vgc_data *data, bool to_host);
int pending_run_readers(struct vgc_data *data);
/* For a caller that can report no failure: the containers that were to be written will. */
void pending_run_users(struct vgc_data *data);
int pending_run_inputs(const struct job *job);
int pending_run_all(struct vgc *vgc);
int pending_prepare_overwrite(struct vgc_data *data);
/* Drops the job whose only result is @data. */
void pending_discard(const struct vgc_data *data);
/* Destroys the freed containers that no job needs. */
void pending_sweep(struct vgc *vgc);
void pending_clear(struct vgc *vgc);

/* steps.c. @result is for a reduction. */
int job_execute(const struct job *job, bool to_host, void *result);

enum entry {
	ENTRY_MAIN,
	ENTRY_TOTALS,
	ENTRY_CARRY,
	ENTRY_COUNT,
};

struct loaded {
	CUmodule module;
	CUfunction entries[ENTRY_COUNT];
};

struct program {
	LIST_ENTRY(program) link;
	struct digest digest;
	char *source;
	char *ptx; /* the last one built */
	int capability;
	struct loaded on[];
};

/* source.c. The caller frees it. */
char *job_source(const struct job *job);

/* program.c */
int program_get(struct job *job);
int program_load(const struct job *job, int member);
void programs_destroy(struct vgc *vgc);

#endif
