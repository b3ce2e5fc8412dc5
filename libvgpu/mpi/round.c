// SPDX-License-Identifier: MIT
#include "mpi/round.h"
#include "mpi/settings.h"

static CUresult reduce(const struct round *round)
{
	struct workspace *workspace = &round->team->workspace;
	int members = round->team->group->size;

	if (members == 1)
		return CUDA_SUCCESS;
	return reduction_launch(&round->job->reduction, workspace->device,
				round->results * round->stride, members,
				lane_stream(&workspace->relay));
}

static void lead(struct round *round, CUresult error)
{
	struct team *team = round->team;
	struct verdict *verdict = &round->verdict;
	CUresult late;

	verdict->own_split = team->workspace.device ? round->stride : 0;
	verdict->offer_split = round->stride;
	if (round->pattern->reduces && !error)
		error = reduce(round);
	if (team->group_count > 1)
		error = round_exchange(round, error);
	else if (round->pattern->reduces)
		round_plan_offer(round);
	late = lane_finish(&team->workspace.relay);
	verdict->error = error ?: late;
}

/* @error is this rank's from the round before, which the others now learn of. */
static CUresult run_round(struct round *round, CUresult error)
{
	struct team *team = round->team;

	team->workspace.ipc.error = error;
	error = round_put(round);
	if (!team->member)
		lead(round, error);
	PMPI_Bcast(&round->verdict, sizeof(round->verdict), MPI_BYTE, 0, team->members);
	if (round->verdict.error)
		return round->verdict.error;
	if (!round->pattern->reduces && team->can_stage)
		PMPI_Bcast(team->splits, team->group->size, MPI_INT, 0, team->members);
	return round_get(round);
}

/*
 * The same in every group, and whatever the chooser. A workspace below the largest size is used
 * only for what it holds at once, so MPI also reduces the same pieces between groups in every run.
 */
static size_t round_length(const struct job *job, const struct team *team)
{
	size_t slots = slot_count(job->collective, team->size, team->largest_group);

	return ALIGN_DOWN(team->workspace.size / slots, VECTOR_SIZE);
}

bool job_fits(const struct job *job, const struct team *team)
{
	return round_length(job, team);
}

static int choose_mix(const struct job *job, const struct team *team)
{
	if (!team->can_stage)
		return team->workspace.device ? 0 : 100;
	return settings_mix(job->collective, team->group->size, job->block,
			    team->speeds.staged_is_slow);
}

static CUresult run_rounds(const struct job *job, struct team *team, CUresult error)
{
	const struct pattern *pattern = &patterns[job->collective];
	struct round round = {
		.job = job,
		.pattern = pattern,
		.team = team,
		.mix = choose_mix(job, team),
		.slots = slot_count(job->collective, team->size, team->group->size),
		.results = pattern->scatters ? team->size : 1,
	};

	for (;;) {
		round.length = MIN(job->block - round.offset, round_length(job, team));
		round.stride = ALIGN_UP(round.length, VECTOR_SIZE);
		error = run_round(&round, error);
		round.offset += round.length;
		/* Other groups may know of no failure yet, and expect this one in every round. */
		if (round.offset == job->block || (round.verdict.error && team->group_count == 1))
			return error;
		/* Nobody puts until all have got. Between collectives, the agreement sees to that.
		 */
		PMPI_Barrier(team->members);
	}
}

CUresult job_run(const struct job *job, struct team *team)
{
	CUcontext context = team->workspace.context;
	CUresult entry = context ? driver.cuCtxPushCurrent(context) : CUDA_SUCCESS;
	CUresult result = run_rounds(job, team, entry);

	if (context && !entry)
		driver_leave_context();
	return result;
}
