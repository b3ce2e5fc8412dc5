/* SPDX-License-Identifier: MIT */
/* Pinned memory between the link and the GPU, so that both can work at once. */
#ifndef VGPUD_WORKER_STAGING_H
#define VGPUD_WORKER_STAGING_H

#include "tools/vgpud/worker/transport/channel.h"

struct staging {
	char *memory;
	struct vgpu_region *region;    /* NULL if windows cannot be used */
	CUevent copied[STAGING_SLOTS]; /* the GPU's last use of each slot, in a blocking copy */
	TAILQ_ENTRY(staging) spare;
};

/* The staging of one context's blocking copies. */
struct staging_pool {
	pthread_mutex_t lock;
	TAILQ_HEAD(, staging) spares;
	unsigned int spare_count;
};

/* All of these need the context to be current. */
CUresult staging_create(struct staging **created);
void staging_destroy(struct staging *staging);

void staging_pool_init(struct staging_pool *pool);
void staging_pool_empty(struct staging_pool *pool);
CUresult staging_take(struct staging_pool *pool, struct staging **taken);
/* The GPU may still be using @staging. */
void staging_return(struct staging_pool *pool, struct staging *staging);

static inline char *staging_slot(const struct staging *staging, uint64_t chunk)
{
	return staging->memory + chunk % STAGING_SLOTS * CHUNK_SIZE;
}

#endif
