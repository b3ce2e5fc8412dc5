// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/order.h"
#include "base/reserve.h"
#include "extra_range.h"
#include "host.h"

struct extra_range {
	uint64_t start;
	uint64_t size;
	struct host *host;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static void *tree;
static _Atomic bool exist; /* mostly none do, and every pageable copy asks */

static int compare(const void *left, const void *right)
{
	const struct extra_range *a = left, *b = right;

	return order_ranges(a->start, a->size, b->start, b->size);
}

static const struct extra_range *find(uint64_t start, uint64_t end)
{
	struct extra_range **found =
		tfind(&(struct extra_range){ .start = start, .size = end - start }, &tree, compare);

	return found ? *found : NULL;
}

static uint64_t add(struct host *host, uint64_t start, uint64_t end)
{
	struct extra_range *extra_range = malloc(sizeof(*extra_range));

	if (extra_range && vgpu_reserve(start, end - start)) {
		*extra_range = (struct extra_range){ start, end - start, host };
		exist = true;
		if (tsearch(extra_range, &tree, compare))
			return end;
		munmap((void *)start, end - start);
	}
	free(extra_range);
	return 0;
}

uint64_t extra_range_claim(struct host *host, uint64_t start, uint64_t end)
{
	const struct extra_range *found;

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

struct host *extra_range_owner(uint64_t address)
{
	const struct extra_range *found;

	if (!exist)
		return NULL;
	pthread_rwlock_rdlock(&lock);
	found = find(address, address + 1);
	pthread_rwlock_unlock(&lock);
	return found ? found->host : NULL;
}
