/* SPDX-License-Identifier: MIT */
/*
 * A watcher is a process that speaks to one worker for a program that cannot: it gives the
 * heartbeats while the program is stopped, and the news when it is dead. A worker that gets
 * neither waits out the grace period.
 */
#ifndef VGPU_LINK_WATCHER_H
#define VGPU_LINK_WATCHER_H

#include <pthread.h>
#include <stdatomic.h>

#include "link/dial.h"

/* All that the two processes share. */
struct vgpu_watch {
	uint64_t format;
	/* Robust, so the kernel releases it however the program ends or executes another. */
	pthread_mutex_t life;
	_Atomic uint64_t heard; /* when the program itself last reached the worker */
	atomic_bool dismissed;	/* the worker needs no news of the end */
	int page; /* the program's descriptor of all this, until the watcher has started */
	unsigned int grace_seconds;
	struct vgpu_return plan;
};

/* Returns NULL for lack of memory or descriptors. */
struct vgpu_watch *vgpu_watch_create(const struct vgpu_return *plan, unsigned int grace_seconds);
/*
 * The watcher takes the calling thread's end for the program's. If it cannot be started, the
 * program does without.
 */
void vgpu_watch_start(struct vgpu_watch *watch);
/* By the same thread, when it has given up the link. */
void vgpu_watch_end(struct vgpu_watch *watch);
void vgpu_watch_free(struct vgpu_watch *watch);

/* The entry point of the libraries, which are their own watchers. Its input is the shared page. */
_Noreturn void vgpu_watcher_main(void);

/* An upgrade may have replaced the library's file since the program loaded it. */
#define VGPU_WATCH_FORMAT ((uint64_t)sizeof(struct vgpu_watch) << 32 | VGPU_PROTOCOL_VERSION)
#define VGPU_WATCHER_NAME "vgpu-watcher"

#endif
