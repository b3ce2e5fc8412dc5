// SPDX-License-Identifier: MIT
#include "staging.h"
#include "tools/vgpud/worker/account/account.h"
#include "tools/vgpud/worker/transport/session.h"

#define STAGING_SIZE (STAGING_SLOTS * CHUNK_SIZE)

/* With this many waiting for the GPU, a copy waits for one of them. */
#define MAX_BUSY_SPARES 4

CUresult staging_create(struct staging **created)
{
	struct staging *staging = session_allocate(sizeof(*staging));
	const struct vgpu_link_ops *link = session.link->ops;
	CUresult result = account_cuMemHostAlloc((void **)&staging->memory, STAGING_SIZE, 0);

	for (int i = 0; i < STAGING_SLOTS && !result; i++)
		result = driver.cuEventCreate(&staging->copied[i], CU_EVENT_DISABLE_TIMING);
	if (result) {
		staging_destroy(staging);
		return result;
	}

	if (link->region_open &&
	    link->region_open(session.link, staging->memory, STAGING_SIZE, &staging->region)) {
		vgpu_log(
			"cannot register memory for RDMA, so copies are slower; raise vgpud's memory-lock limit");
		staging->region = NULL;
	}
	*created = staging;
	return CUDA_SUCCESS;
}

void staging_destroy(struct staging *staging)
{
	if (staging->region)
		session.link->ops->region_close(session.link, staging->region);
	for (int i = 0; i < STAGING_SLOTS && staging->copied[i]; i++)
		driver.cuEventDestroy_v2(staging->copied[i]);
	if (staging->memory)
		account_cuMemFreeHost(staging->memory);
	free(staging);
}

void staging_pool_init(struct staging_pool *pool)
{
	pthread_mutex_init(&pool->lock, NULL);
	TAILQ_INIT(&pool->spares);
}

void staging_pool_empty(struct staging_pool *pool)
{
	struct staging *staging = TAILQ_FIRST(&pool->spares), *next;

	for (; staging; staging = next) {
		next = TAILQ_NEXT(staging, spare);
		staging_destroy(staging);
	}
	TAILQ_INIT(&pool->spares);
	pool->spare_count = 0;
}

static bool is_busy(const struct staging *staging)
{
	for (int i = 0; i < STAGING_SLOTS; i++)
		if (driver.cuEventQuery(staging->copied[i]) == CUDA_ERROR_NOT_READY)
			return true;
	return false;
}

CUresult staging_take(struct staging_pool *pool, struct staging **taken)
{
	struct staging *staging;

	pthread_mutex_lock(&pool->lock);
	TAILQ_FOREACH(staging, &pool->spares, spare)
		if (!is_busy(staging))
			break;
	if (!staging && pool->spare_count >= MAX_BUSY_SPARES)
		staging = TAILQ_FIRST(&pool->spares);
	if (staging) {
		TAILQ_REMOVE(&pool->spares, staging, spare);
		pool->spare_count--;
	}
	pthread_mutex_unlock(&pool->lock);

	if (!staging)
		return staging_create(taken);
	*taken = staging;
	return CUDA_SUCCESS;
}

void staging_return(struct staging_pool *pool, struct staging *staging)
{
	pthread_mutex_lock(&pool->lock);
	TAILQ_INSERT_TAIL(&pool->spares, staging, spare);
	pool->spare_count++;
	pthread_mutex_unlock(&pool->lock);
}
