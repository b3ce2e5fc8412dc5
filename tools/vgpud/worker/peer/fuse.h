/* SPDX-License-Identifier: MIT */
/*
 * A driver cannot be told to drop the work that is in a stream, except by a fault. So what depends
 * on another host is followed by a kernel that traps if its context's fuse has blown.
 */
#ifndef VGPUD_WORKER_FUSE_H
#define VGPUD_WORKER_FUSE_H

#include "tools/vgpud/worker/objects/context.h"

/* These need the context to be current. */
CUresult fuse_enqueue_check(const struct context *context, CUstream stream);
void fuse_remove(const struct context *context);

/* By the context's handle. It never calls the driver. */
void fuse_blow(uint64_t context);

#endif
