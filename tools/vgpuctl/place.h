/* SPDX-License-Identifier: MIT */
/*
 * A placeholder is a node that keeps a GPU's number until its host answers. Its host's identity is
 * zeros, and its UUID is made from the words that name the GPU.
 */
#ifndef VGPUCTL_PLACE_H
#define VGPUCTL_PLACE_H

#include "link/roster.h"
#include "tools/vgpuctl/module.h"

/* The numbers of a host's placeholders, in rising order. */
struct places {
	unsigned int count, taken;
	uint32_t numbers[VGPU_MAX_HOST_GPUS];
};

/* @devices is the module's list. */
void places_find(struct places *places, const json_t *devices, const struct vgpu_roster_host *host);

/* Whether it is known how many numbers @host still needs. */
bool places_are_countable(const json_t *devices, const struct vgpu_roster_host *host);

/* Makes one for each GPU of @host that has no node, with the mode and group of @settings. */
int places_keep(struct module *module, const json_t *devices, const struct vgpu_roster_host *host,
		const struct node_settings *settings, struct vgpu_error *error);

#endif
