/* SPDX-License-Identifier: MIT */
/*
 * A workspace is where the ranks of a group leave blocks for each other. It has two sides with the
 * same layout: device memory, which CUDA IPC shares, and host memory, for the staged path. The
 * leader creates both, and each member has its own streams.
 */
#ifndef VGPU_MPI_WORKSPACE_H
#define VGPU_MPI_WORKSPACE_H

#include <stdatomic.h>
#include <sys/types.h>

#include "lane.h"

#define WORKSPACE_MIN_SIZE MIB
#define WORKSPACE_MAX_SIZE (64 * MIB)
#define WORKSPACE_GROWTH 8

/* A larger group does without the staged path. */
#define WORKSPACE_MAX_STAGERS 256

/* How far the staged path has got, in bytes from the end of each block. */
struct progress {
	atomic_size_t landed[WORKSPACE_MAX_STAGERS]; /* on the host side, from each member */
	atomic_size_t backlog; /* given to the staged path, and not yet on the device side */
	atomic_size_t offered; /* of a reduction's result, on the host side */
	atomic_int error;      /* of the leader's, which spoils what it offers */
};

struct workspace {
	CUcontext
		context; /* NULL for a rank with only host buffers, which has only the host side */
	size_t size;
	char *device;
	unsigned long long device_id;
	char *host; /* NULL on another machine than the leader */
	struct progress *progress;
	int host_fd;
	bool imported, registered;
	struct lane ipc, staged;
	struct lane relay; /* the leader's, between the sides */
};

/* All that another rank needs to open a workspace. */
struct invitation {
	bool is_open;
	CUipcMemHandle handle;
	uint64_t secret[2];
	pid_t process;
	int host_fd;
};

/* What each path costs this rank, in nanoseconds per byte. */
struct speeds {
	double ipc, staged;
	bool staged_is_slow;
};

/* These need the workspace's context to be current. A workspace that fails to open is left empty.
 */
CUresult workspace_create(struct workspace *workspace, struct invitation *invitation);
bool workspace_open(struct workspace *workspace, const struct invitation *invitation);
void workspace_measure(struct workspace *workspace, struct speeds *speeds);

/* False once the program has destroyed or reset the context. */
bool workspace_is_alive(const struct workspace *workspace);
void workspace_close(struct workspace *workspace);

#endif
