// SPDX-License-Identifier: MIT
/* Runs a job: plans it, passes over its rows, and commits what it wrote. */
#include "compute/run.h"

static int prepare_targets(struct run *run)
{
	for_each_operand(operand, run->job) {
		char **target = &run->targets[operand - run->job->operands];

		if (operand->role != ROLE_SLICED || !operand->writes)
			continue;
		if (!operand->reads)
			TRY(data_allocate_host(operand->data));
		*target = operand->reads ? malloc(data_bytes(operand->data) + 1)
					 : operand->data->host;
		if (!*target)
			return fail_no_memory();
	}
	return 0;
}

static void commit_targets(struct run *run)
{
	for_each_operand(operand, run->job) {
		char **target = &run->targets[operand - run->job->operands];

		if (*target && operand->reads)
			data_adopt(operand->data, *target);
		else if (*target)
			data_written_on_host(operand->data);
		*target = NULL;
	}
}

static int pass(struct run *run, bool totals_only)
{
	memset(run->job->vgc->rows_done, 0, sizeof(run->job->vgc->rows_done));
	run->totals_only = totals_only;
	return run->plan->streamed ? lanes_pass(run) : resident_pass(run);
}

static int by_first_row(const void *left, const void *right)
{
	const struct piece *a = left, *b = right;

	return (a->rows.first > b->rows.first) - (a->rows.first < b->rows.first);
}

static bool is_on_one_device(const struct run *run)
{
	for_each_member(member, run->job->vgc)
		if (run->plan->of[member].rows == run->job->rows)
			return !job_is_native(run->job, member);
	return false;
}

static int run_passes(struct run *run, void *result)
{
	const struct job *job = run->job;
	struct value total;

	run->rows_due = job->rows;
	run->chained = job->kind == JOB_SCAN && is_on_one_device(run);
	if (run->chained || (job->kind != JOB_REDUCE && job->kind != JOB_SCAN))
		return pass(run, false);
	if (job->kind == JOB_SCAN)
		run->rows_due *= 2;
	TRY(pass(run, true));
	qsort(run->pieces, run->piece_count, sizeof(*run->pieces), by_first_row);
	TRY(launch_fold(run, &total));
	if (!result)
		return pass(run, false);
	memcpy(result, total.bytes, job->operands[job->identity].type.size);
	return 0;
}

/* Makes what a kernel has written to a member's copy the copy's contents. */
static int claim_copy(struct vgc_data *copy, const struct job *job, int member)
{
	struct device *device = &copy->vgc->devices[member];

	copy->busy--;
	if (job_is_native(job, member))
		return 0;
	if (member == copy->vgc->gpus) {
		TRY(device_download(device, device->run, copy->host, data_address(copy, member, 0),
				    data_bytes(copy)));
		data_written_on_host(copy);
		return 0;
	}
	copy->on_host = false;
	copy->spread = true;
	copy->parts[member].share = copy->rows;
	return 0;
}

/* The sum moves from copy to copy, and replaces the original only when it is complete. */
static int merge_copies(struct vgc_data *data, struct vgc_data **copies, const struct job *job)
{
	struct vgc_data *sum = data;
	struct job zip;

	for_each_member(member, data->vgc)
		if (copies[member])
			TRY(claim_copy(copies[member], job, member));
	for_each_member(member, data->vgc) {
		if (!copies[member])
			continue;
		TRY(job_make_map(&zip, "vgc_copy", data->combine, copies[member], sum,
				 copies[member]));
		zip.guide = NULL;
		/* The operator's native function folds, which is not what a zip's does. */
		zip.never_native = true;
		TRY(job_run(&zip, false, NULL, (struct portion){ 0 }));
		sum = copies[member];
	}
	data_take(data, sum);
	return 0;
}

static int merge_all(struct run *run)
{
	const struct job *job = run->job;
	struct vgc *vgc = job->vgc;
	vgc_progress_function progress = vgc->progress;
	size_t rows_done[MAX_MEMBERS];
	int status = 0;

	memcpy(rows_done, vgc->rows_done, sizeof(rows_done));
	vgc->progress = NULL;
	for (int i = 0; i < job->count && !status; i++)
		if (run->copies[i])
			status = merge_copies(job->operands[i].data, run->copies[i], job);
	vgc->progress = progress;
	memcpy(vgc->rows_done, rows_done, sizeof(rows_done));
	return status;
}

/* Slices that go through a pipeline need no room on the devices, and may be moved out. */
static void hold(const struct job *job, enum role role, int change)
{
	for_each_operand(operand, job) {
		if (operand->role == role) {
			operand->data->busy += change;
			operand->data->last_run = job->vgc->runs;
		}
	}
}

static int prepare(struct run *run, struct plan *plan, bool to_host, bool streamed)
{
	const struct job *job = run->job;
	int status;

	TRY(plan_make(plan, job, to_host, streamed));
	plan_explain(plan, job);
	run->to_host = to_host || plan->streamed;
	if (run->to_host)
		TRY(prepare_targets(run));
	if (plan->streamed)
		return lanes_prepare(run);
	hold(job, ROLE_SLICED, 1);
	status = resident_prepare(run);
	hold(job, ROLE_SLICED, -1);
	return status;
}

static int carry_out(struct run *run, void *result)
{
	const struct job *job = run->job;
	uint64_t chunks = job->vgc->counters[VGC_CHUNKS];
	double start = seconds_now();
	int status = run_passes(run, result);

	if (!status)
		commit_targets(run);
	if (run->plan->streamed)
		lanes_finish(run, status);
	else
		resident_finish(run, status);
	if (!status && run->to_host)
		outcome_explain(job, seconds_now() - start,
				job->vgc->counters[VGC_CHUNKS] - chunks);
	return status;
}

static void run_nothing(const struct job *job, void *result)
{
	const struct operand *identity = &job->operands[MAX(job->identity, 0)];

	memset(job->vgc->rows_done, 0, sizeof(job->vgc->rows_done));
	if (result)
		memcpy(result, identity->value.bytes, identity->type.size);
	for_each_operand(operand, job)
		if (operand->role == ROLE_SLICED && operand->writes)
			data_written_on_host(operand->data);
}

int job_run(const struct job *job, bool to_host, void *result, struct portion portion)
{
	struct plan plan;
	struct run run;
	int status;

	if (!job->rows || !job->threads_per_row) {
		run_nothing(job, result);
		return 0;
	}
	job->vgc->runs++;
	hold(job, ROLE_WHOLE, 1);
	run_init(&run, job, &plan);
	status = prepare(&run, &plan, to_host, false);
	if (status == VGC_NO_MEMORY) {
		run_destroy(&run);
		run_init(&run, job, &plan);
		status = prepare(&run, &plan, to_host, true);
	}
	run.portion = portion;
	status = status ?: carry_out(&run, result);
	hold(job, ROLE_WHOLE, -1);
	status = status ?: merge_all(&run);
	run_destroy(&run);
	return status;
}
