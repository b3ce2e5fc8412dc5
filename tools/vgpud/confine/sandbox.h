/* SPDX-License-Identifier: MIT */
/* What is left to a process that has loaded a driver. Documentation/security.md has the list. */
#ifndef VGPUD_SANDBOX_H
#define VGPUD_SANDBOX_H

#include <stdbool.h>
#include <sys/types.h>

#include "link/key.h"

enum sandbox_layer {
	SANDBOX_PRIVILEGES = 1,
	SANDBOX_FILES = 2, /* Landlock */
	SANDBOX_CALLS = 4, /* seccomp */
	SANDBOX_ALL = 7,
};

/*
 * Confines this process, which must have one thread, by @layers. @driver is a name for dlopen(), or
 * NULL. Returns the layers that took hold.
 */
unsigned int sandbox_enter(unsigned int layers, const char *driver);

/*
 * Before that, gives the driver a cache of compiled code that only the workers of @key share.
 * Returns 0 or -1.
 */
int sandbox_choose_cache(const struct vgpu_key *key);
/* Makes the folder of those caches, which the driver would, but cannot from the sandbox. */
void sandbox_make_caches(void);

/* Whether @pid is in a sandbox, perhaps an earlier daemon's, or has ended and may have been. */
bool sandbox_may_hold(pid_t pid);

/* The layers. Each returns 0 or -1. */
int sandbox_limit_files(const char *driver_folder);
int sandbox_limit_calls(void);

#endif
