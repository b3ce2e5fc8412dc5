/* SPDX-License-Identifier: MIT */
/*
 * A team is a communicator's ranks, divided into groups that each share a workspace. A group's
 * leader is its lowest rank. Positions number the ranks group by group.
 */
#ifndef VGPU_MPI_TEAM_H
#define VGPU_MPI_TEAM_H

#include <mpi.h>

#include "workspace.h"

struct group {
	int first; /* position */
	int size;
};

struct team {
	int rank, size;
	int *rank_at;  /* each position's */
	int *position; /* each rank's */
	int *group_of; /* each rank's */
	struct group *groups;
	int group_count, largest_group;

	const struct group *group; /* this rank's */
	int member;		   /* this rank's number in it; the leader's is 0 */
	MPI_Comm members;
	MPI_Comm leaders; /* in the order of the groups; MPI_COMM_NULL in other members */

	struct workspace workspace;
	bool can_stage; /* all members have the workspace's host side */
	struct speeds speeds;

	/* Scratch for a round. */
	int *splits, *reports; /* one for each member */
	int *counts, *offsets; /* one for each group */
};

/* The team that is cached in @comm, or NULL. */
struct team *team_find(MPI_Comm comm);

/*
 * Collective: replaces the cached team. @context is where this rank's buffers are, or NULL.
 * Returns NULL in every rank if one lacks the memory.
 */
struct team *team_form(MPI_Comm comm, CUcontext context, size_t workspace_size);

/* At MPI_Finalize: what teams hold is left to go with the process. */
void teams_abandon(void);

#endif
