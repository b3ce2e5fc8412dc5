// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "mpi/settings.h"
#include "mpi/team.h"

static int keyval;
static bool abandoned;

static void team_free(struct team *team)
{
	/* Memory must not be freed while others have it open. */
	if (team->workspace.imported)
		workspace_close(&team->workspace);
	if (team->members != MPI_COMM_NULL) {
		PMPI_Barrier(team->members);
		PMPI_Comm_free(&team->members);
	}
	workspace_close(&team->workspace);
	if (team->leaders != MPI_COMM_NULL)
		PMPI_Comm_free(&team->leaders);
	free(team->rank_at);
	free(team->groups);
	free(team);
}

static int delete_attribute(MPI_Comm comm, int key, void *team, void *unused)
{
	if (!abandoned)
		team_free(team);
	return MPI_SUCCESS;
}

static void create_keyval(void)
{
	PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &keyval, NULL);
}

struct team *team_find(MPI_Comm comm)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct team *team;
	int found = 0;

	pthread_once(&once, create_keyval);
	PMPI_Comm_get_attr(comm, keyval, &team, &found);
	return found ? team : NULL;
}

void teams_abandon(void)
{
	abandoned = true;
}

static struct team *team_allocate(MPI_Comm comm, CUcontext context, size_t workspace_size)
{
	struct team *team = malloc(sizeof(*team));
	struct group *groups;
	int size, *numbers;

	PMPI_Comm_size(comm, &size);
	groups = calloc(size, sizeof(*groups));
	numbers = calloc(7 * (size_t)size, sizeof(*numbers));
	if (!team || !groups || !numbers) {
		free(numbers);
		free(groups);
		free(team);
		return NULL;
	}
	*team = (struct team){
		.size = size,
		.rank_at = numbers,
		.position = numbers + size,
		.group_of = numbers + 2 * size,
		.splits = numbers + 3 * size,
		.counts = numbers + 4 * size,
		.offsets = numbers + 5 * size,
		.reports = numbers + 6 * size,
		.groups = groups,
		.members = MPI_COMM_NULL,
		.leaders = MPI_COMM_NULL,
		.workspace = { .context = context, .size = workspace_size, .host_fd = -1 }
	};
	PMPI_Comm_rank(comm, &team->rank);
	return team;
}

static bool holds_everywhere(MPI_Comm comm, int holds)
{
	PMPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_LAND, comm);
	return holds;
}

/*
 * The lowest rank that has no group makes a workspace, and all that can open it join. Returns this
 * rank's leader. A rank with no context leads itself.
 */
static int elect(struct team *team, MPI_Comm comm, CUresult *result)
{
	struct invitation invitation = {};
	int leader = -1, next;

	if (!team->workspace.context) {
		*result = workspace_create(&team->workspace, &invitation);
		leader = team->rank;
	}
	for (;;) {
		next = leader < 0 ? team->rank : INT_MAX;
		PMPI_Allreduce(MPI_IN_PLACE, &next, 1, MPI_INT, MPI_MIN, comm);
		if (next == INT_MAX)
			return leader;
		if (next == team->rank) {
			invitation = (struct invitation){};
			*result = workspace_create(&team->workspace, &invitation);
			leader = next;
		}
		PMPI_Bcast(&invitation, sizeof(invitation), MPI_BYTE, next, comm);
		if (leader < 0 && workspace_open(&team->workspace, &invitation))
			leader = next;
	}
}

static void number_ranks(struct team *team, MPI_Comm comm, int leader)
{
	int *group_of = team->group_of, first = 0;

	/* A leader comes before its members, so its entry is a group's number by their turn. */
	PMPI_Allgather(&leader, 1, MPI_INT, group_of, 1, MPI_INT, comm);
	for (int rank = 0; rank < team->size; rank++) {
		group_of[rank] =
			group_of[rank] == rank ? team->group_count++ : group_of[group_of[rank]];
		team->position[rank] = team->groups[group_of[rank]].size++;
	}
	team->group = &team->groups[group_of[team->rank]];
	team->member = team->position[team->rank];

	for (struct group *group = team->groups; group < team->groups + team->group_count;
	     group++) {
		group->first = first;
		first += group->size;
		team->largest_group = MAX(team->largest_group, group->size);
	}
	for (int rank = 0; rank < team->size; rank++) {
		team->position[rank] += team->groups[group_of[rank]].first;
		team->rank_at[team->position[rank]] = rank;
	}
}

/* The program cannot mend a failure on these, so their calls end the job and need no checks. */
static void split(MPI_Comm comm, int colour, MPI_Comm *part)
{
	if (PMPI_Comm_split(comm, colour, 0, part))
		PMPI_Abort(comm, EXIT_FAILURE);
	if (*part != MPI_COMM_NULL)
		PMPI_Comm_set_errhandler(*part, MPI_ERRORS_ARE_FATAL);
}

static void measure(struct team *team)
{
	struct speeds *speeds = &team->speeds;

	team->can_stage = team->group->size > 1 && team->group->size <= WORKSPACE_MAX_STAGERS &&
			  holds_everywhere(team->members, !!team->workspace.host);
	if (!team->can_stage)
		return;
	if (!team->member)
		workspace_measure(&team->workspace, speeds);
	PMPI_Bcast(speeds, sizeof(*speeds), MPI_BYTE, 0, team->members);
}

static void describe(const struct team *team)
{
	const struct speeds *speeds = &team->speeds;
	int rank;

	PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (team->can_stage)
		vgpu_log("rank %d leads %d of %d ranks: IPC %.3g GB/s, staged %.3g GB/s%s", rank,
			 team->group->size, team->size, 1 / speeds->ipc, 1 / speeds->staged,
			 speeds->staged_is_slow ? " (left out)" : "");
	else
		vgpu_log("rank %d leads %d of %d ranks, with no staged path", rank,
			 team->group->size, team->size);
}

static bool organise(struct team *team, MPI_Comm comm)
{
	static atomic_bool warned;
	CUresult result = CUDA_SUCCESS;
	int leader = elect(team, comm, &result);

	if (result && !atomic_exchange(&warned, true))
		vgpu_log(
			"cannot allocate %zu MiB for collectives (%s), so they go through host memory",
			team->workspace.size / MIB, driver_error_name(result));
	number_ranks(team, comm, leader);
	split(comm, leader, &team->members);
	split(comm, team->member ? MPI_UNDEFINED : 0, &team->leaders);
	if (!holds_everywhere(comm, !result))
		return false;
	measure(team);
	counters[COUNT_GROUPS_LED] += !team->member;
	if (!team->member && settings_verbose())
		describe(team);
	return true;
}

struct team *team_form(MPI_Comm comm, CUcontext context, size_t workspace_size)
{
	struct team *team;
	bool entered, formed;

	if (team_find(comm))
		PMPI_Comm_delete_attr(comm, keyval);
	team = team_allocate(comm, context, workspace_size);
	entered = context && !driver.cuCtxPushCurrent(context);
	formed = holds_everywhere(comm, team && (entered || !context)) && team &&
		 organise(team, comm);
	if (entered)
		driver_leave_context();

	if (formed) {
		PMPI_Comm_set_attr(comm, keyval, team);
		return team;
	}
	if (team)
		team_free(team);
	return NULL;
}
