// SPDX-License-Identifier: MIT
/* Between groups, leaders trade the host sides of their workspaces with one plain MPI collective.
 */
#include <string.h>

#include "mpi/round.h"
#include "mpi/settings.h"

/* The slots that are still of use once a reduction has run. */
static int live_slots(const struct round *round)
{
	return round->pattern->reduces ? round->results : round->slots;
}

static bool leaves(const struct round *round, struct route route)
{
	return round->pattern->reduces ||
	       (round_member(round, route.from) >= 0 &&
		(route.to == EVERYONE || round_member(round, route.to) < 0));
}

static bool arrives(const struct round *round, struct route route)
{
	return (round->pattern->reduces || round_member(round, route.from) < 0) &&
	       (route.to == EVERYONE || round_member(round, route.to) >= 0);
}

static CUresult download(const struct round *round)
{
	struct workspace *workspace = &round->team->workspace;

	for (int slot = 0; slot < live_slots(round); slot++) {
		size_t start = slot * round->stride;

		if (!leaves(round, slot_route(round, slot)))
			continue;
		lane_copy(&workspace->relay, workspace->host + start, workspace->device + start,
			  slot_split(round, slot));
		counters[COUNT_EXCHANGED_BYTES] += round->length;
	}
	return lane_finish(&workspace->relay);
}

static CUresult upload(const struct round *round)
{
	struct workspace *workspace = &round->team->workspace;

	for (int slot = 0; slot < live_slots(round); slot++) {
		size_t start = slot * round->stride;

		if (arrives(round, slot_route(round, slot)))
			lane_copy(&workspace->relay, workspace->device + start,
				  workspace->host + start, round->verdict.own_split);
	}
	return lane_finish(&workspace->relay);
}

/* Gives each other group, and this one if @own, a share of @unit for each of its ranks. */
static void share_out(struct team *team, int unit, bool own)
{
	for (int i = 0; i < team->group_count; i++) {
		const struct group *group = &team->groups[i];

		team->counts[i] = own || group != team->group ? group->size * unit : 0;
		team->offsets[i] = group->first * unit;
	}
}

static void trade_results(const struct round *round, int root)
{
	const struct reduction *reduction = &round->job->reduction;
	struct team *team = round->team;
	char *host = team->workspace.host;
	MPI_Aint bound, extent;
	int count;

	PMPI_Type_get_extent(reduction->type, &bound, &extent);
	count = round->stride / extent;
	if (round->pattern->scatters) {
		share_out(team, count, true);
		PMPI_Reduce_scatter(MPI_IN_PLACE, host, team->counts, reduction->type,
				    reduction->op, team->leaders);
		memmove(host + team->group->first * round->stride, host,
			team->group->size * round->stride);
	} else if (round->pattern->to_root) {
		bool is_root = team->group == &team->groups[root];

		PMPI_Reduce(is_root ? MPI_IN_PLACE : host, is_root ? host : NULL, count,
			    reduction->type, reduction->op, root, team->leaders);
	} else {
		PMPI_Allreduce(MPI_IN_PLACE, host, count, reduction->type, reduction->op,
			       team->leaders);
	}
}

static void trade_blocks(const struct round *round, int root)
{
	struct team *team = round->team;
	int stride = round->stride, size = team->group->size * stride;
	char *host = team->workspace.host;
	void *own = team->group == &team->groups[root] ? MPI_IN_PLACE
						       : host + team->group->first * stride;

	share_out(team, stride, true);
	switch (round->job->collective) {
	case BCAST:
		PMPI_Bcast(host, stride, MPI_BYTE, root, team->leaders);
		break;
	case GATHER:
		PMPI_Gatherv(own, size, MPI_BYTE, host, team->counts, team->offsets, MPI_BYTE, root,
			     team->leaders);
		break;
	case SCATTER:
		PMPI_Scatterv(host, team->counts, team->offsets, MPI_BYTE, own, size, MPI_BYTE,
			      root, team->leaders);
		break;
	case ALLGATHER:
		PMPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, host, team->counts, team->offsets,
				MPI_BYTE, team->leaders);
		break;
	default:
		share_out(team, size, false);
		PMPI_Alltoallv(host, team->counts, team->offsets, MPI_BYTE,
			       host + team->size * size, team->counts, team->offsets, MPI_BYTE,
			       team->leaders);
	}
}

CUresult round_exchange(struct round *round, CUresult error)
{
	const struct team *team = round->team;
	int root = team->group_of[round->job->root], worst = error ?: download(round);

	PMPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_INT, MPI_MAX, team->leaders);
	if (worst)
		return worst;
	if (round->pattern->reduces)
		trade_results(round, root);
	else
		trade_blocks(round, root);

	/* What came is uploaded once for all members, unless they are to stage everything. */
	if (round->mix == 100)
		round->verdict.own_split = 0;
	return upload(round);
}
