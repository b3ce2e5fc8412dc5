// SPDX-License-Identifier: MIT
/* The planner. It knows a member only by what the probes measure. */
#include <math.h>

#include "compute/run.h"

#define BISECTIONS 50
/* A share below this part of the largest gains less than its member's delays can lose. */
#define NEGLIGIBLE 0.02

static int split_by_weights(struct plan *plan, const struct job *job, const double *weights)
{
	const struct vgc *vgc = job->vgc;
	double total = 0, sum = 0;
	size_t given = 0;

	for_each_member(member, vgc)
		total += weights[member];
	if (total <= 0)
		return fail(VGC_DEVICE_FAILED, "%s: every GPU is lost", job->name);
	for_each_member(member, vgc) {
		size_t upto;

		sum += weights[member];
		upto = sum < total ? MIN((size_t)(sum / total * job->rows + 0.5), job->rows)
				   : job->rows;
		plan->of[member].rows = upto - given;
		given = upto;
	}
	return 0;
}

static size_t fill_rows(const struct job *job, int member)
{
	size_t threads = (size_t)job->vgc->devices[member].multiprocessors * BLOCK_THREADS;

	return job_is_native(job, member) ? 1 : DIV_ROUND_UP(threads, job->threads_per_row);
}

static bool fits_now(const struct plan *plan, const struct job *job)
{
	for_each_gpu(gpu, job->vgc)
		if (plan->of[gpu].rows &&
		    resident_bytes(job, plan, gpu) > device_budget(&job->vgc->devices[gpu]))
			return false;
	return !plan->of[job->vgc->gpus].rows;
}

static bool fits(const struct plan *plan, const struct job *job)
{
	if (fits_now(plan, job))
		return true;
	for_each_gpu(gpu, job->vgc)
		device_review_capacity(&job->vgc->devices[gpu]);
	return fits_now(plan, job);
}

/* Probes and pipelines read from the host. */
static int fetch_slices(const struct job *job)
{
	for_each_operand(operand, job)
		if (is_stored_slice(operand) && operand->reads)
			TRY(data_fetch(operand->data));
	return 0;
}

static bool is_on_host(const struct job *job, enum role role)
{
	for_each_operand(operand, job)
		if (operand->role == role && operand->reads && !operand->data->on_host)
			return false;
	return true;
}

static int check_usable(const struct job *job, int member)
{
	struct device *device = &job->vgc->devices[member];

	if (job_is_native(job, member))
		return 0;
	if (member == job->vgc->gpus && !cpu_device_open(job->vgc))
		return fail(VGC_INVALID,
			    "%s: the CPU has a share, but no native function and no CPU device",
			    job->name);
	if (device->lost)
		return fail(VGC_DEVICE_FAILED, "%s: device %d (%s) is lost; give it no share",
			    job->name, member, device->name);
	return 0;
}

static int plan_fixed(struct plan *plan, const struct job *job, const double *weights,
		      bool streamed)
{
	TRY(split_by_weights(plan, job, weights));
	plan->fixed = true;
	for_each_member(member, job->vgc) {
		if (!plan->of[member].rows)
			continue;
		TRY(check_usable(job, member));
		plan->of[member].fill = fill_rows(job, member);
	}
	plan->streamed = streamed || !fits(plan, job);
	if (!plan->streamed)
		return 0;
	TRY(fetch_slices(job));
	for_each_member(member, job->vgc)
		if (plan->of[member].rows)
			TRY(probe_link(job, member, &plan->of[member], true)
				    ?: probe_kernel(job, member, &plan->of[member], false));
	return 0;
}

static const char *find_excuse(const struct job *job, int member, bool streamed)
{
	struct vgc *vgc = job->vgc;

	if (member == vgc->gpus) {
		if (!vgc->use_cpu)
			return "VGC_USE_CPU is 0";
		if (!streamed || !is_on_host(job, ROLE_WHOLE))
			return "the data stays on the GPUs";
		if (job_is_native(job, member))
			return NULL;
		if (!cpu_device_open(vgc))
			return "there is no native function and no CPU device";
		if (vgc->devices[member].driver->library == vgc->devices[0].driver->library)
			return "it already stands in for the GPUs";
		if (program_load(job, member))
			return "the CPU device cannot run this code";
	}
	if (vgc->devices[member].lost)
		return "it is lost";
	if (lane_least_bytes(job) > device_budget(&vgc->devices[member]))
		return "it has too little memory";
	return NULL;
}

static double rows_by(const struct plan *plan, const struct job *job, double seconds, double *rows)
{
	double sum = 0;

	for_each_member(member, job->vgc) {
		const struct share *share = &plan->of[member];

		rows[member] =
			share->excuse ? 0 : cost_rows_by(&share->cost, plan->streamed, seconds);
		sum += rows[member];
	}
	return sum;
}

/* Gives each member the rows that it has done when all together have done the job. */
static double balance(const struct plan *plan, const struct job *job, double *rows)
{
	double early = 0, late = 1e-6;

	while (rows_by(plan, job, late, rows) < job->rows)
		late *= 2;
	for (int i = 0; i < BISECTIONS; i++) {
		double middle = (early + late) / 2;

		*(rows_by(plan, job, middle, rows) < job->rows ? &early : &late) = middle;
	}
	rows_by(plan, job, late, rows);
	return late;
}

