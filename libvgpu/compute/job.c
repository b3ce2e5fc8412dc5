// SPDX-License-Identifier: MIT
/* Putting a job together, and what can be told from one. */
#include "compute/job.h"

#define MAX_LAUNCH_THREADS ((size_t)1 << 30)
#define NARROW 4
#define MAX_GRID_ROWS 65535

void job_init(struct job *job, struct vgc *vgc, enum job_kind kind, const char *name)
{
	*job = (struct job){ .vgc = vgc,
			     .kind = kind,
			     .name = name,
			     .out = -1,
			     .in = { -1, -1 },
			     .identity = -1,
			     .constant = -1,
			     .steps = 1 };
}

/* Returns its index. */
int job_add(struct job *job, struct operand operand)
{
	if (operand.data)
		operand.type = operand.data->type;
	job->operands[job->count] = operand;
	return job->count++;
}

/* A container that is sliced twice in the same way is one operand, and travels once. */
static int add_once(struct job *job, struct operand operand)
{
	for_each_operand(other, job) {
		if (operand.role != ROLE_VALUE && other->role == operand.role &&
		    other->data == operand.data && other->halo == operand.halo) {
			other->reads |= operand.reads;
			other->writes |= operand.writes;
			return other - job->operands;
		}
	}
	return job_add(job, operand);
}

int job_add_slice(struct job *job, struct vgc_data *data, bool writes)
{
	return add_once(job, (struct operand){ ROLE_SLICED, data, !writes, .writes = writes });
}

int job_bind(struct job *job, struct call *call, const struct vgc_function *function)
{
	if (function->vgc != job->vgc)
		return fail(VGC_INVALID, "%s belongs to another vgc_open()", function->name);
	call->function = function;
	for (call->count = 0; call->count < function->binding_count; call->count++) {
		const struct operand *binding = &function->bindings[call->count];

		if (!binding->role)
			return fail(VGC_INVALID,
				    "extra argument %u of %s is not bound, or was freed",
				    call->count, function->name);
		if (binding->role == ROLE_SLICED && job->kind != JOB_KERNEL)
			return fail(
				VGC_INVALID,
				"extra argument %u of %s is sliced, which only vgc_kernel() takes",
				call->count, function->name);
		call->extras[call->count] = add_once(job, *binding);
	}
	return 0;
}

int job_bind_operator(struct job *job, const struct vgc_function *op)
{
	for (unsigned int i = 0; i < op->binding_count; i++)
		if (op->bindings[i].writes)
			return fail(VGC_INVALID,
				    "the operator %s may only read its extra arguments", op->name);
	job->identity = job_add(job, op->identity);
	return job_bind(job, &job->combine, op);
}

static int check_operand(const struct job *job, const struct operand *operand)
{
	const struct vgc_data *data = operand->data;

	if (data->vgc != job->vgc)
		return fail(VGC_INVALID, "%s: a container belongs to another vgc_open()",
			    job->name);
	if (operand->writes && data->is_index)
		return fail(VGC_INVALID, "%s: an index container cannot be written", job->name);
	if (operand->role == ROLE_COMBINED && (!data->combine || data->combine->binding_count))
		return fail(
			VGC_INVALID,
			"%s: a VGC_COMBINED argument needs vgc_copy() with an operator that has no extra arguments",
			job->name);
	if (operand->role == ROLE_SLICED && data->rows != job->rows)
		return fail(VGC_INVALID, "%s: one sliced array has %zu rows, and another has %zu",
			    job->name, job->rows, data->rows);
	for_each_operand(other, job) {
		/* A stencil in place goes through containers of its own. */
		bool stepped = job->kind == JOB_STENCIL && other->role == ROLE_SLICED &&
			       operand->role == ROLE_SLICED;

		if (operand->writes && other != operand && other->data == data && !stepped)
			return fail(VGC_INVALID,
				    "%s: a container that it writes is also read at other places",
				    job->name);
	}
	return 0;
}

/* The first input that has a distribution, or else the first output. */
static struct vgc_data *find_guide(const struct job *job)
{
	struct vgc_data *output = NULL;

	for_each_operand(operand, job) {
		if (!operand->data || operand->role != ROLE_SLICED || !operand->data->distribution)
			continue;
		if (operand->reads)
			return operand->data;
		output = output ?: operand->data;
	}
	return output;
}

int job_complete(struct job *job)
{
	for_each_operand(operand, job)
		if (operand->data)
			TRY(check_operand(job, operand));
	job->guide = job->guide ?: find_guide(job);
	return program_get(job);
}

bool job_reads(const struct job *job, const struct vgc_data *data)
{
	for_each_operand(operand, job)
		if (operand->data == data && operand->reads)
			return true;
	return false;
}

bool job_writes(const struct job *job, const struct vgc_data *data)
{
	for_each_operand(operand, job)
		if (operand->data == data && operand->writes)
			return true;
	return false;
}

bool job_is_plane(const struct job *job)
{
	if (job->kind != JOB_MAP && job->kind != JOB_STENCIL)
		return job->kind == JOB_PAIRS;
	for_each_operand(operand, job)
		if (operand->role == ROLE_SLICED && operand->data->is_matrix &&
		    (operand->data->is_index || job->kind == JOB_STENCIL))
			return true;
	return false;
}

/* A narrow matrix gets tall blocks. Pairs do not, since their panels differ in width. */
unsigned int job_block_width(const struct job *job)
{
	return job->kind != JOB_PAIRS && job->columns <= NARROW ? NARROW : TILE;
}

bool job_allows_any_order(const struct job *job)
{
	return job->kind == JOB_REDUCE && job->combine.function->commutative;
}

bool job_is_native(const struct job *job, int member)
{
	return member == job->vgc->gpus && !job->never_native &&
	       (!job->apply.function || job->apply.function->native) &&
	       (!job->combine.function || job->combine.function->native);
}

size_t job_max_rows(const struct job *job)
{
	size_t rows = MAX(MAX_LAUNCH_THREADS / job->threads_per_row, 1);

	return job_is_plane(job) ? MIN(rows, (size_t)MAX_GRID_ROWS * TILE) : rows;
}

size_t job_whole_bytes(const struct job *job)
{
	size_t bytes = 0;

	for_each_operand(operand, job)
		if (operand->role == ROLE_WHOLE || operand->role == ROLE_COMBINED)
			bytes += data_bytes(operand->data);
	return bytes;
}
