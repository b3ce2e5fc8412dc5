/* SPDX-License-Identifier: MIT */
/*
 * With VGPU_CPU_PACE, work takes the wall time that it would on a modelled GPU. Each function
 * follows the real work, on its queue's thread, and sleeps until the model has caught up.
 */
#ifndef VGPU_CPU_PACE_H
#define VGPU_CPU_PACE_H

#include "cpu/memory/memory.h"

CUresult cpu_pace_start(void);
void cpu_pace_kernel(struct cpu_context *context, uint64_t instructions);
/* Pageable memory is NULL. */
void cpu_pace_copy(struct cpu_context *context, const struct cpu_memory *from,
		   const struct cpu_memory *to, size_t bytes);
/* The time for an event: the model's, while there is one. */
uint64_t cpu_pace_stamp(void);

#endif
