/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CPU_POOL_H
#define VGPU_CPU_POOL_H

#include "memory.h"

#define RESERVATION_STEP (2 * MIB)

struct cpu_pool {
	struct cpu_object object;
	CUmemPoolProps properties;
	struct cpu_device *device;
	struct cpu_access access;
	int reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1];
	cuuint64_t threshold;
	cuuint64_t used, used_high, reserved, reserved_high;
};

extern struct cpu_list cpu_pools;

void cpu_pool_trim(struct cpu_pool *pool, cuuint64_t keep);

#endif
