// SPDX-License-Identifier: MIT
#include <search.h>
#include <stdlib.h>

#include "base/order.h"
#include "cuda/shared/shared.h"
#include "graph_storage.h"

struct kept {
	uint64_t handle;
	size_t size;
	void *memory;
};

static int compare_handles(const void *left, const void *right)
{
	const struct kept *a = left, *b = right;

	return order(a->handle, b->handle);
}

static void free_kept(void *kept)
{
	free(((struct kept *)kept)->memory);
	free(kept);
}

void *graph_keep(struct host *host, uint64_t handle, size_t size)
{
	struct kept *fresh = calloc(1, sizeof(*fresh)), **place;
	void *memory = NULL;

	if (!fresh)
		return NULL;
	fresh->handle = handle;

	pthread_mutex_lock(&host->locks.graphs);
	place = tsearch(fresh, &host->graph_storage, compare_handles);
	if (place && (!(*place)->memory || (*place)->size != size)) {
		free((*place)->memory);
		(*place)->memory = calloc(1, size + 1);
		(*place)->size = size;
	}
	if (place)
		memory = (*place)->memory;
	if (!place || *place != fresh)
		free(fresh);
	pthread_mutex_unlock(&host->locks.graphs);
	return memory;
}

void graphs_count(struct host *host, int change)
{
	pthread_mutex_lock(&host->locks.graphs);
	host->graph_count += change;
	if (!host->graph_count) {
		shared_end_borrowed(host);
		tdestroy(host->graph_storage, free_kept);
		host->graph_storage = NULL;
	}
	pthread_mutex_unlock(&host->locks.graphs);
}
