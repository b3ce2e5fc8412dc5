/* SPDX-License-Identifier: MIT */
/* The pageable memory that an executable graph names, which is lent while the graph runs. */
#ifndef VGPU_CUDA_SHARED_LOAN_H
#define VGPU_CUDA_SHARED_LOAN_H

#include "api/slice.h"
#include "cuda/objects/host.h"

struct lent_copy {
	CUgraphNode node; /* of the outermost graph */
	struct slice sides[2];
};

/* A change makes a new one, since a launch may still be using the old. */
struct loan {
	CUgraphExec executable;
	struct host *host;
	_Atomic unsigned int references;
	unsigned int launches; /* that may be running */
	LIST_ENTRY(loan) others;
	size_t count;
	struct lent_copy copies[];
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_side(side, loan)                                                                  \
	for (size_t i_ = 0;                                                                        \
	     i_ < 2 * (loan)->count && (side = (loan)->copies[i_ / 2].sides[i_ % 2], true); i_++)
/* NOLINTEND(bugprone-macro-parentheses) */

void loan_count_launch(struct loan *loan, int change);

#endif
