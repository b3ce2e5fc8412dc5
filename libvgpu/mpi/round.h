/* SPDX-License-Identifier: MIT */
/*
 * A collective runs in rounds, each on as much of every block as a workspace holds:
 *
 *  1. Each member puts its blocks in their slots in the workspace, and reports to the leader.
 *  2. The leader reduces them, trades slots with the other leaders, and gives its verdict.
 *  3. Each member gets the slots that are meant for it.
 *
 * A slot's bytes lie on the workspace's device side up to its split, and on the host side after it.
 * So the IPC path works from the start of a slot, the staged path from its end, and they meet.
 */
#ifndef VGPU_MPI_ROUND_H
#define VGPU_MPI_ROUND_H

#include "mpi/pattern.h"
#include "mpi/reduce.h"
#include "mpi/team.h"

#define EVERYONE (-1)

/* One call, as this rank made it. */
struct job {
	enum collective collective;
	const char *send; /* the first block, also when in place */
	char *receive;
	size_t block; /* bytes */
	int root;
	bool in_place;
	struct reduction reduction;
};

/* The ranks that write and read a slot. */
struct route {
	int from, to;
};

/* What the leader tells its group before they get. */
struct verdict {
	int error;
	int own_split;	 /* of slots that the leader wrote */
	int offer_split; /* of a result: from here on, the leader is also moving it to the host side
			  */
	int is_dynamic;	 /* members take of that offer only what comes in time */
};

struct round {
	const struct job *job;
	const struct pattern *pattern;
	struct team *team;
	int mix;
	size_t offset, length; /* of each block */
	size_t stride;	       /* the length, rounded up to whole vectors */
	int slots;
	int results; /* the slots of each member of a reduction; the first member's take the result
		      */
	struct verdict verdict;
};

/* slots.c: how many slots a group of @members needs among @ranks, and whose each is. */
size_t slot_count(enum collective collective, int ranks, int members);
struct route slot_route(const struct round *round, int slot);

/* This rank's number for @rank in its group, or -1. */
int round_member(const struct round *round, int rank);

/* Where a slot is split, from the verdict on. */
size_t slot_split(const struct round *round, int slot);

/* mix.c: steps 1 and 3. The first fills in the leader's team->splits, and returns all errors. */
CUresult round_put(struct round *round);
void round_plan_offer(struct round *round);
CUresult round_get(struct round *round);

/* exchange.c: the leaders' trade. Returns @error, or another leader's. */
CUresult round_exchange(struct round *round, CUresult error);

/* round.c: false if the team is too large for a workspace. */
bool job_fits(const struct job *job, const struct team *team);
CUresult job_run(const struct job *job, struct team *team);

#endif
