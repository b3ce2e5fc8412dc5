/* SPDX-License-Identifier: MIT */
/* The GPUs that this process may use, and a link to each of their hosts. */
#ifndef VGPU_LINK_POOL_H
#define VGPU_LINK_POOL_H

#include "link/link.h"

#define VGPU_MAX_HOSTS 64
#define VGPU_MAX_GPUS 256

struct vgpu_pool_host {
	struct vgpu_link *link; /* NULL if it has failed */
	char name[280];		/* HOST:PORT, for messages */
	int cuda_version;	/* of its driver; 0 if it has failed */
};

struct vgpu_pool_gpu {
	unsigned int host;
	uint8_t uuid[16]; /* zeros if its host has failed, and it was named by ordinal */
};

struct vgpu_pool {
	uint64_t timeout_ns; /* VGPU_CONNECT_TIMEOUT */
	unsigned int host_count;
	unsigned int gpu_count;
	/* The last GPUs have no number if they follow a failed host, and nobody knows its count. */
	unsigned int unnumbered;
	struct vgpu_pool_host hosts[VGPU_MAX_HOSTS];
	struct vgpu_pool_gpu gpus[VGPU_MAX_GPUS]; /* in the user's order, each once */
};

/*
 * Connects to the hosts of the GPUs in VGPU_DEVICES or, without it, of the /dev/vgpuN nodes.
 * Takes a bounded time. A host that fails gets a logged line with the cause and the cure, and its
 * GPUs keep their places; so is an empty list explained. Returns -1 if no host has answered.
 */
int vgpu_pool_connect(struct vgpu_pool *pool);

#endif
