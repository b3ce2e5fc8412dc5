/* SPDX-License-Identifier: MIT */
/* What the commands that make nodes share. */
#ifndef VGPUCTL_ATTACH_H
#define VGPUCTL_ATTACH_H

#include "link/dial.h"
#include "tools/vgpuctl/place.h"

struct attach {
	struct module module;
	struct node_settings settings; /* the caller sets the key, the mode and the group */
	struct vgpu_rdma_choice choice;

	/* Only to restore, where a GPU that has a node already is no failure. */
	json_t *nodes;	       /* the module's list, from before this host */
	struct places places;  /* which this host's GPUs take first */
	const char *uncounted; /* a failed host with an unknown number of GPUs: no more are given */

	struct vgpu_error error;
	bool unencrypted;
	unsigned int count;
	uint32_t made[VGPU_MAX_DEVICES];
};

static inline uint32_t attach_default_mode(bool has_group)
{
	return has_group ? 0660 : 0666;
}

int attach_parse_group(const char *text, uint32_t *id, struct vgpu_error *error);
int attach_parse_link(const char *text, enum vgpu_link_kind *link, struct vgpu_error *error);
int attach_parse_mode(const char *text, uint32_t *mode, struct vgpu_error *error);

/* Where the host that gave @answer and @report takes RDMA. */
struct sockaddr_storage attach_rdma_address(const struct vgpu_answer *answer, const json_t *report);

/* Makes a node for each GPU that @host described in @answer. Returns 0, or -1 with the error set.
 */
int attach_host(struct attach *attach, const struct vgpu_roster_host *host,
		struct vgpu_answer *answer);

/* Prints the nodes that were made. @devices is the module's list. */
void attach_print(const struct attach *attach, const json_t *devices, bool json);

#endif
