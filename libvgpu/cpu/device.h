/* SPDX-License-Identifier: MIT */
/* The settings, the devices and their contexts. */
#ifndef VGPU_CPU_DEVICE_H
#define VGPU_CPU_DEVICE_H

#include <stdatomic.h>

#include "cpu/core.h"

#define CPU_MAX_DEVICES 16
#define CPU_MAX_QUEUES 32

#define CPU_MAX_BLOCK_THREADS 1024
#define CPU_MULTIPROCESSOR_THREADS 2048
#define CPU_MULTIPROCESSOR_BLOCKS 32
#define CPU_BLOCK_SHARED_BYTES (48 << 10)
#define CPU_RESERVED_SHARED_BYTES (1 << 10)
#define CPU_ALLOCATION_ALIGNMENT 512
#define CPU_PITCH_ALIGNMENT 32
#define CPU_PORTABLE_CLUSTER_BLOCKS 8
#define CPU_GREATEST_PRIORITY (-5)

/* Fixed by cuInit. */
struct cpu_settings {
	unsigned int queue_count;
	unsigned int cores;
	unsigned int sm; /* 80 for compute capability 8.0 */
	size_t memory;
	bool dry_run;
	bool stress;
	unsigned int stress_seed;
	bool launch_blocking;
	bool eager_loading;
};

struct cpu_device {
	int ordinal; /* as the application sees it */
	int slot;    /* before CUDA_VISIBLE_DEVICES */
	CUuuid uuid;
	size_t memory_used;
	struct cpu_context *primary;
	unsigned int primary_users;
};

struct cpu_context {
	struct cpu_object object;
	struct cpu_device *device;
	uint64_t id;
	bool active; /* a primary context is not, until retained */
	unsigned int flags;
	CUfunc_cache cache_config;
	size_t limits[CU_LIMIT_MAX];
	struct cpu_list peers; /* ids of the contexts whose memory it may use */

	CUresult error;	     /* sticky */
	atomic_bool stopped; /* set with @error, for running kernels */

	CUstream legacy_stream;
	/* Per queue, the last entry of any of its streams, and of its blocking streams. */
	uint64_t all_work[CPU_MAX_QUEUES];
	uint64_t blocking_work[CPU_MAX_QUEUES];

	struct cpu_output *output;
	struct cpu_heap *heap;
};

extern struct cpu_settings cpu_settings;
extern struct cpu_device cpu_devices[CPU_MAX_DEVICES];
extern int cpu_device_count;

/* Reads the environment into the three above. */
CUresult cpu_settings_read(void);

/* True only in a dry run. */
static inline bool cpu_has_clusters(void)
{
	return cpu_settings.sm >= 90;
}

CUresult cpu_device_get(struct cpu_device **device, CUdevice ordinal);
int cpu_device_attribute(const struct cpu_device *device, CUdevice_attribute attribute);
int cpu_multiprocessor_shared_bytes(void);
/* A device, or NULL for the host. */
CUresult cpu_location_get(struct cpu_device **device, const CUmemLocation *location);

void cpu_primary_context_create(struct cpu_device *device);
/* A NULL @handle is the current context. Fails with the context's sticky error too. */
CUresult cpu_context_get(struct cpu_context **context, CUcontext handle);
void cpu_context_fail(struct cpu_context *context, CUresult error);

/* What kernels print waits in their context until the host synchronises. */
void cpu_output_add(struct cpu_context *context, int fd, const char *text, size_t length);
void cpu_output_flush(struct cpu_context *context);

#endif
