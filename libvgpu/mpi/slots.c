// SPDX-License-Identifier: MIT
/*
 * The layout of a workspace. What goes to one other group, or comes from one, is always contiguous.
 *
 *	bcast			one slot
 *	(all)gather, scatter	one for each position
 *	(all)reduce		one for each member
 *	reduce_scatter_block	for each member, one for each position
 *	alltoall		for each position, one from each member; then from each other
 *				group, for each member, one from each of that group's
 */
#include "mpi/round.h"

size_t slot_count(enum collective collective, int ranks, int members)
{
	switch (collective) {
	case BCAST:
		return 1;
	case ALLREDUCE:
	case REDUCE:
		return members;
	case REDUCE_SCATTER_BLOCK:
		return (size_t)members * ranks;
	case ALLTOALL:
		return (size_t)members * ranks * (members < ranks ? 2 : 1);
	default:
		return ranks;
	}
}

static struct route alltoall_route(const struct team *team, int slot)
{
	const int *members = team->rank_at + team->group->first;
	int size = team->group->size, outgoing = team->size * size;
	const struct group *source;

	if (slot < outgoing)
		return (struct route){ members[slot % size], team->rank_at[slot / size] };
	slot -= outgoing;
	source = &team->groups[team->group_of[team->rank_at[slot / size]]];
	/* Nothing comes from this group itself. No rank has such a number. */
	if (source == team->group)
		return (struct route){ team->size, team->size };
	slot -= source->first * size;
	return (struct route){ team->rank_at[source->first + slot % source->size],
			       members[slot / source->size] };
}

struct route slot_route(const struct round *round, int slot)
{
	const struct team *team = round->team;
	const int *members = team->rank_at + team->group->first;
	int root = round->job->root, to = round->pattern->to_root ? root : EVERYONE;

	switch (round->job->collective) {
	case BCAST:
		return (struct route){ root, EVERYONE };
	case SCATTER:
		return (struct route){ root, team->rank_at[slot] };
	case ALLREDUCE:
	case REDUCE:
		return (struct route){ members[slot], to };
	case REDUCE_SCATTER_BLOCK:
		return (struct route){ members[slot / team->size],
				       team->rank_at[slot % team->size] };
	case ALLTOALL:
		return alltoall_route(team, slot);
	default:
		return (struct route){ team->rank_at[slot], to };
	}
}

int round_member(const struct round *round, int rank)
{
	const struct team *team = round->team;

	if (rank == team->size || &team->groups[team->group_of[rank]] != team->group)
		return -1;
	return team->position[rank] - team->group->first;
}

size_t slot_split(const struct round *round, int slot)
{
	int member = round_member(round, slot_route(round, slot).from);

	return round->pattern->reduces || member < 0 ? round->verdict.own_split
						     : round->team->splits[member];
}
