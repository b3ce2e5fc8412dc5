/* SPDX-License-Identifier: MIT */
/* Memory and events that two processes of one user share. */
#ifndef VGPU_CPU_IPC_H
#define VGPU_CPU_IPC_H

#include "memory.h"

struct cpu_ipc_handle {
	uint32_t socket_id; /* the exporter's */
	int fd;
	uint64_t size;
	uint64_t secret[2];
	CUuuid device;
	CUuuid host;
};

struct cpu_share {
	struct cpu_ipc_handle handle;
	int fd;		    /* -1 in an importer */
	unsigned int opens; /* 0 in the exporter */
	struct cpu_memory *memory;
};

extern struct cpu_list cpu_imports;

/* Counts the records of an interprocess event, in a page that all its processes map. */
struct cpu_event_counts {
	_Atomic uint64_t recorded;
	_Atomic uint64_t completed;
};

CUresult cpu_event_share(struct cpu_event *event);
void cpu_share_destroy(struct cpu_share *share);

#endif
