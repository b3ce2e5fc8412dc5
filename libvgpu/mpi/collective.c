// SPDX-License-Identifier: MIT
/* The collectives that run on the GPU. At each, the ranks first agree on the way that it takes. */
#include "mpi/error.h"
#include "mpi/layout.h"
#include "mpi/round.h"
#include "mpi/settings.h"
#include "mpi/shadowed.h"

/* The call is left to MPI, on host memory. No MPI error is negative. */
#define LEFT_TO_MPI (-1)

struct buffer {
	const void *address;
	int count; /* of one block */
	MPI_Datatype type;
};

struct call {
	enum collective collective;
	struct buffer send, receive;
	MPI_Op op;
	int root;
	MPI_Comm comm;
};

/* The ranks' ballots are combined by taking the largest of each member. */
struct ballot {
	long long has_device_buffer;
	long long needs_mpi;
	long long needs_new_team;
	long long block, negated_block; /* so that a difference shows */
};

struct plan {
	struct job job;
	struct ballot ballot;
	int ranks;
	CUcontext context;
};

static void examine(struct plan *plan, const struct buffer *buffer, bool has_all_blocks)
{
	struct ballot *ballot = &plan->ballot;
	size_t block = plain_size(buffer->count, buffer->type);
	struct location location;

	if (!block || !buffer->address || buffer->address == MPI_IN_PLACE ||
	    (plan->job.block && plan->job.block != block))
		ballot->needs_mpi = true;
	plan->job.block = block;
	if (!block || !locate(buffer->address, &location))
		return;
	ballot->has_device_buffer = true;
	plan->context = location_context(&location);
	if (!plan->context || location.room < block * (has_all_blocks ? plan->ranks : 1))
		ballot->needs_mpi = true;
}

/* Only a rank that both sends and receives can do so in place. */
static void describe(struct plan *plan, const struct call *call, int rank)
{
	const struct pattern *pattern = &patterns[call->collective];
	bool sends = !pattern->from_root || rank == call->root;
	bool receives = !pattern->to_root || rank == call->root;
	struct job *job = &plan->job;

	job->send = call->send.address;
	job->receive = (char *)call->receive.address;
	if (sends && receives && pattern->from_root &&
	    (call->collective == BCAST || job->receive == MPI_IN_PLACE)) {
		job->in_place = true;
		examine(plan, &call->send, pattern->scatters);
	} else if (sends && receives && !pattern->from_root && job->send == MPI_IN_PLACE) {
		job->in_place = true;
		examine(plan, &call->receive, pattern->gathers || pattern->scatters);
		job->send =
			job->receive + (pattern->gathers && !pattern->scatters) * rank * job->block;
	} else {
		if (sends)
			examine(plan, &call->send, pattern->scatters);
		if (receives)
			examine(plan, &call->receive, pattern->gathers);
	}
	if (call->root < 0 || call->root >= plan->ranks ||
	    (pattern->reduces && !reduction_find(&job->reduction, call->receive.type, call->op)))
		plan->ballot.needs_mpi = true;
}

/* Enough for any division into groups. */
static size_t workspace_size(const struct plan *plan)
{
	size_t slots = 2 * slot_count(plan->job.collective, plan->ranks, plan->ranks);
	size_t stride = ALIGN_UP(plan->job.block, VECTOR_SIZE), size = WORKSPACE_MIN_SIZE;

	while (size < WORKSPACE_MAX_SIZE && size / slots < stride)
		size *= WORKSPACE_GROWTH;
	return size;
}

static int agree(struct plan *plan, const struct team *team, MPI_Comm comm)
{
	struct ballot *ballot = &plan->ballot;
	bool alive = team && workspace_is_alive(&team->workspace);

	/* A rank stays in its group for a call in which it has only host buffers. */
	if (alive && !plan->context)
		plan->context = team->workspace.context;
	ballot->needs_new_team = !alive || plan->context != team->workspace.context;
	ballot->block = plan->job.block;
	ballot->negated_block = -ballot->block;
	return PMPI_Allreduce(MPI_IN_PLACE, ballot, sizeof(*ballot) / sizeof(long long),
			      MPI_LONG_LONG, MPI_MAX, comm);
}

