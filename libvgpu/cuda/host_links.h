/* SPDX-License-Identifier: MIT */
/*
 * The process's links to its hosts. A runtime asks for the driver's version before cuInit, and only
 * the hosts know it. So whichever comes first makes the links, and they stay.
 */
#ifndef VGPU_CUDA_HOST_LINKS_H
#define VGPU_CUDA_HOST_LINKS_H

#include "api/driver.h"
#include "link/pool.h"

extern struct vgpu_pool pool;

/* Fills in the pool, unless that is done. Returns whether any host has answered. */
bool host_links_connect(void);

/*
 * For a lookup at @version: sets @served to how much of that the hosts have. Fails, and says why,
 * if they lack its major version.
 */
CUresult host_links_serve_version(int version, int *served);

#endif
