/* SPDX-License-Identifier: MIT */
/* The client's keeper of a durable link: a thread that checks its pulse, and dials again. */
#ifndef VGPU_LINK_REDIAL_H
#define VGPU_LINK_REDIAL_H

#include "link/dial.h"

/*
 * Makes the link of @answer durable, unless it is shm. Besides a carrier's errors, such a
 * link ends with -ESRCH if the worker is gone, and with -ETIME after the grace period.
 * Returns 0, or -1 with the link destroyed and the answer's error set.
 */
int vgpu_redial_start(const struct vgpu_roster *roster, const struct vgpu_roster_host *host,
		      struct vgpu_answer *answer);

/* What @error, from any link, says about its host. */
const char *vgpu_link_explain(int error);

#endif
