/* SPDX-License-Identifier: MIT */
#ifndef VGPUCTL_QUERY_H
#define VGPUCTL_QUERY_H

#include <jansson.h>

#include "link/dial.h"

/* The object that @host reported; or NULL, with the answer's error set. */
json_t *query_report(const struct vgpu_roster_host *host, struct vgpu_answer *answer);

#endif
