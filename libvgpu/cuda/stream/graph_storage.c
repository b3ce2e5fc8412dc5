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

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long live_count;
static void *kept_tree;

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

void *graph_keep(uint64_t handle, size_t size)
{
	struct kept *fresh = calloc(1, sizeof(*fresh)), **place;
	void *memory = NULL;

	if (!fresh)
		return NULL;
	fresh->handle = handle;

	pthread_mutex_lock(&lock);
	place = tsearch(fresh, &kept_tree, compare_handles);
	if (place && (!(*place)->memory || (*place)->size != size)) {
		free((*place)->memory);
		(*place)->memory = calloc(1, size + 1);
		(*place)->size = size;
	}
	if (place)
		memory = (*place)->memory;
	if (!place || *place != fresh)
		free(fresh);
	pthread_mutex_unlock(&lock);
	return memory;
}

void graphs_count(int change)
{
	pthread_mutex_lock(&lock);
	live_count += change;
	if (!live_count) {
		shared_end_borrowed();
		tdestroy(kept_tree, free_kept);
		kept_tree = NULL;
	}
	pthread_mutex_unlock(&lock);
}
