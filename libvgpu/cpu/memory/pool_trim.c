// SPDX-License-Identifier: MIT
/* What pools give back, as they do at each synchronisation. */
#include "pool.h"

struct cpu_list cpu_pools;

void cpu_pool_trim(struct cpu_pool *pool, cuuint64_t keep)
{
	if (keep < pool->reserved)
		pool->reserved = ALIGN_UP(MAX(keep, pool->used), RESERVATION_STEP);
}

void cpu_pools_release(void)
{
	struct cpu_pool *pool;

	for_each_item(pool, &cpu_pools)
		cpu_pool_trim(pool, pool->threshold);
}
