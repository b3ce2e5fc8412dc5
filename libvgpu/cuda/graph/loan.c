// SPDX-License-Identifier: MIT
/*
 * The pageable memory that each executable graph names. The program may put it to other uses
 * between launches, so it is lent only from a launch until a callback that follows the graph.
 */
#include <search.h>

#include "api/slice.h"
#include "base/order.h"
#include "cuda/call/call.h"
#include "cuda/call/callback.h"
#include "cuda/copy/copy.h"
#include "cuda/shared/loan.h"
#include "cuda/shared/shared.h"
#include "loan.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_executable;

static int compare(const void *left, const void *right)
{
	return order((uintptr_t)((const struct loan *)left)->executable,
		     (uintptr_t)((const struct loan *)right)->executable);
}

static struct loan *find(CUgraphExec executable)
{
	struct loan **found =
		tfind(&(struct loan){ .executable = executable }, &by_executable, compare);

	return found ? *found : NULL;
}

static void put(struct loan *loan)
{
	if (loan && !--loan->references)
		free(loan);
}

static void forget(CUgraphExec executable)
{
	struct loan *loan = find(executable);

	if (loan)
		tdelete(loan, &by_executable, compare);
	put(loan);
}

void loan_forget_graph(CUgraphExec executable)
{
	pthread_mutex_lock(&lock);
	forget(executable);
	pthread_mutex_unlock(&lock);
}

static struct slice lent_part(struct host *host, struct slice on_device)
{
	uint64_t start = shared_lender_of(host, on_device.start);

	return (struct slice){ start, start ? on_device.size : 0 };
}

/* After an update, the program still names nodes by the graph that it instantiated. */
static void fill(struct loan *loan, const struct loan *old, CUgraphNode node,
		 const struct graph_copy *copies, size_t count)
{
	for (size_t i = 0; node && old && i < old->count; i++)
		if (old->copies[i].node != node)
			loan->copies[loan->count++] = old->copies[i];

	for (size_t i = 0; i < count; i++) {
		struct lent_copy *lent = &loan->copies[loan->count++];

		lent->node = node
				     ?: old && old->count == count ? old->copies[i].node
								   : copies[i].node;
		copy_find_spans(&copies[i].copy, lent->sides);
		for (size_t side = 0; side < ARRAY_SIZE(lent->sides); side++)
			lent->sides[side] = lent_part(loan->host, lent->sides[side]);
	}
}

static CUresult replace(struct host *host, CUgraphExec executable, CUgraphNode node,
			const struct graph_copy *copies, size_t count)
{
	struct loan *old, *loan;
	bool kept = false;

	pthread_mutex_lock(&lock);
	old = find(executable);
	loan = malloc(sizeof(*loan) + ((old ? old->count : 0) + count) * sizeof(*loan->copies));
	if (loan) {
		*loan = (struct loan){ .executable = executable, .host = host, .references = 1 };
		fill(loan, old, node, copies, count);
		forget(executable);
		kept = tsearch(loan, &by_executable, compare);
	}
	pthread_mutex_unlock(&lock);
	if (!kept)
		free(loan);
	return kept ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult loan_note_graph(const struct route *route, CUgraphExec executable, CUgraphNode node,
			 CUgraph graph)
{
	struct call call = { .number = OP_GRAPH_COPIES, .request = { { &graph, sizeof(graph) } } };
	CUresult result;

	if (likely(!route->host->shared.borrowed_count))
		return CUDA_SUCCESS;
	result = call_wait(route, &call)
			 ?: replace(route->host, executable, node, call.reply,
				    call.reply_size / sizeof(struct graph_copy));
	free(call.reply);
	return result;
}

CUresult loan_note_copy(struct host *host, CUgraphExec executable, CUgraphNode node,
			const CUDA_MEMCPY3D *copy)
{
	if (likely(!host->shared.borrowed_count))
		return CUDA_SUCCESS;
	return replace(host, executable, node, &(struct graph_copy){ node, *copy }, 1);
}

static bool lends_any(const struct loan *loan)
{
	struct slice side;

	for_each_side(side, loan)
		if (side.size)
			return true;
	return false;
}

struct loan *loan_begin(struct host *host, CUgraphExec executable)
{
	struct loan *loan;

	if (likely(!host->shared.borrowed_count))
		return NULL;
	pthread_mutex_lock(&lock);
	loan = find(executable);
	if (loan && lends_any(loan))
		loan->references++;
	else
		loan = NULL;
	pthread_mutex_unlock(&lock);
	if (loan)
		loan_count_launch(loan, 1);
	return loan;
}

static void take_back(CUstream stream, CUresult status, void *loan)
{
	loan_count_launch(loan, -1);
	put(loan);
}

CUresult loan_end(const struct route *route, struct loan *loan, CUresult result)
{
	if (loan && !result)
		return callback_queue(route,
				      (struct callback){ .with_status = take_back, .data = loan });
	if (loan)
		take_back(NULL, result, loan);
	return result;
}
