// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/order.h"
#include "base/reserve.h"
#include "stray.h"

struct stray {
	uint64_t start;
	uint64_t size;
	struct host *host;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static void *tree;
static _Atomic bool exist; /* mostly none do, and every pageable copy asks */

static int compare(const void *left, const void *right)
{
	const struct stray *a = left, *b = right;

	return order_ranges(a->start, a->size, b->start, b->size);
}

static const struct stray *find(uint64_t start, uint64_t end)
{
	struct stray **found =
		tfind(&(struct stray){ .start = start, .size = end - start }, &tree, compare);

	return found ? *found : NULL;
}

static uint64_t add(struct host *host, uint64_t start, uint64_t end)
{
	struct stray *stray = malloc(sizeof(*stray));

	if (stray && vgpu_reserve(start, end - start)) {
		*stray = (struct stray){ start, end - start, host };
		exist = true;
		if (tsearch(stray, &tree, compare))
			return end;
		munmap((void *)start, end - start);
	}
	free(stray);
	return 0;
}

uint64_t stray_claim(struct host *host, uint64_t start, uint64_t end)
{
	const struct stray *found;

	pthread_rwlock_wrlock(&lock);
	while ((found = find(start, end)) && found->start > start)
		end = found->start;
	errno = EEXIST;
	if (found)
		end = found->host == host ? found->start + found->size : 0;
	else
		end = add(host, start, end);
	pthread_rwlock_unlock(&lock);
	return end;
}

struct host *stray_owner(uint64_t address)
{
	const struct stray *found;

	if (!exist)
		return NULL;
	pthread_rwlock_rdlock(&lock);
	found = find(address, address + 1);
	pthread_rwlock_unlock(&lock);
	return found ? found->host : NULL;
}