/* Drops the smallest share that is not worth having. The largest always stays. */
static bool drop_one(struct plan *plan, const struct job *job, const double *rows)
{
	int largest = 0, victim = -1;

	for_each_member(member, job->vgc)
		if (rows[member] > rows[largest])
			largest = member;
	for_each_member(member, job->vgc)
		if (member != largest && !plan->of[member].excuse &&
		    rows[member] < MAX(plan->of[member].fill, NEGLIGIBLE * rows[largest]) &&
		    (victim < 0 || rows[member] < rows[victim]))
			victim = member;
	if (victim < 0)
		return false;
	if (!rows[victim])
		plan->of[victim].excuse = "the others finish before it could start";
	else if (rows[victim] < plan->of[victim].fill)
		plan->of[victim].excuse = "its share cannot fill it";
	else
		plan->of[victim].excuse = "its share would gain too little";
	return true;
}

static int find_cheapest_start(const struct plan *plan, const struct vgc *vgc, const bool *waiting)
{
	int best = -1;

	for_each_member(member, vgc)
		if (waiting[member] &&
		    (best < 0 || plan->of[member].cost.fixed < plan->of[best].cost.fixed))
			best = member;
	return best;
}

/* A probe uploads the whole data, so a member that could never make up for that gets none. */
static int probe_members(struct plan *plan, const struct job *job, bool *waiting, int candidates)
{
	double rows[MAX_MEMBERS], seconds = INFINITY;
	int member;

	while ((member = find_cheapest_start(plan, job->vgc, waiting)) >= 0) {
		struct share *share = &plan->of[member];

		waiting[member] = false;
		if (share->cost.fixed >= seconds)
			continue;
		TRY(probe_kernel(job, member, share, candidates > 1));
		share->cost.row[STAGE_RUN] *= plan->streamed ? 1 : job->steps;
		share->excuse = NULL;
		seconds = balance(plan, job, rows);
	}
	return 0;
}

static int fail_unplaceable(const struct job *job)
{
	for_each_gpu(gpu, job->vgc)
		if (!job->vgc->devices[gpu].lost)
			return fail_too_large(job, gpu);
	return fail(VGC_DEVICE_FAILED, "%s: every GPU is lost", job->name);
}

/* Leaves the plan's seconds 0 if no member can take part. */
static int plan_by_model(struct plan *plan, const struct job *job, bool to_host, bool streamed)
{
	bool waiting[MAX_MEMBERS] = { 0 };
	double rows[MAX_MEMBERS] = { 0 };
	int candidates = 0;

	*plan = (struct plan){ .streamed = streamed, .reason = "the planner's model" };
	TRY(fetch_slices(job));
	for_each_member(member, job->vgc) {
		struct share *share = &plan->of[member];

		share->excuse = find_excuse(job, member, streamed);
		if (share->excuse)
			continue;
		share->fill = fill_rows(job, member);
		TRY(probe_link(job, member, share, to_host));
		share->excuse = "its whole data would arrive after the others finish";
		waiting[member] = true;
		candidates++;
	}
	if (!candidates)
		return 0;
	TRY(probe_members(plan, job, waiting, candidates));
	do
		plan->seconds = balance(plan, job, rows);
	while (drop_one(plan, job, rows));
	return split_by_weights(plan, job, rows);
}

/* The first input that the GPUs already share. */
static bool find_spread(const struct job *job, double *weights)
{
	for_each_operand(operand, job) {
		bool usable = is_stored_slice(operand) && operand->reads && operand->data->spread;

		for_each_gpu(gpu, job->vgc) {
			weights[gpu] = usable ? operand->data->parts[gpu].share : 0;
			usable &= !(weights[gpu] && job->vgc->devices[gpu].lost);
		}
		if (usable)
			return true;
	}
	return false;
}

/* What is streamed a second time will probably be wanted a third time, and had better stay. */
static bool is_reused(const struct job *job)
{
	for_each_operand(operand, job)
		if (is_stored_slice(operand) && operand->reads && operand->data->streamed)
			return true;
	return false;
}

static int plan_automatic(struct plan *plan, const struct job *job, bool to_host, bool streamed)
{
	double weights[MAX_MEMBERS] = { 0 };

	if (!streamed && find_spread(job, weights)) {
		plan->reason = "where its input is";
		TRY(split_by_weights(plan, job, weights));
		if (fits(plan, job))
			return 0;
		streamed = true;
	}
	if (!streamed && to_host) {
		TRY(plan_by_model(plan, job, true, true));
		if (plan->seconds &&
		    (!is_reused(job) || plan->of[job->vgc->gpus].rows == job->rows))
			return 0;
	}
	if (!streamed) {
		TRY(plan_by_model(plan, job, to_host, false));
		if (plan->seconds && fits(plan, job))
			return 0;
	}
	TRY(plan_by_model(plan, job, true, true));
	return plan->seconds ? 0 : fail_unplaceable(job);
}

int plan_make(struct plan *plan, const struct job *job, bool to_host, bool streamed)
{
	const struct vgc_data *guide = job->guide;
	const struct vgc *vgc = job->vgc;
	double weights[MAX_MEMBERS] = { 0 };

	*plan = (struct plan){ .reason = guide ? "its distribution" : "vgc_place()" };
	if (!guide && !vgc->has_weights)
		return plan_automatic(plan, job, to_host, streamed);
	if (!guide)
		return plan_fixed(plan, job, vgc->weights,
				  streamed || (to_host && is_on_host(job, ROLE_SLICED)));
	for_each_gpu(gpu, vgc)
		weights[gpu] = guide->distribution == DISTRIBUTION_BLOCK ? guide->parts[gpu].weight
									 : !vgc->devices[gpu].lost;
	return plan_fixed(plan, job, weights, streamed);
}