static int run(struct plan *plan, struct team *team, MPI_Comm comm)
{
	size_t size = MAX(workspace_size(plan), team ? team->workspace.size : 0);
	CUresult result;

	if (!team || plan->ballot.needs_new_team || size > team->workspace.size)
		team = team_form(comm, plan->context, size);
	if (!team || !job_fits(&plan->job, team))
		return LEFT_TO_MPI;

	counters[COUNT_GPU_COLLECTIVES]++;
	result = job_run(&plan->job, team);
	if (!result)
		return MPI_SUCCESS;
	return error_raise(comm, error_code(MPI_ERR_OTHER, "%s failed on a rank's GPU: %s",
					    patterns[plan->job.collective].name,
					    driver_error_name(result)));
}

static int try_on_gpu(const struct call *call)
{
	struct plan plan = { .job = { .collective = call->collective, .root = call->root } };
	const struct ballot *ballot = &plan.ballot;
	int rank, is_inter, error;
	struct team *team;

	if (call->comm == MPI_COMM_NULL || PMPI_Comm_test_inter(call->comm, &is_inter) || is_inter)
		return LEFT_TO_MPI;
	PMPI_Comm_rank(call->comm, &rank);
	PMPI_Comm_size(call->comm, &plan.ranks);
	team = team_find(call->comm);
	describe(&plan, call, rank);
	error = agree(&plan, team, call->comm);
	if (error)
		return error;
	if (!ballot->has_device_buffer || ballot->needs_mpi ||
	    ballot->block != -ballot->negated_block)
		return LEFT_TO_MPI;
	return run(&plan, team, call->comm);
}

#define COLLECTIVE(shadowed, ...)                                                                  \
	({                                                                                         \
		int result = try_on_gpu(&(struct call){ __VA_ARGS__, .comm = comm });              \
		counters[COUNT_HOST_COLLECTIVES] += result == LEFT_TO_MPI;                         \
		result == LEFT_TO_MPI ? (shadowed) : result;                                       \
	})

#define REDUCTION(kind) kind, { send, count, type }, { receive, count, type }, op
#define EXCHANGE(kind)                                                                             \
	kind, .send = { send, send_count, send_type },                                             \
	      .receive = { receive, receive_count, receive_type }

int MPI_Allreduce(REDUCTION_PARAMETERS, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_allreduce(REDUCTION_ARGUMENTS, comm, NULL),
			  REDUCTION(ALLREDUCE));
}

int MPI_Reduce(REDUCTION_PARAMETERS, int root, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_reduce(REDUCTION_ARGUMENTS, root, comm, NULL), REDUCTION(REDUCE),
			  root);
}

int MPI_Reduce_scatter_block(REDUCTION_PARAMETERS, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_reduce_scatter_block(REDUCTION_ARGUMENTS, comm, NULL),
			  REDUCTION(REDUCE_SCATTER_BLOCK));
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_bcast(buffer, count, type, root, comm, NULL), BCAST,
			  { buffer, count, type }, { buffer, count, type }, .root = root);
}

int MPI_Allgather(EXCHANGE_PARAMETERS, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_allgather(EXCHANGE_ARGUMENTS, comm, NULL), EXCHANGE(ALLGATHER));
}

int MPI_Gather(EXCHANGE_PARAMETERS, int root, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_gather(EXCHANGE_ARGUMENTS, root, comm, NULL), EXCHANGE(GATHER),
			  .root = root);
}

int MPI_Scatter(EXCHANGE_PARAMETERS, int root, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_scatter(EXCHANGE_ARGUMENTS, root, comm, NULL), EXCHANGE(SCATTER),
			  .root = root);
}

int MPI_Alltoall(EXCHANGE_PARAMETERS, MPI_Comm comm)
{
	return COLLECTIVE(shadowed_alltoall(EXCHANGE_ARGUMENTS, comm, NULL), EXCHANGE(ALLTOALL));
}
