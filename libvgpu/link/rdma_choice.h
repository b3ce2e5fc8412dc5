/* SPDX-License-Identifier: MIT */
/* What an administrator chose for one end of RDMA. Functions return 0, or -1 with @error set. */
#ifndef VGPU_LINK_RDMA_CHOICE_H
#define VGPU_LINK_RDMA_CHOICE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/log.h"

struct vgpu_rdma_tos {
	bool is_set; /* or else the system's default holds */
	uint8_t value;
};

/* Zeros choose nothing. */
struct vgpu_rdma_choice {
	char device[64];
	uint32_t port;
	bool has_gid;
	uint32_t gid; /* its index */
	struct vgpu_rdma_tos tos;
};

/* DEVICE[:PORT[:GID]] */
int vgpu_rdma_parse_device(const char *text, struct vgpu_rdma_choice *choice,
			   struct vgpu_error *error);
int vgpu_rdma_parse_tos(const char *text, struct vgpu_rdma_choice *choice,
			struct vgpu_error *error);

/* A GPU host's, from VGPU_RDMA_DEVICE and VGPU_RDMA_TOS. */
int vgpu_rdma_choice_read(struct vgpu_rdma_choice *choice, struct vgpu_error *error);

#endif
